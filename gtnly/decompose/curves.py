"""Error against size, to help choose a format and a size."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from gtnly import checks
from gtnly.decompose import matrices, measure, tensors
from gtnly.decompose.intake import Input

#: The functions for tensors, by the name of their format.
FORMATS: dict[str, Callable[..., Any]] = {
    "tt": tensors.tt,
    "qtt": partial(tensors.tt, quantized=True),
    "tucker": tensors.tucker,
    "cp": tensors.cp,
    "ring": tensors.ring,
}
#: By default a curve ends at these ranks, past which each point would take long.
_LAST_RANK = {"cp": 64, "ring": 8, "blast": 128}


class Point(NamedTuple):
    """One decomposition. Its `rank` gives it again; its `keep` gives one as good or better."""

    rank: Any
    parameters: int
    keep: float
    error: float


class Curve(list[Point]):
    """Points of rising size, which print as a table. `gt.plot.curves` draws them."""

    def __init__(self, name: str, points: Iterable[Point] = ()) -> None:
        super().__init__(points)
        self.name = name

    def __repr__(self) -> str:
        rows = [f"{p.parameters:>12,} {p.keep:>9.3g} {p.error:>9.3g}  {p.rank}" for p in self]
        return "\n".join([f"{'parameters':>12} {'keep':>9} {'error':>9}  {self.name} rank", *rows])


def function_for(shape: Sequence[int], format: str, options: Iterable[str]) -> Callable[..., Any]:
    """Return the function for a format. A matrix goes to `matrix`, unless options rule that out."""
    if len(shape) == 2 and {"mask", "nonnegative", "modes", "quantized"}.isdisjoint(options):
        return partial(matrices.matrix, format=format)
    return checks.choice(format, "format", FORMATS)


def curve(
    tensor: Any, format: str = "tt", ranks: Sequence[Any] | None = None, **options: Any
) -> Curve:
    """Decompose a tensor at several sizes, and measure each one's error.

    Parameters
    ----------
    tensor : array
        A matrix is decomposed by `matrix`, so takes any of its formats.
    format : {"tt", "qtt", "tucker", "cp", "ring"}
    ranks : sequence, optional
        By default 1, 2, 3, 4, 6, 8, 12 and so on, until the factors are half as large as the
        tensor or the error is rounding error. CP stops at rank 64, a ring at 8, BLAST at 128,
        and anything else on a sparse tensor at 32.
    **options
        Passed on, such as `mask`. Errors are then those of the observed cells.

    Examples
    --------
    >>> curve = gt.decompose.curve(1 / (1 + np.indices((20, 20, 20)).sum(axis=0)), "tucker")
    >>> next(point.rank for point in curve if point.error < 0.01)
    (3, 3, 3)
    """
    data = Input(tensor)
    decompose = function_for(data.shape, format, options)
    rising = itertools.chain([1], (k * 2**n for n in itertools.count() for k in (2, 3)))
    exact = 1e-6 if data.home.dtype.char in "fF" else 1e-13
    points = Curve(format)
    for rank in rising if ranks is None else ranks:
        result = decompose(tensor, rank=rank, **options)
        size = measure.parameters(result)
        if ranks is None and points and size == points[-1].parameters:
            break
        error = measure.error(tensor, result, options.get("mask"))
        points.append(Point(result.rank, size, size / math.prod(data.shape), error))
        last = _LAST_RANK.get(format.lower(), math.inf if data.sparse is None else 32)
        if ranks is None and (points[-1].keep >= 0.5 or error < exact or rank >= last):
            break
    return points
