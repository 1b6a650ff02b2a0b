"""Find the backend of an array, or the one on which new arrays are made.

TensorLy dispatches on a global setting. gtnly dispatches on the array, so a model keeps running
on its own backend whatever `tl.set_backend` is later told. A framework is imported on first use.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np
import tensorly as tl

from gtnly.backend import devices
from gtnly.backend.base import DTYPES, FLOATS, Array, Backend, Pattern, setting

__all__ = ["DTYPES", "FLOATS", "NAMES", "Array", "Backend", "Pattern", "Traced"]
__all__ += ["beside", "current", "find", "get", "of", "serving", "using"]

#: For each backend, the module that defines its array types and their names.
_ARRAY_TYPES = {
    "numpy": ("numpy", "ndarray", "generic"),
    "pytorch": ("torch", "Tensor"),
    "tensorflow": ("tensorflow", "Tensor", "Variable"),
    "cupy": ("cupy", "ndarray"),
}
NAMES = tuple(_ARRAY_TYPES)

_by_type: dict[type, Backend | None] = {}
_override: ContextVar[str | None] = ContextVar("backend", default=None)


class Traced:
    """A stand-in for an array, whose `backend` notes what is done to it."""

    __slots__ = ()
    backend: Backend


def get(name: str) -> Backend:
    """Return the backend of this name, importing its framework."""
    if name not in NAMES:
        raise ValueError(f"gtnly runs on the backends {', '.join(NAMES)}; got {name!r}.")
    try:
        backend: Backend = importlib.import_module(f"gtnly.backend.{name}").BACKEND
    except ModuleNotFoundError as error:
        package = _ARRAY_TYPES[name][0]
        error.add_note(f"The {name} backend needs gtnly's [{package}] extra.")
        raise
    return backend


def current() -> Backend:
    """Return the backend on which new arrays are made: the one that TensorLy is set to."""
    return get(_override.get() or tl.get_backend())


@contextmanager
def using(name: str, device: Any = None) -> Iterator[None]:
    """Make new arrays on a backend and device, in this thread only and without telling TensorLy."""
    backend, place = get(name), None if device is None else devices.named(device)
    if place is not None and not backend.has(place):
        raise ValueError(
            f"The {name} backend finds no device {str(place)!r}. "
            + (
                "NumPy runs on the CPU alone: use the pytorch, cupy or tensorflow backend."
                if name == "numpy"
                else "Is there one, and is the framework's build one that supports it?"
            )
        )
    with setting(_override, name), nullcontext() if place is None else backend.on(place):
        yield


def serving(device: Any, preferred: str | None = None) -> str:
    """Return the name of a backend that has a device: the preferred or current one, if it does."""
    first = preferred or current().name
    if device is None:
        return first
    place = devices.named(device)
    for name in (first, "numpy", "pytorch", "cupy", "tensorflow"):
        if importlib.util.find_spec(_ARRAY_TYPES[name][0]) and get(name).has(place):
            return name
    raise ValueError(
        f"No installed backend finds the device {str(place)!r}. A GPU needs a CUDA build of "
        "PyTorch or TensorFlow, or CuPy."
    )


def beside(x: Array) -> AbstractContextManager[Any]:
    """Return a scope that computes on an array's device. CuPy and TensorFlow need to be told."""
    backend = find(x)
    return nullcontext() if backend is None else backend.on(backend.device_of(x))


def find(value: Any) -> Backend | None:
    """Return the backend of an array, or None for anything else."""
    kind = type(value)
    if kind in _by_type:
        return _by_type[kind]
    if isinstance(value, Traced):
        return value.backend
    backend = None
    for name, (module, *types) in _ARRAY_TYPES.items():
        library = sys.modules.get(module)
        if library and isinstance(value, tuple(getattr(library, t) for t in types)):
            backend = get(name)
    _by_type[kind] = backend
    return backend


def of(*values: Any) -> Backend:
    """Return the one backend of these arrays. Numbers among them go with any backend."""
    found = None
    for value in values:
        backend = find(value)
        if backend is found and found is not None:
            continue
        if isinstance(value, int | float | np.generic):
            continue
        if backend is None and type(value).__name__ == "SymInt":  # a size that torch holds open
            continue
        if backend is None:
            raise TypeError(
                f"Expected an array, got {type(value).__name__}. gt.ops.tensor(data) makes one."
            )
        if found is not None and found.name != backend.name:
            raise TypeError(
                f"A {found.name} array and a {backend.name} array cannot be combined. Move the "
                f"model with gt.convert(model, {found.name!r}), or the data with gt.ops.tensor."
            )
        if found is None or isinstance(value, Traced):
            found = backend
    return found or get("numpy")
