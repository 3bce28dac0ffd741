"""Setting REKWIRE up on a problem, answering questions about it, and keeping it in checkpoints."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, grown
from rekwire._core.fields import Fields, Views, named, views
from rekwire._core.learner import GREEDY, OPTIMISTIC, Budgets, stage_budgets
from rekwire._core.native import jit
from rekwire._core.random import Random
from rekwire._core.rows import FIRST_ROW
from rekwire.agents.audit import Premises
from rekwire.agents.guarantee import guarantee, stands
from rekwire.agents.loops import Loops, dithered
from rekwire.agents.optimism import Bonus, describe, make_optimism
from rekwire.agents.plan import Plan
from rekwire.agents.reach import Reach
from rekwire.agents.rekwire import ADVANCE, Relabelling
from rekwire.agents.scale import Scale
from rekwire.agents.search import Search
from rekwire.agents.snapshots import Snapshots
from rekwire.regressors.alarm import ROUNDING, Alarm
from rekwire.regressors.attach import attach
from rekwire.regressors.calibration import NOISE_ALLOWANCE, Calibration
from rekwire.regressors.fit import Fit
from rekwire.regressors.problem import Problem
from rekwire.spaces import State

EPISODE_FADING = 4.0  # The most that optimism fades, summed over an episode.
NEGLIGIBLE = 0.1  # Where a reward may depend on its stage, bonuses that add up to less of one do not delay it.
ALIASED_BOLDNESS = 0.05  # the share of its optimism that a table keeps where observations hide state
HOPE = 5.0  # While it searches, any step may pay this many rewards,
SEARCH_BOLDNESS = 0.006  # and a fit that generalizes reaches for this share of that, or V would be the cap everywhere.


class Driver(Relabelling):
    """The algorithm at work. ``recovery.py`` adds what it does when things change."""

    def __init__(self, regressor: Any, optimism: Any, problem: Problem, audit: bool) -> None:
        self.regressor, self.rule, self.problem, self.audit = regressor, optimism, problem, audit
        self.horizon, self.claims, self.asked, self.audits_facts = problem.horizon, True, -1, audit
        self.calibration, self.alarm = Calibration(problem.delta, self.horizon), Alarm(problem.delta)
        self.guide, self.valued, self.random = np.zeros((0, 0), np.int32), np.ones(FIRST_ROW, bool), Random()
        self.snapshots, self.scale = Snapshots(self), Scale(problem.facts)
        self.loops, self.search = Loops(problem.space.actions), Search()
        self.masks = problem.masks
        problem.clear(FIRST_ROW)
        self.start()

    def start(self) -> None:
        """Put the regressor to work on the problem's store, as the facts now stand, and state the guarantee."""
        problem, ledger = self.problem, self.problem.ledger
        fit = self.attach()
        if not (fit.grades or problem.strict or callable(self.rule)):
            problem.strict = True
            if self.rule is not None:
                ledger.note("note", "graded optimism needs a regressor with estimate(x), so every λ is worth the cap")
        if fit.has_width and not (problem.calibrated or stands(problem, fit)):
            problem.calibrated = True
            fit = self.attach()  # It may choose another fit now, as it will after a load.
        if problem.calibrated:
            self.calibration.start()
        if getattr(self, "store", None) is not problem.store:
            self.premises = Premises(problem.store, problem.facts, self.horizon, problem.delta, ledger.refutations)
        self.premises.expect(problem.facts)
        self.store, self.fit, self.reach = problem.store, fit, Reach(problem.store.rows)
        self.store.keeps_log |= fit.limit < math.inf
        self.online, self.local, self.eager, self.frugal = fit.online, fit.local, fit.eager, fit.frugal
        self.searches = fit.local and problem.shared and problem.discount == 1
        self.textbook = fit.local and fit.frugal
        self.stale_after, self.limit = fit.stale_after, fit.limit
        self.audits_labels = self.audit and not fit.local and not fit.heuristic
        self.noises = np.maximum(problem.noises(), ROUNDING * problem.epsilons() + 1e-9 * problem.sizes())
        self.allowance = NOISE_ALLOWANCE * max(problem.facts.reward_noise, problem.label_noise)
        self.optimism, self.plan = make_optimism(self.rule, problem), self.new_plan(OPTIMISTIC)
        self.optimism.grow(max(self.episodes, 1))
        self.plan.exact = (
            fit.online and problem.facts.deterministic and not (problem.facts.reward_noise or problem.calibrated)
        )
        self.draws = self.plan.generalizes or (problem.space.size is None and problem.recurs and not problem.strict)
        self.reserve(self.store.rows)
        self.declare(problem.facts.stationary)
        self.version += 1
        promises = fit.has_width or fit.answers_itself or not fit.heuristic
        ledger.epsilons = problem.epsilons() * np.ones(self.horizon) if promises else None
        ledger.settings["gamma"] = problem.discount if problem.discount < 1 else None
        ledger.settings["share_stages"] = problem.shared
        ledger.settings["optimism"] = "cap" if problem.strict else describe(self.rule)
        ledger.settings |= {"epsilon": float(problem.epsilons()[0]), "delta": problem.delta} if promises else {}
        ledger.settings |= {"reward_range": list(problem.seen.reward_range)} if problem.seen else {}
        ledger.claim(*guarantee(problem, fit))

    def attach(self) -> Fit:
        """A fit, under the ranges that are declared or else seen."""
        problem = self.problem
        if self.scale.follows:
            problem.seen, problem.facts = self.scale.facts(problem.facts)
        problem.discount_by(None)
        if self.aliased or (problem.calibrated and problem.long):
            problem.look_ahead(short=self.aliased)
        return attach(self.regressor, problem)

    def restart(self) -> None:
        """The same, on a store that already holds transitions."""
        memory = self.fit.memory
        self.start()
        self.fit.memory = memory
        self.fit.rebuild()
        if not self.searches:
            self.replan(0, 0)

    def forget(self) -> None:
        self.problem.clear(self.store.rows)
        self.episodes, self.grows_at = 0, 0.0
        self.start()

    def new_plan(self, view: int, problem: Problem | None = None) -> Plan:
        problem = problem or self.problem
        generalizes = problem.calibrated and not (self.online or problem.recurs)
        plan = Plan(view, problem, self.calibration, generalizes)
        plan.fades = generalizes and view == OPTIMISTIC and not plan.looped
        plan.caution, plan.support = self.fit.caution * generalizes, self.fit.support
        plan.distrust = min(self.logged / max(self.steps, 1), 1.0)
        plan.fading = min(
            (self.rule if isinstance(self.rule, Bonus) else Bonus()).fading, EPISODE_FADING / self.horizon
        )
        if self.roams and problem.searching:
            plan.reach_for(HOPE * problem.reward_size(), 1.0 if self.online else SEARCH_BOLDNESS)
        elif self.roams:
            plan.deep, plan.boldness = False, self.fit.boldness
        elif self.aliased and self.local:
            plan.boldness = ALIASED_BOLDNESS
        return plan

    @property
    def roams(self) -> bool:
        """Whether there are too many states to get to know them all, so that it searches only until it finds."""
        problem = self.problem
        return problem.calibrated and problem.discount < 1 and not (problem.space.size or problem.strict)

    def declare(self, stationary: bool | None) -> None:
        problem = self.problem
        problem.weaken(stationary=stationary)
        self.premises.probe_if(self.audits_facts and problem.shared and stationary is None and problem.recurs)
        self.optimism.negligible = NEGLIGIBLE * self.optimism.unit / self.horizon * (stationary is None)
        self.recalls = self.searches and not (self.premises.probing or problem.calibrated or self.aliased)
        if problem.shared and stationary is False:
            problem.ledger.qualify("shared", "none", "its stages share their data, and the task is not stationary")

    def note_stale_plan(self) -> None:
        self.textbook = False
        if not self.logged:
            self.problem.ledger.note("limit", "planning is rationed from here on, so its optimistic values may lag")

    def expect_logged(self, steps: int) -> None:
        self.logged += steps
        if self.local and self.problem.space.size and not self.problem.calibrated:
            self.spent = self.steps + steps + ADVANCE * self.horizon  # A table needs no pass until it has read them.

    def suspend(self) -> tuple[Any, ...]:
        return self.scale.whole, self.scale.falling, self.scale.rising, self.premises.aliasing.previous

    def resume(self, memory: tuple[Any, ...]) -> None:
        scale = self.scale
        scale.whole, scale.falling, scale.rising, self.premises.aliasing.previous = memory or (False, 0.0, 0.0, 0)

    def admit(self, row: int, state: State) -> None:
        if self.problem.design:
            self.problem.design.write(row, state)
        self.reserve(row + 1)
        self.fit.admit(row)
        self.snapshots.admit(row)

    def reserve(self, rows: int) -> None:
        self.store.admit(rows - 1)
        if rows > len(self.valued):
            self.valued = grown(self.valued, rows)
        if self.searches and rows > len(self.plan.choices):
            self.plan.choices = grown(self.plan.choices, rows)
            self.reach.admit(len(self.plan.choices) - 1)
        if self.aliased:
            self.loops.reserve(rows)
        if self.online:
            self.plan.widen(rows)
        if rows > 2 * self.limit and not self.problem.space.size:
            self.untidy = True

    def values(self, view: int, row: int, stages: range) -> Floats:
        return self.snapshots.values(view, row, stages)

    @jit
    def add_values(self, plan: Plan, fit: Any, claims: bool, row: int, first: int, table: Floats) -> None:
        """Add a state's action values, or with ``claims`` its predictions, from stage ``first`` on."""
        for index in range(len(table)):
            stage = self.fitted(first + index)
            self.ask(plan, fit, stage, row, True)
            for action in range(table.shape[1]):
                value = plan.answers.values[0, action]
                if claims:
                    known = plan.answers.known[0, action] and self.claims and plan.calibration.allows()
                    value = plan.prediction(stage, plan.answers.centres[0, action]) if known else math.nan
                elif plan.kind == GREEDY and self.aliased and self.loops.common():
                    value = dithered(value, first + index, action, plan.discount)
                elif plan.kind == OPTIMISTIC:
                    value = min(value, plan.caps[stage])
                table[index, action] += value

    def prepare_bounds(self, delta: float) -> tuple[str, str]:
        ledger = self.problem.ledger
        if self.plan.looped:
            raise ValueError(f"certificates are for H-step returns, and this agent discounts by {self.plan.discount}")
        claim = self.snapshots.prepare_bounds(delta)
        if ledger.caveats.pop("other task", None):
            ledger.note("note", "forgot the transitions of the other task, to certify this one")
            self.forget()
        return ledger.qualified(*claim)

    def steer(self, by_bounds: bool) -> None:
        self.guide = self.snapshots.guide(self.store.rows if by_bounds and self.problem.space.size else 0)

    def budgets(self) -> Budgets:
        if self.problem.ledger.refutations or self.problem.calibrated:
            return None
        return stage_budgets(self.fit.budgets(), self.problem.shared and not self.fit.answers_itself)

    def remaining(self) -> Floats | None:
        return self.fit.remaining(self.plan.values, self.calibration) if self.claims else None

    def wrong(self) -> Any:
        return self.calibration.wrong.copy() if self.calibration.active else None

    def learned(self) -> Views:
        """What a checkpoint must hold beyond the data."""
        flags = views(
            self, "episodes", "steps", "logged", "new_starts", "audits_facts", "corrects", "aliased", "claims", "untidy"
        )
        found = named("loops", views(self.loops, "steps", "returns")) | named("search", self.search.views())
        return flags | found | named("calibration", self.calibration.views())

    def progress(self) -> Views:
        """What it could do without, but not bit for bit."""
        rows = self.store.rows
        own = views(self, "news", "version", "planned", "grows_at", "spent", "valued", first=rows)
        own |= named("plan", views(self.plan, "tops", "haste")) | named("audit", self.premises.progress())
        own |= named("optimism", views(self.optimism, "episodes", "age", "doubt", "own_doubt"))
        own |= named("alarm", views(self.alarm, "wealth", "labels"))
        if self.searches:
            own |= named("reach", views(self.reach, "versions", "firsts", "lasts", first=rows))
        return own | {"choices": self.plan.choices[:rows]}

    def state(self) -> dict[str, Any]:
        progress = self.progress() | self.fit.progress() | self.fit.memories()
        progress |= {"values": self.plan.values[:, : self.fit.columns()], "expected": self.plan.expected}
        scale = self.scale.views() if self.scale.follows else None
        return self.problem.state() | self.learned() | {"scale": scale, "progress": progress}

    def restore(self, fields: Fields) -> None:
        self.problem.restore(fields, self.store.rows)
        fields.fill(views(self, "audits_facts", "aliased"))
        if fields.get("scale") is not None:
            fields.group("scale").fill(self.scale.views())
        self.start()
        fields.fill(self.learned())
        if fields.get("progress") is None:
            return self.restart()
        progress, plan = fields.group("progress"), self.plan
        progress.array("choices", (None, None), np.int64, self.store.actions + 1)
        self.premises.tries = self.premises.tries[:, :0].copy()  # It may have probed under an earlier declaration.
        self.premises.probe_if(progress.array("audit_tries", (None, None), np.int64).shape[1] > 0)
        progress.fill(self.progress())
        plan.values = progress.array("values", (len(plan.caps), self.store.rows if self.online else None))
        self.fit.resume(progress, plan.values)
        plan.widen(self.fit.columns())
        if progress.array("expected", (None, None)).size:
            plan.expected = grown(progress.array("expected", (self.horizon + 1, None)), self.fit.columns(), axis=1)
        return None
