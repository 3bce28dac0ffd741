"""A comparison's log folder, where a run is found again only for the same work."""

import hashlib
import itertools
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rekwire._core.archive import replacing
from rekwire.agents import Agent
from rekwire.agents.saving import save
from rekwire.envs.description import FILE, Description
from rekwire.envs.identity import describe_task, differing
from rekwire.envs.task import Task
from rekwire.experiment.checkpoint import load_all, own_parts
from rekwire.experiment.folder import locked, naming
from rekwire.experiment.identity import versions
from rekwire.experiment.result import Result
from rekwire.experiment.signals import ENDING, HeldSignals

STAMP_NAME, RESULT_NAME = "work.json", "result.rekwire"
type Pairing = tuple[str, str]  # the names of a task and an agent


class _Work(NamedTuple):
    """One agent on the task. The fields are as in a ``Description``."""

    parts: dict[str, str]
    hidden: set[str]
    writes: bool


class Shelf:
    """A folder for each run. Its stamp describes the work, and lists the files that the work itself changed."""

    def __init__(
        self, path: Path, agents: Mapping[str, Agent], tasks: Mapping[str, tuple[Any, Task]], options: dict[str, Any]
    ) -> None:
        """``tasks`` has each one as it was given and as it was made. A single task has the empty name."""
        self.path, self.agents, self.tasks, self.options = path, agents, tasks, options
        self.work, self.stop = self._describe(), path / ".stop"
        self.signals = HeldSignals(ENDING, self.stop.touch)
        self.in_use: list[tuple[Pairing, Path, list[str]]] = []

    def _describe(self) -> dict[Pairing, _Work]:
        work = {}
        for task_name, (given, made) in self.tasks.items():
            task = describe_task(made, exact=True)
            shared: dict[str, Any] = {"options": self.options, "versions": versions(), "facts": vars(made.facts)}
            # A function may choose its task by more than the one that it made here shows.
            maker = given if callable(given) and not made.simulated else None
            shared |= {"name": made.name, "features": made.features, "maker": maker}
            for name, agent in self.agents.items():
                rest = Description({"agent": agent, **shared}, exact=True)
                clashes = {f"{path}'": text for path, text in rest.parts.items() if task.parts.get(path, text) != text}
                parts, hidden = rest.parts | task.parts | clashes, task.hidden | rest.hidden
                work[task_name, name] = _Work(parts, hidden, task.writes or rest.writes)
        return work

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Be the one writer, and hold signals back. The file ``stop`` exists once one has come."""
        with self.signals, locked(self.path):
            self.stop.unlink(missing_ok=True)
            try:
                yield
            finally:
                self.stop.unlink(missing_ok=True)
                self._note_outputs()

    def survives_signal(self) -> bool:
        """With every run saved, give a held signal to the program's own handler. True if that lets the work go on."""
        if self.signals.fatal or not self.signals.pending:
            return False
        self.stop.unlink(missing_ok=True)
        self.signals.deliver()
        return True

    def folder(self, name: Pairing, seed: int) -> Path:
        """The folder that holds this very run, or else a new one beside those that hold others."""
        first = self.path / (name[0] and _component(name[0])) / _component(name[1]) / f"seed_{seed}"
        for folder in sorted([first, *first.parent.glob(f"{first.name}-*")]):
            parts, outputs = _read_stamp(folder)
            if parts and set(differing(parts, self.work[name].parts)) <= set(outputs):
                if unread := min(self.work[name].hidden, default=""):
                    warnings.warn(
                        f"{name[1]!r} runs again: {unread} cannot be read, so it may have changed", stacklevel=3
                    )
                    break
                if not (folder / RESULT_NAME).exists():
                    self.in_use.append((name, folder, outputs))
                return folder
        others = (first.with_name(f"{first.name}-{number}") for number in itertools.count(2))
        folder = next(each for each in itertools.chain([first], others) if not any(each.glob("*")))
        self._stamp(name, folder, [])
        self.in_use.append((name, folder, []))
        return folder

    def finished(self, name: Pairing, folder: Path) -> Result | None:
        """The result of the run in ``folder``, if it came to its end."""
        if not (folder / RESULT_NAME).exists():
            return None
        task = self.tasks[name[0]][1]
        result = load_all(folder / RESULT_NAME, **own_parts(self.agents[name[1]], task.features))["result"]
        result.threshold = task.threshold  # It plays no part in the work.
        return result

    @staticmethod
    def store(folder: Path, result: Result) -> None:
        with naming(folder / RESULT_NAME):
            save(None, folder / RESULT_NAME, result=result)

    def _note_outputs(self) -> None:
        """A file that changed while the runs went on, such as an env's own log, is no input to them."""
        later = self._describe() if self.in_use else {}
        for name, folder, outputs in self.in_use:
            changed = {path for path in differing(self.work[name].parts, later[name].parts) if path.startswith(FILE)}
            if changed and later[name].writes:
                self._stamp(name, folder, sorted({*outputs, *changed}))

    def _stamp(self, name: Pairing, folder: Path, outputs: list[str]) -> None:
        with naming(folder / STAMP_NAME), replacing(folder / STAMP_NAME) as file:
            file.write(json.dumps({"parts": self.work[name].parts, "outputs": outputs}, indent=2).encode())


def _component(name: str) -> str:
    """A name as one component of a path. A digest keeps altered names apart."""
    safe = re.sub(r"[^\w.=+-]", "_", name).strip(".")[:60]
    return safe + f"-{hashlib.sha256(name.encode()).hexdigest()[:6]}" * (safe != name or not safe)


def _read_stamp(folder: Path) -> tuple[dict[str, str], list[str]]:
    """Nothing if the stamp is missing, as in a folder of version 0.1, or damaged: no work is then the same."""
    try:
        stamp = json.loads((folder / STAMP_NAME).read_bytes())
        return dict(stamp["parts"]), list(stamp["outputs"])
    except OSError, ValueError, KeyError, TypeError:
        return {}, []
