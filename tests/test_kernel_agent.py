"""The kernel learners: their arithmetic against direct formulas, and what they learn against exact values."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, RationalQuadratic

import rekwire as rk
from rekwire._core.learner import LOWER, UPPER
from rekwire.agents.kernel import layer
from rekwire.agents.kernel.basis import LENGTH_SCALE, NUGGET, Basis, Metric
from rekwire.agents.kernel.charts import Chart
from rekwire.agents.kernel.coverage import Coverage
from rekwire.agents.kernel.posterior import Posterior
from rekwire.agents.kernel.regression import PERSISTENCE, Regression
from rekwire.agents.kernel.samples import Samples
from rekwire.regressors import Kernel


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


def trained(agent, task, episodes):
    rk.run(agent, task, episodes=episodes, seed=0)
    return agent


def random_samples(count, reward_noise=0.0):
    rng, samples = np.random.default_rng(0), Samples(2)
    for state in rng.uniform(size=(count, 2)):
        action = rng.integers(2)
        reward = state[0] * action + reward_noise * rng.normal()
        samples.add(state, action, reward, state + rng.normal(0, 0.05, 2), state[1] > 0.9)
    return samples


def exact_kernel(norm_bound=10.0, noise=0.0, **settings):
    """Distinct whole numbers are all but unrelated under it, so a backup's norm is that of its table."""
    return Kernel(RBF(0.1), noise=noise, norm_bound=norm_bound, **settings)


def test_the_basis_covers_its_points_with_a_matern_kernel():
    points = np.random.default_rng(0).normal(size=(300, 3)) * (1, 100, 0.01)
    basis = Basis(points, Metric.of(points, np.zeros((0, 3))), 40)
    standard, places = points / points.std(0), basis.places / points.std(0)
    assert cdist(standard, places).min(1).max() == pytest.approx(basis.spacing, rel=1e-5)
    assert np.sort(cdist(places, places))[:, 1].min() >= basis.spacing * (1 - 1e-5)
    kernel = Matern(np.sqrt(3) * LENGTH_SCALE * basis.spacing, nu=1.5)
    np.testing.assert_allclose(basis.similarities(points), kernel(places, standard), atol=1e-5)


def test_the_metric_stretches_the_direction_that_matters():
    points = np.random.default_rng(0).uniform(size=(500, 2))
    basis = Basis(points, Metric(np.zeros(2), np.ones(2)), 100)
    relevance = basis.relevance(np.sin(3 * basis.places.sum(1))[None], points)
    assert np.linalg.norm([1, 1] @ relevance) > 3 * np.linalg.norm([1, -1] @ relevance)


def test_a_backup_is_ridge_regression_on_explicit_labels():
    samples, ridge = random_samples(400), 0.5
    chart = Chart(samples, 2, 30, None, RBF(0.15), 0.0)
    places, kernel = chart.basis.places, RBF(0.15)
    values = np.cos(4 * places[:, 0]) + 3 * places[:, 1]
    gram, mean = kernel(places) + NUGGET * np.eye(30), values.mean()

    def centred(states):
        return kernel(states, places) @ np.linalg.solve(gram, values - mean)

    def prior(states):
        return samples.rewards.mean() + mean + PERSISTENCE * centred(states)

    labels = samples.rewards + ~samples.ended * (mean + centred(samples.successors))
    backup = Regression(samples, chart, chart.basis, ridge).backup
    fitted = backup.mean_reward + mean + backup.gain @ np.append(values - mean, (1, mean))
    for action in range(2):
        states, own = samples.states[samples.actions == action], labels[samples.actions == action]
        design = kernel(states, places)
        weights = np.linalg.solve(design.T @ design + ridge * gram, design.T @ (own - prior(states)))
        np.testing.assert_allclose(fitted[action], prior(places) + kernel(places) @ weights, atol=2e-3)


def test_the_noise_is_measured():
    samples = random_samples(3000, reward_noise=0.3)
    chart = Chart(samples, 2, 30, None, None, 0.0)
    assert Regression(samples, chart, chart.basis, 0.5).noise(np.zeros(30)) == pytest.approx(0.3, rel=0.05)


def test_counts_kept_step_by_step_are_the_weighted_neighbours():
    first, samples = random_samples(90), random_samples(90)
    first.size = 60
    chart = Chart(first, 2, 20, None, None, 0.0)
    coverage = Coverage(chart, first, 3.0, chart.reach)
    for state, action in zip(samples.states[60:], samples.actions[60:], strict=True):
        coverage.add(state, action)
    distances = cdist(chart.basis.images.T, chart.basis.metric(samples.states).T) / chart.reach
    counts = np.maximum(1 - distances**2, 0) ** 2 @ np.eye(2)[samples.actions]
    novelty = np.maximum(1 - counts / 3, 0) ** 2
    np.testing.assert_allclose(coverage.place_novelty().T, novelty, atol=1e-5)
    np.testing.assert_allclose(coverage.novelty(chart.basis.places[7]), novelty[7], atol=1e-5)


