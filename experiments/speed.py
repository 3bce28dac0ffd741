"""How fast is it, beside the peers and plain NumPy? One thread; compilation is timed apart, under ``startup``."""

from common import header, options, row, run_peer

import math
import os
import subprocess
import sys
import tempfile
import time

import gymnasium as gym
import numpy as np

import rekwire as rk
from rekwire.envs import DeepSea, LinearMDP
from rekwire.regressors import Linear


class NumpyLinear:
    """The usual way to write it: a running inverse, updated by Sherman and Morrison's formula."""

    def __init__(self, dimension, epsilon, noise=0.1, norm_bound=1.0, delta=0.05):
        ridge = dimension * noise**2 / norm_bound**2
        self.inverse, self.moment, self.theta = np.eye(dimension) / ridge, np.zeros(dimension), np.zeros(dimension)
        self.epsilon = epsilon
        self.noise = noise
        self.square = 2 * noise**2 * math.log(1 / delta) + ridge * norm_bound**2

    def predict(self, x):
        return float(self.theta @ x) if self.square * (x @ self.inverse @ x) <= self.epsilon**2 else None

    def update(self, x, y):
        gain = self.inverse @ x
        growth = 1 + x @ gain
        self.inverse -= np.outer(gain, gain / growth)
        self.moment += y * x
        self.theta = self.inverse @ self.moment
        self.square += self.noise**2 * math.log(growth)


def best_time(work, repeats=3):
    """The least of a few timings, after one call to warm up."""
    work()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def rate(make, task, episodes, repeats=3):
    """Steps a second, through ``rk.run``."""
    return rk.run(make(), task, episodes).steps / best_time(lambda: rk.run(make(), task, episodes), repeats)


def report(work, ours, theirs, unit, target, lower_is_better=False):
    ratio = theirs and (theirs / ours if lower_is_better else ours / theirs)
    shown = [f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}" for value in (ours, theirs or 0)]
    row(
        work,
        shown[0],
        shown[1] if theirs else "not run",
        f"{ratio:,.{0 if ratio > 20 else 2}f}×" if theirs else "-",
        target,
    )


def peer_rate(args, name, task, episodes):
    outcome = args.peers and run_peer(args.peers, name, task, episodes)
    return outcome and outcome["steps"] / outcome["seconds"]


