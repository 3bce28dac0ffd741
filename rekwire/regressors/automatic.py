"""The default regressor for observations that are vectors: a table, a forest or a kernel, as the states behave."""

import numpy as np

from rekwire._core.basics import Floats, Ints
from rekwire._core.rows import FIRST_ROW
from rekwire.features import Observation
from rekwire.regressors.fit import Fit
from rekwire.regressors.forest import ForestFit
from rekwire.regressors.kernel import Kernel
from rekwire.regressors.problem import Problem
from rekwire.regressors.tabular import Tabular
from rekwire.spaces import State

MAX_ENTRIES = 4096  # Longer observations are not kept for a regressor that may never be needed.
RECURRING, PASSING = 1.3, 1.1  # outcomes for each state, above and below which it changes its mind
ENOUGH, WITH_NEW_STARTS = 3000, 300  # outcomes, before it holds that states do not recur
MAX_TABLE = 2_000_000  # stages × states
SYMBOLS = 64  # Entries with no more distinct values than this are taken for symbols.
REASONS = {
    "Tabular": "states recur, so a table",
    "Forest": "a table would not serve these states, so a forest",
    "Kernel": "states do not recur, so a kernel",
}


class Automatic:
    """It starts as the observations' type suggests. All three read the same store, so a change loses nothing.

    Where states do not recur, each new transition leads to a new state, however often a path is walked again. Starts
    must recur too, since a table would be lost at each new one.
    """

    def attach(self, problem: Problem) -> Fit:
        problem.inputs(default=Nonzeros(bias=False) if problem.space.discrete else Observation(bias=False))
        problem.store.keeps_log, name = True, _current(problem)
        problem.ledger.settings |= {"regressor": name, "features": None if name == "Tabular" else "Observation"}
        if name == "Forest":
            return ForestFit(problem)
        return (Tabular() if name == "Tabular" else Kernel()).attach(problem)  # type: ignore[return-value]

    def choose(self, problem: Problem, starts_recur: bool, aliased: bool) -> str | None:
        """The regressor that the data so far call for, if that is another one."""
        store, current = problem.store, _current(problem)
        outcomes, rows = store.outcomes, store.rows - FIRST_ROW
        enough = outcomes >= (ENOUGH if starts_recur else WITH_NEW_STARTS)
        if current == "Kernel":
            if starts_recur and outcomes > RECURRING * rows + 2:
                return "Tabular"
            return "Forest" if enough and problem.shared and _symbolic(problem) else None
        if current == "Forest":
            return None
        if problem.shared and (aliased or rows * problem.facts.horizon > MAX_TABLE):
            return "Forest"
        if not enough or outcomes > PASSING * rows:
            return None
        in_use = np.union1d(store.row[: store.pairs + 1], store.successor[: outcomes + 1])  # Rows outlast a forgetting.
        if outcomes > PASSING * len(in_use):
            return None
        return "Forest" if problem.shared and _symbolic(problem) else "Kernel"


class Nonzeros(Observation):
    """The observation's entries that are not zero, which in an image of integers are often few."""

    def encode(self, state: State) -> tuple[Ints, Floats]:  # type: ignore[override]
        return (indices := state.nonzero()[0]), state[indices]


def _current(problem: Problem) -> str:
    return problem.chosen or ("Tabular" if problem.space.discrete else "Kernel")


def _symbolic(problem: Problem) -> bool:
    """By the latest states, and by a few of them first, which is enough to rule most tasks out."""
    values = problem.inputs().values[FIRST_ROW : problem.store.rows]
    return all(len(np.unique(values[-states:])) <= SYMBOLS for states in (2 * SYMBOLS, ENOUGH))
