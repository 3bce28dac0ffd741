"""What every agent offers."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rekwire._core.basics import Configured, Floats, whole
from rekwire._core.fields import Fields
from rekwire._core.learner import GREEDY, KNOWN, OPTIMISTIC, Learner
from rekwire._core.ledger import Ledger
from rekwire.agents.saving import save
from rekwire.envs.facts import Facts
from rekwire.envs.task import Task
from rekwire.features import FeatureMap
from rekwire.spaces import Space

UNDECLARED = "it holds if observation and action alone decide what follows, which stationary=True would declare"


@dataclass
class Binding:
    """All that an agent knows of its task, and keeps."""

    name: str
    facts: Facts
    space: Space
    features: FeatureMap | None

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls(task.name, task.facts, task.space, task.features)


class Agent(Configured, ABC):
    """Settings, and once it has met a task, all that it has learned there.

    Attributes:
        needs_reward_range: Whether it is defined by one, so that a reward outside it is an error.
        gamma: Its discount, if it has one. Its values are then the same at any stage.
        unknowns: Its lifetime λ at each stage.
        provenance: What it knows of the task that gave it its data, to tell that from another.
        stationary: What the task that it last met declared.
    """

    needs_reward_range = True
    gamma: float | None = None
    learner: Learner | None = None
    ledger: Ledger
    task: Binding
    unknowns: Any
    provenance: dict[str, Any]
    stationary: bool | None

    @abstractmethod
    def build(self, task: Binding, ledger: Ledger) -> Learner:
        """An untrained learner for ``task``, which states its guarantee in ``ledger``."""

    def bind(self, task: Task) -> Learner:
        """The learner for ``task``: a new one at first, and after that the same one, if the task still fits."""
        if self.learner is None:
            self._start(Binding.of(task))
        elif not self.space.matches(task.space):
            raise ValueError(f"this agent learned on other observations or actions than {task.name}'s; use a new agent")
        elif not self.facts.matches(task.facts):
            raise ValueError(
                f"this agent learned under {self.facts}, not {task.facts}; declare the same, or use a new agent"
            )
        self._declare(task.facts.stationary)
        if task.cut_at:
            self.ledger.qualify("cut", "none", f"the env cuts episodes at step {task.cut_at}, before the horizon")
        return self.trained()

    def _start(self, task: Binding) -> None:
        if self.needs_reward_range:
            task.facts.require_reward_range(task.name, type(self).__name__)
        ledger = Ledger()
        self.learner, self.ledger, self.task = self.build(task, ledger), ledger, task
        self.unknowns, self.provenance = np.zeros(task.facts.horizon, np.int64), {}

    def _declare(self, stationary: bool | None) -> None:
        self.stationary = stationary
        if stationary is None:
            self.ledger.qualify("undeclared", "assumed", UNDECLARED)
        else:
            self.ledger.caveats.pop("undeclared", None)
        self.trained().declare(stationary)

    @property
    def facts(self) -> Facts:
        return self.task.facts

    @property
    def space(self) -> Space:
        return self.task.space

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
        save(self, path)

    def trained(self) -> Learner:
        """The learner, or an error if there is none yet."""
        if self.learner is None:
            raise ValueError("this agent has met no task yet; call rekwire.run(agent, task, ...) first")
        return self.learner

    def _values(self, view: int, observation: Any, stage: int) -> Floats:
        learner, stage = self.trained(), whole("stage", stage, 0)
        if stage >= self.facts.horizon and not self.gamma:
            raise ValueError(f"stage={stage} is past the horizon; stages count from 0 to {self.facts.horizon - 1}")
        with self.ledger.lock:
            return learner.values(view, self.space.state(observation), range(stage, stage + 1))[0]

    def learned(self) -> dict[str, Any]:
        """All that it has learned, as the named fields of a checkpoint."""
        state = {"ledger": self.ledger.state(), "learner": self.trained().state()}
        return state | {"unknowns": self.unknowns, "provenance": self.provenance, "stationary": self.stationary}

    def restore(self, task: Binding, fields: Fields) -> None:
        """Take up what ``learned`` gave."""
        self._start(task)
        self.ledger.restore(fields.group("ledger"))
        self.trained().restore(fields.group("learner"))
        self._declare(fields.get("stationary", bool | None))
        self.unknowns = fields.array("unknowns", self.unknowns.shape, np.int64)
        self.provenance = fields.get("provenance", dict)

    def __getstate__(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name not in ("learner", "ledger")}
        return own | {"learned": self.learner and self.learned()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in state.items() if name != "learned"})
        if state["learned"]:
            self.restore(self.task, Fields(state["learned"], ""))
