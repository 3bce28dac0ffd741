"""How often must an imitator ask the expert, if it asks only on λ?

The expert balances CartPole with a linear score, and shows that score when asked.
"""

from common import options

import gymnasium as gym
import numpy as np

from rekwire.regressors import Linear

EXPERT = np.array([0.02, 0.1, 0.9, 0.4])


def main():
    args = options(__doc__)
    env, rng = gym.make("CartPole-v1"), np.random.default_rng(0)
    imitator = Linear(epsilon=0.01, noise=0.005, norm_bound=1.0)
    for episode in range(2 if args.quick else 10):
        observation, asked, steps, over = env.reset(seed=episode)[0], 0, 0, False
        while not over:
            if (score := imitator.predict(observation)) is None:
                score, asked = EXPERT @ observation + 0.005 * rng.normal(), asked + 1
                imitator.update(observation, score)
            observation, _, terminated, truncated, _ = env.step(int(score > 0))
            steps, over = steps + 1, terminated or truncated
        print(f"episode {episode}: balanced for {steps} steps, and asked {asked} times")


if __name__ == "__main__":
    main()
