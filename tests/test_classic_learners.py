"""The classic learners against adversaries, and the checker against good and bad classes."""

import math
import pickle
from typing import ClassVar

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import Ridge

import rekwire as rk
from regressors.counting import Counting
from regressors.lipschitz import Lipschitz
from rekwire.envs import RiverSwim, SysAdmin
from rekwire.regressors import (
    Coin,
    Dice,
    Enumeration,
    Estimator,
    FactoredModel,
    FlatModel,
    Kernel,
    Linear,
    Memorization,
    NoisyUnion,
    Partition,
    ProtocolError,
    Tabular,
    Union,
)
from support import Mean, q_table

pytestmark = pytest.mark.quick


def play(learner, inputs, truth, label=None):
    """Returns the λ count and the worst error."""
    unknowns, worst = 0, 0.0
    for x in inputs:
        if (answer := learner.predict(x)) is None:
            unknowns += 1
            learner.update(x, (label or truth)(x))
        else:
            worst = max(worst, np.abs(answer - truth(x)).sum())
    return unknowns, worst


def spikes(places):
    return [lambda x, place=place: float(x == place) for place in places]


def test_memorization_can_be_forced_to_its_budget():
    learner = Memorization(inputs=6)
    assert play(learner, [*range(6)] * 3, lambda x: x**2) == (learner.budget, 0)
    with pytest.raises(ValueError, match="has labels"):
        learner.update(2, 5.0)


def test_enumeration_can_be_forced_to_its_budget():
    learner = Enumeration(spikes(range(7)))
    assert play(learner, [*range(7)] * 2, spikes([6])[0]) == (6, 0) == (learner.budget, 0)
    with pytest.raises(ValueError, match="not among them"):
        learner.update(0, 1.0)
    assert learner.predict(6) == 1


def test_the_union_can_be_forced_to_its_budget():
    # Each class has a spike at one of three places of its own. All agree elsewhere, but for one input a class.
    def member(i):
        return Enumeration(
            [lambda x, j=j: float(i if x == "all" and i == 2 else x == (i, j) or x == f"not {i}") for j in range(3)]
        )

    union = Union([member(i) for i in range(3)])
    inputs = [(i, j) for i in range(3) for j in range(2)] + ["not 0", "not 1", "all"]
    assert play(union, inputs * 2, lambda x: 2.0 * (x == "all")) == (2 + 3 * 2, 0)
    assert union.budget == rk.bounds.union_budget([2, 2, 2]) == 8


def test_the_noisy_union_keeps_the_accurate_member():
    wrong = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        # The impostors are just far enough off to force a duel, the slowest kind to settle.
        members = [Enumeration([lambda x, offset=offset: 0.5 + offset]) for offset in (0.26, 0.05, -0.17)]
        union = NoisyUnion(members, epsilon=0.2, noise=0.5)
        unknowns, worst = play(union, range(1500), lambda x: 0.5, lambda x, rng=rng: float(rng.random() < 0.5))
        assert 0 < unknowns <= union.budget
        wrong += worst > 0.2 or 1 not in union.active
    assert wrong <= 2


def test_coin_and_dice_are_accurate_at_their_budgets():
    wrong = 0
    for seed in range(60):
        rng, chances = np.random.default_rng(seed), np.full(4, 0.25)
        coin, dice = Coin(0.1, 0.05), Dice(4, 0.2, 0.05)
        flips, flip_error = play(coin, range(200), lambda x: 0.5, lambda x, rng=rng: rng.random() < 0.5)
        rolls, roll_error = play(
            dice, range(300), lambda x, chances=chances: chances, lambda x, rng=rng: rng.integers(4)
        )
        assert (flips, rolls) == (math.ceil(math.log(40) / 0.02), math.ceil(2 * math.log(14 / 0.05) / 0.04))
        wrong += flip_error > 0.1 or roll_error > 0.2
    assert wrong <= 3


def test_dice_with_one_side_or_very_many():
    assert Dice(1).predict().tolist() == [1.0]
    assert Dice(5000, 0.1, 0.05).budget == pytest.approx(200 * (5000 * math.log(2) + math.log(20)), abs=1)


def test_a_partition_splits_delta():
    partition, rng = Partition(lambda delta: Coin(0.2, delta), lambda x: x % 3, parts=3), np.random.default_rng(0)
    unknowns, worst = play(partition, range(600), lambda x: x % 3 / 2, lambda x: rng.random() < x % 3 / 2)
    assert unknowns == partition.budget == 3 * math.ceil(math.log(120) / 0.08)
    assert worst <= 0.2


