"""The basic KWIK learners of Li, Littman and Walsh (2008). Each states its ``budget``."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rekwire._core.basics import Configured, Floats, finite_number, fraction, positive, whole
from rekwire.regressors.confidence import hoeffding_samples
from rekwire.regressors.tabular import cell_key


class RefutedError(ValueError):
    """A label shows that the truth is outside the learner's class."""


class Memorization(Configured):
    """λ on a new input, then its stored label. Holds for exact labels; the budget is the number of ``inputs``."""

    def __init__(self, inputs: int | None = None) -> None:
        self.inputs = self.budget = whole("inputs", inputs)
        self.labels: dict[Any, float] = {}

    def predict(self, x: Any) -> float | None:
        return self.labels.get(cell_key(x))

    def update(self, x: Any, y: float) -> None:
        key, label = cell_key(x), finite_number("the label", y)
        if not agree(self.labels.setdefault(key, label), label):
            raise RefutedError(f"input {x!r} has labels {self.labels[key]} and {label}; for noisy ones use Tabular")


class Enumeration(Configured):
    """Keep the ``hypotheses`` that fit, and answer where they agree.

    Holds for exact labels if one of the functions is the truth. Each λ removes one, so the budget is one less
    than their number.
    """

    def __init__(self, hypotheses: Iterable[Callable[[Any], float]]) -> None:
        self.hypotheses = list(hypotheses)
        if not self.hypotheses or not all(map(callable, self.hypotheses)):
            raise ValueError("hypotheses must be one or more functions of the input")
        self.remaining = list(self.hypotheses)
        self.budget = len(self.hypotheses) - 1

    def predict(self, x: Any) -> float | None:
        answers = [finite_number("a hypothesis's value", hypothesis(x)) for hypothesis in self.remaining]
        return answers[0] if min(answers) == max(answers) else None

    def update(self, x: Any, y: float) -> None:
        label = finite_number("the label", y)
        errors = [abs(finite_number("a hypothesis's value", hypothesis(x)) - label) for hypothesis in self.remaining]
        if not agree(label + min(errors), label):
            raise RefutedError(f"no remaining hypothesis gives {label} at {x!r}: the truth is not among them")
        self.remaining = [kept for kept, error in zip(self.remaining, errors, strict=True) if error == min(errors)]


class Coin(Configured):
    """The mean of the first ⌈ln(2/δ) / (2ε²)⌉ labels in [0, 1], whatever the input. That is also the budget."""

    def __init__(self, epsilon: float = 0.1, delta: float = 0.05) -> None:
        self.epsilon, self.delta = positive("epsilon", epsilon), fraction("delta", delta)
        self.budget = hoeffding_samples(self.epsilon, self.delta)
        self.flips, self.heads = 0, 0.0

    def predict(self, x: Any = None) -> float | None:
        return self.heads / self.flips if self.flips == self.budget else None

    def update(self, x: Any, y: float) -> None:
        label = finite_number("the label", y)
        if not 0 <= label <= 1:
            raise ValueError(f"label {label} is outside [0, 1]; for other ranges use Tabular")
        if self.flips < self.budget:
            self.flips, self.heads = self.flips + 1, self.heads + label


class Dice(Configured):
    """The distribution of the first ``m`` outcomes of a die with ``sides`` sides, whatever the input.

    It predicts a vector, within ``epsilon`` in L1, so it is a model learner. The budget is ``m``, which follows
    from ``epsilon`` and ``delta`` unless it is given.
    """

    def __init__(self, sides: int, epsilon: float = 0.1, delta: float = 0.05, m: int | None = None) -> None:
        self.sides, self.m = whole("sides", sides), whole("m", m)
        self.epsilon, self.delta = positive("epsilon", epsilon), fraction("delta", delta)
        self.budget = self.m or dice_samples(self.sides, self.epsilon, self.delta)
        self.counts: dict[int, int] = {}
        self.rolls = 0

    def predict(self, x: Any = None) -> Floats | None:
        if self.rolls < self.budget:
            return None
        if self.sides == 1:
            return np.ones(1)
        return np.bincount(list(self.counts), list(self.counts.values()), self.sides) / self.rolls

    def update(self, x: Any, y: int) -> None:
        side = whole("the outcome", y, 0)
        if side >= self.sides:
            raise ValueError(f"outcome {side} is not one of this die's sides, 0 to {self.sides - 1}")
        if self.rolls < self.budget:
            self.rolls, self.counts[side] = self.rolls + 1, self.counts.get(side, 0) + 1


def dice_samples(sides: int, epsilon: float, delta: float) -> int:
    """Rolls needed for an L1 error of ``epsilon``: 2 (ln(2ⁿ − 2) − ln δ) / ε² (Weissman et al., 2003)."""
    if sides == 1:
        return 0
    log_subsets = sides * math.log(2) + math.log1p(-(2.0 ** (1 - sides)))
    return math.ceil(2 * (log_subsets - math.log(delta)) / epsilon**2)


def agree(a: float, b: float) -> bool:
    """Whether two exact labels are the same, up to float32's rounding."""
    return math.isclose(a, b, rel_tol=1e-6, abs_tol=1e-12)
