"""What a function's code mentions. Bytecode is all there is of a function that was typed at a prompt."""

import dis
import hashlib
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

type Name = tuple[str, ...]  # A dotted name, such as ("self", "player", "x").


class Use(NamedTuple):
    """One mention of a dotted name. It is ``certain`` if no branch skips it."""

    name: Name
    stores: bool
    certain: bool


@lru_cache(4096)
def uses(code: CodeType) -> tuple[Use, ...]:
    """The dotted names that ``code`` reads and assigns, in order."""
    found: list[Use] = []
    name: Name = ()
    branch_end = 0
    for step in dis.get_instructions(code):
        kind, value, certain = step.opname, step.argval, step.offset >= branch_end
        if kind == "LOAD_ATTR":
            name = (*name, value)
            continue
        if kind in ("COPY", "EXTENDED_ARG", "BUILD_SLICE") or (kind == "LOAD_CONST" and value in (None, slice(None))):
            continue  # These stand between the name and the store in ``self.t += 1`` and ``self.x[:] = 0``.
        if kind == "STORE_ATTR":
            earlier = (use.name for use in reversed(found) if use.name[-1] == value)
            found.append(Use((*name, value) if name else next(earlier, (value,)), True, certain))
        elif name:
            found.append(Use(name, kind in ("STORE_SUBSCR", "STORE_SLICE"), certain))
        name = ()
        if "LOAD_FAST" in kind or kind in ("LOAD_GLOBAL", "LOAD_DEREF"):
            name = (value[-1] if isinstance(value, tuple) else value,)
        if step.opcode in dis.hasjump:
            branch_end = max(branch_end, value)
    return tuple(found)


class Reading(NamedTuple):
    """A function's code with all that is nested in it. The digest does not depend on where it stands in its file."""

    digest: str
    texts: set[str]
    globals: set[str]
    imports: set[str]
    names: set[Name]


@lru_cache(4096)
def read(code: CodeType) -> Reading:
    """The strings, globals, imported modules and dotted names of ``code``."""
    codes = list(_nested(code))
    constants = [
        sorted(value, key=repr) if isinstance(value, frozenset) else value
        for each in codes
        for value in each.co_consts
        if not isinstance(value, CodeType)
    ]
    text = repr([constants, [(each.co_code, each.co_names) for each in codes]])
    reading = Reading(hashlib.sha256(text.encode()).hexdigest()[:12], set(), set(), set(), set())
    for value in constants:
        entries = value if isinstance(value, list | tuple) else [value]
        reading.texts.update(entry for entry in entries if isinstance(entry, str) and entry)
    for each in codes:
        reading.names.update(use.name for use in uses(each))
        for step in dis.get_instructions(each):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                reading.globals.add(step.argval)
            elif step.opname == "IMPORT_NAME":
                reading.imports.add(module := step.argval)
            elif step.opname == "IMPORT_FROM":
                reading.imports.add(f"{module}.{step.argval}")
    return reading


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield from _nested(value)
