"""``compare``: agents × seeds, in parallel."""

import os
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from gymnasium import Env
from gymnasium.utils import EzPickle

from rekwire._core.basics import whole
from rekwire.agents import Agent
from rekwire.envs.description import Description
from rekwire.envs.task import Task
from rekwire.experiment.comparison import Comparison
from rekwire.experiment.jobs import Job, make_task, registrations, run_jobs
from rekwire.experiment.progress import progress_bar
from rekwire.experiment.result import Result, plain
from rekwire.experiment.shelf import Shelf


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
    budget: Any = None,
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
            run whose settings, code or data changed gets a new folder beside the old.

    The other arguments are as for ``run``.
    """
    seeds = [
        whole("a seed", seed, 0) for seed in (seeds if isinstance(seeds, Iterable) else range(whole("seeds", seeds)))
    ]
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError(f"seeds={seeds} must be one or more different numbers")
    _check_agents(agents)
    made = make_task(task)
    if isinstance(made.env.unwrapped, EzPickle) and isinstance(task, Task | Env):
        raise ValueError("this env loses its state when copied; pass its id, or a function that makes the task")
    options = {"episodes": whole("episodes", episodes, 0), "steps": whole("steps", steps, 0), "budget": plain(budget)}
    shelf = None if logdir is None else Shelf(Path(logdir).expanduser().absolute(), agents, task, made, options)
    code = Description({"agents": agents, "task": task if callable(task) else None, "env": type(made.env.unwrapped)})
    specs, options = registrations(made, code), options | {"checkpoint_every": checkpoint_every}
    outcomes: dict[tuple[str, int], Result | Exception] = {}

    def table() -> Comparison:
        runs = {name: [outcomes.get((name, seed)) for seed in seeds] for name in agents}
        return Comparison({name: [run for run in runs[name] if isinstance(run, Result)] for name in agents})

    try:
        with shelf.opened() if shelf else nullcontext(), progress_bar("runs", progress) as show:
            jobs, stop = [], shelf.stop if shelf else None
            for name, agent in agents.items():
                for seed in seeds:
                    folder = shelf.folder(name, seed) if shelf else None
                    if shelf and folder and (result := shelf.finished(folder)):
                        outcomes[name, seed] = result
                    else:
                        jobs.append(Job(name, seed, agent, task, specs, options, folder, stop))
            waiting = jobs
            while waiting:
                for name, seed, outcome in run_jobs(waiting, n_jobs, code):
                    outcomes[name, seed] = outcome
                    show(len(outcomes) / (len(agents) * len(seeds)))
                stopped = [job for job in waiting if isinstance(outcomes[job.name, job.seed], InterruptedError)]
                waiting = stopped if shelf and shelf.survives_signal() else []
        for job in jobs:
            if isinstance(failure := outcomes[job.name, job.seed], Exception):
                raise failure
    except BaseException as error:
        error.table = table()  # type: ignore[attr-defined]
        raise
    return table()


def _check_agents(agents: Any) -> None:
    if not isinstance(agents, Mapping) or not agents:
        raise TypeError('pass the agents by name, as in {"default": Rekwire(), "R-MAX": RMax()}')
    for name, agent in agents.items():
        if not (isinstance(name, str) and isinstance(agent, Agent)):
            raise TypeError(f"{name!r}: {agent!r} is not a name with an agent")
        if agent.episodes:
            raise ValueError(f"{name!r} has already played {agent.episodes} episodes; compare untrained agents")
