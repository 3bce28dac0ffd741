"""``bind``, ``explore``, ``observe`` and ``track``, against ``run``."""

import pickle

import gymnasium as gym
import numpy as np
import pytest

import rekwire as rk
from rekwire.envs import DeepSea, RiverSwim
from rekwire.regressors import FlatModel, Kernel, Linear
from support import Corridor, Doors, Mean, Recorder, q_table, recorded, scalars, undeclared

AGENTS = {
    "table": rk.Rekwire,
    "discounted": lambda: rk.Rekwire(gamma=0.9),
    "linear": lambda: rk.Rekwire(Linear()),
    "plug-in": lambda: rk.Rekwire(Mean(3)),
    "classic": lambda: rk.ClassicRekwire(Mean(3)),
    "rmax": lambda: rk.RMax(3),
    "discounted rmax": lambda: rk.RMax(3, gamma=0.9),
    "delayed": rk.DelayedQ,
    "e3": lambda: rk.E3(3),
    "kwik rmax": lambda: rk.KwikRMax(FlatModel(6, 2, m=3)),
    "q": rk.QLearning,
    "lsvi": rk.LsviUcb,
    "rlsvi": rk.Rlsvi,
}


def play(agent, env, seed, horizon):
    (observation, _), total = env.reset(seed=seed), 0.0
    for stage in range(horizon):
        action = agent.explore(observation, stage)
        following, reward, terminated, truncated, _ = env.step(action)
        agent.observe(observation, stage, action, reward, following, terminated)
        observation, total = following, total + reward
        if terminated or truncated:
            break
    return total


def replay(agent, steps, explores):
    """Returns the count of λ."""
    unknowns = 0
    for stage, observation, action, reward, following, terminated in steps:
        assert not explores or agent.explore(observation, stage) == action
        unknowns += agent.observe(observation, stage, action, reward, following, terminated)
    return unknowns


@pytest.mark.parametrize("explores", [True, False])
@pytest.mark.parametrize("name", AGENTS)
def test_the_same_transitions_give_the_same_agent_as_run(name, explores):
    task, steps = recorded(RiverSwim())
    result = rk.run(ran := AGENTS[name](), task, 30, seed=3)
    fed = AGENTS[name]().bind(task, seed=3)
    assert replay(fed, steps[:600], explores) == result.unknowns.sum()
    assert (fed.episodes, fed.unknowns.tolist()) == (30, ran.unknowns.tolist())
    assert np.array_equal(q_table(fed, task), q_table(ran, task))
    assert np.array_equal(rk.run(fed, task, 10).returns, rk.run(ran, task, 10).returns)


@pytest.mark.parametrize(("make", "episodes"), [(lambda: Corridor(noise=0.02), 25), (Doors, 60)])
def test_so_they_do_with_a_kernel_or_hidden_state_and_no_facts(make, episodes):
    recorder = Recorder(make())
    task = undeclared(recorder)
    result = rk.run(ran := rk.Rekwire(), task, episodes)
    replay(fed := rk.Rekwire().bind(task), recorder.steps, explores=True)
    assert fed.unknowns.tolist() == result.unknowns.tolist()
    assert all(np.array_equal(fed.q_values(step[1], 2), ran.q_values(step[1], 2)) for step in recorder.steps[::20])


def test_an_action_other_than_the_chosen_one_is_judged_by_its_own_answer():
    task = rk.envs.FiniteMDP([[[1], [1]]], [[1.0, 0.0]], horizon=1)
    agent = rk.Rekwire(optimism=lambda unknown: unknown.floor).bind(task)
    agent.observe(0, 0, 0, 1.0, 0, False)
    for _ in range(5):
        assert agent.explore(0, 0) == 0
        assert not agent.observe(0, 0, 0, 1.0, 0, False)
    assert agent.explore(0, 0) == 0
    assert agent.observe(0, 0, 1, 0.0, 0, False)


def drive(agent, envs, steps):
    """A vector env's steps, and the returns of the episodes that ended."""
    observations, _ = envs.reset(seed=0)
    stages, totals, returns = np.zeros(envs.num_envs, int), np.zeros(envs.num_envs), []
    for _ in range(steps):
        actions = np.array([agent.explore(*each) for each in zip(observations, stages, strict=True)])
        following, rewards, terminated, truncated, _ = envs.step(actions)
        for own in np.flatnonzero(stages >= 0):
            agent.observe(observations[own], stages[own], actions[own], rewards[own], following[own], terminated[own])
        ended, totals, observations = terminated | truncated, totals + rewards, following
        returns += totals[ended].tolist()
        stages, totals = np.where(ended, 0, stages + 1), totals * ~ended
        for own in np.flatnonzero(ended):
            observations[own] = envs.envs[own].reset()[0]
            envs._autoreset_envs[own] = False
    return returns


