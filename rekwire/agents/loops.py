"""Acting where observations hide state. All of it is heuristic.

States that look alike are then averaged, so an action that does nothing here can seem to lead on, and a greedy policy
repeats it for ever. A discount makes such waiting cost something. Little optimism keeps the data on the policy's own
path, where the averages are right. And both ways of acting get out of a loop that they are in.
"""

import numpy as np

from rekwire._core.basics import Floats, Ints, grown
from rekwire._core.native import Part, deferred, inlined, jit
from rekwire.agents.audit import GOLDEN
from rekwire.agents.plan import Plan

AGAIN = 0.9  # An action keeps this share of its value each time that an episode repeats it.
DITHER = 2.0  # the most that ``dithered`` adds, in steps of discounting
RARE = 0.02  # as a share of the steps


@jit
def dithered(value: float, stage: int, action: int, discount: float) -> float:
    """A greedy value, now and then a little higher. That goes by the stage, which is all that ``act`` remembers."""
    most = DITHER * (1 - discount)
    return value + most * abs(value) * ((stage + 1) * (stage + 7 * action + 1) * (action + 2) * GOLDEN % 1) ** 4


class Loops(Part):
    """What an exploring episode has done so far."""

    repeats: Floats  # [row, action]
    episodes: Ints  # for each row, the episode that those are from
    steps: int
    returns: int  # those of them from a state that their episode had met before

    def __init__(self, actions: int) -> None:
        self.repeats, self.episodes = np.zeros((0, actions)), np.zeros(0, np.int64)

    def reserve(self, rows: int) -> None:
        self.repeats, self.episodes = grown(self.repeats, rows), grown(self.episodes, rows)

    @inlined
    def common(self) -> bool:
        """Whether loops are a danger at all."""
        return self.returns > RARE * self.steps

    @deferred
    def escape(self, plan: Plan, row: int, episode: int, lot: int) -> int:
        """The best of the actions at hand, each marked down for having led back here."""
        values, repeats = plan.answers.values[0], self.repeats[row]
        for action in range(len(values)):
            repeats[action] *= self.episodes[row] == episode
            if repeats[action]:
                values[action] -= (1 - AGAIN ** repeats[action]) * abs(values[action]) + plan.toll * repeats[action]
        action = plan.best(lot % len(values))
        repeats[action] += 1
        self.steps, self.returns = self.steps + 1, self.returns + (self.episodes[row] == episode)
        self.episodes[row] = episode
        return action
