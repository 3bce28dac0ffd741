"""A regressor for each stage, behind ``known``, ``centre`` and ``update``, which each take (stage, row, action)."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Saved, grown
from rekwire._core.native import Part, jit
from rekwire.agents.balls import count_states
from rekwire.agents.copies import Copies, claim_for_plugin
from rekwire.agents.design import Design
from rekwire.agents.setup import Setup
from rekwire.regressors import Linear, Tabular
from rekwire.regressors.confidence import ellipsoid_budget, ellipsoid_radius
from rekwire.regressors.factor import Factor
from rekwire.regressors.tabular import NOISE, Means, sure_count
from rekwire.spaces import State


class TabularBank(Part):
    """``Tabular``, with a cell for each row, action and stage."""

    means: Means
    epsilons: Floats
    actions: int
    risk: float

    keeps_rows = True

    def __init__(self, setup: Setup) -> None:
        self.actions, self.epsilons = setup.space.actions, setup.epsilons()
        self.cells = count_states(setup) * self.actions
        self.risk = math.log(self.cells * setup.facts.horizon / setup.delta)
        self.guarantee = ("proved", "the intervals follow from the task's declared facts alone")
        if setup.regressor.m:
            self.guarantee = ("none", f"m={setup.regressor.m} is a hand-set threshold")
        elif setup.features or setup.regressor.slack:
            self.guarantee = ("assumed", "it holds if states with the same features behave alike, up to the slack")
        setup.ledger.settings |= {"m": setup.regressor.m} if setup.regressor.m else {"epsilon": self.epsilons[0]}
        self.restart(setup)

    def restart(self, setup: Setup) -> None:
        facts, (low, high) = setup.facts, setup.facts.successor_ranges()
        low, high = low + facts.reward_range[0], high + facts.reward_range[1]
        if facts.deterministic or facts.reward_noise:
            low, high = low - math.inf, high + math.inf
        kinds = np.column_stack([low, high, facts.label_noise(), self.epsilons])
        means = Means(kinds, setup.regressor.m, setup.regressor.slack)
        means.cells = np.zeros_like(getattr(self, "means", means).cells)
        self.means = means

    def admit(self, row: int, state: State) -> None:
        self.means.cells = grown(self.means.cells, (row + 1) * self.actions * len(self.epsilons))

    @jit
    def cell(self, stage: int, row: int, action: int) -> int:
        return (row * self.actions + action) * len(self.epsilons) + stage

    @jit
    def known(self, stage: int, row: int, action: int) -> bool:
        return self.means.estimate(self.cell(stage, row, action), stage)[1] <= self.epsilons[stage]

    @jit
    def centre(self, stage: int, row: int, action: int) -> float:
        return self.means.estimate(self.cell(stage, row, action), stage)[0]

    @jit
    def update(self, stage: int, row: int, action: int, label: float) -> None:
        self.means.update(self.cell(stage, row, action), stage, label, self.risk)

    def budgets(self) -> list[float]:
        pairs = zip(self.means.kinds[:, NOISE], self.epsilons - self.means.slack, strict=True)
        counts = [self.means.m or sure_count(noise, epsilon, self.risk) for noise, epsilon in pairs]
        return [self.cells * count if self.cells < 1e15 else math.inf for count in counts]


class LinearBank(Part):
    """``Linear``, with a layer of one factor for each stage. Features of unknown size are sized by the first state."""

    design: Design
    factor: Factor
    noises: Floats
    norm_bounds: Floats
    tolerances: Floats  # ε, less the slack
    radii: Floats
    labels: Floats
    weights: Floats
    solved: Floats  # how many labels the weights are for
    deviations: Floats  # [row, stage, action]: upper bounds on sqrt(φᵀV⁻¹φ)
    slack: float
    risk: float

    keeps_rows = False

    def __init__(self, setup: Setup) -> None:
        self.setup, self.design, self.slack = setup, Design(setup), setup.regressor.slack
        self.risk = math.log(setup.facts.horizon / setup.delta)
        self.guarantee = (
            "assumed",
            "it holds if every stage's labels are linear in the features, within the norm bound",
        )
        self.restart(setup)
        if (self.noises < setup.facts.label_noise()).any():
            self.guarantee = ("none", f"noise={setup.regressor.noise} is hand-set, below what the task's facts imply")

    def restart(self, setup: Setup) -> None:
        self.noises = setup.noises()
        self.norm_bounds = setup.norm_bounds(self.design.dimension or 1, self.design.scale)
        self.factor = Factor(self.design.dimension, setup.ridges(self.design.dimension or 1, self.norm_bounds))
        # A stage with one possible value is known from the start.
        self.tolerances = np.where(setup.facts.spans() > 0, setup.epsilons() - self.slack, math.inf)
        self.labels, self.solved = np.zeros(len(self.noises)), np.zeros(len(self.noises))
        self.weights = np.zeros_like(self.factor.targets)
        self.deviations = np.full((len(self.design.squares), len(self.noises), setup.space.actions), np.inf)
        stages = zip(self.noises, self.norm_bounds, self.factor.ridges, strict=True)
        self.radii = np.array([ellipsoid_radius(*stage, 0.0, self.risk) for stage in stages])
        setup.ledger.settings |= {"epsilon": setup.epsilons()[0], "delta": setup.delta, "noise": self.noises[0]}
        setup.ledger.settings |= {"norm_bound": self.norm_bounds[0], "dimension": self.design.dimension}

    def admit(self, row: int, state: State) -> None:
        if self.design.write(row, state):
            self.restart(self.setup)
        if row >= len(self.deviations):
            self.deviations = grown(self.deviations, row + 1)
        self.deviations[row] = np.inf

    @jit
    def known(self, stage: int, row: int, action: int) -> bool:
        if self.factor.dimension == 0:
            return False
        # A leverage only ever falls, so one that was small enough need not be measured again.
        most = self.tolerances[stage] / self.radii[stage]
        if self.deviations[row, stage, action] > most:
            self.design.load(row, action, 1.0, self.factor.work)
            self.deviations[row, stage, action] = math.sqrt(self.factor.whiten(stage))
        return self.deviations[row, stage, action] <= most

    @jit
    def centre(self, stage: int, row: int, action: int) -> float:
        factor = self.factor
        if self.solved[stage] != self.labels[stage]:
            self.solved[stage] = self.labels[stage]
            for index in range(factor.dimension):
                self.weights[stage, index] = factor.targets[stage, index]
            factor.back_substitute(stage, self.weights[stage])
        return self.design.dot(row, action, self.weights, stage)

    @jit
    def update(self, stage: int, row: int, action: int, label: float) -> None:
        factor = self.factor
        self.design.load(row, action, 1.0, factor.work)
        factor.absorb(stage, label)
        self.labels[stage] += 1
        radius = ellipsoid_radius(
            self.noises[stage], self.norm_bounds[stage], factor.ridges[stage], factor.log_det[stage], self.risk
        )
        self.radii[stage] = radius + self.slack * math.sqrt(self.labels[stage])

    def budgets(self) -> list[float]:
        if not (self.design.dimension and self.design.bound):
            return [math.inf]
        shape = (self.design.dimension, self.design.bound, self.slack, 0.0)
        stages = zip(self.tolerances + self.slack, self.noises, self.norm_bounds, self.factor.ridges, strict=True)
        return [ellipsoid_budget(*stage, self.risk, *shape) for stage in stages]


class PluginBank(Saved):
    """Copies of any other regressor."""

    keeps_rows = False

    def __init__(self, setup: Setup) -> None:
        self.design, self.guarantee = Design(setup), claim_for_plugin(setup)
        self.restart(setup)

    def restart(self, setup: Setup) -> None:
        self.copies, self.answers = Copies(setup, []), [math.nan] * setup.space.actions

    def admit(self, row: int, state: State) -> None:
        self.design.write(row, state)

    def known(self, stage: int, row: int, action: int) -> bool:
        answer = self.answers[action] = self.copies.predict(stage, self.design.vector(row, action))
        return answer == answer

    def centre(self, stage: int, row: int, action: int) -> float:
        """It follows ``known`` for the same state, and saves asking twice."""
        return self.answers[action]

    def update(self, stage: int, row: int, action: int, label: float) -> None:
        self.copies.inputs.append(self.design.vector(row, action))
        self.copies.update(stage, len(self.copies.inputs) - 1, float(label))

    def budgets(self) -> list[float | None]:
        return self.copies.budgets()


def make_bank(setup: Setup) -> Any:
    """The bank for the setup's regressor."""
    compiled: dict[type, Any] = {Tabular: TabularBank, Linear: LinearBank}
    return compiled.get(type(setup.regressor), PluginBank)(setup)
