"""Linear, Kernel and Tabular against batch solutions and adversaries."""

import math
import pickle

import numpy as np
import pytest
from scipy.stats import entropy
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern, RationalQuadratic

import rekwire as rk
from rekwire.regressors import Kernel, Linear, Tabular, Tally, confidence
from rekwire.regressors.kernel.dictionary import Stationary, evaluator

SETTINGS = {"epsilon": 0.1, "delta": 0.05, "noise": 0.1, "norm_bound": 1.0}
MAKERS = {"linear": lambda: Linear(**SETTINGS), "kernel": lambda: Kernel(RBF(0.5), **SETTINGS), "tabular": Tabular}
each_regressor = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def unit(rng, *shape):
    vectors = rng.normal(size=shape)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def adversary(regressor, pool, truths, label, rng):
    """Ask where the centre is furthest off among the nearly known inputs, until all are known.

    Returns whether any answer was wrong, and the λ count.
    """
    unknowns, wrong = 0, False
    while True:
        centres, widths = np.transpose([regressor.estimate(x) for x in pool])
        errors, unknown = abs(centres - truths), widths > regressor.epsilon
        wrong |= bool((errors[~unknown] > regressor.epsilon).any())
        if not unknown.any():
            return wrong, unknowns
        index = np.argmax(np.where(unknown, errors / np.minimum(widths, 1e9) + 1e-3 * rng.random(len(pool)), -1))
        assert regressor.predict(pool[index]) is None
        regressor.update(pool[index], label(truths[index]))
        unknowns += 1


def wrong_share(kind, runs, understate=1.0):
    wrong_runs = 0
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        pool, settings = unit(rng, 5, 3), SETTINGS | {"epsilon": 0.15, "noise": 0.1 * understate}

        def label(truth, rng=rng):
            return float(rng.random() < truth) if kind == "tabular" else truth + 0.1 * rng.normal()

        if kind == "linear":
            regressor, truths = Linear(**settings, input_bound=1.0, audit=False), pool @ unit(rng, 3)
        elif kind == "kernel":
            regressor, weights = Kernel(RBF(1.0), **settings, cells=5, audit=False), rng.normal(size=5)
            truths = RBF(1.0)(pool) @ weights / math.sqrt(weights @ RBF(1.0)(pool) @ weights)
        else:
            noise = None if understate == 1 else 0.5 * understate
            regressor, pool, truths = Tabular(0.25, 0.05, cells=2, noise=noise, audit=False), pool[:2], rng.random(2)
        wrong, unknowns = adversary(regressor, pool, truths, label, rng)
        assert unknowns <= regressor.budget
        wrong_runs += wrong
    return wrong_runs / runs


@pytest.mark.parametrize("kind", MAKERS)
def test_sound_and_within_budget_against_an_adversary(kind):
    assert wrong_share(kind, 100) <= 0.05


@pytest.mark.parametrize("kind", MAKERS)
def test_the_adversary_wins_when_the_width_is_cut(kind):
    assert wrong_share(kind, 40, understate=0.15) > 0.05


@pytest.mark.parametrize("seed", range(12))
def test_linear_equals_the_batch_solution(seed):
    rng = np.random.default_rng(seed)
    d, n, ridge = rng.integers(1, 20), rng.integers(1, 60), 10 ** rng.uniform(-3, 1)
    inputs = rng.normal(size=(n, d)) * (rng.random((n, d)) < rng.choice([0.2, 1.0]))
    labels, probe = rng.normal(size=n), rng.normal(size=d)
    regressor = Linear(0.1, 0.05, 0.3, 2.0, ridge=ridge, audit=False)
    for x, y in zip(inputs, labels, strict=True):
        regressor.update(x, y)
    gram = ridge * np.eye(d) + inputs.T @ inputs
    beta = math.sqrt(0.09 * (np.linalg.slogdet(gram / ridge)[1] + 2 * math.log(20)) + ridge * 4)
    centre = probe @ np.linalg.solve(gram, inputs.T @ labels)
    width = beta * math.sqrt(probe @ np.linalg.solve(gram, probe))
    assert regressor.interval(probe) == pytest.approx((centre - width, centre + width))


