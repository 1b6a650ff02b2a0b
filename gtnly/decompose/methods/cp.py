"""CP by alternating least squares: on a compressed core first, and then on the tensor."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from gtnly import ranks
from gtnly.decompose import run, small
from gtnly.decompose.dense import DenseTensor
from gtnly.decompose.methods.alternating import Alternating
from gtnly.decompose.methods.base import Factors, Fit, Source
from gtnly.decompose.methods.tt import TrainSVD, by_rank
from gtnly.decompose.methods.tucker import compress
from gtnly.decompose.small import Matrix
from gtnly.decompose.sparse import SparseTensor, require_room
from gtnly.decompose.truncate import Limit, truncate
from gtnly.ranks import Ranks

#: A best fit need not exist: terms can grow without end while they cancel. So their squared
#: norms are penalised, by this much of the relative error. An exact fit is left unbiased.
_GUARD = 1e-4
#: A sweep takes time in the cube of the rank, so a larger one is refused.
MAX_RANK = 4096


class CP(Alternating):
    """Its factors are a matrix (mode, rank) for each mode, which carry the weights."""

    name = "CP"
    sparse = True

    def capped(self, rank: Ranks) -> Ranks:
        return ranks.of_cp(self.shape, rank)

    def check(self, rank: Ranks) -> None:
        if rank[0] > MAX_RANK and len(self.shape) > 2:
            raise ValueError(
                f"A CP of rank {rank[0]:,} is past the limit of {MAX_RANK:,}. Ask for less, or use "
                "TT or Tucker, which hold more parameters at lower ranks."
            )

    def shapes(self, rank: Ranks) -> list[Ranks]:
        return [(size, rank[0]) for size in self.shape]

    def at_rank(self, tensor: Source, rank: Ranks, target: float = 0.0) -> Fit:
        self.check(rank)
        (terms,) = rank
        if isinstance(tensor, SparseTensor):
            require_room(terms * max(len(tensor.entries), *self.shape), "Lower the rank.")
            start = Fit(self.leading(tensor, terms), 1.0)
            return self.refined(tensor, start, self.pace(target, patience=3))
        if len(self.shape) == 2:
            return _of_train(TrainSVD(self.shape).at_rank(tensor, (1, terms, 1)))
        if rank == self.capped((terms + 1,)):
            return Fit(self.by_fibres(tensor), 0.0)
        sizes = [terms + max(4, terms // 2)] * len(self.shape)
        return self.compressed_first(tensor, rank, sizes, target)

    def at_tolerance(self, tensor: Source, tol: float) -> Fit:
        if len(self.shape) == 2 and isinstance(tensor, DenseTensor):
            return _of_train(TrainSVD(self.shape).at_tolerance(tensor, tol))
        return super().at_tolerance(tensor, tol)

    # Starts

    def starts(self, tensor: DenseTensor, rank: Ranks) -> Iterator[Factors]:
        if (factors := self.by_eigenvectors(tensor, *rank)) is not None:
            yield factors
        yield self.leading(tensor, *rank)

    def leading(self, tensor: Source, terms: int) -> Factors:
        """Return each mode's leading singular vectors, and random ones where those run out."""
        factors = []
        for mode, size in enumerate(self.shape):
            if isinstance(tensor, SparseTensor):
                basis = tensor.leading(mode, terms)
            else:
                basis = truncate(tensor, mode, Limit(terms)).basis
            # Singular vectors can be a saddle point, from which a little noise lets sweeps escape.
            factor = run.rng().standard_normal((size, terms)).astype(basis.dtype) / math.sqrt(size)
            factor[:, : basis.shape[1]] *= 0.01
            factor[:, : basis.shape[1]] += basis
            factors.append(factor)
        return factors

    def by_eigenvectors(self, tensor: DenseTensor, terms: int) -> Factors | None:
        """Solve a pencil of two slices, which is exact for a tensor of this rank.

        The modes are merged into three, two of which must be at least as long as the rank.
        """

        def merged(cuts: Ranks) -> list[int]:
            return [math.prod(self.shape[a:b]) for a, b in itertools.pairwise(cuts)]

        order = len(self.shape)
        options = [(0, *cuts, order) for cuts in itertools.combinations(range(1, order), 2)]
        cuts = max(options, key=lambda cuts: sorted(merged(cuts))[1] * (min(merged(cuts)) > 1))
        cube = tensor.reshaped(sizes := merged(cuts))
        short, other, long = np.argsort(sizes).tolist()
        if terms == 1 or sizes[short] == 1 or sizes[other] < terms:
            return None
        core, bases, _ = compress(cube, (long, other, short), by_rank((terms, terms, 2)))
        a, b = small.wide(core.values()).transpose(short, long, other)
        values, vectors = np.linalg.eig(b @ np.linalg.pinv(a))
        if core.dtype.kind != "c":  # a conjugate pair spans the same plane as its two parts
            vectors = np.where(values.imag < 0, vectors.imag, vectors.real)
        head, modes = bases[long] @ vectors, slice(*cuts[long : long + 2])
        rest = small.unfold(cube.times(long, np.linalg.pinv(head)).values(), long)
        factors = _rank_one(rest, self.shape[: modes.start] + self.shape[modes.stop :])
        factors[modes.start : modes.start] = _rank_one(head.T, self.shape[modes])
        return factors

    def by_fibres(self, tensor: DenseTensor) -> Factors:
        """Return the exact factors that have a term for each of the longest fibres."""
        longest = int(np.argmax(self.shape))
        others = self.shape[:longest] + self.shape[longest + 1 :]
        places = np.indices(others).reshape(len(others), -1)
        factors = [np.eye(size)[:, place] for size, place in zip(others, places, strict=True)]
        factors.insert(longest, small.unfold(tensor.values(), longest))
        return factors

    # Sweeps

    def sweep(self, tensor: Source, fit: Fit) -> Fit:
        factors = list(fit.factors)
        grams = [x.T @ x.conj() for x in factors]
        for mode, products in tensor.khatri_rao_products(factors):
            gram = reduce(np.multiply, grams[:mode] + grams[mode + 1 :])
            factors[mode] = x = self.solve(products, gram, factors[mode], fit.error)
            grams[mode] = x.T @ x.conj()
        change = np.vdot(x, x @ gram - 2 * products).real
        return self.measured(tensor, factors, 1 + change / tensor.energy)

    def solve(self, products: Matrix, gram: Matrix, factor: Matrix, error: float) -> Matrix:
        return small.least_squares(products, gram, _GUARD * error)

    # Using factors

    def halves(self, factors: Factors) -> tuple[Matrix, Matrix]:
        cut = small.middle(self.shape)
        return small.khatri_rao(factors[:cut]), small.khatri_rao(factors[cut:]).T

    def error(self, tensor: Source, factors: Factors) -> float:
        if isinstance(tensor, DenseTensor):
            return super().error(tensor, factors)
        mode, products = next(tensor.khatri_rao_products(factors))
        own = np.sum(math.prod(x.T @ x.conj() for x in factors)).real
        change = own - 2 * np.vdot(factors[mode], products).real
        return math.sqrt(max(1 + change / tensor.energy, 0))

    def mirrored(self, factors: Factors) -> Factors:
        return factors[::-1]

    def standard(self, factors: Factors) -> tuple[Factors, int]:
        """Return falling weights, and then the factors with columns of norm 1."""
        norms = [np.linalg.norm(x, axis=0) for x in factors]
        weights = np.prod(norms, axis=0)
        order = np.argsort(-weights, kind="stable")
        units = [x / np.where(n > 0, n, 1) for x, n in zip(factors, norms, strict=True)]
        return [weights[order], *(x[:, order] for x in units)], 0


def _of_train(fit: Fit) -> Fit:
    left, right = fit.factors
    return Fit([left[0], right[..., 0].T], fit.error)


def _rank_one(rows: Matrix, shape: Ranks) -> Factors:
    """Approximate each row, as a tensor of this shape, by one outer product."""
    factors = []
    for size in shape[:-1]:
        slices = rows.reshape(len(rows), size, -1)
        vectors = np.linalg.eigh(slices @ small.adjoint(slices))[1][..., -1:]
        factors.append(vectors[..., 0].T)
        rows = (small.adjoint(vectors) @ slices)[:, 0]
    return [*factors, rows.T]
