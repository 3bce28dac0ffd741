"""REKWIRE, after Li and Littman (2010), with re-labelling. ``docs/algorithms.md`` has the pseudocode.

One regressor for each stage fits Q to the labels r + V(s′), where V is the next stage's. A known action is worth its
prediction and a λ is worth more, so acting greedily explores where the regressors say λ. As later stages learn, V
changes, and a backward pass labels the stored transitions again. With a discount, all stages share one regressor,
and the pass repeats its one stage until V settles.

This file is the algorithm, for every regressor. ``driver.py`` sets it up, and ``recovery.py`` mends it.
"""

import math
from typing import Any

from rekwire._core.basics import Floats
from rekwire._core.learner import GREEDY, OPTIMISTIC
from rekwire._core.masks import ACTING, BACKUPS
from rekwire._core.native import deferred, inlined, jit
from rekwire._core.random import Random
from rekwire._core.rows import ENDED, Core
from rekwire._core.store import Transitions
from rekwire.agents.audit import FINE, OUTGROWN, RANDOM, WRONG, Premises
from rekwire.agents.loops import Loops
from rekwire.agents.plan import Plan
from rekwire.agents.reach import Reach
from rekwire.agents.scale import Scale
from rekwire.agents.search import Search
from rekwire.regressors.alarm import Alarm
from rekwire.regressors.calibration import Calibration

GROWTH = 1.25  # Optimism grows, and any news is worth a pass, when the episodes have grown by this factor.
BROAD = 50  # Where more states than this lie at each distance, news has not far to travel, and passes get less.
ADVANCE = 10  # Passes may run this many episodes ahead of the steps that pay for them.


