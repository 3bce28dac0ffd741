"""How do regressors compare on one task? Only the regressor changes."""

from common import options, panels, save

import rekwire as rk
from regressors.counting import Counting
from rekwire.regressors import Kernel, Linear, Tabular


def main():
    args = options(__doc__)
    regressors = {"Tabular": Tabular(), "Linear": Linear(), "Kernel": Kernel(), "Counting (plug-in)": Counting(10)}
    agents = {name: rk.Rekwire(regressor) for name, regressor in regressors.items()}
    table = rk.compare(agents, "RiverSwim", episodes=5 if args.quick else 500, seeds=2 if args.quick else 8)
    print(table)
    figure, axes = panels(2)
    rk.plots.regret(table, axes[0])
    rk.plots.stage_unknowns(table, axes[1])
    save(figure, args, "swap_regressors")


if __name__ == "__main__":
    main()
