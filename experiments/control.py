"""Does one ``Rekwire()`` learn continuous control tasks, in how many steps, and at what cost in CPU?

    python experiments/control.py [--quick] [--seeds N] [--only TEXT] [--jobs N]

Every 2,500 steps, 20 fresh episodes of ``agent.act`` are played, until they average the task's threshold. CPU time
covers training and the fits behind ``act``, and leaves out compilation and those episodes.
"""

import argparse
import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from joblib import Parallel, delayed

import rekwire as rk

sys.path.insert(0, str(Path(__file__).parent.parent))
from envs.puddle_world import PuddleWorld

FIRST_SEED = 200  # The defaults were chosen on other seeds.


class Gusts(gym.Wrapper):
    """MountainCar with a random push at each step, half as strong as the engine."""

    def step(self, action):
        position, velocity = self.unwrapped.state
        self.unwrapped.state = position, velocity + self.np_random.normal(0, 0.0005)
        return super().step(action)


def gusty_car():
    return rk.Task(Gusts(gym.make("MountainCar-v0")), reward_range=(-1, -1))


def rescaled(name):
    """The task with rewards times 1,000, and each coordinate in units and from an origin of its own."""
    task = rk.Task(name)
    size = len(task.space.low)
    scales, shifts = np.logspace(3, -3, size), np.linspace(-500, 7, size)
    env = gym.wrappers.TransformObservation(
        task.env, lambda x: x * scales + shifts, gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)
    )
    rewards = tuple(1000 * bound for bound in task.facts.reward_range)
    return rk.Task(gym.wrappers.TransformReward(env, lambda r: 1000 * r), reward_range=rewards, deterministic=True)


def three_actions(name):
    return rk.Task(rk.envs.DiscreteActions(gym.make(name), bins=3))


@dataclass
class Row:
    name: str
    make: Callable[[], rk.Task]
    steps: int  # the target, or without a threshold, the length of the run
    threshold: float | None = None
    cpu: float | None = None  # the target, in seconds
    stretch: int = 1  # The run goes on to this many times the target.


GYMNASIUM = [
    Row("MountainCar-v0", partial(rk.Task, "MountainCar-v0"), 7_500, -110, 172 / 30, 4),
    Row("CartPole-v1", partial(rk.Task, "CartPole-v1"), 10_000, 475, 38 / 4, 4),
    Row("Acrobot-v1", partial(rk.Task, "Acrobot-v1"), 12_500, -100, 106 / 5, 4),
]
RESCALED = [
    Row(f"{row.name}, rescaled", partial(rescaled, row.name), row.steps, 1000 * row.threshold) for row in GYMNASIUM
]
FREE_WAITING = [
    Row("MountainCarContinuous-v0, 3 forces", partial(three_actions, "MountainCarContinuous-v0"), 10_000),
]
HELD_OUT = [
    Row("MountainCar with gusts", gusty_car, 10_000),
    Row("Pendulum-v1, 3 torques", partial(three_actions, "Pendulum-v1"), 10_000),
    Row("PuddleWorld", lambda: rk.Task(PuddleWorld()), 10_000),
]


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


def trial(row, seed, interval, episodes):
    """One seed's run: when it reached the threshold and at what cost, its first early ending, and its last score."""
    rk.run(rk.Rekwire(), row.make(), steps=300)  # Compile.
    agent, task, judge, rng = rk.Rekwire(), row.make(), row.make(), np.random.default_rng(seed)
    lengths, cpu, solved = [], 0.0, (math.inf, math.inf)

    def score_at(steps):
        nonlocal cpu
        start = time.process_time()
        lengths.extend(rk.run(agent, task, steps=max(steps - sum(lengths), 0), seed=seed, progress=False).lengths)
        agent.act(judge.env.reset(seed=0)[0])
        cpu += time.process_time() - start
        return evaluate(agent.act, judge, rng.integers(2**31, size=episodes))

    for steps in range(interval, 2 * row.steps + 1, interval) if row.threshold else ():
        if score_at(steps) >= row.threshold:
            solved = steps, cpu
            break
    last = score_at(row.stretch * row.steps)
    first_ending = next((index + 1 for index, length in enumerate(lengths) if length < task.horizon), math.inf)
    return (*solved, first_ending, last, cpu)


def epsilon_greedy(row, seeds, episodes):
    """The control: Q-learning on a grid, for as many steps as the row's longest run. Returns its median score."""
    task, scores = row.make(), []
    grid = rk.features.Grid(6, task.space.low.clip(-10, None), task.space.high.clip(None, 10))
    for seed in seeds:
        rk.run(agent := rk.QLearning(gamma=0.99, features=grid), task, steps=row.stretch * row.steps, seed=seed)
        scores.append(evaluate(agent.act, task, range(episodes)))
    return np.median(scores)


def spread(values, digits=0, worst=max):
    """The median, and the worst in brackets."""
    return f"{np.median(values):,.{digits}f} ({worst(values):,.{digits}f})"


def report(row, trials):
    steps, cpu, first_ending, last, total_cpu = np.transpose(trials)
    ending = f"return at {row.stretch * row.steps:,} steps {spread(last, 1, min)}"
    if row.threshold is None:
        task, rng = row.make(), np.random.default_rng(0)
        chance = evaluate(lambda *_: int(rng.integers(task.space.actions)), task, range(20))
        return f"{row.name}: {ending}, random actions {chance:,.1f}; CPU {spread(total_cpu, 1)} s"
    return (
        f"{row.name}: steps {spread(steps)}, target {row.steps:,}; "
        f"{np.isfinite(steps).sum()} of {len(steps)} within twice that; "
        f"CPU {spread(cpu, 1)} s{f', target {row.cpu:.1f}' if row.cpu else ''}; {ending}; "
        f"first early ending in episode {spread(first_ending)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a few seconds, only to show that it runs")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", default="", help="run the rows whose name contains this")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    rows = [row for row in GYMNASIUM + RESCALED + HELD_OUT + FREE_WAITING if options.only in row.name]
    seeds, interval, episodes = range(FIRST_SEED, FIRST_SEED + options.seeds), 2_500, 20
    if options.quick:
        rows = [Row(row.name, row.make, 200, row.threshold, row.cpu) for row in rows[::3]]
        seeds, interval, episodes = seeds[:1], 200, 1
    print(f"Medians of {len(seeds)} seeds, with the worst in brackets.")
    for row in rows:
        trials = Parallel(options.jobs)(delayed(trial)(row, seed, interval, episodes) for seed in seeds)
        print(report(row, trials), flush=True)
        if row.cpu:
            print(f"  ε-greedy at the end: {epsilon_greedy(row, seeds[:3], episodes):,.1f}")


if __name__ == "__main__":
    main()
