"""Ridge regression on features that a small network learns. It needs the ``torch`` extra."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, positive, whole
from rekwire.features import Observation
from rekwire.regressors.batch import BatchRegressor, Data, Targets
from rekwire.regressors.fit import Fit
from rekwire.regressors.problem import Problem
from rekwire.regressors.refitted import Refitted

CHANNELS, BATCH, LEARNING_RATE = 16, 128, 2e-3
CHUNK = 4096  # inputs in one pass through the network
SHARING = 10.0  # The weights that all actions share are penalized this many times less than each one's own.


class NeuralLinear(BatchRegressor):
    """Ridge regression on a small network's last hidden layer, as in Riquelme, Tucker and Snoek (2018).

    It is meant for small images, which get one convolution first. The network is trained on the labels each time that
    the data have grown, and the ridge regression alone is solved again as V changes. Its width is the ellipsoid's, on
    features that were fitted to the same data, so it is a heuristic. Under an agent all stages share one fit.

    Args:
        epsilon: It answers where the labels' spread times the root of the leverage is at most this.
        hidden: How many features.
        steps: Adam steps each time that it trains.
        ridge: The penalty, relative to the features' mean squared norm.
        device: Where the network runs; by default on a GPU if there is one.
        seed: For the first weights, and the order of the batches.
    """

    def __init__(
        self,
        epsilon: float | None = None,
        *,
        hidden: int = 128,
        steps: int = 200,
        ridge: float = 0.1,
        device: str | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(epsilon, min_labels=10, refit=0.2)
        self.hidden, self.steps, self.ridge = whole("hidden", hidden), whole("steps", steps), positive("ridge", ridge)
        self.device, self.seed = device, whole("seed", seed, 0)

    def attach(self, problem: Problem) -> Fit | None:
        if not (problem.relabelled and problem.shared):
            return None
        problem.inputs(default=None if problem.space.size else Observation(bias=False))
        problem.look_ahead(short=problem.space.discrete)
        return Refitted(self, problem)

    def pilot(self, inputs: Floats, labels: Floats) -> dict[str, Any]:
        data = Data(inputs, np.zeros(len(inputs), np.int64), 1, np.ones(len(inputs)))
        return Network(self, data).trained(labels)

    def batch(self, data: Data) -> Solver:
        return Solver(self, data)


class Network:
    """A convolution if the inputs are images, a hidden layer, and a head for each group."""

    def __init__(self, owner: NeuralLinear, data: Data) -> None:
        import torch

        self.owner, self.data, size = owner, data, data.inputs.shape[1]
        self.device = owner.device or ("cuda" if torch.cuda.is_available() else "cpu")
        self.shape = _image_shape(data)
        shapes: dict[str, tuple[int, ...]] = {}
        if self.shape:
            channels, *sides = self.shape if self.shape[0] < self.shape[2] else (self.shape[2], *self.shape[:2])
            shapes, size = {"filters": (CHANNELS, channels, 3, 3)}, CHANNELS * math.prod(side - 2 for side in sides)
        shapes |= {"hidden": (owner.hidden, size), "head": (data.group_count, owner.hidden)}
        rng, self.weights = np.random.default_rng(owner.seed), dict[str, Any]()
        for name, shape in shapes.items():
            fresh = {name: rng.normal(size=shape) / math.prod(shape[1:]) ** 0.5, f"{name}_bias": np.zeros(shape[0])}
            self.weights |= {key: self._tensor(data.memory.get(key, value)) for key, value in fresh.items()}
        # An image keeps its zeros and one unit, so that a pattern looks the same in every place.
        self.centre = data.memory.get("centre", 0.0 if self.shape else data.inputs.mean(axis=0))
        unit = abs(data.inputs).max() if self.shape else data.inputs.std(axis=0)
        self.unit = data.memory.get("unit", np.where(unit > 0, unit, 1.0))

    def features(self, inputs: Floats) -> Any:
        chunks = (self._scaled(inputs[first : first + CHUNK]) for first in range(0, len(inputs), CHUNK))
        return np.concatenate([self._hidden(chunk).cpu().numpy() for chunk in chunks])

    def trained(self, labels: Floats) -> dict[str, Any]:
        """The ``memory`` of a copy that was trained on each input's label."""
        import torch

        data, given = self.data, self.weights
        self.weights = {name: each.clone().requires_grad_() for name, each in given.items()}
        inputs, targets = self._scaled(data.inputs), self._tensor((labels - labels.mean()) / (labels.std() or 1.0))
        chances, groups = np.sqrt(data.counts), torch.as_tensor(data.groups, device=self.device)
        rng = np.random.default_rng([self.owner.seed, len(labels)])
        batches = rng.choice(len(labels), (self.owner.steps, BATCH), p=chances / chances.sum())
        optimizer = torch.optim.Adam(self.weights.values(), LEARNING_RATE)
        with torch.enable_grad():
            for batch in torch.as_tensor(batches, device=self.device):
                optimizer.zero_grad()
                outputs = self._hidden(inputs[batch]) @ self.weights["head"].T + self.weights["head_bias"]
                (outputs.gather(1, groups[batch, None])[:, 0] - targets[batch]).square().mean().backward()
                optimizer.step()
        learned, self.weights = {name: each.detach().cpu().numpy() for name, each in self.weights.items()}, given
        return learned | {"centre": self.centre, "unit": self.unit}

    def _hidden(self, batch: Any) -> Any:
        from torch.nn.functional import conv2d, linear

        weights = self.weights
        if self.shape:
            images = batch.reshape(-1, *self.shape)
            images = images if self.shape[0] < self.shape[2] else images.permute(0, 3, 1, 2)
            batch = conv2d(images, weights["filters"], weights["filters_bias"]).relu().flatten(1)
        return linear(batch, weights["hidden"], weights["hidden_bias"]).relu()

    def _scaled(self, inputs: Floats) -> Any:
        return self._tensor((inputs - self.centre) / self.unit)

    def _tensor(self, array: Any) -> Any:
        import torch

        return torch.as_tensor(array, dtype=torch.float32, device=self.device)


