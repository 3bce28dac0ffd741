"""What every subpackage shares: array types, checks of settings, and growing buffers."""

import inspect
import math
import numbers
from annotationlib import Format
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]


class Saved:
    """An object that is copied and pickled by its public attributes."""

    def __getstate__(self) -> dict[str, Any]:
        # Private attributes are caches, whose defaults are on the class.
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)


def signature(function: Any) -> inspect.Signature:
    """Its annotations may name what is imported only for type checkers."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


class Configured(Saved):
    """An object whose constructor arguments are attributes of the same names, which ``repr`` shows."""

    @classmethod
    def parameters(cls) -> list[str]:
        """The names of the constructor's arguments."""
        return list(signature(cls).parameters)

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in self.parameters() if hasattr(self, name)}

    def __repr__(self) -> str:
        defaults = {name: repr(each.default) for name, each in signature(type(self)).parameters.items()}
        shown = [f"{name}={value!r}" for name, value in self.settings().items() if repr(value) != defaults[name]]
        return f"{type(self).__name__}({', '.join(shown)})"


def positive(name: str, value: Any, *, zero: bool = False) -> Any:
    """``value`` as a finite float above zero, or at zero if ``zero``. ``None`` stands for unset and passes."""
    if value is None:
        return None
    if not (isinstance(value, numbers.Real) and math.isfinite(value) and (float(value) > 0 or (zero and value == 0))):
        raise ValueError(f"{name}={value!r} is not valid; pass a finite number {'>= 0' if zero else '> 0'}")
    return float(value)


def fraction(name: str, value: Any) -> Any:
    """``value`` as a float strictly between 0 and 1. ``None`` passes."""
    if value is None:
        return None
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise ValueError(f"{name}={value!r} is not valid; pass a number strictly between 0 and 1")
    return float(value)


def whole(name: str, value: Any, least: int = 1) -> Any:
    """``value`` as an int of at least ``least``; ``1e6`` will do. ``None`` passes."""
    if value is None:
        return None
    if not (isinstance(value, numbers.Real) and math.isfinite(value) and value % 1 == 0 and float(value) >= least):
        raise ValueError(f"{name}={value!r} is not valid; pass a whole number >= {least}")
    return math.floor(value)


def ordered_pair(name: str, value: Any, *, finite: bool = True) -> Any:
    """``value`` as a tuple ``(low, high)`` of floats. ``None`` passes."""
    if value is None:
        return None
    pair = np.asarray(value, dtype=float)
    if pair.shape != (2,) or not pair[0] <= pair[1] or (finite and not np.isfinite(pair).all()):
        raise ValueError(f"{name}={value!r} is not valid; pass {'finite ' * finite}(low, high) with low <= high")
    return float(pair[0]), float(pair[1])


def one_of(name: str, value: Any, choices: Any) -> str:
    """The member of ``choices`` that ``value`` names, in any letter case, with or without ``-`` and ``_``."""
    ignored = str.maketrans("", "", "-_")
    for choice in choices:
        if str(value).lower().translate(ignored) == choice.lower().translate(ignored):
            return choice
    raise ValueError(f"unknown {name} {value!r}; pass one of {', '.join(choices)}")


def as_array(value: Any) -> Floats:
    """A float64 array from a number, list, array or torch tensor. It may share memory with ``value``."""
    if hasattr(value, "detach"):
        value = value.detach().cpu().double()
    return np.asarray(value, dtype=np.float64)


def finite_vector(name: str, value: Any, size: int | None = None) -> Floats:
    """A fresh, finite, one-dimensional float64 copy of ``value``, with ``size`` entries if that is given."""
    vector = np.array(as_array(value), ndmin=1)
    if vector.ndim != 1 or not vector.size:
        raise ValueError(f"{name} has shape {vector.shape}; pass a one-dimensional array that is not empty")
    if size is not None and vector.size != size:
        raise ValueError(f"{name} has dimension {vector.size}, but earlier ones had dimension {size}")
    # On short vectors, which come at every step, a sum of Python floats is several times faster.
    if not (vector.size < 64 and math.isfinite(sum(vector.tolist()))) and not np.isfinite(vector).all():
        index = int(np.argmin(np.isfinite(vector)))
        raise ValueError(f"{name} has {vector[index]} at index {index}; every entry must be finite")
    return vector


def finite_number(name: str, value: Any) -> float:
    """``value`` as a finite float."""
    number = float(value) if isinstance(value, float | int) else as_array(value).item()
    if not math.isfinite(number):
        raise ValueError(f"{name} is {number}; it must be a finite number")
    return number


class TooLargeError(ValueError, MemoryError):
    """The settings need more memory than there is, or pass a stated size limit."""


def require_memory(entries: float, what: str, advice: str) -> None:
    """Refuse, before allocating them, ``entries`` eight-byte numbers that would fill most of the machine."""
    if entries > 1e7 and 8 * entries > 0.6 * (total := psutil.virtual_memory().total):
        raise TooLargeError(
            f"{what} would need {8 * entries / 1e9:,.1f} GB of memory, "
            f"and this machine has {total / 1e9:,.1f} GB; {advice}"
        )


def grown(array: NDArray[Any], size: int, fill: Any = 0, axis: int = 0) -> NDArray[Any]:
    """``array`` with room for ``size`` entries along ``axis``: itself, or a copy at least twice as long."""
    held = array.shape[axis]
    if held >= size:
        return array
    shape = (*array.shape[:axis], max(size, 2 * held), *array.shape[axis + 1 :])
    require_memory(math.prod(shape), f"a table of shape {shape}", "use fewer states, features or stages")
    larger = np.zeros(shape, array.dtype)
    before = (slice(None),) * axis
    larger[(*before, slice(held))] = array
    if isinstance(fill, np.ndarray) or fill:
        larger[(*before, slice(held, None))] = fill
    return larger


def seeded(estimator: Any) -> Any:
    """A scikit-learn object with each unset ``random_state`` fixed, so that it leaves the global generator alone."""
    unset = {
        name: 0 for name, value in estimator.get_params().items() if name.endswith("random_state") and value is None
    }
    return estimator.set_params(**unset)
