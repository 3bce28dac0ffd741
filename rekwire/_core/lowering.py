"""What teaches numba to read a part's block of memory and to call its methods. It leans on numba's internals."""

import hashlib
import inspect
import uuid
from collections.abc import Callable
from functools import cache, partial
from types import MethodType
from typing import Any, get_args, get_origin

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler, imputils
from numba.core.registry import cpu_target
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

from rekwire._core import basics
from rekwire._core.cache import DiskCache, is_ours
from rekwire._core.pipeline import Pipeline

SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "no_rewrites": True}
METHOD_OPTIONS = {"_nrt": False}  # A method allocates nothing, so it needs no reference counts, which slow it.
OBJECT_WORD, STAMP_WORD, FIRST_FIELD_WORD = range(3)  # A block opens with its object's address and its type's stamp.


def compile_lazily(function: Callable[..., Any], **options: Any) -> Any:
    """A dispatcher that compiles ``function`` on first use, or loads it from the cache."""
    dispatcher = numba.njit(function, pipeline_class=Pipeline, **OPTIONS | {"_nrt": True} | options)
    dispatcher._cache = DiskCache(function, options)
    return dispatcher


def resolved(annotation: Any, namespace: dict[str, Any]) -> Any:
    """What an annotation stands for. One that names something not defined there stays a string."""
    try:
        return resolved(eval(annotation, namespace), namespace) if isinstance(annotation, str) else annotation
    except NameError:
        return annotation


def _scalar_type(function: Any, annotation: Any) -> Any:
    """numba's type for a number that ``function`` takes or returns, and ``None`` for anything else."""
    annotation = resolved(annotation, function.__globals__)
    return SCALARS.get(getattr(annotation, "__metadata__", [annotation])[0])


def _result_type(function: Any) -> Any:
    """numba's type for what ``function`` is annotated to return: a number, a tuple of one kind of them, or nothing."""
    annotation = basics.signature(function).return_annotation
    if get_origin(annotation) is tuple:
        return types.UniTuple(SCALARS[get_args(annotation)[0]], len(get_args(annotation)))
    return _scalar_type(function, annotation) or types.none


class PartType(types.Type):
    """A part's class, and the types of what it holds.

    Attributes:
        ours: Whether no user's class is among them.
        stamp: A number that tells this type from any other, and is the same in every process if it is ours.
    """

    def __init__(self, cls: Any, references: tuple[tuple[str, Any], ...]) -> None:
        self.cls = cls
        scalars = {name: SCALARS[of] for name, (_, of) in cls._fields.items() if of in SCALARS}
        self.members = scalars | dict(references)
        self.ours = is_ours(cls) and all(getattr(kind, "ours", True) for _, kind in references)
        # numba tells types by name, and a user may define one name twice, as by running a notebook's cell again.
        origin = cls.__module__ if is_ours(cls) else uuid.uuid4()
        digest = hashlib.sha256(f"{origin}{cls.__qualname__}{self.members}".encode()).hexdigest()[:12]
        self.stamp = int(digest, 16)
        super().__init__(f"{cls.__name__}_{digest}")


part_type: Callable[..., PartType] = cache(PartType)
register_model(PartType)(models.OpaqueModel)


class Method:
    """A part's method, which is compiled for each type of part that has one, and interpreted for the rest."""

    def __init__(self, function: Callable[..., Any], inlined: bool = False, deferred: bool = False) -> None:
        self.function, self.inlined, self.deferred = function, inlined, deferred
        self.__doc__ = function.__doc__
        self.callees: dict[tuple[Any, ...], Any] = {}
        self.entries: dict[int, Callable[..., Any]] = {}
        _lower_calls_to(function.__name__)

    def callee(self, *arguments: Any) -> Any:
        """What compiled code calls. It stays LLVM IR, which becomes machine code once, in the entry that links it."""
        if arguments not in self.callees:
            flags, context = compiler.Flags(), cpu_target.target_context
            options = OPTIONS | METHOD_OPTIONS | {"forceinline": self.inlined, "no_cpython_wrapper": True}
            cpu_target.options.parse_as_flags(flags, options | {"nopython": True})
            flags.no_compile = True
            self.callees[arguments] = compiler.compile_extra(
                cpu_target.typing_context, context, self.function, arguments, None, flags, {}, pipeline_class=Pipeline
            )
        return self.callees[arguments]

    def address(self, *arguments: Any) -> int:
        """Where the machine code of a deferred method is, which its first call asks for."""
        if arguments not in self.callees:
            dispatcher = compile_lazily(self.function, **METHOD_OPTIONS, no_cpython_wrapper=True)
            dispatcher.compile(_result_type(self.function)(*arguments))
            self.callees[arguments] = dispatcher.overloads[arguments]
        compiled = self.callees[arguments]
        return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)

    def entry(self, kind: PartType) -> Callable[..., Any]:
        """What Python calls. A method that takes only numbers skips numba's dispatch, which is half of a call."""
        parameters = list(basics.signature(self.function).parameters.values())[1:]
        arguments = [_scalar_type(self.function, each.annotation) for each in parameters]
        dispatcher = compile_lazily(self.function, **METHOD_OPTIONS)
        return dispatcher if numba.config.DISABLE_JIT or None in arguments else dispatcher.compile((kind, *arguments))

    def __get__(self, part: Any, owner: type) -> Callable[..., Any]:
        if part is None:
            return self.function
        kind = part._numba_type_
        if kind is None:
            return MethodType(self.function, part)
        if kind._code not in self.entries:
            self.entries[kind._code] = self.entry(kind)
        return MethodType(self.entries[kind._code], part)


