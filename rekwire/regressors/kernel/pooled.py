"""The adaptive kernel where all stages share one fit: for long horizons, a discount, or many transitions.

A step costs one kernel for each inducing point, in compiled code. New transitions are added to the moments at each
backward pass, and the metric and the points are chosen again as the data grow.
"""

import copy
import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, require_memory
from rekwire._core.fields import Fields, Views, views
from rekwire._core.native import jit
from rekwire._core.rows import ENDED, FIRST_ROW
from rekwire._core.threads import Map, one_thread
from rekwire._core.vectors import dot
from rekwire.regressors.design import Design
from rekwire.regressors.fit import MAX_VALUES, Answers, Fit
from rekwire.regressors.inducing.basis import Basis, Metric
from rekwire.regressors.inducing.distances import matern, project, whiten_twice
from rekwire.regressors.inducing.pooled import Moments
from rekwire.regressors.inducing.ridge import FIRM_NUGGET, back_up
from rekwire.regressors.problem import Problem

MAX_INPUTS = 200_000
POINTS_PER_CUBE_ROOT, POINTS = 16, 600
CANDIDATES, SEARCH_CANDIDATES = 5, 30  # States for each inducing point. With more, more points are outliers.
LENGTH_SCALE = 0.4  # as a share of the typical distance between states
GRADIENT_SAMPLES = 500  # the states that the metric is learned from
RIDGE = 5.0
GROWTH = 1.3  # The points are chosen again when the transitions have grown by this factor.
SAMPLE, CHUNK = 40_000, 4096  # New points are given about this many of the stored transitions, so many at a time.
EVIDENCE = 0.03  # what a label as good as exact counts for
# While nothing is found every answer is λ. This share of the points' actions then has the least evidence that optimism
# tells apart, and labels are held to deviate by this many rewards.
FRONTIER, LEAST_EVIDENCE, SURPRISE = 0.1, 0.25, 3.0
WORK_PER_STEP = 3_000_000  # multiplications that backward passes may spend
PATIENCE = 40  # They also wait for the steps to grow by one part in this many.


