"""`Module`: a tree of arrays with a `forward` method."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from gtnly import backend, ops, tree
from gtnly.backend import Array
from gtnly.blueprint import Blueprint
from gtnly.summary import summary

#: Where an array is held: its path, its owner, the owner's attribute, and the array.
Slot: TypeAlias = tuple[str, "Module", str, Array]


class Parameter:
    """Marks initial values as trainable. Assigned to a module, it becomes a plain array.

    >>> class Gain(gt.Module):
    ...     def __init__(self):
    ...         self.gain = gt.Parameter([1.0, 1.0])
    ...     def forward(self, x):
    ...         return x * self.gain
    >>> list(Gain().parameters())
    ['gain']
    """

    def __init__(self, values: Any, dtype: str = "float32", like: Array = None) -> None:
        self.array = ops.tensor(values, dtype, like)


class Module:
    """The base of layers, operators and models: assign children, and define `forward`.

    Attributes may be modules, `Parameter` values, or lists, tuples and dicts of them. Any other
    array is a constant: it is saved and converted with the model, but not trained. A module or
    array that appears twice is shared, and counts once.

    >>> class Residual(gt.Module):
    ...     def __init__(self, size):
    ...         self.inner = gt.nn.Linear(gt.Dense(size, size), activation="relu")
    ...     def forward(self, x):
    ...         return x + self.inner(x)
    >>> list(Residual(4).parameters())
    ['inner.bias', 'inner.operator.weight']
    """

    #: Whether dropout is on. `gt.fit` turns it on while it trains.
    training = False
    frozen = False
    #: Attributes that the constructor computes from `config`, and that are therefore not saved.
    derived: ClassVar[tuple[str, ...]] = ()
    #: The arguments of `forward` that it reads as NumPy arrays, so that they stay off a GPU.
    structure: ClassVar[tuple[str, ...]] = ()
    _parameter_names: tuple[str, ...] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        if any(isinstance(leaf, Parameter) for _, leaf in tree.leaves(value)):
            value = tree.map_leaves(lambda x: x.array if isinstance(x, Parameter) else x, value)
            vars(self)["_parameter_names"] = tuple(dict.fromkeys((*self._parameter_names, name)))
        super().__setattr__(name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def _undefined(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward().")

    #: Computes the module's output. Subclasses define it, with any arguments.
    forward: Callable[..., Any] = _undefined

    def __repr__(self) -> str:
        return summary(self)

    def describe(self) -> str:
        """Return what `print` shows after the module's name."""
        return ""

    def config(self) -> dict[str, Any]:
        """Return the arguments from which `from_config` builds one of gtnly's own modules."""
        return {}

    @classmethod
    def from_config(cls, **config: Any) -> Self:
        """Build a module of the same structure as the one whose `config` this is."""
        return cls(**config)

    @property
    def gives_probabilities(self) -> bool:
        """Whether the output has been through a sigmoid or softmax, so is not logits."""
        return False

    @property
    def keywords(self) -> tuple[str, ...]:
        """The names of the graphs and masks that `forward` takes, which `Sequential` passes on."""
        return ()

    def prepare(self) -> None:
        """Make ahead of time the plans that `forward` needs, which a compiler could not trace."""

    # The tree

    def children(self) -> dict[str, Module]:
        """Return the modules that this one holds directly, by path."""
        return {path: x for path, x in tree.leaves(vars(self)) if isinstance(x, Module)}

    def modules(self) -> dict[str, Module]:
        """Return this module, under the path ``""``, and every module inside it."""
        found: dict[int, tuple[str, Module]] = {}
        pending: list[tuple[str, Module]] = [("", self)]
        while pending:
            prefix, module = pending.pop()
            if id(module) not in found:
                found[id(module)] = prefix, module
                pending += [(tree.join(prefix, p), m) for p, m in module.children().items()][::-1]
        return dict(found.values())

    def slots(self) -> Iterator[Slot]:
        """Yield each place where an array is held."""
        for prefix, module in self.modules().items():
            for attribute, value in vars(module).items():
                for path, leaf in tree.leaves(value, tree.join(prefix, attribute)):
                    if isinstance(leaf, Parameter):
                        raise TypeError(
                            f"The gt.Parameter at {path!r} was added to a container after that "
                            "was assigned. Fill the list or dict first, then assign it."
                        )
                    if is_array(leaf):
                        yield path, module, attribute, leaf

    def state(self) -> dict[str, Array]:
        """Return every array, parameter or constant, by path."""
        return _first_paths(self.slots())

    def parameters(self, trainable: bool = False) -> dict[str, Array]:
        """Return the parameters by path; with `trainable`, only those that are not frozen."""
        return parameters_in(list(self.slots()), trainable)

    def num_parameters(self) -> int:
        """Return how many numbers the parameters hold."""
        return sum(math.prod(x.shape) for x in self.parameters().values())

    @property
    def backend(self) -> str:
        """The name of the backend that the arrays are on; if there are none, the current one."""
        arrays = self.state().values()
        return (backend.of(*arrays) if arrays else backend.current()).name

    # Changing a module in place

    def train(self, mode: bool = True) -> Self:
        """Turn training behaviour, such as dropout, on or off throughout."""
        for module in self.modules().values():
            module.training = mode
        return self

    def eval(self) -> Self:
        """Turn training behaviour off throughout."""
        return self.train(False)

    def freeze(self, frozen: bool = True) -> Self:
        """Leave the parameters out of training and of gradients; ``freeze(False)`` undoes it."""
        for module in self.modules().values():
            module.frozen = frozen
        return self

    def load_state(self, arrays: Mapping[str, Any]) -> Self:
        """Copy values, from any backend, into the arrays at these paths."""
        state = self._checked(arrays)
        new = {
            id(state[p]): ops.tensor(x, ops.dtype(state[p]), state[p]) for p, x in arrays.items()
        }
        return self._holding(new)

    def to(self, device: Any) -> Self:
        """Move the arrays to a device of their backend, such as ``"cuda"``."""
        moved = convert(self, device=device).state()
        return self._holding({id(x): moved[path] for path, x in self.state().items()})

    def _holding(self, new: Mapping[int, Array]) -> Self:
        for _, module, attribute, _ in list(self.slots()):
            value = vars(module)[attribute]
            vars(module)[attribute] = tree.map_leaves(lambda x: new.get(id(x), x), value)
        return self

    # Copies

    def bind(self, arrays: Mapping[str, Array]) -> Self:
        """Return a copy that holds these very arrays at their paths, and shares the rest."""
        state = self._checked(arrays)
        new = {id(state[path]): x for path, x in arrays.items()}
        return self.map_arrays(lambda x: new.get(id(x), x))

    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        """Return a copy with a function applied to each array. What is shared stays shared."""
        result: Self = Blueprint(self).build([function(x) for x in self.state().values()])
        return result

    def _checked(self, arrays: Mapping[str, Any]) -> dict[str, Array]:
        state = self.state()
        for path, x in arrays.items():
            if path not in state:
                raise ValueError(f"The model has no array {path!r}. It has {', '.join(state)}.")
            shape, expected = (
                tuple(x.shape if backend.find(x) else np.shape(x)),
                tuple(state[path].shape),
            )
            if shape != expected:
                raise ValueError(f"{path!r} has shape {expected}, but got an array of {shape}.")
        return state


