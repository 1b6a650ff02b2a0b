"""Multilinear maps and the layers made of them, against their defining equations."""

import itertools

import numpy as np
import pytest
import tensorly as tl
from scipy.signal import correlate

import gtnly as gt
from gtnly import nn, ops
from helpers import assert_close, check_gradients, dense_tensor, normal, shaken

RANKS = {"sum": None, "full": None, "cp": 5, "tt": 2, "tucker": (2, 3, 2, 4)}


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("format", RANKS)
def test_it_contracts_its_tensor(format, affine, tmp_path):
    layer = shaken(nn.Multilinear((3, 4, 2), 5, format, RANKS[format], affine=affine))
    vectors = [normal(6, 1, 3), normal(7, 4), normal(2)]
    if format == "sum":
        parts = np.split(np.asarray(layer.cores[0].operator), [3, 7], 1)
        expected = sum(x @ w.T for x, w in zip(vectors, parts, strict=True))
        expected = expected + (ops.to_numpy(layer.cores[0].bias) if affine else 0)
    else:
        longer = [
            np.pad(x, [*[(0, 0)] * (x.ndim - 1), (0, affine)], constant_values=1) for x in vectors
        ]
        expected = np.einsum("ijko,axi,bj,k->abo", dense_tensor(layer), *longer)
    assert_close(layer(*map(ops.tensor, vectors)), expected)
    check_gradients(lambda layer, *vectors: layer(*vectors), *vectors, model=layer)
    gt.save(layer, tmp_path)
    assert_close(gt.load(tmp_path)(*map(ops.tensor, vectors)), expected)


@pytest.mark.only("numpy")
@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("inputs", [1, 2, 4])
@pytest.mark.parametrize("format", RANKS)
def test_a_new_map_keeps_scale(format, inputs, affine):
    rank = None if RANKS[format] is None else 8
    layer = nn.Multilinear([9] * inputs, 16, format, rank, affine=affine)
    assert 0.4 < layer(*ops.tensor(normal(inputs, 500, 9))).std() < 2
    assert_close(layer(*ops.tensor(np.zeros((inputs, 9)))), np.zeros(16))


