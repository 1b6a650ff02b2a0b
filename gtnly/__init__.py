"""Graph Tensor Networks and tensor decompositions for deep learning, on TensorLy's backends."""

from gtnly import (
    algebra,
    analysis,
    data,
    decompose,
    forecast,
    graphs,
    models,
    nn,
    ops,
    plot,
    train,
    trains,
)
from gtnly.forecast import Forecaster
from gtnly.gradients import value_and_grad
from gtnly.module import Module, Parameter, convert
from gtnly.operators import (
    CP,
    TT,
    Attention,
    Blast,
    Circulant,
    Dense,
    Identity,
    Kronecker,
    LearnedGraph,
    LowRank,
    Operator,
    PerSample,
    Polynomial,
    Ring,
    Scaled,
    Sparse,
    TimeDecay,
    Tucker,
)
from gtnly.plot import draw
from gtnly.pretrained import compress, load, save
from gtnly.random import seed
from gtnly.storage import FormatError
from gtnly.train import DivergenceError, evaluate, fit, predict

__version__ = "0.3.0"

__all__ = [
    "CP",
    "TT",
    "Attention",
    "Blast",
    "Circulant",
    "Dense",
    "DivergenceError",
    "Forecaster",
    "FormatError",
    "Identity",
    "Kronecker",
    "LearnedGraph",
    "LowRank",
    "Module",
    "Operator",
    "Parameter",
    "PerSample",
    "Polynomial",
    "Ring",
    "Scaled",
    "Sparse",
    "TimeDecay",
    "Tucker",
    "algebra",
    "analysis",
    "compress",
    "convert",
    "data",
    "decompose",
    "draw",
    "evaluate",
    "fit",
    "forecast",
    "graphs",
    "load",
    "models",
    "nn",
    "ops",
    "plot",
    "predict",
    "save",
    "seed",
    "train",
    "trains",
    "value_and_grad",
]
