"""The samples of one stage, or of all if stages are shared, and the settings adapted to them."""

import math

import numpy as np

from rekwire._core.basics import Floats, Saved
from rekwire.agents.kernel.basis import Basis
from rekwire.agents.kernel.charts import Chart, FeatureChart
from rekwire.agents.kernel.coverage import Coverage
from rekwire.agents.kernel.regression import Regression
from rekwire.agents.kernel.samples import Samples
from rekwire.agents.setup import Setup

PLACES = 300  # until the audit asks for more
PLACES_PER_ROOT_SAMPLE = 8
MAX_PLACES = 675
MAX_GAIN_ENTRIES = 12_500_000  # layers × actions × places²
MAX_SAMPLES = 16_384
MAX_TOTAL_SAMPLES, MAX_TOTAL_NUMBERS = 250_000, 16_000_000  # over all layers
RIDGE = 0.5  # Marginal likelihood asks for far less on smooth labels, but errors compound over stages.
GRADIENT_SAMPLES = (200, 500)  # The fewest and the most that the metric is learned from.


def place_limit(setup: Setup) -> int:
    """The most places in a layer's dictionary."""
    affordable = math.isqrt(MAX_GAIN_ENTRIES // (setup.layers * setup.space.actions))
    return max(min(setup.regressor.max_places, MAX_PLACES, affordable), 1)


class Layer(Saved):
    """A store of transitions, with the ridge, the noise and the metric that its next fit will use."""

    coverage: Coverage | None = None

    def __init__(self, setup: Setup, dimension: int, epsilon: float) -> None:
        self.setup, self.epsilon, self.samples = setup, epsilon, Samples(dimension)
        total = min(MAX_TOTAL_SAMPLES, MAX_TOTAL_NUMBERS // (2 * dimension))
        self.max_samples = min(max(total // setup.layers, 64), MAX_SAMPLES)
        self.ridge, self.noise = setup.regressor.ridge or RIDGE, 0.0
        self.relevance: Floats | None = None

    def add(self, state: Floats, action: int, reward: float, successor: Floats, ended: bool) -> None:
        samples, coverage = self.samples, self.coverage
        samples.add(state, action, reward, successor, ended)
        if coverage is None:
            return
        coverage.add(state, action)
        if samples.size >= self.max_samples:
            chart = coverage.chart
            samples.thin(chart.basis.nearest(samples.states) * chart.actions + samples.actions, samples.size * 3 // 4)
            self.coverage = Coverage(chart, samples, coverage.needed, coverage.reach)
            message = f"the store reached {self.max_samples:,} transitions; the oldest in crowded places make room"
            self.setup.ledger.note("limit", message)

    def chart(self, refinement: float, start: float) -> Chart:
        """A chart of the samples as they are now."""
        setup, count = self.setup, self.samples.size
        wanted = min(refinement * min(PLACES, PLACES_PER_ROOT_SAMPLE * math.sqrt(count)), count // 2)
        if setup.space.discrete:  # States recur, so each may as well have a place of its own.
            wanted = refinement * PLACES
        size = max(min(int(wanted), place_limit(setup)), 1)
        kind = FeatureChart if setup.features else Chart
        return kind(self.samples, setup.space.actions, size, self.relevance, setup.regressor.kernel, start)

    def recount(self, chart: Chart, steps: float, refinement: float, reach_share: float) -> None:
        """Decide afresh what is known. The count needed averages the noise down to ε, and grows with the steps.

        That growth keeps one unlucky sample from hiding an action for good. It ends where the store could not
        hold enough samples.
        """
        patience = math.sqrt(steps / chart.cells) / 3
        precision = (self.noise / self.epsilon) ** 2 if self.epsilon else 0.0
        needed = min(refinement * max(1.0, patience, precision), self.max_samples / chart.cells / 4)
        self.coverage = Coverage(chart, self.samples, max(needed, 1.0), reach_share * chart.reach)

    def novelty(self, state: Floats | None = None) -> Floats:
        """For each action at ``state``, or else as ``[action, place]``. Strict optimism knows no degrees."""
        assert self.coverage is not None
        novelty = self.coverage.place_novelty() if state is None else self.coverage.novelty(state)
        return novelty if self.setup.graded else np.ceil(novelty)

    def adapt_noise(self, regression: Regression, following: Floats) -> None:
        """Measure the noise unless it is given. With a ``norm_bound``, it may ask for a larger ridge."""
        given = self.setup.regressor
        self.noise = regression.noise(following) if given.noise is None else given.noise
        if given.norm_bound and not given.ridge:
            self.ridge = max((self.noise / given.norm_bound) ** 2, RIDGE)

    def adapt_metric(self, basis: Basis, values: Floats) -> None:
        """Stretch the directions along which values, given as ``[stage, place]``, vary."""
        states, (fewest, most) = self.samples.states, GRADIENT_SAMPLES
        if len(states) > fewest:
            early_middle_late = values[[0, len(values) // 2, len(values) * 7 // 8]]
            self.relevance = basis.relevance(early_middle_late, states[:: len(states) // most + 1])
