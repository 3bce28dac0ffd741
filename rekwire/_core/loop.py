"""Episodes, the same for every agent and every task, whether we play them or the user's own loop does."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, grown
from rekwire._core.learner import Learner
from rekwire._core.ledger import Ledger
from rekwire._core.native import Part, inlined, jit
from rekwire._core.random import Random
from rekwire.spaces import LARGEST_ENTRY, State, moderate

DENSE_MARKS = 256  # Each of the first episodes is marked; after that, 32 each time their number doubles.


class Episodes(Part):
    """A learner's steps, and each episode's totals. It is compiled if the learner is.

    With ``in_range``, a reward outside the range in ``facts`` is an error.
    """

    learner: Any
    places: Any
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
    cuts: int
    halted: bool
    spent: bool  # whether one of these has been reached
    allowed: Floats  # the λ at which to stop, for each stage and then in total

    # The episode in play.
    episode_seed: int
    total: float
    regret: float
    length: int
    heard: int

    def __init__(
        self, learner: Any, ledger: Ledger, facts: Any, seed: int, places: Any, gaps: Any = None, in_range: bool = True
    ) -> None:
        self.learner, self.ledger, self.places, self.random = learner, ledger, places, Random()
        self.facts, self.horizon = facts, facts.horizon
        self.seed = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]) >> 2
        self.gaps = np.zeros((0, 0, 0)) if gaps is None else gaps
        self.lowest, self.highest = facts.reward_limits() if in_range else (-LARGEST_ENTRY, LARGEST_ENTRY)
        self.returns, self.regrets = np.zeros(0), np.zeros(0)
        self.lengths, self.episode_unknowns = np.zeros(0, np.int32), np.zeros(0, np.int32)
        self.unknowns = np.zeros(self.horizon, np.int64)
        self.marks, self.history = np.zeros(16, np.int64), np.zeros((16, self.horizon), np.int64)
        self.next_mark, self.allowed = mark_after(ledger.episode), np.full(self.horizon + 1, math.inf)

    def continue_from(self, result: Any) -> None:
        """Count the episodes of a checkpoint's result as its own."""
        self.returns, self.lengths, self.episode_unknowns = result.returns, result.lengths, result.episode_unknowns
        self.regrets = np.zeros(result.episodes) if result.regret is None else result.regret
        self.unknowns, self.marks, self.history = result.unknowns, result.marks, result.unknown_history
        self.count, self.steps, self.marked, self.cuts = result.episodes, result.steps, len(result.marks), result.cuts
        self.total_unknowns = int(self.episode_unknowns.sum())
        self.places.restore(result.places)

    @jit
    def draw_seed(self, in_play: int) -> int:
        """The env's seed for an episode that starts while so many others are in play. ``begin`` follows."""
        self.random.seed(self.seed + self.ledger.episode + in_play)
        return self.random.bits()

    @jit
    def begin(self) -> None:
        self.learner.begin(self.random.bits())

    @jit
    def restrict(self, state: State, mask: Any) -> None:
        if self.learner.restrict(state, mask):
            self.note_masks()

    @inlined
    def learn(self, stage: int, state: State, action: int, reward: float, successor: State, terminated: bool) -> bool:
        """Returns whether the action had been λ."""
        if not self.lowest <= reward <= self.highest:
            self.reject(stage, reward)
        unknown = self.learner.learn(stage, state, action, reward, successor, terminated)
        if unknown:
            self.unknowns[stage] += 1
            self.heard += 1
            self.spent |= self.unknowns[stage] >= self.allowed[stage]
            self.places.add(state)
        self.total += reward
        self.length += 1
        if len(self.gaps):
            self.regret += self.gaps[stage, state, action]
        return unknown

    @jit
    def end(self, cut: bool) -> None:
        """Count the episode in play, which the env may have ``cut`` before the horizon."""
        if cut:
            self.note_cut()
        if self.count == len(self.returns):
            self.grow()
        self.returns[self.count], self.regrets[self.count] = self.total, self.regret
        self.lengths[self.count], self.episode_unknowns[self.count] = self.length, self.heard
        self.count += 1
        self.steps += self.length
        self.total_unknowns += self.heard
        self.spent |= self.total_unknowns >= self.allowed[self.horizon]
        self.ledger.episode += 1
        self.ledger.trail ^= self.episode_seed
        self.ledger.steps += self.length
        self.episode_seed, self.total, self.regret, self.length, self.heard = 0, 0.0, 0.0, 0, 0
        if self.ledger.episode == self.next_mark:
            self.mark()

    def suspend(self) -> tuple[Any, ...]:
        """The episode in play, to ``resume`` it by."""
        return (self.episode_seed, self.total, self.regret, self.length, self.heard), self.learner.suspend()

    def resume(self, episode: tuple[Any, ...] = ((0, 0.0, 0.0, 0, 0), ())) -> None:
        """Put an episode in play; by default one with no steps so far."""
        self.episode_seed, self.total, self.regret, self.length, self.heard = episode[0]
        self.learner.resume(episode[1])

    def grow(self) -> None:
        for name in ("returns", "regrets", "lengths", "episode_unknowns"):
            setattr(self, name, grown(getattr(self, name), self.count + 256))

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

    def reject(self, stage: int, reward: float) -> None:
        moderate("the reward", np.array([reward]))
        raise ValueError(
            f"reward {reward} at episode {self.ledger.episode}, stage {stage} is outside "
            f"reward_range={self.facts.reward_range}; pass the true range to Task"
        )

    def note_cut(self) -> None:
        self.cuts += 1
        if self.cuts == 1:
            cut = f"the env truncated an episode after {self.length} steps, before horizon={self.horizon}"
            self.ledger.qualify("cut", "none", cut)
            self.ledger.note("limit", f"{cut}; such cuts are not learned as endings, but check for an inner time limit")

    def note_masks(self) -> None:
        if "masks" not in self.ledger.caveats:
            finding = "one state came with different action masks"
            self.ledger.qualify("masks", "none", finding)
            self.ledger.note("note", f"{finding}; it obeys each, and backs up over every action that any allowed")


