"""A finite MDP's dynamics, stored sparsely, with exact dynamic programming."""

import hashlib
import math
from functools import cached_property
from typing import Any, Self

import numpy as np

from rekwire._core.basics import Floats, Ints, as_array, fraction, require_memory, whole
from rekwire._core.native import jit
from rekwire.envs.arrays import ROUNDING, outcome_table


class Model:
    """Every outcome of every state and action. It cannot be changed, as compiled code relies on its checks.

    Args:
        shape: The numbers of states and of actions.
        outcomes: One row each: (state, action, probability, successor, reward, terminated). Successors may repeat.
        start: The first state, or a distribution over states.
        reward_noise: The standard deviation of Gaussian noise on rewards: a number, or ``[state, action]``.
    """

    def __init__(self, shape: tuple[int, int], outcomes: Any, start: Any = 0, reward_noise: Any = 0.0) -> None:
        self.states, self.actions = whole("states", shape[0]), whole("actions", shape[1])
        table, shape = as_array(outcomes), (self.states, self.actions)
        if table.shape[-1:] != (6,):
            raise ValueError(
                f"outcomes has shape {table.shape}; "
                "pass rows of (state, action, probability, successor, reward, terminated)"
            )
        table = table.reshape(-1, 6)
        if len(wrong := np.flatnonzero(~np.isfinite(table).all(1) | (table[:, 2] < -ROUNDING))):
            state, action, chance, _, reward, _ = table[wrong[0]]
            raise ValueError(
                f"state {state:.0f}, action {action:.0f} has an outcome with probability {chance} and reward {reward}; "
                "every entry must be finite, and no probability negative"
            )
        numbers = table[:, [0, 1, 3]]
        if (numbers % 1).any() or (numbers < 0).any() or (numbers >= (*shape, shape[0])).any():
            raise ValueError(f"an outcome names a state or action outside (states, actions) = {shape}")
        table = table[table[:, 2] > 0]
        pairs = (table[:, 0] * self.actions + table[:, 1]).astype(np.int64)
        order = np.argsort(pairs, kind="stable")
        table, pairs = table[order], pairs[order]
        totals = np.bincount(pairs, table[:, 2], self.states * self.actions)
        if len(wrong := np.flatnonzero(abs(totals - 1) > ROUNDING)):
            state, action = divmod(int(wrong[0]), self.actions)
            raise ValueError(
                f"the probabilities of state {state}, action {action} sum to {totals[wrong[0]]}, not 1; "
                "only a state listed in terminal= may go without successors"
            )
        self.offsets: Ints = np.searchsorted(pairs, np.arange(len(totals) + 1))
        self.probabilities: Floats = table[:, 2] / totals[pairs]
        self.successors: Any = table[:, 3].astype(np.int32)
        self.rewards: Floats = table[:, 4].copy()
        self.terminal = table[:, 5] != 0
        self.noise: Floats = _broadcast("reward_noise", as_array(reward_noise), shape).flatten()
        if not (np.isfinite(self.noise) & (self.noise >= 0)).all():
            raise ValueError("reward_noise must be finite and not negative")
        self.start = self._distribution(start)
        self.mean_rewards = np.bincount(pairs, self.probabilities * self.rewards).reshape(shape)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise AttributeError(f"a Model's {name} cannot be replaced; build a new Model or FiniteMDP")
        vars(self)[name] = _read_only(value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The copy of a read-only array can be written to.
        vars(self).update({name: _read_only(value) for name, value in state.items()})

    @classmethod
    def from_arrays(cls, transitions: Any, rewards: Any, start: Any = 0, terminal: Any = (), noise: Any = 0.0) -> Self:
        """See ``FiniteMDP``."""
        return cls(*outcome_table(transitions, rewards, terminal), start, noise)

    @classmethod
    def from_table(cls, table: Any, start: Any) -> Self:
        """From a toy-text env's ``P`` and ``initial_state_distrib``."""
        shape = len(table), len(table[0])
        return cls(shape, [(s, a, *outcome) for s, a in np.ndindex(shape) for outcome in table[s][a]], start)

    def facts(self) -> dict[str, Any]:
        """The facts that can be read off the table without solving it."""
        low, high, going = self.rewards.min(), self.rewards.max(), self.rewards[~self.terminal]
        first = np.repeat(self.offsets[:-1], np.diff(self.offsets))
        columns = (self.successors, self.rewards, self.terminal)
        return {
            "reward_range": (low, high),
            # If only an ending can pay, a whole episode pays at most what one step can; likewise for costs.
            "value_range": (
                min(low, 0.0) if (going >= 0).all() else -math.inf,
                max(high, 0.0) if (going <= 0).all() else math.inf,
            ),
            "reward_noise": self.noise.max(),
            "deterministic": all((column == column[first]).all() for column in columns),
        }

    @cached_property
    def cumulative(self) -> Floats:
        """Each outcome's probability, plus those before it for the same state and action."""
        sums = np.cumsum(self.probabilities)
        return _read_only(sums - np.repeat(np.append(0.0, sums)[self.offsets[:-1]], np.diff(self.offsets)))

    @cached_property
    def aliases(self) -> tuple[Floats, Ints]:
        """Walker's alias tables, which sample an outcome in constant time."""
        return _read_only(alias_tables(self.offsets, self.probabilities))

    @cached_property
    def digest(self) -> str:
        """What tells this model from another."""
        digest = hashlib.sha256()
        for part in (
            self.offsets,
            self.successors,
            self.probabilities,
            self.rewards,
            self.terminal,
            self.noise,
            self.start,
        ):
            digest.update(part.data)
        return digest.hexdigest()[:16]

    def backup(self, values: Floats) -> Floats:
        """E[r + ``values``(s′)] as ``[state, action]``, where an ending is worth 0."""
        values = np.array(as_array(values))
        if values.shape != (self.states,):
            raise ValueError(f"values has shape {values.shape}; pass one for each of the {self.states} states")
        onward = np.empty(self.states * self.actions)
        _expect(self.offsets, self.probabilities, self.successors, self.terminal, values, onward)
        return self.mean_rewards + onward.reshape(self.states, self.actions)

    def solve(self, horizon: int) -> Floats:
        """Q* as ``[stage, state, action]``."""
        require_memory(horizon * self.states * self.actions, "the table of Q*", "shorten the horizon")
        q, values = np.zeros((horizon, self.states, self.actions)), np.zeros(self.states)
        for stage in reversed(range(horizon)):
            q[stage] = self.backup(values)
            values = _row_maxima(q[stage])
        return q

    def evaluate(self, policy: Any, horizon: int) -> Floats:
        """Values as ``[stage, state]``, for ``policy(state, stage)`` or a table of actions that broadcasts so."""
        if callable(policy):
            policy = [[policy(state, stage) for state in range(self.states)] for stage in range(horizon)]
        actions = self._actions(policy, (horizon, self.states))
        values = np.zeros((horizon + 1, self.states))
        for stage in reversed(range(horizon)):
            values[stage] = self.backup(values[stage + 1])[np.arange(self.states), actions[stage]]
        return values[:-1]

    def solve_discounted(self, gamma: float) -> Floats:
        """Q* as ``[state, action]``, by policy iteration."""
        states, policy = np.arange(self.states), np.zeros(self.states, np.int64)
        while True:
            q = self.backup(gamma * self.evaluate_discounted(policy, gamma))
            better = q.max(1) > q[states, policy] + 1e-11 * abs(q).max()
            if not better.any():
                return q
            policy = np.where(better, q.argmax(1), policy)

    def evaluate_discounted(self, policy: Any, gamma: float, stops: Any = False, payoffs: Any = 0.0) -> Floats:
        """The values of the policy ``[state]``. A state in the mask ``stops`` pays its ``payoffs`` and ends."""
        from scipy.sparse import csr_array, diags_array, eye_array
        from scipy.sparse.linalg import spsolve

        pairs = np.arange(self.states) * self.actions + self._actions(policy, (self.states,))
        entries = (self.probabilities * ~self.terminal, self.successors, self.offsets)
        moves = csr_array(entries, shape=(self.states * self.actions, self.states))[pairs]
        discounts = np.where(stops, 0.0, np.full(self.states, fraction("gamma", gamma)))
        system = eye_array(self.states) - diags_array(discounts) @ moves
        return np.atleast_1d(spsolve(system.tocsc(), np.where(stops, payoffs, self.mean_rewards.ravel()[pairs])))

    def _actions(self, policy: Any, shape: tuple[int, ...]) -> Ints:
        actions = _broadcast("the policy", np.asarray(policy), shape)
        if not np.issubdtype(actions.dtype, np.integer) or ((actions < 0) | (actions >= self.actions)).any():
            raise ValueError(f"a policy's actions must be integers from 0 to {self.actions - 1}")
        return actions.astype(np.int64, copy=False)

    def _distribution(self, start: Any) -> Floats:
        weights = (np.arange(self.states) == start) * 1.0 if np.ndim(start) == 0 else as_array(start)
        if weights.shape != (self.states,) or not (weights.min() >= -ROUNDING and abs(weights.sum() - 1) < ROUNDING):
            raise ValueError(f"start={start!r} must be one of the {self.states} states, or a distribution over them")
        weights = np.maximum(weights, 0.0)
        return weights / weights.sum()


def _read_only(value: Any) -> Any:
    for array in value if isinstance(value, tuple) else [value]:
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    return value


def _broadcast(name: str, array: Any, shape: tuple[int, ...]) -> Any:
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(f"{name} has shape {array.shape}; pass one that broadcasts to {shape}") from None


def alias_tables(offsets: Ints, probabilities: Floats) -> tuple[Floats, Any]:
    """For each distribution between two offsets: a uniform slot keeps itself with this chance, or takes its alias."""
    sizes = np.diff(offsets)
    keep, alias = probabilities * sizes.repeat(sizes), np.arange(len(probabilities), dtype=np.int32)
    _fill_short_slots(offsets.astype(np.int64), keep, alias)
    return keep, alias


@jit
def _fill_short_slots(offsets: Ints, keep: Floats, alias: Any) -> None:
    for pair in range(len(offsets) - 1):
        first, end = offsets[pair], offsets[pair + 1]
        donor = first
        for slot in range(first, end):
            short = slot
            # A donor that falls short itself is filled at once, unless the scan has yet to reach it.
            while short <= slot and keep[short] < 1 and alias[short] == short:
                while donor < end and keep[donor] < 1:
                    donor += 1
                if donor == end:
                    break
                alias[short] = donor
                keep[donor] -= 1 - keep[short]
                short = donor


@jit
def _expect(
    offsets: Ints, probabilities: Floats, successors: Ints, terminal: Any, values: Floats, means: Floats
) -> None:
    for pair in range(len(means)):
        total = 0.0
        for outcome in range(offsets[pair], offsets[pair + 1]):
            if not terminal[outcome]:
                total += probabilities[outcome] * values[successors[outcome]]
        means[pair] = total


def _row_maxima(table: Floats) -> Floats:
    # NumPy reduces a short last axis ten times slower than a long first one.
    return np.ascontiguousarray(table.T).max(0)
