"""Whether anything besides autograd is watching PyTorch's calls."""

from __future__ import annotations

from contextvars import ContextVar

import torch
from torch.autograd import forward_ad

#: Whether `gt.fit` is tracing a step for the compiler.
tracing: ContextVar[bool] = ContextVar("tracing", default=False)
_PLAIN = torch.Tensor, torch.nn.Parameter


def exporting() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing() or tracing.get()


def unwatched(*tensors: torch.Tensor) -> bool:
    """Return whether these are plain tensors, under no compiler, transform, mode or autocast.

    Only then may gtnly use kernels and gradients of its own, which those would not understand.
    """
    if exporting() or torch._C._is_any_autocast_enabled() or forward_ad._current_level >= 0:
        return False
    if torch._C._are_functorch_transforms_active() or torch._C._len_torch_dispatch_stack():
        return False
    return all(type(x) in _PLAIN and torch._C._has_storage(x) for x in tensors)
