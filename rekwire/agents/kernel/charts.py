"""Where a pair (s, a) lies: in its action's own copy of the state space, or at φ(s, a).

Either way values are carried between stages on ``basis``, whose places are states.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, Saved
from rekwire.agents.kernel.basis import Basis, Metric, Singles
from rekwire.agents.kernel.samples import Samples, chosen_features

# One regression: which samples it takes, their features, and the features of the places' pairs that it serves.
Design = tuple[Any, Singles, Singles]


class Chart(Saved):
    """One regression for each action, all on the same basis, so that their errors cancel in a comparison."""

    def __init__(
        self, samples: Samples, actions: int, size: int, relevance: Floats | None, kernel: Any, start: float
    ) -> None:
        states = samples.states if samples.size else np.zeros((1, samples.dimension))
        moves = (samples.successors - samples.states)[~samples.ended]
        self.basis = Basis(states, Metric.of(states, moves, relevance), size, kernel, start)
        self.actions, self.reach = actions, self.basis.reach
        self.cells = len(self.basis) * actions

    def locate(self, states: Floats, actions: Ints) -> Singles:
        """The pairs' images. The last coordinate keeps different actions out of each other's reach."""
        return np.vstack((self.basis.metric(states), 2 * self.reach * actions), dtype=np.float32)

    def every_action(self, states: Floats) -> tuple[Floats, Ints]:
        """All the pairs of some states, action by action."""
        return np.concatenate([states] * self.actions), np.arange(self.actions).repeat(len(states))

    def designs(self, samples: Samples) -> Iterator[Design]:
        at_places, actions = self.basis.features(self.basis.places), samples.actions
        for action in range(self.actions):
            rows = np.flatnonzero(actions == action)
            yield rows, self.basis.features(samples.states[rows]), at_places


class FeatureChart(Chart):
    """One regression over φ(s, a) for all actions."""

    def __init__(
        self, samples: Samples, actions: int, size: int, relevance: Floats | None, kernel: Any, start: float
    ) -> None:
        super().__init__(samples, actions, size, relevance, None, start)
        inputs = self._inputs(samples.states, samples.actions)
        moves = (self._inputs(samples.successors, samples.actions) - inputs)[~samples.ended]
        inputs = np.vstack((self._inputs(*self.every_action(self.basis.places)), inputs))
        self.joint = Basis(inputs, Metric.of(inputs, moves), size * min(actions, 3), kernel, start)
        self.reach, self.cells = self.joint.reach, len(self.joint)

    def locate(self, states: Floats, actions: Ints) -> Singles:
        return self.joint.metric(self._inputs(states, actions))

    def designs(self, samples: Samples) -> Iterator[Design]:
        at_places = self.joint.features(self._inputs(*self.every_action(self.basis.places)))
        yield (
            np.arange(samples.size),
            self.joint.features(self._inputs(samples.states, samples.actions)),
            at_places,
        )

    def _inputs(self, states: Floats, actions: Ints) -> Floats:
        return chosen_features(states, actions, self.actions)
