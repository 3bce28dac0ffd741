"""Delayed Q-learning (Strehl, Li, Wiewiora, Langford and Littman, 2006; Strehl, Li and Littman, 2009)."""

from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, fraction, grown, positive, whole
from rekwire._core.fields import Views, views
from rekwire._core.learner import KNOWN, Budgets, Learner
from rekwire._core.ledger import Ledger
from rekwire._core.native import jit
from rekwire.agents.agent import Binding
from rekwire.baselines.q_learning import QTable
from rekwire.baselines.table_agent import Start, TableAgent
from rekwire.bounds import delayed_q_m
from rekwire.spaces import State

DEFAULT_M = 5
COUNT, BEGAN, RESTING = range(3)


class DelayedQ(TableAgent):
    """Lower a pair's Q only when the mean of ``m`` fresh targets is at least 2ε₁ below it.

    It logs as λ each step whose pair has its ``learn`` flag set: one that counts toward an attempted update.

    Args:
        m: Targets in an attempted update; 5 unless ``epsilon`` is given.
        gamma: The discount. Without it, there is a Q for each stage.
        epsilon1: The bonus that a lowered Q keeps; by default a hundredth of a reward.
        epsilon: With ``gamma``, in place of ``m`` and ``epsilon1``: take the theory's, with ε₁ = ε(1 − γ)/3.
        delta: The theory's chance of failure.
        upper: An admissible U: a number or ``[state, action]``. By default V_max, or each stage's cap.
        features: A ``Grid``, for continuous observations.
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
    ) -> None:
        super().__init__(gamma, upper, features)
        self.m, self.epsilon1 = whole("m", m), positive("epsilon1", epsilon1)
        self.epsilon, self.delta = positive("epsilon", epsilon), fraction("delta", delta)
        if epsilon and (m or epsilon1 or gamma is None):
            raise ValueError(
                "epsilon sets m and epsilon1 by the discounted theory; pass it with gamma, and without them"
            )

    def build(self, task: Binding, ledger: Ledger) -> Learner:
        start = Start(self, task)
        m, epsilon1 = self.m or DEFAULT_M, self.epsilon1 or 0.01 * start.unit
        ledger.claim("none", f"m={m} is a hand-set threshold")
        if self.epsilon and self.gamma:
            if task.facts.reward_noise:
                raise ValueError("Delayed Q's theory needs bounded rewards, and this task's are noisy; pass m by hand")
            # The formula is for rewards in [0, 1], and needs only the range of the targets and of Q.
            epsilon1, scale = (self.epsilon * (1 - self.gamma) / 3, max(start.span * (1 - self.gamma), start.unit))
            m = delayed_q_m(start.states, start.actions, epsilon1 / scale, self.delta, self.gamma)
            ledger.claim(
                *self.derived(task, f"m={m} and epsilon1={epsilon1:.3g} are the theory's for epsilon={self.epsilon}")
            )
        ledger.settings |= {"m": m, "gamma": self.gamma, "epsilon1": epsilon1}
        return self.over(DelayedUpdates(start, self.gamma, m, epsilon1), start, task)


class DelayedUpdates(QTable):
    """The algorithm, step by step."""

    sums: Floats  # [row, stage, action]
    attempts: Ints  # [row, stage, action, (COUNT, BEGAN, RESTING)]; resting is "not learn"
    m: int
    epsilon1: float
    time: int
    last_change: int

    def __init__(self, start: Start, gamma: float | None, m: int, epsilon1: float) -> None:
        super().__init__(start, gamma)
        self.m, self.epsilon1 = m, epsilon1
        self.sums, self.attempts = np.zeros(self.q.shape), np.zeros((*self.q.shape, 3), np.int64)

    def admit(self, row: int, state: State) -> None:
        super().admit(row, state)
        self.sums, self.attempts = grown(self.sums, row + 1), grown(self.attempts, row + 1)

    @jit
    def choose(self, stage: int, row: int) -> int:
        return self.greedy(stage, row)

    @jit
    def learn(self, stage: int, row: int, action: int, reward: float, successor: int) -> bool:
        self.time += 1
        pair = (row, self.layer(stage), action)
        attempt = self.attempts[pair]
        if attempt[BEGAN] <= self.last_change:
            attempt[RESTING] = False
        if attempt[RESTING]:
            return False
        if attempt[COUNT] == 0:
            attempt[BEGAN] = self.time
        attempt[COUNT] += 1
        self.sums[pair] += self.target(stage, reward, successor)
        self.tried[pair] = True
        if attempt[COUNT] == self.m:
            if self.q[pair] - self.sums[pair] / self.m >= 2 * self.epsilon1:
                self.q[pair] = self.sums[pair] / self.m + self.epsilon1
                self.last_change = self.time
                self.updates += 1
            elif attempt[BEGAN] > self.last_change:
                attempt[RESTING] = True
            attempt[COUNT], self.sums[pair] = 0, 0.0
        return True

    def values(self, view: int, row: int, stages: range) -> Floats:
        values = super().values(view, row, stages)
        if view != KNOWN:
            return values
        attempts = self.attempts[row, self.layers(stages)]
        resting = (attempts[..., RESTING] == 1) & (attempts[..., BEGAN] > self.last_change)
        return np.where(resting, self.q[row, self.layers(stages)], np.nan)

    def state(self) -> Views:
        return super().state() | views(self, "sums", "attempts", "time", "last_change", first=self.rows)

    def budgets(self) -> Budgets:
        # Each change lowers a Q by ε₁ or more, and lets each pair finish its attempt and make one more.
        pairs = self.start.states * self.q[0].size
        total = self.m * pairs * (1 + 2 * pairs * self.start.span / self.epsilon1)
        return np.array([total]), total
