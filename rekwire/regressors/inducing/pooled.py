"""Ridge regression on a basis, from moments that are added to as transitions come, so that its cost per step is fixed.

It fits what ``ridge.py`` does, around the prior ρ V(s). But each action's weights are a part that all actions share
plus one of its own, which is penalized far more. Labels with much noise in them, as near a crash, then move the
actions together, and do not make one of them look better by chance.
"""

import numpy as np

from rekwire._core import blas
from rekwire._core.basics import Floats, Ints, Singles
from rekwire._core.threads import Map
from rekwire.regressors.inducing.basis import Basis
from rekwire.regressors.inducing.ridge import ROUNDING, gather

PERSISTENCE = 0.9  # ρ
SHARING = 50.0  # how many times less the shared part is penalized
PIECES = 4  # Work that is not one action's is cut into this many, whatever the number of threads.


class Moments:
    """For each action, Σ ψψᵀ, and for each thing that labels less the prior are linear in, Σ ψ times that."""

    def __init__(self, basis: Basis, actions: int, mean_reward: float) -> None:
        self.basis, self.mean_reward, size = basis, mean_reward, len(basis)
        self.grams, self.crosses = np.zeros((actions, size, size), "f4"), np.zeros((actions, size + 2, size), "f4")

    def add(
        self, states: Floats, origins: Ints, actions: Ints, rewards: Floats, ends: Ints, weights: Floats, spread: Map
    ) -> None:
        """Add transitions from ``states[origins]`` to ``states[ends]``, where an end of −1 is an ending."""
        size, going = len(self.basis), ends >= 0
        features = np.empty((len(states), size), np.float32)
        spread(self.basis.features, np.array_split(states, PIECES), np.array_split(features, PIECES))
        outcomes = np.append(0, going.cumsum()), ends[going], np.ones(len(ends), np.float32)
        inputs = origins, rewards - self.mean_reward, weights

        def accumulate(action: int) -> None:
            here, labels = gather(features, np.flatnonzero(actions == action), *inputs, *outcomes, PERSISTENCE)
            self.grams[action] += here.T @ here
            self.crosses[action] += labels.T @ here

        spread(accumulate, np.argsort(-np.bincount(actions, minlength=len(self.grams))))

    def solve(self, ridge: float, spread: Map) -> tuple[Singles, Floats]:
        """The gain, as ``InducingRidge`` has it, and the share of the prior's deviation that is left, at the points."""
        basis, actions = self.basis, range(len(self.grams))
        # Rounding in single precision could have taken this much from the grams. It must not outweigh the shared
        # part's penalty, which is the smallest.
        rounding = ROUNDING * self.grams.trace(axis1=1, axis2=2).sum()
        penalty = np.float32(max(ridge, SHARING * rounding))
        gain, at_points = np.empty(self.crosses.transpose(0, 2, 1).shape, np.float32), basis.at_points

        def fit_alone(action: int) -> tuple[Singles, Singles, Singles]:
            whitener = blas.invert(blas.cholesky(self.grams[action].copy(), penalty))
            reach, inverse = blas.multiply(at_points.copy(), whitener, transposed=True), whitener.T @ whitener
            return inverse, self.crosses[action] @ inverse, penalty * np.vecdot(reach, reach)

        def combine(action: int) -> None:
            basis.write_gain(own[action] + shared @ inverses[action], PERSISTENCE, gain[action])

        inverses, own, variances = zip(*spread(fit_alone, actions), strict=True)
        lower, shared = blas.cholesky(-penalty * sum(inverses), len(actions) + 1 / SHARING), penalty * sum(own)
        spread(lambda piece: blas.solve(piece, lower), np.array_split(shared, PIECES))
        spread(combine, actions)
        return gain, np.sqrt(np.clip(variances, 1e-8, 1.0), dtype=float)
