"""Describing objects so that another process can tell whether they are the same, and name what is not.

Pickles will not do: they differ between processes, and hold neither code nor the data in files. A description maps
a path such as ``env.pay`` to a short text. It covers attributes, the user's code as it is loaded with the globals
that it reads, that code's source files, and the data files that any of these name.
"""

import contextlib
import copyreg
import enum
import functools
import hashlib
import inspect
import io
import marshal
import os
import random
import sys
import threading
import types
from collections.abc import Collection
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from rekwire._core.basics import Configured, as_array
from rekwire._core.native import Part
from rekwire.envs import files
from rekwire.envs.bytecode import read
from rekwire.envs.effects import Effects
from rekwire.envs.model import Model

SOURCE, FILE, CODE = "the source of ", "the file ", "code "
MAX_TEXT = 60
MAX_LISTED = 32  # The entries of a larger container share one digest.
MAX_SEED = 2**64  # The operating system's seeds have 128 bits.

_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, slice, np.generic, np.dtype, type(...))
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_GLOBAL_GENERATORS = (np.random.rand.__self__, random.random.__self__)  # type: ignore[attr-defined]
_PLUMBING = (type(threading.Lock()), type(threading.RLock()), io.IOBase, gym.envs.registration.EnvSpec)
_LAZY_IMPORT: Any = getattr(types, "LazyImportType", ())  # from Python 3.15
_BOOKKEEPING = {"_cached_spec", "_np_random", "_np_random_seed", "_saved_kwargs", "spec"}
_INCIDENTAL = {"render_mode", "metadata", "_metadata", "_update_running_mean", "_ezpickle_args", "_ezpickle_kwargs"}
_GENERATED = {"_abc_impl", "__annotate_func__"}
_WRITING = {"w", "a", "x", "wb", "ab", "write", "write_text", "write_bytes", "touch", "save", "savetxt", "to_csv"}
_REFLECTION = {("eval",), ("exec",), ("globals",), ("__import__",), ("import_module",), ("importlib", "import_module")}


