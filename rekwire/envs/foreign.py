"""Envs of other libraries, as they come: any dm_env, and what bsuite and MiniGrid keep of their time limits."""

import importlib
import itertools
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class DmEnv(gym.Env):
    """A dm_env as a Gymnasium env. A last step with discount 0 terminates, and any other is a time limit.

    A dm_env takes no seed at ``reset``, so give it one when you make it.
    """

    def __init__(self, source: Any) -> None:
        self.source = source
        self.observation_space, self.action_space = _space(source.observation_spec()), _space(source.action_spec())
        if horizon := _bsuite_horizon(getattr(source, "raw_env", source)):
            self.facts = {"horizon": horizon}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.source.reset().observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self.source.step(action)
        terminated = step.last() and step.discount == 0
        return step.observation, step.reward, terminated, step.last() and not terminated, {}

    def close(self) -> None:
        self.source.close()


def _space(spec: Any) -> spaces.Space:
    if isinstance(spec, Mapping):
        return spaces.Dict({name: _space(part) for name, part in spec.items()})
    if isinstance(spec, tuple | list):
        return spaces.Tuple([_space(part) for part in spec])
    whole = np.issubdtype(spec.dtype, np.integer)
    if whole and spec.shape == () and hasattr(spec, "minimum"):
        return spaces.Discrete(int(spec.maximum) - int(spec.minimum) + 1, start=int(spec.minimum))
    least, most = (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max) if whole else (-np.inf, np.inf)
    low, high = (0, 1) if spec.dtype == bool else (getattr(spec, "minimum", least), getattr(spec, "maximum", most))
    return spaces.Box(np.full(spec.shape, low, spec.dtype), np.full(spec.shape, high, spec.dtype), dtype=spec.dtype)


def _bsuite_horizon(env: Any) -> int | None:
    """The most steps in an episode, which each env keeps in its own way."""
    match type(env).__module__.split("."):
        case ["bsuite", *_, "bandit"]:
            return 1
        case ["bsuite", *_, "catch"]:
            return env._rows - 1
        case ["bsuite", *_, "deep_sea"]:
            return env._size
        case ["bsuite", *_, "mountain_car"]:
            return env._max_steps
        case ["bsuite", *_, "cartpole" | "cartpole_swingup"]:  # Its clock is a sum of floats.
            times = itertools.accumulate(itertools.repeat(env._timescale))
            return next(steps for steps, time in enumerate(times, 1) if time > env._max_time)
    return None


def make(name: str, **arguments: Any) -> gym.Env:
    """``gymnasium.make``. MiniGrid registers its ids when it is imported, and its envs come as their image view."""
    if not name.lower().startswith("minigrid-"):
        return gym.make(registered(name), **arguments)
    wrappers = importlib.import_module("minigrid.wrappers")
    return wrappers.ImgObsWrapper(gym.make(registered(name), **arguments))


def registered(name: str) -> str:
    """The id that ``name`` stands for, in any letter case, and with or without a built-in task's affixes."""
    ids, lower = {known.lower(): known for known in gym.registry}, name.lower()
    return ids.get(lower) or ids.get(f"rekwire/{lower}") or ids.get(f"rekwire/{lower}-v0") or name
