"""Time each layer in PyTorch, beside its peers and the dense layer.

python benchmarks/layers.py [--inference] [--only NAME ...] [--each] [--device cuda]

Shapes are drawn at random. gtnly's layers run through `gtnly.torch.wrap`. In training, gradients
are taken for the weights and for the input. The speed-up is over the fastest peer in each case.
"""

import argparse
import statistics
import warnings

import numpy as np
import tensorly as tl
import torch
from torch.utils.flop_counter import FlopCounterMode

import gtnly as gt
import gtnly.torch
from layer_cases import CASES
from timing import print_row, race, speed_ups


def step(rival, x, inference):
    """Return a function that runs a rival forward, and unless for inference, backward."""
    module, call = rival if isinstance(rival, tuple) else (rival, None)
    module = gtnly.torch.wrap(module) if isinstance(module, gt.Module) else module
    call, weights = call or module, [w for w in module.parameters() if w.requires_grad]
    if inference:
        module.eval()
        return torch.no_grad()(lambda: call(x))
    weights += [x.requires_grad_()] if x.is_floating_point() else []
    gradient = torch.randn_like(call(x))
    return lambda: torch.autograd.grad(call(x), weights, gradient)


def operations(layer, x):
    """Return the operations in a step's products: those forward, and twice as many backward."""
    forward = step(layer, x.detach(), inference=True)
    with FlopCounterMode(display=False) as counter:
        forward()
    return 3 * counter.get_total_flops()


def product_rate(wait):
    """Return the operations a second in a large product, by torch's kernel or by gtnly's."""
    a = torch.randn(2048, 2048)
    times = race({"torch": lambda: a @ a, "gtnly": lambda: gt.ops.matmul(a, a)}, wait=wait)
    return 2 * len(a) ** 3 / min(times.values())


def compare(name, args, wait, rate):
    """Return a row of the table."""
    rng, over_peers, over_dense, shares = np.random.default_rng(args.seed), [], [], []
    for _ in range(args.cases):
        label, x, rivals = CASES[name](rng)
        steps = {key: step(rival, x, args.inference) for key, rival in rivals.items()}
        times = race(steps, rounds=5, seconds=0.02, wait=wait)
        if args.each:
            each = ", ".join(f"{key} {time * 1e3:.2f}" for key, time in times.items())
            print(f"  {tuple(x.shape)}, {label}: {each}")
        ours, dense = times.pop("gtnly"), times.pop("dense", None)
        over_peers += [min(times.values()) / ours] if times else []
        over_dense += [dense / ours] if dense else []
        shares += [operations(rivals["gtnly"], x) / ours / rate] if dense and rate else []
    peers = ", ".join(dict.fromkeys(peer.split()[0] for peer in times))
    share = f"{statistics.median(shares):.0%} (most {max(shares):.0%})" if shares else ""
    return name, peers, speed_ups(over_peers), speed_ups(over_dense), *[share] * bool(rate)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--inference", action="store_true", help="forward only, with no gradients")
    parser.add_argument("--each", action="store_true", help="print every case's milliseconds")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--cases", type=int, default=25)
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # tltorch's, on every layer
    tl.set_backend("pytorch")
    if args.device != "cpu":
        torch.set_default_device(args.device)
    wait = torch.get_device_module(args.device).synchronize
    rate = None if args.inference else product_rate(wait)
    titles = "Layer", "Peers", "Against the fastest peer", "Against the dense layer"
    print_row(*titles, *([f"Share of {rate / 1e9:,.0f} GFLOP/s"] if rate else []), header=True)
    for name in args.only:
        print_row(*compare(name, args, wait, rate))


if __name__ == "__main__":
    main()
