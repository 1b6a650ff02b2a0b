"""TT-SVD, and the rounding of a train."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from gtnly import ranks
from gtnly.decompose import small
from gtnly.decompose.dense import DenseTensor
from gtnly.decompose.methods.base import Factors, Fit, Method
from gtnly.decompose.truncate import Limit, truncate
from gtnly.ranks import Ranks

#: Given a bond's number and the energy lost so far, how far that bond may be truncated.
Rule = Callable[[int, float], Limit]


def by_rank(rank: Sequence[int]) -> Rule:
    return lambda n, lost: Limit(rank[n])


def by_energy(allowed: float, steps: int) -> Rule:
    """Give each step an even share of what the earlier ones have left."""
    return lambda n, lost: Limit(None, (allowed - lost) / (steps - n), allowed - lost)


def split(tensor: DenseTensor, rule: Rule) -> tuple[Factors, float]:
    """Split off a core at a time. Return the cores, and the energy that is lost."""
    cores, lost, rank, shape = [], 0.0, 1, tensor.shape
    for n, size in enumerate(shape[:-1]):
        rows, limit = rank * size, rule(n, lost)
        tensor = tensor.reshaped((rows, -1))
        if limit.rank == rows:
            basis = np.eye(rows)
        else:
            found = truncate(tensor, 0, limit)
            basis, tensor, lost = found.basis, found.project(tensor, 0), lost + found.tail
        cores.append(basis.reshape(rank, size, rank := basis.shape[1]))
    return [*cores, np.array(tensor.values()).reshape(rank, shape[-1], 1)], lost


def from_the_right(cores: Factors) -> Factors:
    """Return the same train with the rows of all cores but the first orthonormal."""
    cores = [small.wide(core) for core in cores]
    for n in range(len(cores) - 1, 0, -1):
        q, r = np.linalg.qr(cores[n].reshape(len(cores[n]), -1).T)
        cores[n], cores[n - 1] = q.T.reshape(-1, *cores[n].shape[1:]), cores[n - 1] @ r.T
    return cores


def rounded(cores: Factors, rule: Rule) -> tuple[Factors, float, list[np.ndarray]]:
    """Truncate a train from `from_the_right`. Also return the energy lost, and each spectrum."""
    cores, lost, spectra = list(cores), 0.0, []
    for n in range(len(cores) - 1):
        matrix = cores[n].reshape(-1, cores[n].shape[2])
        found = truncate(DenseTensor(np.ascontiguousarray(matrix)), 0, rule(n, lost))
        cores[n] = found.basis.reshape(*cores[n].shape[:2], -1)
        cores[n + 1] = small.times(cores[n + 1], 0, small.adjoint(found.basis) @ matrix)
        lost += found.tail
        spectra.append(found.energies)
    return cores, lost, spectra


class TrainSVD(Method):
    name = "TT"

    def capped(self, rank: Ranks) -> Ranks:
        return ranks.of_train(self.shape, rank)

    def shapes(self, rank: Ranks) -> list[Ranks]:
        return list(zip(rank, self.shape, rank[1:], strict=False))

    def at_rank(self, tensor: DenseTensor, rank: Ranks, target: float = 0.0) -> Fit:
        cores, lost = split(tensor, by_rank(rank[1:]))
        return Fit(cores, math.sqrt(lost / tensor.energy))

    def sweep(self, tensor: DenseTensor, fit: Fit) -> Fit:
        return self.at_rank(tensor, (*map(len, fit.factors), 1))

    def at_tolerance(self, tensor: DenseTensor, tol: float) -> Fit:
        cores, lost = split(tensor, by_energy(tol**2 * tensor.energy, len(self.shape) - 1))
        if (rank := (*map(len, cores), 1)) != self.capped(rank):  # later steps narrowed a bond
            cores = from_the_right(cores)
        return Fit(cores, math.sqrt(lost / tensor.energy))

    def at_size(self, tensor: DenseTensor, parameters: int) -> Fit:
        def larger(rank: Ranks) -> Fit:
            cores, error = self.at_rank(tensor, rank)
            return Fit(from_the_right(cores), error)

        return self.rounded_to(larger, parameters, tensor.energy)

    def rounded_to(self, larger: Callable[[Ranks], Fit], parameters: int, energy: float) -> Fit:
        """Round to a size a train from `from_the_right`, which `larger` gives at any ranks."""

        def probe(rank: Ranks) -> tuple[Fit, list[np.ndarray]]:
            fit, end = larger(rank), np.zeros(1)
            return fit, [end, *rounded(fit.factors, by_rank(rank[1:]))[2], end]

        fit, choices = self.probed(parameters, probe)
        results = (rounded(fit.factors, by_rank(rank[1:])) for rank in choices)
        cores, lost, _ = min(results, key=lambda result: result[1])
        return Fit(cores, math.sqrt(fit.error**2 + lost / energy))

    def halves(self, factors: Factors) -> tuple[np.ndarray, np.ndarray]:
        if len(factors) == 1:
            return factors[0][0], np.ones((1, 1))
        cut = small.middle(self.shape)
        return small.chain(factors[:cut])[0], small.chain(factors[cut:])[..., 0]
