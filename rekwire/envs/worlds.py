"""Where episodes happen: in a compiled sampler of the model, or in the env itself.

A world has ``reset(seed)``, which gives a state, and ``step(state, action)``, which gives the successor, the
reward, and whether the episode terminated or was truncated.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from rekwire._core.basics import Floats, Ints, finite_number
from rekwire._core.native import Part, jit
from rekwire._core.random import Random
from rekwire.envs.model import alias_tables
from rekwire.envs.places import make_places
from rekwire.spaces import State

if TYPE_CHECKING:
    from rekwire.envs.task import Task


class Simulator(Part):
    """Samples a finite model."""

    random: Random
    offsets: Ints
    keep: Floats
    alias: Ints
    successors: Ints
    rewards: Floats
    terminal: Any
    noise: Floats
    starts: Ints
    start_keep: Floats
    start_alias: Ints
    actions: int
    places: Any

    affordable_resets = 1e12

    def __init__(self, task: "Task") -> None:
        model = task.require_model("a simulator")
        self.random, self.actions, self.places = Random(), model.actions, make_places(task)
        for name in ("offsets", "successors", "rewards", "terminal", "noise"):
            setattr(self, name, getattr(model, name))
        self.starts = np.flatnonzero(model.start)
        self.start_chances, (self.keep, self.alias) = model.start[self.starts], model.aliases
        self.start_keep, self.start_alias = alias_tables(np.array([0, len(self.starts)]), self.start_chances)

    @jit
    def reset(self, seed: int) -> int:
        self.random.seed(seed)
        return self.starts[self.random.pick(self.start_keep, self.start_alias, 0, len(self.starts))]

    def sample_starts(self, rng: np.random.Generator, resets: int) -> tuple[list[State], Ints]:
        """The distinct starts of that many resets, and how often each came."""
        counts = rng.multinomial(resets, self.start_chances)
        return self.starts[counts > 0].tolist(), counts[counts > 0]

    @jit
    def step(self, state: int, action: int) -> tuple[int, float, bool, bool]:
        pair = state * self.actions + action
        first = self.offsets[pair]
        outcome = self.random.pick(self.keep, self.alias, first, self.offsets[pair + 1] - first)
        reward = self.rewards[outcome]
        if self.noise[pair] > 0:
            reward += self.noise[pair] * self.random.normal()
        return self.successors[outcome], reward, self.terminal[outcome], False


class Stepped:
    """Steps a Gymnasium env."""

    affordable_resets = 200_000

    def __init__(self, task: "Task") -> None:
        self.places = make_places(task)
        self.env, self.state, self.first_action = task.env, task.space.state, task.space.first_action

    def reset(self, seed: int) -> State:
        # Some envs pass their seed on to generators that take only 32 bits.
        answer = self.env.reset(seed=int(seed) & 0xFFFFFFFF)
        if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], dict)):
            raise _old_gym("reset must return (observation, info)")
        return self.state(answer[0])

    def sample_starts(self, rng: np.random.Generator, resets: int) -> tuple[list[State], Ints]:
        """The distinct starts of that many resets, and how often each came."""
        starts = [self.reset(int(rng.integers(2**62))), *(self.state(self.env.reset()[0]) for _ in range(resets - 1))]
        distinct, counts = np.unique(starts, axis=0, return_counts=True)
        return list(distinct) if distinct.ndim > 1 else distinct.tolist(), counts

    def step(self, state: State, action: int) -> tuple[State, float, bool, bool]:
        answer = self.env.step(action + self.first_action)
        if len(answer) != 5:
            raise _old_gym(
                f"step returned {len(answer)} values, not (observation, reward, terminated, truncated, info)"
            )
        observation, reward, terminated, truncated, _ = answer
        return self.state(observation), finite_number("the reward", reward), bool(terminated), bool(truncated)


def _old_gym(problem: str) -> ValueError:
    return ValueError(f"the env's {problem}; if it follows the old Gym API, wrap it in shimmy.GymV21CompatibilityV0")
