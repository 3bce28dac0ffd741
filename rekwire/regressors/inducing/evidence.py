"""Two measures of the labels behind an answer. Both count a new input at once, between factorizations."""

from typing import Any

import numpy as np

from rekwire._core.basics import Floats, grown
from rekwire._core.native import vectorized
from rekwire.regressors.batch import Data
from rekwire.regressors.inducing.basis import Basis, Singles, measure
from rekwire.regressors.inducing.ridge import InducingRidge, penalized_whitener, states_of


class ByNeighbours(InducingRidge):
    """Soft counts: a label of the same group at distance d weighs (1 − d²/reach²)², and nothing beyond reach."""

    def __init__(self, data: Data, basis: Basis, ridge: float, **settings: float) -> None:
        super().__init__(data, basis, ridge, **settings)
        images, self.scale = basis.metric(data.inputs), np.float32((data.memory.get("reach", 1.0) * basis.reach) ** -2)
        own = [data.groups == group for group in range(data.group_count)]
        self.images = [np.ascontiguousarray(images[:, each]) for each in own]
        self.counts = [data.counts[each].astype(np.float32) for each in own]
        self.sizes = [len(counts) for counts in self.counts]
        self.at_anchors = self._count(basis.images)

    def evidence(self, inputs: Any, similarities: Floats | None) -> Floats:
        return self.at_anchors.T.copy() if similarities is None else self._count(self.basis.metric(inputs)).T

    def add(self, inputs: Any, group: int) -> None:
        size, image = self.sizes[group], self.basis.metric(inputs)
        self.images[group] = grown(self.images[group], size + 1, axis=1)
        self.counts[group] = grown(self.counts[group], size + 1)
        self.images[group][:, size], self.counts[group][size], self.sizes[group] = image[:, 0], 1, size + 1
        _add_weights(self.basis.images, image[:, 0], self.scale, self.at_anchors[group])

    def _count(self, queries: Singles) -> Floats:
        groups = zip(self.images, self.counts, self.sizes, strict=True)
        return np.array([_soft_counts(images, counts[:size], queries, self.scale) for images, counts, size in groups])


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
        self.inverses = np.array(
            [(whitener := penalized_whitener(gram, prior)).T @ whitener for gram in self.grams], "f4"
        )

    def evidence(self, inputs: Any, similarities: Floats | None) -> Floats:
        features = self.at_points if similarities is None else self.basis.whitener @ similarities.astype(np.float32)
        self.latest = inputs, features
        priors = self.priors(inputs) / self.basis.variance + 1e-30
        unexplained = np.maximum((1 - self.usual) * priors - (features**2).sum(0), 0.0)
        leverages = ((self.inverses @ features) * features).sum(1) + unexplained / max(self.prior, self.usual)
        return self.share * np.maximum(1 / np.maximum(leverages, 1e-30) - self.prior / priors, 0.0).T

    def add(self, inputs: Any, group: int) -> None:
        features = self.latest[1] if inputs is self.latest[0] else self.basis.features(inputs)
        _downdate(self.inverses[group], features[:, 0])


@vectorized
def _weight(square: np.float32, scale: np.float32) -> np.float32:
    closeness = max(np.float32(1) - square * scale, np.float32(0))
    return closeness * closeness


@vectorized
def _soft_counts(images: Singles, counts: Singles, queries: Singles, scale: np.float32) -> Floats:
    """The weight of the first images, which have these counts, at each query."""
    totals, squares = np.zeros(queries.shape[1]), np.empty(len(counts), np.float32)
    for query in range(len(totals)):
        measure(images, queries[:, query], squares)
        total = np.float32(0)
        for index in range(len(counts)):
            total += counts[index] * _weight(squares[index], scale)
        totals[query] = total
    return totals


@vectorized
def _add_weights(images: Singles, point: Singles, scale: np.float32, totals: Floats) -> None:
    """Add the weight of ``point`` to the total at each image."""
    squares = np.empty(len(totals), np.float32)
    measure(images, point, squares)
    for index in range(len(totals)):
        totals[index] += _weight(squares[index], scale)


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
