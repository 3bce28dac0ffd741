"""The compiled loops over points. *Images* are points under a metric, as ``[coordinate, point]``."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, Singles
from rekwire._core.native import vectorized

FARTHEST = 30.0  # in length scales. Beyond it the kernel would turn into slow subnormal numbers.


@vectorized
def project(points: Floats, centre: Floats, scales: Floats, relevance: Floats, images: Singles) -> None:
    """Write the images of ``[point, coordinate]``."""
    for index in range(len(points)):
        for axis in range(len(centre)):
            total = 0.0 if len(relevance) else (points[index, axis] - centre[axis]) * scales[axis]
            for other in range(len(relevance)):
                total += (points[index, other] - centre[other]) * scales[other] * relevance[other, axis]
            images[axis, index] = min(max(total, -1e9), 1e9)


@vectorized
def measure(images: Singles, point: Singles, out: Singles) -> None:
    """Write the squared distances from ``point`` to the first ``len(out)`` images."""
    out[:] = 0
    for axis in range(len(point)):
        row, coordinate = images[axis], point[axis]
        for index in range(len(out)):
            out[index] += (row[index] - coordinate) * (row[index] - coordinate)


@vectorized
def _decay(distance: float) -> float:
    """exp(−distance), to within 1e-9 up to ``FARTHEST``. Unlike ``math.exp``, it can use the vector units."""
    x = -distance / 64
    value = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    for _ in range(6):
        value *= value
    return value


@vectorized
def matern(images: Singles, queries: Singles, scale: float, smooth: float, out: Any) -> None:
    """Matérn's kernel of ``scale`` times distance, as ``[query, image]``. Its order is 1/2 + ``smooth``, 0 or 1."""
    for query in range(len(out)):
        row = out[query]
        measure(images, queries[:, query], row)
        for index in range(len(row)):
            distance = min(np.sqrt(row[index]) * scale, FARTHEST)
            row[index] = (1 + smooth * distance) * _decay(distance)


@vectorized
def whiten_twice(whitener: Singles, vectors: Singles, out: Singles) -> None:
    """Write WᵀW times each vector, in one reading of the triangle W."""
    for number in range(len(vectors)):
        vector, total = vectors[number], out[number]
        total[:] = 0
        for index in range(len(whitener)):
            # Reading on among the zeros, to a whole number of vectors, is faster than stopping at the diagonal.
            row, feature = whitener[index, : index - index % 32 + 32], np.float32(0)
            for other in range(len(row)):
                feature += row[other] * vector[other]
            for other in range(len(row)):
                total[other] += feature * row[other]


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
