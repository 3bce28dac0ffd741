"""An ensemble of small networks as a regressor. It needs the ``torch`` extra."""

from typing import Any

import numpy as np

from rekwire._core.basics import Floats, positive, whole
from rekwire.regressors.batch import BatchRegressor, Data, Targets
from rekwire.regressors.inducing.basis import Metric
from rekwire.regressors.inducing.evidence import ByNeighbours
from rekwire.regressors.inducing.ridge import MAX_INPUTS, basis_for, basis_size, metric_of, states_of

WEIGHTS = ("first", "bias", "second")
RIDGE, EXACT_RIDGE = 0.1, 1e-4  # on the last layers: under an agent, whose errors compound, and alone


class Ensemble(BatchRegressor):
    """Small networks with fixed random priors (Osband, Aslanides and Cassirer, 2018); λ where they disagree.

    The members train together as batched matrices, once for each batch: alone on the labels, and under an agent on V.
    Their last layers are then solved for together and exactly, which is all that a stage needs. Its width is a
    heuristic.

    Args:
        epsilon: It answers where ``deviations`` times the members' spread, with their misfit, is at most this.
        members: How many networks.
        hidden: The width of their one hidden layer.
        steps: Adam steps for each batch.
        deviations: The half-width, in standard deviations.
        min_labels: Alone, it answers λ until it has this many labels.
        refit: Alone, the share by which the labels grow between fits.
        device: Where the networks run, such as ``"cuda"``.
        seed: For the initial weights.
    """

    max_inputs = MAX_INPUTS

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
        super().__init__(epsilon, min_labels=min_labels, refit=refit)
        self.members, self.hidden = whole("members", members, 2), whole("hidden", hidden)
        self.steps, self.device, self.seed = whole("steps", steps), device, whole("seed", seed, 0)
        self.deviations = positive("deviations", deviations)

    def pilot(self, inputs: Floats, labels: Floats) -> dict[str, Any]:
        return {"inputs": inputs, "labels": labels}

    def batch(self, data: Data) -> Solver:
        return Solver(self, data)


class Members:
    """The networks, on inputs in a metric's units. Each is a trained network plus a fixed prior."""

    inducing: tuple[Any, Any] = None, None  # the points, and their hidden units

    def __init__(self, owner: Ensemble, metric: Metric, states: Floats) -> None:
        import torch

        self.owner, self.metric, self.unit, self.misfit = owner, metric, 1.0, 0.0
        self.spread = float(np.sqrt(metric(states).var(axis=1).mean())) or 1.0
        generator = torch.Generator().manual_seed(owner.seed)
        shapes = [(states.shape[1], owner.hidden), (1, owner.hidden), (owner.hidden, 1)]
        self.prior, self.weights = (
            [
                (torch.randn(owner.members, *shape, generator=generator) / shape[0] ** 0.5).to(owner.device)
                for shape in shapes
            ]
            for _ in range(2)
        )

    def train(self, inputs: Floats, labels: Floats, least_unit: float) -> None:
        import torch

        self.unit, batch = max(labels.std(), least_unit), self._tensor(inputs)
        targets = batch.new_tensor((labels - labels.mean()) / self.unit)
        optimizer = torch.optim.Adam([weights.requires_grad_() for weights in self.weights], lr=0.02)
        with torch.enable_grad():
            for _ in range(self.owner.steps):
                optimizer.zero_grad()
                (self._outputs(batch) - targets).square().mean().backward()
                optimizer.step()
        self.weights = [weights.detach() for weights in self.weights]
        # Misfit on the labels, spread over the sample, stands in for the noise in the mean.
        self.misfit = float((self._outputs(batch) - targets).square().mean()) / len(labels) ** 0.5

    def kernel(self, inducing: Floats, points: Floats) -> Floats:
        """Products of all the members' hidden units. Those of the inducing points are kept."""
        if inducing is not self.inducing[0]:
            self.inducing = inducing, self._units(inducing)
        return (self.inducing[1] @ self._units(points).T + 1).cpu().numpy()

    def disagreement(self, inputs: Floats) -> Floats:
        return (self._outputs(self._tensor(inputs)).var(dim=0) + self.misfit).sqrt().double().cpu().numpy()

    def _units(self, inputs: Floats) -> Any:
        return self._hidden(self._tensor(inputs), self.weights).transpose(0, 1).flatten(1).double()

    def _tensor(self, inputs: Floats) -> Any:
        return self.prior[0].new_tensor(self.metric(inputs).T / self.spread)

    def _hidden(self, batch: Any, weights: list[Any]) -> Any:
        return (batch @ weights[0] + weights[1]).tanh()

    def _outputs(self, batch: Any) -> Any:
        trained, prior = (self._hidden(batch, weights) @ weights[2] for weights in (self.weights, self.prior))
        return (trained + prior).squeeze(-1)


class Solver(ByNeighbours):
    """Ridge regression on the members' hidden units."""

    def __init__(self, owner: Ensemble, data: Data) -> None:
        metric, states, self.owner = metric_of(data), states_of(data), owner
        self.members = members = Members(owner, metric, states)
        if data.problem is None:
            members.train(data.memory["inputs"], data.memory["labels"], owner.tolerance)
        elif data.memory:
            members.weights = [members.prior[0].new_tensor(data.memory[name]) for name in WEIGHTS]
        basis = basis_for(data, metric, basis_size(data), members.kernel)
        super().__init__(data, basis, RIDGE if data.problem else EXACT_RIDGE)

    def solve(self, targets: Targets) -> tuple[float, Floats, float]:
        level, offsets, spread = super().solve(targets)
        return level, offsets, spread if self.data.problem else self.members.unit

    def probe(self, inputs: Any) -> tuple[Any, Floats]:
        fitted, evidence = super().probe(inputs)
        widths = self.owner.deviations * self.members.disagreement(inputs)[:, None] + 0 * evidence
        return lambda weights: (fitted(weights)[0], weights[2] * widths), evidence

    def adapt(self, values: Floats, expected: Floats) -> dict[str, Any]:
        members = Members(self.owner, self.members.metric, states_of(self.data))
        members.train(self.anchors, values[len(values) // 2], self.least_spread or 1.0)
        learned = {name: weights.cpu().numpy() for name, weights in zip(WEIGHTS, members.weights, strict=True)}
        return super().adapt(values, expected) | learned
