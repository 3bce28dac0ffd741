"""What does ``fit`` make of logged episodes, and what do masks save on Taxi?"""

from common import header, options, over_seeds, random_table, row, spread

import gymnasium as gym
import numpy as np

import rekwire as rk


def logged(env, episodes, policy, seed):
    """Rows for ``fit``, from ``policy(observation, rng)``."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(episodes):
        (observation, _), stage, over = env.reset(seed=int(rng.integers(2**31))), 0, False
        while not over:
            following, reward, terminated, truncated, _ = env.step(action := policy(observation, rng))
            rows.append((observation, stage, action, reward, following, terminated))
            observation, stage, over = following, stage + 1, terminated or truncated
    return rows


def random_episodes(seed, episodes):
    env = random_table(20, horizon=10, seed=seed)
    result = rk.fit(agent := rk.Rekwire(), env, logged(env, episodes, lambda _, rng: int(rng.integers(4)), seed))
    return np.array([result.returns.mean(), env.policy_value(agent.act)]) * 100 / env.optimal_value()


def avoided_region(seed, episodes):
    """The log never swims right from state 3, so it never meets states 4 and 5."""
    env = rk.envs.RiverSwim()
    rows = logged(env, episodes, lambda state, rng: int(state < 3 and rng.random() < 0.8), seed)
    rk.fit(agent := rk.Rekwire(), env, rows)
    unknown = np.array([[value is None for value in agent.predictions(state)] for state in range(6)]).ravel()
    return 100 * unknown[:7].mean(), 100 * unknown[7:].mean()


def control(seed, name, episodes, policy):
    result = rk.fit(agent := rk.Rekwire(), name, logged(gym.make(name), episodes, policy, seed))
    return result.returns.mean(), rk.evaluate(agent, name, min(episodes, 20), seed).mean()


def taxi(seed, make, episodes):
    return [
        rk.run(make(), rk.Task("Taxi-v4", masks=masks), episodes, seed=seed).regret.sum() for masks in (False, True)
    ]


CONTROL = {
    "CartPole-v1, 250 random episodes": ("CartPole-v1", 250, lambda _, rng: int(rng.integers(2))),
    "MountainCar-v0, 30 episodes of a fixed rule": ("MountainCar-v0", 30, lambda seen, _: 2 * int(seen[1] > 0)),
}


def main():
    args = options(__doc__, seeds=10)
    shrink = 30 if args.quick else 1
    header("Log", "Its own return", "`act` after `fit`")
    shares = over_seeds(args, random_episodes, 2000 // shrink)
    row("A random MDP, 2,000 random episodes; % of optimal", *(spread(each, 1, min) for each in shares))
    for label, (name, episodes, policy) in CONTROL.items():
        row(label, *(spread(each, 0, min) for each in over_seeds(args, control, name, episodes // shrink, policy)))
    inside, outside = over_seeds(args, avoided_region, 2000 // shrink)
    print(f"λ on {spread(inside)}% of the pairs in a log of RiverSwim, and {spread(outside, 0, min)}% of the others")
    header("Regret on Taxi-v4", "Without masks", "With")
    for make in (rk.Rekwire, rk.RMax, rk.DelayedQ, rk.QLearning):
        row(f"`{make.__name__}`", *map(spread, over_seeds(args, taxi, make, 1000 // shrink)))


if __name__ == "__main__":
    main()
