"""A run's log folder, which never holds two runs."""

import json
import os
from pathlib import Path
from typing import Any

from rekwire.agents import Agent
from rekwire.experiment.archive import replacing
from rekwire.experiment.checkpoint import CHECKPOINT_NAME, load_all, save
from rekwire.experiment.result import Result, plain

MAX_MOMENTS = 1000


class Folder:
    """``run.json``, which says what ran and how far it got, beside the checkpoint and the event files."""

    def __init__(self, path: str | os.PathLike[str], record: dict[str, Any]) -> None:
        self.path, self.record = Path(path), plain(record)
        self.moments: list[str] = []
        self.checkpoint, self.manifest = self.path / CHECKPOINT_NAME, self.path / "run.json"

    def claim(self, agent: Agent, resume: bool) -> None:
        """Refuse the folder unless it is free, or holds this very run: one that ``agent`` was once part of."""
        if not self.manifest.exists():
            if any(self.path.glob("*tfevents*")) or self.checkpoint.exists():
                raise FileExistsError(f"{self.path} already holds another program's logs; pass a new logdir")
            return
        held = json.loads(self.manifest.read_text(encoding="utf-8"))
        continues = agent.episodes > 0 and _moment(agent) in held["moments"]
        if not (resume or continues):
            raise FileExistsError(f"{self.path} already holds a run; pass a new logdir, or resume that run (--resume)")
        self.moments = held["moments"]
        same = ("fingerprint", "task", "seed") if resume else ("agent", "task")
        if changed := [name for name in same if held[name] != self.record[name]]:
            name = "agent" if changed[0] == "fingerprint" else changed[0]
            raise FileExistsError(
                f"{self.path} holds a run with another {name}: {held[name]}, not {self.record[name]}"
                + " (its code or data differ)" * (held[name] == self.record[name])
                + "; pass the same, or a new logdir"
            )

    def restore(self, agent: Agent, task_features: Any) -> Result | None:
        """Put the checkpoint, if there is one, into ``agent``. Returns the result up to it."""
        if not self.checkpoint.exists():
            return None
        features = getattr(agent, "features", None)
        saved = load_all(
            self.checkpoint, getattr(agent, "regressor", None), task_features if features is None else features
        )
        vars(agent).update(vars(saved["agent"]))
        return saved["result"]

    def mark(self, agent: Agent) -> None:
        """Record what runs here, and that the agent as it now is belongs to it."""
        self.moments = [*dict.fromkeys([*self.moments, _moment(agent)])][-MAX_MOMENTS:]
        with replacing(self.manifest) as file:
            file.write(json.dumps(self.record | {"moments": self.moments}, indent=2).encode())

    def save(self, agent: Agent, result: Result) -> None:
        self.mark(agent)
        save(agent, self.checkpoint, result=result)


def _moment(agent: Agent) -> str:
    ledger = agent.ledger
    return f"episode {ledger.episode}, step {ledger.steps}, unknowns {agent.unknowns.sum()}, seeds {ledger.trail:x}"
