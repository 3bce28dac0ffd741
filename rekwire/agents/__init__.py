"""REKWIRE, and what every agent offers. Agents know nothing of logging or folders."""

from rekwire.agents.agent import Agent
from rekwire.agents.optimism import Bonus, Unknown
from rekwire.agents.settings import ClassicRekwire, Rekwire

__all__ = ["Agent", "Bonus", "ClassicRekwire", "Rekwire", "Unknown"]
