"""Arrays, features and observations as people bring them: each works, or is refused before compiled code sees it."""

import copy
import pickle

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.toy_text import TaxiEnv
from scipy.sparse import coo_array, csc_array, csr_array, csr_matrix, lil_matrix
from sklearn.cluster import KMeans
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, Normalizer, OneHotEncoder, StandardScaler

import rekwire as rk
from rekwire import features
from rekwire.envs import FiniteMDP, Model, RiverSwim
from rekwire.features.base import StateFeatures
from rekwire.spaces import Space
from support import Walk, dense_q, random_arrays

pytestmark = pytest.mark.quick


def ring(states=3, **settings):
    """One action, which moves on to the next state and pays 1. So V* counts the steps to an ending."""
    return FiniteMDP(np.roll(np.eye(states), 1, axis=1)[:, None], np.ones((states, 1)), horizon=9, **settings)


@pytest.mark.parametrize(
    "terminal",
    [
        [0, 0, 1],
        np.array([0.0, 0, 1]),
        [False, False, True],
        2,
        np.int8(2),
        {2},
        [2.0],
        [-1],
        range(2, 3),
        (np.array([2]),),
    ],
    ids=repr,
)
def test_terminal_states_as_a_mask_an_index_or_a_collection(terminal):
    assert ring(terminal=terminal).optimal_value() == 2


def test_terminal_states_from_a_generator_or_none_at_all():
    assert ring(terminal=(state for state in range(3) if state > 1)).optimal_value() == 2
    assert [ring(terminal=nothing).optimal_value() for nothing in (None, set(), [0, 0, 0])] == [9, 9, 9]


def test_zeros_and_ones_that_read_both_ways_are_refused_with_both_spellings():
    with pytest.raises(ValueError, match=r"pass \[True, False\] for the mask, or \{0, 1\} for the indices"):
        ring(2, terminal=[1, 0])
    assert [ring(2, terminal=terminal).optimal_value() for terminal in ([True, False], {0, 1})] == [2, 1]


@pytest.mark.parametrize("terminal", [3, [1.5], [True, False], [0, 0, 0, 1], True, "2", {2: False}, [np.nan]], ids=repr)
def test_terminal_states_that_do_not_fit_are_refused(terminal):
    with pytest.raises(ValueError, match="does not fit 3 states"):
        ring(terminal=terminal)


@pytest.mark.parametrize("sparse", [csr_array, csr_matrix, csc_array, coo_array, lil_matrix])
@pytest.mark.parametrize("actions", [2, 5])
def test_one_sparse_matrix_for_each_action(sparse, actions):
    arrays = random_arrays(0, states=5, actions=actions)
    transitions, rewards = ([sparse(array[:, action]) for action in range(actions)] for array in arrays)
    for given in (rewards, arrays[1]):
        assert FiniteMDP(transitions, given, horizon=3).solve() == pytest.approx(dense_q(*arrays, 3))


def test_a_probability_that_rounding_made_negative_is_zero():
    chances = [0.8, 0.2, 1 - 0.8 - 0.2]
    assert chances[2] < 0
    mdp = FiniteMDP([[chances]] * 3, [[1], [0], [9]], horizon=2, start=chances)
    assert mdp.optimal_value() == pytest.approx(1.6)
    assert mdp.reset(seed=0)[0] < 2
    with pytest.raises(ValueError, match=r"state 0, action 0 .* probability -0.1"):
        FiniteMDP([[[0.9, 0.2, -0.1]]] * 3, np.zeros((3, 1)), horizon=1)


def test_only_a_terminal_states_rows_may_be_empty():
    arrays = [[[0, 1]], [[0, 0]]], [[1], [np.nan]]
    mdp = FiniteMDP(*arrays, horizon=3, terminal=1, start=[0.5, 0.5])
    assert mdp.optimal_value() == 0.5
    assert set(rk.run(rk.QLearning(), mdp, episodes=20).returns) == {0, 1}
    with pytest.raises(ValueError, match=r"state 1, action 0 sum to 0.*terminal="):
        FiniteMDP(*arrays, horizon=3)


