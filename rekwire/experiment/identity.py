"""What decides a run's numbers besides its task's dynamics."""

import platform
import sys
from typing import Any

import rekwire
from rekwire.agents import Agent
from rekwire.envs.description import Description
from rekwire.envs.task import Task


def versions() -> dict[str, str]:
    """The versions that a run's numbers depend on."""
    libraries = {name: sys.modules[name].__version__ for name in ("numpy", "numba", "gymnasium")}
    return {"rekwire": rekwire.__version__, "python": platform.python_version()} | libraries


def describe_agent(agent: Agent, task: Task) -> dict[str, str]:
    """The agent's settings and code, and the features that it takes from ``task``, however far it is trained."""
    settings: dict[str, Any] = {f"agent.{name}": value for name, value in agent.settings().items()}
    return Description({"agent": type(agent), **settings, "the task's features": task.features}).parts
