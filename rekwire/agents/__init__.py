"""The agents. They know nothing of logging or files."""

from rekwire.agents.agent import Agent
from rekwire.agents.classic import ClassicRekwire
from rekwire.agents.delayed_q import DelayedQ
from rekwire.agents.e3 import E3
from rekwire.agents.kwik_rmax import KwikRMax
from rekwire.agents.q_learning import QLearning
from rekwire.agents.rekwire import Rekwire
from rekwire.agents.rmax import RMax

__all__ = ["E3", "Agent", "ClassicRekwire", "DelayedQ", "KwikRMax", "QLearning", "RMax", "Rekwire"]
