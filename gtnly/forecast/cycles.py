"""Cycles: finding them in a series, and each node's usual course through one."""

from __future__ import annotations

import numpy as np
import scipy.fft

#: A cycle weighs this much against the one after it, so that a course may drift.
_MEMORY = 0.98
#: The most sine waves that tell the network where in a cycle it is.
_HARMONICS = 6


def detected(x: np.ndarray) -> tuple[int, ...]:
    """Return the length of the clearest cycle in a series (time, nodes) without gaps, if any.

    A cycle shows as a peak of the autocorrelation that stands above the troughs on both sides.
    """
    x = x[-20_000:, :: -(-x.shape[1] // 64)].astype("float64")
    steps, longest = len(x), len(x) // 3
    if longest < 3:
        return ()
    ramp = np.linspace(-1, 1, steps)[:, None]
    x = x - x.mean(0) - ramp * (ramp.T @ x) / np.sum(ramp**2)
    spectra = scipy.fft.rfft(x / (x.std(0) + 1e-9), 2 * steps, axis=0)
    lagged = scipy.fft.irfft(np.mean(np.abs(spectra) ** 2, 1))[:steps] / steps
    lags = np.arange(2, longest + 1)
    before = np.minimum.accumulate(lagged)[lags - 1]
    peaks = (lagged[lags] > lagged[lags - 1]) & (lagged[lags] >= lagged[lags + 1])
    heights = (lagged[lags] - before) * (peaks & (lagged[lags] > 0.1))
    if heights.max() < max(0.2, 4 / steps**0.5):
        return ()
    # Multiples of the cycle peak about as high. So take the first, and let them all place it.
    first = int(lags[np.argmax(heights > 0.85 * heights.max())])
    near = np.arange(round(0.9 * first), round(1.1 * first) + 1)
    multiples = np.arange(1, 1 + min((steps - 1) // near[-1], 20))
    lags = near[:, None] * multiples
    return (int(near[np.argmax(lagged[lags].sum(1) / (steps - lags).sum(1))]),)


def both_matter(x: np.ndarray, phases: np.ndarray, periods: list[int]) -> bool:
    """Return whether a longer cycle's earlier rounds foretell what a shorter one leaves open."""
    longer, x = periods[1], x[:, :: -(-x.shape[1] // 64)]
    swings = about_trend(x, longer)
    short, long = (usual(swings, phases[:, n], period, 1)[0] for n, period in enumerate(periods))
    left, offered = (swings - short)[2 * longer :], (long - short)[2 * longer :]
    return bool(np.sum(left * offered) >= 0.1 * np.linalg.norm(left) * np.linalg.norm(offered))


def waves(phases: np.ndarray, periods: tuple[int, ...]) -> np.ndarray:
    """Return sines and cosines (time, features) of the phases (time, cycles)."""
    angles = [
        phases[:, n] * (2 * np.pi * k / period)
        for n, period in enumerate(periods)
        for k in range(1, min(period // 2, _HARMONICS) + 1)
    ]
    both = [f(angle) for angle in angles for f in (np.sin, np.cos)]
    return np.array(both, "float32").reshape(-1, len(phases)).T


def usual(
    x: np.ndarray, phases: np.ndarray, period: int, horizon: int
) -> tuple[np.ndarray, np.ndarray]:
    """Average a series (time, nodes) by phase, leaving NaN out.

    Returns
    -------
    earlier : array of shape (time, nodes)
        The mean as it was known `horizon` steps before each step, to train with.
    final : array of shape (period, nodes)
    """
    sums, counts = np.zeros((2, period, x.shape[1]), "float32")
    earlier, delay = np.zeros_like(x), -(-horizon // period) * period

    def mean() -> np.ndarray:
        return sums / np.maximum(counts, 1e-6)

    for start in range(0, len(x) + delay, period):
        if start >= delay:
            part = slice(start - delay, start - delay + period)
            known = ~np.isnan(x[part])
            for total, values in ((sums, np.where(known, x[part], 0)), (counts, known)):
                total *= _MEMORY
                np.add.at(total, phases[part], values.astype("float32"))
        earlier[start : start + period] = mean()[phases[start : start + period]]
    return earlier, mean()


def about_trend(x: np.ndarray, period: int) -> np.ndarray:
    """Subtract from each step of a series without gaps the mean of the cycle that ends there."""
    sums = np.cumsum(x, 0, dtype="float64")
    result = np.full_like(x, np.nan)
    result[period:] = x[period:] - (sums[period:] - sums[:-period]) / period
    return result
