"""The layers that stand in for PyTorch's in a compressed model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from gtnly import nn
from gtnly.compression.host import operator_of
from gtnly.torch.wrapper import Wrapped

#: What other code reads from the layers that are replaced.
_SETTINGS = (
    *("in_features", "out_features", "nf", "nx", "num_embeddings", "embedding_dim", "padding_idx"),
    *("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups"),
)
_METADATA = {"dtype", "device", "shape", "ndim", "requires_grad", "is_cuda", "is_cpu", "is_meta"}
_METADATA |= {"size", "dim", "numel", "is_floating_point", "element_size", "layout", "is_nested"}


class LazyWeight(torch.Tensor):
    """The `weight` of a layer that has none, for a parent module that reads it.

    Its shape, dtype and device cost nothing. `linear` on it runs the layer's factors, and any other
    function gets the rebuilt weight, with its gradient.
    """

    layer: StandIn

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = function.__name__, kwargs or {}
        if (function.__self__.__name__ if name == "__get__" else name) in _METADATA:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs)
        changes = name in ("__setitem__", "__set__") or (name[-1] == "_" and name[-2] != "_")
        if changes and isinstance(args[0] if args else kwargs.get("tensor"), cls):
            raise TypeError("A compressed layer has no weight to change. Change its parameters.")
        if function is functional.linear and len(args) > 1 and isinstance(args[1], cls):
            x, layer, bias = args[0], args[1].layer, args[2] if args[2:] else kwargs.get("bias")
            if bias is layer.bias and hasattr(layer, "in_features") and not isinstance(x, cls):
                return layer(x)
        args, kwargs = tree_map_only(cls, lambda x: x.layer.rebuilt(), (args, kwargs))
        return function(*args, **kwargs)


class StandIn(torch.nn.Module):
    """Looks to its parent like the layer that it replaces."""

    def imitate(self, original: Any) -> None:
        for name in vars(original).keys() & _SETTINGS:
            setattr(self, name, getattr(original, name))
        self.weight_shape = tuple(original.weight.shape)
        self.train(original.training)

    def rebuilt(self) -> torch.Tensor:
        """Return the weight, as the original layer held it."""
        raise NotImplementedError

    @property
    def weight(self) -> torch.Tensor:
        if torch.compiler.is_compiling():
            return self.rebuilt()
        like = self._like()
        blank = like.new_full((), torch.nan).expand(self.weight_shape)
        lazy: LazyWeight = torch.Tensor._make_subclass(LazyWeight, blank, like.requires_grad)
        lazy.layer = self
        return lazy

    def _like(self) -> torch.Tensor:
        return next(x for name, x in self.named_parameters() if name != "bias")

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        elif not isinstance(value, LazyWeight) or value.layer._like() is not self._like():
            raise TypeError("A compressed layer has no weight to replace. Replace the layer.")


class Compressed(StandIn, Wrapped):
    """A factorized linear, convolution or embedding layer. `gtnly.torch.unwrap` gives gtnly's."""

    def __init__(self, layer: Any, original: Any) -> None:
        Wrapped.__init__(self, layer)
        if not hasattr(self, "bias") and not isinstance(layer, nn.Embedding):
            self.register_parameter("bias", None)
        self.imitate(original)

    def forward(self, input: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        y: torch.Tensor = self._run((input,), {})
        if getattr(self, "padding_idx", None) is not None and y.requires_grad:
            y = torch.where((input == self.padding_idx)[..., None], y.detach(), y)
        return self._handed_over(y)

    def rebuilt(self) -> torch.Tensor:
        operator = operator_of(self._guest.blueprint.build(self._arrays()))
        matrix = operator.dense()
        return (matrix.T if hasattr(self, "nf") else matrix).reshape(self.weight_shape)

    def __repr__(self) -> str:
        operator = operator_of(self._guest.blueprint.build(self._arrays()))
        return f"Compressed({type(operator).__name__} {operator.describe()})"


class Tap(StandIn):
    """Holds a dense layer, and hands its calls to a function."""

    def __init__(self, dense: Any, call: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.dense, self.call = dense, call
        self.imitate(dense)

    @property
    def bias(self) -> Any:
        return self.dense.bias

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self.call(input)

    def rebuilt(self) -> torch.Tensor:
        return self.dense.weight

    def _like(self) -> torch.Tensor:
        return self.dense.weight
