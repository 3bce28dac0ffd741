"""Does swapping the regressor change the regressor, and nothing else?"""

from common import THRESHOLDS, Trainee, header, options, over_seeds, row, spread

from functools import partial

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor

import rekwire as rk
from regressors.gaussian_process import GaussianProcess
from regressors.neighbours import Neighbours
from regressors.ridge import BatchRidge, Ridge
from rekwire.features import RandomFourier
from rekwire.regressors import Ensemble, Estimator, Linear, Tally

FINITE = {"RiverSwim": 2000, "FrozenLake-v1": 2000, "LinearMDP": 200, "Rotated": 2000}


class Subclass(Linear):
    pass


def regret(seed, regressor, task, episodes):
    return [rk.run(rk.Rekwire(regressor), task, episodes, seed=seed).regret.sum()]


def compare_regrets(args, others):
    header("Task", "`Linear`", *others)
    for task, episodes in FINITE.items():
        built_in, *rest = (
            over_seeds(args, regret, regressor, task, 2 if args.quick else episodes)[0]
            for regressor in (Linear(), *others.values())
        )
        ratios = [f"{spread(each, 1)}: {np.median(each) / np.median(built_in):.2f}×" for each in rest]
        row(
            task,
            spread(built_in, 1),
            *("the same" if (a == built_in).all() else b for a, b in zip(rest, ratios, strict=True)),
        )


def batch(args):
    compare_regrets(args, {"An empty subclass": Subclass(), "`Tally`": Tally(Linear()), "`BatchRidge`": BatchRidge()})


def replay(args):
    compare_regrets(args, {"`Ridge`": Ridge()})


def seconds(seed, regressor, task, steps):
    trainee = Trainee(lambda: rk.Rekwire(regressor, RandomFourier()), partial(rk.Task, task), seed)
    trainee.train_to(steps)
    return [trainee.cpu]


def cpu(args):
    header("CPU s for 2,500 steps on random features", "`Linear`", "`BatchRidge`", "Ratio")
    for task in list(THRESHOLDS)[: 1 if args.quick else 3]:
        built_in, own = (
            over_seeds(args, seconds, each, task, 1 if args.quick else 2500)[0] for each in (Linear(), BatchRidge())
        )
        row(task, spread(built_in, 1), spread(own, 1), f"{np.median(own) / np.median(built_in):.2f}×")


def reach(seed, regressor, task, quick):
    trainee = Trainee(lambda: rk.Rekwire(regressor), partial(rk.Task, task), seed, quick)
    return trainee.reach(THRESHOLDS[task], 1 if quick else 20_000)


def control(args):
    header("Regressor", "Task", "Steps to the threshold", "CPU s", "Seeds there by 20,000")
    both, car = ("MountainCar-v0", "CartPole-v1"), ("MountainCar-v0",)
    cases = [
        (Estimator(GaussianProcessRegressor()), both),
        (Ensemble(), both),
        (GaussianProcess(), car),
        (Neighbours(), car),
    ]
    for regressor, tasks in cases:
        for task in tasks[: 1 if args.quick else 2]:
            steps, spent = over_seeds(args, reach, regressor, task, args.quick)
            row(
                f"`{type(regressor).__name__}`",
                task,
                spread(steps),
                spread(spent, 1),
                f"{np.isfinite(steps).sum()} of {len(steps)}",
            )


def main():
    parts = {part.__name__: part for part in (batch, replay, cpu, control)}
    args = options(__doc__, parts=list(parts), seeds=10)
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
