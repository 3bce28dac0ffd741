"""A table that falls back on a forest of regression trees, for observations made of symbols. It is a heuristic.

A pair is worth the mean of its own labels, drawn a little toward the forest's answer, so one that was never tried is
worth what pairs like it are. The trees ask whether an entry has some value. They are grown until their leaves are
pure, on randomly weighted labels and with noise in the choice of split, so each finds its own few entries that matter.

Between two growings only the leaves' means change. Every answer is then an average of labels, which keeps fitted Q
iteration stable (Ernst, Geurts and Wehenkel, 2005).
"""

import copy
import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, grown
from rekwire._core.fields import Fields, Views, views
from rekwire._core.native import inlined, jit
from rekwire._core.random import Random
from rekwire._core.rows import FIRST_ROW
from rekwire.regressors.design import Design
from rekwire.regressors.fit import Fit
from rekwire.regressors.problem import Problem

TREES = 8  # for each action
PRIOR = 0.3  # the forest's weight, in labels
EVIDENCE = 0.5  # and what it adds to a pair's evidence
GROWTH = 1.25  # The trees are grown again when the transitions have grown by this factor.
LEAVES_PER_STEP = 12_000  # what backward passes may read
LEAF = -1


class ForestFit(Fit):
    """The trees, and the leaves that each pair falls in. All nodes are numbered together, the roots first."""

    design: Design
    entries: Ints  # the entry that a node asks about, or ``LEAF``
    symbols: Floats  # the value that it asks for
    children: Ints  # its child for no; the next is for yes
    leaves: Any  # [row, action, tree]
    means: Floats  # of the labels in each leaf
    weights: Floats
    state: Floats  # scratch space
    doubts: Floats  # for each action, the variance of its mean reward, as far as its pairs show
    scatter: float  # of labels about their pair's mean
    grown_at: int

    eager, stale_after, boldness = True, 2.0, 0.2

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        problem.look_ahead(short=True)
        self.design, self.heuristic = problem.inputs(), "a forest's width is a heuristic"
        self.state, self.leaves = np.zeros(self.design.width), np.zeros((0, self.store.actions, TREES), np.int32)
        self.doubts, roots = np.zeros(self.store.actions), self.store.actions * TREES
        self._plant(np.full(roots, LEAF), np.zeros(roots), np.zeros(roots, np.int64))

    def _plant(self, entries: Ints, symbols: Floats, children: Ints) -> None:
        self.entries, self.symbols, self.children = entries, symbols, children
        self.means, self.weights = np.zeros((2, len(entries)))
        self.leaves = grown(self.leaves, self.store.rows)
        self.place(FIRST_ROW, min(self.store.rows, len(self.design.values)))

    def admit(self, row: int) -> None:
        self.leaves = grown(self.leaves, row + 1)
        self.place(row, row + 1)

    @jit
    def place(self, first: int, last: int) -> None:
        """Drop these rows down every tree."""
        for row in range(first, last):
            self.design.load(row, 0, 1.0, self.state)
            for root in range(self.store.actions * TREES):
                node = root
                while self.entries[node] != LEAF:
                    node = self.children[node] + (self.state[self.entries[node]] == self.symbols[node])
                self.leaves[row, root // TREES, root % TREES] = node

    @jit
    def relabel(self, stage: int, values: Floats) -> None:
        store, means, weights, leaves = self.store, self.means, self.weights, self.leaves
        means[:], weights[:], squares, labels = 0.0, 0.0, 0.0, 1.0
        for pair in range(1, (store.pairs + 1) * (self.grown_at > 0)):
            (label, variance), weight = store.label(pair, values, stage), math.sqrt(store.count[pair])
            squares, labels = squares + variance * store.count[pair], labels + store.count[pair]
            for leaf in leaves[store.row[pair], store.action[pair]]:
                means[leaf] += weight * label
                weights[leaf] += weight
        for leaf in range(len(means)):
            means[leaf] /= max(weights[leaf], 1.0)
        self.scatter = math.sqrt(squares / labels)

    @inlined
    def answer(self, stage: int, row: int, action: int, values: Floats) -> tuple[float, float, float, float, float]:
        prior, squares, pair = 0.0, 0.0, self.store.pair(stage, row, action)
        for leaf in self.leaves[row, action]:
            prior, squares = prior + self.means[leaf] / TREES, squares + self.means[leaf] ** 2 / TREES
        count, planted = self.store.count[pair], self.grown_at > 0
        if not (count or planted):
            return 0.0, math.inf, 0.0, 1.0, 0.0
        own, variance = self.store.label(pair, values, stage) if count else (prior, 0.0)
        centre, evidence = own + planted * PRIOR / (count + PRIOR) * (prior - own), count + planted * EVIDENCE
        doubt = self.scatter**2 + self.doubts[action]
        deviation = math.sqrt(variance + max(squares - prior**2, 0.0) + doubt / (1 + count))
        return centre, deviation / math.sqrt(evidence), evidence, 1.0, deviation

    def prepare(self) -> bool:
        """Trees are due once rewards differ. Until then labels show only optimism, which they would spread."""
        store = self.store
        if store.logged <= GROWTH * self.grown_at or self.problem.bounding:
            return False
        return bool(np.ptp(store.log_reward[1 : store.logged + 1]))

    def adapt(self, values: Floats, expected: Floats) -> None:
        from scipy.sparse import csr_array

        store, random = self.store, Random()
        random.seed(store.logged)
        states = csr_array(self.design.points(slice(store.rows), sparse=True), copy=True)
        states.eliminate_zeros()
        symbols, numbers = np.unique(states.data, return_inverse=True)
        questions, asked = np.unique(states.indices * len(symbols) + numbers, return_inverse=True)
        pairs, labels = store.pairs_in(0), np.empty(store.pairs)
        store.labels(pairs, values, 0, labels)
        data = store.row[pairs], store.action[pairs], labels, np.sqrt(store.count[pairs])
        splits, children = _grow(states.indptr.astype(np.int64), asked, len(questions), *data, store.actions, random)
        entries, numbers = np.divmod(np.append(questions, 0)[splits], max(len(symbols), 1))
        self.grown_at, tried = store.logged, np.bincount(store.action[pairs], minlength=store.actions)
        self.doubts = self.problem.reward_size() ** 2 / (1 + tried)
        self._plant(np.where(splits == LEAF, LEAF, entries), np.append(symbols, 0.0)[numbers], children)
        self.relabel(0, values)

    def cost(self, states: float) -> float:
        return states * self.store.actions * (TREES + 8) / LEAVES_PER_STEP

    def fork(self, problem: Problem, variant: int = 0) -> Fit:
        fork = copy.copy(self)
        fork.means, fork.weights = np.zeros((2, len(self.means)))
        return fork

    def progress(self) -> Views:
        return views(self, "grown_at", "scatter", "doubts")

    def memories(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("symbols", "children", "means")} | {"entries": self.entries + 1}

    def resume(self, fields: Fields, values: Floats) -> None:
        super().resume(fields, values)
        entries = fields.array("entries", (None,), np.int64, self.design.width + 1) - 1
        children = fields.array("children", entries.shape, np.int64, max(len(entries) - 1, 1))
        if len(entries) < len(self.entries) or (children <= np.arange(len(entries)))[entries != LEAF].any():
            raise fields.refusal("children", "does not describe a forest")
        self._plant(entries, fields.array("symbols", entries.shape), children)
        self.means = fields.array("means", entries.shape)


@jit
def _grow(
    starts: Ints,
    yeses: Ints,
    questions: int,
    rows: Ints,
    actions: Ints,
    labels: Floats,
    counts: Floats,
    action_count: int,
    random: Random,
) -> tuple[Ints, Ints]:
    """Each node's question and first child. A row answers yes to ``yeses[starts[row] : starts[row + 1]]``."""
    nodes = action_count * TREES
    splits, children = np.full(nodes + 2 * TREES * len(rows), LEAF), np.zeros(nodes + 2 * TREES * len(rows), np.int64)
    weights, sums, asked = np.zeros(len(rows)), np.zeros((questions, 3)), np.zeros(questions, np.int64)
    for root in range(action_count * TREES):
        members = np.flatnonzero(actions == root // TREES)
        for member in members:
            weights[member] = -counts[member] * math.log(1 - random.uniform()) + 1e-9
        waiting = [(root, 0, len(members))]
        while waiting:
            node, first, last = waiting.pop()
            question = _best_question(starts, yeses, rows, members[first:last], labels, weights, sums, asked, random)
            if question == LEAF:
                continue
            middle = first
            for index in range(first, last):
                member = members[index]
                if question not in yeses[starts[rows[member]] : starts[rows[member] + 1]]:
                    members[index], members[middle] = members[middle], member
                    middle += 1
            splits[node], children[node] = question, nodes
            waiting.append((nodes, first, middle))
            waiting.append((nodes + 1, middle, last))
            nodes += 2
    return splits[:nodes].copy(), children[:nodes].copy()


@jit
def _best_question(
    starts: Ints,
    yeses: Ints,
    rows: Ints,
    members: Ints,
    labels: Floats,
    weights: Floats,
    sums: Floats,
    asked: Ints,
    random: Random,
) -> int:
    """The one that explains the most variance, each marked down at random. ``sums`` is all zero, and is left so."""
    weight, total, squares, size = 0.0, 0.0, 0.0, 0
    for member in members:
        own = weights[member]
        weight, total, squares = weight + own, total + own * labels[member], squares + own * labels[member] ** 2
        for question in yeses[starts[rows[member]] : starts[rows[member] + 1]]:
            if sums[question, 0] == 0:
                asked[size], size = question, size + 1
            sums[question, 0] += 1
            sums[question, 1] += own
            sums[question, 2] += own * labels[member]
    best, most = LEAF, 1e-9 * squares
    for question in asked[:size]:
        count, inside, paid = sums[question, 0], sums[question, 1], sums[question, 2]
        if count < len(members) and inside < weight:
            gain = (paid**2 / inside + (total - paid) ** 2 / (weight - inside) - total**2 / weight) * random.uniform()
            if gain > most:
                best, most = question, gain
        sums[question] = 0.0
    return best
