"""Let validation weigh the members, and size the interval about their blend."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

#: An origin counts for at most this many times the usual squared error.
_UPSET = 4


@dataclass
class Blend:
    #: Each member's share. They sum to 1.
    weights: dict[str, float]
    #: Each node's usual error, and for each step ahead, the interval's half width in such units.
    errors: np.ndarray
    widths: np.ndarray

    @classmethod
    def of(
        cls,
        forecasts: dict[str, np.ndarray],
        targets: np.ndarray,
        unrest: np.ndarray,
        scale: np.ndarray,
        level: float,
    ) -> Blend:
        """Fit to scaled forecasts and targets (origins, horizon, nodes) of unseen steps."""
        known, weights = ~np.isnan(targets), _shares(forecasts, targets, scale / scale.max())
        sizes = np.abs(sum(forecasts[name] * share for name, share in weights.items()) - targets)
        overall = float(sizes[known].mean()) + 1e-9
        errors = (np.nansum(sizes, (0, 1)) + 10 * overall) / (known.sum((0, 1)) + 10)
        scores = sizes / (errors + unrest)
        widths = [_conformal(scores[:, n][known[:, n]], level) for n in range(targets.shape[1])]
        return cls(weights, errors, np.fmax.accumulate(widths))

    def mean(self, forecasts: dict[str, np.ndarray]) -> np.ndarray:
        return np.sum([forecasts[name] * share for name, share in self.weights.items()], 0)

    def reach(self, unrest: np.ndarray) -> np.ndarray:
        """Return the interval's half width (origins, horizon, nodes)."""
        return self.widths[:, None] * (self.errors + unrest)


def _shares(
    forecasts: dict[str, np.ndarray], targets: np.ndarray, scale: np.ndarray
) -> dict[str, float]:
    """Return the shares, not negative and summing to 1, that give the least squared error."""
    from scipy.optimize import nnls  # slow to import

    misses = np.array([np.nan_to_num((x - targets) * scale) for x in forecasts.values()])
    misses = misses.reshape(len(forecasts), len(targets), -1).swapaxes(0, 1)
    products = misses @ misses.swapaxes(1, 2)
    # A single upset, such as a jump in level, must not decide for all the time after it.
    sizes = np.median(products.diagonal(axis1=1, axis2=2), 1) + 1e-30
    products = np.tensordot(
        np.minimum(1, _UPSET * np.median(sizes[sizes > 1e-30].tolist() or 1) / sizes), products, 1
    )
    products /= products.diagonal().min() + 1e-12 * products.diagonal().max() + 1e-30
    # With few origins to judge by, members that do about equally well share.
    values, vectors = np.linalg.eigh(products + np.eye(len(products)) / len(targets))
    root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T
    shares = nnls(np.vstack([root, np.ones(len(root))]), np.eye(len(root) + 1)[-1])[0]
    shares = np.where(shares >= 0.03 * shares.sum(), shares, 0)
    return {name: float(x / shares.sum()) for name, x in zip(forecasts, shares, strict=True) if x}


def unrest(history: np.ndarray) -> np.ndarray:
    """Return each window's mean change (origins, 1, nodes). Errors are larger after wild ones."""
    total = np.zeros_like(history[:, :1])
    for n in range(1, history.shape[1]):
        total += np.abs(history[:, n : n + 1] - history[:, n - 1 : n])
    return total / history.shape[1]


def _conformal(scores: np.ndarray, level: float) -> float:
    """Return the score that a further one stays within, with this probability."""
    rank = min(math.ceil((len(scores) + 1) * level), len(scores)) - 1
    return float(np.partition(scores, rank)[rank]) if len(scores) else math.nan
