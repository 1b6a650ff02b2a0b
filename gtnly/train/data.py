"""Cut arrays, or an iterable of batches, into runs of batches on the model's backend."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gtnly import backend, ops
from gtnly.backend import Array
from gtnly.train.feeder import Feeder, count_samples

#: Data of up to this many numbers (512 MiB in float32) may be copied to the backend whole.
MAX_RESIDENT = 2**27
#: A run holds at most this many batches, and its steps work on about this many numbers.
_RUN_BATCHES, _RUN_NUMBERS = 64, 2**22

#: Raises an error if the targets do not suit the model.
Check: TypeAlias = Callable[["Arrays"], None]


class Run(NamedTuple):
    """Consecutive batches of one shape."""

    #: The inputs, and last the targets.
    sources: list[Array]
    keywords: tuple[str, ...]
    #: Each batch's rows of the sources; or None for one batch, which is the sources.
    rows: np.ndarray | None
    #: For each batch, how many of its targets are present, and its number within the epoch.
    weights: np.ndarray
    numbers: np.ndarray
    gaps: bool
    #: For the epoch's usual shape, which is worth compiling for, the most batches in a run.
    capacity: int

    def part(self, chosen: slice) -> Run:
        rows = None if self.rows is None else self.rows[chosen]
        return self._replace(rows=rows, weights=self.weights[chosen], numbers=self.numbers[chosen])

    def batch(self, i: int, feeder: Feeder) -> list[Array]:
        return [x if self.rows is None else feeder.gather(x, self.rows[i]) for x in self.sources]


class Arrays:
    """Inputs and targets that are all at hand."""

    def __init__(self, feeder: Feeder, x: Any, y: Any, batch_size: int, check: Check) -> None:
        self.feeder, (self.keywords, self.inputs), y = feeder, feeder.inputs(x), feeder.source(y)
        self.samples = count_samples([*self.inputs, y])
        if not self.samples:
            raise ValueError("The data has no samples.")
        self.batch_size = min(batch_size, self.samples)
        self.sample_size = sum(math.prod(x.shape[1:]) for x in (*self.inputs, y))
        self.targets = y if isinstance(y, np.ndarray) else ops.to_numpy(y)
        missing = np.isnan(self.targets).sum(axis=tuple(range(1, self.targets.ndim)))
        self.present, self.gaps = self.targets[0].size - missing, bool(missing.any())
        self._y = y
        self._resident: list[Array] = []
        check(self)

    @property
    def batches(self) -> int:
        return -(-self.samples // self.batch_size)

    def enlarge_batches(self) -> None:
        """Take up to eight small batches at once, which is safe when no gradient is kept."""
        factor = _RUN_NUMBERS // 4 // max(1, self.batch_size * self.sample_size)
        self.batch_size = min(self.samples, self.batch_size * max(1, min(factor, 8)))

    def make_resident(self, inputs: list[Array]) -> None:
        """Hold the targets and these inputs on the backend, and take batches from them there."""
        self._resident = [self.feeder.upload(x) for x in (*inputs, self._y)]

    def release(self) -> None:
        self._resident = []

    def runs(self, shuffle: np.random.Generator | None, overhead: int = 0) -> Iterator[Run]:
        """Yield an epoch, less batches without targets. `overhead` is a step's size beyond data."""
        # Views and memory maps are usually there to spare a copy, so they are read piecemeal.
        views = any(isinstance(x, np.ndarray) and not x.flags.c_contiguous for x in self.inputs)
        small = self.samples * self.sample_size <= MAX_RESIDENT and not views
        if not self._resident and (small or self.batches == 1):
            self.make_resident(self.inputs)
        if self.batches == 1:
            weights, numbers = self.present.sum(keepdims=True), np.zeros(1, int)
            if weights:
                yield Run(self._resident, self.keywords, None, weights, numbers, self.gaps, 1)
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
            sources, rows = self._resident, batches[chosen]
            if not sources:  # fetch the run's rows, repeated if need be to fill the usual shape
                wanted = np.resize(rows, length * rows.shape[1])
                sources = [self.feeder.gather(x, wanted) for x in (*self.inputs, self._y)]
                rows = np.arange(rows.size).reshape(rows.shape)
            yield Run(
                sources, self.keywords, rows, weights[chosen], first + chosen, self.gaps, capacity
            )


class Stream:
    """Batches from an iterable, or from a function that returns one for each epoch."""

    samples = batch_size = None

    def __init__(self, feeder: Feeder, source: Any, check: Check) -> None:
        self.feeder, self.source, self.check = feeder, source, check
        self.batches = None
        with suppress(TypeError):  # a loader over a stream has the method, but no length
            self.batches = len(source) if isinstance(source, Sized) else None

    def runs(self, shuffle: np.random.Generator | None, overhead: int = 0) -> Iterator[Run]:
        usual = None
        for number, pair in enumerate(
            self.source if isinstance(self.source, Iterable) else self.source()
        ):
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError(
                    f"Each batch must be a pair (inputs, targets); got {type(pair).__name__}."
                )
            for run in Arrays(self.feeder, pair[0], pair[1], 2**62, self.check).runs(None):
                shapes = [tuple(x.shape) for x in run.sources]
                usual = usual or shapes
                yield run._replace(numbers=np.array([number]), capacity=int(shapes == usual))


def dataset(
    feeder: Feeder, data: Any, batch_size: int, passes: int, check: Check
) -> Arrays | Stream:
    """Tell a pair of arrays from an iterable of batches."""
    if isinstance(data, tuple | list) and len(data) == 2 and not _is_batch(data[1]):
        arrays = Arrays(feeder, data[0], data[1], batch_size, check)
        if not arrays.present.any():
            raise ValueError("There is nothing to score: every target is NaN.")
        return arrays
    if (
        backend.find(data)
        or isinstance(data, str | Mapping)
        or not (isinstance(data, Iterable) or callable(data))
    ):
        raise TypeError(
            "Data must be a pair (inputs, targets) or an iterable of such pairs; got "
            f"{type(data).__name__}."
        )
    if isinstance(data, Iterator) and passes > 1:
        raise ValueError(
            "The data is an iterator, which would be empty after the first epoch. Pass a list, a "
            "loader, or a function that returns a new iterator."
        )
    return Stream(feeder, data, check)


def _is_batch(value: Any) -> bool:
    if not isinstance(value, tuple | list) or len(value) != 2:
        return False
    return isinstance(value, tuple) or getattr(value[1], "ndim", 0) > 0
