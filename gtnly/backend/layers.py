"""Convolution and attention in terms of the primitives, for backends without such kernels."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple


class Window(NamedTuple):
    """How a kernel slides, along each spatial axis."""

    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]
    groups: int


def zero_padded(b: Any, x: Any, window: Window) -> Any:
    for axis, (before, after) in enumerate(window.padding, 1):
        x = b.pad(x, axis, before, after) if before or after else x
    return x


def convolve(b: Any, x: Any, kernel: Any, window: Window) -> Any:
    """Convolve x (samples, *space, in) with a kernel (out, in / groups, *taps)."""
    (out, share, *taps), groups = kernel.shape, window.groups
    x = zero_padded(b, x, window)
    slices = [
        [slice(t * gap, -(count - 1 - t) * gap or None, step) for t in range(count)]
        for count, gap, step in zip(taps, window.dilation, window.stride, strict=True)
    ]
    shifted = [b.index(x, (slice(None), *key)) for key in itertools.product(*slices)]
    *space, _ = b.shape(shifted[0])
    # (group, out within it, tap, in within it)
    kernel = b.transpose(b.reshape(kernel, (groups, out // groups, share, -1)), (0, 1, 3, 2))
    if share == 1 and out == groups > 1:  # each channel on its own
        weights = b.unstack(b.transpose(b.reshape(kernel, (out, -1)), (1, 0)))
        total = b.multiply(shifted[0], weights[0])
        for view, weight in zip(shifted[1:], weights[1:], strict=True):
            total = b.add(total, b.multiply(view, weight))
        return total
    width = len(shifted) * share
    patches = b.concatenate(len(space), *shifted) if len(shifted) > 1 else shifted[0]
    if groups == 1:
        y = b.matmul(b.reshape(patches, (-1, width)), b.reshape(kernel, (out, width)), False, True)
    else:
        patches = b.transpose(b.reshape(patches, (-1, len(shifted), groups, share)), (2, 0, 1, 3))
        kernel = b.reshape(kernel, (groups, -1, width))
        y = b.matmul(b.reshape(patches, (groups, -1, width)), kernel, False, True)
        y = b.transpose(y, (1, 0, 2))
    return b.reshape(y, (*space, out))


def visible(b: Any, q: Any, k: Any, mask: Any, causal: bool) -> Any:
    """Return which keys each query may see, or None for all."""
    if not causal:
        return mask
    rows, columns = (b.indices(b.sum(b.stop_gradient(x[:1, :1]), (0, 1, 3), False)) for x in (q, k))
    earlier = b.greater_equal(b.reshape(rows, (-1, 1)), columns)
    return earlier if mask is None else b.where(earlier, mask, False)


def attention_weights(b: Any, q: Any, k: Any, mask: Any, causal: bool) -> Any:
    """Take queries and keys (samples, heads, steps, d) to weights; 0 if no key is visible."""
    scores = b.matmul(b.multiply(q, 1 / math.sqrt(q.shape[-1])), k, False, True)
    allowed = visible(b, q, k, mask, causal)
    if allowed is None:
        return b.softmax(scores, 3)
    lowest = -6e4 if b.dtype_names[scores.dtype] == "float16" else -1e30
    weights = b.softmax(b.where(allowed, scores, lowest), 3)
    return weights if mask is None else b.where(allowed, weights, 0.0)