class Description:
    """The parts of ``things``, which are given by name.

    Args:
        exact: Describe all that decides a run's numbers. Otherwise an env's counters, generators and running
            statistics are left out, as are the versions of libraries.
        skip: Paths to leave out.

    Attributes:
        parts: A text for each path.
        hidden: The paths whose content cannot be read.
        arguments: The paths of attributes that are named as an argument of their owner's constructor.
        generators: The random generators that were met, by path, less those that a reset seeds in place.
        texts: The strings that were met.
        writes: Whether the code looks able to write files. If not, a file that changes is the user's edit.
    """

    def __init__(self, things: dict[str, Any], *, exact: bool = False, skip: Collection[str] = ()) -> None:
        self.exact, self.skip, self.effects = exact, skip, Effects()
        self.parts: dict[str, str] = {}
        self.hidden: set[str] = set()
        self.arguments: set[str] = set()
        self.generators: dict[str, Any] = {}
        self.texts: set[str] = set()
        self.writes = False
        self._seen: dict[int, tuple[str, Any]] = {}  # It keeps each object alive, so that ids stay distinct.
        self._files: set[str] = set()
        self._homes: set[str] = set()
        self._modules: set[str] = set()
        self._named = set(map(id, things.values()))
        for path, thing in things.items():
            try:
                self._add(path, thing)
            except RecursionError:
                self.hidden.add(path)
        self.parts |= {SOURCE + name: text for name, text in files.sources(self._files, self._modules).items()}
        for name, text in files.data(self.texts, self._homes).items():
            self.parts[FILE + name] = text or "too large"
            self.hidden |= set() if text else {FILE + name}

    def _add(self, path: str, thing: Any) -> None:
        if path in self.skip:
            return
        if isinstance(thing, enum.Enum):
            text = self._plain([thing])
        elif isinstance(thing, _SCALARS):
            text = self._plain(thing)
        elif isinstance(thing, os.PathLike):
            self.texts.add(os.path.abspath(thing) if str(thing) == "." else os.fsdecode(thing))
            text = self._plain(os.fsdecode(thing))
        elif isinstance(thing, np.ndarray) and thing.dtype != object:
            self.texts.update(thing.ravel().tolist() if thing.dtype.kind == "U" else ())
            text = (
                repr(thing.tolist()) if thing.size <= 4 else f"{thing.shape} {thing.dtype} {_digest(thing.tobytes())}"
            )
        elif inspect.isclass(thing):
            text = self._class(thing)
        elif isinstance(thing, ModuleType):
            text = self._module(thing, vars(thing))
        elif id(thing) in self._seen:
            text = f"as {self._seen[id(thing)][0]}"
        else:
            if type(thing) not in (tuple, frozenset):  # Whether equal constants are one object is Python's affair.
                self._seen[id(thing)] = path, thing
            text = self._compound(path, thing)
        self.parts[path] = text if len(text) <= MAX_TEXT else f"{text[: MAX_TEXT - 16]}... {_digest(text.encode())}"

    def _plain(self, value: Any) -> str:
        entries = value if isinstance(value, list) else [value]
        self.texts.update(entry for entry in entries if isinstance(entry, str) and 0 < len(entry) < 4096)
        return repr(value.item() if isinstance(value, np.generic) else value)

    def _compound(self, path: str, thing: Any) -> str:
        if type(thing) in (list, tuple, set, frozenset, dict, MappingProxyType):
            return self._container(path, thing)
        if isinstance(thing, FunctionType):
            return self._function(path, thing)
        if isinstance(thing, _GENERATORS):
            return self._generator(path, thing)
        if isinstance(thing, Model):
            return thing.digest
        if isinstance(thing, _PLUMBING) or (isinstance(thing, RunningMeanStd) and not self.exact):
            self.texts.update([name] if isinstance(name := getattr(thing, "name", None), str) else ())
        elif hasattr(type(thing), "detach") and hasattr(type(thing), "cpu"):
            self._add(f"{path}.data", as_array(thing))
        elif hasattr(type(thing), "__get__") or inspect.isroutine(thing):
            # Methods, properties, and functions under a decorator such as ``lru_cache`` or ``numba.njit``.
            wrapped = ("__self__", "__func__", "__wrapped__", "fget", "fset", "func", "args", "keywords")
            if inner := {name: getattr(thing, name) for name in wrapped if hasattr(thing, name)}:
                self._attributes(path, thing, inner)
            else:
                self._attributes(path, thing, getattr(thing, "__dict__", {}))
            return str(getattr(thing, "__name__", type(thing).__name__))
        else:
            self._object(path, thing)
        return self._class(type(thing))

    def _container(self, path: str, thing: Any) -> str:
        keyed = isinstance(thing, dict | MappingProxyType)
        entries = list(thing.values()) if keyed else list(thing)
        if isinstance(thing, set | frozenset):
            entries.sort(key=repr)
        if len(entries) > MAX_LISTED and "'" not in repr(entries[0]):  # Strings must be seen, as they may name files.
            with contextlib.suppress(ValueError):
                return f"{len(entries)} entries {_digest(marshal.dumps(thing, 2))}"
        if not keyed and all(isinstance(entry, _SCALARS) for entry in entries):
            return self._plain(entries)
        keys = list(thing) if keyed else list(range(len(entries)))
        for number, (key, entry) in enumerate(zip(keys, entries, strict=True)):
            if not isinstance(key, _SCALARS):
                self._add(f"{path}.keys[{number}]", key)
                keys[number] = key = number
            self._add(f"{path}[{key!r}]", entry)
        return f"keys {keys}" if keyed else f"{len(entries)} entries"

    def _generator(self, path: str, generator: Any) -> str:
        if any(generator is each for each in _GLOBAL_GENERATORS):
            return "the global generator"
        self.generators[path] = generator
        seed = generator_seed(generator)
        return generator_state(generator) if self.exact else f"a generator of seed {seed if seed < MAX_SEED else None}"

    def _object(self, path: str, thing: Any) -> None:
        kind, state = type(thing), object.__getstate__(thing)
        if isinstance(thing, gym.Env):
            self.effects.add(thing)
        elif isinstance(thing, Configured) and files.is_installed(kind.__module__) and not self.exact:
            state = thing.settings()
        else:
            try:
                # Pickle's view reaches what is not an attribute: a deque's items, a date, a C object's state.
                content, pickled = _reduced(thing)
            except Exception:
                self.hidden.add(path)
            else:
                if content:
                    self._add(f"{path}.content", content)
                if files.is_installed(kind.__module__) or isinstance(thing, Part):
                    state = pickled
        if isinstance(state, tuple) and len(state) == 2 and isinstance(state[1], dict) and hasattr(kind, "__slots__"):
            state = (state[0] or {}) | state[1]
        if state is not None:
            hidden = set(self.hidden)
            self._attributes(path, thing, state if isinstance(state, dict) else {"state": state})
            if isinstance(thing, gym.utils.EzPickle) and files.is_installed(kind.__module__):
                self.hidden = hidden  # By that mixin a library says that its arguments decide its simulator.

    def _attributes(self, path: str, owner: Any, attributes: dict[str, Any]) -> None:
        kind: Any = type(owner)
        effects, (arguments, ignored) = self.effects, _layout(kind)
        if isinstance(owner, gym.Env | gym.Space):
            ignored = ignored | _BOOKKEEPING | (set() if self.exact else _INCIDENTAL)
        if isinstance(owner, gym.Wrapper) and id(owner) in self._named:
            ignored = ignored | {"env"}  # The caller names the layers that count.
        for name, value in sorted(attributes.items(), key=lambda item: str(item[0])):
            inner, attribute = f"{path}.{name}", (id(owner), name)
            if is_generator := isinstance(value, _GENERATORS):
                self._generator(inner, value)
            if is_generator and attribute in effects.seeded:
                if not isinstance(value, np.random.Generator):
                    self.generators.pop(inner, None)
            elif name in ignored or attribute in effects.replaced:
                continue
            elif name in arguments:
                self.arguments.add(inner)
                self._add(inner, value)
            elif self.exact or attribute not in effects.moving:
                self._add(inner, value)

    def _class(self, kind: type) -> str:
        name = kind.__qualname__
        if id(kind) not in self._seen:
            self._seen[id(kind)] = name, kind
            if not files.is_installed(kind.__module__):
                self._note_source(kind.__module__, getattr(sys.modules.get(kind.__module__), "__file__", None))
                path = self._free(f"class {name}")
                self.parts[path] = ", ".join(map(self._class, kind.__bases__))
                for member, value in sorted(vars(kind).items()):
                    if member not in _GENERATED and (not member.startswith("__") or isinstance(value, FunctionType)):
                        self._add(f"{path}.{member}", value)
            elif self.exact and kind.__module__.partition(".")[0] not in sys.stdlib_module_names:
                self._note_library(kind.__module__)
        return name

    def _module(self, module: ModuleType, names: Collection[str]) -> str:
        """A module, with those of its globals if it is the user's."""
        if not files.is_installed(module.__name__):
            self._note_source(module.__name__, getattr(module, "__file__", None))
            self._globals(vars(module), [name for name in names if not name.startswith("__")])
        return f"module {module.__name__}"

    def _function(self, path: str, function: FunctionType) -> str:
        with contextlib.suppress(ValueError):  # A cell may be empty.
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                self._add(f"{path}.{name}", cell.cell_contents)
        if files.is_installed(module := function.__globals__.get("__name__", function.__module__)):
            if self.exact:
                self._note_library(module)
            return function.__qualname__
        self._note_source(module, function.__code__.co_filename)
        extras = {"defaults": function.__defaults__, "keywords": function.__kwdefaults__, **vars(function)}
        self._attributes(path, function, {name: value for name, value in extras.items() if value is not None})
        code = read(function.__code__)
        self.texts |= code.texts
        self._modules |= code.imports
        self.writes |= bool(_WRITING & {*code.texts, *(name[-1] for name in code.names)})
        self._globals(function.__globals__, code.globals - {"__file__", "__name__"}, code.names)
        if code.names & _REFLECTION:
            self.hidden.add(path)
        if any({"environ", "getenv"} & set(name) for name in code.names):
            self.parts |= {f"${name}": _digest(os.fsencode(os.environ[name])) for name in self.texts & set(os.environ)}
        if ("sys", "argv") in code.names:
            self._add("sys.argv", sys.argv[1:])
        return CODE + code.digest

    def _globals(
        self, namespace: dict[str, Any], used: Collection[str], names: Collection[tuple[str, ...]] = ()
    ) -> None:
        for name in sorted(used):
            if name not in namespace:
                continue
            value, members = namespace[name], {each[1:2] for each in names if each[0] == name}
            if isinstance(value, _LAZY_IMPORT):
                with contextlib.suppress(ImportError):  # Only code that never runs here may need it.
                    value = value.resolve()
            if isinstance(value, ModuleType) and members and () not in members:
                self._module(value, [member for (member,) in members])  # Only what the code takes from it.
            elif (key := hash((name, id(value)))) not in self._seen:
                self._seen[key] = name, value
                self._add(self._free(f"global {name}"), value)

    def _free(self, path: str) -> str:
        """A path of its own for each of two things of one name."""
        while path in self.parts:
            path += "'"
        self.parts[path] = ""
        return path

    def _note_source(self, module: str, file: str | None) -> None:
        if file and os.path.isfile(file):
            self._homes.add(os.path.dirname(os.path.abspath(file)))
            # A script also says how long to run and what to print, so it counts only as it is loaded.
            if module != "__main__":
                self._files.add(file)

    def _note_library(self, module: str) -> None:
        if file := getattr(sys.modules.get(module), "__file__", None):
            version = getattr(sys.modules.get(module.partition(".")[0]), "__version__", "")
            self.parts[f"module {module}"] = f"{version} {files.digest(file)}"


