"""``compare``: agents × seeds, in parallel."""

import hashlib
import os
import pickle
import re
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gymnasium import Env
from gymnasium.utils import EzPickle

from rekwire._core.basics import whole
from rekwire.agents import Agent
from rekwire.envs.task import Task, as_task
from rekwire.experiment.checkpoint import load_all, save
from rekwire.experiment.comparison import Comparison
from rekwire.experiment.identity import fingerprint, versions
from rekwire.experiment.progress import progress_bar
from rekwire.experiment.result import Result
from rekwire.experiment.training import run


def compare(
    agents: Mapping[str, Agent],
    task: Any,
    episodes: int | None = None,
    *,
    steps: int | None = None,
    seeds: int | Iterable[int] = 10,
    n_jobs: int | None = None,
    logdir: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    budget: float | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Run a copy of each agent on each seed, with one BLAS thread each, so ``n_jobs`` changes no result.

    Jobs go through joblib: inside ``joblib.parallel_config(backend="dask")`` they go to a cluster. If one raises,
    the rest still finish, and then its error is raised with the others' results as its attribute ``table``.

    Args:
        agents: Untrained agents by name. They are left untrained.
        task: As for ``run``, or a function that makes one.
        seeds: The seeds, or how many.
        n_jobs: Processes; -1 for one a core.
        logdir: Each run gets the folder ``name/seed_N``. A rerun skips finished runs and resumes broken ones; a
            run whose settings or code changed gets a new folder beside the old.

    The other arguments are as for ``run``.
    """
    import cloudpickle
    import joblib

    seeds = [
        whole("a seed", seed, 0) for seed in (seeds if isinstance(seeds, Iterable) else range(whole("seeds", seeds)))
    ]
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError(f"seeds={seeds} must be one or more different numbers")
    _check_agents(agents)
    made = _make(task)
    if isinstance(made.env.unwrapped, EzPickle) and isinstance(task, Task | Env):
        raise ValueError("this env loses its state when copied; pass its id, or a function that makes the task")
    options = {"episodes": episodes, "steps": steps, "budget": budget}
    identity = (
        fingerprint(options, made.describe(), made.features, None if made.simulated else task, versions())
        if logdir
        else ""
    )
    shipped, jobs, finished = cloudpickle.dumps(task), [], {}
    for name, agent in agents.items():
        key, copy = fingerprint(identity, agent) if logdir else "", cloudpickle.dumps(agent)
        for seed in seeds:
            folder = None if logdir is None else _folder(Path(logdir), name, seed, key)
            if folder and (folder / "result.rekwire").exists():
                finished[name, seed] = load_all(folder / "result.rekwire")["result"]
            else:
                jobs.append(
                    joblib.delayed(_job)(
                        name, seed, copy, shipped, folder, options | {"checkpoint_every": checkpoint_every}
                    )
                )
    with progress_bar("runs", progress) as show:
        for name, seed, outcome in joblib.Parallel(n_jobs, return_as="generator_unordered", batch_size=1)(jobs):
            finished[name, seed] = outcome
            show(len(finished) / (len(agents) * len(seeds)))
    outcomes = {name: [finished[name, seed] for seed in seeds] for name in agents}
    table = Comparison({name: [each for each in runs if isinstance(each, Result)] for name, runs in outcomes.items()})
    for runs in outcomes.values():
        for outcome in runs:
            if isinstance(outcome, Exception):
                outcome.table = table  # type: ignore[attr-defined]
                raise outcome
    return table


def _job(
    name: str, seed: int, agent: bytes, task: bytes, folder: Path | None, options: dict[str, Any]
) -> tuple[str, int, Result | Exception]:
    import cloudpickle
    import scipy.linalg  # noqa: F401  # Its BLAS must be loaded for the limit to reach it.
    from threadpoolctl import threadpool_limits

    try:
        with threadpool_limits(1):
            result = run(
                pickle.loads(agent),
                _make(pickle.loads(task)),
                seed=seed,
                logdir=folder,
                resume=bool(folder),
                progress=False,
                **options,
            )
        if folder:
            _log_hyperparameters(folder, name, result)
            save(None, folder / "result.rekwire", result=result)
        return name, seed, result
    except Exception as error:
        error.add_note(f"while running {name!r} on seed {seed}:\n{traceback.format_exc()}")
        try:
            return name, seed, pickle.loads(cloudpickle.dumps(error))
        except Exception:
            return name, seed, RuntimeError(error.__notes__[-1])


def _log_hyperparameters(folder: Path, name: str, result: Result) -> None:
    from rekwire.experiment.board import Board

    board = Board(folder, len(result.unknowns), result.episodes)
    board.hyperparameters(
        {"agent": name, "seed": str(result.record["seed"]), "guarantee": result.guarantee} | result.settings
    )
    board.scalars(result.episodes, {f"final/{metric}": value for metric, value in Comparison.metrics(result).items()})
    board.close()


def _make(task: Any) -> Task:
    return as_task(task() if callable(task) else task)


def _check_agents(agents: Any) -> None:
    if not isinstance(agents, Mapping) or not agents:
        raise TypeError('pass the agents by name, as in {"default": Rekwire(), "R-MAX": RMax()}')
    for name, agent in agents.items():
        if not (isinstance(name, str) and isinstance(agent, Agent)):
            raise TypeError(f"{name!r}: {agent!r} is not a name with an agent")
        if agent.episodes:
            raise ValueError(f"{name!r} has already played {agent.episodes} episodes; compare untrained agents")


def _folder(logdir: Path, name: str, seed: int, key: str) -> Path:
    """The run's folder. A name becomes one path component, and a digest keeps altered names apart."""
    safe = re.sub(r"[^\w.=+-]", "_", name).strip(".")[:60]
    safe += f"-{hashlib.sha256(name.encode()).hexdigest()[:6]}" if safe != name or not safe else ""
    folder = logdir / safe / f"seed_{seed}"
    stamp = folder / "settings.txt"
    if folder.exists() and any(folder.iterdir()) and not (stamp.exists() and stamp.read_text() == key):
        return folder.with_name(f"seed_{seed}-{key}")
    folder.mkdir(parents=True, exist_ok=True)
    if not stamp.exists():
        stamp.write_text(key)
    return folder