@pytest.mark.only("numpy")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Multilinear((3, 3), 2, "cp"), "needs a rank"),
        (lambda: nn.Multilinear((3, 3), 2, "full", 2), "takes no rank"),
        (lambda: nn.Multilinear((3, 3), 2, "tucker", (2, 2)), "one number or 3"),
        (lambda: nn.Multilinear([100] * 6, 2, "full"), "past the limit"),
        (lambda: nn.Multilinear((3, 4), 2, "full")(np.ones(4), np.ones(3)), r"\(3, 4\)"),
        (lambda: nn.MultitaskLinear(3, 2, 4, rank=2)(np.ones((5, 3))), "4 tasks or 1"),
        (lambda: nn.TuckerTensorLayer((3, 4), 2, 2)(np.ones((5, 4, 3))), r"\(3, 4\)"),
        (lambda: nn.CPGraph(3, 2)(np.ones((4, 3)), np.ones((2, 5), int)), r"\(edges, 2\)"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def affine(layer, x):
    return x @ np.asarray(layer.operator).T + ops.to_numpy(layer.bias)


@pytest.mark.parametrize("slice_rank", [None, 2])
def test_mutan_is_a_tucker_product_whose_slices_have_their_rank(slice_rank):
    layer = shaken(nn.TuckerFusion((7, 6), 3, (5, 4, 3), slice_rank))
    a, b, core = normal(2, 1, 7), normal(2, 9, 6), dense_tensor(layer.core)
    inner = np.tanh(affine(layer.first, a)), np.tanh(affine(layer.second, b))
    expected = affine(layer.out, np.einsum("ijk,nxi,nmj->nmk", core, *inner))
    assert_close(layer(ops.tensor(a), ops.tensor(b)), expected)
    assert {np.linalg.matrix_rank(x, 1e-4) for x in core.T} == {slice_rank or 4}


def test_an_event_is_composed_by_roles():
    layer, (s, p, o) = nn.EventComposition(4, 3, "tucker", 2), normal(3, 5, 4)
    roles = [np.einsum("ijk,ni,nj->nk", dense_tensor(layer.pair), x, p) for x in (s, o)]
    expected = roles[0] @ np.asarray(layer.subject).T + roles[1] @ np.asarray(layer.object).T
    assert_close(layer(*map(ops.tensor, (s, p, o))), expected)


def test_the_tucker_layer_and_its_modes_gradients():
    layer, x, y = (
        nn.TuckerTensorLayer({"a": 4, "b": 5}, 3, (3, 2, 2)),
        normal(8, 4, 5),
        normal(8, 3),
    )
    norms = gt.models.ModeGradients(layer, (x, y))
    gt.fit(layer, (x, y), epochs=2, callbacks=norms)
    a, b, out = map(ops.to_numpy, layer.factors.values())
    core = ops.to_numpy(layer.linear.operator.cores[1])
    output = np.einsum("nij,ip,jq,rpq,or->no", x, a, b, core, out) + ops.to_numpy(layer.linear.bias)
    assert_close(layer(ops.tensor(x)), output)
    by_a = np.einsum("no,nij,jq,rpq,or->ip", 2 * (output - y) / y.size, x, b, core, out)
    assert norms["a"][1] == pytest.approx(np.linalg.norm(by_a) / a.size, rel=1e-3)
    assert len(gt.plot.gradients(norms).axes[0].lines) == 3


@pytest.mark.parametrize("format", ["dense", "cp", "tucker", "tt"])
def test_each_task_has_its_own_weights_in_a_shared_space(format):
    rank = None if format == "dense" else 2
    linear = shaken(nn.MultitaskLinear(4, 3, 5, format, rank=rank))
    conv = shaken(nn.MultitaskConv(2, 3, (3, 2), 5, format, rank=rank))
    for tasks in (5, 1):
        x, images = normal(2, 6, tasks, 4), normal(2, tasks, 5, 4, 2)
        expected = np.einsum(
            "toi,abti->abto", ops.to_numpy(linear.weights()), x.repeat(5 // tasks, 2)
        )
        assert_close(linear(ops.tensor(x)), expected + ops.to_numpy(linear.bias))
        y, kernels = ops.to_numpy(conv(ops.tensor(images))), ops.to_numpy(conv.weights())
        for task, out in itertools.product(range(5), range(3)):
            image, kernel = images[1, task % tasks], kernels[task, out].transpose(1, 2, 0)
            bias = ops.to_numpy(conv.conv.bias)[3 * task + out]
            assert_close(y[1, task, ..., out], correlate(image, kernel, "valid")[..., 0] + bias)
    for layer in (linear, conv):
        weights = ops.to_numpy(layer.weights()).reshape(5, -1)
        assert np.linalg.matrix_rank(weights, 1e-4) == (rank or 5)
    fresh = nn.MultitaskLinear(64, 32, 5, format, rank=rank).weights()
    assert float(tl.norm(fresh)) ** 2 == pytest.approx(5 * 32, rel=0.1)


def star(degree):
    return np.column_stack([np.arange(1, degree + 1), np.zeros(degree, int)])


def test_neighbours_meet_in_a_symmetric_cp_tensor():
    layer, x = shaken(nn.CPGraph(3, 2, rank=4)), normal(4, 3)
    features = 2 / (1 + np.exp(-affine(layer.factor, x)))
    tensor = np.einsum("or,ri,rj,rk->oijk", np.asarray(layer.out), *[np.eye(4)] * 3)
    expected = affine(layer.own, x)[0] + np.einsum("oijk,i,j,k->o", tensor, *features[1:])
    edges = ops.tensor(star(3))
    assert_close(layer(ops.tensor(x), edges)[0], expected)
    check_gradients(lambda layer, x: layer(x, edges), x, model=layer)


def test_a_high_degree_neither_overflows_nor_stops_learning():
    layer, edges = nn.CPGraph(3, 8), ops.tensor(star(50_000))
    for shift in (0, 2):
        x = normal(50_001, 3) + shift
        logs = np.log(2 / (1 + np.exp(-affine(layer.factor, x[1:]))))
        expected = affine(layer.own, x)[0] + np.asarray(layer.out) @ np.exp(4 * logs.mean(0))
        assert_close(layer(ops.tensor(x), edges)[0], expected, 1e-3)
        gradients = gt.value_and_grad(lambda m, x: ops.sum(m(x, edges)[0]))(layer, ops.tensor(x))[1]
        assert 0.01 < np.abs(ops.to_numpy(gradients["factor.bias"])).max() < 100


@pytest.mark.parametrize("aggregation", ["cp", "sum"])
def test_a_graph_is_scored_alike_in_any_order_and_any_batch(aggregation, tmp_path):
    rng, model = np.random.default_rng(0), gt.models.GraphClassifier(3, 4, aggregation=aggregation)
    matrices = [rng.random((n, n)) < 0.4 for n in (5, 1, 17, 9)]
    features = [normal(len(x), 3) for x in matrices]
    together = gt.predict(model, gt.data.GraphSet.of(matrices, features).inputs)
    gt.save(model, tmp_path)
    for scores, matrix, x in zip(together, matrices, features, strict=True):
        order = rng.permutation(len(x))
        alone = gt.data.GraphSet.of([matrix[np.ix_(order, order)]], [x[order]])
        assert_close(gt.predict(gt.load(tmp_path), alone.inputs)[0], scores, 1e-4)


def test_the_graph_network_learns_from_the_edges_alone():
    edges = [star(5), 1 - np.eye(6)] * 4
    graphs = gt.data.GraphSet.of(edges, np.ones((8, 6, 1)), [0, 1] * 4)
    model = gt.models.GraphClassifier(1, 2, hidden=8, depth=1)
    gt.fit(model, (graphs.inputs, graphs.labels), loss="cross_entropy", lr=0.03, epochs=40)
    assert gt.predict(model, graphs.inputs).argmax(1).tolist() == graphs.labels.tolist()
