"""Calibrated λ, alone and under an agent, and the λ that remain."""

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF

import rekwire as rk
from rekwire.envs import DeepSea, RiverSwim
from rekwire.features import RadialBasis
from rekwire.regressors import Calibrated, Kernel, Linear, Tabular, calibration
from support import Corridor, Mean, random_mdp

EPSILON, DELTA, STEPS = 0.1, 0.05, 3000


def play(regressor, label, dimension=3, seed=0):
    """Returns whether the promise held at every step, and the share of λ over all steps."""
    rng, wrong, unknowns, held = np.random.default_rng(seed), 0, 0, True
    for step in range(1, STEPS + 1):
        x = np.append(rng.uniform(-1, 1, dimension - 1), 1.0)
        answer = regressor.predict(x)
        y = label(x, step, answer, rng)
        wrong, unknowns = wrong + (answer is not None and abs(answer - y) > EPSILON), unknowns + (answer is None)
        held &= wrong <= DELTA * step
        regressor.update(x, y)
    return held, unknowns / STEPS


def plane(x):
    return 0.5 * x[0] - 0.3 * x[1]


TARGETS = {
    "noisy": lambda x, t, answer, rng: plane(x) + 0.03 * rng.normal(),
    "a bump outside the class": lambda x, t, answer, rng: plane(x) + 0.3 * (x[0] ** 2 + x[1] ** 2 < 0.12),
    "curved": lambda x, t, answer, rng: plane(x) + 0.35 * x[0] ** 6,
    "changes": lambda x, t, answer, rng: plane(x) * (1 if t < 1000 or t > 2000 else -1),
    "lies in wait": lambda x, t, answer, rng: plane(x) + (answer is not None and 1500 < t < 1700),
}
LEARNERS = {
    "linear": lambda: Linear(noise=0.05, norm_bound=2.0),
    "linear at its defaults": Linear,
    "kernel": lambda: Kernel(RBF(1.0), noise=0.05, norm_bound=2.0, max_places=60),
}


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("make", LEARNERS.values(), ids=LEARNERS)
def test_the_promise_holds_and_lambda_falls_where_most_inputs_can_be_fitted(make, target):
    held, unknown_share = play(Calibrated(make(), EPSILON, DELTA), target)
    assert held
    assert unknown_share <= 1 / 3


class Never:
    def predict(self, x):
        return None

    def update(self, x, y):
        pass

    def estimate(self, x):
        return 0.0, np.inf


def test_a_regressor_that_always_says_lambda_fails_that_test():
    assert play(Calibrated(Never(), EPSILON, DELTA), TARGETS["noisy"]) == (True, 1.0)


def spite(x, t, answer, rng):
    """Every known answer is made wrong, and every λ looks as if it would have been right."""
    return 0.0 if answer is None else answer + 1.0


class Zero(Never):
    def estimate(self, x):
        return 0.0, 0.01


@pytest.mark.parametrize("make", [Zero, Linear])
def test_the_promise_holds_against_an_adaptive_adversary(make):
    regressor = Calibrated(make(), EPSILON, DELTA)
    assert play(regressor, spite, dimension=30)[0]
    assert 0 < regressor.wrong <= DELTA * regressor.answers


def test_the_adversary_wins_without_the_guard(monkeypatch):
    monkeypatch.setattr(Calibrated, "_knows", lambda self, width, evidence: self.calibration.threshold > 0)
    monkeypatch.setattr(calibration, "AIM", 30.0)
    assert not play(Calibrated(Zero(), EPSILON, DELTA), spite)[0]


def test_nothing_is_known_on_almost_no_evidence_however_well_things_have_gone():
    regressor = Calibrated(Tabular(), EPSILON)
    for step in range(500):
        regressor.update(f"state {step // 50}", 0.5)
    assert (regressor.predict("state 9"), regressor.predict("never seen")) == (pytest.approx(0.5), None)


def test_declared_noise_is_allowed_for():
    def noisy(x, t, answer, rng):
        return plane(x) + 0.3 * rng.normal()

    assert play(Calibrated(Linear(), EPSILON), noisy)[1] > 0.9
    assert play(Calibrated(Linear(), EPSILON, noise=0.3), noisy)[1] < 0.2


def test_it_needs_a_width_and_follows_the_protocol():
    with pytest.raises(TypeError, match="estimate"):
        Calibrated(Mean())
    assert rk.check_regressor(Calibrated(Linear(noise=0.0), 0.1), runs=2, patience=1000)


AGENTS = {
    "kernel": lambda epsilon: rk.Rekwire(Kernel(epsilon=epsilon)),
    "linear": lambda epsilon: rk.Rekwire(Linear(epsilon), RadialBasis(low=[0, 0], high=[1.1, 1])),
    "explicit": lambda epsilon: rk.Rekwire(Calibrated(Kernel(), epsilon)),
}


