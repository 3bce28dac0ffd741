"""Certificates: bounds on a policy's value and on V* (compare Dann, Li, Wei and Brunskill, 2019).

The learner carries an upper bound on Q* and a lower bound on its policy's Q backward through the stages. Their
means over starts are bounded from fresh resets. On an env that is only stepped, the lower bound comes from fresh
episodes of the policy, and so rests on nothing that the observations might hide. ``docs/theory.md`` derives both steps.
"""

import dataclasses
import itertools
import math
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rekwire._core.basics import fraction, positive, whole
from rekwire._core.learner import GREEDY, LOWER, UPPER, Learner
from rekwire.agents import Agent
from rekwire.envs.task import Task, as_task
from rekwire.experiment.evaluation import play, policy
from rekwire.experiment.progress import progress_bar
from rekwire.experiment.result import Result
from rekwire.experiment.session import Session

FRESH_SHARE = 0.1  # The share of δ that goes to fresh resets and episodes.
CONFIRMING_SHARE = 0.3  # The share of ε that is left for those episodes.
FEWEST_EPISODES = 2000  # that it may play to confirm the lower bound
UNDECLARED = (
    "it holds if episodes are independent and alike. The lower bound is from fresh ones, and the upper is only the "
    "cap: declare stationary=True or False for a closer one"
)
GROWTH = 1.04  # How much the episodes grow between checks.


@dataclass(frozen=True)
class Certificate:
    """With probability ``1 - delta``: ``lower`` ≤ the value of ``agent.act`` ≤ V* ≤ ``upper``.

    Attributes:
        episodes: How many it took.
        closed: Whether the gap is within the ε that was asked for.
        guarantee, reason: What the bounds rest on, as in a ``Result``. With ``"none"`` they prove nothing.
        result: The episodes played.
    """

    lower: float
    upper: float
    episodes: int
    closed: bool
    delta: float
    guarantee: str
    reason: str
    result: Result = field(repr=False)


