"""An anytime-valid test of intervals against the labels that follow them.

If the truth lies in each interval and the noise is σ-sub-Gaussian, every bet below is a supermartingale. Each
is restarted at every label (a CUSUM), and δ is split over bets and starts, so by Ville's inequality the chance
of ever raising an alarm is at most δ.
"""

import math

import numpy as np

from rekwire._core.basics import Floats
from rekwire._core.native import Part, jit

ROUNDING = 1e-3  # Exact labels may still be off by this share of ε, as float32 ones are.
SQUARE_STAKES = (0.05, 0.3, 0.9)  # that labels fall further outside than noise explains
SIGNED_STAKES = (-1.0, -0.25, 0.25, 1.0)  # that they fall outside on one side
BETS = len(SQUARE_STAKES) + len(SIGNED_STAKES)


class Alarm(Part):
    """The test, with bets of its own for each of several streams of labels."""

    wealth: Floats  # [stream, bet], in logarithms
    labels: int
    risk: float

    def __init__(self, delta: float, streams: int = 1) -> None:
        self.wealth = np.zeros((streams, BETS))
        self.risk = math.log(BETS / delta)

    @jit
    def rings(self, stream: int, residual: float, width: float, noise: float) -> bool:
        """Take a label that lay ``residual`` from the centre. A stream that rings starts afresh."""
        wealth = self.wealth
        self.labels += 1
        excess = max(abs(residual) - width, 0.0) / noise
        for bet, stake in enumerate(SQUARE_STAKES):
            gain = (stake * excess**2 + math.log(1 - stake)) / 2
            wealth[stream, bet] = max(wealth[stream, bet] + gain, 0.0)
        for bet, stake in enumerate(SIGNED_STAKES, len(SQUARE_STAKES)):
            gain = (stake * residual - abs(stake) * width) / noise - stake**2 / 2
            wealth[stream, bet] = max(wealth[stream, bet] + gain, 0.0)
        most = 0.0
        for bet in range(BETS):
            most = max(most, wealth[stream, bet])
        if most < self.risk or most < self.risk + math.log(self.labels * (self.labels + 1.0)):
            return False
        for bet in range(BETS):
            wealth[stream, bet] = 0.0
        return True
