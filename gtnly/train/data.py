"""Cut arrays, or an iterable of batches, into runs of batches on the model's backend."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gtnly import backend, ops
from gtnly.backend import Array
from gtnly.teams import Team
from gtnly.train.feeder import Feeder, count_samples
from gtnly.train.sharing import Division, Portions, all_alike, digest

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
    #: With several workers, `rows` are this process's, and these say what they count for.
    portions: Portions = Portions()

    def part(self, chosen: slice) -> Run:
        return self._replace(
            rows=None if self.rows is None else self.rows[chosen],
            weights=self.weights[chosen],
            numbers=self.numbers[chosen],
            portions=self.portions.part(chosen),
        )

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
        #: How workers share each batch, if there are several.
        self.division: Division | None = None
        self._resident: list[Array] = []
        check(self)

    @property
    def batches(self) -> int:
        return -(-self.samples // self.batch_size)

    def digest(self) -> np.ndarray:
        return digest([*self.inputs, self.targets])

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
        if self.batches == 1 and self.division is None:
            weights, numbers = self.present.sum(keepdims=True), np.zeros(1, int)
            if weights:
                yield Run(self._resident, self.keywords, None, weights, numbers, self.gaps, 1)
            return
        order = np.arange(self.samples) if shuffle is None else shuffle.permutation(self.samples)
        whole = self.samples // self.batch_size
        step = max(1, self.batch_size * self.sample_size)
        fitting = _RUN_NUMBERS // (step + overhead)
        if self.feeder.accelerated:  # the host waits after each run, so only its data limits one
            fitting = _RUN_BATCHES if self._resident else _RUN_NUMBERS // step
        capacity = max(1, min(fitting, _RUN_BATCHES, whole))
        yield from self._cut(order[: whole * self.batch_size].reshape(whole, -1), 0, capacity)
        yield from self._cut(order[None, whole * self.batch_size :], whole, 0)

    def _cut(self, batches: np.ndarray, first: int, capacity: int) -> Iterator[Run]:
        weights = self.present[batches].sum(axis=1)
        useful, length = np.flatnonzero(weights), max(capacity, 1)
        for start in range(0, len(useful), length):
            chosen = useful[start : start + length]
            yield self.run(batches[chosen], weights[chosen], first + chosen, capacity)

    def run(self, rows: np.ndarray, weights: np.ndarray, numbers: np.ndarray, capacity: int) -> Run:
        sources, portions = self._resident, Portions()
        if self.division is not None:
            rows, portions = self.division.cut(rows, self.present)
        if not sources:  # fetch the run's rows, repeated if need be to fill the usual shape
            wanted = np.resize(rows, max(capacity, 1) * rows.shape[1])
            sources = [self.feeder.gather(x, wanted) for x in (*self.inputs, self._y)]
            rows = np.arange(rows.size).reshape(rows.shape)
        return Run(sources, self.keywords, rows, weights, numbers, self.gaps, capacity, portions)


class Stream:
    """Batches from an iterable, or from a function that returns one for each epoch."""

    samples = batch_size = None

    def __init__(self, feeder: Feeder, source: Any, check: Check, team: Team) -> None:
        self.feeder, self.source, self.check, self.team = feeder, source, check, team
        count = 0
        with suppress(TypeError):  # a loader over a stream has the method, but no length
            count = len(source) if isinstance(source, Sized) else 0
        self.batches = max(team.gathered(count)) or None

    def runs(self, shuffle: np.random.Generator | None, overhead: int = 0) -> Iterator[Run]:
        usual = None
        for number, run in self._alone() if self.team.alone else self._shared():
            shapes = [tuple(x.shape) for x in run.sources], run.portions.spans
            usual = usual or shapes
            yield run._replace(
                numbers=np.array([number]), capacity=run.capacity * (shapes == usual)
            )

    def _read(self) -> Iterator[Arrays]:
        for pair in self.source if isinstance(self.source, Iterable) else self.source():
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError(
                    f"Each batch must be a pair (inputs, targets); got {type(pair).__name__}."
                )
            yield Arrays(self.feeder, pair[0], pair[1], 2**62, self.check)

    def _alone(self) -> Iterator[tuple[int, Run]]:
        return ((n, run) for n, batch in enumerate(self._read()) for run in batch.runs(None))

    def _shared(self) -> Iterator[tuple[int, Run]]:
        """Divide a batch that every process has. If theirs differ, they are its parts already."""
        team, batches, held = self.team, self._read(), None
        for number in itertools.count():
            batch = next(batches, None)
            own = 0 if batch is None else int(batch.present.sum())
            held = batch if own else held or batch  # whose rows stand in when this has no targets
            seen = team.gathered((batch and batch.digest(), own, held is not None))
            digests, counts, ready = zip(*seen, strict=True)
            if all(x is None for x in digests):
                return
            if held is None or not all(ready):
                raise ValueError("A worker has no batch at all, while another has.")
            if not any(counts):
                continue
            same, total = all_alike(digests), sum(counts)
            apart = Division(range(team.replicas), team.replicas, own / total)
            held.division, weights = Division.among(team) if same else apart, own if same else total
            rows = np.arange(held.samples)[None]
            yield number, held.run(rows, np.array([weights]), np.zeros(1, int), int(same))


def dataset(
    feeder: Feeder, data: Any, batch_size: int, passes: int, check: Check, team: Team
) -> Arrays | Stream:
    """Tell a pair of arrays from an iterable of batches."""
    if isinstance(data, tuple | list) and len(data) == 2 and not _is_batch(data[1]):
        arrays = Arrays(feeder, data[0], data[1], batch_size, check)
        if team.size > 1 and not all_alike(team.gathered(arrays.digest())):
            raise ValueError(
                "The workers were given different arrays. Give each the whole data, and seed "
                "whatever makes or splits it; gt.fit divides every batch among them. For each to "
                "train a model of its own, pass distributed=False."
            )
        if not arrays.present.any():
            raise ValueError("There is nothing to score: every target is NaN.")
        arrays.division = Division.among(team)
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
    return Stream(feeder, data, check, team)


def _is_batch(value: Any) -> bool:
    if not isinstance(value, tuple | list) or len(value) != 2:
        return False
    return isinstance(value, tuple) or getattr(value[1], "ndim", 0) > 0
