"""A strict stand-in for CuPy, to check the wiring of its backend where there is no GPU.

NumPy does the arithmetic. As in CuPy, an array never converts to NumPy's by itself, NumPy's arrays
are refused as operands, a reduction gives an array, and an index out of range wraps around. Only
functions that CuPy documents are offered. `traffic` counts what a GPU would wait for.
"""

import contextlib
import operator
from collections import Counter
from types import SimpleNamespace

import numpy as np

__version__ = "0+stand.in"
traffic = Counter()

_CONSTANTS = "bool_ complex64 complex128 e float16 float32 float64 inf int32 int64 nan pi"
_FUNCTIONS = """
    abs absolute add all any arange arccos arccosh arcsin arcsinh arctan arctanh argmax argsort
    ascontiguousarray bitwise_and bitwise_or bitwise_xor broadcast_to clip concatenate conj
    conjugate copy cos cosh count_nonzero cumsum diag divide dot einsum equal exp eye flip
    floor_divide greater greater_equal invert kron less less_equal log log1p log2 matmul max maximum
    mean min minimum moveaxis multiply negative not_equal ones power prod remainder reshape
    right_shift shape sign sin sinh sort sqrt square squeeze stack subtract sum tan tanh tensordot
    trace transpose vdot where zeros zeros_like
"""
_METHODS = "all any astype conj copy max mean min ravel reshape sum swapaxes transpose"
_OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


def _inside(value):
    """Return the NumPy arrays behind some arguments."""
    if isinstance(value, list | tuple):
        return type(value)(map(_inside, value))
    if isinstance(value, np.ndarray) or hasattr(value, "backend"):
        raise TypeError(f"Unsupported type {type(value)}")
    return value._values if isinstance(value, ndarray) else value


def _outside(value):
    if isinstance(value, list | tuple):
        return tuple(map(_outside, value))
    return ndarray(value) if isinstance(value, np.ndarray | np.generic) else value


def on_device(function):
    """Turn a NumPy or SciPy function into one of this module's arrays. A GPU never warns."""

    def call(*args, **kwargs):
        with np.errstate(all="ignore"):
            result = function(*_inside(args), **{k: _inside(x) for k, x in kwargs.items()})
        return _outside(result) if kwargs.get("out") is None else kwargs["out"]

    return call


def _waiting(convert):
    def method(self, *args):
        traffic["waits"] += 1
        return convert(self._values, *args)

    return method


class ndarray:
    __slots__ = ("_values",)
    __array_priority__ = 100
    __hash__ = None
    device = SimpleNamespace(id=0)

    def __init__(self, values):
        self._values = np.asarray(values)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        known = all(isinstance(x, ndarray | np.ndarray) or np.isscalar(x) for x in args)
        return _OFFERED[ufunc.__name__](*args, **kwargs) if known else NotImplemented

    def __array_function__(self, function, types, args, kwargs):
        known = function.__name__ in _OFFERED and set(types) == {ndarray}
        return _OFFERED[function.__name__](*args, **kwargs) if known else NotImplemented

    get, item, tolist = map(_waiting, (np.array, np.ndarray.item, np.ndarray.tolist))
    __bool__, __int__, __float__, __complex__ = map(_waiting, (bool, int, float, complex))
    __repr__, __format__ = _waiting(repr), _waiting(format)
    __neg__, __abs__, __invert__ = map(on_device, (np.negative, np.abs, np.invert))

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key):
        return ndarray(self._values[_key(key)])

    def __setitem__(self, key, value):
        self._values[_key(key)] = _inside(value)

    def take(self, indices, axis=None):
        return ndarray(self._values.take(_inside(indices), axis, mode="wrap"))


def _key(key):
    parts = key if isinstance(key, tuple) else (key,)
    traffic["waits"] += sum(isinstance(x, ndarray) and x.dtype == bool for x in parts)
    traffic["uploads"] += sum(isinstance(x, np.ndarray | list) for x in parts)
    return tuple(x._values if isinstance(x, ndarray) else x for x in parts)


def _add_at(target, indices, values):
    if target.dtype.name not in ("float16", "float32", "float64", "int32", "uint32", "uint64"):
        raise TypeError(f"cupy.add.at does not support {target.dtype}")
    np.add.at(target._values, _inside(indices) % max(len(target), 1), _inside(values))


def array(data, dtype=None):
    traffic["uploads"] += not isinstance(data, ndarray)
    values = np.array(data._values if isinstance(data, ndarray) else data, dtype)
    if values.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {values.dtype}")
    return ndarray(values)


def asarray(data, dtype=None):
    return data if isinstance(data, ndarray) and dtype is None else array(data, dtype)


def asnumpy(x):
    return x.get() if isinstance(x, ndarray) else np.asarray(x)


for _name in _CONSTANTS.split():
    globals()[_name] = getattr(np, _name)
for _name in _METHODS.split():
    setattr(ndarray, _name, on_device(getattr(np.ndarray, _name)))
for _name in ("shape", "dtype", "ndim", "size", "nbytes", "flags", "T", "real", "imag"):
    setattr(ndarray, _name, property(on_device(operator.attrgetter(_name))))
for _name, _ufunc in (_OPERATORS | _COMPARISONS).items():
    setattr(ndarray, f"__{_name}__", lambda a, b, f=_ufunc: getattr(np, f)(a, b))
for _name, _ufunc in _OPERATORS.items():
    setattr(ndarray, f"__r{_name}__", lambda a, b, f=_ufunc: getattr(np, f)(b, a))
    setattr(ndarray, f"__i{_name}__", on_device(getattr(np.ndarray, f"__i{_name}__")))

_OFFERED = {name: on_device(getattr(np, name)) for name in _FUNCTIONS.split()}
_OFFERED["add"].at = _add_at
linalg = SimpleNamespace(
    **{
        name: on_device(getattr(np.linalg, name))
        for name in ("eigh", "lstsq", "qr", "solve", "svd")
    }
)
cuda = SimpleNamespace(
    Device=lambda number=None: contextlib.nullcontext(),
    is_available=lambda: True,
    runtime=SimpleNamespace(getDeviceCount=lambda: 1),
)


def __getattr__(name):
    if name not in _OFFERED:
        raise AttributeError(f"The stand-in has no cupy.{name}. Add it if CuPy documents it.")
    return _OFFERED[name]
