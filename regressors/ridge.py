"""Ridge regression in plain NumPy, one step of the protocol at a time."""

import numpy as np


class Ridge:
    """``estimate`` and ``evidence`` give it the optimism of the built-in regressors."""

    def __init__(self, epsilon=0.1, radius=3.0, ridge=1.0):
        self.epsilon, self.radius, self.ridge = epsilon, radius, ridge
        self.inverse = self.moment = None

    def predict(self, x):
        centre, width = self.estimate(x)
        return centre if width <= self.epsilon else None

    def update(self, x, y):
        if self.inverse is None:
            self.inverse, self.moment = np.eye(len(x)) / self.ridge, np.zeros(len(x))
        gain = self.inverse @ x
        self.inverse -= np.outer(gain, gain / (1 + x @ gain))
        self.moment += y * x

    def estimate(self, x):
        if self.inverse is None:
            return 0.0, np.inf
        gain = self.inverse @ x
        return gain @ self.moment, self.radius * np.sqrt(gain @ x)

    def evidence(self, x):
        return 0.0 if self.inverse is None else 1 / (x @ self.inverse @ x)


class BatchRidge(Ridge):
    """``batch`` gives it their speed too: repeats are merged, and one factorization serves every stage."""

    def batch(self, data):
        return Solver(self, data)


class Solver:
    def __init__(self, settings, data):
        self.radius, self.members, self.inverses, self.gains = settings.radius, [], [], []
        for group in range(data.group_count):
            own = np.flatnonzero(data.groups == group)
            weighted = data.inputs[own].T * data.counts[own]
            inverse = np.linalg.inv(weighted @ data.inputs[own] + settings.ridge * np.eye(len(weighted)))
            self.members.append(own)
            self.inverses.append(inverse)
            self.gains.append(inverse @ weighted)

    def solve(self, targets):
        return np.array([gain @ targets.labels[own] for gain, own in zip(self.gains, self.members, strict=True)])

    def probe(self, inputs):
        leverages = np.column_stack([np.vecdot(inputs @ inverse, inputs) for inverse in self.inverses])
        widths = self.radius * np.sqrt(leverages)
        return lambda thetas: (inputs @ thetas.T, widths), 1 / leverages
