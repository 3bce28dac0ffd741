"""The kernel learner that needs no settings.

It works on three time scales. Each step adds to the counts that decide λ. When that has used up much of some
place's novelty, a *sweep* labels the samples again. When the steps have grown by a fixed share, a *fit* chooses
metric, places, length scale and noise afresh. All three are timed by counts, never by the clock.
"""

from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from rekwire._core.basics import Floats, require_memory
from rekwire.agents.kernel.charts import Chart
from rekwire.agents.kernel.layer import PLACES, Layer, place_limit
from rekwire.agents.kernel.plan import Plan
from rekwire.agents.kernel.promises import Promises
from rekwire.agents.kernel.regression import Regression
from rekwire.agents.kernel.samples import encode
from rekwire.agents.learner import GREEDY, KNOWN, OPTIMISTIC, Learner
from rekwire.agents.setup import Setup
from rekwire.spaces import State

GREEDY_FITS = 3
FIT_GROWTH = 1.12
FIT_INTERVAL, SWEEP_INTERVAL = 50, 20  # the fewest steps between two
STALE = 0.2  # Sweep when some place has lost this share of the greatest novelty.
REFINEMENT, MAX_REFINEMENT = 1.5, 1.5**8  # A broken promise multiplies the places and the count needed.
RARE = 0.1  # λ is rare below this share of the steps.
FLAT = 0.1  # Values are flat if they differ by less than this share of the largest reward.
CLOSER, CLOSEST = 0.85, 0.3  # A fruitless search multiplies the reach.


@cache
def _blas() -> ThreadpoolController:
    """Fits run on one thread: they are too small to gain from more, and results then never depend on the count."""
    return ThreadpoolController()


