"""What every method provides, and how it meets a size or a tolerance by default."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from gtnly import ops, ranks
from gtnly.backend import Array
from gtnly.decompose import run
from gtnly.decompose.dense import TILE, DenseTensor
from gtnly.decompose.sparse import SparseTensor
from gtnly.ranks import Ranks

Source: TypeAlias = DenseTensor | SparseTensor
#: Arrays in the order of `Method.shapes`. Tucker has None for a mode that it leaves whole.
Factors: TypeAlias = list[Any]
Put: TypeAlias = Callable[[np.ndarray], Array]

#: The search for a rank that meets a tolerance ends here.
MAX_SEARCHED_RANK = 1024


class Fit(NamedTuple):
    factors: Factors
    #: The norm of the residual, relative to the tensor's.
    error: float


class Method:
    """A way to decompose tensors of one shape, with at most `sweeps` sweeps of refinement."""

    name: ClassVar[str]
    #: Whether it takes a `SparseTensor`.
    sparse: ClassVar[bool] = False

    def __init__(self, shape: Sequence[int], sweeps: int | None = None) -> None:
        self.shape, self.sweeps = tuple(shape), sweeps

    # Sizes

    def capped(self, rank: Ranks) -> Ranks:
        """Return the format's full list of ranks, none larger than is of any use."""
        raise NotImplementedError

    def shapes(self, rank: Ranks) -> list[Any]:
        """Return the shapes of the factors."""
        raise NotImplementedError

    def size(self, rank: Ranks) -> int:
        return sum(math.prod(shape) for shape in self.shapes(rank) if shape)

    def budget(self, keep: float, entries: int | None = None) -> int:
        """Return the parameters that a share of the tensor's entries, or of `entries`, allows."""
        return ranks.budget(keep, entries or math.prod(self.shape), self.size(self.capped((1,))))

    # Fitting

    def at_rank(self, tensor: Any, rank: Ranks, target: float = 0.0) -> Fit:
        """Fit factors of these ranks. Sweeps may end once the error is at most `target`."""
        raise NotImplementedError

    def sweep(self, tensor: Any, fit: Fit) -> Fit:
        """Improve each factor once, given factors and roughly their error."""
        raise NotImplementedError

    def ahead(self, previous: Factors, current: Factors, momentum: float) -> Factors:
        """Return the factors from which the next sweep should start."""
        return current

    def at_size(self, tensor: Any, parameters: int) -> Fit:
        """Fit factors with at most so many parameters."""
        return self.at_rank(tensor, ranks.largest_within(parameters, self.capped, self.size))

    def probed(
        self, parameters: int, probe: Callable[[Ranks], tuple[Fit, Sequence[np.ndarray]]]
    ) -> tuple[Fit, list[Ranks]]:
        """Fit larger factors, whose spectra show how the ranks should share the parameters.

        `probe` gives a fit and each rank's spectrum. Return the last fit, and ranks to try on it.
        """
        rank = ranks.largest_within(3 * parameters, self.capped, self.size)
        for _ in range(6):
            fit, spectra = probe(rank)
            shared = _share_out(spectra, self.size, parameters)
            pairs = zip(shared, self.capped((2**31,)), strict=True)
            wider = self.capped(tuple(min(2 * r, most) for r, most in pairs))
            if not any(r == old < new for r, old, new in zip(shared, rank, wider, strict=True)):
                break
            rank = wider
        even = ranks.largest_within(parameters, self.capped, self.size)
        return fit, list(dict.fromkeys([self.capped(shared), even]))

    def at_tolerance(self, tensor: Any, tol: float) -> Fit:
        """Fit small factors whose error is at most `tol`."""
        return self.search(lambda rank: self.at_rank(tensor, rank, tol), tol)

    def search(self, fit_at: Callable[[Ranks], Fit], tol: float) -> Fit:
        """Double one rank for all bonds until it meets `tol`, then bisect to within 5%."""
        low, high, before = 0, 1, 1.0
        while (best := self._tried(fit_at, high)).error > tol:
            # Further terms seldom gain more than the last ones did.
            reach = (
                4 * max(before**2 - best.error**2, 0) / (high - low) * (MAX_SEARCHED_RANK - high)
            )
            nearly_full = self.capped((4 * high,)) == self.capped((8 * high,))  # which is exact
            hopeless = high >= 16 and best.error**2 - reach > tol**2 and not nearly_full
            if hopeless or self.capped((high,)) == self.capped((2 * high,)):
                raise ranks.UnreachableError(
                    f"tol={tol:.3g} is out of reach for {self.name}: at rank {high} the error is "
                    f"{best.error:.3g}, and no rank up to the limit of {MAX_SEARCHED_RANK} is "
                    "expected to meet it. Raise tol, or pass rank."
                )
            low, high, before = high, 2 * high, best.error
        return self.bisected(fit_at, tol, low, high, best)

    def bisected(
        self, fit_at: Callable[[Ranks], Fit], tol: float, low: int, high: int, best: Fit
    ) -> Fit:
        """Narrow down a rank between `low`, which misses `tol`, and `high`, whose fit is `best`."""
        while high - low > max(1, high // 20):
            rank = (low + high) // 2
            if (fit := self._tried(fit_at, rank)).error <= tol:
                high, best = rank, fit
            else:
                low = rank
        return best

    def _tried(self, fit_at: Callable[[Ranks], Fit], rank: int) -> Fit:
        run.tick(rank=rank)
        return fit_at(self.capped((rank,)))

    # Using factors

    def parts(self, factors: Factors, put: Put) -> Iterator[Array]:
        """Yield the tensor in consecutive parts, on the device to which `put` moves factors."""
        left, right = map(put, self.halves(factors))
        for rows in row_blocks(left, right.shape[1]):
            yield ops.matmul(rows, right)

    def halves(self, factors: Factors) -> tuple[np.ndarray, np.ndarray]:
        """Return two matrices whose product holds the tensor."""
        raise NotImplementedError

    def error(self, tensor: Any, factors: Factors) -> float:
        """Measure the relative error."""
        return math.sqrt(tensor.distance(self.parts(factors, tensor.put)) / tensor.energy)

    def mirrored(self, factors: Factors) -> Factors:
        """Return the factors of the tensor whose modes are in the opposite order."""
        return [core.transpose() for core in factors[::-1]]

    def mirrored_ranks(self, rank: Ranks) -> Ranks:
        return rank[::-1]

    def mirror(self) -> Method:
        """Return the method for the tensor whose modes are in the opposite order."""
        return type(self)(self.shape[::-1], self.sweeps)

    def standard(self, factors: Factors) -> tuple[Factors, int]:
        """Return the arrays that users get, and which of them carries the tensor's scale."""
        return factors, len(factors) - 1


def row_blocks(left: Array, columns: int) -> Iterator[Array]:
    """Cut a matrix into blocks of rows that each stand for about a tile of the tensor."""
    rows = left.shape[0]
    step = max(TILE // columns, min(8, rows // 16), 1) if isinstance(left, np.ndarray) else rows
    for start in range(0, rows, step):
        yield left[start : start + step]


def _share_out(
    energies: Sequence[np.ndarray], size: Callable[[Ranks], int], parameters: int
) -> Ranks:
    """Spend parameters on the bonds where each gains the most, given their spectra."""
    rank = (1,) * len(energies)
    open_bonds = {n for n, values in enumerate(energies) if len(values) > 1}
    while open_bonds:
        spent, offers = size(rank), []
        for n in sorted(open_bonds):
            wider = (*rank[:n], rank[n] + 1, *rank[n + 1 :])
            if rank[n] == len(energies[n]) or (total := size(wider)) > parameters:
                open_bonds.remove(n)
            else:
                offers.append((energies[n][rank[n]] / max(total - spent, 1), wider))
        rank = max(offers)[1] if offers else rank
    return rank
