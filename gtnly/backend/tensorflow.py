"""TensorFlow: its own kernels and its own differentiation.

TensorLy's TensorFlow backend is not loaded from here. Loading it turns on NumPy's type
promotion for the whole process, and its functions widen bfloat16 to float64.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import numpy as np
import tensorflow as tf

from gtnly.backend import layers
from gtnly.backend.base import (
    DTYPES,
    Array,
    Backend,
    DisconnectedError,
    Function,
    Gradients,
    Objective,
    Pattern,
    setting,
)
from gtnly.backend.devices import Device
from gtnly.backend.layers import Window

_MAX_BROADCAST_RANK = 5
#: Tracing a function takes as long as about this many eager calls of it.
_WORTH_TRACING = 40
#: TensorFlow does not say whether a tape is watching, so gtnly notes when none needs to.
_inferring: ContextVar[bool] = ContextVar("inferring", default=False)
#: `tf.constant` copies slowly, so large arrays are shared instead. Kernels need them aligned.
_LARGE_BYTES, _ALIGNMENT = 2**22, 64


def _broadcasting(function: Function, first: int = 0) -> Function:
    """Let an element-wise function take Python numbers and tensors of any rank.

    The arguments from `first` on share a dtype.
    """

    def call(*args: Any) -> Array:
        dtype = next((x.dtype for x in args[first:] if tf.is_tensor(x)), None)
        tensors = [x if tf.is_tensor(x) else tf.constant(x, dtype) for x in args]
        rank = max(len(x.shape) for x in tensors)
        if rank <= _MAX_BROADCAST_RANK:
            return function(*tensors)
        shapes = [(1,) * (rank - len(x.shape)) + _shape(x) for x in tensors]
        shape = [
            next((n for n in sizes if not _is_one(n)), 1) for sizes in zip(*shapes, strict=True)
        ]
        flat = [tf.reshape(_broadcast_to(x, shape), [-1]) for x in tensors]
        return tf.reshape(function(*flat), shape)

    return call


def _kind(device: Device) -> str:
    return "GPU" if device.kind == "cuda" else device.kind.upper()


def _under_xla() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None


def _is_one(size: Any) -> bool:
    return isinstance(size, int) and size == 1


def _shape(x: Array) -> tuple[Any, ...]:
    static = x.shape.as_list()
    return tuple(tf.shape(x)[i] if n is None else n for i, n in enumerate(static))


def _around(x: Array, axis: int, function: Function) -> Array:
    """Apply a function to `x` as (before, axis, after), since kernels limit the rank."""
    shape = _shape(x)
    before, after = shape[:axis], shape[axis + 1 :]
    y = function(tf.reshape(x, [math.prod(before), shape[axis], math.prod(after)]))
    return tf.reshape(y, [*before, _shape(y)[1], *after])


def _broadcast_to(x: Array, shape: Sequence[Any]) -> Array:
    if len(shape) <= _MAX_BROADCAST_RANK:
        return tf.broadcast_to(x, shape)
    x = tf.reshape(x, (1,) * (len(shape) - len(x.shape)) + _shape(x))
    for axis, size in enumerate(shape):
        if x.shape[axis] == 1 and not _is_one(size):
            x = _around(x, axis, lambda y, size=size: tf.tile(y, [1, size, 1]))
    return x


def _sparse_product(values: Array, pattern: Pattern, x: Array, transposed: bool) -> Array:
    """tf.sparse's kernel needs no conversion, but from 32 columns on it is many times slower."""
    entries = tf.cast(tf.stack([pattern.rows, pattern.columns], axis=1), tf.int64)
    if x.shape[1] is not None and x.shape[1] < 32:
        matrix = tf.SparseTensor(entries, values, pattern.shape)
        return tf.sparse.sparse_dense_matmul(matrix, x, transposed)
    if transposed:
        entries, values = (tf.gather(y, pattern.column_order) for y in (entries[:, ::-1], values))
    matrix = tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=entries, values=values, dense_shape=pattern.shape[:: -1 if transposed else 1]
    )
    return tf.raw_ops.SparseMatrixMatMul(a=matrix, b=x)


