"""The exact audit: every known prediction against the task's model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints
from rekwire._core.learner import GREEDY, KNOWN, OPTIMISTIC
from rekwire.agents import Agent
from rekwire.envs.task import Task, as_task


@dataclass(frozen=True, eq=False)
class Audit:
    """How wrong an agent's known predictions are. Arrays are ``[stage, state, action]``, with NaN for λ.

    Attributes:
        errors: Against what they claim: the exact backup of the agent's own next-stage values.
        optimal_errors: Against Q*. They include later stages' optimism, so nothing is promised of them.
        promised: Each stage's ε, or ``None`` if the agent promises none.
        policy_value, optimal_value: The exact values of ``agent.act`` and of an optimal policy.
    """

    errors: Floats
    optimal_errors: Floats
    promised: Floats | None
    policy_value: float
    optimal_value: float

    @property
    def known(self) -> Ints:
        """How many predictions are known at each stage."""
        return np.isfinite(self.errors).sum(axis=(1, 2))

    @property
    def worst(self) -> Floats:
        """The largest error at each stage; 0 where nothing is known."""
        return np.nan_to_num(abs(self.errors)).max(axis=(1, 2))

    @property
    def violations(self) -> int:
        """How many predictions break the promise, beyond rounding."""
        if self.promised is None:
            return 0
        rounding = 1e-8 * (1 + abs(self.optimal_value))
        return int((abs(self.errors) > self.promised[:, None, None] + rounding).sum())

    def __repr__(self) -> str:
        promised = (
            ["-"] * len(self.errors) if self.promised is None else [f"{epsilon:.4g}" for epsilon in self.promised]
        )
        rows = enumerate(zip(self.known, self.worst, promised, strict=True))
        lines = [f"{stage:>5}  {known:>7,}  {worst:>11.4g}  {epsilon:>9}" for stage, (known, worst, epsilon) in rows]
        closing = f"{self.violations} violations; policy value {self.policy_value:.6g} of {self.optimal_value:.6g}"
        return "\n".join(["stage    known  worst error   promised", *lines, closing])


def audit(agent: Agent, task: Any) -> Audit:
    """Compare all that a finite-horizon ``agent`` claims to know with the exact values. It needs the task's model."""
    task = as_task(task)
    model, facts = task.require_model("the exact audit"), task.facts
    if getattr(agent, "gamma", None):
        raise ValueError("the exact audit is for finite-horizon agents; measure a discounted one with rekwire.meter")
    agent.trained()
    agent.meet(task)
    claims, values = tabulate(agent, task, KNOWN), tabulate(agent, task, OPTIMISTIC).max(axis=2)
    backups = np.array([model.backup(onward) for onward in [*values[1:], np.zeros(model.states)]])
    # Optimistic values can back up to more than can be earned, and an agent knows better than to claim that.
    backups = backups.clip(facts.action_floors()[:-1, None, None], facts.caps()[:-1, None, None])
    policy_value = task.policy_value(tabulate(agent, task, GREEDY).argmax(axis=2))
    return Audit(
        claims - backups, claims - model.solve(task.horizon), agent.ledger.epsilons, policy_value, task.optimal_value()
    )


def tabulate(agent: Agent, task: Task, view: int, stages: int | None = None) -> Floats:
    """A view of the agent's action values as ``[stage, state, action]``."""
    learner, covered = agent.trained(), range(stages or task.horizon)
    return np.stack([learner.values(view, state, covered) for state in range(task.space.size or 0)], axis=1)
