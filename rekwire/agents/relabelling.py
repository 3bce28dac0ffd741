"""What REKWIRE does whatever its regressor.

It keeps transitions, labels each r + V(s′) with the next stage's optimistic values, and labels them again, from
the last stage back to the first, when later stages have learned more. A subclass supplies the regression:
``value``, ``sweep``, ``choose`` and ``learn``.
"""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, grown, require_memory
from rekwire._core.native import Part, jit
from rekwire.agents.learner import GREEDY, KNOWN, LOWER, OPTIMISTIC, UPPER
from rekwire.agents.premises import CHANGED, FINDINGS, FINE, NOISY, RANDOM, STAGED, Premises
from rekwire.agents.rows import ENDED, FIRST_ROW, Core
from rekwire.agents.setup import Setup
from rekwire.agents.store import Transitions
from rekwire.spaces import State

TOLL = 1e-12  # Each known step costs this share of the values' scale, so ties go to the nearest unknown.
SCATTER, MEAN, CEILING = range(3)


class Plan(Part):
    """State values for every stage, in one of the views."""

    kind: int  # the view
    values: Floats  # [stage, row]
    policy: Any  # [stage, row]: the greedy actions; only the GREEDY and LOWER views have them
    weights: Floats  # [stage, feature], for a regressor that has them
    summary: Floats  # for each stage, the labels' SCATTER about the fit, their MEAN, and the CEILING on new ones
    risk: float  # ln(1/δ)

    def __init__(self, view: int, unknown_values: Floats, rows: int, features: int, delta: float) -> None:
        stages = len(unknown_values)
        require_memory(stages * (rows + features), f"values for {stages - 1:,} stages", "shorten the horizon")
        self.kind, self.risk = view, -math.log(delta)
        self.copies: Any = None  # for a regressor that is rebuilt
        self.values = np.repeat(unknown_values[:, None], rows, axis=1)
        self.values[:, ENDED] = 0.0
        self.policy = np.zeros((stages, rows if view in (GREEDY, LOWER) else 0), np.int32)
        self.weights, self.summary = np.zeros((stages, features)), np.tile([0.0, 0.0, math.inf], (stages, 1))


