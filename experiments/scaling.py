"""Does anything grow faster than its job? Time and peak memory at a usual size and a large one.

Each case runs in a process of its own, after a small run that compiles what it needs.
"""

from common import header, options, random_table, row

import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time

import gymnasium as gym
import numpy as np
from sklearn.gaussian_process.kernels import RBF

import rekwire as rk
from regressors.counting import Counting
from rekwire import features
from rekwire.envs import CombinationLock, LinearMDP, RiverSwim
from rekwire.regressors import Kernel, Linear


def kernel_places(places):
    regressor = Kernel(RBF(0.05), 0.1, noise=0.03, norm_bound=1.0)
    for x in np.random.default_rng(0).random((places, 4)):
        if regressor.predict(x) is None:
            regressor.update(x, 0.0)


def save_and_load(states):
    rk.run(agent := rk.Rekwire(), random_table(states), steps=2 * states)
    with tempfile.TemporaryDirectory() as folder:
        agent.save(f"{folder}/agent")
        rk.load(f"{folder}/agent").act(0)


def audit(states):
    rk.run(agent := rk.Rekwire(), task := random_table(states), episodes=100)
    rk.audit(agent, task)


def plot(episodes):
    table = rk.compare({"a": rk.Rekwire()}, "Fork", episodes, seeds=5)
    with tempfile.TemporaryFile() as file:
        rk.plots.regret(table).figure.savefig(file)


def car(phi, episodes=10):
    rk.run(rk.Rekwire(features=phi), "MountainCar-v0", episodes)


def feed(steps):
    """Eight interleaved episodes at a time, through ``explore`` and ``observe``."""
    agent, states = rk.Rekwire().bind(RiverSwim()), np.random.default_rng(0).integers(6, size=steps + 8).tolist()
    for step in range(steps):
        state, stage = states[step], step // 8 % 20
        agent.observe(state, stage, agent.explore(state, stage), 0.0, states[step + 8], False)


