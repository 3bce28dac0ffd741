"""LSVI-UCB and RLSVI, against literal transcriptions."""

import numpy as np
import pytest

import rekwire as rk
from rekwire._core.random import Random
from rekwire.envs import DeepSea, LinearMDP
from rekwire.features import RadialBasis
from support import Corridor, random_mdp, recorded

CASES = {
    "a table of features": lambda: (LinearMDP(8, 3, 4), None),
    "one-hot, with endings": lambda: (random_mdp(1), rk.features.OneHot()),
    "continuous": lambda: (Corridor(noise=0.05), RadialBasis(3, low=[0, 0], high=[1.2, 0.2])),
}


def setting(name):
    env, features = CASES[name]()
    task, steps = recorded(env)
    features = features or env.features
    phi, actions = features.bind(task.space), range(task.space.actions)
    return task, steps, features, lambda state: np.array([phi(state, action) for action in actions])


def by_episode(steps):
    starts = [index for index, step in enumerate(steps) if step[0] == 0]
    return [(steps[:first], steps[first:last]) for first, last in zip(starts, [*starts[1:], None], strict=True)]


def lsvi_ucb(past, horizon, phi, d, beta, ridge, cap):
    """Algorithm 1 of Jin et al. (2020): Q for each stage."""
    q = {horizon: lambda state: np.zeros(1)}
    for h in reversed(range(horizon)):
        gram, total = ridge * np.eye(d), np.zeros(d)
        for _, state, action, reward, following, ended in (step for step in past if step[0] == h):
            x = phi(state)[action]
            gram, total = gram + np.outer(x, x), total + x * (reward + (0 if ended else q[h + 1](following).max()))
        inverse = np.linalg.inv(gram)

        def stage(state, inverse=inverse, w=inverse @ total):
            x = phi(state)
            return np.minimum(x @ w + beta * np.sqrt(np.diag(x @ inverse @ x.T)), cap)

        q[h] = stage
    return q


def rlsvi(past, horizon, phi, d, sigma, precision, normal):
    """Algorithm 1 of Osband, Van Roy and Wen (2016): the drawn weights of each stage."""
    drawn = {horizon: np.zeros(d)}
    for h in reversed(range(horizon)):
        own = [step for step in past if step[0] == h]
        a = np.reshape([phi(state)[action] for _, state, action, *_ in own], (len(own), d))
        b = np.array([r + (0 if ended else (phi(following) @ drawn[h + 1]).max()) for *_, r, following, ended in own])
        inverse_covariance = a.T @ a / sigma**2 + precision * np.eye(d)
        mean = np.linalg.solve(inverse_covariance, a.T @ b) / sigma**2
        drawn[h] = mean + np.linalg.solve(np.linalg.cholesky(inverse_covariance).T, [normal() for _ in range(d)])
    return drawn


@pytest.mark.parametrize("name", CASES)
def test_lsvi_ucb_takes_the_actions_of_its_pseudocode(name):
    task, steps, features, phi = setting(name)
    rk.run(agent := rk.LsviUcb(features, beta=0.7, ridge=0.5), task, 12)
    best, d = task.facts.reward_range[1], phi(steps[0][1]).shape[1]
    rule = task.horizon, phi, d, 0.7, 0.5, max(task.horizon * best, best)
    for past, episode in by_episode(steps):
        q = lsvi_ucb(past, *rule)
        assert all(q[h](state)[action] > q[h](state).max() - 1e-9 for h, state, action, *_ in episode)
    q = lsvi_ucb(steps, *rule)
    assert all(np.allclose(agent.q_values(state, h), q[h](state)) for h, state, *_ in steps[::7])


@pytest.mark.parametrize("name", CASES)
def test_rlsvi_takes_the_actions_of_its_pseudocode(name):
    task, steps, features, phi = setting(name)
    agent, random, seeds = rk.Rlsvi(features, noise=0.5, ridge=0.1), Random(), []
    for _ in range(12):
        rk.run(agent, task, 1)
        seeds.append(agent.learned()["learner"]["seed"].item())
    for seed, (past, episode) in zip(seeds, by_episode(steps), strict=True):
        random.seed(seed)
        drawn = rlsvi(past, task.horizon, phi, phi(steps[0][1]).shape[1], 0.5, 0.1 / 0.5**2, random.normal)
        assert all((q := phi(state) @ drawn[h])[action] > q.max() - 1e-9 for h, state, action, *_ in episode)
    assert len({step[2] for step in steps}) > 1


@pytest.mark.parametrize("make", [rk.LsviUcb, rk.Rlsvi])
def test_they_explore_deeply_and_resume_bit_for_bit(make, tmp_path):
    task = rk.Task(DeepSea(6))
    whole = rk.run(agent := make(), task, 300)
    assert task.policy_value(agent.act) == pytest.approx(task.optimal_value())
    assert whole.unknowns.sum() <= 6 * 7 and whole.unknowns[0] == 2
    for episodes in (40, 300):
        resumed = rk.run(make(), task, episodes, logdir=tmp_path, resume=True)
    assert resumed.to_frame().equals(whole.to_frame())
