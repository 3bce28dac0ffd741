"""The statistics of wrappers such as ``NormalizeObservation``. An agent's values mean nothing without them."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import NormalizeReward
from gymnasium.wrappers.utils import RunningMeanStd

from rekwire.envs.identity import layers


def read_statistics(env: gym.Env) -> dict[str, Any]:
    """A copy of each running statistic of ``env`` and its wrappers, by name."""
    return {name: _copy(getattr(*place)) for name, place in _places(env).items()}


def restore_statistics(env: gym.Env, statistics: dict[str, Any]) -> None:
    """Put back what ``read_statistics`` gave, into the wrappers that ``env`` has too."""
    for name, place in _places(env).items():
        if name in statistics:
            setattr(*place, _copy(statistics[name]))


def freeze_statistics(env: gym.Env) -> None:
    for layer in layers(env):
        if hasattr(type(layer), "update_running_mean"):
            layer.update_running_mean = False


def _places(env: gym.Env) -> dict[str, tuple[Any, str]]:
    """Each statistic's owner and attribute. Names count from the inside, and only wrappers of one kind."""
    places: dict[str, tuple[Any, str]] = {}
    kinds = []
    for layer in reversed(layers(env)):
        kinds.append(type(layer).__name__)
        name = f"{kinds[-1]} {kinds.count(kinds[-1])}"
        for attribute, value in vars(layer).items():
            if isinstance(value, RunningMeanStd):
                places |= {f"{name}.{attribute}.{part}": (value, part) for part in ("mean", "var", "count")}
        if isinstance(layer, NormalizeReward):
            places[f"{name}.discounted_reward"] = layer, "discounted_reward"
    return places


def _copy(value: Any) -> Any:
    # A Python float must stay one: as an array it would widen the float32 statistics that it meets.
    return value if type(value) in (int, float) else np.array(value)
