"""A run's log folder, which never holds two runs and has one writer."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rekwire._core.archive import replacing
from rekwire.agents import Agent
from rekwire.agents.saving import save
from rekwire.envs.description import FILE
from rekwire.envs.identity import Identity, differing, name_changes
from rekwire.envs.task import Task
from rekwire.experiment.checkpoint import CHECKPOINT_NAME, load_all, own_parts
from rekwire.experiment.identity import describe_agent
from rekwire.experiment.result import Result, plain

MAX_MOMENTS = 1000
_FIELDS = {"agent": str, "task": dict, "seed": int, "moments": list}


class Folder:
    """``run.json``, which says what ran and how far it got, beside the checkpoint and the event files."""

    def __init__(self, path: str | os.PathLike[str], record: dict[str, Any], agent: Agent, task: Task) -> None:
        self.path, self.agent, self.task = Path(path).expanduser(), agent, task
        self.record = plain(record) | {"settings": describe_agent(agent, task)}
        self.checkpoint, self.manifest = self.path / CHECKPOINT_NAME, self.path / "run.json"
        self.held: dict[str, Any] = {}
        self.moments: list[str] = []

    def claim(self, resume: bool) -> None:
        """Refuse the folder unless it is free, or holds this very run: one that the agent was once part of."""
        self.held = self._read()
        if not self.held:
            if any(self.path.glob("*tfevents*")) or self.checkpoint.exists():
                raise FileExistsError(f"{self.path} already holds another program's logs; pass a new logdir")
            return
        self.moments = self.held["moments"]
        if not (resume or self.continues):
            raise FileExistsError(
                f"{self.path} already holds a run; pass a new logdir, or carry it on with resume=True (--resume)"
            )
        if difference := self._difference(resume):
            raise FileExistsError(f"{self.path} holds a run with another {difference}; pass the same, or a new logdir")

    @property
    def continues(self) -> bool:
        """Whether the agent, as it now is, was once part of the run here."""
        return self.agent.episodes > 0 and _moment(self.agent) in self.moments

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the folder's one writer, provided that nobody wrote to it since ``claim``."""
        with locked(self.path):
            if self._read() != self.held:
                raise FileExistsError(f"another run has just used {self.path}; pass a new logdir")
            yield

    def restore(self) -> Result:
        """Put the checkpoint into the agent. Returns the result up to it."""
        saved = load_all(self.checkpoint, **own_parts(self.agent, self.task.features))
        vars(self.agent).update(vars(saved["agent"]))
        return saved["result"]

    def mark(self, identity: dict[str, Any]) -> None:
        """Record what runs here, and that the agent as it now is belongs to it."""
        self.moments = [*dict.fromkeys([*self.moments, _moment(self.agent)])][-MAX_MOMENTS:]
        with naming(self.manifest), replacing(self.manifest) as file:
            file.write(json.dumps(self.record | {"identity": identity, "moments": self.moments}, indent=2).encode())

    def save(self, result: Result) -> None:
        with naming(self.checkpoint):
            save(self.agent, self.checkpoint, result=result)

    def _read(self) -> dict[str, Any]:
        if not self.manifest.exists():
            return {}
        try:
            held = json.loads(self.manifest.read_bytes())
        except ValueError:
            held = None
        fields = _FIELDS | ({} if _is_from_0_1(held) else {"settings": dict, "identity": dict})
        whole = isinstance(held, dict) and all(isinstance(held.get(name), kind) for name, kind in fields.items())
        if not (whole and (_is_from_0_1(held) or {"parts", "moved", "arguments"} <= set(held["identity"]))):
            rescue = f"; rekwire.load({str(self.path)!r}) still opens its checkpoint" * self.checkpoint.exists()
            raise ValueError(f"{self.manifest} is empty or damaged, so its run is unknown; pass a new logdir{rescue}")
        return held

    def _difference(self, resume: bool) -> str:
        """What tells the run that is held here from this one, in words."""
        held, record = self.held, self.record
        if resume and held["seed"] != record["seed"]:
            return f"seed: {held['seed']}, not {record['seed']}"
        # 0.1 left its defaults out of an agent's name, and these are defaults no longer.
        former = r"(optimism='graded'|(tiles=8|tilings=8|order=3|centres=6|width=0.75|frequencies=64)\b)"
        former = f", {former}|{former}(, )?" if _is_from_0_1(held) else "$^"
        if re.sub(former, "", held["agent"]) != re.sub(former, "", record["agent"]):
            return f"agent: {held['agent']}, not {record['agent']}"
        tasks = [held["task"], record["task"]]
        before, after = map(_flat, map(_as_of_0_1, tasks) if _is_from_0_1(held) else tasks)
        if paths := differing(before, after):
            return f"task: {name_changes(paths, before, after)}"
        if _is_from_0_1(held):
            return ""
        if resume and (paths := differing(held["settings"], record["settings"])):
            return f"agent or other features: {name_changes(paths, held['settings'], record['settings'])}"
        identity = Identity(self.task, held["identity"])
        # An attempt that left no checkpoint had no chance to record which files the env itself writes.
        paths = [path for path in identity.changes if self.checkpoint.exists() or not path.startswith(FILE)]
        return f"task: {name_changes(paths, held['identity']['parts'], identity.found)}" if paths else ""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold ``folder`` against other writers. The operating system frees it if the process dies."""
    import filelock

    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise FileExistsError(f"another run is writing to {folder}; wait for it to end, or pass a new logdir") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Name ``path`` in a failure to write it. A full disk's own error names nothing."""
    try:
        yield
    except OSError as error:
        error.errno, error.strerror = error.errno or 0, error.strerror or str(error)
        error.filename = os.fspath(path)
        del error.filename2
        raise


def _moment(agent: Agent) -> str:
    ledger = agent.ledger
    return f"episode {ledger.episode}, step {ledger.steps}, unknowns {agent.unknowns.sum()}, seeds {ledger.trail:x}"


def _flat(task: dict[str, Any]) -> dict[str, str]:
    """A task's name, model, facts and arguments, as a description's parts."""
    parts = {f"the {name}": str(value) for name, value in task.items() if not isinstance(value, dict)}
    for group in (value for value in task.values() if isinstance(value, dict)):
        parts |= {name: repr(value) for name, value in group.items()}
    return parts


def _is_from_0_1(held: Any) -> bool:
    """Version 0.1 recorded a task's name, model, facts and arguments, but neither wrappers nor features."""
    return isinstance(held, dict) and "fingerprint" in held


def _as_of_0_1(task: dict[str, Any]) -> dict[str, Any]:
    """What means the same in both versions. 0.1 filled in undeclared facts, which ``Agent.bind`` compares."""
    facts = {name: task.get("facts", {}).get(name) for name in ("horizon", "reward_range")}
    return {name: task[name] for name in ("name", "model", "env_kwargs") if name in task} | {"facts": facts}
