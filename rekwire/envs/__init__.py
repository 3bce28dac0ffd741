"""Tasks. Importing this registers the built-in ones with Gymnasium, as ``rekwire/RiverSwim-v0`` and so on."""

import rekwire.registry  # noqa: F401
from rekwire.envs.builtin import (
    CombinationLock,
    DeepSea,
    Fork,
    LinearMDP,
    LowerBoundMDP,
    RichLock,
    RiverSwim,
    Rotated,
    SysAdmin,
)
from rekwire.envs.facts import Facts
from rekwire.envs.finite import FiniteMDP
from rekwire.envs.model import Model
from rekwire.envs.task import Task
from rekwire.envs.wrappers import DiscreteActions

__all__ = [
    "CombinationLock",
    "DeepSea",
    "DiscreteActions",
    "Facts",
    "FiniteMDP",
    "Fork",
    "LinearMDP",
    "LowerBoundMDP",
    "Model",
    "RichLock",
    "RiverSwim",
    "Rotated",
    "SysAdmin",
    "Task",
]
