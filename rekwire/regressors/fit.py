"""A regressor at work for an agent: all H of its regressions, on the agent's stored transitions.

An agent talks to a ``Fit`` and to nothing else. A regressor makes its own in ``attach(problem)``. One that has no
such method gets ``Refitted`` if it has ``batch``, and otherwise ``Replay``.
"""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints
from rekwire._core.fields import Fields, Views
from rekwire._core.native import Part, deferred, jit
from rekwire._core.rows import ENDED, FIRST_ROW
from rekwire._core.store import Transitions
from rekwire.regressors.calibration import Calibration
from rekwire.regressors.problem import Problem

MAX_VALUES = 20_000_000  # Where states do not recur, the store is thinned before V or the features outgrow this.
MAX_PAIRS = 100_000
PLUG_IN_PREMISE = "{} is a sound KWIK regressor for every backup"
UNSOUND = ("none", "calibrated")  # the guarantees by which a regressor marks its λ as a heuristic
SAMPLED_STATES, SAMPLED_STAGES = 1024, 4


class Answers(Part):
    """A regressor's answers at one stage, as ``[state, action]``, for the first ``size`` of ``rows``."""

    rows: Ints
    size: int
    centres: Floats
    widths: Floats
    evidence: Floats  # the effective number of labels behind the centre
    coverages: Floats  # its fit of labels that are all 1, which is below 1 where it shrinks toward 0
    deviations: Floats  # of one label about its mean
    known: Any  # the agent fills in these three
    means: Floats  # the centre without that shrinkage
    values: Floats
    marks: Ints  # scratch space, for listing each row once

    def __init__(self, states: int, actions: int) -> None:
        self.rows, self.marks = np.zeros((2, states), np.int64)
        self.centres, self.widths, self.evidence, self.coverages, self.deviations = np.zeros((5, states, actions))
        self.means, self.values = np.zeros((2, states, actions))
        self.known = np.zeros((states, actions), bool)

    def reserve(self, states: int) -> None:
        if states > len(self.known):
            Answers.__init__(self, max(states, 2 * len(self.known)), self.known.shape[1])

    @jit
    def select(self, store: Transitions, stage: int) -> None:
        """List the rows whose V the stage before this one needs."""
        self.size = 0
        if store.layers == 1:
            for row in range(FIRST_ROW, store.rows):
                self.rows[row - FIRST_ROW] = row
            self.size = store.rows - FIRST_ROW
        pair = store.first_pair[stage - 1] if store.layers > 1 and stage > 0 else 0
        while pair:
            outcome = store.first[pair]
            while outcome:
                row = store.successor[outcome]
                if row != ENDED and not (self.marks[row] < self.size and self.rows[self.marks[row]] == row):
                    self.rows[self.size], self.marks[row] = row, self.size
                    self.size += 1
                outcome = store.next_outcome[outcome]
            pair = store.next_pair[pair]

    @jit
    def select_columns(self, size: int) -> None:
        """List that many anchors."""
        self.size = size
        for index in range(size):
            self.rows[index] = FIRST_ROW + index

    @jit
    def fill(self, centres: Floats, widths: Floats, evidence: Floats, coverages: Floats, deviation: float) -> bool:
        """Take answers from arrays. Returns whether they are all numbers."""
        fine, self.size = True, len(centres)
        for index in range(len(centres)):
            for action in range(centres.shape[1]):
                at = index, action
                self.centres[at], self.widths[at], self.evidence[at] = centres[at], widths[at], evidence[at]
                self.coverages[at], self.deviations[at] = coverages[at], deviation
                fine &= abs(centres[at]) < math.inf and widths[at] >= 0 and evidence[at] >= 0
        return fine


