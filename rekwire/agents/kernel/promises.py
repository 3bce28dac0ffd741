"""The adaptive learner's audit: does it earn what it expects to, when it is sure of every step?"""

import math

import numpy as np

from rekwire._core.basics import Saved

FIRST_WINDOW = 8
STANDARD_ERRORS = 3


class Promises(Saved):
    """Compares the value of an episode's start with its return, over the latest episodes that it was sure of.

    It is a heuristic test. The window doubles at each finding, so findings are logarithmically few.
    """

    def __init__(self, epsilon: float, span: float) -> None:
        self.epsilon, self.span, self.window = epsilon, span, FIRST_WINDOW
        self.shortfalls: list[float] = []
        self.owed, self.sure = 0.0, False

    def open(self, expected: float, hoped: float) -> None:
        """Start an episode. If it hopes for much more than it expects, it is out to explore, and is not judged."""
        self.owed, self.sure = expected, hoped - expected <= self.epsilon

    def record(self, reward: float, unknown: bool) -> None:
        self.owed -= reward
        self.sure &= not unknown

    def close(self) -> float:
        """End an episode that was not cut short. Returns the mean shortfall if it is clearly over ε, or else 0."""
        if not self.sure:
            return 0.0
        self.shortfalls = [*self.shortfalls, self.owed][-self.window :]
        mean = float(np.mean(self.shortfalls))
        # The second term allows for one outcome, as rare and as good as can be, that the window has missed.
        margin = STANDARD_ERRORS * np.std(self.shortfalls) / math.sqrt(self.window - 1) + self.span / self.window
        if len(self.shortfalls) < self.window or mean - margin <= self.epsilon:
            return 0.0
        self.shortfalls, self.window = [], 2 * self.window
        return mean
