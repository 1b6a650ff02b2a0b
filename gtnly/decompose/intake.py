"""Read what a user passes as a tensor and a mask, and note where results should go."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gtnly import backend, ops
from gtnly.backend import Array, Backend, devices
from gtnly.decompose import gaps, small
from gtnly.decompose.dense import TILE, DenseTensor
from gtnly.decompose.goal import LOWEST_TOL
from gtnly.decompose.methods.base import Source
from gtnly.decompose.sparse import SparseTensor
from gtnly.operators import Operator, Sparse


class Home(NamedTuple):
    """The backend and device of a user's array, and the dtype in which it is computed."""

    backend: Backend
    like: Array
    dtype: np.dtype

    def array(self, values: np.ndarray) -> Array:
        return self.backend.from_numpy(values.astype(self.dtype, order="C"), self.like)


class Input:
    """A user's tensor as it lies: `array` on the host or a device, or else `sparse`."""

    def __init__(self, data: Any, mask: Any = None, device: Any = None) -> None:
        if isinstance(data, Operator):
            data = _matrix_of(data)
        if isinstance(data, np.ma.MaskedArray):
            seen = ~np.ma.getmaskarray(data)
            data, mask = data.data, seen if mask is None else seen & _flags(mask, data.shape)
        self.sparse, like = _sparse(data)
        self.array: Array = None
        owner = backend.find(like)
        if self.sparse is None:
            view = np.asarray(data) if owner is None else owner.host_view(data)
            self.array = ops.stop_gradient(data) if view is None else np.asarray(view)
            self.shape = tuple(self.array.shape)
            self.dtype = ops.dtype(self.array)
        else:
            self.shape = self.sparse.shape
            self.dtype = ops.dtype(like) if owner else np.asarray(data.data).dtype.name
        if not math.prod(self.shape) or not self.shape:
            raise ValueError(f"Expected a tensor with entries; got the shape {self.shape}.")
        self.home = Home(owner or backend.current(), like if owner else None, _working(self.dtype))
        if device is not None:
            self._move(device)
        self.mapped = _is_mapped(self.array)
        self.mask = None if mask is None else _flags(mask, self.shape)

    def _move(self, device: Any) -> None:
        """Put the tensor on the device that is to compute. Results still go home."""
        place, on_host = devices.named(device), isinstance(self.array, np.ndarray | None)
        if place.kind == "cpu":
            self.array = self.array if on_host else ops.to_numpy(self.array)
        elif self.sparse is not None:
            raise ValueError("A sparse tensor is decomposed on the CPU, so takes no other device.")
        elif on_host or backend.of(self.array).device_of(self.array) != place:
            values = self.array if on_host else ops.to_numpy(self.array)
            with backend.using(backend.serving(device, self.home.backend.name), device):
                self.array = backend.current().from_numpy(
                    np.ascontiguousarray(values, self.home.dtype)
                )

    def require_order(self, least: int, caller: str) -> None:
        if len(self.shape) < least:
            raise ValueError(
                f"{caller} needs a tensor with {least} or more modes; got the shape {self.shape}. "
                "Reshape it, or use gt.decompose.tt with quantized=True."
            )

    def allow_for(self, tol: float | None) -> None:
        """Move to double precision if single precision could not meet a tolerance."""
        if tol is not None and tol < LOWEST_TOL["float32"]:
            self.home = self.home._replace(dtype=np.promote_types(self.home.dtype, "float64"))

    @property
    def column_major(self) -> bool:
        flags = self.array.flags if isinstance(self.array, np.ndarray) else None
        return flags is not None and flags.f_contiguous and not flags.c_contiguous

    def make_dense(self, only_if_small: bool = False) -> None:
        if self.sparse is None:
            return
        if not only_if_small or self.sparse.size <= max(2**16, 8 * len(self.sparse.entries)):
            self.array, self.sparse = self.sparse.dense(), None

    def rearrange(self, function: Callable[[Array], Array]) -> None:
        """Move the cells about, in the tensor and its mask alike."""
        self.make_dense()
        self.array, self.mask = (
            function(self.array),
            self.mask if self.mask is None else function(self.mask),
        )
        self.shape = tuple(self.array.shape)

    def interleave(self) -> None:
        """Put each of the first half of the modes beside its fellow from the second half."""
        half = len(self.shape) // 2
        self.rearrange(
            lambda x: ops.transpose(x, [n + side for n in range(half) for side in (0, half)])
        )

    def prepared(self, mirrored: bool = False) -> tuple[Source, Array, float]:
        """Return the tensor divided by a scale at which squares are safe, its flat mask, and that
        scale. The scale is 0 if all is zero. If `mirrored`, the modes are in the opposite order.
        """
        if self.sparse is not None:
            scale = _scale(DenseTensor(self.sparse.entries))
            entries = self.sparse.entries / (scale or 1)
            return SparseTensor(self.sparse.coordinates, entries, self.shape), None, scale
        order = range(len(self.shape))[:: -1 if mirrored else 1]
        tensor = DenseTensor(self.array, self.home.dtype, mapped=self.mapped)
        if mirrored or (tensor.on_host and not self.array.flags.c_contiguous):
            tensor = tensor.transposed(order)
        if self.mask is None:
            scale = _scale(tensor)
            if scale not in (0, 1):
                tensor = DenseTensor(tensor.array, tensor.dtype, scale, self.mapped)
            return tensor, None, scale
        mask = self.mask.transpose(order).reshape(-1)
        mask = mask if tensor.on_host else ops.tensor(mask, like=tensor.array)
        array = gaps.with_zeros(tensor, mask)
        if (scale := _scale(DenseTensor(array), masked=True)) not in (0, 1):
            array /= scale
        return DenseTensor(array, mapped=self.mapped), mask, scale


