"""How soon is a change noticed, and what does relearning cost? RiverSwim's actions swap in mid-run."""

from common import header, options, panels, row, save

import numpy as np

import rekwire as rk
from rekwire.envs import RiverSwim


def main():
    args = options(__doc__)
    episodes, seeds = (100, 2) if args.quick else (2000, 20)
    results = {"audit on": [], "audit off": []}
    header("Agent", "Runs that noticed", "Median delay", "Regret after", "λ after")
    for name, runs in results.items():
        for seed in range(seeds):
            rk.run(agent := rk.Rekwire(audit=name == "audit on"), RiverSwim(), episodes, seed=seed)
            runs.append(rk.run(agent, RiverSwim(mirrored=True), episodes, seed=seed))
        noticed = [[event.episode for event in run.events if event.kind == "refuted"] for run in runs]
        delays = [each[0] - episodes for each in noticed if each]
        costs = np.median([(run.regret.sum(), run.unknowns.sum()) for run in runs], axis=0)
        row(name, f"{len(delays)} of {seeds}", float(np.median(delays)) if delays else "-", *map(float, costs))
    figure, axes = panels(2)
    rk.plots.returns(results, axes[0]).set(title="After the change")
    rk.plots.unknowns(results, axes[1])
    save(figure, args, "change")


if __name__ == "__main__":
    main()
