"""Where λ fell, for a task with two dimensions."""

from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints
from rekwire._core.native import Part, jit
from rekwire.spaces import Space, State

MAX_POINTS = 100_000


class Cells(Part):
    """A count for each cell of a grid, or for nothing if the task has no two dimensions."""

    counts: Ints

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.counts = shape, np.zeros(shape[0] * shape[1] if shape else 0, np.int64)

    @jit
    def add(self, state: int) -> None:
        if len(self.counts):
            self.counts[state] += 1

    def table(self) -> Floats | None:
        """Rows of (column, −row, count), so that the first row is drawn on top."""
        if not self.shape:
            return None
        rows, columns = np.divmod(np.arange(len(self.counts)), self.shape[1])
        return np.column_stack([columns, -rows, self.counts]).astype(float)

    def restore(self, table: Floats | None) -> None:
        if table is not None:
            self.counts[:] = table[:, 2]


class Points:
    """The first continuous states at which λ fell, if they have two coordinates."""

    def __init__(self, planar: bool) -> None:
        self.limit, self.points = MAX_POINTS * planar, list[State]()

    def add(self, state: State) -> None:
        if len(self.points) < self.limit:
            self.points.append(state)

    def table(self) -> Floats | None:
        """Rows of (x, y, 1)."""
        return np.column_stack([np.reshape(self.points, (-1, 2)), np.ones(len(self.points))]) if self.limit else None

    def restore(self, table: Floats | None) -> None:
        self.points = [] if table is None else list(table[:, :2])


def make_places(space: Space, env: Any = None) -> Cells | Points:
    """Grids are two discrete coordinates, or one index with the env's ``nrow`` and ``ncol`` or ``shape``."""
    if space.size is None:
        return Points(len(space.low) == 2)
    shapes = (space.counts, (getattr(env, "nrow", 0), getattr(env, "ncol", 0)), getattr(env, "shape", ()))
    return Cells(
        next((tuple(shape) for shape in shapes if np.shape(shape) == (2,) and np.prod(shape) == space.size), ())
    )
