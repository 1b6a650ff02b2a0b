"""Readings on a regular grid, whether they came as an array or as a table."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gtnly import ops
from gtnly.forecast.clock import Clock
from gtnly.forecast.options import Options


@dataclass(frozen=True)
class Layout:
    """What the axes of the readings stand for. An array has no names."""

    nodes: list[str] | None = None
    #: The target, and then the covariates.
    variables: list[str] | None = None
    #: For each variable that is a category, the label of each code.
    labels: dict[str, list[str]] = field(default_factory=dict)
    clock: Clock = field(default_factory=Clock)
    #: Whether the user put the nodes in this order, so that a graph without names can follow it.
    ordered: bool = True


@dataclass(frozen=True)
class Readings:
    #: (time, nodes, variables), with NaN for gaps.
    values: np.ndarray
    layout: Layout = field(default_factory=Layout)
    #: The clock's tick at the first row.
    start: int = 0
    #: How a table was read, with every column settled.
    options: Options = field(default_factory=Options)

    def __len__(self) -> int:
        return len(self.values)

    def until(self, stop: int) -> Readings:
        return replace(self, values=self.values[:stop])

    @property
    def nodes(self) -> list[Any]:
        return self.layout.nodes or list(range(self.values.shape[1]))

    def times(self, steps: np.ndarray) -> Any:
        """Return the times of some steps, which may lie past the end, as a pandas index."""
        return self.layout.clock.times(self.start + steps)

    def frame(self, origins: range, columns: dict[str, np.ndarray]) -> Any:
        """Lay arrays (origins, horizon, nodes) out in a frame, beside their times and nodes."""
        import pandas as pd

        shape = next(iter(columns.values())).shape
        origin, step, node = np.ogrid[: shape[0], : shape[1], : shape[2]]
        times = self.times(np.arange(origins.start, origins.stop + shape[1]))
        keys = {
            "time": times[np.broadcast_to(origin + step, shape).ravel()],
            "node": pd.Index(self.nodes)[np.broadcast_to(node, shape).ravel()],
        }
        return pd.DataFrame(keys | {name: x.ravel() for name, x in columns.items()})


def of_array(data: Any) -> Readings:
    """View an array (time), (time, nodes) or (time, nodes, variables)."""
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype("float64"), np.nan)
    values = data if isinstance(data, np.ndarray) else ops.to_numpy(data)
    if values.dtype.kind not in "biuf":
        raise TypeError(
            "Readings must be a pandas frame, or an array of numbers with NaN for gaps; got "
            f"{type(data).__name__} of {values.dtype}."
        )
    if not 1 <= values.ndim <= 3 or not values.size:
        raise ValueError(
            f"Readings are (time, nodes) or (time, nodes, variables); got the shape {values.shape}."
        )
    if np.isinf(values).any():
        raise ValueError("The readings hold infinity. Mark a reading that is not known with NaN.")
    return Readings(np.asarray(values).reshape(*values.shape, *[1] * (3 - values.ndim)))


def carried(values: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Return a copy of some steps, in which a gap has the last reading before it, if any."""
    part = np.array(values[start:stop], "float64" if values.dtype != "float32" else "float32")
    flat = part.reshape(len(part), -1)
    back = 16
    while start > 0 and len(open_ := np.flatnonzero(np.isnan(flat[0]))):
        places: Any = slice(None), *np.unravel_index(open_, part.shape[1:])
        before = values[max(start - back, 0) : start][places]
        flat[0, open_] = carried(before, 0, len(before))[-1]
        start, back = start - back, 8 * back
    gappy = np.flatnonzero(np.isnan(flat).any(0))
    for columns in np.array_split(gappy, len(gappy) * len(flat) // 2**22 + 1):
        steps = np.where(np.isnan(flat[:, columns]), 0, np.arange(len(flat))[:, None])
        flat[:, columns] = flat[np.maximum.accumulate(steps, 0), columns]
    return part
