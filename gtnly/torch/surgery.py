"""Copy a PyTorch model with some of its modules replaced. The original is never touched."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from gtnly.torch.attention import Attention
from gtnly.torch.layers import StandIn


def copied(model: Any, replacements: Mapping[Any, Any], share: bool = False) -> Any:
    """Return a copy. With `share`, its parameters are the original's memory, and are frozen."""
    memo: dict[int, Any] = {id(old): new for old, new in replacements.items()}
    for module in model.modules():
        for value in vars(module).values():
            if isinstance(value, torch.Tensor) and not value.is_leaf:  # deepcopy refuses these
                memo[id(value)] = value.detach()
        if share and getattr(module, "max_norm", None) is None:  # that changes its own weight
            for x in module.parameters(recurse=False):
                memo.setdefault(id(x), type(x)(x.detach(), False) if is_plain(x) else x)
    result = copy.deepcopy(model, memo)
    for module in result.modules():
        # An encoder packs padded batches into nested tensors, which only its own layers take.
        inside = module.modules() if isinstance(module, torch.nn.TransformerEncoder) else ()
        if any(isinstance(inner, StandIn | Attention) for inner in inside):
            module.use_nested_tensor = False
    return result


def moved(model: Any, device: str | torch.device) -> Any:
    """Return a copy on a device. A parameter that is there already is shared."""
    plain = filter(is_plain, model.parameters())
    there = {x: torch.nn.Parameter(x.detach().to(device), x.requires_grad) for x in plain}
    return copied(model, there).to(device)


def is_plain(x: Any) -> bool:
    return type(x) is torch.nn.Parameter and x.is_floating_point()


def can_unpack(module: Any) -> bool:
    plain = type(module) is torch.nn.MultiheadAttention and not has_hooks(module)
    return plain and module.bias_k is None and not module.add_zero_attn


def has_hooks(module: Any) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def unpacked(model: Any, names: Iterable[str] | None = None) -> Any:
    """Return the model with an `Attention` for torch's own, at all places or above these names.

    It shares the original's parameters, so is only to be read or copied.
    """
    parents = None if names is None else {name.rpartition(".")[0] for name in names}
    found = [
        m
        for name, m in model.named_modules()
        if can_unpack(m) and (parents is None or name in parents)
    ]
    if not found:
        return model
    same = {x: x for x in model.parameters()}
    return copied(model, same | {module: Attention(module) for module in found})
