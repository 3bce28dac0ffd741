"""Whether a task is the one that gave an agent its data.

A task with a model is known by the model's digest. An env that is only stepped is known by its ``Description``,
less its episode state: what its methods assign, and whatever was seen to change while it was played.
"""

import sys
import uuid
import weakref
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium import wrappers

from rekwire.envs.description import CODE, FILE, SOURCE, Description
from rekwire.envs.task import ONLOOKERS, Task

MAX_NAMED = 3
PYTHON = sys.implementation.cache_tag  # Code is known by its bytecode, which each version writes in its own way.
# An env with parts that cannot be read is still known to be itself.
_opaque_envs: weakref.WeakValueDictionary[str, gym.Env] = weakref.WeakValueDictionary()


class Verdict(NamedTuple):
    """``same`` is ``True``, ``False``, or ``None`` where neither can be shown. ``sentence`` says why."""

    same: bool | None
    sentence: str


class Identity:
    """A task as it is now, and how it compares with ``earlier``, which is what ``record`` once gave.

    Attributes:
        verdict: That comparison. With no record, sameness cannot be shown.
        changes, found: The paths at which the record differs, and the parts that it was compared with.
        recompiled: The paths of code that another version of Python recorded, and that cannot be compared.
    """

    def __init__(self, task: Task, earlier: Mapping[str, Any] | None = None) -> None:
        self.task, self.earlier = task, earlier
        self.now = describe_task(task, skip=_state(earlier))
        self.found = self.now.parts
        changes = _changes(earlier, self.now) if earlier else []
        self.recompiled = [path for path in changes if earlier and _recompiled(earlier, self.found, path)]
        self.changes = [path for path in changes if path not in self.recompiled]
        self.verdict = self._judge()
        if earlier and not self.verdict.same:
            self.earlier, self.now = None, describe_task(task)

    def record(self, later: Description | None = None) -> dict[str, Any]:
        """The task as plain data. What differs in a ``later`` description is taken for episode state."""
        first, last = self.now.parts, (later or self.now).parts
        record = dict(self.earlier or {"name": self.task.name, "python": PYTHON, "parts": first, "moved": {}})
        edits = (SOURCE,) if self.now.writes else (SOURCE, FILE)
        moved = {path: last.get(path, "") for path in differing(first, last) if not path.startswith(edits)}
        moved = {path: text for path, text in moved.items() if not _under(path, moved)}
        record["moved"] = record["moved"] | moved
        record["arguments"] = sorted((self.now.arguments | set(record.get("arguments", ()))) & set(record["moved"]))
        if self.now.hidden and "object" not in record:
            _opaque_envs[record.setdefault("object", uuid.uuid4().hex)] = self.task.env.unwrapped
        return record

    def describe_again(self) -> Description:
        """The task once more, after it was played."""
        return self.now if self.task.model else describe_task(self.task, skip=_state(self.earlier))

    def _judge(self) -> Verdict:
        earlier, parts, name = self.earlier, self.now.parts, self.task.name
        if not earlier:
            return Verdict(None, f"nothing records which task gave the earlier data, so it may not be {name}")
        if self.changes:
            # A part that only one side has may be a cache, and an edit to a file may be to a comment.
            firm = [
                path
                for path in self.changes
                if path in parts and path in earlier["parts"] and path not in earlier["moved"]
                if not path.startswith(SOURCE)
            ]
            found = name_changes(firm or self.changes, earlier["parts"], parts)
            verb = "came" if firm else "may have come"
            return Verdict(
                False if firm else None, f"the earlier data {verb} from another task than this {name}: {found}"
            )
        doubt = f"the earlier data may have come from another task than this {name}"
        if self.recompiled:
            return Verdict(None, f"{doubt}: another version of Python recorded {self.recompiled[0]}")
        if self.now.hidden and _opaque_envs.get(earlier.get("object", "")) is not self.task.env.unwrapped:
            return Verdict(None, f"{doubt}: {min(self.now.hidden)} cannot be read")
        return Verdict(True, f"this {name} is the task that gave the earlier data")


def compare_tasks(recorded: Mapping[str, Any] | None, task: Task) -> Verdict:
    """Whether ``task`` is the one that is ``recorded``, as in ``agent.provenance["task"]``."""
    return Identity(task, recorded).verdict


def layers(env: gym.Env) -> list[Any]:
    """An env's wrappers from the outermost in, and then the env itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def describe_task(task: Task, *, exact: bool = False, skip: Collection[str] = ()) -> Description:
    """All that decides what a task's episodes are like. The arguments are those of ``Description``."""
    things: dict[str, Any] = {"the horizon": task.horizon} | ({} if task.masks else {"masks": "ignored"})
    if task.model and (task.simulated or not exact):
        return Description(things | {"the model": task.model})
    *around, core = layers(task.env)
    limits = [layer._max_episode_steps for layer in around if type(layer) is wrappers.TimeLimit]
    around = [layer for layer in around if type(layer) not in (*ONLOOKERS, wrappers.TimeLimit)]
    things |= {"the time limit": min([task.horizon, *limits]), "env": core}
    things["the list of wrappers"] = [type(layer).__name__ for layer in around]
    for layer in reversed(around):
        name = type(layer).__name__
        things[name + "'" * sum(each.rstrip("'") == name for each in things)] = layer
    return Description(things, exact=exact, skip=skip)


def differing(first: Mapping[str, str], second: Mapping[str, str]) -> list[str]:
    """The paths at which two descriptions' parts differ."""
    return [path for path in {**first, **second} if first.get(path) != second.get(path)]


def name_changes(paths: list[str], before: Mapping[str, str], after: Mapping[str, str]) -> str:
    """The first few differences, in words."""
    paths = sorted(paths, key=lambda path: (path not in before or path not in after, path.count(".")))
    phrases = []
    for path in [path for path in paths if not _under(path, paths)][:MAX_NAMED]:
        old, new = before.get(path, "absent"), after.get(path, "absent")
        opaque = path.startswith((SOURCE, FILE, "the model", "$")) or old.startswith(CODE)
        phrases.append(f"{path} differs" if opaque else f"{path} was {old} and is {new}")
    return "; ".join(phrases)


def _state(record: Mapping[str, Any] | None) -> set[str]:
    """The paths that are known to be episode state. An argument is a setting, even if play moves it."""
    return set(record["moved"]) - set(record["arguments"]) if record else set()


def _changes(record: Mapping[str, Any], now: Description) -> list[str]:
    state, moved = _state(record), record["moved"]
    return [
        path
        for path in differing(record["parts"], now.parts)
        if path not in state and not _under(path, moved) and now.parts.get(path, "") != moved.get(path)
    ]


def _recompiled(record: Mapping[str, Any], parts: Mapping[str, str], path: str) -> bool:
    is_code = all(each.get(path, "").startswith(CODE) for each in (record["parts"], parts))
    return is_code and record.get("python") != PYTHON


def _under(path: str, others: Collection[str]) -> bool:
    """Whether ``path`` is a part of one of the ``others``."""
    return any(path[:cut] in others for cut, letter in enumerate(path) if letter in ".[")
