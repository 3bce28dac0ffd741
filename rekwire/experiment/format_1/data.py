"""The data of each of version 0.1's REKWIRE learners, as records over ``States``."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints
from rekwire._core.fields import Fields
from rekwire._core.rows import ENDED, FIRST_ROW
from rekwire.experiment.format_1.objects import count, head, members
from rekwire.experiment.format_1.records import Records, numbered
from rekwire.experiment.format_1.states import States, digest

NEGLIGIBLE = 1e-14  # A direction with this share of the greatest eigenvalue is rounding.


def of_relabelling(old: Fields, states: States) -> Records:
    """A table's, a linear learner's or a plug-in's store."""
    records = Records.of_store(old.group("store"), states.rows, states.space.actions)
    if old.get("class") != "TabularRekwire":
        states.read_design(old.group("design"))
    if old.get("class") == "PluginRekwire":
        records.played = _played(old, states, records)
    return records


def _played(old: Fields, states: States, records: Records) -> tuple[Ints, Floats]:
    """The updates that a plug-in was given, in order. They name an input, so their records are found by that."""
    fitting, inputs = defaultdict(list), old.group("copies").get("inputs", list)
    for number, (layer, row, action, successor) in enumerate(
        np.column_stack([records.layer, records.row, records.action, records.successor]).tolist()
    ):
        fitting[layer, digest(states.vector(row, action)), successor].append(number)
    shared, left, played = old.group("setup").get("shared", bool), records.weight.copy(), []
    for x, (stage, reward, successor) in zip(inputs, old.get("kept", list), strict=False):
        numbers = fitting[0 if shared else stage, digest(x), successor]
        if numbers:
            played.append((numbers[-1], reward))
            left[numbers[-1]] -= 1
            if left[numbers[-1]] < 0.5:
                numbers.pop()
    if not len(played) == len(inputs) == len(old.get("kept")):
        raise old.refusal("kept", "and copies.inputs are not transitions that the store holds")
    numbered, rewards = np.reshape(played, (-1, 2)).T
    return numbered.astype(np.int64), rewards


def of_kernel(old: Fields, states: States) -> Records:
    """A kernel learner's samples, whose states were coordinates or features."""
    tables, has_features = [], old.group("setup").get("features") is not None
    for layer, each in enumerate(members(old, "layers")):
        samples = each.group("samples") if old.get("class") == "KernelLearner" else each
        table = head(samples, "table", count(samples, "size"), 4 + 2 * count(samples, "dimension"))
        tables.append(np.column_stack([np.full(len(table), layer), table]))
    if not sum(map(len, tables)):
        return Records.of([])
    table = np.concatenate(tables)
    layers, weights, rewards, actions, ended = table[:, :5].T
    vectors = table[:, 5:].reshape(2 * len(table), -1) + 0.0  # Each state is followed by its successor.
    states.dimension = vectors.shape[1] // states.space.actions if has_features else states.dimension
    numbers, firsts = numbered(vectors, np.arange(len(vectors)))
    rows = np.take([*map(states.add_features if has_features else states.add_state, vectors[firsts])], numbers)
    successors = np.where(ended > 0, ENDED, rows[1::2])
    records = Records.of(np.column_stack([layers, rows[::2], actions, successors, weights, rewards]))
    if (weights == 1).all():
        records.played = np.arange(len(table)), rewards
    return records


def of_classic(old: Fields, states: States) -> Records:
    """The labels of ``ClassicRekwire``, each as the reward of a transition that ends."""
    bank, horizon, actions = old.group("bank"), count(old, "horizon"), states.space.actions
    if bank.get("class") == "TabularBank":
        size = states.rows * actions * horizon * (states.rows > FIRST_ROW)
        counts, sums = head(bank.group("means"), "cells", size, 4).T[:2]
        cells = np.flatnonzero(counts)
        row, action, stage = np.unravel_index(cells, (states.rows, actions, horizon))
        ended = np.full(len(cells), ENDED)
        return Records.of(np.column_stack([stage, row, action, ended, counts[cells], sums[cells] / counts[cells]]))
    states.read_design(bank.group("design"))
    if bank.get("class") == "LinearBank":
        found = []
        for stage, indices, values, weight, label in _equivalent_labels(bank, horizon, states.dimension):
            found.append((stage, *states.add_input(indices, values), ENDED, weight, label))
        return Records.of(found)
    return _plugin_labels(bank.group("copies"), states)


def _plugin_labels(copies: Fields, states: States) -> Records:
    """Rows were used again once a state was left, so an input may need a new one."""
    pairs = np.ndindex(states.rows - FIRST_ROW, states.space.actions)
    met = {digest(states.vector(FIRST_ROW + row, action)): (FIRST_ROW + row, action) for row, action in pairs}
    inputs, found = copies.get("inputs", list), []
    for stage, given in enumerate(zip(copies.get("numbers", list), copies.get("labels", list), strict=True)):
        for number, label in zip(*given, strict=True):
            x = inputs[number]
            if (key := digest(x)) not in met:
                met[key] = states.add_input(np.flatnonzero(x), x[x != 0])
            found.append((stage, *met[key], ENDED, 1, label))
    records = Records.of(found)
    records.played = np.arange(len(found)), records.paid
    return records


def _equivalent_labels(bank: Fields, horizon: int, dimension: int) -> Iterator[tuple[Any, ...]]:
    """Inputs and labels with the same Σ x xᵀ, Σ x y and number as those that went into each stage's factor.

    Ridge regression sees nothing else, whatever its penalty. The factor gives Rᵀ R = ridge·I + Σ x xᵀ and
    Rᵀ t = Σ x y, so the inputs are R's right singular vectors. Features that never met are taken apart, to stay sparse.
    """
    from scipy.sparse.csgraph import connected_components

    factor, totals = bank.group("factor"), bank.array("labels", (horizon,))
    if not totals.any():
        return
    uppers, ridges = factor.array("rows", (horizon, dimension, dimension)), factor.array("ridges", (horizon,))
    pivots, targets = (factor.array(name, (horizon, dimension)) for name in ("inverse_pivots", "targets"))
    if not (pivots > 0).all():
        raise factor.refusal("inverse_pivots", "has an entry that is not positive")
    for stage in np.flatnonzero(totals):
        scales, ridge, found = pivots[stage] ** -0.5, ridges[stage], []
        root, groups = (
            scales[:, None] * (uppers[stage] + np.eye(dimension)),
            connected_components(uppers[stage] != 0)[1],
        )
        for group in np.unique(groups[pivots[stage] < 1 / ridge]):
            own = np.flatnonzero(groups == group)
            left, singular, right = np.linalg.svd(root[np.ix_(own, own)])
            sums = singular * (left.T @ (scales * targets[stage])[own])
            for eigenvalue, total, direction in zip(singular**2 - ridge, sums, right, strict=True):
                if eigenvalue > NEGLIGIBLE * singular[0] ** 2:
                    found.append((eigenvalue, total, own, direction))
        labels = int(totals[stage])
        found = sorted(found, key=lambda each: -each[0])[:labels]
        for index, (eigenvalue, total, own, direction) in enumerate(found):
            weight = labels // len(found) + (index < labels % len(found))
            yield stage, own, np.sqrt(eigenvalue / weight) * direction, weight, total / np.sqrt(eigenvalue * weight)
