"""The large tensor, and the few products that read it.

An array in host memory is read a tile at a time, so it is never copied or converted whole, and
may be memory-mapped. An array on a device stays there, and is one tile.
"""

from __future__ import annotations

import itertools
import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from gtnly import linalg, ops
from gtnly.backend import Array
from gtnly.decompose import run, small
from gtnly.decompose.small import Matrix

Key: TypeAlias = tuple[slice, slice, slice]

#: The entries in a tile, which should fit the processor's cache.
TILE = 2**18
#: A result with at most this many entries moves to the host, in double precision.
SMALL = 2**15
#: What is derived from a memory-mapped array goes to a temporary file past this many bytes.
SPILL_BYTES = 2**26


def allocate(shape: Sequence[int], dtype: Any, mapped: bool) -> np.ndarray:
    """Return an empty array. A large one that is `mapped` lies in a file that has no name."""
    if mapped and math.prod(shape) * np.dtype(dtype).itemsize > SPILL_BYTES:
        with tempfile.TemporaryFile() as file:
            return np.asarray(np.memmap(file, dtype, "w+", shape=tuple(shape)))
    return np.empty(shape, dtype)


class DenseTensor:
    """A row-major array whose values count as ``array / scale``, computed in `dtype`."""

    def __init__(
        self, array: Array, dtype: Any = None, scale: float = 1.0, mapped: bool = False
    ) -> None:
        self.array, self.scale, self.mapped = array, scale, mapped
        self.shape: tuple[int, ...] = tuple(array.shape)
        self.size = math.prod(self.shape)
        self.on_host = isinstance(array, np.ndarray)
        self.dtype: np.dtype = np.dtype(
            dtype or (array.dtype if self.on_host else ops.dtype(array))
        )
        #: The relative size of a rounding error.
        self.eps = 2.0**-23 if self.dtype.char in "fF" else 2.0**-52

    # Other views of the same values

    def reshaped(self, shape: Sequence[int]) -> DenseTensor:
        tensor = DenseTensor(small.reshape(self.array, shape), self.dtype, self.scale, self.mapped)
        if "energy" in vars(self):
            tensor.energy = self.energy
        return tensor

    def widened(self) -> DenseTensor:
        """Return the tensor to be computed in double precision."""
        dtype = np.promote_types(self.dtype, "float64")
        return DenseTensor(self.array, dtype, self.scale, self.mapped)

    def transposed(self, order: Sequence[int]) -> DenseTensor:
        """Return a copy with its modes in another order."""
        array = ops.transpose(self.array, order)
        if self.on_host and not array.flags.c_contiguous:
            array, view = allocate(array.shape, array.dtype, self.mapped), array
            array[...] = view
        return DenseTensor(array, self.dtype, self.scale, self.mapped)

    # Reading

    def put(self, factor: np.ndarray) -> Array:
        """Return a factor on the tensor's device, in its precision."""
        if self.on_host:
            return factor.astype(self.dtype, copy=False)
        return ops.tensor(factor, self.dtype.name, like=self.array)

    def read(self, part: Array) -> Array:
        """Return the values that a part of `array` stands for."""
        if self.on_host:
            part = part.astype(self.dtype, copy=False)
        else:
            part = ops.cast(part, self.dtype.name)
        return part if self.scale == 1 else part / self.scale

    @property
    def _as_it_lies(self) -> bool:
        """Whether BLAS can read a host array without conversion."""
        return self.scale == 1 and self.array.dtype == self.dtype and self.array.flags.aligned

    def values(self) -> np.ndarray:
        """Return all the values on the host. Many stay in single precision, to save memory."""
        if self.size <= TILE or not self.on_host:
            values = small.wide(self.array)
            return values if self.scale == 1 else values / self.scale
        return self.read(self.array)

    def tiles(
        self, mode: int, whole: bool = False, entries: int = TILE
    ) -> Iterator[tuple[Key, Array]]:
        """Yield parts of the tensor as (before, mode, after); with `whole`, all of the mode."""
        sizes = before, size, after = small.around(self.shape, mode)
        array = small.reshape(self.array, sizes)
        if self.size <= TILE or not self.on_host:
            yield (slice(None),) * 3, self.read(array)
            return
        # Products are efficient on tiles with 512 vectors or more, if that is a small part.
        vectors = max(entries // size, min(512, before * after // 16), 1)
        if not whole:
            vectors = max(vectors, min(512, before * after))
        width = min(after, vectors)
        steps = max(1, vectors // after), size if whole else max(entries // vectors, 1), width
        cuts = [
            [slice(i, i + k) for i in range(0, n, k)] for n, k in zip(sizes, steps, strict=True)
        ]
        for key in itertools.product(*cuts):
            run.tick()
            yield key, self.read(array[key])  # type: ignore[misc]

    @cached_property
    def energy(self) -> float:
        """The sum of the squared magnitudes."""
        if self.size <= TILE or not self.on_host:
            return linalg.squared_norm(self.read(self.array))
        flat = self.array.reshape(-1)
        parts = (flat[start : start + TILE] for start in range(0, self.size, TILE))
        return sum(linalg.squared_norm(self.read(part)) for part in parts)

    def distance(self, parts: Iterable[Array]) -> float:
        """Return the squared distance to a tensor that comes in consecutive parts."""
        return sum(linalg.squared_norm(own - part) for _, own, part in self.beside(parts))

    def beside(self, parts: Iterable[Array]) -> Iterator[tuple[slice, Array, Array]]:
        """Yield each of another tensor's consecutive parts, flat, after its place and our own."""
        flat, start = small.reshape(self.array, (-1,)), 0
        for part in parts:
            place = slice(start, start := start + math.prod(part.shape))
            yield place, self.read(flat[place]), small.reshape(part, (-1,))

    # Products

    def times(self, mode: int, matrix: Matrix) -> DenseTensor:
        """Multiply each vector along a mode by an (out, in) matrix."""
        shape = (*self.shape[:mode], len(matrix), *self.shape[mode + 1 :])
        before, size, after = small.around(self.shape, mode)
        if before > 256 and 1 < after <= 32 // len(matrix):  # one product, not many tiny ones
            wider = np.kron(matrix, np.eye(after))
            return self.reshaped((before, size * after)).times(1, wider).reshaped(shape)
        factor = self.put(matrix)
        if self.size <= TILE or not self.on_host:
            result = small.times(self.read(self.array), mode, factor)
        else:
            result = allocate(shape, self.dtype, self.mapped)
            self._times_into(result.reshape(before, -1, after), mode, factor)
        if math.prod(shape) <= SMALL:
            return DenseTensor(small.wide(result))
        return DenseTensor(result, mapped=self.mapped)

    def _times_into(self, target: np.ndarray, mode: int, factor: Matrix) -> None:
        run.tick()
        if not self._as_it_lies:
            for (before, inner, after), tile in self.tiles(mode):
                part = small.times(tile, 1, factor[:, inner])
                target[before, :, after] = target[before, :, after] + part if inner.start else part
        elif target.shape[2] == 1:
            np.matmul(self.array.reshape(len(target), -1), factor.T, out=target[..., 0])
        else:
            np.matmul(factor, self.array.reshape(small.around(self.shape, mode)), out=target)

    def times_each(self, matrices: dict[int, Matrix]) -> DenseTensor:
        """Multiply several modes in turn. Neighbours with few rows share a pass over the tensor."""
        tensor, pending = self, list(matrices)
        while pending:
            group, matrix = [pending[0]], matrices[pending.pop(0)]
            while pending and abs(pending[0] - group[-1]) == 1 and tensor.size > SMALL:
                pair = (matrix, matrices[pending[0]])[:: pending[0] - group[-1]]
                if len(pair[0]) * len(pair[1]) > 32 or pair[0].size * pair[1].size > SMALL:
                    break
                matrix = np.kron(*pair)
                group.append(pending.pop(0))
            if len(group) == 1:
                tensor = tensor.times(group[0], matrix)
                continue
            shape = [
                len(matrices[n]) if n in group else size for n, size in enumerate(tensor.shape)
            ]
            merged = tensor.reshaped((math.prod(shape[: min(group)]), matrix.shape[1], -1))
            tensor = merged.times(1, matrix).reshaped(shape)
        return tensor

    def gram(self, mode: int) -> Array:
        """Return the Gram matrix of a mode's unfolding, on the device, in double precision."""
        dtype, total = np.promote_types(self.dtype, "float64").name, None
        for _, tile in self.tiles(mode, whole=True, entries=self._tile_for(mode)):
            part = small.gram(tile)
            if total is None:
                total = ops.cast(part, dtype)
            else:
                total += part
        return total

    def cross(self, mode: int, other: DenseTensor) -> Matrix:
        """Contract with the conjugate of a smaller tensor over all modes but one."""
        result = np.zeros((self.shape[mode], other.shape[mode]), self.widened().dtype)
        theirs = self._adopt(other, mode)
        for (before, inner, after), tile in self.tiles(mode, entries=self._tile_for(mode)):
            result[inner] += small.wide(small.cross(tile, theirs[before, :, after], 1))
        return result

    def missed(self, mode: int, basis: Matrix, projection: DenseTensor) -> float:
        """Return the energy that a projection on a basis leaves out, without cancellation."""
        theirs, factor = self._adopt(projection, mode), self.put(basis)
        return sum(
            linalg.squared_norm(tile - small.times(theirs[before, :, after], 1, factor[inner]))
            for (before, inner, after), tile in self.tiles(mode)
        )

    def triangle(self, mode: int) -> Matrix:
        """Return a square matrix with the unfolding's singular values and left vectors."""
        upper: list[Array] = []
        for _, tile in self.tiles(mode, whole=True):
            rows = ops.transpose(small.unfold(tile, 1))
            upper = [linalg.triangle(ops.concatenate([*upper, rows]) if upper else rows)]
        return small.wide(upper[0]).T

    def _tile_for(self, mode: int) -> int:
        """Return a larger tile if its unfolding is a view, which need not fit the cache."""
        views = self.on_host and self._as_it_lies and self.dtype.kind == "f"
        return 8 * TILE if views and 1 in small.around(self.shape, mode) else TILE

    def _adopt(self, other: DenseTensor, mode: int) -> Array:
        array = self.put(other.array) if other.on_host else other.array
        return small.reshape(array, small.around(other.shape, mode))

    # What the iterative methods ask of a dense or sparse tensor, for each mode in turn

    def projections(self, factors: Sequence[Any]) -> Iterator[tuple[int, DenseTensor]]:
        """Yield the tensor times the adjoints of the other modes' factors, where there are any."""
        modes = [mode for mode, factor in enumerate(factors) if factor is not None]

        def project(tensor: DenseTensor, kept: range, dropped: range) -> DenseTensor:
            # From the outside in, since products on the first and last modes are the fastest.
            order = [modes[n] for n in dropped[:: 1 if dropped[0] < kept[0] else -1]]
            return tensor.times_each({mode: small.adjoint(factors[mode]) for mode in order})

        sizes = [self.shape[mode] for mode in modes]
        for n, projection in small.each_mode(self, sizes, range(len(modes)), project):
            yield modes[n], projection

    def khatri_rao_products(self, factors: Sequence[Matrix]) -> Iterator[tuple[int, Matrix]]:
        """Yield the unfolding times the conjugate Khatri-Rao product of the other factors."""

        def contract(partial: Array, kept: range, dropped: range) -> Array:
            rows, first = small.khatri_rao([factors[n] for n in dropped]).conj().T, dropped[0] == 0
            if partial is None:
                return self.half_contracted(rows, first)
            rows, (rank, size) = self.put(rows)[:, None], rows.shape
            if dropped[0] < kept[0]:
                return small.matmul(rows, small.reshape(partial, (rank, size, -1)))
            return small.matmul(small.reshape(partial, (rank, -1, size)), rows, transpose_b=True)

        for mode, product in small.each_mode(None, self.shape, range(len(factors)), contract):
            yield mode, small.wide(product).reshape(-1, self.shape[mode]).T

    def half_contracted(self, rows: Matrix, first: bool) -> Array:
        """Contract the first or last modes with each of `rows`, giving (rows, other modes)."""
        factor, size = self.put(rows), rows.shape[1]
        shape = (size, self.size // size)[:: 1 if first else -1]
        if not self.on_host or self._as_it_lies:
            return small.matmul(factor, self.read(small.reshape(self.array, shape)), not first)
        product = self.put(self.reshaped(shape).times(0 if first else 1, rows).array)
        return product if first else np.ascontiguousarray(product.T)
