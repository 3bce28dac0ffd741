"""Action values for every stage, from one backward pass."""

import numpy as np

from rekwire._core.basics import Floats, Saved
from rekwire._core.native import vectorized
from rekwire.agents.kernel.basis import Basis, Singles
from rekwire.agents.kernel.regression import Backup

FADING, EPISODE_FADING = 0.01, 4.0  # The most that optimism fades in a step, and summed over an episode.
CAUTION = 0.03  # The chance, for each prior deviation of doubt, that a cautious plan fears the worst state.


class Plan(Saved):
    """Q at the places. There is one basis and one backup if stages are shared, and otherwise one for each stage."""

    def __init__(self, bases: list[Basis], backups: list[Backup], floors: Floats, caps: Floats) -> None:
        self.bases, self.backups, self.floors, self.caps = bases, backups, floors, caps
        self.horizon = len(caps) - 1
        self.span = self.horizon // len(bases)  # the stages in a layer
        self.levels = np.zeros(self.horizon)
        self.offsets = [np.zeros((self.span, *backup.deviations.shape), np.float32) for backup in backups]
        self.values = [np.zeros((self.span, len(basis))) for basis in bases]
        self.expected = [values.copy() for values in self.values]  # V without optimism

    def sweep(self, novelties: list[Floats] | None = None, cautious: bool = False) -> "Plan":
        """Label and fit again, from the last stage to the first.

        Novelty lifts a value toward the cap. That lift, over the values of the last sweep without it, fades with
        each step, so that the nearest unknown comes first even where waiting is free. Caution lowers a value
        toward the worst, so that the policy keeps to the data, and the max does not pick out errors of the fit.
        """
        following = self.following(self.horizon - 1)
        fading = min(FADING, EPISODE_FADING / self.horizon) if novelties else 0.0
        for layer, backup in reversed(list(enumerate(self.backups))):
            stages = slice(layer * self.span, (layer + 1) * self.span)
            novelty = novelties[layer] if novelties else np.zeros_like(backup.deviations)
            fit = (backup.gain, backup.mean_reward, cautious * CAUTION * backup.deviations)
            optimism = (novelty, fading, self.expected[layer])
            outputs = (self.levels[stages], self.offsets[layer], self.values[layer])
            backward_pass(following, *fit, *optimism, self.floors[stages], self.caps[stages], *outputs)
            following = self.values[layer][0]
        if not novelties:
            self.expected = [values.copy() for values in self.values]
        return self

    def following(self, stage: int) -> Floats:
        """V at the places of the stage after ``stage``."""
        if stage + 1 == self.horizon:
            return np.zeros(len(self.bases[-1]))
        layer, index = divmod(stage + 1, self.span)
        return self.values[layer][index]

    def expectation(self, state: Floats) -> float:
        """The value of starting in ``state``, without optimism."""
        values = self.expected[0][0]
        return float(values.mean() + (values - values.mean()) @ self.bases[0].interpolation(state))

    def estimates(self, stage: int, state: Floats) -> Floats:
        """The fitted value of each action. They are not clipped, so that those past a bound keep their order."""
        layer, index = divmod(stage, self.span)
        return self.levels[stage] + self.offsets[layer][index] @ self.bases[layer].interpolation(state)


@vectorized
def backward_pass(
    following: Floats,
    gain: Singles,
    mean_reward: float,
    fears: Floats,
    novelty: Floats,
    fading: float,
    expected: Floats,
    floors: Floats,
    caps: Floats,
    levels: Floats,
    offsets: Singles,
    values: Floats,
) -> None:
    """Fill in Q, as ``levels + offsets``, and V for a run of stages that share one backup."""
    inputs = np.ones(gain.shape[2], np.float32)
    for stage in range(len(caps) - 1, -1, -1):
        mean, worst, cap = following.mean(), following.min() + mean_reward, caps[stage]
        for place in range(len(following)):
            inputs[place] = following[place] - mean
        inputs[-1], levels[stage] = mean, mean + mean_reward
        following = values[stage]
        following[:] = floors[stage]
        for action in range(gain.shape[0]):
            for place in range(gain.shape[1]):
                row, offset = gain[action, place], np.float32(0)
                for index in range(len(inputs)):
                    offset += row[index] * inputs[index]
                stake = max(levels[stage] + offset - worst, 0.0)
                offsets[stage, action, place] = offset - stake * fears[action, place]
                value = min(levels[stage] + offsets[stage, action, place], cap)
                following[place] = max(following[place], value + novelty[action, place] * (cap - value))
        following += fading * (expected[stage] - following)
