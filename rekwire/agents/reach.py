"""Which states a backward pass has to cover, where each answer comes from the pair's own transitions."""

import numpy as np

from rekwire._core.basics import Ints, grown
from rekwire._core.native import Part, jit
from rekwire._core.rows import ENDED
from rekwire._core.store import Transitions
from rekwire.regressors.fit import Answers


class Reach(Part):
    """A breadth-first search of the stored transitions, and a record of what each search covered."""

    rows: Ints  # those found by the last search, nearest first
    versions: Ints  # for each row, the version of the plan that last covered it
    firsts: Ints  # and the first and last stages at which it did
    lasts: Ints
    depths: Ints  # the first stage at which the last search could meet it
    found: int
    layered: bool
    breadth: float  # the rows found, for each step that the farthest is away

    def __init__(self, rows: int) -> None:
        self.rows, self.versions, self.firsts, self.lasts, self.depths = np.zeros((5, rows), np.int64)

    def admit(self, row: int) -> None:
        if row >= len(self.rows):
            for name in ("rows", "versions", "firsts", "lasts", "depths"):
                setattr(self, name, grown(getattr(self, name), row + 1))

    @jit
    def covers(self, version: int, stage: int, row: int) -> bool:
        return self.versions[row] == version and self.firsts[row] <= stage <= self.lasts[row]

    @jit
    def search(self, store: Transitions, version: int, stage: int, root: int, horizon: int, choices: Ints) -> None:
        """Find the rows that ``root`` leads to from ``stage`` on, mark them as covered, and clear their choices."""
        rows, versions, depths = self.rows, self.versions, self.depths
        rows[0], versions[root], depths[root] = root, ~versions[root], stage  # A row that is found is marked below 0.
        found, index, layered = 1, 0, True
        while index < found and depths[rows[index]] < horizon - 1:
            for action in range(store.actions):
                outcome = store.first[store.pair_at[0, rows[index], action]]
                while outcome:
                    row = store.successor[outcome]
                    if row != ENDED and versions[row] >= 0:
                        rows[found], versions[row], depths[row] = row, ~versions[row], depths[rows[index]] + 1
                        found += 1
                    layered &= row == ENDED or depths[row] == depths[rows[index]] + 1
                    outcome = store.next_outcome[outcome]
            index += 1
        for row in rows[:found]:
            # What a search from another start has covered stays covered.
            adds = stage == 0 and ~versions[row] == version and self.lasts[row] == horizon and not layered
            self.firsts[row] = min(self.firsts[row], depths[row]) if adds else depths[row]
            # If every transition leads one step further from the root, a row can be met at one stage only.
            versions[row], self.lasts[row] = version, depths[row] if layered else horizon
            for later in range(choices.shape[1]):
                choices[row, later] = 0
        self.found, self.layered, self.breadth = found, layered, found / (depths[rows[found - 1]] - stage + 1)

    @jit
    def select(self, stage: int, answers: Answers) -> None:
        """List those that can be met at ``stage``. Stages must come last first."""
        while self.depths[self.rows[self.found - 1]] > stage:
            self.found -= 1
        size = 0
        while size < self.found and self.lasts[self.rows[self.found - 1 - size]] >= stage:
            answers.rows[size] = self.rows[self.found - 1 - size]
            size += 1
        answers.size = size