def test_thinning_drops_the_oldest_of_the_most_crowded():
    samples = Samples(1)
    for index in range(7):
        samples.add(np.zeros(1), 0, index, np.zeros(1), False)
    samples.thin(np.array([2, 0, 0, 1, 0, 1, 0]), 5)
    assert samples.rewards.tolist() == [0, 3, 4, 5, 6]


def test_the_exact_posterior_is_a_gaussian_process():
    rng, kernel = np.random.default_rng(0), 2 * RationalQuadratic(0.5)
    inputs, labels, queries = rng.uniform(size=(12, 2)), rng.normal(size=12), rng.uniform(size=(5, 2))
    counts = np.append(rng.integers(1, 5, 11), 1.0)
    posterior = Posterior(kernel, inputs[:11], counts[:11], 0.1)
    whitened = posterior.append(inputs[11], posterior.whiten(labels[None, :11]), labels[11:])
    features, variances, _ = posterior.project(queries)
    process = GaussianProcessRegressor(kernel, alpha=0.1 / counts, optimizer=None).fit(inputs, labels)
    np.testing.assert_allclose((features @ whitened[0], variances**0.5), process.predict(queries, return_std=True))
    repeated = inputs.repeat(counts.astype(int), axis=0)
    assert posterior.log_det == pytest.approx(np.linalg.slogdet(np.eye(len(repeated)) + kernel(repeated) / 0.1)[1])


def test_mountain_car_is_learned_and_unknowns_die_out():
    agent = rk.Rekwire()
    result = rk.run(agent, "MountainCar-v0", episodes=30, seed=0)
    assert result.lengths[:20].min() < 200
    assert result.episode_unknowns[20:].sum() < result.episode_unknowns[:10].sum() / 5
    assert greedy_return(agent, gym.make("MountainCar-v0")) > -135
    assert result.guarantee == "none" and "heuristic" in result.reason


@pytest.mark.parametrize(
    "agent",
    [
        rk.Rekwire(),
        rk.Rekwire(optimism="cap"),
        rk.Rekwire(share_stages=False),
        rk.Rekwire(Kernel(), features=lambda state, action: np.array([state[0], action])),
        rk.Rekwire(Kernel(RationalQuadratic(0.1) + DotProduct(), ridge=0.1)),
    ],
    ids=["default", "cap", "separate stages", "features", "own kernel"],
)
def test_every_form_finds_a_short_way_and_resumes_bit_for_bit(agent, tmp_path):
    trained(agent, Corridor(), 100).save(tmp_path / "agent")
    loaded = rk.load(tmp_path / "agent", features=agent.features)
    assert greedy_return(agent, Corridor()) >= -8  # Only this copy is asked to act, which must change nothing.
    first, second = (rk.run(each, Corridor(), episodes=20, seed=0) for each in (agent, loaded))
    assert np.array_equal(first.returns, second.returns) and np.array_equal(first.unknowns, second.unknowns)
    assert np.array_equal(agent.q_values([0.5, 0.1], 3), loaded.q_values([0.5, 0.1], 3))


def test_the_unknown_is_sought_even_where_waiting_is_free_and_moving_is_not():
    env = rk.envs.DiscreteActions(gym.make("MountainCarContinuous-v0"), bins=3)
    assert rk.run(rk.Rekwire(), env, episodes=3, seed=0).returns.max() > 50


def test_units_change_nothing():
    """Powers of two scale without rounding, so the runs must be identical."""
    plain, scaled = rk.Rekwire(), rk.Rekwire()
    first = rk.run(plain, Corridor(), episodes=40, seed=0)
    second = rk.run(scaled, Corridor(scale=2.0**-20, cost=1024.0), episodes=40, seed=0)
    assert np.array_equal(first.lengths, second.lengths) and np.array_equal(first.unknowns, second.unknowns)
    shifted = Corridor(scale=1e3, shift=1e9)
    assert greedy_return(trained(rk.Rekwire(), shifted, 60), shifted) == -7


def test_noisy_transitions_are_learned():
    env = Corridor(noise=0.05)
    agent = trained(rk.Rekwire(), env, 100)
    assert [agent.act([position, 0.1], 2) for position in np.linspace(0.1, 0.9, 9)] == [1] * 9


