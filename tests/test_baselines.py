"""R-MAX, Delayed Q and their relatives, against literal transcriptions of the definitions."""

import math
from collections import defaultdict

import gymnasium as gym
import numpy as np
import pytest

import rekwire as rk
from rekwire import bounds
from rekwire.envs import FiniteMDP, Fork, LowerBoundMDP, RiverSwim, SysAdmin
from rekwire.regressors import FactoredModel, FlatModel, Tabular
from support import Walk, q_table, random_mdp, recorded


def literal_rmax(steps, upper, m, gamma, sweeps):
    q, samples = upper.copy(), defaultdict(list)
    for _, state, action, reward, successor, terminated in steps:
        assert action == q[state].argmax()
        if len(samples[state, action]) < m:
            samples[state, action].append((reward, successor, terminated))
            for _ in range(sweeps if len(samples[state, action]) == m else 0):
                values = q.max(1)
                for pair, seen in samples.items():
                    if len(seen) == m:
                        q[pair] = sum(r + gamma * values[s] * (not end) for r, s, end in seen) / m
    return q, sum(map(len, samples.values()))


def literal_delayed_q(steps, q, m, gamma, epsilon1, staged):
    """``q`` is [stage, state, action], with one stage if discounted, and otherwise a last one of zeros."""
    total, count, began, learn = np.zeros(q.shape), np.zeros(q.shape), np.zeros(q.shape), np.ones(q.shape, bool)
    last_change = unknowns = 0
    for t, (stage, state, action, reward, successor, terminated) in enumerate(steps, 1):
        pair = (stage * staged, state, action)
        assert action == q[pair[:2]].argmax()
        if began[pair] <= last_change:
            learn[pair] = True
        if learn[pair]:
            unknowns += 1
            if count[pair] == 0:
                began[pair] = t
            count[pair] += 1
            total[pair] += reward + (0 if terminated else gamma * q[(stage + 1) * staged, successor].max())
            if count[pair] == m:
                if q[pair] - total[pair] / m >= 2 * epsilon1:
                    q[pair], last_change = total[pair] / m + epsilon1, t
                elif began[pair] > last_change:
                    learn[pair] = False
                total[pair] = count[pair] = 0
    return q, unknowns


@pytest.mark.parametrize("seed", [1, 2, 4, 5, 7, 8])
def test_rmax_step_by_step(seed):
    task, steps = recorded(random_mdp(seed, horizon=15, actions=3), reward_range=(0, 1))
    upper = np.random.default_rng(seed).uniform(9, 10, (5, 3)) if seed > 4 else None
    result = rk.run(agent := rk.RMax(4, 0.9, 0.01, upper=upper), task, episodes=60, seed=seed)
    sweeps = math.ceil(math.log(1 / (0.01 * 0.1)) / 0.1)
    q, unknowns = literal_rmax(steps, np.full((5, 3), 10.0) if upper is None else upper, 4, 0.9, sweeps)
    assert q_table(agent, task)[0] == pytest.approx(q)
    assert result.unknowns.sum() == unknowns <= result.total_budget


@pytest.mark.parametrize("gamma", [0.8, None])
@pytest.mark.parametrize("seed", range(6))
def test_delayed_q_step_by_step(seed, gamma):
    task, steps = recorded(random_mdp(seed, horizon=6, actions=3), reward_range=(-1, 1))
    result = rk.run(agent := rk.DelayedQ(3, gamma, 0.05), task, episodes=500, seed=seed)
    start = np.array([1 / (1 - gamma)]) if gamma else np.arange(6.0, -1, -1)
    q, unknowns = literal_delayed_q(steps, start[:, None, None] * np.ones((5, 3)), 3, gamma or 1, 0.05, not gamma)
    assert q_table(agent, task)[: 1 if gamma else 6] == pytest.approx(q[:6])
    assert result.unknowns.sum() == unknowns < result.steps


