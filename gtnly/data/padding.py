"""Lay out samples of different sizes in one array."""

from __future__ import annotations

import numpy as np

#: The most cells of a padded array.
MAX_CELLS = 2**30


def padded(rows: np.ndarray, owners: np.ndarray, samples: int, fill: object) -> np.ndarray:
    """Return (samples, most rows of one, ...), with each row under its owner, in their order."""
    sizes = np.bincount(owners, minlength=samples)
    shape = samples, int(sizes.max(initial=1)), *rows.shape[1:]
    if np.prod(shape, dtype=float) > MAX_CELLS:
        raise ValueError(
            f"Padding {samples:,} samples to the largest, of {shape[1]:,}, is past the limit of "
            f"{MAX_CELLS:,} cells. Read the large ones apart, and give gt.fit a list of batches."
        )
    table = np.full(shape, fill, rows.dtype)
    table[owners, places(owners, sizes)] = rows
    return table


def places(owners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return each row's number among those of its owner."""
    order, result = np.argsort(owners, kind="stable"), np.empty(len(owners), int)
    result[order] = np.arange(len(owners)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return result
