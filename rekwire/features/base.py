"""What a feature map φ(s, a) is."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from rekwire._core.basics import Configured, Floats, Ints
from rekwire.spaces import Space, State

Sparse = tuple[Ints, Floats]  # indices and values, each [action, entry]


class FeatureMap(Configured, ABC):
    """A feature map. An agent binds a copy to its task; to call one yourself, use ``bind(task.space)``.

    Attributes:
        dimension: The length of φ, or ``None`` until the first call.
        cells: How many distinct values it takes over states, where that is known.
        norm: A bound on ‖φ‖, where one is known.
    """

    space: Space
    dimension: int | None = None
    cells: int | None = None
    norm: float | None = None

    def bind(self, space: Space) -> Self:
        """A copy that is ready for ``space``."""
        bound = copy.copy(self)
        bound.space = space
        bound.prepare()
        return bound

    def prepare(self) -> None:
        """Size the map from ``self.space``."""

    @abstractmethod
    def sparse(self, state: State) -> Sparse:
        """φ(state, a) for every action. An action's indices are distinct."""

    def dense(self, state: State) -> Floats:
        """φ(state, a) for every action, as ``[action, dimension]``."""
        indices, values = self.sparse(state)
        block = np.zeros((len(indices), self.dimension or 0))
        np.put_along_axis(block, indices, values, axis=1)
        return block

    def __call__(self, observation: Any, action: int) -> Floats:
        if not hasattr(self, "space"):
            raise ValueError(f"{self!r} needs a task's spaces; call .bind(task.space) first")
        return self.dense(self.space.state(observation))[action - self.space.first_action]


class StateFeatures(FeatureMap):
    """Features ψ(s) of the state alone, placed in a block of their own for each action."""

    @abstractmethod
    def encode(self, state: State) -> tuple[Ints | None, Floats]:
        """ψ(state): the indices of its nonzero entries, or ``None`` if it is dense, and their values."""

    def sparse(self, state: State) -> Sparse:
        indices, values = self.encode(state)
        actions = self.space.actions
        self.dimension = self.dimension or actions * len(values)
        offsets = np.arange(0, self.dimension, self.dimension // actions)[:, None]
        return offsets + (np.arange(len(values)) if indices is None else indices), values[None].repeat(actions, 0)


class BoxFeatures(StateFeatures):
    """State features over a box, which ``low`` and ``high`` give where the space does not. Outside it they clip."""

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = low, high

    def prepare(self) -> None:
        space = self.space
        low, high = self.per_axis("low", self.low, space.low), self.per_axis("high", self.high, space.high)
        if len(unbounded := np.flatnonzero(~((abs(low) < 1e30) & (abs(high) < 1e30)))):
            raise ValueError(
                f"{type(self).__name__} needs bounds, and dimensions {unbounded.tolist()} of the observations "
                "have none; pass low= and high="
            )
        if (high < low).any():
            raise ValueError(f"high={self.high} is below low={self.low} in dimensions {np.flatnonzero(high < low)}")
        self.origin, self.extent = low, np.where(high > low, high - low, 1.0)

    def per_axis(self, name: str, value: Any, default: Any = None) -> Floats:
        """A setting given once, or once for each dimension."""
        values = np.asarray(default if value is None else value, dtype=float).ravel()
        if len(values) not in (1, len(self.space.low)):
            raise ValueError(f"{name} has {len(values)} entries, for {len(self.space.low)} dimensions")
        return values * np.ones(len(self.space.low))

    def unit(self, state: State) -> Floats:
        """The state's place in the unit box."""
        return np.minimum(np.maximum((self.space.vector(state) - self.origin) / self.extent, 0.0), 1.0)
