"""How far does one ``Rekwire()`` get on larger tasks, with no facts but a time limit? It needs Box2D and ``[tasks]``.

Twenty fresh episodes of ``agent.act`` are played at each fifth of the target, and on at that pace to twice the target.
A seed that has not scored a tenth of the threshold by the target stops there. The part ``DQN`` needs
Stable-Baselines3, and ``NeuralLinear`` needs torch.
"""

from common import FIRST_SEED, Trainee, evaluate, header, options, over_seeds, row, spread

import math
import time
from functools import partial

import numpy as np
from bsuite.environments import bandit, cartpole, catch, deep_sea, mountain_car
from bsuite.experiments.cartpole_swingup.cartpole_swingup import CartpoleSwingup
from bsuite.utils.wrappers import RewardNoise, RewardScale
from joblib import Parallel, delayed
from minatar.gym import BaseEnv

import rekwire as rk
from rekwire.regressors import NeuralLinear


def by_id(name, seed, **env_kwargs):
    return rk.Task(name, env_kwargs=env_kwargs)


def minatar(game, seed):
    return rk.Task(BaseEnv(game, use_minimal_action_set=True), horizon=1000)


def swing_up(height, centre, seed):
    return rk.Task(CartpoleSwingup(height_threshold=height, x_reward_threshold=centre, seed=seed))


