"""How fast are large tables, plug-ins and kernels, beside version 0.1?

Each side of each row runs in a process of its own, after a small run that compiles. Version 0.1 comes from git.
"""

from common import FIRST_SEED, ROOT, THRESHOLDS, Trainee, header, options, random_table, row

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial

import numpy as np
from scipy.linalg import cholesky
from sklearn.gaussian_process.kernels import RBF

import rekwire as rk
from regressors.counting import Counting
from rekwire.regressors import Kernel

RELEASE = "defbbcd"


def timed(work):
    started = time.perf_counter()
    outcome = work()
    return time.perf_counter() - started, outcome


def large_table(quick, seeds, episodes):
    """The median microseconds a step, and the median and the worst regret."""
    task = rk.Task(random_table(50 if quick else 10_000))
    rk.run(rk.Rekwire(), task, 50)
    runs = [timed(partial(rk.run, rk.Rekwire(), task, 9 if quick else episodes, seed=seed)) for seed in seeds]
    regrets = [result.regret.sum() for _, result in runs]
    return np.median([1e6 * seconds / result.steps for seconds, result in runs]), np.median(regrets), max(regrets)


def rmax(quick, seeds, gamma):
    """The median seconds and regret for 5 episodes a state, on 100 states and on 1,000."""
    rk.run(rk.RMax(5, gamma), random_table(20), 100)
    found = []
    for states in (5, 10) if quick else (100, 1000):
        task = rk.Task(random_table(states))
        runs = [timed(partial(rk.run, rk.RMax(5, gamma), task, 5 * states, seed=seed)) for seed in seeds]
        found += [np.median([seconds for seconds, _ in runs]), np.median([result.regret.sum() for _, result in runs])]
    return found


def plug_in(quick, seeds):
    """Seconds and megabytes. Version 0.1 knew no masks, so neither side has them."""
    rk.run(rk.Rekwire(Counting()), "FrozenLake-v1", 200)
    task = rk.Task("Taxi-v4", horizon=3 if quick else None, **{"masks": False} if hasattr(rk, "fit") else {})
    seconds, _ = timed(lambda: rk.run(rk.Rekwire(Counting()), task, 20, seed=seeds[0]))
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def kernel_alone(quick, seeds):
    """The seconds to fill 5,000 places, for an estimate after that, and for one Cholesky factorization of that size."""

    def fill(points):
        regressor = Kernel(RBF(0.05), 0.1, noise=0.03, norm_bound=1.0)
        for x in points:
            if regressor.predict(x) is None:
                regressor.update(x, 0.0)
        return regressor

    points = np.random.default_rng(seeds[0]).random((30 if quick else 5000, 4))
    fill(points[:20])
    gram = RBF(0.3)(points) + np.eye(len(points))
    filling, regressor = timed(lambda: fill(points))
    estimating = timed(lambda: regressor.estimate(points[0]))[0]
    return filling, estimating, timed(lambda: cholesky(gram, check_finite=False))[0]


def control(quick, seeds, name):
    """The median steps and CPU seconds to the threshold."""
    trainees = (Trainee(rk.Rekwire, partial(rk.Task, name), seed, quick) for seed in seeds)
    return np.median([each.reach(THRESHOLDS[name], 1 if quick else 20_000) for each in trainees], axis=0)


def lander(quick, seeds):
    """Over three seeds: the seconds in all and in each part, the fits' operations, and the rate of a large product."""
    from gymnasium.envs.box2d import LunarLander

    from rekwire.agents.rekwire import Relabelling
    from rekwire.regressors.inducing.pooled import Moments

    spent = Counter()

    def clock(owner, name, operations=lambda *_: 0):
        method = getattr(owner, name)

        def clocked(*arguments):
            seconds, outcome = timed(lambda: method(*arguments))
            spent.update({name: seconds, "operations": operations(*arguments)})
            return outcome

        setattr(owner, name, clocked)

    rk.run(rk.Rekwire(), "LunarLander-v3", steps=1 if quick else 2000)
    clock(LunarLander, "step")
    clock(Relabelling, "replan")
    clock(Moments, "add", lambda own, states, origins, *_: (len(states) + 3 * len(origins)) * len(own.basis) ** 2)
    clock(Moments, "solve", lambda own, *_: (29 * len(own.grams) + 7) / 3 * len(own.basis) ** 3)
    for seed in seeds[:3]:
        spent["all"] += timed(partial(rk.run, rk.Rekwire(), "LunarLander-v3", steps=1 if quick else 25_000, seed=seed))[
            0
        ]
    square = np.ones((2000, 2000), np.float32)
    return spent | Counter(rate=2 * 2000**3 / min(timed(lambda: square @ square)[0] for _ in range(3)))


