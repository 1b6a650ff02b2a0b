"""Cut arrays, or an iterable of batches, into runs of batches on the model's backend."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gtnly import backend, ops
from gtnly.backend import Array
from gtnly.module import Module

#: A run holds at most this many batches, and about this many numbers.
_RUN_BATCHES, _RUN_NUMBERS = 64, 2**20


class Feeder:
    """Puts data on a model's backend and device, and hands it to the model."""

    def __init__(self, model: Module) -> None:
        self.model = model
        floats = [x for x in model.state().values() if ops.is_floating(x)]
        self.backend = backend.get(model.backend)
        self.like = floats[0] if floats else None
        #: The dtype of real-valued data, of the loss, and of the optimiser's state.
        self.dtype = "float64" if any(ops.dtype(x) == "float64" for x in floats) else "float32"

    def source(self, data: Any) -> Array:
        """Return data as something to take batches from. NumPy views stay views."""
        if scipy.sparse.issparse(data):
            raise TypeError(
                "Inputs and targets must be dense arrays. Call .toarray() on sparse ones."
            )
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

    def upload(self, x: Array) -> Array:
        if not isinstance(x, np.ndarray):
            return ops.cast(x, self.dtype) if ops.is_floating(x) else x
        dtype = self.dtype if x.dtype.kind == "f" else x.dtype.name
        host = x.astype(dtype if dtype in self.backend.dtypes else "int64", order="C", copy=False)
        return self.backend.from_numpy(host, self.like)

    def gather(self, source: Array, indices: np.ndarray) -> Array:
        if isinstance(source, np.ndarray):
            return self.upload(source[indices])
        return self.upload(ops.take(source, self.upload(indices)))


class Inputs:
    """A model's arguments: one array, a tuple of them, or a dict of keyword arguments."""

    def __init__(self, feeder: Feeder, x: Any) -> None:
        self.keywords = tuple(x) if isinstance(x, Mapping) else ()
        values = x.values() if isinstance(x, Mapping) else x if isinstance(x, tuple) else [x]
        self.arrays = [feeder.source(value) for value in values]
        self.samples = count_samples(self.arrays)


def call(model: Module, keywords: tuple[str, ...], arrays: Any) -> Array:
    return model(**dict(zip(keywords, arrays, strict=True))) if keywords else model(*arrays)


def count_samples(arrays: list[Array]) -> int:
    shapes = [tuple(x.shape) for x in arrays]
    if not all(shapes) or len({shape[0] for shape in shapes}) != 1:
        raise ValueError(
            "Inputs and targets need the same number of samples along their first axis; got "
            f"shapes {', '.join(map(str, shapes))}."
        )
    return int(shapes[0][0])


class Run(NamedTuple):
    """Batches of one shape, stacked along a new first axis."""

    #: The inputs, and last the targets.
    arrays: list[Array]
    keywords: tuple[str, ...]
    #: For each batch, how many of its targets are present, and its number within the epoch.
    weights: np.ndarray
    numbers: np.ndarray
    gaps: bool
    #: For the epoch's usual shape, which is worth compiling for, the most batches in a run.
    capacity: int

    def head(self, count: int) -> Run:
        arrays = [x[:count] for x in self.arrays]
        return self._replace(
            arrays=arrays, weights=self.weights[:count], numbers=self.numbers[:count]
        )


