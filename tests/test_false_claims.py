"""A claim rests only on a table that is held, on facts that were declared, or on what was checked."""

import threading

import gymnasium as gym
import numpy as np
import pandas
import pytest
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

import rekwire as rk
from rekwire.envs import FiniteMDP, RiverSwim
from rekwire.regressors import Kernel, Linear, Tabular, confidence
from support import Walk, q_table


def test_data_from_one_task_certify_nothing_on_another():
    agent, mirrored = rk.Rekwire(), RiverSwim(mirrored=True)
    rk.certify(agent, RiverSwim(), 1.5)
    certificate = rk.certify(agent, mirrored, 1.5)
    assert certificate.episodes > 0
    assert certificate.lower <= mirrored.policy_value(agent.act) <= mirrored.optimal_value() <= certificate.upper


@pytest.mark.parametrize("make", [rk.Rekwire, lambda: rk.RMax(epsilon=1.0)])
def test_a_run_on_another_task_goes_on_and_claims_nothing(make):
    assert rk.run(agent := make(), RiverSwim(), 2).guarantee == rk.run(agent, RiverSwim(), 2).guarantee == "proved"
    assert rk.run(agent, RiverSwim(mirrored=True), 2).guarantee == "none"


def test_the_smallest_time_limit_is_the_horizon():
    assert rk.Task(gym.wrappers.TimeLimit(gym.make("rekwire/RiverSwim-v0"), 40)).horizon == 20
    assert rk.Task(gym.wrappers.TimeLimit(Walk(horizon=9), 5)).horizon == 5


class Cut(Walk):
    def step(self, action):
        return *super().step(action)[:3], self.position == 2, {}


def test_a_cut_before_the_horizon_ends_the_guarantee():
    limited = rk.Task(gym.wrappers.TimeLimit(Walk(stationary=True), 3), horizon=6)
    assert rk.certify(rk.Rekwire(), limited, 0.5, max_episodes=0).guarantee == "none"
    result = rk.run(rk.Rekwire(), Cut(stationary=True), 20)
    assert (result.guarantee, result.cuts > 0) == ("none", True)


