"""What every agent offers."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rekwire._core.basics import Configured, Floats, whole
from rekwire._core.fields import Fields
from rekwire._core.learner import GREEDY, KNOWN, OPTIMISTIC, Learner
from rekwire._core.ledger import Ledger
from rekwire._core.loop import Episodes, Interpreted
from rekwire._core.masks import as_mask, masked
from rekwire.agents.own_loop import OwnLoop, checked_stage
from rekwire.agents.provenance import Meeting
from rekwire.agents.saving import save
from rekwire.envs.facts import Facts
from rekwire.envs.places import make_places
from rekwire.envs.running_statistics import read_statistics
from rekwire.envs.task import Task, as_task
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
    _loop: OwnLoop | None = None  # the user's own,
    _meeting: Meeting | None = None  # and the task that they said it is on

    @abstractmethod
    def build(self, task: Binding, ledger: Ledger) -> Learner:
        """An untrained learner for ``task``, which states its guarantee in ``ledger``."""

    def bind(self, task: Any, seed: int = 0) -> Self:
        """Get ready for a loop of your own on ``task``, which calls ``explore`` and ``observe``.

        ``seed`` is as for ``run``, but decides only the agent's own draws: you seed the env.

        >>> import rekwire as rk
        >>> env = rk.envs.RiverSwim()
        >>> agent, (observation, _) = rk.Rekwire().bind(env), env.reset(seed=0)
        >>> action = agent.explore(observation, 0)
        >>> following, reward, terminated, truncated, _ = env.step(action)
        >>> agent.observe(observation, 0, action, reward, following, terminated)
        True
        """
        task, seed = as_task(task), whole("seed", seed, 0)
        self.meet(task)
        self.enter_loop(Meeting(self, task), self.account(seed))
        return self

    def explore(self, observation: Any, stage: int, mask: Any = None) -> int:
        """The action to learn by. ``mask`` has a flag for each action, which is true if it is allowed."""
        return (self._loop or self._unbound_loop()).explore(observation, stage, mask)

    def observe(
        self,
        observation: Any,
        stage: int,
        action: int,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool = False,
        next_mask: Any = None,
    ) -> bool:
        """Learn from a step, and return whether its action had been λ. A step that is refused changes nothing.

        The action need not be the one that ``explore`` gave, and episodes may interleave.

        Args:
            terminated: Whether the state ended the episode, as opposed to a time limit.
            truncated: Whether a time limit did. It need not be given at the horizon.
            next_mask: The mask of ``next_observation``, so that this step's label need not wait for ``explore``.
        """
        loop = self._loop or self._unbound_loop()
        return loop.observe(observation, stage, action, reward, next_observation, terminated, truncated, next_mask)

    def account(self, seed: int, task: Task | None = None, compiled: bool = True) -> Episodes:
        """What takes its steps and counts them. With ``task``, it also counts regret and where λ falls on a grid."""
        learner, places = self.trained(), make_places(self.space, task and task.env.unwrapped)
        stepped = learner if compiled and not learner.interpreted else Interpreted(learner)
        return Episodes(stepped, self.ledger, self.facts, seed, places, task and task.gaps, self.needs_reward_range)

    def enter_loop(self, meeting: Meeting | None, episodes: Episodes) -> OwnLoop:
        """Send ``explore`` and ``observe`` to ``episodes``."""
        self._loop, self._meeting = OwnLoop(self, episodes), meeting
        return self._loop

    def leave_loop(self, tracked: bool = False) -> None:
        """End the episodes that a user's loop has left in play."""
        if self._loop and self._loop.tracker and not tracked:
            raise ValueError("rekwire.track has bound this agent; call bind, run or fit before or after its block")
        if self._loop:
            self._loop.end_all()
            self._note_task()
        self._loop = self._meeting = None

    def _unbound_loop(self) -> OwnLoop:
        """An agent that has met its task needs no ``bind``."""
        return self.enter_loop(None, self.account(0))

    def _note_task(self) -> None:
        if self._meeting and self._loop and self._loop.fed:
            self._meeting.take_note()

    def statistics(self) -> dict[str, Any]:
        """The running statistics of its task's wrappers, as it has learned under them."""
        return read_statistics(self._meeting.task.env) if self._meeting else self.provenance.get("statistics", {})

    def require_spaces(self, task: Task) -> None:
        if not self.space.matches(task.space):
            raise ValueError(f"this agent learned on other observations or actions than {task.name}'s; use a new agent")

    def meet(self, task: Task) -> Learner:
        """The learner for ``task``: a new one at first, and after that the same one, if the task still fits."""
        if self.learner is None:
            self._start(Binding.of(task))
        self.require_spaces(task)
        if not self.facts.matches(task.facts):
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

    def act(self, observation: Any, stage: int = 0, mask: Any = None) -> int:
        """The learned policy's action, without exploring. Stages count from 0.

        Without a ``mask``, it keeps to those that it has seen at this observation.
        """
        values = self._values(GREEDY, observation, stage)
        values = values if mask is None else masked(values, as_mask(mask, len(values)))
        return int(values.argmax()) + self.space.first_action

    def q_values(self, observation: Any, stage: int = 0) -> Floats:
        """The optimistic action values that it explores by, in the task's reward units. A masked one is −∞."""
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
            raise ValueError(
                "this agent has met no task yet; call rekwire.run(agent, task, ...) or agent.bind(task) first"
            )
        return self.learner

    def _values(self, view: int, observation: Any, stage: int) -> Floats:
        learner, stage = self.trained(), checked_stage(stage, self.facts.horizon, bool(self.gamma))
        with self.ledger.lock:
            return learner.values(view, self.space.state(observation), range(stage, stage + 1))[0]

    def learned(self) -> dict[str, Any]:
        """All that it has learned, as the named fields of a checkpoint."""
        self._note_task()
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

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Undo whatever it learns within the block, if that raises."""
        self.leave_loop()
        state = self.__getstate__()
        state["learned"] = copy.deepcopy(state["learned"])
        try:
            yield
        except BaseException:
            vars(self).clear()
            self.__setstate__(state)
            raise

    def __getstate__(self) -> dict[str, Any]:
        learned, left_out = self.learner and self.learned(), ("learner", "ledger", "_loop", "_meeting")
        own = {name: value for name, value in vars(self).items() if name not in left_out}
        return own | {"learned": learned}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in state.items() if name != "learned"})
        if state["learned"]:
            self.restore(self.task, Fields(state["learned"], ""))


def require_agent(agent: Any) -> None:
    if not isinstance(agent, Agent):
        raise TypeError(f"{agent!r} is not an agent; pass an instance such as rekwire.Rekwire(), or a loaded one")
