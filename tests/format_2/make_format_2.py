"""Write the stored files of format 2. Once a release has read them, they must never be written again.

PYTHONPATH=.:tests python tests/format_2/make_format_2.py
"""

import json
from pathlib import Path

from format_1.cases import CASES, compress, counts, greedy_return

import rekwire as rk
from rekwire.agents.saving import save

HERE = Path(__file__).parent
NAMES = (
    *("table", "table_grid", "linear_finite", "linear_sparse", "kernel_blurred", "sound_finite", "replayed"),
    *("classic_table", "classic_linear", "rmax_discounted", "delayed", "e3", "q_learning", "kwik_rmax"),
)


def main():
    lines = []
    for name in NAMES:
        agent, task, path = CASES[name].agent(), CASES[name].task(), HERE / f"{name}.rekwire"
        result = rk.run(agent, task, CASES[name].episodes)
        save(agent, path, result)
        compress(path)
        record = {"counts": counts(agent), "value": greedy_return(agent, task), "total": result.returns.sum()}
        lines.append(f'"{name}": {json.dumps(record)}')
    (HERE / "recorded.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
