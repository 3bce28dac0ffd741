"""One run of a comparison, and the processes that such runs go to."""

import dataclasses
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rekwire.agents import Agent
from rekwire.envs.copies import copied
from rekwire.envs.description import SOURCE, Description
from rekwire.envs.task import Task, make_task
from rekwire.experiment.comparison import Comparison
from rekwire.experiment.folder import locked
from rekwire.experiment.result import Result
from rekwire.experiment.session import should_stop
from rekwire.experiment.shelf import Shelf
from rekwire.experiment.signals import ENDING
from rekwire.experiment.training import run

PARENT_POLL_SECONDS = 0.2

type Outcome = tuple[tuple[str, str, int], Result | Exception]

_signalled, _running = threading.Event(), set[int]()  # What a worker process knows of itself.


@dataclasses.dataclass
class Job:
    """An agent on a seed. It stops, with a checkpoint, once the file ``stop`` exists."""

    task_name: str  # empty if there is only one
    name: str
    seed: int
    agent: Agent
    task: Any
    specs: dict[str, EnvSpec]
    options: dict[str, Any]
    folder: Path | None
    stop: Path | None

    @property
    def key(self) -> tuple[str, str, int]:
        return self.task_name, self.name, self.seed

    def outcome(self) -> Outcome:
        import cloudpickle

        _signalled.clear()
        _running.add(id(self))
        token = should_stop.set(self._stopped)
        try:
            return self.key, self._run()
        except Exception as error:
            of_task = f" of {self.task_name!r}" * bool(self.task_name)
            error.add_note(f"while running {self.name!r} on seed {self.seed}{of_task}:\n{traceback.format_exc()}")
            try:
                return self.key, pickle.loads(cloudpickle.dumps(error))
            except Exception:
                return self.key, RuntimeError(error.__notes__[-1])
        finally:
            should_stop.reset(token)
            _running.discard(id(self))

    def _stopped(self) -> bool:
        return _signalled.is_set() or bool(self.stop and self.stop.exists())

    def _run(self) -> Result:
        import scipy.linalg  # noqa: F401  # Its BLAS must be loaded for the limit to reach it.
        from threadpoolctl import threadpool_limits

        if self._stopped():
            raise InterruptedError("a signal came before this run began; the same call carries on")
        gym.registry.update(self.specs)
        agent, given, folder = copied(self.agent), copied(self.task), self.folder
        task, options = make_task(given), dict(self.options)
        options["evaluate_on"] = given if callable(given) and options["evaluate_every"] else None
        with threadpool_limits(1):
            result = run(agent, task, seed=self.seed, logdir=folder, resume=bool(folder), progress=False, **options)
        if folder:
            try:
                with locked(folder):
                    _log_hyperparameters(folder, self.name, result)
                    Shelf.store(folder, result)
            except OSError as error:
                error.result = result  # type: ignore[attr-defined]
                raise
        return result


def run_jobs(jobs: list[Job], n_jobs: int | None, code: Description) -> Iterator[Outcome]:
    """Each job's outcome, as it ends. ``code`` describes what they will import."""
    import joblib

    # joblib keeps its workers while their arguments stay the same, and with them the modules as they once were.
    sources = [text for path, text in code.parts.items() if path.startswith(SOURCE)]
    arguments = (any(job.stop for job in jobs), os.getcwd(), sources)
    options = {"initializer": _start_worker, "initargs": arguments, "batch_size": 1, "max_nbytes": None}
    return joblib.Parallel(n_jobs, return_as="generator_unordered", **options)(map(joblib.delayed(Job.outcome), jobs))


def registrations(task: Task, code: Description) -> dict[str, EnvSpec]:
    """The entries of Gymnasium's registry that a task needs. A worker never ran the script that made them."""
    specs, waiting = dict[str, EnvSpec](), code.texts | {task.name}
    while ids := (waiting & gym.registry.keys()) - specs.keys():
        for name in ids:
            spec = gym.registry[name]
            if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
                maker: Any = load_env_creator(spec.entry_point)
                spec = dataclasses.replace(spec, entry_point=maker)
            specs[name] = spec
            waiting |= Description({"maker": spec.entry_point, "arguments": spec.kwargs}).texts
    return specs


def _start_worker(saves: bool, *_: Any) -> None:
    """A worker that died of a signal would make joblib kill the others before they had saved. It waits instead."""
    for number in ENDING if saves else ():
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: _signalled.set())
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()


def _end_with(parent: int) -> None:
    """Once the parent is gone, have the run save, and end the worker."""
    while os.getppid() == parent:
        time.sleep(PARENT_POLL_SECONDS)
    while _running:
        _signalled.set()
        time.sleep(PARENT_POLL_SECONDS)
    os._exit(1)


def _log_hyperparameters(folder: Path, name: str, result: Result) -> None:
    from rekwire.experiment.board import Board

    board = Board(folder, len(result.unknowns), result.episodes)
    board.hyperparameters(
        {"agent": name, "seed": str(result.record["seed"]), "guarantee": result.guarantee} | result.settings
    )
    board.scalars(result.episodes, {f"final/{metric}": value for metric, value in Comparison.metrics(result).items()})
    board.close()
