"""How long, and how, a forecaster's network is trained."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from gtnly import train
from gtnly.forecast.encoder import Samples
from gtnly.forecast.network import ForecastNetwork, row_cost

#: A row is one node at one origin. These are the rows in a batch, and in a whole training.
_BATCH, _WORK = 1000, 3_000_000
#: The most epochs, the most rows in one, and the most that validation reads after each.
_EPOCHS, _EPOCH, _CHECKED = 30, 2 * _WORK, 100_000


def validated(
    network: ForecastNetwork, samples: Samples, later: Samples, progress: bool | None
) -> int:
    """Train, and return for how many epochs another network should, judging by later samples."""
    epochs = int(np.clip(_WORK // (samples.rows * row_cost(samples.targets.shape[2])), 1, _EPOCHS))
    choice = {"metrics": "rmse", "monitor": "val_rmse", "patience": max(epochs // 2, 8)}
    history = fit(
        network, samples, epochs, progress, validation=_thinned(later, _CHECKED), **choice
    )
    # A shorter run's rate falls sooner, so it needs more epochs to get as far.
    return min(epochs, round(1.5 * (1 + (history.best_epoch or 0))))


def fit(
    network: ForecastNetwork, samples: Samples, epochs: int, progress: bool | None, **options: Any
) -> train.History:
    origins, _, nodes = samples.targets.shape
    return train.fit(
        network,
        _thinned(samples, _EPOCH),
        loss=train.Huber(1.5 * network.unit),
        epochs=epochs,
        batch_size=int(np.clip(_BATCH // nodes, 1, max(8, origins // 16))),
        optimizer=train.AdamW(0.008, weight_decay=0.3),
        schedule=train.warmup(0.1, "linear"),
        progress=progress,
        **options,
    )


def _thinned(samples: Samples, rows: int) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """Return views of about this many rows, at a stride that meets every phase of the cycles."""
    strides = itertools.count(-(-samples.rows // rows))
    stride = next(n for n in strides if math.gcd(n, math.prod(samples.periods)) == 1)
    chosen = slice(int(np.isfinite(samples.targets[:stride]).any((1, 2)).argmax()), None, stride)
    return tuple(samples.windows.part(chosen)), samples.targets[chosen]
