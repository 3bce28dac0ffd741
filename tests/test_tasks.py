"""Tasks, their facts, the solver and feature maps."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from scipy.sparse import csr_array
from sklearn.kernel_approximation import RBFSampler
from sklearn.preprocessing import PolynomialFeatures

import rekwire as rk
from envs.four_rooms import FourRooms
from envs.puddle_world import PuddleWorld
from rekwire import features
from rekwire.envs import DeepSea, DiscreteActions, FiniteMDP
from rekwire.envs.model import alias_tables
from rekwire.regressors import Linear, Tabular
from support import Walk, dense_q, random_arrays, random_mdp

BUILT_IN = [name for name in gym.registry if name.startswith("rekwire/")]


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_tasks_pass_gymnasiums_checker(name):
    check_env(gym.make(name).unwrapped)
    assert rk.Task(name.removeprefix("rekwire/").removesuffix("-v0").upper()).name == name


@pytest.mark.parametrize("make", [FourRooms, PuddleWorld])
def test_example_tasks_pass_gymnasiums_checker(make):
    check_env(make(), skip_render_check=True)
    assert rk.Task(make()).space.actions == 4


@pytest.mark.parametrize(
    ("task", "value"),
    [
        ("RiverSwim", 3.39726),
        ("Rotated", 3.39726),
        ("Fork", 0.2),
        ("CombinationLock", 1),
        ("DeepSea", 0.99),
        ("FrozenLake-v1", 0.74419),
        ("Taxi-v4", 7.93),
    ],
)
def test_known_optimal_values(task, value):
    assert rk.Task(task).optimal_value() == pytest.approx(value, abs=1e-5)


@pytest.mark.parametrize("seed", range(15))
def test_the_solver_against_the_textbook_recursion(seed):
    transitions, rewards = random_arrays(seed, states=3 + seed, actions=1 + seed % 3, low=-1)
    terminal, horizon = [1] * (seed % 2), 1 + seed
    given = csr_array(transitions.reshape(-1, 3 + seed)) if seed % 4 == 0 else transitions.tolist()
    mdp = FiniteMDP(given, rewards, horizon=horizon, terminal=terminal)
    expected = dense_q(transitions, rewards, horizon, terminal)
    assert mdp.solve() == pytest.approx(expected)
    assert mdp.policy_value(expected.argmax(2)) == pytest.approx(expected[0, 0].max())
    discounted = dense_q(0.8 * transitions, rewards / 0.8, 200, terminal)[0]
    assert mdp.model.solve_discounted(0.8) == pytest.approx(discounted)


@pytest.mark.parametrize("stepped", [False, True])
@pytest.mark.parametrize(
    "make", [lambda: random_mdp(1), lambda: rk.Task("FrozenLake-v1", horizon=30).env, lambda: DeepSea(2, True)]
)
def test_sampled_returns_match_exact_evaluation(make, stepped):
    env = make()
    task = rk.Task(
        gym.wrappers.RecordEpisodeStatistics(env)
        if stepped
        else FiniteMDP(rk.Task(env).model, horizon=rk.Task(env).horizon)
    )
    assert task.simulated != stepped
    result = rk.run(rk.QLearning(exploration=1.0), task, episodes=4000)
    values = np.zeros(task.model.states)
    for _ in range(task.horizon):
        values = task.model.backup(values).mean(1)
    error = 4 * result.returns.std() / np.sqrt(4000)
    assert result.returns.mean() == pytest.approx(task.model.start @ values, abs=error)
    assert result.regret.mean() == pytest.approx(
        task.optimal_value() - task.model.start @ values, abs=4 * result.regret.std() / np.sqrt(4000) + 1e-9
    )


@pytest.mark.parametrize("seed", range(20))
def test_alias_tables_keep_the_distribution(seed):
    chances = np.random.default_rng(seed).dirichlet(np.full(1 + seed, 10.0 ** (seed % 3 - 1)), 3).ravel()
    keep, alias = alias_tables((1 + seed) * np.arange(4), chances)
    keep = keep.clip(0, 1)
    assert (keep + np.bincount(alias, 1 - keep, len(keep))) / (1 + seed) == pytest.approx(chances, abs=1e-12)


def test_deep_seas_mapping_stays_and_one_action_does_not_solve_it():
    env = DeepSea(12)

    def play(policy, seed):
        state, total = env.reset(seed=seed)[0], 0.0
        for _ in range(12):
            state, reward, *_ = env.step(policy(state))
            total += reward
        return total

    mapping = DeepSea(12).right.ravel()
    assert [play(mapping.__getitem__, seed) for seed in range(3)] == pytest.approx([0.99] * 3)
    assert max(play(lambda _: 0, 0), play(lambda _: 1, 0)) <= 0


def test_caps_allow_for_early_endings():
    facts = rk.envs.Facts(3, (-2, -1))
    assert (facts.caps().tolist(), facts.floors().tolist()) == ([-1, -1, -1, 0], [-6, -4, -2, 0])
    facts = rk.envs.Facts(3, (1, 2), value_range=(0, 5))
    assert (facts.caps().tolist(), facts.floors().tolist()) == ([5, 4, 2, 0], [1, 1, 1, 0])


def test_facts_do_not_survive_wrappers_that_could_change_them():
    lake = gym.make("FrozenLake-v1", is_slippery=False)
    assert rk.Task(lake).facts.deterministic
    assert not rk.Task(gym.wrappers.TransformReward(lake, lambda reward: 10 * reward)).facts.has_reward_range
    blurred = rk.Task(gym.wrappers.TransformObservation(lake, lambda state: state // 2, spaces.Discrete(8)))
    assert (blurred.model, blurred.facts.deterministic, blurred.facts.reward_range) == (None, False, (0, 1))
    fickle = rk.Task(gym.make("Taxi-v4", fickle_passenger=True))
    assert (fickle.model, fickle.facts.deterministic) == (None, False)


def test_discrete_actions():
    env = DiscreteActions(gym.make("Pendulum-v1"), bins=5)
    assert env.table.ravel().tolist() == [-2, -1, 0, 1, 2]
    assert rk.run(rk.Rekwire(Tabular(), features.Grid(3)), env, episodes=1).steps == 200


SPACES = {
    "shifted": (spaces.Discrete(5, start=-2), lambda p: p - 2),
    "tuple": (spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2, start=1)]), lambda p: (p // 2, p % 2 + 1)),
    "multi": (spaces.MultiDiscrete([3, 2]), lambda p: np.array(divmod(p, 2))),
    "dict": (spaces.Dict({"a": spaces.Discrete(5), "b": spaces.MultiBinary(2)}), lambda p: {"b": [0, 1], "a": p}),
    "huge": (spaces.MultiBinary(200), lambda p: np.arange(200) < p),
    "matrix": (spaces.Box(0, 1, (2, 3)), lambda p: np.eye(6, dtype=np.float32)[p].reshape(2, 3)),
    "mixed": (spaces.Dict({"x": spaces.Box(0, 4, (1,)), "k": spaces.Discrete(2)}), lambda p: {"x": [p], "k": p % 2}),
}


@pytest.mark.parametrize(("space", "observe"), SPACES.values(), ids=SPACES)
def test_any_space(space, observe):
    agent = rk.Rekwire()
    assert rk.run(agent, Walk(space, observe, first_action=-1), episodes=60).final_return == 1
    assert agent.act(observe(3), 5) == 1


def test_a_feature_function_sees_the_envs_own_observations_and_actions():
    seen = set()

    def phi(observation, action):
        seen.add((observation, action))
        return [1.0, action]

    rk.run(rk.Rekwire(features=phi), Walk(*SPACES["tuple"], first_action=-1), episodes=1)
    assert {((0, 1), -1), ((0, 1), 0), ((0, 1), 1)} <= seen


@pytest.mark.parametrize("make", [features.Grid, features.Tiles, features.Fourier, features.RadialBasis])
def test_unbounded_dimensions(make):
    with pytest.raises(ValueError, match=r"dimensions \[1, 3\].*low= and high="):
        rk.run(rk.Rekwire(Linear(), make()), "CartPole-v1", episodes=1)
    with pytest.raises(ValueError, match=r"dimensions \[0\]"):
        make().bind(rk.Task(Walk(spaces.Box(-3.4e38, 3.4e38, (1,)))).space)


class OldGym(Walk):
    def step(self, action):
        return 0, 0.0, False, {}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rk.Task("FrozenLake-v1", horizon=0), "horizon=0"),
        (lambda: rk.Task("Pendulum-v1"), "DiscreteActions"),
        (lambda: rk.Task("CliffWalking-v1"), "horizon=100"),
        (lambda: rk.Task("NoSuchTask-v0"), "NoSuchTask"),
        (lambda: rk.Task("RiverSwim", reward_range=(1, 0)), "low <= high"),
        (lambda: rk.run(rk.Rekwire(), OldGym(), episodes=1), "shimmy"),
        (lambda: rk.run(rk.Rekwire(), Walk(observe=lambda p: 7), episodes=1), "outside the env's observation_space"),
        (lambda: FiniteMDP([[[0.5]]], [[0.0]], horizon=1), "sum to 0.5"),
    ],
)
def test_errors_say_what_to_do(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_feature_maps_by_hand():
    space = rk.Task(Walk(spaces.Box(0, 2, (1,)))).space
    assert features.Observation().bind(space)([1.5], 1).tolist() == [0, 0, 1.5, 1, 0, 0]
    assert features.Grid(2).bind(space)([2.0], 2).tolist() == [0, 0, 0, 0, 0, 1]
    assert features.Fourier(2).bind(space)([1.0], 0)[:3] == pytest.approx(np.array([1, 0, -1]) / np.sqrt(3))
    assert features.RadialBasis(2, 1.0).bind(space)([0.0], 0)[:2] == pytest.approx(
        np.array([1, np.exp(-0.5)]) / np.hypot(1, np.exp(-0.5))
    )
    assert features.as_features(PolynomialFeatures(2)).bind(space)([2.0], 0)[:3].tolist() == [1, 2, 4]
    assert features.OneHot().bind(rk.Task(Walk()).space)(3, 1).argmax() == 8
    tiles, waves = features.Tiles(4, 8).bind(space), features.RandomFourier(4000, 0.5).bind(space)
    assert tiles([0.51], 0) @ tiles([0.76], 0) == pytest.approx(0.5)
    assert waves([0.0], 0) @ waves([0.5], 0) == pytest.approx(np.exp(-0.5), abs=0.03)


@pytest.mark.parametrize(
    "phi",
    [
        features.Grid(5),
        features.Tiles(4, 2),
        features.Fourier(4),
        features.RadialBasis(5),
        features.RandomFourier(8),
        RBFSampler(n_components=12),
    ],
    ids=lambda phi: type(phi).__name__,
)
def test_every_feature_map_learns_a_walk(phi):
    task = Walk(spaces.Box(0, 4, (1,)), lambda position: [position])
    assert rk.run(rk.Rekwire(features=phi), task, episodes=60).final_return == 1
