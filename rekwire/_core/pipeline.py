"""numba's compiler, less the work that this library's code never needs. A first run is mostly spent here."""

import gc
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba import types
from numba.core import codegen, compiler, ir, untyped_passes
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.extending import intrinsic

# Compiled code has no closures, comprehensions, ``with`` blocks or loops over mixed tuples.
UNUSED = ("WithLifting", "InlineClosureLikes", "MakeFunctionToJitFunction", "InlineInlinables", "FindLiterallyCalls")


class Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [step for step in manager.passes if step[0].__name__ not in UNUSED]
        manager.add_pass_after(InlineExtrema, untyped_passes.IRProcessing)
        manager.finalize()
        return [manager]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state = self.state
        state.flags, state.library = QuickFlags(state.flags), Library(state.targetctx.codegen(), function.__qualname__)
        state.library.flags = state.flags
        state.library.enable_object_caching()
        with _uncollected():
            return super().compile_extra(function)


@contextmanager
def _uncollected() -> Iterator[None]:
    """Compiling makes millions of objects that last, and the collector would read them all, time and again."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting and not gc.get_freeze_count():  # This moves them to the oldest generation, unread.
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()


class Library(codegen.JITCodeLibrary):
    """A function's LLVM module. One that is only called by other compiled code becomes machine code in its callers."""

    flags: compiler.Flags

    def _optimize_final_module(self) -> None:
        if not self.flags.no_compile:
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        if self.flags.no_compile:
            self._finalized = True
        else:
            super()._finalize_final_module()


class QuickFlags(compiler.Flags):
    """numba compares its flags, option by option, for every overload of every operator that it types."""

    def __hash__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QuickFlags) and self._values == other._values


def _extremum(beats: Callable[[Any, Any], bool]) -> Any:
    """``min`` or ``max`` of numbers. As in Python, the first stands unless another beats it."""

    def extremum(typing: Any, *numbers: Any) -> Any:
        kind = typing.unify_types(*map(types.unliteral, numbers))

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = [builder.extract_value(arguments[0], index) for index in range(len(numbers))]
            best, *others = (context.cast(builder, *each, kind) for each in zip(values, numbers, strict=True))
            compare = context.get_function(beats, types.boolean(kind, kind))
            for other in others:
                best = builder.select(compare(builder, (other, best)), other, best)
            return best

        return (kind(types.StarArgTuple.from_types(numbers)), generate) if isinstance(kind, types.Number) else None

    return intrinsic(extremum)


EXTREMA = {"min": _extremum(operator.lt), "max": _extremum(operator.gt)}


@register_pass(mutates_CFG=False, analysis_only=False)
class InlineExtrema(FunctionPass):
    """numba's own ``min`` and ``max`` are functions, compiled to machine code for each mix of types and literals."""

    _name = "rekwire_inline_extrema"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for statement in block.find_insts(ir.Assign):
                if isinstance(name := statement.value, ir.Global) and (name.value is min or name.value is max):
                    name.value = EXTREMA[name.value.__name__]
        return True
