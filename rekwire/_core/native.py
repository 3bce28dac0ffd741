"""One implementation, compiled or interpreted.

A ``Part`` is an ordinary Python object whose *annotated* attributes are mirrored in a block of memory that
compiled code reads and writes. If they are all numbers, arrays or other such parts, its ``@jit`` methods run
compiled. If one is anything else, such as a Gymnasium env or a user's regressor, the very same methods run in
Python, and still call into whichever of its parts are compiled. A compile error is never hidden.

Compiled code may call a part's plain methods too, with numbers for arguments: that is how buffers grow and
how errors get their messages. Such a call may replace arrays, so never hold one in a local across it. A ``@jit``
method cannot make an array itself.

Compiled code reads a part by its type: the dtypes and numbers of axes of its arrays, and the types of its parts.
That is part of its holder's type, so it is fixed once another part holds it.
"""

import inspect
import sys
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Callable
from functools import cache
from numbers import Number
from typing import Any, ClassVar, cast, get_origin

import numba
import numpy as np

from rekwire._core.basics import Saved
from rekwire._core.lowering import (
    FIRST_FIELD_WORD,
    OBJECT_WORD,
    SCALARS,
    STAMP_WORD,
    Method,
    compile_lazily,
    part_type,
    resolved,
)

_FORMATS = {int: "q", float: "d", bool: "?"}
_SLOT_WORDS = 13  # numba's array record: five words, then the shape and strides of up to four axes


def jit[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function, or a method of a ``Part``, on first use."""
    is_method = "." in function.__qualname__.rpartition("<locals>.")[2]
    return cast(Function, Method(function) if is_method else compile_lazily(function))


def vectorized[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function whose sums may be reordered to use the processor's vector units. Threads may share it."""
    return cast(Function, compile_lazily(function, fastmath={"reassoc", "contract"}, nogil=True))


def inlined[Function: Callable[..., Any]](method: Function) -> Function:
    """Compile a method into its callers, for the innermost loops."""
    return cast(Function, Method(method, inlined=True))


def deferred[Function: Callable[..., Any]](method: Function) -> Function:
    """Compile a method only when it is first called, for what many runs never need. It cannot be inlined."""
    return cast(Function, Method(method, deferred=True))


class Part(Saved):
    """An object that compiled code can use. Subclasses annotate the public attributes that it may see."""

    _fields: ClassVar[dict[str, tuple[int, Any]]] = {}  # name: (first word of its slot, annotation)
    _references: ClassVar[dict[str, None]] = {}  # the fields that are not numbers
    _words: ClassVar[int] = FIRST_FIELD_WORD
    _numba_type_: Any  # numba reads this; None where the part is interpreted
    _held = False  # whether another part has taken this one's type into its own

    def __init_subclass__(cls) -> None:
        cls._fields, cls._words = {}, FIRST_FIELD_WORD
        for name, annotation in _annotations(cls).items():
            cls._fields[name] = (cls._words, annotation)
            if annotation in SCALARS:
                index = cls._words * (8 if annotation is bool else 1)
                setattr(cls, name, _scalar("_" + _FORMATS[annotation], index))
            cls._words += 1 if annotation in SCALARS else _SLOT_WORDS
        cls._references = dict.fromkeys(name for name, (_, of) in cls._fields.items() if of not in SCALARS)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        part = super().__new__(cls)
        block = np.zeros(cls._words, np.int64)
        block[OBJECT_WORD] = id(part)
        raw = block.data.cast("B")
        part.__dict__.update({"_" + code: raw.cast(cast(Any, code)) for code in _FORMATS.values()})
        part.__dict__.update(_block=block, _address=block.ctypes.data, _kinds=dict.fromkeys(cls._references))
        part._settle_type()
        return part

    def __setattr__(self, name: str, value: Any) -> None:
        own, kind = self.__dict__, None
        if name not in self._references or own.get(name, own) is value:
            object.__setattr__(self, name, value)
            return
        slot: Any
        slot, annotation = self._fields[name]
        record: Any = 0
        if isinstance(value, np.ndarray):
            if not (value.flags.c_contiguous and value.ndim <= 4):
                raise TypeError(f"{type(self).__name__}.{name} must be C-contiguous, with at most four axes")
            address = value.__array_interface__["data"][0]
            record = (0, 0, value.size, value.itemsize, address, *value.shape, *value.strides)
            slot, kind = slice(slot, slot + len(record)), _array_type(value.dtype, value.ndim)
        elif isinstance(value, Part):
            child = value.__dict__
            record, kind = child["_address"], child["_numba_type_"]
            child["_held"] = kind is not None
        elif isinstance(annotation, str | ForwardRef) and isinstance(value, Number):
            raise TypeError(
                f"{type(self).__name__}.{name} holds a number, but its annotation {annotation!r} was not defined "
                "in the module when the class was made; annotate it int, float or bool"
            )
        if own["_kinds"][name] is not kind:
            self._retype(name, kind)
        # Only now, past every refusal, may the old value go: the block points into it.
        own["_block"][slot], own[name] = record, value

    def __delattr__(self, name: str) -> None:
        if name in self._references:
            self._retype(name, None)
        object.__delattr__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields} | super().__getstate__()

    @property
    def compiled(self) -> bool:
        """Whether this part's ``@jit`` methods run compiled."""
        return self._numba_type_ is not None and not numba.config.DISABLE_JIT

    def _address_of(self, name: str, *kinds: Any) -> int:
        return inspect.getattr_static(type(self), name).address(*kinds)

    def _retype(self, name: str, kind: Any) -> None:
        kinds = self.__dict__["_kinds"]
        if self._held:
            raise TypeError(
                f"{type(self).__name__}.{name} cannot change from {kinds[name]} to {kind or 'an interpreted value'}, "
                "as another part holds this one; keep the type, or change a copy and give that to the holder"
            )
        kinds[name] = kind
        self._settle_type()

    def _settle_type(self) -> None:
        own = self.__dict__
        complete = all(kind is not None for kind in own["_kinds"].values())
        kind = own["_numba_type_"] = part_type(type(self), tuple(own["_kinds"].items())) if complete else None
        own["_q"][STAMP_WORD] = 0 if kind is None else kind.stamp


def _annotations(cls: type) -> dict[str, Any]:
    """The public attributes that a class of parts annotates, after those of its bases."""
    found: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        namespace = getattr(sys.modules.get(base.__module__), "__dict__", {})
        for name, written in get_annotations(base, format=Format.FORWARDREF).items() if issubclass(base, Part) else ():
            if not name.startswith("_") and get_origin(annotation := resolved(written, namespace)) is not ClassVar:
                found.setdefault(name, annotation)
    return found


def _scalar(view: str, index: int) -> property:
    def read(part: Part) -> Any:
        return part.__dict__[view][index]

    def write(part: Part, value: Any) -> None:
        part.__dict__[view][index] = value

    return property(read, write)


@cache
def _array_type(dtype: np.dtype, ndim: int) -> Any:
    return numba.types.Array(numba.from_dtype(dtype), ndim, "C")
