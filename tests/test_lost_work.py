"""Signals, second writers and failed writes lose no work."""

import errno
import os
import signal
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import psutil
import pytest

import rekwire as rk
from rekwire.envs import RiverSwim
from rekwire.experiment import session
from support import python

posix = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX signals")


class Calling(gym.Wrapper):
    """Calls ``sys.once`` in its fourth episode. Kept there, the call is an outside event, and no part of the task."""

    def __init__(self):
        super().__init__(RiverSwim())
        self.steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 70:
            vars(sys).pop("once", int)()
        return self.env.step(action)


def river(once=int):
    sys.once = once
    return rk.Task(Calling(), reward_range=(0, 1))


SIGNALLED = """
import resource, signal, sys, gymnasium as gym, rekwire as rk
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.signal(number := int(sys.argv[1]), signal.SIG_DFL)
rewards = iter(range(10**6))
pay = lambda reward: next(rewards) == 70 and signal.raise_signal(number) or reward
env = gym.wrappers.TransformReward(rk.envs.RiverSwim(), pay)
rk.run(rk.Rekwire(), rk.Task(env, reward_range=(0, 1)), 100, logdir=".")
"""


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGUSR2", "SIGXCPU"])
def test_a_signal_leaves_a_checkpoint_and_then_ends_the_process(name, tmp_path):
    number = int(getattr(signal, name))
    assert python("-c", SIGNALLED, number, cwd=tmp_path, check=False).returncode == -number
    assert rk.load(tmp_path).episodes == 4


@posix
@pytest.mark.parametrize("comparing", [False, True])
def test_a_programs_own_handler_finds_a_checkpoint_and_may_let_the_run_go_on(comparing, tmp_path):
    seen, folder = [], tmp_path / "a" / "seed_0"
    before = signal.signal(signal.SIGUSR1, lambda *_: seen.append(rk.load(folder).episodes))
    try:
        task = river(lambda: signal.raise_signal(signal.SIGUSR1))
        if comparing:
            (result,) = rk.compare({"a": rk.Rekwire()}, task, 9, seeds=1, logdir=tmp_path).results["a"]
        else:
            result = rk.run(rk.Rekwire(), task, 9, logdir=folder)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert seen == [4]
    assert result.returns.tolist() == rk.run(rk.Rekwire(), river(), 9).returns.tolist()


@posix
@pytest.mark.parametrize(("name", "group"), [("SIGINT", True), ("SIGTERM", True), ("SIGTERM", False)])
def test_a_signal_to_a_parallel_comparison_saves_every_run(name, group, tmp_path):
    words = ["compare", "RiverSwim", "--agent=rekwire", "--seeds=3", "--n-jobs=2", "--episodes=90000000", "--logdir=a"]
    with subprocess.Popen(
        [sys.executable, "-m", "rekwire", *words],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job starts with it ignored.
    ) as process:
        family = [psutil.Process(process.pid)]
        try:
            while sum(path.stat().st_size > 2000 for path in tmp_path.rglob("events*")) < 2:
                assert process.poll() is None
                time.sleep(0.05)
            family += family[0].children(recursive=True)
            (os.killpg if group else os.kill)(process.pid, getattr(signal, name))
            printed = process.communicate(timeout=60)[1]  # It returns once the workers have ended too.
        finally:
            for member in filter(psutil.Process.is_running, family):
                member.kill()
    assert process.returncode == (130 if name == "SIGINT" else -signal.SIGTERM)
    assert "--resume" not in printed and "Traceback" not in printed
    assert all(rk.load(tmp_path / "a" / "rekwire" / f"seed_{seed}").episodes for seed in (0, 1))


def test_the_clock_saves_checkpoints_and_changes_nothing(tmp_path, monkeypatch):
    expected = rk.run(rk.Rekwire(), river(), 9)
    monkeypatch.setattr(session, "CHECKPOINT_SECONDS", 0.0, raising=False)
    with pytest.raises(ZeroDivisionError):
        rk.run(rk.Rekwire(), river(lambda: 1 / 0), 9, logdir=tmp_path)
    assert 0 < rk.load(tmp_path).episodes <= 3
    assert np.array_equal(rk.run(rk.Rekwire(), river(), 9, logdir=tmp_path, resume=True).returns, expected.returns)


def test_a_resume_with_no_checkpoint_says_so(tmp_path):
    rk.run(rk.Rekwire(), "Fork", 5, logdir=tmp_path)
    with pytest.warns(UserWarning, match="starts from episode 0"):
        assert "left no checkpoint" in rk.run(rk.Rekwire(), "Fork", 9, logdir=tmp_path, resume=True).summary()


WRITERS = {
    "run": lambda task, folder: rk.run(rk.Rekwire(), task, 9, logdir=folder, resume=True),
    "certify": lambda task, folder: rk.certify(rk.Rekwire(), task, 0.1, max_episodes=9, logdir=folder),
    "compare": lambda task, folder: rk.compare({"a": rk.Rekwire()}, task, 9, seeds=1, logdir=folder),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_second_writer_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.setattr("rekwire.envs.worlds.Stepped.affordable_resets", 256)
    words, seconds = ("compare" if name == "compare" else "run", "fork", "--episodes=1", "--logdir", tmp_path), []
    WRITERS[name](river(lambda: seconds.append(python("-m", "rekwire", *words, check=False))), tmp_path)
    assert seconds[0].returncode == 2
    assert "another run is writing to" in seconds[0].stderr


def full_disk(*args, **kwargs):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("target", "file"),
    [
        ("numpy.save", "checkpoint.rekwire"),
        ("os.fsync", "run.json|checkpoint.rekwire"),
        ("tensorboard.summary.writer.record_writer.RecordWriter.flush", "events.out"),
    ],
)
def test_a_failed_write_keeps_the_result_and_names_the_file(target, file, tmp_path, monkeypatch):
    task = river(lambda: monkeypatch.setattr(target, full_disk))
    with pytest.raises(OSError, match=f"No space left.*({file})") as caught:
        rk.run(agent := rk.Rekwire(), task, 9, logdir=tmp_path, resume=True)
    assert caught.value.result.episodes == agent.episodes >= 4
    assert "events" not in file or rk.load(tmp_path).episodes == agent.episodes
