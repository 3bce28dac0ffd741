"""Ridge regression as a triangular factor.

For V = ridge·I + Σ x xᵀ it keeps R with RᵀR = V, and z = R⁻ᵀ Σ x y. With u = R⁻ᵀx, the prediction at x is u·z
and xᵀV⁻¹x is u·u, which cannot go negative as a running inverse can. Givens rotations add a label in O(d²).
Zeros are skipped and each row knows where it ends, so sparse inputs cost only what they fill in.
"""

import math

import numpy as np

from rekwire.basics import Floats, Ints, require_memory
from rekwire.native import Part, jit, vectorized


@vectorized
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


class Factor(Part):
    """Several independent regressions, called *layers*.

    Put an input in ``work``, then call ``whiten`` or ``absorb``.
    """

    rows: Floats  # R: [layer, d, d]
    inverse_pivots: Floats  # 1 / diag(R)
    ends: Ints  # one past the last entry of each row of R
    targets: Floats  # z: [layer, d]
    log_det: Floats  # ln det(V / ridge)
    ridges: Floats
    work: Floats
    dimension: int

    def __init__(self, dimension: int, ridges: Floats) -> None:
        layers = len(ridges)
        what = f"{layers} regression(s) in {dimension:,} dimensions"
        require_memory(layers * dimension**2, what, "use fewer features, or share stages")
        self.ridges = np.array(ridges, dtype=float)
        self.dimension = dimension
        self.rows = np.zeros((layers, dimension, dimension))
        self.inverse_pivots = np.repeat(self.ridges**-0.5, dimension).reshape(layers, dimension)
        self.rows[:, np.arange(dimension), np.arange(dimension)] = np.sqrt(self.ridges)[:, None]
        self.ends = np.tile(np.arange(1, dimension + 1), (layers, 1))
        self.targets = np.zeros((layers, dimension))
        self.log_det = np.zeros(layers)
        self.work = np.zeros(dimension)

    def widened(self, dimension: int) -> "Factor":
        """The same regressions with more coordinates, in which all inputs so far were zero."""
        wide, old = Factor(dimension, self.ridges), slice(len(self.work))
        wide.rows[:, old, old], wide.log_det = self.rows, self.log_det
        for name in ("inverse_pivots", "ends", "targets"):
            getattr(wide, name)[:, old] = getattr(self, name)
        return wide

    @jit
    def whiten(self, layer: int) -> float:
        """Turn the x in ``work`` into u = R⁻ᵀx, and return xᵀV⁻¹x."""
        work, rows, pivots, ends = self.work, self.rows[layer], self.inverse_pivots[layer], self.ends[layer]
        leverage = 0.0
        for i in range(self.dimension):
            if work[i] != 0.0:
                u = work[i] = work[i] * pivots[i]
                leverage += u * u
                row, rest = rows[i, i + 1 : ends[i]], work[i + 1 : ends[i]]
                for j in range(len(row)):
                    rest[j] -= u * row[j]
        return leverage

    @jit
    def centre(self, layer: int) -> float:
        """The prediction for the whitened input."""
        return dot(self.work[: self.dimension], self.targets[layer])

    @jit
    def unwhiten(self, layer: int) -> None:
        """Turn the z in ``work`` into R⁻¹z. After ``whiten``, that solves V w = x."""
        work, rows, pivots, ends = self.work, self.rows[layer], self.inverse_pivots[layer], self.ends[layer]
        for i in range(self.dimension - 1, -1, -1):
            work[i] = (work[i] - dot(rows[i, i + 1 : ends[i]], work[i + 1 : ends[i]])) * pivots[i]

    @jit
    def absorb(self, layer: int, y: float) -> tuple[float, float]:
        """Add the input in ``work`` with label ``y``. Returns the error at it and its xᵀV⁻¹x, as they were before."""
        work, rows, ends = self.work, self.rows[layer], self.ends[layer]
        targets, pivots = self.targets[layer], self.inverse_pivots[layer]
        end = self.dimension
        while end > 0 and work[end - 1] == 0.0:
            end -= 1
        growth = 1.0
        for i in range(self.dimension):
            if work[i] != 0.0:
                pivot = math.sqrt(rows[i, i] ** 2 + work[i] ** 2)
                growth *= pivot * pivots[i]
                pivots[i] = 1 / pivot
                cos, sin = rows[i, i] * pivots[i], work[i] * pivots[i]
                rows[i, i] = pivot
                end = ends[i] = max(end, ends[i])
                row, rest = rows[i, i + 1 : end], work[i + 1 : end]
                for j in range(len(row)):
                    row[j], rest[j] = cos * row[j] + sin * rest[j], cos * rest[j] - sin * row[j]
                targets[i], y = cos * targets[i] + sin * y, cos * y - sin * targets[i]
        self.log_det[layer] += 2 * math.log(growth)
        return y * growth, max(growth**2 - 1, 0.0)
