"""What the adaptive learner counts as known: a pair with enough samples near it."""

import numpy as np

from rekwire._core.basics import Floats, Saved, grown
from rekwire._core.native import vectorized
from rekwire.agents.kernel.basis import Singles, measure
from rekwire.agents.kernel.charts import Chart
from rekwire.agents.kernel.samples import Samples


class Coverage(Saved):
    """Soft counts of samples, in which one at distance d weighs (1 − d²/reach²)², and nothing beyond reach.

    A pair is λ while its count is below ``needed``. Its *novelty* falls from 1 to 0 as the count rises to that.
    """

    def __init__(self, chart: Chart, samples: Samples, needed: float, reach: float) -> None:
        self.chart, self.needed, self.reach = chart, needed, reach
        self.images, self.size = chart.locate(samples.states, samples.actions), samples.size
        self.places = chart.locate(*chart.every_action(chart.basis.places))
        self.place_counts = soft_counts(self.images, self.size, self.places, self.reach)

    def novelty(self, state: Floats) -> Floats:
        """For each action."""
        pairs = self.chart.locate(*self.chart.every_action(state[None]))
        return self._novelty(soft_counts(self.images, self.size, pairs, self.reach))

    def place_novelty(self) -> Floats:
        """As ``[action, place]``."""
        return self._novelty(self.place_counts).reshape(self.chart.actions, -1)

    def add(self, state: Floats, action: int) -> None:
        self.images = grown(self.images, self.size + 1, axis=1)
        self.images[:, self.size] = self.chart.locate(state[None], np.array([action]))[:, 0]
        add_weights(self.places, self.images[:, self.size], self.reach, self.place_counts)
        self.size += 1

    def _novelty(self, counts: Floats) -> Floats:
        return np.maximum(1 - counts / self.needed, 0.0) ** 2


@vectorized
def weight(square: np.float32, inverse_square_reach: np.float32) -> np.float32:
    closeness = max(np.float32(1) - square * inverse_square_reach, np.float32(0))
    return closeness * closeness


@vectorized
def soft_counts(images: Singles, size: int, queries: Singles, reach: float) -> Floats:
    """The weight of the first ``size`` images at each query."""
    counts, squares, scale = np.zeros(queries.shape[1]), np.empty(size, np.float32), np.float32(reach**-2)
    for query in range(len(counts)):
        measure(images, queries[:, query], squares)
        total = np.float32(0)
        for index in range(size):
            total += weight(squares[index], scale)
        counts[query] = total
    return counts


@vectorized
def add_weights(images: Singles, point: Singles, reach: float, counts: Floats) -> None:
    """Add the weight of ``point`` to the count at each image."""
    squares, scale = np.empty(len(counts), np.float32), np.float32(reach**-2)
    measure(images, point, squares)
    for index in range(len(counts)):
        counts[index] += weight(squares[index], scale)
