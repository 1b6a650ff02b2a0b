"""Save a Keras model as its configuration and weights, and rebuild it from Keras's own layers."""

from __future__ import annotations

import re
from os import PathLike
from typing import Any

import keras

from gtnly import backend
from gtnly.keras.host import layers_in
from gtnly.storage import FormatError, folder

#: Where the classes in a configuration may come from, and those that would run or read something.
_MODULES = re.compile(
    r"keras(\.(layers|initializers|regularizers|constraints|activations|dtype_policies"
    r"|src\.(models\.functional|ops\.(numpy|nn|core|math))))?|gtnly\.keras\.(layers|wrapper)|builtins"
)
_UNSAFE = re.compile(
    "Lambda|__lambda__|TFSM|Wrapper$|JaxLayer|FlaxLayer|Lookup|Vectorization|FeatureSpace"
)


def save(model: Any, path: str | PathLike[str]) -> None:
    config = keras.saving.serialize_keras_object(model)
    config.pop("compile_config", None)
    arrays = {name: keras.ops.convert_to_tensor(x.value) for name, x in _variables(model).items()}
    folder.write(path, {"host": "keras", "model": config}, arrays)


def _variables(model: Any) -> dict[str, Any]:
    return {
        f"{name}.{n}": x for name, layer in layers_in(model) for n, x in enumerate(layer.weights)
    }


def load(path: str | PathLike[str], like: Any) -> Any:
    if like is not None and not isinstance(like, keras.Model):
        raise TypeError(f"like= must be a Keras model here; got {type(like).__name__}.")
    contents, arrays = folder.read(path, backend.get("numpy"))
    own = {} if like is None else _own_objects(like)
    try:
        _check(contents["model"], own)
        model = keras.saving.deserialize_keras_object(contents["model"], own, safe_mode=True)
        variables = _variables(model)
        if variables.keys() != arrays.keys():
            raise ValueError(
                f"the weights {sorted(variables.keys() ^ arrays.keys())} have no match"
            )
        for name, variable in variables.items():
            variable.assign(arrays[name])
    except FormatError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise FormatError(f"The saved model is damaged: {error!r}") from error
    return model


def _own_objects(like: Any) -> dict[str, Any]:
    """Return the classes and activations in a model that are not Keras's, by their saved names."""
    found = [
        x
        for layer in like._flatten_layers()
        for x in (type(layer), getattr(layer, "activation", None))
    ]
    own = [x for x in found if x is not None and not x.__module__.startswith(("keras.", "gtnly."))]
    return {keras.saving.get_registered_name(x): x for x in own if hasattr(x, "__name__")}


def _check(config: Any, own: dict[str, Any]) -> None:
    """Refuse a configuration that names anything but plain layers and the user's own objects."""
    if isinstance(config, dict) and isinstance(name := config.get("class_name"), str):
        key = config.get("config") if name == "function" else config.get("registered_name") or name
        known = isinstance(key, str) and (key in own or keras.saving.get_registered_object(key))
        module = config.get("module") or "keras"
        plain = _MODULES.fullmatch(module) and module != "builtins" and not _UNSAFE.search(name)
        if not known and not plain:
            raise FormatError(
                f"The saved model uses {key!r}, which is not one of Keras's plain layers. Code is "
                "never saved: for a class of your own, call gt.load(path, like=original_model)."
            )
    for item in (
        config.values() if isinstance(config, dict) else config if isinstance(config, list) else ()
    ):
        _check(item, own)
