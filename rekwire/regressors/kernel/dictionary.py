"""A kernel's features, made explicit on a dictionary of places.

With L Lᵀ = K + νI on the places, ψ(x) = L⁻¹k(places, x) are the coordinates of x's projection on their span,
and ρ(x)² = k(x, x) − ‖ψ(x)‖² is what that leaves out. The nugget ν keeps L well conditioned. It only changes
which subspace is projected on, and ρ accounts for that, so the model stays the kernel's own.
"""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, grown
from rekwire._core.native import Part, jit, vectorized
from rekwire._core.vectors import dot

NUGGET = 1e-10


class Stationary(Part):
    """The RBF kernel (``nu`` infinite) and the Matérn kernels with ``nu`` 0.5, 1.5 or 2.5, compiled."""

    inverse_scales: Floats
    nu: float

    def __init__(self, length_scales: Floats, nu: float) -> None:
        self.inverse_scales, self.nu = 1 / length_scales, nu

    @jit
    def column(self, places: Floats, x: Floats, out: Floats) -> float:
        """Write k(place, x) for each place, and return k(x, x)."""
        scales, nu = self.inverse_scales, self.nu
        for i in range(len(places)):
            square = 0.0
            for j in range(len(x)):
                square += ((places[i, j] - x[j]) * scales[j]) ** 2
            if nu == math.inf:
                out[i] = math.exp(-square / 2)
            else:
                r = math.sqrt(2 * nu * square)
                out[i] = math.exp(-r) * (1 + (r if nu > 1 else 0.0) + (r * r / 3 if nu > 2 else 0.0))
        return 1.0


class Interpreted:
    """Any other scikit-learn kernel."""

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel

    def column(self, places: Floats, x: Floats, out: Floats) -> float:
        if len(places):
            out[: len(places)] = self.kernel(places, x[None])[:, 0]
        return float(self.kernel.diag(x[None])[0])


def split_white(kernel: Any) -> tuple[Any, float]:
    """A scikit-learn kernel without its white noise, and the variance of that noise.

    White noise is in ``diag`` but not in ``kernel(X, Y)``, so left in, it is a doubt that no label can remove.
    """
    if kernel is None or "WhiteKernel" not in repr(kernel):
        return kernel, 0.0
    from sklearn.gaussian_process.kernels import ConstantKernel, Product, Sum, WhiteKernel

    if isinstance(kernel, WhiteKernel):
        return None, float(kernel.noise_level)
    if isinstance(kernel, Sum | Product):
        (left, left_white), (right, right_white) = split_white(kernel.k1), split_white(kernel.k2)
        if isinstance(kernel, Sum):
            return left + right if left and right else left or right, left_white + right_white
        for scale, rest, white in ((left, right, right_white), (right, left, left_white)):
            if isinstance(scale, ConstantKernel):
                return rest and scale * rest, scale.constant_value * white
    raise ValueError(f"{kernel} has white noise that is not a term of its own; leave it out, and pass noise=")


def evaluator(kernel: Any, dimension: int) -> Stationary | Interpreted:
    """The fastest way to evaluate a scikit-learn kernel. ``None`` is RBF(1)."""
    if kernel is None:
        return Stationary(np.ones(dimension), math.inf)
    from sklearn.gaussian_process.kernels import RBF, Matern

    nu = getattr(kernel, "nu", math.inf)
    if type(kernel) not in (RBF, Matern) or nu not in (0.5, 1.5, 2.5, math.inf):
        return Interpreted(kernel)
    scales = np.asarray(kernel.length_scale, dtype=float).ravel()
    if len(scales) not in (1, dimension) or not (scales > 0).all():
        raise ValueError(f"{kernel} needs one positive length scale, or one for each of {dimension} dimensions")
    return Stationary(scales * np.ones(dimension), nu)


class Dictionary(Part):
    """The places, and the factor L of their kernel matrix."""

    kernel: Stationary | Interpreted
    places: Floats
    lower: Floats  # its rows one after another, each up to the diagonal
    features: Floats  # ψ of the input last projected
    prior: float  # and its k(x, x)
    size: int

    def __init__(self, kernel: Any, dimension: int) -> None:
        self.kernel = evaluator(kernel, dimension)
        self.places, self.lower, self.features = np.zeros((16, dimension)), np.zeros(256), np.zeros(16)

    @jit
    def project(self, x: Floats) -> float:
        """Put ψ(x) in ``features``, and return ρ(x)."""
        self.prior = self.kernel.column(self.places[: self.size], x, self.features)
        return math.sqrt(max(self.prior - forward_solve(self.lower, self.features[: self.size]), 0.0))

    def add(self, x: Floats, residual: float) -> float:
        """Make the input last projected a place, and return what is left of its ρ."""
        size, nugget, start = self.size, NUGGET * self.prior, row_start(self.size)
        self.places, self.features = grown(self.places, size + 1), grown(self.features, size + 1)
        self.lower, pivot = grown(self.lower, start + size + 1), math.sqrt(residual**2 + nugget)
        self.places[size], self.lower[start : start + size] = x, self.features[:size]
        self.lower[start + size], self.features[size] = pivot, residual**2 / pivot
        self.size += 1
        return residual * math.sqrt(nugget) / pivot

    @property
    def pivot(self) -> float:
        """L's last entry."""
        return self.lower[row_start(self.size) - 1]

    def rows(self, first: int, last: int) -> Floats:
        """Those of L, up to column ``last``."""
        rows = np.zeros((last - first, last))
        rows[np.tri(*rows.shape, first, bool)] = self.lower[row_start(first) : row_start(last)]
        return rows


@jit
def row_start(row: int) -> int:
    return row * (row + 1) // 2


@jit
def forward_solve(lower: Floats, column: Floats) -> float:
    """Turn ``column`` into L⁻¹ ``column``, and return its squared norm."""
    for first in range(0, len(column), 4):
        done = first if first + 4 <= len(column) else 0
        if done:
            _subtract_four(lower, column, first)
        for i in range(first, min(first + 4, len(column))):
            row = lower[row_start(i) :]
            value = (column[i] - dot(row[done:i], column[done:i])) / row[i]
            # Products of numbers this small would be subnormal, which processors handle very slowly.
            column[i] = value if abs(value) > 1e-60 else 0.0
    return dot(column, column)


@vectorized
def _subtract_four(lower: Floats, column: Floats, first: int) -> None:
    """Take the solved entries out of the next four. Memory serves four rows at once faster than one after another."""
    a, b = lower[row_start(first) :], lower[row_start(first + 1) :]
    c, d = lower[row_start(first + 2) :], lower[row_start(first + 3) :]
    from_a, from_b, from_c, from_d = 0.0, 0.0, 0.0, 0.0
    for j in range(first):
        from_a += a[j] * column[j]
        from_b += b[j] * column[j]
        from_c += c[j] * column[j]
        from_d += d[j] * column[j]
    for offset, total in enumerate((from_a, from_b, from_c, from_d)):
        column[first + offset] -= total
