"""How close does each stage's λ come to Theorem 1? The budgets are the theory's own, with nothing scaled."""

from common import options, panels, save

import rekwire as rk
from rekwire.envs import CombinationLock, LinearMDP, RiverSwim
from rekwire.regressors import Linear, Tabular


def main():
    args = options(__doc__)
    cases = {
        "Lock, H = 30, Tabular": (Tabular(), CombinationLock(30), 2000),
        "RiverSwim, Tabular": (Tabular(), RiverSwim(), 1_000_000),
        "Linear MDP, Linear": (Linear(), LinearMDP(), 1_000_000),
    }
    figure, axes = panels(3)
    for ax, (name, (regressor, task, episodes)) in zip(axes, cases.items(), strict=True):
        result = rk.run(rk.ClassicRekwire(regressor), task, 50 if args.quick else episodes)
        shares, late = result.unknowns / result.budgets, result.episode_unknowns[-result.episodes // 10 :].mean()
        print(f"{name}: at most {shares.max():.3f} of a stage's bound; {late:.2g} λ an episode in the last tenth")
        rk.plots.stage_unknowns({"λ taken": result}, ax, budgets=True).set(title=name)
    save(figure, args, "theorem_1")


if __name__ == "__main__":
    main()
