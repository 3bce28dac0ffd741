"""Triangular matrices in BLAS and LAPACK, which take half the work of full ones.

These call SciPy's routines through their C pointers, because its Python wrappers hold the interpreter's lock. Arrays
are C-contiguous and of one precision, triangles are lower ones, and each result takes the place of the first argument.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address


def cholesky(matrix: Any, ridge: Any) -> Any:
    """The L with L Lᵀ = ``matrix`` + ``ridge`` · I."""
    matrix.flat[:: len(matrix) + 1] += ridge
    _lapack("potrf", matrix, b"U")
    matrix *= np.tri(len(matrix), dtype=bool)
    return matrix


def invert(lower: Any) -> Any:
    """L⁻¹."""
    return _lapack("trtri", lower, b"U", b"N")


def multiply(rows: Any, lower: Any, transposed: bool = False) -> Any:
    """``rows`` · L, or ``rows`` · Lᵀ."""
    return _apply("trmm", rows, lower, transposed)


def solve(rows: Any, lower: Any) -> Any:
    """``rows`` · (L Lᵀ)⁻¹."""
    return _apply("trsm", _apply("trsm", rows, lower, True), lower, False)


# Fortran sees each array transposed, so a lower triangle on the right is an upper one on the left.
def _apply(name: str, rows: Any, lower: Any, transposed: bool) -> Any:
    count, size = rows.shape
    if lower.shape != (size, size):
        raise ValueError(f"rows of {size} entries do not go with a triangle of shape {lower.shape}")
    flags = b"L", b"U", b"T" if transposed else b"N", b"N"
    _call("blas", name, rows.dtype, *flags, size, count, np.ones(1, rows.dtype), lower, size, rows, size)
    return rows


def _lapack(name: str, matrix: Any, *flags: bytes) -> Any:
    status, size = ctypes.c_int(), min(matrix.shape)
    _call("lapack", name, matrix.dtype, *flags, size, matrix, size, ctypes.byref(status))
    if status.value:
        raise np.linalg.LinAlgError(f"{name} met a pivot that is not positive, in row {status.value}")
    return matrix


def _call(library: str, name: str, dtype: Any, *arguments: Any) -> None:
    def pointer(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if value.dtype != dtype or not value.flags.c_contiguous:
                raise TypeError(f"{name} takes C-contiguous arrays of {dtype}")
            return value.ctypes.data
        return ctypes.byref(ctypes.c_int(value)) if isinstance(value, int) else value

    _routine(library, {"f": "s", "d": "d"}[dtype.char] + name, len(arguments))(*map(pointer, arguments))


@cache
def _routine(library: str, name: str, arguments: int) -> Any:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)
