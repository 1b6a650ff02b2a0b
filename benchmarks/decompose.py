"""Time gt.decompose against TensorLy and tntorch, at equal ranks, and compare the errors.

python benchmarks/decompose.py [tt] [tucker] [cp] [--tiny] [--backend NAME] [--device cuda]
"""

import argparse
import statistics
import tracemalloc
import warnings

import numpy as np
import tensorly as tl
import tntorch
import torch
from sklearn.datasets import load_sample_images
from tensorly import decomposition

import gtnly as gt
from timing import elapsed, print_row, speed_ups

PEERS = ["TensorLy", "randomized", "tntorch", "tntorch, eig"]
REBUILD = {"tt": tl.tt_to_tensor, "tucker": tl.tucker_to_tensor, "cp": tl.cp_to_tensor}


def with_noise(tensor, rng, level):
    return tensor / tensor.std() + level * rng.standard_normal(tensor.shape)


def planted(shape, terms, decay, rng):
    """A sum of random outer products, whose weights fall as a power."""
    factors = [rng.standard_normal((size, terms)) / size**0.5 for size in shape]
    cut = len(shape) // 2
    left, right = (tl.tenalg.khatri_rao(part) for part in (factors[:cut], factors[cut:]))
    return ((left * np.arange(1, terms + 1) ** -decay) @ right.T).reshape(shape)


def random_shape(order, entries, rng):
    sizes = np.exp(rng.uniform(-0.3, 0.3, order))
    shape = np.rint(sizes * (entries / sizes.prod()) ** (1 / order)).astype(int)
    while shape.prod() > 2**24:
        shape[shape.argmax()] -= 1
    while entries >= 10**6 > shape.prod():
        shape[shape.argmin()] += 1
    return tuple(shape.tolist())


def large_tensors(rng):
    """Yield a name, a tensor and a rank. Shapes and ranks are drawn at random."""
    pines = np.asarray(tl.datasets.load_indian_pines().tensor, "float64")
    yield "Indian Pines", pines, int(rng.integers(8, 30))
    photos = np.stack(load_sample_images().images)[:, :420].astype("float32")
    yield "Two photographs", photos.reshape(2, 20, 21, 20, 32, 3), int(rng.integers(8, 20))
    kinds = ["low rank", "slow decay", "smooth"]
    for n, (order, millions) in enumerate(
        [(3, 1), (3, 8), (4, 2), (4, 16), (5, 4), (6, 1), (8, 3), (10, 1)]
    ):
        shape, rank = random_shape(order, millions * 1e6, rng), int(rng.integers(4, 20))
        kind = kinds[n % 3]
        if kind == "low rank":
            tensor = with_noise(planted(shape, rank, 0.0, rng), rng, 0.05)
        elif kind == "slow decay":
            tensor = planted(shape, 400, 0.75, rng)
        else:
            axes = np.meshgrid(
                *(np.linspace(0, 3, size) for size in shape), sparse=True, indexing="ij"
            )
            tensor = with_noise(np.cos(3 * np.sqrt(sum(x**2 for x in axes))), rng, 0.01)
        yield kind.capitalize(), tensor.astype(rng.choice(["float32", "float64"])), rank


def tiny_tensors(rng):
    for order, entries in [(3, 30), (3, 500), (4, 300), (3, 4000), (5, 2000), (4, 20000)]:
        shape, rank = random_shape(order, entries, rng), int(rng.integers(2, 5))
        yield "Tiny", with_noise(planted(shape, 2 * rank, 1.0, rng), rng, 0.05), rank


def peers(format, tensor, rank):
    """Return each peer's function, which gives something that rebuilds the tensor."""
    function = {
        "tt": decomposition.tensor_train,
        "tucker": decomposition.tucker,
        "cp": decomposition.parafac,
    }[format]
    seeded = {} if format == "tt" else {"random_state": 0}
    in_torch = torch.as_tensor(np.ascontiguousarray(tensor))
    theirs = in_torch if tl.get_backend() == "pytorch" else tensor
    ranks = {f"ranks_{format}": list(rank[1:-1]) if format == "tt" else rank}

    def by_tensorly(**options):
        result = function(theirs, rank, **seeded, **options)
        return lambda: tl.to_numpy(REBUILD[format](result))

    def by_tntorch(**options):
        torch.set_default_dtype(in_torch.dtype)
        return tntorch.Tensor(in_torch, **ranks, **options).numpy

    return {
        "TensorLy": by_tensorly,
        "randomized": lambda: by_tensorly(svd="randomized_svd"),
        "tntorch": by_tntorch,
        **({} if format == "cp" else {"tntorch, eig": lambda: by_tntorch(algorithm="eig")}),
    }


