"""Wrappers that make a Gymnasium env fit."""

import itertools
import math
from typing import Any

import gymnasium as gym
import numpy as np

from rekwire._core.basics import TooLargeError, whole

MAX_ACTIONS = 10_000


class DiscreteActions(gym.ActionWrapper, gym.utils.RecordConstructorArgs):
    """Number a grid over continuous actions, with ``bins`` values from end to end of each dimension.

    For ``MultiDiscrete`` and ``MultiBinary`` actions it numbers every combination. ``table`` lists the actions.
    """

    def __init__(self, env: gym.Env, bins: int = 3) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, bins=bins)
        super().__init__(env)
        space, bins = env.action_space, whole("bins", bins, 2)
        axes: list[Any]
        if isinstance(space, gym.spaces.Box) and space.is_bounded():
            axes = [np.linspace(low, high, bins) for low, high in zip(space.low.flat, space.high.flat, strict=True)]
        elif isinstance(space, gym.spaces.MultiDiscrete):
            axes = [range(start, start + n) for start, n in zip(space.start.flat, space.nvec.flat, strict=True)]
        elif isinstance(space, gym.spaces.MultiBinary):
            axes = [(0, 1)] * math.prod(space.shape)
        else:
            raise ValueError(f"DiscreteActions needs a bounded Box, MultiDiscrete or MultiBinary, not {space}")
        if (count := math.prod(map(len, axes))) > MAX_ACTIONS:
            raise TooLargeError(f"that makes {count:,} actions, over the limit of {MAX_ACTIONS:,}; pass fewer bins")
        self.table = np.array(list(itertools.product(*axes)), dtype=space.dtype).reshape(count, *space.shape)
        self.action_space = gym.spaces.Discrete(count)

    def action(self, action: int) -> Any:
        return self.table[action].copy()
