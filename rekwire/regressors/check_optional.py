"""The part of ``check_regressor`` that concerns the protocol's optional methods."""

import copy
import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats
from rekwire.regressors.batch import Data, Targets
from rekwire.regressors.protocol import ask, ask_estimate, ask_evidence

ROUNDS = 16  # exact labels for each input


def check_optional_methods(untrained: Any, pool: Floats, truths: Floats, epsilon: float) -> None:
    """Raises ``ValueError`` with the cause."""
    regressor, evidence = copy.deepcopy(untrained), []
    sound = getattr(regressor, "guarantee", None) not in ("none", "calibrated")
    for _ in range(ROUNDS + 1):
        if hasattr(regressor, "evidence"):
            evidence.append([ask_evidence(regressor, x.copy()) for x in pool])
        for x, truth in zip(pool, truths.tolist(), strict=True):
            if hasattr(regressor, "estimate"):
                _check_estimate(regressor, x, truth if sound else None, epsilon)
            regressor.update(x.copy(), truth)
    if evidence:
        if not hasattr(regressor, "estimate"):
            raise ValueError("it has evidence but no estimate, so an agent cannot use it; add estimate(x)")
        first, last = np.array(evidence[0]), np.array(evidence[-1])
        if (last[pool.any(axis=1)] <= first[pool.any(axis=1)]).any():
            raise ValueError(f"evidence did not rise with {ROUNDS} labels of an input; it must count the labels")
    if hasattr(untrained, "batch"):
        _check_batch(untrained, regressor, pool, truths, epsilon)


def _check_estimate(regressor: Any, x: Floats, truth: float | None, epsilon: float) -> None:
    (centre, width), answer = ask_estimate(regressor, x.copy()), ask(regressor, x.copy())
    rounding = 1e-6 * (epsilon + abs(centre))
    if abs(answer - centre) > min(width, epsilon) + rounding or (answer == answer and width == math.inf):
        raise ValueError(f"predict gave {answer:.4g} where estimate gave {centre:.4g} ± {width:.4g}; they must agree")
    if truth is not None and abs(centre - truth) > width + rounding:
        raise ValueError(
            f"it is too sure: on exact labels estimate gave {centre:.4g} ± {width:.4g}, and the truth is {truth:.4g}; "
            'widen it, or set guarantee = "none"'
        )


def _check_batch(untrained: Any, trained: Any, pool: Floats, truths: Floats, epsilon: float) -> None:
    """Two groups with the same inputs and labels must each give what ``trained`` does."""
    inputs, counts, labels = np.vstack([pool, pool]), np.full(2 * len(pool), ROUNDS + 1.0), np.tile(truths, 2)
    memory = untrained.pilot(inputs, labels) if hasattr(untrained, "pilot") else {}
    solver = untrained.batch(Data(inputs, np.arange(2).repeat(len(pool)), 2, counts, memory))
    weights = solver.solve(Targets(labels.copy()))
    solver.solve(Targets(np.zeros(len(labels))))
    answer, evidence = solver.probe(pool.copy())
    centres, widths = answer(weights)
    if {np.shape(each) for each in (centres, widths, evidence)} != {(len(pool), 2)}:
        raise ValueError("its solver must give centres, widths and evidence as [input, group]")
    if not ((widths >= 0).all() and (evidence >= 0).all()):
        raise ValueError("its solver gave a width or evidence that is negative or NaN")
    own = [ask_estimate(trained, x.copy())[0] if hasattr(trained, "estimate") else ask(trained, x.copy()) for x in pool]
    if not (abs(centres - np.array(own)[:, None]) <= epsilon)[np.isfinite(own)].all():
        raise ValueError(
            "batch and update give different fits of the same labels, or a later solve changed its weights"
        )
