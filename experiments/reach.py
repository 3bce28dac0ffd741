"""How far does one ``Rekwire()`` get on larger tasks, with no facts but a time limit? It needs the ``tasks`` extra.

Twenty fresh episodes of ``agent.act`` are played at each quarter of the target, and at twice the target.
"""

from common import Trainee, header, options, over_seeds, row, spread

import math
from functools import partial

import numpy as np
from bsuite.environments import bandit, catch
from bsuite.experiments.cartpole_swingup.cartpole_swingup import CartpoleSwingup
from bsuite.utils.wrappers import RewardNoise, RewardScale
from minatar.gym import BaseEnv

import rekwire as rk


def by_id(name, seed):
    return rk.Task(name)


def minatar(game, seed):
    return rk.Task(BaseEnv(game, use_minimal_action_set=True), horizon=1000)


def swing_up(seed):
    return rk.Task(CartpoleSwingup(height_threshold=0.5, x_reward_threshold=0.5, seed=seed))


# The task for a seed, its threshold, and the target in steps.
TASKS = {
    "LunarLander": (partial(by_id, "LunarLander-v3"), 200, 25_000),
    "DoorKey": (partial(by_id, "MiniGrid-DoorKey-5x5-v0"), 0.9, 10_000),
    "KeyCorridor": (partial(by_id, "MiniGrid-KeyCorridorS3R1-v0"), 0.9, 100_000),
    "Breakout": (partial(minatar, "breakout"), 10, 200_000),
    "SwingUp": (swing_up, 100, 200_000),
}
# The env for a seed, and the regret of an episode that scores 0.
SCORED = {"bandit": (bandit.SimpleBandit, 0.5), "catch": (lambda seed: catch.Catch(seed=seed), 1.6)}
LEVELS = {"noise": (RewardNoise, (0.1, 0.3, 1, 3, 10)), "scale": (RewardScale, (0.001, 0.03, 1, 30, 1000))}


def trial(seed, name, quick):
    make, threshold, target = TASKS[name]
    trainee, target = Trainee(rk.Rekwire, partial(make, seed), seed, quick), 4 if quick else target
    steps, cpu = trainee.reach(threshold, target, target // 4)
    last = trainee.score_at(2 * target)
    return (2 * target, trainee.cpu, last) if steps == math.inf and last >= threshold else (steps, cpu, last)


def score(seed, name, episodes, wrapper=None, level=None):
    """bsuite's score for one run."""
    make, worst = SCORED[name]
    env = wrapper(make(seed), level, seed) if wrapper else make(seed)
    rk.run(rk.Rekwire(), env, episodes, seed=seed)
    return [np.clip(1 - env.bsuite_info()["total_regret"] / episodes / worst, 0, 1)]


def scores(args):
    header("bsuite", "Plain", *LEVELS)
    for name in SCORED:
        episodes = 5 if args.quick else 10_000
        cells = [over_seeds(args, score, name, episodes).mean()]
        for wrapper, levels in LEVELS.values():
            means = np.array([over_seeds(args, score, name, episodes, wrapper, level).mean() for level in levels])
            cells.append((means.mean() + max(means.mean() - means.std(), 0)) / 2)  # as bsuite pools its levels
        row(name, *map(float, cells))


def main():
    args = options(__doc__, parts=[*TASKS, "scores"], seeds=10)
    header("Task", "Threshold", "Target", "Steps", "CPU s", "Return at twice the target")
    for name in filter(TASKS.__contains__, args.only):
        steps, cpu, last = over_seeds(args, trial, name, args.quick)
        row(name, TASKS[name][1], f"{TASKS[name][2]:,}", spread(steps), spread(cpu, 1), spread(last, 2, min))
    if "scores" in args.only:
        scores(args)


if __name__ == "__main__":
    main()
