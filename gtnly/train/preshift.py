"""Apply a first layer's constant graph shifts to the data once, not at every step.

Products along different modes commute, so the layer's result is the same. The steps then spare
those shifts and their gradients, for the price of one copy of the inputs.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gtnly import ops, tree
from gtnly.backend import Array
from gtnly.module import Module, convert, is_builtin
from gtnly.nn import GTN, Sequential
from gtnly.operators import Identity, Operator
from gtnly.storage.description import describe
from gtnly.train.data import MAX_RESIDENT, Arrays, Stream
from gtnly.train.feeder import Feeder


class Preshift:
    """Keeps the training data shifted by whatever shifts the model has at the start of an epoch."""

    def __init__(self, model: Module, data: Arrays | Stream) -> None:
        self.model, self.data = model, data
        self._settings: dict[str, Any] = {}
        self._arrays: list[np.ndarray] = []

    @contextmanager
    def __call__(self) -> Iterator[None]:
        """Within this scope, the data is shifted and the layer does not shift."""
        layer = _first_layer(self.model)
        shifts = self._prepare(layer, self.data) if isinstance(self.data, Arrays) else {}
        if layer is None or not shifts:
            yield
            return
        domains = layer.domains
        try:
            layer.domains = domains | {name: Identity(op.shape[0]) for name, op in shifts.items()}
            yield
        finally:
            layer.domains = domains

    def _prepare(self, layer: GTN | None, data: Arrays) -> dict[str, Operator]:
        x, shifts = data.inputs[0], {}
        if layer and len(data.inputs) == 1 and data.samples * data.sample_size <= MAX_RESIDENT:
            fits = tuple(x.shape[1:][-len(layer.in_shape) :]) == layer.in_shape
            shifts = {name: op for name, op in layer.domains.items() if fits and _is_constant(op)}
        settings = {name: describe(op)[0] for name, op in shifts.items()}
        arrays = [ops.to_numpy(a) for op in shifts.values() for a in op.state().values()]
        if settings != self._settings or not all(map(np.array_equal, arrays, self._arrays)):
            data.release()
            if layer and shifts:
                modes = {
                    name: shifts.get(name, op.shape[1]) for name, op in layer.operators.items()
                }
                on_host = convert(GTN(modes, bias=False), "numpy", dtype=data.feeder.dtype)
                data.make_resident([_in_blocks(on_host, x, data.feeder)])
            self._settings, self._arrays = settings, arrays
        return shifts


def _first_layer(model: Module) -> GTN | None:
    layer = model
    while type(layer) is Sequential and layer.layers:
        layer = layer.layers[0]
    modules = model.modules().values()
    uses = sum(x is layer for module in modules for _, x in tree.leaves(vars(module)))
    own = all(is_builtin(type(module)) for module in modules)  # no other code can call the layer
    return layer if type(layer) is GTN and not layer.keywords and uses <= 1 and own else None


def _is_constant(operator: Operator) -> bool:
    square = operator.shape[0] == operator.shape[1]
    return square and not isinstance(operator, Identity) and not operator.parameters()


def _in_blocks(shifts: GTN, x: Array, feeder: Feeder) -> np.ndarray:
    result = feeder.backend.host_buffer(tuple(x.shape), feeder.dtype)
    step = max(1, 2**17 // result[0].size)  # a block stays in the cache
    for start in range(0, len(result), step):
        block = x[start : start + step]
        with np.errstate(all="ignore"):  # the loop reports NaN, with its cause
            result[start : start + step] = shifts(
                block if isinstance(block, np.ndarray) else ops.to_numpy(block)
            )
    return result
