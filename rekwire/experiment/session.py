"""A run in progress: episodes in short chunks, with logging, checkpoints and signals in between."""

import math
import os
import re
import signal
import time
import warnings
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from rekwire._core.loop import player
from rekwire.agents.agent import Agent, require_agent
from rekwire.agents.provenance import Meeting
from rekwire.envs.task import Task
from rekwire.experiment.budget import Budget, stage_remaining
from rekwire.experiment.evaluation import Evaluations
from rekwire.experiment.folder import Folder, locked
from rekwire.experiment.identity import versions
from rekwire.experiment.result import Result
from rekwire.experiment.signals import ENDING, HeldSignals

CHUNK_SECONDS = 0.02
CHECKPOINT_SECONDS = 120.0

# Asked between chunks. It is how ``compare`` stops the runs in other processes.
should_stop: ContextVar[Callable[[], bool]] = ContextVar("should_stop", default=lambda: False)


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
        budget: Any = None,
        compiled: bool = True,
        evaluations: Evaluations | None = None,
    ) -> None:
        require_agent(agent)
        agent.leave_loop()
        self.agent, self.task, self.checkpoint_every = agent, task, checkpoint_every
        self.budget, self.certifies = Budget.of(budget, task.horizon), False
        name = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(agent))
        self.record = {"agent": name, "task": task.describe(), "seed": seed, "versions": versions()}
        self.folder, earlier = None, None
        if logdir is not None:
            self.folder = Folder(logdir, self.record, agent, task)
            with locked(self.folder.path):
                self.folder.claim(resume)
                earlier = self.folder.restore() if resume and self.folder.checkpoint.exists() else None
        self.learner = agent.meet(task)
        self.meeting = Meeting(agent, task)
        self.loop = agent.account(seed, task, compiled)
        self.player: Any = player(task.world(), self.loop)
        self.evaluations, self.stopped = evaluations or Evaluations(), False
        self.evaluations.start(agent, task, seed, earlier)
        self.first_episode, self.started, self.chunk = agent.episodes, time.perf_counter(), 1
        self.saved_at = self.started
        if earlier:
            self.loop.continue_from(earlier)
            self.first_episode, self.started = earlier.first_episode, self.started - earlier.seconds
            self.meeting.unseeded.drawn |= earlier.unseeded or {}
        elif self.folder and self.folder.held and not self.folder.continues:
            lost = f"the run in {self.folder.path} left no checkpoint, so this starts from episode {agent.episodes}"
            agent.ledger.note("note", lost)
            warnings.warn(lost, stacklevel=3)
        self.unknowns_before = agent.unknowns - self.loop.unknowns
        self.wrong_before = 0 if (wrong := self.learner.wrong()) is None else wrong
        if earlier and earlier.wrong is not None:
            self.wrong_before = self.wrong_before - earlier.wrong
        self.logbook: Any = None
        self.between_episodes, self.saves_at_end = False, bool(checkpoint_every or resume)
        # With nowhere to save, only Ctrl-C has a reason to wait: it leaves the agent whole.
        halt = weakref.WeakMethod(self._halt)  # A cycle would keep the agent's arrays until the next collection.
        self.signals = HeldSignals(ENDING if self.folder else (signal.SIGINT,), lambda: halt()())  # type: ignore[misc]

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.signals)
            if self.folder:
                from rekwire.experiment.logbook import Logbook

                stack.enter_context(self.folder.writing())
                self.folder.mark(self.meeting.record)
                self.logbook = Logbook(
                    self.folder.path, self.loop, self.learner, self.unknowns_before, self.budget, self.certifies
                )
                stack.callback(self.logbook.board.close)
            self.cleanup = stack.pop_all()
        self.between_episodes = True
        return self

    def _halt(self) -> None:
        """Let the episode end, so that the checkpoint is whole."""
        self.loop.halted = self.saves_at_end = True

    def stop_at_budget(self) -> None:
        loop, (total, stages) = self.loop, self.budget
        loop.allowed[:-1] = math.inf if stages is None else stages - self.unknowns_before
        loop.allowed[-1] = total - self.unknowns_before.sum()
        loop.spent = bool((np.append(loop.unknowns, loop.total_unknowns) >= loop.allowed).any())

    def advance(self, episodes: float, steps: float = math.inf, tick: Any = None) -> None:
        """Play until the result has that many episodes or steps, or a budget or the callback stops it."""
        loop, ledger = self.loop, self.agent.ledger
        self._evaluate()  # A checkpoint may have come between an episode and its evaluation.
        while loop.count < episodes and loop.steps < steps and not (loop.spent or self.stopped):
            self.heed_signals()
            stop = ledger.episode + min(self.chunk, episodes - loop.count)
            if self.logbook:
                stop = min(stop, self.logbook.next_reading)
            if every := self.checkpoint_every:
                stop = min(stop, (ledger.episode // every + 1) * every)
            count, clock, self.between_episodes = int(stop) - ledger.episode, time.perf_counter(), False
            with self.meeting.playing():
                self.player.play(count, min(steps, loop.steps + self.evaluations.due_in))
            self.between_episodes = True
            # The clock only decides how often Python gets a turn. Learning is the same for any chunks.
            self.chunk = min(
                max(int(count * CHUNK_SECONDS / (time.perf_counter() - clock + 1e-9)), 1), 4 * self.chunk, 1 << 20
            )
            self.catch_up()
            if tick:
                tick(loop.count, loop.steps)

    def hand_over(self) -> None:
        """Let the user's own loop give the steps, and have the signals."""
        self.player, self.signals.numbers, self.saves_at_end = None, (), True
        self.agent.enter_loop(self.meeting, self.loop).tracker = self.catch_up

    def catch_up(self) -> None:
        """Log, evaluate and save, as the episodes so far call for."""
        if self.logbook:
            self._log()
        self._evaluate()
        every, waited = self.checkpoint_every, time.perf_counter() - self.saved_at
        if (every and self.agent.episodes % every == 0) or waited > CHECKPOINT_SECONDS:
            self.checkpoint()

    def _evaluate(self) -> None:
        if self.evaluations.due_in <= 0:
            self._update_agent()
            row = self.evaluations.make()
            if self.logbook:
                self.logbook.evaluation(row)
            self.stopped = bool(self.evaluations.callback and self.evaluations.callback(self.result()))

    def _update_agent(self) -> None:
        self.meeting.update()
        self.agent.unknowns = self.unknowns_before + self.loop.unknowns

    def heed_signals(self) -> None:
        if self.signals.fatal:
            raise SystemExit  # It only unwinds: ``__exit__`` saves, and then the signal ends the process.
        if self.loop.halted:
            self.loop.halted = False
            # The program's own handler may return, raise or end the process at once.
            self.checkpoint()
            self.signals.deliver()
        if should_stop.get()():
            self.saves_at_end = True
            raise InterruptedError("a signal stopped the run; the same call carries on from its checkpoint")

    def _log(self) -> None:
        try:
            self.logbook.catch_up()
        except OSError:
            self.saves_at_end = True
            raise

    def checkpoint(self) -> None:
        self.saved_at = time.perf_counter()
        if self.folder:
            result = self.result()
            self.folder.mark(self.meeting.record)
            self.folder.save(result)

    def result(self) -> Result:
        """The run so far."""
        loop, ledger, done = self.loop, self.agent.ledger, slice(self.loop.count)
        self._update_agent()
        budgets, total_budget = self.learner.budgets() or (None, None)
        with ledger.lock:
            # After a broken episode the regressor may be in no state to be asked.
            remaining = stage_remaining(self.learner, self.agent.unknowns) if self.between_episodes else None
            wrong = self.learner.wrong()
        return Result(
            returns=loop.returns[done],
            regret=loop.regrets[done] if len(loop.gaps) else None,
            lengths=loop.lengths[done],
            episode_unknowns=loop.episode_unknowns[done],
            unknowns=loop.unknowns.copy(),
            budgets=None if budgets is None else budgets * np.ones(self.task.horizon),
            total_budget=total_budget,
            budget=self.budget.total,
            stage_budget=self.budget.stages,
            stage_remaining=remaining,
            wrong=None if wrong is None else wrong - self.wrong_before,
            guarantee=ledger.guarantee,
            reason=ledger.reason,
            settings=dict(ledger.settings),
            events=list(ledger.events),
            first_episode=self.first_episode,
            marks=loop.marks[: loop.marked],
            unknown_history=loop.history[: loop.marked],
            places=loop.places.table(),
            cuts=loop.cuts,
            compiled=bool(self.player and self.player.compiled),
            seconds=time.perf_counter() - self.started,
            record=self.record,
            unseeded=dict(self.meeting.unseeded.drawn),
            evaluation_rows=self.evaluations.rows if len(self.evaluations.rows) else None,
            evaluate_every=self.evaluations.every,
            threshold=self.task.threshold,
            best=self.evaluations.best,
        )

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        final = None
        try:
            with self.cleanup:
                if not self.player:
                    self.between_episodes = error is None  # The error may have come in the middle of a step.
                    self.agent.leave_loop(tracked=True)
                if self.loop.count and self.agent.episodes not in self.loop.marks[: self.loop.marked][-1:]:
                    self.loop.mark()
                final = self.final = self.result()
                if self.folder:
                    self._close(self.folder)
        except BaseException as failure:
            # A failed write, or a signal that came during the last episode.
            error = failure
            raise
        finally:
            if error is not None and final:
                error.result = final

    def _close(self, folder: Folder) -> None:
        """Each write is tried, whichever fails. They run from the last to the first."""
        with ExitStack() as writes:
            writes.callback(self.logbook.finish, self.final)
            # After a broken episode the last checkpoint stays, since only that one resumes exactly.
            if self.between_episodes and (self.saves_at_end or folder.checkpoint.exists()):
                writes.callback(folder.save, self.final)
            writes.callback(folder.mark, self.meeting.record)
