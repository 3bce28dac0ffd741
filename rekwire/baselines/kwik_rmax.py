"""KWIK-R-MAX (Li, Littman, Walsh and Strehl, 2011): R-MAX over any KWIK learner of the model."""

import copy
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, TooLargeError, finite_number, finite_vector, positive
from rekwire._core.fields import Fields
from rekwire._core.learner import Budgets, Learner
from rekwire._core.ledger import Ledger
from rekwire._core.rows import ENDED, FIRST_ROW
from rekwire._core.store import Transitions
from rekwire.agents.agent import Binding
from rekwire.baselines.rmax import CountingModel
from rekwire.baselines.table_agent import Start, TableAgent
from rekwire.regressors.protocol import require_regressor

MAX_PAIRS = 200_000


class KwikRMax(TableAgent):
    """Plan as R-MAX does, with every pair that ``model`` does not know worth U. λ is a visit to such a pair.

    Args:
        model: Has ``predict((state, action))``, giving ``None`` or ``(reward, probabilities)``, and
            ``update((state, action), (reward, successor))``. States are numbered from 0; an ending is one more
            successor, numbered last. See ``FlatModel`` and ``FactoredModel``. It is copied.
        gamma, epsilon1, upper: As for ``RMax``.
    """

    def __init__(self, model: Any, gamma: float = 0.95, epsilon1: float | None = None, *, upper: Any = None) -> None:
        super().__init__(positive("gamma", gamma or 0), upper, None)
        require_regressor(model)
        self.model, self.epsilon1 = model, positive("epsilon1", epsilon1)

    @property
    def regressor(self) -> Any:
        """The model, which is what ``rekwire.load`` takes back under this name."""
        return self.model

    def build(self, task: Binding, ledger: Ledger) -> Learner:
        start = Start(self, task)
        if start.states * start.actions > MAX_PAIRS:
            raise TooLargeError(f"KwikRMax plans over all pairs, and takes at most {MAX_PAIRS:,}; use RMax or Rekwire")
        epsilon1 = self.epsilon1 or 0.01 * start.unit
        ledger.claim("none", "the model learner's accuracy is its own affair")
        ledger.settings |= {"model": type(self.model).__name__, "gamma": self.gamma, "epsilon1": epsilon1}
        return PredictedModel(start, self.model, self.gamma or 0.0, epsilon1)


class PredictedModel(Learner):
    """Copies each answer of the model into R-MAX's, as one transition spread over the successors."""

    def __init__(self, start: Start, model: Any, gamma: float, epsilon1: float) -> None:
        self.core, self.model, self.states = (
            CountingModel(start, 1, gamma, epsilon1),
            copy.deepcopy(model),
            start.states,
        )
        for state in range(start.states):
            self.core.admit(FIRST_ROW + state, state)
        self.unknown = np.ones((start.states, start.actions), bool)
        self.given: list[Any] = []
        self.copy_answers()

    def restrict(self, state: int, mask: Any) -> bool:
        return self.core.restrict(FIRST_ROW + state, mask)

    def choose(self, stage: int, state: int) -> int:
        return self.core.choose(stage, FIRST_ROW + state)

    def learn(self, stage: int, state: int, action: int, reward: float, successor: int, terminated: bool) -> bool:
        if not self.unknown[state, action]:
            return False
        pair = (int(state), int(action))
        # Pairs are looked at again only when one that was visited becomes known, so this one may be known by now.
        unknown = self.model.predict(pair) is None
        if unknown:
            self.teach(*pair, float(reward), self.states if terminated else int(successor))
        if self.model.predict(pair) is not None:
            self.copy_answers()
        return unknown

    def teach(self, state: int, action: int, reward: float, successor: int) -> None:
        self.model.update((state, action), (reward, successor))
        self.given.append((state, action, reward, successor))

    def state(self) -> dict[str, Any]:
        given = np.reshape(self.given, (-1, 4))
        return self.core.state() | self.core.masks.state() | {"unknown": self.unknown, "given": given}

    def restore(self, fields: Fields) -> None:
        self.core.store = Transitions(1, self.core.store.actions, self.core.store.rows)
        self.core.restore(fields)
        self.core.masks.restore(fields, self.core.store.rows)
        fields.fill({"unknown": self.unknown})
        for state, action, reward, successor in fields.array("given", (None, 4)).tolist():
            self.teach(int(state), int(action), reward, int(successor))

    def copy_answers(self) -> None:
        store, rows = self.core.store, np.append(FIRST_ROW + np.arange(self.states), ENDED)
        for state, action in np.argwhere(self.unknown).tolist():
            if (answer := self.model.predict((state, action))) is not None:
                reward = finite_number("the model's reward", answer[0])
                chances = finite_vector("the model's probabilities", answer[1])
                if len(chances) - self.states not in (0, 1) or chances.min() < 0 or abs(chances.sum() - 1) > 1e-6:
                    raise ValueError(
                        f"the model's answer for {(state, action)} is no distribution over {self.states} states"
                    )
                store.spread(FIRST_ROW + state, action, reward, rows, chances)
                self.unknown[state, action] = False
        self.core.replan()

    def values(self, view: int, state: int, stages: range) -> Floats:
        return self.core.allowed_values(view, FIRST_ROW + state, stages)

    def budgets(self) -> Budgets:
        budget = getattr(self.model, "budget", None)
        return None if budget is None else (np.array([float(budget)]), float(budget))
