"""The kernel regressors under an agent: their arithmetic against formulas, and their learning against exact values."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, RationalQuadratic

import rekwire as rk
from rekwire._core.learner import LOWER, OPTIMISTIC, UPPER
from rekwire._core.rows import FIRST_ROW
from rekwire._core.store import Transitions
from rekwire.agents.rekwire import Relabelling
from rekwire.features import Fourier
from rekwire.regressors import AdaptiveKernel, Kernel, Linear
from rekwire.regressors.batch import Data, Moves, Targets
from rekwire.regressors.inducing.basis import NUGGET, Basis, Metric
from rekwire.regressors.inducing.evidence import ByLeverage, ByNeighbours
from rekwire.regressors.inducing.fit import InducingFit
from rekwire.regressors.inducing.ridge import PERSISTENCE
from rekwire.regressors.refitted import Refitted
from support import Corridor, greedy_return, recorded


def trained(agent, task, episodes):
    rk.run(agent, task, episodes=episodes, seed=0)
    return agent


def random_data(count):
    """Transitions between points of the plane, of which a tenth end."""
    rng = np.random.default_rng(0)
    states, actions = rng.uniform(size=(count, 2)), rng.integers(2, size=count)
    shares = csr_array(np.eye(count, 2 * count, count) * (states[:, 1:] < 0.9))
    moves = Moves(
        np.vstack([states, states + rng.normal(0, 0.05, (count, 2))]), np.arange(count), states[:, 0] * actions, shares
    )
    return type("Stored", (Data,), {"transitions": moves})(states, actions, 2, rng.integers(1, 4, count).astype(float))


def plain_basis(data, size, kernel=None):
    return Basis(data.transitions.states, Metric(np.zeros(2), np.ones(2)), size, kernel, 0.0)


def exact_kernel(norm_bound=10.0, noise=0.0, **settings):
    """Distinct whole numbers are all but unrelated under it, so a backup's norm is that of its table."""
    return Kernel(RBF(0.1), noise=noise, norm_bound=norm_bound, **settings)


def test_the_basis_covers_its_points_with_a_matern_kernel():
    points = np.random.default_rng(0).normal(size=(300, 3)) * (1, 100, 0.01)
    basis = Basis(points, Metric.of(points, np.zeros((0, 3))), 40, None, 0.0)
    standard, places = points / points.std(0), basis.points / points.std(0)
    assert cdist(standard, places).min(1).max() == pytest.approx(basis.spacing, rel=1e-5)
    assert np.sort(cdist(places, places))[:, 1].min() >= basis.spacing * (1 - 1e-5)
    kernel = Matern(np.sqrt(3) * 4.5 * basis.spacing, nu=1.5)
    np.testing.assert_allclose(basis.similarities(points), kernel(standard, places), atol=1e-5)


def test_the_metric_stretches_the_direction_that_matters():
    points = np.random.default_rng(0).uniform(size=(500, 2))
    basis = Basis(points, Metric(np.zeros(2), np.ones(2)), 100, None, 0.0)
    relevance = basis.relevance([np.sin(3 * basis.points.sum(1))[None]], points)
    assert np.linalg.norm([1, 1] @ relevance) > 3 * np.linalg.norm([1, -1] @ relevance)


def test_a_backup_is_ridge_regression_on_explicit_labels():
    data, ridge, kernel = random_data(400), 0.5, RBF(0.15)
    moves, solver = data.transitions, ByNeighbours(data, plain_basis(data, 30, kernel), ridge)
    points = solver.anchors
    values, gram = np.cos(4 * points[:, 0]) + 3 * points[:, 1], kernel(points) + NUGGET * np.eye(30)

    def centred(states):
        return kernel(states, points) @ np.linalg.solve(gram, values - values.mean())

    def prior(states):
        return np.average(moves.rewards, weights=data.counts) + values.mean() + PERSISTENCE * centred(states)

    labels = moves.rewards + moves.shares @ (values.mean() + centred(moves.states))
    fitted = solver.probe(points)[0](solver.solve(Targets(None, values)))[0]
    for action in range(2):
        own = data.groups == action
        design = kernel(data.inputs[own], points)
        weighted = design.T * data.counts[own]
        weights = np.linalg.solve(weighted @ design + ridge * gram, weighted @ (labels[own] - prior(data.inputs[own])))
        np.testing.assert_allclose(fitted[:, action], prior(points) + kernel(points) @ weights, atol=3e-3)


