"""The layers that stand in for Keras's in a compressed model."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import keras

from gtnly.keras.wrapper import Wrapped
from gtnly.module import Module


class StandIn(keras.layers.Layer):
    """Does what a Keras layer does around its product: reshaping, the activation and the mask.

    `settings` has `activation`, `mask_zero` and `passes_mask`. For an `EinsumDense` it also has
    `merged`, how many last axes form a vector, and `split`, the sizes that each result takes.
    """

    def configure(self, settings: dict[str, Any]) -> None:
        self.settings = tuple(settings.items())
        self.activation = keras.activations.get(settings["activation"])
        self.supports_masking = settings["passes_mask"]

    def around(self, product: Callable[[Any], Any], x: Any) -> Any:
        settings = dict(self.settings)
        if settings["embedding"]:
            x = keras.ops.cast(x, "int64")
        if not settings["merged"]:
            return self.activation(product(x))
        leading = keras.ops.shape(x)[: -settings["merged"]]
        size = math.prod(x.shape[-settings["merged"] :])
        y = product(keras.ops.reshape(x, (*leading, size)))
        return self.activation(keras.ops.reshape(y, (*leading, *settings["split"])))

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if dict(self.settings)["mask_zero"]:
            return keras.ops.not_equal(inputs, 0)
        return mask if self.supports_masking and not dict(self.settings)["embedding"] else None


@keras.saving.register_keras_serializable(package="gtnly")
class Compressed(StandIn, Wrapped):
    """A factorized dense, convolution or embedding layer. `gtnly.keras.unwrap` gives gtnly's."""

    def __init__(self, model: Module, settings: dict[str, Any], **kwargs: Any) -> None:
        Wrapped.__init__(self, model, autocast=not settings["embedding"], **kwargs)
        self.configure(settings)

    def call(self, inputs: Any) -> Any:  # type: ignore[override]
        return self.around(lambda x: Wrapped.call(self, x), inputs)

    def get_config(self) -> dict[str, Any]:
        settings = dict(self.settings) | {
            "activation": keras.activations.serialize(self.activation)
        }
        return {**super().get_config(), "settings": settings}


class Tap(StandIn):
    """Hands a layer's product to a function."""

    def __init__(
        self, original: Any, settings: dict[str, Any], product: Callable[[Any], Any]
    ) -> None:
        super().__init__(
            name=original.name, dtype=original.dtype_policy, autocast=not settings["embedding"]
        )
        self.configure(settings)
        self.product, self.shape_of, self.built = product, original.compute_output_shape, True

    def call(self, inputs: Any) -> Any:
        return self.around(self.product, inputs)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return self.shape_of(input_shape)
