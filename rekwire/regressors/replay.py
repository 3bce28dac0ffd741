"""Any regressor under an agent: a copy for each stage, trained again when its labels change."""

import copy
import math
import weakref
from typing import Any

import numpy as np

from rekwire._core.basics import Floats
from rekwire._core.fields import Fields, Views
from rekwire._core.rows import VISITOR
from rekwire.regressors.calibration import Calibration
from rekwire.regressors.fit import PLUG_IN_PREMISE, UNSOUND, Answers, Fit
from rekwire.regressors.problem import Problem
from rekwire.regressors.protocol import ask, ask_estimate, ask_evidence

CALLS_PER_STEP = 400  # Calls of the regressor that backward passes may make for each step taken.
LAG = 1.1  # A merged copy is brought up to date where the evidence has grown by this factor.
type Answer = tuple[float, float, float, float, float]


class Replay(Fit):
    """The copies, each a function of the log and of V. They are trained only when they are asked.

    Where a regressor has only ``predict`` and ``update``, stages whose labels are the same share one copy.

    A regressor with ``evidence`` also has a *gauge*: a copy that gives every input the same label, which shows how
    far it shrinks. While the gauge shows that only the sum of an input's labels matters, repeats are *merged*. One
    *base* copy takes each of them with the label 0, and a stage is a copy of that with one sum for each input.
    """

    regressor: Any

    answers_itself = True

    def __init__(self, regressor: Any, problem: Problem, gauge: Gauge | None = None) -> None:
        super().__init__(problem)
        self.regressor, self.design, self.store.keeps_log = regressor, problem.inputs(), True
        self.stages, self.spans = problem.stages(), problem.spans().tolist()
        self.epsilons = problem.epsilons().tolist()
        finite, horizon, name = problem.space.size is not None, problem.facts.horizon, type(regressor).__name__
        self.has_width, self.has_evidence = hasattr(regressor, "estimate"), hasattr(regressor, "evidence")
        self.grades = self.has_width
        self.frugal = problem.strict or not (finite and self.has_width)
        self.eager, self.stale_after = self.has_width or not finite, 0.25 if finite else 8.0
        self.premise = PLUG_IN_PREMISE.format(name)
        if getattr(self.blank(0), "guarantee", None) in UNSOUND:
            self.heuristic = f"{name}'s λ is a heuristic"
        gauged = self.has_evidence and self.has_width and problem.shared and not problem.strict
        self.gauge = gauge or (Gauge(self) if gauged else None)
        self.base: Any = None  # as of the last pass, when the log had reached ``merged_at``
        self.merges = np.array(gauged and finite and not hasattr(regressor, "configure"))
        self.merged_at = np.array(0)
        self.trained = np.full(horizon, self.store.logged)  # how much of the log each stage's copy has had
        self.scatters, self.labelled_by = np.zeros(horizon), dict[int, bytes]()
        self.like = np.arange(horizon)  # the stage whose copy serves each
        self.shares = problem.shared and problem.relabelled and not (self.eager or hasattr(regressor, "configure"))
        self.filled: Any = None  # what the answers at hand are for
        self.copies, self.answers = dict[int, Any](), dict[int, dict[tuple[int, int], Answer]]()

    def blank(self, stage: int) -> Any:
        regressor = copy.deepcopy(self.regressor)
        if hasattr(regressor, "configure"):
            regressor.configure(self.stages[stage])
        return regressor

    def admit(self, row: int) -> None:
        if not self.problem.space.size:
            self.answers.clear()  # They would pile up.

    def add(self, stage: int, row: int, action: int, reward: float, successor: int, values: Floats) -> None:
        self.rebuild()

    def prepare(self) -> bool:
        if self.gauge and self.merges and self.store.pairs:
            self.base = self.gauge.merged()
            self.merges[...], self.merged_at[...] = self.base is not None, self.store.logged * (self.base is not None)
            self.labelled_by.clear()
        return False

    def relabel(self, stage: int, values: Floats) -> None:
        alike = self.shares and stage + 2 < len(values) and np.array_equal(values[stage + 1], values[stage + 2])
        self.like[stage], self.filled = (self.like[stage + 1], self.filled) if alike else (stage, None)
        onward = b"" if alike else values[stage + 1, : self.store.rows].tobytes()
        if self.labelled_by.get(stage) != onward:
            self.labelled_by[stage], self.trained[stage] = onward, self.store.logged
            self.copies.pop(stage, None)
            self.answers.pop(stage, None)
        if alike:
            self.scatters[stage] = self.scatters[stage + 1]
            return
        pairs = self.store.pairs_in(stage % self.store.layers)
        self.scatters[stage] = self.store.labels(pairs, values, stage, np.empty(len(pairs)))

    def estimate(self, stage: int, values: Floats, answers: Answers) -> None:
        wanted = self.like[stage], self.store.logged, answers.size, id(answers)
        if not (self.shares and answers.size > 1 and wanted == self.filled):
            super().estimate(stage, values, answers)
        if self.shares:  # A known answer is within this stage's ε, whichever stage's copy gave it.
            self.filled, widths = wanted, answers.widths[: answers.size]
            widths[widths < math.inf] = self.epsilons[stage]

    def answer(self, stage: int, row: int, action: int, values: Floats) -> Answer:
        stage = self.like[stage]
        if self.trained[stage] < self.store.logged and not self._may_lag(stage, row, action, values):
            self._train(self._copy(stage, values), stage, self.trained[stage], self.store.logged, values)
            self.trained[stage] = self.store.logged
            self.answers.pop(stage, None)
        centre, width, evidence, coverage, deviation = self._cached(stage, row, action, values)
        if self.gauge:
            # A copy that lags has had fewer labels than the gauge, and shrinks that much more.
            _, now, coverage = self.gauge.read(row, action)
            coverage = 1 - (1 - coverage) * (now / evidence if evidence else 1.0)
        return centre, width, evidence, coverage, deviation

    def _may_lag(self, stage: int, row: int, action: int, values: Floats) -> bool:
        """Whether the stage's copy would answer much the same, and the same as to λ, if it were up to date."""
        if self.base is None or self.gauge is None:
            return False
        _, width, evidence, *_ = self._cached(stage, row, action, values)
        unknown, now, _ = self.gauge.read(row, action)
        return unknown == (width > self.epsilons[stage]) and now <= LAG * evidence

    def _cached(self, stage: int, row: int, action: int, values: Floats) -> Answer:
        answers = self.answers.setdefault(stage, {})
        if (row, action) not in answers or row == VISITOR:
            answers[row, action] = self._answer(self._copy(stage, values), stage, row, action)
        return answers[row, action]

    def _answer(self, regressor: Any, stage: int, row: int, action: int) -> Answer:
        x, problem = self.design.vector(row, action), self.problem
        mean, width = ask_estimate(regressor, x.copy()) if self.has_width else (0.0, math.inf)
        if self.has_evidence:
            evidence = ask_evidence(regressor, x.copy())
        elif self.has_width:  # An interval as wide as the range of values is no evidence, and it narrows as 1/√n.
            evidence = max((self.spans[stage] / (2 * width + 1e-150)) ** 2 - 1, 0.0)
        else:
            evidence = 0.0
        centre = mean if problem.bounding or not self.answers_itself else ask(regressor, x)
        if centre != centre:
            centre, width = mean, math.inf
        elif not (problem.bounding or (problem.calibrated and self.has_width)):
            width = min(width, self.epsilons[stage])
        evidence = evidence if self.has_width else float(width < math.inf)
        return centre, width, evidence, 1.0, self.scatters[stage]

    def _copy(self, stage: int, values: Floats) -> Any:
        if stage not in self.copies:
            regressor = copy.deepcopy(self.base) if self.merged_at else self.blank(stage)
            if self.merged_at:
                pairs, labels = self._entries(stage, 0, int(self.merged_at), values)
                sums = np.bincount(pairs, labels)
                self.teach(regressor, np.arange(1, len(sums)), sums[1:])
            self._train(regressor, stage, int(self.merged_at), self.trained[stage], values)
            self.copies[stage] = regressor
        return self.copies[stage]

    def _train(self, regressor: Any, stage: int, first: int, last: int, values: Floats) -> None:
        self.teach(regressor, *self._entries(stage, first, last, values))

    def _entries(self, stage: int, first: int, last: int, values: Floats) -> tuple[Any, Floats]:
        """The pairs and the labels of the stage's entries in a stretch of the log."""
        store = self.store
        outcomes = store.log_outcome[first + 1 : last + 1]
        pairs, labels = store.owner[outcomes], store.log_reward[first + 1 : last + 1]
        labels = labels + values[stage + 1, store.successor[outcomes]]
        own = slice(None) if store.layers == 1 else store.layer[pairs] == stage
        return pairs[own], labels[own]

    def teach(self, regressor: Any, pairs: Any, labels: Any) -> None:
        rows, actions = self.store.row[pairs].tolist(), self.store.action[pairs].tolist()
        for row, action, label in zip(rows, actions, labels.tolist(), strict=True):
            regressor.update(self.design.vector(row, action), label)

    def cost(self, states: float) -> float:
        updates = self.store.pairs if self.merged_at else self.store.logged / self.store.layers
        calls = states * self.store.actions * (1 + self.has_width + self.has_evidence) + len(self.stages) * updates
        return calls / CALLS_PER_STEP * (4 if self.merged_at else 1)

    def fork(self, problem: Problem, variant: int = 0) -> Fit:
        fork = Replay(self.regressor, problem, self.gauge)
        fork.answers_itself, fork.merges = self.answers_itself, self.merges.copy()
        return fork

    def remaining(self, values: Floats, calibration: Calibration) -> Floats | None:
        if not self.has_width:
            return None
        fork = self.fork(self.problem) if self.merged_at else self  # Asking this one would decide which copies lag.
        if self.merged_at:
            fork.prepare()
        return Fit.remaining(fork, values, calibration)

    def need(self, stage: int, pair: int, values: Floats, width: float, tolerance: float) -> float:
        if pair:  # Where ``predict`` said λ, the answer has no width.
            x = self.design.vector(self.store.row[pair], self.store.action[pair])
            width = ask_estimate(self._copy(stage, values), x)[1]
        return max(super().need(stage, pair, values, width, tolerance), 0.0)

    def budgets(self) -> Any:
        if not hasattr(self.regressor, "budget"):
            return None
        return [self.copies.get(stage, self.blank(stage)).budget for stage in self.like.tolist()]

    def progress(self) -> Views:
        return {name: getattr(self, name) for name in ("merges", "merged_at", "trained", "scatters", "like")}

    def resume(self, fields: Fields, values: Floats) -> None:
        super().resume(fields, values)
        fields.array("trained", (None,), np.int64, self.store.logged + 1)
        fields.array("like", (None,), np.int64, len(self.like))
        fields.array("merged_at", (), np.int64, self.trained.min() + 1)
        if self.gauge:
            self.gauge.catch_up(int(self.merged_at))
            self.base = self.gauge.merged() if self.merged_at else None
            self.gauge.catch_up(self.store.logged)

    def rebuild(self) -> None:
        if self.gauge:
            self.gauge.catch_up(self.store.logged)