@unbox(PartType)
def _unbox(kind: PartType, part: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(part, "_address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(pointer, is_error=_retyped(c.context, c.builder, kind, pointer))


def _retyped(context: Any, builder: Any, kind: PartType, block: Any) -> Any:
    """Whether the part no longer has the type that this code was compiled for. If so, an error is set."""
    stamp = builder.load(_slot(context, builder, block, STAMP_WORD, types.int64))
    retyped = builder.icmp_signed("!=", stamp, stamp.type(kind.stamp))
    with cgutils.if_unlikely(builder, retyped):
        context.get_python_api(builder).err_set_string(
            "PyExc_TypeError",
            f"a field of this {kind.cls.__name__} changed its type after the method was looked up; "
            "change types only between calls, and look the method up again",
        )
    return retyped


@infer_getattr
class _Attributes(templates.AttributeTemplate):
    key = PartType

    def generic_resolve(self, kind: PartType, name: str) -> Any:
        if name in kind.members:
            return kind.members[name]
        method = inspect.getattr_static(kind.cls, name, None)
        if not (isinstance(method, Method) or inspect.isfunction(method)):
            return None
        _lower_calls_to(name)

        class Call(templates.AbstractTemplate):
            key = (PartType, name)

            def generic(self, args: Any, kws: Any) -> Any:
                # One version of each method is compiled, whatever kind of integer it is given.
                args = tuple(types.int64 if isinstance(arg, types.Integer) else types.unliteral(arg) for arg in args)
                if isinstance(method, Method) and not method.deferred:
                    result = method.callee(kind, *args).signature.return_type
                else:
                    result = _result_type(getattr(method, "function", method))
                return templates.signature(result, *args, recvr=kind)

        return types.BoundFunction(Call, kind)


def _slot(context: Any, builder: Any, block: Any, word: int, kind: Any) -> Any:
    address = builder.gep(block, [ir.IntType(64)(8 * word)])
    return builder.bitcast(address, context.get_data_type(kind).as_pointer())


@lower_getattr_generic(PartType)
def _read(context: Any, builder: Any, kind: PartType, block: Any, name: str) -> Any:
    member = kind.members[name]
    value = context.unpack_value(builder, member, _slot(context, builder, block, kind.cls._fields[name][0], member))
    if isinstance(member, types.Array):
        # The part owns the array. A constant null owner lets LLVM drop all reference counting.
        value = builder.insert_value(value, value.type.elements[0](None), 0)
    return value


@lower_setattr_generic(PartType)
def _write(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    kind, given = signature.args
    member = kind.members[name]
    if member not in SCALARS.values():
        raise TypeError(f"compiled code can assign only numbers, not {kind.cls.__name__}.{name}")
    slot = _slot(context, builder, args[0], kind.cls._fields[name][0], member)
    context.pack_value(builder, member, context.cast(builder, args[1], given, member), slot)


@cache
def _lower_calls_to(name: str) -> None:
    lower_builtin((PartType, name), PartType, types.VarArg(types.Any))(partial(_call, name))


def _call(name: str, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[0]
    method = inspect.getattr_static(kind.cls, name)
    if not isinstance(method, Method):
        return _call_python(name, context, builder, signature, args)
    if method.deferred:
        return _call_deferred(name, context, builder, signature, args)
    callee = method.callee(*signature.args)
    result = context.call_internal(builder, callee.fndesc, callee.signature, args)
    context.add_linking_libs([callee.library])
    return imputils.impl_ret_new_ref(context, builder, signature.return_type, result)


def _call_deferred(name: str, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Call through a pointer, which Python fills in the first time."""
    api, convention = context.get_python_api(builder), context.call_conv
    pointer = convention.get_function_type(signature.return_type, signature.args).as_pointer()
    slot = ir.GlobalVariable(builder.module, cgutils.voidptr_t, builder.module.get_unique_name(name))
    slot.linkage, slot.initializer = "internal", cgutils.voidptr_t(None)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(slot))):
        part = builder.load(_slot(context, builder, args[0], OBJECT_WORD, types.pyobject))
        kinds = api.unserialize(api.serialize_object((name, *signature.args)))
        address = api.call_method(part, "_address_of", [kinds])
        api.decref(kinds)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, address)):
            convention.return_exc(builder)
        builder.store(api.long_as_voidptr(address), slot)
        api.decref(address)
    function = builder.bitcast(builder.load(slot), pointer)
    status, result = convention.call_function(builder, function, signature.return_type, signature.args, args)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return result


def _call_python(name: str, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    api = context.get_python_api(builder)
    part = builder.load(_slot(context, builder, args[0], OBJECT_WORD, types.pyobject))
    boxed = [api.from_native_value(kind, arg) for kind, arg in zip(signature.args[1:], args[1:], strict=True)]
    result = api.call_method(part, name, boxed)
    for argument in boxed:
        api.decref(argument)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
        context.call_conv.return_exc(builder)
    native = api.to_native_value(signature.return_type, result)
    api.decref(result)
    failed = builder.or_(native.is_error, _retyped(context, builder, signature.args[0], args[0]))
    with cgutils.if_unlikely(builder, failed):
        context.call_conv.return_exc(builder)
    return native.value
