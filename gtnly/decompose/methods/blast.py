"""Blocks with shared bases (BLAST), by alternating least squares from the best low-rank fit."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from gtnly import ranks
from gtnly.backend import Array
from gtnly.decompose import run, small
from gtnly.decompose.dense import DenseTensor
from gtnly.decompose.methods.alternating import Alternating
from gtnly.decompose.methods.base import Factors, Fit, Put
from gtnly.decompose.methods.tt import TrainSVD
from gtnly.ranks import Ranks


class Blast(Alternating):
    """The tensor is (row blocks, rows, column blocks, columns), and the factors are U, S and V."""

    name = "BLAST"

    def capped(self, rank: Ranks) -> Ranks:
        return (min(ranks.spread(rank, 1)[0], *self._sides),)

    @property
    def _sides(self) -> tuple[int, int]:
        return math.prod(self.shape[:2]), math.prod(self.shape[2:])

    def shapes(self, rank: Ranks) -> list[Ranks]:
        p, rows, q, columns = self.shape
        return [(p, rows, *rank), (p, q, *rank), (q, columns, *rank)]

    def at_rank(self, tensor: DenseTensor, rank: Ranks, target: float = 0.0) -> Fit:
        low_rank = TrainSVD(self._sides).at_rank(tensor.reshaped(self._sides), (1, *rank, 1))
        return self._from_low_rank(tensor, low_rank, target)

    def at_tolerance(self, tensor: DenseTensor, tol: float) -> Fit:
        # The low-rank fit meets the tolerance, so only lower ranks need be tried.
        low_rank = TrainSVD(self._sides).at_tolerance(tensor.reshaped(self._sides), tol)
        best, high = self._from_low_rank(tensor, low_rank, math.inf), len(low_rank.factors[1])
        return self.bisected(lambda rank: self.at_rank(tensor, rank, tol), tol, 0, high, best)

    def _from_low_rank(self, tensor: DenseTensor, low_rank: Fit, target: float) -> Fit:
        left, right = low_rank.factors
        u, s, v = self.shapes((len(right),))
        fit = Fit([left.reshape(u), np.ones(s), right[..., 0].T.reshape(v)], low_rank.error)
        if fit.error <= max(target, 64 * tensor.eps):
            return fit
        # Equal diagonals are a stationary point for U and V, so start a little way off.
        start = [fit.factors[0], 1 + 0.1 * run.rng().standard_normal(s), fit.factors[2]]
        starts = [start, *self._by_blocks(tensor, len(right))]
        refined = self.best_of(tensor, starts, target, gain=5e-4)
        return refined if refined.error < fit.error else fit

    def _by_blocks(self, tensor: DenseTensor, rank: int) -> Iterator[Factors]:
        """Start from the leading vectors of each row and column of blocks, if there are enough."""
        if rank <= min(self.shape[1::2]):
            blocks = small.wide(tensor.values()).transpose(0, 2, 1, 3)
            u = np.linalg.eigh((blocks @ blocks.swapaxes(2, 3)).sum(axis=1))[1][..., -rank:]
            v = np.linalg.eigh((blocks.swapaxes(2, 3) @ blocks).sum(axis=0))[1][..., -rank:]
            yield [u, np.einsum("pir,pqir->pqr", u, blocks @ v), v]

    def sweep(self, tensor: DenseTensor, fit: Fit) -> Fit:
        blocks, (u, s, v) = small.wide(tensor.values()).transpose(0, 2, 1, 3), fit.factors
        ridge = 1e-3 * fit.error**2
        u = _basis(blocks, s, v, ridge)[0]
        v, products = _basis(blocks.transpose(1, 0, 3, 2), s.swapaxes(0, 1), u, ridge)
        goals = np.einsum("qpcr,qcr->pqr", products, v)
        u_grams, v_grams = u.swapaxes(1, 2) @ u, v.swapaxes(1, 2) @ v
        s, change = np.empty_like(s), 0.0
        for p, goal in enumerate(goals[:, :, None]):
            grams = u_grams[p] * v_grams
            row = small.least_squares(goal, grams, ridge)
            s[p], change = row[:, 0], change + np.vdot(row, row @ grams - 2 * goal)
        return self.measured(tensor, [u, s, v], 1 + change / tensor.energy)

    def parts(self, factors: Factors, put: Put) -> Iterator[Array]:
        u, s, v = factors
        for basis, diagonals in zip(u, s, strict=True):
            yield put(basis @ (v * diagonals[:, None]).reshape(-1, v.shape[2]).T)


def _basis(
    blocks: np.ndarray, s: np.ndarray, other: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Solve for the bases of the row blocks. Also return each block times its column basis."""
    products, grams = blocks @ other, other.swapaxes(1, 2) @ other
    systems = np.stack([np.einsum("qa,qab,qb->ab", row, grams, row) for row in s])
    goals = np.einsum("pqir,pqr->pir", products, s)
    return small.least_squares(goals, systems, ridge), products
