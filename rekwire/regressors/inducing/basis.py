"""A kernel's features on inducing points, in a metric that comes from the data.

The points are chosen by farthest-point traversal (Gonzalez, 1985), so they cover what was visited evenly, however
unevenly it was visited. The default kernel's length scale is a multiple of their spacing: short where the data fill
two dimensions, long where they fill six, and shorter as points are added.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from rekwire._core.basics import Floats, Ints
from rekwire._core.native import vectorized

Singles = NDArray[np.float32]

LENGTH_SCALE = 3.0  # in spacings
COARSENESS = 5  # The reach of a sample is the spacing of a cover with this many times fewer points.
NUGGET = 1e-5  # The least that keeps whitening accurate in single precision.
SLOWEST = 0.02  # A coordinate counts as moving by at least this share of its spread in a step.
LEAST_RELEVANCE = 0.1  # Against a mean of 1: no direction is ever ignored.
MAX_ROTATED = 64  # With more coordinates, there are too few data to learn a rotation.


@dataclass
class Metric:
    """An affine map after which Euclidean distance means something, whatever the coordinates' units."""

    centre: Floats
    scales: Floats
    relevance: Floats | None = None  # Stretches the directions along which values vary.

    @classmethod
    def of(cls, points: Floats, moves: Floats, relevance: Floats | None = None) -> "Metric":
        """Measure each coordinate by the geometric mean of its spread and of its move in one step.

        By spread alone a slow coordinate, such as a position, is resolved too coarsely to see a step's effect.
        """
        varies = np.ptp(points, axis=0) > 0
        spread = np.where(varies, points.std(0), 1.0)
        speed = np.maximum(moves.std(0) / spread, SLOWEST) if len(moves) else 1.0
        # Without moves, nothing shows that a coordinate is constant for good, so a change in it must look new.
        return cls(points.mean(0), (varies | (not len(moves))) / (spread * np.sqrt(speed)), relevance)

    def __call__(self, points: Floats) -> Singles:
        """The images of ``[point, coordinate]``, as ``[coordinate, point]``."""
        scaled = (points - self.centre) * self.scales
        mapped = scaled if self.relevance is None else scaled @ self.relevance
        return np.ascontiguousarray(mapped.T.clip(-1e9, 1e9), np.float32)


