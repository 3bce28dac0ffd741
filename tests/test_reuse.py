"""Results, folders and data count only for the work that gave them."""

import collections
import datetime
import random
import shutil
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

import rekwire as rk
from rekwire.envs import RichLock, RiverSwim
from rekwire.envs.bytecode import read
from support import ROOT, Walk, python

pytestmark = pytest.mark.quick  # Descriptions read bytecode, which differs in each version of Python.

FORMAT_1 = ROOT / "tests" / "format_1_logs"

PAY = """
import gymnasium as gym
{head}

class Pay(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1)
    facts = dict(horizon=1, reward_range=(0, 1))

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, dict()

    def step(self, action):
        return 0, float({reward}), True, False, dict()
"""


class Pay(gym.Env):
    """One step, which pays ``read(setting)``."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, setting=1.0, read=float):
        self.setting, self.read, self.facts = setting, read, {"horizon": 1, "reward_range": (0, 1)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if options:
            self.setting = options["setting"]
        return 0, {}

    def step(self, action):
        return 0, self.read(self.setting), True, False, {}


class Slot:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


def paid(task, logdir, **options):
    return rk.compare({"a": rk.Rekwire()}, task, 2, seeds=1, logdir=logdir, **options).results["a"][0].final_return


def stored(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("result.rekwire")}


def written(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(str(value))
    return path


SETTINGS = {
    "slots": lambda pay, _: Pay(Slot(pay), lambda slot: slot.value),
    "deque": lambda pay, _: Pay(collections.deque([pay]), max),
    "timedelta": lambda pay, _: Pay(datetime.timedelta(seconds=pay), lambda time: time.total_seconds()),
    "path": lambda pay, folder: Pay(written(folder / "pay", pay), lambda path: float(path.read_text())),
    "other path": lambda pay, folder: Pay(folder / str(pay), lambda path: float(path.name)),
    "str": lambda pay, folder: Pay(str(written(folder / "pay", pay)), lambda path: float(Path(path).read_text())),
    "folder": lambda pay, folder: Pay(
        written(folder / "d" / "p", pay).parent, lambda d: float(np.loadtxt(*d.iterdir()))
    ),
    "wrapper": lambda pay, _: rk.Task(wrappers.TransformReward(Pay(), lambda r: r * pay), reward_range=(0, 1)),
    "function": lambda pay, _: lambda: Pay(Slot(pay), lambda slot: slot.value),
}


@pytest.mark.parametrize("make", SETTINGS.values(), ids=SETTINGS)
def test_a_stored_result_is_reused_only_for_the_same_setting(make, tmp_path):
    logs = tmp_path / "logs"
    assert [paid(make(pay, tmp_path), logs) for pay in (1.0, 0.25)] == [1.0, 0.25]
    before = stored(logs)
    assert paid(make(1.0, tmp_path), logs) == 1.0
    assert stored(logs) == before


def test_an_id_that_is_registered_anew_is_other_work(tmp_path, monkeypatch):
    for pay in (1.0, 0.25):
        spec = gym.envs.registration.EnvSpec("Pay-v0", lambda pay=pay: Pay(pay))
        monkeypatch.setitem(gym.registry, "Pay-v0", spec)
        assert paid("Pay-v0", tmp_path) == pay


def test_what_cannot_be_read_runs_again(tmp_path):
    def task(pay):
        return lambda: Pay((value for value in sys.modules["itertools"].repeat(pay)), next)

    paid(task(1.0), tmp_path)
    with pytest.warns(UserWarning, match="env.setting cannot be read"):
        paid(task(1.0), tmp_path)
    assert len(stored(tmp_path)) == 2


def test_edits_reach_the_command_line(tmp_path):
    def compare(task="my.py:Pay"):
        words = ("compare", task, "--agent=rekwire", "--seeds=1", "--episodes=2", "--logdir=logs")
        return float(python("-B", "-m", "rekwire", *words, cwd=tmp_path).stdout.splitlines()[1].split()[2])

    (tmp_path / "my.py").write_text(PAY.format(head="", reward="self.pay * share()") + LAZY)
    (tmp_path / "helper.py").write_text("from deeper import SHARE")
    (tmp_path / "deeper.py").write_text("SHARE = 1")
    assert compare() == 1
    before = stored(tmp_path)
    assert (compare(), stored(tmp_path)) == (1, before)
    assert compare("my.py:Pay(pay=0.1)") == 0.1
    (tmp_path / "deeper.py").write_text("SHARE = 0.5")
    assert compare() == 0.5


LAZY = """
def share():
    import helper
    return helper.SHARE
