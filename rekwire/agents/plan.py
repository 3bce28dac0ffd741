"""V for every stage, and how each view turns a regressor's answers into action values."""

import math
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, grown, require_memory
from rekwire._core.learner import GREEDY, LOWER, OPTIMISTIC, UPPER
from rekwire._core.masks import BACKUPS, Masks
from rekwire._core.native import Part, deferred, inlined, jit
from rekwire._core.rows import FIRST_ROW
from rekwire._core.store import Transitions
from rekwire.regressors.calibration import Calibration
from rekwire.regressors.fit import Answers
from rekwire.regressors.problem import Problem

TOLL = 1e-12  # Each step costs this share of the values' scale, so ties go to the nearest λ or the sooner reward.
LARGEST_PRIOR = 20.0  # in labels
UNLUCKY = 2.0  # the bad labels that a policy imagines for each λ of a log
# A looped stage is repeated until V is within a share of its span, or for so many times 1/(1 − γ) sweeps. A heuristic's
# errors grow with the sweeps, so it makes few, and fewer where rewards are shaped, unless the discount is the user's.
EXACT, ASKED, ROUGH, SHAPED = (1e-5, 15.0), (1e-3, 4.0), (3e-3, 1.5), (3e-3, 0.7)


class Plan(Part):
    """State values in one of the views. Arrays have one entry for each stage, and one more for the end."""

    kind: int  # the view
    answers: Answers  # scratch space, for one stage
    calibration: Calibration
    store: Transitions
    masks: Masks
    values: Floats  # [stage, column], where the fit says which state a column is
    expected: Floats  # the same without optimism, which fades toward it; or empty
    policy: Any  # [stage, column, action]: the actions that the greedy policy may take; or empty
    stand_ins: Ints  # [layer, column]: the row whose mask a column takes, if columns are not rows; or empty
    choices: Any  # [row, stage]: 1 + the best action, where that was found known since the last pass
    caps: Floats
    floors: Floats  # of V
    action_floors: Floats
    epsilons: Floats
    tops: Floats  # the most that a label can be, given the next stage's V
    worst_ending: float  # the least reward that an episode has ended with
    best_reward: float
    toll: float
    haste: float  # what V loses at each step, where a reward has been seen to decline
    discount: float
    looped: int  # 1 if there is one stage, whose V is discounted and kept as that of the stage after it
    deep: bool  # whether V is optimistic, or only the choice at hand
    boldness: float  # the share of the room below the best label in sight that optimism reaches for
    tolerance: float  # within which two stages count as the same
    sweeps: int  # the most that a pass repeats a looped stage
    lure: float  # how far above the cap an untried action stands, so that tolls cannot hide it
    exact: bool  # whether a pair has one outcome, whose V is at hand
    generalizes: bool  # whether a centre means something even without evidence
    caution: float
    distrust: float  # the share of the data that came from a log
    support: float  # the evidence below which a centre is a guess
    unit: float  # the size of a reward
    delay: float  # where steps cost, the share more of them that it fears in place of the worst ending
    fades: bool
    fading: float

    def __init__(self, view: int, problem: Problem, calibration: Calibration, generalizes: bool) -> None:
        facts = problem.facts if view == OPTIMISTIC else problem.facts.for_any_policy()
        self.kind, self.calibration, self.store, self.generalizes = view, calibration, problem.store, generalizes
        self.caps, self.floors, self.action_floors = facts.caps(), facts.floors(), facts.action_floors()
        self.epsilons, self.tops = problem.epsilons(), self.caps.copy()
        self.worst_ending, self.best_reward = (
            problem.store.worst_ending() if generalizes else 0.0,
            facts.reward_range[1],
        )
        self.toll, self.discount = TOLL * problem.sizes().max(), problem.discount
        self.looped, self.deep, self.boldness = self.discount < 1, True, 1.0
        if self.looped:
            heuristic = ASKED if problem.gamma else SHAPED if problem.shaped else ROUGH
            accuracy, sights = heuristic if problem.calibrated else EXACT
            self.tolerance = accuracy * (1 - self.discount) * (problem.seen or facts).spans()[0]
            self.sweeps = math.ceil(sights / (1 - self.discount))
        # The longer an action goes without evidence while others gain it, the likelier that it only idles.
        self.delay = min(max(calibration.needed - 1, 0.0) ** 2, 1.0)
        self.lure = 2 * facts.horizon * self.toll * (not problem.strict)
        self.answers, self.values = Answers(64, problem.space.actions), np.zeros((len(self.caps), 1))
        self.expected, self.policy = np.zeros((0, 0)), np.zeros((0, 0, 0), bool)
        self.choices, self.stand_ins = np.zeros((0, facts.horizon), np.int32), np.zeros((0, 0), np.int64)
        self.masks, self.unit = problem.masks, problem.reward_size()
        self.unvalued = self.floors if view in (GREEDY, LOWER) else self.caps
        if self.looped and problem.calibrated:  # Its passes are too short to forget a start that is far off.
            self.unvalued = np.zeros(2)
        self.widen(FIRST_ROW)

    def reach_for(self, reward: float, boldness: float) -> None:
        """Have a looped plan hold that any label may be worth that reward for ever."""
        self.caps = np.maximum(self.caps, reward / (1 - self.discount))
        self.tops, self.best_reward, self.boldness = self.caps.copy(), math.inf, boldness

    def widen(self, columns: int) -> None:
        """Make room for that many states. Those not yet valued are worth the cap, or to a pessimist the floor."""
        if columns > self.values.shape[1]:
            require_memory(len(self.caps) * columns, f"values for {len(self.caps) - 1:,} stages", "shorten the horizon")
            self.values = grown(self.values, columns, self.unvalued[:, None], axis=1)

    def reserve(self, columns: int) -> None:
        """The same, and for a pass over all of them."""
        self.widen(columns)
        self.answers.reserve(max(columns, self.store.rows))

    @jit
    def classify(self, stage: int) -> None:
        """Tell the known answers from λ, and undo the regressor's shrinkage."""
        # Arrays are held in locals, or the compiler would look each up again after every write.
        answers, epsilon = self.answers, self.epsilons[stage]
        known, widths, evidence = answers.known, answers.widths, answers.evidence
        means, centres, coverages = answers.means, answers.centres, answers.coverages
        for index in range(answers.size):
            for action in range(known.shape[1]):
                at = index, action
                known[at], means[at] = self.calibration.knows(widths[at], epsilon, evidence[at]), centres[at]
                if coverages[at] != 1:
                    evidence[at], means[at] = unshrunk(evidence[at], centres[at], coverages[at])

    @jit
    def prediction(self, stage: int, centre: float) -> float:
        return min(max(centre, self.action_floors[stage]), self.caps[stage])

    @jit
    def value_optimistically(self, stage: int) -> None:
        """A known action is worth its prediction. Each λ already has its value from the optimism rule."""
        answers, floor, cap, toll = self.answers, self.action_floors[stage], self.caps[stage], self.toll
        known, centres, values, evidence = answers.known, answers.centres, answers.values, answers.evidence
        near, lure = cap - self.epsilons[stage] / len(self.caps) if self.exact else math.inf, self.lure
        for index in range(answers.size):
            for action in range(known.shape[1]):
                at = index, action
                value = min(max(centres[at] if known[at] else values[at], floor), cap)
                if known[at] and value >= near:
                    value = self.onward(stage, answers.rows[index], action, value)
                untried = not known[at] and value == cap and (lure == 0 or evidence[at] <= 0)
                values[at] = cap + lure if untried else value - toll

    @deferred
    def value_plainly(self, stage: int) -> None:
        """Every action is worth its prediction, λ or not."""
        answers = self.answers
        for index in range(answers.size):
            for action in range(answers.known.shape[1]):
                answers.values[index, action] = self.prediction(stage, answers.means[index, action])

    @deferred
    def onward(self, stage: int, row: int, action: int, value: float) -> float:
        """The way to an untried action, at a cost that cannot add up to ε, is a tie. So the nearest wins."""
        successor = self.store.successor[self.store.first[self.store.pair(stage, row, action)]]
        onward = self.values[stage + 1, successor]
        return onward if self.caps[stage] < onward <= self.caps[stage] + self.lure else value

    @deferred
    def value_otherwise(self, stage: int) -> None:
        """The bounds, or the greedy estimates, which lean away from thin evidence."""
        answers, floor = self.answers, self.action_floors[stage]
        for index in range(answers.size):
            # Fear of a fall goes by the state's evidence, or it would copy what was done most.
            usual, scatter = 0.0, 0.0
            for action in range(answers.known.shape[1]):
                usual += answers.evidence[index, action] / answers.known.shape[1]
                scatter = max(scatter, answers.deviations[index, action])
            for action in range(answers.known.shape[1]):
                centre, evidence = answers.centres[index, action], answers.evidence[index, action]
                if self.kind != GREEDY:
                    width = answers.widths[index, action]
                    value = self.prediction(stage, centre + width if self.kind == UPPER else centre - width)
                elif self.generalizes:  # Values past a bound are not clipped, so that they keep their order.
                    value = answers.means[index, action]
                    fall = (value - self.worst_ending) / math.sqrt(1 + usual * min(evidence, 1.0))
                    value -= self.caution * max(fall, -self.delay * value / math.sqrt(1 + evidence), 0.0)
                elif answers.known[index, action] and evidence > 0:
                    value = self.prediction(stage, answers.means[index, action]) - self.toll
                else:
                    thin = max(1 - 2 * evidence, 0.0) ** 2
                    value = (1 - thin) * self.prediction(stage, answers.means[index, action]) + thin * floor
                    value -= self.toll * (1 + thin)
                if self.distrust and self.kind == GREEDY and not answers.known[index, action]:
                    value -= self.distrust * self.doubt(value - floor, evidence, scatter)
                answers.values[index, action] = value

    @jit
    def doubt(self, room: float, evidence: float, scatter: float) -> float:
        """What a λ loses where the data are a log's. Nobody went back to check its lucky labels, or its guesses."""
        unlucky = min(max(room, 0.0), self.unit + 2 * scatter) * UNLUCKY / (UNLUCKY + evidence)
        return max(unlucky, room * max(1 - evidence / self.support, 0.0) ** 2)

    @deferred
    def hide_masked(self, stage: int) -> None:
        """Keep masked actions out of the V of a pass."""
        answers, stand_ins = self.answers, self.stand_ins
        for index in range(answers.size):
            row = answers.rows[index]
            row = stand_ins[(stage - 1) % len(stand_ins), row] if len(stand_ins) else row
            self.masks.hide(row, answers.values[index], BACKUPS)

    @jit
    def settle(self, stage: int) -> bool:
        """Set V at the states that were answered for. Returns whether it is the same as the next stage's."""
        answers, same, most = self.answers, True, 0.0
        slot = stage + self.looped
        rows, values, onward = answers.rows, self.values[slot], self.values[stage + 1]
        for index in range(answers.size):
            value = self.state_value(stage, index)
            if len(self.expected):
                value += self.fading * (self.expected[stage, rows[index]] - value)
            same &= abs(value - onward[rows[index]]) <= self.tolerance
            values[rows[index]], most = value, max(most, value)
        if answers.size:
            self.tops[slot - 1] = min(self.best_reward + most, self.caps[slot - 1])
        return same

    @inlined
    def state_value(self, stage: int, index: int) -> float:
        values, value = self.answers.values, -math.inf
        for action in range(values.shape[1]):
            value = max(value, values[index, action])
        if len(self.policy):
            value = self.follow_policy(stage, index, value)
        value -= self.haste
        if self.generalizes:
            value = min(value, self.caps[stage])
        return self.discount * (max(value, self.floors[stage]) if self.kind != GREEDY or self.generalizes else value)

    @deferred
    def follow_policy(self, stage: int, index: int, most: float) -> float:
        """A greedy plan marks its actions, and the lower bound takes their least, as rounding may tip a tie."""
        values, taken, least = self.answers.values[index], self.policy[stage, self.answers.rows[index]], math.inf
        for action in range(len(values)):
            if self.kind == GREEDY:
                taken[action] = values[action] >= most - 1e3 * self.toll
            elif taken[action]:
                least = min(least, values[action])
        return most if self.kind == GREEDY else least

    @jit
    def repeat(self, stage: int) -> None:
        """Take the next stage's V for this one's."""
        for row in self.answers.rows[: self.answers.size]:
            self.values[stage, row] = self.values[stage + 1, row]
        self.tops[stage - 1] = min(self.tops[stage], self.caps[stage - 1])

    @jit
    def recall(self, stage: int, row: int) -> int:
        """The known choice at a state, with as much of its answer as ``learn`` reads."""
        action = self.choices[row, stage] - 1
        self.answers.known[0, action], self.answers.evidence[0, action] = True, 0.0
        return action

    @jit
    def best(self, lot: int) -> int:
        """The best action at the one state answered for.

        A tie among λ goes to the least evidence, and where values generalize, one among known actions to the better
        centre. Any other goes to the first action from ``lot`` on.
        """
        answers, actions = self.answers, self.answers.known.shape[1]
        choice = lot
        for step in range(1, actions):
            action = lot + step - (actions if lot + step >= actions else 0)
            gain = answers.values[0, action] - answers.values[0, choice]
            if gain == 0 and not (answers.known[0, action] and answers.known[0, choice]):
                gain = answers.evidence[0, choice] - answers.evidence[0, action]
            elif gain == 0 and self.generalizes:
                gain = answers.centres[0, action] - answers.centres[0, choice]
            if gain > 0:
                choice = action
        return choice


@jit
def unshrunk(evidence: float, centre: float, coverage: float) -> tuple[float, float]:
    """Divide out shrinkage toward 0, which would compound over the stages. A prior is no evidence, either.

    Features that cannot represent a constant leave a gap that no evidence closes, hence the limit.
    """
    limit = min(LARGEST_PRIOR / (1 + evidence), 1.0)
    kept = min(max(coverage, 1 - limit), 1 + limit)
    return evidence * min(kept, 1.0), centre / max(kept, 1e-3)
