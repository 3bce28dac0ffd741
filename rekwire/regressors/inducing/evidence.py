"""Two measures of the labels behind an answer. Both count a new input at once, between factorizations."""

from typing import Any

import numpy as np

from rekwire._core import blas
from rekwire._core.basics import Floats, Ints, Singles, grown
from rekwire._core.native import vectorized
from rekwire.regressors.batch import Data
from rekwire.regressors.inducing.basis import Basis
from rekwire.regressors.inducing.distances import measure
from rekwire.regressors.inducing.ridge import InducingRidge, penalized_factor, states_of


class ByNeighbours(InducingRidge):
    """Soft counts: a label of the same group at distance d weighs (1 − d²/reach²)², and nothing beyond reach."""

    def __init__(self, data: Data, basis: Basis, ridge: float, **settings: float) -> None:
        super().__init__(data, basis, ridge, **settings)
        images, self.scale = basis.metric(data.inputs), np.float32((data.memory.get("reach", 1.0) * basis.reach) ** -2)
        self.sizes = np.bincount(data.groups, minlength=data.group_count)
        self.counts = np.zeros((data.group_count, self.sizes.max() * 5 // 4 + 16), np.float32)
        self.images = np.zeros((data.group_count, len(images), self.counts.shape[1]), np.float32)
        for group, size in enumerate(self.sizes):
            own = data.groups == group
            self.images[group, :, :size], self.counts[group, :size] = images[:, own], data.counts[own]
        self.at_anchors = _soft_counts(self.images, self.counts, self.sizes, basis.images, self.scale)

    def evidence(self, inputs: Any, similarities: Singles | None) -> Floats:
        if similarities is None:
            return self.at_anchors.copy()
        return _soft_counts(self.images, self.counts, self.sizes, self.basis.image_of(inputs), self.scale)

    def add(self, inputs: Any, group: int) -> None:
        if (size := self.sizes[group]) == self.counts.shape[1]:
            self.images, self.counts = grown(self.images, size + 1, axis=2), grown(self.counts, size + 1, axis=1)
        stored = self.images, self.counts, self.sizes
        _add(*stored, self.basis.image_of(inputs), self.scale, group, self.basis.images, self.at_anchors)


class ByLeverage(InducingRidge):
    """1/(xᵀV⁻¹x), less what the ridge alone gives. What the basis leaves out of x counts as never seen.

    No label makes up for what it leaves out of the data themselves, so only a larger share than theirs counts.
    A search for a first reward shrinks the evidence, as a shorter reach would a count in four dimensions.
    """

    def __init__(self, data: Data, basis: Basis, ridge: float, priors: Any, prior: float, **settings: float) -> None:
        super().__init__(data, basis, ridge, **settings)
        self.priors, self.prior, self.share = priors, prior, data.memory.get("reach", 1.0) ** 4
        self.latest: Any = None, None  # An input is probed just before it is added.
        self.usual = np.quantile(1 - self.explained / (priors(states_of(data)) / basis.variance + 1e-30), 0.98)
        whiteners = (blas.invert(penalized_factor(gram, prior)) for gram in self.grams)
        self.inverses = np.array([whitener.T @ whitener for whitener in whiteners], np.float32)

    def evidence(self, inputs: Any, similarities: Singles | None) -> Floats:
        features = self.basis.at_points.T if similarities is None else self.basis.whitener @ similarities.T
        self.latest = inputs, features
        priors = self.priors(inputs) / self.basis.variance + 1e-30
        unexplained = np.maximum((1 - self.usual) * priors - (features**2).sum(0), 0.0)
        leverages = ((self.inverses @ features) * features).sum(1) + unexplained / max(self.prior, self.usual)
        return self.share * np.maximum(1 / np.maximum(leverages, 1e-30) - self.prior / priors, 0.0).T

    def add(self, inputs: Any, group: int) -> None:
        asked, features = self.latest
        if inputs is not asked:
            features = self.basis.whitener @ self.basis.similarities(inputs).T
        _downdate(self.inverses[group], features[:, 0])


@vectorized
def _weight(square: np.float32, scale: np.float32) -> np.float32:
    closeness = max(np.float32(1) - square * scale, np.float32(0))
    return closeness * closeness


@vectorized
def _soft_counts(images: Singles, counts: Singles, sizes: Ints, queries: Singles, scale: np.float32) -> Floats:
    """The weight of each group's images, which have these counts, as ``[query, group]``."""
    totals, room = np.zeros((queries.shape[1], len(sizes))), np.empty(counts.shape[1], np.float32)
    for group in range(len(sizes)):
        squares, own = room[: sizes[group]], counts[group]
        for query in range(len(totals)):
            measure(images[group], queries[:, query], squares)
            total = np.float32(0)
            for index in range(len(squares)):
                total += own[index] * _weight(squares[index], scale)
            totals[query, group] = total
    return totals


@vectorized
def _add(
    images: Singles,
    counts: Singles,
    sizes: Ints,
    new: Singles,
    scale: np.float32,
    group: int,
    anchors: Singles,
    totals: Floats,
) -> None:
    """Append one image to a group, and add its weight to the total at each anchor."""
    for axis in range(len(new)):
        images[group, axis, sizes[group]] = new[axis, 0]
    counts[group, sizes[group]] = 1
    sizes[group] += 1
    squares = np.empty(len(totals), np.float32)
    measure(anchors, new[:, 0], squares)
    for index in range(len(totals)):
        totals[index, group] += _weight(squares[index], scale)


@vectorized
def _downdate(inverse: Singles, x: Singles) -> None:
    """Sherman and Morrison's formula for adding x xᵀ to V, applied to V⁻¹ in place."""
    gain = np.zeros(len(x), np.float32)
    for i in range(len(x)):
        for j in range(len(x)):
            gain[j] += inverse[i, j] * x[i]
    share = np.float32(1 / (1 + max((gain * x).sum(), 0.0)))
    for i in range(len(x)):
        for j in range(len(x)):
            inverse[i, j] -= share * gain[i] * gain[j]
