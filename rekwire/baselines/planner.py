"""Discounted value iteration on a sparse model, shared by R-MAX, KWIK-R-MAX and E³."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, grown
from rekwire._core.masks import ACTING, BACKUPS, Masks
from rekwire._core.native import Part, jit
from rekwire._core.rows import ENDED, FIRST_ROW
from rekwire._core.store import Transitions
from rekwire.baselines.table_agent import Start
from rekwire.bounds import value_iteration_sweeps


class Planner(Part):
    """Action values. Planning changes those of known pairs; the others keep what they were given."""

    masks: Masks
    q: Floats  # [row, action]
    values: Floats  # [1, row]
    gamma: float
    sweeps: int
    reward_weight: float

    def __init__(self, start: Start, gamma: float, epsilon1: float, reward_weight: float = 1.0) -> None:
        self.q, self.values = np.zeros((FIRST_ROW, start.actions)), np.zeros((1, FIRST_ROW))
        self.masks, self.gamma, self.reward_weight = start.masks, gamma, reward_weight
        # The formula is for rewards in [0, 1], where values span 1 / (1 − γ).
        self.sweeps = value_iteration_sweeps(epsilon1 / ((start.span or 1.0) * (1 - gamma)), gamma)

    def admit(self, row: int, q: Any) -> None:
        self.q, self.values = grown(self.q, row + 1), grown(self.values, row + 1, axis=1)
        self.q[row] = q

    @jit
    def greedy(self, row: int) -> int:
        return self.masks.best(row, self.q[row], ACTING)

    @jit
    def plan(self, store: Transitions, known: Any) -> None:
        """Sweep over the pairs listed in ``known``, stopping early only if nothing changes."""
        q, values = self.q, self.values
        for _ in range(self.sweeps):
            for row in range(ENDED + 1, store.rows):
                values[0, row] = q[row, self.masks.best(row, q[row], BACKUPS)]
            changed = False
            for pair in known:
                onward = store.sums(pair, values, -1)[0]
                backup = (self.reward_weight * store.reward[pair] + self.gamma * onward) / store.count[pair]
                changed |= backup != q[store.row[pair], store.action[pair]]
                q[store.row[pair], store.action[pair]] = backup
            if not changed:
                return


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
