"""REKWIRE with known-only backups."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, grown
from rekwire._core.native import jit
from rekwire.agents.banks import make_bank
from rekwire.agents.learner import GREEDY, KNOWN, Budgets, Learner, Ledger
from rekwire.agents.premises import FINDINGS, RANDOM, Premises
from rekwire.agents.rekwire import RegressorAgent
from rekwire.agents.rows import ENDED, FIRST_ROW, Core, over_rows
from rekwire.agents.setup import Setup
from rekwire.agents.store import Transitions
from rekwire.bounds import classic_unknowns
from rekwire.envs.task import Task
from rekwire.regressors import Tabular
from rekwire.regressors.alarm import Alarm
from rekwire.regressors.ellipsoid import ROUNDING
from rekwire.spaces import State


class ClassicRekwire(RegressorAgent):
    """Train a stage on r + q only where its action was λ and the next stage's action is known. Drop the rest.

    The λ taken at a stage are at most the budgets of that stage and all later ones (Theorem 1). The rule is right
    for deterministic transitions. On random ones it is biased, since likely successors become known first, and
    more data do not help: ``Rekwire`` has no such bias. The arguments are as for ``Rekwire``.
    """

    def __init__(self, regressor: Any = None, features: Any = None, *, audit: bool = True) -> None:
        super().__init__(regressor, features, audit)

    def build(self, task: Task, ledger: Ledger) -> Learner:
        setup = self.setup(task, ledger, shared=False, graded=False)
        return over_rows(
            KnownOnly(setup), task.space, merge=setup.features if type(setup.regressor) is Tabular else None
        )


class KnownOnly(Core):
    """A regressor for each stage. A state's choice changes only with its stage's regressor, so it is cached."""

    bank: Any
    choices: Ints  # [row, stage]
    answers: Floats  # for those choices, with NaN for λ
    stamps: Ints  # the version of the stage's regressor that gave them
    versions: Ints
    caps: Floats
    floors: Floats
    horizon: int
    actions: int
    audited: bool
    tabulated: bool  # whether pairs recur, so that the audit can compare their outcomes
    premises: Premises
    alarm: Alarm
    tolerances: Floats
    noise: float

    def __init__(self, setup: Setup) -> None:
        self.setup, facts = setup, setup.facts
        self.horizon = facts.horizon
        self.actions = setup.space.actions
        self.caps = facts.caps()
        self.floors = facts.floors()
        self.bank, self.versions = make_bank(setup), np.ones(facts.horizon, np.int64)
        self.choices, self.stamps = (np.zeros((FIRST_ROW, facts.horizon), np.int64) for _ in range(2))
        self.answers = np.zeros((FIRST_ROW, facts.horizon))
        epsilons = setup.ledger.epsilons = setup.epsilons()
        if facts.deterministic:
            setup.ledger.claim(*self.bank.guarantee)
        else:
            setup.ledger.claim("none", "known-only backups are biased on random transitions")
        self.audited = setup.audit and setup.ledger.guarantee != "none"
        self.tabulated = self.audited and setup.space.size is not None
        self.premises = Premises(Transitions(facts.horizon if self.tabulated else 1, self.actions), facts, setup.delta)
        # A label is itself a prediction, of a regressor that has since moved within its own ε.
        self.alarm, self.tolerances = Alarm(setup.delta), epsilons + 2 * np.append(epsilons[1:], 0.0)
        self.noise = max(facts.reward_noise, ROUNDING * epsilons.max(), 1e-9 * setup.sizes().max())

    def admit(self, row: int, state: State) -> None:
        self.bank.admit(row, state)
        if self.tabulated:
            self.premises.store.admit(row)
        if row >= len(self.stamps):
            self.choices, self.answers = grown(self.choices, row + 1), grown(self.answers, row + 1)
            self.stamps = grown(self.stamps, row + 1)
        self.stamps[row] = 0

    def holds(self, row: int) -> bool:
        return self.bank.keeps_rows

    @jit
    def choose(self, stage: int, row: int) -> int:
        """Act greedily, with λ worth the cap and preferred in a tie."""
        if self.stamps[row, stage] != self.versions[stage]:
            self.choices[row, stage], self.answers[row, stage] = self.decide(stage, row)
            self.stamps[row, stage] = self.versions[stage]
        return self.choices[row, stage]

    @jit
    def decide(self, stage: int, row: int) -> tuple[int, float]:
        for action in range(self.actions):
            if not self.bank.known(stage, row, action):
                return action, math.nan
        choice, most = 0, -math.inf
        for action in range(self.actions):
            answer = self.bank.centre(stage, row, action)
            if answer > most:
                choice, most = action, answer
        return choice, min(max(most, self.floors[stage]), self.caps[stage])

    @jit
    def learn(self, stage: int, row: int, action: int, reward: float, successor: int) -> bool:
        answer, label = self.answers[row, stage], reward
        unknown = answer != answer
        if (unknown or self.audited) and successor != ENDED and stage + 1 < self.horizon:
            self.choose(stage + 1, successor)
            label += self.answers[successor, stage + 1]
        if unknown and label == label:
            self.bank.update(stage, row, action, label)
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

    def recover(self, random: bool) -> None:
        finding = FINDINGS[RANDOM] if random else "known answers were off by more than ε"
        self.setup.ledger.refute(finding, "forgot all, and now allows for noise in every label")
        self.setup.weaken(deterministic=False)
        self.bank.restart(self.setup)
        self.audited = False
        self.versions += 1

    def values(self, view: int, row: int, stages: range) -> Floats:
        answers = np.full((len(stages), self.actions), np.nan)
        for index, action in np.ndindex(answers.shape):
            if self.bank.known(stages[index], row, action):
                answers[index, action] = self.bank.centre(stages[index], row, action)
        answers = answers.clip(self.floors[stages, None], self.caps[stages, None])
        unknown = math.nan if view == KNOWN else -math.inf if view == GREEDY else self.caps[stages, None]
        return np.where(np.isnan(answers), unknown, answers)

    def budgets(self) -> Budgets:
        budgets = self.bank.budgets()
        if self.setup.ledger.refutations or any(budget is None or budget == math.inf for budget in budgets):
            return None
        each = classic_unknowns(budgets)
        return each, float(each.sum())
