"""Telling hidden state from change, and from dependence on the stage.

Each step's outcome is guessed from what the same pair gave before. If observations are states, no guess beats the
latest outcome, and an episode is like the one before it, apart from once after a change. Hidden state shows in two
ways: the outcome that followed the same previous pair beats the latest, or this episode's beats the last episode's,
among outcomes that both came before. If the stage explains either, the outcome at the same stage does as well.
These are sign tests, and a heuristic.
"""

import math

import numpy as np

from rekwire._core.basics import Ints
from rekwire._core.fields import Views, views
from rekwire._core.native import Part, deferred, jit
from rekwire._core.store import Transitions

SLOTS = 2**15  # for each guess; pairs that collide only lose a comparison
LATEST, SAME_STAGE, SAME_PAST, LAST_EPISODE = range(4)
HEARING = 20  # episodes
SURE, LIKELY = 4.5, 2.0  # leads, in standard deviations


class Aliasing(Part):
    """The guesses, and the score of the past against the latest outcome and against the stage."""

    store: Transitions
    guesses: Ints  # [guess, slot]: an outcome
    visits: Ints  # [slot]: twice the episode of the pair's latest visit, plus 1 if that was a repeat
    wins: Ints
    losses: Ints
    previous: int
    episode: int
    heard_by: int  # the episode until which an alarm waits, or 0

    def __init__(self, store: Transitions, active: bool) -> None:
        self.store, self.guesses = store, np.zeros((4, SLOTS * active), np.int32)
        self.visits, (self.wins, self.losses) = np.zeros(SLOTS * active, np.int64), np.zeros((2, 2), np.int64)

    @deferred
    def see(self, stage: int, pair: int, outcome: int) -> None:
        self.episode += stage == 0
        by_past = self.swap(SAME_PAST, self.previous * (stage > 0), pair, outcome)
        latest, visit = self.swap(LATEST, 0, pair, outcome), self.visits[pair % SLOTS]
        self.score(LATEST, by_past, latest, outcome)
        self.score(SAME_STAGE, by_past, self.swap(SAME_STAGE, stage, pair, outcome), outcome)
        if visit <= 2 * self.episode:
            earlier, weight = self.swap(LAST_EPISODE, 0, pair, latest), self.store.weight
            familiar = min(weight[latest] - (latest == outcome), weight[earlier] - (earlier == outcome)) > 1
            if visit == 2 * self.episode and familiar:
                self.score(LATEST, latest, earlier, outcome)
        self.visits[pair % SLOTS], self.previous = 2 * self.episode + (visit >= 2 * self.episode), pair

    @jit
    def swap(self, kind: int, key: int, pair: int, outcome: int) -> int:
        """Record the outcome, and return the guess that it replaces, or 0."""
        slot = (pair + key * 40503) % SLOTS
        guess, self.guesses[kind, slot] = int(self.guesses[kind, slot]), outcome
        return guess if self.store.owner[guess] == pair else 0

    @jit
    def score(self, against: int, guess: int, rival: int, outcome: int) -> None:
        if guess and rival and guess != rival:
            self.wins[against] += guess == outcome
            self.losses[against] += rival == outcome

    @deferred
    def leads(self, by: float) -> bool:
        """Whether the past beats the latest outcome by that much, and likely beats the stage."""
        return self.lead(LATEST) > by and self.lead(SAME_STAGE) > LIKELY

    @deferred
    def pleads(self) -> bool:
        """Whether an alarm should wait for more evidence. One episode spent in a loop looks like a change."""
        if not self.heard_by and self.lead(SAME_STAGE) > LIKELY:
            self.heard_by = self.episode + HEARING
        return self.episode < max(self.heard_by, HEARING)

    @jit
    def lead(self, rival: int) -> float:
        return (self.wins[rival] - self.losses[rival]) / math.sqrt(self.wins[rival] + self.losses[rival] + 1)

    def views(self) -> Views:
        return views(self, "guesses", "visits", "wins", "losses", "episode", "heard_by")