def tables(args, shrink):
    river = rk.Task("RiverSwim")
    ucbvi, delayed = (peer_rate(args, name, river, 100_000 // shrink) for name in ("UCBVI", "DelayedQ"))
    for name, make, theirs, target in (
        ("`Rekwire`, RiverSwim; UCBVI", rk.Rekwire, ucbvi, "75×"),
        ("`RMax`, RiverSwim; UCBVI", rk.RMax, ucbvi, "50×"),
        ("`DelayedQ`, RiverSwim; simple_rl", lambda: rk.DelayedQ(5, 0.95, 0.1), delayed, "50×"),
    ):
        report(name, rate(make, river, 100_000 // shrink), theirs, "steps/s", target)
    for name, task in (("DeepSea-30", rk.Task(DeepSea(30))), ("Taxi-v4", rk.Task("Taxi-v4"))):
        episodes = max(300 // shrink, 1)
        report(
            f"`Rekwire`, {name}; UCBVI",
            rate(rk.Rekwire, task, episodes),
            peer_rate(args, "UCBVI", task, episodes),
            "steps/s",
            "100×",
        )


def linear(args, shrink):
    task, episodes = rk.Task(LinearMDP()), max(200 // shrink, 1)
    short, long = (
        best_time(lambda count=count: rk.run(rk.Rekwire(), task, count)) for count in (episodes, 10 * episodes)
    )
    theirs = args.peers and run_peer(args.peers, "LSVIUCB", task, episodes)["seconds"]
    report("`Rekwire`, linear MDP; LSVI-UCB", short, theirs, "s", "100×", lower_is_better=True)
    report("The same for ten times the episodes; 10 × the above", long, 10 * short, "s", "1×", lower_is_better=True)
    for dimension, target in ((16, "100×"), (64, "30×")):
        task, episodes = rk.Task(LinearMDP(dimension=dimension)), 50_000 // shrink
        ours = rate(lambda: rk.ClassicRekwire(Linear(0.3, 0.05, 0.1, 10.0)), task, episodes)
        theirs = rate(lambda d=dimension: rk.ClassicRekwire(NumpyLinear(d, 0.3, 0.1, 10.0, 0.005)), task, episodes, 1)
        report(f"`ClassicRekwire`, d = {dimension}; a NumPy regressor", ours, theirs, "steps/s", target)


def regressor(args, shrink):
    for dimension in (16,) if args.quick else (16, 64, 256, 1024):
        inputs = np.random.default_rng(0).normal(size=(40_000 // dimension + 100, dimension)) / dimension**0.5
        inputs, pair = list(inputs), (Linear(1e3, 0.05, 0.1, 1.0), NumpyLinear(dimension, 1e3))
        updates = [best_time(lambda each=each, xs=inputs: [each.update(x, 0.0) for x in xs], 5) for each in pair]
        predictions = [best_time(lambda each=each, xs=inputs: [each.predict(x) for x in xs], 5) for each in pair]
        for name, times in (("predict", predictions), ("update", updates)):
            micros = [1e6 * seconds / len(inputs) for seconds in times]
            report(f"`Linear.{name}`, d = {dimension}; NumPy", *micros, "µs", "2×" if dimension == 16 else "1×", True)


def own_loop(task, steps):
    def by_hand():
        agent, env, taken = rk.Rekwire().bind(task), task.env, 0
        while taken < steps:
            observation, info = env.reset(seed=taken)
            for stage in range(task.horizon):
                action = agent.explore(observation, stage, info.get("action_mask"))
                following, reward, terminated, _, info = env.step(action)
                agent.observe(observation, stage, action, reward, following, terminated)
                observation, taken = following, taken + 1
                if terminated:
                    break

    ours, theirs = best_time(by_hand), best_time(lambda: rk.run(rk.Rekwire(), task, steps=steps))
    report(f"`explore` and `observe`, {task.name}; `run`", ours, theirs, "s", "0.77×", lower_is_better=True)


def overheads(args, shrink):
    env, agent, steps = gym.make("FrozenLake-v1"), rk.Rekwire(), 100_000 // shrink
    task, actions = rk.Task(env), np.random.default_rng(0).integers(4, size=steps).tolist()

    def at_random():
        env.reset(seed=0)
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()

    rk.run(agent, task, steps=5 * steps)
    ours, theirs = steps / best_time(lambda: rk.run(agent, task, steps=steps)), steps / best_time(at_random)
    report("Settled `Rekwire` on a stepped FrozenLake; random actions", ours, theirs, "steps/s", "0.5×")

    for name, count in (("FrozenLake-v1", steps), ("Taxi-v4", steps), ("MountainCar-v0", steps // 20)):
        own_loop(rk.Task(gym.make(name)), count)

    river = rk.Task("RiverSwim")
    per_second = int(rate(rk.Rekwire, river, 600_000 // shrink, 1) / 20 / shrink)
    script = "import sys, time, rekwire as rk; rk.run(rk.Rekwire(), 'RiverSwim', 1); started = time.perf_counter();"
    script += f"rk.run(rk.Rekwire(), 'RiverSwim', {5 * per_second}, logdir=sys.argv[1] or None);"
    script += "print(time.perf_counter() - started)"
    with tempfile.TemporaryDirectory() as folder:
        # Fresh processes, so that importing TensorBoard counts.
        times = [
            [
                float(subprocess.check_output([sys.executable, "-c", script, logdir]))
                for logdir in (f"{folder}/{turn}", "")
            ]
            for turn in range(1 if args.quick else 3)
        ]
    report("TensorBoard on; off", *np.min(times, axis=0), "s", "0.95×", lower_is_better=True)

    times = []
    for n_jobs in (2, 1):
        started = time.perf_counter()
        rk.compare({"default": rk.Rekwire()}, river, 2 * per_second, seeds=8, n_jobs=n_jobs)
        times.append(time.perf_counter() - started)
    report("`compare`, 8 seeds of 2 s, `n_jobs=2`; 1", *times, "s", "1.7×", lower_is_better=True)


def startup(args, shrink):
    def command(*words, python=sys.executable, **env):
        return lambda: subprocess.run([python, *words], check=True, capture_output=True, env=os.environ | env)

    repeats = 1 if args.quick else 3
    theirs = args.peers and best_time(command("-c", "import rlberry.agents", python=args.peers))
    short = ("-m", "rekwire", "run", "FrozenLake-v1", "--episodes", "100")
    for name, words, target in (
        ("`import rekwire`", ("-c", "import rekwire"), "6×"),
        ("`rekwire --help`", ("-m", "rekwire", "--help"), "10×"),
        ("A short run, warm", short, "1×"),
    ):
        report(f"{name}; importing rlberry", best_time(command(*words), repeats), theirs, "s", target, True)
    for name in () if args.quick else ("FrozenLake-v1", "LinearMDP"):
        with tempfile.TemporaryDirectory() as cache:
            started = time.perf_counter()
            command(*short[:3], name, *short[4:], XDG_CACHE_HOME=cache, NUMBA_CACHE_DIR=cache)()
            report(
                f"The first run ever, {name}; importing rlberry",
                time.perf_counter() - started,
                theirs,
                "s",
                "0.33×",
                True,
            )


def main():
    parts = {part.__name__: part for part in (tables, linear, regressor, overheads, startup)}
    args = options(__doc__, peers=True, parts=list(parts))
    header("Work; compared with", "Ours", "Theirs", "Speed ratio", "Target")
    for name in args.only:
        parts[name](args, 200 if args.quick else 1)


if __name__ == "__main__":
    main()