def certify(
    agent: Agent,
    task: Any,
    epsilon: float,
    delta: float = 0.05,
    *,
    seed: int = 0,
    max_episodes: int = 1_000_000,
    logdir: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Certificate:
    """Train ``agent`` in place until its policy is provably within ``epsilon`` of optimal.

    It uses the transitions that it sees and the declared facts, never the task's model. If ``max_episodes`` come
    first, the bounds still hold, and are wider. They are about ``agent.act`` as it is on return.

    An upper bound needs to know what decides the next step. Where ``stationary`` is undeclared it is only the cap.

    >>> import rekwire as rk
    >>> certificate = rk.certify(rk.Rekwire(), rk.envs.Fork(), epsilon=0.1)
    >>> certificate.lower <= 0.2 <= certificate.upper <= certificate.lower + 0.1
    True
    """
    epsilon, delta = positive("epsilon", epsilon), fraction("delta", delta)
    max_episodes, task = whole("max_episodes", max_episodes, 0), as_task(task)
    task.facts.require_reward_range(task.name, "certify")
    session = Session(agent, task, whole("seed", seed, 0), logdir)
    session.certifies = True
    stepped, bounds_delta = task.model is None, (1 - FRESH_SHARE) * delta
    learner, starts = session.learner, _Starts(task, seed, agent.episodes, FRESH_SHARE * delta / (1 + stepped))
    aim = epsilon * (1 - CONFIRMING_SHARE * stepped)
    learner.prepare_bounds(bounds_delta)
    with session, progress_bar("certifying", progress) as show:
        try:
            while True:
                last = session.loop.count >= max_episodes
                with agent.ledger.lock:
                    lower, upper = starts.bounds(learner, aim, last)
                    last |= upper - lower <= aim
                    learner.steer(not last)
                if last and stepped:
                    lower = _confirm(agent, starts, lower, upper - epsilon, max(max_episodes, FEWEST_EPISODES))
                shown = upper if task.facts.stationary is not None else starts.cap
                if logbook := session.logbook:
                    logbook.board.scalars(agent.episodes, {"certificate/lower": lower, "certificate/upper": shown})
                if last:
                    break
                show(max(session.loop.count / max_episodes, (epsilon / (upper - lower)) ** 2))
                played = session.loop.count
                session.advance(min(max(math.ceil(GROWTH * played), played + 1), max_episodes))
        finally:
            learner.steer(False)
    guarantee, reason = learner.prepare_bounds(bounds_delta)
    if task.facts.stationary is None and guarantee != "none":
        guarantee, reason = "assumed", UNDECLARED
    result = session.final
    return Certificate(lower, float(shown), result.episodes, shown - lower <= epsilon, delta, guarantee, reason, result)


def _confirm(agent: Agent, starts: _Starts, believed: float, wanted: float, most: int) -> float:
    """A lower bound on the policy's value from fresh episodes, played until it reaches ``wanted`` or cannot."""
    facts, values, returns = agent.facts, policy(agent), list[float]()
    # ``value_range`` bounds only the mean of a return.
    extremes = dataclasses.replace(facts, value_range=(-math.inf, math.inf))
    floor, span, most = extremes.floors()[0], extremes.spans()[0], min(most, int(starts.world.affordable_resets))
    for check in itertools.count(1):
        seeds = starts.rng.integers(2**62, size=min(max(len(returns), 32), most - len(returns))).tolist()
        returns += [play(values, starts.world, facts.horizon, seed) for seed in seeds]
        n, risk = len(returns), math.log(4 * check * (check + 1) / starts.delta)
        if facts.reward_noise:
            margin = math.sqrt((span**2 / 4 + facts.horizon * facts.reward_noise**2) * 2 * risk / n)
        else:
            margin = _bernstein(np.var(returns, ddof=1), span, n, risk)
        lower, upper = np.mean(returns) - margin, np.mean(returns) + margin
        if upper < believed:
            finding = f"fresh episodes of the policy earned {np.mean(returns):.4g}, below its bound of {believed:.4g}"
            agent.ledger.refute(f"{finding}, so the observations hide something", "the lower bound is theirs")
        if upper < max(believed, wanted) or lower >= wanted or n >= most:
            break
    return float(max(lower, floor))


def _bernstein(variance: Any, span: float, n: int, risk: float) -> Any:
    """The margin of Maurer and Pontil's (2009) empirical Bernstein inequality."""
    return np.sqrt(2 * variance * risk / n) + 7 * span * risk / (3 * (n - 1))


class _Starts:
    """Bounds on the mean over starts, by the empirical Bernstein inequality.

    The bounds at each state were fitted on past episodes, so each check draws fresh starts, with its own δ.
    """

    def __init__(self, task: Task, seed: int, episode: int, delta: float) -> None:
        self.world, self.rng = task.world(), np.random.default_rng([seed, episode])
        self.floor, self.cap, self.delta, self.checks = (
            task.facts.for_any_policy().floors()[0],
            task.facts.caps()[0],
            delta,
            0,
        )

    def bounds(self, learner: Learner, epsilon: float, last: bool) -> tuple[float, float]:
        """Valid bounds, made as tight as is worth the resets: a small sample first shows whether they can close."""
        self.checks += 1
        table, counts = self._sample(learner, 16)
        gap, spread = np.average(table[:, 1] - table[:, 0], weights=counts), table.std(0).max()
        risk = math.log(4 * self.checks * (self.checks + 1) / self.delta)
        resets = max(256.0, self.world.affordable_resets / 1000)
        if gap < epsilon or last:
            room = max(abs(epsilon - gap), epsilon / 100) / 4
            wanted = max(7 * (self.cap - self.floor) * risk / (3 * room), 2 * spread**2 * risk / room**2, resets)
            resets = wanted if last or wanted < 4 * self.world.affordable_resets else resets
        table, counts = self._sample(learner, int(min(resets, self.world.affordable_resets)))
        n, means = counts.sum(), np.average(table, axis=0, weights=counts)
        variances = counts @ (table - means) ** 2 / (n - 1)
        margins = _bernstein(variances, self.cap - self.floor, n, risk)
        return float(max(means[0] - margins[0], self.floor)), float(min(means[1] + margins[1], self.cap))

    def _sample(self, learner: Learner, resets: int) -> tuple[Any, Any]:
        states, counts = self.world.sample_starts(self.rng, resets)
        rows, first = [], range(1)
        for state in states:
            action = learner.values(GREEDY, state, first)[0].argmax()
            rows.append((learner.values(LOWER, state, first)[0, action], learner.values(UPPER, state, first).max()))
        return np.clip(rows, self.floor, self.cap), counts
