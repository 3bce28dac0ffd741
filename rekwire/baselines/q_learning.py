"""A table of action values, and ε-greedy Q-learning (Watkins and Dayan, 1992) as a control."""

from typing import Any

import numpy as np

from rekwire._core.basics import Floats, grown, positive
from rekwire._core.fields import Fields, Views, views
from rekwire._core.learner import GREEDY, KNOWN, Learner
from rekwire._core.ledger import Ledger
from rekwire._core.masks import ACTING, BACKUPS
from rekwire._core.native import jit
from rekwire._core.random import Random
from rekwire._core.rows import ENDED, FIRST_ROW, Core
from rekwire.agents.agent import Binding
from rekwire.baselines.table_agent import Start, TableAgent
from rekwire.spaces import State


class QTable(Core):
    """Q for each stage, or with a discount, one Q for all."""

    q: Floats  # [row, stage, action]
    tried: Any
    gamma: float
    staged: bool
    updates: int  # how many times the values have changed
    rows: int

    def __init__(self, start: Start, gamma: float | None) -> None:
        self.start, self.masks, self.gamma, self.staged = start, start.masks, gamma or 1.0, gamma is None
        self.q = np.zeros((FIRST_ROW, len(start.caps), start.actions))
        self.tried, self.rows = np.zeros(self.q.shape, bool), FIRST_ROW

    def admit(self, row: int, state: State) -> None:
        self.q, self.tried = grown(self.q, row + 1), grown(self.tried, row + 1)
        self.q[row], self.rows = self.start.values(state), max(self.rows, row + 1)

    def state(self) -> Views:
        return views(self, "q", "tried", "updates", first=self.rows)

    def restore(self, fields: Fields) -> None:
        fields.fill(self.state())

    @jit
    def layer(self, stage: int) -> int:
        return stage if self.staged else 0

    @jit
    def greedy(self, stage: int, row: int) -> int:
        return self.masks.best(row, self.q[row, self.layer(stage)], ACTING)

    @jit
    def target(self, stage: int, reward: float, successor: int) -> float:
        """r + γ max Q(s′, ·). An ending is worth 0; with a discount, a time limit bootstraps."""
        if successor == ENDED or (self.staged and stage + 1 == self.q.shape[1]):
            return reward
        onward = self.q[successor, self.layer(stage + 1)]
        return reward + self.gamma * onward[self.masks.best(successor, onward, BACKUPS)]

    def layers(self, stages: range) -> Any:
        return np.array(stages) * self.staged

    def values(self, view: int, row: int, stages: range) -> Floats:
        q, tried = self.q[row, self.layers(stages)], self.tried[row, self.layers(stages)]
        if view == KNOWN:
            return np.full_like(q, np.nan)
        return np.where(tried, q, -np.inf) if view == GREEDY else q


class QLearning(TableAgent):
    """Q-learning that explores at random. It claims to know nothing, and logs each first visit to a pair as λ.

    Args:
        exploration: The chance of a random action. Ties are broken at random too.
        step_size: The learning rate.
        gamma: The discount. Without it, there is a Q for each stage.
        initial: Where Q starts.
        features: A ``Grid``, for continuous observations.
    """

    def __init__(
        self,
        exploration: float = 0.1,
        step_size: float = 0.1,
        gamma: float | None = None,
        *,
        initial: float = 0.0,
        features: Any = None,
    ) -> None:
        super().__init__(gamma, initial, features)
        self.exploration = positive("exploration", exploration, zero=True)
        self.step_size = positive("step_size", step_size)
        self.initial = initial
        if max(self.exploration, self.step_size) > 1:
            raise ValueError(f"exploration={exploration} and step_size={step_size} must each be at most 1")

    def build(self, task: Binding, ledger: Ledger) -> Learner:
        start = Start(self, task)
        ledger.claim("none", "random exploration claims nothing")
        ledger.settings |= {"exploration": self.exploration, "step_size": self.step_size, "gamma": self.gamma}
        return self.over(EpsilonGreedy(start, self.gamma, self.exploration, self.step_size), start, task)


class EpsilonGreedy(QTable):
    """The algorithm, step by step."""

    random: Random
    exploration: float
    step_size: float

    def __init__(self, start: Start, gamma: float | None, exploration: float, step_size: float) -> None:
        super().__init__(start, gamma)
        self.random, self.exploration, self.step_size = Random(), exploration, step_size

    @jit
    def begin(self, seed: int) -> None:
        self.random.seed(seed)

    @jit
    def choose(self, stage: int, row: int) -> int:
        q = self.q[row, self.layer(stage)]
        best, explores = q[self.greedy(stage, row)], self.random.uniform() < self.exploration
        while True:
            action = self.random.bits() % len(q)
            if (explores or q[action] == best) and self.masks.allows(row, action, ACTING):
                return action

    @jit
    def learn(self, stage: int, row: int, action: int, reward: float, successor: int) -> bool:
        pair = (row, self.layer(stage), action)
        self.q[pair] += self.step_size * (self.target(stage, reward, successor) - self.q[pair])
        first, self.tried[pair] = not self.tried[pair], True
        self.updates += 1
        return first
