"""The online audit of a task's facts, from the stored transitions.

Each test is valid at all times, and they share δ, so where the facts hold the chance of any alarm is at most δ.
``docs/theory.md`` derives them.
"""

import math

import numpy as np

from rekwire._core.basics import Floats, Ints, grown
from rekwire._core.fields import Views, named, views
from rekwire._core.native import Part, deferred, inlined, jit
from rekwire._core.rows import ENDED
from rekwire._core.store import Transitions
from rekwire.agents.aliasing import LIKELY, SURE, Aliasing
from rekwire.envs.facts import Facts
from rekwire.regressors.confidence import gaussian_width

FINE, RANDOM, NOISY, CHANGED, STAGED, DECLINING, ALIASED, WRONG, OUTGROWN = range(9)
FINDINGS = {
    RANDOM: "one state and action had two different outcomes, which refutes deterministic=True",
    NOISY: "rewards varied more than reward_noise allows",
    CHANGED: "the outcomes of one state and action changed over time",
    STAGED: "the outcomes of one state and action differ between stages, so the task is not stationary",
    DECLINING: "an ending pays less at later stages, so the task is not stationary",
    ALIASED: "what follows an observation depends on the step before it, so observations hide state",
    WRONG: "labels fell outside the regressor's intervals, which refutes its premise",
}
WINDOWS = (32, 256, 2048, 16384)
LEVELS = len(WINDOWS)
# For each pair: its least and greatest reward, its total reward at the start of each window, and its count and
# total reward at late stages and at odd stages. Outcomes use the same columns for their weights.
LEAST, GREATEST, MARKS, LATE, ODD, LATE_REWARD, ODD_REWARD = 0, 1, 2, 6, 7, 8, 9
BANDS = 16  # Probes try each pair in this many runs of stages: once, or where its outcomes vary, up to
PROBES_PER_BAND = 32  # this many times.
PROBE_RATE = 2  # By episode t, this many times √t episodes have had the chance of one.
GOLDEN = (math.sqrt(5) - 1) / 2


