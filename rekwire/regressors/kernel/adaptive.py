"""Kernel ridge regression that needs no settings."""

from typing import Any

import numpy as np

from rekwire._core.basics import Floats, positive, whole
from rekwire.regressors.batch import BatchRegressor, Data
from rekwire.regressors.fit import Fit
from rekwire.regressors.inducing.basis import Basis
from rekwire.regressors.inducing.evidence import ByNeighbours
from rekwire.regressors.inducing.fit import inducing_fit
from rekwire.regressors.inducing.ridge import (
    MAX_INPUTS,
    POINTS,
    basis_size,
    metric_of,
    needs_firm_fit,
    states_of,
)
from rekwire.regressors.problem import Problem

GRADIENT_SAMPLES = (200, 500)  # The fewest and the most states that the metric is learned from.
POINTS_PER_ROOT_INPUT = {4: 4, 6: 8}  # for so many coordinates, since more of them take more points to cover
FIRM_RIDGE, LIGHT_RIDGE = 0.5, 0.1


class AdaptiveKernel(BatchRegressor):
    """Kernel ridge regression whose units, metric and length scale come from the data. Its width is a heuristic.

    It is what ``Kernel()`` is under an agent. Its evidence is a soft count of the labels nearby.

    Args:
        epsilon: Alone, it answers where the labels' spread over the root of that count is at most this.
        kernel: A scikit-learn kernel on the raw inputs, in place of Matérn 3/2 in the adapted metric.
        noise: The least spread to expect of labels.
        norm_bound: With ``noise``, it raises the ridge to (``noise`` / ``norm_bound``)² where that is more.
        ridge: The penalty, relative to the kernel's variance; by default 0.1, or 0.5 for noise or cliffs.
        max_places: The most inducing points.
        slack: It is added to the width.
    """

    max_inputs, work_per_step = MAX_INPUTS, 60_000

    def __init__(
        self,
        epsilon: float | None = None,
        *,
        kernel: Any = None,
        noise: float | None = None,
        norm_bound: float | None = None,
        ridge: float | None = None,
        max_places: int = POINTS,
        slack: float = 0.0,
    ) -> None:
        super().__init__(epsilon)
        self.kernel, self.noise, self.slack = (
            kernel,
            positive("noise", noise, zero=True),
            positive("slack", slack, zero=True),
        )
        self.norm_bound, self.ridge = positive("norm_bound", norm_bound), positive("ridge", ridge)
        self.max_places = whole("max_places", max_places)

    def attach(self, problem: Problem) -> Fit | None:
        own_solver = type(self).batch is AdaptiveKernel.batch  # A subclass's may answer in another way.
        return inducing_fit(self, problem) if own_solver and problem.relabelled else None

    def batch(self, data: Data) -> Solver:
        per_root = np.interp(data.inputs.shape[1], list(POINTS_PER_ROOT_INPUT), list(POINTS_PER_ROOT_INPUT.values()))
        size = basis_size(data, min(self.max_places, POINTS), per_root=float(per_root))
        basis = Basis(states_of(data), metric_of(data, data.memory.get("relevance")), size, self.kernel, data.variant)
        ridge = self.ridge or max(
            FIRM_RIDGE if needs_firm_fit(data) else LIGHT_RIDGE,
            ((self.noise or 0.0) / (self.norm_bound or np.inf)) ** 2,
        )
        spread = max(self.noise or 0.0, self.tolerance * (not data.problem))
        if data.problem and len(basis) == self.max_places < POINTS:
            message = f"the basis reached max_places={len(basis)}, so values are resolved no more finely"
            data.problem.ledger.note("limit", message)
        return Solver(data, basis, ridge, least_spread=spread, slack=self.slack)


class Solver(ByNeighbours):
    def adapt(self, values: Floats, expected: Floats) -> dict[str, Any]:
        """Also stretch the directions along which values vary."""
        memory, states, (fewest, most) = super().adapt(values, expected), states_of(self.data), GRADIENT_SAMPLES
        if not self.data.transitions or len(states) <= fewest:
            return memory
        early_middle_late = values[[0, len(values) // 2, len(values) * 7 // 8]]
        relevance = self.basis.relevance([early_middle_late], states[:: len(states) // most + 1])
        return memory if relevance is None else memory | {"relevance": relevance}
