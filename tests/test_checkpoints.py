"""Saving, loading and resuming."""

import copy
import itertools
import json
import logging
import os
import pickle
import re
import signal
import subprocess
import sys
import time
import zipfile
from functools import reduce
from operator import getitem

import gymnasium as gym
import numpy as np
import pytest
from format_1.cases import CASES, Case, blurred, car, counts, greedy_return
from format_2.make_format_2 import NAMES
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_approximation import RBFSampler

import rekwire as rk
from regressors.counting import Counting
from rekwire._core import archive
from rekwire.agents.saving import save
from rekwire.envs import DeepSea, RiverSwim
from rekwire.envs.task import as_task
from rekwire.experiment import CheckpointError
from rekwire.experiment.checkpoint import load_all
from rekwire.features import Fourier, Grid
from rekwire.regressors import BatchRegressor, FlatModel, Kernel, Linear, Tabular
from support import (
    ROOT,
    Corridor,
    Doors,
    Mean,
    Signposts,
    Walk,
    one_hot_walk,
    python,
    q_table,
    random_mdp,
    scalars,
    undeclared,
)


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


def same(first, second):
    """Whether nested data are equal, bit for bit."""
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(same(first[key], second[key]) for key in first)
    return np.array_equal(first, second, equal_nan=np.asarray(first).dtype.kind == "f")


def assert_continues(make, task, split, total, folder, **plugins):
    """A loaded and an unpickled agent go on as the one that they were saved from. Returns that one's first result."""
    agent, seed = make(), split
    first = rk.run(agent, task(), split, seed=seed)
    agent.save(folder / "agent")
    copies = rk.load(folder / "agent", **plugins), pickle.loads(pickle.dumps(agent))
    observation = as_task(task()).env.reset(seed=0)[0]

    def go_on(each):
        before = each.q_values(observation), each.ledger.guarantee, each.ledger.reason
        result = rk.run(each, task(), total - split, seed=seed)
        found = {"before": before[0], "claim": before[1:], "after": each.q_values(observation), "λ": each.unknowns}
        found |= {name: getattr(result, name) for name in ("returns", "episode_unknowns", "compiled", "events")}
        return found | {"stored": each.learned()["learner"].get("transitions")}

    expected = go_on(agent)
    for found in map(go_on, copies):
        assert [name for name in expected if not same(expected[name], found[name])] == []
    return first


@pytest.mark.parametrize(("seed", "make"), list(enumerate(AGENTS.values())), ids=AGENTS)
def test_a_loaded_agent_continues_bit_for_bit(seed, make, tmp_path):
    assert_continues(lambda: make()[0], lambda: random_mdp(seed), 1 + 7 * seed % 30, 60, tmp_path, **make()[1])


class Shrinking:
    """A plug-in with ``estimate`` and ``evidence``, for which only the sum of an input's labels matters."""

    def __init__(self):
        self.sums = {}

    def evidence(self, x):
        return self.sums.get(x.tobytes(), (0, 0.0))[0]

    def estimate(self, x):
        count, total = self.sums.get(x.tobytes(), (0, 0.0))
        return total / (count + 1), 2 / (count + 1) ** 0.5

    def predict(self, x):
        centre, width = self.estimate(x)
        return centre if width < 0.4 else None

    def update(self, x, y):
        count, total = self.sums.get(x.tobytes(), (0, 0.0))
        self.sums[x.tobytes()] = count + 1, total + y


class Ridge(BatchRegressor):
    """A plug-in with the batch hook."""

    def batch(self, data):
        return RidgeSolver(data)


class Cramped(Ridge):
    max_inputs = 40


class RidgeSolver:
    def __init__(self, data):
        self.weighted = [data.inputs.T * data.counts * (data.groups == group) for group in range(data.group_count)]
        self.inverses = [np.linalg.inv(each @ data.inputs + 0.1 * np.eye(len(each))) for each in self.weighted]

    def solve(self, targets):
        return np.column_stack([a @ b @ targets.labels for a, b in zip(self.inverses, self.weighted, strict=True)])

    def probe(self, inputs):
        leverages = np.column_stack([(inputs @ inverse * inputs).sum(1) for inverse in self.inverses])
        return lambda weights: (inputs @ weights, leverages**0.5), 1 / leverages


def changing():
    """What its one state pays falls after episode 400."""
    task = rk.Task(Fading(), horizon=1, reward_range=(0, 1), stationary=True)
    return lambda: task


class Fading(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1)
    episodes = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes += 1
        return 0, {}

    def step(self, action):
        return 0, float(self.episodes < 400), True, False, {}


