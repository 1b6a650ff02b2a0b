"""NumPy, and everything that CuPy does in the same way."""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from gtnly.backend.base import DTYPES, Array, Backend, Pattern

_SAME_NAME = (
    *("add", "subtract", "multiply", "divide", "floor_divide", "power", "negative", "sign"),
    *("equal", "greater", "greater_equal", "bitwise_and", "bitwise_xor", "right_shift"),
    *("broadcast_to", "flip", "argmax", "conjugate"),
)


class NumpyBackend(Backend):
    name = "numpy"
    xp: Any = np
    special_module = "scipy.special"

    def __init__(self) -> None:
        super().__init__({name: np.dtype(name) for name in DTYPES if name != "bfloat16"})
        self.tensorly = self.forward_to_tensorly()
        for name in _SAME_NAME:
            setattr(self, name, getattr(self.xp, name))

    @cached_property
    def special(self) -> Any:
        return importlib.import_module(self.special_module)

    def from_numpy(self, array: np.ndarray, like: Array = None) -> Array:
        return self.xp.asarray(array)

    def to_numpy(self, x: Array) -> np.ndarray:
        return np.array(x)

    def host_view(self, x: Array) -> np.ndarray | None:
        return x

    def settled(self, arrays: Sequence[Array]) -> bool:
        return type(arrays[0]) is np.ndarray

    def indices(self, like: Array) -> Array:
        return self.xp.arange(like.size, dtype="int32").reshape(like.shape)

    def zeros(self, shape: tuple[int, ...], like: Array) -> Array:
        return self.xp.zeros(shape, like.dtype)

    def cast(self, x: Array, dtype: str) -> Array:
        return x.astype(dtype, copy=False)

    def stop_gradient(self, x: Array) -> Array:
        return x

    def relu(self, x: Array) -> Array:
        return self.xp.maximum(x, 0)

    def sigmoid(self, x: Array) -> Array:
        return self.special.expit(x).astype(x.dtype, copy=False)

    def erf(self, x: Array) -> Array:
        return self.special.erf(x).astype(x.dtype, copy=False)

    def softplus(self, x: Array) -> Array:
        return self.relu(x) + self.xp.log1p(self.exp(-self.abs(x)))

    def sum(self, x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
        count = len(axes)
        if x.size > 1024 and count < x.ndim and x.dtype.char in "fd" and x.flags.c_contiguous:
            # Where the last axis is short, BLAS is several times faster than the reduction.
            shape = [
                1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes
            ]
            ones = self.xp.ones(x.size // math.prod(shape), x.dtype)
            if max(axes) == count - 1:
                return (ones @ x.reshape(ones.size, -1)).reshape(shape)
            if min(axes) == x.ndim - count and ones.size <= 256:
                return (x.reshape(-1, ones.size) @ ones).reshape(shape)
        return x.sum(axis=axes, keepdims=keepdims)

    def max(self, x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
        return x.max(axis=axes, keepdims=keepdims)

    def concatenate(self, axis: int, *arrays: Array) -> Array:
        return self.tensorly.concatenate(arrays, axis)

    def matmul(self, a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Array:
        return self.tensorly.matmul(
            a.swapaxes(-1, -2) if transpose_a else a, b.swapaxes(-1, -2) if transpose_b else b
        )

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        self.check_indices(indices, x.shape[axis])
        return x.take(indices, axis)

    def scatter_add(self, x: Array, indices: Array, size: int) -> Array:
        self.check_indices(indices, size)
        # A sparse product, because `add.at` takes an element at a time.
        count = len(indices)
        ones, starts = self.xp.ones(count, "float32"), self.xp.arange(count + 1)
        matrix = scipy.sparse.csc_matrix((ones, indices, starts), shape=(size, count))
        total = matrix @ x.reshape(count, math.prod(x.shape[1:]))
        return total.astype(x.dtype, copy=False).reshape(size, *x.shape[1:])

    def sparse_matmul(self, values: Array, x: Array, transposed: bool, *pattern: Array) -> Array:
        wide = np.promote_types(x.dtype, "float32")  # there is no half-precision kernel
        matrix = self.sparse_matrix(values.astype(wide, copy=False), Pattern(*pattern), transposed)
        return (matrix @ x.astype(wide, copy=False)).astype(x.dtype, copy=False)

    def sparse_matrix(self, values: Array, pattern: Pattern, transposed: bool) -> Any:
        matrix = scipy.sparse.csr_matrix(pattern.by_rows(self, values, False), pattern.shape)
        return matrix.T if transposed else matrix

    def check_indices(self, indices: Array, size: int) -> None:
        """Refuse what NumPy and CuPy would wrap around, and a sparse kernel would not notice."""
        if indices.size and indices.astype("uint64").max() >= size:
            low, high = indices.min(), indices.max()
            raise IndexError(f"Indices must lie in [0, {size}); they run from {low} to {high}.")

    def squared_norm(self, x: Array) -> float:
        return float(self.xp.vdot(x, x).real)

    def eigh(self, matrix: Array) -> Array:
        return self.xp.linalg.eigh(matrix)

    def triangle(self, matrix: Array) -> Array:
        return self.xp.linalg.qr(matrix, mode="r")


BACKEND = NumpyBackend()
