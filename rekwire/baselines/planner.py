"""Discounted value iteration on a sparse model, shared by R-MAX, KWIK-R-MAX and E³."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, grown
from rekwire._core.fields import Views
from rekwire._core.masks import ACTING, BACKUPS, Masks
from rekwire._core.native import Part, inlined, jit
from rekwire._core.rows import ENDED, FIRST_ROW
from rekwire._core.store import Transitions
from rekwire.baselines.table_agent import Start
from rekwire.bounds import value_iteration_sweeps

SETTLED, DUE = 1, 2
FEW = 64  # pairs


class Planner(Part):
    """Action values. Planning changes those of known pairs; the others keep what they were given.

    A sweep backs up only the pairs that lead to a state whose value has moved, which gives what a full one would.
    """

    masks: Masks
    q: Floats  # [row, action]
    values: Floats  # [1, row]: the V that those are backups of
    gamma: float
    sweeps: int
    tolerance: float
    reward_weight: float
    first_into: Ints  # for each row, a linked list of the known outcomes that lead to it
    next_into: Ints
    states: Any  # for each pair: 0 until it is known, then ``SETTLED`` or ``DUE``
    due: Ints  # those that are

    def __init__(self, start: Start, gamma: float, epsilon1: float, reward_weight: float = 1.0) -> None:
        self.q, self.values = np.zeros((FIRST_ROW, start.actions)), np.zeros((1, FIRST_ROW))
        self.masks, self.gamma, self.reward_weight = start.masks, gamma, reward_weight
        # The formula is for rewards in [0, 1], where values span 1 / (1 − γ).
        self.sweeps = value_iteration_sweeps(epsilon1 / ((start.span or 1.0) * (1 - gamma)), gamma)
        self.tolerance = epsilon1 * (1 - gamma) / (1.0 if reward_weight else start.span or 1.0)
        self.first_into, self.next_into, self.states, self.due = np.zeros((4, 0), np.int64)

    def admit(self, row: int, q: Any) -> None:
        self.q, self.values = grown(self.q, row + 1), grown(self.values, row + 1, axis=1)
        self.q[row] = q

    @jit
    def greedy(self, row: int) -> int:
        return self.masks.best(row, self.q[row], ACTING)

    @jit
    def plan(self, store: Transitions, known: Any) -> None:
        """Sweep over the pairs listed in ``known``, as often as is sure to bring their values within ε₁.

        Where they are many, a state's value moves only by more than ε₁(1 − γ). That leaves them within ε₁ too.
        """
        if store.rows > len(self.first_into) or store.outcomes >= len(self.next_into):
            self.grow(store.rows, store.outcomes + 1)
        size, least = 0, self.tolerance * (len(known) > FEW)
        for pair in known:
            if not self.states[pair]:
                size = self.link(store, pair, size)
        for row in range(ENDED + 1, store.rows):
            size = self.move(store, row, least, size)
        for sweep in range(self.sweeps):
            for pair in self.due[:size]:
                onward = store.sums(pair, self.values, -1)[0]
                backup = (self.reward_weight * store.reward[pair] + self.gamma * onward) / store.count[pair]
                self.q[store.row[pair], store.action[pair]], self.states[pair] = backup, SETTLED
            if sweep + 1 == self.sweeps or not size:
                return
            done, size = self.due[len(self.due) // 2 :][:size], 0
            for index in range(len(done)):
                done[index] = self.due[index]
            for pair in done:
                size = self.move(store, store.row[pair], least, size)

    @inlined
    def link(self, store: Transitions, pair: int, size: int) -> int:
        """Take up a pair that has become known. Like ``move``, it returns how many are then due."""
        outcome = store.first[pair]
        while outcome:
            row = store.successor[outcome]
            self.next_into[outcome], self.first_into[row] = self.first_into[row], outcome
            outcome = store.next_outcome[outcome]
        self.due[size], self.states[pair] = pair, DUE
        return size + 1

    @inlined
    def move(self, store: Transitions, row: int, least: float, size: int) -> int:
        value = self.q[row, self.masks.best(row, self.q[row], BACKUPS)]
        if abs(value - self.values[0, row]) > least:
            self.values[0, row], outcome = value, self.first_into[row]
            while outcome:
                if self.states[store.owner[outcome]] == SETTLED:
                    self.due[size], self.states[store.owner[outcome]] = store.owner[outcome], DUE
                    size += 1
                outcome = self.next_into[outcome]
        return size

    def grow(self, rows: int, outcomes: int) -> None:
        self.first_into, self.next_into = grown(self.first_into, rows), grown(self.next_into, outcomes)
        self.states, self.due = grown(self.states, len(self.next_into)), grown(self.due, 2 * len(self.next_into))

    def views(self, rows: int) -> Views:
        return {"q": self.q[:rows], "values": self.values[0, :rows]}


def known_pairs(store: Transitions, least: float) -> Any:
    """The pairs with at least ``least`` transitions."""
    return np.flatnonzero(store.count[: store.pairs + 1] >= least)


def exploiting(store: Transitions, start: Start, gamma: float, epsilon1: float, known: Any) -> Planner:
    """A plan that avoids what is unknown, by valuing it at the floor."""
    planner = Planner(start, gamma, epsilon1)
    planner.q = np.full((store.rows, start.actions), math.nextafter(start.floor, -math.inf))
    planner.values = np.zeros((1, store.rows))
    planner.plan(store, known)
    return planner
