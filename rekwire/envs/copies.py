"""Copies of envs, and of whatever else a run must have to itself."""

import io
import pickle
from typing import Any

import gymnasium as gym
from gymnasium.utils import EzPickle

from rekwire.envs.task import ONLOOKERS


def copied(thing: Any, without: tuple[type, ...] = ()) -> Any:
    """A copy, closures and all, less the wrappers of the types ``without``.

    Classes are shared: unpickling one would cut its methods off from their globals.
    """
    import cloudpickle

    classes: dict[str, type] = {}

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            if not isinstance(value, type):
                return None
            classes[str(id(value))] = value
            return str(id(value))

        def reducer_override(self, value: Any) -> Any:
            return (_same, (value.env,)) if type(value) in without else super().reducer_override(value)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: str) -> type:
            return classes[key]

    Pickler(file := io.BytesIO()).dump(thing)
    return Unpickler(io.BytesIO(file.getvalue())).load()


def spare_env(env: gym.Env) -> gym.Env:
    """A copy that records no videos over the original's."""
    spare, core = copied(env, ONLOOKERS), env.unwrapped
    if isinstance(core, EzPickle):  # Its copy is made anew, without the settings that were assigned since.
        vars(spare.unwrapped).update({name: value for name, value in vars(core).items() if _is_setting(value)})
    return spare


def _is_setting(value: Any) -> bool:
    return isinstance(value, int | float | str)


def _same(thing: Any) -> Any:
    return thing
