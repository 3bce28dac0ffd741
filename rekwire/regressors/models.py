"""KWIK learners of an MDP's model, for ``KwikRMax``: dice behind a partition."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from rekwire._core.basics import Configured, Floats, whole
from rekwire.regressors.classic import Dice
from rekwire.regressors.combinators import Partition

type Pair = tuple[int, int]


class FlatModel(Configured):
    """A die for each state and action, with the mean of its rewards. With it, KWIK-R-MAX is R-MAX.

    Each die takes ``m`` rolls, or else as many as an L1 error of ``epsilon`` needs.
    """

    def __init__(
        self, states: int, actions: int, m: int | None = None, epsilon: float = 0.1, delta: float = 0.05
    ) -> None:
        self.states, self.actions = whole("states", states), whole("actions", actions)
        self.m, self.epsilon, self.delta = m, epsilon, delta
        self.dice = Partition(partial(Dice, self.states + 1, epsilon, m=m), tuple, self.states * self.actions, delta)
        self.rewards = np.zeros((self.states, self.actions))
        self.budget = self.dice.budget

    def predict(self, pair: Pair) -> tuple[float, Floats] | None:
        chances = self.dice.predict(pair)
        return None if chances is None else (self.rewards[pair] / self.dice.untrained.budget, chances)

    def update(self, pair: Pair, outcome: tuple[float, int]) -> None:
        if self.dice.predict(pair) is None:
            self.dice.update(pair, outcome[1])
            self.rewards[pair] += outcome[0]


class FactoredModel(Configured):
    """A die for each variable and each setting of its parents. With it, KWIK-R-MAX is factored R-MAX.

    Holds if the variables move independently given their parents, and episodes do not terminate.

    Args:
        sizes: How many values each variable takes. A state is their index, the first being the most significant.
        actions: The number of actions.
        parents: ``parents(variable, action)`` names the variables on which its next value depends.
        reward: ``reward(state, action)``, which is taken as known.
        m: Rolls for each die; by default as many as an L1 error of ``epsilon`` in the whole successor needs.
        shared_actions: Whether a variable moves alike under all actions that give it the same parents.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        actions: int,
        parents: Callable[[int, int], Sequence[int]],
        reward: Callable[[int, int], float],
        m: int | None = None,
        epsilon: float = 0.1,
        delta: float = 0.05,
        shared_actions: bool = False,
    ) -> None:
        self.sizes, self.actions = tuple(whole("a size", size) for size in sizes), whole("actions", actions)
        self.parents, self.reward, self.shared_actions = parents, reward, shared_actions
        self.m, self.epsilon, self.delta = m, epsilon, delta
        self.dice = [self._dice(variable) for variable in range(len(self.sizes))]
        self.budget = sum(dice.budget or 0 for dice in self.dice)

    def _dice(self, variable: int) -> Partition:
        scopes = [tuple(self.parents(variable, action)) for action in range(self.actions)]
        sizes, shared = self.sizes, self.shared_actions
        die = partial(Dice, sizes[variable], self.epsilon / len(sizes), m=self.m)
        parts = sum(math.prod(sizes[parent] for parent in scope) for scope in (set(scopes) if shared else scopes))
        return Partition(die, partial(_setting, scopes, shared), parts, self.delta / len(sizes))

    def predict(self, pair: Pair) -> tuple[float, Floats] | None:
        x, marginals = (np.unravel_index(pair[0], self.sizes), pair[1]), []
        for dice in self.dice:
            if (marginal := dice.predict(x)) is None:
                return None
            marginals.append(marginal)
        return self.reward(*pair), reduce(np.multiply.outer, marginals).ravel()

    def update(self, pair: Pair, outcome: tuple[float, int]) -> None:
        if outcome[1] >= math.prod(self.sizes):
            raise ValueError("an episode terminated, which a factored model cannot represent; use FlatModel")
        x = (np.unravel_index(pair[0], self.sizes), pair[1])
        for dice, value in zip(self.dice, np.unravel_index(outcome[1], self.sizes), strict=True):
            dice.update(x, int(value))


def _setting(scopes: list[tuple[int, ...]], shared: bool, x: tuple[Sequence[int], int]) -> tuple[object, ...]:
    """Which of a variable's dice is rolled: by the action, or its parents if ``shared``, and the parents' values."""
    values, action = x
    return scopes[action] if shared else action, *(values[parent] for parent in scopes[action])
