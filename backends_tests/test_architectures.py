"""Each layer against its defining equation, and through the suite that all layers share."""

import tracemalloc
from functools import partial
from unittest import mock

import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

import gtnly as gt
from catalogue import FORMATS, LAYERS, sample, tt
from gtnly import ops
from helpers import assert_close, assert_same_state, check_gradients, normal


@pytest.mark.parametrize("name", LAYERS)
def test_layers_have_right_gradients_save_and_train(name, tmp_path):
    layer, x = LAYERS[name][0](), sample(name, 6)
    if x.dtype.kind == "f":
        check_gradients(lambda layer, x: layer(x), x[:2], model=layer)
    else:
        check_gradients(lambda layer: layer(ops.tensor(x)), model=layer)
    y = np.zeros_like(gt.predict(layer, x))
    history = gt.fit(layer, (x, y), epochs=4, lr=0.01)
    assert history["loss"][-1] < history["loss"][0]
    gt.save(layer, tmp_path)
    loaded = gt.load(tmp_path)
    assert str(loaded) == str(layer)
    assert_same_state(loaded, layer)
    assert_close(gt.predict(loaded, x), gt.predict(layer, x), 0)


@pytest.mark.parametrize("name", [name for name in LAYERS if name != "air"])
def test_layers_take_any_leading_axes(name):
    layer, x = LAYERS[name][0](), sample(name, 6)
    y = gt.predict(layer, x)
    assert_close(layer(ops.tensor(x.reshape(2, 3, *x.shape[1:]))), y.reshape(2, 3, *y.shape[1:]))
    assert_close(layer(ops.tensor(x[0])), y[0])


def test_dense_gcn_and_convolution_equal_equations_3_5_and_8():
    x, a = normal(2, 5, 4), gt.graphs.grid(5).toarray() + np.eye(5)
    layer = gt.nn.dense(4, 3, operator=tt)
    assert_close(gt.predict(layer, x), x @ np.asarray(layer.features["feature"]).T)
    layer, scale = gt.nn.gcn(gt.graphs.grid(5), 4, 3), np.diag(a.sum(1) ** -0.5)
    assert_close(
        gt.predict(layer, x), scale @ a @ scale @ x @ np.asarray(layer.features["feature"]).T
    )
    assert_close(gt.predict(gt.nn.convolution(4, [2.0, 3.0]), x), 2 * x + 3 * np.roll(x, -1, -1))


@pytest.mark.parametrize("mix", [False, True])
def test_the_recurrent_gtn_equals_an_unrolled_recurrence(mix):
    layer, x = gt.nn.RecurrentGTN(7, 4, 3, 0.8, mix=mix), normal(2, 7, 4)
    basis = normal(3, 2)
    w = basis @ np.linalg.pinv(basis) if mix else np.eye(3)  # idempotent, as the paper assumes
    if mix:
        layer.memory.features["feature"].load_state({"weight": w})
    y, expected = np.zeros((2, 3)), []
    for t in range(7):
        y = 0.8 * y @ w.T + x[:, t] @ np.asarray(layer.input).T
        expected.append(y)
    assert_close(gt.predict(layer, x), np.stack(expected, 1))


def equation_9(q, k, v, heads, allowed):
    outputs = []
    for q_, k_, v_ in zip(*(np.split(a, heads, -1) for a in (q, k, v)), strict=True):
        weights = np.exp(q_ @ k_.mT / np.sqrt(q_.shape[-1])) * allowed
        outputs.append(weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v_)
    return np.concatenate(outputs, -1)


MASK = np.array([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1], [0, 0, 0, 0, 0]], bool)


