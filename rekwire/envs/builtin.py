"""The built-in tasks. A ``seed`` fixes a task's layout; the run's seed decides everything else."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from rekwire._core.basics import Floats, TooLargeError, fraction, require_memory, whole
from rekwire.envs.finite import FiniteMDP
from rekwire.envs.model import Model
from rekwire.envs.task import as_task
from rekwire.features import Observation


class CombinationLock(FiniteMDP):
    """One right action for each of ``horizon`` stages.

    States: 2h while every action up to stage h was right, and 2h + 1 otherwise.
    Reward: 1 for the last right action, so a random policy is paid once in ``actions ** horizon`` episodes.
    """

    def __init__(self, horizon: int = 10, actions: int = 2, seed: int = 0) -> None:
        horizon, actions = whole("horizon", horizon), whole("actions", actions)
        self.combination = np.random.default_rng(seed).integers(actions, size=horizon)
        outcomes = []
        for stage, lost, action in np.ndindex(horizon, 2, actions):
            on_track, last = not lost and action == self.combination[stage], stage == horizon - 1
            successor = 2 * (stage + (not last)) + (not on_track)
            outcomes.append((2 * stage + lost, action, 1.0, successor, on_track and last, last))
        super().__init__(Model((2 * horizon, actions), outcomes), horizon=horizon)


class RichLock(gym.Env[Floats, int]):
    """The combination lock behind rich observations, in which its values are linear.

    States: the lock's one-hot state and ``distractors`` uniform numbers, all turned by a fixed rotation.
    Reward: as in ``CombinationLock``.
    """

    def __init__(self, horizon: int = 10, actions: int = 2, distractors: int = 4, seed: int = 0) -> None:
        self.lock, self.distractors = CombinationLock(horizon, actions, seed), whole("distractors", distractors, 0)
        self.rotation = _rotation(2 * self.lock.horizon + self.distractors, seed)
        self.observation_space = gym.spaces.Box(-1.5, 1.5, (len(self.rotation),), np.float64)
        self.action_space, self.features = self.lock.action_space, Observation(bias=False)
        self.facts = {"horizon": self.lock.horizon, "reward_range": (0, 1), "value_range": (0, 1)}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        return self._observe(self.lock.reset(seed=0)[0]), {}

    def step(self, action: int) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        state, reward, terminated, truncated, info = self.lock.step(action)
        return self._observe(state), reward, terminated, truncated, info

    def _observe(self, state: int) -> Floats:
        noise = self.np_random.uniform(-1, 1, self.distractors) / math.sqrt(self.distractors or 1)
        return self.rotation[:, state] + self.rotation[:, self.lock.model.states :] @ noise


class RiverSwim(FiniteMDP):
    """A chain with a current (after Strehl and Littman, 2008).

    States: a row, starting at the left. Action 0 swims left and always works; action 1 swims right and mostly fails.
    Reward: 0.005 for swimming left in the first state, and 1 for swimming right in the last.
    ``mirrored`` swaps the two actions, for tests of a task that changes.
    """

    def __init__(self, states: int = 6, horizon: int = 20, mirrored: bool = False) -> None:
        last = whole("states", states, 2) - 1
        outcomes: list[Any] = [(state, 0, 1.0, max(state - 1, 0), 0.005 * (state == 0), 0) for state in range(last + 1)]
        for state in range(last + 1):
            moves = {0: {0: 0.4, 1: 0.6}, last: {-1: 0.4, 0: 0.6}}.get(state, {-1: 0.05, 0: 0.6, 1: 0.35})
            outcomes += [(state, 1, chance, state + move, state == last, 0) for move, chance in moves.items()]
        if mirrored:
            outcomes = [(state, 1 - action, *rest) for state, action, *rest in outcomes]
        super().__init__(Model((last + 1, 2), outcomes), horizon=horizon)


class DeepSea(FiniteMDP):
    """bsuite's test of deep exploration (Osband et al., 2020).

    States: ``row * size + column``, falling one row a step. Which action goes right is fixed at random for each cell.
    Reward: right costs 0.01 / ``size``, and pays 1 in the last column. If ``stochastic``, right fails with
    probability 1 / ``size``, and both end cells of the last row add N(0, 1).
    """

    def __init__(self, size: int = 10, stochastic: bool = False, seed: int = 0) -> None:
        size = whole("size", size)
        require_memory(100 * size**2, f"DeepSea(size={size})", "pass a smaller size")
        self.shape = (size, size)
        self.right = np.random.default_rng(seed).integers(2, size=(size, size))
        cell, right = np.arange(size * size), self.right.ravel()
        row, column = np.divmod(cell, size)
        below, last, failure = np.minimum(row + 1, size - 1) * size, row == size - 1, bool(stochastic) / size
        pay = (column == size - 1) * last - 0.01 / size
        moves = [
            (cell, 1 - right, 1.0, below + np.maximum(column - 1, 0), 0.0, last),
            (cell, right, 1 - failure, below + np.minimum(column + 1, size - 1), pay, last),
            (cell, right, failure, below + column, pay, last),
        ]
        outcomes = np.vstack([np.column_stack(np.broadcast_arrays(*move)) for move in moves])
        noise = bool(stochastic) * (last & np.isin(column, (0, size - 1)))
        super().__init__(Model((size * size, 2), outcomes, 0, noise[:, None]), horizon=size)


class LinearMDP(FiniteMDP):
    """A random linear MDP (Jin, Yang, Wang and Jordan, 2020). It is nearly a bandit, so a poor test of exploration.

    States: φ(s, a) and the ``dimension`` successor distributions that it mixes come from Dirichlet(0.1).
    Reward: φ·θ, with θ uniform in [0, 1].
    """

    def __init__(
        self, states: int = 200, actions: int = 4, dimension: int = 16, horizon: int = 10, seed: int = 0
    ) -> None:
        states, actions = whole("states", states), whole("actions", actions)
        dimension, rng = whole("dimension", dimension), np.random.default_rng(seed)
        require_memory(states * actions * (20 * states + dimension), "this linear MDP", "pass fewer states")
        phi = rng.dirichlet(np.full(dimension, 0.1), (states, actions))
        successors = rng.dirichlet(np.full(states, 0.1), dimension)
        super().__init__(phi @ successors, phi @ rng.uniform(size=dimension), horizon=horizon, features=phi)


class Rotated(FiniteMDP):
    """Any finite task, by default RiverSwim, with dense features: a fixed rotation of one-hot(s, a)."""

    def __init__(self, task: Any = None, seed: int = 0) -> None:
        task = as_task(RiverSwim() if task is None else task)
        model = task.require_model("Rotated")
        phi = _rotation(model.states * model.actions, seed).reshape(model.states, model.actions, -1)
        super().__init__(model, horizon=task.horizon, features=phi)


class Fork(FiniteMDP):
    """The smallest task on which known-only backups are biased. V* is 0.2.

    States: action 0 leads to state 1 with probability 0.8 and to state 2 with 0.2; action 1 leads to state 3.
    Reward: states 1, 2 and 3 pay 0, 1 and 0.05, and end the episode.
    """

    def __init__(self) -> None:
        outcomes = [(0, 0, 0.8, 1, 0.0, 0), (0, 0, 0.2, 2, 0.0, 0), (0, 1, 1.0, 3, 0.0, 0)]
        outcomes += [
            (state, action, 1.0, state, pay, 1) for state, pay in ((1, 0), (2, 1), (3, 0.05)) for action in (0, 1)
        ]
        super().__init__(Model((4, 2), outcomes), horizon=2)


class LowerBoundMDP(FiniteMDP):
    """The hard case behind the Ω(SA/ε² · ln(S/δ)) lower bound (Strehl, Li and Littman, 2009).

    States: ``bandits`` starts, each leading to a paying state or an empty one, and from there to a uniform start.
    Reward: 1 in the paying state. Action 0 gets there with probability ½ + ε and the others with ½, except for
    at most one with ½ + 2ε. Give it twice the ε that you measure with.
    """

    def __init__(
        self, bandits: int = 8, actions: int = 4, epsilon: float = 0.1, horizon: int = 2, seed: int = 0
    ) -> None:
        bandits, actions = whole("bandits", bandits), whole("actions", actions)
        if fraction("epsilon", epsilon) > 0.25:
            raise ValueError(f"epsilon={epsilon} would make ½ + 2ε no probability; pass at most 0.25")
        chances = np.full((bandits, actions), 0.5)
        chances[np.arange(bandits), np.random.default_rng(seed).integers(actions, size=bandits)] += 2 * epsilon
        chances[:, 0] = 0.5 + epsilon
        outcomes = []
        for state, action in np.ndindex(bandits, actions):
            chance = chances[state, action]
            outcomes += [(state, action, chance, bandits, 0, 0), (state, action, 1 - chance, bandits + 1, 0, 0)]
            outcomes += [(bandits + empty, action, 1 / bandits, state, 1 - empty, 0) for empty in (0, 1)]
        start = np.append(np.full(bandits, 1 / bandits), (0, 0))
        super().__init__(Model((bandits + 2, actions), outcomes, start), horizon=horizon)


class SysAdmin(FiniteMDP):
    """A ring of at most 10 machines that fail and are rebooted (after Guestrin, Koller and Parr, 2001).

    States: one bit a machine, 1 for running, the first machine being the most significant. Action i reboots
    machine i, which then runs, and the last action waits. A running machine fails with probability 0.05, or 0.3
    if the one before it is down. One that is down recovers with probability 0.05.
    Reward: the share of machines running.
    """

    def __init__(self, machines: int = 4, horizon: int = 40) -> None:
        self.machines = n = whole("machines", machines, 2)
        if n > 10:
            raise TooLargeError(f"{n} machines have {4**n * (n + 1):,} transitions; pass at most 10")
        self.sizes = (2,) * n
        bits = np.array(list(np.ndindex(self.sizes)))
        runs = np.where(bits, np.where(np.roll(bits, 1, axis=1), 0.95, 0.7), 0.05)[:, None].repeat(n + 1, axis=1)
        runs[:, np.arange(n), np.arange(n)] = 1.0
        transitions = np.ones((2**n, n + 1, 2**n))
        for machine in range(n):
            transitions *= np.where(bits[:, machine], runs[..., machine, None], 1 - runs[..., machine, None])
        super().__init__(transitions, bits.mean(1)[:, None].repeat(n + 1, 1), horizon=horizon, start=2**n - 1)

    def parents(self, machine: int, action: int) -> tuple[int, ...]:
        """The machines on which ``machine``'s next state depends."""
        return () if action == machine else ((machine - 1) % self.machines, machine)

    def reward(self, state: int, action: int) -> float:
        """The reward, which factored learners take as known."""
        return float(self.model.mean_rewards[state, action])


def _rotation(size: int, seed: int) -> Floats:
    require_memory(4 * size**2, f"a rotation in {size:,} dimensions", "use a smaller task")
    q, r = np.linalg.qr(np.random.default_rng(seed).normal(size=(size, size)))
    return q * np.sign(np.diag(r))
