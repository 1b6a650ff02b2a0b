"""A gtnly model as a Keras layer."""

from __future__ import annotations

import base64
import json
import re
from typing import Any

import keras
import numpy as np
import safetensors.numpy

from gtnly import backend, ops, random
from gtnly.backend import Array
from gtnly.hosting import Guest
from gtnly.module import Module, convert, require_module
from gtnly.storage.description import describe, rebuild
from gtnly.storage.errors import FormatError
from gtnly.storage.folder import VERSION

_BACKENDS = {"tensorflow": "tensorflow", "torch": "pytorch"}


def keras_backend() -> str:
    """Return gtnly's name for the backend that Keras is on."""
    if (name := keras.backend.backend()) not in _BACKENDS:
        raise ValueError(f"gtnly runs under Keras on {' or '.join(_BACKENDS)}, not {name}.")
    return _BACKENDS[name]


@keras.saving.register_keras_serializable(package="gtnly")
class Wrapped(keras.layers.Layer):
    """A gtnly model as a Keras layer. Parameters are its weights, and constants its config."""

    def __init__(self, model: Module, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        model = convert(model, keras_backend(), dtype=self.variable_dtype)
        self._guest = Guest(model)
        self._held = _Held(model)
        trainable = model.parameters(trainable=True)
        for path, x in sorted(model.parameters().items()):  # Keras saves weights by position
            self._held.arrays[path] = self.add_weight(
                name=re.sub("[./]", "-", path),  # Keras refuses one, and PyTorch the other
                shape=tuple(x.shape),
                initializer=lambda shape, dtype, x=x: ops.cast(x, dtype),
                trainable=path in trainable,
            )
        self._seeds = keras.random.SeedGenerator() if self._guest.draws else None
        self.built = True

    def _arrays(self, dtype: str) -> list[Array]:
        arrays = []
        for path, x in self._held.arrays.items():
            x = keras.ops.convert_to_tensor(x.value) if path in self._guest.parameters else x
            arrays.append(ops.cast(x, dtype) if ops.is_floating(x) else x)
        return arrays

    def call(self, inputs: Any, *args: Any, training: bool | None = None, **kwargs: Any) -> Any:
        """Run the model. A list of inputs gives its arguments, and a dict its keyword arguments."""
        key = None
        if training and self._seeds is not None:
            key = keras.random.randint((), 0, 2**31 - 1, "int32", seed=self._seeds)
        if isinstance(inputs, dict):
            inputs, kwargs = (), {**inputs, **kwargs}
        inputs = inputs if isinstance(inputs, list | tuple) else [inputs]
        run = backend.get(keras_backend()).as_written(self._guest)
        return run(self._arrays(self.compute_dtype), bool(training), key, *inputs, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        modules, arrays = describe(unwrap(self))
        host = {path: np.asarray(ops.to_numpy(x), order="C") for path, x in arrays.items()}
        constants = {path: x for path, x in host.items() if path not in self._guest.parameters}
        saved = {
            "version": VERSION,
            "modules": modules,
            "constants": base64.b64encode(safetensors.numpy.save(constants)).decode(),
            "parameters": {
                path: [x.shape, *self._held.moments[path]]
                for path, x in host.items()
                if path not in constants
            },
        }
        return {**super().get_config(), "gtnly": json.dumps(saved)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Wrapped:
        """Build the layer with new weights, drawn at the scale that the first ones had."""
        config = dict(config)
        saved = json.loads(config.pop("gtnly"))
        if saved["version"] > VERSION:
            raise FormatError(f"The layer has format version {saved['version']}. Upgrade gtnly.")
        arrays = safetensors.numpy.load(base64.b64decode(saved["constants"]))
        for path, (shape, mean, deviation) in saved["parameters"].items():
            arrays[path] = np.asarray(random.generator().normal(mean, deviation, shape), "float32")
        # The user's own classes come as custom_objects={layer or class name: a model like it}.
        names = config.get("name"), saved["modules"][""]["type"]
        found = [keras.saving.get_registered_object(name) for name in names]
        like = next((x.bind({}) for x in found if isinstance(x, Module)), None)
        try:
            with backend.using("numpy"):
                model = rebuild(saved["modules"], arrays, like)
        except FormatError as error:
            error.add_note(
                f"With Keras, pass that model as custom_objects={{{names[0]!r}: model}}."
            )
            raise
        return cls(model, **config)


class _Held:
    """A layer's arrays, out of sight of Keras's tracking of lists and dicts."""

    def __init__(self, model: Module) -> None:
        self.arrays = model.state()
        values = {path: ops.to_numpy(x).astype("float64") for path, x in model.parameters().items()}
        self.moments = {
            path: (float(x.mean()), float(x.std())) if x.size else (0.0, 0.0)
            for path, x in values.items()
        }


def wrap(model: Module, **kwargs: Any) -> Wrapped:
    """Return a `keras.layers.Layer` that owns a copy of a model's weights.

    The model may be on any backend, and TensorLy's setting is neither read nor changed. Keyword
    arguments, such as `name`, go to the layer. Import this module before loading a ``.keras`` file.

    >>> import gtnly.keras
    >>> gtnly.keras.wrap(gt.nn.Linear(gt.TT(64, 64, rank=2))).count_params()
    320
    """
    require_module(model, "gtnly.keras.wrap")
    return Wrapped(model, **kwargs)


def unwrap(layer: Wrapped) -> Any:
    """Return a gtnly model, on Keras's backend, with a copy of a wrapped layer's weights."""
    if not isinstance(layer, Wrapped):
        raise TypeError(f"unwrap takes what wrap returned; got {type(layer).__name__}.")
    guest = layer._guest
    arrays = [ops.tensor(x, ops.dtype(x), x) for x in layer._arrays(layer.variable_dtype)]
    return guest.model(
        arrays, {path: layer._held.arrays[path].trainable for path in guest.parameters}
    )
