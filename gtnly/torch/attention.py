"""`torch.nn.MultiheadAttention` with a layer for each projection, so that each can be replaced."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional


class Attention(torch.nn.Module):
    """Takes the arguments and gives the results of the module that it is made from."""

    #: These keep torch's transformer layers off their fused path, which needs one packed weight.
    _qkv_same_embed_dim, in_proj_weight, in_proj_bias = False, None, None

    def __init__(self, original: Any) -> None:
        """Share the original's weights."""
        super().__init__()
        for name in (
            "embed_dim",
            "kdim",
            "vdim",
            "num_heads",
            "head_dim",
            "dropout",
            "batch_first",
        ):
            setattr(self, name, getattr(original, name))
        packed, biases = original.in_proj_weight, original.in_proj_bias
        for n, name in enumerate(("q_proj", "k_proj", "v_proj")):
            weight = getattr(original, f"{name}_weight") if packed is None else packed.chunk(3)[n]
            source = weight if packed is None else packed
            layer = torch.nn.Linear(*weight.shape[::-1], bias=False, device="meta")
            layer.weight = torch.nn.Parameter(weight.detach(), source.requires_grad)
            if biases is not None:
                layer.bias = torch.nn.Parameter(biases.detach().chunk(3)[n], biases.requires_grad)
            self.add_module(name, layer.train(original.training))
        self.out_proj, self.training = original.out_proj, original.training

    def forward(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        key_padding_mask: torch.Tensor | None = None,
        need_weights: bool = True,
        attn_mask: torch.Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        if is_causal and attn_mask is None:
            raise RuntimeError("is_causal is a hint about attn_mask, which must be given too.")
        batched = query.ndim == 3

        def heads(x: torch.Tensor) -> torch.Tensor:
            x = (x if self.batch_first else x.transpose(0, 1)) if batched else x[None]
            return x.unflatten(-1, (self.num_heads, -1)).transpose(1, 2)

        q, k, v = heads(self.q_proj(query)), heads(self.k_proj(key)), heads(self.v_proj(value))
        mask = None
        if attn_mask is not None:
            mask = _additive(attn_mask, q)
            mask = mask.unflatten(0, q.shape[:2]) if mask.ndim == 3 else mask
        if key_padding_mask is not None:
            padding = _additive(key_padding_mask, q).reshape(q.shape[0], 1, 1, -1)
            mask = padding if mask is None else mask + padding
        weights, dropout = None, self.dropout * self.training
        if need_weights:
            scores = q @ k.mT * self.head_dim**-0.5
            weights = functional.dropout(
                (scores if mask is None else scores + mask).softmax(-1), dropout
            )
            y, weights = weights @ v, weights.mean(1) if average_attn_weights else weights
            weights = weights if batched else weights[0]
        else:
            y = functional.scaled_dot_product_attention(q, k, v, mask, dropout)
        y = y.transpose(1, 2).flatten(2)
        return self.out_proj(
            (y if self.batch_first else y.transpose(0, 1)) if batched else y[0]
        ), weights


def _additive(mask: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if mask.is_floating_point():
        return mask.to(like.dtype)
    return torch.zeros_like(mask, dtype=like.dtype).masked_fill(mask, -torch.inf)
