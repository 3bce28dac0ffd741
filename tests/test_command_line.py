"""The command line takes input as people bring it, and its advice works."""

import json
import re
import shlex
import sys

import pytest

from rekwire.cli import main
from support import ROOT


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs a command in an empty folder. Gives its status, its output and its errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["rekwire", *shlex.split(line)])
        with pytest.raises(SystemExit) as caught:
            main()
        return caught.value.code, *capsys.readouterr()

    return run


def test_a_tilde_is_the_home_folder(command, tmp_path, monkeypatch):
    (home := tmp_path / "my home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    (home / "rooms.py").write_bytes((ROOT / "envs" / "four_rooms.py").read_bytes())
    printed = command("run ~/rooms.py:FourRooms --episodes 2 --logdir ~/a")[1]
    assert shlex.split(printed.splitlines()[-1])[1:] == ["tensorboard", "--logdir", str(home / "a")]
    assert command("compare fork --agent rekwire --seeds 1 --episodes 2 --logdir ~/b --csv ~/new/t.csv")[0] == 0
    assert all((home / name).exists() for name in ("a/run.json", "b/rekwire", "new/t.csv"))
    assert list(tmp_path.iterdir()) == [home]


def test_counts_may_have_exponents(command):
    printed = command("run fork --episodes 1e3 --steps 1E6 --seed 1e1 --checkpoint-every 5e2 --logdir a --json")[1]
    assert (json.loads(printed)["episodes"], json.loads(printed)["record"]["seed"]) == (1000, 10)
    assert command("compare fork --agent rekwire --seeds 2e0 --episodes 1e1")[0] == 0


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("run foo:Bar-v0", "foo"),
        ("""compare 'FrozenLake-v1(map_name="9x9")'""", "9x9"),
        ("run broken.py:Env", "SyntaxError"),
        ("run fork --episodes 2.5", "episodes=2.5"),
        (f"run fork --agent '{ROOT}/regressors/counting.py:Counting'", "--regressor"),
    ],
)
def test_bad_input_gets_one_line(command, line, named, tmp_path):
    (tmp_path / "broken.py").write_text("def")
    status, _, errors = command(line)
    assert (status, errors.count("\n")) == (2, 1)
    assert named in errors


@pytest.mark.parametrize("content", [b"", b"{}", b"[]", b'{"moments": 3}', b"\xff\x00"])
def test_a_damaged_record_is_named(command, content, tmp_path):
    (tmp_path / "run.json").write_bytes(content)
    status, _, errors = command("run fork --logdir . --resume")
    assert (status, errors.count("\n")) == (2, 1)
    assert "run.json is empty or damaged" in errors


@pytest.mark.parametrize("line", ["run MountainCar-v0 --agent rmax --episodes 1", "run CliffWalking-v1 --episodes 1"])
def test_advice_is_also_given_in_options(command, line):
    (advice,) = re.findall(r"\(here: (.*)\)", command(line)[2])
    assert command(f"{line} {advice}")[0] == 0


@pytest.mark.parametrize(("task", "agents"), [("MountainCar-v0", 3), ("CartPole-v1", 1)])
def test_the_default_agents_fit_the_task(command, task, agents):
    printed = command(f"compare {task} --fact horizon=5 --episodes 1 --seeds 1 --json")[1]
    assert len(json.loads(printed)["statistics"]) == agents


def test_a_result_is_printed_though_it_cannot_be_saved(command, tmp_path):
    (tmp_path / "a" / ".checkpoint.rekwire.partial").mkdir(parents=True)
    status, printed, errors = command("run fork --episodes 7 --logdir a")
    assert (status, errors.count("\n")) == (2, 1)
    assert "7 episodes" in printed and "checkpoint.rekwire" in errors
