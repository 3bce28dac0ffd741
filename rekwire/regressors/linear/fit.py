"""Ridge regression under an agent, with the factor and the radius that ``Linear`` uses alone.

A width depends on the inputs alone, apart from a scale, so shared stages share one factor and differ only in
their weights. Each step updates the factor and every stage's weights; a backward pass solves afresh.

Without a ``norm_bound``, the penalty is in the metric of M, the mean of φφᵀ over a finite task's pairs. No label's
mean exceeds the size U of the values, so θᵀMθ ≤ U², whatever the features' units. See ``docs/theory.md``.
"""

import copy
import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, grown
from rekwire._core.fields import Fields, Views, named, views
from rekwire._core.native import Part, deferred, inlined, jit
from rekwire.regressors.confidence import ellipsoid_budget, ellipsoid_radius
from rekwire.regressors.design import Design
from rekwire.regressors.fit import Fit
from rekwire.regressors.linear.factor import Factor
from rekwire.regressors.problem import Problem

SPARED, MAX_SPARED = 0.9, 256  # The share of the mean φ that is taken out of M, up to this dimension.
JITTER = 1e-20  # A ridge on each feature's own scale, far below rounding, for directions that no pair has.
WORK_PER_STEP = 20_000  # vector operations that backward passes may spend


class Regression(Part):
    """One factor for each layer, and for each pair what depends on the inputs alone."""

    design: Design
    factor: Factor
    ones: Floats  # [layer, feature]: the weights that fit labels which are all 1
    labels: Floats  # for each layer, how many it has fitted
    leverages: Floats  # [row, action]: φᵀV⁻¹φ
    coverages: Floats  # [row, action]: φ·ones, which is 0 far from the data and near 1 among them
    stamps: Ints  # [row, action]: the version and layer that those two belong to
    version: int
    first: int  # the span of the last gain's nonzero entries
    last: int

    def __init__(self, design: Design, ridges: Floats, rows: int) -> None:
        self.design, self.factor, self.version = design, Factor(design.dimension, ridges), 1
        self.ones, self.labels = np.zeros((len(ridges), design.dimension)), np.zeros(len(ridges))
        self.leverages, self.coverages = np.zeros((2, rows, design.actions))
        self.stamps = np.zeros((rows, design.actions), np.int64)

    def admit(self, row: int) -> None:
        if row >= len(self.stamps):
            self.leverages, self.coverages = grown(self.leverages, row + 1), grown(self.coverages, row + 1)
            self.stamps = grown(self.stamps, row + 1)
        self.stamps[row] = 0

    @deferred
    def measure(self, layer: int, row: int, action: int) -> None:
        """Bring the pair's leverage and coverage up to date."""
        self.stamps[row, action] = self.version * len(self.labels) + layer
        self.design.load(row, action, 1.0, self.factor.work)
        self.leverages[row, action] = self.factor.whiten(layer)
        self.coverages[row, action] = self.design.dot(row, action, self.ones[layer])

    @jit
    def add(self, layer: int, row: int, action: int, count: float) -> None:
        """Add an input ``count`` times, and leave its gain, ``count`` · V⁻¹φ, for ``correct``."""
        factor, work = self.factor, self.factor.work
        self.design.load(row, action, math.sqrt(count), work)
        factor.absorb(layer, 0.0)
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
        self.correct(row, action, 1.0, self.ones[layer])

    @jit
    def correct(self, row: int, action: int, label: float, weights: Floats) -> None:
        """Recursive least squares: move ``weights`` along the gain by their error on the new label."""
        error = label - self.design.dot(row, action, weights)
        gain, moved = self.factor.work[self.first : self.last], weights[self.first : self.last]
        for entry in range(len(gain)):
            moved[entry] += error * gain[entry]