def fit(rows, states=1000):
    rng, task = np.random.default_rng(0), random_table(states)
    pairs = rng.integers(4 * states, size=rows)
    outcomes = task.model.offsets[pairs] + rng.integers(3, size=rows)
    log = {"observation": pairs // 4, "stage": np.arange(rows) % 20, "action": pairs % 4, "terminated": 0 * pairs}
    log |= {"reward": task.model.rewards[outcomes], "next_observation": task.model.successors[outcomes]}
    rk.fit(agent := rk.Rekwire(), task, log)
    agent.act(0)


def evaluate(task, steps, episodes):
    rk.run(agent := rk.Rekwire(), task, steps=steps)
    rk.evaluate(agent, task, episodes)


def breakout(agent, steps):
    from minatar.gym import BaseEnv

    task = rk.Task(BaseEnv("breakout", use_minimal_action_set=True), horizon=1000, reward_range=(0, 1))
    return rk.run(agent, task, steps=steps)


def lander(steps, **settings):
    rk.run(agent := rk.Rekwire(Kernel(**settings)), "LunarLander-v3", steps=steps)
    with tempfile.TemporaryDirectory() as folder:
        agent.save(f"{folder}/agent")
        rk.load(f"{folder}/agent").act(np.zeros(8))


def over_tasks(count):
    tasks = {str(number): random_table(20, seed=number) for number in range(count)}
    with tempfile.TemporaryDirectory() as folder:
        rk.compare({"a": rk.Rekwire()}, tasks, 500, seeds=2, evaluate_every=2000, logdir=folder).to_frame()


def command(*words):
    subprocess.run([sys.executable, "-m", "rekwire", *map(str, words)], check=True, capture_output=True)


def run_and_evaluate(steps):
    with tempfile.TemporaryDirectory() as folder:
        watched = "--evaluate-every", 2500, "--evaluation-episodes", 5, "--keep-best", "--logdir", folder
        command("run", "MountainCar-v0", "--steps", steps, *watched)
        command("evaluate", folder, "MountainCar-v0", *["--best"] * (steps >= 2500))


def compare_tasks(episodes):
    with tempfile.TemporaryDirectory() as folder:
        options = "--episodes", episodes, "--seeds", 2, "--evaluate-every", 20_000, "--csv", f"{folder}/table.csv"
        command("compare", "RiverSwim", "FrozenLake-v1", "--agent", "rekwire", *options)


# What varies: the work, then a small, a usual and a large size.
CASES = {
    "Tabular, episodes": (lambda n: rk.run(rk.Rekwire(), "FrozenLake-v1", n), 500, 20_000, 200_000),
    "Tabular, states, 100,000 steps": (
        lambda n: rk.run(rk.Rekwire(), random_table(n), 50 * min(n, 100)),
        9,
        10_000,
        100_000,
    ),
    "Tabular, horizon, 500 episodes": (lambda n: rk.run(rk.Rekwire(), RiverSwim(horizon=n), 500), 2, 100, 1000),
    "Tabular, actions, 2,000 episodes": (lambda n: rk.run(rk.Rekwire(), random_table(100, n), 2000), 2, 5, 50),
    "Tabular, lock length, 5 H episodes": (lambda n: rk.run(rk.Rekwire(), CombinationLock(n), 5 * n), 2, 100, 1000),
    "Strict tabular, states": (lambda n: rk.run(rk.RMax(5), random_table(n), 5 * n), 5, 100, 1000),
    "Discounted R-MAX, states": (lambda n: rk.run(rk.RMax(5, 0.9), random_table(n), 5 * n), 5, 100, 1000),
    "Delayed Q, states, 10⁶ steps": (
        lambda n: rk.run(rk.DelayedQ(gamma=0.9), random_table(n), 500 * min(n, 100)),
        5,
        10_000,
        100_000,
    ),
    "Stepped env, episodes": (lambda n: rk.run(rk.Rekwire(), gym.make("Taxi-v4"), n), 5, 1000, 10_000),
    "Linear, episodes": (lambda n: rk.run(rk.Rekwire(), LinearMDP(), n), 5, 5000, 50_000),
    "Linear, dense d, 100 episodes": (lambda n: rk.run(rk.Rekwire(), LinearMDP(dimension=n), 100), 4, 205, 2048),
    "Linear, one-hot d, 500 episodes": (
        lambda n: rk.run(rk.Rekwire(Linear()), random_table(n // 4), 500),
        16,
        204,
        2048,
    ),
    "Linear, tiles d, MountainCar": (lambda n: car(features.Tiles(round((n / 24) ** 0.5) - 1, 8)), 96, 216, 1944),
    "Linear, Fourier d, MountainCar": (lambda n: car(features.Fourier(round((n / 3) ** 0.5) - 1)), 12, 75, 768),
    "Linear, tiles, episodes": (lambda n: car(features.Tiles(), n), 1, 10, 100),
    "Classic linear, d, 2,000 episodes": (
        lambda n: rk.run(rk.ClassicRekwire(), LinearMDP(dimension=n), 2000),
        4,
        64,
        640,
    ),
    "Default kernel, steps": (lambda n: rk.run(rk.Rekwire(), "MountainCar-v0", steps=n), 400, 5000, 50_000),
    "Kernel alone, places": (kernel_places, 20, 500, 5000),
    "Plain plug-in, episodes": (lambda n: rk.run(rk.Rekwire(Counting()), "FrozenLake-v1", n), 2, 500, 5000),
    "Certificate, 1/ε²": (lambda n: rk.certify(rk.Rekwire(), "RiverSwim", n**-0.5), 1, 10, 100),
    "Exact audit, states": (audit, 5, 1000, 10_000),
    "Run, save and load, states": (save_and_load, 5, 10_000, 100_000),
    "Compare and plot, episodes": (plot, 5, 100_000, 1_000_000),
    "Compare with logs, tasks": (over_tasks, 1, 3, 30),
    "Explore and observe, steps": (feed, 400, 100_000, 1_000_000),
    "Fit, rows": (fit, 400, 100_000, 1_000_000),
    "Evaluate a table, episodes": (lambda n: evaluate("Taxi-v4", 20_000, n), 2, 2000, 20_000),
    "Evaluate a kernel, episodes": (lambda n: evaluate("MountainCar-v0", min(50 * n, 2500), n), 2, 50, 500),
    "Evaluations in a run": (lambda n: rk.run(rk.Rekwire(), "RiverSwim", 100 * n, evaluate_every=2000), 1, 100, 1000),
    "Discounted table, episodes": (lambda n: rk.run(rk.Rekwire(gamma=0.95), "Taxi-v4", n), 5, 5000, 50_000),
    "Masks, episodes": (lambda n: rk.run(rk.Rekwire(), "Taxi-v4", n), 5, 20_000, 200_000),
    "LSVI-UCB, episodes": (lambda n: rk.run(rk.LsviUcb(), LinearMDP(), n), 2, 1000, 10_000),
    "RLSVI, episodes": (lambda n: rk.run(rk.Rlsvi(), LinearMDP(), n), 2, 1000, 10_000),
    "Delayed Q on images, steps": (lambda n: breakout(rk.DelayedQ(gamma=0.95), n), 10, 20_000, 200_000),
    "Forest, steps": (lambda n: breakout(rk.Rekwire(), n), 4000, 20_000, 200_000),
    "Pooled kernel, save and load, steps": (lander, 300, 20_000, 200_000),
    "Pooled kernel, inducing points": (lambda n: lander(min(20 * n, 4000), inducing=n), 10, 200, 2000),
    "The commands run and evaluate, steps": (run_and_evaluate, 300, 2500, 25_000),
    "The command compare, episodes": (compare_tasks, 5, 10_000, 100_000),
}


def measure(name, size):
    work, small, *_ = CASES[name]
    work(small)
    started = time.perf_counter()
    work(size)
    kilobytes = max(resource.getrusage(whose).ru_maxrss for whose in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return time.perf_counter() - started, kilobytes / 1024


def main():
    args = options(__doc__, parts=list(CASES))
    header("What varies", "Usual", "Seconds", "MB", "Large", "Seconds", "MB")
    for name in args.only:
        _, small, *sizes = CASES[name]
        if args.quick:
            row(name, small, *measure(name, small))
            continue
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            row(name, *(cell for size in sizes for cell in (f"{size:,}", *pool.apply(measure, (name, size)))))


if __name__ == "__main__":
    main()
