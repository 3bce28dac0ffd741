"""Exact kernel ridge regression, for many sets of labels on the same inputs."""

import math
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from rekwire._core.basics import Floats, Saved, grown, require_memory
from rekwire.regressors.dictionary import evaluator, forward_solve


class Posterior(Saved):
    """The factor L of K + α/counts. Labels y are held as L⁻¹y, and their fit at x is (L⁻¹y)·ψ(x)."""

    def __init__(self, kernel: Any, inputs: Floats, counts: Floats, ridge: float) -> None:
        require_memory(3 * len(inputs) ** 2, f"a kernel matrix of {len(inputs):,} rows", "lower max_places")
        self.kernel, self.inputs, self.ridge = evaluator(kernel, inputs.shape[1]), inputs.copy(), ridge
        self.size = len(inputs)
        gram, priors = self._columns(inputs)
        np.fill_diagonal(gram, priors + ridge / counts)
        self.lower = np.ascontiguousarray(cholesky(gram, lower=True))
        self.log_det = float(np.log(self.lower.diagonal() ** 2 * counts / ridge).sum())  # ln det(I + K/α)

    def whiten(self, labels: Floats) -> Floats:
        """L⁻¹y for each row y."""
        return solve_triangular(self.lower[: self.size, : self.size], labels.T, lower=True, check_finite=False).T

    def project(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """For each point, ψ(x) = L⁻¹k(inputs, x), and the posterior and the prior variance."""
        features, priors = self._columns(points)
        if len(points) == 1:
            forward_solve(self.lower, features[0])
        else:
            features = self.whiten(features)
        return features, np.maximum(priors - (features**2).sum(1), 0.0), priors

    def append(self, point: Floats, whitened: Floats, labels: Floats) -> Floats:
        """Add an input, with one label for each row of ``whitened``, and return those rows extended."""
        (features,), (variance,), _ = self.project(point[None])
        size, pivot = self.size, math.sqrt(variance + self.ridge)
        self.inputs, self.lower = (
            grown(self.inputs, size + 1),
            grown(grown(self.lower, size + 1), size + 1, axis=1),
        )
        self.inputs[size], self.lower[size, :size], self.lower[size, size] = point, features, pivot
        self.size, self.log_det = size + 1, self.log_det + math.log1p(variance / self.ridge)
        return np.column_stack((whitened, (labels - whitened @ features) / pivot))

    def _columns(self, points: Floats) -> tuple[Floats, Floats]:
        columns, inputs = np.empty((len(points), self.size)), self.inputs[: self.size]
        pairs = zip(np.ascontiguousarray(points), columns, strict=True)
        return columns, np.array([self.kernel.column(inputs, point, out) for point, out in pairs])
