"""Random numbers for compiled code."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints
from rekwire._core.native import Part, jit


class Random(Part):
    """The SplitMix64 generator (Steele, Lea and Flood, 2014), which costs nothing to seed afresh."""

    counter: Any

    def __init__(self) -> None:
        self.counter = np.zeros(1, np.uint64)

    @jit
    def seed(self, seed: int) -> None:
        self.counter[0] = np.uint64(seed)

    @jit
    def bits(self) -> int:
        """63 random bits."""
        self.counter[0] += np.uint64(0x9E3779B97F4A7C15)
        z = self.counter[0]
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]

    @jit
    def uniform(self) -> float:
        return (self.bits() >> 10) * 2.0**-53

    @jit
    def normal(self) -> float:
        return math.sqrt(-2 * math.log(1 - self.uniform())) * math.cos(2 * math.pi * self.uniform())

    @jit
    def pick(self, keep: Floats, alias: Ints, first: int, count: int) -> int:
        """One of ``count`` indices from ``first`` on, by their alias tables."""
        if count == 1:
            return first
        draw = self.uniform() * count
        slot = first + min(int(draw), count - 1)
        return slot if draw - (slot - first) < keep[slot] else alias[slot]
