"""Ridge regression where no norm bound stands, on the span of a few hundred of the inputs.

With φ·φ′ for the kernel, inducing points span all of φ when it has fewer dimensions than there are points, and
otherwise the part that the data fill. So the cost is the same for any number of features.
"""

from typing import Any

import numpy as np

from rekwire._core.basics import Floats
from rekwire.regressors.batch import Data
from rekwire.regressors.inducing.basis import Basis, Singles
from rekwire.regressors.inducing.evidence import ByLeverage
from rekwire.regressors.inducing.ridge import MAX_INPUTS, basis_size, states_of

RIDGE = 0.1  # relative to the mean of ‖φ‖²
SKETCH = 24  # Inducing points are spread out in this many random directions.


class Projected:
    """A ``Linear``'s settings, with the batch hook."""

    takes_sparse, max_inputs = True, MAX_INPUTS
    heuristic = "no norm bound stands behind Linear's width"

    def __init__(self, given: Any) -> None:
        self.given = given

    def batch(self, data: Data) -> ByLeverage:
        given = self.given
        basis = Basis(states_of(data), sketch, basis_size(data), _dot, data.variant)
        implied = ((given.noise or 0.0) / (given.norm_bound or np.inf)) ** 2 / basis.variance
        ridge = given.ridge / basis.variance if given.ridge else max(RIDGE, implied)
        return ByLeverage(data, basis, ridge, _squares, least_spread=given.noise or 0.0, slack=given.slack)


def _dot(left: Any, right: Any) -> Floats:
    products = left @ right.T
    return products if isinstance(products, np.ndarray) else products.toarray()


def _squares(points: Any) -> Floats:
    return (points * points).sum(axis=1)


def sketch(points: Any) -> Singles:
    """A random projection, which roughly keeps distances, as ``[direction, point]``."""
    if not isinstance(points, np.ndarray):
        points = points[:, np.unique(points.indices)]
    if points.shape[1] > SKETCH or not isinstance(points, np.ndarray):
        points = points @ np.random.default_rng(0).normal(size=(points.shape[1], SKETCH))
    return np.ascontiguousarray(points.T / (abs(points).max() or 1.0), np.float32)
