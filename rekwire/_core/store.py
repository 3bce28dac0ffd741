"""Stored transitions. Repeats of (s, a, s′) merge into a count."""

from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, grown
from rekwire._core.fields import Fields
from rekwire._core.native import Part, inlined, jit
from rekwire._core.rows import ENDED, FIRST_ROW

# What each pair, outcome and entry of the log holds. The links between them follow from these.
PAIR = ("layer", "row", "action", "count", "reward", "reward_squares", "novelty")
OUTCOME = ("owner", "successor", "weight", "paid")
LOG = ("log_outcome", "log_reward")


class Transitions(Part):
    """*Pairs* (layer, row, action), each with a linked list of its *outcomes*.

    There is one layer if stages are shared, and otherwise one for each stage. Pairs, outcomes and the log are
    numbered from 1. Pair 0 is empty and stands for any that was never tried, and 0 ends a list.
    """

    pair_at: Ints  # [layer, row, action]
    first_pair: Ints  # for each layer
    layer: Ints
    row: Ints
    action: Ints
    next_pair: Ints
    first: Ints
    count: Floats
    reward: Floats
    reward_squares: Floats
    novelty: Floats  # how little was known of the pair when it first came, from 0 to 1
    owner: Ints  # an outcome's pair
    successor: Ints
    next_outcome: Ints
    weight: Floats
    paid: Floats  # the sum of the rewards that came with an outcome
    log_outcome: Ints  # every transition in order, if ``keeps_log``
    log_reward: Floats
    keeps_log: bool
    layers: int
    rows: int
    actions: int
    pairs: int
    outcomes: int
    logged: int

    def __init__(self, layers: int, actions: int, rows: int = FIRST_ROW) -> None:
        self.layers, self.actions, self.rows = layers, actions, rows
        self.pair_at, self.first_pair = np.zeros((layers, rows, actions), np.int32), np.zeros(layers, np.int64)
        for name in (*PAIR, *OUTCOME, *LOG, "next_pair", "first", "next_outcome"):
            setattr(self, name, np.zeros(256, np.int64 if self._fields[name][1] is Ints else float))

    def admit(self, row: int) -> None:
        """Make room for ``row``."""
        if row >= self.pair_at.shape[1]:
            self.pair_at = grown(self.pair_at, row + 1, axis=1)
        if row >= self.rows:
            self.rows = row + 1

    def grow(self) -> None:
        groups = ((*PAIR, "next_pair", "first"), (*OUTCOME, "next_outcome"), LOG)
        for names, used in zip(groups, (self.pairs, self.outcomes, self.logged), strict=True):
            for name in names:
                setattr(self, name, grown(getattr(self, name), used + 2))

    @jit
    def layer_of(self, stage: int) -> int:
        return stage if self.layers > 1 else 0

    @jit
    def pair(self, stage: int, row: int, action: int) -> int:
        return self.pair_at[self.layer_of(stage), row, action]

    @inlined
    def record(self, stage: int, row: int, action: int, reward: float, successor: int, weight: float) -> int:
        """Add a transition, ``weight`` times over, and return its outcome."""
        pair = self.pair(stage, row, action)
        outcome = self.first[pair]
        while outcome and self.successor[outcome] != successor:
            outcome = self.next_outcome[outcome]
        if outcome == 0 or self.keeps_log:
            outcome = self.extend(self.layer_of(stage), row, action, reward, successor, outcome)
            pair = self.owner[outcome]
        self.count[pair] += weight
        self.reward[pair] += weight * reward
        self.reward_squares[pair] += weight * reward**2
        self.weight[outcome] += weight
        self.paid[outcome] += weight * reward
        return outcome

    @jit
    def extend(self, layer: int, row: int, action: int, reward: float, successor: int, outcome: int) -> int:
        """Make the entries that a transition still lacks."""
        full = self.pairs + 1 >= len(self.count) or self.outcomes + 1 >= len(self.weight)
        if full or self.logged + 1 >= len(self.log_reward):
            self.grow()
        if self.pair_at[layer, row, action] == 0:
            self.pairs += 1
            self.layer[self.pairs], self.row[self.pairs], self.action[self.pairs] = layer, row, action
            self.link_pair(self.pairs)
        if outcome == 0:
            self.outcomes += 1
            outcome = self.outcomes
            self.owner[outcome], self.successor[outcome] = self.pair_at[layer, row, action], successor
            self.link_outcome(outcome)
        if self.keeps_log:
            self.logged += 1
            self.log_outcome[self.logged], self.log_reward[self.logged] = outcome, reward
        return outcome

    @jit
    def link_pair(self, pair: int) -> None:
        layer = self.layer[pair]
        self.pair_at[layer, self.row[pair], self.action[pair]] = pair
        self.next_pair[pair], self.first_pair[layer] = self.first_pair[layer], pair

    @jit
    def link_outcome(self, outcome: int) -> None:
        self.next_outcome[outcome], self.first[self.owner[outcome]] = self.first[self.owner[outcome]], outcome

    @jit
    def spread(self, row: int, action: int, reward: float, successors: Ints, chances: Floats) -> None:
        """Add a new pair as one transition that is spread over ``successors``."""
        for index in range(len(chances)):
            if chances[index] > 0:
                self.record(0, row, action, reward, successors[index], chances[index])
        self.count[self.pair(0, row, action)] = 1.0

    @inlined
    def sums(self, pair: int, values: Floats, stage: int) -> tuple[float, float, float]:
        """Over a pair's transitions, the sums of V(s′), of V(s′)² and of r V(s′), where V is ``values[stage + 1]``."""
        total, squares, cross = 0.0, 0.0, 0.0
        outcome = self.first[pair]
        while outcome:
            value = values[stage + 1, self.successor[outcome]]
            total += self.weight[outcome] * value
            squares += self.weight[outcome] * value * value
            cross += self.paid[outcome] * value
            outcome = self.next_outcome[outcome]
        return total, squares, cross

    @inlined
    def label(self, pair: int, values: Floats, stage: int) -> tuple[float, float]:
        """The mean and the variance of a tried pair's labels r + V(s′)."""
        total, squares, cross = self.sums(pair, values, stage)
        share = 1 / self.count[pair]
        mean = (self.reward[pair] + total) * share
        return mean, max((self.reward_squares[pair] + 2 * cross + squares) * share - mean * mean, 0.0)

    @jit
    def labels(self, pairs: Ints, values: Floats, stage: int, means: Floats) -> float:
        """Write the mean label of each of ``pairs``. Returns the labels' pooled deviation about those means."""
        squares, repeats = 0.0, 0.0
        for index in range(len(pairs)):
            count = self.count[pairs[index]]
            means[index], variance = self.label(pairs[index], values, stage)
            if count > 1:
                squares, repeats = squares + count * variance, repeats + count - 1
        return np.sqrt(squares / max(repeats, 1.0))

    def worst_ending(self) -> float:
        """The least mean reward of an outcome that ends the episode; infinite if there is none."""
        endings = 1 + np.flatnonzero(self.successor[1 : self.outcomes + 1] == ENDED)
        return float((self.paid[endings] / self.weight[endings]).min(initial=np.inf))

    def pairs_in(self, layer: int) -> Ints:
        """A layer's pairs, oldest first."""
        return 1 + np.flatnonzero(self.layer[1 : self.pairs + 1] == layer)

    def state(self) -> dict[str, Any]:
        sizes = (
            dict.fromkeys(PAIR, self.pairs) | dict.fromkeys(OUTCOME, self.outcomes) | dict.fromkeys(LOG, self.logged)
        )
        return {name: getattr(self, name)[1 : size + 1] for name, size in sizes.items()}

    def restore(self, fields: Fields) -> None:
        """Fill an empty store that has its rows."""
        pairs, outcomes, logged = (len(fields.array(name, (None,))) for name in ("count", "weight", "log_reward"))
        self.pairs, self.outcomes, self.logged = pairs, outcomes, logged
        self.grow()
        limits = {"layer": self.layers, "row": self.rows, "action": self.actions, "successor": self.rows}
        limits |= {"owner": pairs + 1, "log_outcome": outcomes + 1}
        for name, view in self.state().items():
            view[:] = fields.array(name, view.shape, view.dtype, limits.get(name, np.inf))
            if not np.isfinite(view).all() or (name in ("owner", "log_outcome", "count") and (view <= 0).any()):
                raise fields.refusal(name, "has an entry that no transition gives")
        self.link()

    @jit
    def link(self) -> None:
        for pair in range(1, self.pairs + 1):
            self.link_pair(pair)
        for outcome in range(1, self.outcomes + 1):
            self.link_outcome(outcome)

    @jit
    def replay(self, source: Any, entries: Ints, rows: Ints) -> None:
        """Record these entries of the log of ``source``, whose row r is ``rows[r]`` here."""
        for entry in entries:
            outcome = source.log_outcome[entry]
            pair, successor = source.owner[outcome], rows[source.successor[outcome]]
            row, action, reward = rows[source.row[pair]], source.action[pair], source.log_reward[entry]
            outcome = self.record(source.layer[pair], row, action, reward, successor, 1.0)
            self.novelty[self.owner[outcome]] = source.novelty[pair]

    def thinned(self, pairs: int, renumber: bool) -> tuple[Transitions, Ints]:
        """A store of at most that many of its pairs, and the rows that it has, as they are numbered here.

        It keeps the newest third, and of the rest those that were most novel. Outcomes play no part in the choice.
        """
        older = max(self.pairs - pairs // 3, 0)
        kept = np.ones(self.pairs + 1, bool)
        kept[1 + np.argsort(-self.novelty[1 : older + 1], kind="stable")[pairs - pairs // 3 :]] = False
        outcomes = self.log_outcome[1 : self.logged + 1]
        entries = np.flatnonzero(kept[self.owner[outcomes]])
        used = (np.arange(FIRST_ROW), self.row[self.owner[outcomes[entries]]], self.successor[outcomes[entries]])
        rows = np.unique(np.concatenate(used)) if renumber else np.arange(self.rows)
        store = Transitions(self.layers, self.actions, len(rows))
        store.keeps_log = True
        store.replay(self, entries + 1, np.searchsorted(rows, np.arange(self.rows)))
        return store, rows