# The task for a seed, its threshold, and the target in steps. The last four played no part in choosing any default.
TASKS = {
    "LunarLander": (partial(by_id, "LunarLander-v3"), 200, 25_000),
    "DoorKey": (partial(by_id, "MiniGrid-DoorKey-5x5-v0"), 0.9, 10_000),
    "KeyCorridor": (partial(by_id, "MiniGrid-KeyCorridorS3R1-v0"), 0.9, 100_000),
    "Breakout": (partial(minatar, "breakout"), 10, 200_000),
    "SwingUp": (partial(swing_up, 0.5, 0.5), 100, 200_000),
    "WindyLander": (partial(by_id, "LunarLander-v3", enable_wind=True), 200, 25_000),
    "Unlock": (partial(by_id, "MiniGrid-Unlock-v0"), 0.9, 25_000),
    "SpaceInvaders": (partial(minatar, "space_invaders"), 20, 25_000),
    "EasySwingUp": (partial(swing_up, 0.0, 1.0), 100, 25_000),
}
# RL Zoo's settings for LunarLander, which are for a run of this many steps.
DQN_STEPS = 100_000
DQN = {"learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000, "learning_starts": 0, "gamma": 0.99}
DQN |= {"target_update_interval": 250, "train_freq": 4, "gradient_steps": -1, "exploration_fraction": 0.12}
DQN |= {"exploration_final_eps": 0.1, "policy_kwargs": {"net_arch": [256, 256]}}

# The env, bsuite's episodes, the best return, the regret of an episode that scores 0, and the best baselines' scores.
SCORED = {
    "bandit": (lambda seed: bandit.SimpleBandit(seed), 10_000, None, 0.5, (0.98, 0.74, 0.84)),
    "catch": (catch.Catch, 10_000, None, 1.6, (0.98, 0.66, 0.70)),
    "mountain_car": (mountain_car.MountainCar, 1000, -100, 1000, (0.96, 0.93, 0.94)),
    "cartpole": (cartpole.Cartpole, 1000, 1000, 1000, (0.79, 0.71, 0.53)),
}
LEVELS = {RewardNoise: (0.1, 0.3, 1, 3, 10), RewardScale: (0.001, 0.03, 1, 30, 1000)}
SEA_SIZES, SEA_EPISODES, SEA_BASELINE = range(10, 51, 2), 10_000, 0.86


def trial(seed, name, quick, make_agent=rk.Rekwire, target=None):
    """The steps and the CPU seconds to the threshold, and the return at twice the target."""
    make, threshold, usual = TASKS[name]
    trainee, target = Trainee(make_agent, partial(make, seed), seed, quick), 5 if quick else target or usual
    best = -math.inf
    for steps in range(target // 5, 2 * target + 1, target // 5):
        best = max(best, score := trainee.score_at(steps))
        if steps == target and best < threshold / 10:
            break
        if score >= threshold:
            return steps, trainee.cpu, score if steps == 2 * target else trainee.score_at(2 * target)
    return math.inf, math.inf, score


def dqn_trial(seed, quick):
    """The same for Stable-Baselines3's DQN on LunarLander, less the last figure."""
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    (make, threshold, target), rng, cpu = TASKS["LunarLander"], np.random.default_rng(seed), 0.0
    model, judge = stable_baselines3.DQN("MlpPolicy", make(seed).env, seed=seed, device="cpu", **DQN), make(seed)
    interval = 5 if quick else target // 5
    for steps in range(interval, (interval if quick else DQN_STEPS) + 1, interval):
        start = time.process_time()
        # The schedule of exploration goes by the total, so it is stopped from within.
        model.learn(DQN_STEPS - model.num_timesteps, partial(_before, model, steps), reset_num_timesteps=False)
        cpu += time.process_time() - start
        if evaluate(partial(_greedy, model), judge, rng.integers(2**31, size=1 if quick else 20)) >= threshold:
            return steps, cpu
    return math.inf, math.inf


def _before(model, steps, *_):
    return model.num_timesteps <= steps


def _greedy(model, observation, stage):
    return int(model.predict(observation, deterministic=True)[0])


def score(name, quick, wrapper=None, level=None):
    """bsuite's score for one run."""
    make, episodes, best, worst, _ = SCORED[name]
    env, episodes = make(seed=FIRST_SEED), 1 if quick else episodes
    rk.run(rk.Rekwire(), wrapper(env, level, FIRST_SEED) if wrapper else env, episodes, seed=FIRST_SEED, progress=False)
    info = env.bsuite_info()
    regret = info["total_regret"] if best is None else best * episodes - info["raw_return"]
    by_regret = float(np.clip(1 - regret / episodes / worst, 0, 1))
    return (by_regret + (info["best_episode"] > 500)) / 2 if name == "cartpole" else by_regret


def sea_solved(size, quick):
    """Whether under 80% of the episodes so far went astray, at some time from the 100th, and before dithering would."""
    agent, env = rk.Rekwire(), deep_sea.DeepSea(size, deterministic=False, mapping_seed=42, seed=FIRST_SEED)
    task, limit = rk.Task(env), 1 if quick else min(SEA_EPISODES, 2**size + 99)
    # bsuite logs at these multiples of each power of ten.
    marks = (round(ratio * 10**power) for power in (2, 3, 4) for ratio in (1, 1.2, 1.4, 1.7, 2, 2.5, *range(3, 10)))
    for mark in [1] if quick else filter(limit.__ge__, marks):
        rk.run(agent, task, mark - agent.episodes, seed=FIRST_SEED, progress=False)
        if env.bsuite_info()["total_bad_episodes"] < 0.8 * mark:
            return True
    return False


def scores(args):
    def beside(found, baseline):
        return f"{found:.3f} / {(1 + baseline) / 2:.3f}"

    header("Score / target", "Plain", "Noise", "Scale")
    for name in filter(SCORED.__contains__, args.only):
        cases = [(), *((wrapper, level) for wrapper, levels in LEVELS.items() for level in levels)]
        plain, *rest = Parallel(args.jobs)(delayed(score)(name, args.quick, *case) for case in cases)
        # bsuite pools levels as the mean of their mean, and of that less their deviation.
        pooled = [(each.mean() + max(each.mean() - each.std(), 0)) / 2 for each in np.reshape(rest, (2, -1))]
        row(name, *map(beside, (plain, *pooled), SCORED[name][-1], strict=True))
    if "deep_sea_stochastic" in args.only:
        sizes = SEA_SIZES[:1] if args.quick else SEA_SIZES
        solved = Parallel(args.jobs)(delayed(sea_solved)(size, args.quick) for size in sizes)
        row("deep_sea_stochastic", beside(np.mean(solved), SEA_BASELINE), "", "")


def reached(label, threshold, target, steps, cpu, last=None):
    there = f"{(steps <= 2 * target).sum()} of {len(steps)}"
    row(
        label,
        threshold,
        f"{target:,}",
        spread(steps),
        spread(cpu, 1),
        there,
        "" if last is None else spread(last, 2, min),
    )


def main():
    args = options(__doc__, parts=[*TASKS, "DQN", "NeuralLinear", *SCORED, "deep_sea_stochastic"], seeds=10)
    header("Task", "Threshold", "Target", "Steps", "CPU s", "There by twice the target", "Return by then")
    for name in filter(TASKS.__contains__, args.only):
        reached(name, *TASKS[name][1:], *over_seeds(args, trial, name, args.quick))
        if name == "LunarLander" and "DQN" in args.only:
            reached("The same, tuned DQN", *TASKS[name][1:], *over_seeds(args, dqn_trial, args.quick))
    if "NeuralLinear" in args.only:
        make = partial(rk.Rekwire, NeuralLinear(steps=1) if args.quick else NeuralLinear())
        reached("Breakout, `NeuralLinear`", 10, 5000, *over_seeds(args, trial, "Breakout", args.quick, make, 5000))
    scores(args)


if __name__ == "__main__":
    main()
