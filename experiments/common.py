"""What the experiments share: their options, their tables and where their figures go."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Every figure is for one thread.
os.environ.setdefault("MPLBACKEND", "Agg")

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT))  # for the top-level regressors/ and envs/


def options(question, peers=False, parts=()):
    parser = argparse.ArgumentParser(description=question)
    parser.add_argument("--quick", action="store_true", help="a small version, to check that the script works")
    parser.add_argument("--out", type=Path, default=Path("figures"), help="the folder for figures")
    if peers:
        parser.add_argument("--peers", metavar="PYTHON", help="an interpreter that has the peers; see peers.py")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="the parts to run")
    return parser.parse_args()


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    """One line of a Markdown table."""
    texts = [
        f"{cell:,.0f}"
        if isinstance(cell, float) and abs(cell) >= 1000
        else f"{cell:.3g}"
        if isinstance(cell, float)
        else str(cell)
        for cell in cells
    ]
    print("|", " | ".join(texts), "|", flush=True)


def panels(columns):
    import matplotlib.pyplot as plt

    return plt.subplots(1, columns, figsize=(4.6 * columns, 3.6), layout="constrained")


def save(figure, args, name):
    args.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.out / f"{name}.png", dpi=100)
    print(f"wrote {args.out / name}.png")


def run_peer(python, agent, task, episodes, seed=0, absorbing=False):
    """Run a peer in its own interpreter, on a copy of the task's model. Returns its seconds, steps and regret."""
    import numpy as np

    names = ("offsets", "cumulative", "successors", "rewards", "terminal", "noise", "start")
    arrays = {name: getattr(task.model, name) for name in names} | {"gaps": task.gaps}
    if task.features:
        arrays["features"] = task.features.table
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "task.npz"), **arrays)
        words = [python, ROOT / "experiments" / "peers.py", path, agent, episodes, seed, int(absorbing)]
        done = subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, text=True, check=True, cwd=folder)
    return json.loads(done.stdout.splitlines()[-1])
