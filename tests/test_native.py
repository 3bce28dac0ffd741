"""Parts, compiled and interpreted, and the compile cache."""

import copy
import gc
import math
import os
import pickle
import shutil
import sys
from typing import Any, ClassVar

import numba
import numpy as np
import pytest

from rekwire._core.basics import Floats
from rekwire._core.native import Part, deferred, jit, vectorized
from support import ROOT, python

pytestmark = pytest.mark.quick
COMPILING = not numba.config.DISABLE_JIT
either_way = pytest.mark.uncompiled
compiled_only = pytest.mark.skipif(not COMPILING, reason="compilation is off")


class Stack(Part):
    values: Floats
    size: int
    scale: float
    used: bool

    def __init__(self, *values):
        self.values, self.size, self.scale = np.array(values, float), len(values), 1.0

    @jit
    def push(self, value: float) -> None:
        if self.size == len(self.values):
            self.grow(2 * self.size + 1)
        self.values[self.size], self.used = value, True
        self.size += 1

    def grow(self, room: int) -> None:
        self.values = np.resize(self.values, room)

    @jit
    def total(self) -> float:
        total = 0.0
        for index in range(self.size):
            total += self.values[index]
        return self.scale * total


class Holder(Part):
    child: Any

    def __init__(self, child):
        self.child = child

    @jit
    def total(self) -> float:
        return self.child.total()


class Guarded(Stack):
    @jit
    def share(self, index: int) -> float:
        return self.measure(self.values, index)[1] if index >= 0 else 0.0

    @deferred
    def measure(self, values: Floats, index: int) -> tuple[float, float]:
        if index >= len(values):
            self.refuse()
        return values[index], values[index] / self.total()

    def refuse(self) -> None:
        raise IndexError("no such value")


@either_way
def test_a_deferred_method_is_compiled_only_once_it_is_called():
    guarded, compiled = Guarded(1, 3), vars(Guarded)["measure"].callees
    assert (guarded.share(-1), len(compiled)) == (0.0, 0)
    assert (guarded.share(1), guarded.measure(guarded.values, 0), len(compiled)) == (0.75, (1, 0.25), COMPILING)
    with pytest.raises(IndexError, match="no such value"):
        guarded.share(2)


class Plain:
    def total(self):
        return 7.0


@either_way
def test_python_and_compiled_code_share_a_parts_fields():
    stack = Stack()
    for value in range(10):
        stack.push(value)
    stack.scale = 0.5
    assert (Holder(stack).total(), stack.size, stack.used, stack.compiled) == (22.5, 10, True, COMPILING)


@either_way
def test_a_part_that_holds_a_plain_object_is_interpreted():
    holder = Holder(Plain())
    assert (holder.total(), holder.compiled) == (7, False)
    holder.child = Stack(1, 2)
    assert (holder.total(), holder.compiled) == (3, COMPILING)


@either_way
@pytest.mark.parametrize("decorate", [jit, vectorized])
def test_a_local_function_is_no_method(decorate):
    @decorate
    def doubled(stack):
        return 2 * stack.total()

    assert doubled(Stack(1, 2)) == 6


@either_way
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda part: pickle.loads(pickle.dumps(part))])
def test_a_deep_copy_is_independent(clone):
    holder = Holder(Stack(1, 2))
    twin = clone(holder)
    twin.child.values[0] = 10
    twin.child.push(4)
    assert (holder.total(), twin.total(), twin.compiled) == (3, 16, COMPILING)


@either_way
def test_a_shallow_copy_shares_children_and_arrays_but_not_numbers():
    holder = Holder(Stack(1, 2))
    twin, stack = copy.copy(holder), copy.copy(holder.child)
    stack.scale, stack.values[0] = 2.0, 5
    holder.child.push(1)
    del holder
    assert (twin.total(), stack.total()) == (8, 14)


@either_way
@pytest.mark.parametrize("values", [np.array([3, 4]), np.array([3, 4], np.float32), np.ones((2, 2)), [3.0, 4.0], None])
def test_a_held_part_keeps_its_type(values):
    holder = Holder(Stack(1, 2))
    with pytest.raises(TypeError, match=r"Stack\.values cannot change.*change a copy"):
        holder.child.values = values
    assert holder.total() == 3


@either_way
def test_a_held_part_keeps_its_fields_and_its_childs_class():
    outer = Holder(Holder(Stack(1, 2)))
    with pytest.raises(TypeError, match=r"Holder\.child cannot change"):
        outer.child.child = Holder(Stack(5))
    with pytest.raises(TypeError, match=r"Stack\.values cannot change"):
        del outer.child.child.values
    outer.child.child = Stack(5)
    assert outer.total() == 5


@either_way
def test_a_changed_copy_may_take_a_held_parts_place():
    holder = Holder(Stack(1, 2))
    changed = copy.copy(holder.child)
    changed.values = np.array([3, 4], np.int8)
    holder.child = changed
    assert holder.total() == 7


@either_way
def test_a_refused_array_leaves_the_old_one_in_place():
    stack = Stack(1, 2)
    with pytest.raises(TypeError, match="C-contiguous"):
        stack.values = np.arange(4.0)[::2]
    assert (stack.values.tolist(), stack.total()) == ([1, 2], 3)


@compiled_only
def test_a_method_compiled_for_the_old_type_does_not_run_on_the_new():
    class Narrowing(Stack):
        def grow(self, room: int) -> None:
            self.values = np.zeros(room, np.int8)

    stack = Narrowing(1)
    total = stack.total
    for call in (lambda: stack.push(2.0), total):
        with pytest.raises(TypeError, match="changed its type"):
            call()
    assert stack.total() == 0