class Solver:
    """Each group's weights are a part that all share, plus one of its own."""

    def __init__(self, owner: NeuralLinear, data: Data) -> None:
        self.network, self.data, self.labels = Network(owner, data), data, np.zeros(0)
        features = self.network.features(data.inputs)
        self.norm = float(np.sqrt(np.vecdot(features, features).mean())) or 1.0
        self.features = self._extended(features)
        self.members = np.eye(data.group_count, dtype=np.float32)[data.groups].T * data.counts.astype(np.float32)
        self.grams = np.array([(self.features.T * own) @ self.features for own in self.members], float)
        penalty = max(owner.ridge, 1e-6 * data.counts.sum()) * np.eye(self.features.shape[1])
        self.shared = np.linalg.inv(self.grams.sum(axis=0) + penalty / SHARING)
        self.own, self.ridge = np.linalg.inv(self.grams + penalty), penalty[0, 0]

    def solve(self, targets: Targets) -> tuple[float, Floats, float]:
        level = np.average(targets.labels, weights=self.data.counts)
        self.labels = self.labels if targets.stage is None else targets.labels
        moments = (self.members * (targets.labels - level).astype(np.float32)) @ self.features
        shared = self.shared @ moments.sum(axis=0)
        own = self.own @ (moments - self.grams @ shared)[..., None]
        return level, (shared + own[..., 0]).T.astype(np.float32), targets.labels.std()

    def probe(self, inputs: Floats) -> tuple[Any, Floats]:
        features = self._extended(self.network.features(inputs))
        leverages = np.maximum(np.vecdot(features @ self.own, features).T, 1e-30)
        widths, priors = np.sqrt(leverages), np.vecdot(features, features)[:, None]
        evidence = np.maximum(1 / leverages - self.ridge / priors, 0.0)
        return lambda fit: (fit[0] + features @ fit[1], fit[2] * widths), evidence

    def add(self, inputs: Floats, group: int) -> None:
        """Evidence waits for the next batch. That this is here lets the batch wait for the data to grow."""

    def adapt(self, values: Floats, expected: Floats) -> dict[str, Any]:
        return self.network.trained(self.labels)

    def _extended(self, features: Any) -> Any:
        return np.column_stack([features / np.float32(self.norm), np.ones(len(features), np.float32)])


def _image_shape(data: Data) -> tuple[int, ...] | None:
    """Three axes, the channels first or last, if the inputs are the observations and those are images."""
    if data.problem is None or data.problem.features:
        return None
    kind, shape = data.problem.space.layout
    if kind not in ("floats", "integers") or len(shape) not in (2, 3) or math.prod(shape) != data.inputs.shape[1]:
        return None
    shape = (*shape, 1)[:3]
    return shape if min(shape[1:] if shape[0] < shape[2] else shape[:2]) >= 3 else None
