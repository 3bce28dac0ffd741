"""A run in progress: episodes in short chunks, with logging, checkpoints and Ctrl-C in between."""

import math
import os
import signal
import threading
import time
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from rekwire.agents import Agent
from rekwire.agents.loop import Episodes
from rekwire.envs.task import Task
from rekwire.experiment.folder import Folder
from rekwire.experiment.identity import fingerprint, versions
from rekwire.experiment.result import Result

CHUNK_SECONDS = 0.02
DENSE_MARKS = 256  # Each of the first episodes is logged; after that, 32 each time their number doubles.


def next_mark(episode: int) -> int:
    """The next lifetime episode count at which to log."""
    stride = 1 if episode < DENSE_MARKS else 1 << (episode.bit_length() - 6)
    return (episode // stride + 1) * stride


class Session:
    """Use it as a context manager, and call ``advance``. An error leaves with the run so far as its ``result``."""

    def __init__(
        self,
        agent: Agent,
        task: Task,
        seed: int,
        logdir: str | os.PathLike[str] | None = None,
        *,
        resume: bool = False,
        checkpoint_every: int | None = None,
        budget: float | None = None,
        compiled: bool = True,
    ) -> None:
        if not isinstance(agent, Agent):
            raise TypeError(f"{agent!r} is not an agent; pass an instance such as rekwire.Rekwire()")
        self.agent, self.task, self.checkpoint_every, self.budget = agent, task, checkpoint_every, budget
        self.record = {"agent": repr(agent), "task": task.describe(), "seed": seed, "versions": versions()}
        self.folder, earlier = None, None
        if logdir is not None:
            self.folder = Folder(logdir, self.record | {"fingerprint": fingerprint(agent)})
            self.folder.claim(agent, resume)
            earlier = self.folder.restore(agent, task.features) if resume else None
        self.learner = agent.bind(task)
        self.loop = Episodes(self.learner, agent.ledger, task, seed, compiled)
        self.first_episode, self.started, self.chunk = agent.episodes, time.perf_counter(), 1
        self.marks: list[int] = []
        self.history: list[Any] = []
        if earlier:
            self._take_over(earlier)
        self.unknowns_before = agent.unknowns - self.loop.unknowns
        self.events_logged = len(agent.ledger.events) if agent.episodes else 0
        self.budgets, self.budgets_at = None, -1
        self.board: Any = None
        self.interrupted = self.between_episodes = False

    def _take_over(self, earlier: Result) -> None:
        regret = np.zeros(earlier.episodes) if earlier.regret is None else earlier.regret
        self.loop.continue_from(earlier.returns, regret, earlier.lengths, earlier.episode_unknowns, earlier.unknowns)
        self.loop.cuts, self.first_episode = earlier.cuts, earlier.first_episode
        self.loop.world.places.restore(earlier.places)
        self.started -= earlier.seconds
        self.marks, self.history = earlier.marks.tolist(), list(earlier.unknown_history)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self.folder:
                from rekwire.experiment.board import Board

                self.folder.mark(self.agent)
                self.board = Board(self.folder.path, self.task.horizon, self.agent.episodes)
                stack.callback(self.board.close)
            if (
                threading.current_thread() is threading.main_thread()
                and signal.getsignal(signal.SIGINT) is signal.default_int_handler
            ):
                stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, self._interrupt))
            self.cleanup = stack.pop_all()
        self.between_episodes = True
        return self

    def _interrupt(self, *_: Any) -> None:
        """The first Ctrl-C lets the episode end, so that the checkpoint is whole. The second does not."""
        if self.interrupted:
            raise KeyboardInterrupt
        self.interrupted = True

    def advance(self, episodes: float, steps: float = math.inf, unknowns: float = math.inf, tick: Any = None) -> None:
        """Play until the result has that many episodes, steps or λ, whichever comes first."""
        loop, ledger = self.loop, self.agent.ledger
        while loop.count < episodes and loop.steps < steps and loop.total_unknowns < unknowns:
            if self.interrupted:
                raise KeyboardInterrupt
            mark = next_mark(ledger.episode)
            stop = min(mark, ledger.episode + self.chunk, ledger.episode + episodes - loop.count)
            if every := self.checkpoint_every:
                stop = min(stop, (ledger.episode // every + 1) * every)
            count, clock, self.between_episodes = int(stop) - ledger.episode, time.perf_counter(), False
            loop.play(count, steps, unknowns)
            self.between_episodes = True
            # The clock only decides how often Python gets a turn. Learning is the same for any chunks.
            self.chunk = min(
                max(int(count * CHUNK_SECONDS / (time.perf_counter() - clock + 1e-9)), 1), 4 * self.chunk, 1 << 20
            )
            if ledger.episode == mark:
                self.log()
            if every and ledger.episode % every == 0:
                self.checkpoint()
            if tick:
                tick(loop.count, loop.steps)

    def log(self) -> None:
        """Log the episodes since the last point, if there are any."""
        loop, ledger, last = (self.loop, self.agent.ledger, self.marks[-1] if self.marks else self.first_episode)
        if ledger.episode == last:
            return
        self.marks.append(ledger.episode)
        self.history.append(loop.unknowns.copy())
        if not self.board:
            return
        recent, lifetime = slice(last - self.first_episode, loop.count), self.unknowns_before + loop.unknowns
        total = int(lifetime.sum())
        values = {"episode/return": loop.returns[recent].mean(), "episode/length": loop.lengths[recent].mean()}
        values |= {"unknowns/total": total, "unknowns/per_episode": loop.episode_unknowns[recent].mean()}
        if len(loop.gaps):
            values |= {"episode/regret": loop.regrets[recent].mean(), "episode/total_regret": loop.total_regret}
        if (moment := (ledger.episode.bit_length(), len(ledger.events))) != self.budgets_at:
            self.budgets, self.budgets_at = self.learner.budgets(), moment
        if self.budgets and self.budgets[1]:
            values |= {"budget/theory": self.budgets[1], "budget/share": total / self.budgets[1]}
        if self.budget:
            values |= {"budget/yours": self.budget, "budget/share_of_yours": total / self.budget}
        values["audit/refutations"] = ledger.refutations
        self.board.scalars(ledger.episode, values | self.board.stage_scalars(lifetime))
        if events := ledger.events[self.events_logged :]:
            lines = (f"episode {event.episode}, {event.kind}: {event.message}" for event in events)
            self.board.text(ledger.episode, "audit/events", "\n".join(lines))
            self.events_logged = len(ledger.events)
        self.board.flush()

    def checkpoint(self) -> None:
        if self.folder:
            self.folder.save(self.agent, self.result())

    def result(self) -> Result:
        """The run so far."""
        loop, ledger, done = self.loop, self.agent.ledger, slice(self.loop.count)
        self.agent.unknowns = self.unknowns_before + loop.unknowns
        budgets, total_budget = self.learner.budgets() or (None, None)
        return Result(
            returns=loop.returns[done],
            regret=loop.regrets[done] if len(loop.gaps) else None,
            lengths=loop.lengths[done],
            episode_unknowns=loop.episode_unknowns[done],
            unknowns=loop.unknowns.copy(),
            budgets=None if budgets is None else budgets * np.ones(self.task.horizon),
            total_budget=total_budget,
            budget=self.budget,
            guarantee=ledger.guarantee,
            reason=ledger.reason,
            settings=dict(ledger.settings),
            events=list(ledger.events),
            first_episode=self.first_episode,
            marks=np.array(self.marks, np.int64),
            unknown_history=np.array(self.history, np.int64).reshape(-1, self.task.horizon),
            places=loop.world.places.table(),
            cuts=loop.cuts,
            compiled=loop.compiled,
            seconds=time.perf_counter() - self.started,
            record=self.record,
        )

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        with self.cleanup:
            self.log()
            self.final = self.result()
            if error is not None:
                error.result = self.final
            if self.folder:
                self.folder.mark(self.agent)
                self.board.overview(self.final)
                self.board.text(self.agent.episodes, "run/summary", self.final.summary())
                # After a broken episode the last checkpoint stays, since only that one resumes exactly.
                if self.between_episodes:
                    self.folder.save(self.agent, self.final)
        if self.interrupted and error is None:
            late = KeyboardInterrupt()
            late.result = self.final  # type: ignore[attr-defined]
            raise late