@pytest.mark.parametrize("make", AGENTS.values(), ids=AGENTS)
def test_an_agent_without_a_premise_is_calibrated_and_lambda_responds_to_epsilon(make):
    loose, tight = (rk.run(make(epsilon), Corridor(noise=0.03), 150) for epsilon in (2.0, 0.05))
    for result in (loose, tight):
        assert (result.guarantee, result.wrong.shape) == ("calibrated", (20,))
        assert result.wrong.sum() <= DELTA * result.steps
    assert loose.unknowns.sum() < tight.unknowns.sum() / 2
    assert loose.remaining < tight.remaining


def test_what_it_claims_is_right_on_fresh_episodes():
    rk.run(agent := rk.Rekwire(), env := Corridor(noise=0.03), 150)
    known = wrong = steps = 0
    for seed in range(40):
        observation, stage, ended = env.reset(seed=seed)[0], 0, False
        while not ended and stage < 19:
            answer = agent.predictions(observation, stage)[action := agent.act(observation, stage)]
            observation, reward, ended, *_ = env.step(action)
            label = reward + (0 if ended else agent.q_values(observation, stage + 1).max())
            known, steps = known + (answer is not None), steps + 1
            wrong += answer is not None and abs(answer - label) > 0.1 * (19 - stage)
            stage += 1
    assert known > steps / 2
    assert wrong <= 2 * DELTA * steps


def test_wrong_counts_the_call_and_is_none_under_a_premise():
    bandit = rk.envs.FiniteMDP([[[0.99, 0.01]]] * 2, [[[0.0, 1.0]]] * 2, horizon=1)
    agent = rk.Rekwire(Calibrated(Tabular(), 0.3))
    rk.run(agent, bandit, 1000)
    result = rk.run(agent, bandit, 2000)
    assert result.wrong.tolist() == [(result.returns * (result.episode_unknowns == 0)).sum()] != [0]
    assert rk.run(rk.Rekwire(), bandit, 5).wrong is None


class LateStart(Corridor):
    """Its first 100 episodes start at the far end."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes += 1
        self.position += 0.6 * (self.episodes <= 100)
        return self.observe(), {}


def test_a_full_store_makes_room_and_learning_goes_on(monkeypatch):
    monkeypatch.setattr("rekwire.regressors.fit.MAX_PAIRS", 90)
    env, agent = LateStart(), AGENTS["linear"](None)
    assert "make room" in " ".join(event.message for event in rk.run(agent, env, 100).events)
    assert rk.run(agent, env, 60).final_return >= -9


def test_what_remains_of_a_count_rule_is_exact():
    result = rk.run(
        rk.Rekwire(Tabular(m=7), optimism="cap"), rk.envs.FiniteMDP([[[1.0]] * 3], [[0, 0, 0]], horizon=2), 5
    )
    assert (result.remaining, result.unknowns.sum()) == (11, 10)
    assert result.stage_remaining.sum() == pytest.approx(11)


@pytest.mark.parametrize("regressor", [Tabular(), Tabular(m=50)], ids=repr)
@pytest.mark.parametrize("task", [RiverSwim(), random_mdp(2), DeepSea(4, True)], ids=["river", "random", "sea"])
def test_spent_and_remaining_foretell_the_total_within_a_factor_of_two(regressor, task):
    whole = rk.run(rk.Rekwire(regressor, optimism="cap"), task, 30_000)
    early = rk.run(
        rk.Rekwire(regressor, optimism="cap"), task, 30_000, budget=whole.unknowns.sum() / 4, stop_at_budget=True
    )
    assert 0.5 <= (early.unknowns.sum() + early.remaining) / whole.unknowns.sum() <= 2


def test_every_regressor_with_a_width_has_a_remainder_that_falls_to_zero():
    for agent in (
        rk.Rekwire(),
        rk.Rekwire(Linear()),
        rk.ClassicRekwire(),
        rk.Rekwire(Kernel(RBF(0.1), None, None, 0, 9)),
    ):
        assert rk.run(agent, DeepSea(4), 1).remaining > 0
        assert rk.run(agent, DeepSea(4), 100).remaining == 0
    assert rk.run(rk.Rekwire(Mean()), DeepSea(4), 1).remaining is None


def test_a_budget_for_each_stage():
    result = rk.run(rk.Rekwire(), RiverSwim(horizon=3), 100, budget=[50, 4, 50], stop_at_budget=True)
    assert (result.unknowns[1], result.budget) == (4, 104)
    assert "4 of 4" in result.summary()
    with pytest.raises(ValueError, match="each of 3 stages"):
        rk.run(rk.Rekwire(), RiverSwim(horizon=3), 1, budget=[1, 2])


def test_a_shared_budget_is_given_once_in_the_summary():
    result = rk.run(rk.Rekwire(), RiverSwim(), 5)
    assert result.summary().count(f"{result.total_budget:,.0f}") == 1
