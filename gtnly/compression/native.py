"""gtnly's own models as a host, on any backend. Each trainable `Dense` operator is a layer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, cast

from gtnly import backend, nn, ops, tree
from gtnly.backend import Array
from gtnly.compression.host import Host, Shape, Use, Weight, operator_of
from gtnly.contract import Kernel
from gtnly.module import Module, convert
from gtnly.operators import Dense, Factorized, Operator


class NativeHost(Host):
    def __init__(self, model: Module) -> None:
        super().__init__(model)
        self.like = next(iter(model.parameters().values()), None)
        self.working = model.bind({}).eval()
        #: For each use, the path of the module that holds the operator, and the operator's own.
        self.places: dict[Use, tuple[str, str]] = {}
        weights: dict[int, Weight] = {}
        modules = self.working.modules()
        counted: set[int] = set()
        for path, module in modules.items():
            if isinstance(module, Factorized):
                self.skipped[path] = "factorized already"
            for key, child in module.children().items():
                if type(child) is not Dense or not child.parameters():
                    continue
                simple = isinstance(module, nn.Linear | nn.Conv | nn.Embedding)
                use = Use(path if simple else tree.join(path, key), _template(module, child))
                own = [
                    x
                    for k, x in module.parameters().items()
                    if "." not in k and id(x) not in counted
                ]
                counted |= set(map(id, own))
                use.others = sum(ops.reshape(x, (-1,)).shape[0] for x in own)
                weights.setdefault(id(child.weight), Weight(child.weight)).uses.append(use)
                self.places[use] = path, key
        self.weights = list(weights.values())
        for use, (path, key) in self.places.items():
            self._tap(use, modules[path], key)

    @staticmethod
    def moved(model: Module, device: Any, like: Any = None) -> Module:
        if like is not None:
            return convert(
                model, like.backend, device=ops.device(next(iter(like.state().values())))
            )
        return convert(model, backend.serving(device, model.backend), device=device)

    def _tap(self, use: Use, module: Any, key: str) -> None:
        dense = use.layer(module.children()[key])

        def call(x: Array) -> Array:
            return ops.cast_like(self.intercept(use, x, dense), self.like)

        if use.is_conv:
            module.forward = lambda x: module._tail(call(x))
        else:
            _replace(module, key, _Tap(module.children()[key], call, use.is_embedding))

    def for_timing(self, model: Module) -> Module:
        return model.bind({}).eval()

    def assemble(self, layers: Mapping[Use, Any]) -> Module:
        small: Module = convert(self.model)
        modules, made = small.modules(), {}
        for use, layer in layers.items():
            path, key = self.places[use]
            operator, old = operator_of(layer), cast(Dense, modules[path].children()[key])
            if id(operator) not in made:
                new = convert(operator, dtype=ops.dtype(old.weight))
                made[id(operator)] = new.freeze(old.frozen).train(old.training)
            _replace(modules[path], key, made[id(operator)])
        return small

    def arrays(self, model: Module) -> list[Array]:
        return list(model.parameters().values())


def _template(module: Module, operator: Operator) -> Any:
    shape = Shape(operator.shape)
    if isinstance(module, nn.Conv):
        bare: dict[str, Any] = {"format": shape, "bias": False, "activation": None}
        return nn.Conv(**module.config() | bare)
    return nn.Embedding(shape) if isinstance(module, nn.Embedding) else nn.Linear(shape, bias=False)


def _replace(module: Module, key: str, operator: Operator) -> None:
    old, name = module.children()[key], key.split(".")[0]
    value = vars(module)[name]
    hits = iter([path == key for path, _ in tree.leaves(value, name)])
    vars(module)[name] = tree.map_leaves(
        lambda x: operator if next(hits) and x is old else x, value
    )


class _Tap(Operator):
    """Stands for a dense operator, and hands its products or its look-ups to a function."""

    def __init__(self, dense: Operator, call: Callable[[Array], Array], looks_up: bool) -> None:
        self.shape, self.kernel = dense.shape, Kernel("rows", dense.cost)
        self.dense_operator, self.call, self.looks_up = dense, call, looks_up

    def multiply(self, x: Array, transposed: bool = False) -> Array:
        if transposed or self.looks_up:
            return self.dense_operator.act(x, 1, transposed)
        return self.call(x)

    def rows(self, indices: Array) -> Array:
        return self.call(indices) if self.looks_up else super().rows(indices)