class RidgeFit(Fit):
    """Weights for every stage. Arrays have one entry for each."""

    regression: Regression
    weights: Floats
    scatters: Floats  # the labels' deviation
    radii: Floats
    noises: Floats
    norm_bounds: Floats
    ridges: Floats
    spans: Floats
    means: Floats  # scratch space, for the labels of a layer's pairs
    pairs: Ints
    risk: float
    slack: float
    for_all: bool

    eager, stale_after = True, 2.0

    def __init__(self, regressor: Any, problem: Problem, listed: Design | None) -> None:
        super().__init__(problem)
        self.regressor, self.listed, self.slack, self.design = regressor, listed, regressor.slack, problem.inputs()
        # A biased label widens every other interval, and where states do not recur each label is one more to store.
        self.frugal = problem.strict or self.slack > 0 or not problem.space.size
        self.means, self.pairs = np.zeros(0), np.zeros(0, np.int64)
        self.input_bound = regressor.input_bound or self.design.features.norm or 0.0
        self._size()

    def _size(self) -> None:
        """Make an empty regression. Features of unknown size wait for their first state."""
        problem, given, dimension = self.problem, self.regressor, self.design.dimension
        self._settle(problem)
        # Values share a large mean, so it is all but spared, unless that would fill in a factor that could be sparse.
        self.spares = bool(self.listed) and not self.design.per_action and dimension <= MAX_SPARED
        # The usual ridge is d σ²/B². Its shrinkage compounds over the stages, so one pair may bear a quarter of it.
        sharing = (problem.space.size or 0) * problem.space.actions / dimension if self.spares else 1.0
        sizes, share = problem.sizes(), min(max(sharing, 1.0) / 4, 6.0) if problem.relabelled else 1.0
        spreads = math.sqrt(share * dimension) * np.maximum(self.noises, self.slack)
        least = np.minimum(1e-5 * sizes, 1e-3 * problem.epsilons() + 1e-7 * sizes)  # It keeps exact labels in check.
        self.ridges = (
            given.ridge * np.ones(len(sizes)) if given.ridge else (np.maximum(spreads, least) / self.norm_bounds) ** 2
        )
        if problem.relabelled or self.listed:
            self.ridges[:] = self.ridges[0]
        self.regression = Regression(self.design, self.ridges[: problem.layers], self.store.rows)
        if self.listed:
            self._penalize_moments(self.listed)
        self.weights = np.zeros((len(sizes), dimension))
        self.measure_radii(0, len(sizes))
        problem.ledger.settings |= {"noise": self.noises[0], "norm_bound": self.norm_bounds[0], "ridge": self.ridges[0]}
        problem.ledger.settings |= {"slack": self.slack, "dimension": dimension}

    def _settle(self, problem: Problem) -> None:
        """The noise, the norm bound and the risk, and what may be claimed of them."""
        facts, given, implied = problem.facts, self.regressor, problem.noises()
        self.noises = implied if given.noise is None else np.full(facts.horizon, given.noise)
        derived = math.sqrt(self.design.dimension or 1) * problem.sizes()
        self.norm_bounds = np.full(facts.horizon, given.norm_bound) if given.norm_bound else derived
        self.spans, (self.scatters, self.radii) = problem.spans(), np.zeros((2, facts.horizon))
        self.premise = "every backup is linear in the features"
        self.premise += f", with a norm of at most {given.norm_bound}" * bool(given.norm_bound)
        self.premise += f", up to slack={self.slack}" * bool(self.slack)
        if (self.noises < implied).any():
            self.heuristic = f"noise={given.noise} is hand-set, below what the task's facts imply"
        elif not (given.norm_bound or self.listed):
            self.heuristic = "Linear has no norm_bound, and only a finite task's facts imply one"
        # The error is convex in V, so a union over the corners of its range covers every V.
        self.uniform = problem.relabelled and problem.space.size is not None and not facts.deterministic
        corners = ((problem.space.size or 0) + 1) * math.log(2) * (self.uniform and not self.heuristic)
        self.risk, self.for_all = math.log(facts.horizon / problem.delta) + corners, problem.relabelled and not corners

    def _penalize_moments(self, listed: Design) -> None:
        """Start from V = ridge · d · M, and measure ‖φ‖ in the same metric."""
        factor, states = self.regression.factor, self.problem.space.size or 0
        means, squares = np.zeros((2, listed.dimension))
        _add_moments(listed, states, factor.work, means, squares)
        factor.inverse_pivots[0] = 1 / (JITTER * np.where(squares > 0, squares, 1.0))
        spared = SPARED * means * self.spares
        weight = self.ridges[0] * listed.dimension / (states * listed.actions)
        self.input_bound = math.sqrt(self.ridges[0] * _absorb_all(listed, states, spared, weight, factor))
        factor.log_det[:] = 0.0
        for name in ("rows", "inverse_pivots", "ends"):
            getattr(factor, name)[1:] = getattr(factor, name)[0]

    def admit(self, row: int) -> None:
        if self.weights.shape[1] != self.design.dimension:
            self._size()
        self.regression.admit(row)

    @jit
    def measure_radii(self, first: int, last: int) -> None:
        for stage in range(first, last):
            layer = self.store.layer_of(stage)
            settings = self.noises[stage], self.norm_bounds[stage], self.ridges[stage]
            radius = ellipsoid_radius(*settings, self.regression.factor.log_det[layer], self.risk, self.for_all)
            self.radii[stage] = radius + self.slack * math.sqrt(self.regression.labels[layer])

    @jit
    def add(self, stage: int, row: int, action: int, reward: float, successor: int, values: Floats) -> None:
        first, last = (0, len(self.radii)) if self.store.layers == 1 else (stage, stage + 1)
        self.regression.add(self.store.layer_of(stage), row, action, 1.0)
        for fitted in range(first, last):
            self.regression.correct(row, action, reward + values[fitted + 1, successor], self.weights[fitted])
        self.measure_radii(first, last)

    def prepare(self) -> bool:
        self.means, self.pairs = grown(self.means, self.store.pairs), grown(self.pairs, self.store.pairs)
        return False

    @jit
    def relabel(self, stage: int, values: Floats) -> None:
        store, factor, layer = self.store, self.regression.factor, self.store.layer_of(stage)
        size, pair = 0, store.first_pair[layer]
        while pair:
            self.pairs[size], size, pair = pair, size + 1, store.next_pair[pair]
        self.scatters[stage] = store.labels(self.pairs[:size], values, stage, self.means)
        factor.work[:] = 0.0
        for index in range(size):
            pair = self.pairs[index]
            self.regression.design.add(
                store.row[pair], store.action[pair], store.count[pair] * self.means[index], factor.work
            )
        factor.whiten(layer)
        factor.unwhiten(layer)
        for entry in range(len(factor.work)):
            self.weights[stage, entry] = factor.work[entry]

    @inlined
    def answer(self, stage: int, row: int, action: int, values: Floats) -> tuple[float, float, float, float, float]:
        regression, layer = self.regression, self.store.layer_of(stage)
        if regression.stamps[row, action] != regression.version * len(regression.labels) + layer:
            regression.measure(layer, row, action)
        centre, leverage = regression.design.dot(row, action, self.weights[stage]), regression.leverages[row, action]
        width = self.radii[stage] * math.sqrt(leverage) + self.slack
        width = width if self.spans[stage] > 0 else 0.0
        return centre, width, 1 / (leverage + 1e-30), regression.coverages[row, action], self.scatters[stage]

    def cost(self, states: float) -> float:
        store, horizon = self.store, len(self.radii)
        dots = states * store.actions + store.pairs * horizon / store.layers
        solves = (store.rows if store.layers == 1 else states) * store.actions + 2 * horizon
        work = store.outcomes * horizon / store.layers + dots * (1 + self.design.values.shape[2] / 8)
        return (work + solves * self.regression.factor.solve_work()) / WORK_PER_STEP

    def fork(self, problem: Problem, variant: int = 0) -> Fit:
        fork = copy.copy(self)
        fork.weights = np.zeros_like(self.weights)
        fork._settle(problem)
        fork.measure_radii(0, len(self.radii))
        return fork

    def budgets(self) -> Any:
        if not (self.design.dimension and self.input_bound):
            return None
        labels = self.regression.labels.max() * (not self.frugal)
        shape: Any = (self.risk, self.design.dimension, self.input_bound, self.slack, labels, self.for_all)
        stages: Any = zip(self.problem.epsilons(), self.noises, self.norm_bounds, self.ridges, strict=True)
        return np.where(self.spans > 0, [ellipsoid_budget(*stage, *shape) for stage in stages], 0.0)

    def progress(self) -> Views:
        factor = named("factor", views(self.regression.factor, "rows", "inverse_pivots", "ends", "log_det"))
        return factor | views(self.regression, "ones", "labels") | views(self, "weights", "scatters", "radii")

    def resume(self, fields: Fields, values: Floats) -> None:
        fields.array("factor_ends", (None, None), np.int64, self.design.dimension + 1)
        super().resume(fields, values)

    def rebuild(self) -> None:
        store = self.store
        for pair in range(1, store.pairs + 1):
            self.regression.add(store.layer[pair], store.row[pair], store.action[pair], store.count[pair])
        self.measure_radii(0, len(self.radii))


@jit
def _add_moments(listed: Design, states: int, work: Floats, means: Floats, squares: Floats) -> None:
    """Add the mean of each feature, and of its square."""
    pairs = states * listed.actions
    for pair in range(pairs):
        listed.load(pair // listed.actions, pair % listed.actions, 1.0, work)
        for entry in range(len(work)):
            means[entry] += work[entry] / pairs
            squares[entry] += work[entry] ** 2 / pairs


@jit
def _absorb_all(listed: Design, states: int, offset: Floats, weight: float, factor: Factor) -> float:
    """Add every pair's φ less ``offset``, with this weight. Returns the greatest leverage that a φ then has."""
    most, root, pairs = 0.0, math.sqrt(weight), states * listed.actions
    for pair in range(pairs):
        listed.load(pair // listed.actions, pair % listed.actions, root, factor.work)
        for entry in range(len(offset)):
            factor.work[entry] -= root * offset[entry]
        factor.absorb(0, 0.0)
    for pair in range(pairs):
        listed.load(pair // listed.actions, pair % listed.actions, 1.0, factor.work)
        most = max(most, factor.whiten(0))
    return most