class Fit(Part):
    """Stage h is fitted to the labels r + V(s′), where V is ``values[h + 1]``, indexed by row.

    Its methods run compiled if all its annotated attributes are numbers, arrays or compiled parts.

    Attributes:
        premise: What its widths rest on beyond the task's facts, as a clause after "if"; empty if nothing.
        heuristic: In place of a premise, why its widths promise nothing.
        uniform: Whether its widths hold for all V at once, so that re-labelling on random transitions keeps them.
        finding: What its own fits have found against its premise.
        grades: Whether it gives a mean and its evidence where it says λ.
        has_width: Whether its widths say more than "known" or "λ".
        answers_itself: Whether its λ are a plug-in's own, of which the agent knows no premise.
        online: Whether ``add`` changes its answers at once.
        local: Whether a pair's answer comes from that pair's transitions alone, and the V that they now lead to.
        eager: Whether a new successor should be valued at every stage before a label uses it.
        frugal: Whether it should be spared the labels of known inputs.
        anchored: Whether it needs V at states of its own choice, which change when it is made afresh.
        pools: Whether it could take more data if all stages shared one fit.
        merge: Features by which it wants states merged.
        stale_after: How much news, where a first label counts 1, makes a backward pass worth while.
        caution: The chance, at no evidence, that a greedy policy which generalizes should fear the worst ending.
        support: The evidence below which its centre is only a guess.
        boldness: The share of its optimism that it should keep once a search has found something.
        memory: What it has adapted to the data, which outlasts a thinning of the store.
        variants: How many of its forks, each a little different, to average for the greedy policy.
    """

    store: Transitions

    premise, heuristic, uniform, finding = "", "", False, ""
    grades = has_width = online = True
    answers_itself = local = eager = frugal = anchored = pools = False
    merge, stale_after, caution, support, boldness, variants = None, 0.25, 0.1, 0.5, 0.1, 1

    def __init__(self, problem: Problem) -> None:
        self.problem, self.store, self.memory = problem, problem.store, dict[str, Any]()

    @property
    def limit(self) -> float:
        """How many pairs it can take before the store must be thinned."""
        if self.problem.space.size or self.problem.design is None:
            return math.inf
        each = max(self.problem.facts.horizon, self.problem.design.values[0].size)
        return min(MAX_PAIRS, MAX_VALUES // each)

    def admit(self, row: int) -> None:
        """Take note that ``row`` stands for a new state."""

    @jit
    def add(self, stage: int, row: int, action: int, reward: float, successor: int, values: Floats) -> None:
        """Take note of the transition that was just stored."""

    def prepare(self) -> bool:
        """Get ready for a backward pass. Returns whether it was made afresh, and would now like to ``adapt``."""
        return False

    def columns(self) -> int:
        """How many entries V needs at each stage."""
        return self.store.rows

    def anchors(self, layer: int) -> Any:
        """If it is ``anchored``, the points at which that layer needs V."""
        raise NotImplementedError

    def stand_ins(self) -> Ints:
        """For each layer and each of its anchors, the nearest state that has shown a mask."""
        shown = np.flatnonzero(self.problem.masks.shown) if self.anchored else ()
        rows = np.zeros((self.store.layers * (len(shown) > 0), self.columns()), np.int64)
        for layer, own in enumerate(rows):
            if (anchors := self.anchors(layer)).shape[0]:
                from sklearn.metrics import pairwise_distances_argmin

                points = self.problem.inputs().points(shown, sparse=not isinstance(anchors, np.ndarray))
                own[FIRST_ROW : FIRST_ROW + anchors.shape[0]] = shown[pairwise_distances_argmin(anchors, points)]
        return rows

    @deferred
    def select(self, stage: int, answers: Answers) -> None:
        """List the states at which it needs this stage's V."""
        answers.select(self.store, stage)

    @jit
    def relabel(self, stage: int, values: Floats) -> None:
        """Fit the stage to its new labels."""

    def answer(self, stage: int, row: int, action: int, values: Floats) -> tuple[float, float, float, float, float]:
        """The centre, width, evidence, coverage and deviation, as in ``Answers``."""
        raise NotImplementedError

    @jit
    def estimate(self, stage: int, values: Floats, answers: Answers) -> None:
        """Answer for the states that were selected."""
        centres, widths, evidence = answers.centres, answers.widths, answers.evidence
        coverages, deviations, rows = answers.coverages, answers.deviations, answers.rows
        for index in range(answers.size):
            for action in range(centres.shape[1]):
                at, answer = (index, action), self.answer(stage, rows[index], action, values)
                centres[at], widths[at], evidence[at], coverages[at], deviations[at] = answer

    @jit
    def ask(self, stage: int, row: int, values: Floats, answers: Answers) -> None:
        """Answer for one state."""
        answers.rows[0], answers.size = row, 1
        self.estimate(stage, values, answers)

    def adapt(self, values: Floats, expected: Floats) -> None:
        """Choose settings for its next fit, given V with optimism and without."""

    def cost(self, states: float) -> float:
        """The work of a pass that valued that many states over all stages, in the steps that it takes to earn it."""
        raise NotImplementedError

    def fork(self, problem: Problem, variant: int = 0) -> Fit:
        """A fit of all that is stored, which can be re-labelled without changing this one."""
        raise NotImplementedError

    def budgets(self) -> Any:
        """For each stage, the most λ that it can answer, or ``None``."""
        return None

    def remaining(self, values: Floats, calibration: Calibration) -> Floats | None:
        """For each layer, the labels still needed for every input seen to become known, at today's widths.

        It is taken over a sample of the states and, where they share their labels, of the stages. States that do not
        recur stand for those to come, so only the latest half counts, each at a typical stage and not at its worst.
        """
        store, epsilons, remaining = self.store, self.problem.epsilons(), np.zeros(self.store.layers)
        answers, most = Answers(1, store.actions), SAMPLED_STATES if self.compiled else SAMPLED_STATES // 16
        tolerances = epsilons * (calibration.threshold if calibration.threshold > 0 else 1.0)
        stages = np.unique(np.linspace(0, len(epsilons) - 1, SAMPLED_STAGES).astype(int))
        recurs = self.problem.recurs or self.local
        least = calibration.needed + (calibration.active and not recurs)  # The next such state has no label of its own.
        for layer in range(store.layers):
            seen = np.flatnonzero(store.pair_at[layer, : store.rows].any(axis=1))
            seen = np.arange(FIRST_ROW, store.rows) if store.layers == 1 and recurs else seen
            seen = seen if recurs else seen[len(seen) // 2 :]
            rows = seen[:: len(seen) // max(most // store.layers, 8) + 1].copy()
            asked = stages if store.layers == 1 else np.array([layer])
            by_stage = np.zeros((len(asked), len(rows), store.actions))
            self.measure_needs(asked, rows, values, answers, tolerances, least, by_stage)
            needs = by_stage.max(axis=0) if recurs else np.median(by_stage, axis=0)
            needs *= self.problem.masks.allowed(rows)
            counts = store.count[store.pair_at[layer, rows]]
            # An action that was never tried is taken to need what the others did, where its state may come again.
            untried = (counts == 0) & (needs > 0)
            typical = (needs + counts)[(counts > 0) & (needs > 0)].mean() if (needs[counts > 0] > 0).any() else 1.0
            needs[untried] = np.maximum(needs[untried], typical if self.local else 1.0) * recurs
            remaining[layer] = needs.sum() * len(seen) / max(len(rows), 1)
        return np.ceil(remaining)

    @jit
    def measure_needs(
        self,
        stages: Ints,
        rows: Ints,
        values: Floats,
        answers: Answers,
        tolerances: Floats,
        least: float,
        needs: Floats,
    ) -> None:
        for index, row in enumerate(rows):
            for number, stage in enumerate(stages):
                self.ask(stage, row, values, answers)
                for action in range(self.store.actions):
                    width, evidence = answers.widths[0, action], answers.evidence[0, action]
                    if width > tolerances[stage] or evidence < least:
                        pair = self.store.pair(stage, row, action)
                        count, need = self.store.count[pair], self.need(stage, pair, values, width, tolerances[stage])
                        need = max(need, count * (least / max(evidence, count, 1.0) - 1))
                        needs[number, index, action] = max(need, 1.0 / max(evidence, 1.0))

    @deferred
    def need(self, stage: int, pair: int, values: Floats, width: float, tolerance: float) -> float:
        """A λ's share of the labels to come. A width shrinks as 1/√n when all inputs get more labels alike."""
        return self.store.count[pair] * ((width / tolerance) ** 2 - 1) if width < math.inf and tolerance > 0 else 1.0

    def progress(self) -> Views:
        """All that a checkpoint needs beyond the store, for a run to go on bit for bit."""
        return {}

    def memories(self) -> dict[str, Any]:
        """The same, for what has no fixed shape."""
        return {}

    def resume(self, fields: Fields, values: Floats) -> None:
        """Take up that progress, given V as of the last pass."""
        fields.fill(self.progress())

    def rebuild(self) -> None:
        """Take up a store that was filled behind its back. A backward pass follows."""
