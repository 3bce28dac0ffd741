"""The features of every row, stored for compiled code."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, grown
from rekwire._core.native import Part, jit
from rekwire.agents.rows import VISITOR
from rekwire.agents.setup import Setup
from rekwire.regressors.factor import dot
from rekwire.spaces import State


class Design(Part):
    """φ(s, a) as indices and values, padded with zeros to the longest. Dense features skip the indices."""

    indices: Any  # [row, action, entry]
    values: Floats
    squares: Floats  # [row, action]: ‖φ‖²
    dense: bool

    def __init__(self, setup: Setup) -> None:
        assert setup.features is not None
        self.features, actions = setup.features, setup.space.actions
        # The scale that settings are derived from, and a bound on ‖φ‖ so far. Unless known, the first state sets them.
        self.scale = self.bound = getattr(setup.regressor, "input_bound", None) or setup.features.norm or 0.0
        self.dimension = (setup.features.dimension or 0) if self.scale else 0
        self.indices, self.values = np.zeros((0, actions, 0), np.int32), np.zeros((0, actions, 0))
        self.squares = np.zeros((0, actions))

    def write(self, row: int, state: State) -> bool:
        """Let ``row`` hold the features of ``state``. Returns whether that fixed the dimension and the scale."""
        indices, values = (None, self.features.dense(state)) if self.dense else self.features.sparse(state)
        entries = values.shape[1]
        if entries > self.values.shape[2]:
            self._widen(entries)
            values = self.features.dense(state) if self.dense else values
        if row >= len(self.values):
            self.indices, self.values = grown(self.indices, row + 1), grown(self.values, row + 1)
            self.squares = grown(self.squares, row + 1)
        self.values[row, :, :entries], self.squares[row] = values, np.vecdot(values, values)
        if not self.dense:
            self.indices[row, :, :entries], self.values[row, :, entries:] = indices, 0.0
        if row == VISITOR:
            return False
        if not self.features.norm:
            self.bound = max(self.bound, math.sqrt(self.squares[row].max()))
        first = not self.dimension
        if first:
            self.dimension, self.scale = self.features.dimension or 0, self.bound
        return first

    def _widen(self, entries: int) -> None:
        self.dense = entries == self.features.dimension
        padding = ((0, 0), (0, 0), (0, entries - self.values.shape[2]))
        values = np.pad(self.values, padding)
        if self.dense:
            values[:] = 0.0
            np.add.at(values, (*np.indices(self.values.shape)[:2], self.indices), self.values)
        self.values = values
        self.indices = self.indices[:, :, :0].copy() if self.dense else np.pad(self.indices, padding)

    def vector(self, row: int, action: int) -> Floats:
        """φ as a fresh array."""
        if self.dense:
            return self.values[row, action].copy()
        dimension = self.features.dimension or 0
        return np.bincount(self.indices[row, action], self.values[row, action], dimension).astype(float)

    @jit
    def dot(self, row: int, action: int, weights: Floats, index: int) -> float:
        """φ·``weights[index]``."""
        values = self.values[row, action]
        if self.dense:
            return dot(values, weights[index])
        total = 0.0
        for entry in range(len(values)):
            total += values[entry] * weights[index, self.indices[row, action, entry]]
        return total

    @jit
    def add(self, row: int, action: int, scale: float, out: Floats) -> None:
        """Add ``scale`` · φ to ``out``."""
        values = self.values[row, action]
        if self.dense:
            for entry in range(len(values)):
                out[entry] += scale * values[entry]
        else:
            for entry in range(len(values)):
                out[self.indices[row, action, entry]] += scale * values[entry]

    @jit
    def load(self, row: int, action: int, scale: float, out: Floats) -> None:
        """Set ``out`` to ``scale`` · φ."""
        for entry in range(len(out)):
            out[entry] = 0.0
        self.add(row, action, scale, out)
