"""What every backend provides, and what is written once on top of that."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import tensorly as tl

from gtnly.backend import layers
from gtnly.backend.devices import CPU, Device
from gtnly.backend.layers import Window

#: A NumPy or CuPy array, or a PyTorch or TensorFlow tensor.
Array: TypeAlias = Any
Function: TypeAlias = Callable[..., Array]
#: Maps parameters to a scalar to differentiate, and to further arrays to return as they are.
Objective: TypeAlias = Callable[[list[Array]], tuple[Array, list[Array]]]
Gradients: TypeAlias = tuple[Array, list[Array], list[Array]]

T = TypeVar("T")

FLOATS = ("float16", "bfloat16", "float32", "float64")
DTYPES = (*FLOATS, "bool", "uint8", "int8", "int16", "int32", "int64", "complex64", "complex128")

#: TensorLy's functions that are right on NumPy, CuPy and PyTorch alike.
_FROM_TENSORLY = ("reshape", "transpose", "where", "exp", "log", "sqrt", "tanh", "abs")


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Give a context variable a value for a while."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class DisconnectedError(TypeError):
    """What is to be differentiated was not computed from the parameters."""

    def __init__(self) -> None:
        super().__init__(
            "The loss has no gradient, since it does not follow from any trainable parameter. "
            "Compute it with gt.ops, without passing through float(), NumPy or stop_gradient."
        )


class Pattern(NamedTuple):
    """Where a sparse matrix has entries, sorted by row, with the same for its transpose."""

    rows: Array
    columns: Array
    row_starts: Array
    column_order: Array
    column_starts: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_starts.shape[0] - 1, self.column_starts.shape[0] - 1

    def by_rows(self, b: Backend, values: Array, transposed: bool) -> tuple[Array, Array, Array]:
        """Return the CSR values, columns and row starts of the matrix or of its transpose."""
        if not transposed:
            return values, self.columns, self.row_starts
        order = self.column_order
        return b.take(values, order, 0), b.take(self.rows, order, 0), self.column_starts


class Backend:
    """One array library behind `gtnly.ops`, whose docstrings say what each function does.

    Arguments are positional and already checked. Axes are never negative.
    """

    name: str
    #: Whether an array's values can be changed in place.
    mutable = True
    #: The library's dtype for each name in `DTYPES` that it supports, and the reverse.
    dtypes: dict[str, Any]
    dtype_names: dict[Any, str]

    # Moving data: from_numpy(array, like), to_numpy(x), indices(like), zeros(shape, like)
    from_numpy: Function
    to_numpy: Function
    indices: Function
    zeros: Function

    # Element by element
    add: Function
    subtract: Function
    multiply: Function
    divide: Function
    floor_divide: Function
    power: Function
    negative: Function
    abs: Function
    sign: Function
    exp: Function
    log: Function
    sqrt: Function
    tanh: Function
    sigmoid: Function
    softplus: Function
    erf: Function
    relu: Function
    where: Function
    cast: Function
    stop_gradient: Function
    equal: Function
    greater: Function
    greater_equal: Function
    bitwise_and: Function
    bitwise_xor: Function
    right_shift: Function

    # Reductions, as (x, axes, keepdims); argmax(x, axis)
    sum: Function
    max: Function
    argmax: Function

    # Rearranging; concatenate(axis, *arrays)
    reshape: Function
    transpose: Function
    flip: Function
    broadcast_to: Function
    concatenate: Function
    take: Function
    scatter_add: Function

    # matmul(a, b, transpose_a, transpose_b); sparse_matmul(values, x, transposed, *pattern)
    matmul: Function
    sparse_matmul: Function
    # Only beside a kernel for `convolve`: convolve_gradient(i, g, x, kernel, window)
    convolve_gradient: Function

    # What `gtnly.linalg` needs, none of it differentiated
    conjugate: Function
    squared_norm: Callable[[Array], float]
    eigh: Function
    triangle: Function

    def __init__(self, dtypes: dict[str, Any]) -> None:
        self.dtypes = dtypes
        self.dtype_names = {dtype: name for name, dtype in dtypes.items()}

    def forward_to_tensorly(self) -> Any:
        """Adopt the functions of TensorLy's backend of this name, without making it current."""
        tensorly = tl.backend.load_backend(self.name)
        for name in _FROM_TENSORLY:
            setattr(self, name, getattr(tensorly, name))
        return tensorly

    def value_and_grad(self, objective: Objective, parameters: Sequence[Array]) -> Gradients:
        """Return the objective's value, its further arrays, and a gradient for each parameter."""
        raise NotImplementedError

    # Devices

    def has(self, device: Device) -> bool:
        """Return whether this backend can compute on a device of this machine."""
        return device == CPU

    def device_of(self, x: Array) -> Device:
        return CPU

    def accelerated(self, x: Array) -> bool:
        """Return whether an array is on a device where calls are dear and arithmetic is cheap."""
        return False

    def on(self, device: Device) -> AbstractContextManager[Any]:
        """Return a scope in which new arrays go to a device, and the framework computes there."""
        return nullcontext()

    def deferred_checks(self) -> AbstractContextManager[Any]:
        """Return a scope whose checks of indices wait for the device only once, at its end."""
        return nullcontext()

    def mixed_precision(self, like: Array) -> AbstractContextManager[Any]:
        """Return a scope in which products are computed in bfloat16."""
        raise ValueError(f"Mixed precision needs the pytorch backend; the model is on {self.name}.")

    def host_buffer(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        """Return an empty NumPy array that `from_numpy` can take over without a copy."""
        return np.empty(shape, dtype)

    def host_view(self, x: Array) -> np.ndarray | None:
        """Return an array as NumPy sees it, without a copy; None if it is on a device."""
        return None

    def sparse_entries(self, x: Any) -> tuple[Array, Array] | None:
        """Return a sparse tensor's coordinates (modes, entries) and values; None if it is dense."""
        return None

    # Remembering results

    def settled(self, arrays: Sequence[Array]) -> bool:
        """Return whether arrays are plain values in host memory, with no gradient to be taken."""
        return False

    def contents(self, x: Array) -> bytes:
        """Return the values of a settled array."""
        return np.asarray(self.host_view(x)).tobytes()

    def lasting(self) -> AbstractContextManager[Any]:
        """Return a scope whose results are constants that any later call may use."""
        return nullcontext()

    def call(self, function: Function, *arrays: Array) -> Array:
        """Call a function on settled arrays. A recording repeats the call, not what it does."""
        return function(*arrays)

    @property
    def plain(self) -> Backend:
        """The backend of the arrays themselves, without any tape."""
        return self

    # Compilers

    def kernel(self, primitive: str, *args: Any) -> Function:
        """Return a primitive's fastest function for arguments like these, without gradients."""
        function: Function = getattr(self, primitive)
        return function

    def repeated(self, function: Function, calls: int) -> Function:
        """Return a pure function in the fastest form for so many calls, on inputs of one shape."""
        return function

    def as_written(self, function: Function) -> Function:
        """Keep the framework from rewriting a function's source when it traces it."""
        return function

    def no_gradients(self) -> AbstractContextManager[Any]:
        """Return a scope in which nothing is kept for differentiation."""
        return nullcontext()

    def shape(self, x: Array) -> tuple[Any, ...]:
        return tuple(x.shape)

    def known(self, size: Any) -> int | None:
        """Return a size as an int, or None while a compiler holds it open."""
        return int(size)

    def overflowable(self, x: Array) -> Array:
        """Return int32s in a dtype whose next sum or product is right in its lowest 32 bits."""
        return x

    def compiled_key(self, like: Array) -> Array | None:
        """Return a random int32 from the framework's generator, if its compiler is tracing."""
        return None

    def index(self, x: Array, key: Any) -> Array:
        return x[key]

    def embed(self, x: Array, key: Any, shape: tuple[int, ...]) -> Array:
        """Return zeros of `shape` with `x` at the slices `key`: the adjoint of `index`."""
        result = self.zeros(shape, x)
        result[key] = x
        return result

    # Compositions. A backend overrides those for which it has one kernel.

    def narrow(self, x: Array, axis: int, start: int, stop: int) -> Array:
        return self.index(x, (*[slice(None)] * axis, slice(start, stop)))

    def pad(self, x: Array, axis: int, before: int, after: int) -> Array:
        shape = list(x.shape)
        key = (*[slice(None)] * axis, slice(before, before + shape[axis]))
        shape[axis] += before + after
        return self.embed(x, key, tuple(shape))

    def unstack(self, x: Array) -> list[Array]:
        # By halves: the gradient of each slice is as large as the array it was cut from.
        count = x.shape[0]
        if count <= 4:
            return [self.index(x, i) for i in range(count)]
        halves = self.narrow(x, 0, 0, count // 2), self.narrow(x, 0, count // 2, count)
        return self.unstack(halves[0]) + self.unstack(halves[1])

    def convolve(self, x: Array, kernel: Array, window: Window) -> Array:
        return layers.convolve(self, x, kernel, window)

    def attention(self, q: Array, k: Array, v: Array, mask: Array, causal: bool) -> Array:
        return self.matmul(layers.attention_weights(self, q, k, mask, causal), v, False, False)

    def recurrence(
        self, cell: str, x: Array, state: Sequence[Array], weights: Sequence[Array]
    ) -> Any:
        """Run a dense RNN, GRU or LSTM as one kernel. Only for backends with `fuses_recurrence`."""
        raise NotImplementedError

    def fuses_recurrence(self, x: Array) -> bool:
        return False

    def gelu(self, x: Array) -> Array:
        erf = self.erf(self.multiply(x, math.sqrt(0.5)))
        return self.multiply(self.multiply(x, 0.5), self.add(erf, 1.0))

    def softmax(self, x: Array, axis: int) -> Array:
        weights = self.exp(self._below_maximum(x, axis))
        return self.divide(weights, self.sum(weights, (axis,), True))

    def log_softmax(self, x: Array, axis: int) -> Array:
        x = self._below_maximum(x, axis)
        return self.subtract(x, self.log(self.sum(self.exp(x), (axis,), True)))

    def _below_maximum(self, x: Array, axis: int) -> Array:
        return self.subtract(x, self.max(self.stop_gradient(x), (axis,), True))

    def standardize(self, x: Array, eps: float) -> Array:
        axes, share = (len(x.shape) - 1,), 1 / x.shape[-1]
        x = self.subtract(x, self.multiply(self.sum(x, axes, True), share))
        variance = self.multiply(self.sum(self.multiply(x, x), axes, True), share)
        return self.divide(x, self.sqrt(self.add(variance, eps)))

    def matmul_gradient(self, i: int, g: Array, a: Array, b: Array, t_a: bool, t_b: bool) -> Array:
        """Return operand `i`'s gradient in its own layout, so that reshaping it copies nothing."""
        if i == 0:
            return self.matmul(b, g, t_b, True) if t_a else self.matmul(g, b, False, not t_b)
        return self.matmul(g, a, True, t_a) if t_b else self.matmul(a, g, not t_a, False)

    def tanh_gradient(self, gradient: Array, y: Array) -> Array:
        return self.multiply(gradient, self.subtract(1.0, self.multiply(y, y)))

    def sparse_matmul_by_edges(
        self, values: Array, x: Array, pattern: Pattern, transposed: bool
    ) -> Array:
        """Multiply by passing a message along each edge, for compilers without sparse kernels."""
        rows, columns = pattern[:2][:: -1 if transposed else 1]
        messages = self.multiply(self.take(x, columns, 0), values[:, None])
        starts = pattern.column_starts if transposed else pattern.row_starts
        return self.scatter_add(messages, rows, starts.shape[0] - 1)

    def edge_products(self, a: Array, b: Array, pattern: Pattern) -> Array:
        """Return ``a @ b.T`` at the pattern's entries, in blocks so that memory stays small."""
        block = max(2**18 // (a.shape[1] or 1), pattern.rows.shape[0] // 64) + 1
        parts = []
        for start in range(0, max(1, pattern.rows.shape[0]), block):
            left = self.take(a, pattern.rows[start : start + block], 0)
            right = self.take(b, pattern.columns[start : start + block], 0)
            parts.append(self.sum(self.multiply(left, right), (1,), False))
        return self.concatenate(0, *parts)
