"""REKWIRE with linear regression.

A width depends on the inputs alone, apart from a scale, so shared stages share one factor and differ only in
their weights. Each step updates the factor and every stage's weights; a sweep re-labels and solves afresh.

Re-labelled targets use values fitted on the same data. On random transitions the radius therefore has to hold
for all next-stage values at once, which over S states adds S ln 2 to ln(1/δ). See ``docs/theory.md``.
"""

import math

import numpy as np

from rekwire._core.basics import Floats, Ints, grown
from rekwire._core.native import jit
from rekwire.agents.design import Design
from rekwire.agents.learner import GREEDY, KNOWN, LOWER, OPTIMISTIC, UPPER, Budgets, stage_budgets
from rekwire.agents.premises import RANDOM
from rekwire.agents.regression import Regression
from rekwire.agents.relabelling import CEILING, MEAN, SCATTER, Plan, Relabelling
from rekwire.agents.rows import ENDED, FIRST_ROW
from rekwire.agents.setup import Setup
from rekwire.regressors.confidence import ellipsoid_budget, ellipsoid_radius, gaussian_width
from rekwire.regressors.ellipsoid import ROUNDING
from rekwire.spaces import State

WORK_PER_STEP = 20_000  # Backups that planning may spend for each step taken.
# Limits on the store, for a task that is not finite.
MAX_STORED_STATES = 100_000
MAX_STORED_NUMBERS = 20_000_000


