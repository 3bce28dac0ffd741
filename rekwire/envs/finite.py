"""A finite MDP as a Gymnasium env."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from rekwire._core.basics import Floats, whole
from rekwire.envs.model import Model
from rekwire.features import FeatureMap, as_features


class FiniteMDP(gym.Env[int, int]):
    """An episodic task with a known model, so runs on it are compiled and report regret.

    Args:
        transitions: Probabilities as ``[state, action, successor]``; a SciPy sparse matrix with a row for each
            ``state * actions + action``; a list of one sparse ``[state, successor]`` matrix for each action; or a
            ``Model``, which then holds the rewards, start, endings and noise as well.
        rewards: As ``[state, action]``, or for each transition, in any of the forms of the probabilities.
        horizon: The steps in an episode.
        start: The first state, or a distribution over states.
        terminal: The states that end an episode on entry, as an index, indices or a mask. Their rows may be empty.
        reward_noise: The standard deviation of Gaussian noise on rewards: a number, or ``[state, action]``.
        features: φ(s, a) to go with the task, which agents use unless told otherwise.

    >>> FiniteMDP([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[0.25, 0], [1, 1]], horizon=3).optimal_value()
    2.0
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": []}  # type: ignore[misc]

    def __init__(
        self,
        transitions: Any,
        rewards: Any = None,
        *,
        horizon: int,
        start: Any = 0,
        terminal: Any = (),
        reward_noise: Any = 0.0,
        features: Any = None,
    ) -> None:
        if not isinstance(transitions, Model):
            transitions = Model.from_arrays(transitions, rewards, start, terminal, reward_noise)
        elif rewards is not None or np.any(start) or np.size(terminal) or np.any(reward_noise):
            raise ValueError(
                "a Model holds its own rewards, start, terminal and reward_noise; leave them out, or pass arrays"
            )
        self.model: Model = transitions
        self.horizon: int = whole("horizon", horizon)
        self.features: FeatureMap | None = None if features is None else as_features(features)
        self.observation_space: Any = gym.spaces.Discrete(self.model.states)
        self.action_space: Any = gym.spaces.Discrete(self.model.actions)
        self.state = self.stage = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.stage = int(self.np_random.choice(self.model.states, p=self.model.start)), 0
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        model = self.model
        if not 0 <= action < model.actions:
            raise ValueError(f"action {action} is not one of 0 to {model.actions - 1}")
        pair = self.state * model.actions + action
        first, last = model.offsets[pair], model.offsets[pair + 1] - 1
        outcome = first + model.cumulative[first:last].searchsorted(self.np_random.random(), "right")
        noise = model.noise[pair] and model.noise[pair] * self.np_random.normal()
        self.state, self.stage = int(model.successors[outcome]), self.stage + 1
        return (
            self.state,
            float(model.rewards[outcome] + noise),
            bool(model.terminal[outcome]),
            self.stage >= self.horizon,
            {},
        )

    def solve(self) -> Floats:
        """Q* as ``[stage, state, action]``."""
        return self.model.solve(self.horizon)

    def optimal_value(self) -> float:
        """V*, averaged over starts."""
        return float(self.model.start @ np.max(self.solve()[0], axis=1))

    def policy_value(self, policy: Any) -> float:
        """The exact expected return of ``policy``, such as ``agent.act``."""
        return float(self.model.start @ self.model.evaluate(policy, self.horizon)[0])
