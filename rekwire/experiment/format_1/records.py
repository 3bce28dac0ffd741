"""Transitions from wherever version 0.1 kept them, on their way into format 2's store."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints
from rekwire._core.fields import Fields
from rekwire.experiment.format_1.objects import count, head


@dataclass
class Records:
    """Transitions (layer, row, action, successor), each ``weight`` times over, with the rewards ``paid`` in all.

    Attributes:
        totals: ``[record, (count, reward, reward_squares)]``. Only their sums over a pair's records mean anything.
        played: Records with their rewards, as far as the order in which they came is known.
    """

    layer: Ints
    row: Ints
    action: Ints
    successor: Ints
    weight: Floats
    paid: Floats
    totals: Floats
    played: tuple[Ints, Floats] | None = None

    @classmethod
    def of(cls, table: Any) -> Records:
        """From rows of (layer, row, action, successor, weight, mean reward)."""
        *places, weight, mean = np.reshape(table, (-1, 6)).T.astype(float)
        layer, row, action, successor = (each.astype(np.int64) for each in places)
        totals = np.column_stack([weight, weight * mean, weight * mean**2])
        return cls(layer, row, action, successor, weight, weight * mean, totals)

    @classmethod
    def of_store(cls, old: Fields, rows: int, actions: int) -> Records:
        """From a store, whose pairs each had a linked list of outcomes."""
        pairs, outcomes = count(old, "pairs") + 1, count(old, "outcomes") + 1
        pair_at = old.array("pair_at", (None, None, actions), np.int32, pairs)[:, :rows]
        places = np.argwhere(pair_at)[np.argsort(pair_at[pair_at > 0])]
        if not np.array_equal(np.sort(pair_at[pair_at > 0]), np.arange(1, pairs)):
            raise old.refusal("pair_at", f"does not list each of the {pairs - 1} pairs once")
        first = head(old, "first", pairs, dtype=np.int64, below=outcomes)[1:]
        following = head(old, "next_outcome", outcomes, dtype=np.int64)
        if (following >= np.arange(outcomes).clip(1)).any():
            raise old.refusal("next_outcome", "leads from an outcome to a later one")
        owner, walking = np.full(outcomes, -1), np.flatnonzero(first)
        reached = first[walking]
        while len(walking):
            owner[reached], reached = walking, following[reached]
            walking, reached = walking[reached > 0], reached[reached > 0]
        if not first.all() or (owner[1:] < 0).any():
            raise old.refusal("first", "and next_outcome leave a pair or an outcome unlinked")
        totals = np.zeros((outcomes, 3))
        totals[first] = np.column_stack([head(old, name, pairs)[1:] for name in ("count", "reward", "reward_squares")])
        successor = head(old, "successor", outcomes, dtype=np.int64, below=rows)[1:]
        weight, paid = (head(old, name, outcomes)[1:] for name in ("weight", "paid"))
        layer, row, action = places[owner[1:]].T
        return cls(layer, row, action, successor, weight, paid, totals[1:])

    def log(self, whole: bool) -> tuple[Ints, Floats]:
        """What was ``played``, and if ``whole``, every other transition too, with its record's mean reward.

        Those are shuffled, since a regressor may learn from its first labels alone.
        """
        played, rewards = self.played or (np.zeros(0, np.int64), np.zeros(0))
        size = len(self.weight)
        left = (np.rint(self.weight).astype(np.int64) - np.bincount(played, minlength=size)) * whole
        rest = np.random.default_rng(0).permutation(np.arange(size).repeat(left))
        means = (self.paid - np.bincount(played, rewards, size)) / left.clip(1)
        return np.append(played, rest), np.append(rewards, means[rest])

    def store(self, log: tuple[Ints, Floats] | None = None) -> dict[str, Any]:
        """Format 2's ``transitions``. Pairs and outcomes are numbered as they first appear in the log."""
        entries, rewards = log or (np.zeros(0, np.int64), np.zeros(0))
        order = np.append(entries[np.sort(np.unique(entries, return_index=True)[1])], np.arange(len(self.weight)))
        pair, pairs = numbered(np.column_stack([self.layer, self.row, self.action]), order)
        outcome, outcomes = numbered(np.column_stack([pair, self.successor]), order)
        totals = zip(("count", "reward", "reward_squares"), self.totals.T, strict=True)
        return {
            **{name: getattr(self, name)[pairs] for name in ("layer", "row", "action")},
            **{name: np.bincount(pair, column) for name, column in totals},
            # It was not kept. Drawn by lot, it makes any thinning a fair sample.
            "novelty": np.random.default_rng(0).uniform(0, 0.5, len(pairs)),
            "owner": pair[outcomes] + 1,
            "successor": self.successor[outcomes],
            **{name: np.bincount(outcome, getattr(self, name)) for name in ("weight", "paid")},
            "log_outcome": outcome[entries] + 1,
            "log_reward": rewards,
        }


def numbered(table: Any, order: Ints) -> tuple[Ints, Ints]:
    """A number for each of a table's distinct rows, as they first come in ``order``; and a row for each number."""
    _, firsts, groups = np.unique(table[order], axis=0, return_index=True, return_inverse=True)
    numbers = np.empty(len(table), np.int64)
    numbers[order] = np.argsort(np.argsort(firsts))[groups.ravel()]
    return numbers, order[np.sort(firsts)]
