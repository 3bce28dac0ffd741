"""How much regret does one untuned ``Rekwire()`` take on finite tasks, beside the baselines?"""

from common import FIRST_SEED, header, options, over_seeds, row, run_peer

import gymnasium as gym
import numpy as np

import rekwire as rk
from envs.four_rooms import FourRooms
from rekwire.envs import DeepSea, LinearMDP, RiverSwim, Rotated, SysAdmin


def scaled_river():
    river = RiverSwim().model
    states, actions = np.divmod(np.arange(12).repeat(np.diff(river.offsets)), 2)
    outcomes = states, actions, river.probabilities, river.successors, 1000 * river.rewards, river.terminal
    return rk.envs.FiniteMDP(rk.envs.Model((6, 2), np.column_stack(outcomes)), horizon=20)


TARGETS = {
    "RiverSwim": (RiverSwim, 2000, 22),
    "FrozenLake-v1": (lambda: "FrozenLake-v1", 2000, 45),
    "Stochastic DeepSea, N = 10": (lambda: DeepSea(10, stochastic=True), 3000, 28),
    "DeepSea, N = 50": (lambda: DeepSea(50), 500, 100),
    "Taxi-v4": (lambda: "Taxi-v4", 1000, 14_500),
    "Linear MDP": (LinearMDP, 200, 6),
    "RiverSwim rotated": (Rotated, 2000, 45),
}
# These have no target.
OTHERS = {
    "FrozenLake8x8-v1": (lambda: "FrozenLake8x8-v1", 2000),
    "Slippery CliffWalking": (lambda: rk.Task("CliffWalking-v1", horizon=100, env_kwargs={"is_slippery": True}), 1000),
    "Four rooms, slippery": (FourRooms, 2000),
    "Rainy Taxi": (lambda: rk.Task("Taxi-v4", env_kwargs={"is_rainy": True}), 1000),
    "SysAdmin, 4 machines": (SysAdmin, 1000),
    "RiverSwim, rewards × 1,000": (scaled_river, 2000),
    "FrozenLake rotated": (lambda: Rotated(gym.make("FrozenLake-v1")), 2000),
}
PEERS = {"RiverSwim": ("UCBVI", "PSRL", "OptQL"), "FrozenLake-v1": ("UCBVI", "PSRL", "OptQL")}
# rlberry's PSRL fails on rewards outside [0, 1], which noisy ones are.
PEERS |= {"Stochastic DeepSea, N = 10": ("UCBVI", "OptQL"), "Linear MDP": ("LSVIUCB", "PSRL")}


def trial(seed, make, task, episodes):
    return [rk.run(make(), task, episodes, seed=seed).regret.sum()]


def main():
    args = options(__doc__, peers=True, seeds=20)
    seeds, shrink = (1, 100) if args.quick else (args.seeds, 1)
    header(
        "Task",
        "Episodes",
        "Target",
        "Median",
        "Worst",
        "Policy / optimal",
        "R-MAX",
        "Delayed Q",
        "ε-greedy",
        "Best peer",
    )
    for name, (make, episodes, *target) in (TARGETS | OTHERS).items():
        task, episodes = make(), episodes // shrink
        task = task if isinstance(task, rk.Task) else rk.Task(task)
        (ours,) = over_seeds(args, trial, rk.Rekwire, task, episodes)
        rk.run(agent := rk.Rekwire(), task, episodes, seed=FIRST_SEED)
        values = "-" if args.quick else f"{task.policy_value(agent.act):.4g} / {task.optimal_value():.4g}"
        others = [
            float(np.median([trial(FIRST_SEED + seed, kind, task, episodes) for seed in range(min(seeds, 3))]))
            for kind in (rk.RMax, rk.DelayedQ, rk.QLearning)
        ]
        peers = {
            peer: np.median(
                [run_peer(args.peers, peer, task, episodes, seed, absorbing=True)["regret"] for seed in range(3)]
            )
            for peer in (PEERS.get(name, ()) if args.peers else ())
        }
        best = min(peers, key=peers.get, default=None)
        row(
            name,
            f"{episodes:,}",
            f"{target[0]:,}" if target else "-",
            float(np.median(ours)),
            float(ours.max()),
            values,
            *others,
            f"{peers[best]:,.0f} ({best})" if best else "-",
        )


if __name__ == "__main__":
    main()
