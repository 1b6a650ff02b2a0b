"""Algebra on factors, which are small: they are NumPy arrays in double precision."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, reduce
from typing import TypeAlias, TypeVar

import numpy as np

from gtnly import linalg, ops
from gtnly.backend import Array

Matrix: TypeAlias = np.ndarray
T = TypeVar("T")


def wide(x: Array) -> np.ndarray:
    """Return an array of any backend on the host, in double precision."""
    x = x if isinstance(x, np.ndarray) else ops.to_numpy(x)
    return x.astype("complex128" if x.dtype.kind == "c" else "float64", copy=False)


# On the host these two skip the search for a backend, which costs more than a tiny product does.


def reshape(x: Array, shape: Sequence[int]) -> Array:
    return x.reshape(shape) if type(x) is np.ndarray else ops.reshape(x, shape)


def matmul(a: Array, b: Array, transpose_b: bool = False) -> Array:
    if type(a) is np.ndarray:
        return a @ (b.swapaxes(-1, -2) if transpose_b else b)
    return ops.matmul(a, b, transpose_b=transpose_b)


def adjoint(matrix: Matrix) -> Matrix:
    return matrix.conj().swapaxes(-1, -2)


def orthonormal(matrix: Matrix) -> Matrix:
    """Return orthonormal columns, of which the first `k` span the matrix's first `k`."""
    return np.linalg.qr(matrix)[0]


def khatri_rao(factors: Sequence[Matrix]) -> Matrix:
    """Return the Kronecker products of matching columns."""
    return reduce(lambda a, b: (a[:, None] * b).reshape(-1, b.shape[1]), factors)


def chain(cores: Sequence[np.ndarray]) -> np.ndarray:
    """Merge cores (rank, mode, rank) into one."""

    def join(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a.reshape(-1, len(b)) @ b.reshape(len(b), -1)).reshape(len(a), -1, b.shape[2])

    return reduce(join, cores)


def around(shape: Sequence[int], mode: int) -> tuple[int, int, int]:
    """Return a shape with the modes before one merged, and those after it."""
    return math.prod(shape[:mode]), shape[mode], math.prod(shape[mode + 1 :])


def unfold(x: Array, mode: int) -> Array:
    """Return the matrix whose rows follow one mode."""
    before, size, after = around(x.shape, mode)
    if before == 1:
        return reshape(x, (size, after))
    return reshape(ops.transpose(reshape(x, (before, size, after)), (1, 0, 2)), (size, -1))


def times(x: Array, mode: int, matrix: Array) -> Array:
    """Multiply each vector along a mode by an (out, in) matrix on the same backend."""
    before, size, after = around(x.shape, mode)
    if after == 1:
        y = matmul(reshape(x, (before, size)), matrix, transpose_b=True)
    else:
        y = matmul(matrix, reshape(x, (before, size, after)))
    return reshape(y, (*x.shape[:mode], matrix.shape[0], *x.shape[mode + 1 :]))


def cross(x: Array, y: Array, mode: int) -> Array:
    """Contract `x` with the conjugate of `y` over all modes but one."""
    before, size, after = around(x.shape, mode)
    if before > 1 and after >= max(256, 2 * y.shape[mode]):  # long rows need no unfolding
        left, right = reshape(x, (before, size, after)), reshape(y, (before, -1, after))
        return ops.sum(matmul(left, linalg.conjugate(right), transpose_b=True), 0)
    left = unfold(x, mode)
    right = left if y is x else unfold(y, mode)
    return matmul(left, linalg.conjugate(right), transpose_b=True)


def gram(x: Array) -> Array:
    """Contract a tensor (before, mode, after) with its conjugate over the outer axes."""
    before, size, after = x.shape
    if type(x) is not np.ndarray or x.dtype.kind == "c" or not 1 < size <= 32 or after < 64:
        return cross(x, x, 1)
    # BLAS's symmetric product is slow on few rows, and its general one fast on short pieces.
    # NumPy takes the general one only if the operands differ, so the first row is left out of one.
    width = after // -(-after // 512)
    pieces = x[..., : after - after % width].reshape(before, size, -1, width).swapaxes(1, 2)
    result = np.empty((size, size), x.dtype)
    result[1:] = (pieces[:, :, 1:] @ pieces.swapaxes(2, 3)).sum(axis=(0, 1), dtype="float64")
    result[0, 1:] = result[1:, 0]
    result[0, 0] = np.vecdot(pieces[:, :, 0], pieces[:, :, 0]).sum(dtype="float64")
    rest = x[..., after - after % width :]
    return result + cross(rest, rest, 1) if rest.size else result


@lru_cache(maxsize=256)
def middle(shape: tuple[int, ...]) -> int:
    """Return where to cut two or more modes so that both sides are about equally large."""
    cuts = range(1, len(shape))
    return min(cuts, key=lambda cut: math.prod(shape[:cut]) + 2 * math.prod(shape[cut:]))


def each_mode(
    partial: T, shape: Sequence[int], modes: range, contract: Callable[[T, range, range], T]
) -> Iterator[tuple[int, T]]:
    """Yield for each mode the tensor contracted with the factors of all the others.

    ``contract(partial, kept, dropped)`` removes half of the modes that are left. The modes of
    each half share that work, so a sweep reads the whole tensor twice, whatever its order. The
    caller may replace a mode's factor before it asks for the next.
    """
    if len(modes) == 1:
        yield modes[0], partial
        return
    cut = middle(tuple(shape[modes.start : modes.stop]))
    for kept, dropped in ((modes[:cut], modes[cut:]), (modes[cut:], modes[:cut])):
        yield from each_mode(contract(partial, kept, dropped), shape, kept, contract)


def least_squares(products: Matrix, gram: Matrix, ridge: float = 0.0) -> Matrix:
    """Solve ``factor @ gram = products``, with a ridge in proportion to the Gram's diagonal."""
    system, size = gram.swapaxes(-1, -2).copy(), gram.shape[-1]
    diagonal = system.reshape(-1, size * size)[:, :: size + 1]
    diagonal *= 1 + ridge + 1e-15 * size
    diagonal += diagonal == 0
    return np.linalg.solve(system, products.swapaxes(-1, -2)).swapaxes(-1, -2)
