"""Temporal link prediction: fit CP to the past, and extend its time factors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gtnly import checks, decompose, ops
from gtnly.decompose.intake import Input

#: The shares by which a level may move to each new value, and the scores held at once.
_RATES, _AT_ONCE = np.array([0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0]), 2**22


@dataclass(frozen=True, repr=False)
class LinkForecast:
    """The expected links of the next steps, as CP factors in NumPy.

    Attributes
    ----------
    past : array of shape (time, rank)
        Each term's strength at each step.
    future : array of shape (horizon, rank)
    senders, receivers : array of shape (nodes, rank)
    """

    past: np.ndarray
    future: np.ndarray
    senders: np.ndarray
    receivers: np.ndarray

    def scores(self, senders: Any, receivers: Any, step: int | None = None) -> np.ndarray:
        """Return the expected weight of pairs, at a step from 0 or else over the whole horizon."""
        left, right = self.senders[senders] * self._strengths(step), self.receivers[receivers]
        return np.asarray(np.einsum("...r,...r->...", left, right))

    def matrix(self, step: int | None = None) -> np.ndarray:
        """Return the `scores` of all pairs: (senders, receivers)."""
        return np.asarray(self.senders * self._strengths(step) @ self.receivers.T)

    def top(self, count: int = 10, step: int | None = None) -> list[tuple[int, int, float]]:
        """Return the strongest (sender, receiver, score), without building the matrix."""
        count, left = checks.count(count, "count"), self.senders * self._strengths(step)
        width, found = len(self.receivers), []
        for start in range(0, len(left), rows := _AT_ONCE // width + 1):
            scores = (left[start : start + rows] @ self.receivers.T).ravel()
            best = np.argpartition(-scores, min(count, len(scores)) - 1)[:count].tolist()
            found += [(start + n // width, n % width, float(scores[n])) for n in best]
        return sorted(found, key=lambda link: -link[2])[:count]

    def _strengths(self, step: int | None) -> np.ndarray:
        if step is not None and checks.count(step, "step", 0) >= len(self.future):
            raise ValueError(f"step must be below the horizon, {len(self.future)}; got {step}.")
        return np.asarray(self.future.sum(0) if step is None else self.future[step])


def predict_links(
    links: Any, rank: int, horizon: int = 1, *, period: int | None = None, seed: int = 0
) -> LinkForecast:
    """Forecast who will link to whom, from a CP of the past (Dunlavy, Kolda and Acar, 2011).

    Each term's time factor is extended by exponential smoothing, at the rate that would have
    forecast it best.

    Parameters
    ----------
    links : dense or sparse array of shape (time, senders, receivers)
        Counts or weights. Where counts vary widely, pass their ``log1p``.
    rank : int
    horizon : int
    period : int, optional
        The steps in a cycle, which then repeats. The past must hold two.

    Examples
    --------
    >>> links = np.zeros((8, 3, 3))
    >>> links[0::2, 0, 1] = links[1::2, 2, 0] = 1
    >>> gt.analysis.predict_links(links, rank=2, period=2).top(1)[0][:2]
    (0, 1)
    """
    shape, horizon = Input(links).shape, checks.count(horizon, "horizon")
    period = 1 if period is None else checks.count(period, "period")
    if len(shape) != 3 or shape[0] < 2 * period:
        raise ValueError(
            f"links must be (time, senders, receivers), with {2 * period}+ steps; got {shape}."
        )
    weights, factors = decompose.cp(links, rank, nonnegative=True, seed=seed)
    time, senders, receivers = map(ops.to_numpy, factors)
    past = time * ops.to_numpy(weights)
    return LinkForecast(past, extended(past, horizon, period), senders, receivers)


def extended(series: np.ndarray, horizon: int, period: int) -> np.ndarray:
    """Continue columns by a smoothed level, plus each phase's mean distance from its cycle's."""
    phases = np.arange(-len(series), horizon) % period
    cycles = series[len(series) % period :].reshape(-1, period, series.shape[1])
    season = (cycles - cycles.mean(1, keepdims=True)).mean(0)
    plain = series - season[phases[: len(series)]]
    levels = np.tile(plain[: max(period, len(series) // 10)].mean(0), (len(_RATES), 1))
    errors = np.zeros_like(levels)
    for row in plain:
        errors += (row - levels) ** 2
        levels += (row - levels) * _RATES[:, None]
    level = np.take_along_axis(levels, errors.argmin(0)[None], 0)
    return np.asarray(np.maximum(level + season[phases[len(series) :]], 0))


def auc(scores: Any, truth: Any) -> float:
    """Return the chance that a true case scores above a false one. A tie counts half.

    >>> gt.analysis.auc([0.1, 0.4, 0.4, 0.8], [False, False, True, True])
    0.875
    """
    scores, truth = ops.to_numpy(scores), ops.to_numpy(truth).astype(bool)
    if scores.shape != truth.shape or truth.all() or not truth.any() or np.isnan(scores).any():
        raise ValueError("auc needs a score, not NaN, for each case, and true and false cases.")
    others = np.sort(scores[~truth])
    below = sum(np.searchsorted(others, scores[truth], side).mean() for side in ("left", "right"))
    return float(below / 2 / len(others))
