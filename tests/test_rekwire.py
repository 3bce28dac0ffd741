"""Both forms of REKWIRE, with every kind of regressor."""

import gc
import weakref

import gymnasium as gym
import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF

import rekwire as rk
from rekwire.envs import CombinationLock, DeepSea, FiniteMDP, Fork, LinearMDP, RichLock, RiverSwim, Rotated
from rekwire.regressors import Kernel, Linear, Memorization, Tabular
from support import Corridor, Mean, Walk, q_table, random_arrays, random_mdp, recorded

REGRESSORS = {
    "tabular": Tabular,
    "linear": Linear,
    "kernel": lambda: Kernel(RBF(0.2), noise=0.0, norm_bound=3.0),
    "plain": Mean,
    "memorization": Memorization,
}
AGENTS = {
    "default": rk.Rekwire,
    "separate": lambda regressor: rk.Rekwire(regressor, share_stages=False),
    "strict": lambda regressor: rk.Rekwire(regressor, share_stages=False, optimism="CAP"),
    "classic": rk.ClassicRekwire,
}


@pytest.mark.quick
@pytest.mark.uncompiled
@pytest.mark.parametrize("agent", AGENTS.values(), ids=AGENTS)
@pytest.mark.parametrize("regressor", REGRESSORS.values(), ids=REGRESSORS)
def test_every_pairing_opens_the_lock(agent, regressor):
    task, agent = CombinationLock(5), agent(regressor())
    result = rk.run(agent, task, episodes=80)
    assert result.final_return == task.policy_value(agent.act) == 1
    assert result.episode_unknowns[-10:].sum() == 0
    assert result.budgets is None or (result.unknowns <= result.budgets).all()
    assert not result.events


@pytest.mark.parametrize(
    ("task", "episodes", "most"),
    [
        (RiverSwim(), 2000, 22),
        ("FrozenLake-v1", 2000, 45),
        (DeepSea(10, True), 3000, 28),
        (DeepSea(20), 100, 40),
        ("Taxi-v4", 300, 14_500),
        (LinearMDP(), 200, 8),
        (Rotated(), 2000, 45),
    ],
    ids=lambda value: getattr(type(value), "__name__", ""),
)
def test_the_default_learns_untuned(task, episodes, most):
    task = rk.Task(task)
    regrets = [rk.run(rk.Rekwire(), task, episodes, seed=seed).regret.sum() for seed in range(9)]
    assert np.median(regrets) <= most
    assert max(regrets) <= 5 * most


@pytest.mark.parametrize("features", [None, np.eye(10).reshape(5, 2, 10)])
def test_rescaling_rewards_and_features_changes_nothing(features):
    transitions, rewards = random_arrays(0)
    regrets = []
    for scale in (1.0, 1024.0):
        task = FiniteMDP(
            transitions, scale * rewards, horizon=6, features=None if features is None else features / scale
        )
        regrets.append(rk.run(rk.Rekwire(), task, episodes=300).regret / scale)
    assert regrets[0] == pytest.approx(regrets[1])


def test_the_default_is_chosen_from_spaces_and_features():
    results = [rk.run(rk.Rekwire(), task, episodes=1) for task in ("FrozenLake-v1", LinearMDP(), "MountainCar-v0")]
    assert [result.settings["regressor"] for result in results] == ["Tabular", "Linear", "Kernel"]
    assert [result.guarantee for result in results] == ["proved", "assumed", "calibrated"]


@pytest.mark.parametrize(
    ("agent", "task", "guarantee"),
    [
        (rk.Rekwire(Tabular(m=5)), Fork(), "none"),
        (rk.Rekwire(Linear(noise=0.01)), Fork(), "calibrated"),
        (rk.Rekwire(Mean()), Fork(), "none"),
        (rk.Rekwire(), RichLock(3), "calibrated"),
        (rk.Rekwire(Tabular(), lambda s, a: [s, a]), Fork(), "assumed"),
        (rk.ClassicRekwire(), Fork(), "none"),
        (rk.ClassicRekwire(), CombinationLock(3), "proved"),
        (rk.ClassicRekwire(Linear()), CombinationLock(3), "assumed"),
    ],
    ids=lambda value: value if isinstance(value, str) else None,
)
def test_guarantees(agent, task, guarantee):
    result = rk.run(agent, task, episodes=5)
    assert (result.guarantee, bool(result.reason)) == (guarantee, True)


def literal_classic(steps, horizon, actions, m, caps):
    """Known-only backups with the count rule, checking each recorded action. Returns λ for each stage."""
    labels, unknowns, waiting = {}, np.zeros(horizon, int), None

    def q(stage, state, action):
        seen = labels.get((stage, state, action), [])
        return np.mean(seen) if len(seen) >= m else None

    for stage, state, action, reward, _, terminated in steps:
        answers = [q(stage, state, other) for other in range(actions)]
        assert action == max(
            range(actions), key=lambda a: (caps[stage] if answers[a] is None else answers[a], answers[a] is None)
        )
        if stage and waiting and answers[action] is not None:
            labels.setdefault(waiting[0], []).append(waiting[1] + answers[action])
        waiting = ((stage, state, action), reward) if answers[action] is None else None
        unknowns[stage] += waiting is not None
        if waiting and (terminated or stage == horizon - 1):
            labels.setdefault(waiting[0], []).append(reward)
    return unknowns


