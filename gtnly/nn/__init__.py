"""Layers. Each calls only `gtnly.ops`, so it runs and trains on every backend."""

from gtnly.nn.activations import (
    ELU,
    GELU,
    Activation,
    LeakyReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from gtnly.nn.basic import Dropout, Flatten, LayerNorm, Sequential
from gtnly.nn.gtn import GTN, Linear

__all__ = [
    "ELU",
    "GELU",
    "GTN",
    "Activation",
    "Dropout",
    "Flatten",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
]