def _matrix_of(operator: Operator) -> Any:
    return operator.to_scipy() if isinstance(operator, Sparse) else operator.dense()


@cache
def _working(name: str) -> np.dtype:
    """Return single or double precision, whichever holds a dtype's values."""
    if name.startswith(("bfloat", "float8")):
        return np.dtype("float32")
    if not name.startswith(("bool", "int", "uint", "float", "complex", "<", ">")):
        raise TypeError(f"Expected a tensor of numbers; got data of type {name}.")
    dtype = np.promote_types(name, "float32")
    if dtype.kind not in "fc":
        raise TypeError(f"Expected a tensor of numbers; got data of type {name}.")
    return dtype if dtype.char in "fdFD" else np.dtype("D" if dtype.kind == "c" else "d")


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def _sparse(data: Any) -> tuple[SparseTensor | None, Array]:
    """Return a sparse tensor if the data is one, and an array from the data's backend."""
    owner = backend.find(data) or backend.find(getattr(data, "dense_shape", None))
    if owner is not None:
        entries = owner.sparse_entries(data)
    elif scipy.sparse.issparse(data):
        coo = data.tocoo()
        entries = np.stack(coo.coords), coo.data
    elif hasattr(data, "fill_value") and hasattr(data, "asformat"):  # pydata's, as in TensorLy
        if data.fill_value != 0:
            raise ValueError(f"A sparse tensor's fill value must be 0; got {data.fill_value}.")
        coo = data.asformat("coo")
        entries = coo.coords, coo.data
    else:
        entries = None
    if entries is None:
        return None, data
    tensor = SparseTensor.summed(ops.to_numpy(entries[0]), small.wide(entries[1]), data.shape)
    return tensor, entries[1] if owner else None


def _flags(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    values = mask if isinstance(mask, np.ndarray) else ops.to_numpy(mask)
    flags = values.astype(bool, copy=False) if values.dtype.kind in "biuf" else None
    if flags is None or (values.dtype != bool and (flags != values).any()):
        raise ValueError("mask must hold True or 1 where a cell is observed, and else False or 0.")
    if flags.ndim != len(shape) or any(
        m not in (1, n) for m, n in zip(flags.shape, shape, strict=True)
    ):
        raise ValueError(f"mask has the shape {flags.shape}, but the tensor has {shape}.")
    if not flags.any():
        raise ValueError("mask marks no cell as observed. It is True where a value is known.")
    return np.broadcast_to(flags, shape)


def _scale(tensor: DenseTensor, masked: bool = False) -> float:
    """Return 1 if the values can be squared as they are, and else a power of 2 near the largest."""
    if 1e-12 < tensor.energy < 1e24:
        return 1.0
    with np.errstate(all="ignore"):
        flat, peak = ops.reshape(tensor.array, (-1,)), 0.0
        step = TILE if tensor.on_host else tensor.size
        for start in range(0, tensor.size, step):
            largest = float(ops.max(ops.abs(tensor.read(flat[start : start + step]))))
            if not math.isfinite(largest):
                raise ValueError(
                    "The tensor holds NaN or infinity in cells that mask marks as observed."
                    if masked
                    else "The tensor holds NaN or infinity. If those cells are gaps, pass mask=, "
                    "which is True where a value is known: mask=np.isfinite(tensor)."
                )
            peak = max(peak, largest)
    return peak and 2.0 ** (math.frexp(peak)[1] - 1)
