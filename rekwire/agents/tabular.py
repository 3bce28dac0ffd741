"""REKWIRE with a table.

*Claims* come from a confidence set for each pair, which holds for all next-stage values at once, so that
re-labelling cannot break it. *Acting* is bolder: the mean label plus a small bonus that grows slowly with time.
Action values are read straight from the counts, so each step is learned from at once, and only what can be
reached from the current state is planned again.
"""

import math

import numpy as np

from rekwire._core.basics import Floats, grown
from rekwire._core.native import jit
from rekwire.agents.balls import Balls, sound_count
from rekwire.agents.learner import GREEDY, OPTIMISTIC, UPPER, Budgets, stage_budgets
from rekwire.agents.premises import CHANGED, STAGED
from rekwire.agents.reach import Reach
from rekwire.agents.relabelling import Plan, Relabelling
from rekwire.agents.rows import FIRST_ROW
from rekwire.agents.setup import Setup
from rekwire.spaces import State

NEWS = 1.25  # A count is worth replanning for when it has grown by this factor.
WORK_PER_STEP = 2500  # Backups that planning may spend for each step taken.


class TabularRekwire(Relabelling):
    """The tabular regression, its bonus, and when to plan."""

    balls: Balls
    reach: Reach
    m: int  # if positive, the plain count rule
    exact: bool  # whether one transition tells all about a pair
    claims: bool
    reward_noise: float
    lure: float  # how far above the cap an untried action stands, so that tolls cannot hide it
    age: float  # the fourth root of the number of episodes
    doubt: float  # the weight, in visits, given to outcomes not yet seen
    episodes: int
    version: int  # counts the news
    news_at: Floats  # for each pair, the count that will next be news; entry 0 is for the episodes

    def __init__(self, setup: Setup) -> None:
        self.m, self.claims = setup.regressor.m or 0, True
        super().__init__(setup)
        self.lure = self.graded * 2 * self.horizon * self.toll

    def forget(self, rows: int) -> None:
        self.news_at, self.reach, self.episodes = np.zeros(64), Reach(rows), 0
        super().forget(rows)

    def configure(self) -> None:
        setup = self.setup
        self.balls = Balls(self.store, setup)
        self.reward_noise = setup.facts.reward_noise
        self.exact = setup.facts.deterministic and not self.reward_noise
        self.version += 1
        setup.ledger.settings |= {"m": self.m} if self.m else {"epsilon": self.epsilons[0], "delta": setup.delta}
        if self.m and (self.graded or not setup.regressor.epsilon or self.m < sound_count(setup)):
            setup.ledger.epsilons = None
            setup.ledger.claim("none", f"m={self.m} is a hand-set threshold")
        else:
            setup.ledger.claim(*self.balls.guarantee)

    def admit(self, row: int, state: State) -> None:
        super().admit(row, state)
        self.reach.admit(row)

    def holds(self, row: int) -> bool:
        return True

    @property
    def updates(self) -> int:
        """A number that changes whenever an action value may have."""
        return self.version if self.m and not self.graded else self.steps

    def grow(self) -> None:
        self.news_at = grown(self.news_at, len(self.store.count))

    @jit
    def begin(self, seed: int) -> None:
        self.episodes += 1
        if self.graded and not self.exact and self.episodes > self.news_at[0]:
            self.news_at[0] = NEWS * self.episodes
            self.version += 1
            self.age = math.sqrt(math.sqrt(self.episodes))
            # Doubt is rationed over the pairs, and greater where pairs have tended to have several outcomes.
            randomness = 1 - (self.store.pairs + 1) / (self.store.outcomes + 1)
            self.doubt = math.log(self.episodes) * (1 / max(self.store.pairs, 1) + 0.6 * randomness**3)

    @jit
    def choose(self, stage: int, row: int) -> int:
        if self.guided(stage, row):
            return self.guide[stage, row]
        if not self.reach.covers(self.version, stage, row) and self.worth_planning(stage, row):
            self.plan_from(stage, row)
        choice, most = 0, -math.inf
        for action in range(self.actions):
            value = self.optimistic(self.plan, stage, self.store.pair(stage, row, action))
            if value > most:
                choice, most = action, value
        self.plan.values[stage, row] = most
        return choice

    @jit
    def learn(self, stage: int, row: int, action: int, reward: float, successor: int) -> bool:
        pair = self.store.pair(stage, row, action)
        unknown = not (self.claims and self.known(self.plan, stage, pair))
        self.steps += 1
        if self.m and not self.graded and not unknown:
            return False
        if self.keep(stage, row, action, reward, successor):
            pair = self.store.pair(stage, row, action)
            if pair >= len(self.news_at):
                self.grow()
            count = self.store.count[pair]
            if count == self.m or (count > self.news_at[pair] and (self.graded or not self.m)):
                self.news_at[pair] = math.inf if self.exact else NEWS * count
                self.version += 1
        return unknown

    @jit
    def known(self, plan: Plan, stage: int, pair: int) -> bool:
        if self.store.count[pair] >= (self.m or self.balls.sure_counts[stage]):
            return True
        if self.m:
            return False
        lower, upper = self.interval(plan, stage, pair)
        return upper - lower <= 2 * self.epsilons[stage]

    @jit
    def interval(self, plan: Plan, stage: int, pair: int) -> tuple[float, float]:
        if pair == 0:
            return self.floors[stage], self.caps[stage]
        lower, upper = self.balls.interval(stage, pair, plan.values, plan.risk)
        return self.clip(stage, lower), self.clip(stage, upper)

    @jit
    def prediction(self, plan: Plan, stage: int, pair: int) -> float:
        if not self.known(plan, stage, pair):
            return math.nan
        if self.m:
            return self.clip(stage, self.store.label(pair, plan.values, stage)[0])
        lower, upper = self.interval(plan, stage, pair)
        return (lower + upper) / 2

    @jit
    def answer(self, plan: Plan, stage: int, row: int, action: int) -> float:
        return self.prediction(plan, stage, self.store.pair(stage, row, action)) if self.claims else math.nan

    @jit
    def optimistic(self, plan: Plan, stage: int, pair: int) -> float:
        store, cap = self.store, self.caps[stage]
        if pair == 0:
            return cap + self.lure
        if not self.graded:
            prediction = self.prediction(plan, stage, pair)
            return prediction - self.toll if prediction == prediction else cap
        if self.exact:
            outcome = store.first[pair]
            reward = store.paid[outcome] / store.weight[outcome]
            onward = plan.values[stage + 1, store.successor[outcome]]
            if cap < onward <= cap + self.lure and reward * self.horizon >= -self.epsilons[stage]:
                # The way to an untried action, at a cost that cannot add up to ε: a tie, so the nearest wins.
                return onward - self.toll
            return self.clip(stage, reward + onward) - self.toll
        mean, variance = store.label(pair, plan.values, stage)
        share = 1 / store.count[pair]
        if self.reward_noise > 0 and self.shows_noise(pair):
            variance = max(variance, self.reward_noise**2)
        # Three bonuses: for the outcomes seen, for a first few that were unlucky, and for those not yet seen.
        root, thin = math.sqrt(share), (share / (1 + share)) ** 2
        boldness = 0.5 + 0.1 * self.age * math.sqrt(root)
        mean = max(mean, self.floors[stage]) + boldness * math.sqrt(variance) * root
        room = max(cap - mean, 0.0)
        mean += room * self.age * thin * thin + min(room, self.unit) * self.doubt * share
        return min(mean, cap) - self.toll

    @jit
    def shows_noise(self, pair: int) -> bool:
        """Whether the pair's rewards differ, or lie outside their range. A few of them understate the noise."""
        count, rounding = self.store.count[pair], 1e-6 * self.unit
        mean = self.store.reward[pair] / count
        outside = not self.worst_reward - rounding <= mean <= self.best_reward + rounding
        return outside or self.store.reward_squares[pair] / count - mean**2 > 1e3 * rounding**2

    @jit
    def value(self, plan: Plan, stage: int, row: int, action: int) -> float:
        pair = self.store.pair(stage, row, action)
        if plan.kind == OPTIMISTIC:
            return min(self.optimistic(plan, stage, pair), self.caps[stage])
        if plan.kind != GREEDY:
            lower, upper = self.interval(plan, stage, pair)
            return upper if plan.kind == UPPER else lower
        if pair == 0:
            return self.floors[stage] - 2 * self.toll
        return self.clip(stage, self.store.label(pair, plan.values, stage)[0]) - self.toll

    @jit
    def sweep(self, plan: Plan) -> None:
        for stage in range(self.horizon - 1, -1, -1):
            for row in range(FIRST_ROW, self.store.rows):
                self.settle(plan, stage, row)

    @jit
    def worth_planning(self, stage: int, row: int) -> bool:
        for action in range(self.actions):
            if self.store.count[self.store.pair(stage, row, action)] < (1 if self.graded else max(self.m, 1)):
                return False  # An action here is worth the cap, and no plan beats that.
        # The count rule with the cap is R-MAX, which by definition always acts on an exact plan.
        return (self.m > 0 and not self.graded) or self.has_credit(WORK_PER_STEP)

    def plan_from(self, stage: int, row: int) -> None:
        self.replan(stage, self.reach.search(self.store, self.version, stage, row, self.horizon))

    @jit
    def replan(self, first: int, reached: int) -> None:
        """Re-label the rows reached, for the stages from ``first`` on."""
        store, plan, reach, rows, values = self.store, self.plan, self.reach, self.reach.rows, self.plan.values
        layered = reach.lasts[rows[0]] < self.horizon
        repeats, steady = store.layers == 1 and not layered and (self.graded or self.m > 0), False
        for stage in range(self.horizon - 1, first - 1, -1):
            while reach.firsts[rows[reached - 1]] > stage:
                reached -= 1
            if steady and self.caps[stage] == self.caps[stage + 1]:
                # Two stages came out the same, so this one will too.
                for index in range(reached):
                    values[stage, rows[index]] = values[stage + 1, rows[index]]
                self.spent += reached / 8
                continue
            steady, index = repeats, reached - 1
            while index >= 0 and reach.lasts[rows[index]] >= stage:
                row, most = rows[index], -math.inf
                for action in range(self.actions):
                    most = max(most, self.optimistic(plan, stage, store.pair(stage, row, action)))
                values[stage, row] = most
                steady &= most == values[stage + 1, row]
                index -= 1
            self.spent += (reached - 1 - index) * self.actions * store.outcomes / store.pairs

    def recover(self, finding: int, pair: int) -> bool:
        if self.setup.features is None or finding not in (CHANGED, STAGED):
            self.news_at[:] = 0
            return super().recover(finding, pair)
        self.setup.ledger.refute(
            "states with the same features did not behave alike", "it claims nothing from now on, and still learns"
        )
        self.audited, self.claims = False, bool(self.m)
        return False

    def prepare_bounds(self, delta: float) -> tuple[str, str]:
        claimed = super().prepare_bounds(delta)
        return claimed if self.setup.ledger.refutations else self.balls.guarantee

    def budgets(self) -> Budgets:
        counts = np.full(self.horizon, self.m) if self.m else self.balls.sure_counts
        if self.setup.ledger.refutations or not (np.isfinite(counts).all() and self.balls.states < 1e15):
            return None
        return stage_budgets(counts * self.balls.states * self.actions, self.store.layers == 1)
