"""``fit``: learn from logged transitions."""

from typing import Any

from rekwire.agents import Agent
from rekwire.envs.task import as_task
from rekwire.experiment.logged import episodes_of, read_steps
from rekwire.experiment.progress import progress_bar
from rekwire.experiment.result import Result
from rekwire.experiment.training import track


def fit(agent: Agent, task: Any, transitions: Any, *, seed: int = 0, progress: bool | None = None) -> Result:
    """Train ``agent`` in place on logged transitions of ``task``, whose env is never stepped.

    ``agent.act`` then keeps to what the data support, ``agent.predictions`` has λ where they support nothing, and
    ``run`` can follow. The result has the log's episodes, and the λ that their steps met. After any error the agent is
    as it was.

    Args:
        transitions: A DataFrame, a dictionary of arrays, a list of rows or a Minari dataset. The columns are
            ``observation``, ``stage``, ``action``, ``reward``, ``next_observation`` and ``terminated``, and if you
            have them ``truncated``, ``mask`` and ``next_mask``. A vector may be spread over ``observation_0``,
            ``observation_1`` and so on. Rows may come in any order.

    >>> import rekwire as rk
    >>> task = rk.envs.FiniteMDP([[[1], [1], [1]]], [[0.2, 0.5, 0.9]], horizon=1)
    >>> _ = rk.fit(agent := rk.Rekwire(), task, [(0, 0, 0, 0.2, 0, False), (0, 0, 1, 0.5, 0, False)])
    >>> agent.act(0), agent.predictions(0)
    (1, [0.2, 0.5, None])
    """
    if not isinstance(agent, Agent):
        raise TypeError(f"{agent!r} is not an agent; pass an instance such as rekwire.Rekwire()")
    task = as_task(task)
    steps = read_steps(transitions, task, bool(agent.gamma), agent.needs_reward_range)
    episodes = episodes_of(steps, task.horizon)
    with agent.all_or_nothing(), track(agent, task, seed=seed) as tracked, progress_bar("fitting", progress) as show:
        loop = agent.own_loop()
        agent.trained().expect_logged(len(steps))
        for done, rows in enumerate(episodes):
            with loop.lock:
                for row, following in zip(rows, [*rows[1:], None], strict=True):
                    stage, state, action, reward, successor, terminated, _, mask, next_mask = steps[row]
                    next_mask = steps[following].mask if next_mask is None and following is not None else next_mask
                    try:
                        loop.step(stage, state, action, reward, successor, terminated, False, mask, next_mask)
                    except ValueError as error:
                        raise ValueError(f"row {row} of the transitions: {error}") from error
                loop.end_all()
            show(done / len(episodes))
    return tracked.final
