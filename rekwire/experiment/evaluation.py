"""``evaluate``: the returns of an agent's policy, on an env of its own."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, whole
from rekwire._core.learner import GREEDY
from rekwire._core.masks import masked
from rekwire.agents.agent import Agent, require_agent
from rekwire.envs.copies import spare_env
from rekwire.envs.running_statistics import freeze_statistics, read_statistics, restore_statistics
from rekwire.envs.seeding import sparing_globals
from rekwire.envs.task import Task, make_task
from rekwire.envs.worlds import Stepped
from rekwire.experiment.result import EVALUATION, Result
from rekwire.spaces import State


def evaluate(agent: Agent, task: Any, episodes: int = 20, seed: int = 0) -> Floats:
    """The return of each of some episodes of ``agent.act``. It changes neither the agent nor ``task``.

    Args:
        task: As for ``run``; a copy of its env is played. Or a function that makes one, which is played itself.
        seed: It decides the episodes, which are not those that ``run`` plays on any seed.

    >>> import rekwire as rk
    >>> _ = rk.run(agent := rk.Rekwire(), task := rk.envs.CombinationLock(horizon=3), episodes=20)
    >>> rk.evaluate(agent, task, episodes=3).tolist()
    [1.0, 1.0, 1.0]
    """
    require_agent(agent)
    agent.trained()
    return _returns(agent, task, whole("episodes", episodes), whole("seed", seed, 0), agent.statistics())


def _returns(agent: Agent, given: Any, episodes: int, seed: int, statistics: Any, in_use: Any = None) -> Floats:
    with sparing_globals():
        task = make_task(given)
        agent.require_spaces(task)
        if task.horizon > agent.facts.horizon and not agent.gamma:
            raise ValueError(f"{task.name}'s horizon is {task.horizon}, and the agent's only {agent.facts.horizon}")
        is_own = task.simulated or (callable(given) and task.env.unwrapped is not in_use)
        world: Any = task.world() if is_own else Stepped(task, _spare(task))
        if not task.simulated:
            restore_statistics(world.env, statistics)
            freeze_statistics(world.env)
        values = policy(agent)
        seeds = np.random.default_rng(seed).integers(2**62, size=episodes).tolist()
        return np.array([play(values, world, task.horizon, each) for each in seeds])


def _spare(task: Task) -> Any:
    try:
        return spare_env(task.env)
    except Exception as error:  # Copying runs the env's own code.
        raise ValueError(
            f"evaluation needs an env of its own, and {task.name} cannot be copied ({error}); "
            "pass a function that makes one, to evaluate() or as evaluate_on="
        ) from error


def policy(agent: Agent) -> Callable[[int, State], Floats]:
    """The values that ``agent.act`` goes by at a stage and state, until it learns more."""

    def values(stage: int, state: State) -> Floats:
        with agent.ledger.lock:
            return agent.trained().values(GREEDY, state, range(stage, stage + 1))[0]

    return functools.cache(values) if agent.space.size else values


def play(values: Callable[[int, State], Floats], world: Any, horizon: int, seed: int) -> float:
    """The return of one episode that is greedy in ``values``."""
    state, total = world.reset(seed), 0.0
    for stage in range(horizon):
        allowed = masked(values(stage, state), world.mask) if world.read_mask(state, False) else values(stage, state)
        state, reward, terminated, truncated = world.step(state, int(allowed.argmax()))
        total += reward
        if terminated or truncated:
            break
    return total


@dataclass
class Evaluations:
    """Those of a run: one after each episode that passes a multiple of ``every`` in the agent's lifetime steps."""

    every: int | None = None
    episodes: int = 20
    task: Any = None
    callback: Callable[[Result], Any] | None = None
    keep_best: bool = False
    rows: Floats = field(default_factory=lambda: np.zeros((0, len(EVALUATION))))
    best: Agent | None = None
    since: int = 0

    def __post_init__(self) -> None:
        self.every, self.episodes = whole("evaluate_every", self.every), whole("evaluation_episodes", self.episodes)
        asked = {"callback": self.callback, "keep_best": self.keep_best or None, "evaluate_on": self.task}
        for name in (name for name, value in asked.items() if value is not None and not self.every):
            raise ValueError(f"{name} goes with each evaluation; pass evaluate_every= (--evaluate-every) too")
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback={self.callback!r} is not a function; pass one that takes the result so far")

    def start(self, agent: Agent, task: Task, seed: int, earlier: Result | None) -> None:
        """Take up a checkpoint's, and find out now if the task cannot be evaluated on."""
        self.agent, self.trained_on, self.seed = agent, task, seed
        self.since = agent.ledger.steps - (earlier.steps if earlier else 0)
        if earlier and earlier.evaluation_rows is not None and len(earlier.evaluation_rows):
            self.rows, self.best = earlier.evaluation_rows, earlier.best
            self.since = int(self.rows[-1, 0])
        if self.every:
            self._returns(0)

    @property
    def due_in(self) -> float:
        """The steps until the next one."""
        return (self.since // self.every + 1) * self.every - self.agent.ledger.steps if self.every else np.inf

    def make(self) -> dict[str, float]:
        """Evaluate the agent, whose ``unknowns`` are up to date. Returns the new row."""
        returns, agent = self._returns(self.episodes), self.agent
        row = agent.ledger.steps, agent.episodes, returns.mean(), returns.std(), agent.unknowns.sum()
        if self.keep_best and (self.best is None or row[2] >= self.rows[:, 2].max()):
            self.best = copy.deepcopy(agent)
        self.rows, self.since = np.vstack([self.rows, row]), agent.ledger.steps
        return dict(zip(EVALUATION, row, strict=True))

    def _returns(self, episodes: int) -> Floats:
        task, env = self.trained_on if self.task is None else self.task, self.trained_on.env
        return _returns(self.agent, task, episodes, self.seed, read_statistics(env), env.unwrapped)
