"""A nearest-neighbour regressor with a real KWIK bound."""

import math

import numpy as np


class Lipschitz:
    """Learns a function that changes by at most ``constant`` per unit of distance, from exact labels.

    Each label confines the function to a cone, and the cones intersect in an interval that holds the truth. It
    answers the midpoint where the half-width is at most ``epsilon``, which is so within ε/L of any labelled point.
    So its λ inputs are more than ε/L apart, and a cube with that diagonal holds at most one of them: in a box of
    side ``extent`` in d dimensions, the budget is ⌈``extent`` · L √d / ε⌉ᵈ.
    """

    def __init__(self, constant=1.0, epsilon=0.1, extent=None):
        self.constant, self.epsilon, self.extent = constant, epsilon, extent
        self.inputs, self.labels = [], []
        self.stacked = None

    def interval(self, x):
        if not self.inputs:
            return -math.inf, math.inf
        inputs, labels = self.stacked or (np.array(self.inputs), np.array(self.labels))
        self.stacked = inputs, labels
        reach = self.constant * np.linalg.norm(inputs - x, axis=1)
        return float((labels - reach).max()), float((labels + reach).min())

    def predict(self, x):
        lower, upper = self.interval(x)
        return (lower + upper) / 2 if upper - lower <= 2 * self.epsilon else None

    def update(self, x, y):
        self.inputs.append(np.array(x, dtype=float))
        self.labels.append(y)
        self.stacked = None

    @property
    def budget(self):
        if self.extent is None or not self.inputs:
            return None
        dimension = len(self.inputs[0])
        return math.ceil(self.extent * self.constant * math.sqrt(dimension) / self.epsilon) ** dimension