_NATIVE = {
    "add": _broadcasting(tf.add),
    "subtract": _broadcasting(tf.subtract),
    "multiply": _broadcasting(tf.multiply),
    "divide": _broadcasting(tf.truediv),
    "floor_divide": _broadcasting(tf.math.floordiv),
    "unstack": tf.unstack,
    "power": _broadcasting(tf.pow),
    "equal": _broadcasting(tf.equal),
    "greater": _broadcasting(tf.greater),
    "greater_equal": _broadcasting(tf.greater_equal),
    "bitwise_and": _broadcasting(tf.bitwise.bitwise_and),
    "bitwise_xor": _broadcasting(tf.bitwise.bitwise_xor),
    "right_shift": _broadcasting(tf.bitwise.right_shift),
    "where": _broadcasting(tf.where, first=1),
    "negative": tf.negative,
    "abs": tf.abs,
    "sign": tf.sign,
    "exp": tf.exp,
    "log": tf.math.log,
    "sqrt": tf.sqrt,
    "tanh": tf.tanh,
    "sigmoid": tf.sigmoid,
    "softplus": tf.math.softplus,
    "erf": tf.math.erf,
    "relu": tf.nn.relu,
    "softmax": tf.nn.softmax,
    "log_softmax": tf.nn.log_softmax,
    "stop_gradient": tf.stop_gradient,
    "argmax": tf.argmax,
    "reshape": tf.reshape,
    "transpose": tf.transpose,
    "broadcast_to": _broadcast_to,
    "shape": _shape,
    "matmul": tf.matmul,
    "sum": tf.reduce_sum,
    "max": tf.reduce_max,
    "conjugate": tf.math.conj,
    "eigh": tf.linalg.eigh,
}


