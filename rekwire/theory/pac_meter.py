"""The PAC-MDP meter: the quantities of Strehl, Li and Littman (2009), measured exactly on a known model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, positive, whole
from rekwire._core.learner import KNOWN, OPTIMISTIC, Learner
from rekwire._core.loop import Episodes, player
from rekwire.agents import Agent
from rekwire.agents.provenance import Meeting
from rekwire.baselines import E3, DelayedQ, QLearning
from rekwire.envs.places import make_places
from rekwire.envs.task import Task, as_task
from rekwire.theory.exact_audit import tabulate


@dataclass(frozen=True, eq=False)
class Reading:
    """One entry for each step of a discounted agent, or each episode of a finite-horizon one, taken at its state.

    The *current policy* is greedy in the agent's optimistic values V at that moment.

    Attributes:
        epsilon: The tolerance.
        gaps: V* − the current policy's value.
        optimism: V − V*, which should not fall below −ε.
        accuracy: V − the policy's value where known pairs are true and the others pay their Q and stop. It should
            not exceed ε.
        learning_complexity: ζ so far: changes of the values, plus visits to unknown pairs.
    """

    epsilon: float
    gaps: Floats = field(repr=False)
    optimism: Floats = field(repr=False)
    accuracy: Floats = field(repr=False)
    learning_complexity: Floats = field(repr=False)

    @property
    def sample_complexity(self) -> int:
        """The steps or episodes at which the current policy was more than ε below optimal."""
        return int((self.gaps > self.epsilon).sum())

    @property
    def optimism_failures(self) -> int:
        return int((self.optimism < -self.epsilon).sum())

    @property
    def accuracy_failures(self) -> int:
        return int((self.accuracy > self.epsilon).sum())


def meter(agent: Agent, task: Any, epsilon: float, episodes: int, *, seed: int = 0) -> Reading:
    """Train ``agent`` in place, just as ``run`` would, and evaluate its policy exactly whenever that changes."""
    epsilon, task = positive("epsilon", epsilon), as_task(task)
    task.require_model("the meter")
    if isinstance(agent, E3 | QLearning):
        raise ValueError(
            f"the meter is for agents that act greedily on their values, and {type(agent).__name__} does not"
        )
    metered = _Metered(agent, task)
    meeting, places = Meeting(agent, task), make_places(task.space)
    loop = Episodes(metered, agent.ledger, task.facts, whole("seed", seed, 0), places)
    try:
        with meeting.playing():
            player(task.world(), loop).play(whole("episodes", episodes))
    finally:
        meeting.update()
        agent.unknowns += loop.unknowns
    return Reading(epsilon, *np.array(metered.rows).T)


class _Metered(Learner):
    """Stands between the loop and the learner."""

    def __init__(self, agent: Agent, task: Task) -> None:
        self.learner, self.agent, self.task = agent.meet(task), agent, task
        self.model, self.gamma = task.require_model("the meter"), getattr(agent, "gamma", None)
        optimal = self.model.solve_discounted(self.gamma) if self.gamma else self.model.solve(task.horizon)[0]
        self.optimal = optimal.max(axis=1)
        self.core: Any = getattr(self.learner, "core", None)
        self.rows, self.masked = list[tuple[float, ...]](), set[int]()
        self.q, self.updates, self.complexity, self.stale = np.zeros(0), None, -1, True

    def begin(self, seed: int) -> None:
        self.learner.begin(seed)

    def restrict(self, state: int, mask: Any) -> bool:
        self.stale |= state not in self.masked
        self.masked.add(state)
        return self.learner.restrict(state, mask)

    def choose(self, stage: int, state: int) -> int:
        if self.gamma or stage == 0:
            if self.stale:
                self.evaluate()
            self.rows.append((*self.measures[state], self.complexity))
        return self.learner.choose(stage, state)

    def learn(self, stage: int, state: int, action: int, reward: float, successor: int, terminated: bool) -> bool:
        self.complexity += not self.known[0 if self.gamma else stage, state, action]
        unknown = self.learner.learn(stage, state, action, reward, successor, terminated)
        # Most cores count their changes, which saves looking at every value after every step.
        updates = getattr(self.core, "updates", None)
        self.stale |= updates is None or updates != self.updates
        self.updates = updates
        return unknown

    def evaluate(self) -> None:
        stages, self.stale = 1 if self.gamma else self.task.horizon, False
        q = tabulate(self.agent, self.task, OPTIMISTIC, stages)
        self.complexity += not np.array_equal(q, self.q)
        self.q, model, states = q, self.model, np.arange(self.model.states)
        policy, values = q.argmax(axis=2), q.max(axis=2)
        if isinstance(self.agent, DelayedQ):
            onward = self.gamma * values if self.gamma else [*values[1:], np.zeros(model.states)]
            self.known = q - [model.backup(later) for later in onward] <= 3 * self.agent.ledger.settings["epsilon1"]
        else:
            self.known = np.isfinite(tabulate(self.agent, self.task, KNOWN, stages))
        if self.gamma:
            true = model.evaluate_discounted(policy[0], self.gamma)
            believed = model.evaluate_discounted(policy[0], self.gamma, ~self.known[0, states, policy[0]], values[0])
        else:
            true, believed = model.evaluate(policy, stages)[0], np.zeros(model.states)
            for stage in reversed(range(stages)):
                believed = np.where(self.known[stage], model.backup(believed), q[stage])[states, policy[stage]]
        self.measures = np.column_stack([self.optimal - true, values[0] - self.optimal, values[0] - believed]).tolist()