@pytest.mark.parametrize("kernel", [RBF(0.3), Matern([0.5, 2.0], nu=1.5), 2 * RationalQuadratic()], ids=str)
def test_kernel_equals_a_gaussian_process(kernel):
    rng = np.random.default_rng(0)
    inputs, labels, probes = rng.random((40, 2)), rng.normal(size=40), rng.random((10, 2))
    inputs[20:25] = inputs[0]
    regressor = Kernel(kernel, **SETTINGS, audit=False)
    for x, y in zip(inputs, labels, strict=True):
        regressor.update(x, y)
    process = GaussianProcessRegressor(kernel, alpha=0.01, optimizer=None).fit(inputs, labels)
    means, deviations = process.predict(probes, return_std=True)
    beta = math.sqrt(0.01 * (np.linalg.slogdet(np.eye(40) + kernel(inputs) / 0.01)[1] + 2 * math.log(20)) + 0.01)
    centres, widths = np.transpose([regressor.estimate(x) for x in probes])
    assert centres == pytest.approx(means, abs=1e-4)
    # What lies outside the data's span is bounded by the norm alone, which can beat the textbook width.
    assert (deviations <= widths).all()
    assert (widths <= 1.05 * beta * deviations / 0.1).all()


@pytest.mark.parametrize("kernel", [RBF([0.3, 1, 2]), *(Matern(0.7, nu=nu) for nu in (0.5, 1.5, 2.5, np.inf))], ids=str)
def test_compiled_kernels_equal_scikit_learns(kernel):
    points, out = np.random.default_rng(0).normal(size=(9, 3)), np.zeros(9)
    compiled = evaluator(kernel, 3)
    assert isinstance(compiled, Stationary)
    compiled.column(points, points[0].copy(), out)
    assert out == pytest.approx(kernel(points)[0])


def test_kernel_stays_sound_on_a_coarse_dictionary():
    rng = np.random.default_rng(0)
    kernel, centre = Matern(1.0, nu=2.5), np.array([[0.4, 0.6]])
    regressor, inputs, known = Kernel(kernel, 0.15, 0.05, 0.05, 1.0), rng.random((2500, 2)), 0
    for x, truth in zip(inputs, kernel(inputs, centre)[:, 0], strict=True):
        lower, upper = regressor.interval(x)
        assert lower <= truth <= upper
        known += upper - lower <= 0.3
        regressor.update(x, truth + 0.05 * rng.normal())
    assert known > 1500
    assert regressor.places < 400


def test_a_full_dictionary_answers_lambda_elsewhere():
    regressor = Kernel(RBF(0.1), 0.1, noise=0.0, norm_bound=3.0, max_places=2)
    for x in range(3):
        regressor.update([x], 1.0)
    assert regressor.full
    assert regressor.predict_batch([[0], [1], [2]]) == pytest.approx([1, 1, np.nan], nan_ok=True)


def test_exact_labels_cost_one_lambda_a_dimension():
    rng = np.random.default_rng(0)
    regressor, theta, unknowns = Linear(0.01, noise=0.0, norm_bound=1.0), unit(rng, 12), 0
    for x in rng.normal(size=(500, 12)):
        if (answer := regressor.predict(x)) is None:
            unknowns += 1
            regressor.update(x, x @ theta)
        else:
            assert answer == pytest.approx(x @ theta, abs=1e-6)
    assert unknowns == 12


def test_linear_spends_few_lambda():
    rng = np.random.default_rng(0)
    regressor, theta, unknowns = Linear(**SETTINGS), unit(rng, 16), 0
    for x in unit(rng, 200_000, 16):
        if (answer := regressor.predict(x)) is None:
            unknowns += 1
            regressor.update(x, x @ theta + 0.1 * rng.normal())
        else:
            assert abs(answer - x @ theta) <= 0.1
    assert unknowns <= 2200


