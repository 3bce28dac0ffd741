"""Counting what a regressor spends."""

from typing import Any

from rekwire._core.basics import Configured
from rekwire.regressors.attach import attach
from rekwire.regressors.fit import Fit
from rekwire.regressors.problem import Problem
from rekwire.regressors.protocol import Regressor, require_regressor
from rekwire.regressors.tabular import cell_key

PASSED_ON = ("estimate", "evidence", "interval", "configure", "epsilon", "delta", "guarantee", "audit")


class Tally(Configured):
    """Wraps any regressor, and counts its λ. Labels may come late, or never.

    Attributes:
        labelled: λ that were followed by a label for the same input. The budget bounds these.
        unlabelled: λ that have had none so far. They teach nothing, so no budget bounds them.
        answered: Known answers.
    """

    def __init__(self, regressor: Regressor) -> None:
        require_regressor(regressor)
        self.regressor = regressor
        self.labelled = self.unlabelled = self.answered = 0
        self.waiting: set[Any] = set()

    def predict(self, x: Any) -> float | None:
        answer = self.regressor.predict(x)
        if answer is None:
            self.waiting.add(cell_key(x))
            self.unlabelled += 1
        else:
            self.answered += 1
        return answer

    def update(self, x: Any, y: float) -> None:
        key = cell_key(x)
        # Other labels may have made the input known since it was asked about, and then this one costs nothing.
        spends = key in self.waiting and self.regressor.predict(x) is None
        self.regressor.update(x, y)
        self.waiting.discard(key)
        self.labelled, self.unlabelled = self.labelled + spends, self.unlabelled - spends

    def attach(self, problem: Problem) -> Fit:
        """Under an agent it is the regressor that it wraps, and ``result.unknowns`` is the tally."""
        return attach(self.regressor, problem)

    def __getattr__(self, name: str) -> Any:
        if name not in PASSED_ON:
            raise AttributeError(f"Tally has no attribute {name!r}")
        return getattr(self.regressor, name)

    @property
    def budget(self) -> float | None:
        return getattr(self.regressor, "budget", None)
