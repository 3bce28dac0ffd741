"""What version 0.1 stored opens, whole. The oracle is what that version itself said of each file."""

import copy
import json
import pickle
import shutil
import zipfile

import numpy as np
import pytest
from format_1.cases import CASES, LOGS, MORE, counts, first_answers, greedy_return, lock

import rekwire as rk
from rekwire._core import archive
from rekwire.envs import DeepSea, RiverSwim, Rotated
from rekwire.envs.task import as_task
from rekwire.experiment import CheckpointError
from rekwire.experiment.checkpoint import load_all
from support import ROOT, scalars

FILES, FOLDERS = ROOT / "tests" / "format_1", ROOT / "tests" / "format_1_logs"
RECORDED = json.loads((FILES / "recorded.json").read_text(encoding="utf-8"))
TRAINED = [name for name, case in CASES.items() if case.episodes]
REFUTED = [name for name in TRAINED if any(kind == "refuted" for _, kind, _ in RECORDED[name]["counts"][4])]


def opened(name):
    if name == "linear_module":
        pytest.importorskip("torch")
    return rk.load(FILES / f"{name}.rekwire", **CASES[name].handed_back())


@pytest.mark.parametrize("name", TRAINED)
def test_an_agent_opens_whole_plays_as_well_and_resumes(name, tmp_path):
    agent, case, recorded = opened(name), CASES[name], RECORDED[name]
    assert repr(agent) == repr(case.agent())
    *numbers, events = counts(agent)
    assert [*numbers, [event for event in events if "max_places" not in event[2]]] == recorded["counts"]
    if recorded["stored"]:
        stored = agent.learned()["learner"]["transitions"]
        assert [stored["count"].sum(), stored["reward"].sum()][: len(recorded["stored"])] == pytest.approx(
            recorded["stored"]
        )
    value = greedy_return(agent, case.task())
    assert value >= recorded["value"] - 0.02
    agent.save(tmp_path / "again")
    for again in (rk.load(tmp_path / "again", **case.handed_back()), pickle.loads(pickle.dumps(agent))):
        assert greedy_return(again, case.task()) == pytest.approx(value)
    result = rk.run(agent, case.task(), MORE)
    assert (result.first_episode, agent.episodes) == (case.episodes, case.episodes + MORE)
    assert result.events[len(events) :] == []
    if result.guarantee != "calibrated":  # Calibration starts with no answers, so it explores again.
        assert result.returns.mean() >= np.mean(recorded["returns"]) - 0.1


@pytest.mark.parametrize("name", ["rmax_discounted", "rmax_grid", "delayed", "e3", "q_learning", "kwik_rmax"])
def test_a_baseline_goes_on_exactly_as_it_would_have(name):
    assert rk.run(opened(name), CASES[name].task(), MORE).returns == pytest.approx(RECORDED[name]["returns"])


@pytest.mark.parametrize(
    "name",
    [name for name in TRAINED if name.startswith(("classic", "replayed", "tally", "sound_f", "sound_c", "rmax"))],
)
def test_known_answers_stay_the_same(name):
    answers = first_answers(opened(name), CASES[name].task())
    assert np.array(answers, float) == pytest.approx(np.array(RECORDED[name]["start"], float), abs=0.01, nan_ok=True)


@pytest.mark.parametrize("name", ["linear_unfitted", "linear_sparse", "linear_tasks_function", "kernel_features"])
def test_stored_features_are_those_that_new_states_get(name):
    task = as_task(CASES[name].task())
    design = opened(name).learner.core.problem.design
    first = task.space.state(task.env.reset(seed=first_seed())[0])
    assert np.array([design.vector(2, action) for action in range(2)]) == pytest.approx(design.features.dense(first))


def first_seed():
    """The env's seed in the first episode of a run."""
    seeds, task = [], lock()
    reset = task.env.reset
    task.env.reset = lambda *, seed, **options: seeds.append(seed) or reset(seed=seed, **options)
    rk.run(rk.QLearning(), task, 1)
    return seeds[0]


def test_an_untrained_agent_keeps_its_settings():
    agent, case = opened("untrained"), CASES["untrained"]
    assert (repr(agent), agent.episodes) == (repr(case.agent()), 0)
    assert np.array_equal(rk.run(agent, case.task(), 5).returns, rk.run(case.agent(), case.task(), 5).returns)


@pytest.mark.parametrize("name", REFUTED)
def test_a_refutation_stands(name):
    result = rk.run(opened(name), CASES[name].task(), 1)
    assert result.budgets is None
    assert result.guarantee == "calibrated" or (result.guarantee, result.reason[:10]) == ("none", "in episode")


def test_what_refutations_changed_stays_changed():
    assert first_answers(opened("table_random"), lock()) == [None, None]  # One transition no longer tells all.
    assert opened("table_noisy").learned()["learner"]["reward_noise"] > 0.1
    assert opened("table_staged").ledger.settings["share_stages"] is False
    assert opened("table_coarse").predictions(0, 5) == [None, None]
    assert opened("linear_refuted").ledger.guarantee == opened("sound_refuted").ledger.guarantee == "calibrated"


def test_proved_needs_a_file_that_shows_a_known_table():
    agent = opened("table")
    assert (RECORDED["table"]["guarantee"], agent.ledger.guarantee) == ("proved", "assumed")
    assert "stationary" in agent.ledger.reason
    assert "nothing records which task" in rk.run(agent, CASES["table"].task(), 1).reason
    assert rk.load(FOLDERS / "ignored").ledger.guarantee == "proved"
    assert rk.run(rk.load(FOLDERS / "ignored"), DeepSea(4), 1).guarantee == "proved"
    assert rk.run(rk.load(FOLDERS / "ignored"), DeepSea(4, seed=1), 0).guarantee == "none"


