"""Write the files of ``cases.py``, and what version 0.1 itself says of them. Run it on that version:

git worktree add ../released defbbcd
PYTHONPATH=../released python tests/format_1/make_format_1.py
"""

import json
import shutil
from pathlib import Path

import numpy as np
from cases import CASES, LOGS, MORE, compress, counts, first_answers, greedy_return

import rekwire as rk

HERE = Path(__file__).parent


def stored(learner):
    """How many transitions or labels it holds, and their total, where that is kept."""
    core = getattr(learner, "core", learner)
    if hasattr(core, "layers") and isinstance(core.layers, list):
        samples = [getattr(layer, "samples", layer) for layer in core.layers]
        return [sum(each.counts.sum() for each in samples), sum(each.counts @ each.rewards for each in samples)]
    if hasattr(core, "store"):
        return [core.store.count.sum(), core.store.reward.sum()]
    bank = getattr(core, "bank", None)
    if hasattr(bank, "means"):
        return bank.means.cells[:, :2].sum(0).tolist()
    if hasattr(bank, "copies"):
        return [len(bank.copies.inputs), sum(map(sum, bank.copies.labels))]
    return bank and [bank.labels.sum()]


def main():
    from rekwire.experiment.archive import FORMAT

    assert FORMAT == 1
    recorded = {}
    for name, case in CASES.items():
        agent, task, path = case.agent(), case.task(), HERE / f"{name}.rekwire"
        record = recorded[name] = {}
        if case.episodes:
            result = rk.run(agent, task, case.episodes)
            record |= {"counts": counts(agent), "stored": stored(agent.learner), "guarantee": result.guarantee}
        agent.save(path)
        compress(path)
        if case.episodes:
            record["value"] = greedy_return(agent, task)
            record["start"] = first_answers(agent, task)
            record["returns"] = np.round(rk.run(agent, task, MORE).returns, 9).tolist()
    for name, case in LOGS.items():
        folder = HERE.with_name("format_1_logs") / name
        shutil.rmtree(folder, ignore_errors=True)
        result = rk.run(agent := case.agent(), case.task(), case.episodes, logdir=folder, checkpoint_every=1000)
        recorded[f"log {name}"] = {"counts": counts(agent), "result": result.to_dict(), "marks": result.marks.tolist()}
        compress(folder / "checkpoint.rekwire")
        if name != "stepped":  # Their pictures are large, and one folder shows that a history goes on.
            next(folder.glob("*tfevents*")).unlink()
    lines = [f"{json.dumps(name)}: {json.dumps(record, ensure_ascii=False)}" for name, record in recorded.items()]
    (HERE / "recorded.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
