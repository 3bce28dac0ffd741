"""KWIK learners made of other KWIK learners (Li, Littman and Walsh, 2008)."""

import copy
import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from rekwire._core.basics import Configured, finite_number, fraction, positive, whole
from rekwire.regressors.classic import RefutedError, agree
from rekwire.regressors.protocol import Regressor, require_regressor


class Union(Configured):
    """Learn a target that at least one of k ``members`` can learn exactly, from exact labels.

    It says λ if a member in play does, or if they disagree; then it passes the label on and drops those that
    were wrong. The budget is k − 1 plus the members' budgets.
    """

    def __init__(self, members: Iterable[Regressor]) -> None:
        self.members = [copy.deepcopy(member) for member in members]
        if not self.members:
            raise ValueError("a union needs at least one member")
        for member in self.members:
            require_regressor(member)
        self.active = list(range(len(self.members)))

    @property
    def budget(self) -> float | None:
        budgets = [getattr(member, "budget", None) for member in self.members]
        return None if None in budgets else self._disagreements() + sum(filter(None, budgets))

    def predict(self, x: Any) -> float | None:
        answers = self._answers(x)
        if len(answers) < len(self.active):
            return None
        return self._consensus(min(answers.values()), max(answers.values()))

    def update(self, x: Any, y: float) -> None:
        label, answers = finite_number("the label", y), self._answers(x)
        refuted = self._refuted(answers, label)
        survivors = []
        for member in self.active:
            try:
                if member not in answers:
                    self.members[member].update(x, label)
            except RefutedError:
                continue
            if member not in refuted:
                survivors.append(member)
        if not survivors:
            raise RefutedError(f"no member fits the label {label} at {x!r}: the truth is in none of their classes")
        self.active = survivors

    def _answers(self, x: Any) -> dict[int, float]:
        answers = {member: self.members[member].predict(x) for member in self.active}
        return {member: finite_number("an answer", answer) for member, answer in answers.items() if answer is not None}

    def _consensus(self, low: float, high: float) -> float | None:
        return low if agree(low, high) else None

    def _refuted(self, answers: dict[int, float], label: float) -> set[int]:
        return {member for member, answer in answers.items() if not agree(answer, label)}

    def _disagreements(self) -> int:
        return len(self.members) - 1


class NoisyUnion(Union):
    """The union for noisy labels, where one label refutes nobody.

    Holds if one member is accurate to ``epsilon / 4``, and the noise is ``noise``-sub-Gaussian; its δ adds to
    that member's. Two members that differ by more than ``epsilon`` fight a duel of squared errors. One that
    trails by 4σ² ln(2k/δ), or at all after 32σ² ln(2k/δ) / ε² rounds, is dropped. The budget is that many
    rounds for each pair, plus the members' budgets; ``docs/theory.md`` derives it.
    """

    def __init__(
        self, members: Iterable[Regressor], epsilon: float = 0.1, delta: float = 0.05, noise: float = 0.5
    ) -> None:
        super().__init__(members)
        self.epsilon, self.delta = positive("epsilon", epsilon), fraction("delta", delta)
        self.noise = positive("noise", noise)
        k = len(self.members)
        self.threshold = 4 * self.noise**2 * math.log(2 * k / self.delta)
        self.deficits, self.duels = np.zeros((k, k)), np.zeros((k, k), np.int64)
        self.duel_limit = math.ceil(8 * self.threshold / self.epsilon**2)

    def _consensus(self, low: float, high: float) -> float | None:
        return (low + high) / 2 if high - low <= self.epsilon else None

    def _refuted(self, answers: dict[int, float], label: float) -> set[int]:
        refuted = set()
        for a, b in itertools.permutations(answers, 2):
            if abs(answers[a] - answers[b]) > self.epsilon:
                self.deficits[a, b] += (answers[a] - label) ** 2 - (answers[b] - label) ** 2
                self.duels[a, b] += 1
                out_of_time = self.duels[a, b] >= self.duel_limit and self.deficits[a, b] >= 0
                if out_of_time or self.deficits[a, b] > self.threshold:
                    refuted.add(a)
        return refuted

    def _disagreements(self) -> int:
        return math.comb(len(self.members), 2) * self.duel_limit


class Partition(Configured):
    """One learner for each disjoint part of the inputs.

    Args:
        make: Builds a part's learner from its share of δ, which is ``delta / parts``.
        part: Maps an input to the name of its part.
        parts: How many parts there can be. The budget is that many times a learner's.
        delta: The chance that any part, ever, is wrong.
    """

    def __init__(
        self, make: Callable[[float], Any], part: Callable[[Any], Hashable], parts: int, delta: float = 0.05
    ) -> None:
        self.make, self.part = make, part
        self.parts, self.delta = whole("parts", parts), fraction("delta", delta)
        self.untrained = make(self.delta / self.parts)
        self.learners: dict[Hashable, Any] = {}

    @property
    def budget(self) -> float | None:
        each = getattr(self.untrained, "budget", None)
        return None if each is None else self.parts * each

    def predict(self, x: Any) -> Any:
        return self.learners.get(self.part(x), self.untrained).predict(x)

    def update(self, x: Any, y: Any) -> None:
        name = self.part(x)
        if name not in self.learners and len(self.learners) == self.parts:
            raise ValueError(f"part {name!r} is one more than parts={self.parts}; pass the true number")
        learner = self.learners[name] if name in self.learners else self.make(self.delta / self.parts)
        learner.update(x, y)
        self.learners[name] = learner
