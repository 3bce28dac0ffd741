"""Logs, comparisons, plots and the command line."""

import csv
import json
import os
import random

import gymnasium as gym
import joblib
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rekwire as rk
from rekwire.envs import CombinationLock, DeepSea, Fork, RiverSwim
from rekwire.regressors import Linear, Tabular
from support import ROOT, Mean, Walk, python, scalars


@pytest.mark.quick
def test_tensorboard_holds_the_result(tmp_path):
    result = rk.run(rk.Rekwire(), DeepSea(6), episodes=1000, logdir=tmp_path, budget=84)
    logged = scalars(tmp_path)
    last = {tag: points[-1][1] for tag, points in logged.items()}
    assert [last[f"lambda/stage_{stage}"] for stage in range(6)] == result.unknowns.tolist()
    assert (last["unknowns/total"], last["budget/share_of_yours"]) == (42, 0.5)
    assert last["budget/share"] == pytest.approx(42 / result.total_budget)
    assert last["episode/total_regret"] == pytest.approx(result.regret.sum())
    steps, returns = np.transpose(logged["episode/return"])
    assert np.diff(steps, prepend=0) @ returns == pytest.approx(result.returns.sum())
    images = set(EventAccumulator(str(tmp_path)).Reload().Tags()["images"])
    assert images == {"maps/places", "maps/stage_by_time", "at_a_glance/4_by_stage", "at_a_glance/5_where"}
    manual = (ROOT / "docs" / "tensorboard.md").read_text(encoding="utf-8")
    assert all(tag in manual for tag in [*logged, *images] if not tag.startswith(("lambda/", "remaining/")))


def test_a_long_horizon_is_logged_in_bands(tmp_path):
    result = rk.run(rk.Rekwire(), CombinationLock(500), episodes=3, logdir=tmp_path)
    bands = [points[-1][1] for tag, points in scalars(tmp_path).items() if tag.startswith("lambda/")]
    assert (len(bands), sum(bands)) == (32, result.unknowns.sum())
    assert (
        EventAccumulator(str(tmp_path)).Reload().Histograms("stages/unknowns")[0].histogram_value.bucket
        == result.unknowns.tolist()
    )


