"""Stored transitions. Repeats of (s, a, s′) merge into a count."""

import numpy as np

from rekwire._core.basics import Floats, Ints, grown
from rekwire._core.native import Part, jit
from rekwire.agents.rows import FIRST_ROW

PAIR_COLUMNS = ("row", "action", "next_pair", "first", "count", "reward", "reward_squares")
OUTCOME_COLUMNS = ("successor", "next_outcome", "weight", "paid")


class Transitions(Part):
    """*Pairs* (layer, row, action), each with a linked list of its *outcomes*.

    There is one layer if stages are shared, and otherwise one for each stage. Pairs and outcomes are numbered
    from 1. Pair 0 is empty and stands for any that was never tried, and 0 ends a list.
    """

    pair_at: Ints  # [layer, row, action]
    first_pair: Ints  # for each layer
    held: Ints  # for each row: whether a pair or an outcome refers to it
    row: Ints
    action: Ints
    next_pair: Ints
    first: Ints
    count: Floats
    reward: Floats
    reward_squares: Floats
    successor: Ints
    next_outcome: Ints
    weight: Floats
    paid: Floats  # the sum of the rewards that came with an outcome
    layers: int
    rows: int
    actions: int
    pairs: int
    outcomes: int

    def __init__(self, layers: int, actions: int, rows: int = FIRST_ROW) -> None:
        self.layers, self.actions, self.rows = layers, actions, rows
        self.pair_at, self.held = np.zeros((layers, rows, actions), np.int32), np.zeros(rows, np.int8)
        self.first_pair = np.zeros(layers, np.int64)
        for name in PAIR_COLUMNS + OUTCOME_COLUMNS:
            setattr(self, name, np.zeros(256, np.int64 if self._fields[name][1] is Ints else float))

    def admit(self, row: int) -> None:
        """Make room for ``row``."""
        if row >= len(self.held):
            self.pair_at, self.held = grown(self.pair_at, row + 1, axis=1), grown(self.held, row + 1)
        if row >= self.rows:
            self.rows = row + 1

    def grow(self) -> None:
        for names, used in ((PAIR_COLUMNS, self.pairs), (OUTCOME_COLUMNS, self.outcomes)):
            for name in names:
                setattr(self, name, grown(getattr(self, name), used + 2))

    @jit
    def layer(self, stage: int) -> int:
        return stage if self.layers > 1 else 0

    @jit
    def pair(self, stage: int, row: int, action: int) -> int:
        return self.pair_at[self.layer(stage), row, action]

    @jit
    def record(self, stage: int, row: int, action: int, reward: float, successor: int, weight: float) -> int:
        """Add a transition, ``weight`` times over, and return its outcome."""
        if self.outcomes + 1 >= len(self.weight) or self.pairs + 1 >= len(self.count):
            self.grow()
        layer = self.layer(stage)
        pair = self.pair_at[layer, row, action]
        if pair == 0:
            self.pairs += 1
            pair = self.pair_at[layer, row, action] = self.pairs
            self.row[pair], self.action[pair], self.held[row] = row, action, 1
            self.next_pair[pair], self.first_pair[layer] = self.first_pair[layer], pair
        outcome = self.first[pair]
        while outcome and self.successor[outcome] != successor:
            outcome = self.next_outcome[outcome]
        if outcome == 0:
            self.outcomes += 1
            outcome = self.outcomes
            self.successor[outcome], self.held[successor] = successor, 1
            self.next_outcome[outcome], self.first[pair] = self.first[pair], outcome
        self.count[pair] += weight
        self.reward[pair] += weight * reward
        self.reward_squares[pair] += weight * reward**2
        self.weight[outcome] += weight
        self.paid[outcome] += weight * reward
        return outcome

    @jit
    def spread(self, row: int, action: int, reward: float, successors: Ints, chances: Floats) -> None:
        """Add a new pair as one transition that is spread over ``successors``."""
        for index in range(len(chances)):
            if chances[index] > 0:
                self.record(0, row, action, reward, successors[index], chances[index])
        self.count[self.pair(0, row, action)] = 1.0

    @jit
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

    @jit
    def label(self, pair: int, values: Floats, stage: int) -> tuple[float, float]:
        """The mean and the variance of a tried pair's labels r + V(s′)."""
        total, squares, cross = self.sums(pair, values, stage)
        share = 1 / self.count[pair]
        mean = (self.reward[pair] + total) * share
        return mean, max((self.reward_squares[pair] + 2 * cross + squares) * share - mean * mean, 0.0)
