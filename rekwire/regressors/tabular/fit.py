"""A table under an agent. It reads each answer straight from the stored counts, so there is nothing to refit.

Re-labelling needs intervals that hold for all next-stage values at once. A transition is a draw from K *cells*: a
successor, and whether the reward was the top or the bottom of its range. A reward in between counts as a fraction of
each. For a pair with n transitions a Dirichlet mixture is a supermartingale, so by Ville's inequality
n·KL(p̂ ‖ p) ≤ ln(1/δ) + regret, where the regret is how much better p̂ fits them than the mixture did. Labels that
depend on no V get ``mean_interval``, as they do from ``Tabular`` alone. See ``docs/theory.md``.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, TooLargeError, grown
from rekwire._core.native import deferred, inlined, jit
from rekwire.features import OneHot
from rekwire.regressors.confidence import backup_samples, gaussian_width, kl_reach, mean_interval, sure_count
from rekwire.regressors.fit import Fit
from rekwire.regressors.problem import Problem
from rekwire.spaces import Space

PRIOR_MASS = 0.2  # The Dirichlet's total. A small one suits the usual pair, which has few of the possible outcomes.
LOG_ANY_FEATURES = 128 * math.log(2)  # States with equal features are told apart by a 128-bit digest.
BACKUPS_PER_STEP = 2500  # what backward passes may spend, in outcomes read
MAX_COUNT = 2**62
PAIR_WORK = 4  # what valuing a pair costs beyond its outcomes


class TableFit(Fit):
    """A mean and a confidence set for each pair. Arrays have one entry for each stage."""

    regrets: Floats  # for each pair, its regret and the count that it was computed at
    lowest: Floats  # the range of a cell's value, or of a label
    highest: Floats
    noises: Floats  # how sub-Gaussian a label is
    middles: Floats  # of the range of an action's value
    spans: Floats
    epsilons: Floats
    sure_counts: Floats  # a count at which every pair is known
    reward_low: float  # the range of the rewards that are in the cells
    reward_span: float
    reward_noise: float  # how sub-Gaussian the others are
    worst_reward: float
    best_reward: float
    declared_noise: float
    deterministic: bool
    exact: bool  # whether one transition tells all about a pair
    plain: bool  # whether labels are taken for independent draws
    bounding: bool
    m: int  # if positive, the plain count rule
    slack: float
    cells: float
    risk: float  # ln(1/δ) for one pair

    local, limit = True, math.inf

    def __init__(self, regressor: Any, problem: Problem) -> None:
        super().__init__(problem)
        self.regressor, self.merge = regressor, _merging_features(problem)
        if self.merge:  # States that share features may move differently, however deterministic the task.
            problem.weaken(deterministic=False)
        facts, self.states = problem.facts, bound_states(problem.space, self.merge)
        self.pairs = regressor.cells or self.states * self.store.actions
        self.m, self.slack, self.bounding = (
            (not problem.bounding) * (regressor.m or 0),
            regressor.slack,
            problem.bounding,
        )
        self.has_width, self.frugal = not self.m, bool(self.m) and problem.strict
        self.epsilons, self.spans, self.regrets = problem.epsilons(), problem.spans(), np.zeros((64, 2))
        self.middles, self.deterministic = facts.caps()[:-1] - self.spans / 2, facts.deterministic
        (self.worst_reward, self.best_reward), self.declared_noise = facts.reward_range, facts.reward_noise
        hand_set = regressor.noise is not None or regressor.label_range is not None
        last_step = facts.horizon == 1 and problem.discount == 1
        self.plain, self.uniform = hand_set or not problem.relabelled or last_step, not hand_set
        self.exact = facts.deterministic and not (facts.reward_noise or self.m or hand_set)
        self.risk = math.log(problem.layers * self.pairs / problem.delta)
        self._take_labels(regressor, problem) if self.plain else self._take_cells(problem)
        premises = ["states with the same features behave alike"] * bool(self.merge)
        premises += [f"each pair's mean label is within slack={self.slack} of the truth"] * bool(self.slack)
        self.premise = " and ".join(premises + ["labels keep to the noise or label_range given"] * hand_set)
        if self.m and not (problem.strict and regressor.epsilon and self.m >= sound_count(problem)):
            self.heuristic = f"m={self.m} is a hand-set threshold"
        if self.m and not problem.bounding:
            problem.ledger.settings["m"] = self.m

    def _take_labels(self, regressor: Any, problem: Problem) -> None:
        facts, ones = problem.facts, np.ones(problem.facts.horizon)
        (self.lowest, self.highest), self.noises = problem.label_ranges(), problem.noises()
        if regressor.label_range:
            low, high = regressor.label_range
            least, most = facts.action_floors()[:-1].min(), facts.caps()[:-1].max()
            if low > least or high < most:
                raise ValueError(
                    f"label_range={(low, high)} does not cover {problem.name}'s values, which lie in "
                    f"({least:g}, {most:g}); leave it unset, and the agent takes it from the task's facts"
                )
            self.lowest, self.highest, self.noises = low * ones, high * ones, (high - low) / 2 * ones
        if regressor.noise is not None:
            self.noises = regressor.noise * ones
        if regressor.noise is not None or (not regressor.label_range and (facts.deterministic or facts.reward_noise)):
            self.lowest, self.highest = -math.inf * ones, math.inf * ones
        stages = zip(self.noises, self.epsilons - self.slack, strict=True)
        self.sure_counts = np.array([sure_count(noise, epsilon, self.risk) for noise, epsilon in stages])

    def _take_cells(self, problem: Problem) -> None:
        facts, self.noises = problem.facts, problem.noises()
        if facts.reward_noise:
            self.reward_noise, self.risk = facts.reward_spread(), self.risk + math.log(2)
        else:
            self.reward_low, self.reward_span = self.worst_reward, self.best_reward - self.worst_reward
        low, high = facts.successor_ranges()
        self.lowest, self.highest = low + self.reward_low, high + self.reward_low + self.reward_span
        self.cells = (self.states + 1.0) * (2 if self.reward_span else 1)
        self.sure_counts = np.full(facts.horizon, math.inf) if problem.bounding else self._sure_counts(facts.horizon)

    def _sure_counts(self, stages: int) -> Floats:
        """By bisection."""

        def width(count: Floats) -> Floats:
            """The widest possible interval, which shrinks with the count."""
            reward = self.reward_noise * np.sqrt((count + 1) * (2 * self.risk + np.log(count + 1))) / count
            regret = (self.cells + 1) * (math.log(self.cells / PRIOR_MASS) + np.log(count) / 2 + 1)
            ball = (self.highest - self.lowest) * np.sqrt((self.risk + regret) / (2 * count))
            return self.slack + reward + ball * (not self.deterministic)

        low, high = np.zeros(stages), np.full(stages, 200.0)
        for _ in range(24):
            middle = (low + high) / 2
            enough = width(np.exp(middle)) <= self.epsilons
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        at_once = (width(np.ones(stages)) <= self.epsilons) | (self.spans <= self.epsilons)
        return np.where(at_once, 1.0, np.where(high < 200, np.ceil(np.exp(high)), np.inf))

    @inlined
    def answer(self, stage: int, row: int, action: int, values: Floats) -> tuple[float, float, float, float, float]:
        pair = self.store.pair(stage, row, action)
        if pair == 0:
            return self.middles[stage], math.inf if self.m else self.spans[stage] / 2, 0.0, 1.0, 0.0
        count = self.store.count[pair]
        if self.exact and not self.store.next_outcome[self.store.first[pair]]:
            outcome = self.store.first[pair]
            label = self.store.paid[outcome] / count + values[stage + 1, self.store.successor[outcome]]
            return label, self.slack, count, 1.0, 0.0
        return self.average(stage, pair, count, values)

    @inlined
    def average(self, stage: int, pair: int, count: float, values: Floats) -> tuple[float, float, float, float, float]:
        mean, variance = self.store.label(pair, values, stage)
        if self.declared_noise > 0 and self.shows_noise(pair):
            variance = max(variance, self.declared_noise**2)
        balls, span = not (self.bounding or self.plain or self.deterministic), self.highest[stage] - self.lowest[stage]
        if self.m:
            centre, width = mean, 0.0 if count >= self.m else math.inf
        elif balls and count >= self.sure_counts[stage]:
            centre, width = mean, self.epsilons[stage]
        elif balls and 2 * self.epsilons[stage] * max(count / self.risk, 1.0) < span and self.reward_noise == 0:
            # Outcomes never seen keep the ball wider than ε, so Pinsker's bound will do, at a fraction of the cost.
            width = self.slack + span * math.sqrt((self.risk + self.regret(pair)) / (2 * count))
            centre, width = mean, min(width, self.spans[stage])
        else:
            centre, width = self.interval(stage, pair, count, mean, values)
            centre = centre if self.bounding or width <= self.epsilons[stage] else mean
        return centre, width, count, 1.0, math.sqrt(variance)

    @deferred
    def shows_noise(self, pair: int) -> bool:
        """Whether the pair's rewards differ, or lie outside their range. A few of them understate the noise."""
        count, rounding = self.store.count[pair], 1e-6 * self.declared_noise
        mean = self.store.reward[pair] / count
        outside = not self.worst_reward - rounding <= mean <= self.best_reward + rounding
        return outside or self.store.reward_squares[pair] / count - mean**2 > 1e3 * rounding**2

    @jit
    def interval(self, stage: int, pair: int, count: float, mean: float, values: Floats) -> tuple[float, float]:
        """The centre and half-width of bounds on E[r + V(s′)] for a tried pair, were its transitions ``count``.

        Outcomes that were never seen make a ball lopsided. Only a certificate takes its midpoint: acting on that
        would put a bias on each pair just as it loses its bonus.
        """
        if self.plain:
            return self.plain_interval(stage, count, mean)
        margin = self.slack + (gaussian_width(self.reward_noise, count, self.risk) if self.reward_noise > 0 else 0.0)
        below, above = (0.0, 0.0) if self.deterministic else self.ball(stage, pair, count, mean, values)
        if self.bounding:
            return mean + (above - below) / 2, margin + (above + below) / 2
        return mean, min(margin + max(below, above), self.spans[stage])

    @deferred
    def plain_interval(self, stage: int, count: float, mean: float) -> tuple[float, float]:
        settings = self.noises[stage], self.epsilons[stage] - self.slack, self.risk
        lower, upper = mean_interval(count, mean, self.lowest[stage], self.highest[stage], *settings)
        return (lower + upper) / 2, (upper - lower) / 2 + self.slack

    @jit
    def ball(self, stage: int, pair: int, weight: float, mean: float, values: Floats) -> tuple[float, float]:
        """How far the true mean of the cells can be below and above that of those seen."""
        store, count = self.store, self.store.count[pair]
        centre = mean - (store.reward[pair] / count if self.reward_noise > 0 else 0.0)
        squares, least, most, outcome = 0.0, 0.0, 0.0, store.first[pair]
        while outcome:
            bottom = self.reward_low + values[stage + 1, store.successor[outcome]] - centre
            top, paid = bottom + self.reward_span, self.top_weight(outcome)
            squares += paid * top**2 + (store.weight[outcome] - paid) * bottom**2
            least = min(least, bottom if paid < store.weight[outcome] else top)
            most = max(most, top if paid > 0 else bottom)
            outcome = store.next_outcome[outcome]
        low, high, radius = self.lowest[stage], self.highest[stage], (self.risk + self.regret(pair)) / weight
        below = kl_reach(squares / count, -least, max(centre - low, -least), high - low, radius)
        return below, kl_reach(squares / count, most, max(high - centre, most), high - low, radius)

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

    @jit
    def need(self, stage: int, pair: int, values: Floats, width: float, tolerance: float) -> float:
        count = self.store.count[pair]
        if self.m or not pair:
            return max(self.m - count, 1.0)
        mean, enough = self.store.label(pair, values, stage)[0], count + 1
        while enough < 1e15 and self.interval(stage, pair, enough, mean, values)[1] > tolerance:
            enough *= 1.2
        return enough - count

    def grow(self) -> None:
        self.regrets = grown(self.regrets, len(self.store.count))

    def admit(self, row: int) -> None:
        if self.store.pairs > self.pairs * self.store.layers:
            raise ValueError(f"it has met more than cells={self.pairs} pairs; pass the true number, or leave it unset")

    def cost(self, states: float) -> float:
        if self.frugal and not self.heuristic:  # The bound on episodes is for an exact plan.
            return 0.0
        outcomes = self.store.outcomes / max(self.store.pairs, 1)
        return states * self.store.actions * (PAIR_WORK + outcomes) / BACKUPS_PER_STEP

    def fork(self, problem: Problem, variant: int = 0) -> Fit:
        return TableFit(self.regressor, problem) if problem.bounding else self

    def budgets(self) -> Any:
        counts = np.full(len(self.spans), self.m) if self.m else self.sure_counts
        return counts * self.pairs if self.pairs < 1e15 else None


