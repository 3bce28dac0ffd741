"""The shortest useful plug-in."""


class Counting:
    """The mean of the first ``m`` labels of each distinct input, as in R-MAX."""

    guarantee = "none"  # m is hand-set, so no accuracy is claimed.

    def __init__(self, m=20):
        self.m, self.cells = m, {}

    def predict(self, x):
        count, total = self.cells.get(x.tobytes(), (0, 0.0))
        return total / count if count >= self.m else None

    def update(self, x, y):
        count, total = self.cells.get(x.tobytes(), (0, 0.0))
        if count < self.m:
            self.cells[x.tobytes()] = count + 1, total + y
