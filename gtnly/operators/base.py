"""What all operators share."""

from __future__ import annotations

from typing import Any

import numpy as np

from gtnly import checks, ops
from gtnly.backend import Array, of
from gtnly.contract import Kernel, along
from gtnly.module import Module

#: The most entries that `dense` will build: 8 GiB in float32.
MAX_DENSE_ENTRIES = 2**31


class Operator(Module):
    """A linear map, whose matrix has the shape (out, in).

    A subclass sets `shape`. If its matrix is at hand, it defines `matrix`. If there is a better
    way to apply it, it sets `kernel` to say how its vectors should lie, and defines `multiply`.
    """

    shape: tuple[int, int]
    kernel: Kernel | None = None

    def matrix(self) -> Array:
        """Build the matrix. By default the kernel is applied to the identity."""
        assert self.kernel, f"{type(self).__name__} must define matrix(), or kernel and multiply()."
        like = next((x for x in self.state().values() if ops.is_floating(x)), None)
        product = self.multiply(ops.tensor(np.eye(self.shape[1], dtype="float32"), like=like))
        return ops.transpose(product) if self.kernel.layout == "rows" else product

    def multiply(self, x: Array) -> Array:
        """Apply the operator to the rows, or the columns, of a matrix."""
        raise NotImplementedError(f"{type(self).__name__} sets kernel, so must define multiply().")

    def factor(self) -> Any:
        """Return what a contraction needs: the matrix, or the function that stands for it."""
        return self.matrix() if self.kernel is None else self.multiply

    def dense(self) -> Array:
        """Return the (out, in) matrix."""
        if self.shape[0] * self.shape[1] > MAX_DENSE_ENTRIES:
            raise ValueError(
                f"A dense {self.shape[0]:,} × {self.shape[1]:,} matrix is past the limit of "
                f"{MAX_DENSE_ENTRIES:,} entries. apply() works without it."
            )
        return self.matrix()

    def apply(self, x: Array, mode: int = -1) -> Array:
        """Multiply each vector along one axis of `x`, in the operator's dtype.

        Parameters
        ----------
        x : array of shape (..., in, ...)
        mode : int
            The axis.

        Returns
        -------
        array of shape (..., out, ...)
        """
        of(x)
        axis = checks.axis(mode, len(x.shape))
        if x.shape[axis] not in (None, self.shape[1]):
            raise ValueError(
                f"{type(self).__name__} expects size {self.shape[1]}, but axis {axis} of the input "
                f"{tuple(x.shape)} has {x.shape[axis]}."
            )
        return self._along(x, axis)

    def _along(self, x: Array, axis: int) -> Array:
        if self.kernel is not None:
            return along(x, axis, self.multiply, self.kernel.layout)
        matrix = self.matrix()
        return along(ops.cast_like(x, matrix), axis, matrix, "rows")

    def forward(self, x: Array) -> Array:
        return self.apply(x)

    def describe(self) -> str:
        return f"{self.shape[1]} → {self.shape[0]}"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(ops.to_numpy(self.dense()), dtype)


def real_values(values: Any, what: str) -> np.ndarray:
    """Return finite real numbers as a NumPy array."""
    array = ops.to_numpy(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{what} must hold real numbers; got {array.dtype}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{what} holds NaN or infinity.")
    return array
