"""Reading checkpoints. Every field is checked, and every object is made by its public constructor."""

import inspect
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import UnionType
from typing import Any, get_args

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
AGENTS: dict[str, Any] = {name: getattr(baselines, name) for name in baselines.__all__}
AGENTS |= {"Rekwire": agents.Rekwire, "ClassicRekwire": agents.ClassicRekwire}


def load(
    path: str | os.PathLike[str],
    regressor: Any = None,
    features: Any = None,
    optimism: Any = None,
    *,
    best: bool = False,
) -> Agent:
    """Open a checkpoint, or a log folder's. No code is run from the file.

    Args:
        path: What ``agent.save`` wrote, or the ``logdir`` of a run that left a checkpoint.
        regressor: Your own regressor, untrained, if the agent had one. Built-in ones are in the file.
        features: Your own function, transformer or module, if the agent had one.
        optimism: Your own rule, if the agent had one.
        best: Open the agent that ``keep_best`` kept, in place of the latest.
    """
    path = Path(path).expanduser()
    path = path / CHECKPOINT_NAME if path.is_dir() else path
    saved = load_all(path, regressor, features, optimism)
    agent = saved["result"] and saved["result"].best if best else saved["agent"]
    if agent is None:
        raise CheckpointError(f"{path} holds no " + ("best agent; run with keep_best=True" if best else "agent"))
    return agent


def own_parts(agent: Agent, features: Any) -> dict[str, Any]:
    """What ``load`` needs handed back for an agent with these settings, on a task with those ``features``."""
    parts = {name: getattr(agent, name, None) for name in ("regressor", "features", "optimism")}
    return parts | ({"features": features} if parts["features"] is None else {})


def load_all(
    path: str | os.PathLike[str], regressor: Any = None, features: Any = None, optimism: Any = None
) -> dict[str, Any]:
    """The agent and the result, either of which may be ``None``."""
    number, content = read_archive(Path(path).expanduser())
    yours = {"regressor": regressor, "model": regressor, "features": features, "optimism": optimism}
    prefix = f"{path}: the field "
    with _blaming(str(path)):
        if number == 1:
            content = format_1.migrate(content, prefix, lambda agent: _blank(Fields(agent, f"{prefix}agent."), yours))
        fields = Fields(content, prefix)
        agent = None if fields.get("agent") is None else _agent(fields.group("agent"), yours)
        horizon = agent.facts.horizon if agent and agent.learner else None
        result = None if fields.get("result") is None else Result.restored(fields.group("result"), horizon)
        if result and "best" in fields.data:
            result.best = _agent(fields.group("best"), yours)
    return {"agent": agent, "result": result}


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    """Turn what a constructor or NumPy makes of wrong data into a refusal that says where the data are."""
    try:
        yield
    except CheckpointError, MemoryError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError) as error:
        raise CheckpointError(
            f"{place.rstrip('.')} holds something that does not fit: {type(error).__name__}: {error}"
        ) from error


def _agent(fields: Fields, yours: dict[str, Any]) -> Agent:
    agent = _untrained(fields, yours)
    if fields.get("task") is not None or "learner" in fields.data:
        _check_provenance(fields.group("provenance"))
        agent.restore(_binding(fields.group("task"), yours), fields)
    return agent


def _blank(fields: Fields, yours: dict[str, Any]) -> Agent:
    """The agent on its task, before it has learned anything."""
    agent = _untrained(fields, yours)
    agent._start(_binding(fields.group("task"), yours))
    return agent


def _untrained(fields: Fields, yours: dict[str, Any]) -> Agent:
    if fields.get("kind", str) not in AGENTS:
        raise fields.refusal("kind", f"is {fields.get('kind')}, which is not a class that a checkpoint may hold")
    kind = AGENTS[fields.get("kind")]
    return _construct(kind, kind.parameters(), fields.group("settings"), yours)


