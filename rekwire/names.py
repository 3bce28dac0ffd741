"""What the command line's words stand for: ``name``, ``name(setting=value)`` or ``file.py:Name(...)``."""

import ast
import inspect
import re
import runpy
from typing import Any

from rekwire import agents, envs, features, registry, regressors
from rekwire._core.basics import one_of

AGENTS = {
    "rekwire": agents.Rekwire,
    "classic-rekwire": agents.ClassicRekwire,
    "classic": agents.ClassicRekwire,
    "rmax": agents.RMax,
    "delayed-q": agents.DelayedQ,
    "e3": agents.E3,
    "q-learning": agents.QLearning,
}
REGRESSORS = {
    name.lower(): getattr(regressors, name) for name in ("Tabular", "Linear", "Kernel", "Memorization", "Ensemble")
}
FEATURES = {
    "one-hot": features.OneHot,
    "observation": features.Observation,
    "grid": features.Grid,
    "tiles": features.Tiles,
    "fourier": features.Fourier,
    "radial-basis": features.RadialBasis,
    "random-fourier": features.RandomFourier,
}


def make_task(text: str, facts: list[str]) -> envs.Task:
    """A task, with facts given as ``name=value``."""
    name, args, settings = _parse(text)
    _, unnamed, declared = _parse(f"facts({', '.join(facts)})")
    if unnamed:
        raise ValueError("write each fact as name=value, as in --fact horizon=50")
    if ".py:" not in name:
        if args:
            raise ValueError(f"name the settings in {text!r}, as in DeepSea(size=20)")
        return _call(envs.Task, (name,), declared | {"env_kwargs": settings})
    made = _call(_load(name), args, settings)
    if isinstance(made, envs.Task) and declared:
        raise ValueError(f"{name} makes a Task, which has its facts already; drop --fact")
    return made if isinstance(made, envs.Task) else _call(envs.Task, (made,), declared)


def make_agent(text: str, regressor: str | None, feature_map: str | None) -> agents.Agent:
    """An agent, with the regressor and the features that were named."""
    parts = {"regressor": regressor and _make("regressor", regressor, REGRESSORS)}
    parts["features"] = feature_map and _make("feature map", feature_map, FEATURES)
    return _make("agent", text, AGENTS, **{name: part for name, part in parts.items() if part is not None})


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
    return maker if is_phi else _call(maker, args, settings | parts)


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
    namespace = runpy.run_path(path)
    if attribute not in namespace:
        raise ValueError(f"{path} defines no {attribute}")
    return namespace[attribute]


def _call(maker: Any, args: tuple[Any, ...], settings: dict[str, Any]) -> Any:
    try:
        return maker(*args, **settings)
    except TypeError as error:
        raise ValueError(str(error)) from error
