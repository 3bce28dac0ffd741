"""Tables, functions, scikit-learn transformers and torch modules as feature maps."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, as_array, finite_vector, seeded
from rekwire.features.base import FeatureMap, Sparse, StateFeatures
from rekwire.spaces import State, moderate

BATCH = 64
FIT_POINTS = 1000
MAX_FIT_POINTS = 100_000


class DenseFeatures(FeatureMap):
    """A map that is computed in full. Entries that are zero for every action still cost nothing later."""

    def sparse(self, state: State) -> Sparse:
        block = self.dense(state)
        if 2 * np.count_nonzero(block) > block.size:
            return np.arange(block.shape[1])[None].repeat(len(block), 0), block
        nonzero = block != 0
        entries = max(int(nonzero.sum(1).max()), 1)
        indices = np.argsort(~nonzero, axis=1, kind="stable")[:, :entries]
        return indices, np.take_along_axis(block, indices, axis=1)


class Table(DenseFeatures):
    """φ of a finite task as an array ``[state, action, dimension]``."""

    def __init__(self, table: Any) -> None:
        self.table = np.array(as_array(table))
        if self.table.ndim != 3 or not np.isfinite(self.table).all():
            raise ValueError("a feature table must be finite, with shape (states, actions, dimension)")
        moderate("the feature table", self.table)
        self.dimension, self.cells = self.table.shape[2], len(self.table)
        self.norm = float(np.linalg.norm(self.table, axis=2).max()) or None

    def prepare(self) -> None:
        if self.table.shape[:2] != (needed := (self.space.size, self.space.actions)):
            raise ValueError(f"the feature table has shape {self.table.shape}, for (states, actions) = {needed}")

    def dense(self, state: State) -> Floats:
        return self.table[state].copy()

    def __call__(self, observation: Any, action: int) -> Floats:
        return super().__call__(observation, action) if hasattr(self, "space") else self.dense(observation)[action]

    def __repr__(self) -> str:
        return f"Table(shape={self.table.shape})"


class Function(DenseFeatures):
    """Any ``phi(observation, action)`` that gives a one-dimensional array, always the same for the same pair."""

    def __init__(self, phi: Any) -> None:
        self.phi = phi

    def dense(self, state: State) -> Floats:
        rows, dimension = [], self.dimension
        for action in range(self.space.first_action, self.space.first_action + self.space.actions):
            rows.append(finite_vector("the feature vector", self.phi(self.space.observation(state), action), dimension))
            dimension = len(rows[0])
        self.dimension = dimension
        return np.array(rows)


class Transformer(StateFeatures):
    """A scikit-learn transformer of the flattened observation.

    If it is not fitted yet, a copy is fitted on seeded, uniform points of the observation space. In a discrete
    space they include every state, or else every value of each coordinate, where 100,000 points are enough for that.
    """

    _model: Any = None

    def __init__(self, transformer: Any) -> None:
        self.transformer = transformer

    def encode(self, state: State) -> tuple[Ints | None, Floats]:
        inputs = self.space.vector(state)[None]
        if self._model is None:
            self._model = self._fitted(inputs)
        # A copy, since a transformer may work in place.
        output = self._model.transform(inputs.copy())
        if hasattr(output, "toarray") and self.space.from_0_1:
            output = output.toarray()
        if not hasattr(output, "toarray"):
            return None, as_array(output).ravel()
        values = output.toarray().ravel()
        self.dimension = self.space.actions * len(values)
        return np.flatnonzero(values), values[values != 0]

    def prepare(self) -> None:
        self._model = None

    def _fitted(self, inputs: Floats) -> Any:
        from sklearn.base import clone
        from sklearn.utils.validation import check_is_fitted

        try:
            check_is_fitted(self.transformer)
            # That asks only a pipeline's last step, which may be stateless.
            self.transformer.transform(inputs.copy())
        except AttributeError:  # NotFittedError is one, and a step that does not check raises a plain one.
            return seeded(clone(self.transformer)).fit(self._sample())
        return self.transformer

    def _sample(self) -> Floats:
        space, rng = self.space, np.random.default_rng(0)
        if len(unbounded := np.flatnonzero(~np.isfinite(space.high - space.low))):
            raise ValueError(
                f"{self.transformer!r} is not fitted, and dimensions {unbounded.tolist()} of the observations have "
                "no bounds to sample from; fit it on observations first"
            )
        if space.size and space.size <= MAX_FIT_POINTS and not space.from_0_1:
            states = np.array([space.vector(state) for state in range(space.size)])
            # Repeated, as some transformers need more points than a small space has.
            return np.tile(states, (math.ceil(FIT_POINTS / space.size), 1))
        counts = space.high - space.low + 1
        if space.discrete and counts.max() <= MAX_FIT_POINTS and not space.from_0_1:
            shares = np.linspace(0, 1, max(FIT_POINTS, int(counts.max())))[:, None]
            return space.low + rng.permuted(np.rint(shares * (counts - 1)), axis=0)
        points = rng.uniform(space.low, space.high + space.discrete, (FIT_POINTS, len(space.low)))
        return np.floor(points) if space.discrete else points


class Network(StateFeatures):
    """A torch module that maps a batch of observations to a batch of features.

    It runs on the module's device, in evaluation mode and without gradients. One pass serves every action
    and, on a finite task, a whole batch of states. It gets floats, or integers if the observations are discrete
    and it refuses floats, as ``nn.Embedding`` does.
    """

    _batches: dict[int, Floats] | None = None

    def __init__(self, module: Any) -> None:
        self.module = module

    def encode(self, state: State) -> tuple[None, Floats]:
        if self.space.size is None:
            return None, self.batch([state])[0]
        first = state - state % BATCH
        self._batches = self._batches or {}
        if first not in self._batches:
            self._batches[first] = self.batch(list(range(first, min(first + BATCH, self.space.size))))
        return None, self._batches[first][state - first]

    def prepare(self) -> None:
        self._batches = None

    def batch(self, states: list[State]) -> Floats:
        """The module's output for several states in one pass."""
        import torch

        kind, shape = self.space.layout
        inputs = torch.as_tensor(np.array([self.space.vector(state) for state in states]))
        like = next(self.module.parameters(), torch.zeros(0))
        inputs = inputs.reshape(len(states), *shape) if kind in ("floats", "integers") else inputs
        modes = [(module, module.training) for module in self.module.modules()]
        try:
            with torch.no_grad():
                return as_array(self._forward(inputs, like)).reshape(len(states), -1)
        finally:
            for module, training in modes:
                module.training = training

    def _forward(self, inputs: Any, like: Any) -> Any:
        module = self.module.eval()
        try:
            return module(inputs.to(like.device, like.dtype))
        except IndexError, RuntimeError:  # A module does not declare the type of its input.
            if not self.space.discrete:
                raise
            return module(inputs.long().to(like.device))


def as_features(features: Any) -> FeatureMap:
    """Whatever was passed as ``features=``, as a feature map."""
    if isinstance(features, FeatureMap):
        return features
    if isinstance(features, type):
        raise TypeError(f"pass an instance, {features.__name__}(), not the class")
    if isinstance(features, np.ndarray | list):
        return Table(features)
    if hasattr(features, "named_parameters"):
        return Network(features)
    if hasattr(features, "transform"):
        return Transformer(features)
    if callable(features):
        return Function(features)
    raise TypeError(f"features={features!r} is not a function phi(s, a), a feature map, a transformer or a module")