class PaysLate(gym.Env):
    """One state. Action 0 pays 0.2, and action 1 pays 1 from stage ``start`` on."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def __init__(self, start, **facts):
        self.start, self.facts = start, {"horizon": 10, "reward_range": (0, 1)} | facts

    def reset(self, *, seed=None, options=None):
        self.stage = -1
        return 0, {}

    def step(self, action):
        self.stage += 1
        return 0, float(self.stage >= self.start) if action else 0.2, False, False, {}


@pytest.mark.parametrize(("start", "deterministic", "episodes"), [(2, True, 60), (9, True, 200), (5, False, 3000)])
def test_an_undeclared_premise_is_tested_and_never_proved(start, deterministic, episodes):
    env, best = PaysLate(start, deterministic=deterministic), 0.2 * start + 10 - start
    certificate = rk.certify(rk.Rekwire(), env, 0.1, max_episodes=50)
    assert certificate.guarantee != "proved"
    assert certificate.upper >= best
    result = rk.run(agent := rk.Rekwire(), env, episodes)
    assert result.guarantee != "proved"
    assert [agent.act(0, stage) for stage in range(10)] == [0] * start + [1] * (10 - start)


@pytest.mark.parametrize("make", [rk.Rekwire, rk.ClassicRekwire, lambda: rk.RMax(epsilon=5.0, gamma=0.5)])
def test_declaring_stationarity_is_what_earns_proved(make):
    assert [rk.run(make(), Walk(**facts), 2).guarantee for facts in ({}, {"stationary": True})] == ["assumed", "proved"]


@pytest.mark.parametrize("stationary", [None, True])
def test_fresh_episodes_confirm_the_lower_bound_on_a_stepped_env(stationary):
    lake = gym.make("FrozenLake-v1", desc=["SH", "FG"], is_slippery=False, max_episode_steps=4)
    blurred = gym.wrappers.TransformObservation(lake, lambda state: state % 2, gym.spaces.Discrete(2))
    certificate = rk.certify(agent := rk.Rekwire(audit=False), rk.Task(blurred, stationary=stationary), 0.4)
    assert certificate.lower <= rk.Task(lake).policy_value(lambda state, stage: agent.act(state % 2, stage))


@pytest.mark.parametrize("rules", [{"natural": True, "sab": False}, {"sab": True}])
def test_a_natural_is_not_taken_for_a_later_soft_21(rules):
    result = rk.run(agent := rk.Rekwire(), rk.Task("Blackjack-v1", horizon=3, env_kwargs=rules), 30_000)
    assert (result.guarantee, result.settings["share_stages"]) == ("proved", False)
    assert agent.predictions((21, 10, 1), 1)[0] in (None, pytest.approx(0.889, abs=0.25))


def stretched(scale, shift):
    phi = np.einsum("ab,sf->sabf", np.eye(2), np.column_stack([scale * np.arange(20) + shift, np.ones(20)]))
    return FiniteMDP(np.full((20, 2, 20), 0.05), [[0, 1]] * 20, horizon=10, features=phi.reshape(20, 2, 4))


def test_no_norm_bound_is_guessed_and_the_units_of_features_do_not_matter():
    regrets, bounds = [], []
    for scale, shift in ((10, 0), (1e-3, 0), (1, 500)):
        regrets.append(rk.run(agent := rk.Rekwire(), stretched(scale, shift), 100).regret.sum())
        certificate = rk.certify(agent, stretched(scale, shift), 1.0, max_episodes=0)
        bounds.append((certificate.lower, certificate.upper))
        assert certificate.lower <= 10 <= certificate.upper + 1e-9
    assert regrets == pytest.approx([regrets[0]] * 3, abs=1)
    assert np.ptp(bounds, axis=0) == pytest.approx([0, 0], abs=0.05)


def test_a_value_range_that_holds_only_for_optimal_play():
    ending = FiniteMDP([[[1.0, 0], [0, 1.0]], [[0, 1.0]] * 2], [[-5, -1], [0, 0]], horizon=4, terminal=[False, True])
    task = rk.Task(ending, value_range=(-1, 0))
    certificate = rk.certify(agent := rk.Rekwire(), task, 0.5, max_episodes=0)
    assert certificate.lower <= task.policy_value(agent.act) == -20
    rk.run(agent, task, 3)
    assert agent.predictions(0) == pytest.approx([-6, -1])


def test_white_noise_in_a_kernel_is_noise_on_the_labels():
    regressor, unknowns = Kernel(RBF(1) + WhiteKernel(0.1), noise=0, norm_bound=1, cells=1), 0
    while regressor.predict([0.0]) is None and unknowns < 5000:
        regressor.update([0.0], 0.5)
        unknowns += 1
    assert 1 < unknowns <= min(regressor.budget, 4999)
    with pytest.raises(ValueError, match="pass noise="):
        Kernel(RBF(1) * (RBF(2) + WhiteKernel()))


def test_a_tables_settings_are_used_or_refused():
    with pytest.raises(ValueError, match=r"label_range=\(5.0, 6.0\) does not cover"):
        rk.run(rk.Rekwire(Tabular(label_range=(5, 6), noise=100)), RiverSwim(), 1)
    result = rk.run(rk.Rekwire(Tabular(noise=100)), RiverSwim(), 300)
    assert (result.guarantee, result.unknowns.sum()) == ("none", result.steps)
    with pytest.raises(ValueError, match="cells=2"):
        rk.run(rk.Rekwire(Tabular(cells=2)), RiverSwim(), 50)


def test_a_known_answer_stays_known_under_known_only_backups():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        task = FiniteMDP(np.eye(3)[rng.integers(3, size=(3, 2))], rng.random((3, 2)), horizon=3, reward_noise=0.1)
        agent, known = rk.ClassicRekwire(Linear()), set()
        for _ in range(25):
            rk.run(agent, task, 12, seed=seed)
            now = {(0, a, answer) for a, answer in enumerate(agent.predictions(0)) if answer is not None}
            now |= {(2, s, a) for s in range(3) for a, q in enumerate(agent.predictions(s, 2)) if q is not None}
            assert known <= now
            known = now
        assert known
        assert rk.audit(agent, task).violations == 0


def test_the_radius_under_relabelling_holds_for_a_theta_chosen_after_the_noise():
    """With one weight and n labels, the worst θ adds its shrinkage to the noise's error in full."""
    n, ridge, bound = 4, 4.0, 2.0
    radius = confidence.ellipsoid_radius(1.0, bound, ridge, np.log(2), np.log(20), True)
    mixture = confidence.ellipsoid_radius(1.0, bound, ridge, np.log(2), np.log(20))
    errors = (abs(np.random.default_rng(0).normal(0, n**0.5, 4000)) + ridge * bound) / np.sqrt(n + ridge)
    assert (errors > radius).mean() <= 0.05
    task = FiniteMDP([[[1.0]]], [[0.5]], horizon=2, reward_noise=1.0)
    rk.run(agent := rk.Rekwire(Linear(norm_bound=bound, ridge=ridge)), task, 2)
    certificate = rk.certify(agent, task, 9.0, delta=0.05 / 0.9 * 2, max_episodes=0)
    assert certificate.guarantee == "assumed"
    assert agent.learner.core.snapshots[3][0].fit.radii[0] == pytest.approx(radius) != mixture