def test_unknown_pairs_and_a_full_replan():
    chain = FiniteMDP(np.eye(3)[[1, 2, 2]][:, None], [[0.0], [0.0], [0.5]], horizon=5)
    task = rk.Task(chain, reward_range=(0, 1))
    rk.run(agent := rk.RMax(m=2, gamma=0.95, epsilon1=1e-4), task, episodes=0)
    assert agent.q_values(0) == pytest.approx([20])
    rk.run(agent, task, episodes=2)
    assert q_table(agent, task)[0].ravel() == pytest.approx([9.025, 9.5, 10], abs=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_strict_rekwire_is_finite_horizon_rmax(seed):
    runs = []
    for agent in (rk.Rekwire(Tabular(m=3), share_stages=False, optimism="cap"), rk.RMax(3, share_stages=False)):
        task, steps = recorded(random_mdp(seed))
        rk.run(agent, task, episodes=40, seed=seed)
        runs.append((steps, q_table(agent, task)))
    assert runs[0][0] == runs[1][0]
    samples = defaultdict(list)
    for stage, state, action, *outcome in steps:
        samples[stage, state, action].append(outcome)
    q = task.facts.caps()[:, None, None] * np.ones((5, 2))
    for (stage, state, action), seen in sorted(samples.items(), reverse=True):
        if len(seen) >= 3:
            q[stage, state, action] = np.mean([r + (not end) * q[stage + 1, s].max() for r, s, end in seen[:3]])
    assert runs[0][1] == pytest.approx(q[:-1])
    assert runs[1][1] == pytest.approx(q[:-1])


@pytest.mark.parametrize("seed", range(3))
def test_kwik_rmax_with_dice_is_rmax(seed):
    task = random_mdp(seed, horizon=12)
    agents = rk.KwikRMax(FlatModel(5, 2, m=4), 0.9, 1e-6), rk.RMax(4, 0.9, 1e-6)
    first, second = (rk.run(agent, task, episodes=40, seed=seed) for agent in agents)
    assert np.array_equal(first.returns, second.returns)
    assert np.array_equal(first.unknowns, second.unknowns)
    assert q_table(agents[0], task) == pytest.approx(q_table(agents[1], task))


def test_factored_rmax_needs_far_fewer_lambda():
    ring = SysAdmin(5)
    agent = rk.KwikRMax(FactoredModel(ring.sizes, 6, ring.parents, ring.reward, m=30, shared_actions=True), 0.9)
    factored, flat = (rk.run(each, ring, episodes=300) for each in (agent, rk.RMax(30, 0.9)))
    assert factored.unknowns.sum() <= factored.total_budget == 5 * 5 * 30
    assert 4 * factored.unknowns.sum() < flat.unknowns.sum()
    assert ring.policy_value(agent.act) > 0.98 * ring.optimal_value()


def test_e3_wanders_then_explores_then_exploits():
    task, steps = recorded(RiverSwim(horizon=50))
    result = rk.run(agent := rk.E3(m=40, gamma=0.95), task, episodes=200)
    counts = np.zeros((6, 2))
    for _, state, action, *_ in steps:
        assert counts[state].min() >= 40 or action == counts[state].argmin()
        counts[state, action] += 1
    assert result.unknowns.sum() == 6 * 2 * 40
    assert [agent.act(state) for state in range(6)] == [1] * 6
    assert {action for _, _, action, *_ in steps[-500:]} == {1}


def test_settings_from_the_theory_are_accurate():
    task = rk.Task(random_mdp(2, horizon=50, states=3), reward_range=(0, 1))
    optimal = task.model.solve_discounted(0.5)
    for agent in (rk.RMax(gamma=0.5, epsilon=0.3), rk.DelayedQ(gamma=0.5, epsilon=0.3)):
        result = rk.run(agent, task, episodes=20_000)
        assert result.guarantee == "proved"
        assert q_table(agent, task)[0].max(1) == pytest.approx(optimal.max(1), abs=0.3)
    assert result.settings["m"] == math.ceil(4 / (2 * 0.05**2) * math.log(3 * 6 / 0.05 * (1 + 6 / (0.05 * 0.5))))


def test_rekwire_from_an_overall_accuracy():
    agent = rk.Rekwire.from_accuracy(Fork(), epsilon=0.14, delta=0.05)
    reading = rk.meter(agent, Fork(), epsilon=0.14, episodes=1)
    result = rk.run(agent, Fork(), episodes=500_000)
    assert (result.guarantee, reading.optimism_failures) == ("proved", 0)
    assert 0 < (result.regret > 0.14).sum() <= bounds.rekwire_episodes(result.total_budget, 1.0, 0.14, 0.05)
    assert result.regret[-1000:].sum() == 0
    assert rk.audit(agent, Fork()).violations == 0


@pytest.mark.parametrize(
    "agent", [rk.RMax(), rk.RMax(gamma=0.9), rk.DelayedQ(), rk.E3(), rk.Rekwire(Tabular())], ids=repr
)
def test_tables_refuse_continuous_observations(agent):
    with pytest.raises(ValueError, match="Grid"):
        rk.run(agent, "MountainCar-v0", episodes=1)


def huge_walk():
    return Walk(gym.spaces.MultiDiscrete([1000] * 40), lambda position: np.full(40, position))


@pytest.mark.parametrize("make", [rk.RMax, rk.DelayedQ, rk.QLearning])
@pytest.mark.parametrize("gamma", [None, 0.9])
def test_tables_hold_only_the_states_that_they_meet(make, gamma, tmp_path):
    small = rk.run(make(gamma=gamma), Walk(), 300)
    for episodes in (100, 300):
        huge = rk.run(make(gamma=gamma), huge_walk(), episodes, logdir=tmp_path, resume=True)
    assert huge.to_frame().equals(small.to_frame())


@pytest.mark.parametrize(
    ("agent", "message"), [(rk.KwikRMax(FlatModel(2, 3)), "all pairs"), (rk.RMax(gamma=0.9, epsilon=0.1), "m by hand")]
)
def test_what_depends_on_all_states_refuses_huge_tasks(agent, message):
    with pytest.raises(MemoryError, match=message):
        rk.run(agent, rk.Task(huge_walk(), deterministic=False), episodes=1)


@pytest.mark.parametrize("make", [rk.RMax, rk.DelayedQ])
def test_tables_over_a_grid(make):
    task = Walk(gym.spaces.Box(0, 4, (1,)), lambda position: [position])
    assert rk.run(make(1, 0.9, features=rk.features.Grid(5)), task, episodes=300).final_return == 1


def test_the_meter_by_hand():
    # Action 0 pays 0 and action 1 pays 1. R-MAX takes action 0 three times, at a gap of 1 / (1 − γ) = 2.
    bandit = FiniteMDP([[[1.0], [1.0]]], [[0.0, 1.0]], horizon=5)
    reading = rk.meter(rk.RMax(3, 0.5), bandit, epsilon=0.1, episodes=2)
    assert reading.gaps == pytest.approx([2] * 3 + [0] * 7)
    assert (reading.sample_complexity, reading.optimism_failures, reading.accuracy_failures) == (3, 0, 0)
    assert reading.learning_complexity.tolist() == [0, 1, 2, 4, 5, 6, 7, 7, 7, 7]


@pytest.mark.parametrize(
    "make", [lambda: rk.RMax(20), lambda: rk.DelayedQ(20, 0.5), rk.Rekwire, lambda: rk.DelayedQ(20)]
)
def test_the_meter_does_not_disturb_learning(make):
    task, metered, plain = LowerBoundMDP(2, 2, 0.2), make(), make()
    reading = rk.meter(metered, task, 0.05, 300)
    rk.run(plain, task, 300)
    assert np.array_equal(q_table(metered, task), q_table(plain, task))
    assert len(reading.gaps) == (600 if getattr(plain, "gamma", None) else 300)
    assert reading.gaps.min() > -1e-9


def test_the_meter_sees_optimism_fail():
    assert rk.meter(rk.RMax(1), Fork(), 0.1, 20).optimism_failures > 0


def test_bounds_by_hand():
    upper, optimal = [[10, 2], [6, 5]], [5, 6]
    assert bounds.reward_error(50, 2 / math.e) == pytest.approx(0.1)
    assert bounds.model_error_order(0.1, 0.9) == pytest.approx(0.001)
    assert bounds.value_iteration_sweeps(0.01, 0.95) == 153
    assert bounds.rmax_m_order(2, 2, 0.5, 0.04, 0.5) == pytest.approx(64 * (2 + math.log(100)))
    assert bounds.rmax_learning_complexity(7, upper, optimal, 0.5) == 14
    assert bounds.delayed_q_attempts(2, 2, 0.1, 0.5) == pytest.approx(324)
    assert bounds.delayed_q_learning_complexity_order(3, upper, optimal, 0.1) == pytest.approx(300)
    assert bounds.pac_mdp_steps_order(10, 0.2, 0.1, 0.5) == pytest.approx(200 * math.log(10) ** 2)
    assert bounds.transition_table_order(5, 2, 0.5, 0.1) == pytest.approx(200 * math.log(100))
    assert bounds.lower_bound_order(5, 2, 0.5, 0.5) == pytest.approx(40 * math.log(10))
    assert bounds.classic_unknowns([1, 10, 100]).sum() == 1 + 20 + 300
    assert bounds.classic_episodes_order(2, 0.5, 1 / math.e, 9) == pytest.approx(160)
    assert (bounds.memorization_budget(6), bounds.enumeration_budget(7), bounds.partition_budget([2, 3])) == (6, 6, 5)
    assert bounds.dice_budget(4, 0.2, 0.05) == math.ceil(2 * math.log(14 / 0.05) / 0.04)
    assert (bounds.coin_budget(0.02, 0.05), bounds.max_value(0.9, -1)) == (4612, -1)
