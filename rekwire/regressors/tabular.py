"""KWIK estimation of one mean for each distinct input.

Half of a cell's δ goes to Hoeffding's bound at one fixed count, which gives the budget. The other half goes to
a KL bound that holds at all counts, which stops much sooner unless the labels are like a fair coin.
"""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, finite_number, finite_vector, grown, ordered_pair, positive, whole
from rekwire._core.native import Part, jit
from rekwire.regressors.alarm import Alarm
from rekwire.regressors.confidence import coin_radius, coin_upper, gaussian_width
from rekwire.regressors.ellipsoid import ROUNDING
from rekwire.regressors.protocol import DEFAULT_DELTA, IntervalRegressor

COUNT, SUM, LOWER, UPPER = range(4)
LOW, HIGH, NOISE, EPSILON = range(4)


@jit
def sure_count(noise: float, epsilon: float, risk: float) -> float:
    """Labels after which a cell is surely known. For labels in a range R, that is R² ln(4/δ) / (2ε²)."""
    if noise == 0:
        return 1.0
    return max(np.ceil(2 * noise**2 * (risk + math.log(4)) / epsilon**2), 1.0) if epsilon > 0 else math.inf


class Means(Part):
    """Cells, each with the intersection of its intervals so far. A cell has one of several *kinds* of label."""

    cells: Floats  # [cell, (COUNT, SUM, LOWER, UPPER)]
    kinds: Floats  # [kind, (LOW, HIGH, NOISE, EPSILON)]; the range is infinite where only the noise is known
    m: int  # if positive, the plain count rule
    slack: float

    def __init__(self, kinds: Any, m: int | None, slack: float) -> None:
        self.cells, self.kinds = np.zeros((16, 4)), np.array(kinds, dtype=float, ndmin=2)
        self.m, self.slack = m or 0, slack

    @jit
    def estimate(self, cell: int, kind: int) -> tuple[float, float]:
        count = self.cells[cell, COUNT]
        if self.m:
            return self.cells[cell, SUM] / max(count, 1.0), 0.0 if count >= self.m else math.inf
        if count > 0:
            lower, upper = self.cells[cell, LOWER], self.cells[cell, UPPER]
            return (lower + upper) / 2, abs(upper - lower) / 2 * (1 - 1e-12) + self.slack
        lower, upper = self.kinds[kind, LOW], self.kinds[kind, HIGH]
        return (lower + upper) / 2 if upper < math.inf else 0.0, (upper - lower) / 2

    @jit
    def update(self, cell: int, kind: int, y: float, risk: float) -> None:
        stats = self.cells[cell]
        low, high, noise = self.kinds[kind, LOW], self.kinds[kind, HIGH], self.kinds[kind, NOISE]
        if stats[COUNT] == 0:
            stats[LOWER], stats[UPPER] = low, high
        stats[COUNT] += 1
        stats[SUM] += y
        if self.m:
            return
        count, mean = stats[COUNT], stats[SUM] / stats[COUNT]
        if 0 < high - low < math.inf:
            share = min(max((mean - low) / (high - low), 0.0), 1.0)
            radius = coin_radius(share, count, risk + math.log(2))
            lower = high - (high - low) * coin_upper(1 - share, radius)
            upper = low + (high - low) * coin_upper(share, radius)
        else:
            width = gaussian_width(noise, count, risk + math.log(2))
            lower, upper = mean - width, mean + width
        epsilon = self.kinds[kind, EPSILON] - self.slack
        if count == sure_count(noise, epsilon, risk):
            lower, upper = max(lower, mean - epsilon), min(upper, mean + epsilon)
        if lower <= stats[UPPER] and upper >= stats[LOWER]:
            lower, upper = max(lower, stats[LOWER]), min(upper, stats[UPPER])
        stats[LOWER], stats[UPPER] = lower, upper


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
        low, high = self.label_range or (0.0, 1.0)
        self.kind = (low, high, (high - low) / 2, self.tolerance)
        if self.noise is not None or (self.m and not self.label_range):
            self.kind = (-math.inf, math.inf, self.noise or 0.0, self.tolerance)
        self.means, self.alarm = Means(self.kind, self.m, self.slack), Alarm(self.delta or DEFAULT_DELTA)
        self.numbers: dict[Any, int] = {}  # Cell 0 stays empty, and stands for inputs not yet seen.
        self.dimension: int | None = None

    def estimate(self, x: Any) -> tuple[float, float]:
        return self.means.estimate(self.numbers.get(self._key(x), 0), 0)

    def update(self, x: Any, y: float) -> None:
        key, label = self._key(x), finite_number("the label", y)
        low, high, noise, _ = self.kind
        if not low - 1e-6 * noise <= label <= high + 1e-6 * noise:
            raise ValueError(f"label {label} is outside label_range={(low, high)}; pass the true range, or noise=")
        cell = self.numbers.get(key) or self._new_cell(key)
        centre, width = self.means.estimate(cell, 0)
        noise = max(noise, ROUNDING * self.tolerance)
        if self.audit and not self.m and width < math.inf and self.alarm.rings(cell, label - centre, width, noise):
            self._forget(cell, x, abs(label - centre))
        self.means.update(cell, 0, label, self._risk(cell))

    @property
    def budget(self) -> float | None:
        if self.cells is None or self.events or self.slack >= self.tolerance:
            return None
        return self.cells * (self.m or int(sure_count(self.kind[NOISE], self.tolerance - self.slack, self._risk(1))))

    @property
    def guarantee(self) -> str:
        return "none" if self.m else super().guarantee

    def _risk(self, cell: int) -> float:
        return math.log((self.cells or cell * (cell + 1)) / (self.delta or DEFAULT_DELTA))

    def _key(self, x: Any) -> Any:
        key = cell_key(x)
        if isinstance(key, bytes) and self.dimension not in (None, len(key) // 8):
            finite_vector("the input", x, self.dimension)
        return key

    def _new_cell(self, key: Any) -> int:
        cell = len(self.numbers) + 1
        if self.cells and cell > self.cells:
            raise ValueError(f"this is distinct input number {cell}, but cells={self.cells}; pass the true number")
        self.means.cells, self.alarm.wealth = grown(self.means.cells, cell + 1), grown(self.alarm.wealth, cell + 1)
        self.numbers[key] = cell
        if isinstance(key, bytes):
            self.dimension = len(key) // 8
        return cell

    def _forget(self, cell: int, x: Any, error: float) -> None:
        self.events.append(f"the labels of input {x!r} refuted its interval: it changed, or is noisier; forgot it")
        if self.kind[HIGH] == math.inf and self.means.cells[cell, COUNT] < 30:
            # So early, the likelier cause is noise. Other cells were too sure as well.
            self.means = Means((*self.kind[:NOISE], error, self.tolerance), None, self.slack)
            self.means.cells = grown(self.means.cells, len(self.numbers) + 1)
            self.kind = (-math.inf, math.inf, error, self.tolerance)
        self.means.cells[cell] = 0


def cell_key(x: Any) -> Any:
    """A dictionary key for an input. Equal numbers give equal keys, whatever holds them."""
    if isinstance(x, str):
        return x
    if isinstance(x, tuple) and not all(isinstance(part, int | float | np.number) for part in x):
        return tuple(map(cell_key, x))
    return (finite_vector("the input", x) + 0.0).tobytes()  # Adding zero turns -0.0 into 0.0.
