"""The default regressor for observations that are vectors: a table while states recur, and a kernel where not."""

import numpy as np

from rekwire._core.rows import FIRST_ROW
from rekwire.features import Observation
from rekwire.regressors.fit import Fit
from rekwire.regressors.kernel import Kernel
from rekwire.regressors.problem import Problem
from rekwire.regressors.tabular import Tabular

MAX_ENTRIES = 4096  # Longer observations are not kept for a kernel that may never be needed.
RECURRING, PASSING = 1.3, 1.1  # outcomes for each state, above and below which it changes its mind
ENOUGH = 3000  # outcomes, before a table is given up


class Automatic:
    """It starts as the observations' type suggests. Both regressors read the same store, so a change loses nothing.

    Where states do not recur, each new transition leads to a new state, however often a path is walked again. Starts
    must recur too, since a table would be lost at each new one.
    """

    def attach(self, problem: Problem) -> Fit:
        problem.inputs(default=Observation(bias=False))
        problem.store.keeps_log = True
        regressor = Tabular() if problem.recurs else Kernel()
        problem.ledger.settings["regressor"] = type(regressor).__name__
        problem.ledger.settings |= {"features": None if problem.recurs else "Observation"}
        return regressor.attach(problem)  # type: ignore[return-value]

    def recurs(self, problem: Problem, starts_recur: bool) -> bool:
        """Whether the data so far call for a table."""
        store = problem.store
        outcomes, rows = store.outcomes, store.rows - FIRST_ROW
        if not problem.recurs:
            return starts_recur and outcomes > RECURRING * rows + 2
        if outcomes < ENOUGH or outcomes > PASSING * rows:
            return True
        in_use = np.union1d(store.row[: store.pairs + 1], store.successor[: outcomes + 1])  # Rows outlast a forgetting.
        return outcomes > PASSING * len(in_use)
