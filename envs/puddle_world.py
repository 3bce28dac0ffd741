"""A continuous task, written as a plain Gymnasium env that declares its own facts."""

import gymnasium as gym
import numpy as np

MOVES = 0.05 * np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
PUDDLES = np.array([[(0.10, 0.75), (0.45, 0.75)], [(0.45, 0.40), (0.45, 0.80)]])
RADIUS = 0.1


class PuddleWorld(gym.Env):
    """Cross the unit square around two puddles (after Boyan and Moore, 1995, and Sutton, 1996).

    States: (x, y), starting on the left. Each of four moves goes 0.05, plus Gaussian ``noise``.
    Reward: −1 a step, and up to −4 more in the middle of a puddle. The top right corner ends the episode.
    """

    def __init__(self, noise=0.01, horizon=80):
        self.noise = noise
        self.observation_space = gym.spaces.Box(0.0, 1.0, (2,), np.float64)
        self.action_space = gym.spaces.Discrete(4)
        self.facts = {"horizon": horizon, "reward_range": (-5, -1), "deterministic": noise == 0}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform((0.1, 0.4), (0.3, 0.6))
        return self.position.copy(), {}

    def step(self, action):
        self.position = np.clip(self.position + MOVES[action] + self.noise * self.np_random.normal(size=2), 0, 1)
        # The puddles' axes run along the coordinates, so clipping finds the nearest point on each.
        distance = np.linalg.norm(self.position.clip(PUDDLES[:, 0], PUDDLES[:, 1]) - self.position, axis=1).min()
        reward = -1 - 4 * max(1 - distance / RADIUS, 0.0)
        return self.position.copy(), float(reward), bool(self.position.sum() >= 1.9), False, {}
