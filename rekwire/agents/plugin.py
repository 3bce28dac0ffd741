"""REKWIRE with a regressor that has only ``predict`` and ``update``.

Such a regressor cannot change a label, so re-labelling trains a fresh copy on the kept transitions. It has no
width to grade optimism by, so every λ is worth the cap.
"""

import math

from rekwire.agents.copies import Copies, claim_for_plugin
from rekwire.agents.design import Design
from rekwire.agents.learner import GREEDY, Budgets, Inspectable, stage_budgets
from rekwire.agents.relabelling import Plan, Relabelling
from rekwire.agents.rows import ENDED, VISITOR
from rekwire.agents.setup import Setup
from rekwire.spaces import State

CALLS_PER_STEP = 400  # Updates that re-labelling may replay for each step taken.
MAX_KEPT = 100_000


class PluginRekwire(Relabelling):
    """The kept transitions, in order, and the copies that are trained on them."""

    copies: Copies

    def __init__(self, setup: Setup) -> None:
        self.design = Design(setup)
        super().__init__(setup)

    def forget(self, rows: int) -> None:
        self.kept: list[tuple[int, float, int]] = []  # stage, reward and successor, beside each of the inputs
        self.copies = Copies(self.setup, [])
        self.swept, self.heard = 0, False
        self._answers: dict[int, dict[tuple[int, int], float]] = {}  # a cache for each stage
        super().forget(rows)

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_answers": {}}

    def configure(self) -> None:
        self.noises = self.setup.facts.label_noise()
        self.setup.ledger.claim(*claim_for_plugin(self.setup))

    def admit(self, row: int, state: State) -> None:
        self.design.write(row, state)
        super().admit(row, state)
        self.plan.values[:, row] = self.caps  # The row may have stood for another state.

    def begin(self, seed: int) -> None:
        # Sweep when the data have grown, or when an episode without λ suggests that stale labels mislead it.
        due = len(self.kept) > (1.05 if self.heard else 1.0) * self.swept
        if due and self.has_credit(CALLS_PER_STEP):
            self.spent += len(self.kept) * self.horizon / self.store.layers
            self.sweep(self.plan)
            self.swept = len(self.kept)
        self.heard = False

    def choose(self, stage: int, row: int) -> int:
        return self.best(self.plan, stage, row)[0]

    def learn(self, stage: int, row: int, action: int, reward: float, successor: int) -> bool:
        answer = self.answer(self.plan, stage, row, action)
        self.steps += 1
        unknown = answer != answer
        self.heard |= unknown
        useful = unknown or (self.audited and self.refutes(answer, stage, reward, successor))
        if len(self.kept) >= MAX_KEPT:
            self.note_full()
        elif (useful or self.setup.space.size) and self.keep(stage, row, action, reward, successor) and useful:
            self.copies.inputs.append(self.design.vector(row, action))
            self.kept.append((stage, reward, successor))
            for fitted in range(self.horizon) if self.setup.shared else [stage]:
                self.copies.update(fitted, len(self.kept) - 1, reward + float(self.plan.values[fitted + 1, successor]))
                self._answers.pop(fitted, None)
        return unknown

    def refutes(self, answer: float, stage: int, reward: float, successor: int) -> bool:
        """Whether a known answer is further from its label than ε and noise explain."""
        if successor != ENDED and not self.store.held[successor] and stage + 1 < self.horizon:
            self.settle(self.plan, stage + 1, successor)
        error = abs(self.clip(stage, reward + self.plan.values[stage + 1, successor]) - answer)
        risk = self.plan.risk + math.log(4.0 * self.steps * (self.steps + 1))
        if error <= self.epsilons[stage] + self.horizon * self.toll + self.noises[stage] * math.sqrt(2 * risk):
            return False
        if not self.setup.ledger.refutations:
            self.setup.ledger.refute("a known answer was off by more than ε", "it now also trains on such transitions")
        return True

    def answer(self, plan: Plan, stage: int, row: int, action: int) -> float:
        copies = self.copies if plan is self.plan else plan.copies
        if not self.setup.space.size or row == VISITOR or plan is not self.plan:
            return self.clip(stage, copies.predict(stage, self.design.vector(row, action)))
        answers = self._answers.setdefault(stage, {})
        if (row, action) not in answers:
            answers[row, action] = self.clip(stage, copies.predict(stage, self.design.vector(row, action)))
        return answers[row, action]

    def value(self, plan: Plan, stage: int, row: int, action: int) -> float:
        answer = self.answer(plan, stage, row, action)
        if answer == answer:
            return answer - self.toll
        return self.floors[stage] - 2 * self.toll if plan.kind == GREEDY else self.caps[stage]

    def sweep(self, plan: Plan) -> None:
        if plan is not self.plan:
            plan.copies = Copies(self.setup, self.copies.inputs)
        copies = self.copies if plan is self.plan else plan.copies
        for stage in reversed(range(self.horizon)):
            kept = {number: entry for number, entry in enumerate(self.kept) if self.setup.shared or entry[0] == stage}
            if stage + 1 < self.horizon:
                for row in {successor for _, _, successor in kept.values()} - {ENDED}:
                    self.settle(plan, stage + 1, row)
            onward = plan.values[stage + 1].tolist()
            copies.rebuild(stage, list(kept), [reward + onward[successor] for _, reward, successor in kept.values()])
            self._answers.pop(stage, None)

    def prepare_bounds(self, delta: float) -> tuple[str, str]:
        return Inspectable.prepare_bounds(self, delta)

    def budgets(self) -> Budgets:
        if self.setup.ledger.refutations:
            return None
        return stage_budgets(self.copies.budgets(), shared=False)
