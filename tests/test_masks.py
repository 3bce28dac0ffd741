"""Action masks, in acting and in backups."""

import gymnasium as gym
import numpy as np
import pytest

import rekwire as rk
from rekwire.regressors import FlatModel, Kernel, Linear, Tabular
from support import Corridor, Mean, dense_q, q_table, random_arrays

AGENTS = {
    "table": rk.Rekwire,
    "discounted": lambda: rk.Rekwire(gamma=0.9),
    "linear": lambda: rk.Rekwire(Linear()),
    "kernel": lambda: rk.Rekwire(Kernel()),
    "plug-in": lambda: rk.Rekwire(Mean(1)),
    "classic": rk.ClassicRekwire,
    "rmax": lambda: rk.RMax(1),
    "discounted rmax": lambda: rk.RMax(1, gamma=0.9),
    "delayed": lambda: rk.DelayedQ(1),
    "e3": lambda: rk.E3(1, gamma=0.9),
    "kwik rmax": lambda: rk.KwikRMax(FlatModel(3, 3, m=1), gamma=0.9),
    "q": lambda: rk.QLearning(0.5, 1.0, initial=1.0),
    "lsvi": rk.LsviUcb,
    "rlsvi": rk.Rlsvi,
}


class Lure(gym.Env):
    """Action 1 leads to a state that pays 0.5. Action 2 leads to one that pays 0.1, but whose other actions, which are
    masked, would look better for ever. Action 0 is always masked.
    """

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(3)
    masks = ((0, 1, 1), (0, 1, 1), (0, 0, 1))

    def __init__(self):
        self.facts = {"horizon": 2, "reward_range": (0, 1), "deterministic": True, "stationary": True}

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def action_masks(self):
        return self.masks[self.state]

    def step(self, action):
        assert self.action_masks()[action]
        reward, ended = (0.0, 0.5, 0.1)[self.state], self.state > 0
        self.state = self.state or action
        return self.state, reward, ended, False, {}


class Strict(gym.Wrapper):
    """Fails on an action that the latest ``info`` masked."""

    def reset(self, **options):
        observation, self.info = self.env.reset(**options)
        return observation, self.info

    def step(self, action):
        assert self.info["action_mask"][action]
        *step, self.info = self.env.step(action)
        return *step, self.info


@pytest.mark.parametrize("name", AGENTS)
def test_masked_actions_are_neither_taken_nor_backed_up(name, tmp_path):
    rk.run(agent := AGENTS[name](), Lure(), 100)
    agent.save(tmp_path / "agent")
    agent = rk.load(tmp_path / "agent", getattr(agent, "regressor", None))
    assert agent.q_values(0)[0] == -np.inf and agent.predictions(0)[0] is None
    assert agent.q_values(0).argmax() == 1
    assert (agent.act(0), agent.act(2, 1), agent.act(0, mask=[0, 0, 1])) == (1, 2, 2)
    assert rk.evaluate(agent, Lure(), 2).tolist() == [0.5, 0.5]


@pytest.mark.parametrize("name", sorted(set(AGENTS) - {"kwik rmax", "plug-in", "kernel", "linear"}))
def test_no_masked_action_is_sent_on_taxi(name):
    task = rk.Task(Strict(gym.make("Taxi-v4", max_episode_steps=30)), reward_range=(-10, 20))
    assert rk.run(AGENTS[name](), task, 15, evaluate_every=200, evaluation_episodes=2).steps > 200


@pytest.mark.parametrize("rainy", [False, True])
def test_taxis_masks_cost_nothing_and_regret_falls(rainy):
    masked, bare = (rk.Task("Taxi-v4", env_kwargs={"is_rainy": rainy}, masks=masks) for masks in (True, False))
    assert np.where(masked.mask_table, masked.gaps, np.inf).min(axis=2).max() < 1e-9
    with_masks, without = (rk.run(rk.Rekwire(), task, 300) for task in (masked, bare))
    assert with_masks.compiled and with_masks.guarantee == "proved"
    assert with_masks.regret.sum() < 0.8 * without.regret.sum()


def test_values_are_those_of_the_masked_task():
    (transitions, rewards), masks = random_arrays(4, 5, 3), np.random.default_rng(0).random((5, 3)) < 0.5
    transitions, masks[:, 2] = np.eye(5)[transitions.argmax(2)], True

    class Masked(rk.envs.FiniteMDP):
        def action_masks(self):
            return masks[self.state]

    task = rk.Task(Masked(transitions, rewards, horizon=4, start=np.full(5, 0.2)))
    result = rk.run(agent := rk.Rekwire(Tabular(1e-6)), task, 100)
    expected = dense_q(transitions, np.where(masks[..., None], rewards, -1e9), 4)
    assert np.allclose(q_table(agent, task)[:, masks], expected[:, masks])
    assert not np.allclose(expected[:, masks], dense_q(transitions, rewards, 4)[:, masks])
    assert result.remaining == 0


class Guarded(Corridor):
    """A third action, which is always masked, and so never gains any evidence."""

    def __init__(self):
        super().__init__(noise=0.01)
        self.action_space = gym.spaces.Discrete(3)

    def action_masks(self):
        return [True, True, False]

    def step(self, action):
        assert action < 2
        return super().step(action)


@pytest.mark.parametrize("gamma", [None, 0.95])
def test_a_kernel_leaves_masked_actions_out_of_its_values(gamma):
    rk.run(agent := rk.Rekwire(gamma=gamma), Guarded(), 60)
    assert agent.q_values([0.35, 0.1])[:2].max() == pytest.approx(-7 if gamma is None else -6, abs=1.2)
    assert rk.evaluate(agent, Guarded()).mean() > -7.5


@pytest.mark.parametrize("name", ["table", "discounted rmax", "delayed", "q"])
def test_a_loop_of_ones_own_with_masks_ends_as_run_does(name):
    steps = []

    class Noting(Strict):
        def step(self, action):
            steps.append((self.unwrapped.s, self._elapsed(), self.info["action_mask"], action, *super().step(action)))
            return steps[-1][4:]

        def _elapsed(self):
            return self.env._elapsed_steps

    task = rk.Task(Noting(gym.make("Taxi-v4")), reward_range=(-10, 20), stationary=True)
    rk.run(ran := AGENTS[name](), task, 10)
    fed = AGENTS[name]().bind(task)
    for observation, stage, mask, action, following, reward, terminated, *_ in steps:
        assert fed.explore(observation, stage, mask) == action
        fed.observe(observation, stage, action, reward, following, terminated)
    assert all(np.array_equal(fed.q_values(state), ran.q_values(state)) for state in range(500))


@pytest.mark.parametrize("name", AGENTS)
def test_masks_that_vary_at_one_state_are_obeyed_and_end_the_guarantee(name):
    class Fickle(Lure):
        def reset(self, *, seed=None, options=None):
            self.masks = np.eye(3)[np.random.default_rng(seed).integers(3, size=(3, 2))].any(axis=1)
            return super().reset()

    result = rk.run(AGENTS[name](), Fickle(), 100)
    assert result.guarantee in ("none", "calibrated") and "different action masks" in str(result.events)


@pytest.mark.parametrize(
    ("mask", "message"), [((1, 1), "each of the 3"), ((0, 0, 0), "no action"), ((0, 1, 2), "0 or")]
)
def test_a_bad_mask_is_named(mask, message):
    lure = Lure()
    lure.masks = [mask] * 3
    with pytest.raises(ValueError, match=f"{message}.*masks=False"):
        rk.run(rk.Rekwire(), lure, 1)
