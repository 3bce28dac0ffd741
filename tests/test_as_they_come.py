"""Tasks with nothing declared: no reward range, hidden state, observations of any type, other libraries' envs."""

import itertools
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

import rekwire as rk
from rekwire.envs import DeepSea, RiverSwim
from support import Corridor, Doors, Walk, greedy_return, one_hot_walk, q_table, random_mdp, undeclared


def said(result, words):
    return any(words in event.message for event in result.events)


@pytest.mark.parametrize(("make", "episodes"), [(RiverSwim, 150), (lambda: DeepSea(6), 60), (Corridor, 15)])
def test_without_a_reward_range_the_unit_of_reward_changes_nothing(make, episodes):
    plain, scaled = (rk.run(rk.Rekwire(), undeclared(make(), scale), episodes) for scale in (1.0, 2.0**-14))
    assert np.array_equal(plain.returns, scaled.returns * 2**14) and np.array_equal(plain.unknowns, scaled.unknowns)
    assert plain.settings["epsilon"] == pytest.approx(scaled.settings["epsilon"] * 2**14)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("make", [RiverSwim, lambda: DeepSea(10)])
def test_it_looks_past_the_best_reward_seen(make, seed):
    """On the river a small reward is to be had at every step, and in the sea all but the last are costs."""
    rk.run(agent := rk.Rekwire(), undeclared(make(), stationary=True), 500, seed=seed)
    assert make().policy_value(agent.act) > 0.95 * make().optimal_value()


def test_a_range_that_was_filled_in_proves_nothing():
    table, kernel = (rk.run(rk.Rekwire(), undeclared(env, stationary=True), 10) for env in (RiverSwim(), Corridor()))
    assert (table.guarantee, kernel.guarantee) == ("assumed", "calibrated")
    assert "no reward_range" in table.reason and "no reward_range" in kernel.reason


@pytest.mark.parametrize("seed", range(6))
def test_known_answers_are_right_without_a_reward_range(seed):
    env = random_mdp(seed, horizon=3, states=3)
    rk.run(agent := rk.Rekwire(), undeclared(env, stationary=True), 4000, seed=seed)
    values = [*q_table(agent, env).max(axis=2)[1:], np.zeros(3)]
    claims = np.array([[agent.predictions(state, stage) for state in range(3)] for stage in range(3)], float)
    errors = abs(claims - [env.model.backup(onward) for onward in values]) / agent.ledger.epsilons[:, None, None]
    assert np.nanmax(errors) <= 1 and np.isfinite(errors).any()


@pytest.mark.parametrize("audit", [True, False])
def test_a_false_reward_range_is_refuted_and_the_run_goes_on(audit):
    env = Walk(reward=lambda paid: 5.0 * paid, stationary=True)
    result = rk.run(agent := rk.Rekwire(audit=audit), env, 30)
    assert result.guarantee == "none" and "a reward of 5 refutes reward_range=(0.0, 1.0)" in result.reason
    assert greedy_return(agent, env) == 5 and agent.predictions(3, 3)[2] == pytest.approx(5)


def test_a_label_beyond_a_range_counts_as_a_miss():
    """Clipped to the cap, a jackpot would pass for the usual reward."""

    class Jackpot(gym.Wrapper):
        pays = 0.0

        def step(self, action):
            observation, reward, terminated, *rest = super().step(action)
            return observation, reward + self.pays * terminated, terminated, *rest

    task = rk.Task(env := Jackpot(Corridor()), horizon=20, reward_range=(-1, -1))
    agent = rk.Rekwire()
    assert any(not rk.run(agent, task, 5).unknowns.any() for _ in range(60))
    env.pays = 1000.0
    result = rk.run(agent, task, 1)
    assert result.wrong[result.steps - 1] == 1


@pytest.mark.parametrize(
    "use",
    [
        lambda task: rk.run(rk.RMax(), task, 1),
        lambda task: rk.run(rk.DelayedQ(), task, 1),
        lambda task: rk.run(rk.ClassicRekwire(), task, 1),
        lambda task: rk.certify(rk.Rekwire(), task, 0.1),
        lambda task: rk.Rekwire.from_accuracy(task, 0.1),
        lambda task: rk.budgeted_values(task, 10),
    ],
)
def test_what_is_defined_by_a_reward_range_asks_for_one(use):
    with pytest.raises(ValueError, match=r"needs a reward_range.*Task\(env, reward_range="):
        use(undeclared(RiverSwim()))


def test_a_reward_too_large_to_square_is_refused():
    with pytest.raises(ValueError, match=r"the reward has the entry 1e\+200"):
        rk.run(rk.Rekwire(), undeclared(Corridor(), -1e200), 1)


