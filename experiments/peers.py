"""Runs one peer on one task, for the benchmarks. The peers need an environment of their own; ours has Python 3.11:

    python3.11 -m venv peers && peers/bin/pip install rlberry==0.6.0 gymnasium==0.29.1 numba simple-rl==0.811

Then pass ``--peers peers/bin/python``, as an absolute path, to ``learning.py`` or ``speed.py``.
"""

import bisect
import json
import logging
import random
import sys
import time

# simple_rl picks a plotting back end as it loads, which it can do only before rlberry has loaded pyplot.
from simple_rl.agents import DelayedQAgent
from simple_rl.mdp import State

# isort: split
import gymnasium as gym
import numpy as np
from rlberry import agents
from rlberry.spaces import Discrete


class Sampled(gym.Env):
    """The model, in plain lists so that stepping it costs the peer little.

    rlberry's tabular agents expect rewards from 0 up and no endings. If ``absorbing``, an ending leads to one
    more state, and every reward is mapped to [0, 1]. That keeps the optimal policy.
    """

    def __init__(self, data, seed, absorbing):
        self.gaps, self.absorbing, self.random = data["gaps"], absorbing, random.Random(seed)
        self.horizon, self.states, self.actions = self.gaps.shape
        for name in ("offsets", "cumulative", "successors", "rewards", "terminal", "noise"):
            setattr(self, name, data[name].tolist())
        self.start = np.cumsum(data["start"]).tolist()
        self.low, self.high = min(*self.rewards, 0.0), max(self.rewards)
        self.observation_space = Discrete(self.states + (absorbing and any(self.terminal)))
        self.action_space = Discrete(self.actions)
        self.reward_range = (0.0, 1.0) if absorbing else (self.low, self.high)
        self.steps, self.regret = 0, 0.0

    def reset(self, *, seed=None, options=None):
        self.stage, self.state = 0, bisect.bisect(self.start, self.random.random(), 0, self.states - 1)
        return self.state, {}

    def step(self, action):
        reward, ended = 0.0, False
        if self.state < self.states:
            pair = self.state * self.actions + action
            outcome = bisect.bisect(
                self.cumulative, self.random.random(), self.offsets[pair], self.offsets[pair + 1] - 1
            )
            reward = self.rewards[outcome] + (self.noise[pair] and self.random.gauss(0, self.noise[pair]))
            if self.absorbing:
                self.regret += self.gaps[self.stage, self.state, action]
            self.state, ended = self.successors[outcome], self.terminal[outcome]
        self.steps, self.stage = self.steps + 1, self.stage + 1
        if self.absorbing:
            self.state = self.states if ended else self.state
            reward, ended = (reward - self.low) / (self.high - self.low), False
        return self.state, reward, ended, False, {}


def delayed_q(env, episodes):
    agent, states = DelayedQAgent(list(range(env.actions)), gamma=0.95), [State(s) for s in range(env.states)]
    started = time.perf_counter()
    for _ in range(episodes):
        state, reward = env.reset()[0], 0.0
        for _ in range(env.horizon):
            state, reward, *_ = env.step(agent.act(states[state], reward))
        agent.end_of_episode()
    return time.perf_counter() - started


def rlberry_agent(name, env, episodes, data, seed):
    logging.disable(logging.WARNING)
    settings = {"horizon": env.horizon, "gamma": 1.0, "copy_env": False, "seeder": seed}
    if name == "LSVIUCB":
        table = data["features"]

        class Features:
            shape = table.shape[2:]

            def map(self, observation, action):
                return table[observation, action]

        settings["feature_map_fn"] = lambda env: Features()
    # One episode of another agent first, so that the peer's own compilation is not timed.
    for budget in (1, episodes):
        agent = getattr(agents, f"{name}Agent")(env, **settings)
        agent.set_writer(None)
        env.steps, env.regret, started = 0, 0.0, time.perf_counter()
        agent.fit(budget)
    return time.perf_counter() - started


def main(path, name, episodes, seed, absorbing):
    data = dict(np.load(path))
    env = Sampled(data, int(seed), absorbing == "1")
    seconds = (
        delayed_q(env, int(episodes))
        if name == "DelayedQ"
        else rlberry_agent(name, env, int(episodes), data, int(seed))
    )
    print(json.dumps({"seconds": seconds, "steps": env.steps, "regret": env.regret}))


if __name__ == "__main__":
    main(*sys.argv[1:])
