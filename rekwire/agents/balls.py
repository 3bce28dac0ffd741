"""Confidence sets for a table's transitions, valid at all times and for all next-stage values at once.

A transition is a draw from K *cells*: a successor, and whether the reward was the top or the bottom of its range.
A reward in between counts as a fraction of each. For a pair with n transitions a Dirichlet mixture is a
supermartingale, so by Ville's inequality n·KL(p̂ ‖ p) ≤ ln(1/δ) + regret, where the regret is how much better p̂
fits them than the mixture did. Rewards without a range get an interval of their own. See ``docs/theory.md``.
"""

import math

import numpy as np

from rekwire._core.basics import Floats, grown
from rekwire._core.native import Part, jit
from rekwire.agents.setup import Setup
from rekwire.agents.store import Transitions
from rekwire.bounds import backup_samples
from rekwire.regressors.confidence import gaussian_width, kl_reach

PRIOR_MASS = 0.2  # The Dirichlet's total. A small one suits the usual pair, which has few of the possible outcomes.
LOG_ANY_FEATURES = 128 * math.log(2)  # States with equal features are told apart by a 128-bit digest.


class Balls(Part):
    """A KL ball for each pair."""

    store: Transitions
    regrets: Floats  # for each pair, its regret and the count that it was computed at
    lowest: Floats  # for each stage, the range of a cell's value
    highest: Floats
    sure_counts: Floats  # for each stage, a count at which every pair is known
    reward_low: float  # the range of the rewards that are in the cells
    reward_span: float
    reward_noise: float  # how sub-Gaussian the others are
    deterministic: bool
    slack: float
    cells: float
    split: float  # the logarithm of the number of sets that share δ

    def __init__(self, store: Transitions, setup: Setup) -> None:
        facts = setup.facts
        self.store, self.slack, self.regrets = store, setup.regressor.slack, np.zeros((64, 2))
        self.states, self.deterministic = count_states(setup), facts.deterministic
        if facts.reward_noise:
            self.reward_noise = facts.reward_spread()
        else:
            self.reward_low, self.reward_span = facts.reward_range[0], facts.reward_range[1] - facts.reward_range[0]
        low, high = facts.successor_ranges()
        self.lowest, self.highest = low + self.reward_low, high + self.reward_low + self.reward_span
        self.cells = (self.states + 1.0) * (2 if self.reward_span else 1)
        self.split = math.log(store.layers * self.states * store.actions * (2 if self.reward_noise else 1))
        self.sure_counts = self._sure_counts(setup.epsilons(), facts.spans(), -math.log(setup.delta))
        self.guarantee = ("proved", "the confidence sets follow from the task's declared facts alone")
        if setup.features is not None or self.slack:
            self.guarantee = ("assumed", "it holds if states with the same features behave alike, up to the slack")

    def grow(self) -> None:
        self.regrets = grown(self.regrets, len(self.store.count))

    @jit
    def interval(self, stage: int, pair: int, values: Floats, risk: float) -> tuple[float, float]:
        """Bounds on E[r + V(s′)] for a tried pair, where V is ``values[stage + 1]``."""
        store, risk, count = self.store, risk + self.split, self.store.count[pair]
        mean = (store.reward[pair] + store.sums(pair, values, stage)[0]) / count
        margin = self.slack + (gaussian_width(self.reward_noise, count, risk) if self.reward_noise > 0 else 0.0)
        if self.deterministic:
            return mean - margin, mean + margin
        centre = mean - (store.reward[pair] / count if self.reward_noise > 0 else 0.0)
        squares, least, most, outcome = 0.0, 0.0, 0.0, store.first[pair]
        while outcome:
            bottom = self.reward_low + values[stage + 1, store.successor[outcome]] - centre
            top, paid = bottom + self.reward_span, self.top_weight(outcome)
            squares += paid * top**2 + (store.weight[outcome] - paid) * bottom**2
            least = min(least, bottom if paid < store.weight[outcome] else top)
            most = max(most, top if paid > 0 else bottom)
            outcome = store.next_outcome[outcome]
        low, high, radius = self.lowest[stage], self.highest[stage], (risk + self.regret(pair)) / count
        below = kl_reach(squares / count, -least, max(centre - low, -least), high - low, radius)
        above = kl_reach(squares / count, most, max(high - centre, most), high - low, radius)
        return mean - margin - below, mean + margin + above

    @jit
    def top_weight(self, outcome: int) -> float:
        """How much of an outcome's weight is in the cell of the top reward."""
        if self.reward_span == 0:
            return 0.0
        weight = self.store.weight[outcome]
        return min(max((self.store.paid[outcome] - weight * self.reward_low) / self.reward_span, 0.0), weight)

    @jit
    def regret(self, pair: int) -> float:
        """The log likelihood of the pair's cells under p̂, less that under the mixture."""
        store, prior = self.store, PRIOR_MASS / self.cells
        if pair >= len(self.regrets):
            self.grow()
        count = store.count[pair]
        if self.regrets[pair, 1] != count:
            regret, outcome = math.lgamma(count + PRIOR_MASS) - math.lgamma(PRIOR_MASS), store.first[pair]
            while outcome:
                paid = self.top_weight(outcome)
                for weight in (paid, store.weight[outcome] - paid):
                    if weight > 0:
                        regret += weight * math.log(weight / count) - math.lgamma(weight + prior) + math.lgamma(prior)
                outcome = store.next_outcome[outcome]
            self.regrets[pair, 0], self.regrets[pair, 1] = regret, count
        return self.regrets[pair, 0]

    def _sure_counts(self, epsilons: Floats, spans: Floats, risk: float) -> Floats:
        """Where the widest possible interval, which shrinks with the count, is narrow enough. By bisection."""
        risk += self.split

        def width(count: Floats) -> Floats:
            reward = self.reward_noise * np.sqrt((count + 1) * (2 * risk + np.log(count + 1))) / count
            regret = (self.cells + 1) * (math.log(self.cells / PRIOR_MASS) + np.log(count) / 2 + 1)
            ball = (self.highest - self.lowest) * np.sqrt((risk + regret) / (2 * count))
            return self.slack + reward + ball * (not self.deterministic)

        low, high = np.zeros(len(spans)), np.full(len(spans), 200.0)
        for _ in range(24):
            middle = (low + high) / 2
            enough = width(np.exp(middle)) <= epsilons
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        counts = np.where(width(np.ones(len(spans))) <= epsilons, 1.0, np.ceil(np.exp(high)))
        return np.where(spans <= 2 * epsilons, 0.0, np.where(high < 200, counts, np.inf))


def count_states(setup: Setup) -> float:
    """A bound on the number of rows in a table."""
    cells = setup.features and setup.features.cells
    return cells or setup.space.size or math.exp(min(setup.space.log_size, LOG_ANY_FEATURES))


def sound_count(setup: Setup) -> int:
    """The m at which the mean of a pair's first m labels is within the regressor's ε, for all next-stage values."""
    facts, states = setup.facts, count_states(setup)
    low, high = facts.successor_ranges()
    span, pairs = (high - low).max() * (not facts.deterministic), setup.layers * states * setup.space.actions
    return backup_samples(states, pairs, setup.regressor.epsilon, setup.delta, facts.reward_spread(), span)
