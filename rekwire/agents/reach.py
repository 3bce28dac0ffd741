"""Which states a plan has to cover."""

import numpy as np

from rekwire._core.basics import Ints, grown
from rekwire._core.native import Part, jit
from rekwire.agents.rows import ENDED, FIRST_ROW
from rekwire.agents.store import Transitions


class Reach(Part):
    """A breadth-first search of the stored transitions, and a record of what each search covered."""

    rows: Ints  # those found by the last search, nearest first
    versions: Ints  # for each row, the version of the plan that last covered it
    firsts: Ints  # and the first and last stages at which it did
    lasts: Ints

    def __init__(self, rows: int) -> None:
        self.rows, self.versions, self.firsts, self.lasts = (np.zeros(rows, np.int64) for _ in range(4))

    def admit(self, row: int) -> None:
        if row >= len(self.rows):
            for name in ("rows", "versions", "firsts", "lasts"):
                setattr(self, name, grown(getattr(self, name), row + 1))

    @jit
    def covers(self, version: int, stage: int, row: int) -> bool:
        return self.versions[row] == version and self.firsts[row] <= stage <= self.lasts[row]

    @jit
    def search(self, store: Transitions, version: int, stage: int, root: int, horizon: int) -> int:
        """Find the rows that ``root`` leads to from ``stage`` on, mark them as covered, and return their number."""
        rows, versions, firsts = self.rows, self.versions, self.firsts
        if store.layers > 1:
            # Each stage has transitions of its own, so a search would cost as much as the plan.
            for row in range(FIRST_ROW, store.rows):
                rows[row - FIRST_ROW], versions[row], firsts[row] = row, version, stage
                self.lasts[row] = horizon
            return store.rows - FIRST_ROW
        rows[0], versions[root], firsts[root] = root, -1, stage
        found, index, layered = 1, 0, True
        while index < found and firsts[rows[index]] < horizon - 1:
            for action in range(store.actions):
                outcome = store.first[store.pair_at[0, rows[index], action]]
                while outcome:
                    row = store.successor[outcome]
                    if row != ENDED and versions[row] != -1:
                        rows[found], versions[row], firsts[row] = row, -1, firsts[rows[index]] + 1
                        found += 1
                    layered &= row == ENDED or firsts[row] == firsts[rows[index]] + 1
                    outcome = store.next_outcome[outcome]
            index += 1
        for index in range(found):
            # If every transition leads one step further from the root, a row can be met at one stage only.
            versions[rows[index]], self.lasts[rows[index]] = version, firsts[rows[index]] if layered else horizon
        return found
