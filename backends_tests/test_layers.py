import tracemalloc
from functools import reduce

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

import gtnly as gt
from gtnly import ops
from helpers import air_model, assert_close, check_gradients, normal


@given(
    st.lists(
        st.tuples(st.integers(1, 4), st.sampled_from([np.asarray, gt.Sparse, len])), max_size=3
    ),
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4)), max_size=3),
    st.lists(st.integers(0, 3), max_size=2),
    st.sampled_from([True, "full"]),
)
def test_gtn_equals_its_kronecker_form(domains, features, leading, bias):
    shifts = [
        np.eye(n) if form is len else normal(n, n, seed=i) for i, (n, form) in enumerate(domains)
    ]
    weights = [normal(*shape, seed=i) for i, shape in enumerate(features)]
    forms = [form(shift) for (_, form), shift in zip(domains, shifts, strict=True)]
    layer = gt.nn.GTN(forms, weights, bias=bias, activation="tanh")
    offset = normal(*(layer.out_shape if bias == "full" else [k for k, _ in features]))
    layer.load_state({"bias": offset})
    x, big = normal(*leading, *layer.in_shape), reduce(np.kron, shifts + weights, np.eye(1))
    product = (x.reshape(-1, big.shape[1]) @ big.T).reshape((*leading, *layer.out_shape))
    assert_close(layer(ops.tensor(x)), np.tanh(product + offset), 1e-4)


def test_gtn_gradients():
    layer = gt.nn.GTN(
        [gt.TimeDecay(4, trainable=True), gt.Sparse(np.tril(normal(5, 5)), trainable=True)],
        [gt.Dense(3, 2), gt.TT(6, 4, rank=2)],
        activation="tanh",
    )
    check_gradients(lambda layer, x: layer(x), 0.1 * normal(2, 4, 5, 3, 6), model=layer)


def test_matrices_are_constant_shifts_and_trainable_weights():
    layer = gt.nn.GTN({"site": scipy.sparse.eye_array(3)}, {"variable": [[1.0, 2.0]]}, bias=False)
    assert list(layer.parameters()) == ["features.variable.weight"]


def test_an_operator_can_be_replaced():
    layer = gt.nn.GTN({"site": np.eye(3)}, {"variable": gt.Dense(4, 2)})
    x = normal(5, 3, 4)
    layer(ops.tensor(x))
    layer.features["variable"] = gt.TT(4, 2, rank=2)
    assert_close(layer(ops.tensor(x)), x @ np.asarray(layer.features["variable"]).T)


def test_swapped_modes_are_named():
    message = (
        r"GTN mode 'site' expects 12 nodes, but axis 2 of the input \(32, 6, 27, 12\) has 27\. "
        r"Are 'site' and 'variable' swapped\?"
    )
    with pytest.raises(ValueError, match=message):
        air_model()(ops.tensor(normal(32, 6, 27, 12)))
    with pytest.raises(ValueError, match=r"shape \(\.\.\., 6, 12, 27\)"):
        air_model()(ops.tensor(normal(12, 27)))


