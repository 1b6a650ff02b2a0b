"""Put a table's rows in the cells of a grid (time, nodes, variables)."""

from __future__ import annotations

import numpy as np
import pandas as pd

from gtnly.forecast.options import Options, flag
from gtnly.forecast.readings import Layout, Readings

#: The most cells of the grid: 8 GiB.
MAX_CELLS = 2**30


def gridded(
    values: pd.DataFrame, ticks: np.ndarray, nodes: np.ndarray, layout: Layout, options: Options
) -> Readings:
    assert layout.nodes is not None
    start = int(ticks.min())
    shape = int(ticks.max()) - start + 1, len(layout.nodes), values.shape[1]
    if np.prod(shape, dtype=float) > MAX_CELLS:
        raise ValueError(
            f"{shape[0]:,} steps of {shape[1]:,} nodes and {shape[2]:,} variables are past the "
            f"limit of {MAX_CELLS:,} cells. Is {flag('node')} right? A longer {flag('step')} helps."
        )
    result, cells = np.full(shape, np.nan), (ticks - start) * shape[1] + nodes
    repeats = np.bincount(cells).max() > 1
    for n, name in enumerate(values):
        column = pd.Series(values[name].to_numpy("float64"), cells)
        if repeats:
            column = _merged(column.dropna(), name, layout, start, options)
        result.reshape(-1, shape[2])[column.index, n] = column.to_numpy()
    if np.isinf(result).any():
        raise ValueError("The readings hold infinity. Leave a reading that is not known empty.")
    return Readings(result, layout, start, options)


def _merged(
    column: pd.Series, name: str, layout: Layout, start: int, options: Options
) -> pd.Series:
    """Return one value for each cell of the grid."""
    is_target, groups = name == (options.target or name), column.groupby(level=0)
    rule = options.duplicates or (options.step and "mean")
    if not rule and is_target and column.index.has_duplicates:
        assert layout.nodes is not None
        tick, node = divmod(column.index[column.index.duplicated()][0], len(layout.nodes))
        raise ValueError(
            f"There are duplicate readings for {layout.nodes[node]!r} at "
            f"{layout.clock.times(np.array([start + tick]))[0]}. {flag('duplicates')} combines "
            f"them by mean, sum, first or last. Or is {flag('time')}, {flag('node')} or, where "
            f"the clocks went back, {flag('timezone')} missing?"
        )
    if name in layout.labels or rule in ("first", "last"):
        return groups.first() if rule == "first" else groups.last()
    return groups.agg(rule if is_target and rule else "mean")
