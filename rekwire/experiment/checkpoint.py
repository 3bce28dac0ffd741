"""Saving and loading agents.

An object is stored as its class's name and its attributes, and only rekwire's own ``Saved`` classes are ever
built from a file. The user's own regressor and features are not stored: the caller hands them back.
"""

import os
import sys
from importlib import import_module
from typing import Any

import numpy as np

from rekwire._core.basics import Saved
from rekwire.agents import Agent
from rekwire.experiment.archive import CheckpointError, read_archive, write_archive
from rekwire.experiment.identity import versions
from rekwire.features import FeatureMap, Function, Network, Transformer
from rekwire.regressors import Kernel, Linear, Tabular

CHECKPOINT_NAME = "checkpoint.rekwire"  # in a log folder
KERNELS = "sklearn.gaussian_process.kernels"
Path = str | os.PathLike[str]


def save(agent: Agent | None, path: Path, **extras: Any) -> None:
    """Write the agent, and any ``extras`` beside it, atomically."""
    encoder = _Encoder(agent)
    content = {name: encoder.encode(value) for name, value in {"agent": agent, **extras}.items()}
    write_archive(path, content | {"versions": versions()}, encoder.arrays)


def load(path: Path, regressor: Any = None, features: Any = None) -> Agent:
    """Open a checkpoint, or a log folder's. No code is run from the file.

    Args:
        path: What ``agent.save`` wrote, or the ``logdir`` of a run that left a checkpoint.
        regressor: Your own regressor, untrained, if the agent had one. Built-in ones are in the file.
        features: Your own function, transformer or module, if the agent had one.
    """
    path = os.path.join(path, CHECKPOINT_NAME) if os.path.isdir(path) else path
    agent = load_all(path, regressor, features)["agent"]
    if not isinstance(agent, Agent):
        raise CheckpointError(f"{path} holds no agent")
    return agent


def load_all(path: Path, regressor: Any = None, features: Any = None) -> dict[str, Any]:
    """The agent and the extras."""
    content, arrays = read_archive(path)
    decoder = _Decoder(path, arrays, {"regressor": regressor, "features": features})
    return {name: decoder.decode(value) for name, value in content.items() if name != "versions"}


class _Encoder:
    def __init__(self, agent: Agent | None) -> None:
        self.regressor, self.features = getattr(agent, "regressor", None), getattr(agent, "features", None)
        self.arrays: list[Any] = []
        self.seen: dict[int, tuple[int, Any]] = {}  # It keeps each object alive, so that ids stay distinct.

    def encode(self, value: Any, owner: Any = None) -> Any:
        if isinstance(value, np.generic):
            return {"scalar": value.item(), "dtype": value.dtype.str}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, tuple):
            return {"tuple": [self.encode(entry) for entry in value]}
        if id(value) in self.seen:
            return {"same": self.seen[id(value)][0]}
        self.seen[id(value)] = (number := len(self.seen)), value
        return {"id": number} | self.shared(value, owner)

    def shared(self, value: Any, owner: Any) -> dict[str, Any]:
        kind = type(value)
        if value is self.regressor and kind not in (Linear, Tabular, Kernel):
            return {"plugin": "regressor", "name": kind.__name__}
        if isinstance(value, np.ndarray):
            return {"array": self.store(value)}
        if isinstance(value, list):
            if len(value) > 8 and all(
                isinstance(row, np.ndarray) and row.shape == value[0].shape and row.dtype == value[0].dtype
                for row in value
            ):
                return {"rows": self.store(np.array(value))}
            return {"list": [self.encode(entry) for entry in value]}
        if isinstance(value, set):
            return {"set": [self.encode(entry) for entry in value]}
        if isinstance(value, dict):
            return {"dict": [[self.encode(key), self.encode(entry)] for key, entry in value.items()]}
        if isinstance(value, Saved) and kind.__module__.startswith("rekwire."):
            attributes = {name: self.encode(entry, value) for name, entry in value.__getstate__().items()}
            return {"class": f"{kind.__module__}:{kind.__name__}", "state": attributes}
        if kind.__module__ == KERNELS:
            return {"kernel": kind.__name__, "parameters": self.encode(value.get_params(deep=False))}
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            return {"tensor": self.store(value.detach().cpu().numpy())}
        return self.plugin(value, owner)

    def plugin(self, value: Any, owner: Any) -> dict[str, Any]:
        name = getattr(value, "__name__", type(value).__name__)
        if isinstance(value, FeatureMap) and value is not self.features:
            return {"plugin": "features", "name": name, "bound": self.encode((value.space, value.dimension))}
        if value is self.features or isinstance(owner, FeatureMap):
            return {"plugin": "features", "name": name}
        if type(self.regressor) is Kernel and hasattr(value, "diag"):
            return {"plugin": "regressor", "name": f"Kernel({name})", "attribute": "kernel"}
        raise TypeError(f"cannot save a {name}; a state_dict may hold numbers, text, arrays, tensors, lists and dicts")

    def store(self, array: Any) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1


