"""The optimiser for healing, whose steps have an even effect on a layer's outputs.

A pretrained layer's inputs have a few directions thousands of times stronger than the rest.
Plain steps must be tiny for their sake, so the bases of low-rank and block formats are whitened.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gtnly import ops
from gtnly.backend import Array
from gtnly.compression.metrics import Metric
from gtnly.decompose import small
from gtnly.operators import Blast, LowRank

#: A side is whitened by diagonal blocks of at most this size, which keeps that cheap.
_BLOCK = 384
#: A shift of the mean is the same at every position, so it does more harm than its size suggests.
_MEAN = 4.0
_MOMENTUM = 0.8
#: No step is longer than this share of its guide's size.
_LONGEST = 0.1


class Guide(NamedTuple):
    """How to step one core."""

    #: How large a change would be as harmful as the layer's error; 0 for a core that stays.
    size: float
    #: Matrices that whiten each block of the core's rows, and each block's columns.
    rows: Array = None
    columns: Array = None


def guides(operator: Any, outs: Metric, ins: Metric, mean: Array) -> list[Guide]:
    """Return a guide for each core, given the layer's metrics and its mean input."""
    cores = [small.wide(core) for core in operator.cores]
    if not isinstance(operator, LowRank | Blast):
        return [Guide(math.sqrt(np.mean(x**2))) for x in cores]
    mean = np.zeros(operator.shape[1]) if mean is None else small.wide(mean)
    mean = mean * math.sqrt(_MEAN / ins.scale)
    u, s, v = cores if len(cores) == 3 else (cores[0][None], np.ones((1, 1, 1)), cores[1][None])
    left, right = _blocks(outs, None, u), _blocks(ins, mean, v)

    # The second moment of what each block of U multiplies. On V's side a diagonal serves.
    inner = []
    for diagonals in s:
        basis = (v * diagonals[:, None]).reshape(-1, v.shape[2])[: len(mean)]
        rows, shift = ops.tensor(basis.T, like=ins.values), mean @ basis
        inner.append(small.wide(ops.matmul(ins.times(rows), rows, False, True)))
        variances = inner[-1].diagonal().copy()
        inner[-1] += np.outer(shift, shift)
    weights = small.wide(outs.diagonal)[:, None]
    squares = np.pad(weights, ((0, u.shape[0] * u.shape[1] - len(weights)), (0, 0)))
    squares = np.sum(squares.reshape(*u.shape[:2], 1) * u**2, axis=1)
    outer = np.einsum("pr,pqr->qr", squares, s**2 * np.ones(u.shape[2]))
    # The weakest terms are about as large as the layer's error, which sets the scale of a step.
    size = math.sqrt(np.quantile(squares.sum(axis=0) * variances, 0.25))

    def placed(x: np.ndarray) -> Array:
        return ops.tensor(x, like=operator.cores[0])

    floor = 0.03 * np.median(outer) + 1e-30
    return [
        Guide(size, placed(_inverse_roots(left)), placed(_inverse_roots(np.stack(inner)))),
        *[Guide(0.0)] * (len(cores) == 3),
        Guide(size, placed(_inverse_roots(right)), placed((outer + floor)[:, None] ** -0.5)),
    ]


def _blocks(metric: Metric, mean: Array, basis: np.ndarray) -> np.ndarray:
    """Return a metric's diagonal blocks, which are those of the basis if it has several."""
    length, rows = metric.values.shape[0], math.prod(basis.shape[:2])
    if not metric.full:
        return np.pad(small.wide(metric.values), (0, rows - length), constant_values=1)[
            :, None, None
        ]
    count = len(basis) if len(basis) > 1 else -(-rows // _BLOCK)
    blocks = np.tile(np.eye(size := -(-rows // count)), (count, 1, 1))
    for block, start in zip(blocks, range(0, length, size), strict=False):
        part, own = slice(start, start + size), min(size, length - start)
        block[:own, :own] = small.wide(metric.values[part, part])
        if mean is not None:
            block[:own, :own] += np.outer(mean[part], mean[part])
    return blocks


def _inverse_roots(blocks: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(blocks)
    values = np.maximum(values, 0)
    values += 0.1 * np.quantile(values, 0.75) + 1e-6 * values.mean() + 1e-30
    return vectors * values[:, None] ** -0.5 @ vectors.swapaxes(1, 2)


class Stepper:
    """Turns one core's gradients into steps: whitened, with momentum, and sized by the loss.

    The size is Polyak's. Noisy steps keep the loss above its least by a share of what each would
    gain on its own batch, so fixing that gain serves any model with no learning rate.
    """

    def __init__(self, guide: Guide) -> None:
        self.guide, self.count = guide, 0
        self.mean: Array = 0.0
        #: Running means of each entry's squared gradient, and of the slope along a step.
        self.squares: Array = 0.0
        self.slope: Array = 0.0

    def step(self, gradient: Array, gain: float) -> Array:
        """Return the step to subtract. `gain` is what it should take off its batch's loss."""
        self.count += 1
        share = max(1 / self.count, 0.05)
        if self.guide.rows is None:
            self.squares = self.squares + (gradient * gradient - self.squares) * share
            roots = ops.sqrt(self.squares)
            way = gradient / (roots + (0.1 * ops.mean(roots) + 1e-30))
            slope, length = ops.sum(way * gradient), ops.mean(way * way)
        else:
            white = self._whitened(ops.reshape(gradient, (-1, gradient.shape[-1])))
            way, slope = ops.reshape(self._whitened(white), gradient.shape), ops.sum(white * white)
            length = slope / gradient.shape[-1]
        slope = slope + 1e-30
        self.slope = self.slope + (slope - self.slope) * share
        # A rare large gradient is clipped, and a core that hardly matters does not stray.
        rate = gain / ops.maximum(self.slope, slope / 2)
        rate = ops.minimum(rate, _LONGEST * self.guide.size / ops.sqrt(length + 1e-30))
        self.mean = self.mean * _MOMENTUM + way * (rate * (1 - _MOMENTUM))
        return self.mean

    def _whitened(self, x: Array) -> Array:
        (length, rank), (count, size, _) = x.shape, self.guide.rows.shape
        x = ops.reshape(ops.pad(x, 0, after=count * size - length), (count, size, rank))
        x = self.guide.rows * x if size == 1 else ops.matmul(self.guide.rows, x)
        x, columns = ops.reshape(x, (-1, rank))[:length], self.guide.columns
        x = ops.reshape(x, (columns.shape[0], -1, rank))
        return ops.reshape(
            x * columns if columns.shape[1] == 1 else ops.matmul(x, columns), (-1, rank)
        )
