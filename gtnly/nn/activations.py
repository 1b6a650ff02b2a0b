"""Activations, by name inside a layer or as layers of their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from gtnly import checks, ops
from gtnly.backend import Array
from gtnly.module import Module

#: A name from `FUNCTIONS`, any function or module from arrays to arrays, or None.
ActivationLike: TypeAlias = str | Callable[[Array], Array] | None


def leaky_relu(x: Array, slope: float = 0.01) -> Array:
    return ops.where(ops.greater(x, 0.0), x, ops.multiply(x, slope))


def elu(x: Array) -> Array:
    positive = ops.greater(x, 0.0)
    return ops.where(positive, x, ops.subtract(ops.exp(ops.where(positive, 0.0, x)), 1.0))


def silu(x: Array) -> Array:
    return ops.multiply(x, ops.sigmoid(x))


FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda x: x,
    "relu": ops.relu,
    "leaky_relu": leaky_relu,
    "elu": elu,
    "gelu": ops.gelu,
    "silu": silu,
    "tanh": ops.tanh,
    "sigmoid": ops.sigmoid,
    "softplus": ops.softplus,
    "softmax": ops.softmax,
}


def checked(activation: ActivationLike) -> ActivationLike:
    """Validate an activation. A function that has a name is kept by name, so that it saves."""
    if isinstance(activation, type):
        raise TypeError(
            f"Pass an activation's name or an instance, such as {activation.__name__}()."
        )
    if activation is None:
        return None
    function = (
        activation if callable(activation) else checks.choice(activation, "activation", FUNCTIONS)
    )
    return next((name for name, known in FUNCTIONS.items() if known is function), function)


def activate(activation: ActivationLike, x: Array) -> Array:
    if activation is None:
        return x
    return FUNCTIONS[activation](x) if isinstance(activation, str) else activation(x)


def ends_in_probabilities(activation: ActivationLike) -> bool:
    if isinstance(activation, Module):
        return activation.gives_probabilities
    return activation in ("sigmoid", "softmax")


def name_of(activation: ActivationLike) -> str:
    if isinstance(activation, str):
        return activation
    return getattr(activation, "__name__", type(activation).__name__)


class Activation(Module):
    """A function without parameters as a layer: a name from `FUNCTIONS`, or any callable.

    >>> gt.ops.to_numpy(gt.nn.Activation("relu")(gt.ops.tensor([-1.0, 2.0])))
    array([0., 2.], dtype=float32)
    """

    def __init__(self, function: ActivationLike) -> None:
        self.function = checked(function)

    def forward(self, x: Array) -> Array:
        return activate(self.function, x)

    @property
    def gives_probabilities(self) -> bool:
        return ends_in_probabilities(self.function)

    def describe(self) -> str:
        return name_of(self.function)

    def config(self) -> dict[str, Any]:
        return {"function": self.function}


class _Named(Activation):
    """The activation whose name is the class's."""

    def __init__(self) -> None:
        super().__init__(next(c for c in type(self).__mro__ if _Named in c.__bases__).__name__)

    def describe(self) -> str:
        return ""

    def config(self) -> dict[str, Any]:
        return {}


class ReLU(_Named):
    """``max(x, 0)``."""


class ELU(_Named):
    """`x` where it is positive, and else ``exp(x) - 1``."""


class GELU(_Named):
    """`x` times the standard normal distribution function of `x`."""


class SiLU(_Named):
    """``x * sigmoid(x)``."""


class Tanh(_Named):
    """The hyperbolic tangent."""


class Sigmoid(_Named):
    """``1 / (1 + exp(-x))``."""


class Softplus(_Named):
    """``log(1 + exp(x))``."""


class Softmax(_Named):
    """``exp(x)``, scaled to sum to 1 along the last axis."""


class LeakyReLU(Module):
    """`x` where it is positive, and else ``slope * x``."""

    def __init__(self, slope: float = 0.01) -> None:
        self.slope = checks.number(slope, "slope")

    def forward(self, x: Array) -> Array:
        return leaky_relu(x, self.slope)

    def config(self) -> dict[str, Any]:
        return {"slope": self.slope}
