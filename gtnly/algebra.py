"""The tensor algebra of the paper's section 3.1, differentiable and on any backend.

Modes count from 0, and may be negative. Flattening is row-major. The results equal those of
TensorLy's functions for the same jobs, which cannot serve here: they follow the global backend
rather than the array's, and most need the batch size.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from gtnly import checks, ops
from gtnly.backend import Array, of
from gtnly.contract import Network, along, machine_for, plan_product, run
from gtnly.contract.search import TYPICAL_ROWS
from gtnly.operators.base import MAX_DENSE_ENTRIES

__all__ = ["contraction", "convolution_tensor", "kronecker", "matricize", "mode_product"]
__all__ += ["tensorize", "tucker_product", "vectorize"]


def vectorize(tensor: Array) -> Array:
    """Flatten a tensor into a vector (3.1.2).

    >>> gt.algebra.vectorize(gt.ops.tensor(np.ones((2, 3)))).shape
    (6,)
    """
    return ops.reshape(tensor, (-1,))


def matricize(tensor: Array, mode: int) -> Array:
    """Unfold a tensor into a matrix whose rows follow one mode (3.1.3).

    >>> gt.algebra.matricize(gt.ops.tensor(np.ones((2, 3, 4))), 1).shape
    (3, 8)
    """
    moved = ops.moveaxis(tensor, mode, 0)
    size, *others = ops.shape(moved)
    return ops.reshape(moved, (size, math.prod(others)))


def tensorize(array: Array, shape: Sequence[int], mode: int = 0) -> Array:
    """Undo `vectorize`, or `matricize` along `mode`, giving a tensor of this shape.

    >>> gt.algebra.tensorize(gt.ops.tensor(np.ones((3, 8))), (2, 3, 4), mode=1).shape
    (2, 3, 4)
    """
    sizes, known = list(shape), tuple(array.shape)
    if None not in known and -1 not in sizes and math.prod(known) != math.prod(sizes):
        raise ValueError(f"An array of shape {known} cannot fill the shape {tuple(shape)}.")
    if mode == 0:
        return ops.reshape(array, sizes)
    size = sizes.pop(checks.axis(mode, len(sizes)))
    if len(known) != 2 or known[0] not in (None, size):
        raise ValueError(
            f"Mode {mode} of {tuple(shape)} needs a matrix of {size} rows; got {known}."
        )
    return ops.moveaxis(ops.reshape(array, (size, *sizes)), 0, mode)


def kronecker(*matrices: Array) -> Array:
    """Return the Kronecker product of matrices (equation 1).

    >>> gt.algebra.kronecker(gt.ops.tensor(np.eye(2)), gt.ops.tensor(np.ones((3, 4)))).shape
    (6, 8)
    """
    if len(matrices) == 1 and isinstance(matrices[0], list | tuple):
        matrices = tuple(matrices[0])
    if not matrices or any(len(ops.shape(m)) != 2 for m in matrices):
        raise ValueError(
            f"kronecker takes matrices; got shapes {[tuple(m.shape) for m in matrices]}."
        )

    def pair(a: Array, b: Array) -> Array:
        (i, j), (k, m) = ops.shape(a), ops.shape(b)
        blocks = ops.multiply(ops.reshape(a, (i, 1, j, 1)), ops.reshape(b, (1, k, 1, m)))
        return ops.reshape(blocks, (i * k, j * m))

    return reduce(pair, promoted(matrices))


def contraction(
    a: Array, b: Array, modes_a: int | Sequence[int], modes_b: int | Sequence[int]
) -> Array:
    """Sum over pairs of modes (3.1.5). The other modes of `a` come first, then those of `b`.

    >>> a, b = gt.ops.tensor(np.ones((2, 3, 4))), gt.ops.tensor(np.ones((5, 3)))
    >>> gt.algebra.contraction(a, b, 1, 1).shape
    (2, 4, 5)
    """
    matrices, kept, summed = [], [], []
    for x, modes in zip(promoted([a, b]), (modes_a, modes_b), strict=True):
        shape = ops.shape(x)
        axes = [checks.axis(m, len(shape)) for m in np.atleast_1d(modes).tolist()]
        others = [axis for axis in range(len(shape)) if axis not in axes]
        summed.append([x.shape[axis] for axis in axes])
        kept += [shape[axis] for axis in others]
        sizes = [math.prod([shape[axis] for axis in group]) for group in (others, axes)]
        matrices.append(ops.reshape(ops.transpose(x, others + axes), sizes))
    if summed[0] != summed[1] and None not in summed[0] + summed[1]:
        raise ValueError(
            f"Modes {modes_a} of {tuple(a.shape)} and modes {modes_b} of {tuple(b.shape)} have "
            "different sizes, so they cannot be contracted."
        )
    return ops.reshape(ops.matmul(matrices[0], matrices[1], transpose_b=True), kept)


def mode_product(tensor: Array, matrix: Array, mode: int) -> Array:
    """Multiply each vector along one mode by an (out, in) matrix (3.1.7).

    >>> x, w = gt.ops.tensor(np.ones((2, 3, 4))), gt.ops.tensor(np.ones((5, 3)))
    >>> gt.algebra.mode_product(x, w, 1).shape
    (2, 5, 4)
    """
    tensor, matrix = promoted([tensor, matrix])
    axis = checks.axis(mode, len(tensor.shape))
    _check_factor(tensor, matrix, axis)
    return along(tensor, axis, matrix, "rows")


def tucker_product(tensor: Array, matrices: Sequence[Array | None]) -> Array:
    """Multiply the last modes of a tensor by a matrix each, in the cheapest order (3.1.8).

    None leaves its mode as it is. Axes in front of those modes are batch axes.

    >>> x, w = gt.ops.tensor(np.ones((2, 3, 4))), gt.ops.tensor(np.ones((5, 3)))
    >>> gt.algebra.tucker_product(x, [w, None]).shape
    (2, 5, 4)
    """
    start = len(ops.shape(tensor)) - len(matrices)
    if start < 0:
        raise ValueError(
            f"A tensor of shape {tuple(tensor.shape)} cannot take {len(matrices)} matrices."
        )
    given = {axis: m for axis, m in enumerate(matrices, start) if m is not None}
    tensor, *factors = promoted([tensor, *given.values()])
    for axis, matrix in given.items():
        _check_factor(tensor, matrix, axis)
    backend, shape = of(tensor), list(ops.shape(tensor))
    start = min(given, default=len(shape))
    if any(backend.known(size) is None for size in shape[start:]):  # nothing to plan with
        for axis, matrix in zip(given, factors, strict=True):
            tensor = along(tensor, axis, matrix, "rows")
        return tensor
    modes: dict[str, Any] = {f"mode{axis}": shape[axis] for axis in range(start, len(shape))}
    for axis, matrix in given.items():
        modes[f"mode{axis}"], shape[axis] = tuple(matrix.shape), matrix.shape[0]
    rows = backend.known(math.prod(shape[:start])) or TYPICAL_ROWS
    return (
        run(
            plan_product(Network.of_modes(modes, {}), rows, machine_for(of(tensor), tensor)),
            factors,
            tensor,
            shape,
        )
        if given
        else tensor
    )


def convolution_tensor(size: int, kernel_size: int) -> Array:
    """Return the (size, size, kernel_size) tensor with ones at ``[i, (i + p) % size, p]`` (3.1.10).

    Contracting its last mode with a kernel gives the circulant matrix of that kernel.

    >>> c = gt.algebra.convolution_tensor(3, 2)
    >>> gt.ops.to_numpy(gt.algebra.contraction(c, gt.ops.tensor([1.0, 2.0]), 2, 0))
    array([[1., 2., 0.],
           [0., 1., 2.],
           [2., 0., 1.]], dtype=float32)
    """
    size, kernel_size = checks.count(size, "size"), checks.count(kernel_size, "kernel_size")
    if kernel_size > size:
        raise ValueError(f"A kernel of {kernel_size} does not fit a signal of {size}.")
    if size * size * kernel_size > MAX_DENSE_ENTRIES:
        raise ValueError(f"The tensor would be past the limit of {MAX_DENSE_ENTRIES:,} entries.")
    tensor = np.zeros((size, size, kernel_size), "float32")
    i, p = np.ogrid[:size, :kernel_size]
    tensor[i, (i + p) % size, p] = 1
    return ops.tensor(tensor)


def _check_factor(tensor: Array, matrix: Array, axis: int) -> None:
    if len(matrix.shape) != 2 or tensor.shape[axis] not in (None, matrix.shape[1]):
        raise ValueError(
            f"Mode {axis} of the tensor {tuple(tensor.shape)} needs a matrix with "
            f"{tensor.shape[axis]} columns; got shape {tuple(matrix.shape)}."
        )


def promoted(arrays: Sequence[Array]) -> list[Array]:
    """Cast arrays to one dtype that holds them all, which only NumPy does by itself."""
    of(*arrays)
    names = {ops.dtype(x) for x in arrays}
    if len(names) == 1:
        return list(arrays)
    inexact = {name for name in names if "float" in name or "complex" in name}
    common = np.result_type(*(name.replace("bfloat16", "float32") for name in inexact or names))
    return [ops.cast(x, common.name) for x in arrays]
