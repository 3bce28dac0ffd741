"""LSVI-UCB (Jin, Yang, Wang and Jordan, 2020) and RLSVI (Osband, Van Roy and Wen, 2016).

Before each episode, both fit every stage by ridge regression on that stage's own transitions, from the last back:

    Λ = Σ φφᵀ + ridge · I,      w = Λ⁻¹ Σ φ (r + max Q(s′, ·)),      with the next stage's Q.

LSVI-UCB takes Q = min(w·φ + β √(φᵀΛ⁻¹φ), H r_max). RLSVI draws w̃ from N(w, σ²Λ⁻¹), and takes Q = w̃·φ.
"""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, grown, positive
from rekwire._core.fields import Fields, views
from rekwire._core.learner import GREEDY, KNOWN, Learner
from rekwire._core.ledger import Ledger
from rekwire._core.masks import ACTING, BACKUPS, Masks
from rekwire._core.native import Part, jit
from rekwire._core.random import Random
from rekwire._core.rows import ENDED, FIRST_ROW, Core, over_rows
from rekwire._core.store import Transitions
from rekwire._core.vectors import dot
from rekwire.agents.agent import Agent, Binding
from rekwire.features import as_features
from rekwire.features.maps import plain_features
from rekwire.regressors.design import Design
from rekwire.regressors.linear.factor import Factor
from rekwire.spaces import State

MAX_ARRIVALS = 10_000_000  # stages × states × features


class LeastSquaresAgent(Agent):
    """What the two share. ``act`` is greedy in the same regressions, made with no bonus and no noise.

    They claim to know nothing, and log as λ each step whose input had less than one label's evidence at its stage.
    """

    def __init__(self, features: Any) -> None:
        if features is not None:
            as_features(features)
        self.features = features

    def over(self, task: Binding, ledger: Ledger, ridge: float, beta: float, noise: float, cap: float) -> Learner:
        features = task.features if self.features is None else as_features(self.features)
        features = (features or plain_features(task.space)).bind(task.space)
        ledger.settings["features"] = type(features).__name__
        return over_rows(LeastSquares(Design(features), task.facts.horizon, ridge, beta, noise, cap), task.space)


class LsviUcb(LeastSquaresAgent):
    """Least-squares value iteration with a bonus from each stage's confidence ellipsoid. Ties go to the lowest action.

    Args:
        features: φ(s, a), as for ``Rekwire``.
        beta: The bonus's factor; by default 0.3 of the size of one reward. The paper's is of the order of dH, with an
            open constant.
        ridge: The paper's λ. By default it gives an input of norm 1 that was never tried a bonus of H rewards.
    """

    def __init__(self, features: Any = None, beta: float | None = None, ridge: float | None = None) -> None:
        super().__init__(features)
        self.beta, self.ridge = positive("beta", beta, zero=True), positive("ridge", ridge)

    def build(self, task: Binding, ledger: Ledger) -> Learner:
        horizon, size, best = task.facts.horizon, task.facts.reward_size() or 1.0, task.facts.reward_range[1]
        beta = 0.3 * size if self.beta is None else self.beta
        ridge = self.ridge or (beta / (horizon * size)) ** 2 or 1.0
        ledger.claim("none", f"beta={beta:g} is hand-set")
        ledger.settings |= {"beta": beta, "ridge": ridge}
        return self.over(task, ledger, ridge, beta, 0.0, max(horizon * best, best))


class Rlsvi(LeastSquaresAgent):
    """Randomized least-squares value iteration: act greedily on one draw of the weights. Ties are drawn by lot.

    Args:
        features: φ(s, a), as for ``Rekwire``.
        noise: The paper's σ; by default a tenth of the size of one reward, or of 1 if that is not declared.
        ridge: The paper's λσ², where λ is the prior's precision.
    """

    needs_reward_range = False

    def __init__(self, features: Any = None, noise: float | None = None, ridge: float = 0.01) -> None:
        super().__init__(features)
        self.noise, self.ridge = positive("noise", noise), positive("ridge", ridge)

    def build(self, task: Binding, ledger: Ledger) -> Learner:
        noise = self.noise or 0.1 * ((task.facts.has_reward_range and task.facts.reward_size()) or 1.0)
        ledger.claim("none", "a draw of the weights claims nothing")
        ledger.settings |= {"noise": noise, "ridge": self.ridge}
        return self.over(task, ledger, self.ridge, 0.0, noise, math.inf)


