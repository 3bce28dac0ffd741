"""Ridge regression of Q on a basis, for every V at once. It is a solver, as ``batch.py`` defines one.

V is held as its values v at the inducing points, with mean c, and interpolated between them. The fit is

    Q(s, a) = prior(s) + ψ(s)ᵀ (ΨₐWΨₐᵀ + αI)⁻¹ ΨₐW (labels − prior),    prior(s) = r̄ + c + ρ (V(s) − c).

One step changes a value little, so V(s) is a far better prior than a constant: the ridge then smooths the small
differences between actions, and leaves V's own shape alone. ρ < 1 damps what the data do not support. All actions
use one basis, so that their errors cancel when they are compared.

Labels and prior are linear in (v − c, 1, c). So is the fit, and re-labelling all inputs and fitting them again is one
product with a matrix, whose size does not depend on their number. Where inputs are not states, the prior is the
labels' mean.
"""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats
from rekwire._core.native import vectorized
from rekwire.regressors.batch import Data, Targets
from rekwire.regressors.inducing.basis import NUGGET, Basis, Metric, Singles, inverse_factor

PERSISTENCE = 0.95  # ρ
FIRM_NUGGET = 1e-3
POINTS, POINTS_PER_ROOT_INPUT = 300, 8
MAX_GAIN_ENTRIES = 12_500_000  # layers × actions × points²
MAX_INPUTS = 16_384
RARE = 0.1  # New ground is rare below this share of the steps.
FLAT = 0.1  # Values are flat if they differ by less than this share of the largest reward.
CLOSER, CLOSEST = 0.85, 0.3  # A fruitless search multiplies the reach.


def states_of(data: Data) -> Any:
    """The points that a basis for ``data`` should cover."""
    return data.transitions.states if data.transitions else data.inputs


def metric_of(data: Data, relevance: Floats | None = None) -> Metric:
    """A metric for ``data`` that is free of its units."""
    if not (moves := data.transitions):
        return Metric.of(data.inputs, data.inputs[:0], relevance)
    return Metric.of(
        moves.states, (moves.shares @ moves.states - moves.states[moves.origins])[moves.going()], relevance
    )


def needs_firm_fit(data: Data) -> bool:
    """Whether to smooth more. Marginal likelihood asks for little on smooth labels, but errors compound over stages.

    Where going on pays and episodes end, V has cliffs, and an error that makes one look safe is dear. Random
    transitions call for a firm fit too. Elsewhere the danger is the opposite one, of smoothing a long slope flat.
    """
    moves = data.transitions
    cliffs = moves and 0 < len(going := moves.going()) < len(moves.rewards) and moves.rewards[going].mean() > 0
    return bool(cliffs or (data.problem is not None and not data.problem.facts.deterministic))


def basis_for(data: Data, metric: Any, size: int, kernel: Any) -> Basis:
    """A basis on the states of ``data``, for a kernel so smooth that its interpolation would ring at a cliff."""
    return Basis(states_of(data), metric, size, kernel, data.variant, FIRM_NUGGET if needs_firm_fit(data) else NUGGET)


