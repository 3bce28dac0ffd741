"""Compiled code on disk: one file for each function and signature, which opens with its own checksum.

numba's cache misses edits to callees and constants in other files, trusts what it reads, and has an index that
parallel writers can mix up. Here a file that is damaged, or cannot be read or written, only costs a compilation.
"""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, compiler, serialize, sigutils

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def is_ours(definition: Any) -> bool:
    """Whether a function or class is wholly given by the files that the cache is keyed on, as no closure is."""
    return str(definition.__module__).startswith("rekwire.") and "<locals>" not in definition.__qualname__


class DiskCache(caching.NullCache):
    """What a numba dispatcher asks before it compiles, and tells afterwards."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.function, self.options, self.folder = function, sorted(options), _folder()

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        content = b""
        if path := self._path(signature, context):
            with suppress(OSError):
                content = path.read_bytes()
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != hashlib.sha256(payload).digest():
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        path = self._path(signature, result.target_context)
        if path and not result.library.has_dynamic_globals:  # Those are addresses in this process.
            payload = serialize.dumps(result._reduce())
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(hashlib.sha256(payload).digest() + payload)

    def _path(self, signature: Any, context: Any) -> Path | None:
        """Where this version belongs; nowhere if it holds any of a user's code."""
        arguments = sigutils.normalize_signature(signature)[0]
        if not (self.folder and is_ours(self.function) and all(getattr(kind, "ours", True) for kind in arguments)):
            return None
        names = [kind.name for kind in arguments]
        key = repr((self.function.__module__, names, self.options, context.codegen().magic_tuple()))
        return self.folder / f"{self.function.__qualname__}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.nbc"


@cache
def _folder() -> Path | None:
    """A folder named after the whole package's source, since a constant from any file may be compiled in."""
    key = hashlib.sha256(repr((sys.version, numba.__version__, np.__version__, numba.config.BOUNDSCHECK)).encode())
    with suppress(OSError, RuntimeError):  # The latter is raised for a user without a home.
        for path in sorted(Path(__file__).parents[1].rglob("*.py")):
            key.update(path.read_bytes())
        home = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        return Path(home, "rekwire", key.hexdigest()[:16]).expanduser().absolute()
    return None
