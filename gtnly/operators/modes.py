"""Split a matrix's sizes into modes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from numbers import Number
from typing import TypeAlias

from gtnly import checks

Modes: TypeAlias = tuple[int, ...]
Size: TypeAlias = int | Sequence[int]

#: Given sizes alone, there are enough modes for each to be about this large.
_TYPICAL_MODE = 14
MAX_MODES = 30


def choose_modes(
    in_size: Size, out_size: Size, order: int | None, paired: bool, usual_order: int | None = None
) -> tuple[Modes, Modes]:
    """Return each side's modes, splitting a side that is given as one number.

    If they are `paired`, both sides have equally many.
    """
    sides = checks.counts(in_size, "in_size"), checks.counts(out_size, "out_size")
    whole = isinstance(in_size, Number), isinstance(out_size, Number)
    orders = [len(side) for side, is_whole in zip(sides, whole, strict=True) if not is_whole]
    orders += [] if order is None else [checks.count(order, "order")]
    if paired and len(set(orders)) > 1:
        raise ValueError(
            f"Both sides need the same number of modes; got {in_size} and {out_size}"
            + (f" with order={order}." if order else ". A mode may have size 1.")
        )
    if not orders:
        by_size = max(2, round(math.log(sides[0][0] * sides[1][0], _TYPICAL_MODE) / 2))
        orders = [usual_order or by_size]
    if max(orders) > MAX_MODES:
        raise ValueError(f"A side may have at most {MAX_MODES} modes; got {max(orders)}.")
    first, second = (
        balanced(side[0], orders[-1]) if is_whole else side
        for side, is_whole in zip(sides, whole, strict=True)
    )
    return first, second


@lru_cache(maxsize=256)
def balanced(size: int, count: int) -> Modes:
    """Return `count` modes of similar size whose product is `size`, or a little more."""

    def badness(modes: Modes) -> float:
        padding = math.prod(modes) / size - 1
        return padding + 0.05 * (padding > 0) + 0.06 * math.log(max(modes) / min(modes))

    return min(_candidates(size, count, 1), key=badness)


def _candidates(size: int, count: int, smallest: int) -> Iterator[Modes]:
    """Yield rising modes that cover `size`, each within a short way of an even split."""
    if count == 1:
        yield (max(size, smallest),)
        return
    even = max(smallest, math.ceil(size ** (1 / count) - 1e-9))
    reach = min(even // 2, 256 // count**2 + 1)
    for mode in range(max(smallest, even - reach), even + 1):
        for rest in _candidates(-(-size // mode), count - 1, mode):
            yield (mode, *rest)
