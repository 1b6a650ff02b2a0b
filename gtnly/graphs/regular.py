"""The graphs of regular domains: time, and grids."""

from __future__ import annotations

from functools import reduce
from typing import Any

from scipy.sparse import csr_array, eye_array, kron, kronsum

from gtnly import checks
from gtnly.graphs.formats import adjacency
from gtnly.operators import TimeDecay


def time_decay(
    steps: int, decay: float = 0.9, *, diagonal: bool = True, trainable: bool = False
) -> TimeDecay:
    """Return the shift in which step `i` hears step ``j <= i`` with weight ``decay ** (i - j)``.

    See `TimeDecay` for the arguments.

    >>> gt.graphs.time_decay(6, 0.9)
    TimeDecay 6 → 6, decay 0.9, 0 parameters
    """
    return TimeDecay(steps, decay, diagonal=diagonal, trainable=trainable)


def grid(*shape: Any, periodic: bool = False, diagonals: bool = False) -> csr_array:
    """Return the adjacency matrix of a line, an image or a volume, with nodes in row-major order.

    Parameters
    ----------
    *shape : int
        The size of each axis.
    periodic : bool
        Whether each axis wraps around.
    diagonals : bool
        Whether cells that touch only at a corner are neighbours too.

    Examples
    --------
    >>> gt.graphs.grid(3, 3).sum(axis=1)
    array([2., 3., 2., 3., 4., 3., 2., 3., 2.])
    """
    lines: list[Any] = []
    for n in checks.counts(shape[0] if len(shape) == 1 else shape, "shape"):
        forward = eye_array(n, k=1) + (periodic and n > 2) * eye_array(n, k=1 - n)
        lines.append(forward + forward.T)
    if not diagonals:
        return adjacency(reduce(lambda a, b: kronsum(b, a, "csr"), lines))
    near = reduce(
        lambda a, b: kron(a, b, "csr"), [line + eye_array(line.shape[0]) for line in lines]
    )
    return adjacency(near - eye_array(near.shape[0]))
