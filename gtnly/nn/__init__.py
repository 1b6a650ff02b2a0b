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
from gtnly.nn.classic import RecurrentGTN, attention, convolution, dense, gcn
from gtnly.nn.conv import Conv, Conv1d, Conv2d, Conv3d
from gtnly.nn.embedding import Embedding
from gtnly.nn.gtn import GTN, Linear
from gtnly.nn.multigraph import MultiGraph
from gtnly.nn.multihead import MultiHeadAttention
from gtnly.nn.recurrent import GRU, LSTM, RNN

__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "GTN",
    "LSTM",
    "RNN",
    "Activation",
    "Conv",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "Dropout",
    "Embedding",
    "Flatten",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "MultiGraph",
    "MultiHeadAttention",
    "ReLU",
    "RecurrentGTN",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
    "attention",
    "convolution",
    "dense",
    "gcn",
]
