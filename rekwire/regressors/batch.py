"""The batch hook: factorize once for the inputs, then solve for each stage's labels.

``regressor.batch(data)`` returns a *solver*, with two methods:

- ``solve(targets)`` fits one stage's labels, and returns anything that stands for that fit: its *weights*.
- ``probe(inputs)`` returns ``(answer, evidence)``, where ``answer(weights)`` gives ``(centres, widths)``. All three
  arrays are ``[input, group]``. Whatever depends on the inputs alone is computed once, in ``probe``.

It may also have:

- ``anchors``: inputs at which it wants V, in place of at every successor. It then reads ``targets.values``.
- ``add(input, group)``, to count a new input's evidence before the next factorization.
- ``stage_work``: what a ``solve`` costs at the least, in multiplications, so that passes are rationed fairly.
- ``adapt(values, expected)``, which sees V at its anchors with optimism and without, as ``[stage, anchor]``, and
  returns a dictionary of arrays: the next ``data.memory``.

The regressor itself may set ``caution``: how much the greedy policy fears thin evidence, which is 0.1 by default. And
``work_per_step``: the multiplications that backward passes may spend for each step, which are 200,000 by default.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, finite_number, finite_vector, positive, whole
from rekwire.regressors.problem import Problem
from rekwire.regressors.protocol import IntervalRegressor


@dataclass
class Data:
    """The distinct inputs that have labels.

    Where φ(s, a) is the same features of s in a block for each action, ``inputs`` are those features, and there is a
    *group* for each action. Otherwise they are φ itself, in one group.

    Attributes:
        inputs: ``[input, feature]``.
        groups, group_count: Each input's group, and how many groups there are.
        counts: How many labels each input has had.
        memory: What the last solver's ``adapt`` returned.
        variant: From 0 to 1. Solvers with anchors are made in five variants, whose mean is the greedy policy.
        problem: The task's facts and the accuracy wanted, or ``None`` without an agent.
        unknown_share: The share of λ among the steps since the last batch.
    """

    inputs: Any
    groups: Ints
    group_count: int
    counts: Floats
    memory: dict[str, Any] = field(default_factory=dict)
    variant: float = 0.0
    problem: Problem | None = None
    unknown_share: float = 1.0

    @property
    def transitions(self) -> Moves | None:
        """Where each input led, if its labels are r + V(s′) and inputs are states."""
        return None


@dataclass
class Moves:
    """An input is ``states[origins]``, and its mean label is ``rewards + shares @ V(states)``. Endings add nothing."""

    states: Any
    origins: Ints
    rewards: Floats
    shares: Any  # a sparse array

    def going(self) -> Ints:
        """The inputs that never ended an episode."""
        return np.flatnonzero(self.shares.sum(axis=1) > 0.999)


@dataclass
class Targets:
    """One stage's labels.

    Attributes:
        labels: The mean label of each input. A solver with anchors gets ``values`` instead.
        values: V at the anchors, for the next stage.
        stage: The stage, from 0; or ``None`` for labels that are all 1, whose fit shows how far the solver shrinks.
    """

    labels: Any
    values: Any = None
    stage: int | None = 0


class BatchRegressor(IntervalRegressor):
    """A regressor that is defined by ``batch`` alone. Without an agent it fits the same solver to its own labels.

    Its width is taken for a heuristic, so an agent calibrates it.

    Args:
        epsilon: It answers where the width is at most this.
        min_labels: Alone, it answers λ until it has this many labels.
        refit: Alone, the share by which the labels grow between fits.
    """

    def __init__(self, epsilon: float | None = None, *, min_labels: int = 1, refit: float = 0.05) -> None:
        super().__init__(epsilon, None, 0.0, True)
        self.min_labels, self.refit = whole("min_labels", min_labels), positive("refit", refit, zero=True)
        self.inputs: list[Floats] = []
        self.labels: list[float] = []
        self.due = 0

    @abstractmethod
    def batch(self, data: Data) -> Any:
        """A solver for these inputs, as a function of ``data`` alone."""

    def pilot(self, inputs: Floats, labels: Floats) -> dict[str, Any]:
        """Alone, the ``memory`` for a batch with these labels."""
        return {}

    @property
    def guarantee(self) -> str:
        return "none"

    def update(self, x: Any, y: float) -> None:
        vector, label = self._checked(x), finite_number("the label", y)
        self.inputs.append(vector)
        self.labels.append(label)
        if len(self.labels) >= max(self.min_labels, self.due * (1 + self.refit)):
            self.due = len(self.labels)
            vars(self).pop("_fitted", None)

    def estimate(self, x: Any) -> tuple[float, float]:
        return self._answer(x)[:2]

    def evidence(self, x: Any) -> float:
        """The effective number of labels behind the centre at ``x``."""
        return self._answer(x)[2]

    def _answer(self, x: Any) -> tuple[float, float, float]:
        vector = self._checked(x)
        if not self.due:
            return 0.0, math.inf, 0.0
        solver, weights = self._fitted
        answer, evidence = solver.probe(vector[None])
        centre, width = answer(weights)
        return np.ravel(centre)[0].item(), np.ravel(width)[0].item(), np.ravel(evidence)[0].item()

    @cached_property
    def _fitted(self) -> tuple[Any, Any]:
        inputs, repeats, counts = np.unique(self.inputs[: self.due], axis=0, return_inverse=True, return_counts=True)
        labels = np.bincount(repeats.ravel(), self.labels[: self.due]) / counts
        memory = self.pilot(np.array(self.inputs[: self.due]), np.array(self.labels[: self.due]))
        solver = self.batch(Data(inputs, np.zeros(len(inputs), np.int64), 1, counts.astype(float), memory))
        return solver, solver.solve(Targets(labels))

    def _checked(self, x: Any) -> Floats:
        return finite_vector("the input", x, len(self.inputs[0]) if self.inputs else None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_fitted"}