class TensorFlowBackend(Backend):
    name = "tensorflow"
    mutable = False

    def __init__(self) -> None:
        super().__init__({name: tf.as_dtype(name) for name in DTYPES})
        vars(self).update(_NATIVE)

    def has(self, device: Device) -> bool:
        return (device.number or 0) < len(tf.config.list_logical_devices(_kind(device)))

    def device_of(self, x: Array) -> Device:
        spec = tf.DeviceSpec.from_string(x.device)
        if spec.device_type is None:  # in a graph, which is placed later, on a GPU if there is one
            return Device("cuda" if self.has(Device("cuda")) else "cpu")
        return Device(spec.device_type.lower().replace("gpu", "cuda"), spec.device_index)

    def accelerated(self, x: Array) -> bool:
        return "CPU" not in x.device and self.device_of(x).kind != "cpu"

    def on(self, device: Device) -> AbstractContextManager[Any]:
        return tf.device(f"{_kind(device)}:{device.number or 0}")

    def from_numpy(self, array: np.ndarray, like: Array = None) -> Array:
        if array.nbytes < _LARGE_BYTES or not tf.executing_eagerly():
            return tf.constant(array)
        if array.ctypes.data % _ALIGNMENT or not (
            array.flags.c_contiguous and array.flags.writeable
        ):
            array, source = self.host_buffer(array.shape, array.dtype.name), array
            array[...] = source
        return tf.identity(tf.experimental.dlpack.from_dlpack(array.__dlpack__()))

    def host_buffer(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = np.empty(size + _ALIGNMENT, "uint8")
        return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)

    def to_numpy(self, x: Array) -> np.ndarray:
        return np.asarray(tf.cast(x, tf.float32 if x.dtype == tf.bfloat16 else x.dtype)).copy()

    def host_view(self, x: Array) -> np.ndarray | None:
        return None if self.accelerated(x) else np.asarray(tf.convert_to_tensor(x))

    def sparse_entries(self, x: Any) -> tuple[Array, Array] | None:
        return (tf.transpose(x.indices), x.values) if isinstance(x, tf.SparseTensor) else None

    def indices(self, like: Array) -> Array:
        return tf.reshape(tf.range(tf.size(like)), _shape(like))

    def zeros(self, shape: tuple[Any, ...], like: Array) -> Array:
        return tf.zeros(shape, like.dtype)

    def cast(self, x: Array, dtype: str) -> Array:
        return tf.cast(x, dtype)

    def concatenate(self, axis: int, *arrays: Array) -> Array:
        return tf.concat(arrays, axis)

    def narrow(self, x: Array, axis: int, start: int, stop: int) -> Array:
        if len(x.shape) > _MAX_BROADCAST_RANK:
            return _around(x, axis, lambda y: y[:, start:stop])
        return super().narrow(x, axis, start, stop)

    def pad(self, x: Array, axis: int, before: int, after: int) -> Array:
        return _around(x, axis, lambda y: tf.pad(y, [[0, 0], [before, after], [0, 0]]))

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        return self._checked(tf.gather(x, indices, axis=axis), indices, _shape(x)[axis])

    def scatter_add(self, x: Array, indices: Array, size: int) -> Array:
        return self._checked(tf.math.unsorted_segment_sum(x, indices, size), indices, size)

    def _checked(self, result: Array, indices: Array, size: Any) -> Array:
        """On a GPU and under XLA no kernel checks indices. Where nothing can raise, give NaN."""
        if not (self.accelerated(result) or _under_xla()):
            return result
        inside = tf.reduce_all((indices >= 0) & (indices < tf.cast(size, indices.dtype)))
        if tf.executing_eagerly() and not inside:
            raise IndexError(f"Indices must lie in [0, {size}); one lies outside.")
        if tf.executing_eagerly() or not result.dtype.is_floating:
            return result
        return result + tf.where(inside, *(tf.constant(x, result.dtype) for x in (0, math.nan)))

    def sparse_matmul(self, values: Array, x: Array, transposed: bool, *arrays: Array) -> Array:
        pattern = Pattern(*arrays)
        if _under_xla() or not values.shape[0]:  # oneDNN refuses an empty matrix
            return self.sparse_matmul_by_edges(values, x, pattern, transposed)
        wide = tf.float64 if x.dtype == tf.float64 else tf.float32
        weights = tf.cast(tf.stop_gradient(values), wide)

        def multiply(x: Array, transposed: bool) -> Array:
            y = _sparse_product(weights, pattern, tf.cast(x, wide), transposed)
            return tf.cast(y, x.dtype)

        if _inferring.get():
            return multiply(x, transposed)

        # TensorFlow's own gradient holds two arrays of edges by features. These two are apart
        # so that the second is never computed for a constant graph.
        @tf.custom_gradient
        def of_x(x: Array) -> tuple[Array, Function]:
            return multiply(x, transposed), lambda g: multiply(
                tf.convert_to_tensor(g), not transposed
            )

        @tf.custom_gradient
        def of_values(values: Array) -> tuple[Array, Function]:
            def gradient(g: Array) -> Array:
                a, b = (x, g) if transposed else (g, x)
                return self.edge_products(tf.convert_to_tensor(a), tf.convert_to_tensor(b), pattern)

            return tf.zeros([pattern.shape[transposed], _shape(x)[1]], x.dtype), gradient

        return tf.add(of_x(tf.convert_to_tensor(x)), of_values(tf.convert_to_tensor(values)))

    def flip(self, x: Array, axis: int) -> Array:
        return _around(x, axis, lambda y: tf.reverse(y, [1]))

    def convolve(self, x: Array, kernel: Array, window: Window) -> Array:
        axes, (stride, _, dilation, groups) = len(window.stride), window
        depthwise = (
            groups == kernel.shape[0] > 1 == kernel.shape[1]
            and axes == 2
            and stride[0] == stride[1]
        )
        if (groups > 1 and not depthwise) or min(max(stride), max(dilation)) > 1 or x.shape[0] == 0:
            return super().convolve(
                x, kernel, window
            )  # these lack a kernel or its gradient on CPUs
        x, taps = layers.zero_padded(self, x, window), range(2, axes + 2)
        if depthwise:
            kernel = tf.transpose(kernel, [*taps, 0, 1])
            return tf.nn.depthwise_conv2d(x, kernel, [1, *stride, 1], "VALID", dilations=dilation)
        return tf.nn.convolution(x, tf.transpose(kernel, [*taps, 1, 0]), stride, dilations=dilation)

    def squared_norm(self, x: Array) -> float:
        flat = tf.reshape(x, [-1])
        return float(tf.math.real(tf.reduce_sum(flat * tf.math.conj(flat))))

    def triangle(self, matrix: Array) -> Array:
        return tf.linalg.qr(matrix).r

    def repeated(self, function: Function, calls: int) -> Function:
        return tf.function(function, autograph=False) if calls >= _WORTH_TRACING else function

    def as_written(self, function: Function) -> Function:
        return tf.autograph.experimental.do_not_convert(function)

    def no_gradients(self) -> AbstractContextManager[Any]:
        return setting(_inferring, True)

    def settled(self, arrays: Sequence[Array]) -> bool:
        return _inferring.get() and tf.executing_eagerly()

    def known(self, size: Any) -> int | None:
        return size if isinstance(size, int) else None

    def compiled_key(self, like: Array) -> Array | None:
        if tf.executing_eagerly():
            return None
        return tf.random.uniform((), maxval=2**31 - 1, dtype=tf.int32)

    def value_and_grad(self, objective: Objective, parameters: Sequence[Array]) -> Gradients:
        leaves = [tf.identity(p) for p in parameters]
        with tf.GradientTape(watch_accessed_variables=False) as tape, setting(_inferring, False):
            tape.watch(leaves)
            value, others = objective(leaves)
        gradients = tape.gradient(value, leaves)
        if all(g is None for g in gradients):
            raise DisconnectedError
        pairs = zip(gradients, leaves, strict=True)
        return (
            value,
            others,
            [tf.zeros_like(p) if g is None else tf.convert_to_tensor(g) for g, p in pairs],
        )


BACKEND = TensorFlowBackend()
