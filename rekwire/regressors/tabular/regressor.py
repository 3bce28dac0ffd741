"""KWIK estimation of one mean for each distinct input."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import finite_number, finite_vector, grown, ordered_pair, positive, whole
from rekwire.regressors.alarm import ROUNDING, Alarm
from rekwire.regressors.confidence import mean_interval, sure_count
from rekwire.regressors.fit import Fit
from rekwire.regressors.problem import Problem, Stage
from rekwire.regressors.protocol import DEFAULT_DELTA, IntervalRegressor
from rekwire.regressors.tabular.fit import TableFit


class Tabular(IntervalRegressor):
    """One mean for each distinct input, which may be an array, a number, a string or a tuple.

    Holds for labels that are independent given the input.

    Args:
        epsilon: The accuracy of every answer.
        delta: The chance that any answer, ever, is less accurate.
        label_range: Where labels lie. Alone, (0, 1) by default.
        noise: In place of a range: the noise is this sub-Gaussian.
        m: In place of all four: an input is known after ``m`` labels. No accuracy is claimed.
        cells: How many distinct inputs there can be. ``budget`` needs it; without it, δ is split in order of
            appearance.
        slack: How far the truth may be from the mean of an input's labels.
        audit: Test intervals against later labels, and forget a cell that is refuted.

    >>> regressor = Tabular(m=2)
    >>> regressor.update("a", 0.0); regressor.update("a", 1.0)
    >>> regressor.predict("a"), regressor.predict("b")
    (0.5, None)
    """

    def __init__(
        self,
        epsilon: float | None = None,
        delta: float | None = None,
        label_range: tuple[float, float] | None = None,
        *,
        noise: float | None = None,
        m: int | None = None,
        cells: int | None = None,
        slack: float = 0.0,
        audit: bool = True,
    ) -> None:
        super().__init__(epsilon, delta, slack, audit)
        self.label_range: tuple[float, float] | None = ordered_pair("label_range", label_range)
        self.noise: float | None = positive("noise", noise, zero=True)
        self.m: int | None = whole("m", m)
        self.cells: int | None = whole("cells", cells)
        self.low: float
        self.high: float
        self.low, self.high = self.label_range or (0.0, 1.0)
        self.sigma = (self.high - self.low) / 2
        if self.noise is not None or (self.m and not self.label_range):
            self.low, self.high, self.sigma = -math.inf, math.inf, self.noise or 0.0
        self.alarm = Alarm(self.delta or DEFAULT_DELTA)
        self.sums: dict[Any, tuple[int, int, float]] = {}  # for each input: its cell's number, its count and total
        self.dimension: int | None = None

    def configure(self, stage: Stage) -> None:
        super().configure(stage)
        self.cells = self.cells or stage.cells
        if self.noise is None and self.label_range is None:
            bounded = not (stage.facts.deterministic or stage.facts.reward_noise)
            (self.low, self.high), self.sigma = stage.label_range if bounded else (-math.inf, math.inf), stage.noise

    def attach(self, problem: Problem) -> Fit:
        if problem.space.from_0_1:  # Its agents took label_range, noise and cells from the task's facts.
            return TableFit(Tabular(self.epsilon, self.delta, m=self.m, slack=self.slack), problem)
        return TableFit(self, problem)

    def estimate(self, x: Any) -> tuple[float, float]:
        return self._estimate(*self.sums.get(self._key(x), (0, 0, 0.0)))

    def evidence(self, x: Any) -> float:
        """How many labels ``x`` has had."""
        return self.sums.get(self._key(x), (0, 0, 0.0))[1]

    def update(self, x: Any, y: float) -> None:
        key, label = self._key(x), finite_number("the label", y)
        if not self.low - 1e-6 * self.sigma <= label <= self.high + 1e-6 * self.sigma:
            raise ValueError(
                f"label {label} is outside label_range={(self.low, self.high)}; pass the true range, or noise="
            )
        cell, count, total = self.sums.get(key) or self._new_cell(key)
        centre, width = self._estimate(cell, count, total) if self.audit and not self.m else (0.0, math.inf)
        if width < math.inf and self.alarm.rings(
            cell, label - centre, width, max(self.sigma, ROUNDING * self.tolerance)
        ):
            self.events.append(f"the labels of input {x!r} refuted its interval: it changed, or is noisier; forgot it")
            if self.high == math.inf and count < 30:
                # So early, the likelier cause is noise. Other cells were too sure as well.
                self.sigma = abs(label - centre)
                self.sums = {other: (entry[0], 0, 0.0) for other, entry in self.sums.items()}
            count, total = 0, 0.0
        self.sums[key] = cell, count + 1, total + label

    @property
    def budget(self) -> float | None:
        if self.cells is None or self.events or self.slack >= self.tolerance:
            return None
        return self.cells * (self.m or int(sure_count(self.sigma, self.tolerance - self.slack, self._risk(1))))

    @property
    def guarantee(self) -> str:
        return "none" if self.m else super().guarantee

    def _estimate(self, cell: int, count: int, total: float) -> tuple[float, float]:
        if self.m:
            return total / max(count, 1), 0.0 if count >= self.m else math.inf
        if count == 0:
            return (self.low + self.high) / 2 if self.high < math.inf else 0.0, (self.high - self.low) / 2
        settings = self.low, self.high, self.sigma, self.tolerance - self.slack, self._risk(cell)
        lower, upper = mean_interval(float(count), total / count, *settings)
        return (lower + upper) / 2, (upper - lower) / 2 + self.slack

    def _risk(self, cell: int) -> float:
        return math.log((self.cells or cell * (cell + 1)) / (self.delta or DEFAULT_DELTA))

    def _key(self, x: Any) -> Any:
        key = cell_key(x)
        if isinstance(key, bytes) and self.dimension not in (None, len(key) // 8):
            finite_vector("the input", x, self.dimension)
        return key

    def _new_cell(self, key: Any) -> tuple[int, int, float]:
        cell = len(self.sums) + 1
        if self.cells and cell > self.cells:
            raise ValueError(f"this is distinct input number {cell}, but cells={self.cells}; pass the true number")
        self.alarm.wealth = grown(self.alarm.wealth, cell + 1)
        if isinstance(key, bytes):
            self.dimension = len(key) // 8
        return cell, 0, 0.0


def cell_key(x: Any) -> Any:
    """A dictionary key for an input. Equal numbers give equal keys, whatever holds them."""
    if isinstance(x, str):
        return x
    if isinstance(x, tuple) and not all(isinstance(part, int | float | np.number) for part in x):
        return tuple(map(cell_key, x))
    return (finite_vector("the input", x) + 0.0).tobytes()  # Adding zero turns -0.0 into 0.0.
