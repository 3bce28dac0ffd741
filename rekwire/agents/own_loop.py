"""``explore`` and ``observe``: the steps of a loop that is the user's own.

They go through the same ``Episodes`` as those of ``run``. Episodes have no names here: a step continues the one that
has waited longest at its stage and state, which is the right one if a vector's envs always come in the same order.
"""

import numbers
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from rekwire._core.basics import finite_number, whole
from rekwire._core.loop import Episodes
from rekwire._core.masks import as_mask
from rekwire.spaces import State

MAX_WAITING = 65_536  # Past this many episodes in play, those that wait longest count as over.
HANDED = "it holds if the transitions handed to it are the task's own, each given once and none chosen by its outcome"


class OwnLoop:
    """The episodes in play. A ``tracker`` is called after each one."""

    def __init__(self, agent: Any, episodes: Episodes) -> None:
        self.agent: Any = weakref.proxy(agent)
        self.episodes, self.space = episodes, agent.space
        self.horizon, self.lock, self.limits = (
            episodes.horizon,
            episodes.ledger.lock,
            (episodes.lowest, episodes.highest),
        )
        self.choose, self.learn = episodes.learner.choose, episodes.learn
        self.tracker: Callable[[], None] | None = None
        self.seed: int | None = None  # that of an episode which the learner has begun, and which has had no step yet
        self.explored, self.fed = 0, False  # choices that no step has answered yet; whether there has been a step
        self.place: Any = None  # the stage and state that the episode in play has reached
        self.waiting, self.waiters = dict[Any, deque[Any]](), 0
        self.latest: tuple[Any, State] = None, 0

    def explore(self, observation: Any, stage: int, mask: Any) -> int:
        state = self.state(observation)
        if type(stage) is not int or not 0 <= stage < self.horizon:
            stage = self.stage(stage)
        mask = None if mask is None else as_mask(mask, self.space.actions)
        with self.lock:
            if stage == 0 and self.seed is None:
                self.begin()
            if mask is not None:
                self.episodes.restrict(state, mask)
            self.explored += 1
            return self.choose(stage, state) + self.space.first_action

    def observe(
        self,
        observation: Any,
        stage: int,
        action: int,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool,
        next_mask: Any,
    ) -> bool:
        """Check it all, and only then learn."""
        state, space = self.state(observation), self.space
        successor = state if terminated else self.state(next_observation)
        if type(stage) is not int or not 0 <= stage < self.horizon:
            stage = self.stage(stage)
        if type(action) is not int or not 0 <= action - space.first_action < space.actions:
            action = self.action(action)
        if type(reward) is not float:
            reward = finite_number("the reward", reward)
        if not self.limits[0] <= reward <= self.limits[1]:
            self.episodes.reject(stage, reward)
        next_mask = None if next_mask is None or terminated else as_mask(next_mask, space.actions)
        with self.lock:
            action, terminated = action - space.first_action, bool(terminated)
            return self.step(stage, state, action, reward, successor, terminated, truncated, next_mask)

    def step(
        self,
        stage: int,
        state: State,
        action: int,
        reward: float,
        successor: State,
        terminated: bool,
        truncated: bool,
        next_mask: Any,
    ) -> bool:
        episodes, numbered = self.episodes, self.space.size
        if stage == 0 or self.waiters or self.place != (stage, state if numbered else state.tobytes()):
            self.switch(stage, state if numbered else state.tobytes())
        if self.explored:
            self.explored -= 1
        else:
            self.choose(stage, state)  # It plans when it chooses.
        last = terminated or truncated or stage + 1 == self.horizon
        if next_mask is not None and not (last and numbered):
            episodes.restrict(successor, next_mask)
        self.place = stage + 1, successor if numbered else successor.tobytes()
        if unknown := self.learn(stage, state, action, reward, successor, terminated):
            self.agent.unknowns = self.agent.unknowns.copy()  # The user may be keeping the one before.
            self.agent.unknowns[stage] += 1
        if last:
            self.end(not terminated and stage + 1 < self.horizon)
        return unknown

    def begin(self) -> None:
        self.seed = self.episodes.draw_seed(self.waiters + (self.place is not None))
        self.episodes.begin()

    def switch(self, stage: int, key: Any) -> None:
        """Put the episode in play that a step from here belongs to."""
        episodes = self.episodes
        if not self.fed:
            self.fed = True
            episodes.ledger.qualify("handed", "assumed", HANDED)
        if stage == 0 and self.seed is None:
            self.begin()
        if self.place is not None:
            self.waiting.setdefault(self.place, deque()).append(episodes.suspend())
            self.waiters += 1
        if (stage, key) in self.waiting:
            return self.take((stage, key))
        if self.waiters > MAX_WAITING:
            self.take(next(iter(self.waiting)))
            self.end(False)
        episodes.resume()
        if stage == 0:
            episodes.episode_seed, self.seed = self.seed or 0, None
        return None

    def take(self, place: Any) -> None:
        self.episodes.resume(self.waiting[place].popleft())
        self.waiters -= 1
        if not self.waiting[place]:
            del self.waiting[place]

    def end(self, cut: bool) -> None:
        self.place = None
        self.episodes.end(cut)
        if self.tracker:
            self.tracker()

    def end_all(self) -> None:
        """Count the episodes in play as over."""
        with self.lock:
            if self.place is not None:
                self.end(False)
            while self.waiting:
                self.take(next(iter(self.waiting)))
                self.end(False)

    def state(self, observation: Any) -> State:
        """An array comes three times in a row, and perhaps in a buffer that the env writes to."""
        if self.space.size or not hasattr(observation, "tobytes"):
            return self.space.state(observation)
        if (content := (observation.dtype, observation.tobytes())) != self.latest[0]:
            self.latest = content, self.space.state(observation)
        return self.latest[1]

    def stage(self, stage: Any) -> int:
        return checked_stage(stage, self.horizon, bool(self.agent.gamma))

    def action(self, action: Any) -> int:
        first, number = self.space.first_action, action.item() if getattr(action, "ndim", None) == 0 else action
        if not (isinstance(number, numbers.Real) and number in range(first, first + self.space.actions)):
            raise ValueError(f"action {action!r} is not one of {first} to {first + self.space.actions - 1}")
        return int(number)  # type: ignore[call-overload]


def checked_stage(stage: Any, horizon: int, discounts: bool) -> int:
    """With a discount an episode may go on for ever, and is taken a horizon at a time."""
    if stage is None:
        raise ValueError("stage=None is not valid; pass the number of steps that the episode has had")
    if (stage := whole("stage", stage, 0)) >= horizon and not discounts:
        raise ValueError(f"stage={stage} is past the horizon; stages count from 0 to {horizon - 1}")
    return stage % horizon