def timed(function):
    """Return a call's result and its median time, from as many calls as fit in half a second."""
    results, times = [], []
    wait = torch.get_device_module(torch.get_default_device()).synchronize
    while sum(times) < 0.5:
        times.append(elapsed(lambda: results.append(function()), wait=wait))
        del results[:-1]
    return results[0], statistics.median(times)


def compare(format, name, tensor, rank, backend):
    if format == "tucker":
        rank = [min(rank, max(2, size // 2)) for size in tensor.shape]
    with gt.backend.using(backend):
        ours = tensor if backend == "numpy" else gt.ops.tensor(tensor, tensor.dtype.name)
    decompose = getattr(gt.decompose, format)
    tracemalloc.start()
    result = decompose(ours, rank)
    memory = tracemalloc.get_traced_memory()[1] / tensor.nbytes
    tracemalloc.stop()
    seconds, error = timed(lambda: decompose(ours, rank))[1], gt.decompose.error(tensor, result)

    speedups, errors = {}, {}
    capped = result.rank if format == "cp" else list(result.rank)
    for peer, function in peers(format, tensor, capped).items():
        try:
            rebuild, theirs = timed(function)
        except (ValueError, RuntimeError, MemoryError):
            continue
        speedups[peer] = theirs / seconds
        errors[peer] = np.linalg.norm((tensor - rebuild()).astype("float64")) / np.linalg.norm(
            tensor.astype("float64")
        )
    row = {
        **speedups,
        "fastest": min(speedups.values()),
        "error": error / errors.get("TensorLy", min(errors.values())),
        "memory": memory,
    }
    print_row(
        f"{name} {'×'.join(map(str, tensor.shape))}, {tensor.dtype}, rank {np.max(rank)}",
        f"{seconds * 1e3:.3g}",
        f"{error:.4f}",
        *(f"{speedups[p]:.1f}× ({error / errors[p]:.3f})" if p in speedups else "" for p in PEERS),
        f"{memory:.2f}",
    )
    return row


def summary(rows):
    """Return the cells of the last table."""
    ratios = {key: [row[key] for row in rows if key in row] for key in (*PEERS[:2], "fastest")}
    faster = [min(x) for row in rows if (x := [row[peer] for peer in PEERS[2:] if peer in row])]
    columns = ratios["TensorLy"], ratios["randomized"], faster, ratios["fastest"]
    error, memory = (max(row[key] for row in rows) for key in ("error", "memory"))
    return *map(speed_ups, columns), f"{error:.3f}", f"{memory:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=list(REBUILD))
    parser.add_argument("--tiny", action="store_true", help="30 to 20,000 entries")
    parser.add_argument("--backend", default="numpy", help="of gtnly's input")
    parser.add_argument("--device", help="for every rival; it needs --backend pytorch")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2], help="ten tensors each")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    tensors = tiny_tensors if arguments.tiny else large_tensors
    cases = [case for seed in arguments.seeds for case in tensors(np.random.default_rng(seed))]
    if arguments.device:
        tl.set_backend("pytorch")
        torch.set_default_device(arguments.device)

    summaries = {}
    for format in arguments.formats:
        print(f"{format}: speed-up over each peer (our error over theirs)\n")
        print_row("Tensor", "ms", "Error", *PEERS, "Memory / input", header=True)
        summaries[format] = summary([compare(format, *case, arguments.backend) for case in cases])
        print()
    rivals = "TensorLy", "TensorLy, randomized", "tntorch, the faster", "The fastest peer"
    bounds = "Error over TensorLy's, at most", "Extra memory over the input, at most"
    print_row("Format", *rivals, *bounds, header=True)
    for format, cells in summaries.items():
        print_row(format, *cells)


if __name__ == "__main__":
    main()
