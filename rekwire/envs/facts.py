"""What is declared about a task, and the bounds on values that follow."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, TooLargeError, ordered_pair, positive, whole

MAX_HORIZON = 100_000
UNBOUNDED = (-math.inf, math.inf)


@dataclass
class Facts:
    """A task's facts; ``Task`` explains each."""

    horizon: int
    reward_range: tuple[float, float] = UNBOUNDED
    value_range: tuple[float, float] = UNBOUNDED
    reward_noise: float = 0.0
    deterministic: bool = False
    stationary: bool | None = None

    def __post_init__(self) -> None:
        self.horizon = whole("horizon", self.horizon)
        if self.horizon > MAX_HORIZON:
            raise TooLargeError(f"horizon={self.horizon:,} is over the limit of {MAX_HORIZON:,}; pass a shorter one")
        self.reward_range = ordered_pair(
            "reward_range", self.reward_range, finite=not np.array_equal(self.reward_range, UNBOUNDED)
        )
        self.value_range = ordered_pair("value_range", self.value_range, finite=False)
        self.reward_noise = positive("reward_noise", self.reward_noise, zero=True)
        for name in ("deterministic", "stationary")[: 1 + (self.stationary is not None)]:
            if getattr(self, name) not in (True, False):
                raise ValueError(f"{name}={getattr(self, name)!r} is not valid; pass True or False")
            setattr(self, name, bool(getattr(self, name)))
        if (self.floors() > self.caps()).any():
            raise ValueError(f"no return fits both reward_range={self.reward_range} and value_range={self.value_range}")

    @property
    def has_reward_range(self) -> bool:
        return self.reward_range != UNBOUNDED

    def require_reward_range(self, task: str, user: str) -> None:
        if not self.has_reward_range:
            raise ValueError(
                f"{user} needs a reward_range, and {task} declares none; pass it, as in Task(env, reward_range=(0, 1))"
            )

    def matches(self, other: Facts) -> bool:
        """Whether the two say the same. A ``value_range`` counts by what it tightens, and ``stationary`` not at all."""
        same_values = np.array_equal([self.caps(), self.floors()], [other.caps(), other.floors()])
        aside = {"value_range": None, "stationary": None}
        return same_values and vars(self) | aside == vars(other) | aside

    def caps(self) -> Floats:
        """The most that can be earned from each stage on. Stage H, after the last, earns 0."""
        return 0.0 + self._most(self.reward_range[1], self.value_range[1])

    def floors(self) -> Floats:
        """The least that V* can be at each stage. Other policies may earn less: see ``for_any_policy``."""
        return 0.0 - self._most(-self.reward_range[0], -self.value_range[0])

    def for_any_policy(self) -> Facts:
        """These facts without the low end of ``value_range``, which need hold only for optimal play."""
        wide = (-math.inf, self.value_range[1])
        return self if self.value_range == wide else replace(self, value_range=wide)

    def action_floors(self) -> Floats:
        """The least that any action can be worth at each stage, if optimal play follows it."""
        onward = self.reward_range[0] + np.append(self.successor_ranges()[0], -self.reward_range[0])
        return np.minimum(np.maximum(onward, -self._most(-self.reward_range[0], math.inf)), self.floors())

    def spans(self) -> Floats:
        """For each stage, the length of the range of its values."""
        return (self.caps() - self.floors())[:-1]

    def successor_ranges(self) -> tuple[Floats, Floats]:
        """For each stage, the least and the most that a successor is worth. An ending is worth 0."""
        return np.minimum(self.floors()[1:], 0.0), np.maximum(self.caps()[1:], 0.0)

    def reward_limits(self) -> tuple[float, float]:
        """The rewards to accept. Those in float32 may round to just outside a range given in float64."""
        low, high = self.reward_range
        margin = math.inf if self.reward_noise else 1e-6 * max(abs(low), abs(high))
        return low - margin, high + margin

    def reward_size(self) -> float:
        """The scale of one reward: the length of its range, or its largest absolute value."""
        low, high = self.reward_range
        return max(high - low, abs(low), abs(high))

    def reward_spread(self) -> float:
        """How sub-Gaussian the rewards of one state and action are."""
        return math.hypot(
            (self.reward_range[1] - self.reward_range[0]) / 2 * (not self.deterministic), self.reward_noise
        )

    def restated(self, horizon: int, gamma: float | None, episodic: bool) -> Facts:
        """These facts for that horizon, or for a discount. ``value_range`` bounds only values within an episode."""
        given = {name: value for name, value in vars(self).items() if name not in ("horizon", "gamma")}
        given |= {} if episodic else {"value_range": UNBOUNDED}
        return Discounted(1, **given, gamma=gamma) if gamma else Facts(horizon, **given)

    def _most(self, reward: float, value: float) -> Floats:
        return _extreme(self.horizon, reward, value)


@dataclass
class Discounted(Facts):
    """The same facts for values that are discounted and the same at every stage.

    There is then one stage to fit, and it leads to itself: the entry after it is for γ V(s′).
    """

    gamma: float = 0.0

    def _most(self, reward: float, value: float) -> Floats:
        return min(max(reward / (1 - self.gamma), reward), max(value, 0.0)) * np.array([1.0, self.gamma])


@lru_cache(64)
def _extreme(horizon: int, reward: float, value: float) -> Floats:
    # Episodes can end early, so with negative rewards one step is the best case.
    return np.append(np.minimum(np.maximum(np.arange(horizon, 0, -1) * reward, reward), value), 0.0)


def gymnasium_facts(env: Any) -> dict[str, Any]:
    """The facts of those of Gymnasium's own envs that publish no transition table."""
    module = type(env).__module__.removeprefix("gymnasium.envs.")
    control = {"deterministic": True, "stationary": True}
    if module == "classic_control.mountain_car":
        return control | {"reward_range": (-1, -1)}
    if module == "classic_control.cartpole":
        return control | {"reward_range": (-1, 0) if env._sutton_barto_reward else (1, 1)}
    if module == "classic_control.acrobot":
        return control | {"reward_range": (-1, 0), "deterministic": env.torque_noise_max == 0}
    if module == "classic_control.pendulum":
        worst = math.pi**2 + 0.1 * env.max_speed**2 + 0.001 * env.max_torque**2
        return control | {"reward_range": (-worst, 0)}
    if module == "classic_control.continuous_mountain_car":
        return control | {"reward_range": (-0.1, 100), "value_range": (-math.inf, 100)}
    if module == "toy_text.blackjack":
        pays = (-1, 1.5 if env.natural and not env.sab else 1)
        # A natural looks like any soft 21. Where it pays more, only the stage tells them apart.
        return {"reward_range": pays, "value_range": pays, "stationary": not (env.natural or env.sab)}
    if module == "toy_text.taxi":
        return {"reward_range": (-10, 20), "value_range": (-math.inf, 20)}
    return {}