def test_a_folder_holds_one_run(tmp_path):
    rk.run(agent := rk.Rekwire(), Fork(), episodes=5, logdir=tmp_path)
    rk.run(agent, Fork(), episodes=5, logdir=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for other, task, options, message in [
        (rk.Rekwire(), Fork(), {}, "already holds a run"),
        (rk.RMax(), Fork(), {"resume": True}, "another agent"),
        (rk.Rekwire(), RiverSwim(), {"resume": True}, "another task"),
        (rk.Rekwire(), Fork(), {"resume": True, "seed": 1}, "another seed"),
    ]:
        with pytest.raises(FileExistsError, match=message):
            rk.run(other, task, episodes=20, logdir=tmp_path, **options)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert [step for step, _ in scalars(tmp_path)["episode/return"]] == list(range(1, 11))


def local_agents():
    class Local(Mean):
        pass

    return {"default": rk.Rekwire(), "local": rk.Rekwire(Local(2), lambda s, a: [s, a])}


def all_returns(table):
    return [run.returns.tolist() for runs in table.results.values() for run in runs]


def test_seeds_decide_everything():
    np.random.seed(1), random.seed(1)  # noqa: NPY002
    states = np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002
    task, agents = gym.make("FrozenLake-v1", max_episode_steps=10), local_agents()
    serial, parallel = (rk.compare(agents, task, episodes=30, seeds=[3, 4], n_jobs=jobs) for jobs in (1, 2))
    lengths = [
        [run.lengths.tolist() for runs in table.results.values() for run in runs] for table in (serial, parallel)
    ]
    assert lengths[0] == lengths[1]
    assert lengths[0][0] == rk.run(rk.Rekwire(), task, episodes=30, seed=3).lengths.tolist() != lengths[0][1]
    assert states == (np.random.get_state()[1].tolist(), random.getstate())  # noqa: NPY002
    assert agents["default"].episodes == 0


def test_the_same_call_runs_on_dask():
    distributed = pytest.importorskip("dask.distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        remote = rk.compare(local_agents(), Fork(), episodes=50, seeds=2)
        pids = cluster.get_client().run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(pids.values()) >= 4
    assert all_returns(remote) == all_returns(rk.compare(local_agents(), Fork(), episodes=50, seeds=2))


def test_finished_runs_are_skipped_unless_their_settings_changed(tmp_path):
    def stamps(scale, m):
        agents = {"a": rk.Rekwire(Mean(m), lambda s, a: [scale * s, a])}
        rk.compare(agents, Fork(), episodes=10, seeds=2, logdir=tmp_path)
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*") if path.is_file()}

    first = stamps(1, 1)
    assert stamps(1, 1) == first
    for changed in ((2, 1), (1, 2)):
        assert stamps(*changed).items() > first.items()
    assert len(list(tmp_path.rglob("result.rekwire"))) == 6


class FailsOnce(Walk):
    def reset(self, *, seed=None, options=None):
        if self.episodes == 5 and not os.path.exists(self.facts_file):
            open(self.facts_file, "w").close()
            raise OSError("the simulator crashed")
        return super().reset(seed=seed)


def test_a_failed_worker_loses_nothing_else(tmp_path):
    task = FailsOnce()
    task.facts_file = str(tmp_path / "crashed")
    with pytest.raises(OSError, match="simulator crashed") as caught:
        rk.compare({"a": rk.Rekwire()}, task, episodes=20, seeds=3, logdir=tmp_path)
    assert [run.record["seed"] for run in caught.value.table.results["a"]] == [1, 2]
    assert len(scalars(tmp_path / "a" / "seed_0")["episode/return"]) == 5
    with pytest.warns(UserWarning, match="left no checkpoint"):
        assert len(rk.compare({"a": rk.Rekwire()}, task, episodes=20, seeds=3, logdir=tmp_path).results["a"]) == 3
    assert len(scalars(tmp_path / "a" / "seed_0")["episode/return"]) == 20


def test_statistics_by_hand():
    table = rk.compare({"a": rk.Rekwire()}, Fork(), episodes=10, seeds=range(10, 18))
    for run, value in zip(table.results["a"], [1, 2, 3, 100, 4, 5, 6, -50], strict=True):
        run.returns[:] = value
    statistic = table.statistics()["a"]["return"]
    assert (statistic.iqm, statistic.worst, statistic.worst_seed) == (3.5, -50, 17)
    assert statistic.low < 3.5 < statistic.high
    assert "-50 (17)" in str(table)


def test_the_table_says_where_optimism_differs():
    agents = {"a": rk.Rekwire(), "b": rk.Rekwire(), "q": rk.QLearning()}
    table = rk.compare(agents, RiverSwim(), episodes=5, seeds=2)
    assert "optimism" not in str(table)
    for name, optimism in (("a", "graded"), ("b", "cap")):
        for run in table.results[name]:
            run.settings["optimism"], run.guarantee = optimism, ("assumed", "calibrated")[run.record["seed"]]
    assert "optimism too (a: graded; b: cap)" in str(table)
    assert str(table).splitlines()[1].endswith("calibrated")


def test_names_stay_text(tmp_path):
    names = ["../x", "=1+1", "<b>λ</b>", "$\\bad$", "_x", ".."]
    table = rk.compare({name: rk.Rekwire() for name in names}, Fork(), episodes=5, seeds=2, logdir=tmp_path / "runs")
    assert os.listdir(tmp_path) == ["runs"]
    assert len(list((tmp_path / "runs").glob("*/seed_0/run.json"))) == 6
    table.to_csv(tmp_path / "t.csv", per_episode=True)
    rows = list(csv.DictReader((tmp_path / "t.csv").read_text(encoding="utf-8").splitlines()))
    assert [row["agent"] for row in rows[::10]] == ["../x", "'=1+1", *names[2:]]
    assert [float(row["return"]) for row in rows[:5]] == table.results["../x"][0].returns.tolist()
    ax = rk.plots.regret(table)
    ax.figure.savefig(tmp_path / "t.png")
    assert [text.get_text() for text in ax.get_legend().texts] == names
    assert all(name in str(table) for name in names)


@pytest.mark.quick
def test_plots_draw_the_numbers():
    result = rk.run(rk.Rekwire(Tabular(m=5)), RiverSwim(), episodes=400)
    assert rk.plots.regret(result).lines[0].get_ydata()[-1] == pytest.approx(result.regret.sum())
    assert rk.plots.returns(result).lines[0].get_ydata().mean() == pytest.approx(result.returns.mean())
    assert rk.plots.unknowns(result).lines[0].get_ydata()[-1] == result.unknowns.sum()
    assert [line.get_ydata().sum() for line in rk.plots.stage_unknowns(result, budgets=True).lines] == [
        result.unknowns.sum(),
        1200,
    ]
    assert 4 * rk.plots.heat_map(result).images[0].get_array().sum() == pytest.approx(result.unknowns.sum())
    (regressor := Linear(noise=0.0)).update([1.0], 2.0)
    assert rk.plots.interval(regressor, [1, 0, 2]).lines[0].get_ydata() == pytest.approx([0, 2, 4])


def rekwire(*args, **options):
    return python("-m", "rekwire", *args, **options)


@pytest.mark.quick
def test_the_main_job_on_the_lake(tmp_path):
    printed = json.loads(
        rekwire("run", "FrozenLake-v1", "--episodes", 2000, "--logdir", "runs/lake", "--json", cwd=tmp_path).stdout
    )
    assert (len(printed["returns"]), len(printed["unknowns"]), printed["guarantee"]) == (2000, 100, "proved")
    assert rk.Task("FrozenLake-v1").policy_value(rk.load(tmp_path / "runs" / "lake").act) > 0.72


def test_output_survives_a_pipe_that_is_not_utf_8():
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    printed = rekwire(
        "run", "envs/four_rooms.py:FourRooms(slip=0)", "--agent", "RMax(m=1)", "--episodes", 200, env=env, cwd=ROOT
    )
    assert all(word in printed.stdout for word in ("lambda", "regret", "guarantee"))
    assert (
        "\x1b"
        not in printed.stdout
        + printed.stderr
        + rekwire("list", env=env).stdout
        + rekwire("run", "--help", env=env).stdout
    )


def test_comparing_from_the_command_line(tmp_path):
    options = ("--regressor", "regressors/counting.py:Counting(3)", "--agent", "delayed_q", "--fact", "horizon=2")
    printed = rekwire(
        "compare", "fork", *options, "--episodes", 20, "--seeds", 2, "--csv", tmp_path / "t.csv", "--json", cwd=ROOT
    )
    assert list(json.loads(printed.stdout)["statistics"]) == ["delayed_q", "regressors/counting.py:Counting(3)"]
    assert len((tmp_path / "t.csv").read_text().splitlines()) == 5


def test_bad_words_get_one_line():
    done = rekwire("run", "fork", "--agent", "sarsa", check=False)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "pass one of rekwire" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("rmax(n=1)", None, None), "unexpected keyword"),
        (("rmax(m=open('x'))", None, None), "literals"),
        (("rmax", "linear", None), "regressor"),
    ],
)
def test_bad_settings_in_words(words, message):
    from rekwire.names import make_agent

    with pytest.raises(ValueError, match=message):
        make_agent(*words)


def test_the_loop_compiles_with_nowhere_to_cache(tmp_path):
    # A file in the place of the folders stops even root from writing there.
    (blocked := tmp_path / "file").touch()
    env = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    code = "import rekwire as rk; print(rk.run(rk.QLearning(), 'Fork', 5).compiled)"
    assert python("-c", code, env=env).stdout.strip() == "True"
    assert not list((ROOT / "rekwire").rglob("*.nbi"))


def test_importing_is_light():
    code = "import sys, rekwire, rekwire.cli; print({'numpy', 'numba', 'gymnasium'} & set(sys.modules))"
    assert python("-c", code).stdout.strip() == "set()"
    code = "import sys, rekwire as rk; rk.run(rk.Rekwire(), 'Fork', 1);"
    code += "print({'torch', 'sklearn', 'matplotlib'} & set(sys.modules))"
    assert python("-c", code).stdout.strip() == "set()"