def test_arrays_with_the_action_first_are_told_so():
    arrays = random_arrays(0)
    transitions, rewards = (np.swapaxes(array, 0, 1) for array in arrays)
    for given in ((transitions, rewards), (list(transitions), arrays[1][..., 0]), (arrays[0], rewards)):
        with pytest.raises(ValueError, match=r"looks like \[action, state, successor\]; pass np.swapaxes\(\w+, 0, 1\)"):
            FiniteMDP(*given, horizon=3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.backup(np.zeros(2)), "one for each of the 6 states"),
        (lambda model: model.backup(np.zeros((6, 1))), "one for each of the 6 states"),
        (lambda model: model.evaluate([0, 1], 3), r"the policy has shape \(2,\)"),
        (lambda model: model.evaluate_discounted([2, 0, 0, 0, 0, 0], 0.9), "from 0 to 1"),
        (lambda model: model.evaluate_discounted(np.full(6, -1), 0.9), "from 0 to 1"),
        (lambda model: Model((1, 1), np.ones((6, 5))), r"outcomes has shape \(6, 5\)"),
        (lambda model: FiniteMDP(model, horizon=3, start=2), "holds its own"),
        (lambda model: FiniteMDP(np.ones((1, 1, 1)), np.ones((1, 1, 2)), horizon=1), "rewards has shape"),
        (lambda model: ring(start=[0.5, 0.5]), r"start=\[0.5, 0.5\]"),
        (lambda model: ring(reward_noise=[1, 2]), "reward_noise has shape"),
    ],
)
def test_arguments_that_do_not_fit_the_model_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(RiverSwim().model)


