"""Nearest-neighbour regression in plain NumPy and SciPy, on the batch hook."""

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from rekwire.regressors import BatchRegressor


class Neighbours(BatchRegressor):
    """A plane through the labels of each action's ``k`` nearest inputs, weighted by closeness.

    Distances and ``radius`` are in standard deviations of the inputs. The evidence is the labels within that radius.
    """

    def __init__(self, epsilon=None, k=12, radius=0.3, ridge=0.01):
        super().__init__(epsilon)
        self.k, self.radius, self.ridge = k, radius, ridge

    def batch(self, data):
        return Smoother(self, data)


class Smoother:
    def __init__(self, settings, data):
        self.settings, self.data, self.scale = settings, data, data.inputs.std(0) + 1e-9
        self.members = [np.flatnonzero(data.groups == group) for group in range(data.group_count)]
        self.trees = [KDTree(data.inputs[own] / self.scale) for own in self.members]

    def solve(self, targets):
        return targets.labels, targets.labels.std() + 1e-9

    def probe(self, inputs):
        parts = [self.weigh(inputs / self.scale, *each) for each in zip(self.members, self.trees, strict=True)]
        evidence = np.column_stack([counts for _, counts in parts])
        widths = 1 / np.sqrt(evidence + 1e-9)
        return lambda fit: (np.column_stack([weights @ fit[0] for weights, _ in parts]), fit[1] * widths), evidence

    def weigh(self, points, own, tree):
        """The weights that give the plane's height at each point, and the evidence there."""
        k, shape = min(self.settings.k, len(own)), (len(points), len(self.data.counts))
        if not k:
            return csr_array(shape), np.zeros(len(points))
        distances, nearest = tree.query(points, range(1, k + 1))
        reach, counts = distances[:, -1:] + 1e-9, self.data.counts[own[nearest]]
        weights = counts * np.exp(-3 * (distances / reach) ** 2)
        weights /= weights.sum(1, keepdims=True)
        offsets = (tree.data[nearest] - points[:, None]) / reach[..., None]
        centroid = weights[:, None] @ offsets
        spread = ((offsets - centroid).mT * weights[:, None]) @ (offsets - centroid)
        slope = np.linalg.solve(spread + self.settings.ridge * np.eye(points.shape[1]), centroid.mT)
        weights *= 1 - ((offsets - centroid) @ slope)[..., 0]
        evidence = (counts * np.maximum(1 - (distances / self.settings.radius) ** 2, 0) ** 2).sum(1)
        return csr_array((weights.ravel(), own[nearest].ravel(), k * np.arange(len(points) + 1)), shape), evidence
