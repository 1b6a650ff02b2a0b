"""The array that a model sees while the tape runs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gtnly.backend import Array, Backend, Traced, of

_serials = itertools.count()


class NotReplayableError(TypeError):
    """Python looked at a value that would differ when the recording is replayed."""


def _binary(name: str, swapped: bool = False) -> Callable[[Node, Any], Node]:
    def method(self: Node, other: Any) -> Node:
        if isinstance(other, np.generic):  # it would widen float32
            other = other.item()
        args = (other, self) if swapped else (self, other)
        result: Node = getattr(of(*args), name)(*args)
        return result

    return method


class Node(Traced):
    """An array, with the primitive and the arguments that made it.

    It takes Python's operators, and the NumPy functions to which TensorLy forwards and that have
    a gradient rule. Any other use as an array is an error, so no gradient is lost silently.
    """

    __slots__ = ("args", "backend", "primitive", "serial", "value", "varies")

    def __init__(
        self, backend: Backend, value: Array, primitive: str, args: tuple[Any, ...], varies: bool
    ) -> None:
        self.backend, self.value, self.primitive, self.args = backend, value, primitive, args
        self.varies = varies  # whether it depends on the input of a recording
        self.serial = next(_serials)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape)

    @property
    def ndim(self) -> int:
        return len(self.value.shape)

    @property
    def size(self) -> int:
        return math.prod(self.value.shape)

    @property
    def dtype(self) -> Any:
        return self.value.dtype

    @property
    def T(self) -> Array:
        return self.transpose()

    def concrete(self) -> Array:
        """Return the plain array, for Python to look at."""
        if self.varies:
            raise NotReplayableError("The model's Python code depends on the values of an array.")
        return self.value

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __pow__, __rpow__ = _binary("power"), _binary("power", True)
    __matmul__, __rmatmul__ = _binary("at"), _binary("at", True)
    __gt__, __lt__ = _binary("greater"), _binary("greater", True)
    __ge__, __le__ = _binary("greater_equal"), _binary("greater_equal", True)
    __and__ = __rand__ = _binary("bitwise_and")
    __eq__ = _binary("equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __ne__(self, other: object) -> Array:
        return ~(self == other)

    def __invert__(self) -> Array:
        return self.backend.bitwise_xor(self, True if "bool" in str(self.dtype) else -1)

    def __or__(self, other: Array) -> Array:
        return ~(~self & ~other)

    __ror__ = __or__

    def __neg__(self) -> Array:
        return self.backend.negative(self)

    def __abs__(self) -> Array:
        return self.backend.abs(self)

    def __bool__(self) -> bool:
        return bool(self.concrete())

    def __float__(self) -> float:
        return float(self.concrete())

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"Traced({self.value!r})"

    def __getitem__(self, key: Any) -> Array:
        b, parts = self.backend, key if isinstance(key, tuple) else (key,)
        if all(p is None or p is ... or isinstance(p, int | np.integer | slice) for p in parts):
            return b.index(self, key)
        parts = tuple(p.concrete() if isinstance(p, Node) else p for p in parts)
        positions = b.indices(self)[parts]  # they may repeat, which `take` allows for
        return b.take(self.reshape(-1), positions.reshape(-1), 0).reshape(tuple(positions.shape))

    def reshape(self, *shape: Any) -> Array:
        return self.backend.reshape(self, tuple(shape[0] if np.ndim(shape) == 2 else shape))

    def transpose(self, axes: Any = None) -> Array:
        return self.backend.transpose(self, self._axes(axes)[:: -1 if axes is None else 1])

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> Array:
        return self.backend.sum(self, self._axes(axis), keepdims) if self.ndim else self

    def max(self, axis: Any = None, *, keepdims: bool = False) -> Array:
        return self.backend.max(self, self._axes(axis), keepdims) if self.ndim else self

    def min(self, axis: Any = None, *, keepdims: bool = False) -> Array:
        return -(-self).max(axis, keepdims=keepdims)

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> Array:
        return self.sum(axis, keepdims=keepdims) / math.prod(
            self.shape[i] for i in self._axes(axis)
        )

    def _axes(self, axis: Any) -> tuple[int, ...]:
        return tuple(range(self.ndim)) if axis is None else normalize_axis_tuple(axis, self.ndim)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise _unsupported("Conversion to a plain array")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Array:
        name = ufunc.__name__
        if method == "__call__" and not kwargs:
            if name in _UNARY:
                return getattr(self.backend, _UNARY[name])(self)
            if name == "square":
                return self * self
            if name in _BINARY:
                first = args[0] is self
                return getattr(self, _BINARY[name][not first])(args[first])
        raise _unsupported(f"numpy.{name}")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Array:
        if function.__name__ not in _FUNCTIONS:
            raise _unsupported(f"numpy.{function.__name__}")
        return _FUNCTIONS[function.__name__](*args, **kwargs)


def _unsupported(what: str) -> TypeError:
    return TypeError(
        f"{what} would lose the gradient. Use gt.ops on arrays that are being differentiated, "
        "or gt.ops.stop_gradient to leave the gradient behind."
    )


def _dot(a: Array, b: Array) -> Array:
    if not a.ndim or b.ndim not in (1, 2):
        raise _unsupported("numpy.dot of these shapes")
    return a @ b


def _concatenate(arrays: Any, axis: int = 0) -> Array:
    return of(*arrays).concatenate(axis % arrays[0].ndim, *arrays)


def _stack(arrays: Any, axis: int = 0) -> Array:
    key = (*[slice(None)] * (axis % (arrays[0].ndim + 1)), None)
    return _concatenate([x[key] for x in arrays], axis)


def _moveaxis(x: Node, source: int, destination: int) -> Array:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return x.transpose(order)


_UNARY = {name: name for name in ("negative", "sign", "exp", "log", "sqrt", "tanh")}
_UNARY["absolute"] = "abs"
#: The methods for a node on the left, and on the right.
_BINARY = {
    "add": ("__add__", "__radd__"),
    "subtract": ("__sub__", "__rsub__"),
    "multiply": ("__mul__", "__rmul__"),
    "divide": ("__truediv__", "__rtruediv__"),
    "power": ("__pow__", "__rpow__"),
    "matmul": ("__matmul__", "__rmatmul__"),
    "greater": ("__gt__", "__lt__"),
    "less": ("__lt__", "__gt__"),
    "greater_equal": ("__ge__", "__le__"),
    "less_equal": ("__le__", "__ge__"),
    "equal": ("__eq__", "__eq__"),
    "not_equal": ("__ne__", "__ne__"),
    "bitwise_and": ("__and__", "__and__"),
    "bitwise_or": ("__or__", "__or__"),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(Node, name) for name in ("reshape", "transpose", "sum", "max", "min", "mean")},
    "shape": lambda x: x.shape,
    "where": lambda *args: of(*args).where(*args),
    "dot": _dot,
    "concatenate": _concatenate,
    "stack": _stack,
    "moveaxis": _moveaxis,
}
