"""The torch extra, on the CPU and on a GPU where there is one."""

import gymnasium as gym
import numpy as np
import pytest

import rekwire as rk
from rekwire.regressors import Ensemble, Linear, NeuralLinear
from support import Signposts, Walk, greedy_return

torch = pytest.importorskip("torch")
each_device = pytest.mark.parametrize("device", ["cpu"] + ["cuda"] * torch.cuda.is_available())


@each_device
def test_tensors_as_inputs(device):
    regressor = Linear(noise=0.0)
    regressor.update(torch.tensor([1.0, 0.0], requires_grad=True, device=device), torch.tensor(0.5, device=device))
    assert regressor.predict(torch.tensor([2, 0], device=device)) == regressor.predict([2.0, 0.0]) == pytest.approx(1)


@each_device
def test_a_module_as_features(device, tmp_path):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(1, 16), torch.nn.Tanh(), torch.nn.Dropout(0.5)).to(device)
    task = rk.Task(Walk(gym.spaces.Box(-2, 2, (1,)), lambda position: [position - 2]))
    phi = rk.features.as_features(module).bind(task.space)
    expected = torch.tanh(module[0](torch.ones(1, device=device))).tolist()
    assert phi([1.0], 1)[16:32] == pytest.approx(expected, abs=1e-6)
    agent = rk.Rekwire(features=module)
    assert rk.run(agent, task, episodes=60).final_return == 1
    agent.save(tmp_path / "agent")
    assert np.array_equal(rk.load(tmp_path / "agent", features=module).q_values([0.0]), agent.q_values([0.0]))
    assert module.training


def test_a_finite_tasks_states_go_through_the_module_together():
    module, sizes = torch.nn.Linear(1, 2), []
    module.register_forward_hook(lambda _, inputs, outputs: sizes.append(len(outputs)))
    phi = rk.features.as_features(module).bind(rk.Task(Walk()).space)
    assert [phi(state, 0)[0] for state in range(5)] == pytest.approx(
        [state * module.weight[0].item() + module.bias[0].item() for state in range(5)], abs=1e-6
    )
    assert sizes == [5]


@each_device
def test_the_ensemble_knows_only_near_its_data(device):
    state, regressor = torch.get_rng_state(), Ensemble(0.1, device=device)
    for x in np.linspace(-1, 1, 64):
        regressor.update([x], np.sin(2 * x))
    assert regressor.predict([0.3]) == pytest.approx(np.sin(0.6), abs=0.1)
    assert regressor.predict([6.0]) is None
    assert torch.equal(state, torch.get_rng_state())
    assert rk.run(rk.Rekwire(Ensemble(steps=5, device=device)), Walk(), episodes=3).guarantee == "calibrated"


def test_the_ensemble_follows_the_protocol():
    assert rk.check_regressor(Ensemble(steps=100), runs=2)[0].worst_error <= 0.1


@each_device
def test_learned_features_find_the_sign_in_a_picture_and_resume_bit_for_bit(device, tmp_path):
    state, regressor = torch.get_rng_state(), NeuralLinear(hidden=16, steps=60, device=device)
    result = rk.run(agent := rk.Rekwire(regressor), Signposts(), 250)
    assert result.guarantee == "calibrated" and greedy_return(agent, Signposts(), 30) > 3.5
    assert torch.equal(state, torch.get_rng_state())
    agent.save(tmp_path / "agent")
    onward = [rk.run(each, Signposts(), 40) for each in (agent, rk.load(tmp_path / "agent", regressor))]
    assert device != "cpu" or np.array_equal(onward[0].episode_unknowns, onward[1].episode_unknowns)


def test_learned_features_fit_a_curve_alone():
    regressor = NeuralLinear(0.1, hidden=32)
    for x in np.random.default_rng(0).uniform(-1, 1, 160):
        regressor.update([x], np.sin(3 * x))
    assert regressor.estimate([0.3])[0] == pytest.approx(np.sin(0.9), abs=0.1)
    assert regressor.estimate([9.0])[1] > 10 * regressor.estimate([0.3])[1]
