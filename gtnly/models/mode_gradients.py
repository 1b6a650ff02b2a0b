"""Record how strongly each mode of a Tucker Tensor Layer is being trained."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gtnly import nn, ops
from gtnly.gradients import value_and_grad
from gtnly.module import Module
from gtnly.train.feeder import Feeder
from gtnly.train.inference import mode
from gtnly.train.losses import Measure
from gtnly.train.scorer import Scorer


class ModeGradients(dict[str, list[float]]):
    """A callback for `gt.fit`, and its record: each mode's gradient norm after each epoch.

    That is the Frobenius norm of the loss's gradient by the mode's factor, over the factor's number
    of entries, as in Calvi et al. (2019). `gt.plot.gradients` draws it.

    Parameters
    ----------
    layer : TuckerTensorLayer
        A layer of the model.
    batch : pair of inputs and targets
        The gradient is taken on all of these at once.
    loss : str or callable

    Examples
    --------
    >>> layer, batch = gt.nn.TuckerTensorLayer((4, 5), 1, rank=2), (np.ones((9, 4, 5)), np.ones(9))
    >>> norms = gt.models.ModeGradients(layer, batch)
    >>> history = gt.fit(layer, batch, epochs=3, callbacks=norms)
    >>> list(norms), len(norms["mode 1"])
    (['mode 1', 'mode 2', 'output'], 3)
    """

    def __init__(
        self, layer: nn.TuckerTensorLayer, batch: Any, loss: str | Measure = "mse"
    ) -> None:
        super().__init__({name: [] for name in layer.factors})
        self.layer, self.batch, self.loss = layer, batch, loss

    def __call__(self, model: Module, history: Any = None) -> None:
        feeder, scorer = Feeder(model), Scorer(model, self.loss, ())
        keywords, inputs = feeder.inputs(self.batch[0])
        *inputs, targets = map(feeder.upload, [*inputs, feeder.source(self.batch[1])])
        gaps = bool(np.isnan(ops.to_numpy(targets)).any())
        paths = {id(x): path for path, x in model.parameters(trainable=True).items()}
        if not paths.keys() >= set(map(id, self.layer.factors.values())):
            raise ValueError("The layer is frozen, or is no part of the model that is trained.")
        with mode(model, training=False):
            loss = value_and_grad(lambda _: scorer(feeder.call(keywords, inputs), targets, gaps)[0])
            gradients = loss(model)[1]
        for name, factor in self.layer.factors.items():
            gradient = ops.to_numpy(gradients[paths[id(factor)]])
            self[name].append(float(np.linalg.norm(gradient)) / math.prod(gradient.shape))
