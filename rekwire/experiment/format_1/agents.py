"""A whole file: the agent's settings, task and ledger, and the result."""

from collections.abc import Callable
from typing import Any

from rekwire._core.fields import Fields
from rekwire.experiment.format_1.learners import learner
from rekwire.experiment.format_1.objects import count, decode, members, setting, settings

FACTS = ("horizon", "reward_range", "value_range", "reward_noise", "deterministic")


def migrate(stored: tuple[Any, list[Any]], path: str, start: Callable[[dict[str, Any]], Any]) -> dict[str, Any]:
    """Format 2's content, from format 1's JSON and arrays. Refusals begin with ``path``.

    How data are stored depends on the user's own features and regressor, which the file does not hold. So ``start``
    is given the agent's kind, settings and task, and returns an untrained agent to ask.
    """
    old = Fields(decode(*stored, {}), path)
    result = None if old.data.get("result") is None else _result(old.group("result"))
    if old.get("agent") is None:
        return {"agent": None, "result": result}
    agent = old.group("agent")
    described: dict[str, Any] = {"kind": agent.get("class"), "settings": settings(agent), "task": None}
    if described["settings"].get("optimism") == "graded":
        described["settings"]["optimism"] = None
    if any(name in agent.data for name in ("learner", "ledger")):
        # A run's record speaks for the agent's data only if they all came from that run.
        whole = result and old.group("result").get("first_episode", int) == 0
        record = old.group("result").group("record").get("task", dict) if whole else {}
        described["task"], ledger = _task(agent, record), _ledger(agent.group("ledger"))
        described |= {"ledger": ledger, "learner": learner(agent.group("learner"), start(described), ledger)}
        described["stationary"] = described["task"]["facts"]["stationary"]
        described |= {"unknowns": agent.get("unknowns"), "provenance": _provenance(record, agent.group("facts"))}
    return {"agent": described, "result": result}


def _task(agent: Fields, record: dict[str, Any]) -> dict[str, Any]:
    facts, space, old = agent.group("facts"), agent.group("space"), agent.group("learner")
    # True was filled in where nobody had declared it. Only a known table shows that it holds.
    stationary = facts.get("stationary", bool) and ("model" in record or None)
    core = old.group("core") if "core" in old.data else old
    # Features that were only the default then count as the task's, so that a new default cannot replace them.
    borrows = "setup" in core.data and agent.get("features") is None
    return {
        "name": record.get("name", "the saved agent's task"),
        "facts": {name: facts.get(name) for name in FACTS} | {"stationary": stationary},
        "features": setting(core.group("setup"), "features") if borrows else None,
        "space": {name: space.get(name) for name in ("layout", "low", "high", "actions", "first_action")}
        | {"from_0_1": True},
    }


def _provenance(record: dict[str, Any], facts: Fields) -> dict[str, Any]:
    """A run's record has the digest of a known table. Nothing else in a file tells its task from another."""
    if "model" not in record:
        return {}
    parts = {"the horizon": repr(facts.get("horizon")), "the model": record["model"]}
    return {"task": {"name": record.get("name"), "parts": parts, "moved": {}, "arguments": []}}


def _ledger(old: Fields) -> dict[str, Any]:
    events = _events(old)
    refuted = any(event["kind"] == "refuted" for event in events)
    caveats = {"refuted": ("none", old.get("reason", str))} if refuted else {}
    counts = {name: count(old, name) for name in ("episode", "steps", "trail")}
    return counts | {"events": events, "caveats": caveats, "settings": {}}


def _events(old: Fields) -> list[dict[str, Any]]:
    kinds = {"episode": int, "kind": str, "message": str}
    return [{name: event.get(name, kind) for name, kind in kinds.items()} for event in members(old, "events")]


def _result(old: Fields) -> dict[str, Any]:
    kept = {name: value for name, value in old.data.items() if name != "class"}
    return kept | {"events": _events(old), "unseeded": None}
