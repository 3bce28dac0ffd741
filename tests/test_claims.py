"""Certificates, the exact audit, and value iteration on a budget."""

import numpy as np
import pytest

import rekwire as rk
from rekwire._core.ledger import Ledger
from rekwire.agents.agent import Binding
from rekwire.envs import CombinationLock, DeepSea, FiniteMDP, Fork, LinearMDP
from rekwire.regressors import Linear, Tabular
from rekwire.regressors.tabular.fit import TableFit
from support import Mean, random_mdp, scalars


def holds(certificate, agent, task):
    return (
        certificate.lower - 1e-9
        <= task.policy_value(agent.act)
        <= task.optimal_value() + 1e-9
        <= certificate.upper + 2e-9
    )


def certificate_failures(runs):
    failures = 0
    for seed in range(runs):
        task, agent = random_mdp(seed, horizon=3), rk.Rekwire()
        certificate = rk.certify(agent, task, epsilon=0.6, seed=seed, max_episodes=[30, 10**6][seed % 5 > 0])
        assert certificate.guarantee == "proved"
        assert certificate.closed == (certificate.upper - certificate.lower <= 0.6)
        assert certificate.closed or certificate.episodes == 30
        failures += not holds(certificate, agent, task)
    return failures / runs


def test_certificates_fail_in_at_most_a_delta_share():
    assert certificate_failures(100) <= 0.05


def test_certificates_fail_when_the_widths_are_cut(monkeypatch):
    sound = TableFit.__init__

    def cut(self, *args):
        sound(self, *args)
        self.lowest, self.highest = self.lowest / 100, self.highest / 100

    monkeypatch.setattr(TableFit, "__init__", cut)
    assert certificate_failures(30) > 0.05


@pytest.mark.parametrize("chances", [(0.98, 0.01, 0.01), (0.3, 0.3, 0.4)])
def test_a_ball_holds_at_all_times_for_the_worst_values(chances):
    """The adversary picks the next-stage values after seeing the data, from the corners of their range."""
    task, failures = rk.Task(FiniteMDP(np.tile(chances, (3, 1, 1)), np.tile([0.0, 0.3, 1.0], (3, 1, 1)), horizon=2)), 0
    corners = [np.array([[0.0] * 5, [0.0, 0.0, *corner]]) for corner in np.ndindex(2, 2, 2)]
    for seed in range(40):
        # Its δ is split over three pairs, so this one has a fifth.
        problem = rk.Rekwire(Tabular(delta=0.6)).pose(Binding.of(task), Ledger(), bounding=True)[1]
        problem.clear(5)
        ball, missed = Tabular().attach(problem), False
        for successor in np.random.default_rng(seed).choice(3, 100, p=chances):
            problem.store.record(0, 2, 0, [0.0, 0.3, 1.0][successor], 2 + successor, 1.0)
            for values in corners:
                centre, width, *_ = ball.answer(0, 2, 0, values)
                missed |= abs(centre - chances @ (values[1, 2:] + [0.0, 0.3, 1.0])) > width + 1e-12
        failures += missed
    assert failures <= 40 / 5


@pytest.mark.parametrize(("name", "epsilon"), [("RiverSwim", 0.34), ("FrozenLake-v1", 0.1)])
def test_certificates_close_within_80_000_episodes(name, epsilon):
    task, agent = rk.Task(name), rk.Rekwire()
    certificate = rk.certify(agent, task, epsilon, max_episodes=80_000)
    assert certificate.closed
    assert holds(certificate, agent, task)


@pytest.mark.parametrize(
    ("regressor", "task", "epsilon", "guarantee"),
    [
        (Linear(), LinearMDP(4, 2, 3, 2), 0.3, "assumed"),
        (Linear(), CombinationLock(6), 0.01, "assumed"),
        (Tabular(), DeepSea(3, True), 0.3, "proved"),
        (Tabular(m=5), Fork(), 0.1, "proved"),
        (None, "Taxi-v4", 1.0, "proved"),
    ],
)
def test_other_certificates(regressor, task, epsilon, guarantee):
    certificate = rk.certify(agent := rk.Rekwire(regressor), task := rk.Task(task), epsilon)
    assert (certificate.closed, certificate.guarantee) == (True, guarantee)
    assert holds(certificate, agent, task)


