"""Calibration data, read once and only as far as it is needed.

Batches wait in a temporary file, so that memory does not grow with them, and so that a generator
or a shuffling loader serves as well as a list.
"""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gtnly import backend, ops, tree
from gtnly.compression import images
from gtnly.compression.host import Batch, Host
from gtnly.teams import Team

#: One batch in so many is held back, up to `_HELD` of them.
_EVERY, _HELD = 8, 8
#: A bare array or dict is cut into batches of this many samples.
_BATCH = 16
#: Each batch of images is varied at most this many times.
_VARIATIONS = 30


def own_share(data: Any, team: Team, rng: np.random.Generator) -> Iterable[Any]:
    """Return this worker's batches of a user's data, or all if they are too few to share."""
    if backend.find(data) or isinstance(data, Mapping):
        data = _cut(dict(data) if isinstance(data, Mapping) else data, _BATCH)
    if isinstance(data, str | bytes) or not isinstance(data, Iterable):
        raise TypeError(
            "calibration must be an iterable of what the model takes: arrays, tuples of "
            f"arguments, or dicts of keyword arguments. Got {type(data).__name__}."
        )
    # A sequence may be sorted, and only its start may be read.
    listed = data if isinstance(data, Sequence) else None
    items = iter(data if listed is None else rng.permutation(len(listed)).tolist())
    if not team.alone:
        first = list(itertools.islice(items, 2 * team.size))
        start, step = (team.rank, team.size) if len(first) == 2 * team.size else (0, 1)
        items = itertools.islice(itertools.chain(first, items), start, None, step)
    return items if listed is None else (listed[n] for n in items)


class Calibration:
    """Batches to fit on, and others that are held back to judge by."""

    def __init__(self, data: Iterable[Any], host: Host, rng: np.random.Generator) -> None:
        self.host, self.rng = host, rng
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (`close` does it)
        self.source = (_checked(host.batch(item)) for item in data)
        try:
            first = list(map(self._stored, itertools.islice(self.source, _EVERY * _HELD)))
            if len(first) == 1:
                first = [self._stored(part) for part in _cut(self._read(first[0]), None)]
            if not first:
                raise ValueError("calibration holds no batch.")
        except BaseException:
            self.close()
            raise
        self._held = first[-1::-_EVERY]
        self._fitting = [x for n, x in enumerate(first[::-1]) if n % _EVERY][::-1] or first
        #: Whether there is so little data that nothing could be held back.
        self.single = any(host.team.gathered(len(first) == 1))
        self._seed = int(rng.integers(2**63))

    def close(self) -> None:
        self.file.close()

    def _stored(self, batch: Batch) -> Batch:
        def store(x: Any) -> Any:
            if not backend.find(x):
                return x
            offset = self.file.seek(0, 2)
            np.save(self.file, ops.to_numpy(x))
            return _Place(offset)

        stored: Batch = tree.map_leaves(store, batch)
        return stored

    def _read(self, batch: Batch) -> Batch:
        def read(x: Any) -> Any:
            if not isinstance(x, _Place):
                return x
            self.file.seek(x.offset)
            return np.load(self.file)

        loaded: Batch = tree.map_leaves(read, batch)
        return loaded

    def held_back(self) -> Iterator[Batch]:
        return (self.host.placed(self._read(batch)) for batch in self._held)

    def fitting(self, start: int = 0) -> Iterator[Batch]:
        """Yield the other batches from this one on, and then variations if they are images.

        They are the same each time.
        """
        n = start
        while self.count(n + 1) > n:
            yield self.host.placed(self._read(self._fitting[n]))
            n += 1
        count = len(self._fitting)
        for number in range(n, count * (1 + _VARIATIONS)):
            rng = np.random.default_rng([self._seed, number])
            pair = [self._read(self._fitting[i]) for i in (number % count, rng.integers(count))]
            axis, other = (images.colour_axis(self.host, batch) for batch in pair)
            if axis is None or other is None:
                return
            yield self.host.placed(images.varied(pair[0], pair[1], axis, rng))

    def endless(self, start: int = 0) -> Iterator[Batch]:
        """Yield what `fitting` does, and then all its batches again and again, shuffled."""
        yield from self.fitting(start)
        while True:
            for n in self.rng.permutation(len(self._fitting)):
                yield self.host.placed(self._read(self._fitting[n]))

    def count(self, most: int) -> int:
        """Return how many batches there are for fitting, looking no further than `most`."""
        missing = max(most - len(self._fitting), 0)
        self._fitting += map(self._stored, itertools.islice(self.source, missing))
        return min(len(self._fitting), most)


def _checked(batch: Batch) -> Batch:
    leaves = [x for _, x in tree.leaves(batch)]
    if not any(map(backend.find, leaves)):
        kinds = ", ".join(sorted({type(x).__name__ for x in leaves})) or "nothing"
        raise TypeError(
            f"A calibration batch must hold arrays, as the model takes them; got {kinds}. "
            "Tokenize text first."
        )
    return batch


class _Place:
    """Where an array lies in the file."""

    def __init__(self, offset: int) -> None:
        self.offset = offset


def _cut(batch: Any, size: int | None) -> list[Any]:
    """Cut a batch along the first axis, if all its arrays share that; by default, in two."""
    lengths = {tuple(x.shape[:1]) for _, x in tree.leaves(batch) if backend.find(x)}
    if len(lengths) != 1 or lengths == {()}:
        return [batch]
    ((length,),) = lengths
    size = size or length - max(1, length // _EVERY) or 1

    def part(start: int) -> Any:
        return tree.map_leaves(lambda x: x[start : start + size] if backend.find(x) else x, batch)

    return [part(start) for start in range(0, length, size)]
