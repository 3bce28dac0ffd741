"""The threshold between known and λ, moved by the errors that labels show.

The promise needs no premise: of the t answers so far, at most δ·t were known and further than ε from their label.
A guard keeps it, by allowing a known answer only while one more error would not break it. The threshold only keeps
the guard from being needed. It is chosen in hindsight, in the spirit of adaptive conformal inference (Gibbs and
Candès, 2021), as the largest width at which recent answers would have erred at half that rate.
"""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints
from rekwire._core.fields import Views, views
from rekwire._core.native import Part, deferred, jit

WINDOW = 2000  # the answers that hindsight looks back on
INTERVAL = 20  # between two choices of the threshold
AIM = 0.5  # as a share of δ
BURST = 4.0  # This many errors beyond twice the rate allowed make hindsight forget all but
AFTER_BURST = 40  # this many answers.
NOISE_ALLOWANCE = 3.0  # Declared noise adds this many times itself to ε.
PATIENCE = 2000  # After this many answers, the evidence needed grows as their fourth root.


class Calibration(Part):
    """It ranks inputs by a *score*: their width as a share of ε. While inactive, a score of at most 1 is known."""

    active: bool
    delta: float
    threshold: float
    needed: float  # the least evidence for a known answer, however well things have gone
    answers: int
    errors: int
    wrong: Ints  # the errors at each stage
    scores: Floats
    missed: Any
    since: int  # where hindsight begins
    burst: float

    def __init__(self, delta: float, stages: int = 1) -> None:
        self.delta, self.threshold, self.wrong = delta, 1.0, np.zeros(stages, np.int64)
        self.scores, self.missed = np.zeros(WINDOW), np.zeros(WINDOW, bool)

    def start(self) -> None:
        if not self.active:
            self.active, self.threshold, self.needed = True, -1.0, 1.0

    def stop(self) -> None:
        self.active, self.threshold, self.needed = False, 1.0, 0.0

    @jit
    def knows(self, width: float, epsilon: float, evidence: float) -> bool:
        """Whether an input is known, the guard aside."""
        return width <= self.threshold * epsilon and evidence >= self.needed

    @jit
    def allows(self) -> bool:
        """The guard."""
        return not self.active or self.errors + 1 <= self.delta * (self.answers + 1)

    @deferred
    def judge(self, stage: int, width: float, epsilon: float, evidence: float, known: bool, missed: bool) -> None:
        """Count an answer, whose centre ``missed`` its label or not."""
        slot = self.answers % WINDOW
        score = 0.0 if width == 0 else width / epsilon if epsilon > 0 else math.inf
        self.scores[slot], self.missed[slot] = score if evidence >= self.needed else math.inf, missed
        self.answers += 1
        self.errors += known and missed
        self.wrong[stage] += known and missed
        self.burst = max(self.burst + known * (missed - 2 * self.delta), 0.0)
        reopened = self.burst >= BURST
        if reopened:
            self.burst, self.since = 0.0, max(self.answers - AFTER_BURST, 0)
        if reopened or self.answers % INTERVAL == 0:
            self.choose_threshold()

    def choose_threshold(self) -> None:
        recent = np.arange(max(self.since, self.answers - WINDOW), self.answers) % WINDOW
        recent = recent[np.argsort(self.scores[recent])]
        scores, misses = self.scores[recent], self.missed[recent].cumsum()
        # Half an error more stands for those that so few answers could not have shown.
        safe = (misses + 0.5 <= AIM * self.delta * np.arange(1, len(recent) + 1)) & (
            scores < np.append(scores[1:], np.inf)
        )
        self.threshold = scores[safe][-1] * (1 + 1e-9) if safe.any() else -1.0
        self.needed = max(self.answers / PATIENCE, 1.0) ** 0.25

    def views(self) -> Views:
        return views(self, "threshold", "needed", "answers", "errors", "wrong", "scores", "missed", "since", "burst")
