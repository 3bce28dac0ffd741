"""Ridge regression where no norm bound stands, on the span of a few hundred of the inputs.

With φ·φ′ for the kernel, inducing points span all of φ when it has fewer dimensions than there are points, and
otherwise the part that the data fill. So the cost is the same for any number of features.
"""

from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, Singles
from rekwire._core.native import vectorized
from rekwire.regressors.batch import Data
from rekwire.regressors.inducing.basis import Basis
from rekwire.regressors.inducing.evidence import ByLeverage
from rekwire.regressors.inducing.ridge import FIRM_NUGGET, MAX_INPUTS, basis_size, needs_firm_fit, states_of

POOL = 5  # Inducing points are chosen among this many times as many states, so that few are outliers.
SKETCH = 24  # They are spread out in this many random directions.
FIRM, LIGHT = (1.0, 0.01, FIRM_NUGGET), (0.6, 0.002, 5e-5)  # the ridge of the fit, that of the evidence, the nugget


class Projected:
    """A ``Linear``'s settings, with the batch hook."""

    takes_sparse, max_inputs = True, MAX_INPUTS
    caution = 0.005  # Leverage varies where the fit is good too, so a greedy policy that feared it would go astray.
    heuristic = "no norm bound stands behind Linear's width"

    def __init__(self, given: Any) -> None:
        self.given = given

    def batch(self, data: Data) -> ByLeverage:
        given, states = self.given, states_of(data)
        kernel = Dense() if isinstance(states, np.ndarray) else Sparse()
        size = basis_size(data, least=states.shape[1])
        pool = np.random.default_rng(int(100 * data.variant)).permutation(states.shape[0])[: POOL * size]
        ridge, prior, nugget = FIRM if needs_firm_fit(data) else LIGHT
        basis = Basis(states[pool], kernel.sketch, size, kernel, data.variant, nugget)
        # A larger prior in the evidence would pass off the smoothness that the ridge imposes as labels.
        ridge, prior = (given.ridge / basis.variance,) * 2 if given.ridge else (ridge, prior)
        return ByLeverage(
            data, basis, ridge, kernel.diagonal, prior, least_spread=given.noise or 0.0, slack=given.slack
        )


class Dense:
    """The kernel for dense features."""

    def __call__(self, inducing: Floats, points: Floats) -> Floats:
        return inducing @ points.T

    def diagonal(self, points: Floats) -> Floats:
        return np.vecdot(points, points)

    def sketch(self, points: Floats) -> Singles:
        return _sketch(points)


class Sparse:
    """The kernel for sparse ones. It keeps the inducing points dense, on the features that they have."""

    def __call__(self, inducing: Any, points: Any) -> Singles:
        if not hasattr(self, "table"):
            self.columns, numbers = np.unique(inducing.indices, return_inverse=True)
            self.table = np.zeros((len(self.columns), inducing.shape[0]), np.float32)
            np.add.at(
                self.table, (numbers, np.arange(inducing.shape[0]).repeat(np.diff(inducing.indptr))), inducing.data
            )
        return _products(self.table, self.columns, points.indptr, points.indices, points.data).T

    def diagonal(self, points: Any) -> Floats:
        return np.add.reduceat(points.data**2, points.indptr[:-1])

    def sketch(self, points: Any) -> Singles:
        used, numbers = np.unique(points.indices, return_inverse=True)
        return _sketch(type(points)((points.data, numbers, points.indptr), (points.shape[0], len(used))))


@vectorized
def _products(table: Singles, columns: Ints, starts: Ints, indices: Ints, values: Floats) -> Singles:
    """Sparse points times a table whose rows are the features in ``columns``, which is sorted."""
    products, numbers = np.zeros((len(starts) - 1, table.shape[1]), np.float32), np.searchsorted(columns, indices)
    for point in range(len(products)):
        total = products[point]
        for entry in range(starts[point], starts[point + 1]):
            if numbers[entry] < len(columns) and columns[numbers[entry]] == indices[entry]:
                row, value = table[numbers[entry]], np.float32(values[entry])
                for inducing in range(len(total)):
                    total[inducing] += value * row[inducing]
    return products


def _sketch(points: Any) -> Singles:
    """A random projection, which roughly keeps distances, as ``[direction, point]``."""
    if points.shape[1] > SKETCH or not isinstance(points, np.ndarray):
        points = points @ np.random.default_rng(0).normal(size=(points.shape[1], SKETCH))
    return np.ascontiguousarray(points.T / (abs(points).max() or 1.0), np.float32)
