"""Any solver of the batch hook under an agent, called from Python at each stage."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats
from rekwire._core.rows import FIRST_ROW
from rekwire._core.store import Transitions
from rekwire.regressors.batch import Targets
from rekwire.regressors.factorized import Factorized
from rekwire.regressors.fit import Answers
from rekwire.regressors.problem import Problem


class Refitted(Factorized):
    """Each stage's weights, as ``solve`` gave them, and what ``probe`` gave for the inputs last asked about."""

    regressor: Any

    def __init__(self, regressor: Any, problem: Problem, variant: int = 0) -> None:
        super().__init__(regressor, problem, variant)
        self.weights: list[Any] = [None] * self.stages
        self.scatters, self.probes = np.zeros(self.stages), dict[Any, Any]()

    def admit(self, row: int) -> None:
        super().admit(row)
        self.probes.pop(row, None)

    def count(self, stage: int, row: int, action: int) -> None:
        super().count(stage, row, action)
        if hasattr(self.solvers[stage % len(self.solvers)], "add"):
            self.probes.clear()

    def factorize(self, store: Transitions) -> None:
        super().factorize(store)
        self.ones = [
            None if self.anchored or solver is None else solver.solve(Targets(np.ones(len(data.pairs)), stage=None))
            for solver, data in zip(self.solvers, self.data, strict=True)
        ]
        self.probes.clear()

    def select(self, stage: int, answers: Answers) -> None:
        if not self.anchored:
            answers.select(self.store, stage)
        else:
            answers.select_columns(self.anchors(stage - 1).shape[0])

    def relabel(self, stage: int, values: Floats) -> None:
        layer = stage % len(self.solvers)
        if (solver := self.solvers[layer]) is None:
            return
        if self.anchored:
            targets = Targets(None, values[stage + 1, FIRST_ROW : FIRST_ROW + solver.anchors.shape[0]], stage)
        else:
            data = self.data[layer]
            targets = Targets(np.empty(len(data.pairs)), None, stage)
            self.scatters[stage] = data.store.labels(data.pairs, values, stage, targets.labels)
        self.weights[stage] = solver.solve(targets)

    def estimate(self, stage: int, values: Floats, answers: Answers) -> None:
        key = "frontier", answers.size
        if answers.size and (key not in self.probes or len(self.solvers) > 1):
            rows = answers.rows[: answers.size]
            self.probes[key] = self._probe(stage, self.anchors(stage - 1) if self.anchored else self.points(rows))
        if answers.size:
            self._fill(stage, self.probes[key], answers)

    def ask(self, stage: int, row: int, values: Floats, answers: Answers) -> None:
        if row not in self.probes or len(self.solvers) > 1:
            if not self.problem.space.size:
                self.probes.clear()
            self.probes[row] = self._probe(stage, self.point(row))
        answers.rows[0] = row
        self._fill(stage, self.probes[row], answers)

    def _probe(self, stage: int, inputs: Any) -> tuple[Any, Floats, Floats]:
        layer = stage % len(self.solvers)
        if self.solvers[layer] is None:
            nothing = np.zeros((inputs.shape[0] // self.design.values.shape[1], self.store.actions))
            return lambda _: (nothing, nothing + math.inf), nothing, nothing + 1
        answer, evidence = self.solvers[layer].probe(inputs)
        evidence = self._table(evidence)
        return answer, evidence, np.ones_like(evidence) if self.anchored else self._table(answer(self.ones[layer])[0])

    def _table(self, array: Any) -> Floats:
        return np.ascontiguousarray(array, float).reshape(-1, self.store.actions)

    def _fill(self, stage: int, probe: tuple[Any, Floats, Floats], answers: Answers) -> None:
        answer, evidence, coverages = probe
        centres, widths = map(self._table, answer(self.weights[stage]))
        shaped = centres.shape == widths.shape == evidence.shape == coverages.shape and len(centres) <= len(
            answers.rows
        )
        if not (shaped and answers.fill(centres, widths, evidence, coverages, self.scatters[stage])):
            raise ValueError(
                f"{type(self.regressor).__name__}'s solver must give finite centres, and widths and evidence that "
                "are not negative, each as [input, group]"
            )