class LinearRekwire(Relabelling):
    """The linear regression, its bonus, and when to plan. Features of unknown size are sized by the first state."""

    regression: Regression
    noises: Floats
    norm_bounds: Floats
    settled: Ints  # for each row, the last pass that set its value; 0 if none has
    passes: int
    ridge: float
    covering: float  # what holding for all stages, and all next-stage values, adds to ln(1/δ)
    slack: float
    boldness: float
    doubt: float
    finite: bool
    full: bool
    news: float  # the leverage of the steps since the last sweep
    swept_at: int

    def __init__(self, setup: Setup) -> None:
        self.design, self.finite = Design(setup), setup.space.size is not None
        self.slack, self.settled = setup.regressor.slack, np.zeros(FIRST_ROW, np.int64)
        super().__init__(setup, self.design.dimension)

    def forget(self, rows: int) -> None:
        self.settled[:] = 0
        super().forget(rows)

    def configure(self) -> None:
        setup, facts, given = self.setup, self.setup.facts, self.setup.regressor
        self.noises, self.norm_bounds = setup.noises(), setup.norm_bounds(self.dimension or 1, self.design.scale)
        # The ridge also sets how far thin data shrink toward the cap, and a quarter of the usual one is plenty.
        self.ridge = setup.ridges(self.dimension or 1, self.norm_bounds, share=0.25)[0]
        hand_set = bool((self.noises < facts.label_noise()).any())
        covered = self.finite and not (facts.deterministic or hand_set)
        self.covering = math.log(self.horizon) + covered * ((setup.space.size or 0) + 1) * math.log(2)
        self.regression = Regression(self.design, self.dimension, np.full(setup.layers, self.ridge))
        self.refit()
        setup.ledger.settings |= {"epsilon": self.epsilons[0], "delta": setup.delta, "noise": self.noises[0]}
        setup.ledger.settings |= {"norm_bound": self.norm_bounds[0], "ridge": self.ridge, "slack": self.slack}
        setup.ledger.settings["dimension"] = self.dimension
        if hand_set:
            setup.ledger.claim("none", f"noise={given.noise} is hand-set, below what the task's facts imply")
        elif covered or facts.deterministic:
            bound = f"{'a' if given.norm_bound else 'a guessed'} norm bound of {self.norm_bounds[0]:.3g}"
            slack = f", up to slack={self.slack}" * bool(self.slack)
            setup.ledger.claim("assumed", f"it holds if every backup is linear in the features, within {bound}{slack}")
        else:
            setup.ledger.claim("none", "with random transitions among infinitely many states, the width is a heuristic")

    def refit(self) -> None:
        store = self.store
        for layer, pair in enumerate(store.first_pair):
            while pair:
                self.regression.add(layer, store.row[pair], store.action[pair], store.count[pair])
                pair = store.next_pair[pair]
        if store.pairs:
            self.relabel()

    def admit(self, row: int, state: State) -> None:
        if self.design.write(row, state):
            self.dimension = self.design.dimension
            self.forget(self.store.rows)
        super().admit(row, state)
        self.regression.admit(row)
        if row >= len(self.settled):
            self.settled = grown(self.settled, row + 1)
        self.settled[row] = 0
        if self.finite:
            return
        if row > MAX_STORED_STATES or row * (self.design.values[0].size + self.horizon) > MAX_STORED_NUMBERS:
            self.full = True
            self.note_full()

    @jit
    def choose(self, stage: int, row: int) -> int:
        if self.guided(stage, row):
            return self.guide[stage, row]
        due = self.news > 2 or (stage == 0 and self.news > 0 and self.steps > 1.2 * self.swept_at)
        if due and self.has_credit(WORK_PER_STEP):
            self.relabel()
        return self.best(self.plan, stage, row)[0]

    def relabel(self) -> None:
        episodes = 1 + self.steps / self.horizon
        self.boldness, self.doubt = 0.15 * episodes**0.25, math.log(episodes) / self.dimension
        self.sweep(self.plan)
        self.news, self.swept_at = 0.0, self.steps
        store, entries = self.store, self.design.values.shape[2]
        each_stage = store.outcomes + (store.pairs + store.rows * self.actions) * (1 + entries / 8)
        solves = store.rows * self.actions + 2 * self.horizon
        self.spent += each_stage * self.horizon / store.layers + solves * self.regression.factor.solve_work()

    @jit
    def learn(self, stage: int, row: int, action: int, reward: float, successor: int) -> bool:
        self.steps += 1
        if successor != ENDED and self.settled[successor] == 0:
            self.appraise(successor)
        centre, width = self.estimate(self.plan, stage, row, action)
        unknown = not self.narrow(stage, width)
        if self.audited:
            self.audit(stage, self.store.pair(stage, row, action), reward, successor, centre, width)
        # A known transition is kept where it only adds to a count, unless its bias would widen other intervals.
        useful = unknown or (self.graded and self.finite and self.slack == 0)
        if useful and not self.full and self.keep(stage, row, action, reward, successor):
            regression, plan, shared = self.regression, self.plan, self.store.layers == 1
            self.news += regression.add(self.store.layer(stage), row, action, 1.0)
            for fitted in range(0 if shared else stage, self.horizon if shared else stage + 1):
                regression.correct(row, action, reward + plan.values[fitted + 1, successor], plan.weights, fitted)
        return unknown

    @jit
    def appraise(self, row: int) -> None:
        """Value a new successor at every stage, before any label uses it."""
        self.settled[row] = -1
        for stage in range(1, self.horizon):
            self.settle(self.plan, stage, row)

    @jit
    def estimate(self, plan: Plan, stage: int, row: int, action: int) -> tuple[float, float]:
        """The centre and the sound half-width."""
        regression, layer = self.regression, self.store.layer(stage)
        regression.measure(layer, row)
        risk, log_det = plan.risk + self.covering, regression.factor.log_det[layer]
        radius = ellipsoid_radius(self.noises[stage], self.norm_bounds[stage], self.ridge, log_det, risk)
        radius += self.slack * math.sqrt(regression.labels[layer])
        width = radius * regression.deviations[row, action] + self.slack
        return regression.design.dot(row, action, plan.weights, stage), width

    @jit
    def narrow(self, stage: int, width: float) -> bool:
        return width <= self.epsilons[stage] or self.caps[stage] == self.floors[stage]

    @jit
    def answer(self, plan: Plan, stage: int, row: int, action: int) -> float:
        centre, width = self.estimate(plan, stage, row, action)
        return self.clip(stage, centre) if self.narrow(stage, width) else math.nan

    @jit
    def value(self, plan: Plan, stage: int, row: int, action: int) -> float:
        floor, cap, regression = self.floors[stage], self.caps[stage], self.regression
        if plan.kind != GREEDY and not (plan.kind == OPTIMISTIC and self.graded):
            centre, width = self.estimate(plan, stage, row, action)
            if plan.kind == OPTIMISTIC:
                return self.clip(stage, centre) - self.toll if self.narrow(stage, width) else cap
            return self.clip(stage, centre + width if plan.kind == UPPER else centre - width)
        regression.measure(self.store.layer(stage), row)
        centre, deviation = regression.design.dot(row, action, plan.weights, stage), regression.deviations[row, action]
        # The share of φ that no data explain: 1 in a new direction, and ridge / (n + ridge) after n labels.
        novelty = min(self.ridge * deviation**2 / (regression.design.squares[row, action] + 1e-300), 1.0)
        # Ridge shrinks toward 0. Adding the missing share of another value shrinks toward that one instead.
        # The limit matters only for features that cannot represent a constant.
        missing = 1 - regression.coverages[row, action]
        if missing**2 > 16 * novelty:
            missing = math.copysign(4 * math.sqrt(novelty), missing)
        if plan.kind == GREEDY:
            mean = centre + missing * plan.summary[stage, MEAN]
            return self.clip(stage, mean + (floor - mean) * novelty**2) - self.toll * (1 + novelty)
        top = min(cap, plan.summary[stage, CEILING])
        mean = max(centre + missing * top, floor)
        mean += self.boldness * plan.summary[stage, SCATTER] * deviation * math.sqrt(deviation)
        mean += min(max(top - mean, 0.0), self.unit) * min(self.doubt * deviation**2 / (1 + deviation**2), 1.0)
        return min(mean, cap) - self.toll * (1 - novelty)

    @jit
    def sweep(self, plan: Plan) -> None:
        store, regression, work = self.store, self.regression, self.regression.factor.work
        for stage in range(self.horizon - 1, -1, -1):
            layer, top = store.layer(stage), self.settle_successors(plan, stage)
            for entry in range(len(work)):
                work[entry] = 0.0
            total, squares, pair = 0.0, 0.0, store.first_pair[layer]
            while pair:
                mean, variance = store.label(pair, plan.values, stage)
                regression.design.add(store.row[pair], store.action[pair], store.count[pair] * mean, work)
                total += store.count[pair] * mean
                squares += store.count[pair] * (mean * mean + variance)
                pair = store.next_pair[pair]
            residual = squares - regression.solve(layer, plan.weights, stage)
            labels = max(regression.labels[layer], 1.0)
            plan.summary[stage, SCATTER] = math.sqrt(max(residual, 0.0) / labels)
            plan.summary[stage, MEAN], plan.summary[stage, CEILING] = total / labels, self.best_reward + top

    @jit
    def settle_successors(self, plan: Plan, stage: int) -> float:
        """Value the stored successors at the next stage. Returns the most that one is worth, as far as is seen."""
        store = self.store
        if stage + 1 == self.horizon:
            return 0.0
        self.passes += 1
        top, pair = -math.inf, store.first_pair[store.layer(stage)]
        while pair:
            outcome = store.first[pair]
            while outcome:
                row = store.successor[outcome]
                if self.settled[row] != self.passes:
                    self.settled[row] = self.passes
                    top = max(top, 0.0 if row == ENDED else self.settle(plan, stage + 1, row))
                outcome = store.next_outcome[outcome]
            pair = store.next_pair[pair]
        return top if top > -math.inf and self.noises[stage] > 0 else math.inf

    @jit
    def audit(self, stage: int, pair: int, reward: float, successor: int, centre: float, width: float) -> None:
        """Test the interval against the new label, and against the mean of the pair's stored ones."""
        plan, noise = self.plan, self.noises[stage]
        tolerated = width + ROUNDING * self.epsilons[stage] + self.horizon * self.toll
        excess = abs(reward + plan.values[stage + 1, successor] - centre) - tolerated
        if excess > 0:
            excess -= noise * math.sqrt(2 * (plan.risk + math.log(8.0 * self.steps * (self.steps + 1))))
        if pair and noise > 0 and self.store.count[pair] % 16 == 0:
            risk = plan.risk + self.covering + math.log(4.0 * pair * (pair + 1))
            tolerated += gaussian_width(noise, self.store.count[pair], risk)
            excess = max(excess, abs(self.store.label(pair, plan.values, stage)[0] - centre) - tolerated)
        if pair and self.premises.contradicts(pair, reward, successor):
            self.recover(RANDOM, pair)
        elif excess > 0:
            self.widen(excess + width)

    def widen(self, error: float) -> None:
        """A first finding is blamed on the user's noise or norm bound, if there is one; any other on the features."""
        setup, given = self.setup, self.setup.regressor
        if setup.ledger.refutations or (given.noise is None and given.norm_bound is None):
            self.slack = 2 * max(self.slack, error)
        setup.ledger.refute(
            "a label fell outside its interval, which refutes the features or their settings",
            f"widened every interval, for noise, a larger norm and slack={self.slack:.3g}",
        )
        setup.weaken(deterministic=False)
        self.premises.expect(setup.facts)
        self.configure()

    def values(self, view: int, row: int, stages: range) -> Floats:
        if self.dimension:
            return super().values(view, row, stages)
        untrained = {KNOWN: self.caps * np.nan, GREEDY: self.floors, LOWER: self.floors}.get(view, self.caps)
        return untrained[stages, None].repeat(self.actions, axis=1)

    def budgets(self) -> Budgets:
        if self.setup.ledger.refutations or self.full or not (self.dimension and self.design.bound):
            return None
        risk, labels = self.plan.risk + self.covering, self.regression.labels.max() * (self.slack == 0)
        shape = (self.dimension, self.design.bound, self.slack, labels)
        stages = zip(self.epsilons, self.noises, self.norm_bounds, strict=True)
        budgets = [ellipsoid_budget(*stage, self.ridge, risk, *shape) for stage in stages]
        budgets = np.where(self.setup.facts.spans() > 0, budgets, 0.0).tolist()
        return stage_budgets(budgets, self.store.layers == 1)
