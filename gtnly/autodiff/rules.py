"""One gradient rule for each primitive.

A rule takes the backend `b`, the position `i` of an argument, the gradient `g` of the result,
the result `y` and the primitive's arguments. It returns the gradient of argument `i`; the tape
sums that over any broadcast axes. Rules call only `b`, so they can be recorded in their turn.
"""

from __future__ import annotations

import math
from typing import Any, NoReturn

from gtnly.autodiff.node import NotReplayableError
from gtnly.backend.base import Array, Backend, Pattern

#: Primitives whose result is constant near almost every input.
WITHOUT_GRADIENT = (
    *("sign", "equal", "greater", "greater_equal", "argmax", "floor_divide", "stop_gradient"),
    *("bitwise_and", "bitwise_xor", "right_shift", "call"),
)


def refuse(*args: Any) -> NoReturn:
    raise NotReplayableError("The backend has its own kernel for this, which the tape cannot see.")


def _indicator(b: Backend, condition: Array, like: Array) -> Array:
    return b.cast(condition, b.dtype_names[like.dtype])


def _divide(b: Backend, i: int, g: Array, y: Array, top: Array, bottom: Array) -> Array:
    return b.divide(g if i == 0 else b.negative(b.multiply(g, y)), bottom)


def _power(b: Backend, i: int, g: Array, y: Array, base: Array, exponent: Array) -> Array:
    if i == 1:
        if isinstance(base, int | float):
            return b.multiply(b.multiply(g, y), math.log(base or 1))
        return b.multiply(b.multiply(g, y), b.log(b.where(b.equal(base, 0), 1.0, base)))
    if isinstance(exponent, int | float):
        lower = base if exponent in (0, 2) else b.power(base, exponent - 1)
    else:
        lower = b.power(base, b.where(b.equal(exponent, 0), 1.0, b.subtract(exponent, 1)))
    return b.multiply(b.multiply(g, exponent), lower)


def _erf(b: Backend, i: int, g: Array, y: Array, x: Array) -> Array:
    return b.multiply(b.multiply(g, 2 / math.sqrt(math.pi)), b.exp(b.negative(b.multiply(x, x))))


def _where(b: Backend, i: int, g: Array, y: Array, condition: Array, *_: Array) -> Array:
    return b.where(condition, g, 0.0) if i == 1 else b.where(condition, 0.0, g)


def _with_kept_axes(b: Backend, y: Array, x: Array, axes: tuple[int, ...]) -> Array:
    return b.reshape(y, tuple(1 if axis in axes else n for axis, n in enumerate(x.shape)))


def _sum(b: Backend, i: int, g: Array, y: Array, x: Array, axes: Any, keepdims: bool) -> Array:
    return b.broadcast_to(_with_kept_axes(b, g, x, axes), tuple(x.shape))


def _max(b: Backend, i: int, g: Array, y: Array, x: Array, axes: Any, keepdims: bool) -> Array:
    tied = _indicator(b, b.equal(x, _with_kept_axes(b, y, x, axes)), g)
    return b.multiply(tied, b.divide(_with_kept_axes(b, g, x, axes), b.sum(tied, axes, True)))


def _transpose(b: Backend, i: int, g: Array, y: Array, x: Array, order: tuple[int, ...]) -> Array:
    return b.transpose(g, tuple(order.index(axis) for axis in range(len(order))))


def _concatenate(b: Backend, i: int, g: Array, y: Array, axis: int, *arrays: Array) -> Array:
    start = sum(x.shape[axis] for x in arrays[: i - 1])
    return b.narrow(g, axis, start, start + arrays[i - 1].shape[axis])


def _take(b: Backend, i: int, g: Array, y: Array, x: Array, indices: Array, axis: int) -> Array:
    if axis == 0:
        return b.scatter_add(g, indices, x.shape[0])
    swap = (axis, *range(1, axis), 0, *range(axis + 1, len(x.shape)))
    return b.transpose(b.scatter_add(b.transpose(g, swap), indices, x.shape[axis]), swap)


def _sparse_matmul(
    b: Backend, i: int, g: Array, y: Array, values: Array, x: Array, flip: bool, *pattern: Array
) -> Array:
    if i == 1:
        return b.sparse_matmul(values, g, not flip, *pattern)
    return b.edge_products(*((x, g) if flip else (g, x)), Pattern(*pattern))


def _tanh_gradient(b: Backend, i: int, g: Array, y: Array, gradient: Array, tanh: Array) -> Array:
    if i == 0:
        return b.tanh_gradient(g, tanh)
    return b.multiply(b.multiply(g, -2.0), b.multiply(gradient, tanh))


RULES: dict[str, Any] = {
    "add": lambda b, i, g, y, *_: g,
    "subtract": lambda b, i, g, y, *_: b.negative(g) if i else g,
    "multiply": lambda b, i, g, y, *factors: b.multiply(g, factors[1 - i]),
    "divide": _divide,
    "power": _power,
    "negative": lambda b, i, g, y, x: b.negative(g),
    "abs": lambda b, i, g, y, x: b.multiply(g, b.sign(x)),
    "exp": lambda b, i, g, y, x: b.multiply(g, y),
    "log": lambda b, i, g, y, x: b.divide(g, x),
    "sqrt": lambda b, i, g, y, x: b.divide(b.multiply(g, 0.5), y),
    "tanh": lambda b, i, g, y, x: b.tanh_gradient(g, y),
    "tanh_gradient": _tanh_gradient,
    "sigmoid": lambda b, i, g, y, x: b.multiply(b.multiply(g, y), b.subtract(1.0, y)),
    "softplus": lambda b, i, g, y, x: b.multiply(g, b.sigmoid(x)),
    "erf": _erf,
    "relu": lambda b, i, g, y, x: b.multiply(g, b.greater(y, 0.0)),
    "where": _where,
    "cast": lambda b, i, g, y, x, dtype: b.cast(g, b.dtype_names[x.dtype]),
    "sum": _sum,
    "max": _max,
    "reshape": lambda b, i, g, y, x, shape: b.reshape(g, tuple(x.shape)),
    "transpose": _transpose,
    "flip": lambda b, i, g, y, x, axis: b.flip(g, axis),
    "broadcast_to": lambda b, i, g, y, x, shape: g,
    "concatenate": _concatenate,
    "index": lambda b, i, g, y, x, key: b.embed(g, key, tuple(x.shape)),
    "embed": lambda b, i, g, y, x, key, shape: b.index(g, key),
    "take": _take,
    "scatter_add": lambda b, i, g, y, x, indices, size: b.take(g, indices, 0),
    "matmul": lambda b, i, g, y, *args: b.matmul_gradient(i, g, *args),
    "sparse_matmul": _sparse_matmul,
    "convolve": lambda b, i, g, y, *args: b.convolve_gradient(i, g, *args),
    "convolve_gradient": refuse,
}
