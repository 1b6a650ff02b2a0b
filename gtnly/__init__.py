"""Graph Tensor Networks and tensor decompositions for deep learning, on TensorLy's backends."""

from gtnly import algebra, graphs, nn, ops, train
from gtnly.gradients import value_and_grad
from gtnly.module import Module, Parameter, convert
from gtnly.operators import TT, Dense, Identity, Operator, Sparse, TimeDecay
from gtnly.random import seed
from gtnly.storage import FormatError, load, save
from gtnly.train import DivergenceError, evaluate, fit, predict

__version__ = "0.1.0"

__all__ = [
    "TT",
    "Dense",
    "DivergenceError",
    "FormatError",
    "Identity",
    "Module",
    "Operator",
    "Parameter",
    "Sparse",
    "TimeDecay",
    "algebra",
    "convert",
    "evaluate",
    "fit",
    "graphs",
    "load",
    "nn",
    "ops",
    "predict",
    "save",
    "seed",
    "train",
    "value_and_grad",
]
