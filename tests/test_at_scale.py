"""The short cuts that large tasks take leave the answers as they were."""

import gymnasium as gym
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import rekwire as rk
from rekwire._core.threads import one_thread
from rekwire.envs import FiniteMDP
from rekwire.regressors import Kernel
from support import Corridor, Mean, q_table, random_arrays, recorded


def test_discounted_rmax_keeps_many_states_within_epsilon1(tmp_path):
    env = FiniteMDP(*random_arrays(0, 120, 3), horizon=30)
    task, steps = recorded(env, reward_range=(0, 1))
    rk.run(agent := rk.RMax(2, 0.9, 0.05), task, 40)
    counts, rewards = np.zeros((120, 3, 120)), np.zeros((120, 3))
    for _, state, action, reward, successor, _ in steps:
        if counts[state, action].sum() < 2:
            counts[state, action, successor] += 1
            rewards[state, action] += reward
    known, q = counts.sum(2) == 2, np.full((120, 3), 10.0)
    for _ in range(300):
        q = np.where(known, (rewards + 0.9 * counts @ q.max(1)) / 2, 10.0)
    errors = q_table(agent, task)[0] - q
    assert known.sum() > 200 and errors.min() > -1e-9 and 0 < errors.max() <= 0.05

    agent.save(tmp_path / "agent")
    first, second = (rk.run(each, task, 50).to_frame() for each in (agent, rk.load(tmp_path / "agent")))
    assert first.equals(second)


@pytest.mark.parametrize(("states", "rationed"), [(20, False), (600, True)])
def test_rmax_says_when_its_planning_is_rationed(states, rationed):
    result = rk.run(rk.RMax(2), FiniteMDP(*random_arrays(0, states, 3), horizon=20), states)
    assert any("rationed" in event.message for event in result.events) == rationed


class Unshared(Mean):
    def configure(self, stage):
        """With this, each stage has a copy of its own."""


@pytest.mark.parametrize("m", [1, 3])
def test_stages_that_share_a_plug_ins_copy_learn_as_they_would_apart(m):
    task, agents = rk.Task("FrozenLake-v1", horizon=12), (rk.Rekwire(Mean(m)), rk.Rekwire(Unshared(m)))
    sharing = 0
    for _ in range(10):
        shared, apart = (rk.run(agent, task, 3) for agent in agents)
        assert shared.to_frame().equals(apart.to_frame())
        sharing += len(set(agents[0].learner.core.fit.like)) < len(set(agents[1].learner.core.fit.like))
    assert sharing


def test_a_settled_table_with_many_starts_stops_planning(monkeypatch):
    rk.run(agent := rk.Rekwire(), task := rk.Task("Taxi-v4"), 5000)
    passes, replan = [], type(agent.learner.core).replan
    monkeypatch.setattr(type(agent.learner.core), "replan", lambda *place: (passes.append(1), replan(*place))[1])
    assert rk.run(agent, task, 1000).regret.sum() == 0 and len(passes) < 10


def test_the_pooled_fit_is_the_same_on_any_number_of_threads():
    values = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            rk.run(agent := rk.Rekwire(Kernel(inducing=60)), Corridor(noise=0.02), 30)
            values.append(agent.q_values([0.4, 0.1]))
    assert np.array_equal(*values)


def test_too_many_inducing_points_are_refused_before_the_first_step():
    env = rk.envs.DiscreteActions(gym.make("Pendulum-v1"), bins=5000)
    with pytest.raises(MemoryError, match="inducing=5,000 for 5000 actions"):
        rk.Rekwire(Kernel(inducing=5000)).bind(env)


def test_an_error_in_a_spread_call_reaches_the_caller():
    with threadpool_limits(2), one_thread() as spread:
        assert spread(pow, range(9), [2] * 9) == [number**2 for number in range(9)]
        with pytest.raises(IndexError):
            spread([0, 1].__getitem__, range(4))


def test_optimism_grows_more_slowly_in_a_table_with_many_pairs():
    few, many = (rk.Rekwire() for _ in range(2))
    for agent, states in ((few, 20), (many, 400)):
        rk.run(agent, FiniteMDP(*random_arrays(0, states, 3), horizon=5), 3000)
    for core in (few.learner.core, many.learner.core):
        core.optimism.grow(3000)
        assert core.optimism.age**4 == pytest.approx(3000 * min(250 / core.store.pairs, 1))
    assert many.learner.core.store.pairs > 250 > few.learner.core.store.pairs
