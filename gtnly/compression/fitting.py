"""Fit factors to a layer's output error: ``trace(outs @ E @ ins @ E.T)``, for the error E."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gtnly import linalg, ops
from gtnly.backend import Array
from gtnly.compression.metrics import Metric, spectrum
from gtnly.decompose import small
from gtnly.decompose.dense import DenseTensor
from gtnly.decompose.layouts import Layout
from gtnly.decompose.methods.base import Factors, Fit
from gtnly.ranks import Ranks

#: The steps of ADMM, and its first and last penalty, in units of the metric near the cut.
_STEPS, _PENALTIES = 24, (0.05, 2.0)


class Fitted(NamedTuple):
    layout: Layout
    #: As `Layout.operator` takes them.
    arrays: Factors
    matrix: Array
    error: float


class Problem:
    """A target matrix, and the metrics on its two sides."""

    def __init__(self, target: Array, outs: Metric, ins: Metric) -> None:
        self.target, self.outs, self.ins = target, outs, ins
        self._short: tuple[Array, Array, Array] | None = None

    def error(self, matrix: Array) -> float:
        change = self.target - matrix
        weighted = ops.transpose(self.outs.times(ops.transpose(self.ins.times(change))))
        return float(ops.sum(ops.cast(ops.sum(change * weighted, 1), "float64")))

    def energies(self) -> np.ndarray:
        """Return what each further rank of `low_rank` takes off the error."""
        return small.wide(self._decomposed()[0])

    def _decomposed(self) -> tuple[Array, Array, Array]:
        """Return the spectrum and both factors. Only the short side's metric needs a root."""
        if self._short is None:
            tall = self.target.shape[0] > self.target.shape[1]
            short, long = (self.ins, self.outs) if tall else (self.outs, self.ins)
            whitened = short.times(self.target if tall else ops.transpose(self.target), 0.5)
            values, vectors = spectrum(ops.matmul(long.times(ops.transpose(whitened)), whitened))
            pair = (
                ops.matmul(whitened, vectors),
                ops.transpose(short.times(ops.transpose(vectors), -0.5)),
            )
            self._short = values, *pair[:: 1 if tall else -1]
        return self._short

    def low_rank(self, rank: int) -> tuple[Array, Array]:
        """Return the best factors (out, rank) and (in, rank)."""
        _, left, right = self._decomposed()
        return left[:, :rank], right[:, :rank]

    def fitted(self, layout: Layout, rank: Ranks, to_beat: float = math.inf) -> Fitted:
        """Fit a format. The attempt ends early once it will clearly not beat an error."""
        if layout.modes == layout.shape and not layout.kind.paired and layout.format != "tucker":
            left, right = self.low_rank(rank[0])
            matrix = ops.matmul(left, right, transpose_b=True)
            arrays = layout.method().standard([small.wide(left), small.wide(right)])[0]
            return Fitted(layout, arrays, matrix, self.error(matrix))
        if layout.format != "blast":
            factors, matrix = self._by_admm(layout, rank, self.target, to_beat)
            return Fitted(layout, layout.method().standard(factors)[0], matrix, self.error(matrix))
        # Its bases can take up a scale for each row and column, which evens out the metrics.
        (outs, rows), (ins, columns) = self.outs.rescaled(), self.ins.rescaled()
        scales, (left, right) = rows[:, None] * columns, self.low_rank(rank[0])
        even = Problem(self.target * scales, outs if self.outs.full else Metric(outs.diagonal), ins)
        start = ops.matmul(left, right, transpose_b=True) * scales
        (u, s, v), matrix = even._by_admm(layout, rank, start, to_beat)
        arrays = [_divided(u, small.wide(rows)), s, _divided(v, small.wide(columns))]
        return Fitted(layout, arrays, matrix / scales, self.error(matrix / scales))

    def _by_admm(
        self, layout: Layout, rank: Ranks, start: Array, to_beat: float
    ) -> tuple[Factors, Array]:
        """Alternate between the best free matrix near the factors, and a plain sweep towards it.

        The first is exact in the metrics' eigenvectors, however ill-conditioned they are. The
        second is the format's own decomposition, so this serves every format.
        """
        method = layout.method(sweeps=_STEPS // 2)

        def tensor_of(matrix: Array) -> DenseTensor:
            return DenseTensor(ops.reshape(layout.folded(matrix), (-1,))).reshaped(layout.modes)

        def matrix_of(factors: Factors) -> Array:
            parts = [ops.reshape(part, (-1,)) for part in method.parts(factors, tensor.put)]
            return layout.unfolded(ops.concatenate(parts))

        size = math.sqrt(linalg.squared_norm(start))
        tensor = tensor_of(start if size else start + 1)
        factors = method.at_rank(tensor, rank).factors
        factors = factors if size else [factors[0] * 0, *factors[1:]]
        matrix = matrix_of(factors)
        best = self.error(matrix), factors, matrix
        if best[0] <= 1e-10 * self.error(matrix * 0):
            return factors, matrix

        (rows, left), (columns, right) = self.outs.eigen, self.ins.eigen
        cut = method.size(rank) // sum(layout.shape)
        unit = math.prod(
            np.sort(small.wide(x))[::-1][min(cut, x.shape[0] // 2)] for x in (rows, columns)
        )
        stiffness, dual = rows[:, None] * columns / float(unit), matrix * 0
        penalties = np.geomspace(*_PENALTIES, _STEPS).tolist()
        for step, penalty in enumerate(penalties, 1):
            pull = _turned(self.target - matrix + dual, left, right, back=False)
            free = matrix + _turned(
                pull * (stiffness / (stiffness + penalty)), left, right, back=True
            )
            factors = method.sweep(tensor_of(free), Fit(factors, 0.1)).factors
            matrix = matrix_of(factors)
            dual = (free - matrix) * (penalties[0] / penalties[1])
            if step in (_STEPS * 2 // 3, _STEPS):
                error = self.error(matrix)
                best = min(best, (error, factors, matrix), key=lambda x: x[0])
                if error > 1.2 * to_beat:
                    break
        return best[1:]


def _turned(matrix: Array, left: Array, right: Array, back: bool) -> Array:
    """Express a matrix in a basis for each side that has one, or go back."""
    matrix = matrix if left is None else ops.matmul(left, matrix, transpose_a=not back)
    return matrix if right is None else ops.matmul(matrix, right, transpose_b=back)


def _divided(bases: np.ndarray, scales: np.ndarray) -> np.ndarray:
    padded = np.pad(scales, (0, math.prod(bases.shape[:2]) - len(scales)), constant_values=1)
    return bases / padded.reshape(*bases.shape[:2], 1)
