"""A kernel's features on inducing points, in a metric that comes from the data.

The points are chosen by farthest-point traversal (Gonzalez, 1985), so they cover what was visited evenly, however
unevenly it was visited. The default kernel's length scale is a multiple of their spacing: short where the data fill
two dimensions, long where they fill six, and shorter as points are added.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rekwire._core import blas
from rekwire._core.basics import Floats, Singles
from rekwire.regressors.inducing.distances import cover, matern, project, whiten_twice

# In spacings, for so many points. Few must reach far, but with many that would smooth over what they can resolve.
LENGTH_SCALES = {200: 4.5, 300: 3.0}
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
    relevance: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # If not empty, it stretches where values vary.

    @classmethod
    def of(cls, points: Floats, moves: Floats, relevance: Floats | None = None) -> Metric:
        """Measure each coordinate by the geometric mean of its spread and of its move in one step.

        By spread alone a slow coordinate, such as a position, is resolved too coarsely to see a step's effect.
        """
        varies = np.ptp(points, axis=0) > 0
        spread = np.where(varies, points.std(0), 1.0)
        speed = np.maximum(moves.std(0) / spread, SLOWEST) if len(moves) else 1.0
        # Without moves, nothing shows that a coordinate is constant for good, so a change in it must look new.
        scales = (varies | (not len(moves))) / (spread * np.sqrt(speed))
        return cls(points.mean(0), scales) if relevance is None else cls(points.mean(0), scales, relevance)

    def __call__(self, points: Floats) -> Singles:
        """The images of ``[point, coordinate]``, as ``[coordinate, point]``."""
        images = np.empty(points.shape[::-1], np.float32)
        project(np.ascontiguousarray(points, float), self.centre, self.scales, self.relevance, images)
        return images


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
        spacings = float(np.interp(len(chosen), list(LENGTH_SCALES), list(LENGTH_SCALES.values())))
        self.length = length or spacings * self.spacing
        self.points, self.images = points[chosen], np.ascontiguousarray(images[:, chosen])
        self.latest = self.points, self.images
        gram = self.similarities(self.points, np.empty((len(self), len(self))))
        self.variance = float(gram.diagonal().mean()) or 1.0
        self.whitener = blas.invert(blas.cholesky(gram / self.variance, nugget)).astype(np.float32)

    def __len__(self) -> int:
        return self.images.shape[1]

    def image_of(self, points: Any) -> Singles:
        """The metric's images. A state is compared, counted and added in turn, so the latest are kept."""
        latest = self.latest  # Another thread may replace it.
        if latest[0] is not points:
            latest = self.latest = points, self.metric(points)
        return latest[1]

    def similarities(self, points: Any, out: Any = None) -> Any:
        """The kernel, as ``[point, inducing point]``, in single precision unless ``out`` has another."""
        out = np.empty((points.shape[0], len(self)), np.float32) if out is None else out
        if self.kernel is None:
            matern(self.images, self.image_of(points), 1 / self.length, 1.0, out)
        else:
            np.divide(self.kernel(self.points, points).T, self.variance, out=out)
        return out

    def features(self, points: Any, out: Singles | None = None) -> Singles:
        """ψ, as ``[point, feature]``."""
        return blas.multiply(self.similarities(points, out), self.whitener, transposed=True)

    def interpolate(self, similarities: Singles, weights: Singles) -> None:
        """Write each point's weight on each inducing point, K⁻¹k."""
        whiten_twice(self.whitener, similarities, weights)

    def write_gain(self, weights: Singles, persistence: float, gain: Singles) -> None:
        """Write how a fit at the points follows from V at the points, and from two constants.

        ``weights`` has the fit's weights on ψ for each of V's weights, and then for each constant. The prior adds the
        share ``persistence`` of V.
        """
        size = len(self)
        weights.flat[: size * size : size + 1] += persistence
        fitted = self.at_points @ weights[:size].T
        gain[:, :size], gain[:, size:] = blas.multiply(fitted, self.whitener), self.at_points @ weights[size:].T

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
        slopes = np.empty((len(points), len(self)), np.float32)
        matern(self.images, images, 1 / self.length, 0.0, slopes)  # The gradient is the points' difference times these.
        for functions in groups:
            own = np.zeros_like(products)
            centred = np.ascontiguousarray(functions - functions.mean(1, keepdims=True), np.float32)
            self.interpolate(centred, all_weights := np.empty_like(centred))
            for weights in all_weights:
                gradients = (images * (slopes @ weights) - (self.images * weights) @ slopes.T).astype(float)
                own += gradients @ gradients.T
            products += own / (own.trace() or 1.0) if len(groups) > 1 else own
        if len(self.metric.relevance):
            products = self.metric.relevance @ products @ self.metric.relevance.T
        strengths, directions = np.linalg.eigh(products)
        if not strengths.sum() > 0:
            return None
        return np.ascontiguousarray(directions * np.sqrt(strengths / strengths.mean() + LEAST_RELEVANCE))
