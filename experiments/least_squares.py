"""How do LSVI-UCB and RLSVI do when they are tuned for each task, beside one untuned ``Rekwire()``?

Each is swept over a grid on three seeds, and its best setting is then run on the others. On MountainCar they have the
feature map that suits ``Linear`` best, and the measure is the return of ``act`` after 10,000 steps.
"""

from common import FIRST_SEED, header, options, row, spread

import itertools

import numpy as np

import rekwire as rk
from rekwire.envs import DeepSea, LinearMDP, RiverSwim, Rotated

SCALES, RIDGES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1), (1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1)
TASKS = {
    "RiverSwim": (RiverSwim, {"episodes": 2000}, None),
    "FrozenLake-v1": (lambda: "FrozenLake-v1", {"episodes": 2000}, None),
    "Stochastic DeepSea, N = 10": (lambda: DeepSea(10, stochastic=True), {"episodes": 3000}, None),
    "Linear MDP": (LinearMDP, {"episodes": 200}, None),
    "RiverSwim rotated": (Rotated, {"episodes": 2000}, None),
    "MountainCar-v0": (
        lambda: "MountainCar-v0",
        {"steps": 10_000, "evaluate_every": 10_000},
        rk.features.RadialBasis(),
    ),
}


def losses(args, agents, task, length, seeds):
    """For each agent and seed, the total regret, or else the last evaluation's cost."""
    table = rk.compare(agents, task, seeds=seeds, n_jobs=args.jobs, **length)
    return {
        name: [-run.evaluations["return"].iloc[-1] if run.regret is None else run.regret.sum() for run in runs]
        for name, runs in table.results.items()
    }


def main():
    args = options(__doc__, parts=list(TASKS), seeds=10)
    header("Task", "`Rekwire()`", "LSVI-UCB", "β, ridge", "RLSVI", "σ, ridge")
    for name in args.only:
        make, length, features = TASKS[name]
        task, seeds, cells = make(), range(FIRST_SEED, FIRST_SEED + args.seeds), []
        grid = list(itertools.product(SCALES[2::2], RIDGES[1::2]) if features else itertools.product(SCALES, RIDGES))
        if args.quick:
            length, seeds, grid = dict.fromkeys(length, 2), seeds[:1], grid[:1]
        for kind in (rk.LsviUcb, rk.Rlsvi):
            sweep = {f"{scale:g}, {ridge:g}": kind(features, scale, ridge) for scale, ridge in grid}
            found = losses(args, sweep, task, length, 1 if args.quick else 3)
            best = min(found, key=lambda setting, found=found: np.mean(found[setting]))
            cells += [spread(losses(args, {best: sweep[best]}, task, length, seeds)[best], 1), best]
        row(name, spread(losses(args, {"ours": rk.Rekwire()}, task, length, seeds)["ours"], 1), *cells)


if __name__ == "__main__":
    main()
