"""``check_regressor``: the KWIK protocol as a test for anyone's class."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, one_of
from rekwire.regressors.check_optional import check_optional_methods
from rekwire.regressors.protocol import DEFAULT_DELTA, DEFAULT_EPSILON, ask, require_regressor

LABELS = ("exact", "bernoulli", "additive")


class ProtocolError(AssertionError):
    """A regressor failed a check."""


@dataclass(frozen=True)
class Trial:
    """The outcome of the adversary's runs with one kind of label."""

    labels: str
    runs: int
    wrong_runs: int
    worst_error: float
    most_unknowns: int


def check_regressor(
    regressor: Any,
    *,
    inputs: Any = None,
    target: Callable[[Floats], float] | None = None,
    labels: Iterable[str] | None = None,
    epsilon: float | None = None,
    runs: int = 6,
    patience: int = 200_000,
    seed: int = 0,
) -> list[Trial]:
    """Check an untrained regressor, which is left as it is. Raises ``ProtocolError`` with the cause.

    It checks the form of answers, that predicting learns nothing, that a reused input buffer does no harm, and
    that copies are independent. Then an adversary asks about every input again and again, labelling only after
    λ, and the check counts wrong answers against the regressor's ``delta`` and λ against its ``budget``.

    Where it has them, it also checks that ``estimate`` agrees with ``predict`` and its intervals hold the truth, that
    ``evidence`` counts labels, and that ``batch`` gives the fit that ``update`` does.

    Args:
        regressor: Anything with ``predict`` and ``update``. Its attributes ``epsilon``, ``delta``, ``noise``,
            ``norm_bound``, ``label_range`` and ``budget`` are used where it has them.
        inputs: The inputs to choose from, one a row. By default four unit vectors in the plane.
        target: The truth. By default a random linear function with values in [0, 1].
        labels: Some of "exact", "bernoulli" and "additive". By default those that its ``noise`` or
            ``label_range`` admit; a class with neither, and no ``delta``, gets exact labels.
        epsilon: The accuracy to hold it to, in place of its own.
        runs: Runs for each kind of label.
        patience: Without a budget, the λ after which it counts as never answering.
        seed: For targets and noise.
    """
    try:
        require_regressor(regressor)
    except TypeError as error:
        raise ProtocolError(str(error)) from error
    angles = np.linspace(0.0, np.pi / 2, min(4, getattr(regressor, "cells", None) or 4))
    pool = np.column_stack([np.cos(angles), np.sin(angles)]) if inputs is None else np.array(inputs, float, ndmin=2)
    game = _Game(regressor, pool, target, epsilon, np.random.default_rng(seed))
    kinds = game.admitted_labels() if labels is None else [one_of("labels", kind, LABELS) for kind in labels]
    game.check_manners()
    try:
        check_optional_methods(regressor, pool, game.truths(), game.epsilon)
    except ValueError as error:
        raise ProtocolError(str(error)) from error
    return [game.trial(kind, runs, patience) for kind in kinds]


