"""A Keras 3 Sequential or Functional model as a host for compression."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import keras

from gtnly import nn, ops, tree
from gtnly.backend import Array
from gtnly.compression.host import Batch, Host, Shape, Use, Weight
from gtnly.keras.layers import Compressed, Tap
from gtnly.keras.wrapper import keras_backend
from gtnly.operators import Dense

_CONVOLUTIONS = keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D
_SUPPORTED = keras.layers.Dense, keras.layers.EinsumDense, keras.layers.Embedding, *_CONVOLUTIONS


class KerasHost(Host):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        keras_backend()
        if not _is_graph(model) or not model.built:
            raise TypeError(
                "Pass a built Sequential or Functional model, whose layers can be swapped."
            )
        self.like = next((_value(x) for x in model.weights if "float" in x.dtype), None)
        #: Each use's own layer, and the settings of its stand-in.
        self.originals: dict[Use, tuple[Any, dict[str, Any]]] = {}
        taps = {}
        for name, layer in layers_in(model):
            if id(layer) in taps or not any(len(x.shape) > 1 for x in layer.weights):
                continue
            if reason := _reason(layer):
                self.skipped[name] = reason
                continue
            matrix, bias, template, settings = _parts(layer)
            use, operator = Use(name, template, bias), Dense.around(matrix)
            self.weights.append(Weight(matrix, [use]))
            self.originals[use] = layer, settings
            taps[id(layer)] = Tap(
                layer, settings, partial(self._call, use, use.layer(operator, bias), layer)
            )
        self.working = cloned(model, taps)

    def _call(self, use: Use, dense: Any, layer: Any, x: Array) -> Array:
        return ops.cast(self.intercept(use, x, dense), layer.compute_dtype)

    def batch(self, item: Any) -> Batch:
        """Keras's models take their inputs as one argument, whatever its structure."""
        if isinstance(item, tuple | list) and len(item) != len(self.model.inputs):
            raise TypeError(
                f"The model has {len(self.model.inputs)} inputs, but a calibration batch has "
                f"{len(item)} parts. Leave labels out."
            )
        if isinstance(item, tuple | list):
            return Batch((item[0] if len(item) == 1 else list(item),), {})
        return Batch((dict(item) if isinstance(item, Mapping) else item,), {})

    def call(self, model: Any, batch: Batch) -> Any:
        return model(*batch.args, training=False)

    def masks(self, batch: Batch, outputs: Any) -> list[Array]:
        found = [getattr(x, "_keras_mask", None) for _, x in tree.leaves(outputs)]
        (inputs,) = batch.args
        named = super().masks(Batch((), inputs), outputs) if isinstance(inputs, dict) else []
        return [mask for mask in found if mask is not None] + named

    def assemble(self, layers: Mapping[Use, Any]) -> Any:
        new = {}
        for use, layer in layers.items():
            old, settings = self.originals[use]
            options = {"name": old.name, "dtype": old.dtype_policy, "trainable": old.trainable}
            new[id(old)] = Compressed(layer, settings, **options)
            new[id(old)].trainable = old.trainable
        return cloned(self.model, new)

    def arrays(self, model: Any) -> list[Array]:
        return [_value(x) for x in model.weights]


HOST = KerasHost


def _value(variable: Any) -> Array:
    return ops.stop_gradient(keras.ops.convert_to_tensor(variable.value))


def _is_graph(layer: Any) -> bool:
    return type(layer) is keras.Sequential or type(layer).__name__ == "Functional"


def layers_in(model: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the layers of a model and of the models inside it, by dotted name."""
    for layer in model.layers:
        if _is_graph(layer):
            yield from layers_in(layer, tree.join(prefix, layer.name))
        else:
            yield tree.join(prefix, layer.name), layer


def cloned(model: Any, replacements: Mapping[int, Any]) -> Any:
    """Return a copy of a model and its weights, with other layers for those of these ids."""
    copies: dict[int, tuple[Any, Any]] = {}

    def clone(layer: Any) -> Any:
        if id(layer) in replacements:
            return replacements[id(layer)]
        if id(layer) not in copies:
            new = graph(layer) if _is_graph(layer) else type(layer).from_config(layer.get_config())
            copies[id(layer)] = layer, new
        return copies[id(layer)][1]

    def graph(model: Any) -> Any:
        new = keras.models.clone_model(model, clone_function=clone)
        new._trainable = model.trainable  # the setter would overwrite each layer's own flag
        return new

    result = graph(model)
    for old, new in copies.values():
        if not _is_graph(old) and hasattr(old, "weights"):
            new.set_weights(old.get_weights())
    return result


def _reason(layer: Any) -> str:
    """Return why a layer cannot be compressed, or nothing."""
    if type(layer) not in _SUPPORTED:
        return f"{type(layer).__name__} is not a supported layer"
    config = layer.get_config()
    reasons = {
        "it is quantized or has LoRA weights": bool(layer.quantization_mode or layer.lora_enabled),
        "its constraint would be lost": any(
            v for k, v in config.items() if k.endswith("constraint")
        ),
        "its equation is not a product over the last axes": "equation" in config
        and not _merged(layer),
        "a depthwise convolution is small already": config.get("groups", 1) > 1
        and layer.kernel.shape[-2] == 1,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


def _merged(layer: Any) -> int:
    """Return how many last axes an `EinsumDense` sums over, if it is a plain product of those."""
    x, kernel, y = re.split(",|->", layer.equation.replace(" ", ""))
    summed = "".join(axis for axis in kernel if axis in x)
    leading, made = x.removesuffix(summed), kernel.removeprefix(summed)
    plain = (
        summed
        and made
        and x == leading + summed
        and kernel == summed + made
        and y == leading + made
    )
    return len(summed) if plain and set(layer.bias_axes or made) == set(made) else 0


def _parts(layer: Any) -> tuple[Array, Array, Any, dict[str, Any]]:
    """Return a layer's (out, in) matrix, its bias, gtnly's layer for it, and its other settings."""
    embedding = isinstance(layer, keras.layers.Embedding)
    settings = {
        "activation": getattr(layer, "activation", None),
        "embedding": embedding,
        "mask_zero": embedding and layer.mask_zero,
        "passes_mask": layer.supports_masking,
        "merged": _merged(layer) if isinstance(layer, keras.layers.EinsumDense) else 0,
    }
    if embedding:
        table = _value(layer.embeddings)
        return table, None, nn.Embedding(Shape(table.shape)), settings
    kernel = _value(layer.kernel)
    bias = None if layer.bias is None else ops.reshape(_value(layer.bias), (-1,))
    if not isinstance(layer, _CONVOLUTIONS):
        settings["split"] = tuple(kernel.shape[settings["merged"] or 1 :])
        matrix = ops.transpose(ops.reshape(kernel, (-1, math.prod(settings["split"]))))
        return matrix, bias, nn.Linear(Shape(matrix.shape), bias=False), settings
    *taps, channels, filters = kernel.shape
    order = [len(taps) + 1, len(taps), *range(len(taps))]
    matrix = ops.reshape(ops.transpose(kernel, order), (filters, -1))
    template = nn.Conv(
        *(channels * layer.groups, filters, tuple(taps), Shape(matrix.shape)),
        stride=layer.strides,
        padding=layer.padding,
        dilation=layer.dilation_rate,
        groups=layer.groups,
        channels_first=layer.data_format == "channels_first",
        bias=False,
    )
    return matrix, bias, template, settings
