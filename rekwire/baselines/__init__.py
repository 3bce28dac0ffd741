"""The algorithms that REKWIRE is compared with."""

from rekwire.baselines.delayed_q import DelayedQ
from rekwire.baselines.e3 import E3
from rekwire.baselines.kwik_rmax import KwikRMax
from rekwire.baselines.least_squares import LsviUcb, Rlsvi
from rekwire.baselines.q_learning import QLearning
from rekwire.baselines.rmax import RMax

__all__ = ["E3", "DelayedQ", "KwikRMax", "LsviUcb", "QLearning", "RMax", "Rlsvi"]