class Basis:
    """Up to ``size`` of the points as inducing points Z, and the features ψ(x) = L⁻¹k(Z, x), where L Lᵀ = K.

    Distances are those of ``metric``. The kernel is Matérn 3/2 in that distance, or else ``kernel(Z, points)`` on the
    points as they are, scaled to a mean variance of 1. The traversal starts the share ``start`` into the list.
    ``nugget`` is added to K's diagonal, so that interpolation drops whatever the kernel finds less likely than that.
    ``length`` replaces the length scale that the spacing gives.
    """

    def __init__(
        self,
        points: Any,
        metric: Any,
        size: int,
        kernel: Callable[..., Any] | None,
        start: float,
        nugget: float = NUGGET,
        length: float | None = None,
    ) -> None:
        images = metric(points)
        chosen, gaps = cover(images, size, int(start * images.shape[1]))
        if gaps[-1] > 0:
            self.spacing, self.reach = float(gaps[-1]), float(gaps[len(gaps) // COARSENESS])
        else:  # Every distinct point is an inducing point, and is known by its own labels alone.
            self.reach = float(gaps[-2]) if len(gaps) > 1 else 1.0
            self.spacing = self.reach / 2
        self.metric, self.kernel, self.variance = metric, kernel, 1.0
        self.length = length or LENGTH_SCALE * self.spacing
        self.points, self.images = points[chosen], np.ascontiguousarray(images[:, chosen])
        gram = self.similarities(self.points, np.float64)
        self.variance = float(gram.diagonal().mean()) or 1.0
        whitener = inverse_factor(gram / self.variance + nugget * np.eye(len(chosen)))
        self.whitener, self.inverse = whitener.astype(np.float32), whitener.T @ whitener

    def __len__(self) -> int:
        return len(self.whitener)

    def similarities(self, points: Any, dtype: Any = np.float32) -> Any:
        """The kernel, as ``[inducing point, point]``."""
        if self.kernel is not None:
            return (self.kernel(self.points, points) / self.variance).astype(dtype, copy=False)
        distances = self._distances(self.metric(points)).astype(dtype, copy=False)
        decay = np.exp(-distances)
        distances += 1
        distances *= decay
        return distances

    def features(self, points: Any) -> Singles:
        """ψ, as ``[feature, point]``."""
        return self.whitener @ self.similarities(points)

    @cached_property
    def at_points(self) -> Singles:
        """ψ at the inducing points."""
        return self.features(self.points)

    def relevance(self, groups: list[Floats], points: Floats) -> Floats | None:
        """A metric's ``relevance`` for groups of functions, each ``[function, inducing point]``, that count alike.

        It is the root of their mean gradient outer product over ``points``, as in recursive feature machines
        (Radhakrishnan, Beaglehole, Pandit and Belkin, 2024).
        """
        dimension = len(self.images)
        if self.kernel is not None or dimension > MAX_ROTATED:
            return None
        images, products = self.metric(points), np.zeros((dimension, dimension))
        slopes = np.exp(-self._distances(images))
        for functions in groups:
            own = np.zeros_like(products)
            for weights in (functions - functions.mean(1, keepdims=True)) @ self.inverse:
                gradients = images * (weights @ slopes) - (self.images * weights) @ slopes
                own += gradients @ gradients.T
            products += own / (own.trace() or 1.0) if len(groups) > 1 else own
        if self.metric.relevance is not None:
            products = self.metric.relevance @ products @ self.metric.relevance.T
        strengths, directions = np.linalg.eigh(products)
        if not strengths.sum() > 0:
            return None
        return np.ascontiguousarray(directions * np.sqrt(strengths / strengths.mean() + LEAST_RELEVANCE))

    def _distances(self, images: Singles) -> Singles:
        """In length scales, and cut off where the kernel would turn into slow subnormal numbers."""
        distances = np.sqrt(squared_distances(self.images, images))
        distances *= 1 / self.length
        return np.minimum(distances, 30, out=distances)


def inverse_factor(matrix: Floats) -> Floats:
    """L⁻¹, where L is the lower Cholesky factor of ``matrix``."""
    return np.ascontiguousarray(lapack.dtrtri(np.linalg.cholesky(matrix), lower=True)[0])


@vectorized
def measure(images: Singles, point: Singles, out: Singles) -> None:
    """Write the squared distances from ``point`` to the first ``len(out)`` images."""
    out[:] = 0
    for axis in range(len(point)):
        row, coordinate = images[axis], point[axis]
        for index in range(len(out)):
            out[index] += (row[index] - coordinate) * (row[index] - coordinate)


@vectorized
def squared_distances(left: Singles, right: Singles) -> Singles:
    """Between the columns of two matrices, as ``[left, right]``."""
    if right.shape[1] == 1:
        column = np.empty(left.shape[1], np.float32)
        measure(left, right[:, 0], column)
        return column.reshape(-1, 1)
    squares = np.empty((left.shape[1], right.shape[1]), np.float32)
    for index in range(len(squares)):
        measure(right, left[:, index], squares[index])
    return squares


@vectorized
def cover(images: Singles, size: int, first: int) -> tuple[Ints, Floats]:
    """Up to ``size`` columns, each the farthest from those before it, and the greatest gap left after each."""
    nearest, squares = np.full(images.shape[1], np.inf, np.float32), np.empty(images.shape[1], np.float32)
    chosen, gaps, farthest = np.zeros(size, np.int64), np.zeros(size), first
    for count in range(size):
        chosen[count] = farthest
        measure(images, images[:, farthest], squares)
        np.minimum(nearest, squares, nearest)
        farthest = int(nearest.argmax())
        gaps[count] = math.sqrt(nearest[farthest])
        if gaps[count] == 0:
            return chosen[: count + 1], gaps[: count + 1]
    return chosen, gaps
