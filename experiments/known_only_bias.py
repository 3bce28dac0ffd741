"""Does more data cure the bias of known-only backups? The final policy's value against m."""

from common import header, options, panels, row, save

import numpy as np

import rekwire as rk
from rekwire.regressors import Tabular

RULES = {
    "known-only": lambda m: rk.ClassicRekwire(Tabular(m=m)),
    "re-labelled": lambda m: rk.Rekwire(Tabular(m=m), share_stages=False, optimism="cap"),
}


def final_value(agent, task, m, seed):
    """Train until λ has all but stopped."""
    while rk.run(agent, task, episodes=100 * m, seed=seed).unknowns.sum() > m // 10:
        pass
    return task.policy_value(agent.act)


def main():
    args = options(__doc__)
    counts = [3] if args.quick else [10, 30, 100, 300, 1000]
    tasks = {
        "Fork": rk.Task("Fork"),
        "RiverSwim": rk.Task("RiverSwim"),
        "FrozenLake, H = 20": rk.Task("FrozenLake-v1", horizon=20),
    }
    figure, axes = panels(3)
    header("Task", "Rule", *(f"m = {m}" for m in counts), "Optimal")
    for ax, (name, task) in zip(axes, tasks.items(), strict=True):
        for rule, make in RULES.items():
            values = [float(np.median([final_value(make(m), task, m, seed) for seed in range(3)])) for m in counts]
            row(name, rule, *values, task.optimal_value())
            ax.semilogx(counts, values, "o-", label=rule)
        ax.axhline(task.optimal_value(), color="black", linestyle="--", label="optimal")
        ax.set(title=name, xlabel="m")
    axes[0].set(ylabel="value of the final policy")
    axes[0].legend(frameon=False)
    save(figure, args, "known_only_bias")


if __name__ == "__main__":
    main()
