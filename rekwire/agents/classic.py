"""REKWIRE with known-only backups."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, grown
from rekwire._core.fields import Fields, Views, named, views
from rekwire._core.learner import GREEDY, KNOWN, Budgets
from rekwire._core.masks import ACTING
from rekwire._core.native import jit
from rekwire._core.rows import ENDED, FIRST_ROW, Core
from rekwire._core.store import Transitions
from rekwire.agents.audit import FINDINGS, RANDOM, Premises
from rekwire.agents.guarantee import guarantee
from rekwire.bounds import classic_unknowns
from rekwire.regressors.alarm import ROUNDING, Alarm
from rekwire.regressors.attach import attach
from rekwire.regressors.calibration import Calibration
from rekwire.regressors.problem import Problem
from rekwire.spaces import State

MAX_CACHED = 4_000_000  # answers, before states that no label refers to are dropped


class KnownOnly(Core):
    """The algorithm. A label never changes, so it is stored as the reward of a transition that ends.

    A known answer is kept as it was first given. A width may grow again, but the answer was right and stays so, and
    earlier stages have been trained on it.
    """

    store: Transitions
    fit: Any
    values_of_ending: Floats
    answers: Floats  # [row, stage, action], with NaN until known
    choices: Ints  # [row, stage]
    stamps: Ints  # the version of the stage's regressor that gave them
    versions: Ints
    caps: Floats
    floors: Floats
    epsilons: Floats
    horizon: int
    actions: int
    audited: bool
    tabulated: bool  # whether pairs recur, so that the audit can compare their outcomes
    premises: Premises
    alarm: Alarm
    tolerances: Floats
    noise: float

    @jit
    def choose(self, stage: int, row: int) -> int:
        """Act greedily, with λ worth the cap and preferred in a tie."""
        if self.stamps[row, stage] != self.versions[stage]:
            self.choices[row, stage], self.stamps[row, stage] = self.decide(stage, row), self.versions[stage]
        return self.choices[row, stage]

    @jit
    def decide(self, stage: int, row: int) -> int:
        answers = self.answers[row, stage]
        for action in range(self.actions):
            if answers[action] != answers[action] and self.masks.allows(row, action, ACTING):
                answers[action] = self.predict(stage, row, action)
                if answers[action] != answers[action]:
                    return action
        return self.masks.best(row, answers, ACTING)

    @jit
    def remask(self, row: int) -> None:
        self.stamps[row] = 0

    @jit
    def predict(self, stage: int, row: int, action: int) -> float:
        """The regressor's answer, with NaN for λ."""
        centre, width, _, _, _ = self.fit.answer(stage, row, action, self.values_of_ending)
        return min(max(centre, self.floors[stage]), self.caps[stage]) if width <= self.epsilons[stage] else math.nan

    @jit
    def learn(self, stage: int, row: int, action: int, reward: float, successor: int) -> bool:
        answer, label = self.answers[row, stage, action], reward
        if answer != answer and not (
            self.stamps[row, stage] == self.versions[stage] and self.choices[row, stage] == action
        ):
            answer = self.answers[row, stage, action] = self.predict(stage, row, action)
        unknown = answer != answer
        if (unknown or self.audited) and successor != ENDED and stage + 1 < self.horizon:
            label += self.answers[successor, stage + 1, self.choose(stage + 1, successor)]
            label = math.nan if self.masks.awaited(successor) else label
        if unknown and label == label:
            self.store.record(stage, row, action, label, ENDED, 1.0)
            self.fit.add(stage, row, action, label, ENDED, self.values_of_ending)
            self.versions[stage] += 1
        if self.audited:
            self.audit(stage, row, action, reward, successor, label - answer)
        return unknown

    @jit
    def audit(self, stage: int, row: int, action: int, reward: float, successor: int, error: float) -> None:
        store = self.premises.store
        if self.tabulated:
            pair = store.pair(stage, row, action)
            if pair == 0:
                store.record(stage, row, action, reward, successor, 1.0)
            elif self.premises.contradicts(pair, reward, successor):
                return self.recover(True)
        if error == error and self.alarm.rings(0, error, self.tolerances[stage], self.noise):
            self.recover(False)
        return None

    def __init__(self, regressor: Any, problem: Problem, audit: bool) -> None:
        self.regressor, self.problem, facts = regressor, problem, problem.facts
        self.horizon, self.actions, self.masks = facts.horizon, problem.space.actions, problem.masks
        self.caps, self.floors, self.values_of_ending = (
            facts.caps(),
            facts.action_floors(),
            np.zeros((facts.horizon + 1, 1)),
        )
        self.epsilons = problem.ledger.epsilons = problem.epsilons()
        problem.clear(FIRST_ROW)
        self.start()
        self.audited = audit and problem.ledger.guarantee != "none"
        self.tabulated = self.audited and problem.space.size is not None
        self.premises = Premises(
            Transitions(self.horizon if self.tabulated else 1, self.actions), facts, self.horizon, problem.delta
        )
        # A label is itself a prediction, which is within its own ε.
        self.alarm, self.tolerances = Alarm(problem.delta), self.epsilons + 2 * np.append(self.epsilons[1:], 0.0)
        self.noise = max(facts.reward_noise, ROUNDING * self.epsilons.max(), 1e-9 * problem.sizes().max())

    def start(self) -> None:
        problem, rows = self.problem, self.problem.store.rows
        self.store, self.fit = problem.store, attach(self.regressor, problem)
        if problem.calibrated:
            raise ValueError("Calibrated needs a label after every answer, which known-only backups drop; use Rekwire")
        self.store.keeps_log |= problem.design is not None and not problem.space.size
        self.answers, self.versions = np.full((rows, self.horizon, self.actions), np.nan), np.ones(self.horizon, int)
        self.choices, self.stamps = np.zeros((2, rows, self.horizon), np.int64)
        problem.ledger.settings |= {"epsilon": float(self.epsilons[0]), "delta": problem.delta}
        problem.ledger.claim(*guarantee(problem, self.fit))

    def admit(self, row: int, state: State) -> None:
        if self.problem.design:
            self.problem.design.write(row, state)
        self.reserve(row + 1)
        self.fit.admit(row)
        self.answers[row], self.stamps[row] = np.nan, 0
        self.untidy = bool(self.problem.design and not self.problem.space.size) and row > self.crowded_at

    @property
    def crowded_at(self) -> int:
        return 2 * self.store.pairs + MAX_CACHED // self.answers[0].size

    def reserve(self, rows: int) -> None:
        self.store.admit(rows - 1)
        if self.tabulated:
            self.premises.store.admit(rows - 1)
        if rows > len(self.stamps):
            self.choices, self.stamps = grown(self.choices, rows), grown(self.stamps, rows)
            self.answers = grown(self.answers, rows, np.nan)

    def tidy(self) -> Ints:
        assert self.problem.design is not None
        self.problem.store, rows = self.store.thinned(self.store.pairs, True)
        self.problem.design.keep(rows)
        self.masks.keep(rows)
        self.start()
        self.refit()
        self.untidy = False
        return rows

    def refit(self) -> None:
        self.fit.rebuild()
        self.fit.prepare()
        for stage in range(self.horizon):
            self.fit.relabel(stage, self.values_of_ending)

    def recover(self, random: bool) -> None:
        finding = FINDINGS[RANDOM] if random else "known answers were off by more than ε"
        self.problem.ledger.refute(finding, "forgot all, and now allows for noise in every label")
        self.problem.weaken(deterministic=False)
        self.problem.clear(self.store.rows)
        self.audited = False
        self.start()

    def values(self, view: int, row: int, stages: range) -> Floats:
        answers = self.answers[row, stages]
        for index, action in np.argwhere(np.isnan(answers)).tolist():
            answers[index, action] = self.predict(stages[index], row, action)
        unknown = math.nan if view == KNOWN else -math.inf if view == GREEDY else self.caps[stages, None]
        return np.where(np.isnan(answers), unknown, answers)

    def budgets(self) -> Budgets:
        budgets = self.fit.budgets()
        if self.problem.ledger.refutations or budgets is None or any(each in (None, math.inf) for each in budgets):
            return None
        each = classic_unknowns(budgets)
        return each, float(each.sum())

    def remaining(self) -> Floats | None:
        return self.fit.remaining(self.values_of_ending, Calibration(self.problem.delta))

    def learned(self) -> Views:
        return views(self, "audited", "untidy") | named("alarm", views(self.alarm, "wealth", "labels"))

    def state(self) -> dict[str, Any]:
        progress = views(self, "answers", first=self.store.rows) | self.fit.progress()
        return self.problem.state() | self.learned() | {"outcomes": self.premises.store.state(), "progress": progress}

    def restore(self, fields: Fields) -> None:
        self.problem.restore(fields, self.store.rows)
        self.start()
        fields.fill(self.learned())
        if self.tabulated:
            self.premises.store.restore(fields.group("outcomes"))
        if fields.get("progress") is None:
            self.refit()
        else:
            fields.group("progress").fill(views(self, "answers"))
            self.fit.resume(fields.group("progress"), self.values_of_ending)
