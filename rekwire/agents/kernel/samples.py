"""Stored transitions between vectors."""

import numpy as np
from numpy.typing import NDArray

from rekwire._core.basics import Floats, Ints, Saved, grown
from rekwire.agents.setup import Setup
from rekwire.spaces import State


def encode(setup: Setup, state: State) -> Floats:
    """A state as one vector: its coordinates, or with features, φ(s, a) for one action after another."""
    return setup.features.dense(state).ravel() if setup.features else setup.space.vector(state)


def chosen_features(states: Floats, chosen: Ints, actions: int) -> Floats:
    """φ(s, a) of each encoded state, for its chosen action."""
    return states.reshape(len(states), actions, states.shape[1] // actions)[np.arange(len(states)), chosen]


class Samples(Saved):
    """A table of transitions, oldest first. A row may stand for several, and then has their mean reward."""

    def __init__(self, dimension: int) -> None:
        self.dimension, self.size = dimension, 0
        self.table = np.zeros((16, 2 * dimension + 4))

    def add(self, state: Floats, action: int, reward: float, successor: Floats, ended: bool) -> None:
        self.table = grown(self.table, self.size + 1)
        self.table[self.size] = np.concatenate(((1, reward, action, ended), state, successor))
        self.size += 1

    def merge_repeats(self) -> None:
        """Make one row of all those with the same state, action and outcome."""
        outcomes, groups = np.unique(self.table[: self.size, 2:], axis=0, return_inverse=True)
        counts = np.bincount(groups.ravel(), self.counts)
        rewards = np.bincount(groups.ravel(), self.counts * self.rewards) / counts
        self._replace(np.column_stack((counts, rewards, outcomes)))

    def thin(self, cells: Ints, size: int) -> None:
        """Keep ``size`` rows, dropping the oldest of the most crowded cells.

        Outcomes play no part in the choice, so what is left is an unbiased sample of them.
        """
        newest_first = np.lexsort((-np.arange(self.size), cells))
        ranks = np.arange(self.size) - np.searchsorted(cells[newest_first], cells[newest_first])
        self._replace(self.table[np.sort(newest_first[np.argsort(ranks, kind="stable")[:size]])])

    def _replace(self, rows: Floats) -> None:
        self.size = len(rows)
        self.table[: self.size] = rows

    @property
    def counts(self) -> Floats:
        return self.table[: self.size, 0]

    @property
    def rewards(self) -> Floats:
        return self.table[: self.size, 1]

    @property
    def actions(self) -> Ints:
        return self.table[: self.size, 2].astype(np.int64)

    @property
    def ended(self) -> NDArray[np.bool_]:
        return self.table[: self.size, 3] > 0

    @property
    def states(self) -> Floats:
        return self.table[: self.size, 4 : 4 + self.dimension]

    @property
    def successors(self) -> Floats:
        return self.table[: self.size, 4 + self.dimension :]