class Relabelling(Core):
    """The store, its audit, the plan being followed, and the views."""

    store: Transitions
    premises: Premises
    plan: Plan
    guide: Any  # [stage, row]: actions that take over while a certificate is sought
    caps: Floats
    floors: Floats
    epsilons: Floats
    toll: float
    unit: float  # the size of a reward
    worst_reward: float
    best_reward: float
    horizon: int
    actions: int
    graded: bool
    audited: bool
    steps: int
    spent: float  # the work done on planning, in backups

    def __init__(self, setup: Setup, dimension: int = 0) -> None:
        self.setup, self.dimension, self.bounds_delta = setup, dimension, setup.delta
        self.horizon, self.actions = setup.facts.horizon, setup.space.actions
        self.graded, self.audited = setup.graded, setup.audit
        self.caps, self.floors, self.epsilons = setup.facts.caps(), setup.facts.floors(), setup.epsilons()
        self.toll = TOLL * setup.sizes().max()
        self.guide = np.zeros((0, 0), np.int32)
        self.worst_reward, self.best_reward = setup.facts.reward_range
        self.unit = max(setup.facts.reward_size(), setup.facts.reward_noise)
        setup.ledger.epsilons = self.epsilons
        self.forget(FIRST_ROW)

    def configure(self) -> None:
        """Derive the regressor's settings from the facts as they now stand, and state the guarantee."""
        raise NotImplementedError

    def forget(self, rows: int) -> None:
        """Start again with no data."""
        setup = self.setup
        self.store = Transitions(setup.layers, self.actions, rows)
        self.premises = Premises(self.store, setup.facts, setup.delta, setup.ledger.refutations)
        self.plan = Plan(OPTIMISTIC, self.caps, rows, self.dimension, setup.delta)
        self.configure()

    def admit(self, row: int, state: State) -> None:
        self.store.admit(row)
        if row >= self.plan.values.shape[1]:
            self.plan.values = grown(self.plan.values, row + 1, self.caps[:, None], axis=1)

    def note_full(self) -> None:
        self.setup.ledger.note("limit", "the store of transitions is full, so new ones are no longer learned from")

    def holds(self, row: int) -> bool:
        return bool(self.store.held[row])

    @jit
    def clip(self, stage: int, value: float) -> float:
        floor, cap = self.floors[stage], self.caps[stage]
        return floor if value < floor else cap if value > cap else value

    @jit
    def has_credit(self, work_per_step: int) -> bool:
        """Whether planning has so far spent less than its allowance. The clock plays no part."""
        return self.spent <= work_per_step * (self.steps + 10 * self.horizon)

    @jit
    def best(self, plan: Plan, stage: int, row: int) -> tuple[int, float]:
        """The action that ``plan`` takes, with its value."""
        if plan.kind == LOWER:
            return plan.policy[stage, row], self.value(plan, stage, row, plan.policy[stage, row])
        choice, most = 0, -math.inf
        for action in range(self.actions):
            value = self.value(plan, stage, row, action)
            if value > most:
                choice, most = action, value
        return choice, most

    @jit
    def settle(self, plan: Plan, stage: int, row: int) -> float:
        """Set a state's value from those of the next stage."""
        action, value = self.best(plan, stage, row)
        if plan.kind == GREEDY:
            plan.policy[stage, row] = action
        plan.values[stage, row] = value
        return value

    @jit
    def guided(self, stage: int, row: int) -> bool:
        return row < self.guide.shape[1]

    @jit
    def keep(self, stage: int, row: int, action: int, reward: float, successor: int) -> bool:
        """Audit a transition and store it. Returns whether it is still there, and was not forgotten with the rest."""
        pair = self.store.pair(stage, row, action)
        if self.audited and pair and self.premises.contradicts(pair, reward, successor):
            self.recover(RANDOM, pair)
        outcome = self.store.record(stage, row, action, reward, successor, 1.0)
        if self.audited:
            pair = self.store.pair(stage, row, action)
            finding = self.premises.check(stage, pair, outcome, reward)
            if finding != FINE and self.recover(finding, pair):
                return False
        return True

    def recover(self, finding: int, pair: int) -> bool:
        """Stop claiming what was refuted, and learn on without it. Returns whether it forgot its data."""
        setup, store = self.setup, self.store
        if finding == RANDOM:
            setup.weaken(deterministic=False)
            recovery = "widened every interval to allow for chance"
        elif finding == NOISY:
            variance = store.reward_squares[pair] / store.count[pair] - (store.reward[pair] / store.count[pair]) ** 2
            setup.weaken(reward_noise=2 * math.sqrt(variance))
            recovery = f"raised reward_noise to {setup.facts.reward_noise:.3g}"
        else:
            setup.shared &= finding != STAGED
            recovery = "forgot all transitions" + ", and learns each stage apart" * (finding == STAGED)
        setup.ledger.refute(FINDINGS[finding], recovery)
        if finding in (CHANGED, STAGED):
            self.forget(store.rows)
            return True
        self.premises.expect(setup.facts)
        self.configure()
        return False

    _snapshots: tuple[Any, dict[int, Plan]] = (None, {})

    def snapshot(self, view: int) -> Plan:
        """A plan of its own for ``view``, from all that is stored now."""
        if self._snapshots[0] != (moment := (self.steps, self.store.rows, self.bounds_delta)):
            self._snapshots = moment, {}
        plans = self._snapshots[1]
        if view not in plans:
            delta = self.bounds_delta if view in (UPPER, LOWER) else self.setup.delta
            unknown = self.floors if view in (GREEDY, LOWER) else self.caps
            plan = Plan(view, unknown, self.store.rows, self.dimension, delta)
            if view == LOWER:
                plan.policy = self.snapshot(GREEDY).policy
            self.sweep(plan)
            plans[view] = plan
        return plans[view]

    def values(self, view: int, row: int, stages: range) -> Floats:
        table = np.empty((len(stages), self.actions))
        self.fill(self.snapshot(OPTIMISTIC if view == KNOWN else view), view == KNOWN, row, stages.start, table)
        return table

    @jit
    def fill(self, plan: Plan, claims: bool, row: int, first: int, table: Floats) -> None:
        for index in range(len(table)):
            for action in range(self.actions):
                if claims:
                    table[index, action] = self.answer(plan, first + index, row, action)
                else:
                    table[index, action] = self.value(plan, first + index, row, action)

    def prepare_bounds(self, delta: float) -> tuple[str, str]:
        self.bounds_delta = delta
        return self.setup.ledger.guarantee, self.setup.ledger.reason

    def steer(self, by_bounds: bool) -> None:
        by_bounds &= self.setup.space.size is not None
        self.guide = np.zeros((self.horizon, self.store.rows if by_bounds else 0), np.int32)
        if by_bounds:
            self.write_guide(self.snapshot(UPPER))

    @jit
    def write_guide(self, plan: Plan) -> None:
        for stage in range(self.horizon):
            for row in range(FIRST_ROW, self.store.rows):
                self.guide[stage, row] = self.best(plan, stage, row)[0]

    def value(self, plan: Plan, stage: int, row: int, action: int) -> float:
        """An action's value in the plan's view."""
        raise NotImplementedError

    def answer(self, plan: Plan, stage: int, row: int, action: int) -> float:
        """The regressor's answer for the backup of the plan's next stage, or NaN for λ."""
        raise NotImplementedError

    def sweep(self, plan: Plan) -> None:
        """Label every transition again, and refit, from the last stage back to the first."""
        raise NotImplementedError
