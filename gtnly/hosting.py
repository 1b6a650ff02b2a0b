"""What the PyTorch and Keras wrappers share: a model whose arrays a host framework owns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gtnly import tree
from gtnly.backend import Array
from gtnly.blueprint import Blueprint
from gtnly.module import Module, is_builtin
from gtnly.random import Noise


class Guest:
    """A model without its arrays. The host passes them in on each call, in the order of `paths`."""

    def __init__(self, model: Module) -> None:
        self.blueprint = Blueprint(model)
        self.paths = self.blueprint.paths
        self.parameters = frozenset(model.parameters())
        modules = model.modules().values()
        #: Whether a call in training needs a random key.
        self.draws = any(hasattr(type(module), "noise") for module in modules)
        #: Whether it is all gtnly's own code, which does the same at every call.
        self.repeatable = all(
            is_builtin(type(module)) and not any(map(_is_code, vars(module).values()))
            for module in modules
        )
        for module in modules:
            module.prepare()

    def __call__(
        self, arrays: Sequence[Array], training: bool, key: Array, /, *args: Any, **kwargs: Any
    ) -> Any:
        return self.blueprint.build(arrays, training=training, noise=Noise(key))(*args, **kwargs)

    def model(self, arrays: Sequence[Array], trainable: Mapping[str, bool]) -> Any:
        """Return the model around these arrays. A module with no trainable parameter is frozen."""
        model = self.blueprint.build(arrays, training=False)
        learns = {
            id(x): trainable.get(path, False) for path, x in zip(self.paths, arrays, strict=True)
        }
        for module in model.modules().values():
            own = [
                x for name in module._parameter_names for _, x in tree.leaves(vars(module)[name])
            ]
            if own := [learns[id(x)] for x in own if id(x) in learns]:
                module.frozen = not any(own)
        return model


def _is_code(value: Any) -> bool:
    return callable(value) and not is_builtin(value)
