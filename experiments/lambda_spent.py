"""How many λ, or episodes, does a sound claim cost?"""

from common import header, options, row

import numpy as np

import rekwire as rk
from rekwire.regressors import Linear, Tabular


def linear(seed, inputs):
    """d = 16, σ = 0.1, ‖θ‖ = 1 and ε = 0.1, on random unit inputs."""
    rng = np.random.default_rng(seed)
    theta, *points = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(inputs + 1, 16)))
    regressor, unknowns, wrong = Linear(0.1, 0.05, noise=0.1, norm_bound=1.0), 0, False
    for x in points:
        if (answer := regressor.predict(x)) is None:
            unknowns += 1
            regressor.update(x, x @ theta + 0.1 * rng.normal())
        else:
            wrong |= abs(answer - x @ theta) > 0.1
    return unknowns, wrong


def tabular(seed):
    """One cell, with Bernoulli labels of mean 0.05 and ε = 0.02."""
    rng, regressor, unknowns = np.random.default_rng(seed), Tabular(0.02, 0.05), 0
    while (answer := regressor.predict(0)) is None:
        unknowns += 1
        regressor.update(0, rng.random() < 0.05)
    return unknowns, abs(answer - 0.05) > 0.02


def certificate(seed, task, epsilon):
    found = rk.certify(agent := rk.Rekwire(), task, epsilon, seed=seed)
    return found.episodes, not found.lower <= task.policy_value(agent.act) <= task.optimal_value() <= found.upper


def main():
    args = options(__doc__)
    loose = 5 if args.quick else 1
    cases = {
        "Linear, 200,000 inputs": (lambda seed: linear(seed, 200_000 // loose**3), "2,200"),
        "Tabular, one cell": (tabular, "2,306"),
        "Certificate, RiverSwim to 0.34": (
            lambda seed: certificate(seed, rk.Task("RiverSwim"), 0.34 * loose),
            "80,000",
        ),
        "Certificate, FrozenLake-v1 to 0.1": (
            lambda seed: certificate(seed, rk.Task("FrozenLake-v1"), 0.1 * loose),
            "80,000",
        ),
    }
    header("Case", "Target", "Median", "Worst", "Wrong runs")
    for name, (case, target) in cases.items():
        costs, wrong = np.transpose([case(seed) for seed in range(50_000, 50_001 if args.quick else 50_020)])
        row(name, target, float(np.median(costs)), float(costs.max()), f"{wrong.sum()} of {len(wrong)}")


if __name__ == "__main__":
    main()
