"""What an action is worth where its regressor says λ. Known actions never come here."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rekwire._core.basics import Configured, Floats, one_of, positive
from rekwire._core.native import Part, jit
from rekwire._core.store import Transitions
from rekwire.regressors.fit import Answers
from rekwire.regressors.problem import Problem

PAIRS_PER_STAGE = 50  # In a finite task with more, each pair has less of every episode, so t counts for less.


class Bonus(Configured):
    """Graded optimism: the regressor's estimate, plus a bonus that shrinks with its evidence.

    With evidence n, labels of deviation σ, room g below the best value in sight, and t episodes played, it adds

        (scatter + growth · (t/n)^¼) σ/√n  +  g (1 − n/N)₊²  +  min(g, one reward) · doubt · ln t / n,

    where N = 1 + patience · t^¼. With no evidence an action is worth the cap. Once it has tried more than 50 H pairs
    of a finite task, t is scaled down in proportion. It is a heuristic, and affects only how the agent acts.

    Args:
        scatter: For the outcomes seen.
        growth: How that grows with time, so that an unlucky start is tried again.
        patience: For a first few labels that were unlucky.
        doubt: For outcomes not yet seen. It is rationed over the pairs, and greater where they are random.
        fading: Where states do not recur, the share of optimism lost at each step, so that the nearest λ comes first.
    """

    def __init__(
        self,
        scatter: float = 0.25,
        growth: float = 0.1,
        patience: float = 0.25,
        doubt: float = 1.0,
        fading: float = 0.01,
    ) -> None:
        self.scatter, self.growth = positive("scatter", scatter, zero=True), positive("growth", growth, zero=True)
        self.patience, self.doubt = positive("patience", patience, zero=True), positive("doubt", doubt, zero=True)
        self.fading = positive("fading", fading, zero=True)


class Unknown(NamedTuple):
    """What an optimism rule is given: the actions that are λ at one stage. It returns an array of their values.

    Attributes:
        centre, width, evidence: The regressor's, one entry for each action. Without evidence, a centre means nothing.
        deviation: Of one label about its mean.
        floor, cap: The least and the most that an action can be worth. The values returned are clipped to these.
    """

    centre: Floats
    width: Floats
    evidence: Floats
    deviation: Floats
    floor: float
    cap: float
    stage: int
    episodes: int


type Rule = Callable[[Unknown], Any]


class Optimism(Part):
    """A ``Bonus`` at work, or with ``strict``, the cap for every λ."""

    store: Transitions
    strict: bool
    scatter: float
    growth: float
    patience: float
    caution: float  # the bonus's ``doubt``
    unit: float  # the size of a reward
    negligible: float
    crowd: float  # the pairs beyond which t is scaled down
    episodes: int
    age: float  # the fourth root of t
    doubt: float  # the weight, in labels, given to outcomes not yet seen
    own_doubt: float  # and more of it, as far as a pair's evidence is its own labels

    def __init__(self, bonus: Bonus, problem: Problem) -> None:
        self.store, self.crowd = problem.store, PAIRS_PER_STAGE * problem.horizon if problem.space.size else math.inf
        self.strict, self.unit = problem.strict, max(problem.reward_size(), problem.facts.reward_noise)
        self.scatter, self.growth, self.patience, self.caution = (
            bonus.scatter,
            bonus.growth,
            bonus.patience,
            bonus.doubt,
        )

    @jit
    def grow(self, episodes: int) -> None:
        store = self.store
        time = max(episodes * min(self.crowd / max(store.pairs, 1), 1.0), 1.0)
        self.episodes, self.age = episodes, math.sqrt(math.sqrt(time))
        randomness, weight = 1 - (store.pairs + 1) / (store.outcomes + 1), self.caution * math.log(time)
        self.doubt, self.own_doubt = weight / max(store.pairs, 1), weight * 0.6 * randomness**3

    @jit
    def apply(self, answers: Answers, stage: int, floor: float, top: float, cap: float, boldness: float) -> None:
        """Write the value of each λ. ``top`` is the most that any label could now be."""
        known = answers.known
        for index in range(answers.size):
            for action in range(known.shape[1]):
                if not known[index, action]:
                    evidence, mean = answers.evidence[index, action], max(answers.means[index, action], floor)
                    if self.strict or evidence <= 0:
                        answers.values[index, action] = cap
                    else:
                        own = self.store.count[self.store.pair(stage, answers.rows[index], action)]
                        bonus = self.bonus(evidence, own, answers.deviations[index, action], boldness * (top - mean))
                        answers.values[index, action] = mean + max(bonus - self.negligible, 0.0)

    @jit
    def bonus(self, evidence: float, own: float, deviation: float, room: float) -> float:
        root = math.sqrt(1 / max(evidence, 0.25))
        seen = (self.scatter + self.growth * self.age * math.sqrt(root)) * deviation * root
        room, thin = max(room - seen, 0.0), max(1 - evidence / (1 + self.patience * self.age), 0.0)
        doubt = self.doubt + self.own_doubt * min(own * root * root, 1.0) ** 2
        return seen + room * thin * thin + min(room, self.unit) * min(doubt * root * root, 1.0)


class OwnOptimism(Optimism):
    """A user's rule."""

    rule: Any

    def apply(self, answers: Answers, stage: int, floor: float, top: float, cap: float, boldness: float) -> None:
        unknown = ~answers.known[: answers.size]
        if not unknown.any():
            return
        arrays = (answers.means, answers.widths, answers.evidence, answers.deviations)
        given = Unknown._make([*(array[: answers.size][unknown] for array in arrays), floor, cap, stage, self.episodes])
        values = np.asarray(self.rule(given), dtype=float)
        if values.shape not in ((), given.centre.shape) or np.isnan(values).any():
            raise ValueError(f"the optimism rule returned {values!r}; return one number for each entry of centre")
        answers.values[: answers.size][unknown] = values


def checked(optimism: Any) -> Any:
    """What was passed as ``optimism=``."""
    if isinstance(optimism, type):
        raise TypeError(f"pass an instance, {optimism.__name__}(), not the class")
    if optimism is None or isinstance(optimism, Bonus) or callable(optimism):
        return optimism
    return one_of("optimism", optimism, ("graded", "cap"))


def describe(optimism: Any) -> str:
    """Its name in a result's settings."""
    if isinstance(optimism, Bonus):
        return "graded" if optimism.settings() == Bonus().settings() else repr(optimism)
    return getattr(optimism, "__name__", type(optimism).__name__) if callable(optimism) else optimism or "graded"


def make_optimism(optimism: Any, problem: Problem) -> Optimism:
    bonus = optimism if isinstance(optimism, Bonus) else Bonus()
    if not callable(optimism):
        return Optimism(bonus, problem)
    own = OwnOptimism(bonus, problem)
    own.rule = optimism
    return own
