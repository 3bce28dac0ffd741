"""Whether anything has been found yet. It is a heuristic.

Where there are too many states to get to know them all, optimism that is backed up never dies away, and an agent
that follows it never settles. So it is followed only while the rewards give nothing to go by.
"""

import numpy as np

from rekwire._core.fields import Views, views
from rekwire._core.native import Part
from rekwire._core.rows import ENDED
from rekwire._core.store import Transitions

GRACE = 20  # A gain counts until the episodes have doubled, and this many more.
MEMORY = 0.8
RECENT = 2000  # the rewards that are tested for a shape
LEVELS, CORRELATION = 16, 0.2  # Shaped rewards take more values than this, and follow one another more closely.


class Search(Part):
    """What the episodes so far have earned."""

    earned: float  # since the last review
    lately: float  # a fading mean over the episodes
    gained_at: int  # the last episode that gained, and by more than those before it lost; or 0
    escaped: bool  # whether all steps cost, and it has found an ending

    def review(self, episodes: int) -> None:
        self.gained_at = episodes if self.earned > max(-self.lately, 0.0) else self.gained_at
        self.lately, self.earned = MEMORY * self.lately + (1 - MEMORY) * self.earned, 0.0

    def found(self, store: Transitions, episodes: int, masked: bool) -> bool:
        """Whether an episode gained of late, or it has found a way out of costs."""
        if self.gained_at and episodes <= 2 * self.gained_at + GRACE:
            return True
        self.escaped = self.escaped or _escapes(store, masked)
        return self.escaped

    def views(self) -> Views:
        return views(self, *self._fields)


def shaped(store: Transitions) -> bool:
    """Whether the rewards show the way at every step. Noise takes many values too, but one says nothing of the next."""
    rewards = store.log_reward[1 : store.logged + 1][-RECENT:]
    if len(np.unique(rewards)) <= LEVELS:
        return False
    ranks = np.sort(rewards).searchsorted(rewards)
    return bool(np.corrcoef(ranks[1:], ranks[:-1])[0, 1] > max(CORRELATION, 4 / len(ranks) ** 0.5))


def _escapes(store: Transitions, masked: bool) -> bool:
    """Whether an episode has ended, and no action is free on average. With masks, some may never be taken."""
    pairs = slice(1, store.pairs + 1)
    paid = np.bincount(store.action[pairs], store.reward[pairs], store.actions)
    paid = paid[np.unique(store.action[pairs])] if masked else paid
    return bool((paid < 0).all() and (store.successor[1 : store.outcomes + 1] == ENDED).any())
