"""What a feature map φ(s, a) is."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from rekwire._core.basics import Configured, Floats, Ints, whole
from rekwire.spaces import Space, State, moderate

type Sparse = tuple[Ints, Floats]  # indices and values, each [action, entry]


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
    _checked_dimension: int | None = None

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
        """φ(state, a) for every action, as two arrays. An action's indices are distinct, and below ``dimension``."""

    @property
    def per_action(self) -> bool:
        """Whether ``checked`` gives one row, which stands for each action's own block of φ."""
        return False

    def checked(self, state: State) -> tuple[Ints | None, Floats]:
        """Indices and values that are safe for compiled code, as fresh arrays. ``dimension`` is set afterwards.

        If ``per_action``, they are ``[1, entry]``, and the indices count within a block, or are ``None`` for all of
        it. Otherwise they are ``[action, entry]``. There is always an entry, though their number may vary.
        """
        name, actions = f"{type(self).__name__}.sparse", self.space.actions
        indices, values = _arrays(name, self.sparse(state), 2)
        if indices is None or len(values) != actions:
            raise ValueError(f"{name} must return both indices and values, with a row for each of {actions} actions")
        return _entries(name, indices, values, self._settle_dimension(self.dimension))

    def dense(self, state: State) -> Floats:
        """φ(state, a) for every action, as ``[action, dimension]``."""
        indices, values = self.sparse(state) if self.per_action else self.checked(state)
        assert indices is not None
        block = np.zeros((len(indices), self.dimension or 0))
        np.put_along_axis(block, indices, values, axis=1)
        return block

    def __call__(self, observation: Any, action: int) -> Floats:
        if not hasattr(self, "space"):
            raise ValueError(f"{self!r} needs a task's spaces; call .bind(task.space) first")
        return self.dense(self.space.state(observation))[action - self.space.first_action]

    def _settle_dimension(self, dimension: Any, blocks: int = 1) -> int:
        """Fix ``dimension`` at the first state, since learners size their arrays by it. Returns a block's share."""
        if self._checked_dimension is None:
            if dimension is None or whole("dimension", dimension) % blocks:
                raise ValueError(
                    f"{type(self).__name__}.dimension is {dimension}; in prepare(), set it to the length of φ"
                    + f", which is {blocks} actions times that of the state's features" * (blocks > 1)
                )
            self.dimension = self._checked_dimension = int(dimension)
        elif dimension != self._checked_dimension:
            raise ValueError(
                f"{type(self).__name__}.dimension changed from {self._checked_dimension} to {dimension}; "
                "set it once, in prepare(), to the most that is needed"
            )
        return self._checked_dimension // blocks


class StateFeatures(FeatureMap):
    """Features ψ(s) of the state alone, placed in a block of their own for each action."""

    @abstractmethod
    def encode(self, state: State) -> tuple[Ints | None, Floats]:
        """ψ(state): the indices of its nonzero entries, or ``None`` if it is dense, and their values."""

    @property
    def per_action(self) -> bool:
        return type(self).sparse is StateFeatures.sparse and type(self).dense is FeatureMap.dense

    def checked(self, state: State) -> tuple[Ints | None, Floats]:
        return self._block(state) if self.per_action else super().checked(state)

    def sparse(self, state: State) -> Sparse:
        indices, values = self._block(state)
        actions = self.space.actions
        if self.space.from_0_1:  # Its tables hashed the values in the type that they came in.
            values = values.astype(self._value_type)
        offsets = np.arange(actions)[:, None] * self._settle_dimension(self.dimension, actions)
        return offsets + (np.arange(values.size) if indices is None else indices), values.repeat(actions, 0)

    def _block(self, state: State) -> tuple[Ints | None, Floats]:
        name, actions = f"{type(self).__name__}.encode", self.space.actions
        indices, values = _arrays(name, answer := self.encode(state), 1)
        self._value_type = answer[1].dtype
        size = self._settle_dimension(self.dimension or actions * len(values) or None, actions)
        if indices is not None:
            return _entries(name, indices[None], values[None], size)
        if len(values) != size:
            raise ValueError(
                f"{name} returned {len(values)} values, but the dimension, {self.dimension}, calls for {size} an "
                "action; return that many for every state, or return their indices too"
            )
        return None, values[None]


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


def _arrays(name: str, answer: Any, axes: int) -> tuple[Ints | None, Floats]:
    """Copies of the indices and values that the method ``name`` returned, if they have the right form."""
    indices, values = answer if isinstance(answer, tuple | list) and len(answer) == 2 else (None, None)
    if not (isinstance(indices, np.ndarray | None) and isinstance(values, np.ndarray) and values.dtype.kind in "biuf"):
        raise ValueError(f"{name} returned {answer!r}; return (indices, values) as NumPy arrays of real numbers")
    shapes = [array.shape for array in (indices, values) if array is not None]
    if values.ndim != axes or shapes[0] != values.shape:
        layout = "[entry]" if axes == 1 else "[action, entry]"
        raise ValueError(f"{name} returned arrays of shapes {shapes}; return them alike, as {layout}")
    values = moderate("the feature vector", np.array(values, np.float64, order="C"))
    if indices is None:
        return None, values
    if indices.dtype.kind not in "iu" and indices.size:
        raise ValueError(f"{name} returned the indices {indices}, of type {indices.dtype}; return integers")
    return np.array(indices, np.int64, order="C"), values


def _entries(name: str, indices: Ints, values: Floats, size: int) -> Sparse:
    """The same, if each row's indices are distinct and below ``size``. Empty rows get a zero."""
    if not indices.size:
        return np.zeros((len(indices), 1), np.int64), np.zeros((len(indices), 1))
    for row in indices.tolist():  # On the few entries of a sparse row, Python's lists are faster than NumPy.
        if min(row) < 0 or max(row) >= size:
            raise ValueError(
                f"{name} returned the index {min(row) if min(row) < 0 else max(row)}, outside 0 to {size - 1}; "
                "keep indices within that, or set a dimension that holds them in prepare()"
            )
        if len(set(row)) < len(row):
            raise ValueError(f"{name} returned an index twice in {row}; give each once, with the sum of its values")
    return indices, values
