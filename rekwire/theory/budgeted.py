"""Value iteration with a λ budget: spend a simulator's samples where values are least known."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, finite_number, fraction, positive, require_memory, whole
from rekwire._core.learner import GREEDY, LOWER, UPPER
from rekwire._core.native import Part, jit
from rekwire._core.rows import ENDED, FIRST_ROW
from rekwire.agents import Rekwire
from rekwire.agents.driver import Driver
from rekwire.envs.task import Task, as_task
from rekwire.envs.worlds import Simulator
from rekwire.regressors import Tabular

type Sampler = Callable[[int, int, np.random.Generator], tuple[int, float, bool]]


@dataclass(frozen=True, eq=False)
class BudgetedValues:
    """Action values as ``[stage, state, action]``. With probability 1 − δ, ``lower`` ≤ Q* ≤ ``upper`` throughout.

    Attributes:
        values: The estimates, within those bounds.
        unknown: Where the half-width still exceeds ε.
        policy: ``[stage, state]``. Taking any action and then following it earns at least ``lower``.
        samples: ``[state, action]``: where the budget went.
        spent: Their sum, which is below the budget if everything became known first.
        guarantee, reason: As in a ``Result``.
    """

    values: Floats = field(repr=False)
    lower: Floats = field(repr=False)
    upper: Floats = field(repr=False)
    unknown: Any = field(repr=False)
    policy: Ints = field(repr=False)
    samples: Ints = field(repr=False)
    spent: int
    guarantee: str
    reason: str


def budgeted_values(
    task: Any,
    budget: int,
    epsilon: float | None = None,
    delta: float = 0.05,
    *,
    simulator: Sampler | None = None,
    seed: int = 0,
) -> BudgetedValues:
    """Estimate Q* of a finite, stationary task from at most ``budget`` samples, in rounds.

    A value's interval is wide because of its own pair, or of pairs that optimistic play reaches later. So each
    round follows the unknown values forward through the estimated model, and shares its samples among the pairs
    met, in proportion to the width that each contributes.

    Args:
        task: Gives the spaces and facts, and by default the simulator, which only ever samples its model.
        budget: Each sample is one λ.
        epsilon: The half-width at which a value is known; by default a tenth of its stage's span of values.
        delta: The chance that any interval is wrong.
        simulator: ``simulator(state, action, rng)`` gives ``(successor, reward, terminated)``, all numbered from 0.
        seed: For the samples.
    """
    task, budget = as_task(task), whole("budget", budget, 0)
    states, actions = task.space.size, task.space.actions
    if states is None or task.facts.stationary is False:
        raise ValueError("budgeted_values needs a stationary task with finitely many states")
    task.facts.require_reward_range(task.name, "budgeted_values")
    require_memory(8 * task.horizon * states * actions, "the tables of values", "use a smaller task")
    agent = Rekwire(Tabular(positive("epsilon", epsilon), fraction("delta", delta)))
    core: Driver = agent.meet(task).core  # type: ignore[attr-defined]
    for state in range(states):
        core.admit(FIRST_ROW + state, state)
    sampler, spent = _Sampler(core, task, simulator, whole("seed", seed, 0)), 0
    samples = np.zeros((states, actions), np.int64)
    while True:
        lower, upper = _table(core, LOWER), _table(core, UPPER)
        excess = np.maximum((upper - lower) / 2 - core.plan.epsilons[:, None, None] - 1e-9 * abs(upper), 0.0)
        if spent == budget or not excess.any():
            break
        shares = np.zeros((states, actions))
        bounds, greedy = core.snapshots[UPPER][0], _table(core, GREEDY).argmax(axis=2)
        _blame(bounds.fit, bounds.plan.values, upper.argmax(axis=2), greedy, excess, shares)
        size = min(max(spent // 8, int((shares > 0).sum())), budget - spent)
        counts = _apportion(np.where(samples == 0, 1.0, 0.0) if not samples.all() else shares, size)
        sampler.draw(counts)
        samples, spent = samples + counts, spent + size
    ledger, estimates = agent.ledger, _table(core, GREEDY)
    policy = estimates.argmax(axis=2)
    return BudgetedValues(
        estimates.clip(lower, upper), lower, upper, excess > 0, policy, samples, spent, ledger.guarantee, ledger.reason
    )


def _table(core: Driver, view: int) -> Floats:
    return np.stack([core.values(view, row, range(core.horizon)) for row in range(FIRST_ROW, core.store.rows)], axis=1)


@jit
def _blame(fit: Any, values: Floats, optimistic: Ints, greedy: Ints, weights: Floats, shares: Floats) -> None:
    """Pass each unknown value's weight on to its successors' actions, and charge each pair for its own width."""
    store, arriving = fit.store, np.zeros(weights.shape)
    for stage in range(len(weights)):
        for state, action in np.ndindex(shares.shape):
            weight = weights[stage, state, action] + arriving[stage, state, action]
            pair = store.pair(stage, FIRST_ROW + state, action)
            if weight == 0:
                continue
            shares[state, action] += weight * fit.answer(stage, FIRST_ROW + state, action, values)[1]
            outcome = store.first[pair] if stage + 1 < len(weights) else 0
            while outcome:
                row, share = store.successor[outcome], weight * store.weight[outcome] / store.count[pair] / 2
                if row != ENDED:
                    arriving[stage + 1, row - FIRST_ROW, optimistic[stage + 1, row - FIRST_ROW]] += share
                    arriving[stage + 1, row - FIRST_ROW, greedy[stage + 1, row - FIRST_ROW]] += share
                outcome = store.next_outcome[outcome]


def _apportion(shares: Floats, total: int) -> Ints:
    """Whole numbers in proportion to ``shares`` that sum to ``total``."""
    cumulative = np.cumsum(shares if shares.any() else shares + 1)
    return np.diff(np.rint(cumulative / cumulative[-1] * total).astype(np.int64), prepend=0).reshape(shares.shape)


class _Sampler(Part):
    core: Driver
    world: Any

    def __init__(self, core: Driver, task: Task, simulator: Sampler | None, seed: int) -> None:
        self.core = core
        if simulator is None:
            task.require_model("without simulator=, budgeted_values")
            self.world = Simulator(task)
            self.world.reset(int(np.random.default_rng(seed).integers(2**62)))
        else:
            self.world = _Called(simulator, task, np.random.default_rng(seed))

    @jit
    def draw(self, counts: Ints) -> None:
        for state, action in np.ndindex(counts.shape):
            for _ in range(counts[state, action]):
                successor, reward, terminated, _ = self.world.step(state, action)
                self.core.learn(0, FIRST_ROW + state, action, reward, ENDED if terminated else FIRST_ROW + successor)
                if self.core.finding:
                    self.core.mend()


class _Called:
    def __init__(self, simulator: Sampler, task: Task, rng: np.random.Generator) -> None:
        self.simulator, self.states, self.rng = simulator, task.space.size or 0, rng
        self.low, self.high = task.facts.reward_limits()

    def step(self, state: int, action: int) -> tuple[int, float, bool, bool]:
        successor, reward, terminated = self.simulator(state, action, self.rng)
        successor = whole("the simulator's successor", successor, 0)
        reward = finite_number("the simulator's reward", reward)
        if successor >= self.states or not self.low <= reward <= self.high:
            raise ValueError(
                f"for state {state} and action {action} the simulator gave successor {successor} and reward {reward}, "
                "outside the task's states or reward_range"
            )
        return successor, reward, bool(terminated), False
