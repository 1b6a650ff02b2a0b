"""The layers against the usual implementations."""

import warnings

import numpy as np
import pytest

import gtnly as gt
from catalogue import tt
from gtnly import ops
from helpers import assert_close, normal

pytestmark = pytest.mark.only("pytorch")


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.mark.parametrize("nodes", [7, 300])
def test_gcn_equals_pytorch_geometrics(torch, nodes):
    with warnings.catch_warnings(action="ignore"):
        from torch_geometric.nn import GCNConv

    graph = gt.graphs.from_features(normal(nodes, 2), k=3, symmetric=False).tocoo()
    ours, theirs, x = gt.nn.gcn(graph, 4, 3), GCNConv(4, 3), ops.tensor(normal(nodes, 4))
    ours.features["feature"].load_state({"weight": theirs.lin.weight})
    sources_then_targets = torch.tensor(np.stack([graph.col, graph.row])).long()
    assert_close(ours(x), theirs(x, sources_then_targets, ops.tensor(graph.data)))


def test_circular_convolution_and_attention_equal_torchs(torch):
    functional, x = torch.nn.functional, ops.tensor(normal(3, 5, 8))
    layer = gt.nn.convolution(8, 3)
    padded = functional.pad(x.reshape(15, 1, 8), (0, 2), "circular")
    assert_close(
        layer(x),
        functional.conv1d(padded, layer.domains["position"].taps[None, None]).view(3, 5, 8),
    )
    layer = gt.nn.attention(5, 8, 4, causal=True)
    shift = layer.domains["time"]
    q, k, v = (x @ op.dense().T for op in (shift.query, shift.key, layer.features["feature"]))
    assert_close(layer(x), functional.scaled_dot_product_attention(q, k, v, is_causal=True))


@pytest.mark.parametrize("format", ["cp", "tucker", "tt"])
@pytest.mark.parametrize(
    "options",
    [
        {"stride": (2, 1)},
        {"dilation": (1, 2), "padding": "same"},
        {"padding": (1, 2), "padding_mode": "reflect"},
        {"padding": "same", "padding_mode": "circular"},
        {"groups": 2, "stride": 2, "padding": 1},
    ],
)
def test_convolution_equals_torchs_on_pytorch_and_numpy(torch, format, options):
    ours = gt.nn.Conv2d(32, 48, (3, 4), format, rank=3, channels_first=True, **options)
    theirs, x = torch.nn.Conv2d(32, 48, (3, 4), **options), normal(2, 32, 7, 9)
    ours.load_state({"bias": theirs.bias})
    theirs.weight.data = ours.kernel()
    with warnings.catch_warnings(action="ignore"):  # that "same" pads a copy for an even kernel
        expected = theirs(ops.tensor(x))
    for model in (ours, gt.convert(ours, "numpy")):
        assert_close(gt.predict(model, x), expected)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_recurrent_layers_equal_torchs(torch, name):
    theirs, x = getattr(torch.nn, name)(4, 3, batch_first=True), normal(2, 5, 4)
    ours = getattr(gt.nn, name)(theirs.weight_ih_l0, theirs.weight_hh_l0)
    ours.load_state({"bias": torch.stack([theirs.bias_ih_l0, theirs.bias_hh_l0])})
    for model in (ours, gt.convert(ours, "numpy")):
        assert_close(gt.predict(model, x), theirs(ops.tensor(x))[0])


def test_multi_head_attention_equals_torchs(torch):
    ours, theirs = (
        gt.nn.MultiHeadAttention(8, 2, operator=tt),
        torch.nn.MultiheadAttention(8, 2, batch_first=True),
    )
    theirs.in_proj_weight.data = torch.cat(
        [part.operator.dense() for part in (ours.query, ours.key, ours.value)]
    )
    theirs.out_proj.weight.data = ours.output.operator.dense()
    x, source, real = (
        ops.tensor(normal(2, 3, 8)),
        ops.tensor(normal(2, 5, 8)),
        torch.arange(5) < torch.tensor([[2], [5]]),
    )
    assert_close(ours(x, source, real), theirs(x, source, source, key_padding_mask=~real)[0])