"""

SCRIPT = """
import rekwire as rk
gym.register("Pay-v0", {entry}, kwargs=dict(pay=0.5))
gym.register("Outer-v0", lambda: gym.make("Pay-v0").unwrapped)
for SHARE, jobs in ((1, 1), (0.5, 1), (0.25, 2), (1, 2)):
    table = rk.compare(dict(a=rk.Rekwire()), {task}, 2, seeds=2, n_jobs=jobs, logdir="logs")
    print(table.results["a"][1].final_return)
"""


@pytest.mark.parametrize(("entry", "task"), [("Pay", "'Pay-v0'"), ("'__main__:Pay'", "lambda: gym.make('Outer-v0')")])
def test_a_scripts_ids_and_globals_reach_the_workers(entry, task, tmp_path):
    script = PAY.format(head="", reward="self.pay * SHARE") + SCRIPT.format(entry=entry, task=task)
    (tmp_path / "script.py").write_text(script)
    assert python("script.py", cwd=tmp_path).stdout.split() == ["0.5", "0.25", "0.125", "0.5"]
    assert len(stored(tmp_path)) == 6


@pytest.mark.parametrize(
    ("other", "named"),
    [
        (lambda: Pay(0.5), "env.setting was 1.0 and is 0.5"),
        (lambda: Pay(read=abs), "env.read was float and is abs"),
        (lambda: rk.Task(wrappers.ClipReward(Pay(), 0, 0.5), reward_range=(0, 1)), "wrappers was .*ClipReward"),
        (lambda: rk.Task(Pay(), features=lambda s, a: [2.0]), "features"),
    ],
)
def test_a_resume_on_other_work_is_refused_by_name(other, named, tmp_path):
    rk.run(rk.Rekwire(), Pay(), 2, logdir=tmp_path, resume=True)
    with pytest.raises(FileExistsError, match=named):
        rk.run(rk.Rekwire(), other(), 4, logdir=tmp_path, resume=True)
    assert rk.run(rk.Rekwire(), Pay(), 4, logdir=tmp_path, resume=True).episodes == 4


def test_folders_of_version_0_1_resume_and_keep_their_results(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    with pytest.raises(FileExistsError, match="the model differs"):
        rk.run(rk.Rekwire(), RiverSwim(mirrored=True), 20, logdir=tmp_path / "run", resume=True)
    for episodes in (20, 30):
        result = rk.run(rk.Rekwire(), RiverSwim(), episodes, logdir=tmp_path / "run", resume=True)
        assert (result.episodes, result.first_episode) == (episodes, 0)
    old = {path: path.read_bytes() for path in (tmp_path / "compare" / "a" / "seed_0").iterdir()}
    rk.compare({"a": rk.Rekwire()}, RiverSwim(), 10, seeds=1, logdir=tmp_path / "compare")
    assert old == {path: path.read_bytes() for path in (tmp_path / "compare" / "a" / "seed_0").iterdir()}
    assert len(stored(tmp_path)) == 2


class Body:
    def __init__(self, mass):
        self.mass, self.place, self.trail = mass, np.zeros(1), []

    def push(self, action):
        self.place[:] = action
        self.trail.append(action)


class Busy(Walk):
    """Episode state of many kinds, and a part that cannot be copied."""

    made = 0

    def __init__(self, mass=1.0):
        super().__init__()
        self.body, self.visits, self.rng, self.lock = Body(mass), {}, np.random.default_rng(3), threading.Lock()

    def step(self, action):
        Busy.made += 1
        self.body.push(action)
        self.visits[str(self.rng.integers(1000))] = action
        return super().step(action)


def play(env):
    env.reset(seed=7)
    for _ in range(3):
        env.step(env.action_space.sample())


def verdict(agent, task):
    from rekwire.envs.identity import compare_tasks

    return compare_tasks(agent.provenance["task"], task if isinstance(task, rk.Task) else rk.Task(task))


def minigrid():
    from minigrid.wrappers import ImgObsWrapper

    env = ImgObsWrapper(gym.make("MiniGrid-Empty-5x5-v0", max_steps=8))
    return rk.Task(env, reward_range=(0, 1))


ORDINARY = {
    "walk": lambda: rk.Task(Walk()),
    "busy": lambda: rk.Task(Busy()),
    "rich lock": lambda: rk.Task(RichLock(3)),
    "blackjack": lambda: rk.Task("Blackjack-v1", horizon=9),
    "cart": lambda: rk.Task("CartPole-v1", horizon=9),
    "stack": lambda: rk.Task(
        wrappers.FrameStackObservation(gym.make("MountainCar-v0", max_episode_steps=9), 2), reward_range=(-1, 0)
    ),
    "normalized": lambda: rk.Task(wrappers.NormalizeObservation(gym.make("Acrobot-v1", max_episode_steps=9))),
    "taxi": lambda: rk.Task(wrappers.ClipReward(gym.make("Taxi-v4"), -1, 1), horizon=9, reward_range=(-1, 1)),
    "minigrid": minigrid,
}


@pytest.mark.parametrize("name", ORDINARY)
def test_episode_state_does_not_make_another_task(name, tmp_path):
    if name == "minigrid":
        pytest.importorskip("minigrid")
    rk.run(agent := rk.Rekwire(), task := ORDINARY[name](), 2)
    agent.save(tmp_path / "agent")
    play(task.env), play((used := ORDINARY[name]()).env)
    for each in (task, used, ORDINARY[name]()):
        assert (found := verdict(rk.load(tmp_path / "agent"), each)).same, found.sentence


def test_another_task_is_told_apart():
    from rekwire.envs.identity import compare_tasks

    def after(task, other):
        rk.run(agent := rk.Rekwire(), task, 2)
        return verdict(agent, other(task))

    def heavier(task):
        task.env.unwrapped.gravity = 20.0
        return task

    assert after(RiverSwim(), lambda _: "RiverSwim").same
    assert after(RiverSwim(), lambda _: RiverSwim(mirrored=True)).same is False
    assert "env.body.mass was 1.0 and is 2.0" in after(Busy(), lambda _: Busy(2.0)).sentence
    assert after(rk.Task("CartPole-v1", horizon=5), heavier).same is False
    assert after(Walk(), lambda _: Walk(reward=lambda end: end / 2)).same is False
    assert after(Pay(), lambda env: env.reset(options={"setting": 0.5}) and env).same is False
    endless = lambda: Pay((1.0 for _ in range(99)), next)  # noqa: E731
    assert (after(endless(), lambda env: env).same, after(endless(), lambda _: endless()).same) == (True, None)
    assert compare_tasks(None, rk.Task(Walk())).same is None


def test_a_run_resumes_under_another_python_but_proves_less(tmp_path, monkeypatch):
    def task(pay=1.0):
        return rk.Task(Pay(pay), stationary=True)

    with monkeypatch.context() as older:
        older.setattr("rekwire.envs.identity.PYTHON", "cpython-311")
        older.setattr("rekwire.envs.description.read", lambda code: read(code)._replace(digest="other"))
        assert rk.run(rk.Rekwire(), task(), 2, logdir=tmp_path, resume=True).guarantee == "proved"
    with pytest.raises(FileExistsError, match=r"env\.setting was 1\.0 and is 0\.5"):
        rk.run(rk.Rekwire(), task(0.5), 4, logdir=tmp_path, resume=True)
    result = rk.run(rk.Rekwire(), task(), 4, logdir=tmp_path, resume=True)
    assert (result.episodes, result.guarantee) == (4, "assumed") and "another version of Python" in result.summary()


def test_annotations_may_name_what_only_a_type_checker_imports():
    class Annotated(Pay):
        spare: Missing  # noqa: F821

    class Own(rk.regressors.Tabular):
        def __init__(self, epsilon: Missing = None):  # noqa: F821
            super().__init__(epsilon)

    rk.run(agent := rk.Rekwire(Own()), Annotated(), 2)
    assert verdict(agent, Annotated()).same and repr(Own()) == "Own()"
    assert not any("annotate_" in path for path in agent.provenance["task"]["parts"])


@pytest.mark.skipif(sys.version_info < (3, 15), reason="it needs lazy imports")
def test_a_lazy_import_is_described_as_what_it_imports(tmp_path):
    source = PAY.format(head="lazy import amounts", reward="amounts.PAY")
    source += "import rekwire as rk\nprint(rk.run(rk.Rekwire(), Pay(), 2, logdir='run', resume=True).episodes)"
    (tmp_path / "script.py").write_text(source)
    outcomes = []
    for pay in (1.0, 1.0, 0.25):
        (tmp_path / "amounts.py").write_text(f"PAY = {pay}")
        outcomes.append(python("script.py", cwd=tmp_path, check=False))
    assert [each.returncode for each in outcomes] == [0, 0, 1] and "PAY was 1.0 and is 0.25" in outcomes[2].stderr


def test_the_ledger_hears_of_data_from_another_task(monkeypatch):
    heard, agent = [], rk.Rekwire()
    rk.run(agent, RiverSwim(), 2)
    monkeypatch.setattr(type(agent.ledger), "mix", lambda _, sentence, certain: heard.append(certain), raising=False)
    rk.run(agent, RiverSwim(), 2)
    assert heard == []
    rk.certify(agent, RiverSwim(mirrored=True), 0.1, max_episodes=0)
    agent.provenance = {}
    rk.run(agent, RiverSwim(), 2)
    assert heard == [True, False]


class Noisy(Pay):
    def __init__(self, draw):
        super().__init__()
        self.draw, self.rng, self.own = draw, np.random.default_rng(0), random.Random(0)

    def step(self, action):
        return 0, self.draw(self), True, False, {}


class Careless(Noisy):
    def reset(self, *, seed=None, options=None):
        return 0, {}


class Reseeding(Noisy):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)  # noqa: NPY002
        self.own.seed(seed)
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        return 0, {}


DRAWS = {
    "np.random": lambda env: np.random.rand(),  # noqa: NPY002
    "env.rng": lambda env: env.rng.random(),
    "env.own": lambda env: env.own.random(),
}


@pytest.mark.parametrize("name", DRAWS)
def test_randomness_that_the_seed_does_not_decide_is_named(name):
    assert f"drew from {name}," in rk.run(rk.Rekwire(), Noisy(DRAWS[name]), 3).summary()
    assert "drew from" not in rk.run(rk.Rekwire(), Reseeding(DRAWS[name]), 3).summary()


def test_a_reset_that_drops_its_seed_is_named():
    assert "env.np_random" in rk.run(rk.Rekwire(), Careless(lambda env: env.np_random.random()), 3).summary()
    assert "drew from" not in rk.run(rk.Rekwire(), Noisy(lambda env: env.np_random.random()), 3).summary()


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        (Noisy(lambda env: (env.rng.random() + env.np_random.random()) / 2), "the same numbers from env.rng"),
        (Pay(), "deterministic"),
    ],
)
def test_no_interval_is_built_on_copies(task, reason):
    table = rk.compare({"a": rk.Rekwire()}, task, 5, seeds=3)
    assert np.isnan(table.statistics()["a"]["return"].low)
    assert reason in str(table)
    assert not any(len(path.vertices) for path in rk.plots.returns(table).collections[0].get_paths())


def normalized():
    env = wrappers.NormalizeObservation(gym.make("CartPole-v1", max_episode_steps=20))
    return rk.Task(wrappers.NormalizeReward(env), reward_range=(0, 1e5))


def test_running_statistics_travel_with_the_agent(tmp_path):
    whole = rk.run(rk.Rekwire(), unbroken := normalized(), 8)
    for episodes in (4, 8):
        resumed = rk.run(rk.Rekwire(), normalized(), episodes, logdir=tmp_path, resume=True)
    assert resumed.returns.tolist() == whole.returns.tolist()
    rk.run(rk.load(tmp_path), fresh := normalized(), episodes=0)
    assert fresh.env.reset(seed=1)[0].tolist() == unbroken.env.reset(seed=1)[0].tolist()
