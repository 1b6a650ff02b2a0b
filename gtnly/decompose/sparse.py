"""A sparse tensor, in memory proportional to its entries. SciPy's kernels multiply it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import Self

import numpy as np
from scipy.sparse import csc_array, csr_array

from gtnly.decompose import run, small
from gtnly.decompose.dense import DenseTensor
from gtnly.decompose.small import Matrix

#: The most entries in a dense array that is made from a sparse tensor: 2 GiB.
MAX_DENSE_ENTRIES = 2**28


def require_room(entries: int, remedy: str) -> None:
    if entries > MAX_DENSE_ENTRIES:
        raise ValueError(
            f"This needs a dense array of {entries:,} entries, past the limit of "
            f"{MAX_DENSE_ENTRIES:,} for sparse input. {remedy}"
        )


class Fibres:
    """The fibres along one mode that have entries, as the rows of a matrix."""

    def __init__(self, tensor: SparseTensor, mode: int) -> None:
        others = [n for n in range(len(tensor.shape)) if n != mode]
        order = np.lexsort(tensor.coordinates[others[::-1]])
        coordinates = tensor.coordinates[:, order]
        changes = np.diff(coordinates[others], prepend=-1).any(axis=0)
        starts = np.append(np.flatnonzero(changes), len(order))
        #: For each other mode, where on it each fibre lies.
        self.places = {n: coordinates[n, starts[:-1]] for n in others}
        self.shape, self.count = tensor.shape, len(starts) - 1
        self.matrix = csr_array(
            (tensor.entries[order], coordinates[mode], starts), (self.count, tensor.shape[mode])
        )

    def adder(self, modes: Sequence[int]) -> csc_array:
        """Return the matrix that sums the fibres which share a place on these modes."""
        shape = [self.shape[n] for n in modes]
        rows = np.zeros(self.count, int)
        for n in modes:
            rows = rows * self.shape[n] + self.places[n]
        ones = np.ones(self.count, self.matrix.dtype), rows, np.arange(self.count + 1)
        return csc_array(ones, (math.prod(shape), self.count))


class SparseTensor:
    """Entries in double precision, at distinct coordinates (modes, entries)."""

    eps = 2.0**-52

    def __init__(self, coordinates: np.ndarray, entries: np.ndarray, shape: Sequence[int]) -> None:
        self.coordinates, self.entries, self.shape = coordinates, entries, tuple(shape)
        self.dtype, self.size = entries.dtype, math.prod(shape)
        self._fibres: dict[int, Fibres] = {}

    @cached_property
    def energy(self) -> float:
        return float(np.vdot(self.entries, self.entries).real)

    @classmethod
    def summed(cls, coordinates: np.ndarray, entries: np.ndarray, shape: Sequence[int]) -> Self:
        """Add up the entries that share a cell, as every sparse library does."""
        order = np.lexsort(coordinates[::-1])
        coordinates = coordinates[:, order].astype("int64")
        starts = np.flatnonzero(np.diff(coordinates, prepend=-1).any(axis=0))
        sums = np.add.reduceat(entries[order], starts)
        return cls(coordinates[:, starts], sums, [int(size) for size in shape])

    def fibres(self, mode: int) -> Fibres:
        if mode not in self._fibres:
            self._fibres[mode] = Fibres(self, mode)
        return self._fibres[mode]

    def dense(self) -> np.ndarray:
        require_room(self.size, "gt.decompose.cp and gt.decompose.tucker keep it sparse.")
        array = np.zeros(self.shape, self.dtype)
        array[tuple(self.coordinates)] = self.entries
        return array

    def leading(self, mode: int, rank: int) -> Matrix:
        """Return roughly the leading left singular vectors of an unfolding."""
        matrix, size = self.fibres(mode).matrix, self.shape[mode]
        require_room(size * rank, "Lower the rank.")
        if size <= 256:
            return np.linalg.eigh((matrix.T @ matrix.conj()).toarray())[1][:, ::-1][:, :rank]
        basis = run.rng().standard_normal((size, min(size, rank + 6)))
        for _ in range(4):
            run.tick()
            parts = np.array_split(basis, -(-basis.shape[1] // 16), axis=1)
            image = np.hstack([matrix.T @ (matrix @ part.conj()).conj() for part in parts])
            basis = small.orthonormal(
                image @ np.linalg.eigh(small.adjoint(image) @ image)[1][:, ::-1]
            )
        return basis[:, :rank]

    def khatri_rao_products(self, factors: Sequence[Matrix]) -> Iterator[tuple[int, Matrix]]:
        """Yield the unfolding times the conjugate Khatri-Rao product of the other factors."""
        longest = int(np.argmax(self.shape))
        fibres = self.fibres(longest)

        def rows(mode: int) -> Matrix:
            return np.ascontiguousarray(factors[mode].conj()).take(fibres.places[mode], axis=0)

        shared = fibres.matrix @ factors[longest].conj()
        for mode in fibres.places:
            others = (rows(n) for n in fibres.places if n != mode)
            yield mode, fibres.adder([mode]) @ reduce(_times_into, others, shared)
        del shared
        yield longest, fibres.matrix.T @ reduce(_times_into, map(rows, fibres.places))

    def projections(self, factors: Sequence[Matrix | None]) -> Iterator[tuple[int, DenseTensor]]:
        """Yield the tensor times the adjoints of the other modes' factors, where there are any."""
        for mode in range(len(factors)):
            if factors[mode] is not None:
                yield mode, self.projected([*factors[:mode], None, *factors[mode + 1 :]])

    def projected(self, factors: Sequence[Matrix | None]) -> DenseTensor:
        """Multiply modes by the adjoints of their factors."""
        used = {n: factor.conj() for n, factor in enumerate(factors) if factor is not None}
        kept = [n for n in range(len(factors)) if n not in used]
        if not used:
            return DenseTensor(self.dense())
        *looped, widest = sorted(used, key=lambda n: used[n].shape[1])
        shape = [self.shape[n] for n in kept] + [used[n].shape[1] for n in (*looped, widest)]
        require_room(math.prod(shape), "Lower the ranks.")
        fibres = self.fibres(widest)
        partial, adder = fibres.matrix @ used[widest], fibres.adder(kept)
        ones, result = adder.data, np.empty(shape, self.dtype)
        target = result.reshape(adder.shape[0], -1, shape[-1])
        for place, columns in enumerate(np.ndindex(*shape[len(kept) : -1])):
            run.tick()
            weights = (
                used[n][:, c].take(fibres.places[n]) for n, c in zip(looped, columns, strict=True)
            )
            adder.data = reduce(_times_into, weights, ones)
            target[:, place] = adder @ partial
        return DenseTensor(result).transposed(np.argsort([*kept, *looped, widest]).tolist())


def _times_into(shared: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    fresh = fresh.astype(np.result_type(shared, fresh), copy=False)
    return np.multiply(shared, fresh, out=fresh)