class Arrays:
    """Inputs and targets that are all at hand."""

    def __init__(self, feeder: Feeder, x: Any, y: Any, batch_size: int) -> None:
        self.feeder, self.inputs, targets = feeder, Inputs(feeder, x), feeder.source(y)
        self.sources = [*self.inputs.arrays, targets]
        self.samples = count_samples(self.sources)
        if not self.samples:
            raise ValueError("The data has no samples.")
        self.batch_size = min(batch_size, self.samples)
        self.targets = targets if isinstance(targets, np.ndarray) else ops.to_numpy(targets)
        missing = np.isnan(self.targets).sum(axis=tuple(range(1, self.targets.ndim)))
        self.present, self.gaps = self.targets[0].size - missing, bool(missing.any())
        self._only_run: list[Run] = []

    @property
    def sample_size(self) -> int:
        return sum(math.prod(x.shape[1:]) for x in self.sources)

    def enlarge_batches(self) -> None:
        """Take up to eight small batches at once, which is safe when no gradient is kept."""
        factor = _RUN_NUMBERS // max(1, self.batch_size * self.sample_size)
        self.batch_size = min(self.samples, self.batch_size * max(1, min(factor, 8)))

    @property
    def batches(self) -> int:
        return -(-self.samples // self.batch_size)

    def check(self, check: Callable[[Arrays], None]) -> None:
        check(self)

    def runs(self, shuffle: np.random.Generator | None, overhead: int = 0) -> Iterator[Run]:
        """Yield an epoch, less batches without targets. `overhead` is a step's size beyond data."""
        if self.batches == 1:
            self._only_run = self._only_run or list(self._cut(np.arange(self.samples)[None], 0, 1))
            yield from self._only_run
            return
        order = np.arange(self.samples) if shuffle is None else shuffle.permutation(self.samples)
        whole = self.samples // self.batch_size
        fitting = _RUN_NUMBERS // max(1, self.batch_size * self.sample_size + overhead)
        capacity = max(1, min(fitting, _RUN_BATCHES, whole))
        yield from self._cut(order[: whole * self.batch_size].reshape(whole, -1), 0, capacity)
        yield from self._cut(order[None, whole * self.batch_size :], whole, 0)

    def _cut(self, batches: np.ndarray, first: int, capacity: int) -> Iterator[Run]:
        weights = self.present[batches].sum(axis=1)
        useful, length = np.flatnonzero(weights), max(capacity, 1)
        for start in range(0, len(useful), length):
            chosen = useful[start : start + length]
            arrays = [self.feeder.gather(x, batches[chosen]) for x in self.sources]
            yield Run(
                arrays, self.inputs.keywords, weights[chosen], first + chosen, self.gaps, capacity
            )


class Stream:
    """Batches from an iterable, or from a function that returns one for each epoch."""

    samples = batch_size = None

    def __init__(self, feeder: Feeder, batches: Any) -> None:
        self.feeder, self.source = feeder, batches
        try:
            self.batches = len(batches) if isinstance(batches, Sized) else None
        except TypeError:  # a loader over a stream has the method, but no length
            self.batches = None
        self._check: Callable[[Arrays], None] = lambda batch: None

    def check(self, check: Callable[[Arrays], None]) -> None:
        self._check = check

    def runs(self, shuffle: np.random.Generator | None, overhead: int = 0) -> Iterator[Run]:
        usual = None
        for number, pair in enumerate(
            self.source if isinstance(self.source, Iterable) else self.source()
        ):
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError(
                    f"Each batch must be a pair (inputs, targets); got {type(pair).__name__}."
                )
            batch = Arrays(self.feeder, pair[0], pair[1], batch_size=2**62)
            self._check(batch)
            shapes = [tuple(x.shape) for x in batch.sources]
            usual = usual or shapes
            for run in batch.runs(None):
                yield run._replace(numbers=np.array([number]), capacity=int(shapes == usual))


def dataset(feeder: Feeder, data: Any, batch_size: int, passes: int, name: str) -> Arrays | Stream:
    """Tell a pair of arrays from an iterable of batches."""
    if isinstance(data, tuple | list) and len(data) == 2 and not _is_batch(data[1]):
        return Arrays(feeder, data[0], data[1], batch_size)
    if (
        backend.find(data)
        or isinstance(data, str | Mapping)
        or not (isinstance(data, Iterable) or callable(data))
    ):
        raise TypeError(
            f"{name} must be a pair (inputs, targets) or an iterable of such pairs; got {type(data).__name__}."
        )
    if isinstance(data, Iterator) and passes > 1:
        raise ValueError(
            f"{name} is an iterator, which would be empty after the first epoch. Pass a list, a "
            "loader, or a function that returns a new iterator."
        )
    return Stream(feeder, data)


def _is_batch(value: Any) -> bool:
    if not isinstance(value, tuple | list) or len(value) != 2:
        return False
    return isinstance(value, tuple) or getattr(value[1], "ndim", 0) > 0
