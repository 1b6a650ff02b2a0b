"""A model with its arrays taken out, from which copies around other arrays are quick to make."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from gtnly import tree


@dataclass(frozen=True)
class _Place:
    """The position of a module or array among all of them."""

    index: int


@dataclass(frozen=True)
class _Function:
    """A method or closure that refers to parts of the model, and so must follow it to a copy."""

    function: FunctionType
    owner: _Place | None
    cells: tuple[Any, ...]


@dataclass(frozen=True)
class _Partial:
    """A `functools.partial`, as its function, arguments and keywords."""

    pieces: list[Any]


class Blueprint:
    """Holds no array, and `build` is plain enough for a framework's compiler to trace.

    `build` takes arrays in the order of `paths`.
    """

    def __init__(self, model: Any) -> None:
        modules, state = list(model.modules().values()), model.state()
        places = {id(x): _Place(i) for i, x in enumerate([*modules, *state.values()])}
        self.paths = list(state)
        #: For each module: its class, the attributes that copies share, and those they do not.
        self.modules: list[tuple[Any, dict[str, Any], dict[str, Any]]] = []
        for module in modules:
            marked = tree.map_leaves(lambda x: _marked(x, places), vars(module))
            own = {
                name: x
                for name, x in marked.items()
                if isinstance(x, list | dict) or _has_places(x)
            }
            self.modules.append(
                (type(module), {k: x for k, x in marked.items() if k not in own}, own)
            )

    def build(self, arrays: Sequence[Any], **settings: Any) -> Any:
        """Return a model around these arrays. `settings` are set on the modules that have them."""
        parts = [object.__new__(kind) for kind, _, _ in self.modules] + list(arrays)
        for i, (kind, shared, own) in enumerate(self.modules):
            filled = {k: tree.map_leaves(lambda x: _filled(x, parts), x) for k, x in own.items()}
            chosen = {name: value for name, value in settings.items() if hasattr(kind, name)}
            for name, value in {**shared, **filled, **chosen}.items():
                object.__setattr__(parts[i], name, value)  # compilers mishandle `__dict__`
        return parts[0]


def _marked(value: Any, places: dict[int, _Place]) -> Any:
    if isinstance(value, MethodType) and id(value.__self__) in places:
        assert isinstance(value.__func__, FunctionType)
        return _Function(value.__func__, places[id(value.__self__)], ())
    if isinstance(value, partial):
        pieces = tree.map_leaves(
            lambda x: _marked(x, places), [value.func, value.args, value.keywords]
        )
        return _Partial(pieces) if _has_places(pieces) else value
    if isinstance(value, FunctionType):
        cells = tuple(places.get(id(cell.cell_contents), cell) for cell in value.__closure__ or ())
        if any(isinstance(cell, _Place) for cell in cells):
            return _Function(value, None, cells)
    return places.get(id(value), value)


def _has_places(value: Any) -> bool:
    return any(isinstance(x, _Place | _Function | _Partial) for _, x in tree.leaves(value))


def _filled(value: Any, parts: list[Any]) -> Any:
    if isinstance(value, _Place):
        return parts[value.index]
    if isinstance(value, _Partial):
        function, args, keywords = tree.map_leaves(lambda x: _filled(x, parts), value.pieces)
        return partial(function, *args, **keywords)
    if not isinstance(value, _Function):
        return value
    old = value.function
    if value.owner:
        return MethodType(old, parts[value.owner.index])
    cells = tuple(CellType(parts[c.index]) if isinstance(c, _Place) else c for c in value.cells)
    new = FunctionType(old.__code__, old.__globals__, None, old.__defaults__, cells)
    new.__kwdefaults__ = old.__kwdefaults__
    return new
