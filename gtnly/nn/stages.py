"""Run the stages of a factorized convolution, each in the form whose kernels are fastest.

Arrays here are (samples, *space, channels), though they may be views of another order in memory.
Between the first stage and the last the channels do lie last, which costs no copy.
"""

from __future__ import annotations

import math
from typing import Any

from gtnly import ops
from gtnly.backend import Array
from gtnly.backend.layers import Window


def mix_channels(x: Array, matrix: Array, was_first: bool, goes_first: bool) -> Array:
    """Apply a matrix (out, in) at each position. The flags say where the channels lie in memory."""
    samples, *space, channels = ops.shape(x)
    positions, out = math.prod(space), matrix.shape[0]
    if was_first:
        x = ops.reshape(ops.moveaxis(x, -1, 1), (samples, channels, positions))
    elif goes_first:
        x = ops.reshape(x, (samples, positions, channels))
    else:
        x = ops.reshape(x, (samples * positions, channels))
    if goes_first:
        y = ops.matmul(matrix, x, transpose_b=not was_first)
        return ops.moveaxis(ops.reshape(y, (samples, out, *space)), 1, -1)
    y = ops.matmul(x, matrix, transpose_a=was_first, transpose_b=True)
    return ops.reshape(y, (samples, *space, out))


def convolve_planes(x: Array, kernel: Array, window: Window, axes: tuple[int, ...]) -> Array:
    """Convolve over these spatial axes, as two if that can be: frameworks tune that case most."""
    samples, *space, channels = ops.shape(x)
    (out, share, *taps), idle = kernel.shape, (1, 1, (0, 0), 1)
    each = list(zip(taps, *window[:3], strict=True))

    def planar(shape: tuple[int, ...], rows: tuple[Any, ...], columns: tuple[Any, ...]) -> Array:
        taps, stride, padding, dilation = zip(rows, columns, strict=True)
        planes, flat = ops.reshape(x, (*shape, channels)), ops.reshape(kernel, (out, share, *taps))
        return ops.convolve(planes, flat, stride, padding, dilation, window.groups)

    if len(space) == 1:
        y = planar((samples, 1, *space), idle, *each)
        return ops.reshape(y, (samples, *ops.shape(y)[2:]))
    if len(space) == 3 and axes == (0,):
        y = planar((samples, space[0], space[1] * space[2]), each[0], idle)
        return ops.reshape(y, (*ops.shape(y)[:2], *space[1:], out))
    if len(space) == 3 and 0 not in axes:
        y = planar((samples * space[0], *space[1:]), *each[1:])
        return ops.reshape(y, (samples, space[0], *ops.shape(y)[1:]))
    return ops.convolve(x, kernel, *window)
