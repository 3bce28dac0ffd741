"""Does ε steer? λ and regret, as ε grows past what the task needs."""

from common import header, options, over_seeds, panels, row, save

import numpy as np

import rekwire as rk
from rekwire.regressors import Linear, Tabular

CASES = {"RiverSwim": Tabular, "FrozenLake-v1": Tabular, "Rotated": Linear}


def trial(seed, regressor, task, episodes):
    result = rk.run(rk.Rekwire(regressor), task, episodes, seed=seed)
    return result.unknowns.sum(), result.regret.sum()


def main():
    args = options(__doc__, seeds=10)
    epsilons, episodes = ([0.1, 10], 5) if args.quick else ([0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300], 2000)
    figure, axes = panels(2)
    header("Task", "Median", *(f"ε = {epsilon}" for epsilon in epsilons))
    for task, kind in CASES.items():
        medians = np.transpose(
            [np.median(over_seeds(args, trial, kind(each), task, episodes), axis=1) for each in epsilons]
        )
        for ax, name, values in zip(axes, ("λ", "regret"), medians, strict=True):
            row(task, name, *map(float, values))
            ax.plot(epsilons, values, "o-", label=f"{kind.__name__} on {task}")
            ax.set(xscale="log", yscale="symlog", xlabel="ε", title=f"{name} in {episodes:,} episodes")
    axes[0].legend(frameon=False)
    save(figure, args, "epsilon")


if __name__ == "__main__":
    main()
