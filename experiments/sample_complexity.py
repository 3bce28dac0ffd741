"""How does sample complexity on the lower-bound MDP grow with S, A and 1/ε², beside the lower bound's shape?

The agent is R-MAX with the m that Hoeffding's bound asks for to tell the arms apart. The bound's constant is
not known, so its shape is drawn through the first point.
"""

from common import options, panels, save

import numpy as np

import rekwire as rk

BASE, DELTA = {"bandits": 4, "actions": 4, "epsilon": 0.05}, 0.05
SWEEPS = {"bandits": [2, 4, 8, 16], "actions": [2, 4, 8, 16], "epsilon": [0.1, 0.07, 0.05, 0.035, 0.025]}


def episodes_below_optimal(bandits, actions, epsilon, seed):
    m = rk.bounds.coin_budget(epsilon, DELTA / (bandits * actions))
    task = rk.envs.LowerBoundMDP(bandits, actions, 2 * epsilon, seed=seed)
    return rk.meter(rk.RMax(m), task, epsilon, episodes=int(1.3 * m * bandits * actions), seed=seed).sample_complexity


def main():
    args = options(__doc__)
    figure, axes = panels(3)
    for ax, (name, values) in zip(axes, SWEEPS.items(), strict=True):
        base = BASE | {"bandits": 2, "actions": 2, "epsilon": 0.12} if args.quick else BASE
        cases = [base | {name: value} for value in values[: 1 if args.quick else None]]
        measured = np.array(
            [np.median([episodes_below_optimal(**case, seed=seed) for seed in range(3)]) for case in cases]
        )
        shape = np.array([rk.bounds.lower_bound_order(*case.values(), DELTA) for case in cases])
        x = [case[name] ** -2 if name == "epsilon" else case[name] for case in cases]
        print(name, [case[name] for case in cases], "episodes", measured, "over the shape", (measured / shape).round(2))
        ax.loglog(x, measured, "o-", label="R-MAX, measured")
        ax.loglog(x, shape * measured[0] / shape[0], "k--", label="SA/ε² · ln(S/δ), scaled")
        ax.set(xlabel={"bandits": "S", "actions": "A", "epsilon": "1/ε²"}[name])
        ax.set_xticks(x, [f"{value:.0f}" for value in x])
        ax.set_xticks([], minor=True)
    axes[0].set(ylabel="episodes that are not ε-optimal")
    axes[0].legend(frameon=False)
    save(figure, args, "sample_complexity")


if __name__ == "__main__":
    main()
