"""Exact kernel ridge regression under an agent, for a user who states the kernel, the noise and the norm bound.

If a backup r + V(s′) has norm at most B in the kernel's Hilbert space, transitions are deterministic, and the
noise on rewards is σ-sub-Gaussian, then with the posterior deviation s(x) under the ridge α,

    half-width(x) = (B + σ sqrt((ln det(I + K/α) + 2 ln(1/δ)) / α)) · s(x).

That is the ellipsoid's radius for all θ at once, so it holds for every V, those fitted on the same samples included.
A ``slack`` b on n samples adds b (1 + sqrt(n/α) s(x)).
"""

import math
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from rekwire._core.basics import Floats
from rekwire.regressors.batch import Data, Targets
from rekwire.regressors.confidence import ellipsoid_radius, gaussian_width
from rekwire.regressors.kernel.dictionary import NUGGET
from rekwire.regressors.problem import Problem


class ExactKernel:
    """A ``Kernel``'s settings, with the batch hook. Its work grows as the cube of the inputs, so it keeps only λ."""

    frugal = True

    def __init__(self, given: Any, problem: Problem) -> None:
        self.given, self.max_inputs = given, given.max_places
        slack = f", up to slack={given.slack}" * bool(given.slack)
        self.premise = f"every backup has a norm of at most {given.norm_bound:.3g} under {given.signal}{slack}"
        if given.sigma < problem.facts.reward_noise:
            self.premise, self.heuristic = "", f"noise={given.noise} is hand-set below the task's reward_noise"
        problem.ledger.settings |= {"kernel": repr(given.kernel), "noise": given.sigma, "norm_bound": given.norm_bound}

    def batch(self, data: Data) -> Posteriors:
        return Posteriors(self.given, data)


class Posteriors:
    """For each group, the factor L of K + α/counts. Its weights are L⁻¹y, and their fit at x is L⁻¹y·L⁻¹k(x)."""

    finding = ""

    def __init__(self, given: Any, data: Data) -> None:
        assert data.problem is not None
        self.given, self.kernel = given, given.signal
        ridge = given.ridge or (max(given.sigma, given.slack) / given.norm_bound) ** 2
        self.ridge = max(ridge, NUGGET * float(self.kernel.diag(data.inputs).max()))
        # With exact labels, one label's evidence is that at which the width is ε.
        self.unit = self.ridge if given.sigma else max(self.ridge, (data.problem.epsilons()[0] / given.norm_bound) ** 2)
        risk = math.log(data.group_count * data.problem.layers / data.problem.delta)
        rounding = 1e-7 * data.problem.sizes().max()  # Rewards may come in single precision.
        self.groups = []
        for group in range(data.group_count):
            own = np.flatnonzero(data.groups == group)
            inputs, counts = data.inputs[own], data.counts[own]
            lower = cholesky(self._columns(inputs, inputs) + np.diag(self.ridge / counts), lower=True)
            log_det = max(float(np.log(lower.diagonal() ** 2 * counts / self.ridge).sum()), 0.0)
            radius = ellipsoid_radius(given.sigma, given.norm_bound, self.ridge, log_det, risk, True)
            radius += given.slack * math.sqrt(counts.sum())
            # ‖L⁻¹y‖² is the least of ‖f‖² + Σ n (y − f)²/α over all f, the true backup among them.
            errors = [gaussian_width(given.sigma, count, risk + 2 * math.log(len(own) + 1)) for count in counts]
            allowance = given.norm_bound**2 + counts @ (np.array(errors) + given.slack + rounding) ** 2 / self.ridge
            self.groups.append((own, inputs, lower, radius / math.sqrt(self.ridge), allowance))

    def solve(self, targets: Targets) -> list[Floats]:
        weights = [_whiten(lower, targets.labels[own]) for own, _, lower, *_ in self.groups]
        is_backup = targets.stage is not None
        if is_backup and any(each @ each > group[-1] for each, group in zip(weights, self.groups, strict=True)):
            self.finding = f"the labels need a larger norm, which refutes norm_bound={self.given.norm_bound:.3g}"
        return weights

    def probe(self, inputs: Floats) -> tuple[Any, Floats]:
        priors = self.kernel.diag(inputs)[:, None]
        features = [_whiten(lower, self._columns(held, inputs)).T for _, held, lower, *_ in self.groups]
        variances = np.maximum(priors - np.column_stack([(each**2).sum(1) for each in features]), 0.0)
        widths = np.sqrt(variances) * [group[3] for group in self.groups] + self.given.slack
        evidence = np.maximum(self.unit / (variances + 1e-30) - self.unit / (priors + 1e-30), 0.0)

        def answer(weights: list[Floats]) -> tuple[Floats, Floats]:
            return np.column_stack([each @ own for each, own in zip(features, weights, strict=True)]), widths

        return answer, evidence

    def _columns(self, held: Floats, inputs: Floats) -> Floats:
        return self.kernel(held, inputs) if len(held) else np.zeros((0, len(inputs)))


def _whiten(lower: Floats, columns: Floats) -> Floats:
    return solve_triangular(lower, columns, lower=True, check_finite=False) if len(lower) else columns
