"""The layers that go between the others."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from gtnly import checks, ops
from gtnly.backend import Array
from gtnly.module import Module, Parameter
from gtnly.nn.activations import Activation
from gtnly.nn.affine import check_keywords
from gtnly.random import Noise


class Sequential(Module):
    """Layers applied in turn. A plain function counts as a layer.

    >>> model = gt.nn.Sequential(gt.nn.Linear(gt.Dense(4, 3)), gt.nn.ReLU())
    >>> len(model), model[0].operator.shape
    (2, (3, 4))
    """

    layers: Sequence[Module] = ()  # torch.compile asks a blank instance for its length

    def __init__(self, *layers: Any) -> None:
        if len(layers) == 1 and isinstance(layers[0], list | tuple):
            layers = tuple(layers[0])
        for i, layer in enumerate(layers):
            if not callable(layer) or isinstance(layer, type):
                raise TypeError(
                    f"Layer {i} must be a gt.Module instance or a function; got {layer!r}."
                )
            if hasattr(layer, "parameters") and not isinstance(layer, Module):
                raise TypeError(
                    f"Layer {i} is a {type(layer).__name__}, whose weights gtnly cannot train."
                )
        self.layers = [x if isinstance(x, Module) else Activation(x) for x in layers]

    @property
    def keywords(self) -> tuple[str, ...]:
        return tuple(name for layer in self.layers for name in layer.keywords)

    def forward(self, x: Array, **given: Array) -> Array:
        """Apply the layers. Each gets those of the `given` graphs and masks that it takes."""
        check_keywords(self, given)
        for layer in self.layers:
            x = layer(x, **{name: y for name, y in given.items() if name in layer.keywords})
        return x

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Module]:
        return iter(self.layers)

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(self.layers[index]) if isinstance(index, slice) else self.layers[index]

    @property
    def gives_probabilities(self) -> bool:
        layers = [layer for layer in self.layers if not isinstance(layer, Flatten)]
        return bool(layers) and layers[-1].gives_probabilities

    def config(self) -> dict[str, Any]:
        return {"layers": self.layers}

    @classmethod
    def from_config(cls, **config: Any) -> Self:
        return cls(*config["layers"])


class Flatten(Module):
    """Merges the axes from `start` on. ``Flatten(-3)`` merges the last three, whatever leads.

    >>> gt.nn.Flatten()(gt.ops.tensor(np.ones((5, 2, 3)))).shape
    (5, 6)
    """

    def __init__(self, start: int = 1) -> None:
        self.start = checks.count(start, "start", minimum=-64)

    def forward(self, x: Array) -> Array:
        shape = ops.shape(x)
        start = self.start if self.start == len(shape) else checks.axis(self.start, len(shape))
        return ops.reshape(x, (*shape[:start], math.prod(shape[start:])))

    def config(self) -> dict[str, Any]:
        return {"start": self.start}


class Dropout(Module):
    """In training, zeroes each element with probability `rate` and scales up the rest.

    >>> layer = gt.nn.Dropout(0.5).train()
    >>> np.unique(gt.ops.to_numpy(layer(gt.ops.tensor(np.ones(100)))))
    array([0., 2.], dtype=float32)
    """

    #: Where the masks come from. `gt.fit` sets it for each step.
    noise: Noise | None = None

    def __init__(self, rate: float = 0.5) -> None:
        self.rate = checks.number(rate, "rate", "[0, 1)")

    def forward(self, x: Array) -> Array:
        if not self.training or not self.rate:
            return x
        kept = (self.noise or Noise()).mask(x, 1 - self.rate)
        x = x if ops.is_floating(x) else ops.cast(x, "float32")
        return ops.multiply(x, ops.multiply(ops.cast_like(kept, x), 1 / (1 - self.rate)))

    def describe(self) -> str:
        return f"{self.rate:g}"

    def config(self) -> dict[str, Any]:
        return {"rate": self.rate}


class LayerNorm(Module):
    """Standardizes over the last axes, which have this `shape`, then scales and shifts.

    >>> gt.ops.to_numpy(gt.nn.LayerNorm(2)(gt.ops.tensor([1.0, 5.0]))).round(3)
    array([-1.,  1.], dtype=float32)
    """

    weight: Array
    bias: Array

    def __init__(self, shape: int | Sequence[int], eps: float = 1e-5) -> None:
        self.shape, self.eps = checks.counts(shape, "shape"), checks.number(eps, "eps", "(0, inf)")
        self.weight, self.bias = Parameter(np.ones(self.shape)), Parameter(np.zeros(self.shape))

    def forward(self, x: Array) -> Array:
        shape = ops.shape(x)
        if tuple(x.shape[-len(self.shape) :]) != self.shape:
            raise ValueError(
                f"LayerNorm expects last axes of {self.shape}; the input is {tuple(x.shape)}."
            )
        wide = "float64" if ops.dtype(self.weight) == "float64" else "float32"
        rows = ops.reshape(ops.cast(x, wide), (-1, math.prod(self.shape)))
        y = ops.cast_like(ops.reshape(ops.standardize(rows, self.eps), shape), self.weight)
        return ops.add(ops.multiply(y, self.weight), self.bias)

    def describe(self) -> str:
        return str(self.shape)

    def config(self) -> dict[str, Any]:
        return {"shape": self.shape, "eps": self.eps}
