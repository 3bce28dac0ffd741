"""Tasks, oracles and readers that several test files use."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

import rekwire as rk

ROOT = Path(__file__).parent.parent


def random_arrays(seed, states=5, actions=2, low=0.0):
    """Transitions with three successors a pair, often including a rare one, and rewards in [low, 1]."""
    rng = np.random.default_rng(seed)
    transitions = np.zeros((states, actions, states))
    for pair in np.ndindex(states, actions):
        chances = rng.dirichlet([1.0, 1.0, 0.2]) * 0.99 + 0.01 / 3
        transitions[pair][rng.choice(states, 3, replace=False)] = chances
    return transitions, rng.uniform(low, 1, (states, actions, states))


def random_mdp(seed, horizon=4, states=5, actions=2):
    """A third have negative rewards, half end early, and a quarter start at random."""
    transitions, rewards = random_arrays(seed, states, actions, -1.0 if seed % 3 == 0 else 0.0)
    start = np.full(states, 1 / states) if seed % 4 == 1 else 0
    return rk.envs.FiniteMDP(transitions, rewards, horizon=horizon, terminal=[states - 1] * (seed % 2), start=start)


def dense_q(transitions, rewards, horizon, terminal=()):
    """Q* by the textbook recursion."""
    alive = np.ones(len(transitions))
    alive[list(terminal)] = 0
    values, table = np.zeros(len(transitions)), []
    for _ in range(horizon):
        table.insert(0, (transitions * (rewards + alive * values)).sum(2))
        values = table[0].max(1)
    return np.array(table)


class Recorder(gym.Wrapper):
    """Keeps every step as (stage, state, action, reward, successor, terminated)."""

    def __init__(self, env):
        super().__init__(env)
        self.steps = []

    def reset(self, **kwargs):
        self.state, info = self.env.reset(**kwargs)
        self.stage = 0
        return self.state, info

    def step(self, action):
        successor, reward, terminated, truncated, info = self.env.step(action)
        self.steps.append((self.stage, self.state, action, reward, successor, terminated))
        self.state, self.stage = successor, self.stage + 1
        return successor, reward, terminated, truncated, info


def recorded(env, **facts):
    """A task that is stepped in Python, and the list of its steps."""
    recorder = Recorder(env)
    return rk.Task(recorder, **vars(rk.Task(env).facts) | facts), recorder.steps


class Walk(gym.Env):
    """A walk along 0..4 that pays at the end, seen through any observation space."""

    def __init__(self, space=None, observe=int, first_action=0, reward=float, **facts):
        self.observation_space, self.observe, self.pay = space or gym.spaces.Discrete(5), observe, reward
        self.action_space = gym.spaces.Discrete(3, start=first_action)
        self.facts = {"horizon": 6, "reward_range": (0, 1), "deterministic": True} | facts
        self.episodes = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.episodes = 0, self.episodes + 1
        return self.observe(0), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.position = min(max(self.position + int(action - self.action_space.start) - 1, 0), 4)
        return self.observe(self.position), self.pay(self.position == 4), self.position == 4, False, {}


class Corridor(gym.Env):
    """Steps of 0.1 on [0, 1] at a cost of 1 each, to the far end. From 0.31 to 0.39 the best return is −7."""

    def __init__(self, scale=1.0, shift=0.0, cost=1.0, noise=0.0):
        self.scale, self.shift, self.cost, self.noise = scale, shift, cost, noise
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = gym.spaces.Discrete(2)
        self.facts = {"horizon": 20, "reward_range": (-cost, -cost)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(0.31, 0.39)
        return self.observe(), {}

    def step(self, action):
        move = (0.1 if action else -0.1) + self.noise * self.np_random.normal()
        self.position = max(self.position + move, 0.0)
        return self.observe(), -self.cost, self.position >= 1, False, {}

    def observe(self):
        return np.array([self.position, 0.1]) * self.scale + self.shift  # The second coordinate is constant.


def greedy_return(agent, env, episodes=10):
    total = 0.0
    for seed in range(episodes):
        observation, _ = env.reset(seed=seed)
        for stage in range(agent.facts.horizon):
            observation, reward, terminated, *_ = env.step(agent.act(observation, stage))
            total += reward
            if terminated:
                break
    return total / episodes


class Doors(gym.Env):
    """Two doors that look alike, of which one is open in each episode. The locked one does nothing."""

    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(3)

    def __init__(self):
        self.facts = {"horizon": 100}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room, self.open = 0, int(self.np_random.random() < 0.4)
        return 0, {}

    def step(self, action):
        self.room = max(self.room - 1, 0) if action == 2 else self.room + (action == self.open)
        return int(self.room), float(self.room == 3), self.room == 3, False, {}


class Signposts(gym.Env):
    """Four forks, each with a sign that says which way to go. The rest of the picture is clutter that never recurs."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, dtype=np.int64, unit=1):
        self.observation_space, self.facts, self.unit = gym.spaces.Box(0, 9 * unit, (6, 6), dtype), {"horizon": 4}, unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.passed = 0
        return self.observe(), {}

    def step(self, action):
        right = action == self.sign
        self.passed += right
        return self.observe(), float(right), not right or self.passed == 4, False, {}

    def observe(self):
        picture, self.sign = self.np_random.integers(3, size=(6, 6)), int(self.np_random.integers(2))
        picture[2, 3] = 5 + 4 * self.sign
        return (self.unit * picture).astype(self.observation_space.dtype)


def undeclared(env, scale=1.0, **facts):
    """A task with its rewards rescaled, and no facts but its horizon and ``facts``."""
    scaled = gym.wrappers.TransformReward(env, lambda reward: scale * reward)
    return rk.Task(scaled, **{"horizon": rk.Task(env).horizon} | facts)


def one_hot_walk():
    return Walk(gym.spaces.Box(0, 1, (5,), np.float64), lambda position: np.eye(5)[position])


class Mean:
    """A plain plug-in: the mean of an input's first m labels."""

    def __init__(self, m=1):
        self.m, self.labels = m, {}

    def predict(self, x):
        labels = self.labels.get(tuple(x), [])
        return sum(labels[: self.m]) / self.m if len(labels) >= self.m else None

    def update(self, x, y):
        self.labels.setdefault(tuple(x), []).append(y)

    def __repr__(self):
        return f"{type(self).__name__}({self.m})"


def q_table(agent, task):
    task = task if isinstance(task, rk.Task) else rk.Task(task)
    return np.array([[agent.q_values(s, h) for s in range(task.space.size)] for h in range(task.horizon)])


def scalars(folder):
    """Tag: [(step, value)], as TensorBoard's Python loader reads them."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    return {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def python(*args, check=True, **options):
    done = subprocess.run([sys.executable, *map(str, args)], capture_output=True, text=True, timeout=280, **options)
    assert done.returncode == 0 or not check, done.stderr
    return done
