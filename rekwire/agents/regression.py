"""Ridge regression on rows' features, with weights kept by the caller."""

import math

import numpy as np

from rekwire._core.basics import Floats, Ints, grown
from rekwire._core.native import Part, jit
from rekwire.agents.design import Design
from rekwire.regressors.factor import Factor


class Regression(Part):
    """One factor for each layer, and for each row what depends on the inputs alone."""

    design: Design
    factor: Factor
    ones: Floats  # [layer, feature]: the weights that fit labels which are all 1
    labels: Floats  # for each layer, how many it has fitted
    deviations: Floats  # [row, action]: sqrt(φᵀV⁻¹φ)
    coverages: Floats  # [row, action]: φ·ones, which is 0 far from the data and near 1 among them
    stamps: Ints  # for each row, the version and layer that those two belong to
    version: int
    first: int  # the span of the last gain's nonzero entries
    last: int

    def __init__(self, design: Design, dimension: int, ridges: Floats) -> None:
        self.design, self.factor, self.version = design, Factor(dimension, ridges), 1
        self.ones, self.labels = np.zeros((len(ridges), dimension)), np.zeros(len(ridges))
        self.deviations, self.coverages = np.zeros_like(design.squares), np.zeros_like(design.squares)
        self.stamps = np.zeros(len(design.squares), np.int64)

    def admit(self, row: int) -> None:
        """Take note that the design's ``row`` is new."""
        if row >= len(self.stamps):
            self.deviations, self.coverages = grown(self.deviations, row + 1), grown(self.coverages, row + 1)
            self.stamps = grown(self.stamps, row + 1)
        self.stamps[row] = 0

    @jit
    def measure(self, layer: int, row: int) -> None:
        """Bring the row's deviations and coverages up to date."""
        stamp = self.version * len(self.labels) + layer
        if self.stamps[row] != stamp:
            self.stamps[row] = stamp
            self.remeasure(layer, row)

    @jit
    def remeasure(self, layer: int, row: int) -> None:
        for action in range(self.deviations.shape[1]):
            self.design.load(row, action, 1.0, self.factor.work)
            self.deviations[row, action] = math.sqrt(self.factor.whiten(layer))
            self.coverages[row, action] = self.design.dot(row, action, self.ones, layer)

    @jit
    def add(self, layer: int, row: int, action: int, count: float) -> float:
        """Add an input ``count`` times, and leave its gain, ``count`` · V⁻¹φ, for ``correct``. Returns its leverage."""
        factor, work = self.factor, self.factor.work
        self.design.load(row, action, math.sqrt(count), work)
        leverage = factor.absorb(layer, 0.0)[1]
        self.labels[layer] += count
        self.version += 1
        self.design.load(row, action, count, work)
        factor.whiten(layer)
        factor.unwhiten(layer)
        self.first, self.last = 0, len(work)
        while self.first < self.last and work[self.first] == 0:
            self.first += 1
        while self.last > self.first and work[self.last - 1] == 0:
            self.last -= 1
        self.correct(row, action, 1.0, self.ones, layer)
        return leverage

    @jit
    def correct(self, row: int, action: int, label: float, weights: Floats, index: int) -> None:
        """Recursive least squares: move ``weights[index]`` along the gain by its error on the new label."""
        error = label - self.design.dot(row, action, weights, index)
        gain, moved = self.factor.work[self.first : self.last], weights[index, self.first : self.last]
        for entry in range(len(gain)):
            moved[entry] += error * gain[entry]

    @jit
    def solve(self, layer: int, weights: Floats, index: int) -> float:
        """Turn the Σ φ y in ``factor.work`` into ``weights[index]``. Returns the Σ y² that they explain."""
        factor = self.factor
        explained = factor.whiten(layer)
        factor.unwhiten(layer)
        for entry in range(len(factor.work)):
            weights[index, entry] = factor.work[entry]
            explained += factor.ridges[layer] * factor.work[entry] ** 2
        return explained
