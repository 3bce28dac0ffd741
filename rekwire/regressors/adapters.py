"""Other libraries' models as regressors. Their widths are heuristics, so their guarantee is ``none``."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, finite_number, finite_vector, positive, whole
from rekwire.regressors.protocol import IntervalRegressor


class Refitted(IntervalRegressor):
    """A batch model, fitted again on all labels when it is next asked, once they have grown by ``refit``.

    Its half-width is ``deviations`` times the standard deviation that the model gives.
    """

    def __init__(self, epsilon: float | None, deviations: float, min_labels: int, refit: float) -> None:
        super().__init__(epsilon, None, 0.0, False)
        self.deviations, self.min_labels = positive("deviations", deviations), whole("min_labels", min_labels)
        self.refit = positive("refit", refit, zero=True)
        self.inputs: list[Floats] = []
        self.labels: list[float] = []
        self.due = self.fitted = 0

    @abstractmethod
    def fit(self, inputs: Floats, labels: Floats) -> None:
        """Fit a fresh model, as a function of these data alone."""

    @abstractmethod
    def mean_and_deviation(self, x: Floats) -> tuple[float, float]:
        """The fitted model's answer."""

    @property
    def guarantee(self) -> str:
        return "none"

    def update(self, x: Any, y: float) -> None:
        vector, label = self._checked(x), finite_number("the label", y)
        self.inputs.append(vector)
        self.labels.append(label)
        if len(self.labels) >= max(self.min_labels, self.due * (1 + self.refit)):
            self.due = len(self.labels)

    def estimate(self, x: Any) -> tuple[float, float]:
        vector = self._checked(x)
        if not self.due:
            return 0.0, math.inf
        if self.fitted < self.due:
            self.fit(np.array(self.inputs[: self.due]), np.array(self.labels[: self.due]))
            self.fitted = self.due
        mean, deviation = self.mean_and_deviation(vector)
        return mean, self.deviations * deviation

    def _checked(self, x: Any) -> Floats:
        return finite_vector("the input", x, len(self.inputs[0]) if self.inputs else None)


class Estimator(Refitted):
    """A scikit-learn estimator whose ``predict`` takes ``return_std=True``, such as a Gaussian process.

    Args:
        estimator: It is cloned for each fit.
        epsilon: It answers where ``deviations`` standard deviations are at most this.
        deviations: The half-width, in standard deviations.
        min_labels: It answers λ until it has this many labels.
        refit: The share by which the labels grow between fits.
    """

    def __init__(
        self,
        estimator: Any,
        epsilon: float | None = None,
        *,
        deviations: float = 3.0,
        min_labels: int = 5,
        refit: float = 0.05,
    ) -> None:
        super().__init__(epsilon, deviations, min_labels, refit)
        if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
            raise TypeError(f"{estimator!r} is no scikit-learn estimator: it needs fit and predict")
        self.estimator = estimator

    def fit(self, inputs: Floats, labels: Floats) -> None:
        from sklearn.base import clone

        self.model = seeded(clone(self.estimator)).fit(inputs, labels)

    def mean_and_deviation(self, x: Floats) -> tuple[float, float]:
        try:
            mean, deviation = self.model.predict(x[None], return_std=True)
        except TypeError as error:
            raise TypeError(
                f"{self.estimator!r} gives no standard deviation; use one whose predict takes return_std, "
                "such as GaussianProcessRegressor or BayesianRidge"
            ) from error
        return float(mean[0]), float(deviation[0])


def seeded(estimator: Any) -> Any:
    """A scikit-learn object with each unset ``random_state`` fixed, so that it leaves the global generator alone."""
    unset = {
        name: 0 for name, value in estimator.get_params().items() if name.endswith("random_state") and value is None
    }
    return estimator.set_params(**unset)


class Ensemble(Refitted):
    """Small networks with fixed random priors (Osband, Aslanides and Cassirer, 2018); λ where they disagree.

    It needs the ``torch`` extra. The members train together as batched matrices.

    Args:
        epsilon: It answers where ``deviations`` times the members' spread, with their misfit, is at most this.
        members: How many networks.
        hidden: The width of their one hidden layer.
        steps: Adam steps for each fit.
        deviations: The half-width, in standard deviations.
        min_labels: It answers λ until it has this many labels.
        refit: The share by which the labels grow between fits.
        device: Where to train, such as ``"cuda"``.
        seed: For the initial weights.
    """

    def __init__(
        self,
        epsilon: float | None = None,
        *,
        members: int = 8,
        hidden: int = 32,
        steps: int = 300,
        deviations: float = 3.0,
        min_labels: int = 10,
        refit: float = 0.2,
        device: str = "cpu",
        seed: int = 0,
    ) -> None:
        super().__init__(epsilon, deviations, min_labels, refit)
        self.members, self.hidden = whole("members", members, 2), whole("hidden", hidden)
        self.steps, self.device, self.seed = whole("steps", steps), device, whole("seed", seed, 0)

    def fit(self, inputs: Floats, labels: Floats) -> None:
        import torch

        self.centre, self.spread = inputs.mean(0), np.where(inputs.std(0) > 0, inputs.std(0), 1.0)
        self.offset, self.unit = labels.mean(), max(labels.std(), self.tolerance)
        generator = torch.Generator().manual_seed(self.seed)
        shapes = [(inputs.shape[1], self.hidden), (1, self.hidden), (self.hidden, 1)]
        self.prior, self.weights = (
            [
                (torch.randn(self.members, *shape, generator=generator) / shape[0] ** 0.5).to(self.device)
                for shape in shapes
            ]
            for _ in range(2)
        )
        targets = torch.as_tensor((labels - self.offset) / self.unit, dtype=torch.float32, device=self.device)
        optimizer = torch.optim.Adam([weights.requires_grad_() for weights in self.weights], lr=0.02)
        batch = self._tensor(inputs)
        with torch.enable_grad():
            for _ in range(self.steps):
                optimizer.zero_grad()
                (self._outputs(batch) - targets).square().mean().backward()
                optimizer.step()
        for weights in self.weights:
            weights.requires_grad_(False)
        # Misfit on the labels, spread over the sample, stands in for the noise in the mean.
        self.misfit = float((self._outputs(batch) - targets).square().mean()) / len(labels) ** 0.5

    def mean_and_deviation(self, x: Floats) -> tuple[float, float]:
        outputs = self._outputs(self._tensor(x[None]))
        return float(self.offset + self.unit * float(outputs.mean())), self.unit * (
            float(outputs.var()) + self.misfit
        ) ** 0.5

    def _tensor(self, inputs: Floats) -> Any:
        return self.prior[0].new_tensor((inputs - self.centre) / self.spread)

    def _outputs(self, batch: Any) -> Any:
        networks = ((batch @ first + bias).relu() @ second for first, bias, second in (self.weights, self.prior))
        return sum(networks).squeeze(-1)  # type: ignore[union-attr]
