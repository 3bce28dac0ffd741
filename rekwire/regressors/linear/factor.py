"""Ridge regression as a triangular factor.

For V = ridge·I + Σ x xᵀ it keeps V = Uᵀ D U, with U unit upper triangular and D diagonal, and z = U θ̂. With
t = U⁻ᵀx, the prediction at x is t·z and xᵀV⁻¹x is Σ tᵢ²/Dᵢ, which cannot go negative as a running inverse can.
Gentleman's (1973) rotations without square roots add a label in O(d²). Zeros are skipped and each row knows where
it ends, so sparse inputs cost only what they fill in.
"""

import math

import numpy as np
from scipy.linalg import lapack, solve_triangular

from rekwire._core import blas
from rekwire._core.basics import Floats, Ints, require_memory
from rekwire._core.native import Part, jit
from rekwire._core.vectors import dot

# A row's loop starts at a multiple of this, among the zeros, so that successive rows read and write the same vectors.
ALIGNMENT = np.uint64(4)
PANEL = 96  # the columns that LAPACK rotates at a time


class Factor(Part):
    """Several independent regressions, called *layers*. Put an input in ``work``, then ``whiten`` or ``absorb`` it."""

    rows: Floats  # U less its diagonal: [layer, d, d]
    inverse_pivots: Floats  # 1/D
    ends: Ints  # one past the last entry of each row of U
    targets: Floats  # z
    log_det: Floats  # ln det(V / ridge)
    ridges: Floats
    work: Floats
    dimension: int

    def __init__(self, dimension: int, ridges: Floats) -> None:
        layers = len(ridges)
        what = f"{layers} regression(s) in {dimension:,} dimensions"
        require_memory(layers * dimension**2, what, "use fewer features, or share stages")
        self.ridges, self.dimension = np.array(ridges, dtype=float), dimension
        self.rows, self.targets = np.zeros((layers, dimension, dimension)), np.zeros((layers, dimension))
        self.inverse_pivots = np.repeat(1 / self.ridges, dimension).reshape(layers, dimension)
        self.ends = np.zeros((layers, dimension), np.int64)
        self.log_det, self.work = np.zeros(layers), np.zeros(dimension)

    def widened(self, dimension: int) -> Factor:
        """The same regressions with more coordinates, in which all inputs so far were zero."""
        wide, old = Factor(dimension, self.ridges), slice(len(self.work))
        wide.rows[:, old, old], wide.log_det = self.rows, self.log_det
        for name in ("inverse_pivots", "ends", "targets"):
            getattr(wide, name)[:, old] = getattr(self, name)
        return wide

    def solve_work(self) -> float:
        """About how many steps ``whiten`` takes, where a step is one vector operation."""
        return self.dimension / 2 + float(np.maximum(self.ends[-1] - np.arange(len(self.work)), 0).sum()) / 16

    @jit
    def whiten(self, layer: int) -> float:
        """Turn the x in ``work`` into t = U⁻ᵀx, and return xᵀV⁻¹x."""
        work, rows, pivots, ends = self.work, self.rows[layer], self.inverse_pivots[layer], self.ends[layer]
        leverage = 0.0
        # Unsigned indices spare the compiler a test for negative ones, which would stop it from vectorizing.
        for i in range(np.uint64(self.dimension)):
            t = work[i]
            if t != 0.0:
                leverage += t * t * pivots[i]
                for j in range(i - i % ALIGNMENT, np.uint64(ends[i])):
                    work[j] -= t * rows[i, j]
        return leverage

    @jit
    def centre(self, layer: int) -> float:
        """The prediction for the whitened input."""
        return dot(self.work[: self.dimension], self.targets[layer])

    @jit
    def unwhiten(self, layer: int) -> None:
        """Turn the whitened input in ``work`` into V⁻¹x."""
        work, pivots = self.work, self.inverse_pivots[layer]
        for i in range(self.dimension):
            work[i] *= pivots[i]
        self.back_substitute(layer, work)

    @jit
    def back_substitute(self, layer: int, z: Floats) -> None:
        """Turn ``z`` into U⁻¹z. For the targets, that is θ̂."""
        rows, ends = self.rows[layer], self.ends[layer]
        for i in range(self.dimension - 1, -1, -1):
            if ends[i] > i + 1:
                first = i - i % np.int64(ALIGNMENT)
                z[i] -= dot(rows[i, first : ends[i]], z[first : ends[i]])

    @jit
    def absorb(self, layer: int, y: float) -> tuple[float, float]:
        """Add the input in ``work`` with label ``y``. Returns the error at it and its xᵀV⁻¹x, as they were before."""
        work, rows, ends = self.work, self.rows[layer], self.ends[layer]
        targets, pivots = self.targets[layer], self.inverse_pivots[layer]
        end = self.dimension
        while end > 0 and work[end - 1] == 0.0:
            end -= 1
        growth = 1.0
        for i in range(np.uint64(self.dimension)):
            t = work[i]
            if t != 0.0:
                before, growth = growth, growth + t * t * pivots[i]
                cos, sin = before / growth, t * pivots[i] / growth
                pivots[i] *= cos
                end = ends[i] = max(end, ends[i])
                work[i] = 0.0
                for j in range(i - i % ALIGNMENT, np.uint64(end)):
                    rows[i, j], work[j] = cos * rows[i, j] + sin * work[j], work[j] - t * rows[i, j]
                targets[i], y = cos * targets[i] + sin * y, y - t * targets[i]
        self.log_det[layer] += math.log(growth)
        return y, growth - 1

    def absorb_block(self, layer: int, inputs: Floats, labels: Floats) -> tuple[Floats, Floats]:
        """What ``absorb`` does and returns for each input in turn, but by products of matrices, and less ``log_det``.

        With R = √D U and T = R⁻ᵀXᵀ, the factor of I + TᵀT has each input's error and leverage given those before it.
        """
        size = inputs.shape[1]
        rows, pivots, targets = self.rows[layer, :size, :size], self.inverse_pivots[layer], self.targets[layer]
        upper, roots = np.eye(size + 1, order="F"), pivots[:size] ** -0.5
        upper[:size, :size] += rows
        upper[:size, size] = targets[:size]
        upper[:size] *= roots[:, None]
        block = np.column_stack([inputs, labels])
        whitened = solve_triangular(upper, block.T, trans="T", check_finite=False)  # Its last row is the errors.
        lower = blas.cholesky(whitened[:size].T @ whitened[:size], 1.0)
        errors = lower.diagonal() * solve_triangular(lower, whitened[size], lower=True)
        upper = lapack.dtpqrt(0, min(PANEL, size), upper, block, overwrite_a=True)[0][:size]
        roots = upper.diagonal().copy()
        upper /= roots[:, None]
        rows[:], targets[:size], pivots[:size] = upper[:, :size], upper[:, size], roots**-2.0
        np.fill_diagonal(rows, 0.0)
        self.ends[layer, :size] = size
        return errors, lower.diagonal() ** 2 - 1