class Hidden(gym.Env):
    """A random MDP whose rewards may depend on the stage, and whose states may look alike."""

    def __init__(self, seed):
        rng, self.staged, self.aliased = np.random.default_rng(seed), seed % 3 == 1, seed % 4 == 2
        self.transitions = rng.dirichlet(np.full(3, 0.3), (3, 2))
        self.rewards = rng.random((3 if self.staged else 1, 3, 2)) * np.ones((3, 1, 1))
        self.observation_space, self.action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)
        self.facts = {"horizon": 3, "reward_range": (0, 1)}

    def see(self, state):
        return state % 2 if self.aliased else state

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.stage = 0, 0
        return 0, {}

    def step(self, action):
        reward, chances = self.rewards[self.stage, self.state, action], self.transitions[self.state, action]
        self.state, self.stage = int(chances.cumsum().searchsorted(self.np_random.random() * 0.999999)), self.stage + 1
        return self.see(self.state), reward, False, False, {}

    def value(self, horizon, policy=None):
        values = np.zeros(3)
        for stage in reversed(range(horizon)):
            q = self.rewards[stage] + self.transitions @ values
            values = q.max(1) if policy is None else q[range(3), [policy(self.see(s), stage) for s in range(3)]]
        return values[0]


def test_claims_on_random_stepped_envs_are_wrong_in_at_most_a_delta_share():
    wrong, proved = 0, 0
    for seed in range(40):
        env, horizon = Hidden(seed), 3 - (seed % 5 == 0)
        limited = gym.wrappers.TimeLimit(gym.wrappers.TimeLimit(env, horizon), 7)
        declared = None if env.aliased or seed % 7 == 3 else not env.staged
        phi = np.eye(6).reshape(3, 2, 6) * 10.0 ** np.random.default_rng(seed).integers(-3, 4, 6)
        task, agent = rk.Task(limited, stationary=declared), rk.Rekwire(features=phi if seed % 6 == 5 else None)
        certificate = rk.certify(agent, task, 0.9, seed=seed, max_episodes=600)
        holds = (
            certificate.lower <= env.value(horizon, agent.act) <= env.value(horizon) + 1e-9 <= certificate.upper + 2e-9
        )
        if certificate.result.guarantee == "proved":
            values = np.append(q_table(agent, task).max(2), np.zeros((1, 3)), axis=0)
            for stage, state in np.ndindex(horizon, 3):
                backups = env.rewards[stage, state] + env.transitions[state] @ values[stage + 1]
                errors = np.array(agent.predictions(state, stage), float) - backups
                holds &= not (abs(errors) > 0.1 * (horizon - stage) + 1e-9).any()
        wrong, proved = wrong + (not holds), proved + (certificate.guarantee == "proved")
        assert declared is not None or "proved" not in (certificate.guarantee, certificate.result.guarantee)
    assert proved >= 15
    assert wrong <= 2


