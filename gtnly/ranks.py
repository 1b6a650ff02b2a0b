"""What ranks each format can use, and which fit a budget. Operators and decompositions share it."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

from gtnly import checks

Rank: TypeAlias = int | Sequence[int]
Ranks: TypeAlias = tuple[int, ...]


class UnreachableError(ValueError):
    """No rank gives the size or the error that was asked for."""


def requested(rank: Any) -> Ranks:
    """Return what a user gave as `rank`. A float would be ambiguous, so is refused."""
    if type(rank) is int and rank > 0:
        return (rank,)
    for value in rank if isinstance(rank, list | tuple) else (rank,):
        if isinstance(value, Real) and not isinstance(value, Integral):
            raise TypeError(
                f"rank must be a whole number; got {value!r}. For a share of the parameters, "
                "use keep."
            )
    return checks.counts(rank, "rank")


def spread(rank: Ranks, count: int) -> Ranks:
    """Return `count` ranks, given one for all or one each."""
    if len(rank) not in (1, count):
        several = f", or {count}" * (count > 1)
        raise ValueError(f"With these modes the format takes one rank{several}; got {rank}.")
    return rank if len(rank) == count else rank * count


def of_train(shape: Sequence[int], rank: Ranks) -> Ranks:
    """Cap a train's ranks, and list them as TensorLy does, with a 1 at each end."""
    bonds = len(shape) - 1
    if len(rank) == bonds + 2 and rank[0] == rank[-1] == 1:
        rank = rank[1:-1]
    ranks = [1, *spread(rank, bonds), 1]
    for n in range(1, bonds + 1):
        ranks[n] = min(ranks[n], ranks[n - 1] * shape[n - 1])
    for n in range(bonds, 0, -1):
        ranks[n] = min(ranks[n], ranks[n + 1] * shape[n])
    return tuple(ranks)


def of_ring(shape: Sequence[int], rank: Ranks) -> Ranks:
    """Cap the rank of each core's left bond."""
    if len(rank) == len(shape) + 1 and rank[0] == rank[-1]:  # as TensorLy lists them
        rank = rank[:-1]
    return tuple(min(r, math.isqrt(math.prod(shape))) for r in spread(rank, len(shape)))


def of_tucker(shape: Sequence[int], rank: Ranks) -> Ranks:
    """Cap each mode's rank at its size, and at the product of the other ranks."""
    ranks = [min(pair) for pair in zip(spread(rank, len(shape)), shape, strict=True)]
    return tuple(min(r, math.prod(ranks) // r) for r in ranks)


def of_cp(shape: Sequence[int], rank: Ranks) -> Ranks:
    """Cap a number of terms at one for each of the longest fibres."""
    return (min(spread(rank, 1)[0], math.prod(shape) // max(shape)),)


def budget(keep: float, entries: int, smallest: int) -> int:
    """Return how many parameters `keep` allows, which must cover the `smallest` possible."""
    allowed = math.floor(keep * entries * (1 + 1e-15))
    if allowed < smallest:
        needed = smallest / entries
        step = 10 ** (math.floor(math.log10(needed)) - 2)
        raise UnreachableError(
            f"keep={keep} is out of reach: rank 1 needs keep={math.ceil(needed / step) * step:.3g}."
        )
    return allowed


def largest_within(
    parameters: int, capped: Callable[[Ranks], Ranks], size: Callable[[Ranks], int]
) -> Ranks:
    """Return the largest ranks, equal to within one, whose `size` is at most `parameters`."""
    candidates = range(1, min(parameters, 2**31) + 1)
    fitting = max(1, bisect.bisect_right(candidates, parameters, key=lambda r: size(capped((r,)))))
    ranks = capped((fitting,))
    for n, next_up in enumerate(capped((fitting + 1,))):  # spend what is left
        if size(capped(wider := (*ranks[:n], next_up, *ranks[n + 1 :]))) <= parameters:
            ranks = wider
    return capped(ranks)