def test_a_vector_env_drives_interleaved_episodes():
    envs, task = gym.make_vec("FrozenLake-v1", 8, "sync"), rk.Task("FrozenLake-v1")
    with rk.track(agent := rk.Rekwire(), task) as tracked:
        returns = drive(agent, envs, 1500)
        assert tracked.result().returns.tolist() == returns
    assert tracked.result().steps == 8 * 1500
    assert task.policy_value(agent.act) > 0.9 * task.optimal_value()


def test_interleaving_does_not_add_up_different_episodes_returns():
    def epsilon(count):
        agent = rk.Rekwire().bind(undeclared(RiverSwim()))
        for stage in range(20):
            for _ in range(count):
                agent.observe(5, stage, 1, 1.0, 5, False)
        return agent.ledger.settings["epsilon"]

    assert epsilon(10) == epsilon(1)


def test_a_reused_buffer_is_read_afresh():
    task, buffer = rk.Task(Corridor()), np.zeros(2)
    plain, reusing = rk.Rekwire(Kernel()).bind(task), rk.Rekwire(Kernel()).bind(task)
    for stage in range(20):
        plain.observe([0.04 * stage, 0.1], stage, 1, -1, [0.04 * (stage + 1), 0.1], False)
        before, buffer[:] = np.array([0.04 * stage, 0.1]), (0.04 * (stage + 1), 0.1)
        reusing.observe(before, np.int32(stage), np.array(1), np.float32(-1), buffer, np.False_)
    assert np.array_equal(plain.q_values([0.3, 0.1]), reusing.q_values([0.3, 0.1]))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ((9, 0, 0, 0.0, 0, False), "observation 9"),
        ((0, 20, 0, 0.0, 0, False), "stage=20"),
        ((0, -1, 0, 0.0, 0, False), "stage=-1"),
        ((0, 0, 2, 0.0, 0, False), "action 2"),
        ((0, 0, 0.5, 0.0, 0, False), "action 0.5"),
        ((0, 0, 0, float("nan"), 0, False), "reward"),
        ((0, 0, 0, 7.0, 0, False), "reward_range"),
        ((0, 0, 0, 0.0, None, False), "observation"),
    ],
)
def test_a_bad_step_is_refused_and_changes_nothing(step, message):
    agent = rk.RMax(1).bind(RiverSwim())
    before = pickle.dumps(agent)
    with pytest.raises(ValueError, match=message):
        agent.observe(*step)
    assert pickle.dumps(agent) == before


def test_an_agent_must_first_meet_its_task():
    with pytest.raises(ValueError, match="bind"):
        rk.Rekwire().explore(0, 0)


def test_handed_transitions_prove_nothing_outright():
    agent, env = rk.Rekwire().bind("RiverSwim"), RiverSwim()
    play(agent, env, 0, 20)
    result = rk.run(agent, env, 1)
    assert result.guarantee == "assumed" and "handed" in result.reason
    assert rk.run(agent, RiverSwim(mirrored=True), 1).guarantee == "none"


def test_a_discounted_agent_takes_one_endless_episode():
    env = RiverSwim()
    agent, (observation, _) = rk.Rekwire(gamma=0.95).bind(env), env.reset(seed=0)
    for stage in range(3000):
        following, reward, *_ = env.step(action := agent.explore(observation, stage))
        agent.observe(observation, stage, action, reward, following, False)
        observation = following
    assert [agent.act(state, 10**6) for state in range(6)] == env.model.solve_discounted(0.95).argmax(1).tolist()


def test_a_tracked_loop_reaches_tensorboard_and_can_go_on_from_its_checkpoint(tmp_path):
    env, agent = DeepSea(5), rk.Rekwire()
    with rk.track(agent, env, logdir=tmp_path, evaluate_every=50) as tracked:
        returns = [play(agent, env, seed, 5) for seed in range(30)]
    assert tracked.result().returns.tolist() == returns
    agent = rk.load(tmp_path)
    with rk.track(agent, env, logdir=tmp_path):
        with pytest.raises(ValueError, match="track"):
            agent.bind(env)
        play(agent, env, 30, 5)
    logged = scalars(tmp_path)
    assert logged["unknowns/total"][-1] == (31, agent.unknowns.sum())
    assert [step for step, _ in logged["evaluation/return"]] == [10, 20, 30]
