"""Telling whether two runs had the same settings, across processes."""

import functools
import hashlib
import inspect
import json
import platform
import sys
import sysconfig
from types import CodeType
from typing import Any

import numpy as np

import rekwire
from rekwire._core.basics import Configured, as_array
from rekwire.experiment.result import plain

LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def versions() -> dict[str, str]:
    """The versions that a run's numbers depend on."""
    libraries = {name: sys.modules[name].__version__ for name in ("numpy", "numba", "gymnasium")}
    return {"rekwire": rekwire.__version__, "python": platform.python_version()} | libraries


def fingerprint(*things: Any) -> str:
    """A digest of settings, data and the user's own code. Pickles will not do: they differ between processes."""
    return hashlib.sha256(json.dumps(_describe(things, {})).encode()).hexdigest()[:12]


def _describe(thing: Any, seen: dict[int, Any]) -> Any:
    if thing is None or isinstance(thing, str | bytes | int | float | np.generic | range):
        return plain(thing)
    if isinstance(thing, list | tuple):
        return [_describe(entry, seen) for entry in thing]
    if isinstance(thing, set | frozenset):
        return sorted(json.dumps(_describe(entry, seen)) for entry in thing)
    if isinstance(thing, np.ndarray) or (hasattr(thing, "detach") and not inspect.isclass(thing)):
        array = thing if isinstance(thing, np.ndarray) else as_array(thing)
        content = (
            _describe(array.tolist(), seen) if array.dtype == object else hashlib.sha256(array.tobytes()).hexdigest()
        )
        return [array.shape, content]
    if id(thing) in seen:
        return "seen"
    seen[id(thing)] = thing
    if isinstance(thing, dict):
        return [_describe(item, seen) for item in thing.items()]
    return _describe(_parts(thing), seen)


def _parts(thing: Any) -> Any:
    if isinstance(thing, CodeType):
        return thing.co_code.hex(), thing.co_consts, thing.co_names
    if inspect.ismodule(thing):
        return thing.__name__
    if inspect.isroutine(thing) or inspect.isclass(thing):
        owner = [thing.__self__] if inspect.ismethod(thing) else []
        return [thing.__qualname__, *owner, *([] if _is_installed(thing) else _own_code(thing))]
    if isinstance(thing, functools.partial):
        return thing.func, thing.args, thing.keywords
    if isinstance(thing, Configured):
        return type(thing), thing.settings()
    return type(thing), getattr(thing, "__name__", None), getattr(thing, "__dict__", None)


def _is_installed(thing: Any) -> bool:
    name = getattr(thing, "__module__", None) or "builtins"
    path = getattr(sys.modules.get(name), "__file__", None) or ""
    return name.partition(".")[0] in ("builtins", "rekwire") or (
        name != "__main__" and path.startswith(LIBRARY_FOLDERS)
    )


def _own_code(thing: Any) -> list[Any]:
    if inspect.isclass(thing):
        members = {name: value for name, value in vars(thing).items() if inspect.isfunction(value) or name[0] != "_"}
        return [thing.__bases__, members]
    if not inspect.isfunction(thing := getattr(thing, "__func__", thing)):
        return []
    used = {name: thing.__globals__[name] for name in _names(thing.__code__) if name in thing.__globals__}
    return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, inspect.getclosurevars(thing).nonlocals, used]


def _names(code: CodeType) -> list[str]:
    return [
        *code.co_names,
        *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)),
    ]
