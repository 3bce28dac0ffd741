"""Answering questions between episodes, from plans of their own, so that asking never changes what is learned."""

import weakref
from typing import Any, NamedTuple

import numpy as np

from rekwire._core.basics import Floats
from rekwire._core.learner import GREEDY, KNOWN, LOWER, NO_BOUNDS, OPTIMISTIC, UPPER
from rekwire._core.rows import FIRST_ROW
from rekwire.agents.guarantee import guarantee
from rekwire.agents.plan import Plan


class Snapshot(NamedTuple):
    """A plan with its fit, from all that was stored at one moment."""

    plan: Plan
    fit: Any


class Snapshots:
    """Those of each view, made when first asked for."""

    def __init__(self, driver: Any) -> None:
        self.driver, self.delta = weakref.proxy(driver), driver.problem.delta
        self.moment: Any = None
        self.made: dict[int, list[Snapshot]] = {}

    def __getitem__(self, view: int) -> list[Snapshot]:
        """One, or for the greedy view one for each of the fit's variants: a false peak in one is rarely in all."""
        driver = self.driver
        if self.moment != (moment := (driver.steps, driver.store, driver.store.rows, driver.masks.changes, self.delta)):
            self.moment, self.made = moment, {}
        if view not in self.made:
            first = self._make(view, 0)
            self.made[view] = [
                first,
                *(self._make(view, each) for each in range(1, first.fit.variants * (view == GREEDY))),
            ]
        return self.made[view]

    def _make(self, view: int, variant: int) -> Snapshot:
        driver = self.driver
        problem = driver.problem.for_bounds(self.delta) if view in (UPPER, LOWER) else driver.problem
        plan = driver.new_plan(view, problem)
        if view == LOWER:
            greedy = driver.new_plan(GREEDY)
            greedy.policy = plan.policy = np.zeros((driver.horizon, driver.store.rows, driver.store.actions), bool)
            driver.solve(greedy, driver.fit.fork(driver.problem))
        driver.solve(plan, fit := driver.fit.fork(problem, variant))
        return Snapshot(plan, fit)

    def admit(self, row: int) -> None:
        if row >= FIRST_ROW:
            self.made = {}
        for snapshot in (each for made in self.made.values() for each in made):
            snapshot.fit.admit(row)

    def values(self, view: int, row: int, stages: range) -> Floats:
        made, table = self[OPTIMISTIC if view == KNOWN else view], np.zeros((len(stages), self.driver.store.actions))
        for snapshot in made:
            self.driver.add_values(*snapshot, view == KNOWN, row, stages.start, table)
        return table / len(made)

    def prepare_bounds(self, delta: float) -> tuple[str, str]:
        problem = self.driver.problem.for_bounds(delta)
        fit, self.delta = self.driver.fit.fork(problem), delta
        if not fit.has_width or (fit.heuristic and not fit.online):
            raise ValueError(NO_BOUNDS)
        findings = (self[view][0].fit.finding for view in (UPPER, LOWER) if self.driver.audits_labels)
        return ("none", finding) if (finding := next(filter(None, findings), "")) else guarantee(problem, fit)

    def guide(self, rows: int) -> Any:
        """The actions that are greedy in the upper bound, as ``[stage, row]``."""
        guide = np.zeros((self.driver.horizon, rows), np.int32)
        for row in range(FIRST_ROW, rows):
            guide[:, row] = self.driver.allowed_values(UPPER, row, range(len(guide))).argmax(axis=1)
        return guide
