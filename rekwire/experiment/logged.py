"""Logged transitions, read from a table or a Minari dataset, and checked before anything is learned."""

import itertools
import re
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rekwire._core.basics import as_array
from rekwire._core.masks import as_mask
from rekwire.envs.task import Task
from rekwire.spaces import LARGEST_ENTRY, State

REQUIRED = ("observation", "stage", "action", "reward", "next_observation", "terminated")
OPTIONAL = ("truncated", "mask", "next_mask")


class Step(NamedTuple):
    """A row, with states for observations, and actions from 0."""

    stage: int
    state: State
    action: int
    reward: float
    successor: State
    terminated: bool
    truncated: bool
    mask: Any
    next_mask: Any


def read_steps(transitions: Any, task: Task, discounts: bool, in_range: bool) -> list[Step]:
    """Every row, or an error that names the first thing wrong."""
    columns, space, horizon = _columns(transitions), task.space, task.horizon
    first, last = space.first_action, space.first_action + space.actions - 1
    low, high = task.facts.reward_limits() if in_range else (-np.inf, np.inf)
    allowed = f"a finite number{f' within reward_range={task.facts.reward_range}' * (high < np.inf)}"
    stages = _numbers(columns, "stage", 0, 2**53 if discounts else horizon - 1) % horizon
    actions = _numbers(columns, "action", first, last) - first
    rewards = _numbers(columns, "reward", max(low, -LARGEST_ENTRY), min(high, LARGEST_ENTRY), allowed)
    ends, cuts = (_numbers(columns, name, 0, 1, "true or false") > 0 for name in ("terminated", "truncated"))
    states = _each(columns, "observation", space.state)
    successors = _each(columns, "next_observation", space.state, ends)
    masks = _each(columns, "mask", lambda mask: as_mask(mask, space.actions))
    next_masks = _each(columns, "next_mask", lambda mask: as_mask(mask, space.actions), ends)
    successors = [state if end else successor for state, successor, end in zip(states, successors, ends, strict=True)]
    fields = stages.astype(int).tolist(), states, actions.astype(int).tolist(), rewards.tolist(), successors
    steps = list(map(Step, *fields, ends.tolist(), cuts.tolist(), masks, next_masks))
    for row, step in enumerate(steps if "mask" in columns else ()):
        if not step.mask[step.action]:
            raise ValueError(f"row {row} of the transitions takes action {step.action + first}, which its mask forbids")
    return steps


def episodes_of(steps: list[Step], horizon: int) -> list[list[int]]:
    """The rows, joined into episodes as far as they join, in whatever order they came."""
    episodes, waiting = list[list[int]](), defaultdict[Any, deque[list[int]]](deque)
    for row in np.argsort([step.stage for step in steps], kind="stable").tolist():
        step = steps[row]
        if earlier := waiting.get((step.stage, _key(step.state))):
            episode = earlier.popleft()
        else:
            episodes.append(episode := [])
        episode.append(row)
        if not (step.terminated or step.truncated or step.stage + 1 == horizon):
            waiting[step.stage + 1, _key(step.successor)].append(episode)
    return episodes


def _key(state: State) -> Any:
    return state if type(state) is int else state.tobytes()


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
        return [
            dict(zip(column, parts, strict=True)) for parts in zip(*map(_entries, column, column.values()), strict=True)
        ]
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
    except (TypeError, ValueError):
        numbers = np.array(_each(columns, name, lambda entry: as_array(entry).item()))
    fine = (low <= numbers) & (numbers <= high) & ((name == "reward") | (np.floor(numbers) == numbers))
    if not fine.all():
        row, wanted = fine.argmin(), wanted or f"a whole number from {low} to {high}"
        raise ValueError(f"row {row} of the transitions has the {name} {columns[name][row]}, which is not {wanted}")
    return numbers


def _each(columns: dict[str, Any], name: str, read: Callable[[Any], Any], skipped: Any = None) -> list[Any]:
    if name not in columns:
        return [None] * len(columns["action"])
    found: list[Any] = []
    try:
        for entry, skip in zip(
            columns[name], itertools.repeat(False) if skipped is None else skipped.tolist(), strict=False
        ):
            found.append(None if skip else read(entry))
    except (TypeError, ValueError) as error:
        raise ValueError(f"row {len(found)} of the transitions has a bad {name}: {error}") from error
    return found
