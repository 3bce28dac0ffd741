"""The ranges of rewards and values, taken from what is seen where none is declared or the declared one is false.

There are two. The range *seen* sets the default ε and the size of a reward. The range *hoped for* reaches above it,
since an agent that believes it has met the best reward has no reason to look further; it sets the cap, and the
widths. Both are multiples of the rewards, so rescaling those changes nothing.
"""

import math
from dataclasses import replace

from rekwire._core.fields import Views, views
from rekwire._core.native import Part, jit
from rekwire._core.store import Transitions
from rekwire.envs.facts import UNBOUNDED, Facts

MARGIN = 0.25  # A range is widened by this share at each end, so that it is seldom outgrown,
EXACT_FOR = 4  # though rewards get none until they have outgrown it this often: most tasks have only a few.
PATIENCE = 4  # A search is given up when the episodes have grown by this factor with no new pair.
HOPED_RETURN = 0.5  # how far above the returns seen the cap stands, as a share of their span


class Scale(Part):
    """What has been seen, and the ranges that were last settled on."""

    follows: bool  # whether the ranges come from what is seen
    least: float  # of the rewards seen
    most: float
    worst: float  # of the returns from any step to an episode's end
    best: float
    falling: float  # the same, up to the latest step
    rising: float
    whole: bool  # whether the episode in play has been seen from its start
    low: float  # the range of rewards
    high: float
    bottom: float  # that of returns
    top: float
    hope: float  # how far above ``high`` a reward may yet be, in rewards
    changes: int
    found_at: int  # the episode by which it last met new pairs,
    pairs: int  # and how many it then had

    def __init__(self, declared: Facts) -> None:
        self.declared, self.follows, self.hope = declared, not declared.has_reward_range, 1.0
        self.least, self.most = (math.inf, -math.inf) if self.follows else declared.reward_range
        self.low, self.high = (0.0, 0.0) if self.follows else declared.reward_limits()
        self.worst, self.best, self.bottom, self.top = math.inf, -math.inf, math.inf, -math.inf

    @jit
    def outgrown(self, reward: float, first: bool, last: bool) -> bool:
        """Take note of a step, which may be its episode's first or last. Returns whether a range is now too narrow."""
        outside, self.whole = not self.low <= reward <= self.high, self.whole or first
        if not (self.follows or outside):
            return False
        self.least, self.most = min(self.least, reward), max(self.most, reward)
        self.falling = reward + (0.0 if first else min(self.falling, 0.0))
        self.rising = reward + (0.0 if first else max(self.rising, 0.0))
        if last and self.whole:
            self.worst, self.best = min(self.worst, self.falling), max(self.best, self.rising)
        return outside or self.worst < self.bottom or self.best > self.top

    def settle(self) -> None:
        """Widen whichever range was outgrown."""
        if not (self.follows and self.low <= self.least and self.most <= self.high):
            margin = MARGIN * (self.most - self.least) * (self.changes >= EXACT_FOR)
            self.low, self.high, self.changes = self.least - margin, self.most + margin, self.changes + 1
        if self.worst <= self.best:
            margin = MARGIN * (self.best - self.worst)
            self.bottom, self.top = self.worst - margin, self.best + margin
        self.follows = True

    def facts(self, facts: Facts) -> tuple[Facts, Facts]:
        """``facts`` with the ranges seen, and with those hoped for. The finite ends of a ``value_range`` stand.

        H times the best reward can be hundreds of times any return, so returns bound the values too.
        """
        # One that came with a false reward_range is not believed either.
        value_range = UNBOUNDED if self.declared.has_reward_range else self.declared.value_range
        paid = self.low or self.high  # Until something is paid, any unit gives the same run.
        low, high = (self.low, self.high) if paid else (0.0, 1.0)
        (floor, cap), size = value_range, max(high - low, abs(low), abs(high))
        low, high, hoped_cap = min(low, cap), max(high, floor), cap
        if self.bottom <= self.top and floor < self.top and cap > self.bottom:
            span = max(self.top - self.bottom, size)
            floor = self.bottom if floor == -math.inf else floor
            if cap == math.inf:
                cap = self.bottom + span
                hoped_cap = cap + max(HOPED_RETURN * span, self.hope * size)
        seen = replace(facts, reward_range=(low, high), value_range=(floor, cap))
        hoped = replace(seen, reward_range=(low, high + self.hope * size), value_range=(floor, hoped_cap))
        return hoped if self.hope > 1 else seen, hoped

    def review(self, episodes: int, store: Transitions, horizon: int, local: bool) -> bool:
        """Set the hope anew, and return whether it changed.

        A table hopes only while it still meets new pairs. If it has found nothing, or nothing that it cannot have
        at every step, then one reward may yet repay a whole episode's detour.
        """
        if store.pairs != self.pairs:
            self.found_at, self.pairs = episodes, store.pairs
        hope = self.hope
        if local and episodes > PATIENCE * (self.found_at + 2 * PATIENCE):
            self.hope = 0.0
        elif local:
            self.hope = 2.0 * horizon if self.best <= 0 or self.best >= 0.999 * horizon * self.most else 1.0
        return hope != self.hope

    def views(self) -> Views:
        return views(self, *self._fields)
