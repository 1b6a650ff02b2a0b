"""A model as JSON: each module by its path, with arrays and other modules as references.

One of gtnly's modules is described by its constructor's arguments. A user's class is described
by its attributes, and is rebuilt only on an instance that the user supplies.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from gtnly import random, tree
from gtnly.backend import Array
from gtnly.module import Module, is_array, is_builtin
from gtnly.operators import Operator
from gtnly.storage.errors import FormatError

#: Where the classes are that a description may name. No file can add to this.
_PACKAGES = "gtnly.nn", "gtnly.models", "gtnly.forecast"
_NOT_SAVED = ("training", "frozen", "_parameter_names")
_PASS_LIKE = "Code is never saved, so build the same model and call gt.load(path, like=model)."


def describe(model: Module) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the description of each module, and the arrays that the descriptions name."""
    modules = model.modules()
    paths = {id(x): path for path, x in [*modules.items(), *model.state().items()]}
    arrays: dict[str, Array] = {}
    reached = {""}

    def encode(value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, Module):
            reached.add(paths[id(value)])
            return {"module": paths[id(value)]}
        if is_array(value):
            arrays[paths[id(value)]] = value
            return {"array": paths[id(value)]}
        if isinstance(value, list):
            return [encode(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": [encode(item) for item in value]}
        if isinstance(value, dict) and (type(value) is dict or _holds_state(value)):
            return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
        return {"code": getattr(value, "__name__", type(value).__name__)}

    description = {}
    for path, module in modules.items():
        attributes = {name: x for name, x in vars(module).items() if name not in _NOT_SAVED}
        entry: dict[str, Any] = {"type": type(module).__name__}
        if is_builtin(type(module)):
            entry["config"] = {name: encode(x) for name, x in module.config().items()}
            held = {name for name, x in attributes.items() if _arrays_in(x)} - set(module.derived)
            attributes = {name: x for name, x in attributes.items() if name in held}
        entry["attributes"] = {name: encode(x) for name, x in attributes.items()}
        description[path] = {
            **entry,
            "parameters": module._parameter_names,
            "frozen": module.frozen,
        }
    if lost := modules.keys() - reached:
        raise ValueError(
            f"The module at {min(lost)!r} was attached to one of gtnly's layers, which would not "
            "keep it. Hold both in a gt.Module of your own."
        )
    return description, arrays


def rebuild(description: Any, arrays: dict[str, Array], like: Module | None) -> Module:
    """Build the model that `describe` described. `like`, if given, is overwritten in place."""
    expected = {} if like is None else _outline(like)
    try:
        with random.undisturbed():
            model = _Builder(description, arrays).module("", like)
    except FormatError:
        raise
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        MemoryError,
        RecursionError,
    ) as error:
        raise FormatError(f"The model's description is damaged: {error!r}") from error
    if like is not None:
        found = _outline(model)
        for path in expected | found:
            if found.get(path) != expected.get(path):
                raise FormatError(
                    f"`like` is another model: at {path or 'the top'!r} it has "
                    f"{expected.get(path, 'nothing')}, but the saved one has "
                    f"{found.get(path, 'nothing')}."
                )
    return model


def _outline(model: Module) -> dict[str, str]:
    """Return what `like` must agree on. Any operator may stand in for another of its shape."""
    outline: dict[str, str] = {}
    operators: tuple[str, ...] = ()
    for path, module in model.modules().items():
        if path.startswith(operators):
            continue
        if isinstance(module, Operator) and is_builtin(type(module)):
            outline[path] = f"an operator of shape {module.shape}"
            operators += (f"{path}." if path else "",)
            continue
        outline[path] = type(module).__name__
        for key, shape in _shapes(module).items():
            if key.split(".")[0] in module._parameter_names:
                outline[tree.join(path, key)] = f"a parameter of shape {shape}"
    return outline


class _Builder:
    def __init__(self, description: dict[str, Any], arrays: dict[str, Array]) -> None:
        self.description, self.arrays = description, arrays
        for package in _PACKAGES:
            importlib.import_module(package)
        self.classes = {kind.__name__: kind for kind in _subclasses(Module) if is_builtin(kind)}
        self.built: dict[str, Module] = {}

    def module(self, path: str, like: Any) -> Module:
        if path not in self.built:
            entry = self.description[path]
            same = (
                like if isinstance(like, Module) and type(like).__name__ == entry["type"] else None
            )
            module = (self._builtin if "config" in entry else self._custom)(path, entry, same)
            vars(module).update(
                frozen=bool(entry["frozen"]), _parameter_names=tuple(entry["parameters"])
            )
            self.built[path] = module
        return self.built[path]

    def _builtin(self, path: str, entry: dict[str, Any], like: Module | None) -> Module:
        if entry["type"] not in self.classes:
            raise FormatError(f"This release has no layer {entry['type']!r}. Upgrade gtnly.")
        config = self._values(entry["config"], {} if like is None else like.config())
        module = self.classes[entry["type"]].from_config(**config)
        needed = _shapes(module)
        blank = {
            name: None
            for name, x in vars(module).items()
            if _arrays_in(x) and name not in module.derived
        }
        vars(module).update(blank | self._values(entry["attributes"], {}))
        if not needed.items() <= _shapes(module).items():
            raise ValueError(f"{path!r} needs arrays of {needed}, but has {_shapes(module)}")
        if like is None:
            return module
        vars(like).clear()  # fill `like` itself, since the user's functions may refer to it
        vars(like).update(vars(module))
        return like

    def _custom(self, path: str, entry: dict[str, Any], like: Module | None) -> Module:
        if like is None:
            raise FormatError(f"The saved model has your own class {entry['type']}. {_PASS_LIKE}")
        self.built[path] = like
        saved = self._values(entry["attributes"], vars(like))
        for name, x in vars(like).items():
            if name not in saved and _holds_state(x):
                raise FormatError(
                    f"`like` is another model: the saved one has no {tree.join(path, name)!r}."
                )
        vars(like).update(saved)
        return like

    def _values(self, encoded: dict[Any, Any], like: dict[Any, Any]) -> dict[Any, Any]:
        return {key: self._value(x, like.get(key)) for key, x in encoded.items()}

    def _value(self, encoded: Any, like: Any) -> Any:
        if isinstance(encoded, list):
            known = dict(enumerate(like if isinstance(like, list | tuple) else ()))
            return list(self._values(dict(enumerate(encoded)), known).values())
        if not isinstance(encoded, dict):
            return encoded
        ((kind, content),) = encoded.items()
        if kind == "module":
            return self.module(content, like)
        if kind == "array":
            return self.arrays[content]
        if kind == "tuple":
            items = self._value(content, like)
            return type(like)(*items) if hasattr(like, "_fields") else tuple(items)
        if kind == "dict":
            known = like if isinstance(like, dict) else {}
            return self._values({self._value(key, None): x for key, x in content}, known)
        if kind != "code":
            raise ValueError(f"unknown kind of value {kind!r}")
        if like is None:
            raise FormatError(f"The saved model uses your own {content}. {_PASS_LIKE}")
        return like


def _subclasses(kind: type[Module]) -> Iterator[type[Module]]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _arrays_in(value: Any) -> dict[str, Array]:
    return {path: x for path, x in tree.leaves(value) if is_array(x)}


def _holds_state(value: Any) -> bool:
    return any(isinstance(x, Module) or is_array(x) for _, x in tree.leaves(value))


def _shapes(module: Module) -> dict[str, tuple[int, ...]]:
    return {path: tuple(x.shape) for path, x in _arrays_in(vars(module)).items()}
