"""The agents and tasks behind the stored files. This must run on version 0.1 as well as on the current one."""

import zipfile
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.linear_model import BayesianRidge
from sklearn.preprocessing import KBinsDiscretizer, StandardScaler

import rekwire as rk
from rekwire.envs import CombinationLock, DeepSea, RiverSwim, Rotated
from rekwire.envs.task import as_task
from rekwire.features import Fourier, Grid, Observation, Tiles
from rekwire.features.base import StateFeatures
from rekwire.regressors import Estimator, FlatModel, Kernel, Linear, Memorization, Tabular, Tally

SPACES = {
    "finite": gym.spaces.Discrete(5),
    "large": gym.spaces.MultiDiscrete([5, 10_000, 10_000]),
    "continuous": gym.spaces.Box(0.0, 5.0, (1,), np.float64),
}


class Lock(gym.Env):
    """Four right actions in a row pay 1, and a wrong one ends the episode. No constant policy earns anything."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, kind="finite", jitter=0.0, slip=0.0, late_pay=False, noise=0.0):
        self.kind, self.jitter, self.slip, self.late_pay, self.noise = kind, jitter, slip, late_pay, noise
        self.observation_space = SPACES[kind]

    def observe(self):
        if self.kind == "continuous":
            return np.array([self.position + 0.5 + self.jitter * self.np_random.uniform(-1, 1)])
        return self.position if self.kind == "finite" else np.array([self.position, 7, 11 * self.position])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.stage = 0
        return self.observe(), {}

    def step(self, action):
        right, self.stage = action == (1, 0, 1, 1)[self.position], self.stage + 1
        self.position += int(right and self.np_random.random() >= self.slip)
        reward = float(self.position == 4) + self.noise * self.np_random.normal()
        if self.late_pay:
            return self.observe(), reward + (not right and self.stage > 3) / 4, self.position == 4, False, {}
        return self.observe(), reward, not right or self.position == 4, False, {}


def lock(kind="finite", features=None, deterministic=True, reward_noise=0.0, **settings):
    facts = {"horizon": 6, "reward_range": (0, 1), "value_range": (0, 1), "reward_noise": reward_noise}
    facts |= {"value_range": (0, 2)} if settings.get("late_pay") else {"stationary": True}
    return rk.Task(Lock(kind, **settings), deterministic=deterministic, features=features, **facts)


def blurred(**settings):
    return lock("continuous", deterministic=False, jitter=0.2, **settings)


def car():
    return rk.Task("MountainCar-v0", horizon=30)


def position(observation):
    return int(np.ravel(observation)[0])


def one_hot(observation, action):
    return np.eye(10)[2 * position(observation) + action]


def waves(observation, action):
    return np.cos(np.arange(10) * np.pi * (2 * position(observation) + action + 0.5) / 10)


class Whole(StateFeatures):
    """It gives integers, whose bytes are not those of floats."""

    def encode(self, state):
        return None, np.eye(5, dtype=np.int32)[position(self.space.vector(state))]


class Joint(rk.features.FeatureMap):
    dimension = 10

    def sparse(self, state):
        return 2 * position(self.space.vector(state)) + np.arange(2)[:, None], np.ones((2, 1))


class FirstLabels:
    def __init__(self, m=1):
        self.m, self.labels = m, {}

    def predict(self, x):
        labels = self.labels.get(x.tobytes(), [])
        return sum(labels[: self.m]) / self.m if len(labels) >= self.m else None

    def update(self, x, y):
        self.labels.setdefault(x.tobytes(), []).append(y)

    def __repr__(self):
        return f"{type(self).__name__}({self.m})"


class Stateful(FirstLabels):
    def state_dict(self):
        return {"labels": self.labels}

    def load_state_dict(self, state):
        self.labels = state["labels"]


class OwnKernel(RBF):
    pass


def bins(strategy="uniform"):
    return KBinsDiscretizer(5, strategy=strategy)


def scaled_waves():
    """What it gives depends on the points that it is fitted on, and sharply."""
    from sklearn.kernel_approximation import RBFSampler
    from sklearn.pipeline import make_pipeline

    return make_pipeline(StandardScaler(), RBFSampler(gamma=3000.0, n_components=8))


def network():
    import torch

    module = torch.nn.Sequential(torch.nn.Linear(1, 5), torch.nn.Sigmoid())
    with torch.no_grad():
        module[0].weight[:], module[0].bias[:] = 8.0, -8.0 * torch.arange(5) + 4
    return module


def sound(kernel=None):
    return Kernel(kernel or RBF(0.3), 0.2, noise=0.0, norm_bound=3.0)


class Case(NamedTuple):
    agent: Callable
    task: Callable
    episodes: int
    yours: tuple[str, ...] = ()  # what ``load`` must be handed

    def handed_back(self):
        agent = self.agent()
        own = {"regressor": getattr(agent, "regressor", None), "features": agent.features}
        if own["features"] is None:
            own["features"] = as_task(self.task()).features
        return {name: own[name] for name in self.yours}


R, F = ("regressor",), ("features",)
Rekwire, Classic = rk.Rekwire, rk.ClassicRekwire
CASES = {
    "untrained": Case(lambda: Rekwire(Linear(0.3, slack=0.1), Tiles(3, 2), optimism="cap"), blurred, 0),
    "table": Case(Rekwire, lambda: RiverSwim(4, 8), 300),
    "table_stepped": Case(Rekwire, lock, 30),
    "table_large": Case(Rekwire, lambda: lock("large"), 30),
    "table_grid": Case(lambda: Rekwire(Tabular(), Grid(5)), blurred, 60),
    "table_tasks_grid": Case(lambda: Rekwire(Tabular()), lambda: blurred(features=Grid(5)), 60),
    "table_merged": Case(lambda: Rekwire(Tabular(), Grid(5)), lock, 60),
    "table_transformer": Case(lambda: Rekwire(Tabular(), bins()), blurred, 60, F),
    "table_unfitted": Case(lambda: Rekwire(Tabular(), StandardScaler()), lambda: lock("large"), 60, F),
    "table_own_map": Case(lambda: Rekwire(Tabular(), Whole()), blurred, 60, F),
    "table_function": Case(lambda: Rekwire(Tabular(), one_hot), blurred, 60, F),
    "table_strict": Case(lambda: Rekwire(Tabular(m=3), optimism="cap"), lambda: RiverSwim(4, 8), 40),
    "table_stages": Case(lambda: Rekwire(share_stages=False), lambda: DeepSea(4), 40),
    "table_accuracy": Case(lambda: Rekwire.from_accuracy(DeepSea(4), 0.5), lambda: DeepSea(4), 40),
    "table_ignored": Case(lambda: Rekwire(Tabular(label_range=(0, 0.1), cells=2)), lambda: DeepSea(4), 40),
    "table_random": Case(Rekwire, lambda: lock(slip=0.2), 60),
    "table_noisy": Case(Rekwire, lambda: lock(reward_noise=0.01, noise=0.2), 100),
    "table_staged": Case(Rekwire, lambda: lock(deterministic=False, late_pay=True, slip=0.3), 3000),
    "table_coarse": Case(lambda: Rekwire(Tabular(), Grid(2)), lambda: lock(late_pay=True), 3000),
    "linear_finite": Case(Rekwire, lambda: Rotated(RiverSwim(4, 8)), 300),
    "linear_one_hot": Case(lambda: Rekwire(Linear(), share_stages=False), lambda: CombinationLock(4), 40),
    "linear_dense": Case(lambda: Rekwire(features=Fourier(5)), blurred, 60),
    "linear_sparse": Case(lambda: Rekwire(features=Tiles(5, 2)), blurred, 60),
    "linear_bounded": Case(lambda: Rekwire(Linear(norm_bound=5.0), Grid(5)), lambda: lock("continuous"), 30),
    "linear_refuted": Case(lambda: Rekwire(features=Observation()), lock, 30),
    "linear_function": Case(lambda: Rekwire(features=waves), lock, 30, F),
    "linear_tasks_function": Case(Rekwire, lambda: lock("continuous", one_hot), 30, F),
    "linear_own_map": Case(lambda: Rekwire(features=Joint()), lambda: lock("large"), 30, F),
    "linear_tasks_map": Case(Rekwire, lambda: lock(features=Whole()), 30, F),
    "linear_unfitted": Case(lambda: Rekwire(features=scaled_waves()), lock, 30, F),
    "linear_module": Case(lambda: Rekwire(features=network()), lock, 30, F),
    "kernel_blurred": Case(lambda: Rekwire(Kernel(max_places=40)), blurred, 150),
    "kernel_control": Case(Rekwire, car, 3),
    "kernel_finite": Case(lambda: Rekwire(Kernel()), lock, 150),
    "kernel_features": Case(lambda: Rekwire(Kernel(max_places=20), Fourier(3), share_stages=False), blurred, 150),
    "kernel_function": Case(lambda: Rekwire(Kernel(), one_hot), lock, 150, F),
    "sound_finite": Case(lambda: Rekwire(sound()), lock, 40),
    "sound_continuous": Case(lambda: Rekwire(sound(2.0 * Matern(0.3))), lambda: lock("continuous"), 40),
    "sound_features": Case(lambda: Rekwire(sound(), waves), lock, 40, F),
    "sound_own_kernel": Case(lambda: Rekwire(sound(OwnKernel(0.3))), lambda: lock("large"), 40, R),
    "sound_refuted": Case(lambda: Rekwire(Kernel(RBF(0.3), 0.2, noise=0.0, norm_bound=0.5)), lock, 40),
    "replayed": Case(lambda: Rekwire(FirstLabels(4)), lambda: RiverSwim(4, 8), 60, R),
    "replayed_continuous": Case(lambda: Rekwire(FirstLabels(2), Grid(5)), blurred, 60, R),
    "replayed_refuted": Case(lambda: Rekwire(FirstLabels(), Grid(2)), lock, 30, R),
    "state_dict": Case(lambda: Rekwire(Stateful(2), share_stages=False), lock, 40, R),
    "memorization": Case(lambda: Rekwire(Memorization()), lock, 30, R),
    "estimator": Case(lambda: Rekwire(Estimator(BayesianRidge(), 0.3, refit=0.5)), lambda: DeepSea(2), 12, R),
    "tally_table": Case(lambda: Rekwire(Tally(Tabular(m=2))), lock, 40, R),
    "tally_grid": Case(lambda: Rekwire(Tally(Tabular(m=2)), Grid(5)), blurred, 60, R),
    "tally_linear": Case(lambda: Rekwire(Tally(Linear(0.1, noise=0.0))), lock, 30, R),
    "classic_table": Case(Classic, lambda: DeepSea(4), 60),
    "classic_grid": Case(lambda: Classic(Tabular(m=2), Grid(5)), blurred, 80),
    "classic_refuted": Case(Classic, lambda: lock(slip=0.3), 60),
    "classic_one_hot": Case(lambda: Classic(Linear()), lambda: CombinationLock(4), 60),
    "classic_linear": Case(Classic, lambda: Rotated(CombinationLock(3)), 60),
    "classic_noisy": Case(lambda: Classic(Linear(0.3, norm_bound=2.0), waves), lambda: lock(reward_noise=0.1), 200, F),
    "classic_fourier": Case(lambda: Classic(Linear(), Fourier(4)), lambda: lock("continuous"), 60),
    "classic_kernel": Case(lambda: Classic(sound()), lambda: lock("continuous"), 60),
    "classic_plugin": Case(lambda: Classic(FirstLabels(2), one_hot), blurred, 80, R + F),
    "classic_tally": Case(lambda: Classic(Tally(Tabular(m=2)), Grid(5)), blurred, 80, R),
    "rmax_stages": Case(lambda: rk.RMax(5), lambda: RiverSwim(4, 8), 40),
    "rmax_discounted": Case(lambda: rk.RMax(5, 0.9, upper=np.full((4, 2), 9.0)), lambda: RiverSwim(4, 8), 4),
    "rmax_grid": Case(lambda: rk.RMax(2, 0.9, features=Grid(5)), blurred, 30),
    "delayed": Case(lambda: rk.DelayedQ(2), lambda: DeepSea(4), 30),
    "e3": Case(lambda: rk.E3(4), lambda: RiverSwim(4, 8), 4),
    "q_learning": Case(lambda: rk.QLearning(gamma=0.9, initial=1.0), lambda: RiverSwim(4, 8), 60),
    "kwik_rmax": Case(lambda: rk.KwikRMax(FlatModel(4, 2, m=5)), lambda: RiverSwim(4, 8), 4, R),
}
LOGS = {
    "linear": CASES["linear_finite"]._replace(episodes=20),
    "control": CASES["kernel_control"],
    "stepped": CASES["table_random"],
    "ignored": CASES["table_ignored"],
    "unfitted": CASES["linear_unfitted"],
    "default_order": Case(lambda: Rekwire(features=Fourier(3)), blurred, 10),
}
MORE = 20  # episodes after a load


def greedy_return(agent, task):
    """The policy's value: exact where there is a model, and otherwise over seeded episodes."""
    task = as_task(task)
    if task.model:
        return task.policy_value(agent.act)
    total = 0.0
    for seed in range(10):
        observation, _ = task.env.reset(seed=seed)
        for stage in range(task.horizon):
            observation, reward, terminated, truncated, _ = task.env.step(agent.act(observation, stage))
            total += reward
            if terminated or truncated:
                break
    return total / 10


def first_answers(agent, task):
    return agent.predictions(as_task(task).env.reset(seed=0)[0])


def counts(agent):
    ledger = agent.ledger
    events = [[event.episode, event.kind, event.message] for event in ledger.events]
    return [agent.unknowns.tolist(), ledger.episode, ledger.steps, ledger.trail, events]


def compress(path):
    """The checksum is of the members, so it still holds."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
