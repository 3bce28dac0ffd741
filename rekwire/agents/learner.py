"""What the episode loop needs of an algorithm, and the record of what that algorithm may claim.

An *agent* holds a user's settings. On meeting a task it builds a *learner*, which holds everything learned.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Saved
from rekwire._core.native import Part, jit
from rekwire.spaces import State

# The views of a learner's action values.
OPTIMISTIC = 0  # what it explores by
GREEDY = 1  # its best estimates, without exploring; the policy is their argmax
KNOWN = 2  # its regressors' answers, with NaN for λ
UPPER = 3  # sound upper bounds on Q*
LOWER = 4  # sound lower bounds on the greedy policy's Q

Budgets = tuple[Floats, float] | None


@dataclass(frozen=True)
class Event(Saved):
    """Something that a user should hear of: a premise ``"refuted"``, a ``"limit"`` reached, or a ``"note"``."""

    episode: int
    kind: str
    message: str

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)


class Ledger(Part):
    """A learner's guarantee, its settings as it came to use them, and its events.

    Attributes:
        guarantee: ``"proved"``, ``"assumed"`` or ``"none"``.
        reason: Why, in a sentence.
        epsilons: The accuracy promised at each stage, or ``None``.
    """

    episode: int  # lifetime episodes completed
    steps: int
    trail: int  # a digest of those episodes' seeds

    def __init__(self) -> None:
        self.guarantee, self.reason = "none", ""
        self.settings: dict[str, Any] = {}
        self.epsilons: Floats | None = None
        self.events: list[Event] = []

    def claim(self, guarantee: str, reason: str) -> None:
        """State the guarantee, unless a premise has been refuted."""
        if not self.refutations:
            self.guarantee, self.reason = guarantee, reason

    def note(self, kind: str, message: str) -> None:
        """Record an event, unless it is a limit or note that is already there."""
        if kind == "refuted" or all(event.message != message for event in self.events):
            self.events.append(Event(self.episode, kind, message))

    def refute(self, finding: str, recovery: str) -> None:
        """Withdraw the guarantee, and say what the learner does about it."""
        self.claim("none", f"in episode {self.episode}, {finding}")
        self.note("refuted", f"{finding}; {recovery}")

    @property
    def refutations(self) -> int:
        return sum(event.kind == "refuted" for event in self.events)


class Inspectable(Part):
    """What may be asked of an algorithm between episodes. Each method is optional."""

    def prepare_bounds(self, delta: float) -> tuple[str, str]:
        """Make ``UPPER`` and ``LOWER`` hold with probability ``1 - delta``. Returns their guarantee and its reason."""
        raise ValueError(
            "this agent has no sound bounds to certify; use Rekwire with Tabular, Linear, "
            "or a Kernel whose settings are all given"
        )

    def steer(self, by_bounds: bool) -> None:
        """Explore so as to close the gap between the bounds, or go back to exploring as usual."""

    def budgets(self) -> Budgets:
        """The most λ at each stage and in total, where the theory gives them."""
        return None


class Learner(Inspectable):
    """An algorithm at work. Stages count from 0, and actions from 0.

    The loop calls it from Python. To be called from the compiled loop, subclass ``CompiledLearner``.
    """

    interpreted = True

    def begin(self, seed: int) -> None:
        """Start an episode. Any randomness in it must derive from ``seed``."""

    def choose(self, stage: int, state: State) -> int:
        """The action to explore with."""
        raise NotImplementedError

    def learn(self, stage: int, state: State, action: int, reward: float, successor: State, terminated: bool) -> bool:
        """Learn from a step, and return whether the action taken had been λ.

        A step that ends the episode without ``terminated`` met a time limit, which says nothing of the state.
        """
        raise NotImplementedError

    def values(self, view: int, state: State, stages: range) -> Floats:
        """Action values as ``[stage, action]``, in one of the views. Asking never changes what is learned."""
        raise NotImplementedError


class CompiledLearner(Learner):
    """A learner whose ``choose`` and ``learn`` are ``@jit`` methods."""

    interpreted = False

    @jit
    def begin(self, seed: int) -> None:
        pass


def stage_budgets(budgets: Any, shared: bool) -> Budgets:
    """Each stage's budget with their total. Shared stages spend the same λ, so the largest bounds them all."""
    if any(budget is None or budget == np.inf for budget in budgets):
        return None
    each = np.array(budgets, dtype=float)
    return each, float(each.max() if shared else each.sum())
