"""What all operators share."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gtnly import checks, ops
from gtnly.backend import Array, of
from gtnly.contract import CPU, Kernel, along
from gtnly.module import Module

#: The most entries that `dense` will build: 8 GiB in float32.
MAX_DENSE_ENTRIES = 2**31


class Context(NamedTuple):
    """What a dynamic operator computes its matrices from."""

    #: The layer's input, before any other operator acted on it.
    source: Array
    #: What the caller passed for this mode, if anything.
    given: Array


class Operator(Module):
    """A linear map, whose matrix has the shape (out, in).

    A subclass sets `shape`. If its matrix is at hand, it defines `matrix`. If there is a better
    way to apply it, it sets `kernel` to say how its vectors should lie, and defines `multiply`.

    Operators combine as matrices do, by ``a + b``, ``a - b``, ``a @ b``, ``2 * a`` and ``a.T``.
    The result shares its parts' parameters.
    """

    shape: tuple[int, int]
    kernel: Kernel | None = None
    #: Whether each sample has its own matrix. Then `act` needs a `Context`.
    dynamic = False
    #: The classes that Python's operators make. `composite` fills this in.
    combinations: ClassVar[dict[str, Callable[..., Operator]]] = {}

    def matrix(self) -> Array:
        """Build the matrix. By default the operator is applied to the identity."""
        if self.kernel is None:
            raise NotImplementedError(f"{type(self).__name__} must define matrix() or set kernel.")
        like = next((x for x in self.state().values() if ops.is_floating(x)), None)
        return self.act(ops.tensor(np.eye(self.shape[1], dtype="float32"), like=like), 0)

    def multiply(self, x: Array, transposed: bool = False) -> Array:
        """Apply the operator, or its transpose, to the rows or the columns of a matrix."""
        raise NotImplementedError(f"{type(self).__name__} sets kernel, so must define multiply().")

    def factor(self) -> Any:
        """Return what a contraction needs: the matrix, or the function that stands for it."""
        return self.matrix() if self.kernel is None else self.multiply

    @property
    def cost(self) -> float:
        """Estimated nanoseconds for each vector."""
        return self.kernel.cost if self.kernel else self.shape[0] * self.shape[1] * CPU.multiply_add

    def dense(self) -> Array:
        """Return the (out, in) matrix."""
        if self.dynamic:
            raise TypeError(f"{type(self).__name__} has a matrix for each sample, not one for all.")
        if self.shape[0] * self.shape[1] > MAX_DENSE_ENTRIES:
            raise ValueError(
                f"A dense {self.shape[0]:,} × {self.shape[1]:,} matrix is past the limit of "
                f"{MAX_DENSE_ENTRIES:,} entries. apply() works without it."
            )
        return self.matrix()

    def rows(self, indices: Array) -> Array:
        """Return the matrix's rows at a vector of indices."""
        return ops.take(self.dense(), indices)

    def apply(self, x: Array, mode: int = -1, given: Array = None) -> Array:
        """Multiply each vector along one axis of `x`, in the operator's dtype.

        Parameters
        ----------
        x : array of shape (..., in, ...)
        mode : int
            The axis.
        given : array, optional
            The graphs for `PerSample`, or the padding mask for `Attention`.

        Returns
        -------
        array of shape (..., out, ...)
        """
        of(x)
        axis = checks.axis(mode, len(x.shape))
        if x.shape[axis] is not None and x.shape[axis] != self.shape[1]:
            raise ValueError(
                f"{type(self).__name__} expects size {self.shape[1]}, but axis {axis} of the input "
                f"{tuple(x.shape)} has {x.shape[axis]}."
            )
        if given is not None and not self.dynamic:
            raise TypeError(
                f"{type(self).__name__} is the same for all samples, so takes no graph or mask."
            )
        return self.act(x, axis, False, Context(x, given) if self.dynamic else None)

    def act(
        self, x: Array, axis: int, transposed: bool = False, context: Context | None = None
    ) -> Array:
        """Apply the operator, or its transpose, along an axis, without checks."""
        if self.kernel is not None:
            return along(x, axis, lambda x: self.multiply(x, transposed), self.kernel.layout)
        matrix = ops.transpose(self.matrix()) if transposed else self.matrix()
        return along(ops.cast_like(x, matrix), axis, matrix, "rows")

    def forward(self, x: Array) -> Array:
        return self.apply(x)

    def describe(self) -> str:
        return f"{self.shape[1]} → {self.shape[0]}"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(ops.to_numpy(self.dense()), dtype)

    __array_priority__ = 100  # so that NumPy's operators defer to these, and do not densify

    @property
    def T(self) -> Operator:
        """The transpose."""
        return self.combinations["transpose"](self)

    def __add__(self, other: Any) -> Operator:
        return self.combinations["sum"](self, other)

    def __sub__(self, other: Any) -> Operator:
        return self + self.combinations["scale"](other, -1.0)

    def __rsub__(self, other: Any) -> Operator:
        return -self + other

    def __matmul__(self, other: Any) -> Operator:
        return self.combinations["product"](self, other)

    def __rmatmul__(self, other: Any) -> Operator:
        return self.combinations["product"](other, self)

    def __mul__(self, factor: float) -> Operator:
        if not isinstance(factor, Real):
            raise TypeError("An operator can be multiplied by a number. For a product, use @.")
        return self.combinations["scale"](self, factor)

    def __truediv__(self, divisor: float) -> Operator:
        return self * (1 / divisor)

    def __neg__(self) -> Operator:
        return self * -1.0

    __radd__, __rmul__ = __add__, __mul__


def real_values(values: Any, what: str) -> np.ndarray:
    """Return finite real numbers as a NumPy array."""
    array = ops.to_numpy(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{what} must hold real numbers; got {array.dtype}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{what} holds NaN or infinity.")
    return array
