"""Swapping the regressor changes the regressor, and nothing else."""

import re

import gymnasium as gym
import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import BayesianRidge

import rekwire as rk
from regressors.gaussian_process import GaussianProcess
from regressors.lipschitz import Lipschitz
from regressors.neighbours import Neighbours
from regressors.ridge import BatchRidge, Ridge
from rekwire.envs import CombinationLock, DeepSea, FiniteMDP, LinearMDP, RiverSwim
from rekwire.regressors import Estimator, Kernel, Linear, ProtocolError, Tabular, Tally
from support import ROOT, Corridor, Mean, greedy_return, q_table, random_mdp, recorded

BUILT_IN = [(Tabular, RiverSwim()), (Linear, LinearMDP(20, 3, 4, 5)), (Kernel, Corridor())]


@pytest.mark.parametrize("form", [rk.Rekwire, rk.ClassicRekwire])
@pytest.mark.parametrize(("kind", "task"), BUILT_IN, ids=["tabular", "linear", "kernel"])
def test_an_empty_subclass_and_a_tally_are_the_built_in(kind, task, form):
    results = [rk.run(form(each), task, 25, seed=1) for each in (kind(), type("Mine", (kind,), {})(), Tally(kind()))]
    for result in results[1:]:
        assert np.array_equal(result.returns, results[0].returns)
        assert np.array_equal(result.unknowns, results[0].unknowns)
        assert result.guarantee == results[0].guarantee


@pytest.mark.parametrize("form", [rk.Rekwire, rk.ClassicRekwire])
@pytest.mark.parametrize("kind", [Tabular, Linear, Kernel])
@pytest.mark.parametrize(
    "override",
    [{"predict": lambda self, x: None}, {"estimate": lambda self, x: (0, np.inf)}, {"update": lambda *_: None}],
    ids=lambda override: next(iter(override)),
)
def test_a_subclass_that_overrides_is_obeyed(kind, override, form):
    result = rk.run(form(type("Mine", (kind,), override)()), CombinationLock(3), 30)
    assert result.unknowns.sum() == result.steps


@pytest.mark.parametrize("form", [rk.Rekwire, rk.ClassicRekwire])
def test_the_unknowns_logged_are_the_regressors_own_answers(form):
    calls = []

    class Spy(Mean):
        def configure(self, stage):
            self.stage = stage.stage

        def predict(self, x):
            calls.append((len(steps), self.stage, int(x.argmax()), super().predict(x)))
            return calls[-1][-1]

    task, steps = recorded(random_mdp(4))
    result, heard = rk.run(form(Spy(3), audit=False), task, 60), np.zeros(4, int)
    for time, (stage, state, action, *_) in enumerate(steps):
        latest = [answer for at, *asked, answer in calls if at <= time and asked == [stage, 5 * action + state]][-1]
        heard[stage] += latest is None
    assert 0 < result.unknowns.sum() < result.steps
    assert result.unknowns.tolist() == heard.tolist()


def test_nothing_outside_the_regressors_asks_what_one_is():
    pattern = re.compile(r"(\bis( not)? |\bin \(|isinstance\([^,]+, \(?)(Linear|Kernel|Tabular)\b")
    sources = [path for path in (ROOT / "rekwire").rglob("*.py") if "regressors" not in path.parts]
    assert len(sources) > 30
    assert not [path.name for path in sources if pattern.search(path.read_text(encoding="utf-8"))]


def test_a_regressor_is_told_the_tasks_facts():
    told = {}

    class Asking(Mean):
        def configure(self, stage):
            told[stage.stage] = stage

    rk.run(rk.Rekwire(Asking()), RiverSwim(horizon=4), 1)
    assert [told[stage].epsilon for stage in range(4)] == pytest.approx([0.4, 0.3, 0.2, 0.1])
    assert (told[1].label_range, told[1].noise, told[1].delta, told[1].cells) == ((0, 3), 1.5, 0.05 / 4, 12)


@pytest.mark.parametrize("regressor", [Tabular(0.3), Linear(1.0), BatchRidge(0.5), Ridge(0.5)], ids=type)
@pytest.mark.parametrize("task", [random_mdp(2, horizon=2), DeepSea(4)], ids=["random", "deterministic"])
def test_a_known_value_gets_no_bonus(regressor, task):
    agent, known = rk.Rekwire(regressor), 0
    for episodes in (3, 40, 400):
        rk.run(agent, task, episodes)
        for stage, state in np.ndindex(task.horizon, task.model.states):
            claims = np.array(agent.predictions(state, stage), float)
            assert not (abs(claims - agent.q_values(state, stage)) > 1e-9).any()
            known += np.isfinite(claims).sum()
    assert known