class Premises(Part):
    """Tests ``deterministic``, ``reward_noise``, ``stationary``, and that the task does not change.

    Where stages share their data and ``stationary`` is undeclared, it also *probes*: in a few episodes it has one
    action taken at a stage where that was not yet tried. Otherwise an action that pays only late may never be seen to.
    """

    store: Transitions
    pairs: Floats
    outcomes: Floats
    horizon: int
    deterministic: bool
    reward_noise: float
    reward_spread: float  # how sub-Gaussian a pair's rewards are
    tolerance: float
    risk: float
    tries: Ints  # [pair, band of stages]
    probing: bool
    aliasing: Aliasing
    declining: int  # a pair that so far ``declines``, or 0
    probe_from: int  # the first stage at which this episode may probe
    longest: int  # the last stage reached so far

    def __init__(self, store: Transitions, facts: Facts, horizon: int, delta: float, alarms: int = 0) -> None:
        self.store, self.horizon = store, horizon
        self.pairs, self.outcomes = np.zeros((64, ODD_REWARD + 1)), np.zeros((64, ODD + 1))
        # A task that keeps raising alarms breaks the model in some other way, and forgetting will not mend that.
        self.risk = math.log(3 / delta) * 2 ** max(alarms - 3, 0)
        self.tries, self.aliasing = np.zeros((64, 0), np.int64), Aliasing(store, False)
        self.expect(facts)
        if store.pairs:  # The order of what is already stored is not known, so each first window is passed over.
            self.grow()
            self.pairs[: store.pairs + 1, MARKS:LATE] = math.nan
            spread = 4 * facts.reward_noise * np.array([-1, 1])
            self.pairs[: store.pairs + 1, [LEAST, GREATEST]] = facts.reward_range + spread

    def expect(self, facts: Facts) -> None:
        """Test these facts from now on."""
        low, high = facts.reward_range
        self.deterministic, self.reward_noise = facts.deterministic, facts.reward_noise
        self.reward_spread = facts.reward_spread()
        self.tolerance = 1e-6 * max(abs(low), abs(high))

    def probe_if(self, wanted: bool) -> None:
        self.probing = wanted
        if wanted and not self.tries.shape[1]:
            self.tries = np.zeros((len(self.pairs), min(self.horizon, BANDS)), np.int64)
            self.aliasing = Aliasing(self.store, True)

    def progress(self) -> Views:
        self.grow()
        found = views(self, "pairs", "tries", first=self.store.pairs + 1) | views(self, "risk", "longest", "declining")
        return found | named("aliasing", self.aliasing.views()) | views(self, "outcomes", first=self.store.outcomes + 1)

    @jit
    def begin(self, episodes: int) -> None:
        due = self.probing and int(PROBE_RATE * math.sqrt(episodes)) > int(PROBE_RATE * math.sqrt(episodes - 1))
        self.probe_from = int(episodes * GOLDEN % 1 * (self.longest + 1)) if due else self.horizon

    @deferred
    def probe(self, stage: int, row: int, action: int, values: Floats) -> int:
        """The action to take in place of ``action``, which is that one unless a probe is due. −∞ is masked."""
        store, band = self.store, stage * self.tries.shape[1] // self.horizon
        self.longest = max(self.longest, stage)
        if store.pairs >= len(self.pairs):
            self.grow()
        if stage >= self.probe_from and store.pair(stage, row, action):
            chosen, fewest = action, self.tries[store.pair(stage, row, action), band]
            for other in range(store.actions):
                pair = store.pair(stage, row, other)
                varies = store.next_outcome[store.first[pair]] or self.pairs[pair, LEAST] < self.pairs[pair, GREATEST]
                allowed = pair and values[other] > -math.inf
                if allowed and self.tries[pair, band] < min(fewest, PROBES_PER_BAND if varies else 1):
                    action, fewest = other, self.tries[pair, band]
            if action != chosen:
                self.probe_from = self.horizon
        self.tries[store.pair(stage, row, action), band] += 1
        return action

    def grow(self) -> None:
        self.tries = grown(self.tries, len(self.store.count))
        self.pairs = grown(self.pairs, len(self.store.count))
        self.outcomes = grown(self.outcomes, len(self.store.weight))

    @jit
    def contradicts(self, pair: int, reward: float, successor: int) -> bool:
        """Whether this transition of a tried pair refutes ``deterministic``."""
        store = self.store
        if not self.deterministic:
            return False
        moved = store.successor[store.first[pair]] != successor
        return moved or (
            self.reward_noise == 0 and abs(reward - store.reward[pair] / store.count[pair]) > self.tolerance
        )

    @inlined
    def check(self, stage: int, pair: int, outcome: int, reward: float) -> int:
        """Take the transition just recorded, and return ``FINE`` or a finding."""
        store = self.store
        if pair >= len(self.pairs) or outcome >= len(self.outcomes):
            self.grow()
        count, stats = int(store.count[pair]), self.pairs
        if count == 1 and self.probing:
            self.tries[pair, stage * self.tries.shape[1] // self.horizon] = 1
        stats[pair, LEAST] = reward if count == 1 else min(stats[pair, LEAST], reward)
        stats[pair, GREATEST] = reward if count == 1 else max(stats[pair, GREATEST], reward)
        for group, member in ((LATE, 2 * stage >= self.horizon), (ODD, stage & 1 == 1)):
            stats[pair, group] += member
            stats[pair, group + LATE_REWARD - LATE] += member * reward
            self.outcomes[outcome, group] += member
        if self.probing and store.successor[outcome] == ENDED and self.declining in (0, pair):
            self.declining = pair * self.declines(pair)
        if self.probing:
            self.aliasing.see(stage, pair, outcome)
            if self.aliasing.leads(SURE):
                return ALIASED
        if count % WINDOWS[0] and not (self.reward_noise > 0 and count < WINDOWS[0]):
            return FINE
        return self.examine(pair, count)

    @jit
    def examine(self, pair: int, count: int) -> int:
        store, risk = self.store, self.risk + math.log(pair * (pair + 1.0))
        scatter = max(store.reward_squares[pair] - store.reward[pair] ** 2 / count, 0.0)
        if self.reward_noise > 0 and scatter > self.reward_spread**2 * (4 * risk + math.log(4) * count):
            return NOISY
        finding = FINE
        for level in range(LEVELS):
            if count % WINDOWS[level] == 0 and self.changed(pair, level, scatter / count, risk):
                finding = CHANGED
        if not finding and store.layers == 1 and count & (count - 1) == 0:
            finding = STAGED * (self.staged(pair, LATE, risk) or self.staged(pair, ODD, risk))
        if finding and self.probing and self.aliasing.leads(LIKELY):
            return ALIASED
        if finding and self.probing and self.aliasing.pleads():
            return FINE
        return DECLINING if finding and store.layers == 1 and self.declines(pair) else finding

    @deferred
    def declines(self, pair: int) -> bool:
        """Whether the pair always ends the episode, with a gain that is under half as much at late stages."""
        store, late, paid_late = self.store, self.pairs[pair, LATE], self.pairs[pair, LATE_REWARD]
        ends = store.successor[store.first[pair]] == ENDED and not store.next_outcome[store.first[pair]]
        early = (store.reward[pair] - paid_late) / max(store.count[pair] - late, 1.0)
        return ends and self.pairs[pair, LEAST] > 0 and 0 < paid_late < late * early / 2

    @jit
    def changed(self, pair: int, level: int, reward_variance: float, risk: float) -> bool:
        """Whether the latest window is an unlikely draw from all of the pair's transitions. Starts the next one."""
        store, stats, mark, window = self.store, self.pairs[pair], MARKS + level, WINDOWS[level]
        count, tests = store.count[pair], 1
        mean, marked = store.reward[pair] / count, stats[mark] == stats[mark]
        reach = max(stats[GREATEST] - mean, mean - stats[LEAST], self.tolerance)
        worst = surprise(window, (store.reward[pair] - stats[mark]) / window - mean, reward_variance, reach)
        stats[mark] = store.reward[pair]
        outcome = store.first[pair]
        while outcome:
            share, recent = store.weight[outcome] / count, store.weight[outcome] - self.outcomes[outcome, mark]
            worst = max(worst, surprise(window, recent / window - share, share * (1 - share), max(share, 1 - share)))
            self.outcomes[outcome, mark] = store.weight[outcome]
            outcome, tests = store.next_outcome[outcome], tests + 1
        checks = count / window
        return marked and worst > risk and worst > risk + math.log(2 * LEVELS * tests * checks * (checks + 1))

    @jit
    def staged(self, pair: int, group: int, risk: float) -> bool:
        """Whether the pair's transitions in a group of stages differ from those in the rest."""
        store = self.store
        inside = self.pairs[pair, group]
        outside = store.count[pair] - inside
        if inside == 0 or outside == 0:
            return False
        paid, risk = self.pairs[pair, group + LATE_REWARD - LATE], risk + math.log(8)
        width = gaussian_width(1.0, inside, risk) + gaussian_width(1.0, outside, risk)
        if abs(paid / inside - (store.reward[pair] - paid) / outside) > self.reward_spread * width + self.tolerance:
            return True
        outcome = store.first[pair]
        while outcome:
            weight, each = self.outcomes[outcome, group], risk + math.log(outcome * (outcome + 1.0))
            width = gaussian_width(0.5, inside, each) + gaussian_width(0.5, outside, each)
            if abs(weight / inside - (store.weight[outcome] - weight) / outside) > width:
                return True
            outcome = store.next_outcome[outcome]
        return False


@jit
def surprise(draws: int, deviation: float, variance: float, reach: float) -> float:
    """Bernstein's exponent for the mean of ``draws`` items, drawn without replacement, being this far off."""
    return draws * deviation**2 / (2 * variance + 2 * reach * abs(deviation) / 3 + 1e-300)
