"""PyTorch: its own kernels and its own differentiation."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.nn import functional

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
from gtnly.backend.devices import CPU, Device
from gtnly.backend.layers import Window
from gtnly.backend.pytorch import products
from gtnly.backend.pytorch.modes import exporting, unwatched

_NATIVE = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "floor_divide": torch.floor_divide,
    "power": torch.pow,
    "negative": torch.neg,
    "sign": torch.sign,
    "sigmoid": torch.sigmoid,
    "softplus": functional.softplus,
    "erf": torch.erf,
    "relu": torch.relu,
    "gelu": functional.gelu,
    "softmax": torch.softmax,
    "log_softmax": torch.log_softmax,
    "tanh_gradient": torch.ops.aten.tanh_backward.default,
    "stop_gradient": torch.detach,
    "bitwise_and": torch.bitwise_and,
    "bitwise_xor": torch.bitwise_xor,
    "right_shift": torch.bitwise_right_shift,
    "sum": torch.sum,
    "max": torch.amax,
    "argmax": torch.argmax,
    "broadcast_to": torch.broadcast_to,
    "conjugate": torch.conj_physical,
    "eigh": torch.linalg.eigh,
}


#: Where new tensors go, in the place of torch's default device.
_device: ContextVar[str | None] = ContextVar("device", default=None)


class PyTorchBackend(Backend):
    name = "pytorch"

    def __init__(self) -> None:
        super().__init__({name: getattr(torch, name) for name in DTYPES})
        self.tensorly = self.forward_to_tensorly()
        vars(self).update(_NATIVE)

    def has(self, device: Device) -> bool:
        if device.kind == "cpu":
            return not device.number
        count = getattr(getattr(torch, device.kind, None), "device_count", int)
        return (device.number or 0) < count()

    def device_of(self, x: Array) -> Device:
        return CPU if x.is_cpu else Device(x.device.type, x.device.index)

    def accelerated(self, x: Array) -> bool:
        return not x.is_cpu

    def on(self, device: Device) -> AbstractContextManager[Any]:
        return setting(_device, str(device))

    def mixed_precision(self, like: Array) -> AbstractContextManager[Any]:
        return torch.autocast(like.device.type, torch.bfloat16, cache_enabled=False)

    def from_numpy(self, array: np.ndarray, like: Array = None) -> Array:
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        device = _device.get() or torch.get_default_device() if like is None else like.device
        # CUDA copies pageable memory aside before it returns, so there is no need to wait.
        return tensor.to(device, non_blocking=str(device).startswith("cuda"))

    def to_numpy(self, x: Array) -> np.ndarray:
        dtype = torch.float32 if x.dtype == torch.bfloat16 else x.dtype
        return np.asarray(x.detach().to("cpu", dtype, copy=True).numpy())

    def host_view(self, x: Array) -> np.ndarray | None:
        if not x.is_cpu:
            return None
        if x.dtype == torch.bfloat16:
            return x.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
        return x.numpy(force=True)

    def sparse_entries(self, x: Any) -> tuple[Array, Array] | None:
        if x.layout == torch.strided:
            return None
        x = x.detach().to_sparse().coalesce()
        if x.dense_dim():
            x = x.to_dense().to_sparse()
        return x.indices(), x.values()

    def indices(self, like: Array) -> Array:
        return torch.arange(like.numel(), dtype=torch.int32, device=like.device).view(like.shape)

    def zeros(self, shape: tuple[int, ...], like: Array) -> Array:
        return like.new_zeros(shape)

    def cast(self, x: Array, dtype: str) -> Array:
        return x.to(self.dtypes[dtype])

    # The operators, unlike torch's functions, take a Python number on either side.
    def equal(self, a: Array, b: Array) -> Array:
        return a == b

    def greater(self, a: Array, b: Array) -> Array:
        return a > b

    def greater_equal(self, a: Array, b: Array) -> Array:
        return a >= b

    def concatenate(self, axis: int, *arrays: Array) -> Array:
        return self.tensorly.concatenate(arrays, axis)

    def pad(self, x: Array, axis: int, before: int, after: int) -> Array:
        return functional.pad(x, (0, 0) * (x.ndim - 1 - axis) + (before, after))

    def standardize(self, x: Array, eps: float) -> Array:
        return functional.layer_norm(x, [int(x.shape[-1])], eps=eps)

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        return x.index_select(axis, indices)

    def scatter_add(self, x: Array, indices: Array, size: int) -> Array:
        places = indices.long().view(-1, *[1] * (x.ndim - 1)).expand_as(x)
        return x.new_zeros((size, *x.shape[1:])).scatter_add(0, places, x)

    def flip(self, x: Array, axis: int) -> Array:
        return x.flip(axis)

    def unstack(self, x: Array) -> list[Array]:
        return list(x.unbind())

    def convolve(self, x: Array, kernel: Array, window: Window) -> Array:
        x, settings = self._evenly_padded(x, window)
        convolve = (functional.conv1d, functional.conv2d, functional.conv3d)[x.ndim - 3]
        return convolve(x, kernel, None, *settings, window.groups).movedim(1, x.ndim - 1)

    def convolve_gradient(self, i: int, g: Array, x: Array, kernel: Array, window: Window) -> Array:
        padded, settings = self._evenly_padded(x, window)
        others = False, [0] * (x.ndim - 2), window.groups, [i == 0, i == 1, False]
        backward = torch.ops.aten.convolution_backward.default
        gradient = backward(g.movedim(-1, 1), padded, kernel, None, *settings, *others)[i]
        if i == 1:
            return gradient
        for axis, (before, _) in enumerate(window.padding, 2):
            if gradient.shape[axis] != x.shape[axis - 1]:
                gradient = gradient.narrow(axis, before, x.shape[axis - 1])
        return gradient.movedim(1, -1)

    def _evenly_padded(self, x: Array, window: Window) -> tuple[Array, tuple[Any, ...]]:
        """Return torch's input, stride, padding and dilation. It pads both ends alike."""
        padding = tuple(before for before, _ in window.padding)
        if any(before != after for before, after in window.padding):
            x, padding = layers.zero_padded(self, x, window), (0,) * len(padding)
        return x.movedim(x.ndim - 1, 1), (window.stride, padding, window.dilation)

    def attention(self, q: Array, k: Array, v: Array, mask: Array, causal: bool) -> Array:
        if mask is None:
            return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
        allowed = layers.visible(self, q, k, mask, causal)
        blind = ~allowed.any(-1, keepdim=True)  # not every kernel gives such a query zeros
        return functional.scaled_dot_product_attention(q, k, v, allowed | blind).masked_fill(
            blind, 0
        )

    def fuses_recurrence(self, x: Array) -> bool:
        return not exporting() and not torch.is_autocast_enabled(x.device.type) and x.numel() > 0

    def recurrence(
        self, cell: str, x: Array, state: Sequence[Array], weights: Sequence[Array]
    ) -> Any:
        kernel = {
            "tanh": torch.rnn_tanh,
            "relu": torch.rnn_relu,
            "gru": torch.gru,
            "lstm": torch.lstm,
        }[cell]
        start, weights = [part[None] for part in state], [w.contiguous() for w in weights]
        # After the weights: has biases, layers, dropout, training, bidirectional, batch first.
        options = len(weights) > 2, 1, 0.0, torch.is_grad_enabled(), False, True
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "RNN module weights")  # "... not a contiguous chunk"
            y, *last = kernel(x, start if cell == "lstm" else start[0], weights, *options)
        return y, [part[0] for part in last]

    def matmul(self, a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Array:
        kernel = None if exporting() else products.faster(a, b, transpose_a, transpose_b)
        if kernel is None or not unwatched(a, b):
            return products.plain(a, b, transpose_a, transpose_b)
        if torch.is_grad_enabled() and (a.requires_grad or b.requires_grad):
            return products.Product.apply(a, b, self, kernel, transpose_a, transpose_b)
        return kernel(a, b, transpose_a, transpose_b)

    def sparse_matmul(self, values: Array, x: Array, transposed: bool, *pattern: Array) -> Array:
        if exporting() or torch._C._are_functorch_transforms_active():
            return self.sparse_matmul_by_edges(values, x, Pattern(*pattern), transposed)
        return products.SparseProduct.apply(values, x, self, transposed, Pattern(*pattern))

    def kernel(self, primitive: str, *args: Any) -> Function:
        if primitive == "matmul":
            flat = args[0].ndim == args[1].ndim == 2
            return products.faster(*args) or (products.of_matrices if flat else products.plain)
        if primitive == "sparse_matmul":
            return partial(products.sparse, self)
        return super().kernel(primitive, *args)

    def settled(self, arrays: Sequence[Array]) -> bool:
        learning = torch.is_grad_enabled() and any(x.requires_grad for x in arrays)
        return not learning and unwatched(*arrays) and arrays[0].is_cpu

    def contents(self, x: Array) -> bytes:
        return products.as_numpy(x.view(torch.int16) if x.dtype is torch.bfloat16 else x).tobytes()

    @contextmanager
    def lasting(self) -> Iterator[None]:
        with torch.inference_mode(False), torch.no_grad():
            yield

    def squared_norm(self, x: Array) -> float:
        return float(torch.vdot(x.flatten(), x.flatten()).real)

    def triangle(self, matrix: Array) -> Array:
        return torch.linalg.qr(matrix, mode="r").R

    def known(self, size: Any) -> int | None:
        return None if torch.compiler.is_compiling() or not isinstance(size, int) else size

    def overflowable(self, x: Array) -> Array:
        return x.long() if exporting() else x  # the compiler writes C++, where it is undefined

    def compiled_key(self, like: Array) -> Array | None:
        if not torch.compiler.is_compiling():
            return None
        return torch.randint(2**31 - 1, (), dtype=torch.int32, device=like.device)

    def no_gradients(self) -> AbstractContextManager[Any]:
        return torch.no_grad()

    def value_and_grad(self, objective: Objective, parameters: Sequence[Array]) -> Gradients:
        leaves = [p.detach().requires_grad_() for p in parameters]
        with torch.enable_grad():
            value, others = objective(leaves)
        if not value.requires_grad:
            raise DisconnectedError
        gradients = list(torch.autograd.grad(value, leaves, materialize_grads=True))
        return value.detach(), [x.detach() for x in others], gradients


BACKEND = PyTorchBackend()