def test_counts_kept_step_by_step_are_the_weighted_neighbours():
    data, later = random_data(60), np.random.default_rng(1).uniform(size=(30, 2))
    solver = ByNeighbours(data, basis := plain_basis(data, 20), 0.5)
    for state in later:
        solver.add(state[None], 1)
    weights = np.maximum(1 - cdist(solver.anchors, np.vstack([data.inputs, later])) ** 2 / basis.reach**2, 0) ** 2
    counts = weights @ np.vstack([np.eye(2)[data.groups] * data.counts[:, None], [[0, 1]] * 30])
    for anchors in (solver.anchors, solver.anchors.copy()):
        np.testing.assert_allclose(solver.probe(anchors)[1], counts, atol=1e-4)


def test_leverage_on_inducing_points_is_that_of_the_features():
    data, queries = random_data(60), np.array([[0.3, 0.9], [5.0, -1.0]])
    basis = plain_basis(data, 10, lambda left, right: left @ right.T)
    solver = ByLeverage(data, basis, 0.5, lambda points: (points**2).sum(1), 0.1)
    solver.add(queries[:1], 0)
    inputs, ridge = np.vstack([data.inputs[data.groups == 0], queries[:1]]), 0.1 * basis.variance
    gram = (inputs.T * np.append(data.counts[data.groups == 0], 1)) @ inputs + ridge * np.eye(2)
    expected = 1 / np.vecdot(queries @ np.linalg.inv(gram), queries) - ridge / (queries**2).sum(1)
    np.testing.assert_allclose(solver.probe(queries)[1][:, 0], expected, rtol=0.03)


def test_thinning_keeps_the_newest_and_the_most_novel():
    store = Transitions(1, 1, 20)
    store.keeps_log = True
    for index in range(9):
        store.record(0, 2 + index, 0, float(index), 11 + index, 1.0)
    store.novelty[1:10] = [0.1, 0.9, 0.2, 0.8, 0.7, 0.3, 0.6, 0.0, 0.0]
    thinned, rows = store.thinned(6, True)
    assert thinned.reward[1:7].tolist() == [1, 3, 4, 6, 7, 8]
    assert (rows[thinned.successor[1:7]] - 11).tolist() == (rows[thinned.row[1:7]] - 2).tolist() == [1, 3, 4, 6, 7, 8]


def test_the_exact_kernel_under_an_agent_is_a_gaussian_process():
    rng, kernel = np.random.default_rng(0), 2 * RationalQuadratic(2.0)
    rewards = rng.uniform(size=(6, 1))
    task = rk.envs.FiniteMDP(np.eye(6)[:, None], rewards, horizon=1, start=[0.25] * 4 + [0, 0], reward_noise=0.1)
    task, steps = recorded(task, reward_range=(-9, 9), value_range=(-9, 9))
    rk.run(agent := rk.Rekwire(Kernel(kernel, 1e-3, noise=0.1, norm_bound=2.0)), task, 12)
    inputs, labels = np.array([[step[1]] for step in steps], float), [step[3] for step in steps]
    means, deviations = (
        GaussianProcessRegressor(kernel, alpha=0.0025, optimizer=None).fit(inputs, labels).predict([[4.0]], True)
    )
    radius = 2 + 2 * np.sqrt(np.linalg.slogdet(np.eye(12) + kernel(inputs) / 0.0025)[1] + 2 * np.log(20))
    bounds = [agent.learner.values(view, 4, range(1))[0, 0] for view in (LOWER, UPPER)]
    assert bounds == pytest.approx(np.ravel([means - radius * deviations, means + radius * deviations]), abs=1e-5)


def test_the_adaptive_kernel_alone_knows_only_near_its_data():
    regressor = AdaptiveKernel(0.2)
    for x in np.tile(np.linspace(-1, 1, 60), 20):
        regressor.update([1e4 * x], np.sin(2 * x))
    assert (regressor.predict([1e4 * 29 / 59]), regressor.predict([6e4])) == (
        pytest.approx(np.sin(58 / 59), abs=0.05),
        None,
    )


