"""Time the TT and GTN layers, forward and backward on PyTorch, beside their fastest peers.

python benchmarks/layers.py [--seed N]

Shapes are drawn at random. Gradients are taken for the weights and for the input.
"""

import argparse
import math
import statistics
import warnings

import numpy as np
import tensorly as tl
import tltorch
import torch
from tensorly.tenalg import multi_mode_dot
from torch_geometric.nn import GCNConv

import gtnly as gt
from timing import print_row, race


def training_step(function, x, weights):
    weights = [w.requires_grad_() for w in (x, *weights)]
    gradient = torch.randn_like(function(x))
    return lambda: torch.autograd.grad(function(x), weights, gradient)


def tt_case(rng):
    cores = int(rng.integers(2, 7))
    largest = {2: 48, 3: 16, 4: 8, 5: 5, 6: 4}[cores]
    ins, outs = (tuple(rng.integers(largest // 2, largest + 1, cores).tolist()) for _ in range(2))
    rank, batch = int(2 ** rng.integers(1, 5)), int(2 ** rng.integers(0, 11))
    layer, x = gt.nn.Linear(gt.TT(ins, outs, rank)), torch.randn(batch, math.prod(ins))
    peers = {
        name: tltorch.FactorizedLinear(
            ins, outs, factorization="blocktt", rank=layer.operator.rank, implementation=name
        )
        for name in ("factorized", "reconstructed")
    }
    rivals = {name: training_step(peer, x, peer.parameters()) for name, peer in peers.items()}
    dense = torch.nn.Linear(math.prod(ins), math.prod(outs))
    rivals["dense"] = training_step(dense, x, dense.parameters())
    rivals["gtnly"] = training_step(layer, x, layer.parameters().values())
    return f"{ins} → {outs}, rank {rank}, batch {batch}", rivals


def gtn_case(rng):
    nodes, steps = int(10 * 500 ** rng.random()), int(rng.integers(4, 25))
    ins, outs = (int(2 * 32 ** rng.random()) for _ in range(2))
    batch = int(np.clip(2 ** rng.integers(15, 22) // (nodes * steps * max(ins, outs)), 1, 64))
    graph = gt.graphs.from_features(rng.random((nodes, 2)), k=6)
    layer = gt.nn.GTN([gt.graphs.time_decay(steps), gt.graphs.gcn(graph)], [gt.Dense(ins, outs)])
    time, site, weight = (operator.dense() for operator in layer.operators.values())
    x, bias = torch.randn(batch, steps, nodes, ins), layer.bias
    conv, coo = GCNConv(ins, outs, cached=True), graph.tocoo()
    edges = torch.tensor(np.stack(coo.coords)).long(), torch.tensor(coo.data).float()
    peers = {
        "multi_mode_dot": lambda x: multi_mode_dot(x, [time, site, weight], [1, 2, 3]) + bias,
        "einsum": lambda x: torch.einsum("btnf,st,mn,gf->bsmg", x, time, site, weight) + bias,
        "gtnly": layer,
    }
    rivals = {name: training_step(peer, x, [weight, bias]) for name, peer in peers.items()}
    rivals["PyG"] = training_step(
        lambda x: conv((time @ x.flatten(2)).view(x.shape), *edges), x, conv.parameters()
    )
    return f"{tuple(x.shape)} → {outs} features", rivals


def report(title, cases):
    print(f"\n{title}: milliseconds\n")
    ratios = []
    for i, (label, rivals) in enumerate(cases):
        times = race(rivals)
        ours = times.pop("gtnly")
        ratios.append(min(t for name, t in times.items() if name != "dense") / ours)
        if not i:
            print_row("Case", *times, "gtnly", "Speed-up", header=True)
        print_row(label, *(f"{t * 1e3:.2f}" for t in (*times.values(), ours)), f"{ratios[-1]:.1f}×")
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}×, least {min(ratios):.1f}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=12)
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # tltorch's, on every layer
    tl.set_backend("pytorch")
    for title, case in [("TT layer", tt_case), ("GTN layer", gtn_case)]:
        rng = np.random.default_rng(args.seed)
        report(title, (case(rng) for _ in range(args.cases)))


if __name__ == "__main__":
    main()
