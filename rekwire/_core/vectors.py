"""Sums over vectors, compiled for the processor's vector units."""

from typing import Any

from rekwire._core.basics import Floats
from rekwire._core.native import vectorized


@vectorized
def dot(a: Floats, b: Any) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
