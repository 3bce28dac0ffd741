"""Action masks, as the task has shown them.

A learner acts by the latest mask of a state, and backs up over every action that any of its masks allowed. The two
are the same unless masks depend on more than the observation. A state with no mask yet allows every action.
"""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, as_array, grown
from rekwire._core.fields import Fields
from rekwire._core.native import Part, deferred, inlined, jit

ACTING, BACKUPS = 1, 2  # An action is masked for either if its level is at least that.
SAME, FIRST, DIFFERENT = range(3)  # what a mask is, beside those before it


class Masks(Part):
    """Those of each row. Until the first one, the arrays are empty and nothing is spent on them."""

    levels: Any  # [row, action]
    shown: Any  # for each row, whether it has had a mask
    changes: int

    def __init__(self, actions: int) -> None:
        self.levels, self.shown = np.zeros((0, actions), np.uint8), np.zeros(0, bool)

    @jit
    def show(self, row: int, mask: Any) -> int:
        if row >= len(self.shown):
            self.reserve(row + 1)
        levels, news = self.levels[row], SAME if self.shown[row] else FIRST
        for action in range(len(levels)):
            if news == FIRST:
                levels[action] = BACKUPS * (not mask[action])
            elif mask[action] == (levels[action] > 0):
                levels[action], news = ACTING * (not mask[action]), DIFFERENT
        self.shown[row], self.changes = True, self.changes + (news != SAME)
        return news

    def reserve(self, rows: int) -> None:
        self.levels, self.shown = grown(self.levels, rows), grown(self.shown, rows)

    @inlined
    def allows(self, row: int, action: int, purpose: int) -> bool:
        return row >= len(self.shown) or self.levels[row, action] < purpose

    @inlined
    def awaited(self, row: int) -> bool:
        """Whether the task has masks, and this row's is not known yet."""
        return len(self.shown) > 0 and not (row < len(self.shown) and self.shown[row])

    @deferred
    def hide(self, row: int, values: Floats, purpose: int) -> None:
        """Make the masked actions worth −∞."""
        for action in range(len(values)):
            if not self.allows(row, action, purpose):
                values[action] = -math.inf

    @inlined
    def best(self, row: int, values: Floats, purpose: int) -> int:
        """The best action that is allowed, the lowest in a tie."""
        choice = 0
        while not self.allows(row, choice, purpose):
            choice += 1
        for action in range(choice + 1, len(values)):
            if values[action] > values[choice] and self.allows(row, action, purpose):
                choice = action
        return choice

    def allowed(self, rows: Any) -> Any:
        """As ``[row, action]``, or for one row as ``[action]``."""
        return grown(self.levels, np.max(rows, initial=0) + 1)[rows] < BACKUPS

    def keep(self, rows: Ints) -> None:
        if len(self.shown):
            self.reserve(int(rows.max()) + 1)
            self.levels, self.shown = self.levels[rows], self.shown[rows]

    def state(self) -> dict[str, Any]:
        rows = np.flatnonzero(self.shown)
        return {"masked_rows": rows, "masks": self.levels[rows]} if len(rows) else {}

    def restore(self, fields: Fields, rows: int) -> None:
        if "masks" in fields.data or "masked_rows" in fields.data:
            shown = fields.array("masked_rows", (None,), np.int64, rows)
            levels = fields.array("masks", (len(shown), self.levels.shape[1]), np.uint8, BACKUPS + 1)
            if levels.all(axis=1).any():
                raise fields.refusal("masks", "has one that allows no action")
            self.reserve(rows)
            self.levels[shown], self.shown[shown] = levels, True


def as_mask(mask: Any, actions: int) -> Any:
    """A fresh array of booleans, from a flag for each action."""
    flags = as_array(mask)
    if flags.shape != (actions,) or not (kinds := set(flags.tolist())) <= {0, 1}:
        raise ValueError(f"the action mask is {mask!r}; give a 0 or a 1 for each of the {actions} actions")
    if 1 not in kinds:
        raise ValueError("the action mask allows no action; end the episode at such a state")
    return flags > 0


def masked(values: Floats, allowed: Any) -> Floats:
    """Action values whose argmax is allowed, even if none of those has any value."""
    return np.where(allowed, np.maximum(values, -1e300), -math.inf)