class Player(Part):
    """Plays episodes in a world. It is compiled if the world and the learner both are."""

    world: Any
    episodes: Any
    stage: int

    def __init__(self, world: Any, episodes: Episodes) -> None:
        self.world, self.episodes = world, episodes

    def play(self, count: int, step_limit: float = math.inf) -> None:
        """Play more episodes, stopping early with the one that reaches a limit on steps or λ."""
        try:
            with self.episodes.ledger.lock:
                self._play(count, float(step_limit))
        except ValueError as error:
            if len(error.args) == 1 and "at episode" not in str(error):
                error.args = (f"at episode {self.episodes.ledger.episode}, stage {self.stage}: {error}",)
            raise

    @jit
    def _play(self, count: int, step_limit: float) -> None:
        world, episodes, learner, horizon = self.world, self.episodes, self.episodes.learner, self.episodes.horizon
        for _ in range(count):
            if episodes.halted or episodes.steps >= step_limit or episodes.spent:
                return
            self.stage, episodes.episode_seed = 0, episodes.draw_seed(0)
            state = world.reset(episodes.episode_seed)
            episodes.begin()
            self.show_mask(state, False)
            for stage in range(horizon):
                self.stage = stage
                action = learner.choose(stage, state)
                successor, reward, terminated, truncated = world.step(state, action)
                if not terminated:
                    self.show_mask(successor, truncated or stage == horizon - 1)
                episodes.learn(stage, state, action, reward, successor, terminated)
                if terminated or truncated:
                    break
                state = successor
            episodes.end(not terminated and self.stage < horizon - 1)

    @inlined
    def show_mask(self, state: State, last: bool) -> None:
        pass


class MaskedPlayer(Player):
    """The same for a world that may have masks. Other worlds are spared the compiling."""

    @inlined
    def show_mask(self, state: State, last: bool) -> None:
        if self.world.read_mask(state, last):
            self.episodes.restrict(state, self.world.mask)


def player(world: Any, episodes: Episodes) -> Player:
    return (MaskedPlayer if world.may_mask else Player)(world, episodes)


@jit
def mark_after(episode: int) -> int:
    stride = 1
    while episode >= DENSE_MARKS and 64 * stride <= episode:
        stride *= 2
    return (episode // stride + 1) * stride


class Interpreted:
    """Hides a learner from the compiler, so that the loop runs in Python."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, getattr(self.learner, name))
