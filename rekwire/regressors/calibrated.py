"""λ that needs no premise: a regressor's answers, checked against the labels that follow them."""

import copy
import math
import statistics
from collections import deque
from typing import Any

import numpy as np

from rekwire._core.basics import Configured, Floats, finite_number, finite_vector, fraction, positive
from rekwire.regressors.attach import attach
from rekwire.regressors.calibration import AFTER_BURST, NOISE_ALLOWANCE, Calibration
from rekwire.regressors.fit import Fit
from rekwire.regressors.problem import Problem
from rekwire.regressors.protocol import DEFAULT_EPSILON, MOST_EVIDENCE, ask_estimate, ask_evidence, require_regressor

REMEMBERED, NEIGHBOURS = 1000, 6  # Of the latest inputs, the errors at the nearest few have a say.
NOVELTY = 0.25  # A usual width counts as an error of this share of ε.
GRAIN = 0.02  # Errors are ranked in steps of this share of ε, or one that creeps up would stay λ for good.
POOR = 0.25  # Above this share of recent misses, a fresh copy starts to compete.
LEAD = 12.0  # It takes over when it has missed this many fewer.


class Calibrated(Configured):
    """Any regressor with ``estimate``, with λ decided by the errors that it has made.

    Its promise holds on every sequence, at every moment: of the t answers so far, at most ``delta`` · t were known
    and further than ``epsilon`` from their label. For that, give ``update`` each answer's label, known or not, before
    the next answer. It says nothing of inputs that did not come, or of the truth behind noisy labels.

    Alone, it ranks an input by the errors near it as well, since a misfit is often local and a width cannot see it.
    While it misses often, it trains a fresh copy on the side, so that a change is relearned.

    Args:
        regressor: It is copied. Its widths need only rank the inputs.
        epsilon: By default the regressor's own; without one, 0.1 alone, and an agent's default under an agent.
        delta: The share of answers that may be known and wrong.
        noise: Declared noise on labels. An answer is wrong only beyond ``epsilon`` plus three times this.

    >>> from rekwire.regressors import Linear
    >>> regressor = Calibrated(Linear(), epsilon=0.1)
    >>> for x in np.random.default_rng(0).uniform(1, 2, 200):
    ...     regressor.update([x], 2 * x)
    >>> round(regressor.predict([1.5]), 1), regressor.predict([500.0])
    (3.0, None)
    """

    guarantee = "calibrated"

    def __init__(
        self, regressor: Any, epsilon: float | None = None, delta: float = 0.05, *, noise: float = 0.0
    ) -> None:
        require_regressor(regressor)
        if not hasattr(regressor, "estimate"):
            raise TypeError(f"{regressor!r} has no width to calibrate; give it estimate(x) -> (centre, half-width)")
        self.regressor, self.delta = regressor, fraction("delta", delta)
        self.epsilon = positive("epsilon", epsilon) or getattr(regressor, "epsilon", None)
        self.noise, self.tolerance = positive("noise", noise, zero=True), self.epsilon or DEFAULT_EPSILON
        self.calibration = Calibration(self.delta)
        self.calibration.start()
        self.model, self.rival, self.lead, self.ages = copy.deepcopy(regressor), None, 0.0, [0, 0]
        self.recent: deque[bool] = deque(maxlen=AFTER_BURST)
        self.inputs, self.errors, self.remembered = np.zeros((0, 0)), np.zeros(REMEMBERED), 0
        self.widths, self.usual_width = deque[float](maxlen=AFTER_BURST), 0.0

    @property
    def answers(self) -> int:
        """How many answers have had their label."""
        return self.calibration.answers

    @property
    def wrong(self) -> int:
        """How many of those were known and wrong."""
        return self.calibration.errors

    def attach(self, problem: Problem) -> Fit:
        problem.calibrated, problem.label_noise = True, self.noise
        fit = attach(self.regressor, problem)
        fit.answers_itself = False
        return fit

    def predict(self, x: Any) -> float | None:
        centre, expected, evidence, _ = self._read(x)
        return centre if self._knows(expected, evidence) else None

    def estimate(self, x: Any) -> tuple[float, float]:
        """The centre, and the error to expect, in the unit that makes ``epsilon`` the threshold."""
        centre, expected, evidence, _ = self._read(x)
        scaled = expected / self.calibration.threshold if self.calibration.threshold > 0 else 0.0
        return centre, scaled if self._knows(expected, evidence) or scaled > self.tolerance else math.inf

    def update(self, x: Any, y: float) -> None:
        label, point, (centre, expected, evidence, width) = finite_number("the label", y), self._point(x), self._read(x)
        known, missed = self._knows(expected, evidence), self._misses(centre, label)
        self.model.update(x, label)
        self.calibration.judge(0, expected, self.tolerance, evidence, known, missed)
        if point is not None:
            self.inputs = self.inputs if self.inputs.size else np.zeros((REMEMBERED, len(point)))
            self.inputs[self.remembered % REMEMBERED] = point
        self.errors[self.remembered % REMEMBERED], self.remembered = abs(centre - label), self.remembered + 1
        if width < math.inf:
            self.widths.append(width)
            self.usual_width = statistics.median(self.widths)
        self._compete(x, label, missed)

    def _knows(self, width: float, evidence: float) -> bool:
        return self.calibration.knows(width, self.tolerance, evidence) and self.calibration.allows()

    def _misses(self, centre: float, label: float) -> bool:
        return abs(centre - label) > self.tolerance + NOISE_ALLOWANCE * self.noise

    def _read(self, x: Any) -> tuple[float, float, float, float]:
        """The centre, the error to expect of it, the evidence, and the regressor's own width."""
        centre, width = ask_estimate(self.model, x)
        evidence = ask_evidence(self.model, x) if hasattr(self.model, "evidence") else MOST_EVIDENCE
        # The earliest errors are those of a fit that has since improved, so the memory grows at half the pace.
        latest = np.arange(max(self.remembered // 2, self.remembered - REMEMBERED), self.remembered) % REMEMBERED
        if len(latest) <= NEIGHBOURS or width == math.inf:
            return centre, math.inf, evidence, width
        expected = NOVELTY * self.tolerance * width / (self.usual_width + 1e-300)
        if (point := self._point(x)) is not None:
            inputs = self.inputs[latest]
            distances = (inputs - point) ** 2 @ (1 / (inputs.var(axis=0) + 1e-300))
            nearest = latest[::-1][np.argsort(distances[::-1], kind="stable")[:NEIGHBOURS]]
            expected += np.sort(self.errors[nearest])[-2:].mean()
        return centre, GRAIN * self.tolerance * np.ceil(expected / (GRAIN * self.tolerance)), evidence, width

    def _point(self, x: Any) -> Floats | None:
        """The input as numbers, which a table's need not be."""
        is_key = isinstance(x, str) or (
            isinstance(x, tuple) and not all(isinstance(each, int | float | np.number) for each in x)
        )
        return None if is_key else finite_vector("the input", x, self.inputs.shape[1] or None)

    def _compete(self, x: Any, label: float, missed: bool) -> None:
        self.recent.append(missed)
        self.ages = [age + 1 for age in self.ages]
        if self.rival is not None:
            self.lead = max(self.lead + missed - self._misses(ask_estimate(self.rival, x)[0], label) - 0.05, 0.0)
            self.rival.update(x, label)
            if self.lead >= LEAD:
                self.model, self.rival, self.ages[0], self.remembered = self.rival, None, self.ages[1], 0
                self.calibration.since = self.calibration.answers
                self.recent.clear()
            elif self.ages[1] > max(self.ages[0] / 4, 5 * AFTER_BURST):
                self.rival = None
        elif self.ages[0] > 2 * AFTER_BURST and sum(self.recent) > POOR * AFTER_BURST:
            self.rival, self.lead, self.ages[1] = copy.deepcopy(self.regressor), 0.0, 0
