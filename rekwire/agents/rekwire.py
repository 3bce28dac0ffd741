"""REKWIRE, after Li and Littman (2010), with re-labelling. ``docs/algorithms.md`` has the pseudocode.

One regressor for each stage fits Q to the labels r + V(s′), where V is the next stage's. A known action is worth its
prediction and a λ is worth more, so acting greedily explores where the regressors say λ. As later stages learn, V
changes, and a backward pass labels the stored transitions again.
"""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, grown
from rekwire._core.fields import Fields, Views, named, views
from rekwire._core.learner import GREEDY, KNOWN, LOWER, NO_BOUNDS, OPTIMISTIC, UPPER, Budgets, stage_budgets
from rekwire._core.native import jit
from rekwire._core.random import Random
from rekwire._core.rows import ENDED, FIRST_ROW, Core
from rekwire._core.store import Transitions
from rekwire.agents.audit import FINDINGS, FINE, NOISY, RANDOM, STAGED, Premises
from rekwire.agents.guarantee import guarantee, stands
from rekwire.agents.optimism import Bonus, describe, make_optimism
from rekwire.agents.plan import Plan
from rekwire.agents.reach import Reach
from rekwire.regressors.alarm import ROUNDING, Alarm
from rekwire.regressors.attach import attach
from rekwire.regressors.calibration import Calibration
from rekwire.regressors.problem import Problem
from rekwire.spaces import State

GROWTH = 1.25  # Optimism grows, and any news is worth a pass, when the episodes have grown by this factor.
EPISODE_FADING = 4.0  # The most that optimism fades, summed over an episode.
NEGLIGIBLE = 0.1  # Bonuses that cannot add up to this share of a reward are no reason to delay one.
WRONG = 5  # a finding: the regressor's answers