def flat_river():
    return FlatModel(6, 2, m=3), RiverSwim()


def factored_ring():
    ring = SysAdmin(3, horizon=10)
    return FactoredModel(ring.sizes, 4, ring.parents, ring.reward, m=3, shared_actions=True), ring


@pytest.mark.parametrize("make", [flat_river, factored_ring])
def test_a_pickled_model_learner_carries_on_as_the_original_does(make):
    model, task = make()
    rk.run(agent := rk.KwikRMax(model), task, episodes=1)
    twin, before = pickle.loads(pickle.dumps(agent)), q_table(agent, task)
    for each in (agent, twin):
        rk.run(each, task, episodes=20)
    assert np.array_equal(q_table(twin, task), q_table(agent, task))
    assert not np.array_equal(q_table(twin, task), before)


def test_the_lipschitz_plug_in_keeps_its_bound():
    learner, rng = Lipschitz(2.0, 0.2, extent=1.0), np.random.default_rng(0)
    unknowns, worst = play(learner, rng.random((3000, 2)), lambda x: 2 * abs(np.linalg.norm(x - 0.5) - 0.3))
    assert unknowns <= learner.budget
    assert worst <= 0.2


ONE = {"inputs": [[0.0]], "labels": ["exact", "bernoulli", "additive"], "target": lambda x: 0.3}
GOOD = [
    (Linear(0.3), {}),
    (Linear(0.1, 0.05, 0.0, 1.0), {}),
    (Kernel(RBF(0.5), 0.3, 0.05, 0.5, 1.0), {}),
    (Kernel(noise=0.0, norm_bound=1.0), {}),
    (Tabular(), {}),
    (Tabular(noise=0.2, cells=3), {}),
    (Tabular(m=3), {}),
    (Memorization(), {}),
    (Enumeration([np.sum, np.max]), {"target": np.max}),
    (Union([Memorization(), Enumeration([np.sum])]), {}),
    (NoisyUnion([Tabular(0.05, noise=0.5), Enumeration([lambda x: 0.9])], epsilon=0.2), ONE),
    (Coin(), ONE),
    (Partition(lambda delta: Coin(0.1, delta), tuple, 4), {"labels": ["bernoulli"]}),
    (Estimator(GaussianProcessRegressor(RBF(0.5), alpha=1e-6, optimizer=None), min_labels=1), {}),
    (Counting(3), {}),
    (Lipschitz(), {}),
]


@pytest.mark.parametrize(("regressor", "options"), GOOD, ids=[type(regressor).__name__ for regressor, _ in GOOD])
def test_the_checker_passes_every_built_in(regressor, options):
    trials = rk.check_regressor(regressor, **options)
    assert all(trial.most_unknowns > 0 for trial in trials)


class Guesses(Mean):
    def predict(self, x):
        return 0.0


class Abstains(Mean):
    def predict(self, x):
        return None


class TooSure(Mean):
    noise = 0.5


class LearnsFromPredicting(Mean):
    def predict(self, x):
        self.update(x, 0.0)
        return super().predict(x)


class SharesState(Mean):
    labels: ClassVar = {}

    def __init__(self):
        self.m = 1


class KeepsTheBuffer:
    def __init__(self):
        self.pairs = []

    def predict(self, x):
        return next((y for seen, y in self.pairs if (seen == x).all()), None)

    def update(self, x, y):
        self.pairs.append((x, y))


class AnswersNan(Mean):
    def predict(self, x):
        return math.nan


class OverBudget(Mean):
    budget = 2


@pytest.mark.parametrize(
    ("regressor", "message"),
    [
        (Guesses(), "too sure"),
        (Abstains(), "never answer"),
        (TooSure(), "too sure"),
        (LearnsFromPredicting(3), "learn nothing"),
        (SharesState(), "not independent"),
        (KeepsTheBuffer(), "buffer"),
        (AnswersNan(), "returned nan"),
        (OverBudget(), "budget"),
        (object(), "needs predict"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_checker_names_the_fault(regressor, message):
    with pytest.raises(ProtocolError, match=message):
        rk.check_regressor(regressor, patience=5000)


def test_an_estimator_without_a_deviation():
    regressor = Estimator(Ridge(), min_labels=1)
    regressor.update([1.0], 1.0)
    with pytest.raises(TypeError, match="no standard deviation"):
        regressor.predict([1.0])