class PooledFit(Fit):
    """Q at the inducing points, as a level and offsets, and what interpolates it between them."""

    design: Design
    centre: Floats  # the metric
    scales: Floats
    relevance: Floats  # or empty
    images: Any  # of the points, [coordinate, point]
    length: float
    whitener: Any
    gain: Any
    doubts: Floats  # [point, action]: the posterior deviation, as a share of the prior's
    offsets: Floats  # [point, action]
    heights: Any  # [action, point]: the offsets, and then 1 less the doubts
    weights: Any  # the kernels' weights that interpolate those,
    weighed: bool  # and whether they are up to date
    level: float
    spread: float  # of V
    mean_reward: float
    least_spread: float
    slack: float
    surprise: float
    credit: float  # the evidence where half of the prior's variance is left
    state: Floats  # scratch space
    image: Any
    similarities: Any
    based_at: int  # how much of the log there was when the points were chosen
    taken: int  # and how much the moments hold

    online, anchored, variants, stale_after, caution = False, True, 5, 6.0, 0.0
    boldness, support, forked = 0.02, EVIDENCE, False

    def __init__(self, given: Any, problem: Problem, variant: int = 0) -> None:
        super().__init__(problem)
        problem.look_ahead()
        if given.inducing:  # Moments, their solution and the variants behind ``act``, in single precision.
            what = f"inducing={given.inducing:,} for {self.store.actions} actions"
            require_memory(10 * self.store.actions * given.inducing**2, what, "pass fewer")
        self.given, self.variant, self.design, self.store.keeps_log = given, variant, problem.inputs(), True
        self.heuristic, self.slack = "the adaptive kernel's width is a heuristic", given.slack
        self.ridge = given.ridge or max(RIDGE, (given.sigma / given.norm_bound) ** 2 if given.norm_bound else 0.0)
        self.least_spread = max(given.sigma * (given.noise is not None), problem.reward_size() / 100)
        self.centre, self.scales = np.zeros((2, self.design.width))
        self.relevance, self.doubts, self.offsets = np.zeros((3, 0, 0))
        self.images, self.whitener, self.heights, self.weights, self.similarities = np.zeros((5, 0, 0), np.float32)
        self.state, self.image = np.zeros((1, self.design.width)), np.zeros((self.design.width, 1), np.float32)
        self.gain = np.zeros((0, 0, 0), np.float32)
        if problem.searching:
            self.slack, self.surprise = math.inf, SURPRISE * problem.reward_size()
        self.used: dict[str, Any] = {}  # the memory behind these points
        problem.ledger.settings["ridge"] = self.ridge

    @property
    def limit(self) -> float:
        return self.given.max_inputs or min(MAX_INPUTS, MAX_VALUES // max(self.design.values[0].size, 1))

    def columns(self) -> int:
        return FIRST_ROW + len(self.offsets)

    def anchors(self, layer: int) -> Any:
        return self.points if self.taken else np.zeros((0, 0))

    def prepare(self) -> bool:
        logged = self.store.logged
        if logged == self.taken:
            return False
        with one_thread() as spread:
            if remade := logged > GROWTH * self.based_at:
                self.based_at, self.used = logged, dict(self.memory)
                self._choose_points()
            self._take(*self._sample(np.arange(1 + self.taken * (not remade), logged + 1)), spread)
            self.taken = logged
            self._solve(spread)
        if self.forked:  # It will take no more transitions, and these are most of its memory.
            del self.moments
        return remade

    def _choose_points(self) -> None:
        rng, wanted = np.random.default_rng([self.based_at, self.variant]), self.given.inducing
        size = wanted or min(int(POINTS_PER_CUBE_ROOT * self.based_at ** (1 / 3)), self.based_at // 2 + 1, POINTS)
        if size >= self.given.max_places:
            size = self.given.max_places
            self.problem.ledger.note(
                "limit", f"the basis reached max_places={size}, so values are resolved no more finely"
            )
        drawn = rng.permutation(self.based_at)[: size * (SEARCH_CANDIDATES if self.problem.searching else CANDIDATES)]
        self.candidates = self.design.points(self._transitions(1 + drawn)[0])
        metric = Metric.of(self.candidates, self.candidates[:0], self.used.get("relevance"))
        self.length = LENGTH_SCALE * math.sqrt(2 * metric(self.candidates).var(axis=1).sum()) or 1.0
        basis = Basis(self.candidates, metric, size, None, 0.0, FIRM_NUGGET, self.length)
        self.mean_reward = self.store.log_reward[1 : self.based_at + 1].mean()
        self.moments = Moments(basis, self.store.actions, self.mean_reward)
        self.centre, self.scales, self.relevance = metric.centre, metric.scales, metric.relevance
        self.images, self.whitener, self.points = basis.images, basis.whitener, basis.points
        self.similarities = np.zeros((1, len(basis)), np.float32)

    def _sample(self, entries: Ints) -> tuple[Ints, Floats]:
        """Some of these entries of the log, each weighted by its chance. Novel ones are likelier, and endings sure."""
        store, outcomes = self.store, self.store.log_outcome[entries]
        novelty = store.novelty[store.owner[outcomes]]
        chances = np.minimum(SAMPLE / store.logged * (0.5 + 0.5 * novelty / novelty.mean()), 1.0)
        chances[(store.successor[outcomes] == ENDED) | (store.logged <= SAMPLE)] = 1.0
        kept = np.random.default_rng([store.logged, self.variant]).random(len(entries)) < chances
        return entries[kept], 1 / chances[kept]

    def _transitions(self, entries: Ints) -> tuple[Ints, Ints, Floats, Ints]:
        store, outcomes = self.store, self.store.log_outcome[entries]
        pairs = store.owner[outcomes]
        return store.row[pairs], store.action[pairs], store.log_reward[entries], store.successor[outcomes]

    def _take(self, entries: Ints, weights: Floats, spread: Map) -> None:
        for first in range(0, len(entries), CHUNK):
            origins, actions, rewards, ends = self._transitions(entries[first : first + CHUNK])
            rows = np.union1d(origins, ends[ends != ENDED])
            origins, ends = rows.searchsorted(origins), np.where(ends == ENDED, -1, rows.searchsorted(ends))
            points, own = self.design.points(rows), weights[first : first + CHUNK]
            self.moments.add(points, origins, actions, rewards, ends, own, spread)

    def _solve(self, spread: Map) -> None:
        self.gain, doubts = self.moments.solve(self.ridge, spread)
        self.doubts, self.offsets = np.ascontiguousarray(doubts.T), np.zeros(doubts.T.shape)
        self.heights = np.concatenate([0 * doubts, 1 - doubts], dtype=np.float32)
        self.weights, self.weighed, self.credit = np.empty_like(self.heights), False, EVIDENCE
        if self.problem.searching:
            self.credit = LEAST_EVIDENCE / max(np.quantile(doubts**-2 - 1, FRONTIER), LEAST_EVIDENCE)

    @jit
    def select(self, stage: int, answers: Answers) -> None:
        answers.select_columns(len(self.offsets))

    @jit
    def relabel(self, stage: int, values: Floats) -> None:
        offsets = self.offsets
        if len(offsets):
            level, spread = back_up(self.gain, values[1, FIRST_ROW : FIRST_ROW + len(offsets)], offsets)
            self.level, self.spread, self.weighed = level + self.mean_reward, max(spread, self.least_spread), False

    @jit
    def estimate(self, stage: int, values: Floats, answers: Answers) -> None:
        for point in range(answers.size):
            for action in range(self.store.actions):
                self.write(answers, point, action, self.offsets[point, action], self.doubts[point, action])

    @jit
    def ask(self, stage: int, row: int, values: Floats, answers: Answers) -> None:
        answers.rows[0], answers.size, actions = row, 1, self.store.actions
        if not len(self.offsets):
            for action in range(actions):
                self.write(answers, 0, action, 0.0, 1.0)
            return
        if not self.weighed:
            for point in range(len(self.offsets)):
                for action in range(actions):
                    self.heights[action, point] = self.offsets[point, action]
            whiten_twice(self.whitener, self.heights, self.weights)
            self.weighed = True
        self.design.load(row, 0, 1.0, self.state[0])
        project(self.state, self.centre, self.scales, self.relevance, self.image)
        matern(self.images, self.image, 1 / self.length, 1.0, self.similarities)
        for action in range(actions):
            doubt = min(max(1 - dot(self.weights[actions + action], self.similarities[0]), 1e-4), 1.0)
            self.write(answers, 0, action, dot(self.weights[action], self.similarities[0]), doubt)

    @jit
    def write(self, answers: Answers, index: int, action: int, offset: float, doubt: float) -> None:
        at = index, action
        answers.centres[at], answers.widths[at] = self.level + offset, self.spread * doubt + self.slack
        answers.evidence[at] = self.credit * (1 / doubt**2 - 1) + 1e-3
        answers.coverages[at], answers.deviations[at] = 1.0, self.surprise

    def adapt(self, values: Floats, expected: Floats) -> None:
        """Stretch the directions along which V varies, and as much those along which the actions differ."""
        mean = self.offsets.mean(axis=1)
        parts = [mean[None], self.offsets.T - mean]
        with one_thread():
            relevance = self.moments.basis.relevance(parts, self.candidates[:GRADIENT_SAMPLES])
        if relevance is not None and len(self.candidates) >= GRADIENT_SAMPLES:
            self.memory = {"relevance": relevance}

    def cost(self, states: float) -> float:
        size, actions = len(self.offsets), self.store.actions
        work = actions * size * (6 * size**2 + 8 * states + 2e5)
        return max(work / WORK_PER_STEP, self.problem.ledger.steps / PATIENCE)

    def fork(self, problem: Problem, variant: int = 0) -> Fit:
        if variant or not self.taken:
            fork = PooledFit(self.given, problem, variant)
        else:
            fork = copy.copy(self)
            fork.moments, fork.offsets = copy.copy(self.moments), self.offsets.copy()
            fork.heights, fork.weights = self.heights.copy(), self.weights.copy()
            fork.moments.grams, fork.moments.crosses = self.moments.grams.copy(), self.moments.crosses.copy()
        fork.memory, fork.forked = self.memory, True
        return fork

    def progress(self) -> Views:
        return views(self, "based_at", "taken")

    def memories(self) -> dict[str, Any]:
        moments = {"grams": self.moments.grams, "crosses": self.moments.crosses} if self.taken else {}
        return moments | {"memory": self.memory, "used_memory": self.used}

    def resume(self, fields: Fields, values: Floats) -> None:
        fields.array("based_at", (), np.int64, fields.array("taken", (), np.int64, self.store.logged + 1) + 1)
        super().resume(fields, values)
        self.memory, self.used = (
            {name: each.array(name, (self.design.width,) * 2) for name in each.data}
            for each in map(fields.group, ("memory", "used_memory"))
        )
        if self.taken:
            with one_thread() as spread:
                self._choose_points()
                fields.fill({"grams": self.moments.grams, "crosses": self.moments.crosses})
                self._solve(spread)
            self.relabel(0, fields.array("values", (2, self.columns())))
