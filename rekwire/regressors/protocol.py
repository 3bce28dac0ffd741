"""The KWIK protocol (Li, Littman and Walsh, 2008, "Knows what it knows").

An adversary picks inputs one at a time. The learner answers each with a number or with λ, and after λ it gets
a label. With probability ``1 - delta`` over the whole run, every number is within ``epsilon`` of the truth, and
λ comes at most ``budget`` times.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from rekwire._core.basics import Configured, Floats, finite_number, fraction, positive

DEFAULT_EPSILON = 0.1
DEFAULT_DELTA = 0.05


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
        return np.array([self.predict(x) for x in inputs], dtype=float)

    def blank(self, **settings: Any) -> Self:
        """An untrained copy, with ``settings`` in place of its own."""
        return type(self)(**copy.deepcopy(self.settings()) | settings)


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
