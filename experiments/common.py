"""What the experiments share: their options, their tables and where their figures go."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Every figure is for one thread.
os.environ.setdefault("MPLBACKEND", "Agg")

FIRST_SEED = 50_000
THRESHOLDS = {"MountainCar-v0": -110, "CartPole-v1": 475, "Acrobot-v1": -100}
ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT))  # for the top-level regressors/ and envs/
os.environ.setdefault("OMP_NUM_THREADS", "1")


def options(question, peers=False, parts=(), seeds=None):
    parser = argparse.ArgumentParser(description=question)
    parser.add_argument("--quick", action="store_true", help="a small version, to check that the script works")
    parser.add_argument("--out", type=Path, default=Path("figures"), help="the folder for figures")
    if peers:
        parser.add_argument("--peers", metavar="PYTHON", help="an interpreter that has the peers; see peers.py")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="the parts to run")
    if seeds:
        parser.add_argument("--seeds", type=int, default=seeds, help="how many")
        parser.add_argument("--jobs", type=int, default=1, help="processes to run them in")
    return parser.parse_args()


def over_seeds(args, trial, *settings):
    """The columns of ``trial(seed, *settings)``, over seeds that played no part in choosing any default."""
    import numpy as np
    from joblib import Parallel, delayed

    seeds = range(FIRST_SEED, FIRST_SEED + (1 if args.quick else args.seeds))
    return np.transpose(Parallel(args.jobs)(delayed(trial)(seed, *settings) for seed in seeds))


def spread(values, digits=0, worst=max):
    """The median, and the worst in brackets."""
    import numpy as np

    return f"{np.median(values):,.{digits}f} ({worst(values):,.{digits}f})"


def evaluate(policy, task, seeds):
    """The mean return of one episode for each seed."""
    total = 0.0
    for seed in seeds:
        observation, _ = task.env.reset(seed=int(seed))
        for stage in range(task.horizon):
            observation, reward, terminated, truncated, _ = task.env.step(policy(observation, stage))
            total += reward
            if terminated or truncated:
                break
    return total / len(seeds)


class Trainee:
    """An agent that is trained in stretches, and scored between them by 20 fresh episodes of ``act``.

    Its ``cpu`` covers training and the fits behind ``act``, and leaves out compilation and those episodes.
    """

    def __init__(self, make_agent, make_task, seed, quick=False):
        import numpy as np

        import rekwire as rk

        rk.run(warm := make_agent(), make_task(), steps=1 if quick else 300)
        self.agent, self.task, self.judge, self.seed = make_agent(), make_task(), make_task(), seed
        self.observation = self.judge.env.reset(seed=0)[0]
        warm.act(self.observation)
        self.rng, self.episodes, self.results, self.cpu = np.random.default_rng(seed), 1 if quick else 20, [], 0.0

    def train_to(self, steps):
        import rekwire as rk

        start, taken = time.process_time(), sum(result.steps for result in self.results)
        self.results.append(rk.run(self.agent, self.task, steps=max(steps - taken, 0), seed=self.seed, progress=False))
        self.cpu += time.process_time() - start

    def score_at(self, steps):
        self.train_to(steps)
        start = time.process_time()
        self.agent.act(self.observation)
        self.cpu += time.process_time() - start
        return evaluate(self.agent.act, self.judge, self.rng.integers(2**31, size=self.episodes))

    def reach(self, threshold, limit, interval=2500):
        """The steps and the CPU seconds until it scores ``threshold``; infinite if that takes more than ``limit``."""
        for steps in range(min(interval, limit), limit + 1, interval):
            if self.score_at(steps) >= threshold:
                return steps, self.cpu
        return math.inf, math.inf


def random_table(states, actions=4, horizon=20, seed=0):
    """A random MDP with three successors for each pair."""
    import numpy as np
    from scipy.sparse import csr_array

    from rekwire.envs import FiniteMDP

    rng, pairs = np.random.default_rng(seed), states * actions
    entries = rng.dirichlet(np.ones(3), pairs).ravel(), rng.integers(states, size=3 * pairs), 3 * np.arange(pairs + 1)
    return FiniteMDP(csr_array(entries, shape=(pairs, states)), rng.random((states, actions)), horizon=horizon)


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