def _merging_features(problem: Problem) -> Any:
    features = None if isinstance(problem.features, OneHot) else problem.features
    if problem.recurs and not problem.chose_features:
        return None
    if features is None and not problem.recurs:
        raise ValueError(
            f"a table needs discrete observations, and {problem.name}'s are continuous; "
            "pass features=rekwire.features.Grid(...), or use Kernel()"
        )
    if features:
        problem.ledger.settings["features"] = type(features).__name__
    return features


def bound_states(space: Space, features: Any) -> Any:
    """A bound on the number of rows in a table."""
    return (features and features.cells) or space.size or math.exp(min(space.log_size, LOG_ANY_FEATURES))


def sound_count(problem: Problem) -> int:
    """The m at which the mean of a pair's first m labels is within the ε asked for, for all next-stage values."""
    facts, states = problem.facts, bound_states(problem.space, _merging_features(problem))
    facts = replace(facts, deterministic=False) if _merging_features(problem) else facts
    low, high = facts.successor_ranges()
    span, pairs = (high - low).max() * (not facts.deterministic), problem.layers * states * problem.space.actions
    return countable(backup_samples(states, pairs, problem.epsilons()[0], problem.delta, facts.reward_spread(), span))


def countable(m: int) -> int:
    if m > MAX_COUNT:
        raise TooLargeError(f"that accuracy needs m={m:.3g} samples of each pair, which no run reaches; set m by hand")
    return m
