"""The named fields of a checkpoint, checked as they are read."""

from typing import Any

import numpy as np

from rekwire._core.archive import CheckpointError
from rekwire._core.native import Part

type Views = dict[str, Any]  # arrays that share memory with what they stand for


def views(part: Part, *names: str, first: int | None = None) -> Views:
    """A part's numbers and arrays by name, so that one listing serves to save and to restore them.

    Of each array, only the ``first`` entries are in use.
    """
    found = {}
    for name in names:
        value, word = getattr(part, name), part._fields[name][0]
        if isinstance(value, np.ndarray):
            found[name] = value[:first]
        else:
            found[name] = vars(part)["_block"][word : word + 1].view(type(value))[:1].reshape(())
    return found


def named(prefix: str, found: Views) -> Views:
    """The same views under a common prefix."""
    return {f"{prefix}_{name}": view for name, view in found.items()}


class Fields:
    """A dictionary from a file. Whatever is missing or misshapen is refused by name."""

    def __init__(self, data: Any, path: str) -> None:
        self.data, self.path = data, path

    def refusal(self, name: str, problem: str) -> CheckpointError:
        return CheckpointError(f"{self.path}{name} {problem}")

    def get(self, name: str, kind: Any = object) -> Any:
        if name not in self.data:
            raise self.refusal(name, "is missing")
        if not isinstance(self.data[name], kind):
            raise self.refusal(name, f"is a {type(self.data[name]).__name__}, which does not belong there")
        return self.data[name]

    def group(self, name: str) -> Fields:
        return Fields(self.get(name, dict), f"{self.path}{name}.")

    def array(self, name: str, shape: tuple[int | None, ...], dtype: Any = float, below: float = np.inf) -> Any:
        """An array of this shape, in which ``None`` is any length. Whole numbers lie from 0 to ``below``."""
        array = np.asarray(self.get(name, np.ndarray | np.generic | int | float))
        fits = array.ndim == len(shape) and all(
            want in (None, has) for want, has in zip(shape, array.shape, strict=True)
        )
        if not (fits and np.can_cast(array.dtype, dtype, "same_kind")):
            expected = f"{np.dtype(dtype)} of shape {shape}".replace("None", "any")
            raise self.refusal(name, f"is {array.dtype} of shape {array.shape}, not {expected}")
        if np.issubdtype(dtype, np.integer) and array.size and not 0 <= array.min() <= array.max() < below:
            raise self.refusal(name, f"has entries from {array.min()} to {array.max()}, outside 0 to {below - 1}")
        return np.array(array, dtype, order="C")

    def fill(self, found: Views) -> None:
        """Write each field into its view."""
        for name, view in found.items():
            view[...] = self.array(name, view.shape, view.dtype)