def _construct(kind: Any, names: Iterable[str], settings: Fields, yours: dict[str, Any]) -> Any:
    # A constructor may accept what fails only later, in words that name nothing.
    for name, parameter in inspect.signature(kind).parameters.items() if kind.__module__ != KERNELS else ():
        value, declared = settings.get(name), parameter.annotation
        types = set(get_args(declared)) if isinstance(declared, UnionType) else {declared}
        is_text = isinstance(value, str) and name != "optimism" and not types & {str, bool}
        if is_text or (isinstance(value, list | tuple | np.ndarray) and types & {bool, int, float}):
            raise settings.refusal(name, f"is a {type(value).__name__}, which does not belong there")
    with _blaming(settings.path):
        return kind(**{name: _setting(settings, name, yours) for name in names})


def _setting(fields: Fields, name: str, yours: dict[str, Any]) -> Any:
    if not isinstance(fields.get(name), dict):
        return fields.get(name)
    value = fields.group(name)
    if "yours" in value.data and name in yours:
        role, own = "regressor" if name == "model" else name, value.get("yours", str)
        if yours[name] is None:
            advice = f"hand it back with rekwire.load(path, {role}=...)"
            raise fields.refusal(name, f"is your own {role}, {own}, and the file holds no code; {advice}")
        if role == "regressor" and type(yours[name]).__name__ != own:
            raise fields.refusal(name, f"was saved with a {own}, not a {type(yours[name]).__name__}")
        return yours[name]
    if "kernel" in value.data:
        kernels = import_module(KERNELS)
        kind = getattr(kernels, value.get("kernel", str), None)
        if isinstance(kind, type) and issubclass(kind, kernels.Kernel):
            return _kernel(kind, value.group("settings"), yours)
    elif "built_in" not in value.data:
        raise fields.refusal(name, "has none of built_in, kernel and yours, which would say what it is")
    elif kind := BUILT_IN.get(value.get("built_in", str)):
        return _construct(kind, kind.parameters(), value.group("settings"), yours)
    raise value.refusal("kernel" if "kernel" in value.data else "built_in", "is not a class that a checkpoint may hold")


def _kernel(kind: Any, settings: Fields, yours: dict[str, Any]) -> Any:
    """Only what shapes it must be there, since a later scikit-learn may have more settings than the file."""
    kernel = _construct(kind, settings.data, settings, yours)
    for name in inspect.signature(kind).parameters:
        if name == "nu" or hasattr(kind, f"hyperparameter_{name}"):
            settings.get(name, int | float | list | tuple | np.ndarray)
    return kernel


def _binding(task: Fields, yours: dict[str, Any]) -> Binding:
    facts = _construct(Facts, Facts.__annotations__, task.group("facts"), {})
    with _blaming(f"{task.path}features"):
        features = _setting(task, "features", yours)
        features = None if features is None else as_features(features)
    return Binding(task.get("name", str), facts, _space(task.group("space")), features)


def _check_provenance(fields: Fields) -> None:
    """It is read only when the agent next meets a task, which is too late to refuse the file."""
    if "task" in fields.data:
        for name, kind in {"parts": dict, "moved": dict, "arguments": list}.items():
            entries = fields.group("task").get(name, kind)
            if not all(isinstance(each, str) for each in (entries.values() if kind is dict else entries)):
                raise fields.group("task").refusal(name, "has an entry that is not text")
    if "statistics" in fields.data:
        fields.get("statistics", dict)


def _space(fields: Fields) -> Space:
    low = fields.array("low", (None,))
    high = fields.array("high", low.shape)
    if not (low <= high).all():
        raise fields.refusal("low", f"is {low}, which is not below high, {high}")
    with _blaming(f"{fields.path}actions"):
        actions = spaces.Discrete(fields.get("actions", int), start=fields.get("first_action", int))
    with _blaming(f"{fields.path}layout"):
        space = Space(_observations(fields.get("layout", list), iter(np.column_stack([low, high]))), actions)
    if space.layout != fields.get("layout") or len(space.low) != len(low):
        raise fields.refusal("layout", f"does not describe the {len(low)} coordinates of low and high")
    space.from_0_1 = fields.get("from_0_1", bool)
    return space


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