def between_refits(agent, result):
    learner = agent.learned()["learner"]
    return 0 < learner["progress"]["fitted_at"] < len(learner["transitions"]["log_reward"])


def merged(agent, result):
    return agent.learned()["learner"]["progress"]["merged_at"] > 0


def probed(agent, result):
    return agent.learned()["learner"]["progress"]["audit_tries"].any()


def noted(words):
    return lambda agent, result: any(words in event.message for event in result.events)


def named(name, *shows, episodes=None):
    return CASES[name]._replace(episodes=episodes or CASES[name].episodes), *(shows or [None])


R = ("regressor",)


# Each with what shows that it was saved in the state that its name says.
def discounted(agent, result):
    return result.settings["gamma"] < 1


SITUATIONS = {
    "kernel between refits": (Case(rk.Rekwire, car, 23), between_refits),
    "kernel with features": named("kernel_features", episodes=30),
    "stated kernel": named("sound_continuous", episodes=3),
    "stated kernel on a random task": (Case(CASES["sound_finite"].agent, lambda: RiverSwim(4, 8), 5), None),
    "grid": (Case(lambda: rk.Rekwire(Tabular(), Grid(4)), car, 4), None),
    "dense linear": named("linear_dense", episodes=20),
    "sparse linear": named("linear_sparse", episodes=20),
    "bounded linear": named("linear_bounded", episodes=3),
    "classic on continuous features": named("classic_fourier", episodes=8),
    "classic kernel": named("classic_kernel", episodes=8),
    "gauged": (Case(lambda: rk.Rekwire(Shrinking()), lambda: RiverSwim(4, 5), 25, R), merged),
    "replayed on continuous features": named("replayed_continuous", episodes=8),
    "batch": (Case(lambda: rk.Rekwire(Ridge(), Fourier(4)), blurred, 20, R), None),
    "batch on a finite task": (Case(lambda: rk.Rekwire(Ridge()), lambda: RiverSwim(4, 5), 12, R), None),
    "thinned": (Case(lambda: rk.Rekwire(Cramped(), Fourier(4)), blurred, 30, R), noted("make room")),
    "undeclared": (Case(rk.Rekwire, lambda: rk.Task(Walk()), 12), probed),
    "refuted determinism": named("table_random", noted("deterministic=True")),
    "refuted noise": named("table_noisy", noted("raised reward_noise")),
    "refuted stationarity": named("table_staged", noted("each stage apart")),
    "refuted features": named("table_coarse", noted("same features")),
    "refuted width": (Case(CASES["linear_refuted"].agent, lambda: rk.envs.DeepSea(5), 30), noted("is calibrated")),
    "refuted norm": named("sound_refuted", noted("is calibrated")),
    "refuted plug-in": named("replayed_refuted", noted("trains on such labels")),
    "refuted classic": named("classic_refuted", noted("forgot all")),
    "no reward range": (Case(rk.Rekwire, lambda: undeclared(RiverSwim(4, 8)), 15), None),
    "no reward range, continuous": (Case(rk.Rekwire, lambda: undeclared(Corridor()), 9), None),
    "refuted reward range": (
        Case(rk.Rekwire, lambda: Walk(reward=lambda paid: 5.0 * paid), 9),
        noted("refutes reward"),
    ),
    "hidden state": (Case(rk.Rekwire, Doors, 200), noted("hide state")),
    "recurring floats": (Case(rk.Rekwire, one_hot_walk, 20), noted("a table takes over")),
    "pooled": (Case(rk.Rekwire, lambda: undeclared(Corridor(noise=0.01), horizon=600), 12), discounted),
    "pooled and thinned": (Case(lambda: rk.Rekwire(Kernel(max_inputs=150)), Corridor, 30), noted("make room")),
    "forest": (Case(rk.Rekwire, Signposts, 300), noted("a forest takes over")),
    "discounted table": (Case(lambda: rk.Rekwire(gamma=0.9), lambda: RiverSwim(4, 8), 15), discounted),
    "discounted linear": (Case(lambda: rk.Rekwire(Linear(), gamma=0.9), lambda: RiverSwim(4, 8), 15), discounted),
    "discounted batch": (Case(lambda: rk.Rekwire(Ridge(), Fourier(4), gamma=0.9), blurred, 20, R), discounted),
    "changed": (Case(rk.Rekwire, changing(), 600), noted("changed over time")),
}


