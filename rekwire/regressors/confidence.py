"""Confidence bounds that hold at all times at once. ``docs/theory.md`` derives them.

Throughout, ``risk`` is ln(1/δ), so that splitting δ over n things adds ln n.
"""

import math

import numpy as np

from rekwire._core.basics import fraction, positive
from rekwire._core.native import jit


def hoeffding_samples(epsilon: float, delta: float, span: float = 1.0) -> int:
    """Labels needed for a mean within ``epsilon``, with probability ``1 - delta``.

    Holds for independent labels in an interval of length ``span``.
    """
    return math.ceil(span**2 * math.log(2 / delta) / (2 * epsilon**2))


def backup_samples(
    states: float, pairs: float, epsilon: float, delta: float, reward_noise: float, successor_span: float
) -> int:
    """Samples after which the mean of r + V(s′) is within ε, for every pair and every V at once.

    Rewards are ``reward_noise``-sub-Gaussian, and V ranges over ``successor_span``, which is 0 if successors are
    certain. Half of δ goes to Hoeffding's bound on rewards, and half to the L1 bound on successors.
    """
    epsilon, delta = positive("epsilon", epsilon), fraction("delta", delta)
    reward = reward_noise * math.sqrt(2 * math.log(4 * pairs / delta))
    onward = successor_span * math.sqrt(((states + 1) * math.log(2) + math.log(2 * pairs / delta)) / 2)
    return max(math.ceil(((reward + onward) / epsilon) ** 2), 1)


@jit
def gaussian_width(noise: float, count: float, risk: float) -> float:
    """Half-width for the mean of ``count`` labels with ``noise``-sub-Gaussian errors (a normal mixture)."""
    return noise * math.sqrt((count + 1) * (2 * risk + math.log(count + 1))) / count


@jit
def coin_radius(mean: float, count: float, risk: float) -> float:
    """A bound on KL(``mean`` ‖ true mean) for labels in [0, 1], from the Beta(½, ½) mixture."""
    heads, tails = mean * count, (1 - mean) * count
    mixture = math.lgamma(heads + 0.5) + math.lgamma(tails + 0.5) - math.lgamma(count + 1) - math.log(math.pi)
    best = (heads * math.log(mean) if heads > 0 else 0.0) + (tails * math.log1p(-mean) if tails > 0 else 0.0)
    return (risk + best - mixture) / count


@jit
def coin_upper(mean: float, radius: float) -> float:
    """The largest p with KL(``mean`` ‖ p) ≤ ``radius``, rounded up."""
    p = mean + kl_reach(mean * (1 - mean), 1 - mean, 1 - mean, 1.0, radius)
    p = min(p, 1 - 1e-15)
    # The divergence is convex in p, so Newton's steps from above stay above the root.
    for _ in range(20):
        if p <= mean:
            return 1.0
        heads = mean * math.log(mean / p) if mean > 0 else 0.0
        excess = heads + (1 - mean) * math.log((1 - mean) / (1 - p)) - radius
        if excess <= 1e-7 * radius:
            break
        p -= excess * p * (1 - p) / (p - mean)
    return p + 1e-15


@jit
def kl_reach(variance: float, seen: float, room: float, span: float, radius: float) -> float:
    """How far a mean can rise over all p with KL(p̂ ‖ p) ≤ ``radius``.

    Under p̂ the values have this ``variance``, and reach ``seen`` above their mean. Under p they may reach ``room``
    above it, in a range of length ``span``. The three bounds are the dual problem's, Pinsker's and the range's.
    """
    step = max(math.sqrt(variance / (2 * radius)), room - seen)
    dual = (seen + step) * radius + (variance / (2 * step) if variance > 0 else 0.0)
    return min(dual, span * math.sqrt(radius / 2), room)


@jit
def sure_count(noise: float, epsilon: float, risk: float) -> float:
    """Labels after which a mean is surely known. For labels in a range R, that is R² ln(4/δ) / (2ε²)."""
    if noise == 0:
        return 1.0
    return max(np.ceil(2 * noise**2 * (risk + math.log(4)) / epsilon**2), 1.0) if epsilon > 0 else math.inf


@jit
def mean_interval(
    count: float, mean: float, low: float, high: float, noise: float, epsilon: float, risk: float
) -> tuple[float, float]:
    """Bounds on the mean of independent labels, which lie from ``low`` to ``high`` if that range is finite.

    Half of δ goes to a mixture, which stops soon unless the labels are like a fair coin. The other half goes to
    Hoeffding's bound from ``sure_count`` on, which gives the budget.
    """
    if 0 < high - low < math.inf:
        share = min(max((mean - low) / (high - low), 0.0), 1.0)
        radius = coin_radius(share, count, risk + math.log(2))
        lower, upper = (
            high - (high - low) * coin_upper(1 - share, radius),
            low + (high - low) * coin_upper(share, radius),
        )
    else:
        width = gaussian_width(noise, count, risk + math.log(2))
        lower, upper = mean - width, mean + width
    reach = epsilon * (1 + sure_count(noise, epsilon, risk) / count) / 2 * (1 - 1e-12) if epsilon > 0 else math.inf
    return max(lower, mean - reach), min(upper, mean + reach)


@jit
def ellipsoid_radius(
    noise: float, norm_bound: float, ridge: float, log_det: float, risk: float, for_all: bool = False
) -> float:
    """β, such that ‖θ̂ − θ‖ ≤ β in the norm of V, where ``log_det`` is ln det(V / ridge).

    For one fixed θ it is the martingale-mixture radius of Flynn, Reeb, Kandemir and Peters (2023). The radius of
    Abbasi-Yadkori, Pál and Szepesvári (2011) holds ``for_all`` at once, as its random event concerns the noise alone.
    """
    scatter, shrinkage = noise**2 * (log_det + 2 * risk), ridge * norm_bound**2
    return math.sqrt(scatter) + math.sqrt(shrinkage) if for_all else math.sqrt(scatter + shrinkage)


@jit
def ellipsoid_budget(
    epsilon: float,
    noise: float,
    norm_bound: float,
    ridge: float,
    risk: float,
    dimension: int,
    input_bound: float,
    slack: float,
    free_labels: float,
    for_all: bool = False,
) -> float:
    """The most λ of a ridge regressor, by the elliptical potential lemma; infinite if the slack leaves no bound.

    Each λ adds at least ln(1 + ε²/β²) to ln det(V / ridge), which n inputs can raise only to d ln(1 + n L²/(d ridge)).
    Labels that followed no λ can widen β too, hence ``free_labels``.
    """
    possible, impossible = 0.0, math.inf
    rate = input_bound**2 / (dimension * ridge)
    while epsilon > slack and impossible - possible > max(1.0, 1e-9 * possible) and possible < 1e30:
        count = 2 * possible + 1 if impossible == math.inf else (possible + impossible) // 2
        labels = count + free_labels
        beta = ellipsoid_radius(noise, norm_bound, ridge, dimension * math.log1p(labels * rate), risk, for_all)
        gain = math.log1p(((epsilon - slack) / (beta + slack * math.sqrt(labels))) ** 2)
        if count * gain > dimension * math.log1p(count * rate):
            impossible = count
        else:
            possible = count
    return impossible - 1
