"""Show that a training step on a sparse graph takes time and memory in proportion to its size.

python benchmarks/sparse_memory.py

Each row is a new process. The memory is the rise in its peak, from just before the graph is made
until a GTN layer has taken training steps on it. It needs Linux or macOS.
"""

import argparse
import json
import resource
import subprocess
import sys

import numpy as np
import tensorly as tl

import gtnly as gt
from timing import elapsed, print_row

DEGREE, FEATURES = 10, 16


def peak_megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def measure(nodes):
    rng = np.random.default_rng(0)
    shift = gt.graphs.gcn(rng.integers(nodes, size=(nodes * DEGREE // 2, 2)), nodes=nodes)
    # The shift is in the second layer, so that gradients flow through it.
    model = gt.nn.Sequential(
        gt.nn.Linear(gt.Dense(FEATURES, FEATURES)),
        gt.nn.GTN([shift], [gt.Dense(FEATURES, FEATURES)], activation="relu"),
    )
    x = rng.standard_normal((1, nodes, FEATURES), "float32")
    return elapsed(lambda: gt.fit(model, (x, x), epochs=10)) / 10


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backends", nargs="+", default=["numpy", "pytorch", "tensorflow"])
    parser.add_argument("--nodes", nargs="+", type=int, default=[200_000, 2_000_000])
    parser.add_argument("--one", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        tl.set_backend(args.backends[0])
        measure(1000)  # load the framework's kernels
        before = peak_megabytes()
        print(json.dumps([measure(args.nodes[0]), peak_megabytes() - before]))
        return
    print_row("Backend", "Nodes", "Seconds a step", "Peak memory, MB", header=True)
    for backend in args.backends:
        for nodes in args.nodes:
            command = [
                sys.executable,
                __file__,
                "--one",
                "--backends",
                backend,
                "--nodes",
                str(nodes),
            ]
            output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
            seconds, megabytes = json.loads(output.splitlines()[-1])
            print_row(backend, f"{nodes:,}", f"{seconds:.2f}", f"{megabytes:,.0f}")


if __name__ == "__main__":
    main()
