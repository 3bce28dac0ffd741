"""``run`` trains an agent on a task, and ``track`` keeps the same records of a loop that is the user's own."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rekwire._core.basics import whole
from rekwire.agents import Agent
from rekwire.envs.task import as_task
from rekwire.experiment.evaluation import Evaluations
from rekwire.experiment.progress import progress_bar
from rekwire.experiment.result import Result
from rekwire.experiment.session import Session


def run(
    agent: Agent,
    task: Any,
    episodes: int | None = None,
    *,
    steps: int | None = None,
    seed: int = 0,
    evaluate_every: int | None = None,
    evaluation_episodes: int = 20,
    evaluate_on: Any = None,
    callback: Callable[[Result], Any] | None = None,
    keep_best: bool = False,
    logdir: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    resume: bool = False,
    budget: Any = None,
    stop_at_budget: bool = False,
    progress: bool | None = None,
    compiled: bool = True,
) -> Result:
    """Train ``agent`` in place. A second call continues, and never replays the first one's randomness.

    An error, a failed write or Ctrl-C keeps the agent, and carries the run so far as its attribute ``result``.

    Args:
        agent: Such as ``Rekwire()``.
        task: A ``Task``, a Gymnasium env or an id.
        episodes: How many more to play; with ``resume``, the total.
        steps: Stop with the episode that reaches this many steps.
        seed: An episode's randomness derives from it and from the agent's lifetime episode count.
        evaluate_every: Steps between evaluations of ``agent.act``, which go to ``result.evaluations``. Each is
            ``evaluate(agent, task, evaluation_episodes, seed)``, after the episode that passes a multiple of it.
        evaluate_on: Another task to evaluate on, or a function that makes one.
        callback: Is given the result so far after each evaluation. If it returns ``True``, the run stops.
        keep_best: Keep a copy of the agent as it was at its best evaluation, as ``result.best``.
        logdir: A folder for TensorBoard's events and a record of the run. It gets a checkpoint every two
            minutes, and on Ctrl-C, SIGTERM and the like.
        checkpoint_every: Episodes between checkpoints. With this or ``resume``, there is one at the end too.
        resume: Carry on from the checkpoint in ``logdir``, if there is one. The result covers the whole run.
        budget: A λ budget of your own, to track the agent's lifetime λ against: one number, or one for each stage.
        stop_at_budget: Stop with the episode that spends it, or that of any stage.
        progress: Whether to show a progress bar; by default on a terminal.
        compiled: ``False`` runs the episode loop in Python, with the same result.

    >>> import rekwire as rk
    >>> result = rk.run(rk.Rekwire(), rk.envs.CombinationLock(horizon=3), episodes=20)
    >>> result.unknowns.tolist(), result.final_return
    ([2, 4, 4], 1.0)
    """
    episodes, steps, seed = whole("episodes", episodes, 0), whole("steps", steps, 0), whole("seed", seed, 0)
    checkpoint_every = whole("checkpoint_every", checkpoint_every)
    if episodes is None and steps is None:
        raise ValueError("pass episodes= or steps= to say how long to run")
    if seed is None:
        raise ValueError("seed=None would make the run unrepeatable; pass a whole number")
    if logdir is None and (resume or checkpoint_every):
        raise ValueError("checkpoints live in the log folder; pass logdir (--logdir)")
    if stop_at_budget and budget is None:
        raise ValueError("stop_at_budget needs a budget; pass budget= (--budget)")
    task, evaluate_on = as_task(task), as_task(evaluate_on) if isinstance(evaluate_on, str) else evaluate_on
    evaluations = Evaluations(evaluate_every, evaluation_episodes, evaluate_on, callback, keep_best)
    saving: dict[str, Any] = {"resume": resume, "checkpoint_every": checkpoint_every}
    session = Session(agent, task, seed, logdir, budget=budget, compiled=compiled, evaluations=evaluations, **saving)
    episode_limit = math.inf if episodes is None else episodes - resume * session.first_episode
    step_limit = math.inf if steps is None else steps
    if stop_at_budget:
        session.stop_at_budget()
    with session, progress_bar(task.name, progress) as show:
        session.advance(
            episode_limit,
            step_limit,
            lambda played, taken: show(max(played / episode_limit, taken / step_limit)),
        )
    return session.final


@contextmanager
def track(
    agent: Agent,
    task: Any,
    *,
    seed: int = 0,
    evaluate_every: int | None = None,
    evaluation_episodes: int = 20,
    logdir: str | os.PathLike[str] | None = None,
    budget: Any = None,
) -> Iterator[Session]:
    """Bind ``agent``, and record what it observes within the block as ``run`` would, with the same arguments.

    What it gives has a method ``result()``. With a ``logdir``, a block that ends without an error leaves a checkpoint.

    >>> import rekwire as rk
    >>> with rk.track(agent := rk.Rekwire(), rk.envs.CombinationLock(horizon=3)) as tracked:
    ...     _ = agent.observe(0, 0, 1, 0.0, 1, False)
    >>> tracked.result().unknowns.tolist()
    [1, 0, 0]
    """
    evaluations = Evaluations(evaluate_every, evaluation_episodes)
    session = Session(agent, as_task(task), whole("seed", seed, 0), logdir, budget=budget, evaluations=evaluations)
    session.hand_over()
    with session:
        yield session
