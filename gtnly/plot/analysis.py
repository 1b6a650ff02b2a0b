"""Charts of anomaly scores, and of each mode's gradient."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from gtnly.analysis import Anomalies
from gtnly.plot.figures import BLUE, Picture

#: The most cells along a side of the map. Beyond that, each shows the worst of several.
_CELLS = 700


def of_anomalies(found: Anomalies) -> Picture:
    steps, nodes = found.cells.shape[:2]
    cells = np.nan_to_num(found.cells).reshape(steps, nodes, -1).max(2)
    for axis, size in enumerate(cells.shape):
        cells = np.maximum.reduceat(cells, np.arange(0, size, -(-size // _CELLS)), axis)
    figure = Picture(figsize=(11, 6), layout="constrained")
    shares: dict[str, Any] = {"height_ratios": (1, 4), "width_ratios": (7, 1)}
    (above, corner), (middle, beside) = figure.subplots(2, 2, sharex="col", sharey="row", **shares)
    corner.set_axis_off()
    image = middle.imshow(
        cells.T,
        "Oranges",
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, steps - 0.5, nodes - 0.5, -0.5),
        vmin=0,
        vmax=max(np.quantile(cells, 0.999), 6),
    )
    middle.set(xlabel="time", ylabel="node")
    middle.yaxis.set_major_locator(MaxNLocator(integer=True))
    above.plot(found.times, color=BLUE, lw=0.8)
    above.set_ylabel("time's score")
    beside.hlines(np.arange(nodes), 0, found.nodes, color=BLUE, lw=1)
    beside.set_xlabel("node's score")
    figure.colorbar(image, ax=beside, label="cell's score, in standard deviations")
    for axes in (above, beside):
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def of_gradients(norms: Mapping[str, Sequence[float]]) -> Picture:
    if not any(map(len, norms.values())):
        raise ValueError("No gradient was recorded. Pass the ModeGradients to gt.fit's callbacks.")
    figure = Picture(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    lines = [axes.semilogy(np.arange(len(x)) + 1, x, ".-")[0] for x in norms.values()]
    axes.set(xlabel="epoch", ylabel="gradient norm for each entry")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    for text in axes.legend(lines, list(norms), frameon=False).texts:
        text.set_parse_math(False)
    return figure
