"""Confidence intervals on every stage's backup, from exact kernel ridge regression.

If a backup r + V(s′) has norm at most B in the kernel's Hilbert space, transitions are deterministic, and the
noise on rewards is σ-sub-Gaussian, then with the posterior deviation s(x) under the ridge α,

    half-width(x) = (B + σ sqrt((ln det(I + K/α) + 2 ln(1/δ)) / α)) · s(x).

This is the self-normalized bound (Abbasi-Yadkori, Pál and Szepesvári, 2011). Its random event concerns the noise
alone, so it holds for every V at once, those fitted on the same samples included. A ``slack`` b on n samples adds
b (1 + sqrt(n/α) s(x)).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rekwire._core.basics import Floats, Ints, Saved
from rekwire.agents.kernel.posterior import Posterior
from rekwire.agents.kernel.samples import Samples, chosen_features
from rekwire.agents.learner import GREEDY, LOWER, UPPER
from rekwire.agents.relabelling import TOLL
from rekwire.agents.setup import Setup
from rekwire.regressors.confidence import gaussian_width

LEAST_RIDGE = 1e-10  # as a share of the kernel's variance


class Probe(NamedTuple):
    """What the fits of one layer need to know of some states."""

    features: list[Floats]  # for each action, [state, sample]
    widths: Floats  # [state, action]
    novelty: Floats  # [state, action]: the posterior variance as a share of the prior's


class Intervals(Saved):
    """One posterior for each layer and action, or for each layer where there are features, and their labels.

    Attributes:
        labels: For each view, layer and posterior, the whitened labels as ``[stage in the layer, sample]``.
        least_norm: The least B that could have given the labels.
    """

    def __init__(
        self, setup: Setup, layers: list[Samples], views: tuple[int, ...], norm_bound: float, delta: float
    ) -> None:
        given, facts = setup.regressor, setup.facts
        self.setup, self.norm_bound, self.least_norm = setup, norm_bound, 0.0
        self.floors, self.caps, self.epsilons = facts.floors(), facts.caps(), setup.epsilons()
        self.toll = TOLL * max(abs(self.caps).max(), abs(self.floors).max())
        self.groups, self.span = 1 if setup.features else setup.space.actions, facts.horizon // len(layers)
        self.risk = math.log(self.groups * len(layers) / delta)
        self.totals = [float(samples.counts.sum()) for samples in layers]
        inputs = [self._inputs(samples.states, samples.actions) for samples in layers]
        points = np.concatenate(inputs)
        self.variance = (float(given.kernel.diag(points).max()) if len(points) else 0.0) or 1.0
        ridge = given.ridge or (max(given.noise, given.slack) / given.norm_bound) ** 2
        self.ridge = max(ridge, LEAST_RIDGE * self.variance)
        self.posteriors = [
            [Posterior(given.kernel, points[rows], samples.counts[rows], self.ridge) for rows in self._rows(samples)]
            for samples, points in zip(layers, inputs, strict=True)
        ]
        self.views = list(views)
        self.labels = [[[np.zeros((self.span, fit.size)) for fit in fits] for fits in self.posteriors] for _ in views]
        for layer in reversed(range(len(layers))):
            self._sweep(layer, layers[layer])

    def probe(self, stage: int, states: Floats) -> Probe:
        given, layer, columns = self.setup.regressor, stage // self.span, []
        for action in range(self.setup.space.actions):
            fit = self.posteriors[layer][action % self.groups]
            features, variances, priors = fit.project(self._inputs(states, np.full(len(states), action)))
            error = given.noise * math.sqrt(max(fit.log_det, 0.0) + 2 * self.risk)
            error += given.slack * math.sqrt(self.totals[layer])
            widths = (self.norm_bound + error / math.sqrt(self.ridge)) * np.sqrt(variances) + given.slack
            columns.append((features, widths, variances / (priors + 1e-300)))
        features, widths, novelty = zip(*columns, strict=True)
        return Probe(list(features), np.column_stack(widths), np.column_stack(novelty))

    def unknown(self, stage: int, probe: Probe) -> NDArray[np.bool_]:
        """Where the answer is λ, as ``[state, action]``."""
        return (probe.widths > self.epsilons[stage]) & (self.caps[stage] > self.floors[stage])

    def action_values(self, view: int, stage: int, probe: Probe) -> Floats:
        """As ``[state, action]``."""
        (layer, index), floor, cap = divmod(stage, self.span), self.floors[stage], self.caps[stage]
        labels = self.labels[self.views.index(view)][layer]
        centres = np.column_stack([psi @ labels[a % self.groups][index] for a, psi in enumerate(probe.features)])
        if view in (UPPER, LOWER):
            return (centres + probe.widths if view == UPPER else centres - probe.widths).clip(floor, cap)
        if view == GREEDY:
            return floor + (1 - probe.novelty) * (centres.clip(floor, cap) - floor)
        hopes = (centres + probe.widths).clip(floor, cap) if self.setup.graded else cap
        return np.where(self.unknown(stage, probe), hopes, centres.clip(floor, cap) - self.toll)

    def append(self, stage: int, state: Floats, action: int, reward: float, successor: Floats, ended: bool) -> None:
        """Fit one more sample at once, labelled by the values as they stand. Only the first view is kept up."""
        layer, group, view = stage // self.span, action % self.groups, self.views[0]
        labels, stages = np.full(self.span, reward), self._backed_up(layer)
        if stages and not ended:
            probe = self.probe(stages[0] + 1, successor[None])
            labels[: len(stages)] += [self._state_values(view, each + 1, probe)[0] for each in stages]
        point, held = self._inputs(state[None], np.array([action]))[0], self.labels[0][layer]
        held[group] = self.posteriors[layer][group].append(point, held[group], labels)
        self.totals[layer] += 1

    def _sweep(self, layer: int, samples: Samples) -> None:
        """Label a layer's samples, from its last stage to its first."""
        stages, groups, alive = self._backed_up(layer), self._rows(samples), ~samples.ended
        probe = self.probe(stages[0] + 1, samples.successors[alive]) if stages else None
        allowances = [self._allowance(samples.counts[rows]) for rows in groups]
        for index in reversed(range(self.span)):
            for view, held in zip(self.views, self.labels, strict=True):
                labels = samples.rewards.copy()
                if probe and index < len(stages):
                    labels[alive] += self._state_values(view, stages[index] + 1, probe)
                for group, rows in enumerate(groups):
                    whitened = held[layer][group][index] = self.posteriors[layer][group].whiten(labels[rows])
                    # ‖L⁻¹y‖² is the least of ‖f‖² + Σ n (y − f)²/α over all f, the true backup among them.
                    excess = float(whitened @ whitened) - allowances[group]
                    self.least_norm = max(self.least_norm, math.sqrt(max(excess, 0.0)))

    def _allowance(self, counts: Floats) -> float:
        """The most that noise, slack and single-precision rewards can add to ‖L⁻¹y‖²."""
        given, risk = self.setup.regressor, self.risk + 2 * math.log(len(counts) + 1)
        errors = np.array([gaussian_width(given.noise, count, risk) for count in counts])
        return float(counts @ (errors + given.slack + 1e5 * self.toll) ** 2) / self.ridge

    def _state_values(self, view: int, stage: int, probe: Probe) -> Floats:
        values = self.action_values(view, stage, probe)
        if view != LOWER:
            return values.max(1)
        # Rounding could tip a tie in the policy either way, so the bound covers both.
        greedy = self.action_values(GREEDY, stage, probe)
        return np.where(greedy >= greedy.max(1, keepdims=True) - 1e3 * self.toll, values, np.inf).min(1)

    def _backed_up(self, layer: int) -> range:
        """The layer's stages that have a next one."""
        return range(layer * self.span, min((layer + 1) * self.span, len(self.epsilons) - 1))

    def _rows(self, samples: Samples) -> list[Ints]:
        return [np.flatnonzero(samples.actions % self.groups == group) for group in range(self.groups)]

    def _inputs(self, states: Floats, actions: Ints) -> Floats:
        return chosen_features(states, actions, self.setup.space.actions) if self.setup.features else states
