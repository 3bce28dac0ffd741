"""The triangular routines, against NumPy's full ones."""

import numpy as np
import pytest

from rekwire._core import blas


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [0, 1, 9])
def test_they_agree_with_full_matrices(dtype, count):
    rng = np.random.default_rng(0)
    root, rows = rng.normal(size=(5, 7)), rng.normal(size=(count, 5)).astype(dtype)
    matrix = root @ root.T + 2 * np.eye(5)
    lower, expected = blas.cholesky((root @ root.T).astype(dtype), 2.0), np.linalg.cholesky(matrix)
    for found, wanted in (
        (lower, expected),
        (blas.invert(lower.copy()), np.linalg.inv(expected)),
        (blas.multiply(rows.copy(), lower), rows @ expected),
        (blas.multiply(rows.copy(), lower, transposed=True), rows @ expected.T),
        (blas.solve(rows.copy(), lower), rows @ np.linalg.inv(matrix)),
    ):
        np.testing.assert_allclose(found, wanted, atol=100 * np.finfo(dtype).eps)


def test_arrays_that_they_would_misread_are_refused():
    with pytest.raises(TypeError, match="C-contiguous arrays of float32"):
        blas.multiply(np.ones((2, 3), np.float32), np.eye(3))
    with pytest.raises(TypeError, match="C-contiguous"):
        blas.solve(np.ones((3, 2)).T, np.eye(3))
    with pytest.raises(ValueError, match="rows of 2 entries"):
        blas.multiply(np.ones((3, 2)), np.eye(3))
    with pytest.raises(np.linalg.LinAlgError, match="row 2"):
        blas.cholesky(np.ones((2, 2)), 0.0)
