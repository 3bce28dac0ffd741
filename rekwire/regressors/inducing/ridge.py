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
from numba.extending import register_jitable

from rekwire._core import blas
from rekwire._core.basics import Floats, Ints, Singles
from rekwire._core.native import vectorized
from rekwire.regressors.batch import Data, Targets
from rekwire.regressors.inducing.basis import NUGGET, Basis, Metric

ROUNDING = 2e-7  # What single precision may take from a gram matrix's eigenvalues, as a share of its trace.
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


def basis_size(data: Data, most: float = POINTS, least: int = 1, per_root: float = POINTS_PER_ROOT_INPUT) -> int:
    """How many inducing points the data support."""
    labels, problem = data.counts.sum(), data.problem
    wanted = min(per_root * math.sqrt(labels), labels // 2) if problem and not problem.recurs else most
    affordable = math.isqrt(MAX_GAIN_ENTRIES // ((problem.layers if problem else 1) * data.group_count))
    return int(max(min(max(wanted, least), most, affordable), 1))


def penalized_factor(gram: Singles, ridge: float) -> Floats:
    """L for ``gram`` plus a ridge, which is at least what rounding in single precision could have taken away."""
    return blas.cholesky(gram.astype(float), max(ridge, ROUNDING * np.trace(gram)))


class InducingRidge:
    """The solver. Its weights are Q at the inducing points, as a level and offsets, with the labels' spread.

    Its width is that spread over the root of the evidence. A subclass says what the evidence is.
    """

    def __init__(self, data: Data, basis: Basis, ridge: float, least_spread: float = 0.0, slack: float = 0.0) -> None:
        self.data, self.basis, self.ridge, self.slack = data, basis, ridge, slack
        moves, size = data.transitions, len(basis)
        self.least_spread = max(least_spread, data.problem.reward_size() / 100 if data.problem else 0.0)
        features = basis.features(states_of(data))
        self.mean_reward = float(np.average(moves.rewards, weights=data.counts)) if moves else 0.0
        self.explained, self.grams = np.vecdot(features, features), list[Singles]()
        # [group, inducing point, what the labels are linear in]
        self.gain = np.zeros((data.group_count, size, size + 2 if moves else len(features)), np.float32)
        for group, gain in enumerate(self.gain):
            own = np.flatnonzero(data.groups == group)
            if moves:
                inputs = moves.origins, moves.rewards - self.mean_reward, data.counts
                outcomes = moves.shares.indptr, moves.shares.indices, moves.shares.data
                here, labels = gather(features, own, *inputs, *outcomes, PERSISTENCE)
                basis.write_gain(self._weights(here, labels.T @ here), PERSISTENCE, gain)
            else:
                roots = np.sqrt(data.counts[own, None], dtype=np.float32)
                here = roots * features[own]
                gain[:, own] = basis.at_points @ self._weights(here, roots * here).T
        if moves:
            self.anchors = basis.points
        if data.problem:
            data.problem.ledger.settings |= {} if data.variant else {"ridge": ridge}

    def _weights(self, here: Singles, crosses: Singles) -> Singles:
        self.grams.append(here.T @ here)
        return blas.solve(crosses, penalized_factor(self.grams[-1], self.ridge).astype(np.float32))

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
        similarities = None if inputs is self.basis.points else self.basis.similarities(inputs)
        evidence = self.evidence(inputs, similarities)
        interpolation, narrowings = similarities, narrowing(evidence)
        if similarities is not None:
            self.basis.interpolate(similarities, interpolation := np.empty_like(similarities))

        def answer(weights: tuple[float, Floats, float]) -> tuple[Floats, Floats]:
            level, offsets, spread = weights
            centres = level + (offsets if interpolation is None else interpolation @ offsets)
            return centres, spread * narrowings + self.slack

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

    def evidence(self, inputs: Any, similarities: Singles | None) -> Floats:
        """As ``[input, group]``. ``similarities`` are the basis's, or ``None`` for the inducing points themselves."""
        raise NotImplementedError


@vectorized
def gather(
    features: Singles,
    inputs: Ints,
    origins: Ints,
    rewards: Floats,
    counts: Floats,
    starts: Ints,
    successors: Ints,
    shares: Singles,
    persistence: float,
) -> tuple[Singles, Singles]:
    """For these inputs, ψ and what their labels less the prior are linear in, times the roots of their counts.

    Input i leads to ``successors[starts[i]:starts[i + 1]]``, with those ``shares``, and otherwise ends.
    """
    here = np.empty((len(inputs), features.shape[1]), np.float32)
    labels = np.empty((len(inputs), features.shape[1] + 2), np.float32)
    for index, number in enumerate(inputs):
        origin, own, label = features[origins[number]], here[index], labels[index]
        root = np.float32(math.sqrt(counts[number]))
        kept, going = np.float32(persistence) * root, 0.0
        for entry in range(len(own)):
            own[entry], label[entry] = root * origin[entry], -kept * origin[entry]
        for outcome in range(starts[number], starts[number + 1]):
            successor, share = features[successors[outcome]], np.float32(shares[outcome]) * root
            going += shares[outcome]
            for entry in range(len(own)):
                label[entry] += share * successor[entry]
        label[-2], label[-1] = root * rewards[number], root * (going - 1)
    return here, labels


@register_jitable
def narrowing(evidence: Any) -> Any:
    """A width, as a share of the labels' spread."""
    return 1 / np.sqrt(evidence + 1e-300)


@vectorized
def back_up(gain: Singles, values: Floats, offsets: Floats) -> tuple[float, float]:
    """Write gain · (v − c, 1, c) as ``[inducing point, group]``. Returns c and the deviation of v."""
    size, inputs, mean, variance = len(values), np.empty(gain.shape[2], np.float32), 0.0, 0.0
    for index in range(size):
        mean += values[index] / size
    for index in range(size):
        inputs[index] = values[index] - mean
        variance += (values[index] - mean) * (values[index] - mean) / size
    inputs[-2], inputs[-1] = 1.0, mean
    for group in range(gain.shape[0]):
        for point in range(gain.shape[1]):
            row, offset = gain[group, point], np.float32(0)
            for index in range(len(inputs)):
                offset += row[index] * inputs[index]
            offsets[point, group] = offset
    return mean, math.sqrt(variance)