@compiled_only
def test_an_answer_that_is_not_the_annotated_number_is_an_error():
    class Forgetful(Stack):
        def total(self) -> float:
            pass

    with pytest.raises(TypeError):
        Holder(Forgetful()).total()


@either_way
def test_string_annotations_mean_what_plain_ones_do():
    class Quoted(Part):
        child: DefinedLater  # noqa: F821
        values: "Floats"
        size: "int"
        scale: "'float'"  # What a quoted annotation becomes under `from __future__ import annotations`.
        unit: "ClassVar[float]" = 1.0

        def half(self) -> "float":
            return 0.5

        @jit
        def total(self, more: "float") -> "float":
            return self.child.total() + self.values[self.size] * self.scale * self.half() + more

    part = Quoted()
    part.child, part.values, part.size, part.scale = Stack(1), np.array([0.0, 4.0]), 1, 3.0
    assert (part.total(1), part.compiled) == (8, COMPILING)
    with pytest.raises(TypeError, match="annotate it int, float or bool"):
        part.child = 3


@either_way
def test_fields_of_two_bases_do_not_overlap():
    class Counted(Part):
        first: int
        second: int

    class Both(Stack, Counted):
        @jit
        def total(self) -> float:
            return self.values[0] + self.first + self.second

    both = Both(100)
    both.first, both.second = 10, 1
    assert (both.total(), both.compiled) == (111, COMPILING)


@either_way
def test_a_subclass_defined_again_runs_its_new_code():
    def define(answer):
        class Constant(Stack):
            @jit
            def total(self) -> float:
                return answer

        return Constant

    assert [Holder(define(answer)()).total() for answer in (1.0, 2.0)] == [1, 2]


DRAW = """
from numba.core import event
from rekwire.envs.worlds import Random
with event.install_recorder("numba:compile") as compilations:
    print(Random().uniform(), bool(compilations.buffer))
"""
FIRST_DRAW = 0xE220A8397B1DCDAF / 2**64  # SplitMix64's first output from the seed 0


def run(cache, *args, **variables):
    """The words that a fresh process prints."""
    variables = {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"} | variables
    return python("-P", *args, env=os.environ | variables).stdout.split()


def compiles(cache, prelude=""):
    """Whether a fresh process had to compile, to get the right answer."""
    draw, compiled = run(cache, "-c", prelude + DRAW)
    assert float(draw) == pytest.approx(FIRST_DRAW)
    return compiled == "True"


def files(folder):
    found = [path for path in folder.rglob("*") if path.is_file()]
    assert found
    return found


@pytest.fixture(scope="module")
def warm_cache(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    assert compiles(cache)
    return cache


@compiled_only
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:300] + data[300:][::-1]],
    ids=["empty", "cut off", "garbled"],
)
def test_a_damaged_cache_is_compiled_again_and_mended(warm_cache, tmp_path, damage):
    for path in files(cache := shutil.copytree(warm_cache, tmp_path / "cache")):
        path.write_bytes(damage(path.read_bytes()))
    assert [compiles(cache), compiles(cache)] == [True, False]


@compiled_only
def test_cache_files_that_cannot_be_opened_are_done_without(warm_cache, tmp_path):
    # A folder in a file's place stops even root.
    for path in files(cache := shutil.copytree(warm_cache, tmp_path / "cache")):
        path.unlink()
        path.mkdir()
    assert compiles(cache)


@compiled_only
@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_disk_that_fills_costs_only_a_compilation(tmp_path):
    assert compiles(tmp_path, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))")
    assert compiles(tmp_path)


@compiled_only
def test_an_edit_to_a_users_subclass_reaches_the_built_in_method_that_calls_it(tmp_path):
    source = """from __future__ import annotations
from rekwire._core.native import jit
from rekwire.envs.worlds import Random
class Fixed(Random):
    shift: int
    @jit
    def bits(self) -> int:
        return 1 << ({} + self.shift)
print(Fixed().uniform(), Fixed().compiled)
"""
    for power, draw in ((62, "0.5"), (61, "0.25")):
        (tmp_path / "mine.py").write_text(source.format(power))
        assert run(tmp_path / "cache", tmp_path / "mine.py") == [draw, "True"]


@compiled_only
def test_an_edit_to_a_constant_in_a_file_without_compiled_code_is_seen(tmp_path):
    package = shutil.copytree(ROOT / "rekwire", tmp_path / "rekwire")
    (package / "reader.py").write_text(
        "from rekwire._core.native import jit\nfrom rekwire.constant import N\n@jit\ndef read(): return N"
    )
    for number in "12":
        (package / "constant.py").write_text(f"N = {number}")
        code = "from rekwire.reader import read; print(read())"
        assert run(tmp_path / "cache", "-c", code, PYTHONPATH=str(tmp_path)) == [number]


@pytest.mark.parametrize(
    "numbers", [(1, 2.5, -3), (math.nan, 1.0, 0.0), (0.0, math.nan, -1.0), (True, 2, 1), (7, 7, 9)]
)
def test_compiled_extrema_are_pythons(numbers):
    def extrema(a, b, c):
        return min(a, b, c), max(a, b, c), max(a, 0)

    np.testing.assert_equal(jit(extrema)(*numbers), extrema(*numbers))


@pytest.mark.parametrize("collecting", [True, False])
def test_compiling_leaves_the_collector_as_it_was(collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        frozen = gc.get_freeze_count()
        assert jit(lambda x: x + 1)(1) == 2 and gc.isenabled() == collecting
        assert (gc.get_freeze_count() > 0) == (frozen > 0)
    finally:
        gc.enable()