class _Game:
    def __init__(self, regressor: Any, pool: Floats, target: Any, epsilon: float | None, rng: Any) -> None:
        self.regressor, self.pool, self.target, self.rng = regressor, pool, target, rng
        self.epsilon = epsilon or getattr(regressor, "epsilon", None) or DEFAULT_EPSILON
        self.calibrates = getattr(regressor, "guarantee", None) == "calibrated"  # It needs every label.
        self.noise = getattr(regressor, "noise", None)
        self.low, self.high = map(float, getattr(regressor, "label_range", None) or (0, 1))

    def admitted_labels(self) -> list[str]:
        if getattr(self.regressor, "guarantee", None) in ("none", "calibrated"):
            return ["exact"]
        if self.noise is None:
            # A setting that exists but is unset takes a default that covers labels in [0, 1]. A δ speaks of chance.
            stated = any(hasattr(self.regressor, name) for name in ("noise", "label_range", "delta"))
            return list(LABELS) if stated else ["exact"]
        return ["exact"] + ["bernoulli"] * (2 * self.noise >= self.high - self.low) + ["additive"] * (self.noise > 0)

    def truths(self) -> Floats:
        if self.target:
            return np.array([self.target(x) for x in self.pool], dtype=float)
        direction = self.rng.dirichlet(np.full(self.pool.shape[1], 0.5)) ** 0.5
        values = self.pool @ direction / max(np.linalg.norm(self.pool, axis=1).max(), 1e-300)
        norm_bound = getattr(self.regressor, "norm_bound", None) or math.inf
        if kernel := getattr(self.regressor, "kernel", None):
            norm_bound /= math.sqrt(values @ np.linalg.pinv(kernel(self.pool), hermitian=True) @ values)
        elif hasattr(self.regressor, "kernel"):
            norm_bound /= 2
        return self.low + min(self.high - self.low, norm_bound) * self.rng.uniform(0.6, 1) * values

    def label(self, truth: float, kind: str) -> float:
        if kind == "bernoulli":
            return self.high if self.rng.uniform(self.low, self.high) < truth else self.low
        if kind == "additive" and self.noise:
            return truth + self.noise * self.rng.normal()
        if kind == "additive":
            return truth + min(truth - self.low, self.high - truth) * self.rng.uniform(-1, 1)
        return truth

    def answers(self, regressor: Any) -> Floats:
        try:
            return np.array([ask(regressor, x.copy()) for x in self.pool])
        except ValueError as error:
            raise ProtocolError(str(error)) from error

    def check_manners(self) -> None:
        truths, untrained = self.truths(), self.answers(copy.deepcopy(self.regressor))
        plain, asked, reusing = (copy.deepcopy(self.regressor) for _ in range(3))
        buffer = np.zeros(self.pool.shape[1])
        order = self.rng.integers(len(self.pool), size=4096)

        def train(regressor: Any, feed: Callable[[Floats], Floats], asks: bool) -> list[Floats]:
            seen = []
            for count, index in enumerate(order, 1):
                if asks:
                    regressor.predict(self.pool[index].copy())
                regressor.update(feed(self.pool[index]), float(truths[index]))
                if count & (count - 1) == 0:
                    seen.append(self.answers(regressor if asks else copy.deepcopy(regressor)))
                    if count >= 32 and not np.isnan(seen[-1]).any():
                        break
            return seen

        def through_buffer(x: Floats) -> Floats:
            buffer[:] = x
            return buffer

        history = train(plain, np.copy, False)
        if not _same(untrained, self.answers(copy.deepcopy(self.regressor))):
            raise ProtocolError("copies are not independent: training one changed another; keep state on self")
        if not _same(history, train(asked, np.copy, True)):
            raise ProtocolError("predict changed later answers; it must learn nothing, and draw no random numbers")
        if not _same(history, train(reusing, through_buffer, False)):
            raise ProtocolError("answers changed when the caller reused its input buffer; store a copy of x")

    def play(self, kind: str, patience: int, round_robin: bool) -> tuple[float, int]:
        """One run, which ends when every input is known. Returns the worst error and the λ count."""
        regressor, truths = copy.deepcopy(self.regressor), self.truths()
        worst, unknowns, known_in_a_row, index = 0.0, 0, 0, 0
        while known_in_a_row < len(self.pool):
            answer = ask(regressor, self.pool[index].copy())
            if answer == answer and self.calibrates:
                regressor.update(self.pool[index].copy(), self.label(float(truths[index]), kind))
            if answer == answer:
                worst, known_in_a_row = max(worst, abs(answer - truths[index])), known_in_a_row + 1
            else:
                unknowns, known_in_a_row = unknowns + 1, 0
                regressor.update(self.pool[index].copy(), self.label(float(truths[index]), kind))
                if unknowns > patience:
                    raise ProtocolError(f"it still answers λ after {patience:,} {kind} labels; it may never answer")
            # One adversary spreads its inputs; the other stays on one until it is known, then moves off it.
            if round_robin or known_in_a_row:
                index = (index + 1) % len(self.pool)
        budget = getattr(regressor, "budget", None)
        if budget is not None and unknowns > budget:
            raise ProtocolError(f"it answered λ {unknowns:,} times with {kind} labels, over its budget of {budget:,}")
        return worst, unknowns

    def trial(self, kind: str, runs: int, patience: int) -> Trial:
        from scipy.stats import binom

        errors, unknowns = zip(*(self.play(kind, patience, run % 2 == 0) for run in range(runs)), strict=True)
        wrong = sum(error > self.epsilon * (1 + 1e-9) for error in errors)
        delta = getattr(self.regressor, "delta", None) or DEFAULT_DELTA
        # Exact labels leave nothing to chance. With noise, a sound regressor fails here once in a thousand.
        if wrong > (0 if kind == "exact" else binom.isf(1e-3, runs, delta)):
            raise ProtocolError(
                f"it is too sure: in {wrong} of {runs} runs with {kind} labels an answer was off by more than "
                f"epsilon={self.epsilon}, at worst by {max(errors):.3g}"
            )
        return Trial(kind, runs, int(wrong), float(max(errors)), max(unknowns))


def _same(first: Any, second: Any) -> bool:
    return np.shape(first) == np.shape(second) and np.allclose(first, second, rtol=1e-9, atol=1e-12, equal_nan=True)
