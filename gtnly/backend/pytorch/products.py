"""Dense and sparse matrix products, each on the fastest kernel for its shape.

PyTorch multiplies with MKL, which on AMD's processors leaves AVX-512 unused and is slow on narrow
or batched matrices. There, single-precision products go to oneDNN, which PyTorch also carries, or
to NumPy. The estimates that choose among them were fitted to random shapes on two Zen 5 cores,
with both the AVX2 and the AVX-512 kernels of NumPy's BLAS.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
import torch

from gtnly.backend.base import Array, Backend, Function, Pattern

_PROCESSOR: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
_ON_AMD = (
    "AMD" in _PROCESSOR.get("cpu_name", "")
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and torch.backends.mkl.is_available()
    and torch.backends.mkldnn.is_available()
)
#: Up to this many multiply-adds in a product, NumPy's BLAS starts no threads to fight torch's.
_ONE_THREAD = 2**18


def as_numpy(x: Array) -> np.ndarray:
    """Return a view to read. `Tensor.numpy` would for ever keep FSDP from freeing the memory."""
    return np.from_dlpack(x.detach())


def plain(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Array:
    a, b = a.mT if transpose_a else a, b.mT if transpose_b else b
    if a.ndim == 2 and b.ndim == 3:  # matmul would copy all of `b` to transpose it
        return torch.bmm(a.expand(b.shape[0], -1, -1), b)
    if a.ndim == 3 and b.ndim == 2 and transpose_a:  # likewise all of `a`
        return torch.bmm(a, b.expand(a.shape[0], -1, -1))
    return torch.matmul(a, b)


def of_matrices(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Array:
    """As `plain`, in less time, for two axes each."""
    return torch.mm(a.t() if transpose_a else a, b.t() if transpose_b else b)


def faster(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Function | None:
    """Return a kernel that beats `plain` on these operands, if there is one. It has no gradient."""
    if not (_ON_AMD and a.is_cpu and b.is_cpu and a.dtype is b.dtype is torch.float32):
        return None
    return _chosen(a.shape, b.shape, transpose_a, transpose_b, torch.get_num_threads())


@lru_cache(maxsize=1024)
def _chosen(
    a: tuple[int, ...], b: tuple[int, ...], transpose_a: bool, transpose_b: bool, threads: int
) -> Function | None:
    (m, k), (inner, n) = a[-2:][:: -1 if transpose_a else 1], b[-2:][:: -1 if transpose_b else 1]
    stacks = {a[:-2], b[:-2]} - {()}
    if k != inner or len(stacks) > 1 or max(len(a), len(b)) > 3:
        return None
    count, share = stacks.pop()[0] if (stacked := bool(stacks)) else 1, 2 / threads

    def lanes(size: int) -> int:
        return -(-size // 16) * 16

    def by_linear(m: int, n: int, copied: bool) -> float:
        moving = (0.8 if copied else 0.03) * m * k + 0.07 * k * n + 0.035 * m * n
        return 18_000 + share * (moving + 0.004 * m * k * lanes(n))

    # Nanoseconds. MKL is faster where both operands run along the summed axis.
    mkl = m * k * (0.08 + 0.007 * n if transpose_b > transpose_a else 0.22 + 0.008 * lanes(n))
    mkl += (0.05 if stacked else 0.12) * k * n + 0.06 * m * n
    numpy = 0.07 * (m * k + k * n) + 0.06 * m * n + 0.024 * m * k * n
    times: dict[Function | None, float] = {None: 3000 + share * count * (20 + mkl)}
    if m * k * n < _ONE_THREAD * max(m, k, n) / 32:
        times[_by_numpy] = 11_000 + count * (36 + numpy)
    if not stacked:
        times[_by_linear] = by_linear(m, n, transpose_a)
        times[_by_linear_turned] = by_linear(n, m, not transpose_b) + share * 0.7 * m * n
    return min(times, key=times.__getitem__) if count * m * k * n else None


def _by_linear(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Array:
    """oneDNN takes `b` either way round, but copies a transposed `a`."""
    b = b if b.t().is_contiguous() else b.contiguous()
    left, right = a.t() if transpose_a else a, b if transpose_b else b.t()
    return torch.ops.mkldnn._linear_pointwise.default(left, right, None, "none", [], "")


def _by_linear_turned(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Array:
    return _by_linear(b, a, not transpose_b, not transpose_a).t().contiguous()


@np.errstate(all="ignore")
def _by_numpy(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Array:
    """Multiply in pieces along the longest axis."""
    left, right = as_numpy(a.contiguous()), as_numpy(b.contiguous())
    left, right = left.mT if transpose_a else left, right.mT if transpose_b else right
    (m, k), n = left.shape[-2:], right.shape[-1]
    result = a.new_empty((*(left.shape[:-2] or right.shape[:-2]), m, n))
    out, longest = result.numpy(), max(m, k, n)
    step = _ONE_THREAD * longest // (m * k * n)
    for start in range(0, longest, step):
        part = slice(start, start + step)
        if longest == m:
            np.matmul(left[..., part, :], right, out[..., part, :])
        elif longest == n:
            np.matmul(left, right[..., part], out[..., part])
        elif start:
            out += left[..., part] @ right[..., part, :]
        else:
            np.matmul(left[..., part], right[..., part, :], out)
    return result


class Product(torch.autograd.Function):
    """Gives a kernel from `faster` its gradient."""

    @staticmethod
    def forward(
        ctx: Any, a: Array, b: Array, backend: Backend, kernel: Function, *flags: bool
    ) -> Array:
        ctx.save_for_backward(
            *(
                x if wanted else None
                for x, wanted in zip((b, a), ctx.needs_input_grad, strict=False)
            )
        )
        ctx.backend, ctx.flags = backend, flags
        return kernel(a, b, *flags).detach()  # a view could not be changed in place

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> tuple[Array, ...]:
        (b, a), (g,) = ctx.saved_tensors, gradients
        wanted = enumerate(ctx.needs_input_grad[:2])
        parts = (
            ctx.backend.matmul_gradient(i, g, a, b, *ctx.flags) if x else None for i, x in wanted
        )
        return *parts, None, None, None, None


def sparse(backend: Backend, values: Array, x: Array, transposed: bool, *pattern: Array) -> Array:
    """Multiply by a sparse matrix. A bag of embeddings is that, at thrice a CSR tensor's speed."""
    values, columns, starts = Pattern(*pattern).by_rows(backend, values, transposed)
    if not (values.shape[0] and x.shape[1]):
        return x.new_zeros(starts.shape[0] - 1, x.shape[1])
    values = values.detach().to(x.dtype)
    return torch.embedding_bag(
        x.detach().contiguous(), columns, starts, False, 0, False, values, True
    )[0]


class SparseProduct(torch.autograd.Function):
    """Gives `sparse` a gradient that is such a product too. Torch's own sorts at every step."""

    @staticmethod
    def forward(
        ctx: Any, values: Array, x: Array, backend: Backend, transposed: bool, pattern: Pattern
    ) -> Array:
        ctx.save_for_backward(values, x if ctx.needs_input_grad[0] else None)
        ctx.backend, ctx.pattern, ctx.transposed = backend, pattern, transposed
        return sparse(backend, values, x, transposed, *pattern)

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> tuple[Array, ...]:
        (values, x), (g,) = ctx.saved_tensors, gradients
        for_values = for_x = None
        if ctx.needs_input_grad[0]:
            for_values = ctx.backend.edge_products(
                *((x, g) if ctx.transposed else (g, x)), ctx.pattern
            )
        if ctx.needs_input_grad[1]:
            for_x = ctx.backend.sparse_matmul(values, g, not ctx.transposed, *ctx.pattern)
        return for_values, for_x, None, None, None
