"""Ridge regression on a basis, from moments that are added to as transitions come, so that its cost per step is fixed.

It fits what ``ridge.py`` does, around the prior ρ V(s). But each action's weights are a part that all actions share
plus one of its own, which is penalized far more. Labels with much noise in them, as near a crash, then move the
actions together, and do not make one of them look better by chance.
"""

import operator
from functools import partial

import numpy as np
from scipy.linalg import lapack

from rekwire._core.basics import Floats, Ints
from rekwire._core.threads import Map
from rekwire.regressors.inducing.basis import Basis, Singles

PERSISTENCE = 0.9  # ρ
SHARING = 50.0  # how many times less the shared part is penalized


class Moments:
    """For each action, Σ ψψᵀ, and Σ ψ times each thing that labels less the prior are linear in."""

    def __init__(self, basis: Basis, actions: int, mean_reward: float) -> None:
        self.basis, self.mean_reward, size = basis, mean_reward, len(basis)
        self.grams, self.crosses = np.zeros((actions, size, size), "f4"), np.zeros((actions, size, size + 2), "f4")

    def add(
        self, states: Floats, origins: Ints, actions: Ints, rewards: Floats, ends: Ints, weights: Floats, spread: Map
    ) -> None:
        """Add transitions from ``states[origins]`` to ``states[ends]``, where an end of −1 is an ending."""
        features = np.zeros((len(states) + 1, len(self.basis)), np.float32)
        np.matmul(self.basis.similarities(states).T, self.basis.whitener.T, out=features[:-1])

        def accumulate(action: int) -> None:
            own, cross = np.flatnonzero(actions == action), self.crosses[action]
            here, constants = features[origins[own]], (rewards[own] - self.mean_reward, -1.0 * (ends[own] < 0))
            roots = np.sqrt(weights[own, None], dtype=np.float32)
            here *= roots
            self.grams[action] += here.T @ here
            cross[:, :-2] += here.T @ (roots * features[ends[own]] - np.float32(PERSISTENCE) * here)
            cross[:, -2:] += here.T @ (roots * np.column_stack(constants).astype(np.float32))

        list(spread(accumulate, np.argsort(-np.bincount(actions, minlength=len(self.grams)))))

    def solve(self, ridge: float, spread: Map) -> tuple[Singles, Floats]:
        """The gain, as ``InducingRidge`` has it, and the share of the prior's deviation that is left, at the points."""
        identity, at_points = np.eye(len(self.basis), dtype=np.float32), self.basis.at_points.T
        # Rounding in single precision could have taken this much away.
        penalty = np.float32(max(ridge, 1e-6 * self.grams.trace(axis1=1, axis2=2).max()))
        actions, (inverses, reaches) = range(len(self.grams)), np.empty((2, *self.grams.shape), "f4")
        own, gain = np.empty((2, *self.crosses.shape), "f4")

        def fit_alone(action: int) -> None:
            inverses[action] = _inverse(self.grams[action] + penalty * identity)
            np.matmul(inverses[action], self.crosses[action], out=own[action])

        def fit_shared() -> Singles:
            return _inverse(identity / np.float32(SHARING) + (identity - penalty * inverses).sum(0)) @ own.sum(0)

        def evaluate(action: int) -> None:
            np.matmul(at_points, inverses[action], out=reaches[action])
            np.matmul(at_points, own[action], out=gain[action])

        def combine(action: int) -> None:
            gain[action] += penalty * (reaches[action] @ shared)
            gain[action, :, :-2] = (gain[action, :, :-2] + np.float32(PERSISTENCE) * at_points) @ self.basis.whitener

        list(spread(fit_alone, actions))
        shared, *_ = spread(operator.call, [fit_shared, *(partial(evaluate, action) for action in actions)])
        list(spread(combine, actions))
        return gain, np.sqrt(np.clip(penalty * np.vecdot(reaches, at_points), 1e-8, 1.0), dtype=float)


def _inverse(matrix: Singles) -> Singles:
    whitener = lapack.strtri(np.linalg.cholesky(matrix), lower=True)[0]
    return whitener.T @ whitener
