"""CP and Tucker for counts: non-negative factors that make the data likeliest as Poisson draws."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gtnly import checks, ops, ranks
from gtnly.backend import Array
from gtnly.decompose import containers
from gtnly.decompose.intake import Input
from gtnly.decompose.run import Run, tick
from gtnly.gradients import expected_counts
from gtnly.module import Module, Parameter
from gtnly.ranks import Rank

#: Each start gets this many sweeps, after which the likeliest goes on.
_TRIAL = 25
#: A sweep that gains less than this for each event is the last.
_GAIN = 1e-5
#: About this many numbers are held for each step of a pass over the entries.
_NUMBERS = 2**20


def poisson_cp(counts: Any, rank: int, *, sweeps: int = 300, starts: int = 5, seed: int = 0) -> Any:
    """Decompose counts into non-negative CP factors, under a Poisson loss.

    Time and memory follow the number of cells that are not zero.

    Parameters
    ----------
    counts : dense or sparse array
        On any backend. None is negative; they need not be whole.
    rank : int
    sweeps : int
        The most sweeps of expectation-maximization.
    starts : int
        The random starts to choose from.

    Returns
    -------
    CPTensor
        Each factor's columns sum to 1, so a weight is the number of events that its term explains.

    Examples
    --------
    >>> gt.analysis.poisson_cp(np.full((3, 4, 5), 2), rank=1).weights.round()
    array([120.])
    """
    return _fitted("cp", counts, checks.count(rank, "rank"), sweeps, starts, seed)


def poisson_tucker(
    counts: Any, rank: Rank, *, sweeps: int = 300, starts: int = 5, seed: int = 0
) -> Any:
    """As `poisson_cp`, with a rank for each mode, and a core of the events between their groups.

    >>> gt.analysis.poisson_tucker(np.ones((6, 6, 4)), rank=(2, 2, 1)).core.shape
    (2, 2, 1)
    """
    return _fitted("tucker", counts, rank, sweeps, starts, seed)


class _Mixture(Module):
    """A distribution over cells: the core picks a column of each factor, and that an index."""

    def __init__(self, core: np.ndarray, factors: Sequence[np.ndarray], like: Array) -> None:
        self.core: Array = Parameter(core / core.sum(), "float64", like)
        self.factors: list[Array] = [Parameter(x / x.sum(0), "float64", like) for x in factors]

    def forward(self, entries: tuple[Array, list[Array]]) -> Array:
        """Return the log-likelihood of some counts at their coordinates."""
        counts, coordinates = entries
        rows = [ops.take(x, index) for x, index in zip(self.factors, coordinates, strict=True)]
        if len(self.core.shape) == 1:
            chances = ops.matmul(functools.reduce(ops.multiply, rows), self.core[:, None])
        else:
            chances = ops.matmul(rows[0], ops.reshape(self.core, (self.core.shape[0], -1)))
            for row in rows[1:]:
                stack = ops.reshape(chances, (row.shape[0], row.shape[1], -1))
                chances = ops.matmul(row[:, None], stack)
        return ops.sum(counts * ops.log(ops.reshape(chances, (-1,)) + 1e-300))

    def arrays(self) -> list[np.ndarray]:
        return [ops.to_numpy(x) for x in (self.core, *self.factors)]

    def improve(self, parts: list[Any], sweeps: int) -> float:
        """Take sweeps of expectation-maximization. Return the last one's log-likelihood."""
        level = -math.inf
        for _ in range(sweeps):
            tick()
            before, (level, counts) = level, expected_counts(self, _Mixture.forward, parts)
            core, *factors = (counts[path] + 1e-30 for path in self.parameters())
            self.core, self.factors = core / ops.sum(core), [x / ops.sum(x, 0) for x in factors]
            if level - before < _GAIN:
                break
        return level


def _fitted(kind: str, counts: Any, rank: Rank, sweeps: int, starts: int, seed: int) -> Any:
    data, sweeps = Input(counts), checks.count(sweeps, "sweeps")
    data.require_order(2, "A Poisson decomposition")
    coordinates, values = _entries(data)
    sizes = ranks.requested(rank)
    core = sizes if kind == "cp" else ranks.of_tucker(data.shape, sizes)
    like = data.home.backend.from_numpy(np.zeros(1), data.home.like)
    step = _NUMBERS // max(math.prod(core[1:]), *core) + 1
    parts = [
        (
            ops.tensor(values[n : n + step] / values.sum(), like=like),
            [ops.tensor(x, like=like) for x in coordinates[:, n : n + step]],
        )
        for n in range(0, len(values), step)
    ]
    with Run(f"poisson_{kind}", seed):
        draw, terms, tried = np.random.default_rng(seed).exponential, max(core), []
        for _ in range(checks.count(starts, "starts")):
            model = _Mixture(np.ones(terms), [draw(size=(n, terms)) for n in data.shape], like)
            tried.append((model.improve(parts, min(_TRIAL, sweeps)), model))
        model = max(tried, key=lambda x: x[0])[1]
        model.improve(parts, sweeps - _TRIAL)
        weights, *factors = model.arrays()
        order = np.argsort(-weights)
        weights, factors = weights[order], [x[:, order] for x in factors]
        if kind == "tucker":  # from a random start, it stalls at far less likely factors
            first = [
                x[:, :r] + 0.1 * draw(size=(len(x), r)) / len(x)
                for x, r in zip(factors, core, strict=True)
            ]
            model = _Mixture(1 + draw(size=core), first, like)
            model.improve(parts, sweeps)
            weights, *factors = model.arrays()
    return containers.at_home(kind, [weights * values.sum(), *factors], data.home)


def _entries(data: Input) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates (modes, entries) and the values of the cells that are not zero."""
    if data.mask is not None:
        raise ValueError("Counts cannot have gaps: an empty cell means that nothing happened.")
    if data.sparse is not None:
        coordinates, values = data.sparse.coordinates, data.sparse.entries
    else:
        array = data.array if isinstance(data.array, np.ndarray) else ops.to_numpy(data.array)
        coordinates = np.array(array.nonzero())
        values = array[tuple(coordinates)]
    valid = values.dtype.kind != "c" and np.isfinite(values).all() and values.min(initial=0) == 0
    if not valid or not values.any():
        raise ValueError("Counts must be finite and not negative, and not all zero.")
    return coordinates, values.astype("float64")
