"""Reading a finite MDP from arrays, in the forms that people bring them in."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rekwire._core.basics import Floats, as_array

ROUNDING = 1e-5  # how far a probability, or a sum of them, may be off; enough for float32


def outcome_table(transitions: Any, rewards: Any, terminal: Any) -> tuple[tuple[int, int], Floats]:
    """The shape and the outcomes of the ``Model`` that ``FiniteMDP``'s arguments describe."""
    from scipy.sparse import coo_array

    transitions = _array("transitions", transitions)
    states, actions = _shape(transitions)
    entries = coo_array(transitions.reshape(states * actions, states))
    state, action = np.divmod(entries.row, actions)
    reward = _rewards(_array("rewards", rewards), states, actions, entries)
    ends = _terminal_mask(terminal, states)
    outcomes = np.column_stack([state, action, entries.data, entries.col, reward, ends[entries.col]])
    # An empty row is met only by an episode that starts in its state, which then ends unpaid.
    empty = np.bincount(entries.row, abs(entries.data), states * actions).reshape(states, actions) <= ROUNDING
    state, action = np.nonzero(empty & ends[:, None])
    endings = np.column_stack(np.broadcast_arrays(state, action, 1.0, state, 0.0, True))
    return (states, actions), np.vstack([outcomes, endings])


def _array(name: str, given: Any) -> Any:
    """A dense or a sparse array. One sparse matrix for each action becomes one with a row for each pair."""
    from scipy.sparse import coo_array, csr_array, issparse, vstack

    if issparse(given):
        return coo_array(given, dtype=float)
    if not (np.iterable(given) and any(map(issparse, given))):
        return as_array(given)
    matrices = [csr_array(matrix, dtype=float) for matrix in given]
    states = matrices[0].shape[-1]
    if (shapes := {matrix.shape for matrix in matrices}) != {(states, states)}:
        raise ValueError(f"{name} has matrices of shapes {shapes}; pass one of (states, states) for each action")
    return vstack(matrices, format="csr")[np.arange(len(matrices) * states).reshape(-1, states).T.ravel()]


def _shape(transitions: Any) -> tuple[int, int]:
    """The numbers of states and of actions."""
    match transitions.shape:
        case (states, actions, successors) if states == successors and states * actions:
            return states, actions
        case (pairs, states) if pairs * states and pairs % states == 0:
            return states, pairs // states
        case (actions, states, successors) if states == successors and states * actions:
            raise ValueError(
                f"transitions has shape {transitions.shape}, which looks like [action, state, successor]; "
                "pass np.swapaxes(transitions, 0, 1), which is [state, action, successor]"
            )
    raise ValueError(
        f"transitions has shape {transitions.shape}; pass (states, actions, states) or (states * actions, states)"
    )


def _rewards(rewards: Any, states: int, actions: int, entries: Any) -> Floats:
    """The reward of each of the transitions' ``entries``."""
    if rewards.shape == (states, actions):
        return (rewards.toarray() if hasattr(rewards, "toarray") else rewards).ravel()[entries.row]
    if rewards.shape in ((states, actions, states), entries.shape):
        rows = rewards.reshape(entries.shape)
        return (rows.tocsr() if hasattr(rows, "tocsr") else rows)[entries.row, entries.col]
    if rewards.shape in ((actions, states), (actions, states, states)):
        raise ValueError(
            f"rewards has shape {rewards.shape}, which looks like [action, state{', successor' * (rewards.ndim - 2)}]; "
            "pass np.swapaxes(rewards, 0, 1), which has the state first"
        )
    raise ValueError(
        f"rewards has shape {rewards.shape}; the transitions call for {states, actions} or {states, actions, states}"
    )


def _terminal_mask(terminal: Any, states: int) -> NDArray[np.bool_]:
    """Zeros and ones, one for each state, are a mask: as indices they would repeat, from three states on."""
    unpack = isinstance(terminal, Iterable) and not (isinstance(terminal, Mapping) or hasattr(terminal, "shape"))
    given = np.ravel(() if terminal is None else list(terminal) if unpack else terminal)
    numbers = given.dtype.kind in "biuf"
    bits = numbers and np.isin(given, (0, 1)).all()
    never_mask = np.isscalar(terminal) or isinstance(terminal, Set | range)
    if bits and len(given) == states and (given.dtype == bool or not never_mask):
        if given.dtype != bool and sorted(given) == list(range(states)):
            raise ValueError(
                f"terminal={given.tolist()} could be a mask or indices; pass {given.astype(bool).tolist()} for the "
                f"mask, or {set(range(states))} for the indices"
            )
        return given.astype(bool)
    misfit_mask = given.dtype == bool or (bits and len(given) > 2)
    if not numbers or misfit_mask or not np.isin(given, np.arange(-states, states)).all():
        raise ValueError(
            f"terminal={terminal!r} does not fit {states} states; "
            f"pass indices from 0 to {states - 1}, or a mask with an entry for each state"
        )
    return np.isin(np.arange(states), given % states)
