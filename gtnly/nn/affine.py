"""What the layers with weights share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from gtnly import checks, ops
from gtnly.backend import Array
from gtnly.module import Module, Parameter
from gtnly.nn import activations
from gtnly.nn.activations import ActivationLike
from gtnly.operators import Operator

#: Makes an operator from (in_size, out_size): `gt.Dense`, or ``partial(gt.TT, rank=4)``.
Maker: TypeAlias = Callable[[Any, Any], Operator]


class Affine(Module):
    """A linear map, then an optional bias and activation."""

    bias: Array
    activation: ActivationLike

    def _set_tail(self, bias_shape: tuple[int, ...] | None, activation: ActivationLike) -> None:
        self.bias = None if bias_shape is None else Parameter(np.zeros(bias_shape))
        self.activation = activations.checked(activation)

    def _tail(self, y: Array) -> Array:
        if self.bias is not None:
            y = y if ops.is_floating(y) else ops.cast_like(y, self.bias)
            y = ops.add(y, ops.cast_like(self.bias, y))
        return activations.activate(self.activation, y)

    def _describe_tail(self) -> str:
        activation = f", {activations.name_of(self.activation)}" if self.activation else ""
        return ", no bias" * (self.bias is None) + activation

    def _tail_config(self) -> dict[str, Any]:
        return {"bias": self.bias is not None, "activation": self.activation}

    @property
    def gives_probabilities(self) -> bool:
        return activations.ends_in_probabilities(self.activation)


def made(maker: Maker, in_size: int, out_size: int) -> Operator:
    """Make an operator of these sizes."""
    in_size, out_size = checks.count(in_size, "A size"), checks.count(out_size, "A size")
    if isinstance(maker, Module) or not callable(maker):
        raise TypeError(
            "operator must be a function of (in_size, out_size), such as gt.Dense or "
            f"functools.partial(gt.TT, rank=4); got {type(maker).__name__}."
        )
    operator = maker(in_size, out_size)
    if not isinstance(operator, Operator) or operator.shape != (out_size, in_size):
        raise ValueError(f"operator({in_size}, {out_size}) must return an operator of those sizes.")
    return operator


def check_keywords(layer: Module, given: Mapping[str, Array]) -> None:
    for name in given:
        if name not in layer.keywords:
            raise TypeError(
                f"{type(layer).__name__} has no use for {name!r}. It takes a graph or mask for: "
                f"{', '.join(layer.keywords) or 'no mode'}."
            )