def apart(args, case, *settings, source=ROOT, threads=1):
    """What a case gives in a process of its own, with the package from ``source``."""
    seeds = list(range(FIRST_SEED, FIRST_SEED + (1 if args.quick else args.seeds)))
    call = f"speed_at_scale.{case.__name__}(*{(args.quick, seeds, *settings)})"
    script = f"import json, speed_at_scale; print(json.dumps({call}, default=list))"
    env = {
        "PYTHONPATH": os.pathsep.join([str(source), str(ROOT / "experiments")]),
        "OPENBLAS_NUM_THREADS": str(threads),
    }
    return json.loads(subprocess.check_output([sys.executable, "-P", "-c", script], env=os.environ | env))


def report_tables(args, both):
    for episodes in (5000, 20_000):
        now, then = both(large_table, episodes)
        shown = (
            f"{micros:.3g} µs a step; regret {median:,.0f} ({worst:,.0f})" for micros, median, worst in (now, then)
        )
        row(f"10,000 states, {episodes:,} episodes", *shown, f"{then[0] / now[0]:.1f}× as fast", "10×, no more regret")


def report_rmax(args, both):
    for name, gamma in (("Strict tabular", None), ("Discounted R-MAX", 0.9)):
        sides = both(rmax, gamma)
        shown = (f"{small:.3f} s, {large:.2f} s; regret {regret:,.0f}" for small, _, large, regret in sides)
        row(f"{name}, 100 and 1,000 states", *shown, f"grows {sides[0][2] / sides[0][0]:.0f}×", "20×")


def report_plug_in(args, both):
    now, then = both(plug_in)
    shown = (f"{seconds:.1f} s, {size:,.0f} MB" for seconds, size in (now, then))
    row("A plain plug-in, Taxi-v4", *shown, f"{then[0] / now[0]:.1f}× as fast", "10×, 400 MB")


def report_kernel_alone(args, both):
    (now, after, factoring), (then, then_after, _) = both(kernel_alone)
    for name, ours, theirs in (("", now, then), (", and then one estimate", now + after, then + then_after)):
        ratio = f"{ours / factoring:.1f}× one Cholesky"
        row(f"`Kernel` alone, filling 5,000 places{name}", f"{ours:.1f} s", f"{theirs:.1f} s", ratio, "5×")


def report_control(args, both):
    for name in THRESHOLDS:
        now, then = both(control, name)
        shown = (f"{cpu:.2f} s for {steps:,.0f} steps" for steps, cpu in (now, then))
        row(f"The default kernel, {name}", *shown, f"{now[1] / then[1]:.2f} of the CPU", "0.5")


def report_lander(args, both):
    one, two = (Counter(apart(args, lander, threads=threads)) for threads in (1, 2))
    row(
        "LunarLander, two threads; one",
        f"{two['all']:.1f} s; {one['all']:.1f} s",
        "",
        f"{one['all'] / two['all']:.2f}×",
        "1.4×",
    )
    products = one["add"] + one["solve"]
    parts = {"solving": one["solve"], "adding transitions": one["add"], "the rest of a pass": one["replan"] - products}
    parts |= {"the env": one["step"], "the rest of a step": one["all"] - one["replan"] - one["step"]}
    print("On one thread:", ", ".join(f"{name} {seconds / one['all']:.0%}" for name, seconds in parts.items()))
    shares = (one["operations"] / (seconds or np.inf) / one["rate"] for seconds in (products, one["all"]))
    print("Of {:.0f} GFLOP/s, the fits reach {:.0%}, and the whole run {:.0%}".format(one["rate"] / 1e9, *shares))


def main():
    parts = {name.removeprefix("report_"): part for name, part in globals().items() if name.startswith("report_")}
    args = options(__doc__, parts=list(parts), seeds=10)
    with tempfile.TemporaryDirectory() as release:
        if not args.quick:
            archive = subprocess.check_output(["git", "archive", RELEASE, "rekwire"], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)

        def both(*case):
            now = apart(args, *case)
            return now, now if args.quick else apart(args, *case, source=release)

        header("Work", "Now", "Version 0.1", "Measured", "Target")
        for name in args.only:
            parts[name](args, both)


if __name__ == "__main__":
    main()
