"""One fit for all stages: the discount, the pooled kernel, the forest, and the search for a first reward."""

import gymnasium as gym
import numpy as np
import pytest
from sklearn.gaussian_process.kernels import Matern

import rekwire as rk
from rekwire._core.rows import FIRST_ROW
from rekwire._core.threads import one_thread
from rekwire.envs import FiniteMDP, RiverSwim
from rekwire.regressors import Kernel, Linear
from rekwire.regressors.inducing.basis import Basis, Metric
from rekwire.regressors.inducing.pooled import PERSISTENCE, SHARING, Moments
from rekwire.regressors.inducing.ridge import FIRM_NUGGET
from support import Corridor, Mean, Signposts, greedy_return, random_arrays, undeclared


def discounted_q(transitions, rewards, gamma):
    values = np.zeros(len(transitions))
    for _ in range(500):
        values = (q := (transitions * (rewards + gamma * values)).sum(2)).max(1)
    return q


@pytest.mark.parametrize("regressor", [None, Linear(), Mean(300)], ids=repr)
@pytest.mark.parametrize("seed", range(2))
def test_with_a_discount_a_time_limit_is_no_ending(regressor, seed):
    """Episodes of three steps, for values that reach some twenty steps ahead."""
    transitions, rewards = random_arrays(seed)
    task, exact = (
        FiniteMDP(transitions, rewards, horizon=3, start=np.full(5, 0.2)),
        discounted_q(transitions, rewards, 0.9),
    )
    rk.run(agent := rk.Rekwire(regressor, gamma=0.9), task, 1500, seed=seed)
    for state, best in enumerate(exact):
        assert best[agent.act(state, 10**6)] > best.max() - 0.1
        assert agent.q_values(state, 2).max() == pytest.approx(best.max(), rel=0.1)


def test_discounted_claims_are_within_epsilon_of_their_backups():
    transitions, rewards = random_arrays(3, low=-1.0)
    result = rk.run(agent := rk.Rekwire(gamma=0.6, optimism="cap"), FiniteMDP(transitions, rewards, horizon=9), 3000)
    values = np.array([agent.q_values(state).max() for state in range(5)])
    claims = np.array([agent.predictions(state) for state in range(5)], float)
    errors = abs(claims - (transitions * (rewards + 0.6 * values)).sum(2))
    assert (
        result.guarantee == "proved" and np.isfinite(errors).any() and np.nanmax(errors) <= result.settings["epsilon"]
    )


def test_a_discount_changes_what_is_best():
    stays = []
    for gamma in (0.3, 0.98):
        rk.run(agent := rk.Rekwire(gamma=gamma), RiverSwim(), 200)
        stays.append(agent.act(0))
    assert stays == [0, 1]


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda: rk.Rekwire(gamma=1), "strictly between"),
        (lambda: rk.Rekwire(gamma=0.9, share_stages=False), "drop share_stages"),
        (lambda: rk.run(rk.Rekwire(gamma=0.9), rk.Task(RiverSwim(), stationary=False), 1), "needs a stationary task"),
        (lambda: rk.certify(rk.Rekwire(gamma=0.9), RiverSwim(), 0.1), "this agent discounts"),
        (lambda: rk.run(rk.Rekwire(Kernel(inducing=9), share_stages=False), Corridor(), 1), "shared stages"),
        (lambda: Kernel(inducing=6000), "above max_places"),
    ],
)
def test_what_does_not_go_with_one_fit_is_refused(use, words):
    with pytest.raises(ValueError, match=words):
        use()


def test_pooled_moments_solve_ridge_regression_with_a_shared_part():
    rng, count, size, ridge = np.random.default_rng(0), 300, 12, 2.0
    states, actions, weights = rng.uniform(size=(2 * count, 2)), rng.integers(2, size=count), rng.uniform(1, 3, count)
    ends, rewards = np.where(rng.random(count) < 0.1, -1, count + np.arange(count)), rng.normal(size=count)
    basis, values = Basis(states, Metric(np.zeros(2), np.ones(2)), size, None, 0.0, 1e-3, 0.3), rng.normal(3, 1, size)
    moments = Moments(basis, 2, 0.5)
    with one_thread() as spread:
        for half in np.split(np.arange(count), 2):
            moments.add(states, half, actions[half], rewards[half], ends[half], weights[half], spread)
        gain, doubts = moments.solve(ridge, spread)

    level, features, at_points = values.mean(), basis.features(states).astype(float), basis.at_points
    shape = basis.whitener @ (values - level)
    labels = rewards + (ends >= 0) * (level + features[ends] @ shape)
    residuals = labels - (0.5 + level + PERSISTENCE * features[:count] @ shape)
    stacked = np.hstack([features[:count] * part for part in (1, actions[:, None] == 0, actions[:, None] == 1)])
    penalty = np.diag(np.repeat([ridge / SHARING, ridge, ridge], size))
    shared, *own = np.split(
        np.linalg.solve(stacked.T * weights @ stacked + penalty, stacked.T * weights @ residuals), 3
    )
    expected = [at_points @ (PERSISTENCE * shape + shared + each) for each in own]
    assert gain @ np.append(values - level, [1, level]) == pytest.approx(np.array(expected), abs=2e-3)
    gram = features[:count].T * (weights * (actions == 1)) @ features[:count] + ridge * np.eye(size)
    assert doubts[1] ** 2 == pytest.approx(ridge * np.diag(at_points @ np.linalg.solve(gram, at_points.T)), abs=1e-4)


