"""``fit``, from tables and from Minari."""

import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import rekwire as rk
from rekwire.envs import FiniteMDP, RiverSwim
from rekwire.regressors import Linear
from support import Corridor, q_table, random_arrays, undeclared

COLUMNS = ["observation", "stage", "action", "reward", "next_observation", "terminated"]


def logged(env, episodes, policy=None, seed=0):
    rng, rows, horizon = np.random.default_rng(seed), [], rk.Task(env).horizon
    for _ in range(episodes):
        observation, _ = env.reset(seed=int(rng.integers(2**31)))
        for stage in range(horizon):
            action = policy(observation, rng) if policy else int(rng.integers(env.action_space.n))
            following, reward, terminated, _, _ = env.step(action)
            rows.append((observation, stage, action, reward, following, terminated))
            observation = following
            if terminated:
                break
    return pd.DataFrame(rows, columns=COLUMNS)


@pytest.mark.parametrize("seed", range(3))
def test_random_episodes_of_a_random_mdp_give_a_near_optimal_policy(seed):
    env = FiniteMDP(*random_arrays(seed, 20, 4), horizon=10)
    result = rk.fit(agent := rk.Rekwire(), env, log := logged(env, 2000))
    assert env.policy_value(agent.act) > 0.99 * env.optimal_value()
    assert np.allclose(result.returns, log["reward"].to_numpy().reshape(2000, 10).sum(1))
    assert result.guarantee == "assumed" and rk.audit(agent, env).violations == 0


def test_lambda_marks_the_region_that_the_data_avoid_and_online_learning_fills_it():
    env = RiverSwim()
    rk.fit(agent := rk.Rekwire(), env, logged(env, 1000, lambda state, rng: int(state < 3 and rng.random() < 0.8)))
    known = np.array([[value is not None for value in agent.predictions(state)] for state in range(6)])
    assert known.tolist() == [[True, True]] * 3 + [[True, False]] + [[False, False]] * 2
    assert [agent.act(state) for state in range(4)] == [0] * 4
    rk.run(agent, env, 200)
    assert env.policy_value(agent.act) > 0.99 * env.optimal_value()


def test_so_it_does_on_continuous_observations():
    env = Corridor(noise=0.02)
    rk.fit(agent := rk.Rekwire(), env, logged(env, 150, lambda seen, rng: int(seen[0] < 0.5 and rng.random() < 0.6)))
    known = np.array([[each is not None for each in agent.predictions([x / 20, 0.1], 5)] for x in range(20)])
    assert known[:10].any() and not known[15:].any()
    assert agent.act([0.62, 0.1], 5) == 0


def test_one_lucky_label_does_not_outweigh_many():
    rows = [(0, 0, 0, float(index % 5 < 3), 0, True) for index in range(200)] + [(0, 0, 1, 1.0, 0, True)]
    task = rk.Task(gym.Wrapper(FiniteMDP([[[1], [1]]], [[0, 0]], horizon=1)), reward_range=(0, 1))
    rk.fit(agent := rk.Rekwire(), task, rows)
    assert agent.act(0) == 0 and agent.explore(0, 0) == 1


def test_tables_as_they_come_give_the_same_agent():
    env = RiverSwim()
    log = logged(env, 30)
    rk.fit(clean := rk.Rekwire(), env, log)
    forms = [
        {name: log[name].to_numpy() for name in log},
        log.to_dict("list"),
        log.to_dict("records"),
        list(log.itertuples(index=False, name=None)),
        log.to_records(index=False),
        log.astype(float).rename(columns=str.upper).assign(note="x"),
        log.set_index(log.index[::-1]),
    ]
    for form in forms:
        rk.fit(agent := rk.Rekwire(), env, form)
        assert np.array_equal(q_table(agent, env), q_table(clean, env))


def test_an_empty_table_teaches_nothing():
    assert rk.fit(rk.Rekwire(), RiverSwim(), pd.DataFrame(columns=COLUMNS)).steps == 0


def test_vectors_may_be_spread_over_columns():
    env = Corridor(noise=0.02)
    spread = log = logged(env, 5)
    for name in ("observation", "next_observation"):
        spread = spread.drop(columns=name).assign(**{f"{name}_{axis}": np.stack(log[name])[:, axis] for axis in (1, 0)})
    for form, agent in zip((log, spread), agents := (rk.Rekwire(), rk.Rekwire()), strict=True):
        rk.fit(agent, env, form)
    assert np.array_equal(*(agent.q_values([0.4, 0.1]) for agent in agents))