@pytest.mark.parametrize(("case", "shows"), SITUATIONS.values(), ids=SITUATIONS)
def test_every_fit_continues_bit_for_bit(case, shows, tmp_path):
    first = assert_continues(case.agent, case.task, case.episodes, case.episodes + 12, tmp_path, **case.handed_back())
    assert shows is None or shows(rk.load(tmp_path / "agent", **case.handed_back()), first)


@pytest.mark.parametrize("declared", [(True, None), (None, True)])
def test_an_agent_may_be_saved_under_another_declaration_than_it_began_with(declared, tmp_path):
    def agent():
        rk.run(made := rk.Rekwire(), rk.Task(Walk(), stationary=declared[0]), 5)
        return made

    assert_continues(agent, lambda: rk.Task(Walk(), stationary=declared[1]), 5, 15, tmp_path)


def test_a_path_may_begin_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    rk.run(agent := rk.Rekwire(), RiverSwim(), 3, logdir="~/run", checkpoint_every=3)
    agent.save("~/agent")
    assert (tmp_path / "agent").is_file() and not (tmp_path / "~").exists()
    assert rk.load("~/agent").episodes == rk.load("~/run").episodes == 3


def test_an_agent_continues_in_a_new_process(tmp_path):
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


STORED = ROOT / "tests" / "format_2"


@pytest.mark.parametrize("name", NAMES)
def test_stored_files_open_and_resume(name):
    case, recorded = CASES[name], json.loads((STORED / "recorded.json").read_text())[name]
    saved = load_all(STORED / f"{name}.rekwire", **case.handed_back())
    assert (counts(saved["agent"]), saved["result"].returns.sum()) == (recorded["counts"], recorded["total"])
    assert greedy_return(saved["agent"], case.task()) >= recorded["value"] - 0.02
    assert rk.run(saved["agent"], case.task(), 3).first_episode == case.episodes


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


def test_damage_is_named_or_harmless(saved):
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


def test_an_altered_or_newer_file_is_refused(saved):
    rewrite(saved, "content.json", lambda text: text.replace(b"Rekwire", b"rekwire"))
    with pytest.raises(CheckpointError, match=r"agent\.rekwire was altered"):
        rk.load(saved)
    rewrite(saved, "header.json", lambda text: text.replace(b'"format": 2', b'"format": 3'))
    with pytest.raises(CheckpointError, match="format 3, which is newer"):
        rk.load(saved)


@pytest.mark.parametrize(
    "setting", [{"built_in": "Popen", "settings": {}}, {"kernel": "namedtuple", "settings": {}}, None], ids=str
)
def test_only_listed_classes_are_built(setting, saved):
    content = archive.read_archive(saved)[1]
    content["agent"]["settings"]["regressor"] = setting
    content["agent"]["kind"] = "Rekwire" if setting else "Task"
    archive.write_archive(saved, content)
    with pytest.raises(CheckpointError, match="not a class that a checkpoint may hold"):
        rk.load(saved)


# Their entries may have any name and value.
FREE = {"ledger.settings", "ledger.caveats", "result.settings", "result.record", "result.unseeded", "task.parts"}
FREE |= {"task.moved", "progress.memory", "progress.used_memory"}


def paths(data, path=()):
    for name, value in data.items():
        yield (*path, name)
        if isinstance(value, dict) and ".".join((*path[-1:], name)) not in FREE:
            yield from paths(value, (*path, name))


def changes(value, rng):
    """Wrong values for a field, by what is wrong with them."""
    yield "missing", ...
    yield "type", 7 if isinstance(value, str) else "text"
    if isinstance(value, int | float | np.ndarray):
        yield "axes", np.array([value, value])
    if isinstance(value, np.ndarray) and value.size:
        yield "size", np.delete(value, 0, rng.integers(value.ndim))
        yield "size", np.zeros([0] * value.ndim, value.dtype)
    if np.asarray(value, None if isinstance(value, int | np.ndarray) else object).dtype.kind == "i" and np.size(value):
        yield "type", value + 0.5
        for index in (-1, 5000):
            wrong = np.array(value)
            wrong.flat[rng.integers(wrong.size)] = index
            yield "index", wrong


FUZZED = ["table_grid", "linear_one_hot", "kernel_blurred", "replayed", "classic_table", "e3", "delayed", "kwik_rmax"]