@pytest.mark.parametrize("name", LOGS)
def test_a_log_folder_keeps_its_history_and_resumes(name, tmp_path):
    case, recorded = LOGS[name], RECORDED[f"log {name}"]
    folder = shutil.copytree(FOLDERS / name, tmp_path / name)
    saved = load_all(folder / "checkpoint.rekwire", **case.handed_back())
    assert counts(saved["agent"]) == recorded["counts"]
    assert {key: saved["result"].to_dict()[key] for key in recorded["result"]} == recorded["result"]
    for total in (case.episodes + 2, case.episodes + 4):  # The second time, from format 2.
        result = rk.run(agent := case.agent(), case.task(), total, logdir=folder, resume=True)
        assert (result.first_episode, result.episodes, agent.episodes) == (0, total, total)
        assert result.returns[: case.episodes].tolist() == recorded["result"]["returns"]
        assert result.marks[: len(recorded["marks"])].tolist() == recorded["marks"]
        assert np.array_equal(result.unknowns, agent.unknowns)
    if name == "stepped":
        assert [step for step, _ in scalars(folder)["episode/return"]] == result.marks.tolist()


@pytest.mark.parametrize("name", ["linear", "default_order"])
def test_a_loaded_agent_may_carry_on_in_its_folder(name, tmp_path):
    folder, case = shutil.copytree(FOLDERS / name, tmp_path / "run"), LOGS[name]
    rk.run(rk.load(folder), case.task(), 2, logdir=folder)
    assert rk.load(folder).episodes == case.episodes + 2


def test_a_result_opens_without_an_agent():
    path = FOLDERS / "compare" / "a" / "seed_0" / "result.rekwire"
    saved, record = load_all(path), json.loads(path.with_name("run.json").read_text())
    assert (saved["agent"], saved["result"].episodes) == (None, 10)
    assert f"step {saved['result'].steps}, unknowns {saved['result'].unknowns.sum()}," in record["moments"][-1]
    with pytest.raises(CheckpointError, match="holds no agent"):
        rk.load(path)


DEFAULTS = {"tabular": RiverSwim, "linear": Rotated, "classic": DeepSea, "rmax": RiverSwim, "delayed_q": RiverSwim}


@pytest.mark.parametrize("name", [*DEFAULTS, "kernel"])
def test_agents_of_the_default_tasks_open(name):
    agent, recorded = rk.load(FILES / f"{name}.rekwire"), json.loads((FILES / "values.json").read_text())[name]
    assert agent.unknowns.tolist() == recorded["unknowns"]
    if name in ("classic", "rmax", "delayed_q"):  # The others' optimism has changed.
        assert agent.q_values(recorded["observation"]) == pytest.approx(recorded["q_values"], rel=1e-4)
    task = DEFAULTS[name]() if name in DEFAULTS else rk.Task("MountainCar-v0", horizon=20)
    assert rk.run(agent, task, episodes=2).first_episode == recorded["episodes"]


def test_your_own_code_must_be_handed_back():
    for name, advice in {
        "replayed": "regressor=",
        "sound_own_kernel": "regressor=",
        "linear_tasks_map": "features=",
    }.items():
        with pytest.raises(CheckpointError, match=advice):
            rk.load(FILES / f"{name}.rekwire")


def write(path, content, arrays):
    text = json.dumps(content)
    with zipfile.ZipFile(path, "w") as file:
        header = {"format": 1, "arrays": len(arrays), "sha256": archive._digest(text, arrays)}
        file.writestr("header.json", json.dumps(header))
        file.writestr("content.json", text)
        for number, array in enumerate(arrays):
            with file.open(f"{number}.npy", "w") as member:
                np.save(member, array)


@pytest.mark.parametrize("name", ["subprocess:Popen", "rekwire.experiment.checkpoint:import_module"])
def test_no_class_that_a_file_names_is_built(name, tmp_path):
    write(tmp_path / "a", {"agent": {"id": 0, "class": name, "state": {}}}, [])
    with pytest.raises(CheckpointError, match="not a class that a checkpoint may hold"):
        rk.load(tmp_path / "a")


def objects(data):
    """The attributes of every object in the JSON."""
    if isinstance(data, dict) and "state" in data:
        yield data["state"]
    for entry in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from objects(entry)


@pytest.mark.parametrize(
    "name", ["table_grid", "linear_unfitted", "sound_finite", "replayed", "classic_table", "classic_fourier", "e3"]
)
def test_a_wrong_attribute_is_refused_or_was_not_needed(name, tmp_path):
    case, rng, refused = CASES[name], np.random.default_rng(0), 0
    original, arrays = archive.read_archive(FILES / f"{name}.rekwire")[1]
    expected = counts(opened(name)), first_answers(opened(name), case.task())
    for number, key in [(number, key) for number, state in enumerate(objects(original)) for key in state]:
        content, changed = copy.deepcopy(original), list(arrays)
        state, change = list(objects(content))[number], rng.integers(3)
        index = state[key].get("array") if isinstance(state[key], dict) else None
        if index is None or change == 0:
            del state[key]
        elif change == 1 or arrays[index].dtype.kind != "i" or key == "unknowns":
            changed[index] = arrays[index][None]
        else:
            changed[index] = arrays[index].astype(int) + 10**6
        write(tmp_path / "a", content, changed)
        try:
            agent = rk.load(tmp_path / "a", **case.handed_back())
        except CheckpointError as error:
            assert key in str(error) or "refers to" in str(error)
            refused += 1
            continue
        assert (counts(agent), first_answers(agent, case.task())) == expected, key
        rk.run(agent, case.task(), 1)
    assert refused > 30
