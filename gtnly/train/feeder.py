"""Bring the user's arrays to a model."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from gtnly import backend, ops
from gtnly.backend import Array
from gtnly.module import Module


class OnHost(np.ndarray):
    """An input that the model reads as a NumPy array, and that is therefore never uploaded."""


class Feeder:
    """Puts data on a model's backend and device."""

    def __init__(self, model: Module) -> None:
        self.model = model
        floats = [x for x in model.state().values() if ops.is_floating(x)]
        self.backend = backend.get(model.backend)
        self.like = floats[0] if floats else None
        self.accelerated = self.like is not None and self.backend.accelerated(self.like)
        #: The dtype of real-valued data, of the loss, and of the optimiser's state.
        self.dtype = "float64" if any(ops.dtype(x) == "float64" for x in floats) else "float32"

    def source(self, data: Any) -> Array:
        """Return data as something to take batches from. NumPy views stay views."""
        if scipy.sparse.issparse(data):
            raise TypeError("Inputs and targets must be dense. Call .toarray() on sparse ones.")
        found = backend.find(data)
        if found is self.backend and found.name != "numpy":
            return ops.stop_gradient(data)
        array = ops.to_numpy(data) if found and found.name != "numpy" else np.asarray(data)
        if array.dtype.kind not in "biuf" or np.ma.is_masked(data):
            raise TypeError(
                f"Data must be arrays of real numbers, with NaN for a missing target; got "
                f"{type(data).__name__} of {array.dtype}."
            )
        return array

    def inputs(self, x: Any) -> tuple[tuple[str, ...], list[Array]]:
        """Return the keywords and sources of one array, a tuple of them, or a dict."""
        values = x.values() if isinstance(x, Mapping) else x if isinstance(x, tuple) else [x]
        keywords, sources = (
            tuple(x) if isinstance(x, Mapping) else (),
            list(map(self.source, values)),
        )
        if self.accelerated and self.model.structure:
            names = keywords or inspect.signature(self.model.forward).parameters
            for n, name in zip(range(len(sources)), names, strict=False):
                if name in self.model.structure:
                    sources[n] = ops.to_numpy(sources[n]).view(OnHost)
        return keywords, sources

    def upload(self, x: Array) -> Array:
        if isinstance(x, OnHost):
            return x
        if not isinstance(x, np.ndarray):
            return ops.cast(x, self.dtype) if ops.is_floating(x) else x
        dtype = self.dtype if x.dtype.kind == "f" else x.dtype.name
        host = x.astype(dtype if dtype in self.backend.dtypes else "int64", order="C", copy=False)
        return self.backend.from_numpy(host, self.like)

    def gather(self, source: Array, rows: np.ndarray) -> Array:
        if isinstance(source, np.ndarray):
            return self.upload(source[rows])
        return self.upload(ops.take(source, self.upload(rows)))

    def call(self, keywords: tuple[str, ...], arrays: Sequence[Array]) -> Array:
        if keywords:
            return self.model(**dict(zip(keywords, arrays, strict=True)))
        return self.model(*arrays)


def count_samples(arrays: Sequence[Array]) -> int:
    shapes = [tuple(x.shape) for x in arrays]
    if not all(shapes) or len({shape[0] for shape in shapes}) != 1:
        raise ValueError(
            "Inputs and targets need the same number of samples along their first axis; got "
            f"shapes {', '.join(map(str, shapes))}."
        )
    return int(shapes[0][0])
