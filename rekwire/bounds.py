"""The theory's bounds, as functions.

The discounted ones follow Strehl, Li and Littman (2009), for rewards in [0, 1]. Where a source hides a constant
in C or O(·), the function's name ends in ``_order`` and it gives the expression alone: a shape to compare with,
and no bound. ``docs/theory.md`` derives the bounds that are this library's own.
"""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, fraction, positive, whole
from rekwire.regressors import confidence
from rekwire.regressors.classic import dice_samples
from rekwire.regressors.confidence import backup_samples as backup_samples
from rekwire.regressors.confidence import hoeffding_samples, sure_count

# Budgets of KWIK learners.


def coin_budget(epsilon: float, delta: float) -> int:
    """⌈ln(2/δ) / (2ε²)⌉."""
    return hoeffding_samples(*_accuracy(epsilon, delta))


def dice_budget(sides: int, epsilon: float, delta: float) -> int:
    """Rolls for an L1 error of ε."""
    return dice_samples(whole("sides", sides), *_accuracy(epsilon, delta))


def memorization_budget(inputs: int) -> int:
    """One λ for each input."""
    return whole("inputs", inputs)


def enumeration_budget(hypotheses: int) -> int:
    """Each λ removes a hypothesis, and one remains."""
    return whole("hypotheses", hypotheses) - 1


def union_budget(budgets: Any) -> float:
    """k − 1 + Σ Bᵢ, for exact labels."""
    return len(budgets) - 1 + sum(budgets)


def partition_budget(budgets: Any) -> float:
    """Σ Bᵢ, where each is taken at δ/k."""
    return sum(budgets)


def tabular_budget(cells: int, epsilon: float, delta: float, span: float = 1.0) -> int:
    """n ⌈R² ln(4n/δ) / (2ε²)⌉, for n cells with labels in a range of length R."""
    epsilon, delta = _accuracy(epsilon, delta)
    return whole("cells", cells) * int(sure_count(span / 2, epsilon, math.log(cells / delta)))


def linear_budget(
    dimension: int, epsilon: float, delta: float, noise: float, norm_bound: float, input_bound: float = 1.0
) -> float:
    """``Linear``'s budget with its default ridge, if labels follow only λ. For ``Kernel``, see its ``budget``."""
    (epsilon, delta), dimension = _accuracy(epsilon, delta), whole("dimension", dimension)
    noise, norm_bound = positive("noise", noise, zero=True), positive("norm_bound", norm_bound)
    ridge = (max(math.sqrt(dimension) * noise, 1e-6 * epsilon) / norm_bound) ** 2
    shape = (dimension, positive("input_bound", input_bound), 0.0, 0.0)
    return confidence.ellipsoid_budget(epsilon, noise, norm_bound, ridge, -math.log(delta), *shape)


def transition_table_order(states: int, actions: int, epsilon: float, delta: float) -> float:
    """The KWIK budget for a whole transition table, from coins and a partition: S²A/ε² · ln(SA/δ)."""
    epsilon, delta = _accuracy(epsilon, delta)
    return states**2 * actions / epsilon**2 * math.log(states * actions / delta)


# REKWIRE.


def classic_unknowns(budgets: Any) -> Floats:
    """Theorem 1: with known-only backups, a stage takes at most the λ of its own and all later budgets.

    Their sum is Σ h ζₕ, counting stages from 1.
    """
    return np.cumsum(np.asarray(budgets, dtype=float)[::-1])[::-1]


def classic_episodes_order(horizon: int, epsilon: float, delta: float, budget: float) -> float:
    """Theorem 2 as reported: (H³/ε)(ζ + ln(1/δ)) episodes are not ε-optimal, at εₕ = O(ε/H³) and δₕ = δ/(2H).

    It does not hold for known-only backups on random transitions.
    """
    epsilon, delta = _accuracy(epsilon, delta)
    return horizon**3 / epsilon * (budget - math.log(delta))


def rekwire_episodes(budget: float, value_span: float, epsilon: float, delta: float) -> float:
    """With probability 1 − δ, ``Rekwire.from_accuracy(task, ε, δ)`` plays at most this many episodes ε below optimal.

    ``budget`` is the run's total λ budget, and ``value_span`` the widest span of a stage's values.
    """
    epsilon, delta = _accuracy(epsilon, delta)
    return 2 * value_span / epsilon * (budget + math.log(2 / delta)) / (1 - 1 / math.e)


