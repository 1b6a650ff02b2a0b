"""Convolution as a graph shift (the paper's sections 3.1.10 and 5.3)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gtnly import checks, ops, random
from gtnly.backend import Array
from gtnly.contract import Kernel
from gtnly.module import Parameter
from gtnly.operators.base import Operator, real_values
from gtnly.operators.tt import TT

#: Up to this size the matrix is built. Past it, the backend convolves.
_SMALL = 128
#: The quantized form's cores grow with the square of the kernel's length.
MAX_QUANTIZED_TAPS = 4096


class Circulant(Operator):
    """The shift ``y[i] = sum(taps[p] * x[(i + p) % size])``, with trainable taps.

    Parameters
    ----------
    size : int
    taps : int or sequence of float
        The kernel's length, or its initial values.

    Examples
    --------
    >>> np.asarray(gt.Circulant(3, [1.0, 2.0]))
    array([[1., 2., 0.],
           [0., 1., 2.],
           [2., 0., 1.]], dtype=float32)
    """

    derived = ("offsets",)
    taps: Array

    def __init__(self, size: int, taps: int | Sequence[float]) -> None:
        size = checks.count(size, "size")
        if np.ndim(taps) == 0:
            length = checks.count(taps, "taps")
            values = random.generator().standard_normal(min(length, size + 1)) * length**-0.5
        else:
            values = real_values(taps, "The taps")
        if values.ndim != 1 or not 0 < len(values) <= size:
            raise ValueError(f"The kernel needs 1 to {size} taps.")
        self.shape, self.taps = (size, size), Parameter(values)
        if size <= _SMALL:  # each cell's tap, or one past the last for zero
            offsets = (np.arange(size) - np.arange(size)[:, None]) % size
            self.offsets = ops.tensor(np.minimum(offsets, len(values)), "int32")
        else:
            self.kernel = Kernel("rows", size * len(values))

    def matrix(self) -> Array:
        return (
            super().matrix()
            if self.kernel
            else ops.take(ops.pad(self.taps, 0, after=1), self.offsets)
        )

    def multiply(self, x: Array, transposed: bool = False) -> Array:
        x, size, reach = ops.cast_like(x, self.taps), self.shape[0], self.taps.shape[0] - 1
        taps = ops.flip(self.taps, 0) if transposed else self.taps
        wrapped = ops.concatenate([x[:, size - reach :], x] if transposed else [x, x[:, :reach]], 1)
        return ops.convolve(wrapped[:, :, None], ops.reshape(taps, (1, 1, -1)))[:, :, 0]

    def quantized(self) -> TT:
        """Return the same matrix, exactly, as a Tensor-Train with modes of 2.

        The cores add the offset `p` to the row index bit by bit, and each bond carries what is
        left of it. So the ranks fall from about half the kernel's length to 2.

        >>> gt.Circulant(1024, 3).quantized().rank
        (1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1)
        """
        size, taps = self.shape[0], ops.to_numpy(self.taps)
        if size < 2 or size & (size - 1) or len(taps) > MAX_QUANTIZED_TAPS:
            raise ValueError(
                f"The quantized form needs a size that is a power of 2, and at most "
                f"{MAX_QUANTIZED_TAPS} taps; got {size} and {len(taps)}."
            )
        cores: list[np.ndarray] = []
        carried = taps[:, None]  # from each carry that is left to the bond on the right
        for _ in range(size.bit_length() - 1):
            carries = np.arange(len(carried))
            core = np.zeros((len(carried) // 2 + 1, 2, 2, carried.shape[1]), taps.dtype)
            for bit in (0, 1):
                core[(bit + carries) // 2, bit, (bit + carries) % 2] = carried
            if len(core) > core[0].size:  # a narrower bond holds the same
                carried, core = (
                    core.reshape(len(core), -1),
                    np.eye(core[0].size).reshape(-1, *core.shape[1:]),
                )
            else:
                carried = np.eye(len(core), dtype=taps.dtype)
            cores.insert(0, core)
        cores[0] = np.tensordot(carried.sum(axis=0), cores[0], 1)[None]  # the last carry wraps
        return TT.from_tensorly([ops.tensor(core, like=self.taps) for core in cores])

    def describe(self) -> str:
        return f"{super().describe()}, {self.taps.shape[0]} taps"

    def config(self) -> dict[str, Any]:
        return {"size": self.shape[0], "taps": self.taps.shape[0]}
