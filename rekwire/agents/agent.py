"""What every agent offers."""

import os
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from rekwire._core.basics import Configured, Floats, whole
from rekwire.agents.learner import GREEDY, KNOWN, OPTIMISTIC, Learner, Ledger
from rekwire.envs.facts import Facts
from rekwire.envs.task import Task
from rekwire.spaces import Space


class Agent(Configured, ABC):
    """Settings, and once it has met a task, all that it has learned there."""

    learner: Learner | None = None
    ledger: Ledger
    facts: Facts
    space: Space
    unknowns: Any  # lifetime λ for each stage

    @abstractmethod
    def build(self, task: Task, ledger: Ledger) -> Learner:
        """An untrained learner for ``task``, which states its guarantee in ``ledger``."""

    def bind(self, task: Task) -> Learner:
        """The learner for ``task``: a new one at first, and after that the same one, if the task still fits."""
        if self.learner is None:
            ledger = Ledger()
            self.learner = self.build(task, ledger)
            self.ledger, self.facts, self.space = ledger, task.facts, task.space
            self.unknowns = np.zeros(task.horizon, np.int64)
        elif not self.space.matches(task.space):
            raise ValueError(f"this agent learned on other observations or actions than {task.name}'s; use a new agent")
        elif not self.facts.matches(task.facts):
            raise ValueError(
                f"this agent learned under {self.facts}, not {task.facts}; declare the same, or use a new agent"
            )
        return self.learner

    @property
    def episodes(self) -> int:
        """Episodes played in its lifetime."""
        return self.ledger.episode if self.learner else 0

    def act(self, observation: Any, stage: int = 0) -> int:
        """The learned policy's action, without exploring. Stages count from 0."""
        return int(self._values(GREEDY, observation, stage).argmax()) + self.space.first_action

    def q_values(self, observation: Any, stage: int = 0) -> Floats:
        """The optimistic action values that it explores by, in the task's reward units."""
        return self._values(OPTIMISTIC, observation, stage)

    def predictions(self, observation: Any, stage: int = 0) -> list[float | None]:
        """What it claims to know of each action's value, with ``None`` for λ."""
        return [value if value == value else None for value in self._values(KNOWN, observation, stage).tolist()]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint that ``rekwire.load`` opens."""
        from rekwire.experiment.checkpoint import save

        save(self, path)

    def trained(self) -> Learner:
        """The learner, or an error if there is none yet."""
        if self.learner is None:
            raise ValueError("this agent has met no task yet; call rekwire.run(agent, task, ...) first")
        return self.learner

    def _values(self, view: int, observation: Any, stage: int) -> Floats:
        learner, stage = self.trained(), whole("stage", stage, 0)
        if stage >= self.facts.horizon:
            raise ValueError(f"stage={stage} is past the horizon; stages count from 0 to {self.facts.horizon - 1}")
        return learner.values(view, self.space.state(observation), range(stage, stage + 1))[0]