class Relabelling(Core):
    """The algorithm."""

    store: Transitions
    fit: Any
    plan: Plan
    optimism: Any
    calibration: Calibration
    premises: Premises
    alarm: Alarm
    reach: Reach
    random: Random
    noises: Floats  # how sub-Gaussian each stage's labels are
    valued: Any  # for each row, whether its V is the regressors' own
    guide: Any  # [stage, row]: actions that take over while a certificate is sought
    horizon: int
    episodes: int
    steps: int
    asked: int  # the stage and row whose answers are at hand
    news: float  # what has been learned since the last pass, where a first label counts 1
    stale_after: float
    version: int  # how many times that has made the plan stale
    planned: int  # the version of the last pass
    grows_at: float
    spent: float  # the work done on passes, in steps
    limit: float
    online: bool  # these four are the fit's
    local: bool
    eager: bool
    frugal: bool
    searches: bool  # whether a pass need cover only what can be reached
    recalls: bool  # whether a known choice stands until the next pass
    audits_facts: bool
    audits_labels: bool
    corrects: bool  # whether it learns from known answers that were wrong
    claims: bool

    @jit
    def begin(self, seed: int) -> None:
        self.episodes += 1
        self.random.seed(seed)
        self.premises.begin(self.episodes)
        if self.episodes > self.grows_at:
            self.grows_at = GROWTH * self.episodes
            self.optimism.grow(self.episodes)
            if self.news > 0:
                self.news, self.version = 0.0, self.version + 1

    @jit
    def choose(self, stage: int, row: int) -> int:
        """Bring V up to date if that is due, and act greedily on the optimistic values."""
        plan, guided = self.plan, row < self.guide.shape[1]
        if guided:
            return self.guide[stage, row]
        fresh = self.reach.covers(self.version, stage, row) if self.searches else self.planned == self.version
        if not fresh and self.due(stage, row):
            self.replan(stage, row)
        self.asked = row * self.horizon + stage
        if fresh and self.recalls and plan.choices[stage, row]:
            return plan.recall(stage, row)
        self.ask(plan, self.fit, stage, row)
        action = plan.best(self.random.bits() % self.store.actions if plan.generalizes else 0)
        if self.local:
            plan.values[stage, row] = plan.state_value(stage, 0)
        if fresh and self.recalls and plan.answers.known[0, action]:
            plan.choices[stage, row] = action + 1
        return self.premises.probe(stage, row, action) if self.premises.probing else action

    @jit
    def learn(self, stage: int, row: int, action: int, reward: float, successor: int) -> bool:
        """Store the transition, and test the regressor's answer against it. Returns whether that was λ."""
        plan, answers = self.plan, self.plan.answers
        if self.asked != row * self.horizon + stage:
            self.ask(plan, self.fit, stage, row)
        centre, width, evidence = answers.centres[0, action], answers.widths[0, action], answers.evidence[0, action]
        unknown = not (answers.known[0, action] and self.calibration.allows())
        self.steps, self.asked = self.steps + 1, -1
        pair, finding, missed = self.store.pair(stage, row, action), FINE, False
        stored = unknown or not self.frugal or self.guide.shape[1] > 0
        if self.audits_facts and pair and self.premises.contradicts(pair, reward, successor):
            finding, stored = RANDOM, True
        if stored:
            finding = max(finding, self.keep(stage, row, action, reward, successor, evidence, width, unknown))
        if self.calibration.active:
            label = plan.prediction(stage, reward + self.state_value(stage + 1, successor))
            missed = abs(label - plan.prediction(stage, centre)) > plan.epsilons[stage] + self.label_slack
            self.calibration.judge(stage, width, plan.epsilons[stage], evidence, not unknown, missed)
        elif self.audits_labels and width < math.inf:
            residual = self.residual(stage, reward, successor, centre, width)
            if self.corrects:
                missed = abs(residual) > plan.epsilons[stage] + 3 * self.noises[stage]
            elif self.alarm.rings(0, residual, width + self.horizon * plan.toll, self.noises[stage]):
                finding, missed = finding or WRONG, True
        if missed and not stored:
            self.keep(stage, row, action, reward, successor, evidence, width, True)
        if finding != FINE:
            self.recover(finding, self.store.pair(stage, row, action))  # It may replace the fit, so it comes last.
        return unknown or not self.claims

    label_slack: float  # what declared noise adds to ε when an answer is judged

    @jit
    def backward_pass(self, plan: Plan, fit: Any, first: int, searched: bool) -> int:
        """Label and fit again, from the last stage back to ``first``. Returns how many states it valued."""
        work, steady = 0, False
        for stage in range(self.horizon - 1, first - 1, -1):
            fit.relabel(stage, plan.values)
            if stage == first:
                break
            if searched:
                self.reach.select(stage, plan.answers)
            else:
                fit.select(stage, plan.answers)
            if steady and plan.caps[stage] == plan.caps[stage + 1]:
                plan.repeat(stage)  # Two stages came out the same, so this one will too.
                work += plan.answers.size // 16
            else:
                fit.estimate(stage, plan.values, plan.answers)
                self.appraise(plan, stage)
                steady = plan.settle(stage) and searched and not self.reach.layered
                work += plan.answers.size
        return work

    @jit
    def appraise(self, plan: Plan, stage: int) -> None:
        """Turn the answers at hand into action values."""
        plan.classify(stage)
        if plan.kind == OPTIMISTIC:
            self.optimism.apply(plan.answers, stage, plan.action_floors[stage], plan.tops[stage], plan.caps[stage])
            plan.value_optimistically(stage)
        else:
            plan.value_otherwise(stage)

    @jit
    def ask(self, plan: Plan, fit: Any, stage: int, row: int) -> None:
        fit.ask(stage, row, plan.values, plan.answers)
        self.appraise(plan, stage)

    @jit
    def state_value(self, stage: int, row: int) -> float:
        """V as the regressors now give it."""
        if row == ENDED or stage == self.horizon:
            return 0.0
        self.ask(self.plan, self.fit, stage, row)
        return self.plan.state_value(stage, 0)

    @jit
    def keep(
        self, stage: int, row: int, action: int, reward: float, successor: int, evidence: float, width: float, new: bool
    ) -> int:
        """Store a transition and tell the fit. Returns what the audit of the task's facts finds."""
        store, plan = self.store, self.plan
        if self.eager and not self.valued[successor]:
            self.valued[successor] = True
            for later in range(1, self.horizon):
                plan.values[later, successor] = self.state_value(later, successor)
        outcome = store.record(stage, row, action, reward, successor, 1.0)
        pair = store.owner[outcome]
        if store.count[pair] == 1:
            store.novelty[pair] = 1 / (1 + evidence)
            self.untidy = store.pairs >= self.limit
        self.fit.add(stage, row, action, reward, successor, plan.values)
        if self.local and self.optimism.strict:  # Only a pair that becomes known changes V.
            self.ask(plan, self.fit, stage, row)
            self.news += new and plan.answers.known[0, action]
        elif new or not (plan.generalizes or plan.exact):
            self.news += 1 / max(1 + evidence, store.count[pair])
        elif plan.generalizes:
            self.news += 1e-9
        if self.news >= self.stale_after:
            self.news, self.version = 0.0, self.version + 1
        return self.premises.check(stage, pair, outcome, reward) if self.audits_facts else FINE

    @jit
    def residual(self, stage: int, reward: float, successor: int, centre: float, width: float) -> float:
        """The label less the centre. A successor's V may be as of the last pass or as of now: the nearer counts."""
        residual = reward + self.plan.values[stage + 1, successor] - centre if self.online else math.inf
        if abs(residual) > width and not (self.eager and self.valued[successor]):
            fresh = reward + self.state_value(stage + 1, successor) - centre
            return fresh if abs(fresh) < abs(residual) else residual
        return residual

    @jit
    def due(self, stage: int, row: int) -> bool:
        """Whether a pass is both useful and paid for. The clock plays no part."""
        if self.spent > self.steps + 10 * self.horizon or (stage > 0 and self.store.layers > 1):
            return False
        if self.searches:
            self.ask(self.plan, self.fit, stage, row)
            return (
                self.plan.state_value(stage, 0) < self.plan.caps[stage] + self.plan.lure
                or self.plan.answers.known[0, self.plan.best(0)]
            )
        return True

    def replan(self, stage: int, row: int) -> None:
        self.planned = self.version
        if self.searches:
            self.plan.answers.reserve(self.store.rows)
            self.reach.search(self.store, self.version, stage, row, self.horizon)
            if self.recalls:
                self.reach.forget(self.plan.choices)
            work = self.backward_pass(self.plan, self.fit, stage, True)
        else:
            work = self.solve(self.plan, self.fit)
            self.valued[: self.store.rows] = True
        self.spent += self.fit.cost(work)
        if self.audits_labels and not self.calibration.active and self.fit.finding:
            self.recover(WRONG, 0)

    def solve(self, plan: Plan, fit: Any) -> int:
        """A full pass. A fit that was just made again first gives V without optimism, for that to fade toward."""
        remade, work = fit.prepare(), 0
        for each in (plan, expected := self.new_plan(GREEDY) if remade and plan.fading else None):
            if each:
                each.widen(fit.columns())
                each.answers.reserve(max(fit.columns(), self.store.rows))
        if expected:
            expected.caution = 0.0
            work, plan.expected = self.backward_pass(expected, fit, 0, False), expected.values
        work += self.backward_pass(plan, fit, 0, False)
        if expected and plan is self.plan:
            fit.adapt(plan.values, expected.values)
        return work

    def __init__(self, regressor: Any, optimism: Any, problem: Problem, audit: bool) -> None:
        self.regressor, self.rule, self.problem, self.audit = regressor, optimism, problem, audit
        self.horizon, self.claims, self.asked, self.bounds_delta = problem.facts.horizon, True, -1, problem.delta
        self.audits_facts = audit
        self.calibration, self.alarm, self.random = (
            Calibration(problem.delta, self.horizon),
            Alarm(problem.delta),
            Random(),
        )
        self.guide, self.valued = np.zeros((0, 0), np.int32), np.ones(FIRST_ROW, bool)
        self.snapshots: tuple[Any, dict[int, Any]] = (None, {})
        problem.clear(FIRST_ROW)
        self.start()

    def start(self) -> None:
        """Put the regressor to work on the problem's store, as the facts now stand, and state the guarantee."""
        problem, ledger = self.problem, self.problem.ledger
        fit = attach(self.regressor, problem)
        if not (fit.grades or problem.strict):
            if self.rule is not None and not callable(self.rule):
                ledger.note("note", "graded optimism needs a regressor with estimate(x), so every λ is worth the cap")
            problem.strict = not callable(self.rule)
        if fit.has_width and not stands(problem, fit):
            problem.calibrated = True
        if problem.calibrated:
            self.calibration.start()
        if getattr(self, "store", None) is not problem.store:
            self.premises = Premises(problem.store, problem.facts, problem.delta, ledger.refutations)
        self.premises.expect(problem.facts)
        self.store, self.fit, self.reach = problem.store, fit, Reach(problem.store.rows)
        self.store.keeps_log |= fit.limit < math.inf
        self.online, self.local, self.eager, self.frugal = fit.online, fit.local, fit.eager, fit.frugal
        self.searches, self.stale_after, self.limit = fit.local and problem.shared, fit.stale_after, fit.limit
        self.audits_labels = self.audit and not fit.local and not fit.heuristic
        self.noises = np.maximum(problem.noises(), ROUNDING * problem.epsilons() + 1e-9 * problem.sizes())
        self.label_slack = 3 * problem.facts.reward_noise
        self.optimism, self.plan = make_optimism(self.rule, problem), self.new_plan(OPTIMISTIC)
        self.optimism.grow(max(self.episodes, 1))
        self.reserve(self.store.rows)
        self.declare(problem.facts.stationary)
        self.version, self.snapshots = self.version + 1, (None, {})
        ledger.epsilons = problem.epsilons() if fit.has_width or fit.answers_itself or not fit.heuristic else None
        ledger.settings |= {
            "share_stages": problem.shared,
            "optimism": "cap" if problem.strict else describe(self.rule),
        }
        if ledger.epsilons is not None:
            ledger.settings |= {"epsilon": float(ledger.epsilons[0]), "delta": problem.delta}
        ledger.claim(*guarantee(problem, fit))

    def restart(self) -> None:
        self.start()
        self.fit.rebuild()
        if not self.searches:
            self.replan(0, 0)

    def new_plan(self, view: int, problem: Problem | None = None) -> Plan:
        problem = problem or self.problem
        generalizes = problem.calibrated and not (self.online or problem.space.discrete)
        plan, facts = Plan(view, problem, self.calibration, generalizes), problem.facts
        plan.exact = self.online and facts.deterministic and not (facts.reward_noise or problem.calibrated)
        if generalizes and view == OPTIMISTIC:
            bonus = self.rule if isinstance(self.rule, Bonus) else Bonus()
            plan.fading = min(bonus.fading, EPISODE_FADING / self.horizon) + 1e-300
        return plan

    def declare(self, stationary: bool | None) -> None:
        problem = self.problem
        problem.weaken(stationary=stationary)
        self.premises.probe_if(self.audits_facts and problem.shared and stationary is None and problem.space.discrete)
        self.optimism.negligible = NEGLIGIBLE * self.optimism.unit / self.horizon * (stationary is None)
        self.recalls = self.searches and not (self.premises.probing or problem.calibrated)
        if problem.shared and stationary is False:
            problem.ledger.qualify("shared", "none", "its stages share their data, and the task is not stationary")

    def admit(self, row: int, state: State) -> None:
        if self.problem.design:
            self.problem.design.write(row, state)
        self.reserve(row + 1)
        self.fit.admit(row)
        for _, fit in (pair for pairs in self.snapshots[1].values() for pair in pairs):
            fit.admit(row)

    def reserve(self, rows: int) -> None:
        self.store.admit(rows - 1)
        if rows > len(self.valued):
            self.valued = grown(self.valued, rows)
        if self.searches:
            self.reach.admit(rows - 1)
            self.plan.choices = grown(self.plan.choices, rows, axis=1)
        if self.online:
            self.plan.widen(rows)
        self.untidy |= rows > 2 * self.limit and not self.problem.space.size

    def tidy(self) -> Ints:
        problem, keep, full = self.problem, int(0.75 * self.limit), self.store.pairs >= self.limit
        problem.store, rows = self.store.thinned(keep if full else self.store.pairs, not problem.space.size)
        if problem.design and not problem.space.size:
            problem.design.keep(rows)
        if full:  # Which transitions are kept now depends on later ones, which no width allows for.
            problem.ledger.note("limit", f"the store reached {self.limit:,.0f} inputs; old and crowded ones make room")
            problem.ledger.qualify("thinned", "none", "the store was thinned")
            problem.calibrated |= self.fit.has_width
        self.untidy = False
        self.restart()
        return rows

    def recover(self, finding: int, pair: int) -> None:
        """Stop claiming what was refuted, and learn on without it."""
        problem, store, refute = self.problem, self.store, self.problem.ledger.refute
        if finding == RANDOM and problem.shared and problem.facts.stationary is None:
            finding = STAGED  # What nobody declared is doubted first.
        if finding == WRONG:
            problem.calibrated, self.corrects = self.fit.has_width, True
            said = self.fit.finding or "labels fell outside the regressor's intervals, which refutes its premise"
            refute(said, "λ is calibrated from now on" if problem.calibrated else "it now also trains on such labels")
        elif finding == RANDOM:
            problem.weaken(deterministic=False)
            refute(FINDINGS[finding], "widened every interval to allow for chance")
        elif finding == NOISY:
            variance = store.reward_squares[pair] / store.count[pair] - (store.reward[pair] / store.count[pair]) ** 2
            problem.weaken(reward_noise=2 * math.sqrt(variance))
            refute(FINDINGS[finding], f"raised reward_noise to {problem.facts.reward_noise:.3g}")
        elif self.fit.merge:
            refute("states with the same features did not behave alike", "it claims nothing more, and still learns")
            self.audits_facts, self.claims = False, bool(self.fit.heuristic)
            return
        else:
            problem.shared &= finding != STAGED
            refute(FINDINGS[finding], "forgot all transitions" + ", and learns each stage apart" * (finding == STAGED))
            self.forget()
            return
        self.restart()

    def forget(self) -> None:
        self.problem.clear(self.store.rows)
        self.episodes, self.grows_at = 0, 0.0
        self.start()

    def snapshot(self, view: int) -> list[tuple[Plan, Any]]:
        """Plans of their own for ``view``, each with its fit, from all that is stored now."""
        if self.snapshots[0] != (moment := (self.steps, self.episodes, self.store.rows, self.bounds_delta)):
            self.snapshots = moment, {}
        plans = self.snapshots[1]
        if view not in plans:
            problem = self.problem.for_bounds(self.bounds_delta) if view in (UPPER, LOWER) else self.problem
            made: list[tuple[Plan, Any]] = []
            while not made or len(made) < made[0][1].variants * (view == GREEDY):
                plan, fit = self.new_plan(view, problem), self.fit.fork(problem, len(made))
                if view == LOWER:
                    plan.policy = self.greedy_actions()
                self.solve(plan, fit)
                made.append((plan, fit))
            plans[view] = made
        return plans[view]

    def greedy_actions(self) -> Any:
        plan = self.new_plan(GREEDY)
        plan.policy = np.zeros((self.horizon, self.store.rows, self.store.actions), bool)
        self.solve(plan, self.fit.fork(self.problem))
        return plan.policy

    def values(self, view: int, row: int, stages: range) -> Floats:
        plans, table = self.snapshot(OPTIMISTIC if view == KNOWN else view), np.zeros((len(stages), self.store.actions))
        for plan, fit in plans:
            self.fill(plan, fit, view == KNOWN, row, stages.start, table)
        return table / len(plans)

    @jit
    def fill(self, plan: Plan, fit: Any, claims: bool, row: int, first: int, table: Floats) -> None:
        for index in range(len(table)):
            self.ask(plan, fit, first + index, row)
            for action in range(table.shape[1]):
                value = plan.answers.values[0, action]
                if claims:
                    known = plan.answers.known[0, action] and self.claims and self.calibration.allows()
                    value = plan.prediction(first + index, plan.answers.centres[0, action]) if known else math.nan
                table[index, action] += min(value, plan.caps[first + index]) if plan.kind == OPTIMISTIC else value

    def prepare_bounds(self, delta: float) -> tuple[str, str]:
        problem = self.problem.for_bounds(delta)
        fit, self.bounds_delta = self.fit.fork(problem), delta
        if not fit.has_width or (fit.heuristic and not fit.online):
            raise ValueError(NO_BOUNDS)
        if "other task" in problem.ledger.caveats:
            problem.ledger.note("note", "forgot the transitions of the other task, to certify this one")
            del problem.ledger.caveats["other task"]
            self.forget()
        findings = [fit.finding for view in (UPPER, LOWER) for _, fit in self.snapshot(view)] * self.audits_labels
        if finding := next(filter(None, findings), None):
            return "none", finding
        problem.calibrated = False
        return problem.ledger.qualified(*guarantee(problem, fit))

    def steer(self, by_bounds: bool) -> None:
        rows = self.store.rows if by_bounds and self.problem.space.size else 0
        self.guide = np.zeros((self.horizon, rows), np.int32)
        for row in range(FIRST_ROW, rows):
            self.guide[:, row] = self.values(UPPER, row, range(self.horizon)).argmax(axis=1)

    def budgets(self) -> Budgets:
        if self.problem.ledger.refutations or self.problem.calibrated:
            return None
        return stage_budgets(self.fit.budgets(), self.problem.shared and not self.fit.answers_itself)

    def wrong(self) -> Any:
        return self.calibration.wrong.copy() if self.calibration.active else None

    def progress(self) -> Views:
        own = views(self, "news", "version", "planned", "grows_at", "spent") | views(
            self, "valued", first=self.store.rows
        )
        own |= named("plan", views(self.plan, "tops", "leasts")) | named("audit", self.premises.progress())
        own |= named("optimism", views(self.optimism, "episodes", "age", "doubt", "own_doubt"))
        own["choices"] = self.plan.choices[:, : self.store.rows]
        own |= named("alarm", views(self.alarm, "wealth", "labels"))
        return own | named("reach", views(self.reach, "versions", "firsts", "lasts", first=self.store.rows))

    def learned(self) -> Views:
        flags = views(self, "episodes", "steps", "audits_facts", "corrects", "claims", "untidy")
        return flags | named("calibration", self.calibration.views())

    def state(self) -> dict[str, Any]:
        progress = self.progress() | self.fit.progress() | self.fit.memories()
        progress |= {"values": self.plan.values, "expected": self.plan.expected}
        return self.problem.state() | self.learned() | {"progress": progress}

    def restore(self, fields: Fields) -> None:
        self.problem.restore(fields, self.store.rows)
        fields.fill(views(self, "audits_facts"))
        if fields.get("progress") is None:
            self.start()
            fields.fill(self.learned())
            self.restart()
            return
        self.start()
        fields.fill(self.learned())
        progress = fields.group("progress")
        progress.array("choices", (None, None), np.int64, self.store.actions + 1)
        progress.fill(self.progress())
        self.plan.values = progress.array("values", (self.horizon + 1, None))
        self.plan.expected = progress.array("expected", (None, None))
        self.fit.resume(progress, self.plan.values)
        self.plan.widen(self.fit.columns() if not self.online else self.store.rows)
        if len(self.plan.expected):
            self.plan.expected = progress.array("expected", (self.horizon + 1, None))
            self.plan.expected = grown(self.plan.expected, self.fit.columns(), axis=1)