def test_a_certificate_on_a_stepped_env_with_its_log(tmp_path):
    import gymnasium as gym

    task = rk.Task(gym.wrappers.RecordEpisodeStatistics(random_mdp(1, horizon=2)))
    certificate = rk.certify(agent := rk.Rekwire(), task, 0.8, logdir=tmp_path)
    assert holds(certificate, agent, task)
    assert scalars(tmp_path)["certificate/upper"][-1] == (certificate.episodes, pytest.approx(certificate.upper))


@pytest.mark.parametrize("agent", [rk.Rekwire(Mean()), rk.ClassicRekwire(), rk.DelayedQ()])
def test_agents_without_sound_bounds_are_refused(agent):
    with pytest.raises(ValueError, match="no sound bounds"):
        rk.certify(agent, Fork(), 0.1)


@pytest.mark.parametrize(
    "options", [{}, {"share_stages": False, "optimism": "cap"}, {"regressor": Linear(0.5)}], ids=str
)
def test_the_exact_audit_finds_known_predictions_within_their_promise(options):
    for seed in range(8):
        task, agent = random_mdp(seed), rk.Rekwire(**options)
        for episodes in (300, 6000):
            result = rk.run(agent, task, episodes, seed=seed)
            assert (audit := rk.audit(agent, task)).violations == 0
        assert audit.known.sum() > 0
        assert (agent.unknowns <= result.budgets).all()


def test_the_exact_audit_by_hand():
    # The agent is told that a coin is deterministic, so it takes the first flip for the mean.
    coin = FiniteMDP([[[0.5, 0.5]]] * 2, [[[0.0, 1.0]]] * 2, horizon=1)
    task = rk.Task(coin, deterministic=True)
    rk.run(agent := rk.Rekwire(audit=False), task, episodes=1)
    audit = rk.audit(agent, task)
    assert (audit.known.tolist(), audit.worst.tolist(), audit.promised.tolist(), audit.violations) == (
        [1],
        [0.5],
        [0.1],
        1,
    )
    assert "1 violations" in repr(audit)


@pytest.mark.parametrize("seed", range(10))
def test_budgeted_values_hold_q_star(seed):
    task = random_mdp(seed)
    found, optimal = rk.budgeted_values(task, budget=[7, 3000][seed > 1], epsilon=0.05, seed=seed), task.solve()
    assert found.spent == found.samples.sum() == [7, 3000][seed > 1]
    assert (found.lower - 1e-9 <= optimal).all()
    assert (optimal <= found.upper + 1e-9).all()
    assert np.array_equal(found.unknown, found.upper - found.lower > 0.1)


def test_budgeted_values_spend_where_least_is_known_and_stop_when_all_is():
    # One action is a fair coin, and the other always pays 0.
    task = FiniteMDP([[[0.5, 0.5], [1.0, 0.0]]] * 2, [[[0.0, 1.0], [0.0, 0.0]]] * 2, horizon=1)
    found = rk.budgeted_values(task, budget=10**6, epsilon=0.02)
    assert not found.unknown.any()
    assert found.spent < 10**5
    assert (found.samples[:, 0] > 5 * found.samples[:, 1]).all()


def test_budgeted_values_with_a_simulator():
    def simulator(state, action, rng):
        return state, float(rng.random() < 0.3 + 0.4 * action), False

    found = rk.budgeted_values(rk.Task(Fork(), value_range=(0, 2)), 8000, simulator=simulator)
    assert found.values[0, 0] == pytest.approx([1.0, 1.4], abs=0.1)