@pytest.mark.parametrize("actions", [2, 18])
@pytest.mark.parametrize("ridge", [5.0, 1e-6])
def test_pooled_moments_survive_three_states_that_repeat_without_end(actions, ridge):
    rng, ones = np.random.default_rng(0), np.ones(1000)
    states = rng.random((100, 3))
    moments = Moments(Basis(states, Metric(np.zeros(3), np.ones(3)), 100, None, 0.0, 1e-3, 1.0), actions, 0.0)
    with one_thread() as spread:
        for _ in range(50):
            origins, taken = rng.integers(3, size=1000), rng.integers(actions, size=1000)
            moments.add(states[:3], origins, taken, ones, np.full(1000, -1), ones, spread)
        gain = moments.solve(ridge, spread)[0]
    # Each pays 1 and ends, and the first state is the first inducing point.
    np.testing.assert_allclose(gain[:, 0, -2], 1.0, atol=0.01)


def test_the_compiled_answer_interpolates_as_the_basis_does():
    rk.run(agent := rk.Rekwire(Kernel(inducing=120)), Corridor(noise=0.02), 120)
    core = agent.learner.core
    fit, basis, answers = core.fit, core.fit.moments.basis, core.plan.answers
    assert len(basis.metric.relevance) and len(basis) == 120
    kernel = Matern(np.sqrt(3) * basis.length, nu=1.5)
    weights = np.linalg.solve(kernel(basis.images.T) + FIRM_NUGGET * np.eye(120), fit.offsets)
    for row in range(FIRST_ROW, 40):
        fit.ask(0, row, core.plan.values, answers)
        similarities = kernel(basis.metric(fit.design.points([row])).T, basis.images.T)[0]
        assert answers.centres[0] == pytest.approx(fit.level + similarities @ weights, abs=1e-2)


def test_a_long_horizon_takes_one_fit_whose_size_does_not_follow_it():
    sizes = []
    for horizon in (600, 60_000):
        result = rk.run(agent := rk.Rekwire(), undeclared(Corridor(noise=0.01), horizon=horizon), 40)
        assert result.settings["gamma"] == 0.99 and greedy_return(agent, Corridor()) > -8
        sizes.append(agent.learned()["learner"]["progress"]["values"].size)
    assert sizes[0] == sizes[1] < 1000


def test_a_full_store_is_pooled_before_it_is_thinned(monkeypatch):
    monkeypatch.setattr(rk.regressors.AdaptiveKernel, "max_inputs", 100)
    result = rk.run(agent := rk.Rekwire(), Corridor(noise=0.01), 60)
    assert result.settings["gamma"] and agent.learned()["learner"]["transitions"]["count"].sum() == result.steps > 400
    assert greedy_return(agent, Corridor()) > -8


def test_the_limit_on_transitions_holds():
    result = rk.run(agent := rk.Rekwire(Kernel(max_inputs=200)), Corridor(noise=0.01), 80)
    assert len(agent.learned()["learner"]["transitions"]["count"]) <= 220 < result.steps
    assert greedy_return(agent, Corridor()) > -8


@pytest.mark.parametrize(
    ("make", "episodes"),
    [
        (lambda unit: undeclared(Corridor(unit, noise=0.01), 1 / unit, horizon=600), 25),
        (lambda unit: undeclared(Signposts(unit=unit), 1 / unit), 400),
    ],
)
def test_the_units_of_rewards_and_observations_change_nothing(make, episodes):
    plain, scaled = (rk.run(rk.Rekwire(), make(unit), episodes) for unit in (1, 1024))
    assert plain.settings["gamma"] and np.array_equal(plain.returns, 1024 * scaled.returns)
    assert np.array_equal(plain.unknowns, scaled.unknowns)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_pictures_that_never_recur_get_a_forest_which_finds_the_sign(dtype):
    result = rk.run(agent := rk.Rekwire(), Signposts(dtype), steps=1500)
    assert (result.settings["regressor"], result.guarantee) == ("Forest", "calibrated")
    assert greedy_return(agent, Signposts(dtype), 50) > 3.8 and result.wrong.sum() <= 0.05 * result.steps


class Vault(Corridor):
    """Waiting is free and steps are not. Only the far end pays."""

    def __init__(self):
        super().__init__()
        self.action_space, self.facts = gym.spaces.Discrete(3), {"horizon": 600}

    def step(self, action):
        self.position = max(self.position + 0.01 * (action - 1), 0.0)
        return self.observe(), 20.0 * (self.position >= 1) - 0.05 * (action != 1), self.position >= 1, False, {}


@pytest.mark.parametrize("seed", range(3))
def test_it_keeps_searching_while_it_has_found_nothing(seed):
    rk.run(agent := rk.Rekwire(), Vault(), steps=8000, seed=seed)
    assert greedy_return(agent, Vault(), 3) > 15


@pytest.mark.parametrize("shaped", [True, False])
def test_noise_is_not_taken_for_a_reward_that_shows_the_way(shaped):
    class Paid(Corridor):
        def step(self, action):
            observation = super().step(action)[0]
            return observation, self.position - 2 if shaped else self.np_random.normal(-1), False, False, {}

    rk.run(agent := rk.Rekwire(), rk.Task(gym.Wrapper(Paid(noise=0.01)), horizon=600), 3)
    assert agent.learned()["learner"]["shaped"] == shaped