def test_a_step_on_200000_nodes_is_right_and_needs_little_memory(backend):
    nodes, features = 200_000, 8
    rng = np.random.default_rng(0)
    shift = gt.graphs.gcn(rng.integers(nodes, size=(3 * nodes, 2)), nodes=nodes)
    model = gt.nn.Sequential(
        gt.nn.Linear(np.eye(features), bias=False), gt.nn.GTN([shift], [features], bias=False)
    )
    x = rng.standard_normal((nodes, features), "float32")
    tracemalloc.start()  # it sees NumPy's arrays; a dense graph would need 160 GB on any backend
    gt.fit(model, (x[None], x[None]), epochs=1, optimizer="sgd", lr=1.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * x.nbytes
    shifted = shift.to_scipy().astype("float64") @ x
    gradient = 2 * (shifted - x).T @ shifted / x.size
    assert_close(model[0].operator.weight, np.eye(features) - gradient, 1e-4)


def test_linear_takes_any_leading_axes():
    layer = gt.nn.Linear(gt.TT(10, 6, rank=2), activation=gt.nn.LeakyReLU(0.5))
    layer.load_state({"bias": normal(6)})
    y = normal(2, 3, 4, 10) @ np.asarray(layer.operator).T + normal(6)
    assert_close(layer(ops.tensor(normal(2, 3, 4, 10))), np.where(y > 0, y, y / 2))
    assert list(gt.nn.Linear(gt.Dense(2, 2), bias=False).parameters()) == ["operator.weight"]


@pytest.mark.parametrize(
    ("layer", "truth"),
    [
        (gt.nn.ReLU, lambda x: np.maximum(x, 0)),
        (gt.nn.LeakyReLU, lambda x: np.maximum(x, 0.01 * x)),
        (gt.nn.ELU, lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0)))),
        (gt.nn.GELU, lambda x: x * scipy.special.ndtr(x)),
        (gt.nn.SiLU, lambda x: x * scipy.special.expit(x)),
        (gt.nn.Tanh, np.tanh),
        (gt.nn.Sigmoid, scipy.special.expit),
        (gt.nn.Softplus, lambda x: np.logaddexp(x, 0)),
        (gt.nn.Softmax, lambda x: scipy.special.softmax(x, -1)),
    ],
)
def test_activations(layer, truth, tmp_path):
    x = np.array([[-1000, -2, -0.1], [0.2, 3, 1000]])
    gt.save(layer(), tmp_path)
    np.testing.assert_allclose(gt.predict(gt.load(tmp_path), x), truth(x), rtol=1e-5, atol=1e-6)
    check_gradients(layer(), normal(2, 3))


def test_flatten():
    x = normal(2, 3, 4, 5)
    assert_close(gt.nn.Flatten()(ops.tensor(x)), x.reshape(2, 60))
    assert_close(gt.nn.Flatten(-2)(ops.tensor(x)), x.reshape(2, 3, 20))
    assert tuple(gt.nn.Flatten()(ops.tensor(x[:0])).shape) == (0, 60)


def test_layer_norm():
    layer, x = gt.nn.LayerNorm((3, 4)), 5 + normal(2, 3, 4)
    layer.load_state({"weight": normal(3, 4), "bias": normal(3, 4, seed=1)})
    standard = (x - x.mean((1, 2), keepdims=True)) / np.sqrt(x.var((1, 2), keepdims=True) + 1e-5)
    assert_close(layer(ops.tensor(x)), standard * normal(3, 4) + normal(3, 4, seed=1))
    check_gradients(lambda layer, x: layer(x), x, model=layer)


def test_dropout_draws_independent_masks_in_training_only():
    layer, x = gt.nn.Dropout(0.25), ops.tensor(np.ones((300, 256)))
    assert_close(layer(x), x, 0)
    first, second = (ops.to_numpy(layer.train()(x)) for _ in range(2))
    assert_close(np.unique(first), [0, 4 / 3])
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.01)
    for other in (second, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.02
    assert (first == 0).mean(axis=0).std() == pytest.approx(np.sqrt(0.25 * 0.75 / 300), rel=0.2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gt.nn.GTN({"a": 2}, {"a": 2}), "both a domain and a feature"),
        (lambda: gt.nn.GTN({"site": "ring"}), "GTN mode 'site': Expected an operator"),
        (lambda: gt.nn.GTN([[0, 1], [1, 0]]), "Expected a matrix"),
        (lambda: gt.nn.Linear(3), r"gt\.Dense\(in_size, out_size\)"),
        (lambda: gt.nn.Linear(gt.Dense(2, 2), activation="rellu"), "Choose from .*relu"),
        (lambda: gt.nn.Sequential(gt.nn.Flatten), "instance"),
        (lambda: gt.nn.Dropout(1.0), "rate must lie"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