@pytest.mark.uncompiled
@pytest.mark.parametrize("seed", range(6))
def test_classic_follows_its_definition_and_theorem_1(seed):
    task, steps = recorded(random_mdp(seed))
    result = rk.run(rk.ClassicRekwire(Tabular(m=3)), task, episodes=400, seed=seed)
    assert result.unknowns.tolist() == literal_classic(steps, 4, 2, 3, task.facts.caps()).tolist()
    assert result.budgets.tolist() == [120, 90, 60, 30]
    assert (result.unknowns <= result.budgets).all()


@pytest.mark.parametrize("regressor", [Tabular(), Linear()], ids=repr)
def test_classic_obeys_theorem_1_with_sound_widths(regressor):
    result = rk.run(rk.ClassicRekwire(regressor), Fork(), episodes=60_000)
    assert result.episode_unknowns[-100:].sum() == 0
    assert (result.unknowns <= result.budgets).all()


def test_classic_opens_a_lock_of_30():
    assert rk.run(rk.ClassicRekwire(), CombinationLock(30), episodes=400).final_return == 1


@pytest.mark.parametrize(("task", "biased", "episodes"), [(Fork(), 0.05, 5000), (RiverSwim(), 0.1, 400_000)])
def test_known_only_backups_are_biased_and_relabelling_is_not(task, biased, episodes):
    classic = rk.ClassicRekwire(Tabular(m=100))
    relabelling = rk.Rekwire(Tabular(m=100), share_stages=False, optimism="cap")
    for agent in (classic, relabelling):
        rk.run(agent, task, episodes)
    assert task.policy_value(classic.act) == pytest.approx(biased)
    assert task.policy_value(relabelling.act) == pytest.approx(task.optimal_value(), rel=0.01)


def test_the_default_is_never_stuck_on_the_fork():
    for seed in range(30):
        rk.run(agent := rk.Rekwire(), Fork(), episodes=3000, seed=seed)
        assert Fork().policy_value(agent.act) == pytest.approx(0.2)


def test_rich_observations():
    assert rk.run(rk.Rekwire(), RichLock(6), episodes=200).final_return == 1


def test_a_plain_class_learns_random_transitions():
    rk.run(agent := rk.Rekwire(Mean(30)), task := RiverSwim(), episodes=300)
    assert task.policy_value(agent.act) > 0.95 * task.optimal_value()


@pytest.mark.parametrize(
    "make",
    [
        rk.Rekwire,
        lambda: rk.Rekwire(Tabular()),
        rk.ClassicRekwire,
        lambda: rk.RMax(3, 0.9),
        rk.DelayedQ,
        rk.QLearning,
        lambda: rk.E3(2),
    ],
)
def test_compiled_and_interpreted_runs_are_the_same(make):
    task, agents = LinearMDP(12, 3, 4, 5), (make(), make())
    fast, slow = (
        rk.run(agent, task, episodes=150, seed=3, compiled=mode)
        for agent, mode in zip(agents, (True, False), strict=True)
    )
    assert (fast.compiled, slow.compiled) == (True, False)
    assert np.array_equal(fast.returns, slow.returns)
    assert np.array_equal(fast.unknowns, slow.unknowns)
    assert np.array_equal(*(q_table(agent, task) for agent in agents))


@pytest.mark.parametrize(
    "make", [rk.Rekwire, lambda: rk.Rekwire(Linear()), lambda: rk.Rekwire(Mean(2)), rk.ClassicRekwire]
)
def test_asking_and_stopping_change_nothing(make):
    task, whole, parts = random_mdp(2, states=8), make(), make()
    expected, returns = rk.run(whole, task, episodes=60, seed=1).returns, []
    for episodes in (0, 1, 9, 50):
        returns += rk.run(parts, task, episodes, seed=1).returns.tolist()
        q_table(parts, task)
        task.policy_value(parts.act)
    assert returns == expected.tolist()


@pytest.mark.parametrize("make", [rk.Rekwire, rk.ClassicRekwire, lambda: rk.Rekwire(Linear()), lambda: rk.RMax(1, 0.9)])
def test_terminated_and_truncated_together(make):
    env = gym.make("FrozenLake-v1", is_slippery=False, max_episode_steps=6)
    rk.run(agent := make(), env, episodes=400)
    assert agent.q_values(14, 5)[2] == pytest.approx(1, abs=1e-4)
    assert rk.Task(env).policy_value(agent.act) == 1


