"""What REKWIRE changes as it goes: when a premise is refuted, the store fills, or the data call for another fit."""

import math

from rekwire._core.basics import Ints
from rekwire._core.rows import FIRST_ROW
from rekwire.agents.audit import ALIASED, DECLINING, FINDINGS, NOISY, OUTGROWN, RANDOM, STAGED, WRONG
from rekwire.agents.driver import Driver
from rekwire.agents.search import shaped
from rekwire.regressors.automatic import REASONS

HEARD = 2000  # the steps that show whether loops are common
KEPT = 0.75  # of a full store


class Recovering(Driver):
    """The whole learner. Each change ends by starting again on the same store, or on an empty one."""

    def tidy(self) -> Ints:
        problem, full = self.problem, self.store.pairs >= self.limit
        problem.store, rows = self.store.thinned(
            int(KEPT * self.limit) if full else self.store.pairs, not problem.space.size
        )
        self.masks.keep(rows)
        if problem.design and not problem.space.size:
            problem.design.keep(rows)
        if full:  # Which transitions are kept now depends on later ones, which no width allows for.
            problem.ledger.note("limit", f"the store reached {self.limit:,.0f} inputs; old and crowded ones make room")
            problem.ledger.qualify("thinned", "none", "the store was thinned")
            problem.calibrated |= self.fit.has_width
        self.untidy, self.valued[FIRST_ROW:] = False, False
        self.restart()
        return rows

    def review(self) -> None:
        """Between episodes, change the regressor, the plan or the search as the data call for."""
        problem, choose = self.problem, getattr(self.regressor, "choose", None)
        before = problem.flags()
        self.search.review(self.episodes)
        if choose and (chosen := choose(problem, 2 * self.new_starts <= problem.ledger.episode, self.aliased)):
            self.hand_over(chosen)
        if self.fit.pools and problem.shared and self.store.pairs >= self.limit:
            problem.outgrown, self.untidy = True, False
        problem.looping &= self.aliased and (self.loops.steps < HEARD or self.loops.common())
        if self.roams or before != problem.flags():
            problem.shaped |= (problem.searching or self.episodes.bit_count() == 1) and shaped(self.store)
            masked = len(self.masks.shown) > 0
            problem.searching = not (problem.shaped or self.search.found(self.store, self.episodes, masked))
        if before != problem.flags():
            self.restart()

    def hand_over(self, chosen: str) -> None:
        problem = self.problem
        problem.chosen, problem.calibrated, self.fit.memory = chosen, False, {}
        problem.ledger.note("note", f"{REASONS[chosen]} takes over, with all the transitions")
        problem.ledger.settings.pop("ridge", None)
        self.scale.hope = 1.0  # Only a table hopes for more.
        if chosen == "Tabular":
            problem.ledger.qualify("table", "assumed", f"the first {self.steps:,} answers were only calibrated")
            self.calibration.stop()
        else:
            self.claims, self.aliased = True, self.aliased and chosen == "Forest"

    def rescale(self) -> None:
        scale, (low, high) = self.scale, self.scale.declared.reward_range
        if not scale.follows:
            finding = (
                f"a reward of {scale.most if scale.most > high else scale.least:g} refutes reward_range={low, high}"
            )
            self.problem.ledger.refute(finding, "it now goes by the rewards that it sees")
        scale.settle()
        self.restart()

    def recover(self, finding: int, pair: int) -> None:
        problem, store, refute = self.problem, self.store, self.problem.ledger.refute
        if finding == OUTGROWN:
            return self.rescale()
        if finding == RANDOM and problem.shared and problem.facts.stationary is None and not problem.gamma:
            finding = STAGED  # What nobody declared is doubted first.
        if finding == DECLINING:  # Shared stages still find the way to get there soonest, and far faster.
            if not any(event.message.startswith(FINDINGS[finding]) for event in problem.ledger.events):
                refute(FINDINGS[finding], "it keeps its data, and takes the sooner reward")
            return None
        if finding == WRONG:
            problem.calibrated, self.corrects = self.fit.has_width, True
            recovery = "λ is calibrated from now on" if problem.calibrated else "it now also trains on such labels"
            refute(self.fit.finding or FINDINGS[finding], recovery)
        elif finding == RANDOM:
            problem.weaken(deterministic=False)
            refute(FINDINGS[finding], "widened every interval to allow for chance")
        elif finding == NOISY:
            variance = store.reward_squares[pair] / store.count[pair] - (store.reward[pair] / store.count[pair]) ** 2
            problem.weaken(reward_noise=2 * math.sqrt(variance))
            refute(FINDINGS[finding], f"raised reward_noise to {problem.facts.reward_noise:.3g}")
        elif (finding == ALIASED or (finding == STAGED and problem.gamma)) and not self.fit.merge:
            refute(FINDINGS[finding], "it keeps its data, claims nothing more, and varies its actions to escape loops")
            self.audits_facts, self.claims, self.aliased = False, bool(self.fit.heuristic), True
            problem.looping = True
        elif self.fit.merge:
            refute("states with the same features did not behave alike", "it claims nothing more, and still learns")
            self.audits_facts, self.claims = False, bool(self.fit.heuristic)
            return self.declare(problem.facts.stationary)
        else:
            problem.shared &= finding != STAGED
            refute(FINDINGS[finding], "forgot all transitions" + ", and learns each stage apart" * (finding == STAGED))
            return self.forget()
        return self.restart()
