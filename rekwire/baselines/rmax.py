"""R-MAX (Brafman and Tennenholtz, 2002), in the form of Strehl, Li and Littman (2009)."""

from typing import Any

import numpy as np

from rekwire._core.basics import Floats, fraction, positive, whole
from rekwire._core.fields import Fields, Views, views
from rekwire._core.learner import GREEDY, KNOWN, Budgets, Learner
from rekwire._core.ledger import Ledger
from rekwire._core.native import jit
from rekwire._core.rows import Core
from rekwire._core.store import Transitions
from rekwire.agents import Rekwire
from rekwire.agents.agent import Binding
from rekwire.baselines.planner import Planner, exploiting, known_pairs
from rekwire.baselines.table_agent import Start, TableAgent
from rekwire.bounds import backup_samples
from rekwire.regressors import Tabular
from rekwire.regressors.tabular.fit import countable
from rekwire.spaces import State

DEFAULT_M = 20


class RMax(TableAgent):
    """Model each pair on its first ``m`` transitions, and until then value it at U. λ is a visit to such a pair.

    Args:
        m: The transitions that make a pair known; 20 unless ``epsilon`` is given.
        gamma: The discount. Without it, values are for each stage, and this is strict tabular ``Rekwire``. With a
            hand-set ``m``, that rations its planning on large tasks, and says so in ``result.events``.
        epsilon1: How closely value iteration solves the model; by default a hundredth of a reward.
        epsilon: In place of ``m``: take one large enough for the known pairs' values to be this accurate.
        delta: The chance that they are not.
        upper: With ``gamma``, an admissible U: a number or ``[state, action]``. By default V_max.
        features: A ``Grid``, for continuous observations.
        share_stages: Without ``gamma``, as for ``Rekwire``.
    """

    def __init__(
        self,
        m: int | None = None,
        gamma: float | None = None,
        epsilon1: float | None = None,
        *,
        epsilon: float | None = None,
        delta: float = 0.05,
        upper: Any = None,
        features: Any = None,
        share_stages: bool | None = None,
    ) -> None:
        super().__init__(gamma, upper, features)
        self.m, self.epsilon1, self.share_stages = whole("m", m), positive("epsilon1", epsilon1), share_stages
        self.epsilon, self.delta = positive("epsilon", epsilon), fraction("delta", delta)
        if m and epsilon:
            raise ValueError("pass m or epsilon, not both")
        if upper is not None and gamma is None:
            raise ValueError("upper needs gamma; for a finite horizon, declare value_range on the Task")
        if share_stages is not None and gamma is not None:
            raise ValueError("share_stages is for a finite horizon; with gamma there are no stages")

    def build(self, task: Binding, ledger: Ledger) -> Learner:
        start = Start(self, task)
        if self.gamma is None:
            if self.epsilon:
                strict = Rekwire.from_accuracy(task, self.epsilon, self.delta, self.features, self.share_stages)
            else:
                regressor = Tabular(m=self.m or DEFAULT_M)
                strict = Rekwire(regressor, self.features, share_stages=self.share_stages, optimism="cap", audit=False)
            return strict.build(task, ledger)
        m, epsilon1 = self.m or DEFAULT_M, self.epsilon1 or self.epsilon or 0.01 * start.unit
        ledger.claim("none", f"m={m} is a hand-set threshold")
        if self.epsilon:
            # An error of e in every backup is one of at most e / (1 − γ) in the values.
            noise, span = task.facts.reward_spread(), self.gamma * start.span * (not task.facts.deterministic)
            m = backup_samples(
                start.states, start.states * start.actions, self.epsilon * (1 - self.gamma), self.delta, noise, span
            )
            ledger.claim(*self.derived(task, f"m={m} keeps the model's values within epsilon={self.epsilon}"))
        ledger.settings |= {"m": m, "gamma": self.gamma, "epsilon1": epsilon1}
        return self.over(CountingModel(start, m, self.gamma, epsilon1), start, task)


class CountingModel(Core):
    """Discounted R-MAX."""

    store: Transitions
    planner: Planner
    m: int
    updates: int  # how many times the values have changed

    def __init__(self, start: Start, m: int, gamma: float, epsilon1: float) -> None:
        self.start, self.masks, self.m, self.epsilon1 = start, start.masks, countable(m), epsilon1
        self.store, self.planner = Transitions(1, start.actions), Planner(start, gamma, epsilon1)

    def admit(self, row: int, state: State) -> None:
        self.store.admit(row)
        self.planner.admit(row, self.start.values(state)[0])

    @jit
    def choose(self, stage: int, row: int) -> int:
        return self.planner.greedy(row)

    @jit
    def learn(self, stage: int, row: int, action: int, reward: float, successor: int) -> bool:
        count = self.store.count[self.store.pair(0, row, action)]
        if count < self.m:
            self.store.record(0, row, action, reward, successor, 1.0)
            if count + 1 == self.m:
                self.replan()
        return count < self.m

    @jit
    def remask(self, row: int) -> None:
        for action in range(self.store.actions):
            if self.store.pair(0, row, action):
                return self.replan()
        return None

    def replan(self) -> None:
        self.planner.plan(self.store, known_pairs(self.store, self.m))
        self.updates += 1

    _exploiting: Any = (None, None)

    def values(self, view: int, row: int, stages: range) -> Floats:
        q, store = self.planner.q[row], self.store
        if view == GREEDY:
            if self._exploiting[0] != (moment := (store.rows, store.count.sum(), self.masks.changes)):
                plan = exploiting(store, self.start, self.planner.gamma, self.epsilon1, known_pairs(store, 1e-9))
                self._exploiting = moment, plan
            q = self._exploiting[1].q[row]
        if view == KNOWN:
            q = np.where(store.count[store.pair_at[0, row]] >= self.m, q, np.nan)
        return q[None].repeat(len(stages), axis=0)

    def progress(self) -> Views:
        return views(self, "updates") | self.planner.views(self.store.rows)

    def state(self) -> dict[str, Any]:
        return {"transitions": self.store.state()} | self.progress()

    def restore(self, fields: Fields) -> None:
        self.store.restore(fields.group("transitions"))
        fields.fill(self.progress())

    def budgets(self) -> Budgets:
        total = float(self.m * self.start.states * self.start.actions)
        return np.array([total]), total
