"""An ``InducingRidge`` under an agent, with backward passes in compiled code.

It gives the answers that ``Refitted`` gets from the same solver. Python is called once for each new state, to place
it among the inducing points.
"""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats
from rekwire._core.native import jit
from rekwire._core.rows import ENDED, FIRST_ROW
from rekwire._core.store import Transitions
from rekwire.regressors.factorized import Factorized
from rekwire.regressors.fit import Answers, Fit
from rekwire.regressors.inducing.ridge import back_up, narrowing
from rekwire.regressors.problem import Problem
from rekwire.regressors.refitted import Refitted


def inducing_fit(regressor: Any, problem: Problem) -> Fit:
    """The fit for a regressor whose ``batch`` gives an ``InducingRidge`` with that class's own answers."""
    over_states = problem.space.size is None and problem.inputs().per_action
    return (InducingFit if over_states and problem.layers == 1 else Refitted)(regressor, problem)


class InducingFit(Factorized):
    """Each stage's Q at the inducing points, as a level and offsets."""

    gain: Any
    levels: Floats
    spreads: Floats
    offsets: Floats  # [stage, point, action]
    evidence: Floats  # [point, action], as of the last pass
    narrowings: Floats
    mean_reward: float
    least_spread: float
    slack: float
    located: int  # a row, or ``ENDED``,
    interpolation: Any  # its weight on each point,
    own_evidence: Floats  # and its evidence for each action

    def __init__(self, regressor: Any, problem: Problem, variant: int = 0) -> None:
        super().__init__(regressor, problem, variant)
        self.levels, self.spreads = np.zeros((2, self.stages))
        self.gain, self.interpolation = np.zeros((0, 0, 0), np.float32), np.zeros(0, np.float32)
        self.offsets, self.own_evidence = np.zeros((0, 0, 0)), np.zeros(self.store.actions)
        self.evidence = self.narrowings = np.zeros((0, 0))

    def admit(self, row: int) -> None:
        super().admit(row)
        if self.located == row:
            self.located = ENDED

    def count(self, stage: int, row: int, action: int) -> None:
        super().count(stage, row, action)
        self.located = ENDED

    def factorize(self, store: Transitions) -> None:
        super().factorize(store)
        if solver := self.solvers[0]:
            self.gain, self.interpolation = solver.gain, np.zeros(len(solver.basis), np.float32)
            self.mean_reward, self.least_spread, self.slack = solver.mean_reward, solver.least_spread, solver.slack
            self.offsets, self.located = np.zeros((self.stages, len(solver.basis), store.actions)), ENDED

    def prepare(self) -> bool:
        remade = super().prepare()
        if solver := self.solvers[0]:
            self.evidence = np.ascontiguousarray(solver.evidence(solver.anchors, None), float)
            self.narrowings = narrowing(self.evidence)
        return remade

    def locate(self, row: int) -> None:
        solver, point = self.solvers[0], self.point(row)
        similarities = solver.basis.similarities(point)
        self.own_evidence[:] = solver.evidence(point, similarities)[0]
        solver.basis.interpolate(similarities, self.interpolation[None])
        self.located = row

    @jit
    def select(self, stage: int, answers: Answers) -> None:
        answers.select_columns(len(self.interpolation))

    @jit
    def relabel(self, stage: int, values: Floats) -> None:
        size = len(self.interpolation)
        if size:
            level, spread = back_up(self.gain, values[stage + 1, FIRST_ROW : FIRST_ROW + size], self.offsets[stage])
            self.levels[stage], self.spreads[stage] = level + self.mean_reward, max(spread, self.least_spread)

    @jit
    def estimate(self, stage: int, values: Floats, answers: Answers) -> None:
        level, spread, slack = self.levels[stage], self.spreads[stage], self.slack
        offsets, counts, narrowings = self.offsets, self.evidence, self.narrowings
        centres, widths, evidence = answers.centres, answers.widths, answers.evidence
        coverages, deviations = answers.coverages, answers.deviations
        for point in range(answers.size):
            for action in range(centres.shape[1]):
                at = point, action
                centres[at], widths[at] = level + offsets[stage, point, action], spread * narrowings[at] + slack
                evidence[at], coverages[at], deviations[at] = counts[at], 1.0, 0.0

    @jit
    def ask(self, stage: int, row: int, values: Floats, answers: Answers) -> None:
        if len(self.interpolation) and row != self.located:
            self.locate(row)
        answers.rows[0], answers.size, interpolation, offsets = row, 1, self.interpolation, self.offsets
        for action in range(self.store.actions):
            at, centre, evidence = (0, action), self.levels[stage], self.own_evidence[action]
            for point in range(len(interpolation)):
                centre += interpolation[point] * offsets[stage, point, action]
            width = self.spreads[stage] * narrowing(evidence) + self.slack if len(interpolation) else math.inf
            answers.centres[at], answers.widths[at], answers.evidence[at] = centre, width, evidence
            answers.coverages[at], answers.deviations[at] = 1.0, 0.0