@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("mask", [None, MASK])
def test_attention_equals_equation_9(heads, causal, mask):
    x, tensor = normal(3, 5, 4), None if mask is None else ops.tensor(mask)
    allowed = (np.tri(5) if causal else np.ones((5, 5))) * (1 if mask is None else mask[:, None])
    layer = gt.nn.attention(5, 4, 6, heads=heads, causal=causal)
    shift = layer.domains["time"]
    q, k, v = (x @ np.asarray(op).T for op in (shift.query, shift.key, layer.features["feature"]))
    assert_close(layer(ops.tensor(x), time=tensor), equation_9(q, k, v, heads, allowed))
    check_gradients(lambda layer, x: layer(x, time=tensor), x, model=layer)

    weights = ops.to_numpy(shift.weights(ops.tensor(x), given=tensor))
    for op, matrices in [(shift, weights), (shift.T, weights.mT)]:
        expected = np.concatenate(
            [matrices[:, h] @ part for h, part in enumerate(np.split(x, heads, -1))], -1
        )
        assert_close(op.apply(ops.tensor(x), 1, tensor), expected)

    layer = gt.nn.MultiHeadAttention(4, heads, operator=tt, causal=causal)
    q, k, v = (gt.predict(part, x) for part in (layer.query, layer.key, layer.value))
    assert_close(
        layer(ops.tensor(x), mask=tensor),
        gt.predict(layer.output, equation_9(q, k, v, heads, allowed)),
    )


def test_attention_along_time_treats_each_site_apart():
    layer, x = gt.nn.attention(5, 4, 4), normal(3, 5, 2, 4)
    both = gt.nn.GTN({"time": layer.domains["time"], "site": 2}, layer.features)
    each = [layer(ops.tensor(x[:, :, site]), time=ops.tensor(MASK)) for site in range(2)]
    assert_close(both(ops.tensor(x), time=ops.tensor(MASK)), ops.stack(each, 2))


def test_a_graph_for_each_sample(tmp_path):
    x, graphs = normal(4, 2, 5, 3), normal(4, 5, 5)
    shift = gt.PerSample(5)
    for op, matrices in [
        (shift, graphs),
        (gt.Polynomial(shift.T, [1.0, 0.0, 2.0]), np.eye(5) + 2 * graphs.mT @ graphs.mT),
    ]:
        assert_close(op.apply(ops.tensor(x), 2, ops.tensor(graphs)), matrices[:, None] @ x)
    each_step = normal(4, 2, 5, 5)
    assert_close(shift.apply(ops.tensor(x), -2, ops.tensor(each_step)), each_step @ x)
    check_gradients(lambda x, graphs: shift.apply(x, 2, graphs), x, graphs)

    gt.save(
        gt.nn.Sequential(gt.nn.GTN({"node": shift}, [gt.Dense(3, 3)]), gt.nn.Flatten()), tmp_path
    )
    model, y = gt.load(tmp_path), (graphs[:, None] @ x).reshape(4, -1)
    assert gt.fit(model, ({"x": x, "node": graphs}, y), lr=0.1, epochs=100)["loss"][-1] < 0.01
    with pytest.raises(TypeError, match="needs its graphs"):
        model(ops.tensor(x))
    with pytest.raises(TypeError, match="no use for 'nodes'"):
        model(ops.tensor(x), nodes=ops.tensor(graphs))
    with pytest.raises(ValueError, match="first sizes"):
        model(ops.tensor(x), node=ops.tensor(graphs[:2]))


@pytest.mark.parametrize("out", [2, 6])
def test_multigraph_gives_each_shift_its_own_weights(out):
    shifts, weights, x = (
        [np.eye(5), normal(5, 5)],
        [normal(out, 4, seed=i) for i in range(2)],
        normal(2, 5, 3, 4),
    )
    expected = sum(
        np.einsum("ij,bjtf,of->bito", s, x, w) for s, w in zip(shifts, weights, strict=True)
    )
    assert_close(gt.predict(gt.nn.MultiGraph(shifts, weights, mode=-3), x), expected)


def recurrence(layer, x):
    """The equations in PyTorch's documentation."""
    w, u, sigmoid = np.asarray(layer.inputs), np.asarray(layer.hidden), scipy.special.expit
    h = c = np.zeros((len(x), u.shape[1]))
    first, second = ops.to_numpy(layer.bias)
    for step in x.swapaxes(0, 1):
        a, b = (
            np.split(step @ w.T + first, layer.gates, 1),
            np.split(h @ u.T + second, layer.gates, 1),
        )
        if isinstance(layer, gt.nn.RNN):
            h = np.tanh(a[0] + b[0])
        elif isinstance(layer, gt.nn.GRU):
            r, z = sigmoid(a[0] + b[0]), sigmoid(a[1] + b[1])
            h = (1 - z) * np.tanh(a[2] + r * b[2]) + z * h
        else:
            c = sigmoid(a[1] + b[1]) * c + sigmoid(a[0] + b[0]) * np.tanh(a[2] + b[2])
            h = sigmoid(a[3] + b[3]) * np.tanh(c)
        yield h


