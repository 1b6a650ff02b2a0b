"""Time each layer, forward and backward in PyTorch, beside its peers and the dense layer.

python benchmarks/layers.py [--only NAME ...] [--each] [--seed N]

Shapes are drawn at random. gtnly's layers run through `gtnly.torch.wrap`. Gradients are taken for
the weights and for the input. The speed-up is over the fastest peer in each case.
"""

import argparse
import math
import statistics
import warnings
from functools import partial

import numpy as np
import tensorly as tl
import tltorch
import torch
from tensorly.tenalg import multi_mode_dot
from torch import nn
from torch_geometric.nn import GCNConv, TAGConv

import gtnly as gt
import gtnly.torch
from timing import print_row, race


def step(layer, x, call=None):
    """Return a function that runs a module, or `call` on its weights, forward and backward."""
    layer = gtnly.torch.wrap(layer) if isinstance(layer, gt.Module) else layer
    call, weights = call or layer, [w for w in layer.parameters() if w.requires_grad]
    weights += [x.requires_grad_()] if x.is_floating_point() else []
    gradient = torch.randn_like(call(x))
    return lambda: torch.autograd.grad(call(x), weights, gradient)


def power(rng, low, high):
    return int(2 ** rng.integers(low, high + 1))


def modes(rng):
    count = int(rng.integers(2, 7))
    largest = {2: 48, 3: 16, 4: 8, 5: 5, 6: 4}[count]
    return (tuple(rng.integers(largest // 2, largest + 1, count).tolist()) for _ in range(2))


def linear(kind, factorization, rng):
    ins, outs = modes(rng)
    ranks = {gt.CP: (3, 7), gt.Tucker: (1, 2), gt.LowRank: (3, 7), gt.Blast: (3, 7)}.get(
        kind, (1, 4)
    )
    operator = kind(ins, outs, rank=power(rng, *ranks))
    x = torch.randn(power(rng, 0, 10), math.prod(ins))
    rivals = {
        "gtnly": step(gt.nn.Linear(operator), x),
        "dense": step(nn.Linear(*operator.shape[::-1]), x),
    }
    for way in ("factorized", "reconstructed") if factorization else ():
        peer = tltorch.FactorizedLinear(
            ins, outs, factorization=factorization, rank=operator.rank, implementation=way
        )
        rivals[f"tltorch {way}"] = step(peer, x)
    return f"{ins} → {outs}, rank {operator.rank}, batch {len(x)}", rivals


def convolution(format, rng):
    axes, ins, outs = int(rng.integers(1, 4)), power(rng, 5, 8), power(rng, 5, 8)
    side = int(power(rng, 8, 10) ** (1 / axes))
    x = torch.randn(power(rng, 0, 4), ins, *[side] * axes)
    ours = gt.nn.Conv(ins, outs, (3,) * axes, format, keep=0.1, padding=1, channels_first=True)
    dense = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[axes - 1](ins, outs, 3, padding=1)
    rivals = {"gtnly": step(ours, x), "dense": step(dense, x)}
    rank = ours.operator.rank
    for way in ("factorized", "reconstructed", *["mobilenet"] * (format == "cp")):
        peer = tltorch.FactorizedConv(
            ins,
            outs,
            3,
            order=axes,
            padding=1,
            bias=True,
            factorization=format,
            rank=rank,
            implementation=way,
        )
        peer.reset_parameters()
        rivals[f"tltorch {way}"] = step(peer, x)
    return f"{tuple(x.shape)} → {outs} channels, rank {rank}", rivals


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
    return f"{rows} × {columns}, rank {table.rank}, {len(x)} tokens", {
        k: step(m, x) for k, m in rivals.items()
    }


def recurrent(name, rng):
    """A TT-RNN as it is used on video: wide inputs, and a small hidden state."""
    x, hidden = (
        torch.randn(power(rng, 2, 5), power(rng, 3, 5), power(rng, 10, 14)),
        power(rng, 6, 8),
    )
    ours = getattr(gt.nn, name)(x.shape[-1], hidden, operator=partial(gt.TT, rank=4))
    dense = getattr(nn, name)(x.shape[-1], hidden, batch_first=True)
    return f"{tuple(x.shape)} → {hidden}", {
        "gtnly": step(ours, x),
        "dense": step(dense, x, lambda x: dense(x)[0]),
    }


def attention(rng):
    x = torch.randn(power(rng, 0, 4), power(rng, 4, 8), power(rng, 8, 10))
    ours = gt.nn.MultiHeadAttention(x.shape[-1], 8, operator=partial(gt.TT, rank=4))
    dense = nn.MultiheadAttention(x.shape[-1], 8, batch_first=True)
    call = lambda x: dense(x, x, x, need_weights=False)[0]  # noqa: E731
    return f"{tuple(x.shape)}", {"gtnly": step(ours, x), "dense": step(dense, x, call)}


def graph_data(rng):
    """Return an input (batch, time, nodes, features), a graph, its edges for PyG, and a width."""
    nodes, steps = int(10 * 500 ** rng.random()), int(rng.integers(4, 25))
    ins, outs = (int(2 * 32 ** rng.random()) for _ in range(2))
    batch = int(np.clip(power(rng, 15, 21) // (nodes * steps * max(ins, outs)), 1, 64))
    graph = gt.graphs.from_features(rng.random((nodes, 2)), k=6).tocoo()
    edges = torch.tensor(np.stack(graph.coords)).long(), torch.tensor(graph.data).float()
    return torch.randn(batch, steps, nodes, ins), graph, edges, outs


def gtn(rng):
    x, graph, edges, outs = graph_data(rng)
    shifts = [gt.graphs.time_decay(x.shape[1]), gt.graphs.gcn(graph)]
    time, site = (shift.dense() for shift in shifts)
    own, conv = nn.Linear(x.shape[-1], outs), GCNConv(x.shape[-1], outs, cached=True)
    return f"{tuple(x.shape)} → {outs}", {
        "gtnly": step(gt.nn.GTN(shifts, [gt.Dense(x.shape[-1], outs)]), x),
        "multi_mode_dot": step(
            own, x, lambda x: multi_mode_dot(x, [time, site, own.weight], [1, 2, 3]) + own.bias
        ),
        "einsum": step(
            own,
            x,
            lambda x: torch.einsum("btnf,st,mn,gf->bsmg", x, time, site, own.weight) + own.bias,
        ),
        "PyG": step(conv, x, lambda x: conv((time @ x.flatten(2)).view(x.shape), *edges)),
    }


def on_graph(name, rng):
    x, graph, edges, outs = graph_data(rng)
    ins, shift = x.shape[-1], gt.graphs.gcn(graph)
    if name == "gcn":
        ours, peer = gt.nn.gcn(shift, ins, outs), GCNConv(ins, outs, cached=True)
    else:  # a weight for the node itself, and one for each of two hops
        shifts = [gt.Identity(graph.shape[0]), shift, shift @ shift]
        ours = gt.nn.MultiGraph(shifts, [gt.Dense(ins, outs) for _ in shifts])
        peer = TAGConv(ins, outs, K=2, normalize=False)
    return f"{tuple(x.shape)} → {outs}", {
        "gtnly": step(ours, x),
        "PyG": step(peer, x, lambda x: peer(x, *edges)),
    }


def recurrent_gtn(rng):
    x = torch.randn(power(rng, 0, 5), power(rng, 4, 10), power(rng, 3, 7))
    peer = nn.RNN(x.shape[-1], x.shape[-1], bias=False, batch_first=True)
    ours = gt.nn.RecurrentGTN(x.shape[1], x.shape[-1], x.shape[-1], trainable=True)
    return f"{tuple(x.shape)}", {
        "gtnly": step(ours, x),
        "torch": step(peer, x, lambda x: peer(x)[0]),
    }


def circular(rng):
    x, taps = torch.randn(power(rng, 4, 10), 1, power(rng, 4, 10)), 2 * int(rng.integers(1, 6)) + 1
    peer = nn.Conv1d(1, 1, taps, padding="same", padding_mode="circular")
    return f"{tuple(x.shape)}, {taps} taps", {
        "gtnly": step(gt.nn.convolution(x.shape[-1], taps), x),
        "torch": step(peer, x),
    }


CASES = {
    "GTN": gtn,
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


def summary(ratios):
    return f"{statistics.geometric_mean(ratios):.1f}× (least {min(ratios):.1f}×)" if ratios else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--each", action="store_true", help="print every case's milliseconds")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=25)
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # tltorch's, on every layer
    tl.set_backend("pytorch")
    print_row(
        "Layer", "Peers", "Against the fastest peer", "Against PyTorch's dense layer", header=True
    )
    for name in args.only:
        rng, over_peers, over_dense = np.random.default_rng(args.seed), [], []
        for _ in range(args.cases):
            label, rivals = CASES[name](rng)
            times = race(rivals, rounds=5, seconds=0.03)
            if args.each:
                print(f"  {label}:", ", ".join(f"{k} {t * 1e3:.2f}" for k, t in times.items()))
            ours, dense = times.pop("gtnly"), times.pop("dense", None)
            over_peers += [min(times.values()) / ours] if times else []
            over_dense += [dense / ours] if dense else []
        peers = ", ".join(dict.fromkeys(peer.split()[0] for peer in times))
        print_row(name, peers, summary(over_peers), summary(over_dense))


if __name__ == "__main__":
    main()
