"""Saving, loading and resuming."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_approximation import RBFSampler

import rekwire as rk
from regressors.counting import Counting
from rekwire.envs import DeepSea, RiverSwim, Rotated
from rekwire.experiment import CheckpointError, archive
from rekwire.regressors import FlatModel, Kernel, Linear, Tabular
from support import ROOT, Mean, Walk, python, q_table, random_mdp, scalars


def phi(state, action):
    return np.cos(np.arange(6) * (np.sum(state) + 0.3 * action))


class OwnMap(rk.features.Observation):
    pass


AGENTS = {
    "default": lambda: (rk.Rekwire(), {}),
    "strict": lambda: (rk.Rekwire(Tabular(m=2), share_stages=False, optimism="cap"), {}),
    "linear": lambda: (rk.Rekwire(Linear()), {}),
    "function": lambda: (rk.Rekwire(features=phi), {"features": phi}),
    "own map": lambda: (rk.Rekwire(features=OwnMap()), {"features": OwnMap()}),
    "transformer": lambda: (rk.Rekwire(features=RBFSampler(n_components=5)), {"features": RBFSampler(n_components=5)}),
    "replayed": lambda: (rk.Rekwire(Mean(2)), {"regressor": Mean(2)}),
    "state_dict": lambda: (rk.Rekwire(Counting(2)), {"regressor": Counting(2)}),
    "classic": lambda: (rk.ClassicRekwire(Tabular(m=2)), {}),
    "classic linear": lambda: (rk.ClassicRekwire(Linear(0.5, noise=0.1)), {}),
    "classic kernel": lambda: (rk.ClassicRekwire(Kernel(2 * RBF(0.3), 1.0, noise=0.1)), {}),
    "rmax": lambda: (rk.RMax(3, 0.9), {}),
    "delayed": lambda: (rk.DelayedQ(), {}),
    "e3": lambda: (rk.E3(2), {}),
    "q": lambda: (rk.QLearning(), {}),
    "kwik": lambda: (rk.KwikRMax(FlatModel(5, 2, m=9)), {"regressor": FlatModel(5, 2, m=9)}),
}


@pytest.mark.parametrize(("seed", "make"), list(enumerate(AGENTS.values())), ids=AGENTS)
def test_a_loaded_agent_continues_bit_for_bit(seed, make, tmp_path):
    task, (whole, _), (first, plugins), split = random_mdp(seed), make(), make(), 1 + 7 * seed % 30
    expected = rk.run(whole, task, episodes=60, seed=seed)
    rk.run(first, task, episodes=split, seed=seed)
    first.save(tmp_path / "agent")
    loaded = rk.load(tmp_path / "agent", **plugins)
    assert np.array_equal(q_table(loaded, task), q_table(first, task))
    rest = rk.run(loaded, task, episodes=60 - split, seed=seed)
    assert np.array_equal(rest.returns, expected.returns[split:])
    assert np.array_equal(loaded.unknowns, expected.unknowns)
    assert np.array_equal(q_table(loaded, task), q_table(whole, task))
    assert rest.compiled == expected.compiled


@pytest.mark.parametrize("regressor", [Tabular(), Linear(), None], ids=str)
def test_continuous_observations_continue_bit_for_bit(regressor, tmp_path):
    whole, first = (rk.Rekwire(regressor, regressor and rk.features.Grid(4)) for _ in range(2))
    task = rk.Task("MountainCar-v0", horizon=30)
    rk.run(whole, task, episodes=8)
    rk.run(first, task, episodes=4, logdir=tmp_path, checkpoint_every=3)
    rk.run(loaded := rk.load(tmp_path), task, episodes=4)
    assert np.array_equal(loaded.q_values([-0.5, 0.0], 3), whole.q_values([-0.5, 0.0], 3))
    assert np.array_equal(loaded.unknowns, whole.unknowns)


def test_cases_1_and_3_loading_in_a_new_process(tmp_path):
    task = DeepSea(8, stochastic=True)
    expected = rk.run(whole := rk.Rekwire(), task, episodes=200)
    rk.run(first := rk.Rekwire(), task, episodes=100)
    first.save(tmp_path / "a")
    python(
        "-c",
        "import rekwire as rk; a = rk.load('a'); rk.run(a, rk.envs.DeepSea(8, True), 100); a.save('b')",
        cwd=tmp_path,
    )
    loaded = rk.load(tmp_path / "b")
    assert np.array_equal(q_table(loaded, task), q_table(whole, task))
    assert np.array_equal(loaded.unknowns, expected.unknowns)
    assert all(loaded.predictions(state, 7) == whole.predictions(state, 7) for state in range(64))


FORMAT_1 = {"tabular": RiverSwim, "linear": Rotated, "classic": DeepSea, "rmax": RiverSwim, "delayed_q": RiverSwim}


@pytest.mark.parametrize("name", [*FORMAT_1, "kernel"])
def test_format_1_still_opens(name):
    folder = ROOT / "tests" / "format_1"
    agent, recorded = rk.load(folder / f"{name}.rekwire"), json.loads((folder / "values.json").read_text())[name]
    assert agent.unknowns.tolist() == recorded["unknowns"]
    assert agent.q_values(recorded["observation"]) == pytest.approx(recorded["q_values"], rel=1e-4)
    task = FORMAT_1[name]() if name in FORMAT_1 else rk.Task("MountainCar-v0", horizon=20)
    assert rk.run(agent, task, episodes=2).first_episode == recorded["episodes"]


@pytest.fixture
def saved(tmp_path):
    rk.run(agent := rk.Rekwire(), RiverSwim(), episodes=5)
    agent.save(tmp_path / "agent.rekwire")
    return tmp_path / "agent.rekwire"


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w") as new:
        for name, content in (members | {member: change(members[member])}).items():
            new.writestr(name, content)


def test_case_16_damage_is_named_or_harmless(saved):
    content, expected, rng = saved.read_bytes(), q_table(rk.load(saved), RiverSwim()), np.random.default_rng(0)
    for position in rng.integers(len(content), size=60):
        saved.write_bytes(content[:position])
        with pytest.raises(CheckpointError, match=r"agent\.rekwire is cut off"):
            rk.load(saved)
        saved.write_bytes(content[:position] + bytes([content[position] ^ 0x55]) + content[position + 1 :])
        try:
            table = q_table(rk.load(saved), RiverSwim())
        except CheckpointError:
            continue
        assert np.array_equal(table, expected)


def test_case_16_altered_or_newer(saved):
    rewrite(saved, "content.json", lambda text: text.replace(b"proved", b"wrong!"))
    with pytest.raises(CheckpointError, match=r"agent\.rekwire was altered"):
        rk.load(saved)
    rewrite(saved, "header.json", lambda text: text.replace(b'"format": 1', b'"format": 2'))
    with pytest.raises(CheckpointError, match="format 2, which is newer"):
        rk.load(saved)


@pytest.mark.parametrize(
    "name", ["subprocess:Popen", "rekwire.experiment.checkpoint:import_module", "rekwire.envs:Task"]
)
def test_case_16_only_saved_classes_are_built(name, tmp_path):
    archive.write_archive(tmp_path / "a", {"agent": {"id": 0, "class": name, "state": {}}}, [])
    with pytest.raises(CheckpointError, match="not a class that a checkpoint may hold"):
        rk.load(tmp_path / "a")


def test_plug_ins_must_be_handed_back(tmp_path):
    rk.run(rk.Rekwire(Mean(), phi), Walk(), episodes=2, logdir=tmp_path, checkpoint_every=5)
    for plugins, message in (
        ({}, "regressor="),
        ({"regressor": Mean()}, "features="),
        ({"regressor": Counting()}, "not a Counting"),
    ):
        with pytest.raises(CheckpointError, match=message):
            rk.load(tmp_path, **plugins)


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    content, agent = saved.read_bytes(), rk.load(saved)
    monkeypatch.setattr(np, "save", lambda *args, **kwargs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        agent.save(saved)
    assert (saved.read_bytes(), os.listdir(saved.parent)) == (content, [saved.name])


class Interrupting(gym.Wrapper):
    """Calls ``interrupt`` in the middle of one episode."""

    def __init__(self, interrupt, episode):
        super().__init__(RiverSwim())
        self.interrupt, self.left = interrupt, 20 * episode + 10

    def step(self, action):
        self.left -= 1
        if self.left == 0:
            self.interrupt()
        return self.env.step(action)


def river(interrupt=None, episode=10**6):
    return rk.Task(Interrupting(interrupt, episode), reward_range=(0, 1))


def test_case_15_ctrl_c_finishes_the_episode_and_saves(tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts with it ignored.
    with pytest.raises(KeyboardInterrupt) as caught:
        rk.run(rk.Rekwire(), river(lambda: signal.raise_signal(signal.SIGINT), 30), episodes=100, logdir=tmp_path)
    assert caught.value.result.episodes == rk.load(tmp_path).episodes == len(scalars(tmp_path)["episode/return"]) == 31
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    resumed = rk.run(rk.Rekwire(), river(), episodes=100, logdir=tmp_path, resume=True)
    assert np.array_equal(resumed.returns, rk.run(rk.Rekwire(), river(), episodes=100).returns)


def served_steps(folder, fast):
    """The steps of one tag, as a real TensorBoard server on this machine serves them."""
    from urllib.request import ProxyHandler, build_opener

    command = [
        sys.executable,
        "-m",
        "tensorboard.main",
        "--logdir",
        folder,
        "--host=127.0.0.1",
        "--port=0",
        f"--load_fast={fast}",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(word for line in server.stderr for word in line.split() if word.startswith("http://127.0.0.1"))
            for _ in range(100):
                time.sleep(0.2)
                try:
                    points = json.load(
                        build_opener(ProxyHandler({})).open(
                            f"{url}data/plugin/scalars/scalars?run=.&tag=episode/return"
                        )
                    )
                except OSError:
                    continue
                if points and points[-1][1] == 200:
                    return [point[1] for point in points]
            return None
        finally:
            server.terminate()


def test_case_13_one_point_a_step_after_a_resume(tmp_path):
    with pytest.raises(ZeroDivisionError):
        rk.run(rk.Rekwire(), river(lambda: 1 / 0, 150), episodes=200, logdir=tmp_path, checkpoint_every=100)
    assert (rk.load(tmp_path).episodes, len(scalars(tmp_path)["episode/return"])) == (100, 150)
    result = rk.run(rk.Rekwire(), river(), episodes=200, logdir=tmp_path, resume=True)
    assert scalars(tmp_path)["episode/return"] == [
        (step + 1, pytest.approx(value)) for step, value in enumerate(result.returns)
    ]
    assert served_steps(tmp_path, "true") == served_steps(tmp_path, "false") == list(range(1, 201))


def test_case_13_an_agent_saved_earlier_may_carry_on_in_its_folder(tmp_path):
    rk.run(agent := rk.Rekwire(), RiverSwim(), episodes=2, logdir=tmp_path / "run")
    agent.save(tmp_path / "early")
    rk.run(agent, RiverSwim(), episodes=3, logdir=tmp_path / "run")
    rk.run(stranger := rk.Rekwire(), RiverSwim(), episodes=2, seed=1)
    with pytest.raises(FileExistsError):
        rk.run(stranger, RiverSwim(), episodes=1, logdir=tmp_path / "run")
    rk.run(rk.load(tmp_path / "early"), RiverSwim(), episodes=5, logdir=tmp_path / "run")
    assert [step for step, _ in scalars(tmp_path / "run")["episode/return"]] == list(range(1, 8))


def test_a_killed_run_resumes_to_the_result_of_an_unbroken_one(tmp_path):
    expected = rk.run(rk.Rekwire(), "RiverSwim", episodes=150_000, seed=4)
    command = [
        "-m",
        "rekwire",
        "run",
        "RiverSwim",
        "--episodes=150000",
        "--seed=4",
        f"--logdir={tmp_path}",
        "--checkpoint-every=3000",
        "--json",
        "--resume",
    ]
    for delay in np.random.default_rng(0).uniform(0, 0.15, 2):
        files = len(list(tmp_path.glob("events*")))
        with subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL) as process:
            while len(list(tmp_path.glob("events*"))) == files or not (tmp_path / "checkpoint.rekwire").exists():
                assert process.poll() is None
                time.sleep(0.005)
            time.sleep(delay)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    resumed = json.loads(python(*command).stdout)
    assert (resumed["returns"], resumed["unknowns"]) == (expected.returns.tolist(), expected.unknowns.tolist())
    assert [step for step, _ in scalars(tmp_path)["episode/return"]] == expected.marks.tolist()