def test_an_inner_time_limit_is_reported_and_not_learned():
    env = gym.wrappers.TimeLimit(gym.make("MountainCar-v0"), 1000)
    result = rk.run(rk.Rekwire(Tabular(), rk.features.Grid(4)), rk.Task(env, horizon=1000), episodes=2)
    assert result.cuts == 2
    assert "after 200 steps" in result.events[0].message or "after 200 steps" in result.events[-1].message
    # Every step costs 1, so a cut that was learned as an ending would look like an escape.
    stuck = rk.Task(gym.wrappers.TimeLimit(FiniteMDP([[[1.0]]], [[-1.0]], horizon=10), 3), horizon=10)
    rk.run(agent := rk.Rekwire(), stuck, episodes=5)
    assert agent.q_values(0, 0) == pytest.approx([-10])


def test_reused_buffers_change_nothing():
    buffer, features = np.zeros(1, np.float32), np.zeros(15)

    def observe(position):
        buffer[0] = position
        return buffer

    def phi(observation, action):
        features[:] = np.arange(15) == 3 * observation[0] + action
        return features

    box = gym.spaces.Box(0, 4, (1,))
    reusing = rk.run(rk.Rekwire(features=phi), Walk(box, observe, reward=np.float32), episodes=20)
    fresh = rk.run(
        rk.Rekwire(features=lambda s, a: phi(s, a).tolist()), Walk(box, lambda p: np.array([p], float)), episodes=20
    )
    assert np.array_equal(reusing.lengths, fresh.lengths)
    assert reusing.final_return == 1


class Fickle(Mean):
    def predict(self, x):
        return np.inf if x[3] else super().predict(x)


def bad_at_3(value):
    return lambda s, a: value if s == 3 else np.eye(15)[3 * s + a]


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        (
            rk.RMax(),
            Walk(reward=lambda paid: 5.0 * paid),
            r"reward 5.0 at episode \d+, stage \d+ is outside reward_range",
        ),
        (rk.Rekwire(), Walk(reward=lambda paid: np.nan if paid else 0), r"episode \d+, stage \d+: the reward is nan"),
        (rk.Rekwire(features=bad_at_3([np.nan] * 15)), Walk(), r"stage \d+: the feature vector has nan"),
        (rk.Rekwire(features=bad_at_3([1.0])), Walk(), "dimension 1, but earlier ones had dimension 15"),
        (rk.Rekwire(Fickle()), Walk(), r"stage \d+: Fickle.predict returned inf"),
    ],
)
def test_bad_values_stop_the_run_and_keep_it(agent, env, message):
    with pytest.raises(ValueError, match=message) as caught:
        rk.run(agent, env, episodes=50)
    assert caught.value.result.episodes == agent.episodes == env.episodes - 1
    if not isinstance(getattr(agent, "regressor", None), Fickle):
        assert np.isfinite(agent.q_values(0)).all()


def test_the_bad_step_is_not_learned():
    task = rk.Task(FiniteMDP([[[1.0], [1.0]]], [[0.5, 3.0]], horizon=1), reward_range=(0, 1), value_range=(0, 1))
    with pytest.raises(ValueError, match=r"reward 3\.0 at episode 1, stage 0"):
        rk.run(agent := rk.RMax(m=1), task, episodes=5)
    assert agent.predictions(0) == [0.5, None]


@pytest.mark.parametrize(
    ("agent", "task"),
    [
        (rk.Rekwire(Linear(norm_bound=1.0), rk.features.Tiles(1000, 8)), "MountainCar-v0"),
        (rk.ClassicRekwire(Linear(), rk.features.Fourier(100)), "MountainCar-v0"),
        (rk.Rekwire(Linear(), share_stages=False), rk.Task(DeepSea(40), horizon=50_000)),
    ],
)
def test_too_much_memory(agent, task):
    with pytest.raises(MemoryError, match=r"would need [\d,.]+ GB"):
        rk.run(agent, task, episodes=1)


def test_an_agent_stays_with_its_task():
    with pytest.raises(ValueError, match="met no task"):
        rk.Rekwire().act(0)
    rk.run(agent := rk.Rekwire(), RiverSwim(), episodes=1)
    for other in (Fork(), RiverSwim(horizon=5)):
        with pytest.raises(ValueError, match="new agent"):
            rk.run(agent, other, episodes=1)
    with pytest.raises(ValueError, match="from 0 to 19"):
        agent.act(0, 20)


def test_stopping_rules():
    result = rk.run(rk.Rekwire(), RiverSwim(), steps=50)
    assert (result.episodes, result.steps) == (3, 60)
    result = rk.run(rk.Rekwire(), RiverSwim(), episodes=100, budget=70, stop_at_budget=True)
    assert result.episode_unknowns[:-1].sum() < 70 <= result.unknowns.sum()


@pytest.mark.parametrize(("regressor", "make"), [(None, Walk), (None, Corridor), (Linear(), Walk), (Mean(), Walk)])
def test_an_agent_is_freed_without_the_cycle_collector(regressor, make):
    rk.run(rk.Rekwire(regressor), make(), 5)  # Compilation makes cycles of its own.
    gc.disable()
    try:
        rk.run(agent := rk.Rekwire(regressor), env := make(), 5)
        agent.act(env.reset()[0])
        store = weakref.ref(agent.learner.core.store)
        del agent
        assert store() is None
    finally:
        gc.enable()