@pytest.mark.parametrize("seed", range(4))
def test_hidden_state_is_not_taken_for_change(seed):
    result = rk.run(agent := rk.Rekwire(), Doors(), 300, seed=seed)
    assert said(result, "hide state") and not said(result, "forgot") and result.guarantee == "none"
    assert agent.learned()["learner"]["transitions"]["count"].sum() == result.steps
    # Any policy that always picks the same door fails in at least 40% of episodes.
    assert result.returns[-50:].min() == 1 and greedy_return(agent, Doors(), 30) > 0.9


@pytest.mark.parametrize("seed", range(8))
def test_states_are_not_taken_for_hidden_ones(seed):
    assert not rk.run(rk.Rekwire(), undeclared(random_mdp(2 * seed, horizon=30)), 200, seed=seed).events


@pytest.mark.parametrize("seed", range(3))
def test_change_is_not_taken_for_hidden_state(seed):
    rk.run(agent := rk.Rekwire(), undeclared(RiverSwim(), reward_range=(0, 1)), 200, seed=seed)
    result = rk.run(agent, undeclared(RiverSwim(mirrored=True), reward_range=(0, 1)), 300, seed=seed)
    assert said(result, "changed over time") and not said(result, "hide state")


def test_floats_that_recur_get_a_table():
    result = rk.run(agent := rk.Rekwire(), one_hot_walk(), 40)
    assert (result.settings["regressor"], result.guarantee) == ("Tabular", "assumed")
    assert agent.learned()["learner"]["transitions"]["count"].sum() == result.steps
    assert greedy_return(agent, one_hot_walk()) == 1


def test_a_path_that_is_only_walked_again_does_not_count_as_recurring():
    class OneStart(Corridor):
        def reset(self, *, seed=None, options=None):
            self.position = 0.35
            return self.observe(), {}

        def step(self, action):
            self.position += 0.001 * np.sin(7 * self.position)  # No two paths meet.
            return super().step(action)

    assert rk.run(rk.Rekwire(), OneStart(), 150).settings["regressor"] == "Kernel"


def test_paths_that_meet_do_not_count_while_every_start_is_new():
    assert rk.run(rk.Rekwire(), Corridor(), 40).settings["regressor"] == "Kernel"


def test_integers_that_never_recur_get_a_kernel():
    fine, ticks = gym.spaces.Box(0, 2 * 10**8, (2,), np.int64), itertools.count()
    env = gym.wrappers.TransformObservation(
        Corridor(noise=0.01), lambda x: (10**8 * x).astype(np.int64) + next(ticks), fine
    )
    result = rk.run(agent := rk.Rekwire(), env, steps=4500)
    assert (result.settings["regressor"], result.guarantee) == ("Kernel", "calibrated")
    assert greedy_return(agent, env) > -8


class Lever:
    """A dm_env by its methods alone. Action 4 ends the episode with a reward; the other is cut off at three steps."""

    def observation_spec(self):
        place = SimpleNamespace(shape=(), dtype=np.dtype(int), minimum=0, maximum=1)
        return {"place": place, "lamps": SimpleNamespace(shape=(2,), dtype=np.dtype(bool))}

    def action_spec(self):
        return SimpleNamespace(shape=(), dtype=np.dtype(int), minimum=3, maximum=4)

    def reset(self):
        self.steps = 0
        return self.time_step(None, None, False)

    def step(self, action):
        self.steps += 1
        return self.time_step(float(action == 4), float(action != 4), action == 4 or self.steps == 3)

    def time_step(self, reward, discount, last):
        observation = {"place": 0, "lamps": np.array([True, False])}
        return SimpleNamespace(observation=observation, reward=reward, discount=discount, last=lambda: last)


def test_a_dm_env_runs_as_it_is():
    result = rk.run(agent := rk.Rekwire(), task := rk.Task(Lever(), horizon=3), 30)
    assert task.name == "Lever" and result.returns[-5:].tolist() == [1] * 5
    assert agent.act(Lever().reset().observation, 2) == 4
    task.env.reset()
    assert [task.env.step(3)[2:4] for _ in range(3)][-1] == (False, True) and task.env.step(4)[2:4] == (True, False)


@pytest.mark.parametrize("name", ["bandit/0", "catch_noise/0", "deep_sea/1", "mountain_car/0", "cartpole_swingup/0"])
def test_the_horizon_of_a_bsuite_task_is_its_longest_episode(name):
    env = pytest.importorskip("bsuite").load_from_id(name)
    horizon, step, steps = rk.Task(env).horizon, env.reset(), 0
    while not step.last():
        step, steps = env.step(1), steps + 1
    assert steps == horizon


def test_minigrid_runs_by_id_and_learns_from_partial_views():
    pytest.importorskip("minigrid")
    rk.run(agent := rk.Rekwire(), task := rk.Task("minigrid-doorkey-5x5-v0"), steps=7500)
    assert greedy_return(agent, task.env) > 0.8
    with pytest.raises(ValueError, match="ImgObsWrapper"):
        rk.Task(gym.make("MiniGrid-DoorKey-5x5-v0"))
