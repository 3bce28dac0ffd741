"""``compare``: agents × tasks × seeds, in parallel."""

import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from gymnasium import Env
from gymnasium.utils import EzPickle

from rekwire._core.basics import whole
from rekwire.agents import Agent
from rekwire.envs.description import Description
from rekwire.envs.task import Task, make_task
from rekwire.experiment.comparison import Comparison, Comparisons
from rekwire.experiment.evaluation import Evaluations
from rekwire.experiment.jobs import Job, registrations, run_jobs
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
    evaluate_every: int | None = None,
    evaluation_episodes: int = 20,
    callback: Callable[[Result], Any] | None = None,
    keep_best: bool = False,
    n_jobs: int | None = None,
    logdir: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    budget: Any = None,
    progress: bool | None = None,
) -> Any:
    """Run a copy of each agent on each seed, with one BLAS thread each, so ``n_jobs`` changes no result.

    Jobs go through joblib: inside ``joblib.parallel_config(backend="dask")`` they go to a cluster. If one raises,
    the rest still finish, and then its error is raised with the others' results as its attribute ``table``.

    Args:
        agents: Untrained agents by name. They are left untrained.
        task: As for ``run``, or a function that makes one. That gives a ``Comparison``. A list of them, or a
            dictionary by name, gives ``Comparisons``, with one for each.
        seeds: The seeds, or how many.
        n_jobs: Processes; -1 for one a core.
        logdir: Each run gets the folder ``name/seed_N``, under its task's name if there are several.
            A rerun skips finished runs and resumes broken ones; a
            run whose settings, code or data changed gets a new folder beside the old.

    The other arguments are as for ``run``.
    """
    seeds = [
        whole("a seed", seed, 0) for seed in (seeds if isinstance(seeds, Iterable) else range(whole("seeds", seeds)))
    ]
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError(f"seeds={seeds} must be one or more different numbers")
    _check_agents(agents)
    tasks = _named_tasks(task)
    evaluations = Evaluations(evaluate_every, evaluation_episodes, None, callback, keep_best)
    options = {"episodes": whole("episodes", episodes, 0), "steps": whole("steps", steps, 0), "budget": plain(budget)}
    options |= {"evaluate_every": evaluations.every, "evaluation_episodes": evaluations.episodes}
    options |= {"callback": callback, "keep_best": bool(keep_best)}
    shelf = None if logdir is None else Shelf(Path(logdir).expanduser().absolute(), agents, tasks, options)
    makers = [(given if callable(given) else None, type(made.env.unwrapped)) for given, made in tasks.values()]
    code = Description({"agents": agents, "tasks": makers, "callback": callback})
    specs = {name: registrations(made, code) for name, (_, made) in tasks.items()}
    options = options | {"checkpoint_every": checkpoint_every}
    outcomes: dict[tuple[str, str, int], Result | Exception] = {}

    def results(task_name: str, name: str) -> list[Result]:
        return [run for seed in seeds if isinstance(run := outcomes.get((task_name, name, seed)), Result)]

    def table() -> Comparison | Comparisons:
        each = Comparisons({own: Comparison({name: results(own, name) for name in agents}) for own in tasks})
        return each.get("", each)

    try:
        with shelf.opened() if shelf else nullcontext(), progress_bar("runs", progress) as show:
            jobs, stop = [], shelf.stop if shelf else None
            for own, name, seed in itertools.product(tasks, agents, seeds):
                folder = shelf.folder((own, name), seed) if shelf else None
                if shelf and folder and (result := shelf.finished((own, name), folder)):
                    outcomes[own, name, seed] = result
                else:
                    jobs.append(Job(own, name, seed, agents[name], tasks[own][0], specs[own], options, folder, stop))
            waiting = jobs
            while waiting:
                for key, outcome in run_jobs(waiting, n_jobs, code):
                    outcomes[key] = outcome
                    show(len(outcomes) / (len(tasks) * len(agents) * len(seeds)))
                stopped = [job for job in waiting if isinstance(outcomes[job.key], InterruptedError)]
                waiting = stopped if shelf and shelf.survives_signal() else []
        for job in jobs:
            if isinstance(failure := outcomes[job.key], Exception):
                raise failure
    except BaseException as error:
        error.table = table()  # type: ignore[attr-defined]
        raise
    return table()


def _named_tasks(tasks: Any) -> dict[str, tuple[Any, Task]]:
    """Each one as it was given and as it is made. A single task has the empty name."""
    several = isinstance(tasks, Mapping | list | tuple)
    given = list(tasks.values() if isinstance(tasks, Mapping) else tasks) if several else [tasks]
    made = list(map(make_task, given))
    names = list(tasks) if isinstance(tasks, Mapping) else [each.name * several for each in made]
    if several and not (
        names and all(isinstance(name, str) and name for name in names) and len(set(names)) == len(names)
    ):
        raise ValueError(f'the tasks need different names, not {names}; pass them as in {{"small": ..., "large": ...}}')
    for task, each in zip(given, made, strict=True):
        if isinstance(each.env.unwrapped, EzPickle) and isinstance(task, Task | Env):
            raise ValueError("this env loses its state when copied; pass its id, or a function that makes the task")
    return dict(zip(names, zip(given, made, strict=True), strict=True))


def _check_agents(agents: Any) -> None:
    if not isinstance(agents, Mapping) or not agents:
        raise TypeError('pass the agents by name, as in {"default": Rekwire(), "R-MAX": RMax()}')
    for name, agent in agents.items():
        if not (isinstance(name, str) and isinstance(agent, Agent)):
            raise TypeError(f"{name!r}: {agent!r} is not a name with an agent")
        if agent.episodes:
            raise ValueError(f"{name!r} has already played {agent.episodes} episodes; compare untrained agents")
