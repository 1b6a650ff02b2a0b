"""Anomalies: the readings that a CP of the others does not explain."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gtnly import checks, decompose, ops
from gtnly.decompose import small

#: The fits, each without the cells that the one before scored above the threshold.
_ROUNDS, _THRESHOLD = 3, 4.0
#: An upset of up to this many steps is brief.
_BRIEF = 2


@dataclass(frozen=True, repr=False)
class Anomalies:
    """Scores of how unusual readings are, in NumPy. `gt.plot.anomalies` draws them.

    Attributes
    ----------
    readings, expected : array of shape (time, nodes, ...)
    cells : array of that shape
        Each reading's distance from the expected one, in robust standard deviations of its series.
        A gap has NaN.
    """

    readings: np.ndarray
    expected: np.ndarray
    cells: np.ndarray

    @property
    def times(self) -> np.ndarray:
        """Each time's score: the root mean square of its cells'."""
        return _root_mean_square(self.cells)

    @property
    def nodes(self) -> np.ndarray:
        """Each node's score: the size of its errors, over that of its own variation."""
        swings = self.readings - _quantile(self.readings, 0.5)
        sizes = np.sqrt(np.nansum(swings**2, 0) / np.maximum(np.isfinite(swings).sum(0), 1))
        errors = (self.readings - self.expected) / np.where(sizes > 0, sizes, np.inf)
        return _root_mean_square(errors.swapaxes(0, 1))

    def top(self, count: int = 10) -> list[tuple[int, ...]]:
        """Return the places of the most unusual cells, from the worst."""
        order = np.argsort(-self.cells, axis=None)[: checks.count(count, "count")]
        order = order[~np.isnan(self.cells.ravel()[order])]
        return list(map(tuple, np.transpose(np.unravel_index(order, self.cells.shape)).tolist()))


def _root_mean_square(cells: np.ndarray) -> np.ndarray:
    rows = cells.reshape(len(cells), -1)
    counts = np.isfinite(rows).sum(1)
    return np.asarray(np.sqrt(np.nansum(rows**2, 1) / np.where(counts, counts, np.nan)))


def anomalies(readings: Any, rank: int, *, period: int | None = None, seed: int = 0) -> Anomalies:
    """Score each reading by its distance from a CP model of them all.

    The model is fitted again without the worst cells, so that it does not learn the anomalies.

    Parameters
    ----------
    readings : array of shape (time, nodes, ...)
        With NaN for gaps. Each series may have its own unit.
    rank : int
        The patterns that the readings share. A term to spare may be spent on an anomaly.
    period : int, optional
        The steps in a cycle. Time then becomes two modes, so that what is usual at an hour of the
        day is expected, and an upset of all nodes at once stands out.

    Examples
    --------
    >>> readings = np.outer(np.sin(np.arange(200)), np.arange(1, 9))
    >>> readings[50, 3] += 2
    >>> gt.analysis.anomalies(readings, rank=1).top(1)
    [(50, 3)]
    """
    masked = isinstance(readings, np.ma.MaskedArray)
    x = readings.astype(float).filled(np.nan) if masked else ops.to_numpy(readings)
    if x.ndim < 2 or x.dtype.kind not in "biuf" or np.isinf(x).any() or np.isnan(x).all():
        raise ValueError(
            f"readings must be finite numbers (time, nodes, ...), with NaN for gaps; got {x.shape}."
        )
    x, known = x.astype("float64"), ~np.isnan(x)
    centre = _quantile(x, 0.5)
    # The first fit would spend a term on one huge reading, so it sees none beyond the usual peaks.
    peak = _quantile(np.abs(x - centre), 0.99)
    tamed = np.clip(x - centre, -peak, peak)
    spread = np.where(peak > 0, peak, _spread(x - centre, np.abs(centre) + (centre == 0)))
    standard, trusted = (x - centre) / spread, known
    for n in range(_ROUNDS):
        fitted = _fitted(standard if n else tamed / spread, trusted, rank, period, seed)
        fitted = _steadied(fitted, standard)
        errors = standard - fitted
        errors -= (offset := _quantile(errors, 0.5))
        cells = np.abs(errors) / _spread(errors, 1.0)
        # A time keeps half of its cells, or nothing would hold its factor.
        usual = _quantile(cells.reshape(len(x), -1).T, 0.5).reshape(-1, *[1] * (x.ndim - 1))
        trusted = known & ~(cells > np.maximum(_THRESHOLD, usual))
    return Anomalies(x, (fitted + offset) * spread + centre, cells)


def _steadied(fitted: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Take brief upsets out of the model, if the readings change slowly enough to allow it.

    CP explains an upset that all nodes share as readily as anything else that they share.
    """
    from scipy.ndimage import median_filter  # slow to import

    steady = median_filter(fitted, _BRIEF * 2 + 1, axes=0, mode="nearest")
    before, after = (np.median(_spread(x - model, 1.0)) for model in (fitted, steady))
    return np.asarray(steady if after < 1.2 * before else fitted)


def _quantile(x: np.ndarray, share: float) -> np.ndarray:
    """Return each series' quantile, or 0 for one that is all gaps."""
    return np.asarray(np.nanquantile(np.where(np.isnan(x).all(0), 0, x), share, 0))


def _spread(errors: np.ndarray, unit: Any) -> np.ndarray:
    """Return each series' standard deviation, were it normal but for its worst tenth."""
    robust = _quantile(np.abs(errors), 0.9) / 1.645
    plain = np.sqrt(np.mean(np.nan_to_num(errors) ** 2, 0))
    return np.asarray(np.maximum(np.where(robust > 0, robust, plain), 1e-6 * unit))


def _fitted(
    x: np.ndarray, mask: np.ndarray, rank: int, period: int | None, seed: int
) -> np.ndarray:
    steps, shape = len(x), x.shape
    if period is not None:
        if 2 * checks.count(period, "period", 2) > steps:
            raise ValueError(f"A period of {period} needs twice that many steps; got {steps}.")
        padding = [(0, -steps % period)] + [(0, 0)] * (x.ndim - 1)
        x, mask = (np.pad(y, padding).reshape(-1, period, *shape[1:]) for y in (x, mask))
    weights, factors = decompose.cp(x.astype("float32"), rank, mask=mask, seed=seed)
    first, *others = map(small.wide, factors)
    whole = (first * small.wide(weights)) @ small.khatri_rao(others).T
    return np.asarray(whole.reshape(-1, *shape[1:])[:steps])
