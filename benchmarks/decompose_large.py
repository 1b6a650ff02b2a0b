"""Time and peak memory for sparse and memory-mapped tensors, each in a process of its own.

python benchmarks/decompose_large.py
"""

import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import scipy.sparse

import gtnly as gt
from timing import print_row

RANK = 20


def sparse(entries):
    """Contacts among 29,010 nodes in 12 periods, where a few nodes have most of them."""
    rng, shape = np.random.default_rng(0), (12, 29_010, 29_010)
    places = [rng.integers(12, size=entries)]
    places += [(n * rng.random(entries) ** 3).astype(int) for n in shape[1:]]
    return scipy.sparse.coo_array((np.ones(entries), tuple(places)), shape)


def write_mapped(file, size):
    rng = np.random.default_rng(0)
    array = np.lib.format.open_memmap(file, "w+", "int16", (size, 1000, 1000))
    a, b, c = (rng.standard_normal((n, RANK), "float32") for n in array.shape)
    for n, weights in enumerate(a):
        array[n] = 100 * (b * weights) @ c.T


def measure(format, source):
    mapped = source.endswith(".npy")
    tensor = np.load(source, mmap_mode="r") if mapped else sparse(int(source))
    tracemalloc.start()
    start = time.perf_counter()
    result = getattr(gt.decompose, format)(tensor, RANK)
    seconds, allocated = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    # The process's peak would count the file's pages, which the system drops at will.
    peak = "" if mapped else f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:,.0f}"
    kind = f"mapped, {tensor.nbytes / 1e6:,.0f} MB" if mapped else f"{tensor.nnz:,} entries"
    name = f"{' × '.join(map(str, tensor.shape))}, {kind}"
    error = gt.decompose.error(tensor, result)
    print_row(name, format, f"{seconds:.1f}", f"{allocated / 1e6:,.0f}", peak, f"{error:.4f}")


def main():
    print_row("Tensor", "Format", "Seconds", "Allocated, MB", "Process, MB", "Error", header=True)
    for entries in (10**6, 10**7):
        for format in ("cp", "tucker"):
            subprocess.run([sys.executable, __file__, format, str(entries)], check=True)
    with tempfile.TemporaryDirectory() as folder:
        for size in (200, 2000):
            write_mapped(file := Path(folder) / "tensor.npy", size)
            for format in ("tt", "tucker", "cp"):
                subprocess.run([sys.executable, __file__, format, file], check=True)


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
