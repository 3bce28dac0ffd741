"""Reading checkpoints. Every field is checked, and every object is made by its public constructor."""

import math
import os
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rekwire import agents, baselines
from rekwire._core.archive import CheckpointError, read_archive
from rekwire._core.fields import Fields
from rekwire.agents.agent import Agent, Binding
from rekwire.agents.saving import BUILT_IN, KERNELS
from rekwire.envs.facts import Facts
from rekwire.experiment import format_1
from rekwire.experiment.result import Result
from rekwire.features import as_features
from rekwire.spaces import Space

CHECKPOINT_NAME = "checkpoint.rekwire"  # in a log folder
AGENTS = {name: getattr(baselines, name) for name in baselines.__all__}
AGENTS |= {"Rekwire": agents.Rekwire, "ClassicRekwire": agents.ClassicRekwire}


def load(path: str | os.PathLike[str], regressor: Any = None, features: Any = None, optimism: Any = None) -> Agent:
    """Open a checkpoint, or a log folder's. No code is run from the file.

    Args:
        path: What ``agent.save`` wrote, or the ``logdir`` of a run that left a checkpoint.
        regressor: Your own regressor, untrained, if the agent had one. Built-in ones are in the file.
        features: Your own function, transformer or module, if the agent had one.
        optimism: Your own rule, if the agent had one.
    """
    path = Path(path).expanduser()
    path = path / CHECKPOINT_NAME if path.is_dir() else path
    agent = load_all(path, regressor, features, optimism)["agent"]
    if agent is None:
        raise CheckpointError(f"{path} holds no agent")
    return agent


def load_all(
    path: str | os.PathLike[str], regressor: Any = None, features: Any = None, optimism: Any = None
) -> dict[str, Any]:
    """The agent and the result, either of which may be ``None``."""
    number, content = read_archive(path)
    yours = {"regressor": regressor, "model": regressor, "features": features, "optimism": optimism}
    try:
        fields = Fields(format_1.migrate(content) if number == 1 else content, f"{path}: the field ")
        agent = fields.get("agent") and _agent(fields.group("agent"), yours)
        horizon = agent.facts.horizon if agent and agent.learner else None
        return {"agent": agent, "result": fields.get("result") and Result.restored(fields.group("result"), horizon)}
    except (CheckpointError, MemoryError):
        raise
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise CheckpointError(f"{path} holds something that does not fit: {type(error).__name__}: {error}") from error


def _agent(fields: Fields, yours: dict[str, Any]) -> Agent:
    if fields.get("kind", str) not in AGENTS:
        raise fields.refusal("kind", f"is {fields.get('kind')}, which is not an agent that a checkpoint may hold")
    kind, settings = AGENTS[fields.get("kind")], fields.group("settings")
    agent = kind(**{name: _setting(settings, name, yours) for name in kind.parameters()})
    if fields.get("task") is not None:
        task = fields.group("task")
        facts = Facts(**{name: task.group("facts").get(name) for name in Facts.__annotations__})
        features = _setting(task, "features", yours)
        binding = Binding(task.get("name", str), facts, _space(task.group("space")), features and as_features(features))
        agent.restore(binding, fields)
    return agent


def _setting(fields: Fields, name: str, yours: dict[str, Any]) -> Any:
    value, role = fields.get(name), "regressor" if name == "model" else name
    if not isinstance(value, dict):
        return value
    if "yours" in value:
        if yours[name] is None:
            raise fields.refusal(
                name,
                f"is your own {role}, {value['yours']}, and holds no code; "
                f"hand it back with rekwire.load(path, {role}=...)",
            )
        if role == "regressor" and type(yours[name]).__name__ != value["yours"]:
            raise fields.refusal(name, f"was saved with a {value['yours']}, not a {type(yours[name]).__name__}")
        return yours[name]
    if "kernel" in value:
        kernels = import_module(KERNELS)
        kind = getattr(kernels, value["kernel"], None)
        kind = kind if isinstance(kind, type) and issubclass(kind, kernels.Kernel) else None
    else:
        kind = BUILT_IN.get(fields.group(name).get("built_in", str))
    if kind is None:
        raise fields.refusal(name, "is not a class that a checkpoint may hold")
    settings = fields.group(name).group("settings")
    names = settings.data if "kernel" in value else kind.parameters()
    return kind(**{each: _setting(settings, each, yours) for each in names})


def _space(fields: Fields) -> Space:
    low = fields.array("low", (None,))
    bounds = iter(np.column_stack([low, fields.array("high", low.shape)]))
    actions = spaces.Discrete(fields.get("actions", int), start=fields.get("first_action", int))
    return Space(_observations(fields.get("layout", list), bounds), actions)


def _observations(layout: list[Any], bounds: Iterator[Any]) -> spaces.Space:
    kind, parts = layout
    if kind == "tuple":
        return spaces.Tuple([_observations(part, bounds) for part in parts])
    if kind == "dict":
        return spaces.Dict([(key, _observations(part, bounds)) for key, part in parts.items()])
    low, high = np.fromiter(bounds, (float, 2), math.prod(parts or ())).T
    if kind == "number":
        return spaces.Discrete(int(high[0] - low[0]) + 1, start=int(low[0]))
    if kind == "floats":
        return spaces.Box(low.reshape(parts), high.reshape(parts), dtype=np.float64)
    return spaces.Box(*(each.clip(-9e18, 9e18).astype(np.int64).reshape(parts) for each in (low, high)), dtype=np.int64)
