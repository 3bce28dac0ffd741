"""A run in progress: episodes in short chunks, with logging, checkpoints and Ctrl-C in between."""

import math
import os
import re
import signal
import threading
import time
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from rekwire._core.loop import Episodes
from rekwire.agents import Agent
from rekwire.envs.task import Task
from rekwire.experiment.folder import Folder
from rekwire.experiment.identity import fingerprint, versions
from rekwire.experiment.result import Result

CHUNK_SECONDS = 0.02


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
        name = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(agent))
        self.record = {"agent": name, "task": task.describe(), "seed": seed, "versions": versions()}
        self.folder, self.resumes, earlier = None, resume, None
        if logdir is not None:
            self.folder = Folder(logdir, self.record | {"fingerprint": fingerprint(agent)})
            self.folder.claim(agent, resume)
            earlier = self.folder.restore(agent, task.features) if resume else None
        self.learner = agent.bind(task)
        self.loop = Episodes(self.learner, agent.ledger, task, seed, compiled)
        self.first_episode, self.started, self.chunk = agent.episodes, time.perf_counter(), 1
        if earlier:
            self.loop.continue_from(earlier)
            self.first_episode, self.started = earlier.first_episode, self.started - earlier.seconds
        self.unknowns_before = agent.unknowns - self.loop.unknowns
        self.logbook: Any = None
        self.between_episodes = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self.folder:
                from rekwire.experiment.logbook import Logbook

                self.folder.mark(self.agent)
                self.logbook = Logbook(self.folder.path, self.loop, self.learner, self.unknowns_before, self.budget)
                stack.callback(self.logbook.board.close)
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
        if self.loop.halted:
            raise KeyboardInterrupt
        self.loop.halted = True

    def advance(self, episodes: float, steps: float = math.inf, unknowns: float = math.inf, tick: Any = None) -> None:
        """Play until the result has that many episodes, steps or λ, whichever comes first."""
        loop, ledger = self.loop, self.agent.ledger
        while loop.count < episodes and loop.steps < steps and loop.total_unknowns < unknowns:
            if self.loop.halted:
                raise KeyboardInterrupt
            stop = ledger.episode + min(self.chunk, episodes - loop.count)
            if every := self.checkpoint_every:
                stop = min(stop, (ledger.episode // every + 1) * every)
            count, clock, self.between_episodes = int(stop) - ledger.episode, time.perf_counter(), False
            loop.play(count, steps, unknowns)
            self.between_episodes = True
            # The clock only decides how often Python gets a turn. Learning is the same for any chunks.
            self.chunk = min(
                max(int(count * CHUNK_SECONDS / (time.perf_counter() - clock + 1e-9)), 1), 4 * self.chunk, 1 << 20
            )
            if self.logbook:
                self.logbook.catch_up()
            if every and ledger.episode % every == 0:
                self.checkpoint()
            if tick:
                tick(loop.count, loop.steps)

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
            marks=loop.marks[: loop.marked],
            unknown_history=loop.history[: loop.marked],
            places=loop.world.places.table(),
            cuts=loop.cuts,
            compiled=loop.compiled,
            seconds=time.perf_counter() - self.started,
            record=self.record,
        )

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        with self.cleanup:
            if self.loop.count and self.agent.episodes not in self.loop.marks[: self.loop.marked][-1:]:
                self.loop.mark()
            self.final = self.result()
            if error is not None:
                error.result = self.final
            if self.folder:
                self.logbook.finish(self.final)
                # After a broken episode the last checkpoint stays, since only that one resumes exactly.
                wanted = self.checkpoint_every or self.resumes or self.loop.halted or self.folder.checkpoint.exists()
                if wanted and self.between_episodes:
                    self.folder.save(self.agent, self.final)
                else:
                    self.folder.mark(self.agent)
        if self.loop.halted and error is None:
            late = KeyboardInterrupt()
            late.result = self.final  # type: ignore[attr-defined]
            raise late
