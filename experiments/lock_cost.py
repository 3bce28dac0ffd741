"""How many episodes does the combination lock cost as it grows, with and without directed exploration?"""

from common import header, options, panels, row, save

import numpy as np

import rekwire as rk

AGENTS = {
    "Rekwire": rk.Rekwire,
    "ClassicRekwire": rk.ClassicRekwire,
    "R-MAX (m = 1)": lambda: rk.RMax(1),
    "Delayed Q (m = 1)": lambda: rk.DelayedQ(1, epsilon1=0.001),
    "ε-greedy": rk.QLearning,
}


def first_opening(agent, task, seed, limit):
    """The episode in which the lock first opens, or infinity."""
    while agent.episodes < limit:
        result = rk.run(agent, task, episodes=agent.episodes + 100, seed=seed)
        if result.returns.any():
            return result.first_episode + result.returns.argmax() + 1
    return np.inf


def main():
    args = options(__doc__)
    horizons, seeds = ([2, 4], range(1)) if args.quick else ([4, 8, 12, 16, 24, 32, 64], range(9))
    figure, ax = panels(1)
    header("Median episodes", *(f"H = {horizon}" for horizon in horizons))
    # Some agents cost exactly the same, so their markers must show through each other.
    for (name, make), style in zip(AGENTS.items(), ("o-", "s-", "x:", "+:", "^-"), strict=True):
        costs = [
            float(
                np.median(
                    [
                        first_opening(make(), rk.envs.CombinationLock(horizon, seed=seed), seed, 200_000)
                        for seed in seeds
                    ]
                )
            )
            for horizon in horizons
        ]
        row(name, *costs)
        ax.loglog(horizons, costs, style, label=name, fillstyle="none", markersize=9)
    ax.set(xlabel="H", ylabel="episodes until the lock opens")
    ax.set_xticks(horizons, map(str, horizons))
    ax.set_xticks([], minor=True)
    ax.legend(frameon=False)
    save(figure, args, "lock_cost")


if __name__ == "__main__":
    main()
