"""What does knowing the structure save? Factored against flat R-MAX, as a ring of machines grows."""

from common import header, options, panels, row, save

import rekwire as rk
from rekwire.regressors import FactoredModel

M, GAMMA = 20, 0.9


def main():
    args = options(__doc__)
    sizes, episodes = ([2, 3], 20) if args.quick else (range(3, 8), 5000)
    unknowns, regrets = {"flat": [], "factored": []}, {"flat": [], "factored": []}
    header("Machines", "Flat λ", "Factored λ", "Flat regret", "Factored regret")
    for machines in sizes:
        ring = rk.envs.SysAdmin(machines)
        model = FactoredModel(ring.sizes, machines + 1, ring.parents, ring.reward, M, shared_actions=True)
        table = rk.compare({"flat": rk.RMax(M, GAMMA), "factored": rk.KwikRMax(model, GAMMA)}, ring, episodes, seeds=3)
        for name, statistics in table.statistics().items():
            unknowns[name].append(statistics["unknowns"].iqm)
            regrets[name].append(statistics["regret"].iqm)
        row(machines, *(series[-1] for measure in (unknowns, regrets) for series in measure.values()))
    figure, axes = panels(2)
    for ax, label, measure in zip(axes, ("λ", f"regret in {episodes:,} episodes"), (unknowns, regrets), strict=True):
        for name, series in measure.items():
            ax.semilogy(sizes, series, "o-", label=f"{name} R-MAX")
        ax.set(xlabel="machines", ylabel=label, xticks=sizes)
    axes[0].legend(frameon=False)
    save(figure, args, "factored")


if __name__ == "__main__":
    main()