@pytest.mark.parametrize("kind", [gt.nn.RNN, gt.nn.GRU, gt.nn.LSTM])
@pytest.mark.parametrize(
    ("hidden", "operator"), [(3, gt.Dense), (3, tt), (700, partial(gt.LowRank, rank=2))]
)
def test_recurrent_layers_equal_their_equations_and_carry_state(kind, hidden, operator):
    layer, x = kind(4, hidden, operator=operator), normal(2, 6, 4)
    layer.load_state({"bias": normal(*layer.bias.shape)})
    expected = np.stack(list(recurrence(layer, x)), 1)
    assert_close(gt.predict(layer, x), expected, 1e-4)
    _, state = layer.run(ops.tensor(x[:, :4]))
    assert_close(layer.run(ops.tensor(x[:, 4:]), state)[0], expected[:, 4:], 1e-4)


def test_a_subclass_can_change_the_recurrent_step():
    class Summing(gt.nn.RNN):
        def step(self, from_input, from_hidden, state):
            return [state[0] + from_input]

    x = normal(2, 5, 3)
    assert_close(gt.predict(Summing(np.eye(3), 3), x), x.cumsum(axis=1))


def direct_convolution(x, kernel, stride, padding, dilation, groups, mode):
    modes = {"zeros": "constant", "reflect": "reflect", "circular": "wrap", "replicate": "edge"}
    x, axes = np.pad(x, [(0, 0), *padding, (0, 0)], modes[mode]), range(1, x.ndim - 1)
    spans = [d * (k - 1) + 1 for d, k in zip(dilation, kernel.shape[2:], strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, axes)
    windows = windows[
        :, *(slice(None, None, s) for s in stride), :, *(slice(None, None, d) for d in dilation)
    ]
    windows = windows.reshape(*windows.shape[: x.ndim - 1], groups, -1)
    y = np.einsum("...gi,goi->...go", windows, kernel.reshape(groups, len(kernel) // groups, -1))
    return y.reshape(*y.shape[:-2], -1)


@pytest.mark.parametrize("format", ["dense", "cp", "tucker", "tt"])
@given(
    axes=st.lists(
        st.tuples(
            *[st.integers(1, n) for n in (3, 2, 2)], st.tuples(st.integers(0, 2), st.integers(0, 2))
        ),
        min_size=1,
        max_size=3,
    ),
    channels=st.sampled_from([(3, 2, 1), (64, 96, 1), (6, 9, 3), (4, 4, 4), (2, 6, 2)]),
    mode=st.sampled_from(["zeros", "reflect", "circular", "replicate"]),
)
def test_convolutions_equal_the_direct_sum(format, axes, channels, mode):
    (taps, stride, dilation, padding), (ins, outs, groups) = zip(*axes, strict=True), channels
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    layer = gt.nn.Conv(
        ins, outs, taps, format, rank=None if format == "dense" else 2, padding_mode=mode, **options
    )
    x = normal(2, *(5, 6, 5)[: len(axes)], ins)
    expected = direct_convolution(x, ops.to_numpy(layer.kernel()), mode=mode, **options)
    for chain in (False, True):
        with mock.patch.object(gt.nn.Conv, "_chain_pays", return_value=chain):
            assert_close(gt.predict(layer, x), expected, 1e-4)


@pytest.mark.parametrize("format", ["cp", "tucker", "tt"])
@pytest.mark.parametrize("taps", [(2, 3), (8, 7)])  # CP takes a large window an axis at a time
def test_the_chain_of_small_convolutions_has_right_values_and_gradients(format, taps):
    options = {"stride": (2, 1), "padding": "same", "groups": 2, "channels_first": True}
    layer, x = gt.nn.Conv(4, 6, taps, format, rank=2, **options), normal(2, 4, 5, 6)
    with mock.patch.object(gt.nn.Conv, "_chain_pays", return_value=False):
        rebuilt = gt.predict(layer, x)
    with mock.patch.object(gt.nn.Conv, "_chain_pays", return_value=True):
        assert_close(gt.predict(layer, x), rebuilt)
        check_gradients(lambda layer, x: layer(x), x, model=layer)


@pytest.mark.parametrize(
    ("stride", "dilation", "groups"), [((2, 1), 1, 1), (2, 2, 1), (1, 2, 4), (2, 1, 4), (1, 1, 2)]
)
def test_convolution_gradients(stride, dilation, groups):
    layer = gt.nn.Conv2d(
        4, 4, (2, 3), stride=stride, dilation=dilation, groups=groups, padding="same"
    )
    check_gradients(lambda layer, x: layer(x), normal(2, 5, 6, 4), model=layer)


@pytest.mark.parametrize("format", ["cp", "tucker", "tt"])
def test_a_512_channel_kernel_needs_little_memory(format):
    tracemalloc.start()
    layer, x = gt.nn.Conv2d(512, 512, 3, format, rank=16, padding="same"), normal(1, 4, 4, 512)
    y = gt.predict(layer, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 512 * 512 * 9 * 8  # the dense kernel in float64, in which cores are drawn
    assert_close(
        y,
        direct_convolution(
            x, ops.to_numpy(layer.kernel()), (1, 1), [(1, 1)] * 2, (1, 1), 1, "zeros"
        ),
        1e-4,
    )


@pytest.mark.parametrize("kind", FORMATS[:5])
def test_an_embedding_never_builds_its_table(kind):
    tokens, size = (10**9, 1024) if kind is not gt.LowRank else (10**6, 4096)
    layer = gt.nn.Embedding(tokens, size, operator=partial(kind, rank=2))
    rows = gt.predict(layer, np.array([0, tokens - 1, 0]))
    assert rows.shape == (3, size)
    assert np.abs(rows[0] - rows[2]).max() < 1e-4 * np.abs(rows[0] - rows[1]).max()


@pytest.mark.parametrize("operator", [gt.Dense, tt])
def test_an_embedding_honours_padding_ties_and_its_size(operator):
    layer = gt.nn.Embedding(13, 6, operator=operator, padding_index=-1)
    table, indices = np.asarray(layer.table), np.array([[3, 12], [0, 3]], "int32")
    assert_close(gt.predict(layer, indices), table[indices] * (indices != 12)[..., None])
    _, gradients = gt.value_and_grad(lambda m: ops.sum(m(ops.tensor([12]))))(layer)
    assert not any(ops.to_numpy(g).any() for g in gradients.values())
    tied = gt.convert(gt.nn.Sequential(layer, layer.head()))
    assert tied[0].table is tied[1].operator
    assert_close(gt.predict(tied, [3]), table[[3]] @ table.T)
    for index in (13, -1):  # 13 is a padded row of the train
        with pytest.raises(Exception, match=r"(?i)ind(ex|ices)"):
            gt.predict(layer, [index])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gt.nn.Conv2d(4, 4, 3, rank=2), "need a format"),
        (lambda: gt.nn.Conv2d(4, 6, 3, groups=4), "must divide"),
        (lambda: gt.nn.Conv2d(4, 6, 3, normal(3, 3, 4, 6)), r"kernel of shape \(6, 4, 3, 3\)"),
        (lambda: gt.nn.Conv2d(4, 4, 3)(ops.tensor(normal(1, 4, 8, 8))), "channels_first=False"),
        (lambda: gt.nn.Conv1d(4, 4, 3)(ops.tensor(normal(1, 2, 4))), "does not fit"),
        (lambda: gt.nn.MultiHeadAttention(6, 4), "among 4 heads"),
        (lambda: gt.nn.LSTM(4, gt.Dense(3, 3)), "needs weights with 12 outputs"),
        (lambda: gt.nn.GRU(4, 3, operator=gt.Dense(4, 9)), "function of"),
        (lambda: gt.nn.Embedding(5, 2)(ops.tensor([1.5])), "whole-number"),
        (lambda: gt.nn.MultiGraph([np.eye(2)], []), "a weight for each"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
