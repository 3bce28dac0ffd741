"""A user's own λ budget, and what is left to spend."""

from typing import Any, NamedTuple, Self

import numpy as np

from rekwire._core.basics import Floats, Ints, positive
from rekwire._core.learner import Learner


class Budget(NamedTuple):
    """In total, and for each stage if it was given so."""

    total: float | None = None
    stages: Floats | None = None

    @classmethod
    def of(cls, budget: Any, horizon: int) -> Self:
        if not np.ndim(budget):
            return cls(positive("budget", budget))
        if np.shape(budget) != (horizon,):
            raise ValueError(
                f"budget has shape {np.shape(budget)}; pass one number, or one for each of {horizon} stages"
            )
        stages = np.array([positive("a stage's budget", each) for each in np.asarray(budget).tolist()], dtype=float)
        return cls(float(stages.sum()), stages)


def stage_remaining(learner: Learner, unknowns: Ints) -> Floats | None:
    """For each stage, the λ still needed. Stages that share their labels share it as they have spent λ."""
    remaining = learner.remaining()
    if remaining is None or len(remaining) == len(unknowns):
        return remaining
    shares = unknowns if unknowns.any() else np.ones(len(unknowns))
    return remaining.sum() * shares / shares.sum()
