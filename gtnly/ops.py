"""Array functions that give the same values and gradients on every backend.

Each runs on the backend of its arguments. Write layers and losses with these and Python's
operators, and they run and train everywhere. Dtypes are named by strings, such as ``"float32"``.

>>> x = gt.ops.tensor([[1.0, -2.0], [3.0, 4.0]])
>>> gt.ops.to_numpy(gt.ops.sum(gt.ops.relu(x), axis=1))
array([1., 7.], dtype=float32)
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from gtnly import checks
from gtnly.backend import FLOATS, Array, Pattern, current, find, layers, of

Axes: TypeAlias = int | Sequence[int] | None
_NUMBERS = (int, float, np.generic)

# Making and reading arrays


def tensor(data: Any, dtype: str | None = None, like: Array = None) -> Array:
    """Copy data to the current backend, or to the backend and device of `like`.

    Without `dtype`, real numbers become float32, or take the dtype of a floating-point `like`;
    other kinds keep theirs. No gradient flows through the copy.
    """
    backend = current() if like is None else of(like)
    host = to_numpy(data)
    if host.dtype.kind not in "biufc":
        raise TypeError(f"Expected numbers, got data of type {host.dtype}.")
    if dtype is None and host.dtype.kind == "f":
        dtype = _dtype(like) if like is not None and is_floating(like) else "float32"
    elif dtype is None:
        dtype = host.dtype.name if host.dtype.name in backend.dtypes else "int64"
    host = host.astype("float32" if dtype == "bfloat16" else dtype, order="C", copy=False)
    return cast(backend.from_numpy(host, like), dtype)


def to_numpy(x: Any) -> np.ndarray:
    """Return a NumPy copy of an array from any backend. bfloat16 becomes float32."""
    backend = find(x)
    result: np.ndarray = np.array(x) if backend is None else backend.to_numpy(x)
    return result


def zeros(shape: Sequence[int], like: Array) -> Array:
    """Return zeros with the backend, device and dtype of `like`."""
    return of(like).zeros(tuple(shape), like)


def arange(count: int, like: Array) -> Array:
    """Return the whole numbers below `count`, made on the device of `like`."""
    return of(like).indices(zeros((count,), like))


def device(x: Array) -> str:
    """Return the name of an array's device, such as ``"cpu"`` or ``"cuda:0"``."""
    return str(of(x).device_of(x))


def shape(x: Array) -> tuple[Any, ...]:
    """Return the shape. A size that a compiler holds open is a symbol that `reshape` accepts."""
    return of(x).shape(x)


def dtype(x: Array) -> str:
    """Return the name of the dtype."""
    return of(x).dtype_names.get(x.dtype) or str(x.dtype)


_dtype = dtype


def is_floating(x: Array) -> bool:
    """Return whether an array holds real floating-point numbers."""
    return dtype(x) in FLOATS


def cast(x: Array, dtype: str) -> Array:
    """Convert to a dtype, keeping the gradient."""
    backend = of(x)
    if dtype not in backend.dtypes:
        raise ValueError(
            f"The {backend.name} backend has no dtype {dtype!r}; it has "
            f"{', '.join(backend.dtypes)}."
        )
    return x if x.dtype == backend.dtypes[dtype] else backend.cast(x, dtype)


def cast_like(x: Array, like: Array) -> Array:
    """Convert to the dtype of another array on the same backend."""
    backend = of(x, like)
    if x.dtype == like.dtype:
        return x
    if "complex" in dtype(x) and "complex" not in dtype(like):
        raise TypeError(f"A {dtype(x)} array would lose its imaginary part as {dtype(like)}.")
    return backend.cast(x, dtype(like))


def stop_gradient(x: Array) -> Array:
    """Return the same values, as a constant."""
    return of(x).stop_gradient(x)


# Element by element, with broadcasting. Numbers never widen an array's dtype.


def _plain(x: Any, other: Any) -> Any:
    """Turn a NumPy scalar beside an array into a Python number, which takes the array's dtype."""
    return x.item() if isinstance(x, np.generic) and not isinstance(other, _NUMBERS) else x


def _binary(name: str, a: Array, b: Array) -> Array:
    return getattr(of(a, b), name)(_plain(a, b), _plain(b, a))


def add(a: Array, b: Array) -> Array:
    """Return ``a + b``."""
    return _binary("add", a, b)


def subtract(a: Array, b: Array) -> Array:
    """Return ``a - b``."""
    return _binary("subtract", a, b)


def multiply(a: Array, b: Array) -> Array:
    """Return ``a * b``."""
    return _binary("multiply", a, b)


def divide(a: Array, b: Array) -> Array:
    """Return ``a / b``."""
    return _binary("divide", a, b)


