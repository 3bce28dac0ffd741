"""Which states a plan has to cover."""

import numpy as np

from rekwire.agents.rows import ENDED, FIRST_ROW
from rekwire.agents.store import Transitions
from rekwire.basics import Ints, grown
from rekwire.native import Part, jit


class Reach(Part):
    """A breadth-first search of the stored transitions, and a record of what each search covered."""

    rows: Ints  # those found by the last search, nearest first
    versions: Ints  # for each row, the version of the plan that last covered it
    stages: Ints  # and the first stage at which it did

    def __init__(self, rows: int) -> None:
        self.rows, self.versions, self.stages = (np.zeros(rows, np.int64) for _ in range(3))

    def admit(self, row: int) -> None:
        if row >= len(self.rows):
            self.rows, self.versions, self.stages = (
                grown(old, row + 1) for old in (self.rows, self.versions, self.stages)
            )

    @jit
    def covers(self, version: int, stage: int, row: int) -> bool:
        return self.versions[row] == version and self.stages[row] <= stage

    @jit
    def search(self, store: Transitions, version: int, stage: int, root: int, horizon: int) -> int:
        """Find the rows that ``root`` leads to from ``stage`` on, mark them as covered, and return their number."""
        rows, versions, stages = self.rows, self.versions, self.stages
        if store.layers > 1:
            # Each stage has transitions of its own, so a search would cost as much as the plan.
            for row in range(FIRST_ROW, store.rows):
                rows[row - FIRST_ROW], versions[row], stages[row] = row, version, stage
            return store.rows - FIRST_ROW
        rows[0], versions[root], stages[root] = root, -1, stage
        found, index = 1, 0
        while index < found and stages[rows[index]] < horizon - 1:
            for action in range(store.actions):
                outcome = store.first[store.pair_at[0, rows[index], action]]
                while outcome:
                    row = store.successor[outcome]
                    if row != ENDED and versions[row] != -1:
                        rows[found], versions[row], stages[row] = row, -1, stages[rows[index]] + 1
                        found += 1
                    outcome = store.next_outcome[outcome]
            index += 1
        for index in range(found):
            versions[rows[index]] = version
        return found
