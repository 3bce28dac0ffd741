"""The files that a user's code rests on: its sources, what they import, and the data that it names."""

import ast
import contextlib
import hashlib
import importlib.util
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
MAX_FOLDER_FILES = 1000
MAX_READ_BYTES = 1 << 26


def is_installed(module: str | None) -> bool:
    """Whether the module of that name belongs to Python, a library or rekwire, and not to the user."""
    package = (module or "builtins").partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None) or getattr(sys.modules.get(module or ""), "__file__", "")
    return package in ("rekwire", *sys.builtin_module_names) or (
        package != "__main__" and (path or "").startswith(LIBRARIES)
    )


def digest(path: str | Path) -> str:
    """A digest of a file's content. It is read again only once it was written to, and never if it is huge."""
    try:
        status = os.stat(path)
        if status.st_size > MAX_READ_BYTES:
            return f"{status.st_size} bytes at {status.st_mtime_ns}"
        return _digest(os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError as error:
        return str(error.strerror)


def sources(files: Iterable[str], modules: Iterable[str]) -> dict[str, str]:
    """Digests by file name of those files and modules, and of all the user's modules that they import."""
    waiting = [*filter(os.path.isfile, files), *(file for name in modules for file in _module_files(name))]
    found: dict[str, str] = {}
    while waiting:
        if (file := waiting.pop()) not in found:
            found[file] = digest(file)
            for level, name in _imports(file, found[file]):
                waiting += _files_under(Path(file).parents[level - 1], name) if level else _module_files(name)
    named: dict[str, str] = {}
    for file, content in sorted(found.items(), key=lambda item: item[1]):
        named[os.path.basename(file)] = named.get(os.path.basename(file), "") + content
    return named


def data(texts: set[str], homes: set[str]) -> dict[str, str | None]:
    """Digests of the files that ``texts`` name, from the working folder, from ``homes`` or from one another.

    A folder stands for all that it holds, unless another text picks a file from it. One too large has ``None``.
    """
    texts = {text for text in texts if text.isprintable()}
    folders = {text for text in texts if text.strip("./\\") and os.path.isdir(os.path.expanduser(text))}
    found: dict[str, str | None] = {}
    for folder in ["", *sorted(folders), *sorted(homes - folders)]:
        root = os.path.expanduser(folder)
        paths = {text: os.path.join(root, os.path.expanduser(text)) for text in texts}
        picked = {text: path for text, path in paths.items() if not (folder and path == text) and os.path.isfile(path)}
        for ending in texts:
            if re.fullmatch(r"(_\w*)?\.[a-z]\w{1,6}", ending):  # What an f-string leaves of f"level{n}.txt".
                picked |= {path.name: str(path) for path in Path(root).glob(f"*{ending}") if path.is_file()}
        if folder in folders and not picked:
            if (held := _holdings(root)) is None:
                found[folder] = None
            picked = {os.path.relpath(path, root): path for path in held or ()}
        for name, path in picked.items():
            # Code has its own account, and a home's place on the disk is no part of a task.
            if not name.endswith(".py"):
                shown = os.path.join(folder, name) if folder in folders else name
                found[shown] = (found.get(shown) or "").replace(digest(path), "") + digest(path)
    return found


@lru_cache(4 * MAX_FOLDER_FILES)
def _digest(path: str, *status: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def _holdings(folder: str) -> list[str] | None:
    """A folder's files, less hidden ones and the logs of runs."""
    held: list[str] = []
    for root, inner, files in os.walk(folder):
        inner[:] = [] if ".lock" in files else [name for name in inner if not name.startswith((".", "__pycache__"))]
        held += [os.path.join(root, name) for name in files if ".lock" not in files and not name.startswith(".")]
        if len(held) > MAX_FOLDER_FILES:
            return None
    return list(filter(os.path.isfile, held))


@lru_cache(4096)
def _imports(file: str, content: str) -> list[tuple[int, str]]:
    """Each name that might be an imported module, after its number of leading dots."""
    names: list[tuple[int, str]] = []
    with contextlib.suppress(SyntaxError, ValueError):  # A compiled module, or a file in the middle of an edit.
        for node in ast.walk(ast.parse(Path(file).read_bytes())):
            if isinstance(node, ast.Import):
                names += [(0, alias.name) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                names += [(node.level, f"{node.module or ''}.{alias.name}".strip(".")) for alias in node.names]
    return names


def _module_files(name: str) -> list[str]:
    """The user's files that importing ``name`` would run. Nothing is imported."""
    package, _, rest = name.partition(".")
    if package in ("", "__main__") or is_installed(package):
        return []
    spec = (
        getattr(sys.modules[package], "__spec__", None) if package in sys.modules else importlib.util.find_spec(package)
    )
    if spec is None:
        return []
    files = [file for folder in spec.submodule_search_locations or () for file in _files_under(Path(folder), rest)]
    return [file for file in [spec.origin] * spec.has_location + files if file and not file.startswith(LIBRARIES)]


def _files_under(folder: Path, name: str) -> Iterator[str]:
    for part in name.split("."):
        yield from (str(file) for file in (folder / f"{part}.py", folder / part / "__init__.py") if file.is_file())
        folder /= part
