"""What the episode loop needs of an algorithm.

An *agent* holds a user's settings. On meeting a task it builds a *learner*, which holds everything learned.
"""

from typing import Any

import numpy as np

from rekwire._core.basics import Floats
from rekwire._core.fields import Fields
from rekwire._core.native import Part, jit
from rekwire.spaces import State

# The views of a learner's action values.
OPTIMISTIC = 0  # what it explores by
GREEDY = 1  # its best estimates, without exploring; the policy is their argmax
KNOWN = 2  # its regressors' answers, with NaN for λ
UPPER = 3  # sound upper bounds on Q*
LOWER = 4  # sound lower bounds on the greedy policy's Q

type Budgets = tuple[Floats, float] | None
NO_BOUNDS = (
    "this agent has no sound bounds to certify; use Rekwire with Tabular, with Linear on a finite task, "
    "or with a regressor whose width rests on settings that you gave"
)


class Inspectable(Part):
    """What may be asked of an algorithm between episodes."""

    def prepare_bounds(self, delta: float) -> tuple[str, str]:
        """Make ``UPPER`` and ``LOWER`` hold with probability ``1 - delta``. Returns their guarantee and its reason."""
        raise ValueError(NO_BOUNDS)

    def steer(self, by_bounds: bool) -> None:
        """Explore so as to close the gap between the bounds, or go back to exploring as usual."""

    def declare(self, stationary: bool | None) -> None:
        """Take note of what the task at hand declares, which may differ from the one before it."""

    def expect_logged(self, steps: int) -> None:
        """Take note that so many steps are to come from a log, which it had no part in choosing."""

    def suspend(self) -> tuple[Any, ...]:
        """What it remembers of the episode in play, so that another may have a turn."""
        return ()

    def resume(self, memory: tuple[Any, ...]) -> None:
        """Go on with the episode that ``suspend`` described, or if that is empty, with one whose past is unknown."""

    def budgets(self) -> Budgets:
        """The most λ at each stage and in total, where the theory gives them."""
        return None

    def remaining(self) -> Floats | None:
        """For each stage, the λ still needed for every input seen so far to become known."""
        return None

    def wrong(self) -> Any:
        """For each stage, the known answers that their labels showed wrong, if it checks them."""
        return None

    def state(self) -> dict[str, Any]:
        """The fields of its checkpoint."""
        raise NotImplementedError

    def restore(self, fields: Fields) -> None:
        """Take up what ``state`` gave. It has learned nothing yet."""
        raise NotImplementedError


class Learner(Inspectable):
    """An algorithm at work. Stages count from 0, and actions from 0.

    The loop calls it from Python. To be called from the compiled loop, subclass ``CompiledLearner``.
    """

    interpreted = True

    def begin(self, seed: int) -> None:
        """Start an episode. Any randomness in it must derive from ``seed``."""

    def restrict(self, state: State, mask: Any) -> bool:
        """Take note of the actions that a state allows. Returns whether it has had another mask before."""
        raise NotImplementedError

    def choose(self, stage: int, state: State) -> int:
        """The action to explore with."""
        raise NotImplementedError

    def learn(self, stage: int, state: State, action: int, reward: float, successor: State, terminated: bool) -> bool:
        """Learn from a step, and return whether its action had been λ. That need not be the one chosen.

        A step that ends the episode without ``terminated`` met a time limit, which says nothing of the state.
        """
        raise NotImplementedError

    def values(self, view: int, state: State, stages: range) -> Floats:
        """Action values as ``[stage, action]``, in one of the views. Asking never changes what is learned.

        An action that has always been masked there is worth −∞, and is never known.
        """
        raise NotImplementedError


class CompiledLearner(Learner):
    """A learner whose ``choose`` and ``learn`` are ``@jit`` methods."""

    interpreted = False

    @jit
    def begin(self, seed: int) -> None:
        pass


def stage_budgets(budgets: Any, shared: bool) -> Budgets:
    """Each stage's budget with their total. Shared stages spend the same λ, so the largest bounds them all."""
    if budgets is None or any(budget is None or budget == np.inf for budget in budgets):
        return None
    each = np.array(budgets, dtype=float)
    return each, float(each.max() if shared else each.sum())
