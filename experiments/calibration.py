"""Can λ be believed under function approximation, and does it fall?"""

from common import THRESHOLDS, Trainee, header, options, over_seeds, panels, row, save, spread

from functools import partial

import numpy as np

import rekwire as rk
from rekwire.features import Fourier, RadialBasis, RandomFourier, Tiles
from rekwire.regressors import Kernel, Linear, Tabular

CART = {"low": [-2.4, -3, -0.21, -3.5], "high": [2.4, 3, 0.21, 3.5]}  # CartPole does not bound its velocities.


def feature_map(kind, task):
    return kind(**CART) if task == "CartPole-v1" and kind is not RandomFourier else kind()


def wrong_when_fresh(agent, task, seed, steps):
    """The share of steps, on new episodes of ``act``, whose answer is known and further than ε from its label."""
    epsilons, wrong, taken = agent.ledger.epsilons, 0, 0
    floors, caps = task.facts.floors(), task.facts.caps()
    while taken < steps:
        observation, _ = task.env.reset(seed=seed + taken)
        for stage in range(task.horizon):
            action = agent.act(observation, stage)
            answer = agent.predictions(observation, stage)[action]
            observation, reward, terminated, truncated, _ = task.env.step(action)
            onward = 0 if terminated or truncated else agent.q_values(observation, stage + 1).max()
            label = np.clip(reward + onward, floors[stage], caps[stage])
            wrong, taken = wrong + (answer is not None and abs(answer - label) > epsilons[stage]), taken + 1
            if terminated or truncated:
                break
    return wrong / taken


def trial(seed, regressor, features, task, steps, scored):
    """λ in the last quarter, and wrong answers in training and afterwards, as percentages; and the score of ``act``."""
    trainee = Trainee(lambda: rk.Rekwire(regressor, features), partial(rk.Task, task), seed, steps < 100)
    trainee.train_to(steps * 3 // 4)
    trainee.train_to(steps + trainee.task.horizon * (steps < 100))
    last, taken = trainee.results[-1], sum(result.steps for result in trainee.results)
    wrong = sum(result.wrong.sum() for result in trainee.results) / taken
    fresh = wrong_when_fresh(trainee.agent, trainee.judge, seed, min(steps, 500))
    shares = 100 * np.array([last.unknowns.sum() / max(last.steps, 1), wrong, fresh])
    return *shares, trainee.score_at(steps) if scored else np.nan


def maps(args):
    header("Task", "Features", "λ in the last quarter, %", "Wrong, %", "Wrong when fresh, %", "Return of `act`")
    for task in list(THRESHOLDS)[: 1 if args.quick else 3]:
        for kind in (Tiles, Fourier, RadialBasis, RandomFourier):
            *shares, score = over_seeds(
                args, trial, Linear(), feature_map(kind, task), task, 4 if args.quick else 15_000, True
            )
            row(task, f"`{kind.__name__}`", *(spread(each, 1) for each in shares), spread(score, 1, min))


def strict(args):
    header("Task", "Regressor", "ε", "λ in the last quarter, %", "Wrong, %", "Wrong when fresh, %")
    for task in list(THRESHOLDS)[: 1 if args.quick else 3]:
        for regressor, features in (
            (Kernel(), None),
            (Kernel(epsilon=1), None),
            (Linear(1), feature_map(RadialBasis, task)),
        ):
            shares = over_seeds(args, trial, regressor, features, task, 4 if args.quick else 5000, False)[:3]
            row(
                task,
                f"`{type(regressor).__name__}`",
                regressor.epsilon or "default",
                *(spread(each, 1) for each in shares),
            )


def sweeps(args):
    figure, axes = panels(2)
    epsilons, sizes = ([1], [8]) if args.quick else ([0.3, 1, 3, 10, 30], [8, 16, 32, 64, 128, 256])
    curves = {
        (0, "Linear"): [(Linear(epsilon), RandomFourier()) for epsilon in epsilons],
        (0, "Kernel"): [(Kernel(epsilon=epsilon), None) for epsilon in epsilons],
        (1, "Linear"): [(Linear(1.5), RandomFourier(size // 2)) for size in sizes],
        (1, "Kernel"): [(Kernel(epsilon=1.5, max_places=size), None) for size in sizes],
    }
    for (panel, name), cases in curves.items():
        steps = 4 if args.quick else 4000
        medians = [
            np.median(over_seeds(args, trial, *case, "MountainCar-v0", steps, False)[:2], axis=1) for case in cases
        ]
        unknown, wrong = np.transpose(medians)
        (line,) = axes[panel].semilogx((epsilons, sizes)[panel], unknown, "o-", label=f"{name}: λ in the last quarter")
        axes[panel].semilogx(
            (epsilons, sizes)[panel], wrong, "x--", color=line.get_color(), label=f"{name}: known and wrong"
        )
    for ax, label in zip(axes, ("ε", "features or inducing points, at ε = 1.5"), strict=True):
        ax.axhline(5, color="0.6", linewidth=1, label="δ")
        ax.set(xlabel=label, ylabel="% of steps on MountainCar", yscale="symlog", ylim=(0, 120))
    axes[0].legend(frameon=False, fontsize="small")
    save(figure, args, "calibration")


def foretold(seed, regressor, task, episodes):
    total = rk.run(rk.Rekwire(regressor, optimism="cap"), task, episodes, seed=seed).unknowns.sum()
    early = rk.run(
        rk.Rekwire(regressor, optimism="cap"), task, episodes, seed=seed, budget=total / 4, stop_at_budget=True
    )
    return [(early.unknowns.sum() + early.remaining) / total]


def remaining(args):
    header("Task", "Regressor", "Spent plus remaining at a quarter, over the total", "Least", "Most")
    for task in ("RiverSwim", "FrozenLake-v1", "StochasticDeepSea", "SysAdmin"):
        for regressor, episodes in ((Tabular(), 1_000_000), (Tabular(m=20), 100_000)):
            (ratios,) = over_seeds(args, foretold, regressor, task, 3 if args.quick else episodes)
            row(task, f"`{regressor}`", *map(float, (np.median(ratios), ratios.min(), ratios.max())))


def main():
    parts = {part.__name__: part for part in (maps, strict, sweeps, remaining)}
    args = options(__doc__, parts=list(parts), seeds=10)
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
