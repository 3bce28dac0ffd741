"""The online audit: quiet where the premises hold, and followed by recovery where they do not."""

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF

import rekwire as rk
from rekwire.envs import CombinationLock, DeepSea, FiniteMDP, LinearMDP, RiverSwim
from rekwire.regressors import Kernel, Linear, Tabular
from support import Mean, Walk, random_mdp, scalars


def late_errors(regressor, target, noise, dimension=4, labels=8000, first=4000):
    """Give every label. Returns the wrong answers and the answers from label ``first`` on."""
    rng, wrong, known = np.random.default_rng(0), 0, 0
    for step in range(labels):
        x = rng.normal(size=dimension)
        x = x / np.linalg.norm(x) if dimension > 1 else np.tanh(x)
        if step >= first and (answer := regressor.predict(x)) is not None:
            known, wrong = known + 1, wrong + (abs(answer - target(x, step)) > 0.1)
        regressor.update(x, target(x, step) + noise * rng.normal())
    return wrong, known


BROKEN = {
    "norm bound": ({"norm_bound": 0.02}, lambda x, t: x[0], 0.1, True),
    "quadratic": ({}, lambda x, t: x[0] ** 2, 0.1, False),
    "faintly quadratic": ({}, lambda x, t: 0.8 * x[1] + 0.3 * x[0] ** 2, 0.1, False),
    "noise": ({"noise": 0.0}, lambda x, t: x[0], 3.0, False),
    "drift": ({}, lambda x, t: x[0] if t < 2000 else -x[0], 0.1, True),
}


@pytest.mark.parametrize(("settings", "target", "noise", "relearns"), BROKEN.values(), ids=BROKEN)
def test_linear_stops_being_wrong(settings, target, noise, relearns):
    settings = {"epsilon": 0.1, "noise": 0.1, "norm_bound": 1.0} | settings
    assert late_errors(Linear(**settings, audit=False), target, noise, first=1000)[0] > 20
    wrong, known = late_errors(regressor := Linear(**settings), target, noise, first=2100)
    assert (wrong, regressor.guarantee) == (0, "none")
    assert known > 3900 or not relearns


@pytest.mark.parametrize("noise", [0.0, 0.05])
def test_kernel_stops_being_wrong_when_its_scale_is_too_long(noise):
    def errors(audit):
        return late_errors(
            Kernel(RBF(2.0), 0.1, 0.05, noise, 1.0, audit=audit), lambda x, t: np.sin(5 * x[0]), noise, 1, 2000, 1000
        )[0]

    assert errors(False) > 100
    assert errors(True) == 0


def test_tabular_relearns_a_cell_that_changed():
    regressor, rng = Tabular(), np.random.default_rng(0)
    for step in range(4000):
        regressor.update("steady", rng.random() < 0.5)
        regressor.update("changing", rng.random() < (0.1 if step < 3000 else 0.8))
    assert regressor.predict("changing") == pytest.approx(0.8, abs=0.1)
    assert len(regressor.events) == 1


def test_slack_covers_a_target_outside_the_class():
    def target(x, t):
        return 0.9 * x[0] + 0.02 * np.sign(x[1] * x[2])

    regressor = Linear(0.1, noise=0.0, norm_bound=1.0, slack=0.02)
    wrong, known = late_errors(regressor, target, 0.0)
    assert (wrong, regressor.events) == (0, [])
    assert known > 3900


def test_regressors_raise_few_false_alarms():
    alarms = 0
    for seed in range(40):
        rng, regressors = np.random.default_rng(seed), (Linear(0.1, 0.05, 0.1, 1.0), Tabular(noise=0.1))
        for x in np.eye(2)[rng.integers(2, size=1000)]:
            for regressor in regressors:
                regressor.update(x, x[0] + 0.1 * rng.normal())
        alarms += any(regressor.events for regressor in regressors)
    assert alarms <= 2


def test_agents_raise_few_false_alarms():
    tasks = [random_mdp(seed) for seed in range(100)] + [DeepSea(4, True)] * 20 + [LinearMDP(8, 2, 3, 4)] * 20
    assert sum(bool(rk.run(rk.Rekwire(), task, 3000, seed=seed).events) for seed, task in enumerate(tasks)) <= 7


@pytest.mark.parametrize("regressor", [None, Linear()], ids=str)
def test_a_mirrored_river_is_noticed_and_relearned(regressor, tmp_path):
    river, agent = RiverSwim(), rk.Rekwire(regressor)
    before = rk.run(agent, river, episodes=2000)
    after = rk.run(agent, RiverSwim(mirrored=True), episodes=2000, logdir=tmp_path)
    assert (before.events, after.guarantee) == ([], "none")
    assert 2000 <= next(event for event in after.events if event.kind == "refuted").episode < 2200
    assert "episode 20" in after.reason or "episode 21" in after.reason
    assert after.unknowns.sum() > 200
    assert RiverSwim(mirrored=True).policy_value(agent.act) > 0.98 * river.optimal_value()
    assert scalars(tmp_path)["audit/refutations"][-1][1] >= 1


@pytest.mark.parametrize(
    "agent", [rk.Rekwire(), rk.Rekwire(Linear()), rk.Rekwire(Mean()), rk.ClassicRekwire()], ids=repr
)
def test_a_slippery_lake_declared_deterministic(agent):
    task = rk.Task("FrozenLake-v1", deterministic=True, horizon=100 if agent.regressor is None else 20)
    result = rk.run(agent, task, episodes=1500)
    assert result.guarantee == "none"
    assert "deterministic" in result.reason or "interval" in result.reason or "off by" in result.reason
    if isinstance(agent, rk.Rekwire) and agent.regressor is None:
        assert task.policy_value(agent.act) > 0.7
        assert rk.audit(agent, task).violations == 0


def test_understated_reward_noise():
    task = rk.Task(FiniteMDP([[[1.0], [1.0]]], [[0.4, 0.6]], horizon=1, reward_noise=1.0), reward_noise=0.01)
    result = rk.run(agent := rk.Rekwire(), task, episodes=5000)
    assert "reward_noise" in result.reason
    assert agent.act(0) == 1


class Alternating(Walk):
    """The paying action depends on the stage, which the observation hides."""

    def step(self, action):
        self.position += 1
        return 0, float(action == self.position % 2), False, False, {}


def test_stage_dependence_declared_stationary():
    result = rk.run(rk.Rekwire(), Alternating(), episodes=1500)
    assert "stationary" in result.events[-1].message
    assert result.final_return > 5.9
    assert rk.run(rk.Rekwire(), Alternating(stationary=False), episodes=30).guarantee == "proved"


def test_wrong_features_are_refuted_and_calibration_takes_over():
    task, rng = CombinationLock(6), np.random.default_rng(0)
    agent = rk.Rekwire(features=rng.normal(size=(12, 2, 3)))
    result = rk.run(agent, task, episodes=500)
    assert (result.guarantee, result.events[0].kind) == ("calibrated", "refuted")
    assert result.wrong.sum() <= 0.05 * result.steps


def test_features_that_hide_the_state_stop_the_claims():
    env = Alternating()
    env.step = lambda action: (
        Alternating.step(env, action)[0] + env.position % 2,
        float(env.position % 2),
        False,
        False,
        {},
    )
    result = rk.run(agent := rk.Rekwire(Tabular(0.5), lambda state, action: [action]), env, episodes=2000)
    assert (result.guarantee, agent.predictions(0, 5)) == ("none", [None] * 3)
    assert "did not behave alike" in result.reason
