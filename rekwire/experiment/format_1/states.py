"""The rows of a migrated agent: which states they stand for, and their features."""

import hashlib
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints
from rekwire._core.fields import Fields
from rekwire._core.rows import FIRST_ROW, KEY_BYTES
from rekwire.experiment.format_1.objects import count, head
from rekwire.experiment.format_1.records import Records
from rekwire.features import FeatureMap, Table
from rekwire.features.adapters import DenseFeatures
from rekwire.spaces import Space


class States:
    """Rows, each with its points as indices and values.

    Where the file has an input but not its state, the row has no state either. It teaches a regressor all the same.
    """

    def __init__(self, space: Space, features: FeatureMap | None) -> None:
        self.space, self.features, self.rows = space, features, FIRST_ROW
        self.blocks = space.actions if features and features.per_action else 1
        self.dimension = (features and features.dimension) or 0
        self.by_key: dict[bytes, int] = {}
        self.by_index: dict[int, int] = {}
        self.points: list[tuple[Ints, Floats]] = []  # from FIRST_ROW on, each [point, entry]

    @property
    def width(self) -> int:
        return self.dimension // self.blocks

    def read_rows(self, old: Fields) -> None:
        self.rows, self.by_key = count(old, "count"), old.get("by_key", dict)
        if not all(isinstance(key, bytes) and len(key) == KEY_BYTES for key in self.by_key):
            raise old.refusal("by_key", f"has a key that is not {KEY_BYTES} bytes")
        if self.space.size:
            rows = old.array("by_index", (self.space.size,), np.int32, self.rows)
            self.by_index = dict(zip(np.flatnonzero(rows).tolist(), rows[rows > 0].tolist(), strict=True))
        if len({*self.by_key.values(), *self.by_index.values()}) != self.rows - FIRST_ROW:
            raise old.refusal("count", f"is {self.rows}, which is not the number of rows in by_key and by_index")

    def read_design(self, old: Fields) -> None:
        """It had a point for every action. Of features in a block for each, the first action's says all."""
        if self.rows == FIRST_ROW:
            return
        self.dimension = count(old, "dimension")
        values = head(old, "values", self.rows, self.space.actions, None)
        if old.get("dense", bool):
            indices = np.broadcast_to(np.arange(values.shape[2]), values.shape)
        else:
            indices = head(old, "indices", self.rows, *values.shape[1:], dtype=np.int64, below=self.dimension)
        used = slice(FIRST_ROW, None), slice(self.space.actions // self.blocks), slice(self.width)
        self.points = list(zip(indices[used], values[used], strict=True))

    def add(self, indices: Ints, values: Floats) -> int:
        self.points.append((indices, values))
        self.rows += 1
        return self.rows - 1

    def add_state(self, vector: Floats) -> int:
        """A row whose features are the state's coordinates."""
        if self.space.size:
            offsets = (vector - self.space.low).astype(np.int64)
            self.by_index[int(np.ravel_multi_index(tuple(offsets), self.space.counts))] = self.rows
        else:
            self.by_key[digest(vector)] = self.rows
        return self.add(np.arange(len(vector))[None], vector[None])

    def add_features(self, vector: Floats) -> int:
        """A row from φ(s, a) for one action after another."""
        values = vector.reshape(self.space.actions, -1)[: self.space.actions // self.blocks, : self.width]
        return self.add(np.broadcast_to(np.arange(self.width), values.shape), values)

    def add_input(self, indices: Ints, values: Floats) -> tuple[int, int]:
        """A row and an action whose φ has these entries."""
        action = int(indices[0]) // self.width if len(indices) else 0
        shape = (self.space.actions // self.blocks, len(indices))
        return self.add(np.broadcast_to(indices % self.width, shape), np.broadcast_to(values, shape)), action

    def vector(self, row: int, action: int) -> Floats:
        indices, values = self.points[row - FIRST_ROW]
        point, start = (0, action * self.width) if self.blocks > 1 else (action, 0)
        return np.bincount(start + indices[point], values[point], self.dimension).astype(float)

    def merge(self, records: Records) -> None:
        """Let states with equal features share a row. A table inside a ``Tally`` told them apart."""
        self.by_key, numbers = {}, list(range(FIRST_ROW))
        for row, (indices, values) in enumerate(self.points, FIRST_ROW):
            if isinstance(self.features, DenseFeatures):
                indices, values = Table([[self.vector(row, each) for each in range(self.space.actions)]]).sparse(0)
            elif self.blocks > 1:
                indices, values = indices + self.width * np.arange(self.blocks)[:, None], values.repeat(self.blocks, 0)
            numbers.append(self.by_key.setdefault(digest(indices, values), row))
        self.by_index = {state: numbers[row] for state, row in self.by_index.items()}
        records.row, records.successor = np.take(numbers, records.row), np.take(numbers, records.successor)

    def numbering(self) -> dict[str, Any]:
        """Format 2's fields for the rows."""
        return {
            "rows": self.rows,
            "keys": np.frombuffer(b"".join(self.by_key), np.uint8).reshape(-1, KEY_BYTES),
            "key_rows": np.fromiter(self.by_key.values(), np.int64),
            "states": np.fromiter(self.by_index, np.int64),
            "state_rows": np.fromiter(self.by_index.values(), np.int64),
        }

    def inputs(self) -> dict[str, Any]:
        """Format 2's ``inputs``."""
        entries = max((values.shape[1] for _, values in self.points), default=0)
        shape = (len(self.points), self.space.actions // self.blocks, entries)
        dense = entries == self.width
        all_indices, all_values = np.zeros((*shape[:2], 0 if dense else entries), np.int64), np.zeros(shape)
        for row, (indices, values) in enumerate(self.points):
            if dense:
                np.add.at(all_values[row], (np.arange(len(values))[:, None], indices), values)
            else:
                all_indices[row, :, : values.shape[1]], all_values[row, :, : values.shape[1]] = indices, values
        return {"dimension": self.dimension, "indices": all_indices, "values": all_values}


def digest(*parts: Any) -> bytes:
    """The key of a state or of its features."""
    return hashlib.blake2b(b"".join((part + 0).tobytes() for part in parts), digest_size=KEY_BYTES).digest()
