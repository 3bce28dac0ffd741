"""A sparse Gaussian process in plain NumPy, on the batch hook."""

import numpy as np
from scipy.spatial.distance import cdist

from rekwire.regressors import BatchRegressor


class GaussianProcess(BatchRegressor):
    """Each action's values are a function that all share, plus a smaller one of its own.

    The Matérn kernel's ``length_scale`` is in standard deviations of the inputs.
    """

    def __init__(self, epsilon=None, length_scale=1.0, noise=0.1, points=200):
        super().__init__(epsilon)
        self.length_scale, self.noise, self.points = length_scale, noise, points

    def batch(self, data):
        return Posterior(self, data)


class Posterior:
    def __init__(self, settings, data):
        self.scale, self.noise = settings.length_scale * (data.inputs.std(0) + 1e-9), settings.noise
        self.inducing = data.inputs[:: len(data.inputs) // settings.points + 1]
        gram = self.kernel(self.inducing) + 1e-4 * np.eye(len(self.inducing))
        self.whitener = np.linalg.inv(np.linalg.cholesky(gram)).T
        self.basis, self.counts = self.features(data.inputs), data.counts
        self.members = np.eye(data.group_count, dtype="f4")[data.groups]  # [input, action]
        grams = np.array([(self.basis.T * own * data.counts) @ self.basis for own in self.members.T])
        self.grams, identity = grams, np.eye(len(gram))
        self.shared = np.linalg.inv(grams.sum(0) + self.noise**2 * identity)
        self.own = np.linalg.inv(grams + 10 * self.noise**2 * identity)

    def kernel(self, inputs):
        distances = np.sqrt(3) * cdist(inputs / self.scale, self.inducing / self.scale)
        return (1 + distances) * np.exp(-distances)

    def features(self, inputs):
        return (self.kernel(inputs) @ self.whitener).astype("f4")

    def solve(self, targets):
        mean, spread = targets.labels.mean(), targets.labels.std()
        moments = (self.members.T * ((targets.labels - mean) * self.counts).astype("f4")) @ self.basis
        shared = self.shared @ moments.sum(0)
        own = self.own @ (moments - self.grams @ shared)[..., None]
        return mean, spread, (shared + own[..., 0]).T.astype("f4")

    def probe(self, inputs):
        basis = self.features(inputs)
        leverage = ((basis @ self.own.astype("f4")) * basis).sum(2).T + np.maximum(1 - (basis**2).sum(1), 0)[:, None]
        evidence = np.maximum(1 / leverage - 10 * self.noise**2, 0)
        widths = 2 * np.sqrt(leverage)
        return lambda fit: (fit[0] + basis @ fit[2], (fit[1] + self.noise) * widths), evidence