class KernelLearner(Learner):
    """Optimistic kernel regression of Q, which adapts every setting that the regressor leaves unset."""

    _random: Any
    _choice: Any = None
    _greedy: Any = None

    def __init__(self, setup: Setup) -> None:
        self.setup, self.actions, self.horizon = setup, setup.space.actions, setup.facts.horizon
        self.floors, self.caps, self.epsilons = setup.facts.floors(), setup.facts.caps(), setup.epsilons()
        entries = self.horizon * (self.actions + 2) * place_limit(setup)
        require_memory(entries, f"kernel values for {self.horizon:,} stages", "shorten the horizon")
        self.layers: list[Layer] = []
        self.plan: Plan | None = None
        self.hopes = np.zeros(0)  # each place's greatest novelty at the last sweep
        self.promises = Promises(float(self.epsilons[0]), float(self.caps[0] - self.floors[0]))
        self.refinement = self.reach_share = 1.0
        self.steps = self.fitted_at = self.checked_at = self.unknowns = 0  # λ since the last fit
        self.reopened = False
        setup.ledger.epsilons = self.epsilons
        setup.ledger.settings |= {"epsilon": float(self.epsilons[0]), "max_places": place_limit(setup)}
        setup.ledger.claim(
            "none",
            "λ comes from a heuristic count in a metric adapted to the data; "
            "a sound width needs Kernel(kernel=, noise=, norm_bound=) and deterministic transitions",
        )

    def begin(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def choose(self, stage: int, state: State) -> int:
        self._replan()
        vector = encode(self.setup, state)
        optimistic, novelty, estimates = self._appraise(stage, vector)
        if stage == 0 and self.plan:
            self.promises.open(self.plan.expectation(vector), float(optimistic.max()))
        self._choice = vector, novelty
        # Ties go to the more novel action; then to the better estimate, or by lot where there is none.
        last_resort = np.where(novelty < 1, estimates, self._random.random(self.actions))
        return int(np.lexsort((last_resort, novelty, optimistic))[-1])

    def learn(self, stage: int, state: State, action: int, reward: float, successor: State, terminated: bool) -> bool:
        (vector, novelty), setup = self._choice, self.setup
        unknown = bool(novelty[action] > 0)
        if unknown or setup.graded:
            following = vector if terminated else encode(setup, successor)
            self.layers = self.layers or [Layer(setup, len(vector), float(e)) for e in self.epsilons[: setup.layers]]
            self.layers[stage % len(self.layers)].add(vector, action, reward, following, terminated)
        self.steps, self.unknowns = self.steps + 1, self.unknowns + unknown
        self.promises.record(reward, unknown)
        if setup.audit and (terminated or stage == self.horizon - 1) and (shortfall := self.promises.close()):
            self._reopen(shortfall)
        return unknown

    def values(self, view: int, state: State, stages: range) -> Floats:
        vector = encode(self.setup, state)
        if view == GREEDY:
            if not self.layers:
                return np.zeros((len(stages), self.actions))
            return np.mean(
                [[plan.estimates(stage, vector) for stage in stages] for plan in self._greedy_plans()], axis=0
            )
        if view not in (OPTIMISTIC, KNOWN):
            self.prepare_bounds(self.setup.delta)  # It refuses, and says what has bounds.
        optimistic, novelty, _ = np.stack([self._appraise(stage, vector) for stage in stages], axis=1)
        return np.where((novelty > 0) & (view == KNOWN), np.nan, optimistic)

    def _appraise(self, stage: int, vector: Floats) -> tuple[Floats, Floats, Floats]:
        """Each action's optimistic value, its novelty, and its fitted value."""
        cap = self.caps[stage]
        if self.plan is None:
            return np.full(self.actions, cap), np.ones(self.actions), np.zeros(self.actions)
        estimates, novelty = self.plan.estimates(stage, vector), self.layers[stage % len(self.layers)].novelty(vector)
        return cap - (1 - novelty) * (cap - estimates.clip(self.floors[stage], cap)), novelty, estimates

    def _replan(self) -> None:
        layers = len(self.layers)
        due = max(FIT_GROWTH * self.fitted_at, self.fitted_at + max(FIT_INTERVAL, layers))
        # Much λ means new ground, which has no places yet.
        if self.steps >= due or self.reopened or self.unknowns > PLACES * self.refinement * layers:
            with _blas().limit(limits=1):
                self._fit()
        elif self.plan and self.steps >= self.checked_at + max(SWEEP_INTERVAL, layers):
            self.checked_at = self.steps
            if (self.hopes - self._hopes()).max() > STALE * self.hopes.max():
                self._sweep(self.plan)

    def _hopes(self) -> Floats:
        return np.concatenate([layer.novelty().max(0) for layer in self.layers])

    def _sweep(self, plan: Plan) -> None:
        self.plan, self.hopes = plan.sweep([layer.novelty() for layer in self.layers]), self._hopes()

    def _regress(self, start: float = 0.0) -> tuple[list[Chart], list[Regression], Plan]:
        """Fit all the samples with the settings as they stand. It changes nothing."""
        charts = [layer.chart(self.refinement, start) for layer in self.layers]
        bases = [chart.basis for chart in charts]
        regressions = [
            Regression(layer.samples, chart, following, layer.ridge)
            for layer, chart, following in zip(self.layers, charts, bases[1:] + bases[-1:], strict=True)
        ]
        return charts, regressions, Plan(bases, [each.backup for each in regressions], self.floors, self.caps)

    def _fit(self) -> None:
        charts, regressions, plan = self._regress()
        # Optimism makes peaks that would pass for noise, so noise and progress are judged without it.
        self._keep_searching(plan.sweep())
        for index, layer in enumerate(self.layers):
            layer.adapt_noise(regressions[index], plan.following(index))
            layer.recount(charts[index], self.steps / len(self.layers), self.refinement, self.reach_share)
        self._sweep(plan)
        for layer, basis, values in zip(self.layers, plan.bases, plan.values, strict=True):
            layer.adapt_metric(basis, values)
        self.fitted_at, self.checked_at, self.unknowns, self.reopened = self.steps, self.steps, 0, False
        self._report(max(map(len, plan.bases)))

    def _greedy_plans(self) -> list[Plan]:
        """Cautious plans from all that is stored now, made only when asked for.

        Each has places of its own. One fit can have a false peak that holds the policy still; their mean rarely does.
        """
        if self._greedy is None or self._greedy[0] != self.steps:
            with _blas().limit(limits=1):
                plans = [self._regress(fit / GREEDY_FITS)[2].sweep(cautious=True) for fit in range(GREEDY_FITS)]
            self._greedy = self.steps, plans
        return self._greedy[1]

    def _keep_searching(self, plan: Plan) -> None:
        """Shorten the reach whenever λ grows rare with nothing found, and restore it once something is."""
        spread = max(np.ptp(values, axis=1).max() for values in plan.values)
        flat = spread < FLAT * max(map(abs, self.setup.facts.reward_range))
        if not (flat and plan.values[0][0].max() < self.caps[0] - self.epsilons[0]):
            self.reach_share = 1.0
        elif self.unknowns <= RARE * (self.steps - self.fitted_at):
            self.reach_share = max(CLOSER * self.reach_share, CLOSEST)
            self.setup.ledger.note("note", "λ grew rare with no state better than another; searched more finely")

    def _reopen(self, shortfall: float) -> None:
        self.refinement, self.reopened = min(REFINEMENT * self.refinement, MAX_REFINEMENT), True
        self.setup.ledger.refute(
            f"episodes without λ earned {shortfall:.3g} less than their values promised",
            "made the basis finer and asked for more samples, which reopens exploration",
        )

    def _report(self, places: int) -> None:
        ledger, first = self.setup.ledger, self.layers[0]
        ledger.settings |= {"places": places, "ridge": first.ridge, "noise": first.noise}
        ledger.settings["max_samples"] = first.max_samples
        if places == place_limit(self.setup):
            ledger.note("limit", f"the dictionary reached {places} places, so values are resolved no more finely")
