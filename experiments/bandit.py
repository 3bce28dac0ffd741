"""What does a contextual bandit lose by pulling an arm whenever that arm says λ, and the best arm otherwise?

Once every arm answers, each choice is within 2ε of the best. Acting on the interval's top is cheaper still.
"""

from common import options, panels, save

import numpy as np

from rekwire.regressors import Linear

RULES = {
    "explore on λ": lambda arm, x: np.inf if (answer := arm.predict(x)) is None else answer,
    "top of the interval": lambda arm, x: arm.interval(x).upper,
    "greedy": lambda arm, x: sum(arm.interval(x)) / 2,
}


def regrets(score, rounds, seed):
    rng = np.random.default_rng(seed)
    thetas, arms = rng.dirichlet(np.ones(5), 4), [Linear(epsilon=0.05, noise=0.1, norm_bound=1.0) for _ in range(4)]
    for x in rng.dirichlet(np.full(5, 0.5), rounds):
        means, choice = thetas @ x, int(np.argmax([score(arm, x) for arm in arms]))
        arms[choice].update(x, means[choice] + 0.1 * rng.normal())
        yield means.max() - means[choice]


def main():
    args = options(__doc__)
    figure, ax = panels(1)
    for name, score in RULES.items():
        curve = np.mean(
            [np.cumsum(list(regrets(score, 50 if args.quick else 10_000, seed))) for seed in range(5)], axis=0
        )
        print(f"{name}: mean regret {curve[-1]:.1f}")
        ax.plot(curve, label=name)
    ax.set(xlabel="round", ylabel="total regret")
    ax.legend(frameon=False)
    save(figure, args, "bandit")


if __name__ == "__main__":
    main()