def test_epsilon_steers_exploration():
    results = [rk.run(rk.Rekwire(Tabular(epsilon)), RiverSwim(), 500) for epsilon in (0.01, 2, 100)]
    assert results[0].unknowns.sum() > results[1].unknowns.sum() > results[2].unknowns.sum() == 0
    assert results[2].regret.sum() > 20 * results[0].regret.sum()


def test_an_optimism_rule_of_ones_own():
    def cap(unknown):
        return unknown.cap

    def upper_bound(unknown):
        return unknown.centre + unknown.width

    bandit = FiniteMDP([[[1.0], [1.0]]], [[0.2, 0.4]], horizon=1, reward_noise=1.0)
    task = rk.Task(bandit, reward_range=(-50, 50))
    result = rk.run(agent := rk.Rekwire(Tabular(0.01, m=None), optimism=upper_bound), task, 1)
    width = confidence_width(1, np.log(2 / 0.05))
    assert (result.settings["optimism"], agent.q_values(0)[0]) == (
        "upper_bound",
        pytest.approx(result.returns[0] + width),
    )
    own, strict = (rk.run(rk.Rekwire(Tabular(m=3), optimism=each), DeepSea(4), 60) for each in (cap, "cap"))
    assert own.unknowns.sum() == strict.unknowns.sum() == 60
    with pytest.raises(ValueError, match="optimism rule returned"):
        rk.run(rk.Rekwire(optimism=lambda unknown: np.nan), RiverSwim(), 1)


def confidence_width(count, risk):
    return np.sqrt((count + 1) * (2 * (risk + np.log(2)) + np.log(count + 1))) / count


def test_the_bonus_is_its_formula():
    task, bonus = FiniteMDP([[[0.5, 0.5]]] * 2, [[[0.0, 0.5]]] * 2, horizon=1), rk.Bonus(0.3, 0.2, 40.0, 0.0)
    result = rk.run(
        agent := rk.Rekwire(Tabular(1e-3), optimism=bonus), rk.Task(task, reward_range=(0, 1), value_range=(0, 1)), 1
    )
    rk.run(agent, rk.Task(task, reward_range=(0, 1), value_range=(0, 1)), 0)
    mean = result.returns[0]
    assert agent.q_values(0)[0] == pytest.approx(mean + (1 - mean) * (1 - 1 / 41) ** 2)
    assert "patience=40.0" in result.settings["optimism"]


def test_no_optimism_is_overridden_in_silence():
    result = rk.run(rk.Rekwire(Mean(), optimism="graded"), CombinationLock(3), 1)
    assert result.settings["optimism"] == "cap"
    assert "estimate" in result.events[0].message
    table = str(rk.compare({"a": rk.Rekwire(), "b": rk.Rekwire(Mean())}, CombinationLock(3), 2, seeds=2))
    assert "graded" in table and "cap" in table


@pytest.mark.parametrize("task", [RiverSwim(), LinearMDP()], ids=type)
@pytest.mark.parametrize(("mine", "factor"), [(Ridge, 2.0), (BatchRidge, 2.0)])
def test_ridge_in_numpy_learns_like_the_built_in(task, mine, factor):
    own, built_in = (
        [rk.run(rk.Rekwire(kind()), task, 60, seed=seed).regret.sum() for seed in range(3)] for kind in (mine, Linear)
    )
    assert np.median(own) <= factor * np.median(built_in)


class Unmerged(Ridge):
    def configure(self, stage):
        """Having this method is enough to be replayed label by label."""


@pytest.mark.parametrize("kind", [Ridge, Unmerged, BatchRidge])
def test_merged_replayed_and_batch_fits_are_ridge_regression_on_the_labels(kind):
    task, steps = recorded(LinearMDP(6, 2, 3, 2))
    phi = LinearMDP(6, 2, 3, 2).features.table
    rk.run(agent := rk.Rekwire(kind(epsilon=9.0), phi), task, 40)
    values = q_table(agent, task)[1].max(1)
    inputs, labels = zip(*((phi[s, a], r + values[onward]) for _, s, a, r, onward, _ in steps), strict=True)
    theta = np.linalg.solve(np.transpose(inputs) @ inputs + np.eye(3), np.transpose(inputs) @ labels)
    assert agent.predictions(0) == pytest.approx(phi[0] @ theta)


class FirstFew(Ridge):
    """It ignores all but its first labels, so one sum cannot stand for an input's labels."""

    taken = 0

    def update(self, x, y):
        self.taken += 1
        if self.taken <= 30:
            super().update(x, y)