class Relabelling(Core):
    """The algorithm. ``fit`` stands for the H regressors, and ``plan`` holds V."""

    store: Transitions
    fit: Any
    plan: Plan
    optimism: Any
    calibration: Calibration
    random: Random
    horizon: int
    episodes: int
    steps: int
    new_starts: int  # episodes that began with an untried pair
    logged: int  # the steps that came from a log
    asked: int  # the stage and row whose answers are at hand,
    recalled: int  # and the one action that they are for, or −1
    guide: Any  # [stage, row]: actions that take over while a certificate is sought

    # What the fit can do, as ``Fit`` explains.
    online: bool
    local: bool
    eager: bool
    frugal: bool
    stale_after: float
    limit: float
    valued: Any  # for each row, whether its V is the regressors' own

    # When to make a backward pass, and over which states.
    news: float  # what has been learned since the last one, where a first label counts 1
    version: int  # how many times that has made V stale
    planned: int  # the version of the last pass
    grows_at: float
    spent: float  # the work done on passes, in steps
    reach: Reach
    textbook: bool  # whether it is R-MAX, and has so far always acted on an exact plan
    searches: bool  # whether a pass need cover only what can be reached
    draws: bool  # whether ties are drawn by lot, as they must be where a state may never come again
    recalls: bool  # whether a known choice stands until the next pass

    # The audit.
    premises: Premises
    scale: Scale
    search: Search
    alarm: Alarm
    noises: Floats  # how sub-Gaussian each stage's labels are
    allowance: float  # what declared noise adds to ε when calibration judges an answer
    found_at: int  # the pair that gave the latest finding
    audits_facts: bool
    audits_labels: bool
    corrects: bool  # whether it learns from known answers that were wrong
    claims: bool
    aliased: bool  # whether observations hide state
    loops: Loops

    @inlined
    def choose(self, stage: int, row: int) -> int:
        """Bring V up to date if that is due, and act greedily on the optimistic values."""
        plan, masks, fitted = self.plan, self.masks, self.fitted(stage)
        if row < self.guide.shape[1] and masks.allows(row, self.guide[stage, row], ACTING):
            return self.guide[stage, row]
        fresh = self.reach.covers(self.version, stage, row) if self.searches else self.planned == self.version
        if not fresh and self.due(stage, row):
            self.replan(fitted, row)
        self.asked, self.recalled = row * self.horizon + stage, -1
        if fresh and self.recalls and plan.choices[row, stage]:
            self.recalled = plan.recall(stage, row)
            return self.recalled
        self.ask(plan, self.fit, fitted, row, True)
        if self.local:
            plan.values[fitted + plan.looped, row] = plan.state_value(fitted, 0)
        if len(masks.shown):
            masks.hide(row, plan.answers.values[0], ACTING)
        if self.aliased:
            return self.loops.escape(plan, row, self.episodes, self.random.bits())
        action = plan.best(self.random.bits() % self.store.actions if self.draws else 0)
        if fresh and self.recalls and plan.answers.known[0, action]:
            plan.choices[row, stage] = action + 1
        return self.premises.probe(stage, row, action, plan.answers.values[0]) if self.premises.probing else action

    @inlined
    def learn(self, stage: int, row: int, action: int, reward: float, successor: int) -> bool:
        """Store the transition, and test the regressor's answer against it. Returns whether that was λ."""
        plan, answers, fitted = self.plan, self.plan.answers, self.fitted(stage)
        if self.asked != row * self.horizon + stage or (self.recalled >= 0 and self.recalled != action):
            self.ask(plan, self.fit, fitted, row, True)
        centre, width, evidence = answers.centres[0, action], answers.widths[0, action], answers.evidence[0, action]
        unknown = not (answers.known[0, action] and self.calibration.allows())
        self.steps, self.asked = self.steps + 1, -1

        pair, finding, missed = self.store.pair(stage, row, action), FINE, False
        self.new_starts += stage == 0 and pair == 0
        if self.audits_facts and pair and self.premises.contradicts(pair, reward, successor):
            finding = RANDOM
        if self.scale.outgrown(reward, stage == 0, successor == ENDED or stage == self.horizon - 1):
            finding = OUTGROWN
        self.search.earned += reward
        stored = unknown or not self.frugal or finding != FINE or self.guide.shape[1] > 0
        if stored:
            finding = max(finding, self.keep(stage, row, action, reward, successor, evidence, unknown))

        if self.calibration.active:
            missed = self.misses(fitted, reward, successor, centre, finding != OUTGROWN and not self.scale.follows)
            self.calibration.judge(stage, width, plan.epsilons[fitted], evidence, not unknown, missed)
        elif self.audits_labels and width < math.inf:
            missed = self.refutes(fitted, reward, successor, centre, width)
            finding = finding or WRONG * (missed and not self.corrects)
        if missed and not stored:
            self.keep(stage, row, action, reward, successor, evidence, True)
        if finding != FINE:
            self.finding, self.found_at = finding, self.store.pair(stage, row, action)
        return unknown or not self.claims

    @jit
    def backward_pass(self, plan: Plan, fit: Any, first: int, searched: bool) -> int:
        """Label and fit again, from the last stage back to ``first``. Returns how many states it valued."""
        work, steady = 0, False
        for stage in range(self.horizon - 1, first, -1):
            fit.relabel(stage, plan.values)
            if searched:
                self.reach.select(stage, plan.answers)
            else:
                fit.select(stage, plan.answers)
            if steady and plan.caps[stage] == plan.caps[stage + 1]:
                plan.repeat(stage)  # Two stages came out the same, so this one will too.
                work += plan.answers.size // 16
            else:
                fit.estimate(stage, plan.values, plan.answers)
                self.appraise(plan, stage, True)
                if len(self.masks.shown):
                    plan.hide_masked(stage)
                steady = plan.settle(stage) and searched and not self.reach.layered
                work += plan.answers.size
        fit.relabel(first, plan.values)
        return work

    @jit
    def iterate(self, plan: Plan, fit: Any) -> int:
        """The pass with a discount: label and fit again until V settles. Returns how many states it valued."""
        work = 0
        for _ in range(plan.sweeps):
            fit.relabel(0, plan.values)
            fit.select(0, plan.answers)
            fit.estimate(0, plan.values, plan.answers)
            self.appraise(plan, 0, plan.deep)
            if len(self.masks.shown):
                plan.hide_masked(0)
            work += plan.answers.size
            if plan.settle(0):
                break
        fit.relabel(0, plan.values)
        return work

    @jit
    def appraise(self, plan: Plan, stage: int, hopeful: bool) -> None:
        """Turn the answers at hand into action values: the prediction where it is known, and optimism for λ."""
        plan.classify(stage)
        if plan.kind != OPTIMISTIC:
            plan.value_otherwise(stage)
        elif hopeful:
            top = plan.tops[stage]
            cap = plan.caps[stage] if plan.boldness == 1 else plan.boldness * top
            self.optimism.apply(plan.answers, stage, plan.action_floors[stage], top, cap, plan.boldness)
            plan.value_optimistically(stage)
        else:
            plan.value_plainly(stage)

    @jit
    def ask(self, plan: Plan, fit: Any, stage: int, row: int, hopeful: bool) -> None:
        fit.ask(stage, row, plan.values, plan.answers)
        self.appraise(plan, stage, hopeful)
        if len(self.masks.shown):
            self.masks.hide(row, plan.answers.values[0], BACKUPS)

    @jit
    def remask(self, row: int) -> None:
        """V is stale if a state that has been acted in now allows other actions."""
        for layer in range(self.store.layers):
            for action in range(self.store.actions):
                self.version += self.store.pair_at[layer, row, action] > 0
        if row < len(self.plan.choices):
            self.plan.choices[row] = 0

    @inlined
    def fitted(self, stage: int) -> int:
        """The stage whose regressor serves this one."""
        return 0 if self.plan.looped else stage

    @deferred
    def state_value(self, stage: int, row: int) -> float:
        """V as the regressors now give it."""
        plan = self.plan
        if row == ENDED or (stage == self.horizon and not plan.looped):
            return 0.0
        self.ask(plan, self.fit, self.fitted(stage), row, plan.deep)
        return plan.state_value(self.fitted(stage), 0)

    @jit
    def keep(self, stage: int, row: int, action: int, reward: float, successor: int, evidence: float, new: bool) -> int:
        """Store a transition and tell the fit. Returns what the audit of the task's facts finds."""
        store, plan, fitted = self.store, self.plan, self.fitted(stage)
        if self.eager and not self.valued[successor]:
            self.valued[successor] = True
            for later in range(1, 2 if plan.looped else self.horizon):
                plan.values[later, successor] = self.state_value(later, successor)
        outcome = store.record(stage, row, action, reward, successor, 1.0)
        pair = store.owner[outcome]
        if store.count[pair] == 1:
            store.novelty[pair] = 1 / (1 + evidence)
            self.untidy |= store.pairs >= self.limit
        self.fit.add(fitted, row, action, reward, successor, plan.values)
        if self.local and self.optimism.strict:  # Only a pair that becomes known changes V.
            self.ask(plan, self.fit, fitted, row, True)
            # Under the count rule, a state is worth the cap until its last action is known.
            self.news += new and plan.answers.known[0, plan.best(0) if self.frugal else action]
        elif new or not plan.exact:
            self.news += (1 if new or not plan.generalizes else 1e-9) / max(1 + evidence, store.count[pair])
        if self.news >= self.stale_after:
            self.news, self.version = 0.0, self.version + 1
        return self.premises.check(stage, pair, outcome, reward) if self.audits_facts else FINE

    @deferred
    def misses(self, stage: int, reward: float, successor: int, centre: float, bounded: bool) -> bool:
        """Whether a prediction is further than ε from its label. Only a declared range that stands may clip that."""
        plan, label = self.plan, reward + self.state_value(stage + 1, successor)
        error = (plan.prediction(stage, label) if bounded else label) - plan.prediction(stage, centre)
        return abs(error) > plan.epsilons[stage] + self.allowance

    @deferred
    def refutes(self, stage: int, reward: float, successor: int, centre: float, width: float) -> bool:
        """Test an interval against its label. V(s′) may be as of the last pass or as of now: the nearer counts."""
        residual = reward + self.plan.values[stage + 1, successor] - centre if self.online else math.inf
        if abs(residual) > width and not (self.eager and self.valued[successor]):
            fresh = reward + self.state_value(stage + 1, successor) - centre
            residual = fresh if abs(fresh) < abs(residual) else residual
        if self.corrects:
            return abs(residual) > width + 3 * self.noises[stage]
        return self.alarm.rings(0, residual, width + self.horizon * self.plan.toll, self.noises[stage])

    @jit
    def begin(self, seed: int) -> None:
        self.episodes, self.asked = self.episodes + 1, -1
        self.random.seed(seed)
        self.premises.begin(self.episodes)
        if self.episodes > self.grows_at:
            self.grows_at = GROWTH * self.episodes
            self.optimism.grow(self.episodes)
            if self.scale.follows:
                self.review_hope()
            if self.news > 0:
                self.news, self.version = 0.0, self.version + 1

    @jit
    def due(self, stage: int, row: int) -> bool:
        """Whether a pass is both useful and paid for. The clock plays no part."""
        plan, paid = self.plan, self.spent <= self.steps + ADVANCE * self.horizon
        if not (paid or self.textbook) or (stage > 0 and self.store.layers > 1):
            return False
        if self.searches:
            self.ask(plan, self.fit, stage, row, True)
            action = plan.best(0)  # If it is a λ that is worth the cap, no pass can beat it.
            if not plan.answers.known[0, action] and plan.answers.values[0, action] >= plan.caps[stage] + plan.lure:
                return False
        if not paid:
            self.note_stale_plan()
        return paid

    def replan(self, stage: int, row: int) -> None:
        self.planned, self.plan.haste = self.version, self.optimism.negligible * bool(self.premises.declining)
        if self.searches:
            self.plan.answers.reserve(self.store.rows)
            self.reach.search(self.store, self.version, stage, row, self.horizon, self.plan.choices)
            work = self.backward_pass(self.plan, self.fit, stage, True) * max(self.reach.breadth / BROAD, 1.0)
        else:
            work = self.solve(self.plan, self.fit)
            self.valued[: self.store.rows] = True
        self.spent += self.fit.cost(work)
        if self.audits_labels and not self.calibration.active and self.fit.finding:
            self.recover(WRONG, 0)

    def solve(self, plan: Plan, fit: Any) -> int:
        """A pass over every state. A fit that was just made again first gives V without optimism, to fade toward."""
        remade, work = fit.prepare(), 0
        plan.reserve(fit.columns())
        plan.stand_ins = fit.stand_ins()
        if plan.looped:
            if fit.anchored:  # The columns may now stand for other states, and a fresh start lets no error build up.
                plan.values[:] = 0.0
            work = self.iterate(plan, fit)
            if remade and plan is self.plan:
                fit.adapt(plan.values, plan.values)
            return work
        if remade and plan.fades:
            plain = self.new_plan(GREEDY)
            plain.caution, plain.distrust, plain.stand_ins = 0.0, 0.0, plan.stand_ins
            plain.reserve(fit.columns())
            work, plan.expected = self.backward_pass(plain, fit, 0, False), plain.values
        work += self.backward_pass(plan, fit, 0, False)
        if remade and plan.fades and plan is self.plan:
            fit.adapt(plan.values, plan.expected)
        return work

    def mend(self) -> None:
        finding, self.finding = self.finding, FINE
        self.recover(finding, self.found_at)

    def new_plan(self, view: int) -> Plan:
        raise NotImplementedError

    def note_stale_plan(self) -> None:
        raise NotImplementedError

    def review_hope(self) -> None:
        if self.scale.review(self.episodes, self.store, self.horizon, self.local):
            self.recover(OUTGROWN, 0)

    def recover(self, finding: int, pair: int) -> None:
        """Stop claiming what was refuted, and learn on without it."""
        raise NotImplementedError
