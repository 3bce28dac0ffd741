"""The kernel learner for a user who states the kernel, the noise and the norm bound."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats
from rekwire.agents.kernel.intervals import Intervals
from rekwire.agents.kernel.samples import Samples, encode
from rekwire.agents.learner import GREEDY, KNOWN, LOWER, OPTIMISTIC, UPPER, Learner
from rekwire.agents.setup import Setup
from rekwire.spaces import State

SWEEP_GROWTH = 0.1  # Sweep when the new samples are this share of the stored rows.
PATIENCE = 0.2  # While a sweep is pending, a step that teaches nothing counts as this much of a sample.
WIDEST = 4  # After a refutation, the width at a new place grows to at most this many times ε.
FINEST = 1e-3  # While a certificate is sought, samples are kept down to a width of this share of ε.


class SoundKernelLearner(Learner):
    """Answers λ where the sound half-width exceeds ε, and keeps those transitions."""

    _choice: Any = None
    _snapshot: Any = None

    def __init__(self, setup: Setup) -> None:
        given, facts, ledger = setup.regressor, setup.facts, setup.ledger
        self.setup, self.norm_bound, self.bounds_delta = setup, given.norm_bound, setup.delta
        self.layers: list[Samples] = []
        self.plan: Intervals | None = None
        self.view, self.kept, self.news = OPTIMISTIC, 0, 0.0
        ledger.epsilons = setup.epsilons()
        ledger.settings |= {
            "epsilon": float(ledger.epsilons[0]),
            "delta": setup.delta,
            "kernel": repr(given.kernel),
        }
        ledger.settings |= {
            "noise": given.noise,
            "norm_bound": given.norm_bound,
            "max_places": given.max_places,
        }
        if not facts.deterministic:
            ledger.claim("none", "with random transitions the kernel's width is a heuristic")
        elif given.noise < facts.reward_noise:
            ledger.claim("none", f"noise={given.noise} is hand-set below the task's reward_noise")
        else:
            slack = f", up to slack={given.slack}" * bool(given.slack)
            premise = f"every backup has a norm of at most {given.norm_bound:.3g} under {given.kernel}{slack}"
            ledger.claim("assumed", f"it holds if {premise}")

    def choose(self, stage: int, state: State) -> int:
        vector = encode(self.setup, state)
        self.layers = self.layers or [Samples(len(vector)) for _ in range(self.setup.layers)]
        # A sweep of separate stages serves no later step of this episode.
        timely = stage == 0 or self.setup.shared
        if self.plan is None or (timely and self.news > SWEEP_GROWTH * sum(layer.size for layer in self.layers)):
            self.plan = self._replan()
        probe = self.plan.probe(stage, vector[None])
        self._choice = vector, probe.widths[0], self.plan.unknown(stage, probe)[0]
        return int(np.lexsort((probe.widths[0], self.plan.action_values(self.view, stage, probe)[0]))[-1])

    def learn(self, stage: int, state: State, action: int, reward: float, successor: State, terminated: bool) -> bool:
        assert self.plan is not None
        vector, widths, unknown = self._choice
        samples = self.layers[stage % len(self.layers)]
        wanted = unknown[action] or (self.view == UPPER and widths[action] > FINEST * self.plan.epsilons[stage])
        if wanted and samples.size >= self.setup.regressor.max_places:
            message = f"the store reached max_places={samples.size:,}; answers stay sound, and new regions stay λ"
            self.setup.ledger.note("limit", message)
        elif wanted:
            following = vector if terminated else encode(self.setup, successor)
            samples.add(vector, action, reward, following, terminated)
            self.plan.append(stage, vector, action, reward, following, terminated)
            self.kept, self.news = self.kept + 1, self.news + 1
        elif self.news:
            self.news += PATIENCE
        return bool(unknown[action])

    def values(self, view: int, state: State, stages: range) -> Floats:
        vector = encode(self.setup, state)
        plan, table = self._bounds(self.layers or [Samples(len(vector))]), []
        for stage in stages:
            probe = plan.probe(stage, vector[None])
            values = plan.action_values(OPTIMISTIC if view == KNOWN else view, stage, probe)
            table.append(np.where(plan.unknown(stage, probe) & (view == KNOWN), np.nan, values)[0])
        return np.array(table)

    def prepare_bounds(self, delta: float) -> tuple[str, str]:
        self.bounds_delta = delta
        if self.layers and self.setup.audit and self._bounds(self.layers).least_norm > self.norm_bound:
            return "none", f"the labels behind the bounds refute norm_bound={self.norm_bound:.3g}"
        return self.setup.ledger.guarantee, self.setup.ledger.reason

    def steer(self, by_bounds: bool) -> None:
        if self.view != (view := UPPER if by_bounds else OPTIMISTIC):
            self.view, self.plan = view, None

    def _replan(self) -> Intervals:
        for samples in self.layers:
            samples.merge_repeats()
        self.news, self._snapshot = 0.0, None
        plan = Intervals(self.setup, self.layers, (self.view,), self.norm_bound, self.setup.delta)
        if self.setup.audit and plan.least_norm > self.norm_bound:
            self._widen(plan)
        return plan

    def _widen(self, plan: Intervals) -> None:
        """Stop claiming, and widen the norm bound, but only until a new place is well beyond ε.

        Past that the norm would chase the jumps that optimism puts in the labels, and nothing would be known.
        """
        ledger, enough = self.setup.ledger, WIDEST * plan.epsilons.max() / math.sqrt(plan.variance)
        widened = max(min(2 * plan.least_norm, enough), self.norm_bound)
        if widened > self.norm_bound or not ledger.refutations:
            ledger.refute(
                f"the labels need a norm of {plan.least_norm:.3g}, which refutes norm_bound={self.norm_bound:.3g}",
                f"goes on with {widened:.3g} as a heuristic",
            )
        self.norm_bound = plan.norm_bound = ledger.settings["norm_bound"] = float(widened)

    def _bounds(self, layers: list[Samples]) -> Intervals:
        """Every view, from all that is stored now."""
        moment = self.kept, self.bounds_delta
        if self._snapshot is None or self._snapshot[0] != moment:
            views = (OPTIMISTIC, GREEDY, UPPER, LOWER)
            self._snapshot = moment, Intervals(self.setup, layers, views, self.norm_bound, self.bounds_delta)
        return self._snapshot[1]
