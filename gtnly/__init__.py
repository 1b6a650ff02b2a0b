"""Graph Tensor Networks and tensor decompositions for deep learning, on TensorLy's backends."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # at run time, each name is imported on first use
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

#: The module of each public name that is neither an operator nor a module itself.
_HOMES = {
    "Forecaster": "forecast",
    "value_and_grad": "gradients",
    "draw": "plot",
    "seed": "random",
    "FormatError": "storage",
    **dict.fromkeys(["Module", "Parameter", "convert"], "module"),
    **dict.fromkeys(["compress", "load", "save"], "pretrained"),
    **dict.fromkeys(["DivergenceError", "evaluate", "fit", "predict"], "train"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _HOMES or (name in __all__ and name[0].isupper()):
            home = importlib.import_module(f"gtnly.{_HOMES.get(name, 'operators')}")
            return globals().setdefault(name, getattr(home, name))
        # The packages that load a framework wait to be imported by name.
        own = name.isalpha() and name not in ("hf", "keras", "torch")
        if own and importlib.util.find_spec(f"gtnly.{name}"):
            return importlib.import_module(f"gtnly.{name}")
        raise AttributeError(f"module 'gtnly' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
