"""CP and Tucker with no negative entries, by hierarchical alternating least squares (HALS)."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from gtnly.decompose import run, small
from gtnly.decompose.dense import DenseTensor
from gtnly.decompose.methods.alternating import Alternating
from gtnly.decompose.methods.base import Factors, Fit, Method, Source
from gtnly.decompose.methods.cp import CP
from gtnly.decompose.methods.tucker import Tucker, through
from gtnly.decompose.small import Matrix
from gtnly.ranks import Ranks


def improved(products: Matrix, gram: Matrix, factor: Matrix) -> Matrix:
    """Move towards the non-negative solution of ``factor @ gram = products``, column by column."""
    diagonal = np.where(gram.diagonal() > 0, gram.diagonal(), 1)[:, None]
    columns, goals, coupling = factor.T.copy(), products.T / diagonal, gram / diagonal
    np.fill_diagonal(coupling, 0)
    for _ in range(3):
        for column, goal, weights in zip(columns, goals, coupling, strict=True):
            np.maximum(goal - weights @ columns, 0, out=column)
    columns[~columns.any(axis=1)] = 1e-12 * (columns.max() or 1)  # so that the term can come back
    return columns.T


def _larger_side(basis: Matrix) -> Matrix:
    """Keep the positive or the negative part of each singular vector, and a little of the rest."""
    basis = basis * np.where(np.sum(basis * abs(basis), axis=0) < 0, -1, 1)
    return np.maximum(basis, 0) + 0.05 * abs(basis).mean(axis=0)


class Nonnegative(Alternating):
    def ahead(self, previous: Factors, current: Factors, momentum: float) -> Factors:
        factors = super().ahead(previous, current, momentum)
        return [x if x is None else np.maximum(x, 0) for x in factors]

    at_size, at_tolerance = Method.at_size, Method.at_tolerance


class NonnegativeCP(Nonnegative, CP):
    name = "non-negative CP"

    def at_rank(self, tensor: Source, rank: Ranks, target: float = 0.0) -> Fit:
        self.check(rank)
        if isinstance(tensor, DenseTensor) and rank == self.capped((rank[0] + 1,)):
            factors = [np.maximum(x, 0) for x in self.by_fibres(tensor)]
            return Fit(factors, self.error(tensor, factors))
        return self.best_of(tensor, self.starts(tensor, rank), target)

    def starts(self, tensor: Source, rank: Ranks) -> Iterator[Factors]:
        leading = [_larger_side(x) for x in self.leading(tensor, *rank)]
        for factors in (leading, [run.rng().random(x.shape) for x in leading]):
            energy = np.sum(math.prod(x.T @ x for x in factors))
            yield [x * (tensor.energy / energy) ** (0.5 / len(factors)) for x in factors]

    def solve(self, products: Matrix, gram: Matrix, factor: Matrix, error: float) -> Matrix:
        return improved(products, gram, factor)


class NonnegativeTucker(Nonnegative, Tucker):
    name = "non-negative Tucker"

    def at_rank(self, tensor: Source, rank: Ranks, target: float = 0.0) -> Fit:
        return self.best_of(tensor, self.starts(tensor, rank), target)

    def starts(self, tensor: Source, rank: Ranks) -> Iterator[Factors]:
        core, *bases = Tucker(self.shape, 0, self.modes).at_rank(tensor, rank).factors
        core = small.wide(core)
        for pick in (_extremes, _larger_side):
            factors = [x if x is None else pick(x) for x in bases]
            pairs = zip(factors, bases, strict=True)
            projection = through(core, [x if x is None else x.T @ basis for x, basis in pairs])
            yield [_improved_core(projection, factors, np.zeros_like(core)), *factors]

    def sweep(self, tensor: Source, fit: Fit) -> Fit:
        core, *factors = fit.factors
        for mode, projection in tensor.projections(factors):
            grams = [None if x is None or n == mode else x.T @ x for n, x in enumerate(factors)]
            gram = small.cross(through(core, grams), core, mode)
            factors[mode] = improved(projection.cross(mode, DenseTensor(core)), gram, factors[mode])
        projected = small.wide(projection.times(mode, factors[mode].T).values())
        factors = [_improved_core(projected, factors, core), *factors]
        return self.measured(tensor, factors, self._error_from(tensor, factors, projected) ** 2)

    def standard(self, factors: Factors) -> tuple[Factors, int]:
        core, *matrices = factors
        norms = [x if x is None else np.linalg.norm(x, axis=0) + 1e-300 for x in matrices]
        core = through(core, [n if n is None else np.diag(n) for n in norms])
        return [core, *(x if x is None else x / n for x, n in zip(matrices, norms, strict=True))], 0


def _extremes(basis: Matrix) -> Matrix:
    """Express each row by the most extreme ones, which gives the identity at full rank."""
    rest, picked = basis.copy(), []
    for _ in range(basis.shape[1]):
        picked.append(row := int(np.argmax(np.sum(rest**2, axis=1))))
        rest -= np.outer(rest @ rest[row], rest[row] / (rest[row] @ rest[row]))
    return np.maximum(np.linalg.solve(basis[picked].T, basis.T).T, 0)


def _improved_core(projection: np.ndarray, factors: Factors, core: np.ndarray) -> np.ndarray:
    """Take accelerated projected gradient steps, each entry by its own safe step size."""
    grams = [x if x is None else x.T @ x for x in factors]
    steps = 1 / np.maximum(through(np.ones_like(core), grams), 1e-300)
    ahead = core
    for n in range(20):
        new = np.maximum(ahead + steps * (projection - through(ahead, grams)), 0)
        core, ahead = new, new + n / (n + 3) * (new - core)
    return core