@pytest.mark.parametrize(("mean", "most"), [(0.05, 4612 / 2), (0.5, math.ceil(math.log(80) / 0.0008))])
def test_tabular_adapts_to_variance_and_never_passes_hoeffding(mean, most):
    for seed in range(5):
        rng, regressor, labels = np.random.default_rng(seed), Tabular(0.02, 0.05, (0, 1), cells=1), 0
        while regressor.predict(0) is None:
            regressor.update(0, rng.random() < mean)
            labels += 1
        assert labels <= most
        assert regressor.predict(0) == pytest.approx(mean, abs=0.02)


@pytest.mark.parametrize("seed", range(20))
def test_kl_bounds_against_direct_computation(seed):
    rng = np.random.default_rng(seed)
    mean, radius = rng.choice([0.0, rng.random()]), 10 ** rng.uniform(-4, 0)
    upper = confidence.coin_upper(mean, radius)
    assert upper > 1 - 1e-9 or entropy([mean, 1 - mean], [upper, 1 - upper]) == pytest.approx(radius, rel=1e-4)
    seen, values = rng.dirichlet(np.ones(4)) * [1, 1, 1, 0], np.append(rng.random(3), 1.0)
    seen /= seen.sum()
    for other in seen + rng.random((200, 1)) ** 3 * (rng.dirichlet(np.full(4, 0.3), 200) - seen):
        variance = seen @ values**2 - (seen @ values) ** 2
        assert (other - seen) @ values <= confidence.kl_reach(
            variance, values[:3].max() - seen @ values, 1 - seen @ values, 1.0, entropy(seen, other) + 1e-15
        ) + 1e-12


def test_rank_deficient_inputs_at_a_large_scale():
    rng = np.random.default_rng(0)
    basis, theta = np.linalg.qr(rng.normal(size=(8, 8)))[0], unit(rng, 8)
    inputs = 1e6 * rng.normal(size=(1_000_000, 3)) @ basis[:3]
    labels = inputs @ theta + 0.1 * rng.normal(size=len(inputs))
    regressor = Linear(**SETTINGS, ridge=1e-6)
    for x, y in zip(inputs, labels.tolist(), strict=True):
        regressor.update(x, y)
    batch = np.linalg.lstsq(inputs @ basis[:3].T, labels)[0] @ basis[:3]
    assert regressor.predict_batch(inputs[:20]) == pytest.approx(inputs[:20] @ batch, abs=1e-3)
    assert all(regressor.predict(direction) is None for direction in basis[3:])
    assert not regressor.events


@each_regressor
def test_few_labels_and_the_zero_vector(make):
    regressor = make()
    for _ in range(2):
        for x in ([0.0, 0.0], [1.0, 2.0]):
            assert (answer := regressor.predict(x)) is None or math.isfinite(answer)
            assert not np.isnan(regressor.interval(x)).any()
        regressor.update([0.0, 0.0], 0.0)


def test_the_width_uses_the_square_root():
    regressor = Linear(0.1, noise=0.0, norm_bound=1.0, ridge=1.0)
    for _ in range(3):
        regressor.update([1], 0.0)
    assert regressor.interval([1]) == pytest.approx((-0.5, 0.5))


def test_one_input_many_times():
    regressor, rng = MAKERS["kernel"](), np.random.default_rng(0)
    for _ in range(10_000):
        regressor.update([0.3], 0.5 + 0.1 * rng.normal())
    assert regressor.places == 1
    assert regressor.predict([0.3]) == pytest.approx(0.5, abs=0.01)


@each_regressor
def test_inputs_as_users_bring_them(make):
    buffer = np.zeros(2)

    def reused(x):
        buffer[:] = x
        return buffer

    forms = [np.array, list, tuple, np.float32, np.int64, reused, lambda x: np.array([x, x], float).T[:, 0]]
    intervals = []
    for form in forms:
        regressor = make()
        for x, y in [([1.0, 0.0], 0.5), ([0.0, 1.0], 0.25)] * 3:
            regressor.update(form(x), y)
        intervals.append(regressor.interval(form([1.0, 0.0])))
    assert set(intervals) == {intervals[0]}


