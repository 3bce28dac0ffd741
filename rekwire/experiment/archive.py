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

FORMAT = 1


class CheckpointError(ValueError):
    """A file is not a checkpoint that this version can open."""


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of ``path`` once it is whole, so that a crash leaves the old one."""
    path = Path(path)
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


def write_archive(path: str | os.PathLike[str], content: Any, arrays: list[Any]) -> None:
    """Write JSON data, and the arrays that it refers to by number."""
    text = json.dumps(content)
    header = {"format": FORMAT, "arrays": len(arrays), "sha256": _digest(text, arrays)}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("header.json", json.dumps(header))
        archive.writestr("content.json", text)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_archive(path: str | os.PathLike[str]) -> tuple[Any, list[Any]]:
    """The data and the arrays, checked."""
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
                return json.loads(text), arrays
        except CheckpointError:
            raise
        except (
            zipfile.BadZipFile,
            zlib.error,
            KeyError,
            TypeError,
            ValueError,
            EOFError,
            OSError,
            RuntimeError,
        ) as error:
            raise CheckpointError(f"{path} is cut off, damaged or not a rekwire checkpoint: {error}") from error


def _digest(text: str, arrays: list[Any]) -> str:
    digest = hashlib.sha256(text.encode())
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data if array.size else b"")
    return digest.hexdigest()