@pytest.mark.parametrize("share", [1.0, 0.3])
def test_rows_may_be_shuffled_or_sampled_without_a_reward_range(share):
    env = FiniteMDP(*random_arrays(0, 6, 3), horizon=10)
    result = rk.fit(agent := rk.Rekwire(), undeclared(env), logged(env, 600).sample(frac=share, random_state=0))
    assert result.steps == 6000 * share and (share < 1 or result.episodes == 600)
    assert env.policy_value(agent.act) > 0.97 * env.optimal_value()


@pytest.mark.parametrize("make", [lambda: rk.Rekwire(Linear()), rk.RMax, lambda: rk.RMax(gamma=0.9), rk.LsviUcb])
def test_other_agents_fit_too(make):
    env = FiniteMDP(*random_arrays(1, 6, 3), horizon=5)
    rk.fit(agent := make(), env, logged(env, 500))
    assert env.policy_value(agent.act) > 0.95 * env.optimal_value()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda log: log.drop(columns="reward"), "no column reward"),
        (lambda log: log.assign(Reward=0), "all mean reward"),
        (lambda log: log.to_dict("list") | {"stage": [0]}, "stage has 1 rows"),
        *(
            (
                lambda log, name=name, bad=bad: log.assign(
                    **{name: log[name].astype(object).where(log.index != 37, bad)}
                ),
                f"row 37.*{name}",
            )
            for name, bad in [
                ("observation", 6),
                ("observation", "left"),
                ("next_observation", np.nan),
                ("stage", 20),
                ("action", 0.5),
                ("action", -1),
                ("reward", np.inf),
                ("reward", "none"),
                ("terminated", "False"),
                ("terminated", np.nan),
            ]
        ),
        (lambda log: log.assign(mask=[[1, 0]] * len(log)), "its mask forbids"),
    ],
)
def test_a_refused_table_is_named_and_nothing_is_learned(spoil, message):
    env = RiverSwim()
    rk.run(agent := rk.Rekwire(), env, 3)
    before = pickle.dumps(agent)
    with pytest.raises(ValueError, match=message):
        rk.fit(agent, env, spoil(logged(env, 3)))
    assert pickle.dumps(agent) == before


def test_an_error_half_way_undoes_the_rows_before_it():
    def phi(observation, action):
        return np.array([observation[0] if observation[0] < 5 else np.nan, action, 1])

    env = Corridor(noise=0.02)
    for agent in (agents := [rk.LsviUcb(phi), rk.LsviUcb(phi)]):
        rk.run(agent, env, 3)
    log = logged(env, 4)
    log.at[len(log) - 1, "observation"] = np.array([9.0, 0.1])
    with pytest.raises(ValueError, match=f"row {len(log) - 1}"):
        rk.fit(agents[0], env, log)
    first, second = (rk.run(agent, env, 5).to_frame() for agent in agents)
    assert first.equals(second)


def test_a_minari_dataset_gives_what_its_table_does(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    pytest.importorskip("pyarrow")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, buffers = gym.make("Taxi-v4", max_episode_steps=15), []
    log = logged(env, 6, lambda state, rng: int(rng.choice(np.flatnonzero(env.unwrapped.action_mask(state)))))
    for number, rows in log.groupby(log.index // 15):
        states = np.append(rows["observation"], rows["next_observation"].iloc[-1])
        steps = (rows[name].to_numpy() for name in ("action", "reward", "terminated"))
        infos = {"action_mask": np.array([env.unwrapped.action_mask(state) for state in states])}
        own = dict(zip(("actions", "rewards", "terminations"), steps, strict=True), truncations=np.arange(15) == 14)
        buffers.append(minari.data_collector.EpisodeBuffer(id=number, observations=states, infos=infos, **own))
    with pytest.warns(UserWarning, match="is set to None"):
        dataset = minari.create_dataset_from_buffers("taxi-v0", buffers, env=env, data_format="arrow")
    rk.fit(first := rk.Rekwire(), env, dataset)
    rk.fit(second := rk.Rekwire(), env, log.assign(mask=log["observation"].map(env.unwrapped.action_mask)))
    assert np.array_equal(q_table(first, env), q_table(second, env))
    assert np.isinf(first.q_values(log["observation"][0])).any()