class Assembled(Module):
    """One of gtnly's modules that is saved as its attributes, and not built again."""

    def config(self) -> dict[str, Any]:
        flags = "training", "frozen", "_parameter_names"
        return {name: x for name, x in vars(self).items() if name not in flags}

    @classmethod
    def from_config(cls, **config: Any) -> Self:
        module = cls.__new__(cls)
        vars(module).update(config)
        return module


def _first_paths(slots: Iterable[Slot]) -> dict[str, Array]:
    found: dict[int, tuple[str, Array]] = {}
    for path, _, _, array in slots:
        found.setdefault(id(array), (path, array))
    return dict(found.values())


def parameters_in(slots: list[Slot], trainable: bool) -> dict[str, Array]:
    owned = [(m, id(x)) for _, m, name, x in slots if name in m._parameter_names]
    chosen = {x for _, x in owned} - {x for m, x in owned if trainable and m.frozen}
    return _first_paths(slot for slot in slots if id(slot[3]) in chosen)


def is_array(value: Any) -> bool:
    """Return whether an attribute is an array of some backend. NumPy's scalars are settings."""
    return backend.find(value) is not None and not isinstance(value, np.generic)


def is_builtin(code: Any) -> bool:
    """Return whether a class or function is one of gtnly's own."""
    return str(getattr(code, "__module__", "")).startswith("gtnly.")


def require_module(model: Any, caller: str) -> None:
    """Refuse anything but a `Module`."""
    if not isinstance(model, Module):
        raise TypeError(f"{caller} takes a gt.Module; got {type(model).__name__}.")


def convert(
    model: Module, to: str | None = None, *, dtype: str | None = None, device: Any = None
) -> Any:
    """Return a copy of a model on another backend or device, or in another floating-point dtype.

    Parameters
    ----------
    model : Module
        Left as it is.
    to : {"numpy", "pytorch", "tensorflow", "cupy"}, optional
        By default, the model's own backend. TensorLy's setting does not change.
    dtype : str, optional
        By default each array keeps its own; bfloat16 becomes float32 on NumPy and CuPy.
    device : str, optional
        Such as ``"cpu"``, ``"cuda"`` or ``"cuda:1"``. By default the model's own, or on another
        backend that backend's default.

    Examples
    --------
    >>> gt.convert(gt.Dense(3, 2), "numpy", dtype="float64").weight.dtype
    dtype('float64')
    """
    require_module(model, "gt.convert")
    if dtype is not None and dtype not in backend.FLOATS:
        raise ValueError(f"dtype must be one of {', '.join(backend.FLOATS)}; got {dtype!r}.")
    target = backend.get(model.backend if to is None else to)

    def move(x: Array) -> Array:
        own = ops.dtype(x) if ops.dtype(x) in target.dtypes else None
        like = x if backend.of(x) is target and device is None else None
        return ops.tensor(x, dtype if dtype and ops.is_floating(x) else own, like)

    with backend.using(target.name, device):
        return model.map_arrays(move)