def test_values_are_optimistic_where_unknown_and_right_where_known():
    agent = trained(rk.Rekwire(), Corridor(), 150)
    assert agent.predictions([50.0, 0.1]) == [None, None] and agent.q_values([50.0, 0.1]).tolist() == [-1, -1]
    assert agent.predictions([0.55, 0.1], 2)[1] == pytest.approx(-5, abs=1)


@pytest.mark.parametrize("audit", [True, False])
def test_being_sure_and_wrong_is_reported_and_reopens_exploration(audit):
    env = Corridor()
    agent = rk.Rekwire(audit=audit)
    assert not any(event.kind == "refuted" for event in rk.run(agent, env, episodes=300, seed=0).events)
    env.step = lambda action: (env.observe(), -1.0, False, False, {})  # The way is blocked.
    refuted = [event for event in rk.run(agent, env, episodes=12, seed=0).events if event.kind == "refuted"]
    assert bool(refuted) == audit and (agent.learner.refinement > 1) == audit


def test_limits_hold_and_are_reported(monkeypatch):
    monkeypatch.setattr(layer, "MAX_SAMPLES", 300)
    agent = rk.Rekwire(Kernel(max_places=25))
    result = rk.run(agent, Corridor(), episodes=100, seed=0)
    limits = " ".join(event.message for event in result.events if event.kind == "limit")
    assert "25 places" in limits and "300 transitions" in limits
    assert result.settings["places"] == 25 and agent.learner.layers[0].samples.size < 300
    assert greedy_return(agent, Corridor()) == -7


@pytest.mark.parametrize("task", [rk.envs.RiverSwim(), rk.envs.Fork(), rk.envs.DeepSea(6)], ids=type)
def test_finite_tasks_are_learned(task):
    agent = trained(rk.Rekwire(Kernel()), task, 150)
    assert task.policy_value(agent.act) >= 0.98 * task.optimal_value()


def test_the_adaptive_learner_certifies_nothing():
    with pytest.raises(ValueError, match="no sound bounds"):
        rk.certify(rk.Rekwire(), Corridor(), epsilon=1.0)


@pytest.mark.parametrize("noise", [0.0, 0.05])
@pytest.mark.parametrize(
    "options",
    [{}, {"share_stages": False, "optimism": "cap"}, {"features": lambda state, action: np.array([state, action])}],
    ids=["shared", "strict", "features"],
)
def test_sound_bounds_hold_at_every_moment_and_close(options, noise):
    rng = np.random.default_rng(1)
    transitions = np.eye(4)[rng.integers(4, size=(4, 2))]
    task = rk.envs.FiniteMDP(transitions, rng.uniform(size=(4, 2)), horizon=3, reward_noise=noise)
    agent, optimal = rk.Rekwire(exact_kernel(noise=noise), **options), task.solve()
    for _ in range(6):
        assert rk.run(agent, task, episodes=2, seed=0).guarantee == "assumed"
        for state in range(4):
            assert (agent.learner.values(UPPER, state, range(3)) >= optimal[:, state] - 1e-9).all()
        assert agent.learner.values(LOWER, 0, range(1))[0, agent.act(0)] <= task.policy_value(agent.act) + 1e-9
    certificate = rk.certify(agent, task, epsilon=0.5, max_episodes=500)
    assert certificate.closed and certificate.guarantee == "assumed"
    assert certificate.lower <= task.policy_value(agent.act) <= task.optimal_value() + 1e-9 <= certificate.upper + 2e-9


def test_exact_labels_cost_one_unknown_for_each_pair():
    task, agent = rk.envs.DeepSea(5), rk.Rekwire(exact_kernel())
    assert rk.run(agent, task, episodes=40, seed=0).unknowns.sum() <= 2 * (1 + 2 + 3 + 4 + 5)
    assert task.policy_value(agent.act) == pytest.approx(task.optimal_value())


def test_a_norm_bound_that_is_too_small_is_refuted_and_widened():
    task, agent = rk.envs.DeepSea(5), rk.Rekwire(exact_kernel(norm_bound=0.2))
    result = rk.run(agent, task, episodes=60, seed=0)
    assert result.guarantee == "none" and "norm_bound" in result.reason and result.settings["norm_bound"] > 0.2


def test_the_sound_learner_claims_nothing_on_random_transitions_and_reports_its_limit():
    result = rk.run(rk.Rekwire(exact_kernel(noise=1.0, max_places=5)), rk.envs.RiverSwim(), episodes=5, seed=0)
    assert result.guarantee == "none" and "random transitions" in result.reason
    assert any("max_places=5" in event.message for event in result.events)
