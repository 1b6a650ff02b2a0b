"""The Tensor Ring: by SVDs, and then by alternating least squares."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from gtnly import ops, ranks
from gtnly.backend import Array
from gtnly.decompose import run, small
from gtnly.decompose.dense import DenseTensor
from gtnly.decompose.methods.alternating import Alternating
from gtnly.decompose.methods.base import Factors, Fit
from gtnly.decompose.methods.tt import TrainSVD, by_rank, split
from gtnly.decompose.small import Matrix
from gtnly.decompose.truncate import Limit, truncate
from gtnly.ranks import Ranks

#: A sweep takes time in the sixth power of the ranks, so larger ones are refused.
MAX_RANK_PRODUCT = 64**2
#: Under a tolerance, rings up to this rank are tried against the train.
_SEARCHED = 8


class Ring(Alternating):
    """Its factors are cores (rank, mode, next rank). Its ranks are those of the left bonds."""

    name = "a ring"

    def capped(self, rank: Ranks) -> Ranks:
        return ranks.of_ring(self.shape, rank)

    def shapes(self, rank: Ranks) -> list[Ranks]:
        return list(zip(rank, self.shape, rank[1:] + rank[:1], strict=True))

    def at_rank(self, tensor: DenseTensor, rank: Ranks, target: float = 0.0) -> Fit:
        if len(self.shape) == 2:
            return self.of_matrix(tensor, rank)
        if self.sweeps == 0:
            return self.by_svd(tensor, rank)
        widths = [a * b for a, _, b in self.shapes(rank)]
        if max(widths) > MAX_RANK_PRODUCT:
            raise ValueError(
                f"The ranks {rank} are past the limit for a ring's sweeps: two neighbours may "
                f"multiply to {MAX_RANK_PRODUCT}. Ask for less, or pass sweeps=0 for SVDs alone."
            )
        return self.compressed_first(tensor, rank, [width + 4 for width in widths], target)

    def at_tolerance(self, tensor: DenseTensor, tol: float) -> Fit:
        # A train is a ring too, and meets any tolerance. A true ring must be smaller to replace it.
        train = TrainSVD(self.shape).at_tolerance(tensor, tol)
        parameters = sum(core.size for core in train.factors)
        for r in range(2, _SEARCHED + 1):
            if self.sweeps == 0 or self.size(rank := self.capped((r,))) >= parameters:
                break
            if (fit := self.at_rank(tensor, rank, tol)).error <= tol:
                return fit
        return train

    def of_matrix(self, tensor: DenseTensor, rank: Ranks) -> Fit:
        """Two cores share both bonds, so the SVD is their best fit."""
        a, b = rank
        train = TrainSVD(self.shape)
        (left, right), error = train.at_rank(tensor, train.capped((a * b,)))
        unused = a * b - len(right)
        left, right = (
            np.pad(left[0], ((0, 0), (0, unused))),
            np.pad(right[..., 0], ((0, unused), (0, 0))),
        )
        return Fit(
            [left.reshape(-1, a, b).transpose(1, 0, 2), right.reshape(a, b, -1).transpose(1, 2, 0)],
            error,
        )

    def by_svd(self, tensor: DenseTensor, rank: Ranks) -> Fit:
        """Share the first truncation between two bonds, and go on as TT-SVD does."""
        first, *others = self.shape
        pairs = itertools.product(range(1, rank[0] + 1), range(1, rank[1] + 1))
        fitting = [(a, b) for a, b in pairs if a * b <= min(first, math.prod(others))]
        a, b = max(fitting, key=lambda pair: (math.prod(pair), min(pair)))
        found = truncate(tensor, 0, Limit(a * b))
        rest = found.project(tensor, 0).reshaped((a, -1)).transposed((1, 0))
        others[0] *= b
        others[-1] *= a
        cores, lost = split(rest.reshaped(others), by_rank(ranks.of_train(others, rank[2:])[1:]))
        cores[0] = cores[0].reshape(b, -1, cores[0].shape[2])
        cores[-1] = cores[-1].reshape(len(cores[-1]), -1, a)
        head = found.basis.reshape(first, a, b).transpose(1, 0, 2)
        return Fit([head, *cores], math.sqrt((found.tail + lost) / tensor.energy))

    def starts(self, tensor: DenseTensor, rank: Ranks) -> Iterator[Factors]:
        def noise() -> Factors:
            return [run.rng().standard_normal(shape) for shape in self.shapes(rank)]

        cores = []
        for core, extra in zip(self.by_svd(tensor, rank).factors, noise(), strict=True):
            grown = (1e-3 * np.linalg.norm(core) / math.sqrt(extra.size) * extra).astype(core.dtype)
            grown[: len(core), :, : core.shape[2]] = core
            cores.append(grown)
        yield cores
        for _ in range(3 if tensor.size * max(rank) ** 2 < 2**24 else 1):
            yield noise()

    def sweep(self, tensor: DenseTensor, fit: Fit) -> Fit:
        cores = list(fit.factors)

        def contract(partial: Array, kept: range, dropped: range) -> Array:
            merged = small.chain([cores[n] for n in dropped]).conj()
            (a, size, b), first = merged.shape, dropped[0] < kept[0]
            if partial is None:
                rows = merged.transpose(2, 0, 1).reshape(b * a, size)
                partial = small.reshape(tensor.half_contracted(rows, first), (b, a, -1))
                return ops.transpose(partial, (0, 2, 1))
            if first:
                rows = tensor.put(merged.reshape(a * size, b).T)
                return small.matmul(rows, small.reshape(partial, (a * size, -1)))
            rows = tensor.put(merged.reshape(a, size * b))
            return small.matmul(small.reshape(partial, (-1, size * b)), rows, transpose_b=True)

        # The Gram matrix of all the other cores is a product of their transfer matrices.
        later = list(itertools.accumulate(map(_transfer, cores[:0:-1]), lambda x, y: y @ x))
        earlier: list[Matrix] = []
        for n, partial in small.each_mode(None, self.shape, range(len(cores)), contract):
            a, size, b = cores[n].shape
            around = reduce(np.matmul, [later.pop(), *earlier] if later else earlier)
            gram = around.reshape(b, b, a, a).transpose(2, 0, 3, 1).reshape(a * b, a * b)
            products = small.unfold(small.wide(partial).reshape(a, size, b), 1)
            x = small.least_squares(products, gram, 1e-6 * fit.error**2 + tensor.eps)
            cores[n] = np.ascontiguousarray(x.reshape(size, a, b).transpose(1, 0, 2))
            earlier = [reduce(np.matmul, [*earlier, _transfer(cores[n])])]
        change = np.vdot(x, x @ gram - 2 * products).real
        return self.measured(tensor, cores, 1 + change / tensor.energy)

    def halves(self, factors: Factors) -> tuple[Matrix, Matrix]:
        cut = small.middle(self.shape)
        left, right = small.chain(factors[:cut]), small.chain(factors[cut:])
        return small.unfold(left, 1), right.transpose(2, 0, 1).reshape(-1, right.shape[1])

    def mirrored_ranks(self, rank: Ranks) -> Ranks:
        return rank[:1] + rank[:0:-1]


def _transfer(core: np.ndarray) -> Matrix:
    """Contract a core with its conjugate over its mode, giving (left pairs, right pairs)."""
    (a, _, b), rows = core.shape, small.unfold(core, 1)
    return (rows.T @ rows.conj()).reshape(a, b, a, b).transpose(0, 2, 1, 3).reshape(a * a, b * b)