# Discounted learners.


def max_value(gamma: float, max_reward: float = 1.0) -> float:
    """V_max. With negative rewards, an episode that ends at once is the best case."""
    return max(max_reward, max_reward / (1 - fraction("gamma", gamma)))


def reward_error(samples: int, delta: float) -> float:
    """The error of a mean reward: sqrt(ln(2/δ) / (2m))."""
    return math.sqrt(math.log(2 / fraction("delta", delta)) / (2 * whole("samples", samples)))


def model_error_order(epsilon: float, gamma: float) -> float:
    """The error in rewards, and in L1, that keeps Q within ε: ε(1 − γ) / V_max."""
    return positive("epsilon", epsilon) * (1 - gamma) / max_value(gamma)


def value_iteration_sweeps(epsilon1: float, gamma: float) -> int:
    """Sweeps that bring values within ε₁: ⌈ln(1/(ε₁(1 − γ))) / (1 − γ)⌉, and at least one."""
    return max(math.ceil(math.log(max_value(gamma) / positive("epsilon1", epsilon1)) / (1 - gamma)), 1)


def rmax_m_order(states: int, actions: int, epsilon1: float, delta: float, gamma: float) -> float:
    """R-MAX's m: V_max² (S + ln(SA/δ)) / (ε₁² (1 − γ)²)."""
    epsilon1, delta = _accuracy(epsilon1, delta)
    return (max_value(gamma) / (epsilon1 * (1 - gamma))) ** 2 * (states + math.log(states * actions / delta))


def rmax_learning_complexity(m: int, upper: Any, optimal_values: Any, epsilon: float) -> int:
    """R-MAX's ζ: m times the pairs with U(s, a) ≥ V*(s) − ε. ``upper`` is ``[state, action]``."""
    return whole("m", m) * int((np.asarray(upper) >= np.asarray(optimal_values)[:, None] - epsilon).sum())


def delayed_q_attempts(states: float, actions: int, epsilon1: float, gamma: float) -> float:
    """The most updates that Delayed Q attempts: SA (1 + SA / (ε₁(1 − γ)))."""
    return states * actions * (1 + states * actions * max_value(gamma) / positive("epsilon1", epsilon1))


def delayed_q_m(states: float, actions: int, epsilon1: float, delta: float, gamma: float) -> int:
    """Delayed Q's m: (1 + γ V_max)² / (2ε₁²) · ln((3SA/δ)(1 + SA/(ε₁(1 − γ))))."""
    epsilon1, delta = _accuracy(epsilon1, delta)
    attempts = delayed_q_attempts(states, actions, epsilon1, gamma)
    return math.ceil((1 + gamma * max_value(gamma)) ** 2 / (2 * epsilon1**2) * math.log(3 * attempts / delta))


def delayed_q_learning_complexity_order(m: int, upper: Any, optimal_values: Any, epsilon1: float) -> float:
    """Delayed Q's ζ: 2m Σ [U(s, a) − V*(s)]₊ / ε₁."""
    excess = np.maximum(np.asarray(upper) - np.asarray(optimal_values)[:, None], 0.0)
    return 2 * whole("m", m) * float(excess.sum()) / positive("epsilon1", epsilon1)


def pac_mdp_steps_order(learning_complexity: float, epsilon: float, delta: float, gamma: float) -> float:
    """Steps that are not 4ε-optimal, for a greedy learner with optimism, accuracy and this ζ."""
    epsilon, delta = _accuracy(epsilon, delta)
    scale = max_value(gamma) * learning_complexity / (epsilon * (1 - gamma))
    return scale * math.log(1 / delta) * math.log(1 / (epsilon * (1 - gamma)))


def lower_bound_order(states: int, actions: int, epsilon: float, delta: float) -> float:
    """Steps that any learner must spend below ε-optimal on some task: SA/ε² · ln(S/δ)."""
    epsilon, delta = _accuracy(epsilon, delta)
    return states * actions / epsilon**2 * math.log(states / delta)


def _accuracy(epsilon: float, delta: float) -> tuple[float, float]:
    return positive("epsilon", epsilon), fraction("delta", delta)
