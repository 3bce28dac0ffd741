"""Logged transitions, read from a table or a Minari dataset, and checked before anything is learned."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rekwire._core.basics import Floats, Ints, as_array
from rekwire._core.masks import as_mask
from rekwire._core.native import Part
from rekwire.envs.task import Task
from rekwire.spaces import LARGEST_ENTRY, Space

REQUIRED = ("observation", "stage", "action", "reward", "next_observation", "terminated")
OPTIONAL = ("truncated", "mask", "next_mask")


@dataclass(eq=False)
class Log(Part):
    """The checked columns, with states for observations, and actions from 0. Masks may be empty.

    ``following`` has the row that continues each row's episode, or −1.
    """

    stages: Ints
    states: Any
    actions: Ints
    rewards: Floats
    successors: Any
    ends: Any
    masks: Any
    next_masks: Any
    following: Ints


def read_log(transitions: Any, task: Task, discounts: bool, in_range: bool) -> Log:
    """Every row, or an error that names the first thing wrong."""
    columns, space, horizon = _columns(transitions), task.space, task.horizon
    first, last = space.first_action, space.first_action + space.actions - 1
    low, high = task.facts.reward_limits() if in_range else (-np.inf, np.inf)
    allowed = f"a finite number{f' within reward_range={task.facts.reward_range}' * (high < np.inf)}"
    stages = _numbers(columns, "stage", 0, 2**53 if discounts else horizon - 1).astype(np.int64) % horizon
    actions = _numbers(columns, "action", first, last).astype(np.int64) - first
    rewards = _numbers(columns, "reward", max(low, -LARGEST_ENTRY), min(high, LARGEST_ENTRY), allowed)
    ends, cuts = (_numbers(columns, name, 0, 1, "true or false") > 0 for name in ("terminated", "truncated"))
    states = _states(columns, "observation", space, np.zeros_like(ends))
    successors = _states(columns, "next_observation", space, ends)
    masks, next_masks = _masks(columns, "mask", space, np.zeros_like(ends)), _masks(columns, "next_mask", space, ends)
    if len(masks) and not (taken := masks[np.arange(len(masks)), actions]).all():
        row = taken.argmin()
        raise ValueError(f"row {row} of the transitions takes action {actions[row] + first}, which its mask forbids")
    following = _join(stages, states, successors, ~(ends | cuts) & (stages + 1 < horizon), horizon)
    return Log(stages, states, actions, np.array(rewards), successors, ends, masks, next_masks, following)


def _join(stages: Ints, states: Any, successors: Any, going: Any, horizon: int) -> Ints:
    """The k-th row that arrives at a stage and state goes on with the k-th that leaves from there."""
    if isinstance(states, list):
        numbers: dict[bytes, int] = {}
        states, successors = (
            np.array([numbers.setdefault(state.tobytes(), len(numbers)) for state in column], np.int64)
            for column in (states, successors)
        )
    leaving, arriving = states * horizon + stages, (successors * horizon + stages + 1)[going]
    leavers, arrivers = leaving.argsort(kind="stable"), arriving.argsort(kind="stable")
    leaving, arriving = leaving[leavers], arriving[arrivers]
    places = leaving.searchsorted(arriving) + np.arange(len(arriving)) - arriving.searchsorted(arriving)
    joined, following = places < leaving.searchsorted(arriving, "right"), np.full(len(stages), -1)
    following[np.flatnonzero(going)[arrivers[joined]]] = leavers[places[joined]]
    return following


def _states(columns: dict[str, Any], name: str, space: Space, unused: Any) -> Any:
    """An array if states are indices, and otherwise a list."""
    column = columns[name]
    if space.size and space.first is not None and getattr(column, "dtype", np.dtype(object)).kind in "iuf":
        own = {name: np.where(unused, space.first, column.T).T}
        return _numbers(own, name, space.first, space.first + space.size - 1).astype(np.int64) - space.first
    states = _each(columns, name, space.state, unused, 0 if space.size else np.zeros(len(space.low)))
    return np.array(states, np.int64) if space.size else states


def _masks(columns: dict[str, Any], name: str, space: Space, unused: Any) -> Any:
    read, anything = partial(as_mask, actions=space.actions), np.ones(space.actions, bool)
    masks = _each(columns, name, read, unused, anything) if name in columns else []
    return np.array(masks, bool).reshape(-1, space.actions)


def _columns(transitions: Any) -> dict[str, Any]:
    """Those that it knows, in any letter case, each with an entry for each row."""
    if hasattr(transitions, "iterate_episodes"):
        transitions = _from_minari(transitions)
    if isinstance(transitions, list | tuple):
        import pandas as pd

        named = not transitions or isinstance(transitions[0], Mapping) or hasattr(transitions[0], "_fields")
        transitions = pd.DataFrame(
            transitions, columns=None if named else (*REQUIRED, "truncated")[: len(transitions[0])]
        )
    names = getattr(getattr(transitions, "dtype", None), "names", None) or getattr(transitions, "keys", lambda: None)()
    if names is None:
        raise TypeError(
            f"cannot read transitions from a {type(transitions).__name__}; "
            f"pass a DataFrame or a dictionary with the columns {', '.join(REQUIRED)}, or a Minari dataset"
        )
    given, columns = defaultdict[str, list[Any]](list), {}
    for name in names:
        given[str(name).strip().lower()].append(name)
    for name in (*REQUIRED, *OPTIONAL):
        parts = sorted((int(match[1]), key) for key in given if (match := re.fullmatch(rf"{name}_(\d+)", key)))
        if len(given.get(name, ())) > 1:
            raise ValueError(f"the transitions have the columns {given[name]}, which all mean {name}; keep one")
        if name in given:
            columns[name] = _entries(name, transitions[given[name][0]])
        elif parts:
            columns[name] = np.column_stack([transitions[given[key][0]] for _, key in parts])
    if missing := [name for name in REQUIRED if name not in columns]:
        raise ValueError(
            f"the transitions have no column {', '.join(missing)}; theirs are {', '.join(given) or 'none'}"
        )
    rows = len(columns["action"])
    for name in (name for name, column in columns.items() if len(column) != rows):
        raise ValueError(f"the column {name} has {len(columns[name]):,} rows, and action has {rows:,}")
    return {"truncated": np.zeros(rows)} | columns


def _entries(name: str, column: Any) -> Any:
    if not (np.iterable(column) and not isinstance(column, str)):
        raise ValueError(f"the column {name} is {column!r}; give an entry for each row")
    if isinstance(column, Mapping):
        entries = zip(*(_entries(*each) for each in column.items()), strict=True)
        return [dict(zip(column, parts, strict=True)) for parts in entries]
    return (
        column
        if isinstance(column, list | tuple)
        else as_array(column)
        if hasattr(column, "detach")
        else np.asarray(column)
    )


def _from_minari(dataset: Any) -> dict[str, list[Any]]:
    columns = defaultdict[str, list[Any]](list, {name: [] for name in REQUIRED})
    for episode in dataset.iterate_episodes():
        observations, masks = _unstacked(episode.observations), (episode.infos or {}).get("action_mask")
        found = {"observation": observations[:-1], "next_observation": observations[1:], "stage": range(len(episode))}
        found |= {"action": episode.actions, "reward": episode.rewards}
        found |= {"terminated": episode.terminations, "truncated": episode.truncations}
        for name, entries in (found | ({} if masks is None else {"mask": masks[: len(episode)]})).items():
            columns[name].extend(entries)
    return columns


def _unstacked(observations: Any) -> Any:
    """Minari stacks each part of a nested observation by itself."""
    if isinstance(observations, Mapping):
        return _entries("observation", {key: _unstacked(part) for key, part in observations.items()})
    return list(zip(*map(_unstacked, observations), strict=True)) if isinstance(observations, tuple) else observations


def _numbers(columns: dict[str, Any], name: str, low: float, high: float, wanted: str = "") -> Any:
    """A column of numbers from ``low`` to ``high``, which are whole unless they are rewards."""
    try:
        numbers = as_array(columns[name]).reshape(len(columns[name]))
    except TypeError, ValueError:
        numbers = np.array(_each(columns, name, lambda entry: as_array(entry).item(), np.zeros(len(columns[name]))))
    fine = (low <= numbers) & (numbers <= high) & ((name == "reward") | (np.floor(numbers) == numbers))
    if not fine.all():
        row, wanted = fine.argmin(), wanted or f"a whole number from {low} to {high}"
        raise ValueError(f"row {row} of the transitions has the {name} {columns[name][row]}, which is not {wanted}")
    return numbers


def _each(columns: dict[str, Any], name: str, read: Callable[[Any], Any], unused: Any, blank: Any = None) -> list[Any]:
    found: list[Any] = []
    try:
        for entry, skipped in zip(columns[name], unused.tolist(), strict=True):
            found.append(blank if skipped else read(entry))
    except (TypeError, ValueError) as error:
        raise ValueError(f"row {len(found)} of the transitions has a bad {name}: {error}") from error
    return found
