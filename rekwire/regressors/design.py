"""The features of every row, stored for compiled code."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, grown, require_memory
from rekwire._core.fields import Fields
from rekwire._core.native import Part, jit
from rekwire._core.rows import FIRST_ROW
from rekwire._core.vectors import dot
from rekwire.features import FeatureMap, Table
from rekwire.spaces import State

MAX_LISTED = 200_000  # pairs


class Design(Part):
    """φ(s, a) as indices and values, padded with zeros to the longest. Dense features skip the indices.

    A state has one *point* for each action. Where φ puts the same features of the state in a block for each action,
    it has one point for all: those features.
    """

    indices: Any  # [row, point, entry]
    values: Floats
    dense: bool
    per_action: bool
    actions: int
    width: int  # the length of a point; 0 until the features have given one
    dimension: int  # that of φ

    def __init__(self, features: FeatureMap) -> None:
        self.features, self.per_action, self.actions = features, features.per_action, features.space.actions
        shape = (FIRST_ROW, 1 if self.per_action else self.actions, 0)
        self.indices, self.values = np.zeros(shape, np.int64), np.zeros(shape)
        self.measure(features.dimension or 0)
        self.listed: Design | None = None  # the features of every state, by its index

    def list_states(self) -> Design | None:
        """Compute the features of every state of a finite task, if they are few enough, and all defined."""
        states, features, listed = self.features.space.size, self.features, Design(self.features)
        if self.listed or not states or states * self.actions > MAX_LISTED:
            return self.listed
        if type(features) is Table and 2 * np.count_nonzero(features.table) > features.table.size:
            listed.values, listed.dense = features.table, True
        else:
            try:
                for state in range(states):
                    listed.write(state, state)
            except ValueError, LookupError, ArithmeticError:  # φ need be defined only where episodes can go.
                return None
        self.listed = listed
        self.measure(listed.dimension)
        return listed

    def row(self, row: int) -> tuple[Ints | None, Floats]:
        return None if self.dense else self.indices[row], self.values[row]

    def measure(self, dimension: int) -> None:
        self.dimension, self.width = dimension, dimension // (self.actions if self.per_action else 1)

    def reserve(self, rows: int) -> None:
        if rows > len(self.values):
            self.indices, self.values = grown(self.indices, rows), grown(self.values, rows)

    def write(self, row: int, state: State) -> None:
        """Let ``row`` hold the features of ``state``."""
        indices, values = self.listed.row(state) if self.listed else self.features.checked(state)
        if self.dimension != self.features.dimension:
            if self.dimension:
                raise ValueError(f"the features have dimension {self.features.dimension}, but had {self.dimension}")
            self.measure(self.features.dimension or 0)
        self.reserve(row + 1)
        entries = values.shape[1]
        if entries > self.values.shape[2]:
            self._widen(entries)
        if indices is None or (entries == self.width and (indices[:, 1:] > indices[:, :-1]).all()):
            self.values[row] = values
        elif self.dense:
            self.values[row] = self._scattered(indices, values)
        else:
            self.indices[row, :, :entries], self.values[row, :, :entries] = indices, values
            self.values[row, :, entries:] = 0.0

    def _widen(self, entries: int) -> None:
        self.dense, padding = entries == self.width, ((0, 0), (0, 0), (0, entries - self.values.shape[2]))
        self.values = self._scattered(self.indices, self.values) if self.dense else np.pad(self.values, padding)
        self.indices = self.indices[:, :, :0].copy() if self.dense else np.pad(self.indices, padding)

    def _scattered(self, indices: Ints, values: Floats) -> Floats:
        shape = (*values.shape[:-1], self.width)
        require_memory(math.prod(shape), f"{self.width:,} features as dense arrays", "use fewer features")
        places = indices + self.width * np.arange(math.prod(shape[:-1])).reshape(*shape[:-1], 1)
        return np.bincount(places.ravel(), values.ravel(), math.prod(shape)).astype(float).reshape(shape)

    def points(self, rows: Any, points: Any = slice(None), sparse: bool = False) -> Any:
        """The rows' points, one after another; or for each row, the one that ``points`` names."""
        values = self.values[rows, points].reshape(-1, self.values.shape[2])
        if self.dense:
            return values
        indices = self.indices[rows, points].reshape(values.shape)
        if not sparse:
            return self._scattered(indices, values)
        from scipy.sparse import csr_array

        starts = values.shape[1] * np.arange(len(values) + 1)
        return csr_array((values.ravel(), indices.ravel(), starts), (len(values), self.width))

    def vector(self, row: int, action: int) -> Floats:
        """φ as a fresh array."""
        vector = np.zeros(self.dimension)
        self.add(row, action, 1.0, vector)
        return vector

    @jit
    def dot(self, row: int, action: int, weights: Floats) -> float:
        """φ·``weights``."""
        point, start = (0, action * self.width) if self.per_action else (action, 0)
        values = self.values[row, point]
        if self.dense:
            return dot(values, weights[start : start + self.width])
        total = 0.0
        for entry in range(len(values)):
            total += values[entry] * weights[start + self.indices[row, point, entry]]
        return total

    @jit
    def add(self, row: int, action: int, scale: float, out: Floats) -> None:
        """Add ``scale`` · φ to ``out``."""
        point, start = (0, action * self.width) if self.per_action else (action, 0)
        values, block = self.values[row, point], out[start:]
        if self.dense:
            for entry in range(len(values)):
                block[entry] += scale * values[entry]
        else:
            for entry in range(len(values)):
                block[self.indices[row, point, entry]] += scale * values[entry]

    @jit
    def load(self, row: int, action: int, scale: float, out: Floats) -> None:
        """Set ``out`` to ``scale`` · φ."""
        for entry in range(len(out)):
            out[entry] = 0.0
        self.add(row, action, scale, out)

    def keep(self, rows: Ints) -> None:
        self.indices, self.values = self.indices[rows], self.values[rows]

    def state(self, rows: int) -> dict[str, Any]:
        indices, values = self.indices[FIRST_ROW:rows], self.values[FIRST_ROW:rows]
        return {"dimension": self.dimension, "indices": indices, "values": values}

    def restore(self, fields: Fields, rows: int) -> None:
        dimension = int(fields.array("dimension", (), np.int64))
        if dimension and self.dimension not in (0, dimension):
            raise fields.refusal("dimension", f"is {dimension}, and the features handed back have {self.dimension}")
        self.measure(dimension or self.dimension)
        self.features.dimension = self.dimension or None
        values = fields.array("values", (rows - FIRST_ROW, self.values.shape[1], None))
        if len(values) and not 0 < values.shape[2] <= self.width:
            raise fields.refusal("values", f"has {values.shape[2]} entries a point, for {self.width} features")
        self.dense = values.shape[2] == self.width > 0
        indices = fields.array("indices", (*values.shape[:2], 0 if self.dense else values.shape[2]), int, self.width)
        self.values, self.indices = (np.pad(each, ((FIRST_ROW, 0), (0, 0), (0, 0))) for each in (values, indices))
