"""Evaluation, its curves, and comparisons over several tasks."""

import csv
import json
import threading

import gymnasium as gym
import numpy as np
import pytest

import rekwire as rk
from rekwire.envs import DeepSea, RiverSwim
from rekwire.regressors import Linear
from support import Corridor, Mean, Walk, python, scalars


class Restless(Corridor):
    """It draws from the global generator, and drifts from one episode to the next."""

    resets = 0

    def reset(self, **options):
        self.resets += 1
        self.noise = 0.01 * np.random.rand() + 1e-4 * self.resets  # noqa: NPY002
        return super().reset(**options)


def test_evaluate_agrees_with_the_policys_exact_value():
    rk.run(agent := rk.Rekwire(), task := rk.Task("FrozenLake-v1"), 150)
    exact = task.policy_value(agent.act)
    for each in (task, gym.make("FrozenLake-v1")):
        returns = rk.evaluate(agent, each, episodes=400)
        assert returns.shape == (400,) and exact > 0.1 and abs(returns.mean() - exact) < 4 * 0.5 / 20
    assert not np.array_equal(rk.evaluate(agent, task, seed=1), rk.evaluate(agent, task, seed=2))


@pytest.mark.parametrize(
    ("make_agent", "make_task"),
    [
        (rk.Rekwire, RiverSwim),
        (lambda: rk.Rekwire(Linear()), RiverSwim),
        (lambda: rk.Rekwire(Mean(2)), RiverSwim),
        (rk.Rlsvi, RiverSwim),
        (rk.QLearning, RiverSwim),
        (rk.Rekwire, Restless),
        (rk.LsviUcb, Restless),
        (lambda: rk.Rekwire(gamma=0.9), lambda: rk.Task(gym.wrappers.NormalizeObservation(Restless()), horizon=20)),
    ],
)
def test_evaluation_never_changes_training(make_agent, make_task):
    results = []
    for options in ({}, {"evaluate_every": 70, "evaluation_episodes": 2, "keep_best": True}):
        np.random.seed(0)  # noqa: NPY002
        results.append(rk.run(agent := make_agent(), task := make_task(), 20, **options))
        if options:
            rk.evaluate(agent, task, 2)
        results.append(rk.run(agent, task, 5))
    assert len(results[2].evaluations) >= 2
    for plain, evaluated in zip(results[:2], results[2:], strict=True):
        assert plain.to_frame().equals(evaluated.to_frame())


def test_each_row_is_what_evaluate_gives_then():
    seen, agent = [], rk.Rekwire()

    def callback(result):
        seen.append((result.steps, rk.evaluate(agent, "FrozenLake-v1", 20, seed=5).mean()))

    result = rk.run(agent, "FrozenLake-v1", steps=4000, seed=5, evaluate_every=1000, callback=callback)
    assert result.evaluations[["steps", "return"]].to_records(index=False).tolist() == seen
    ends = result.lengths.cumsum()
    assert [steps for steps, _ in seen] == [ends[ends >= mark][0] for mark in (1000, 2000, 3000, 4000)]


def test_a_callback_stops_the_run_and_steps_to_a_threshold_follow():
    def solved(result):
        return result.evaluations["return"].iloc[-1] > 0.9

    result = rk.run(rk.Rekwire(), rk.Task(DeepSea(6), threshold=0.9), 1000, evaluate_every=12, callback=solved)
    assert 12 < result.steps == result.steps_to() < 600 and result.steps_to(2) == np.inf
    assert (result.evaluations["return"][:-1] < 0.9).all()
    assert f"reached after {result.steps} steps" in result.summary()


def test_evaluations_and_the_best_agent_survive_a_resume(tmp_path):
    options = {"evaluate_every": 300, "keep_best": True}
    whole = rk.run(rk.Rekwire(), "FrozenLake-v1", 200, **options)
    for episodes in (120, 200):
        resumed = rk.run(rk.Rekwire(), "FrozenLake-v1", episodes, logdir=tmp_path, resume=True, **options)
    rows = whole.evaluations
    assert resumed.evaluations.equals(rows) and rows["return"].max() > rows["return"].min()
    for best in (whole.best, resumed.best, rk.load(tmp_path, best=True)):
        assert rk.evaluate(best, "FrozenLake-v1").mean() == rows["return"].max()
    assert scalars(tmp_path)["evaluation/steps"] == list(zip(rows["episode"], rows["steps"], strict=True))


