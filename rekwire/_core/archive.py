"""The checkpoint file: NumPy arrays and versioned JSON in one zip, with a checksum. It holds no code."""

import hashlib
import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

import rekwire

FORMAT = 2


class CheckpointError(ValueError):
    """A file is not a checkpoint that this version can open."""


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of ``path`` once it is whole, so that a crash leaves the old one."""
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_archive(path: str | os.PathLike[str], content: Any) -> None:
    """Write nested dictionaries, lists and tuples of numbers, text and arrays."""
    arrays: list[Any] = []
    text = json.dumps(_encode(content, arrays))
    header = {"format": FORMAT, "rekwire": rekwire.__version__, "arrays": len(arrays), "sha256": _digest(text, arrays)}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("header.json", json.dumps(header))
        archive.writestr("content.json", text)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_archive(path: str | os.PathLike[str]) -> tuple[int, Any]:
    """The format's number and the content. For format 1, that is its JSON and its arrays as they are."""
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                header = json.loads(archive.read("header.json"))
                if header["format"] > FORMAT:
                    raise CheckpointError(
                        f"{path} has checkpoint format {header['format']}, which is newer than format {FORMAT} "
                        "of this version; upgrade rekwire"
                    )
                text = archive.read("content.json").decode()
                arrays = [
                    np.load(archive.open(f"{number}.npy"), allow_pickle=False) for number in range(header["arrays"])
                ]
                if _digest(text, arrays) != header["sha256"]:
                    raise CheckpointError(f"{path} was altered or damaged: its checksum does not match")
                return header["format"], (json.loads(text), arrays) if header["format"] == 1 else _decode(
                    json.loads(text), arrays
                )
        except CheckpointError:
            raise
        except (
            zipfile.BadZipFile,
            zlib.error,
            LookupError,
            TypeError,
            ValueError,
            EOFError,
            OSError,
            RuntimeError,
        ) as error:
            raise CheckpointError(f"{path} is cut off, damaged or not a rekwire checkpoint: {error}") from error


def _encode(value: Any, arrays: list[Any]) -> Any:
    if isinstance(value, np.ndarray | np.generic) and not value.ndim:
        return value.item()
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"$array": len(arrays) - 1}
    if isinstance(value, dict) and all(isinstance(key, str) and not key.startswith("$") for key in value):
        return {key: _encode(entry, arrays) for key, entry in value.items()}
    if isinstance(value, dict):
        return {"$items": _encode([list(item) for item in value.items()], arrays)}
    if isinstance(value, list | tuple):
        entries = [_encode(entry, arrays) for entry in value]
        return entries if isinstance(value, list) else {"$tuple": entries}
    return value


def _decode(data: Any, arrays: list[Any]) -> Any:
    match data:
        case {"$array": number}:
            return arrays[number]
        case {"$items": items}:
            return dict(_decode(items, arrays))
        case {"$tuple": entries}:
            return tuple(_decode(entries, arrays))
        case dict():
            return {key: _decode(entry, arrays) for key, entry in data.items()}
        case list():
            return [_decode(entry, arrays) for entry in data]
    return data


def _digest(text: str, arrays: list[Any]) -> str:
    digest = hashlib.sha256(text.encode())
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data if array.size else b"")
    return digest.hexdigest()
