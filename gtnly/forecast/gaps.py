"""Fill a gap from the node's last reading, and from what the other nodes read meanwhile."""

from __future__ import annotations

import numpy as np

from gtnly.forecast.readings import carried

#: About this many cells are worked on at once.
_AT_ONCE = 2**20


def habits(x: np.ndarray) -> np.ndarray:
    """Return two rows for a centred series (time, nodes) with NaN for gaps.

    The first is how far each node follows the others' mean. The second is the share of its own
    distance from that which lasts to the next step.
    """
    result, totals = np.zeros((2, x.shape[1]), "float32"), _totals(x)
    for nodes in _parts(np.arange(x.shape[1]), len(x)):
        own, others = x[:, nodes], _others(x[:, nodes], *totals)
        result[0, nodes] = follows = _slope(own, others, 0).clip(0, 3)
        own = own - follows * others
        result[1, nodes] = _slope(own[1:], own[:-1], 1).clip(0, 1)
    return result


def filled(x: np.ndarray, habits: np.ndarray) -> np.ndarray:
    """Fill a centred series in place, each gap from its own step and earlier ones."""
    totals, steps = _totals(x), np.arange(len(x))[:, None]
    for nodes in _parts(np.flatnonzero(np.isnan(x).any(0)), len(x)):
        (follows, lasts), gaps = habits[:, nodes], np.isnan(x[:, nodes])
        shared = follows * _others(x[:, nodes], *totals)
        ages = steps - np.maximum.accumulate(np.where(gaps, 0, steps), 0)
        own = np.nan_to_num(carried(x[:, nodes] - shared, 0, len(x))) * lasts**ages
        x[:, nodes] = np.where(gaps, shared + own, x[:, nodes])
    return x


def _parts(nodes: np.ndarray, steps: int) -> list[np.ndarray]:
    return np.array_split(nodes, len(nodes) * steps // _AT_ONCE + 1) if len(nodes) else []


def _totals(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known = ~np.isnan(x)
    return x.sum(1, keepdims=True, where=known), known.sum(1, keepdims=True)


def _others(own: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the mean of all nodes but each one, or where none was read, its last value."""
    counts = counts - ~np.isnan(own)
    means = (sums - np.nan_to_num(own)) / np.where(counts, counts, np.nan)
    return np.nan_to_num(carried(means, 0, len(means)), copy=False)


def _slope(y: np.ndarray, x: np.ndarray, otherwise: float) -> np.ndarray:
    products = x * y
    squares = np.sum(x * x, 0, where=~np.isnan(products))
    return np.asarray((np.nansum(products, 0) + 1e-6 * otherwise) / (squares + 1e-6))