class Weights(Part):
    """One for each stage, with the way in which they explore."""

    table: Floats  # [stage, feature]
    beta: float
    noise: float
    cap: float

    def __init__(self, horizon: int, dimension: int, beta: float, noise: float, cap: float) -> None:
        self.table, self.beta, self.noise, self.cap = np.zeros((horizon, dimension)), beta, noise, cap


class LeastSquares(Core):
    """The algorithms, step by step. Where φ has a block for each action, so has Λ: a layer of ``factor``."""

    design: Design
    store: Transitions
    factor: Factor
    weights: Weights
    random: Random  # for the weights
    lots: Random  # for ties
    seed: int
    logged: int  # steps to come from a log, which need no plan
    blocks: int
    arrivals: Floats  # [stage, row, feature]: Σ φ over the steps that led to the row, and in row 0, Σ φ r; or empty
    onward: Floats  # for each row, the next stage's V
    valued: Any  # for each row, the last ``visit`` that set it
    visit: int
    q: Floats  # scratch space

    def __init__(self, design: Design, horizon: int, ridge: float, beta: float, noise: float, cap: float) -> None:
        self.design, self.store, self.masks = design, Transitions(horizon, design.actions), Masks(design.actions)
        self.random, self.lots, self.ridge, self.exploring = Random(), Random(), ridge, (beta, noise, cap)
        self.store.keeps_log, self.blocks = True, design.actions if design.per_action else 1
        self.onward, self.valued, self.q = np.zeros(1), np.zeros(1, np.int64), np.zeros(design.actions)
        self.snapshots: dict[Any, Weights] = {}
        self.size()

    @jit
    def begin(self, seed: int) -> None:
        self.seed = seed
        self.lots.seed(seed >> 1)
        if not self.logged:
            self.backward_pass(self.weights)

    def expect_logged(self, steps: int) -> None:
        self.logged = steps

    @jit
    def backward_pass(self, weights: Weights) -> None:
        self.random.seed(self.seed)
        for stage in range(self.store.layers - 1, -1, -1):
            moments, self.visit = weights.table[stage], self.visit + 1
            moments[:] = 0.0
            if len(self.arrivals):
                self.sum_by_successor(weights, stage, moments)
            else:
                self.sum_by_pair(weights, stage, moments)
            for block in range(self.blocks):
                self.solve(stage * self.blocks + block, moments[block * self.design.width :], weights.noise)

    @jit
    def sum_by_pair(self, weights: Weights, stage: int, moments: Floats) -> None:
        """Add Σ φ·label."""
        store, pair = self.store, self.store.first_pair[stage]
        while pair:
            total, outcome = store.reward[pair], store.first[pair]
            while outcome and stage + 1 < store.layers:
                total += store.weight[outcome] * self.value(weights, stage + 1, store.successor[outcome])
                outcome = store.next_outcome[outcome]
            self.design.add(store.row[pair], store.action[pair], total, moments)
            pair = store.next_pair[pair]

    @jit
    def sum_by_successor(self, weights: Weights, stage: int, moments: Floats) -> None:
        """The same, at a cost that does not grow with the transitions."""
        for row in range(self.store.rows if stage + 1 < self.store.layers else 1):
            sums = self.arrivals[stage, row]
            if dot(sums, sums) > 0:
                value = self.value(weights, stage + 1, row) if row != ENDED else 1.0
                for entry in range(len(sums)):
                    moments[entry] += value * sums[entry]

    @jit
    def solve(self, layer: int, moments: Floats, noise: float) -> None:
        """Turn Σ φ·label into weights. With Λ = UᵀDU, the draw's noise is σ U⁻¹D^-½ z for a standard normal z."""
        factor, work = self.factor, self.factor.work
        for entry in range(len(work)):
            work[entry] = moments[entry]
        factor.whiten(layer)
        for entry in range(len(work) if noise else 0):
            work[entry] += noise * self.random.normal() / math.sqrt(factor.inverse_pivots[layer, entry])
        factor.unwhiten(layer)
        for entry in range(len(work)):
            moments[entry] = work[entry]

    @jit
    def value(self, weights: Weights, stage: int, row: int) -> float:
        if row != ENDED and self.valued[row] != self.visit:
            self.appraise(weights, stage, row)
            self.onward[row], self.valued[row] = self.q[self.masks.best(row, self.q, BACKUPS)], self.visit
        return self.onward[row]

    @jit
    def appraise(self, weights: Weights, stage: int, row: int) -> None:
        for action in range(len(self.q)):
            bonus = weights.beta * math.sqrt(self.factor.whiten(self.load(stage, row, action))) if weights.beta else 0.0
            self.q[action] = min(self.design.dot(row, action, weights.table[stage]) + bonus, weights.cap)

    @jit
    def load(self, stage: int, row: int, action: int) -> int:
        """Put φ, or its one block, in the factor's ``work``. Returns its layer."""
        block = action if self.design.per_action else 0
        self.design.load(row, action - block, 1.0, self.factor.work)
        return stage * self.blocks + block

    @jit
    def choose(self, stage: int, row: int) -> int:
        self.appraise(self.weights, stage, row)
        choice = self.masks.best(row, self.q, ACTING)
        while self.weights.noise:
            action = self.lots.bits() % len(self.q)
            if action == choice or (self.q[action] == self.q[choice] and self.masks.allows(row, action, ACTING)):
                return action
        return choice

    @jit
    def learn(self, stage: int, row: int, action: int, reward: float, successor: int) -> bool:
        self.store.record(stage, row, action, reward, successor, 1.0)
        self.logged -= self.logged > 0
        return self.absorb(stage, row, action, reward, successor)

    @jit
    def absorb(self, stage: int, row: int, action: int, reward: float, successor: int) -> bool:
        """Add φφᵀ to Λ. Returns whether φ had less than one label's evidence, the ridge's aside."""
        if len(self.arrivals):
            self.design.add(row, action, reward, self.arrivals[stage, ENDED])
            self.design.add(row, action, 1.0 * (successor != ENDED), self.arrivals[stage, successor])
        layer, work = self.load(stage, row, action), self.factor.work
        prior = dot(work, work) / self.factor.ridges[layer]
        leverage = self.factor.absorb(layer, 0.0)[1]
        return prior > 0 and 1 / leverage - 1 / prior < 0.999

    def size(self) -> None:
        """Features of unknown size wait for their first state."""
        self.factor = Factor(self.design.width, np.full(self.store.layers * self.blocks, self.ridge))
        self.weights = Weights(self.store.layers, self.design.dimension, *self.exploring)
        states, dimension = self.design.features.space.size or math.inf, self.design.dimension
        shape: Any = self.store.layers, FIRST_ROW + states, dimension
        # With as many features as pairs, these sums would be mostly zeros.
        pays = dimension < states * self.design.actions and math.prod(shape) <= MAX_ARRIVALS
        self.arrivals = np.zeros(shape if pays else (0, 0, 0))

    def admit(self, row: int, state: State) -> None:
        self.design.write(row, state)
        self.reserve(row + 1)
        if self.weights.table.shape[1] != self.design.dimension:
            self.size()
            self.backward_pass(self.weights)

    def reserve(self, rows: int) -> None:
        self.store.admit(rows - 1)
        self.onward, self.valued = grown(self.onward, rows), grown(self.valued, rows)

    def values(self, view: int, row: int, stages: range) -> Floats:
        """From all its data. RLSVI's optimistic view is a draw, with the latest episode's random numbers."""
        table, moment = np.full((len(stages), len(self.q)), np.nan), (self.store.logged, self.masks.changes, self.seed)
        if view == KNOWN:
            return table
        self.snapshots = {key: made for key, made in self.snapshots.items() if key[1] == moment}
        if (view, moment) not in self.snapshots:
            exploring = (0.0, 0.0, self.weights.cap) if view == GREEDY else self.exploring
            self.snapshots[view, moment] = Weights(self.store.layers, self.design.dimension, *exploring)
            self.backward_pass(self.snapshots[view, moment])
        for own, stage in zip(table, stages, strict=True):
            self.appraise(self.snapshots[view, moment], stage, row)
            own[:] = self.q
        return table

    def state(self) -> dict[str, Any]:
        data = {"transitions": self.store.state(), "inputs": self.design.state(self.store.rows)}
        return data | views(self, "seed")

    def restore(self, fields: Fields) -> None:
        store = self.store
        store.restore(fields.group("transitions"))
        self.design.restore(fields.group("inputs"), store.rows)
        fields.fill(views(self, "seed"))
        self.size()
        self.absorb_all()
        self.begin(self.seed)

    @jit
    def absorb_all(self) -> None:
        store = self.store
        for entry in range(1, store.logged + 1):
            outcome, reward = store.log_outcome[entry], store.log_reward[entry]
            pair = store.owner[outcome]
            self.absorb(store.layer[pair], store.row[pair], store.action[pair], reward, store.successor[outcome])
