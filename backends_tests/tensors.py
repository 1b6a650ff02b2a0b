"""Tensors of known structure, and their errors by TensorLy's own rebuilding."""

import numpy as np
import tensorly as tl

import gtnly as gt
from gtnly import ops

FORMATS = ["tt", "tucker", "cp", "ring"]


def on_backend(values):
    values = np.asarray(values)
    return ops.tensor(values, values.dtype.name)


def wide(x):
    x = ops.to_numpy(x)
    return x.astype(np.promote_types(x.dtype, "float64"))


def arrays(result):
    head = [result[0]] if hasattr(result, "core") or hasattr(result, "weights") else []
    return [*head, *result.factors]


def rebuilt(result):
    """Rebuild a container in double precision, with TensorLy on NumPy."""
    parts = [wide(x) for x in arrays(result)]
    current = tl.get_backend()
    tl.set_backend("numpy")
    try:
        copy = type(result)((parts[0], parts[1:]) if len(parts) > len(result.factors) else parts)
        assert {k: v for k, v in vars(copy).items() if k in ("shape", "rank", "order")} == {
            k: v for k, v in vars(result).items() if k in ("shape", "rank", "order")
        }
        assert vars(copy).keys() == vars(result).keys()
        return copy.to_tensor()
    finally:
        tl.set_backend(current)


def distance(approximation, truth):
    scale = np.abs(truth).max()
    return np.linalg.norm((approximation - truth) / scale) / np.linalg.norm(truth / scale)


def error(result, truth):
    return distance(rebuilt(result).reshape(truth.shape), wide(truth))


def size(result):
    return sum(np.prod(x.shape) for x in arrays(result)[hasattr(result, "weights") :])


def planted(format, shape, rank, seed=0, noise=0.0, draw="standard_normal", dtype=float):
    """Return a tensor of exactly this format and rank, plus noise of this relative norm."""
    rng = np.random.default_rng(seed)

    def part(*shape):
        values = getattr(rng, draw)(shape)
        return values + 1j * rng.standard_normal(shape) if dtype is complex else values

    letters = "abcdefghijkl"[: len(shape)]
    bonds = letters.upper()
    if format == "cp":
        terms = {f"{x}z": part(n, rank) for x, n in zip(letters, shape, strict=True)}
    elif format == "tucker":
        terms = {x + x.upper(): part(n, rank) for x, n in zip(letters, shape, strict=True)}
        terms[bonds] = part(*[rank] * len(shape))
    else:
        ranks = [rank if format == "ring" else 1, *[rank] * (len(shape) - 1)]
        ends = zip(bonds, letters, bonds[1:] + bonds[0], strict=True)
        shapes = zip(ranks, shape, ranks[1:] + ranks[:1], strict=True)
        terms = {"".join(end): part(*s) for end, s in zip(ends, shapes, strict=True)}
    tensor = np.einsum(f"{','.join(terms)}->{letters}", *terms.values(), optimize=("greedy", 10**8))
    extra = rng.standard_normal(shape)
    return np.ascontiguousarray(
        tensor + noise * np.linalg.norm(tensor) / np.linalg.norm(extra) * extra
    )


def with_spectrum(rows, columns, values, seed=0):
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.standard_normal((n, len(values))))[0] for n in (rows, columns))
    return left * values @ right.T


def decompose(format, values, *args, **options):
    return getattr(gt.decompose, format)(on_backend(values), *args, **options)