class Sooner(gym.Env):
    """A corridor in which one may also turn on the spot. Its end pays less the later it is reached."""

    observation_space, action_space = gym.spaces.Discrete(20), gym.spaces.Discrete(5)
    facts = {"horizon": 100, "reward_range": (0, 1)}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        self.position = self.facing = self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        self.facing = (self.facing + (action == 0) - (action == 1)) % 4
        self.position = max(self.position + (action == 2) * {0: 1, 2: -1}.get(self.facing, 0), 0)
        return (
            4 * self.position + self.facing,
            (self.position == 4) * (1 - 0.009 * self.steps),
            self.position == 4,
            False,
            {},
        )


def test_of_equal_rewards_the_sooner_wins():
    assert rk.run(rk.Rekwire(), Sooner(), 300).final_return > 0.9


@pytest.mark.parametrize("make", [rk.Rekwire, lambda: rk.Rekwire(Linear())])
def test_a_huge_observation_is_refused_and_changes_nothing(make):
    env = Walk(gym.spaces.Box(-np.inf, np.inf, (1,), float), lambda position: [position])
    rk.run(agent := make(), env, 10)
    before, env.observe = agent.q_values([1.0]), lambda position: [1e200]
    with pytest.raises(ValueError, match="1e"):
        rk.run(agent, env, 1)
    assert np.array_equal(agent.q_values([1.0]), before)


def test_a_row_of_a_data_frame_is_an_input():
    (regressor := Tabular(m=1)).update([1.0, 2.0], 0.5)
    answers = regressor.predict_batch(pandas.DataFrame([[1, 2], [3, 4], [1, 2]], columns=["a", "b"]))
    assert answers == pytest.approx([0.5, np.nan, 0.5], nan_ok=True)


class Stray(rk.features.FeatureMap):
    dimension = 4

    def sparse(self, state):
        return np.arange(3)[:, None] + 10**7 * (state == 1), np.arange(1.0, 4)[:, None]


@pytest.mark.parametrize("make", [rk.Rekwire, rk.ClassicRekwire])
def test_a_feature_index_outside_the_dimension_is_refused(make):
    with pytest.raises(ValueError, match="outside 0 to 3"):
        rk.run(make(Linear(norm_bound=1.0), Stray()), Walk(), 50)


@pytest.mark.parametrize("regressor", [Tabular(), Linear()], ids=repr)
def test_acting_from_a_second_thread_is_safe_and_changes_nothing(regressor):
    task, agent, stop, errors = rk.envs.DeepSea(10, True), rk.Rekwire(regressor), threading.Event(), []
    expected = rk.run(rk.Rekwire(regressor), task, 1500).returns
    rk.run(agent, task, 0)

    def act():
        try:
            while not stop.wait(1e-4):
                for state in range(0, 100, 7):
                    agent.act(state, 3)
        except Exception as error:
            errors.append(error)

    (thread := threading.Thread(target=act)).start()
    try:
        returns = rk.run(agent, task, 1500).returns
    finally:
        stop.set()
        thread.join()
    assert not errors
    assert np.array_equal(returns, expected)


class Vectors:
    num_envs = 2


class DeepMind:
    def observation_spec(self):
        pass


@pytest.mark.parametrize(
    ("env", "advice"), [(Vectors(), "a single one"), (DeepMind(), "dm_env"), ("foo:Bar-v0", "cannot make")]
)
def test_advice_fits_the_env_that_was_passed(env, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        rk.Task(env)
