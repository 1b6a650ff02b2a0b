"""CuPy: NumPy's backend on the GPU's modules, less whatever would wait for the GPU."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import cupy
import cupyx.scipy.sparse

from gtnly.backend.base import Array, Pattern, setting
from gtnly.backend.devices import Device
from gtnly.backend.numpy import NumpyBackend

#: While checks are deferred: for each size of an axis, the largest index so far.
_largest: ContextVar[dict[int, Array] | None] = ContextVar("largest", default=None)


class CupyBackend(NumpyBackend):
    name = "cupy"
    xp = cupy
    special_module = "cupyx.scipy.special"

    def has(self, device: Device) -> bool:
        if device.kind != "cuda" or not cupy.cuda.is_available():
            return False
        return (device.number or 0) < cupy.cuda.runtime.getDeviceCount()

    def device_of(self, x: Array) -> Device:
        return Device("cuda", x.device.id)

    def accelerated(self, x: Array) -> bool:
        return True

    def on(self, device: Device) -> AbstractContextManager[Any]:
        return cupy.cuda.Device(device.number)

    def from_numpy(self, array: Array, like: Array = None) -> Array:
        with cupy.cuda.Device(None if like is None else like.device.id):
            return cupy.asarray(array)

    def to_numpy(self, x: Array) -> Array:
        return cupy.asnumpy(x)

    def host_view(self, x: Array) -> None:
        return None

    @contextmanager
    def deferred_checks(self) -> Iterator[None]:
        with setting(_largest, largest := dict[int, Array]()):
            yield
        found = cupy.stack(list(largest.values())).tolist() if largest else []
        for size, index in zip(largest, found, strict=True):
            if index >= size:
                raise IndexError(f"Indices must lie in [0, {size}); one lies outside.")

    def check_indices(self, indices: Array, size: int) -> None:
        if (largest := _largest.get()) is None:
            super().check_indices(indices, size)
        elif indices.size:  # until the check, an index outside wraps around and does no harm
            largest[size] = cupy.maximum(indices.astype("uint64").max(), largest.get(size, 0))

    def scatter_add(self, x: Array, indices: Array, size: int) -> Array:
        self.check_indices(indices, size)
        total = self.zeros((size, *x.shape[1:]), x)
        cupy.add.at(total, indices, x)
        return total

    def sparse_matrix(self, values: Array, pattern: Pattern, transposed: bool) -> Any:
        # Given the arrays, the constructor would wait for the GPU to check them, at every call.
        shape = pattern.shape[:: -1 if transposed else 1]
        matrix = cupyx.scipy.sparse.csr_matrix(shape, dtype=values.dtype)
        arrays = map(cupy.ascontiguousarray, pattern.by_rows(self, values, transposed))
        matrix.data, matrix.indices, matrix.indptr = arrays
        matrix.has_canonical_format = True
        return matrix


BACKEND = CupyBackend()