def generator_seed(generator: Any) -> int:
    """The number that a NumPy ``Generator`` was seeded with, or else ``MAX_SEED``."""
    seed = getattr(getattr(getattr(generator, "bit_generator", None), "seed_seq", None), "entropy", None)
    return int(seed) if isinstance(seed, int | np.integer) else MAX_SEED


def generator_state(generator: Any) -> str:
    """A digest of where a generator is in its stream."""
    if isinstance(generator, random.SystemRandom):
        return os.urandom(6).hex()
    if isinstance(generator, random.Random):
        return f"{hash(generator.getstate()[1]):x}"
    state = generator.bit_generator.state if hasattr(generator, "bit_generator") else generator.get_state(legacy=False)
    return _digest(marshal.dumps(state, 2))


def _reduced(thing: Any) -> tuple[list[Any], Any]:
    """What pickle would rebuild ``thing`` from: its arguments and items, and its state."""
    reducer: Any = copyreg.dispatch_table.get(type(thing))
    reduced: Any = reducer(thing) if reducer else thing.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [reduced], None
    state, items, pairs = (*reduced[2:], None, None, None)[:3]
    return [*(each for each in reduced[1] if each is not type(thing)), *(items or ()), *(pairs or ())], state


@functools.lru_cache(4096)
def _layout(kind: type) -> tuple[set[str], set[str]]:
    """The attributes that a class's arguments would have, and those that are caches."""
    arguments, caches = set(), set()
    for base in kind.__mro__:
        if code := getattr(vars(base).get("__init__"), "__code__", None):
            names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
            arguments |= {*names, *(f"_{name}" for name in names)}
        caches |= {name for name, member in vars(base).items() if isinstance(member, functools.cached_property)}
    return arguments, caches


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
