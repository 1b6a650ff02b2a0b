"""Divide each batch among workers, so that together they take the step that one would."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from gtnly import ops
from gtnly.backend import Array
from gtnly.random import Span
from gtnly.teams import Team


class Portions(NamedTuple):
    """What this process's replicas take of some batches."""

    spans: tuple[Span, ...] = ()
    #: For each batch and replica, its share of the batch's targets.
    shares: np.ndarray | None = None

    def part(self, chosen: slice) -> Portions:
        return self if self.shares is None else Portions(self.spans, self.shares[chosen])


def pieces(spans: Sequence[Span], batch: Sequence[Array]) -> list[Sequence[Array]]:
    """Cut this process's part of a batch into a piece for each of its replicas."""
    if len(spans) < 2:
        return [batch]
    ends = np.cumsum([0, *(span.length for span in spans)]).tolist()
    return [[x[start:stop] for x in batch] for start, stop in pairwise(ends)]


class Division(NamedTuple):
    """A batch of this `weight` in the step is cut into `parts`, of which some are `own`."""

    own: range
    parts: int
    weight: float = 1.0

    @classmethod
    def among(cls, team: Team) -> Self | None:
        own = range(team.rank * team.replicas, (team.rank + 1) * team.replicas)
        return None if team.alone else cls(own, team.size * team.replicas)

    def cut(self, batches: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, Portions]:
        """Return this process's rows of some batches, given each row's number of targets."""
        counts, total = present[batches], batches.shape[1]
        fullest = np.take_along_axis(batches, counts.argmax(1)[:, None], 1)
        rows, spans, shares = [], [], []
        for n in self.own:
            start, stop = (-(-k * total // self.parts) for k in (n, n + 1))
            share = counts[:, start:stop].sum(1) / np.maximum(counts.sum(1), 1)
            # A replica without targets still has to take the step, on rows that count for nothing.
            own = batches[:, start:stop] if stop > start else fullest
            rows.append(np.where(share[:, None] > 0, own, fullest))
            spans.append(Span(start, own.shape[1], total))
            shares.append(share * self.weight)
        return np.concatenate(rows, 1), Portions(tuple(spans), np.stack(shares, 1))


def digest(arrays: Sequence[Array]) -> np.ndarray:
    """Return a few numbers by which workers can tell whether they hold the same arrays."""
    parts = []
    for x in arrays:
        rows = ops.to_numpy(x[:: 1 + x.shape[0] // 64]).astype("float64")
        parts += [x.shape, np.nansum(np.abs(rows).reshape(len(rows), -1), 1)]
    return np.concatenate(parts)


def all_alike(digests: Sequence[np.ndarray | None]) -> bool:
    first = digests[0]
    return first is not None and all(
        x is not None and x.shape == first.shape and np.allclose(x, first, 1e-4, 0) for x in digests
    )
