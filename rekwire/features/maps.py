"""The built-in feature maps. Sutton and Barto (2018, section 9.5) describe tiles, Fourier and radial bases."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, TooLargeError, positive, whole
from rekwire.features.base import BoxFeatures, FeatureMap, StateFeatures
from rekwire.spaces import Space, State

MAX_DENSE_FEATURES = 1_000_000
DECAY = 1.5
RANGE_SHARE = 0.06  # for each dimension


class OneHot(StateFeatures):
    """One coordinate for each state and action of a finite task."""

    def prepare(self) -> None:
        if self.space.size is None:
            raise ValueError("OneHot needs at most 10,000,000 discrete observations; for others use Grid or Tiles")
        self.cells, self.dimension, self.norm = self.space.size, self.space.size * self.space.actions, 1.0

    def encode(self, state: State) -> tuple[Ints, Floats]:
        return np.array([state]), np.ones(1)


class Observation(StateFeatures):
    """The observation itself, flattened, followed by a constant 1 if ``bias``."""

    def __init__(self, bias: bool = True) -> None:
        self.bias = bias

    def prepare(self) -> None:
        self.dimension, self.cells = self.space.actions * (len(self.space.low) + self.bias), self.space.size
        norm = math.hypot(*np.maximum(abs(self.space.low), abs(self.space.high)), self.bias)
        self.norm = norm if 0 < norm < math.inf else None

    def encode(self, state: State) -> tuple[None, Floats]:
        vector = self.space.vector(state)
        return None, np.append(vector, 1.0) if self.bias else vector


def plain_features(space: Space) -> FeatureMap:
    """Those of a learner that was given none: one-hot on a finite task, and otherwise the observation."""
    return OneHot() if space.size else Observation()


class Grid(BoxFeatures):
    """One coordinate for each cell of a grid, with ``bins`` cells along every dimension or a number for each."""

    def __init__(self, bins: Any = 10, low: Any = None, high: Any = None) -> None:
        super().__init__(low, high)
        self.bins = _counts("bins", bins)

    def prepare(self) -> None:
        super().prepare()
        self.shape = self.per_axis("bins", self.bins).astype(np.int64)
        self.strides, self.cells = _strides(self, self.shape, 1e15)
        self.dimension, self.norm = self.cells * self.space.actions, 1.0

    def encode(self, state: State) -> tuple[Ints, Floats]:
        cell = np.minimum((self.unit(state) * self.shape).astype(np.int64), self.shape - 1)
        return cell[None] @ self.strides, np.ones(1)


class Tiles(BoxFeatures):
    """``tilings`` shifted grids of ``tiles`` cells along each dimension, scaled to unit norm.

    By default there are 5 tiles in one dimension, 4 in two and 1 in more: wide tiles generalize, and tilings resolve.
    """

    def __init__(self, tiles: Any = None, tilings: int = 256, low: Any = None, high: Any = None) -> None:
        super().__init__(low, high)
        self.tiles, self.tilings = _counts("tiles", tiles), whole("tilings", tilings)

    def prepare(self) -> None:
        super().prepare()
        self.shape = self.per_axis("tiles", self.tiles, np.clip(16 // len(self.space.low) ** 2, 1, 5)).astype(np.int64)
        self.strides, size = _strides(self, self.shape + 1, 1e15 / self.tilings)
        # Odd multiples keep the shifts off the diagonal.
        self.shifts = np.outer(np.arange(self.tilings), 2 * np.arange(len(self.shape)) + 1) / self.tilings % 1
        self.dimension, self.norm = size * self.tilings * self.space.actions, 1.0

    def encode(self, state: State) -> tuple[Ints, Floats]:
        cells = (self.unit(state) * self.shape + self.shifts).astype(np.int64) @ self.strides
        # Overlapping tiles get nearby indices, so a regression's factor stays banded.
        return cells * self.tilings + np.arange(self.tilings), np.full(self.tilings, self.tilings**-0.5)


class Fourier(BoxFeatures):
    """cos(π c·x) for all c with entries from 0 to ``order`` (Konidaris, Osentoski and Thomas, 2011), scaled.

    By default the order is the highest, up to 11, that gives at most 1,000 features, and ``decay`` is 1.5. With an
    order given, it is 0. Each feature is divided by (1 + ‖c‖²)^(``decay``/2), so that a ridge prefers smooth fits.
    """

    def __init__(self, order: Any = None, low: Any = None, high: Any = None, *, decay: float | None = None) -> None:
        super().__init__(low, high)
        self.order, self.decay = _counts("order", order, 0), positive("decay", decay, zero=True)

    def prepare(self) -> None:
        super().prepare()
        lattice = _lattice(self, self.per_axis("order", self.order, _side(self, 1000, 2, 12) - 1) + 1)
        decay = DECAY * (self.order is None) if self.decay is None else self.decay
        weights = (1 + (lattice**2).sum(1)) ** (-decay / 2)
        self.frequencies, self.divisors = np.pi * lattice, np.linalg.norm(weights) / weights
        self.dimension, self.norm = len(lattice) * self.space.actions, 1.0

    def encode(self, state: State) -> tuple[None, Floats]:
        return None, np.cos(self.frequencies @ self.unit(state)) / self.divisors


class RadialBasis(BoxFeatures):
    """Gaussian bumps on a grid of ``centres`` along each dimension, ``width`` spacings wide, scaled to unit norm.

    By default there are as many, up to 14 along each dimension, as give at most 1,000 features.
    """

    def __init__(self, centres: Any = None, width: float = 0.8, low: Any = None, high: Any = None) -> None:
        super().__init__(low, high)
        self.centres, self.width = _counts("centres", centres, 2), positive("width", width)

    def prepare(self) -> None:
        super().prepare()
        self.shape = self.per_axis("centres", self.centres, _side(self, 1000, 2, 14))
        self.points = _lattice(self, self.shape)
        self.dimension, self.norm = len(self.points) * self.space.actions, 1.0

    def encode(self, state: State) -> tuple[None, Floats]:
        squares = ((self.points - self.unit(state) * (self.shape - 1)) ** 2).sum(1)
        bumps = np.exp((squares.min() - squares) / (2 * self.width**2))
        return None, bumps / np.linalg.norm(bumps)


class RandomFourier(StateFeatures):
    """Random features whose inner products approach the RBF kernel's (Rahimi and Recht, 2007).

    There are ``frequencies`` sines and as many cosines. ``length_scale`` is in the observation's own units: one
    number, or one for each dimension. By default it is a share of each dimension's range, or 1 where that has no
    bounds. The share grows with the dimensions, as distances do.
    """

    def __init__(self, frequencies: int = 256, length_scale: Any = None, seed: int = 0) -> None:
        self.frequencies, self.seed = whole("frequencies", frequencies), whole("seed", seed, 0)
        scales = () if length_scale is None else np.ravel(length_scale)
        self.length_scale = [positive("length_scale", scale) for scale in scales] or None

    def prepare(self) -> None:
        shape = (self.frequencies, len(self.space.low))
        extents = self.space.high - self.space.low
        bounded = (extents > 0) & (extents < np.inf)
        scales = self.length_scale or np.where(bounded, extents * RANGE_SHARE * shape[1], 1.0)
        if len(scales) not in (1, shape[1]):
            raise ValueError(f"length_scale has {len(scales)} entries, for {shape[1]} dimensions")
        _strides(self, [2 * self.frequencies], MAX_DENSE_FEATURES)
        self.directions = np.random.default_rng(self.seed).normal(size=shape) / scales
        self.dimension, self.norm = 2 * self.frequencies * self.space.actions, 1.0

    def encode(self, state: State) -> tuple[None, Floats]:
        angles = self.directions @ self.space.vector(state)
        return None, np.concatenate([np.cos(angles), np.sin(angles)]) / math.sqrt(self.frequencies)


def _counts(name: str, value: Any, least: int = 1) -> Any:
    return [whole(name, count, least) for count in value] if np.ndim(value) else whole(name, value, least)


def _side(owner: StateFeatures, total: int, least: int, most: int) -> int:
    """How many along each dimension make at most ``total`` in all, within those limits."""
    return min(max(int(total ** (1 / len(owner.space.low)) + 1e-9), least), most)


def _strides(owner: StateFeatures, shape: Any, limit: float) -> tuple[Ints, int]:
    size = math.prod(int(count) for count in shape)
    if size > limit:
        raise TooLargeError(f"{owner!r} would have {size:,} features, over the limit of {limit:,.0f}; use fewer")
    return size // np.cumprod(shape).astype(np.int64), size


def _lattice(owner: StateFeatures, shape: Any) -> Floats:
    strides, size = _strides(owner, shape, MAX_DENSE_FEATURES)
    return (np.arange(size)[:, None] // strides % shape).astype(float)