def test_the_best_agent_is_not_the_latest_once_learning_goes_wrong():
    walk = Walk()

    def spoil(result):
        walk.pay = lambda arrived: 0.0

    rk.run(agent := rk.QLearning(0.5, 1.0, 0.9), walk, 200)
    result = rk.run(agent, walk, 300, evaluate_every=6, evaluate_on=Walk(), callback=spoil, keep_best=True)
    assert (rk.evaluate(result.best, Walk()).mean(), rk.evaluate(agent, Walk()).mean()) == (1, 0)


def test_an_env_that_cannot_be_copied_is_refused_before_training():
    locked = Walk()
    locked.lock = threading.Lock()
    with pytest.raises(ValueError, match="evaluate_on="):
        rk.run(agent := rk.Rekwire(), locked, 5, evaluate_every=10)
    assert agent.episodes == 0
    assert len(rk.run(agent, locked, 5, evaluate_every=10, evaluate_on=Walk).evaluations) >= 2


def test_options_that_need_evaluations_say_so():
    with pytest.raises(ValueError, match="evaluate_every"):
        rk.run(rk.Rekwire(), RiverSwim(), 1, callback=print)
    with pytest.raises(ValueError, match="evaluate_every"):
        rk.plots.evaluations(rk.run(rk.Rekwire(), RiverSwim(), 1))


def test_a_comparison_over_tasks_is_that_of_each(tmp_path):
    agents, tasks = {"ours": rk.Rekwire(), "=q": rk.QLearning()}, {"../sea": rk.Task(DeepSea(8), threshold=0.9)}
    tasks["river"], options = RiverSwim(), {"steps": 800, "seeds": 3, "evaluate_every": 200}
    for _ in range(2):
        tables = rk.compare(agents, tasks, logdir=tmp_path / "runs", **options)
    assert len(list(tmp_path.glob("runs/*/*/seed_*"))) == 12
    frame = tables.to_frame()
    assert list(frame.columns[:4]) == ["task", "agent", "seed", "episode"] and len(frame) == 6 * (100 + 40)
    alone = rk.run(rk.QLearning(), RiverSwim(), steps=800, seed=2, evaluate_every=200)
    own = "task == 'river' and agent == '=q' and seed == 2"
    assert frame.query(own)["return"].tolist() == alone.returns.tolist()
    assert tables.evaluations.query(own)["return"].tolist() == alone.evaluations["return"].tolist()

    statistics = tables["../sea"].statistics()
    assert statistics["ours"]["steps_to_threshold"].worst <= 600
    assert statistics["=q"]["steps_to_threshold"][:4] == (np.inf,) * 4
    tables.to_csv(tmp_path / "all.csv")
    rows = list(csv.DictReader((tmp_path / "all.csv").read_text().splitlines()))
    assert [rows[3][name] for name in ("task", "agent", "steps_to_threshold")] == ["../sea", "'=q", "inf"]
    sea, _ = rk.plots.evaluations(tables)
    assert (sea.get_title(), sea.lines[0].get_xdata().tolist()) == ("../sea", [200, 400, 600, 800])
    assert sea.lines[0].get_ydata()[-1] == pytest.approx(0.99)


def test_tasks_of_one_name_need_names_of_their_own():
    with pytest.raises(ValueError, match="different names"):
        rk.compare({"ours": rk.Rekwire()}, [DeepSea(3), DeepSea(4)], 1)


def test_the_command_line_evaluates(tmp_path):
    def rekwire(*words):
        return json.loads(python("-m", "rekwire", *words, "--json").stdout)

    often = ("--steps", "600", "--evaluate-every", "2e2")
    result = rekwire("run", "RiverSwim", *often, "--keep-best", "--logdir", tmp_path)
    assert rekwire("evaluate", tmp_path, "RiverSwim", "--best")["return"] == max(
        row["return"] for row in result["evaluations"]
    )
    tables = rekwire("compare", "RiverSwim", "Fork", "--agent", "rekwire", "--seeds", "2", "--threshold", "-1", *often)
    assert tables["Fork"]["statistics"]["rekwire"]["steps_to_threshold"]["iqm"] == pytest.approx(200, abs=3)