def power(a: Array, b: Array) -> Array:
    """Return ``a ** b``."""
    return _binary("power", a, b)


def equal(a: Array, b: Array) -> Array:
    """Return ``a == b``, which is false for NaN."""
    return _binary("equal", a, b)


def greater(a: Array, b: Array) -> Array:
    """Return ``a > b``."""
    return _binary("greater", a, b)


def where(condition: Array, a: Array, b: Array) -> Array:
    """Return `a` where the condition holds and `b` elsewhere. Two numbers give float32."""
    if find(a) is None and find(b) is None:
        a = add(zeros((), cast(condition, "float32")), a)
    return of(condition, a, b).where(condition, _plain(a, b), _plain(b, a))


def _or_nan(condition: Array, a: Array) -> Array:
    return condition if isinstance(a, _NUMBERS) else condition | ~equal(a, a)


def maximum(a: Array, b: Array) -> Array:
    """Return the larger value, or NaN if either is. At a tie the gradient goes to `b`."""
    return where(_or_nan(greater(a, b), a), a, b)


def minimum(a: Array, b: Array) -> Array:
    """Return the smaller value, or NaN if either is. At a tie the gradient goes to `b`."""
    return where(_or_nan(greater(b, a), a), a, b)


def abs(x: Array) -> Array:
    """Return the absolute value, with gradient 0 at 0."""
    return of(x).abs(x)


def exp(x: Array) -> Array:
    """Return the exponential."""
    return of(x).exp(x)


def log(x: Array) -> Array:
    """Return the natural logarithm."""
    return of(x).log(x)


def sqrt(x: Array) -> Array:
    """Return the square root."""
    return of(x).sqrt(x)


def tanh(x: Array) -> Array:
    """Return the hyperbolic tangent."""
    return of(x).tanh(x)


def erf(x: Array) -> Array:
    """Return the error function."""
    return of(x).erf(x)


def sigmoid(x: Array) -> Array:
    """Return ``1 / (1 + exp(-x))``, without overflow."""
    return of(x).sigmoid(x)


def softplus(x: Array) -> Array:
    """Return ``log(1 + exp(x))``, without overflow."""
    return of(x).softplus(x)


def relu(x: Array) -> Array:
    """Return ``max(x, 0)``, with gradient 0 at 0."""
    return of(x).relu(x)


def gelu(x: Array) -> Array:
    """Return `x` times the standard normal distribution function of `x`."""
    return of(x).gelu(x)


# Along axes


def _axes(x: Array, axis: Axes) -> tuple[int, ...]:
    ndim = len(x.shape)
    if axis is None:
        return tuple(range(ndim))
    return tuple(checks.axis(a, ndim) for a in (axis if isinstance(axis, Sequence) else (axis,)))