@pytest.mark.parametrize("clone", [lambda model: model, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_model_cannot_be_changed_after_its_checks(clone):
    model = clone(RiverSwim().model)
    for array in (model.successors, model.offsets, model.start, model.aliases[1]):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 10**6
    with pytest.raises(AttributeError, match="build a new Model"):
        model.start = np.ones(100) / 100


def space(observations=None):
    return Space(observations or spaces.Discrete(5), spaces.Discrete(2))


def bind(phi, observations=None):
    return features.as_features(phi).bind(space(observations))


@pytest.mark.parametrize("last", [Normalizer(), FunctionTransformer(np.sign)], ids=repr)
@pytest.mark.parametrize("nest", [lambda pipeline: pipeline, make_union])
def test_an_unfitted_pipeline_that_ends_in_a_stateless_step(last, nest):
    phi = bind(nest(make_pipeline(StandardScaler(), last)))
    assert [phi(state, 0)[0] for state in (1, 3)] == [-1, 1]


def test_a_fitted_pipeline_keeps_its_fit():
    pipeline = make_pipeline(OneHotEncoder(), Normalizer()).fit([[3], [4]])
    assert bind(pipeline)(4, 1).tolist() == [0, 0, 0, 1]


def test_a_one_hot_encoder_knows_all_of_taxis_states():
    taxi = rk.Task(TaxiEnv(), horizon=200)
    phi, one_hot = features.as_features(OneHotEncoder()).bind(taxi.space), features.OneHot().bind(taxi.space)
    assert all(np.array_equal(phi.dense(state), one_hot.dense(state)) for state in range(500))


def test_a_one_hot_encoder_knows_every_value_of_a_large_space():
    phi = bind(OneHotEncoder(), spaces.MultiDiscrete([3000, 700], start=[-5, 1]))
    assert np.flatnonzero(phi([2994, 1], 1)).tolist() == [3700 + 2999, 3700 + 3000]


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
def test_a_transformer_that_needs_more_points_than_there_are_states():
    assert bind(KMeans(8))(0, 0).shape == (16,)


@pytest.mark.parametrize("observations", [spaces.Discrete(5), spaces.MultiDiscrete([5, 5])], ids=repr)
def test_an_embedding_of_a_discrete_state(observations):
    torch = pytest.importorskip("torch")
    table = torch.nn.Embedding.from_pretrained(torch.arange(10.0).reshape(5, 2))
    phi = bind(torch.nn.Sequential(table, torch.nn.ReLU()), observations)
    assert phi(np.full(observations.shape, 3), 0)[:2].tolist() == [6, 7]


class Encodes(StateFeatures):
    def __init__(self, answer, dimension=6):
        self.answer, self.dimension = answer, dimension

    def encode(self, state):
        return self.answer


class Scatters(features.FeatureMap):
    def __init__(self, answer, dimension=3):
        self.answer, self.dimension = answer, dimension

    def sparse(self, state):
        """The same row for both actions."""
        return tuple(np.array([part] * 2) if isinstance(part, np.ndarray) else part for part in self.answer)


ONES = np.ones(2)
FAULTS = {
    "too large": ((np.array([0, 3]), ONES), "index 3, outside 0 to 2"),
    "negative": ((np.array([0, -1]), ONES), "index -1, outside"),
    "wraps round": ((np.array([0, 2**64 - 1], np.uint64), ONES), "outside"),
    "fractional": ((np.array([0, 1.5]), ONES), "return integers"),
    "a mask": ((np.array([False, True]), ONES), "return integers"),
    "repeated": ((np.array([1, 1]), ONES), "twice"),
    "nan": ((np.arange(2), np.array([1, np.nan])), "entry nan"),
    "huge": ((np.arange(2), np.array([1, -1e200])), r"entry -1e\+200.*rescale"),
    "complex": ((np.arange(2), ONES * 1j), "real numbers"),
    "lists": (([0, 1], [1.0, 1.0]), "NumPy arrays"),
    "no pair": ((ONES,), "NumPy arrays"),
    "unlike shapes": ((np.arange(3), ONES), "shapes"),
    "an axis too many": ((np.arange(2)[None], ONES[None]), "shapes"),
    "too few for no indices": ((None, ONES), "return"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [Encodes, Scatters])
@pytest.mark.parametrize(("answer", "message"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_feature_map_is_refused(make, answer, message):
    phi = bind(make(answer))
    for call in (phi.dense, lambda state: phi.checked(state)):
        with pytest.raises(ValueError, match=message):
            call(0)


def test_a_feature_map_needs_a_row_for_each_action():
    with pytest.raises(ValueError, match="each of 3 actions"):
        Scatters((np.arange(2), ONES)).bind(rk.Task(Walk()).space).checked(0)


def test_the_dimension_must_be_set_and_stay():
    answer = np.arange(2), ONES
    for phi in (Scatters(answer, None), Scatters(answer, 2.5), Encodes(answer, 7)):
        with pytest.raises(ValueError, match="dimension"):
            bind(phi).checked(0)
    (phi := bind(Scatters(answer))).checked(0)
    phi.dimension += 1
    with pytest.raises(ValueError, match="changed from 3 to 4"):
        phi.checked(1)


def test_state_features_are_checked_as_one_block():
    dense, sparse = bind(Encodes((None, np.arange(3)), None)), bind(Encodes((np.array([2], np.uint8), ONES[:1])))
    assert (dense.per_action, dense.checked(0)[0], dense.dimension) == (True, None, 6)
    assert dense.checked(0)[1].tolist() == [[0, 1, 2]]
    indices, values = sparse.checked(0)
    assert (indices.tolist(), indices.dtype, values.tolist(), values.dtype) == ([[2]], np.int64, [[1]], np.float64)
    assert not np.shares_memory(values, ONES)


def test_other_maps_are_checked_with_a_row_for_each_action():
    class Doubled(features.OneHot):
        def sparse(self, state):
            indices, values = super().sparse(state)
            return indices, 2 * values

    doubled, function = bind(Doubled()), bind(lambda state, action: [state, 1 + action])
    assert not (doubled.per_action or function.per_action)
    assert [part.tolist() for part in doubled.checked(3)] == [[[3], [8]], [[2], [2]]]
    assert (function.checked(3)[1].tolist(), function.dimension) == ([[3, 1], [3, 2]], 2)
    with pytest.raises(ValueError, match="rescale"):
        bind(lambda state, action: [1e200]).checked(0)


@pytest.mark.parametrize("make", [Encodes, Scatters])
def test_a_state_without_entries_has_one_zero(make):
    assert {tuple(row) for row in bind(make((np.array([]), np.array([])))).checked(0)[1]} == {(0,)}


@pytest.mark.filterwarnings("error")
def test_an_observation_whose_square_overflows_is_refused():
    unbounded = space(spaces.Box(-np.inf, np.inf, (2,), np.float64))
    assert unbounded.state([1e100, -1e100]).tolist() == [1e100, -1e100]
    with pytest.raises(ValueError, match=r"the observation has the entry 1e\+200.*rescale"):
        unbounded.state([0, 1e200])
    with pytest.raises(ValueError, match="does not fit"):
        unbounded.state([0, 10**400])