class Gauge:
    """A copy of the regressor whose every label is the same, and the base copy for merged repeats."""

    def __init__(self, replay: Replay) -> None:
        self.replay, self.trained, self.pairs = weakref.proxy(replay), 0, 0
        self.label = max(replay.stages[0].label_range, key=abs) or 1.0
        self.regressor, self.repeats = replay.blank(0), replay.blank(0)
        self.readings: dict[tuple[int, int], tuple[bool, float, float]] = {}

    def catch_up(self, logged: int) -> None:
        store = self.replay.store
        for pair in store.owner[store.log_outcome[self.trained + 1 : logged + 1]].tolist():
            x = self.replay.design.vector(store.row[pair], store.action[pair])
            self.regressor.update(x.copy(), self.label)
            if self.replay.merges and pair <= self.pairs:
                self.repeats.update(x, 0.0)
            self.pairs = max(self.pairs, pair)
        self.trained = logged
        self.readings.clear()

    def read(self, row: int, action: int) -> tuple[bool, float, float]:
        """Whether it says λ there, its evidence, and its centre as a share of the label."""
        if (row, action) not in self.readings or row == VISITOR:
            answers = self._answers(self.regressor, self.replay.design.vector(row, action))
            self.readings[row, action] = answers[0] != answers[0], answers[1], answers[2] / self.label
        return self.readings[row, action]

    def merged(self) -> Any:
        """A base copy, if one sum for each input gives the answers that the gauge's own labels gave."""
        store, pairs = self.replay.store, np.arange(1, self.pairs + 1)
        counts = np.bincount(store.owner[store.log_outcome[1 : self.trained + 1]])[1:]
        inputs = [self.replay.design.vector(store.row[pair], store.action[pair]) for pair in pairs]
        trial = copy.deepcopy(self.repeats)
        try:
            self.replay.teach(trial, pairs, self.label * counts)
            summed, own = ([self._answers(each, x) for x in inputs] for each in (trial, self.regressor))
            same = np.allclose(summed, own, rtol=1e-6, atol=1e-9 * abs(self.label), equal_nan=True)
        except ValueError, AssertionError:  # It minds the range of its labels.
            return None
        return copy.deepcopy(self.repeats) if same else None

    @staticmethod
    def _answers(regressor: Any, x: Floats) -> tuple[float, ...]:
        return ask(regressor, x.copy()), ask_evidence(regressor, x.copy()), *ask_estimate(regressor, x.copy())
