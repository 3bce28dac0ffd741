"""Format 2's ``learner`` fields, from each of version 0.1's learners."""

from typing import Any

import numpy as np

from rekwire._core.fields import Fields
from rekwire.experiment.format_1 import data
from rekwire.experiment.format_1.objects import count, head
from rekwire.experiment.format_1.records import Records
from rekwire.experiment.format_1.states import States

KERNELS = ("KernelLearner", "SoundKernelLearner")
# How each refutation of a regressor, and not of the task's facts, began.
WRONG = ("a label fell outside", "a known answer was off", "the labels need a norm", "episodes without λ")


def learner(old: Fields, blank: Any, ledger: dict[str, Any]) -> dict[str, Any]:
    """The fields for the learner of ``blank``, an untrained agent with the same settings and task."""
    kind, core = old.get("class", str), blank.learner.core
    if kind == "PredictedModel":
        given = [(*pair, *outcome) for pair, outcome in old.get("given", list)]
        fields = _baseline(old.group("core"), core.store.rows, blank.space.actions)
        return fields | {"unknown": old.get("unknown"), "given": np.reshape(given, (-1, 4))}
    problem = getattr(core, "problem", None)
    states = States(blank.space, problem and (problem.design.features if problem.design else problem.features))
    if kind not in KERNELS:
        states.read_rows(old)
        old = old.group("core")
    if problem is None:
        return states.numbering() | _baseline(old, states.rows, blank.space.actions)
    # What version 0.1 had no word for starts as in a new agent.
    fields = blank.learner.state() | {"progress": None} | _facts(old.group("setup"), problem.facts.deterministic)
    if problem.relabelled:
        records = data.of_kernel(old, states) if kind in KERNELS else data.of_relabelling(old, states)
        fields |= _findings(old, core, ledger)
    else:
        records, fields["audited"] = data.of_classic(old, states), old.get("audited", bool) and core.audited
        if core.tabulated:
            store = old.group("premises").group("store")
            fields["outcomes"] = Records.of_store(store, states.rows, blank.space.actions).store()
        fields |= {f"alarm_{name}": old.group("alarm").get(name) for name in ("wealth", "labels")}
    if not (records.weight >= 1).all() or records.weight.sum() > ledger["steps"]:
        raise old.refusal("store", f"has counts that the ledger's {ledger['steps']} steps cannot have given")
    if core.fit.merge and states.points:
        states.merge(records)
    # A fit that is spared known inputs never had those that only the audit kept.
    log = records.log(not (core.fit.frugal and records.played)) if core.store.keeps_log else None
    return (
        fields | states.numbering() | {"transitions": records.store(log), "inputs": problem.design and states.inputs()}
    )


def _facts(setup: Fields, deterministic: bool) -> dict[str, Any]:
    """The facts as the data have left them."""
    facts = setup.group("facts")
    return {
        "deterministic": facts.get("deterministic", bool) and deterministic,
        "reward_noise": facts.get("reward_noise", float),
        "shared": setup.get("shared", bool),
    }


def _findings(old: Fields, core: Any, ledger: dict[str, Any]) -> dict[str, Any]:
    """What refutations had changed. A refuted width was widened then, and is calibrated now."""
    wrong = any(event["kind"] == "refuted" and event["message"].startswith(WRONG) for event in ledger["events"])
    fields = {"episodes": ledger["episode"], "steps": ledger["steps"], "corrects": wrong}
    if wrong and core.fit.has_width and not core.fit.local:
        fields |= {"calibrated": True, "calibration_threshold": -1.0, "calibration_needed": 1.0}
    if old.get("class") == "TabularRekwire":
        fields |= {"episodes": count(old, "episodes"), "claims": old.get("claims"), "audits_facts": old.get("audited")}
    return fields


def _baseline(old: Fields, rows: int, actions: int) -> dict[str, Any]:
    kind, fields = old.get("class", str), {"updates": old.get("updates")}
    if kind in ("CountingModel", "ExploreOrExploit"):
        fields["transitions"] = Records.of_store(old.group("store"), rows, actions).store()
        planners = {"q": "planner"} | ({"escape_q": "escape"} if kind == "ExploreOrExploit" else {})
        for name, each in planners.items():
            fields[name] = head(old.group(each), "q", rows, actions)
            fields[name.replace("q", "values")] = np.zeros(rows)  # The next plan works them out again.
        return fields
    fields |= {"q": head(old, "q", rows, None, actions), "tried": head(old, "tried", rows, None, actions, dtype=bool)}
    if kind == "DelayedUpdates":
        fields |= {name: old.get(name) for name in ("time", "last_change")}
        fields["sums"] = head(old, "sums", rows, None, actions)
        fields["attempts"] = head(old, "attempts", rows, None, actions, 3, dtype=np.int64)
    return fields
