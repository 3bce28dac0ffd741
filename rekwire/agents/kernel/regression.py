"""Kernel ridge regression of Q on the labels r + V(s′), for every V at once.

V is held as its values v at the next stage's places, with mean c, and interpolated between them. The fit is

    Q(s, a) = prior(s) + ψ(s, a)ᵀ (ΨΨᵀ + αI)⁻¹ Ψ (labels − prior),    prior(s) = r̄ + c + ρ (V(s) − c).

One step changes a value little, so V(s) is a far better prior than a constant: the ridge then smooths the small
differences between actions, and leaves V's own shape alone. ρ < 1 damps what the data do not support.

Labels and prior are linear in (v − c, 1, c). So is the fit, and re-labelling all samples and fitting them again
is one product with a matrix, whose size does not depend on the number of samples.
"""

import math
from dataclasses import dataclass

import numpy as np

from rekwire._core.basics import Floats, Saved
from rekwire.agents.kernel.basis import Basis, Singles, inverse_factor
from rekwire.agents.kernel.charts import Chart
from rekwire.agents.kernel.samples import Samples

PERSISTENCE = 0.95  # ρ


@dataclass
class Backup(Saved):
    """The fit at the places: Q = r̄ + c + gain · (v − c, 1, c)."""

    gain: Singles  # [action, place, next place + 2]
    mean_reward: float
    deviations: Floats  # [action, place]: posterior standard deviations, as shares of the prior's


class Regression:
    """The factorizations behind a ``Backup``, which can also measure the noise."""

    def __init__(self, samples: Samples, chart: Chart, following: Basis, ridge: float) -> None:
        self.ridge, self.following = ridge, following
        mean_reward = float(samples.rewards.mean()) if samples.size else 0.0
        self.parts: list[tuple[Singles, Singles, Singles]] = []
        gains, variances = [], []
        for rows, features, at_places in chart.designs(samples):
            ended = samples.ended[rows]
            # The prior is ρ V(s), and for a shared stage V's features at s are those at hand.
            same = following is chart.basis and type(chart) is Chart
            here = features if same else following.features(samples.states[rows])
            drift = following.features(samples.successors[rows]) * ~ended - PERSISTENCE * here
            targets = np.vstack((drift, samples.rewards[rows] - mean_reward, -1.0 * ended), dtype=np.float32)
            gram = (features @ features.T).astype(float)
            # Rounding in single precision must never make the matrix indefinite.
            gram[np.diag_indices_from(gram)] += max(ridge, 1e-6 * np.trace(gram))
            whitener = inverse_factor(gram).astype(np.float32)
            projections, reach = whitener @ (features @ targets.T), whitener @ at_places
            gains.append(reach.T @ projections)
            variances.append(ridge * (reach**2).sum(0))
            self.parts.append((whitener, projections, targets))
        shape = (chart.actions, len(chart.basis))
        gain = np.concatenate(gains).reshape(*shape, -1)
        prior = PERSISTENCE * following.features(chart.basis.places).T
        gain[..., :-2] = (gain[..., :-2] + prior) @ following.whitener
        self.backup = Backup(gain, mean_reward, np.sqrt(np.concatenate(variances), dtype=float).reshape(shape))

    def noise(self, values: Floats) -> float:
        """The labels' standard deviation about the fit, given V at the next stage's places."""
        weights = np.append(self.following.whitener @ (values - values.mean()), (1.0, values.mean()))
        squares = freedom = 0.0
        for whitener, projections, targets in self.parts:
            explained = projections @ weights
            squares += np.sum((weights @ targets) ** 2) - explained @ explained
            squares -= self.ridge * np.sum((explained @ whitener) ** 2)
            freedom += targets.shape[1] - len(whitener) + self.ridge * float(np.sum(whitener**2))
        return math.sqrt(max(squares, 0.0) / max(freedom, 1.0))
