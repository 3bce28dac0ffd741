"""A paper's figure: three regressors and two baselines on two tasks. If it is killed, the same command carries on."""

from common import options, save

import matplotlib.pyplot as plt

import rekwire as rk
from regressors.ridge import BatchRidge
from rekwire.features import Observation, RadialBasis
from rekwire.regressors import Kernel, Linear

args = options(__doc__, seeds=10)
agents = {
    "Your regressor": rk.Rekwire(BatchRidge()),
    "Linear": rk.Rekwire(Linear()),
    "Kernel": rk.Rekwire(Kernel(), features=Observation(bias=False)),
    "LSVI-UCB": rk.LsviUcb(),
    "RLSVI": rk.Rlsvi(),
}
tasks = {"RiverSwim": "RiverSwim", "MountainCar": rk.Task("MountainCar-v0", features=RadialBasis())}
steps, seeds = (10, 1) if args.quick else (5000, args.seeds)

tables = rk.compare(
    agents, tasks, steps=steps, seeds=seeds, evaluate_every=steps // 5, n_jobs=args.jobs, logdir=args.out / "runs"
)
print(tables)

figure, (top, bottom) = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
rk.plots.evaluations(tables, top)
rk.plots.stage_unknowns(tables, bottom)
save(figure, args, "paper_figure")
