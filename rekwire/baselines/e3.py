"""E³, "explicit explore or exploit" (Kearns and Singh, 2002), with a discount."""

from typing import Any

import numpy as np

from rekwire._core.basics import Floats, positive, whole
from rekwire._core.fields import Views, named
from rekwire._core.learner import OPTIMISTIC, Learner
from rekwire._core.ledger import Ledger
from rekwire._core.masks import ACTING
from rekwire._core.native import jit
from rekwire.agents.agent import Binding
from rekwire.baselines.planner import Planner, exploiting
from rekwire.baselines.rmax import DEFAULT_M, CountingModel
from rekwire.baselines.table_agent import Start, TableAgent
from rekwire.spaces import State


class E3(TableAgent):
    """Plan twice in the model of the known states: once for reward, and once to reach an unknown state.

    A state is known when every action that it allows has ``m`` transitions. It exploits if the discounted chance of
    reaching an unknown state is too small to be worth ``epsilon1``, and otherwise heads there. In an unknown state it
    takes the least-tried action, which is what it logs as λ. The arguments are as for ``RMax``.
    """

    def __init__(
        self, m: int = DEFAULT_M, gamma: float = 0.95, epsilon1: float | None = None, *, features: Any = None
    ) -> None:
        super().__init__(positive("gamma", gamma or 0), None, features)
        self.m, self.epsilon1 = whole("m", m), positive("epsilon1", epsilon1)

    def build(self, task: Binding, ledger: Ledger) -> Learner:
        start = Start(self, task)
        epsilon1 = self.epsilon1 or 0.01 * start.unit
        ledger.claim("none", f"m={self.m} is a hand-set threshold")
        ledger.settings |= {"m": self.m, "gamma": self.gamma, "epsilon1": epsilon1}
        return self.over(ExploreOrExploit(start, self.m, self.gamma or 0.0, epsilon1), start, task)


class ExploreOrExploit(CountingModel):
    """R-MAX's model, with ``planner`` for reward and ``escape`` for the chance of reaching an unknown state."""

    escape: Planner
    threshold: float

    def __init__(self, start: Start, m: int, gamma: float, epsilon1: float) -> None:
        super().__init__(start, m, gamma, epsilon1)
        self.escape = Planner(start, gamma, epsilon1 / 2, reward_weight=0.0)
        self.threshold = epsilon1 / (start.span or 1.0)

    def admit(self, row: int, state: State) -> None:
        self.store.admit(row)
        self.planner.admit(row, self.start.floor)
        self.escape.admit(row, 1.0)

    @jit
    def choose(self, stage: int, row: int) -> int:
        least, fewest = 0, self.m * 1.0
        for action in range(self.store.actions):
            count = self.store.count[self.store.pair(0, row, action)]
            if count < fewest and self.masks.allows(row, action, ACTING):
                least, fewest = action, count
        if fewest < self.m:
            return least
        action = self.escape.greedy(row)
        return action if self.escape.q[row, action] > self.threshold else self.planner.greedy(row)

    def replan(self) -> None:
        pairs, allowed = self.store.pair_at[0, : self.store.rows], self.masks.allowed(np.arange(self.store.rows))
        states = ((self.store.count[pairs] >= self.m) | ~allowed).all(axis=1)
        known = pairs[states[:, None] & allowed].astype(np.int64)
        if states.sum() != self.updates:
            self.planner = exploiting(self.store, self.start, self.planner.gamma, self.epsilon1, known)
            self.escape.plan(self.store, known)
            self.updates = int(states.sum())

    def progress(self) -> Views:
        return super().progress() | named("escape", self.escape.views(self.store.rows))

    def values(self, view: int, row: int, stages: range) -> Floats:
        if view != OPTIMISTIC:
            return super().values(view, row, stages)
        # It acts on no single table. These are the known model's values, plus what the unknown could add.
        q = self.planner.q[row] + self.start.span * self.escape.q[row]
        return np.minimum(q, self.start.caps[0])[None].repeat(len(stages), axis=0)
