"""Writing checkpoints. ``docs/checkpoints.md`` lists the fields of the format.

Built-in settings are stored as a public name with the constructor's arguments. The user's own regressor, features
and optimism rule are code, so only their names are stored, and the caller hands them back.
"""

import contextlib
import os
from typing import Any

import numpy as np

from rekwire import features, regressors
from rekwire._core.archive import write_archive
from rekwire.agents.optimism import Bonus

KERNELS = "sklearn.gaussian_process.kernels"
_MAPS = ("Fourier", "Grid", "Observation", "OneHot", "RadialBasis", "RandomFourier", "Table", "Tiles")
_REGRESSORS = ("AdaptiveKernel", "Calibrated", "Kernel", "Linear", "Tabular", "Tally")
BUILT_IN = {name: getattr(features, name) for name in _MAPS} | {"Bonus": Bonus}
BUILT_IN |= {name: getattr(regressors, name) for name in _REGRESSORS}


def save(agent: Any, path: str | os.PathLike[str], result: Any = None) -> None:
    """Write an agent, a run's result or both, atomically."""
    with agent.ledger.lock if agent and agent.learner else contextlib.nullcontext():
        best = {"best": _describe(result.best)} if result and result.best else {}
        write_archive(path, {"agent": agent and _describe(agent), "result": result and result.state()} | best)


def _describe(agent: Any) -> dict[str, Any]:
    kind: Any = next(kind for kind in type(agent).__mro__ if kind.__module__.startswith("rekwire."))
    settings = {name: _setting(getattr(agent, name)) for name in kind.parameters()}
    described = {"kind": kind.__name__, "settings": settings, "task": None}
    if agent.learner is None:
        return described
    space, borrows = agent.space, agent.features is None and agent.ledger.settings.get("features")
    task = {
        "name": agent.task.name,
        "facts": vars(agent.facts),
        "features": _setting(agent.task.features if borrows else None),
    }
    names = ("layout", "low", "high", "actions", "first_action", "from_0_1")
    task["space"] = {name: getattr(space, name) for name in names}
    return described | {"task": task} | agent.learned()


def _setting(value: Any) -> Any:
    try:
        return _built_in(value)
    except TypeError:
        wrapped = isinstance(value, features.Function | features.Transformer | features.Network)
        (own,) = value.settings().values() if wrapped else (value,)
        return {"yours": getattr(own, "__name__", type(own).__name__)}


def _built_in(value: Any) -> Any:
    kind = type(value)
    if value is None or isinstance(value, str | int | float | np.generic | np.ndarray):
        return value
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_built_in, value))
    if BUILT_IN.get(kind.__name__) is kind or kind.__module__ == KERNELS:
        settings = value.get_params(deep=False) if kind.__module__ == KERNELS else value.settings()
        group = "kernel" if kind.__module__ == KERNELS else "built_in"
        return {group: kind.__name__, "settings": {name: _built_in(each) for name, each in settings.items()}}
    raise TypeError(kind)
