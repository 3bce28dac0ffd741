"""What the command line's words stand for: ``name``, ``name(setting=value)`` or ``file.py:Name(...)``."""

import ast
import contextlib
import inspect
import os
import re
import runpy
import sys
from typing import Any

from rekwire import agents, baselines, envs, features, registry, regressors
from rekwire._core.basics import finite_number, one_of

AGENTS = {
    "rekwire": agents.Rekwire,
    "classic-rekwire": agents.ClassicRekwire,
    "classic": agents.ClassicRekwire,
    "rmax": baselines.RMax,
    "delayed-q": baselines.DelayedQ,
    "e3": baselines.E3,
    "q-learning": baselines.QLearning,
    "lsvi-ucb": baselines.LsviUcb,
    "rlsvi": baselines.Rlsvi,
}
REGRESSORS = {
    name.lower(): getattr(regressors, name) for name in ("Tabular", "Linear", "Kernel", "Memorization", "Ensemble")
} | {"neural-linear": regressors.NeuralLinear}
FEATURES = {
    "one-hot": features.OneHot,
    "observation": features.Observation,
    "grid": features.Grid,
    "tiles": features.Tiles,
    "fourier": features.Fourier,
    "radial-basis": features.RadialBasis,
    "random-fourier": features.RandomFourier,
}


def make_task(text: str, facts: list[str], threshold: float | None = None) -> envs.Task:
    """A task, with facts given as ``name=value``."""
    task = _make_task(text, facts)
    task.threshold = task.threshold if threshold is None else finite_number("--threshold", threshold)
    return task


def _make_task(text: str, facts: list[str]) -> envs.Task:
    name, args, settings = _parse(text)
    _, unnamed, declared = _parse(f"facts({', '.join(facts)})")
    if unnamed:
        raise ValueError("write each fact as name=value, as in --fact horizon=50")
    if ".py:" not in name:
        if args:
            raise ValueError(f"name the settings in {text!r}, as in DeepSea(size=20)")
        return _call(text, envs.Task, (name,), declared | {"env_kwargs": settings})
    made = _call(text, _load(name), args, settings)
    if isinstance(made, envs.Task) and declared:
        raise ValueError(f"{name} makes a Task, which has its facts already; drop --fact")
    return made if isinstance(made, envs.Task) else _call(text, envs.Task, (made,), declared)


def make_parts(regressor: str | None, feature_map: str | None) -> dict[str, Any]:
    """The regressor and the features that were named, as arguments."""
    parts = {"regressor": _make("regressor", regressor, REGRESSORS)} if regressor else {}
    return parts | ({"features": _make("feature map", feature_map, FEATURES)} if feature_map else {})


def make_agent(text: str, regressor: str | None, feature_map: str | None) -> agents.Agent:
    """An agent with those."""
    agent = _make("agent", text, AGENTS, **make_parts(regressor, feature_map))
    if not isinstance(agent, agents.Agent):
        raise ValueError(f"{text} is not an agent; pass one from 'rekwire list', and a regressor as --regressor")
    return agent


def default_agents(tasks: list[envs.Task], feature_map: str | None) -> dict[str, agents.Agent]:
    """Rekwire, and those baselines that can play all ``tasks``: as they are, or else over a grid."""
    chosen = {"rekwire": make_agent("rekwire", None, feature_map)}
    for name in ("rmax", "delayed-q"):
        for label, cells in [(name, feature_map), (f"{name} on a grid", "grid")]:
            with contextlib.suppress(ValueError):
                for task in tasks:
                    make_agent(name, None, cells).meet(task)
                chosen[label] = make_agent(name, None, cells)
                break
    return chosen


def catalogue() -> str:
    """Every name, with the first line of its description."""
    tasks = {name: getattr(envs, kind) for name, (kind, _) in registry.TASKS.items()}
    lines = []
    for title, group in (
        ("Tasks (or any Gymnasium id)", tasks),
        ("Agents", AGENTS),
        ("Regressors", REGRESSORS),
        ("Features", FEATURES),
    ):
        lines.append(title)
        for name, kind in group.items():
            summary = re.split(r"\.\s", f"{inspect.getdoc(kind)} ")[0].replace("``", "").replace("\n", " ")
            lines.append(f"  {name:<20}{summary}")
    return "\n".join(
        [*lines, "", "Any name takes settings, as in 'rmax(m=5, gamma=0.9)'. Load your own as file.py:Name."]
    )


def _make(role: str, text: str, known: dict[str, Any], **parts: Any) -> Any:
    name, args, settings = _parse(text)
    maker = _load(name) if ".py:" in name else known[one_of(role, name, known)]
    is_phi = role == "feature map" and not inspect.isclass(maker) and name == text.strip()
    return maker if is_phi else _call(text, maker, args, settings | parts)


def _parse(text: str) -> tuple[str, tuple[Any, ...], dict[str, Any]]:
    match = re.fullmatch(r"(.*\.py:\w+|[^(]+)(\(.*\))?", text.strip(), re.DOTALL)
    try:
        call: Any = ast.parse(f"f{match[2] or '()'}" if match else "", mode="eval").body
        settings = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        return match[1].strip() if match else "", tuple(map(ast.literal_eval, call.args)), settings
    except (SyntaxError, ValueError, AttributeError) as error:
        raise ValueError(f"cannot read {text!r}; write name(setting=value), with Python literals for values") from error


def _load(name: str) -> Any:
    path, _, attribute = name.rpartition(":")
    path = os.path.expanduser(path)
    # As when Python runs it, the file may import the modules beside it.
    if (folder := os.path.dirname(os.path.abspath(path))) not in sys.path:
        sys.path.append(folder)
    namespace = _call(name, runpy.run_path, (path,), {})
    if attribute not in namespace:
        raise ValueError(f"{path} defines no {attribute}")
    return namespace[attribute]


def _call(text: str, maker: Any, args: tuple[Any, ...], settings: dict[str, Any]) -> Any:
    """What ``text`` stands for. Whatever stops its making is bad input."""
    try:
        return maker(*args, **settings)
    except ValueError:
        raise
    except Exception as error:
        raise ValueError(f"cannot make {text!r}: {type(error).__name__}: {error}") from error
