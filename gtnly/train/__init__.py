"""Training: one loop, with a thin trainer for each backend."""

from gtnly.train.inference import evaluate, predict
from gtnly.train.learner import DivergenceError
from gtnly.train.loop import fit
from gtnly.train.losses import Huber
from gtnly.train.optimizers import SGD, Adam, AdamW, Optimizer
from gtnly.train.record import History
from gtnly.train.schedules import warmup
from gtnly.train.tensor_adam import TensorAdam

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "DivergenceError",
    "History",
    "Huber",
    "Optimizer",
    "TensorAdam",
    "evaluate",
    "fit",
    "predict",
    "warmup",
]