def basis_size(data: Data, most: float = POINTS, least: int = 1) -> int:
    """How many inducing points the data support."""
    labels, problem = data.counts.sum(), data.problem
    wanted = min(POINTS_PER_ROOT_INPUT * math.sqrt(labels), labels // 2) if problem and not problem.recurs else most
    affordable = math.isqrt(MAX_GAIN_ENTRIES // ((problem.layers if problem else 1) * data.group_count))
    return int(max(min(max(wanted, least), most, affordable), 1))


def penalized_whitener(gram: Floats, ridge: float) -> Floats:
    """L⁻¹ for ``gram`` plus a ridge, which is at least what rounding in single precision could have taken away."""
    return inverse_factor(gram + max(ridge, 2e-7 * np.trace(gram)) * np.eye(len(gram)))


class InducingRidge:
    """The solver. Its weights are Q at the inducing points, as a level and offsets, with the labels' spread.

    Its width is that spread over the root of the evidence. A subclass says what the evidence is.
    """

    def __init__(self, data: Data, basis: Basis, ridge: float, least_spread: float = 0.0, slack: float = 0.0) -> None:
        self.data, self.basis, self.ridge, self.slack = data, basis, ridge, slack
        moves, self.at_points = data.transitions, basis.at_points
        self.least_spread = max(least_spread, data.problem.reward_size() / 100 if data.problem else 0.0)
        features = np.ascontiguousarray(basis.features(states_of(data)).T)
        self.mean_reward = float(np.average(moves.rewards, weights=data.counts)) if moves else 0.0
        self.explained, self.grams, gains = np.vecdot(features, features), [], []
        for group in range(data.group_count):
            own = np.flatnonzero(data.groups == group)
            here = features[moves.origins[own] if moves else own]
            weighted = here.T * data.counts[own].astype(np.float32)
            gram = (weighted @ here).astype(float)
            self.grams.append(gram)
            whitener = penalized_whitener(gram, ridge).astype(np.float32)
            if moves:
                shares = moves.shares[own]
                constants = moves.rewards[own] - self.mean_reward, shares.sum(axis=1) - 1
                weighted = weighted @ np.column_stack((shares @ features - PERSISTENCE * here, *constants)).astype("f4")
            else:
                weighted, own_columns = np.zeros((len(weighted), len(features)), np.float32), weighted
                weighted[:, own] = own_columns
            gains.append((whitener @ self.at_points).T @ (whitener @ weighted))
        self.gain = np.array(gains)  # [group, inducing point, what the labels are linear in]
        if moves:
            self.anchors = basis.points
            self.gain[..., :-2] = (self.gain[..., :-2] + PERSISTENCE * self.at_points.T) @ basis.whitener
        if data.problem:
            data.problem.ledger.settings |= {} if data.variant else {"ridge": ridge}

    def solve(self, targets: Targets) -> tuple[float, Floats, float]:
        offsets = np.empty(self.gain.shape[1::-1])
        if targets.values is None:
            level = np.average(targets.labels, weights=self.data.counts)
            offsets[:] = (self.gain @ (targets.labels - level)).T
            spread = targets.labels.std()
        else:
            level, spread = back_up(self.gain, targets.values, offsets)
        return level + self.mean_reward, offsets, max(spread, self.least_spread)

    def probe(self, inputs: Any) -> tuple[Any, Floats]:
        similarities = None if inputs is self.basis.points else self.basis.similarities(inputs, np.float64)
        evidence = self.evidence(inputs, similarities)
        interpolation = None if similarities is None else (self.basis.inverse @ similarities).T
        narrowing = 1 / np.sqrt(evidence + 1e-300)

        def answer(weights: tuple[float, Floats, float]) -> tuple[Floats, Floats]:
            level, offsets, spread = weights
            return level + (
                offsets if interpolation is None else interpolation @ offsets
            ), spread * narrowing + self.slack

        return answer, evidence

    def adapt(self, values: Floats, expected: Floats) -> dict[str, Any]:
        """While nothing has been found, search more finely: ``reach`` scales the distance that evidence carries."""
        data = self.data
        if not (data.problem and data.transitions):
            return {}
        facts = data.problem.facts
        flat = np.ptp(expected, axis=1).max() < FLAT * max(map(abs, (data.problem.seen or facts).reward_range))
        if not (flat and expected[0].max() < facts.caps()[1] - facts.spans()[0] / 10):
            return {"reach": 1.0}
        return {"reach": max(data.memory.get("reach", 1.0) * (CLOSER if data.unknown_share <= RARE else 1), CLOSEST)}

    def evidence(self, inputs: Any, similarities: Floats | None) -> Floats:
        """As ``[input, group]``. ``similarities`` are the basis's, or ``None`` for the inducing points themselves."""
        raise NotImplementedError


@vectorized
def back_up(gain: Singles, values: Floats, offsets: Floats) -> tuple[float, float]:
    """Write gain · (v − c, 1, c) as ``[inducing point, group]``. Returns c and the deviation of v."""
    mean, inputs = values.mean(), np.ones(gain.shape[2], np.float32)
    for index in range(len(values)):
        inputs[index] = values[index] - mean
    inputs[-1] = mean
    for group in range(gain.shape[0]):
        for point in range(gain.shape[1]):
            row, offset = gain[group, point], np.float32(0)
            for index in range(len(inputs)):
                offset += row[index] * inputs[index]
            offsets[point, group] = offset
    return mean, values.std()
