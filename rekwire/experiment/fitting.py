"""``fit``: learn from logged transitions."""

from typing import Any

import numpy as np

from rekwire._core.basics import Ints, whole
from rekwire._core.loop import Episodes
from rekwire._core.native import Part, jit
from rekwire.agents.agent import Agent, require_agent
from rekwire.agents.own_loop import HANDED
from rekwire.envs.task import as_task
from rekwire.experiment.logged import Log, read_log
from rekwire.experiment.progress import progress_bar
from rekwire.experiment.result import Result
from rekwire.experiment.session import Session

CHUNKS = 200  # times that the progress bar and Ctrl-C get a turn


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
    require_agent(agent)
    task = as_task(task)
    log = read_log(transitions, task, bool(agent.gamma), agent.needs_reward_range)
    firsts = np.setdiff1d(np.arange(len(log.stages)), log.following[log.following >= 0], assume_unique=True)
    with agent.all_or_nothing(), Session(agent, task, whole("seed", seed, 0)) as session:
        agent.ledger.qualify("handed", "assumed", HANDED)
        session.learner.expect_logged(len(log.stages))
        reader = session.player = Reader(log, session.loop)
        with progress_bar("fitting", progress) as show, session.meeting.playing():
            for done, chunk in enumerate(np.array_split(firsts, CHUNKS)):
                session.heed_signals()
                reader.read(chunk)
                show(done / CHUNKS)
    return session.final


class Reader(Part):
    """Plays a log's episodes. It is compiled if states are indices and the learner is."""

    episodes: Any
    log: Any
    row: int

    def __init__(self, log: Log, episodes: Episodes) -> None:
        self.log, self.episodes = log, episodes

    def read(self, firsts: Ints) -> None:
        """The episodes that start at these rows."""
        try:
            with self.episodes.ledger.lock:
                self._read(firsts)
        except ValueError as error:
            raise ValueError(f"row {self.row} of the transitions: {error}") from error

    @jit
    def _read(self, firsts: Ints) -> None:
        log, episodes = self.log, self.episodes
        for row in firsts:
            if log.stages[row] == 0:
                episodes.episode_seed = episodes.draw_seed(0)
                episodes.begin()
            else:
                episodes.resume()
            while row >= 0:
                self.row, stage, state, successor = row, log.stages[row], log.states[row], log.successors[row]
                if len(log.masks):
                    episodes.restrict(state, log.masks[row])
                episodes.learner.choose(stage, state)  # It plans when it chooses.
                if len(log.next_masks) and not log.ends[row]:
                    episodes.restrict(successor, log.next_masks[row])
                elif len(log.masks) and log.following[row] >= 0:
                    episodes.restrict(successor, log.masks[log.following[row]])
                episodes.learn(stage, state, log.actions[row], log.rewards[row], successor, log.ends[row])
                row = log.following[row]
            episodes.end(False)