class _Decoder:
    def __init__(self, path: Path, arrays: list[Any], plugins: dict[str, Any]) -> None:
        self.path, self.arrays, self.plugins = path, arrays, plugins
        self.seen: dict[int, Any] = {}

    def decode(self, data: Any) -> Any:
        match data:
            case {"same": number}:
                return self.seen[number]
            case {"id": number}:
                self.seen[number] = self.shared(data)
                return self.seen[number]
            case {"scalar": value, "dtype": dtype}:
                return np.dtype(dtype).type(value)
            case {"bytes": text}:
                return bytes.fromhex(text)
            case {"tuple": entries}:
                return tuple(map(self.decode, entries))
        return data

    def shared(self, data: dict[str, Any]) -> Any:
        match data:
            case {"array": number}:
                return self.arrays[number]
            case {"rows": number}:
                return list(self.arrays[number])
            case {"list": entries}:
                return list(map(self.decode, entries))
            case {"set": entries}:
                return set(map(self.decode, entries))
            case {"dict": items}:
                return {self.decode(key): self.decode(entry) for key, entry in items}
            case {"class": name, "state": state}:
                kind = self.trusted(name, Saved)
                value = self.seen[data["id"]] = kind.__new__(kind)
                value.__setstate__({key: self.decode(entry) for key, entry in state.items()})
                return value
            case {"kernel": name, "parameters": parameters}:
                return self.trusted(f"{KERNELS}:{name}", import_module(KERNELS).Kernel)(**self.decode(parameters))
            case {"tensor": number}:
                return import_module("torch").from_numpy(self.arrays[number])
        return self.plugin(data)

    def trusted(self, name: str, base: type) -> Any:
        module, _, attribute = name.partition(":")
        kind = getattr(sys.modules.get(module), attribute, None) if module.startswith(("rekwire.", KERNELS)) else None
        if not (isinstance(kind, type) and issubclass(kind, base)):
            raise CheckpointError(f"{self.path} names {name}, which is not a class that a checkpoint may hold")
        return kind

    def plugin(self, data: dict[str, Any]) -> Any:
        role, given = data["plugin"], self.plugins[data["plugin"]]
        if given is None:
            raise CheckpointError(
                f"{self.path} was saved with your own {role}, {data['name']}, and holds no code; "
                f"hand it back with rekwire.load(path, {role}=...)"
            )
        if "bound" in data:
            space, dimension = self.decode(data["bound"])
            given = given.bind(space)
            given.dimension = dimension
        elif "attribute" in data:
            given = given.kernel
        elif isinstance(given, Function | Transformer | Network):
            (given,) = given.settings().values()
        elif role == "regressor" and type(given).__name__ != data["name"]:
            raise CheckpointError(f"{self.path} was saved with a {data['name']}, not a {type(given).__name__}")
        return given
