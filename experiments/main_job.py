"""The README's picture: the return, and λ at each stage, of the default agent on MountainCar-v0.

python experiments/main_job.py [--quick] [--out docs/mountain_car.png]
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import rekwire as rk

THRESHOLD = -110
PICTURE = Path(__file__).parent.parent / "docs" / "mountain_car.png"


def draw(returns, unknowns):
    """``unknowns`` is ``[episode, stage]``."""
    figure, episodes = Figure(figsize=(9, 3.2), layout="constrained"), np.arange(1, len(returns) + 1)
    left, right = figure.subplots(1, 2, sharex=True)
    left.axhline(THRESHOLD, color="0.6", linestyle="--", linewidth=1, label="Gymnasium's threshold")
    left.legend(frameon=False, loc="lower right")
    left.plot(episodes, returns, ".-", color="rebeccapurple")
    left.set(title="Return while learning", xlabel="episode", ylabel="return")
    episode, stage = np.nonzero(unknowns)
    right.bar(episodes, -returns, 0.8, color="0.9", label="known")  # Each step pays −1.
    right.bar(episode + 1, 1, 0.8, stage, color="rebeccapurple", label=f"λ ({len(stage):,} in all)")
    right.set(title="Where it says “I don't know”", xlabel="episode", ylabel="stage", xlim=(0, len(returns) + 1))
    right.legend(frameon=False, loc="upper center")
    for ax in (left, right):
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="three episodes, and no file unless --out is given")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    agent, task = rk.Rekwire(), rk.Task("MountainCar-v0")
    results = [rk.run(agent, task, episodes=1, seed=0, progress=False) for _ in range(3 if options.quick else 60)]
    returns, unknowns = np.array([each.returns[0] for each in results]), np.array([each.unknowns for each in results])
    print(f"mean return over the last 20 episodes {returns[-20:].mean():.1f}; {unknowns.sum():,} λ")
    figure = draw(returns, unknowns)
    if options.out or not options.quick:
        figure.savefig(options.out or PICTURE, dpi=130)


if __name__ == "__main__":
    main()
