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
from gtnly.nn.fusion import EventComposition, TuckerFusion
from gtnly.nn.gtn import GTN, Linear
from gtnly.nn.multigraph import MultiGraph
from gtnly.nn.multihead import MultiHeadAttention
from gtnly.nn.multilinear import Multilinear
from gtnly.nn.multitask import MultitaskConv, MultitaskLinear
from gtnly.nn.polyadic_graph import CPGraph
from gtnly.nn.recurrent import GRU, LSTM, RNN
from gtnly.nn.recursive import Recursive, TreeLSTM
from gtnly.nn.tucker_layer import TuckerTensorLayer

__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "GTN",
    "LSTM",
    "RNN",
    "Activation",
    "CPGraph",
    "Conv",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "Dropout",
    "Embedding",
    "EventComposition",
    "Flatten",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "MultiGraph",
    "MultiHeadAttention",
    "Multilinear",
    "MultitaskConv",
    "MultitaskLinear",
    "ReLU",
    "RecurrentGTN",
    "Recursive",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
    "TreeLSTM",
    "TuckerFusion",
    "TuckerTensorLayer",
    "attention",
    "convolution",
    "dense",
    "gcn",
]
