"""Ridge regression that all nodes share, with its penalty chosen on the latest data."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gtnly.forecast.encoder import Windows

#: Penalties to try, as shares of the number of rows.
_PENALTIES = (1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1.0)
#: At most about this many rows are read, and this many at once.
_ROWS, _AT_ONCE = 500_000, 2**14

#: From windows to (nodes, origins, features).
Features = Callable[[Windows], np.ndarray]


def ridge(features: Features, windows: Windows, targets: np.ndarray) -> tuple[np.ndarray, float]:
    """Fit the change from the last value.

    Returns the weights (horizon, features + 1), with the bias last, and the typical error.
    """
    origins, horizon, nodes = targets.shape
    rng, cut = np.random.default_rng(0), origins - origins // 5
    share = min(1, _ROWS / (origins * nodes))
    (early, late) = (
        _moments(
            features, windows, targets, np.sort(rng.permutation(span)[: 1 + int(share * len(span))])
        )
        for span in (np.arange(cut), np.arange(cut, origins))
    )

    def solved(moments: np.ndarray, penalty: float) -> np.ndarray:
        gram, size = moments[:, :-1, :-1], moments.shape[1] - 1
        damping = np.diag(np.append(np.full(size - 1, penalty), 1e-9)) * (gram[:, -1:, -1:] + 1)
        return np.linalg.solve(gram + damping, moments[:, :-1, -1:])[..., 0]

    def squares(moments: np.ndarray, weights: np.ndarray) -> float:
        weights = np.column_stack([weights, -np.ones(horizon)])
        return float(np.einsum("hi,hij,hj->", weights, moments, weights))

    whole = early + late
    weights = solved(whole, min(_PENALTIES, key=lambda x: squares(late, solved(early, x))))
    return weights, (max(squares(whole, weights), 0) / (whole[:, -2, -2].sum() or 1)) ** 0.5


def applied(weights: np.ndarray, features: Features, windows: Windows) -> np.ndarray:
    """Return the forecasts (origins, horizon, nodes)."""
    changes = features(windows) @ weights[:, :-1].T.astype("float32") + weights[:, -1]
    return windows.history[:, -1:] + changes.transpose(1, 2, 0)


def _moments(
    features: Features, windows: Windows, targets: np.ndarray, origins: np.ndarray
) -> np.ndarray:
    """Return, for each step ahead, the products of (features, 1, change) where that is known."""
    total: np.ndarray = np.zeros(())
    for chosen in np.array_split(origins, len(origins) * targets.shape[2] // _AT_ONCE + 1):
        part = windows.part(chosen)
        x = features(part)
        x = x.reshape(-1, x.shape[2]).astype("float64")
        x = np.column_stack([x, np.ones(len(x))])
        y = (
            (targets[chosen] - part.history[:, -1:])
            .transpose(1, 2, 0)
            .reshape(targets.shape[1], -1)
        )
        unknown, y = np.isnan(y), np.nan_to_num(y).astype("float64")
        moments = np.empty((len(y), x.shape[1] + 1, x.shape[1] + 1))
        gram = x.T @ x
        moments[:, :-1, :-1] = [gram - x[rows].T @ x[rows] for rows in unknown]
        moments[:, -1, :-1] = moments[:, :-1, -1] = y @ x
        moments[:, -1, -1] = np.sum(y * y, 1)
        total = total + moments
    return total
