"""A distribution over bits, held as a Tensor-Train."""

from __future__ import annotations

from typing import Any

import numpy as np

from gtnly import checks, ops, random, trains
from gtnly.decompose import containers


def checked_bits(data: Any, width: int) -> np.ndarray:
    rows = ops.to_numpy(data)
    if rows.ndim != 2 or rows.shape[1] != width or not len(rows) or not np.isin(rows, (0, 1)).all():
        raise ValueError(f"Expected rows of {width} zeros and ones; got {rows.shape}, or others.")
    return rows.astype("float32")


class TrainDistribution:
    """The distribution over bits that a Tensor-Train is in proportion to. No sampler must mix.

    Each bit is drawn given the earlier ones. A rounded train may have slightly negative entries, so
    a negative chance is taken as 0. `probability` and `sample` agree, and sum to 1.

    >>> exact = gt.models.RBM(visible=10, hidden=4).to_train()
    >>> exact.round(2).sample(5).shape
    (5, 10)
    """

    def __init__(self, train: Any) -> None:
        #: A `TTTensor` on NumPy, in double precision.
        self.train = containers.pack("tt", [ops.to_numpy(x).astype("float64") for x in train])
        containers.check(self.train)
        if set(self.train.shape) != {2}:
            raise ValueError(f"Each mode must be of size 2; got {self.train.shape}.")
        self._rest = [np.ones(1)]  # for each bit, the sum over all later ones
        for core in self.train.factors[:0:-1]:
            rest = core.sum(1) @ self._rest[0]
            self._rest.insert(0, rest / np.abs(rest).max())

    @property
    def rank(self) -> tuple[int, ...]:
        return tuple(self.train.rank)

    def num_parameters(self) -> int:
        return sum(core.size for core in self.train.factors)

    def __repr__(self) -> str:
        return f"TrainDistribution of {len(self._rest)} bits, rank {max(self.rank)}"

    def round(self, rank: int | None = None, *, tol: float | None = None) -> TrainDistribution:
        """Return the distribution of the train at a lower rank, or within a relative error."""
        return TrainDistribution(trains.round(self.train, rank, tol=tol))

    def log_probability(self, bits: Any) -> np.ndarray:
        """Return the logarithm of each row's probability."""
        rows = checked_bits(bits, len(self._rest))
        return self._walk(np.where(rows, -1.0, 2.0))[1]

    def probability(self, bits: Any) -> np.ndarray:
        return np.exp(self.log_probability(bits))

    def sample(self, count: int) -> np.ndarray:
        """Draw independent rows (count, bits). `gt.seed` repeats them."""
        return self._walk(
            random.generator().random((checks.count(count, "count"), len(self._rest)))
        )[0]

    def _walk(self, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Set each bit whose chance is above its level. Return the bits, and their log-chances."""
        state, logs = np.ones((len(levels), 1)), np.zeros(len(levels))
        bits, rows = np.empty(levels.shape, int), np.arange(len(levels))
        for n, (core, rest) in enumerate(zip(self.train.factors, self._rest, strict=True)):
            both = np.tensordot(state, core, 1)
            weights = np.maximum(both @ rest, 0) + 1e-300
            chances = weights / weights.sum(1, keepdims=True)
            bits[:, n] = chances[:, 1] > levels[:, n]
            logs += np.log(chances[rows, bits[:, n]])
            state = both[rows, bits[:, n]]
            state /= np.abs(state).max(1, keepdims=True) + 1e-300
        return bits, logs
