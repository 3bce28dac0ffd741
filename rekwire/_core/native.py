"""One implementation, compiled or interpreted.

A ``Part`` is an ordinary Python object whose *annotated* attributes are mirrored in a block of memory that
compiled code reads and writes. If they are all numbers, arrays or other such parts, its ``@jit`` methods run
compiled. If one is anything else, such as a Gymnasium env or a user's regressor, the very same methods run in
Python, and still call into whichever of its parts are compiled. A compile error is never hidden.

Compiled code may call a part's plain methods too, with numbers for arguments: that is how buffers grow and
how errors get their messages. Such a call may replace arrays, so never hold one in a local across it.
"""

import hashlib
import inspect
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import MethodType
from typing import Any, ClassVar, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, imputils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing import templates
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)

from rekwire._core.basics import Saved

Function = TypeVar("Function", bound=Callable[..., Any])

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
_FORMATS = {int: "q", float: "d", bool: "?"}
_SLOT_WORDS = 13  # numba's array record: five words, then the shape and strides of up to four axes


@cache
def _cache_folder() -> Path | None:
    """A writable folder named after the compiled source, since numba misses edits to callees in other files."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    compiled = b"".join(source for source in sources if b"rekwire._core.native" in source or b"import numba" in source)
    key = hashlib.sha256(compiled + f"{numba.__version__}{numba.config.BOUNDSCHECK}".encode()).hexdigest()[:16]
    with suppress(OSError, RuntimeError):
        home = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(home, "rekwire", key)
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        return folder
    return None


@global_compiler_lock
def _compile(function: Callable[..., Any], subfolder: str, reorder: bool = False) -> Any:
    folder, users_folder = _cache_folder(), numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder / subfolder) if folder else users_folder
    try:
        fastmath = {"reassoc", "contract"} if reorder else False
        options = {"error_model": "numpy", "fastmath": fastmath, "no_cfunc_wrapper": True}
        return numba.njit(function, cache=folder is not None, **options)
    finally:
        numba.config.CACHE_DIR = users_folder


def jit(function: Function) -> Function:
    """Compile a function, or a method of a ``Part``, on first use."""
    is_method = "." in function.__qualname__
    return cast(Function, _Method(function) if is_method else _compile(function, "functions"))


def vectorized(function: Function) -> Function:
    """Compile a function whose sums may be reordered to use the processor's vector units."""
    return cast(Function, _compile(function, "functions", reorder=True))


class _Method:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.__doc__ = function.__doc__
        self.compiled: dict[int, Any] = {}
        self.entries: dict[int, Callable[..., Any]] = {}
        _lower_calls_to(function.__name__)

    def dispatcher(self, kind: "_PartType") -> Any:
        if kind._code not in self.compiled:
            # A cache folder for each type, because numba's index is not safe against parallel writers.
            self.compiled[kind._code] = _compile(self.function, kind.name)
        return self.compiled[kind._code]

    def entry(self, kind: "_PartType") -> Callable[..., Any]:
        """What Python calls. A method that takes only numbers skips numba's dispatch, which is half of a call."""
        dispatcher, parameters = self.dispatcher(kind), list(inspect.signature(self.function).parameters.values())
        annotations = [getattr(each.annotation, "__metadata__", [each.annotation])[0] for each in parameters[1:]]
        if numba.config.DISABLE_JIT or not all(annotation in _SCALARS for annotation in annotations):
            return dispatcher
        return dispatcher.compile((kind, *map(_SCALARS.get, annotations)))

    def __get__(self, part: "Part | None", owner: type) -> Callable[..., Any]:
        if part is None:
            return self.function
        kind = part._numba_type_
        if kind is None:
            return MethodType(self.function, part)
        if kind._code not in self.entries:
            self.entries[kind._code] = self.entry(kind)
        return MethodType(self.entries[kind._code], part)


def _scalar(view: str, index: int) -> property:
    def read(part: "Part") -> Any:
        return part.__dict__[view][index]

    def write(part: "Part", value: Any) -> None:
        part.__dict__[view][index] = value

    return property(read, write)


class Part(Saved):
    """An object that compiled code can use. Subclasses annotate the public attributes that it may see."""

    _fields: ClassVar[dict[str, tuple[int, Any]]] = {}  # name: (first word of its slot, annotation)
    _references: ClassVar[dict[str, None]] = {}  # the fields that are not numbers
    _words: ClassVar[int] = 1  # word 0 points back to the object
    _numba_type_: Any  # numba reads this; None where the part is interpreted

    def __init_subclass__(cls) -> None:
        cls._fields = dict(cls._fields)
        for name, annotation in inspect.get_annotations(cls).items():
            if name not in cls._fields and not name.startswith("_"):
                cls._fields[name] = (cls._words, annotation)
                if annotation in _SCALARS:
                    index = cls._words * (8 if annotation is bool else 1)
                    setattr(cls, name, _scalar("_" + _FORMATS[annotation], index))
                cls._words += 1 if annotation in _SCALARS else _SLOT_WORDS
        cls._references = dict.fromkeys(name for name, (_, of) in cls._fields.items() if of not in _SCALARS)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        part = super().__new__(cls)
        block = np.zeros(cls._words, np.int64)
        block[0] = id(part)
        raw = block.data.cast("B")
        part.__dict__.update({"_" + code: raw.cast(cast(Any, code)) for code in _FORMATS.values()})
        part.__dict__.update(_block=block, _address=block.ctypes.data, _kinds={}, _numba_type_=None)
        if not cls._references:
            part.__dict__["_numba_type_"] = _part_type(cls, ())
        return part

    def __setattr__(self, name: str, value: Any) -> None:
        own, kind = self.__dict__, None
        if name not in self._references or own.get(name, own) is value:
            object.__setattr__(self, name, value)
            return
        own[name], start = value, self._fields[name][0]
        if isinstance(value, np.ndarray):
            if not (value.flags.c_contiguous and value.ndim <= 4):
                raise TypeError(f"{type(self).__name__}.{name} must be C-contiguous, with at most four axes")
            record = (
                0,
                0,
                value.size,
                value.itemsize,
                value.__array_interface__["data"][0],
                *value.shape,
                *value.strides,
            )
            own["_block"][start : start + len(record)] = record
            kind = _array_type(value.dtype, value.ndim)
        elif isinstance(value, Part):
            own["_block"][start] = value.__dict__["_address"]
            kind = value._numba_type_
        if own["_kinds"].get(name) is not kind:
            own["_kinds"][name] = kind
            kinds = [(key, own["_kinds"].get(key)) for key in self._references]
            complete = all(kind is not None for _, kind in kinds)
            own["_numba_type_"] = _part_type(type(self), tuple(kinds)) if complete else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields} | super().__getstate__()

    @property
    def compiled(self) -> bool:
        """Whether this part's ``@jit`` methods run compiled."""
        return self._numba_type_ is not None and not numba.config.DISABLE_JIT