@pytest.mark.quick
def test_mountain_car_is_learned_and_unknowns_die_out():
    agent = rk.Rekwire()
    result = rk.run(agent, "MountainCar-v0", episodes=30, seed=0)
    assert result.lengths[:20].min() < 200
    assert result.episode_unknowns[20:].sum() < result.episode_unknowns[:10].sum() / 5
    assert greedy_return(agent, gym.make("MountainCar-v0")) > -135
    assert result.guarantee == "calibrated" and result.wrong.sum() <= 0.05 * result.steps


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
    claims = []
    for seed in range(6):
        rk.run(agent := rk.Rekwire(), Corridor(), 150, seed=seed)
        assert agent.predictions([50.0, 0.1]) == [None, None] and agent.q_values([50.0, 0.1]).tolist() == [-1, -1]
        claims.append(agent.predictions([0.55, 0.1], 2)[1])
    known = [claim for claim in claims if claim is not None]  # Calibration may just have reopened.
    assert len(known) >= 4 and known == pytest.approx([-5] * len(known), abs=1)


@pytest.mark.parametrize("make", [rk.Rekwire, lambda: rk.Rekwire(Linear(), Fourier(3, [0, 0], [1.2, 0.2]))])
def test_the_compiled_fit_answers_as_its_solver_does_from_python(make):
    core = trained(make(), Corridor(noise=0.02), 40).learner.core
    found = []
    for kind in (InducingFit, Refitted):
        fit, plan = kind(core.fit.regressor, core.problem), core.new_plan(OPTIMISTIC)
        fit.prepare()
        plan.reserve(fit.columns())
        Relabelling.backward_pass(core, plan, fit, 0, False)
        found.append([plan.values[:, : fit.columns()]])
        for row in range(FIRST_ROW, 30):
            fit.add(0, row, row % 2, -1.0, row + 1, plan.values)
            fit.ask(row % 20, row, plan.values, answers := plan.answers)
            found[-1].append(np.array([answers.centres[0], answers.widths[0], answers.evidence[0]]))
    assert type(core.fit) is InducingFit and core.compiled
    for compiled, interpreted in zip(*found, strict=True):
        np.testing.assert_allclose(compiled, interpreted, rtol=1e-6, atol=1e-9)


def test_a_compiled_fit_gives_way_in_the_middle_of_an_episode():
    class Clocked(Corridor):
        """It starts at one point, and the wall pays more as time passes."""

        def reset(self, *, seed=None, options=None):
            self.position, self.time = 0.0, 0
            return self.observe(), {}

        def step(self, action):
            self.time += 1
            return self.observe(), -1 / self.time, False, False, {}

    agent, task = rk.Rekwire(Kernel()), rk.Task(Clocked(), reward_range=(-1, 0), deterministic=True)
    assert agent.bind(task).learner.core.compiled
    result = rk.run(agent, task, 5)
    assert not result.settings["share_stages"] and type(agent.learner.core.fit) is Refitted


def test_being_sure_and_wrong_is_counted_and_reopens_exploration():
    env, agent = Corridor(), rk.Rekwire()
    before = rk.run(agent, env, episodes=300, seed=0)
    env.step = lambda action: (env.observe() * [0, 1], -1.0, False, False, {})  # It is thrown back to the wall.
    after = rk.run(agent, env, episodes=30, seed=0)
    assert after.wrong.sum() > 0
    assert after.unknowns.sum() > 5 * before.episode_unknowns[-30:].sum()


def test_limits_hold_and_are_reported(monkeypatch):
    monkeypatch.setattr(AdaptiveKernel, "max_inputs", 300)
    agent = rk.Rekwire(Kernel(max_places=25))
    result = rk.run(agent, rk.Task(Corridor(), deterministic=True), episodes=100, seed=0)
    limits = " ".join(event.message for event in result.events if event.kind == "limit")
    assert "max_places=25" in limits and "300 inputs" in limits
    assert agent.learner.core.store.pairs < 320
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


def test_a_norm_bound_that_is_too_small_is_refuted_and_calibration_takes_over():
    task, agent = rk.envs.DeepSea(5), rk.Rekwire(exact_kernel(norm_bound=0.2))
    result = rk.run(agent, task, episodes=60, seed=0)
    assert (result.guarantee, result.events[0].kind) == ("calibrated", "refuted")
    assert task.policy_value(agent.act) == pytest.approx(task.optimal_value())


def test_the_sound_learner_has_no_premise_on_random_transitions():
    result = rk.run(rk.Rekwire(exact_kernel(noise=1.0, max_places=5)), rk.envs.RiverSwim(), episodes=5, seed=0)
    assert result.guarantee == "calibrated"
    assert any("max_places=5" in event.message for event in result.events)
