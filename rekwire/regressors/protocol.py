"""The KWIK protocol (Li, Littman and Walsh, 2008, "Knows what it knows").

An adversary picks inputs one at a time. The learner answers each with a number or with λ, and after λ it gets
a label. With probability ``1 - delta`` over the whole run, every number is within ``epsilon`` of the truth, and
λ comes at most ``budget`` times.

``predict`` and ``update`` are all that a regressor needs. An agent also uses whichever of these it has:

- ``estimate(x) -> (centre, width)``, for graded optimism, calibration and certificates.
- ``evidence(x) -> float``, the effective number of labels behind the centre, for the built-ins' optimism.
- ``configure(stage)``, to be told the task's facts before its first label.
- ``batch(data)`` or ``attach(problem)``, to refit all stages at once; see ``batch.py`` and ``fit.py``.
"""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from rekwire._core.basics import Configured, Floats, finite_number, fraction, positive
from rekwire.regressors.problem import Stage

DEFAULT_EPSILON = 0.1
DEFAULT_DELTA = 0.05
MOST_EVIDENCE = 1e30


@runtime_checkable
class Regressor(Protocol):
    """All that an agent needs of a regressor. Any class with these two methods will do."""

    def predict(self, x: Any) -> float | None:
        """A prediction, or ``None`` for λ. It learns nothing."""

    def update(self, x: Any, y: float) -> None:
        """Learn from the label ``y``, which may also follow a known answer."""


class Interval(NamedTuple):
    """Where a regressor believes the truth to be."""

    lower: float
    upper: float


class IntervalRegressor(Configured, ABC):
    """A regressor with a centre and a half-width, which answers λ exactly where that exceeds ``epsilon``.

    A setting left at ``None`` is filled in by an agent from the task's facts. Used alone, the regressor takes
    ``epsilon=0.1`` and ``delta=0.05``. ``events`` lists what the audit has found.
    """

    def __init__(self, epsilon: float | None, delta: float | None, slack: float, audit: bool) -> None:
        self.epsilon: float | None = positive("epsilon", epsilon)
        self.delta: float | None = fraction("delta", delta)
        self.slack: float = positive("slack", slack, zero=True)
        self.audit = audit
        self.tolerance = self.epsilon or DEFAULT_EPSILON
        self.events: list[str] = []

    @abstractmethod
    def estimate(self, x: Any) -> tuple[float, float]:
        """The centre and the half-width at ``x``."""

    @abstractmethod
    def update(self, x: Any, y: float) -> None:
        """Learn from the label ``y``."""

    @property
    def budget(self) -> float | None:
        """The most λ that it can answer if each gets its label, or ``None`` where no bound is known."""
        return None

    @property
    def guarantee(self) -> str:
        """``"assumed"``, which rests on the stated settings, until the audit refutes them; then ``"none"``."""
        return "none" if self.events else "assumed"

    def predict(self, x: Any) -> float | None:
        """A prediction within ``epsilon``, or ``None`` for λ."""
        centre, width = self.estimate(x)
        return centre if width <= self.tolerance else None

    def interval(self, x: Any) -> Interval:
        """The confidence interval at ``x``, known or not."""
        centre, width = self.estimate(x)
        return Interval(centre - width, centre + width)

    def predict_batch(self, inputs: Iterable[Any]) -> Floats:
        """A prediction for each row of ``inputs``, with NaN for λ."""
        # Iterating over a data frame would give its columns' names.
        rows = np.asarray(inputs) if hasattr(inputs, "columns") else inputs
        rows = rows.toarray() if hasattr(rows, "toarray") else rows
        return np.array([self.predict(x) for x in rows], dtype=float)

    def configure(self, stage: Stage) -> None:
        """Fill in unset settings for one stage of a task. An agent calls it on a copy, and does the auditing."""
        self.tolerance, self.delta, self.audit = stage.epsilon, stage.delta, False


def require_regressor(regressor: Any) -> None:
    """Refuse what does not follow the protocol."""
    if isinstance(regressor, type):
        raise TypeError(f"pass an instance, {regressor.__name__}(), not the class")
    if not isinstance(regressor, Regressor):
        raise TypeError(
            f"{regressor!r} is no regressor: it needs predict(x) and update(x, y); "
            "wrap a scikit-learn estimator in rekwire.regressors.Estimator"
        )


def ask(regressor: Regressor, x: Floats) -> float:
    """Anyone's prediction, checked, with NaN for λ."""
    answer = regressor.predict(x)
    if answer is None:
        return math.nan
    try:
        return finite_number("its answer", answer)
    except (TypeError, ValueError) as error:
        name = type(regressor).__name__
        raise ValueError(f"{name}.predict returned {answer!r}; return a finite number, or None for λ") from error


def ask_estimate(regressor: Any, x: Floats) -> tuple[float, float]:
    """Anyone's centre and half-width, checked. An infinite width needs no centre."""
    answer = regressor.estimate(x)
    try:
        centre, width = map(float, answer)
        if width == math.inf or (width >= 0 and math.isfinite(centre)):
            return centre if math.isfinite(centre) else 0.0, width
    except TypeError, ValueError:
        pass
    name = type(regressor).__name__
    raise ValueError(f"{name}.estimate returned {answer!r}; return a finite centre and a half-width >= 0")


def ask_evidence(regressor: Any, x: Floats) -> float:
    """Anyone's evidence, checked. It may be infinite, as for an exact label."""
    answer = regressor.evidence(x)
    if not (isinstance(answer, numbers.Real) and float(answer) >= 0):
        raise ValueError(f"{type(regressor).__name__}.evidence returned {answer!r}; return a number of labels >= 0")
    return min(float(answer), MOST_EVIDENCE)