@cache
def _array_type(dtype: np.dtype, ndim: int) -> Any:
    return types.Array(numba.from_dtype(dtype), ndim, "C")


class _PartType(types.Type):
    def __init__(self, cls: type[Part], references: tuple[tuple[str, Any], ...]) -> None:
        self.cls = cls
        scalars = {name: _SCALARS[of] for name, (_, of) in cls._fields.items() if of in _SCALARS}
        self.members = scalars | dict(references)
        digest = hashlib.sha256(f"{cls.__module__}{self.members}".encode()).hexdigest()[:12]
        super().__init__(f"{cls.__name__}_{digest}")


_part_type: Callable[..., _PartType] = cache(_PartType)
register_model(_PartType)(models.OpaqueModel)


@unbox(_PartType)
def _unbox(kind: _PartType, part: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(part, "_address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _Attributes(templates.AttributeTemplate):
    key = _PartType

    def generic_resolve(self, kind: _PartType, name: str) -> Any:
        if name in kind.members:
            return kind.members[name]
        method = inspect.getattr_static(kind.cls, name, None)
        if not (isinstance(method, _Method) or inspect.isfunction(method)):
            return None
        _lower_calls_to(name)

        class Call(templates.AbstractTemplate):
            key = (_PartType, name)

            def generic(self, args: Any, kws: Any) -> Any:
                # One version of each method is compiled, whatever kind of integer it is given.
                args = tuple(types.int64 if isinstance(arg, types.Integer) else types.unliteral(arg) for arg in args)
                if isinstance(method, _Method):
                    callee = types.Dispatcher(method.dispatcher(kind))
                    return callee.get_call_type(self.context, (kind, *args), kws).as_method()
                result = _SCALARS.get(inspect.signature(method).return_annotation, types.none)
                return templates.signature(result, *args, recvr=kind)

        return types.BoundFunction(Call, kind)


def _slot(context: Any, builder: Any, block: Any, word: int, kind: Any) -> Any:
    address = builder.gep(block, [ir.IntType(64)(8 * word)])
    return builder.bitcast(address, context.get_data_type(kind).as_pointer())


@lower_getattr_generic(_PartType)
def _read(context: Any, builder: Any, kind: _PartType, block: Any, name: str) -> Any:
    member = kind.members[name]
    value = context.unpack_value(builder, member, _slot(context, builder, block, kind.cls._fields[name][0], member))
    if isinstance(member, types.Array):
        # The part owns the array. A constant null owner lets LLVM drop all reference counting.
        value = builder.insert_value(value, value.type.elements[0](None), 0)
    return value


@lower_setattr_generic(_PartType)
def _write(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    kind, given = signature.args
    member = kind.members[name]
    if member not in _SCALARS.values():
        raise TypeError(f"compiled code can assign only numbers, not {kind.cls.__name__}.{name}")
    slot = _slot(context, builder, args[0], kind.cls._fields[name][0], member)
    context.pack_value(builder, member, context.cast(builder, args[1], given, member), slot)


@cache
def _lower_calls_to(name: str) -> None:
    lower_builtin((_PartType, name), _PartType, types.VarArg(types.Any))(partial(_call, name))


def _call(name: str, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[0]
    method = inspect.getattr_static(kind.cls, name)
    if not isinstance(method, _Method):
        return _call_python(name, context, builder, signature, args)
    call = context.get_function(types.Dispatcher(method.dispatcher(kind)), signature)
    result = call(builder, args)
    context.add_linking_libs(getattr(call, "libs", ()))
    return imputils.impl_ret_new_ref(context, builder, signature.return_type, result)


def _call_python(name: str, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    api = context.get_python_api(builder)
    part = builder.load(_slot(context, builder, args[0], 0, types.pyobject))
    boxed = [api.from_native_value(kind, arg) for kind, arg in zip(signature.args[1:], args[1:], strict=True)]
    result = api.call_method(part, name, boxed)
    for argument in boxed:
        api.decref(argument)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
        context.call_conv.return_exc(builder)
    value = api.to_native_value(signature.return_type, result).value
    api.decref(result)
    return value
