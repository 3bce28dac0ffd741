"""The adaptive learner's audit: does it earn what it expects to, when it is sure of every step?"""

import math

import numpy as np

from rekwire.basics import Saved

FIRST_WINDOW = 8
STANDARD_ERRORS = 3


class Promises(Saved):
    """Compares the value of an episode's start with its return, over the latest episodes that had no λ.

    It is a heuristic test. The window doubles at each finding, so findings are logarithmically few.
    """

    def __init__(self, epsilon: float) -> None:
        self.epsilon, self.window = epsilon, FIRST_WINDOW
        self.shortfalls: list[float] = []
        self.owed, self.sure = 0.0, False

    def open(self, value: float) -> None:
        """Start an episode that is expected to earn ``value``."""
        self.owed, self.sure = value, True

    def record(self, reward: float, unknown: bool) -> None:
        self.owed -= reward
        self.sure &= not unknown

    def close(self) -> float:
        """End an episode that was not cut short. Returns the mean shortfall if it is clearly over ε, or else 0."""
        if not self.sure:
            return 0.0
        self.shortfalls = [*self.shortfalls, self.owed][-self.window :]
        mean, error = float(np.mean(self.shortfalls)), np.std(self.shortfalls) / math.sqrt(self.window - 1)
        if len(self.shortfalls) < self.window or mean - STANDARD_ERRORS * error <= self.epsilon:
            return 0.0
        self.shortfalls, self.window = [], 2 * self.window
        return mean
