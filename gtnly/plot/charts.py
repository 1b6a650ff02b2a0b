"""Charts of a training history, of error against size, of a compression, and of a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator
from scipy.sparse import csgraph, csr_array

from gtnly import graphs
from gtnly.compression import Report
from gtnly.decompose import Curve
from gtnly.operators.base import real_values
from gtnly.plot.figures import BLUE, GREEN, INK, ORANGE, TEXT, Picture

#: More edges than this would be a solid blot.
MAX_EDGES = 10**6


def of_history(scores: Mapping[str, Sequence[float]]) -> Picture:
    names = list(dict.fromkeys(name.removeprefix("val_") for name in scores))
    if not names:
        raise ValueError("The history is empty.")
    figure = Picture(figsize=(4.2 * len(names), 3.2), layout="constrained")
    for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        for key, label, colour in [(name, "training", BLUE), (f"val_{name}", "validation", ORANGE)]:
            if key in scores:
                epochs = np.arange(len(scores[key])) + 1
                axes.plot(
                    epochs,
                    scores[key],
                    ".-" if len(epochs) <= 30 else "-",
                    color=colour,
                    label=label,
                )
        if (best := getattr(scores, "best_epoch", None)) is not None:
            axes.axvline(best + 1, color=GREEN, linestyle=":", label="best epoch")
        axes.set_xlabel("epoch")
        axes.set_ylabel(name, parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    return figure


def of_curves(curves: Sequence[tuple[str, Curve]]) -> Picture:
    if not any(curve for _, curve in curves):
        raise ValueError("There is no point to plot.")
    figure = Picture(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    lines = []
    for _, curve in curves:
        points = [(point.keep, max(point.error, 1e-16)) for point in curve]
        lines += axes.loglog(*zip(*points, strict=True), ".-")
        for point, place in zip(curve, points, strict=True) if len(curves) <= 4 else ():
            label = {**TEXT, "color": lines[-1].get_color(), "size": 7}
            axes.annotate(
                str(np.max(point.rank)), place, (5, 7), textcoords="offset points", **label
            )
    axes.set_xlabel(
        "keep: parameters over entries" + " (labels: the largest rank)" * (len(curves) <= 4)
    )
    axes.set_ylabel("relative error")
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    for text in axes.legend(lines[:12], [name for name, _ in curves[:12]], frameon=False).texts:
        text.set_parse_math(False)
    return figure


def of_compression(report: Report) -> Picture:
    layers = [layer for layer in report.layers if layer.parameters_before]
    layers = [x for x in layers if x.reason not in ("excluded", "not included")] or layers
    named, places = len(layers) <= 150, np.arange(len(layers))
    figure = Picture(figsize=(11, 1.2 + 0.19 * min(len(layers), 150)), layout="constrained")
    sizes, errors = figure.subplots(1, 2, sharey=True)
    sizes.barh(places, [x.parameters_before for x in layers], color="#d5d9de", label="before")
    sizes.barh(places, [x.parameters_after for x in layers], color=BLUE, label="after")
    errors.barh(places, [x.error or 0 for x in layers], color=ORANGE)
    sizes.set_yticks(
        places if named else [], [x.name for x in layers] * named, size=8, parse_math=False
    )
    sizes.set_ylim(len(layers) - 0.5, -0.5)
    sizes.set_title("parameters")
    errors.set_title("relative error of the " + ("output" if report.measure else "weight"))
    figure.legend(frameon=False, loc="outside lower center", ncols=2)
    for axes in (sizes, errors):
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def of_graph(graph: Any, positions: Any, labels: Sequence[Any] | None, values: Any) -> Picture:
    weights = abs(graphs.adjacency(graph, nodes=None if labels is None else list(labels)))
    nodes, edges = weights.shape[0], weights.tocoo()
    if edges.nnz > MAX_EDGES:
        raise ValueError(
            f"{edges.nnz:,} edges are past the limit of {MAX_EDGES:,}. Use gt.graphs.prune."
        )
    places = _layout(weights) if positions is None else real_values(positions, "positions")
    if places.shape != (nodes, 2) or (values is not None and len(values) != nodes):
        raise ValueError(
            f"The graph has {nodes} nodes, so needs as many positions (x, y) and values."
        )

    figure = Picture(figsize=(6, 5), layout="constrained")
    axes = figure.subplots()
    axes.set_axis_off()
    axes.set_aspect("equal", adjustable="datalim")
    apart = edges.row != edges.col
    rows, columns, strength = edges.row[apart], edges.col[apart], edges.data[apart]
    strength = 0.15 + 0.85 * strength / strength.max(initial=1e-300)
    thin = min(1, (60 / nodes) ** 0.5)
    lines = np.stack([places[rows], places[columns]], axis=1)
    axes.add_collection(
        LineCollection(list(lines), colors=INK, alpha=0.45, linewidths=2 * thin * strength)
    )
    if len(rows) <= 2000 and abs(weights - weights.T).max() > 1e-6 * weights.max():
        start, way = lines[:, 0], lines[:, 1] - lines[:, 0]  # directed: mark each edge's way
        axes.quiver(
            *(start + 0.55 * way).T,
            *(0.15 * way).T,
            color=INK,
            angles="xy",
            scale_units="xy",
            scale=1,
            width=0.003,
            headwidth=6,
        )
    colours = GREEN if values is None else real_values(values, "values")
    dots = axes.scatter(
        places[:, 0],
        places[:, 1],
        c=colours,
        s=110 * thin**2,
        edgecolors="white",
        linewidths=thin,
        zorder=2,
    )
    if values is not None:
        figure.colorbar(dots, shrink=0.7)
    for label, place in zip(() if labels is None else labels, places, strict=False):
        axes.annotate(str(label), place, (0, 11), textcoords="offset points", size=8, **TEXT)
    axes.margins(0.08)
    return figure


def _layout(weights: csr_array) -> np.ndarray:
    """Place nodes by their numbers of hops to a few pivots, in time linear in the edges."""
    nodes = weights.shape[0]
    angles = np.arange(nodes) * 2 * np.pi / nodes
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    if nodes < 4 or weights.nnz > nodes * (nodes - 1) * 0.5:
        return ring
    pivots = np.unique(np.linspace(0, nodes - 1, 50).astype(int))
    hops = csgraph.shortest_path(weights, directed=False, unweighted=True, indices=pivots)
    squares = np.where(np.isinf(hops), hops[np.isfinite(hops)].max() + 1, hops).T ** 2
    squares -= squares.mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    vectors, sizes, _ = np.linalg.svd(squares, full_matrices=False)
    places = vectors[:, :2] * np.sqrt(sizes[:2])
    # Nodes with the same neighbours would coincide, so nudge each in its own direction.
    return (
        places
        + 0.15 * np.ptp(places) / nodes**0.5 * ring[np.random.default_rng(0).permutation(nodes)]
    )