@pytest.mark.parametrize("name", FUZZED)
def test_a_wrong_field_is_named_or_harmless(name, tmp_path):
    case, path, rng, faults = CASES[name], tmp_path / "a", np.random.default_rng(0), []
    result = rk.run(agent := case.agent(), task := as_task(case.task()), min(case.episodes, 20))
    save(agent, path, result)
    original, observation = archive.read_archive(path)[1], task.env.reset(seed=0)[0]
    expected = counts(agent), agent.q_values(observation).tolist()
    # All agents' results, tasks and ledgers are read by the same code.
    own = [each for each in paths(original) if name == FUZZED[0] or {"learner", "settings"} & set(each[1:2])]
    for *groups, field in own:
        for change, value in changes(reduce(getitem, (*groups, field), original), rng):
            content = copy.deepcopy(original)
            group = reduce(getitem, groups, content)
            group[field] = value
            if value is ...:
                del group[field]
            archive.write_archive(path, content)
            try:
                saved = load_all(path, **case.handed_back())
            except CheckpointError as error:
                # Where two fields disagree on a size or a number, either may be the wrong one.
                blamed = "the field " if change in ("size", "index") else rf"\b{re.escape(field)}\b"
                fine = re.search(blamed, str(error).removeprefix(str(path)))
                faults += [] if fine else [(*groups, field, change, str(error))]
                continue
            found = counts(saved["agent"]), saved["agent"].q_values(observation).tolist()
            faults += [] if found == expected or change == "index" else [(*groups, field, change, "it changed")]
            if groups[:1] == ["result"]:
                saved["agent"].account(0, task).continue_from(saved["result"])
                saved["result"].summary()
            if ("facts" not in groups and "space" not in groups) or change != "index":  # That is then another task.
                rk.run(saved["agent"], task, 2)
    assert not faults, "\n".join(map(str, faults))


def test_a_kernel_never_falls_back_on_a_default_length_scale(tmp_path):
    content = archive.read_archive(STORED / "sound_finite.rekwire")[1]
    del content["agent"]["settings"]["regressor"]["settings"]["kernel"]["settings"]["length_scale"]
    archive.write_archive(tmp_path / "a", content)
    with pytest.raises(CheckpointError, match="length_scale is missing"):
        rk.load(tmp_path / "a")


def test_a_solvers_memory_is_numbers(tmp_path):
    content = archive.read_archive(STORED / "kernel_blurred.rekwire")[1]
    content["agent"]["learner"]["progress"]["memory"]["0:reach"] = "text"
    archive.write_archive(tmp_path / "a", content)
    with pytest.raises(CheckpointError, match=r"memory\.0:reach is a str"):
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
    """Tells ``LOG`` of each step. A callback that it held itself would make it another task."""

    def step(self, action):
        LOG.warning("step")
        return self.env.step(action)


LOG = logging.getLogger("steps")


def river():
    return rk.Task(Interrupting(RiverSwim()), reward_range=(0, 1))


@pytest.fixture
def interrupt():
    """Has a function called in the middle of one episode."""

    def arrange(function, episode):
        steps = itertools.count(1)
        LOG.addFilter(lambda _: next(steps) == 20 * episode + 10 and function())

    yield arrange
    LOG.filters.clear()


def test_ctrl_c_finishes_the_episode_and_saves(tmp_path, interrupt):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts with it ignored.
    interrupt(lambda: signal.raise_signal(signal.SIGINT), 30)
    with pytest.raises(KeyboardInterrupt) as caught:
        rk.run(rk.Rekwire(), river(), episodes=100, logdir=tmp_path)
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
                            f"{url}data/plugin/scalars/scalars?run=.&tag=episode/return", timeout=5
                        )
                    )
                except OSError:
                    continue
                if points and points[-1][1] == 200:
                    return [point[1] for point in points]
            return None
        finally:
            server.kill()  # It sometimes survives SIGTERM. Its data server ends with it.


def test_one_point_a_step_after_a_resume(tmp_path, interrupt):
    interrupt(lambda: 1 / 0, 150)
    with pytest.raises(ZeroDivisionError):
        rk.run(rk.Rekwire(), river(), episodes=200, logdir=tmp_path, checkpoint_every=100)
    assert (rk.load(tmp_path).episodes, len(scalars(tmp_path)["episode/return"])) == (100, 150)
    result = rk.run(rk.Rekwire(), river(), episodes=200, logdir=tmp_path, resume=True)
    assert scalars(tmp_path)["episode/return"] == [
        (step + 1, pytest.approx(value)) for step, value in enumerate(result.returns)
    ]
    assert served_steps(tmp_path, "true") == served_steps(tmp_path, "false") == list(range(1, 201))


def test_an_agent_saved_earlier_may_carry_on_in_its_folder(tmp_path):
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