@each_regressor
@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([np.nan, 0], 0, "nan at index 0"),
        ([0, np.inf], 0, "inf at index 1"),
        ([1, 0], np.nan, "label is nan"),
        ([1, 0, 0], 0, "dimension 3"),
        ([[1, 0]], 0, "shape"),
    ],
)
def test_bad_input_changes_nothing(make, x, y, message):
    regressor = make()
    regressor.update([1, 0], 0.5)
    before = regressor.interval([1, 0])
    with pytest.raises(ValueError, match=message):
        regressor.update(x, y)
    assert regressor.interval([1, 0]) == before


@pytest.mark.parametrize("kind", [Linear, Kernel, Tabular])
@pytest.mark.parametrize("setting", [{"epsilon": 0}, {"epsilon": -1}, {"delta": 0}, {"delta": 1}, {"noise": -1}])
def test_bad_settings(kind, setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))}=.* pass"):
        kind(**setting)


def test_lambda_without_a_label_is_counted_apart():
    tally = Tally(Tabular(m=3, cells=1))
    for step in range(20):
        if tally.predict(0) is None and step % 4 == 3:
            tally.update(0, 1.0)
    assert (tally.labelled, tally.unlabelled, tally.answered) == (tally.budget, 9, 8)


def test_a_label_outside_its_range():
    with pytest.raises(ValueError, match="outside label_range"):
        Tabular().update(0, 2.0)


def test_too_many_dimensions():
    with pytest.raises(MemoryError, match="GB"):
        Linear().update(np.ones(1_000_000), 0.0)


def test_budget_formulas_agree_with_the_regressors():
    regressor = Linear(**SETTINGS, input_bound=1.0)
    regressor.update(np.eye(16)[0], 0.0)
    assert regressor.budget == rk.bounds.linear_budget(16, 0.1, 0.05, 0.1, 1.0) == pytest.approx(25_000, rel=0.02)
    assert (
        Tabular(0.1, 0.05, cells=7).budget
        == rk.bounds.tabular_budget(7, 0.1, 0.05)
        == 7 * math.ceil(50 * math.log(560))
    )
    assert Linear().budget is Kernel().budget is Tabular().budget is None


@pytest.mark.parametrize("jump", [0.0, 300.0])
def test_labels_that_wait_give_what_they_would_have_at_once(jump, monkeypatch):
    monkeypatch.setattr("rekwire.regressors.kernel.regressor.BLOCKS", (8, 100))
    rng = np.random.default_rng(0)
    inputs = rng.random((800, 3))
    inputs[[500, 503, 640]] = inputs[:3]
    labels = np.sin(3 * inputs.sum(1)) / 10 + 0.03 * rng.normal(size=800) + jump * (np.arange(800) == 400)
    lazy, eager = (Kernel(Matern(0.1, nu=0.5), 0.1, noise=0.03, norm_bound=3.0) for _ in range(2))
    waited = 0
    for x, label in zip(inputs, labels, strict=True):
        assert lazy.predict(x) is None and eager.estimate(x)[1] > 0.1
        lazy.update(x, label)
        eager.update(x, label)
        waited = max(waited, len(lazy.waiting))
    lazy = pickle.loads(pickle.dumps(lazy))
    for x in (*inputs[::50], *rng.random((10, 3))):
        assert (*lazy.estimate(x), lazy.evidence(x)) == pytest.approx((*eager.estimate(x), eager.evidence(x)), 1e-6)
    assert waited > 200 and lazy.events == eager.events and len(lazy.events) == (jump > 0)
    if not jump:
        process = GaussianProcessRegressor(lazy.kernel, alpha=1e-4, optimizer=None).fit(inputs, labels)
        assert [lazy.estimate(x)[0] for x in inputs[::50] + 0.01] == pytest.approx(process.predict(inputs[::50] + 0.01))


def test_a_subclass_estimate_is_obeyed_in_a_large_dictionary():
    class Sure(Kernel):
        def estimate(self, x):
            return 7.0, 0.0

    regressor = Sure(RBF(0.01), noise=0.1)
    for x in range(300):
        regressor.update([x], 0.0)
    assert regressor.predict([-5.0]) == 7.0
