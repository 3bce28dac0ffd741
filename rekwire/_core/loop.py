"""The episode loop, the same for every agent and every task."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from rekwire._core.basics import Floats, Ints, grown
from rekwire._core.learner import Learner
from rekwire._core.ledger import Ledger
from rekwire._core.native import Part, jit
from rekwire._core.random import Random
from rekwire.spaces import LARGEST_ENTRY, moderate

if TYPE_CHECKING:
    from rekwire.envs.task import Task

DENSE_MARKS = 256  # Each of the first episodes is marked; after that, 32 each time their number doubles.


class Episodes(Part):
    """Plays episodes, and keeps each one's totals. It is compiled if the world and the learner both are.

    With ``in_range``, a reward outside the task's range is an error.
    """

    world: Any
    learner: Any
    ledger: Ledger
    random: Random
    gaps: Floats  # V* − Q*, or empty
    returns: Floats
    regrets: Floats
    lengths: Any
    episode_unknowns: Any
    unknowns: Ints  # for each stage
    marks: Ints  # lifetime episode counts at which to log
    history: Ints  # [mark, stage]: the unknowns by then
    marked: int
    next_mark: int
    seed: int
    horizon: int
    lowest: float
    highest: float
    count: int
    steps: int
    total_unknowns: int
    stage: int
    cuts: int
    halted: bool
    spent: bool  # whether one of these has been reached
    allowed: Floats  # the λ at which to stop, for each stage and then in total

    def __init__(
        self, learner: Learner, ledger: Ledger, task: "Task", seed: int, compiled: bool = True, in_range: bool = True
    ) -> None:
        self.world, self.ledger, self.random = task.world(), ledger, Random()
        self.learner = learner if compiled and not learner.interpreted else _Interpreted(learner)
        self.facts, self.horizon = task.facts, task.horizon
        self.seed = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]) >> 2
        self.gaps = np.zeros((0, 0, 0)) if task.gaps is None else task.gaps
        self.lowest, self.highest = task.facts.reward_limits() if in_range else (-LARGEST_ENTRY, LARGEST_ENTRY)
        self.returns, self.regrets = np.zeros(0), np.zeros(0)
        self.lengths, self.episode_unknowns = np.zeros(0, np.int32), np.zeros(0, np.int32)
        self.unknowns = np.zeros(task.horizon, np.int64)
        self.marks, self.history = np.zeros(16, np.int64), np.zeros((16, task.horizon), np.int64)
        self.next_mark, self.allowed = mark_after(ledger.episode), np.full(task.horizon + 1, math.inf)

    def continue_from(self, result: Any) -> None:
        """Count the episodes of a checkpoint's result as this loop's own."""
        self.returns, self.lengths, self.episode_unknowns = result.returns, result.lengths, result.episode_unknowns
        self.regrets = np.zeros(result.episodes) if result.regret is None else result.regret
        self.unknowns, self.marks, self.history = result.unknowns, result.marks, result.unknown_history
        self.count, self.steps, self.marked, self.cuts = result.episodes, result.steps, len(result.marks), result.cuts
        self.total_unknowns = int(self.episode_unknowns.sum())
        self.world.places.restore(result.places)

    def play(self, episodes: int, step_limit: float = math.inf) -> None:
        """Play more episodes, stopping early with the one that reaches a limit on steps or λ."""
        if self.count + episodes > len(self.returns):
            for name in ("returns", "regrets", "lengths", "episode_unknowns"):
                setattr(self, name, grown(getattr(self, name), self.count + episodes))
        try:
            with self.ledger.lock:
                self._play(episodes, float(step_limit))
        except ValueError as error:
            if len(error.args) == 1 and "at episode" not in str(error):
                error.args = (f"at episode {self.ledger.episode}, stage {self.stage}: {error}",)
            raise

    @jit
    def _play(self, episodes: int, step_limit: float) -> None:
        world, learner, gaps, unknowns = self.world, self.learner, self.gaps, self.unknowns
        horizon, lowest, highest, has_model = self.horizon, self.lowest, self.highest, len(gaps) > 0
        for _ in range(episodes):
            if self.halted or self.steps >= step_limit or self.spent:
                return
            self.stage = 0
            self.random.seed(self.seed + self.ledger.episode)
            seed = self.random.bits()
            state = world.reset(seed)
            learner.begin(self.random.bits())
            total, regret, heard = 0.0, 0.0, 0
            for stage in range(horizon):
                self.stage = stage
                action = learner.choose(stage, state)
                successor, reward, terminated, truncated = world.step(state, action)
                if not lowest <= reward <= highest:
                    self.reject(reward)
                if learner.learn(stage, state, action, reward, successor, terminated):
                    unknowns[stage] += 1
                    heard += 1
                    self.spent |= unknowns[stage] >= self.allowed[stage]
                    world.places.add(state)
                total += reward
                if has_model:
                    regret += gaps[stage, state, action]
                if terminated or truncated:
                    if not terminated and stage < horizon - 1:
                        self.note_cut()
                    break
                state = successor
            self.returns[self.count], self.regrets[self.count] = total, regret
            self.lengths[self.count], self.episode_unknowns[self.count] = self.stage + 1, heard
            self.count += 1
            self.steps += self.stage + 1
            self.total_unknowns += heard
            self.spent |= self.total_unknowns >= self.allowed[horizon]
            self.ledger.episode += 1
            self.ledger.trail ^= seed
            self.ledger.steps += self.stage + 1
            if self.ledger.episode == self.next_mark:
                self.mark()

    @jit
    def mark(self) -> None:
        """Remember each stage's λ as of now."""
        if self.marked == len(self.marks):
            self.grow_marks()
        self.marks[self.marked] = self.ledger.episode
        for stage in range(self.horizon):
            self.history[self.marked, stage] = self.unknowns[stage]
        self.marked += 1
        self.next_mark = mark_after(self.ledger.episode)

    def grow_marks(self) -> None:
        self.marks, self.history = grown(self.marks, self.marked + 1), grown(self.history, self.marked + 1)

    def reject(self, reward: float) -> None:
        moderate("the reward", np.array([reward]))
        raise ValueError(
            f"reward {reward} at episode {self.ledger.episode}, stage {self.stage} is outside "
            f"reward_range={self.facts.reward_range}; pass the true range to Task"
        )

    def note_cut(self) -> None:
        self.cuts += 1
        if self.cuts == 1:
            cut = f"the env truncated an episode after {self.stage + 1} steps, before horizon={self.horizon}"
            self.ledger.qualify("cut", "none", cut)
            self.ledger.note("limit", f"{cut}; such cuts are not learned as endings, but check for an inner time limit")


@jit
def mark_after(episode: int) -> int:
    stride = 1
    while episode >= DENSE_MARKS and 64 * stride <= episode:
        stride *= 2
    return (episode // stride + 1) * stride


class _Interpreted:
    """Hides a learner from the compiler, so that the loop runs in Python."""

    def __init__(self, learner: Learner) -> None:
        self.begin, self.choose, self.learn = learner.begin, learner.choose, learner.learn
