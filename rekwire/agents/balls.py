"""Confidence sets for a table's transitions, valid at all times and for all next-stage values at once.

For a pair with n transitions, the Dirichlet(1/S) mixture over successors is a martingale, so by Ville's
inequality n·KL(p̂ ‖ p) ≤ ln(1/δ) + regret, where the regret is how much better p̂ fits them than the mixture
did. The mean reward gets the same treatment as a coin. ``docs/theory.md`` has the steps.
"""

import dataclasses
import math

import numpy as np

from rekwire.agents.setup import Setup
from rekwire.agents.store import Transitions
from rekwire.basics import Floats, grown
from rekwire.bounds import backup_samples
from rekwire.native import Part, jit
from rekwire.regressors.confidence import gaussian_width, kl_reach

LOG_ANY_FEATURES = 128 * math.log(2)  # States with equal features are told apart by a 128-bit digest.


class Balls(Part):
    """A KL ball for each pair's successors, and an interval for its mean reward."""

    store: Transitions
    regrets: Floats  # for each pair
    lowest: Floats  # for each stage, the range of a successor's value
    highest: Floats
    sure_counts: Floats  # for each stage, a count at which every pair is known
    reward_low: float
    reward_span: float
    reward_noise: float  # how sub-Gaussian rewards are, if they have no range
    deterministic: bool
    slack: float
    prior: float  # 1/S
    outcomes: float  # S, counting the ending
    split: float  # the logarithm of the number of sets that share δ

    def __init__(self, store: Transitions, setup: Setup, regrets: Floats) -> None:
        self.regrets = regrets
        facts, features = setup.facts, setup.features
        self.states = count_states(setup)
        self.store, self.slack = store, setup.regressor.slack
        self.outcomes, self.prior = self.states + 1.0, 1 / (self.states + 1.0)
        self.split = math.log(2.0 * store.layers * self.states * store.actions)
        # States that share features may move differently, however deterministic the task.
        self.deterministic = facts.deterministic and features is None
        self.reward_low, self.reward_span = (facts.reward_range[0], facts.reward_range[1] - facts.reward_range[0])
        spread = math.hypot(self.reward_span / 2 * (not self.deterministic), facts.reward_noise)
        self.reward_noise = spread if facts.reward_noise else 0.0
        self.lowest, self.highest = facts.successor_ranges()
        self.sure_counts = self._sure_counts(setup.epsilons(), facts.spans(), -math.log(setup.delta))
        self.guarantee = ("proved", "the confidence sets follow from the task's declared facts alone")
        if features is not None or self.slack:
            self.guarantee = ("assumed", "it holds if states with the same features behave alike, up to the slack")

    def grow(self) -> None:
        self.regrets = grown(self.regrets, len(self.store.count))

    @jit
    def add(self, pair: int, outcome: int) -> None:
        """Account for the transition just recorded."""
        if pair >= len(self.regrets):
            self.grow()
        count, weight = self.store.count[pair], self.store.weight[outcome]
        self.regrets[pair] += _gain(weight, self.prior) - _gain(count, 1.0)

    @jit
    def interval(self, stage: int, pair: int, values: Floats, risk: float) -> tuple[float, float]:
        """Bounds on E[r + V(s′)] for a tried pair, where V is ``values[stage + 1]``."""
        store, risk = self.store, risk + self.split
        count = store.count[pair]
        total, squares, _ = store.sums(pair, values, stage)
        reward, onward = store.reward[pair] / count, total / count
        below = above = self.slack
        if self.reward_noise > 0:
            below = above = self.slack + gaussian_width(self.reward_noise, count, risk)
        elif self.reward_span > 0 and not self.deterministic:
            share = min(max((reward - self.reward_low) / self.reward_span, 0.0), 1.0)
            radius = (risk + math.log(4 * count) / 2) / count
            below += self.reward_span * kl_reach(share * (1 - share), share, 1.0, radius)
            above += self.reward_span * kl_reach(share * (1 - share), 1 - share, 1.0, radius)
        if not self.deterministic:
            low, high = self.lowest[stage], self.highest[stage]
            variance, radius = squares / count - onward**2, (risk + self.regrets[pair]) / count
            below += kl_reach(variance, max(onward - low, 0.0), high - low, radius)
            above += kl_reach(variance, max(high - onward, 0.0), high - low, radius)
        return reward + onward - below, reward + onward + above

    def _sure_counts(self, epsilons: Floats, spans: Floats, risk: float) -> Floats:
        """Where the widest possible interval, which shrinks with the count, is narrow enough. By bisection."""
        risk += self.split

        def width(count: Floats) -> Floats:
            if self.reward_noise:
                reward = self.reward_noise * np.sqrt((count + 1) * (2 * risk + np.log(count + 1))) / count
            else:
                reward = self.reward_span * np.sqrt((risk + np.log(4 * count) / 2) / (2 * count))
                reward *= not self.deterministic
            regret = self.outcomes * np.log(np.maximum(count, 3))
            onward = (self.highest - self.lowest) * np.sqrt((risk + regret) / (2 * count))
            return self.slack + reward + onward * (not self.deterministic)

        low, high = np.zeros(len(spans)), np.full(len(spans), 200.0)
        for _ in range(30):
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
    if setup.features:
        facts = dataclasses.replace(facts, deterministic=False)
    low, high = facts.successor_ranges()
    span, pairs = (high - low).max() * (not facts.deterministic), setup.layers * states * setup.space.actions
    return backup_samples(states, pairs, setup.regressor.epsilon, setup.delta, facts.reward_spread(), span)


@jit
def _gain(count: float, prior: float) -> float:
    """The growth of n ln n − ln Γ(n + ``prior``) as n reaches ``count``."""
    if count == 1:
        return -math.log(prior)
    if count > 1000:
        # The first terms of the series, which save two logarithms at every step of a long run.
        return 1 + (0.5 - prior) / count + (1 / 3 - prior + prior**2 / 2) / count**2
    return math.log(count / (count - 1 + prior)) - (count - 1) * math.log1p(-1 / count)
