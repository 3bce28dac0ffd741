"""Where episodes happen: in a compiled sampler of the model, or in the env itself.

A world has ``reset(seed)``, which gives a state, and ``step(state, action)``, which gives the successor, the
reward, and whether the episode terminated or was truncated. ``read_mask(state, last)`` says whether the latest state
has an action mask, and puts it in ``mask``. An episode's ``last`` state gives one only if it may never come again.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from rekwire._core.basics import Floats, Ints, finite_number
from rekwire._core.masks import as_mask
from rekwire._core.native import Part, inlined, jit
from rekwire._core.random import Random
from rekwire.envs.model import alias_tables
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
    masks: Any  # [state, action], or empty
    mask: Any

    affordable_resets = 1e12

    def __init__(self, task: Task) -> None:
        model = task.require_model("a simulator")
        self.random, self.actions = Random(), model.actions
        self.masks, self.mask, self.may_mask = task.mask_table, np.ones(model.actions, bool), len(task.mask_table) > 0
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

    @inlined
    def step(self, state: int, action: int) -> tuple[int, float, bool, bool]:
        pair = state * self.actions + action
        first = self.offsets[pair]
        outcome = self.random.pick(self.keep, self.alias, first, self.offsets[pair + 1] - first)
        reward = self.rewards[outcome]
        if self.noise[pair] > 0:
            reward += self.noise[pair] * self.random.normal()
        return self.successors[outcome], reward, self.terminal[outcome], False

    @jit
    def read_mask(self, state: int, last: bool) -> bool:
        if last or not len(self.masks):
            return False
        for action in range(self.actions):
            self.mask[action] = self.masks[state, action]
        return True


class Stepped:
    """Steps a Gymnasium env."""

    affordable_resets = 200_000

    def __init__(self, task: Task, env: Any) -> None:
        self.env, self.space, self.state, self.first_action = env, task.space, task.space.state, task.space.first_action
        self.may_mask, self.info = task.masks, dict[str, Any]()
        self.action_masks = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None

    def reset(self, seed: int) -> State:
        # Some envs pass their seed on to generators that take only 32 bits.
        answer = self.env.reset(seed=int(seed) & 0xFFFFFFFF)
        if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], dict)):
            raise _old_gym("reset must return (observation, info)")
        self.info = answer[1]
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
        observation, reward, terminated, truncated, self.info = answer
        return self.state(observation), finite_number("the reward", reward), bool(terminated), bool(truncated)

    def read_mask(self, state: State, last: bool) -> bool:
        if not self.may_mask:
            return False
        mask = self.info.get("action_mask") if self.info else None
        if mask is None and self.action_masks is not None:
            mask = self.action_masks() if callable(self.action_masks) else self.action_masks
        if mask is None or (last and (self.space.size or not np.any(mask))):
            return False
        try:
            self.mask = as_mask(mask, self.space.actions)
        except ValueError as error:
            raise ValueError(f"{error}, or ignore masks, as in Task(env, masks=False)") from None
        return True


def _old_gym(problem: str) -> ValueError:
    return ValueError(f"the env's {problem}; if it follows the old Gym API, wrap it in shimmy.GymV21CompatibilityV0")