def sum(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """Sum over some axes, or all. An empty tuple sums over none."""
    axes = _axes(x, axis)
    x = cast(x, "int64") if dtype(x) == "bool" else x
    return of(x).sum(x, axes, keepdims) if axes else x


def mean(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """Average over some axes, or all. Integers give float32."""
    if dtype(x) == "float16":  # the sum could overflow
        return cast(mean(cast(x, "float32"), axis, keepdims), "float16")
    x = x if is_floating(x) or "complex" in dtype(x) else cast(x, "float32")
    sizes = shape(x)
    size = math.prod([sizes[i] for i in _axes(x, axis)])
    return divide(sum(x, axis, keepdims), size if find(size) is None else cast_like(size, x))


def max(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return the largest value over some axes, or all. Ties share the gradient."""
    axes = _axes(x, axis)
    return of(x).max(x, axes, keepdims) if axes else x


def min(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return the smallest value over some axes, or all. Ties share the gradient."""
    return -max(-x, axis, keepdims)


def argmax(x: Array, axis: int = -1) -> Array:
    """Return the position of the largest value along an axis."""
    return of(x).argmax(x, checks.axis(axis, len(x.shape)))


def softmax(x: Array, axis: int = -1) -> Array:
    """Return ``exp(x)`` scaled to sum to 1 along an axis, without overflow."""
    return of(x).softmax(x, checks.axis(axis, len(x.shape)))


def log_softmax(x: Array, axis: int = -1) -> Array:
    """Return the logarithm of `softmax`, without overflow."""
    return of(x).log_softmax(x, checks.axis(axis, len(x.shape)))


def standardize(x: Array, eps: float = 1e-5) -> Array:
    """Return ``(x - mean) / sqrt(variance + eps)`` along the last axis."""
    return of(x).standardize(x, eps)


# Rearranging


def reshape(x: Array, shape: Sequence[Any]) -> Array:
    """Reshape in row-major order. One size may be -1."""
    return of(x).reshape(x, tuple(shape))


def transpose(x: Array, axes: Sequence[int] | None = None) -> Array:
    """Permute the axes; by default, reverse them."""
    order = _axes(x, axes)[:: -1 if axes is None else 1]
    return x if order == tuple(range(len(x.shape))) else of(x).transpose(x, order)


def moveaxis(x: Array, source: int, destination: int) -> Array:
    """Move one axis to another position."""
    source, destination = _axes(x, (source, destination))
    order = [axis for axis in range(len(x.shape)) if axis != source]
    return transpose(x, [*order[:destination], source, *order[destination:]])


def broadcast_to(x: Array, shape: Sequence[Any]) -> Array:
    """Repeat along new leading axes and axes of size 1."""
    return of(x).broadcast_to(x, tuple(shape))


def concatenate(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Join arrays along an existing axis."""
    return of(*arrays).concatenate(checks.axis(axis, len(arrays[0].shape)), *arrays)


def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Join arrays along a new axis."""
    axis = checks.axis(axis, len(arrays[0].shape) + 1)
    return concatenate([reshape(x, (*shape(x)[:axis], 1, *shape(x)[axis:])) for x in arrays], axis)


def unstack(x: Array) -> list[Array]:
    """Return the slices along the first axis, whose size must be known."""
    return of(x).unstack(x)


def flip(x: Array, axis: int) -> Array:
    """Reverse one axis."""
    return of(x).flip(x, checks.axis(axis, len(x.shape)))


def narrow(x: Array, axis: int, start: int, stop: int) -> Array:
    """Keep the slice ``start:stop`` of one axis."""
    return of(x).narrow(x, checks.axis(axis, len(x.shape)), start, stop)


def pad(x: Array, axis: int, before: int = 0, after: int = 0) -> Array:
    """Add zeros at the ends of one axis."""
    if builtins.min(before, after) < 0:
        raise ValueError(f"Padding cannot be negative; got {before} and {after}.")
    return of(x).pad(x, checks.axis(axis, len(x.shape)), before, after) if before or after else x


def take(x: Array, indices: Array, axis: int = 0) -> Array:
    """Pick entries along an axis, which is replaced by the axes of `indices`.

    Indices run from 0. One that is negative or too large raises an error.
    """
    axis, sizes = checks.axis(axis, len(x.shape)), shape(x)
    picked = of(x, indices).take(x, reshape(indices, (-1,)), axis)
    return reshape(picked, (*sizes[:axis], *shape(indices), *sizes[axis + 1 :]))


def scatter_add(x: Array, indices: Array, size: int) -> Array:
    """Add each ``x[i]`` into row ``indices[i]`` of `size` rows of zeros."""
    return of(x, indices).scatter_add(x, indices, size)


# Products


def matmul(a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    """Multiply matrices in the last two axes, broadcasting over the others."""
    if len(a.shape) < 2 or len(b.shape) < 2:
        raise ValueError(
            f"matmul takes matrices; got shapes {tuple(a.shape)} and {tuple(b.shape)}."
        )
    return of(a, b).matmul(a, b, transpose_a, transpose_b)


def sparse_matmul(values: Array, pattern: Pattern, x: Array, transpose: bool = False) -> Array:
    """Multiply the matrix `x` by a sparse matrix, or its transpose, from the left."""
    return of(values, x).sparse_matmul(values, x, transpose, *pattern)


def convolve(
    x: Array,
    kernel: Array,
    stride: Sequence[int] | None = None,
    padding: Sequence[tuple[int, int]] | None = None,
    dilation: Sequence[int] | None = None,
    groups: int = 1,
) -> Array:
    """Slide a kernel (out, in / groups, *taps) over x (samples, *space, in), as networks do.

    There are one to three spatial axes. `padding` has the zeros before and after each.
    """
    ones = (1,) * (len(x.shape) - 2)
    zeros = tuple(padding or [(0, 0)] * len(ones))
    window = layers.Window(tuple(stride or ones), zeros, tuple(dilation or ones), groups)
    return of(x, kernel).convolve(x, kernel, window)


def attention_weights(q: Array, k: Array, mask: Array = None, causal: bool = False) -> Array:
    """Return ``softmax(q @ k.T / sqrt(d))`` for arrays of shape (samples, heads, steps, d).

    A query sees only the keys where `mask` is true and, if `causal`, no later than itself. One
    that sees none gets zeros.
    """
    return layers.attention_weights(of(q, k, False if mask is None else mask), q, k, mask, causal)


def attention(q: Array, k: Array, v: Array, mask: Array = None, causal: bool = False) -> Array:
    """Return ``attention_weights(q, k, mask, causal) @ v``."""
    return of(q, k, v, False if mask is None else mask).attention(q, k, v, mask, causal)