def test_repeats_are_not_merged_where_that_would_change_an_answer():
    task = FiniteMDP([[[1.0]]], [[0.5]], horizon=1, reward_noise=1.0)
    result = rk.run(
        agent := rk.Rekwire(FirstFew(epsilon=9.0), audit=False),
        rk.Task(task, reward_range=(-9, 9), value_range=(-9, 9)),
        100,
    )
    assert agent.predictions(0) == pytest.approx([result.returns[:30].sum() / 31])


@pytest.mark.parametrize(
    "regressor",
    [GaussianProcess(), Neighbours(), Estimator(GaussianProcessRegressor()), Lipschitz(12.0, 1.0)],
    ids=lambda regressor: type(regressor).__name__,
)
def test_other_regressors_learn_a_corridor(regressor):
    rk.run(agent := rk.Rekwire(regressor), Corridor(), 25)
    assert greedy_return(agent, Corridor()) >= -9


def test_any_estimator_is_fitted_for_each_stage():
    rk.run(agent := rk.Rekwire(Estimator(BayesianRidge(), min_labels=2)), task := CombinationLock(2), 30)
    assert task.policy_value(agent.act) == 1


def test_a_solver_that_gives_nonsense_is_named():
    class Broken(BatchRidge):
        def batch(self, data):
            solver = super().batch(data)
            solver.solve = lambda targets: np.full((2, data.inputs.shape[1]), np.nan)
            return solver

    with pytest.raises(ValueError, match="Broken's solver must give finite centres"):
        rk.run(rk.Rekwire(Broken()), RiverSwim(), 3)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"estimate": lambda self, x: (0.0, -1.0), "predict": Mean(1).predict}, "half-width >= 0"),
        ({"evidence": lambda self, x: 1.0}, "evidence did not rise"),
        ({"evidence": lambda self, x: -1.0}, "labels >= 0"),
        ({"predict": lambda self, x: 5.0}, "they must agree"),
        ({"estimate": lambda self, x: (0.0, 0.2)}, "too sure"),
        ({"batch": lambda self, data: BatchRidge(ridge=1e3).batch(data)}, "different fits"),
    ],
)
def test_the_checker_catches_a_fault_in_an_optional_method(methods, message):
    assert rk.check_regressor(BatchRidge(), runs=1)
    with pytest.raises(ProtocolError, match=message):
        rk.check_regressor(type("Faulty", (BatchRidge,), methods)(), runs=1)


@pytest.mark.parametrize("kind", [Tabular, Linear, Kernel])
def test_evidence_counts_the_labels_of_a_lone_input(kind):
    regressor = kind()
    assert regressor.evidence([0.6, 0.8]) == 0
    for _ in range(7):
        regressor.update([0.6, 0.8], 0.5)
    assert regressor.evidence([0.6, 0.8]) == pytest.approx(7, rel=1e-4)


@pytest.mark.parametrize("make", [lambda **own: Tabular(0.2, 0.05, **own), lambda **own: Linear(0.2, 0.05, 0.5, 2.0)])
def test_alone_a_built_in_gives_the_answers_that_it_gives_an_agent(make):
    task, steps = recorded(FiniteMDP([[[0.3, 0.7]]] * 2, [[[0.0, 1.0]]] * 2, horizon=1))
    alone = make(cells=2)
    result = rk.run(agent := rk.ClassicRekwire(make(), lambda state, action: [1.0] if state == 0 else [2.0]), task, 400)
    for *_, reward, _, _ in steps[: result.unknowns[0]]:
        assert alone.predict([1.0]) is None or isinstance(alone, Tabular)
        alone.update([1.0], reward)
    assert agent.predictions(0)[0] == pytest.approx(alone.estimate([1.0])[0], abs=5e-3)
    assert alone.estimate([1.0])[1] == pytest.approx(0.2, abs=0.02)


def test_the_gaussian_process_and_the_neighbours_are_short_and_use_only_the_protocol():
    for name in ("gaussian_process", "neighbours"):
        source = (ROOT / "regressors" / f"{name}.py").read_text(encoding="utf-8")
        assert len([line for line in source.splitlines() if line.strip()]) <= 50
        assert re.findall(r"from rekwire\S* import (.*)", source) == ["BatchRegressor"]


def test_the_stepped_and_the_sampled_task_use_one_driver():
    stepped = rk.run(rk.Rekwire(), gym.wrappers.RecordEpisodeStatistics(DeepSea(5)), 30)
    assert stepped.unknowns.tolist() == rk.run(rk.Rekwire(), DeepSea(5), 30).unknowns.tolist()
