"""Does one ``Rekwire()`` learn continuous control tasks, in how many steps, and at what cost in CPU?

Every 2,500 steps, 20 fresh episodes of ``agent.act`` are played, until they average the task's threshold. After
that they are played each time that the steps have doubled, and at the end.
"""

from common import FIRST_SEED, Trainee, evaluate, options, over_seeds, spread

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import gymnasium as gym
import numpy as np

import rekwire as rk
from envs.puddle_world import PuddleWorld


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


ROWS = {row.name: row for row in GYMNASIUM + RESCALED + HELD_OUT + FREE_WAITING}


def trial(seed, row, quick):
    """One seed's run: when it reached the threshold and at what cost, its first early ending, and its later scores."""
    trainee, end = Trainee(rk.Rekwire, row.make, seed, quick), row.stretch * row.steps
    steps, cpu = trainee.reach(row.threshold, 2 * row.steps) if row.threshold else (math.inf, math.inf)
    later = [trainee.score_at(steps * 2**k) for k in range(1, 9) if row.cpu and steps * 2**k < 0.8 * end]
    later.append(trainee.score_at(end))
    lengths = np.concatenate([result.lengths for result in trainee.results])
    first_ending = min(np.flatnonzero(lengths < trainee.task.horizon) + 1, default=math.inf)
    return steps, cpu, first_ending, later[-1], min(later), trainee.cpu


def epsilon_greedy(row, seeds, episodes):
    """The control: Q-learning on a grid, for as many steps as the row's longest run. Returns its median score."""
    task, scores = row.make(), []
    grid = rk.features.Grid(6, task.space.low.clip(-10, None), task.space.high.clip(None, 10))
    for seed in seeds:
        rk.run(agent := rk.QLearning(gamma=0.99, features=grid), task, steps=row.stretch * row.steps, seed=seed)
        scores.append(evaluate(agent.act, task, range(episodes)))
    return np.median(scores)


def report(row, trials):
    steps, cpu, first_ending, last, worst, total_cpu = trials
    ending = f"return at {row.stretch * row.steps:,} steps {spread(last, 1, min)}"
    if row.threshold is None:
        task, rng = row.make(), np.random.default_rng(0)
        chance = evaluate(lambda *_: int(rng.integers(task.space.actions)), task, range(20))
        return f"{row.name}: {ending}, random actions {chance:,.1f}; CPU {spread(total_cpu, 1)} s"
    return (
        f"{row.name}: steps {spread(steps)}, target {row.steps:,}; "
        f"{np.isfinite(steps).sum()} of {len(steps)} within twice that; "
        f"CPU {spread(cpu, 1)} s{f', target {row.cpu:.1f}' if row.cpu else ''}; {ending}; "
        f"worst later check {spread(worst, 1, min)}; first early ending in episode {spread(first_ending)}"
    )


def main():
    args = options(__doc__, parts=list(ROWS), seeds=10)
    print("Medians over the seeds, with the worst in brackets.")
    for row in map(ROWS.get, args.only[:: 3 if args.quick else 1]):
        row = replace(row, steps=100, stretch=1) if args.quick else row
        print(report(row, over_seeds(args, trial, row, args.quick)), flush=True)
        if row.cpu:
            control = epsilon_greedy(row, range(FIRST_SEED, FIRST_SEED + 3), 1 if args.quick else 20)
            print(f"  ε-greedy at the end: {control:,.1f}")


if __name__ == "__main__":
    main()
