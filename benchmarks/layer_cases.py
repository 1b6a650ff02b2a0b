"""Draw a random shape for each kind of layer, and build that layer and its rivals.

A case is a label, an input, and for each rival a module, or a module and a function that uses its
weights.
"""

import math
from functools import partial

import numpy as np
import tltorch
import torch
from tensorly.tenalg import multi_mode_dot
from torch import nn
from torch_geometric.nn import GCNConv, TAGConv

import gtnly as gt

#: The largest mode for each number of cores, so that a side has at most about 4,000 entries.
LARGEST_MODE = {2: 48, 3: 16, 4: 8, 5: 5, 6: 4, 7: 3, 8: 3, 9: 3, 10: 2}


def power(rng, low, high):
    return int(2 ** rng.integers(low, high + 1))


def modes(rng, most):
    count = int(rng.integers(2, most + 1))
    high = LARGEST_MODE[count]
    return (tuple(rng.integers(max(high // 2, 2), high + 1, count).tolist()) for _ in range(2))


def linear(kind, factorization, rng):
    ins, outs = modes(rng, 10 if kind is gt.TT else 6)
    while max(math.prod(ins), math.prod(outs)) > 4096:
        ins, outs = modes(rng, 10)
    ranks = {gt.CP: (3, 7), gt.Tucker: (1, 2), gt.LowRank: (3, 7), gt.Blast: (3, 7)}
    operator = kind(ins, outs, rank=power(rng, *ranks.get(kind, (1, 4))))
    x = torch.randn(power(rng, 0, 12 if on_gpu() else 10), math.prod(ins))
    rivals = {"gtnly": gt.nn.Linear(operator), "dense": nn.Linear(*operator.shape[::-1])}
    # Past eight cores, tltorch's factorized mode runs out of letters for einsum.
    for way in ["reconstructed", *["factorized"] * (len(ins) <= 8)] if factorization else ():
        rivals[f"tltorch {way}"] = tltorch.FactorizedLinear(
            ins, outs, factorization=factorization, rank=operator.rank, implementation=way
        )
    return f"{ins} → {outs}, rank {operator.rank}", x, rivals


def on_gpu():
    return torch.get_default_device().type != "cpu"


def convolution(format, rng):
    axes, ins, outs = int(rng.integers(1, 4)), power(rng, 5, 8), power(rng, 5, 8)
    side = int(power(rng, 8, 10) ** (1 / axes))
    x = torch.randn(power(rng, 0, 4), ins, *[side] * axes)
    ours = gt.nn.Conv(ins, outs, (3,) * axes, format, keep=0.1, padding=1, channels_first=True)
    dense = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[axes - 1](ins, outs, 3, padding=1)
    rivals, rank = {"gtnly": ours, "dense": dense}, ours.operator.rank
    for way in ("factorized", "reconstructed", *["mobilenet"] * (format == "cp")):
        options = {"factorization": format, "rank": rank, "implementation": way}
        peer = tltorch.FactorizedConv(ins, outs, 3, order=axes, padding=1, bias=True, **options)
        peer.reset_parameters()
        rivals[f"tltorch {way}"] = peer
    return f"{outs} channels, rank {rank}", x, rivals


def embedding(rng):
    rows, columns = (tuple(rng.integers(*span, 3).tolist()) for span in [(16, 41), (4, 11)])
    table, sizes = gt.TT(columns, rows, power(rng, 2, 5)), (math.prod(rows), math.prod(columns))
    x = torch.tensor(rng.integers(sizes[0], size=power(rng, 5, 13)))
    peer = tltorch.FactorizedEmbedding(
        *sizes,
        auto_tensorize=False,
        tensorized_num_embeddings=rows,
        tensorized_embedding_dim=columns,
        rank=table.rank,
    )
    rivals = {"gtnly": gt.nn.Embedding(table), "dense": nn.Embedding(*sizes), "tltorch": peer}
    return f"{rows} × {columns}, rank {table.rank}", x, rivals


def recurrent(name, rng):
    """A TT-RNN as it is used on video: wide inputs, and a small hidden state."""
    x = torch.randn(power(rng, 2, 5), power(rng, 3, 5), power(rng, 10, 14))
    hidden = power(rng, 6, 8)
    ours = getattr(gt.nn, name)(x.shape[-1], hidden, operator=partial(gt.TT, rank=4))
    dense = getattr(nn, name)(x.shape[-1], hidden, batch_first=True)
    return f"{hidden} hidden", x, {"gtnly": ours, "dense": (dense, lambda x: dense(x)[0])}


def attention(rng):
    x = torch.randn(power(rng, 0, 4), power(rng, 4, 8), power(rng, 8, 10))
    ours = gt.nn.MultiHeadAttention(x.shape[-1], 8, operator=partial(gt.TT, rank=4))
    dense = nn.MultiheadAttention(x.shape[-1], 8, batch_first=True)
    rivals = {"gtnly": ours, "dense": (dense, lambda x: dense(x, x, x, need_weights=False)[0])}
    return "8 heads", x, rivals


def readings(rng):
    """Return an input (batch, time, nodes, features), and a width for the output."""
    nodes, steps = int(10 * 500 ** rng.random()), int(rng.integers(4, 25))
    ins, outs = (int(2 * 32 ** rng.random()) for _ in range(2))
    entries, most = (power(rng, 15, 28), 4096) if on_gpu() else (power(rng, 15, 21), 64)
    batch = int(np.clip(entries // (nodes * steps * max(ins, outs)), 1, most))
    return torch.randn(batch, steps, nodes, ins), outs


def neighbours(nodes, rng):
    """Return a sparse graph, and its edges for PyG."""
    graph = gt.graphs.from_features(rng.random((nodes, 2)), k=6).tocoo()
    return graph, (torch.tensor(np.stack(graph.coords)).long(), torch.tensor(graph.data).float())


def gtn(sparse, rng):
    x, outs = readings(rng)
    _, steps, nodes, ins = x.shape
    graph, edges = neighbours(nodes, rng) if sparse else (rng.random((nodes, nodes)), None)
    shifts = [gt.graphs.time_decay(steps), gt.graphs.gcn(graph)]
    time, site = (shift.dense() for shift in shifts)
    own, conv = nn.Linear(ins, outs), GCNConv(ins, outs, cached=True)
    formula = "btnf,st,mn,gf->bsmg"
    rivals = {
        "gtnly": gt.nn.GTN(shifts, [gt.Dense(ins, outs)]),
        "multi_mode_dot": (
            own,
            lambda x: multi_mode_dot(x, [time, site, own.weight], [1, 2, 3]) + own.bias,
        ),
        "einsum": (own, lambda x: torch.einsum(formula, x, time, site, own.weight) + own.bias),
    }
    if sparse:  # on a full graph, a message for each edge would not fit in memory
        rivals["PyG"] = conv, lambda x: conv((time @ x.flatten(2)).view(x.shape), *edges)
    return f"{outs} features", x, rivals


def on_graph(name, rng):
    x, outs = readings(rng)
    graph, edges = neighbours(x.shape[2], rng)
    ins, shift = x.shape[-1], gt.graphs.gcn(graph)
    if name == "gcn":
        ours, peer = gt.nn.gcn(shift, ins, outs), GCNConv(ins, outs, cached=True)
    else:  # a weight for the node itself, and one for each of two hops
        shifts = [gt.Identity(graph.shape[0]), shift, shift @ shift]
        ours = gt.nn.MultiGraph(shifts, [gt.Dense(ins, outs) for _ in shifts])
        peer = TAGConv(ins, outs, K=2, normalize=False)
    return f"{outs} features", x, {"gtnly": ours, "PyG": (peer, lambda x: peer(x, *edges))}


def recurrent_gtn(rng):
    x = torch.randn(power(rng, 0, 5), power(rng, 4, 10), power(rng, 3, 7))
    peer = nn.RNN(x.shape[-1], x.shape[-1], bias=False, batch_first=True)
    ours = gt.nn.RecurrentGTN(x.shape[1], x.shape[-1], x.shape[-1], trainable=True)
    return "the same shape", x, {"gtnly": ours, "nn.RNN": (peer, lambda x: peer(x)[0])}


def circular(rng):
    x, taps = torch.randn(power(rng, 4, 10), 1, power(rng, 4, 10)), 2 * int(rng.integers(1, 6)) + 1
    peer = nn.Conv1d(1, 1, taps, padding="same", padding_mode="circular")
    return f"{taps} taps", x, {"gtnly": gt.nn.convolution(x.shape[-1], taps), "nn.Conv1d": peer}


CASES = {
    "GTN-sparse": partial(gtn, True),
    "GTN-dense": partial(gtn, False),
    "GCN": partial(on_graph, "gcn"),
    "MultiGraph": partial(on_graph, "hops"),
    "RecurrentGTN": recurrent_gtn,
    "Circulant": circular,
    "TT": partial(linear, gt.TT, "blocktt"),
    "CP": partial(linear, gt.CP, "cp"),
    "Tucker": partial(linear, gt.Tucker, "tucker"),
    **{
        kind.__name__: partial(linear, kind, None)
        for kind in (gt.Ring, gt.LowRank, gt.Kronecker, gt.Blast)
    },
    **{f"Conv-{format}": partial(convolution, format) for format in ("cp", "tucker", "tt")},
    "Embedding-tt": embedding,
    **{f"{name}-tt": partial(recurrent, name) for name in ("RNN", "GRU", "LSTM")},
    "Attention-tt": attention,
}
