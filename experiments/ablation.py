"""What does each part of the default buy? Regret with one part taken out at a time."""

from common import header, options, row

import numpy as np

import rekwire as rk
from rekwire._core.learner import Learner
from rekwire.envs import DeepSea, RiverSwim, Rotated


class PlainTies(rk.Rekwire):
    """Without the toll on known steps, which sends ties to the nearest unknown."""

    def build(self, task, ledger):
        learner = super().build(task, ledger)
        learner.core.plan.toll = learner.core.plan.lure = 0.0
        return learner


class Postponed(Learner):
    """Holds each episode's steps back until the next one begins."""

    def __init__(self, learner):
        self.learner, self.choose, self.waiting = learner, learner.choose, []

    def begin(self, seed):
        for step in self.waiting:
            self.learner.learn(*step)
        self.waiting = []
        self.learner.begin(seed)

    def restrict(self, state, mask):
        return self.learner.restrict(state, mask)

    def learn(self, *step):
        self.waiting.append(step)
        return False


class BetweenEpisodes(rk.Rekwire):
    def build(self, task, ledger):
        return Postponed(super().build(task, ledger))


VARIANTS = {
    "Default": rk.Rekwire,
    "Separate stages": lambda: rk.Rekwire(share_stages=False),
    "The cap for every λ": lambda: rk.Rekwire(optimism="cap"),
    "Plain ties": PlainTies,
    "Learning between episodes": BetweenEpisodes,
}


def main():
    args = options(__doc__)
    tasks = {
        "RiverSwim": (RiverSwim(), 2000),
        "FrozenLake-v1": ("FrozenLake-v1", 2000),
        "DeepSea, N = 30": (DeepSea(30), 300),
        "Taxi-v4": ("Taxi-v4", 300),
        "RiverSwim rotated": (Rotated(), 2000),
    }
    header("Task", *VARIANTS)
    for name, (task, episodes) in tasks.items():
        task = rk.Task(task)
        seeds = range(50_000, 50_001 if args.quick else 50_005)
        episodes = 2 if args.quick else episodes
        regrets = [
            [rk.run(make(), task, episodes, seed=seed).regret.sum() for seed in seeds] for make in VARIANTS.values()
        ]
        row(name, *map(float, np.median(regrets, axis=1)))


if __name__ == "__main__":
    main()
