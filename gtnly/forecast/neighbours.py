"""Read a table of coordinates, edges or weights as a graph over named nodes."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from gtnly import graphs
from gtnly.data.files import text_of
from gtnly.forecast.columns import Numbers
from gtnly.forecast.names import Names
from gtnly.forecast.options import listing
from gtnly.forecast.readings import Layout

#: Each place is joined to this many of the nearest.
_NEAREST = 8
_AXES = [(("lat", "latitude"), ("lon", "long", "lng", "longitude")), (("y",), ("x",))]
_DISTANCES = ("distance", "dist", "cost", "length", "km")


def cells_of(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a frame's cells as a file has them, with the header and any labels of the rows."""
    if frame.columns.equals(pd.RangeIndex(frame.shape[1])) and frame.index.dtype.kind in "iu":
        return frame
    if not frame.index.equals(pd.RangeIndex(len(frame))) or frame.index.name:
        frame = pd.concat([frame.index.to_series(name=frame.index.name or ""), frame], axis=1)
    return pd.DataFrame([list(frame.columns), *frame.to_numpy(object)], dtype=object)


def of_cells(
    cells: pd.DataFrame, layout: Layout, count: int
) -> tuple[csr_array, np.ndarray | None]:
    """Return the adjacency matrix of `count` nodes, and their places (x, y) if those are given."""
    names = Names(layout.nodes or [str(n) for n in range(count)])
    cells = cells.set_axis(range(cells.shape[1]), axis=1)
    header, body = [text_of(x).casefold() for x in cells.iloc[0]], cells.iloc[1:]
    (rows, columns), known = cells.shape, names(cells.iloc[0]) >= 0
    # Nodes may themselves be called x and y, and head a matrix.
    if abs(len(body) - columns) > 1 or (~known).sum() > 1:
        for geographic, axes in zip((True, False), _AXES, strict=True):
            found = [next((header.index(x) for x in axis if x in header), None) for axis in axes]
            if None not in found:
                return _of_places(body, found, geographic, names, layout)
    labels = sorted(text_of(x).casefold() for x in body[0])
    both_named = labels == sorted(set(header[1:])) and rows == columns and known[1:].any()
    top_named = len(body) == columns == len(set(header)) >= count and known.sum() >= min(count, 3)
    if both_named and (rows != count or not known[0]):
        order = np.ix_(names.rows_for(body[0]), names.rows_for(cells.iloc[0, 1:]))
        matrix = _numbers(body, range(1, columns))[order]
    elif top_named:
        matrix = _numbers(body, range(columns))[np.ix_(*[names.rows_for(cells.iloc[0])] * 2)]
    elif rows == columns == count and all(Numbers(cells[:1], None)(x) is not None for x in cells):
        matrix = by_position(csr_array(_numbers(cells, range(columns))), layout)
    else:
        return _of_edges(cells, header, names), None
    return graphs.adjacency(csr_array(matrix)), None


def by_position(matrix: csr_array, layout: Layout) -> csr_array:
    """Return a matrix without names, if the nodes have an order that it can be taken to follow."""
    nodes = layout.nodes or []
    if not layout.ordered and len(nodes) > 1 and nodes != [str(n) for n in range(len(nodes))]:
        raise ValueError(
            "The graph's matrix has no names, and the nodes of a long table have no order. Give "
            "it a header with the nodes' names, or give coordinates or an edge list."
        )
    return matrix


def _numbers(table: pd.DataFrame, columns: Any) -> np.ndarray:
    numbers = Numbers(table, None)
    values = np.column_stack([numbers.required(n) for n in columns])
    return np.nan_to_num(values, nan=0.0, posinf=np.inf, neginf=-np.inf)


def _of_places(
    body: pd.DataFrame, axes: Any, geographic: bool, names: Names, layout: Layout
) -> tuple[csr_array, np.ndarray]:
    others, count = [n for n in body if n not in axes], len(names.nodes)
    best = max(others, key=lambda n: len(set(names(body[n])) - {-1}), default=None)
    unnamed = best is None or (layout.nodes is None and (names(body[best]) < 0).any())
    if unnamed and (len(body) != count or not layout.ordered):
        raise ValueError(f"The coordinates need a column with the names of the {count:,} nodes.")
    body = body if unnamed else body.iloc[names.rows_for(body[best])]
    places = np.column_stack([Numbers(body, None).required(n) for n in axes])
    if np.isnan(places).any():
        raise ValueError(f"{names.nodes[np.isnan(places).any(1).argmax()]!r} has no coordinates.")
    if count == 1:
        return csr_array((1, 1)), places[:, ::-1]
    if not geographic:
        return graphs.from_features(places, k=_NEAREST), places[:, ::-1]
    flat = places[:, ::-1] * [np.cos(np.radians(places[:, 0].mean())), 1]
    return graphs.from_coordinates(places, k=_NEAREST), flat


def _of_edges(cells: pd.DataFrame, header: list[str], names: Names) -> csr_array:
    places = {n: names(cells[n]) for n in list(cells)[:8]}
    weight = next((n for n, x in enumerate(header) if x in ("weight", *_DISTANCES)), None)
    ends = [n for n in places if n != weight and header[n] and (places[n] >= 0).any()][:2]
    if len(ends) < 2 or cells.shape[1] > 8:
        raise ValueError(
            f"The graph, of {len(cells):,} rows and {cells.shape[1]:,} columns, does not fit the "
            f"nodes {listing(names.nodes, 5)}. It must be coordinates (name, latitude, longitude), "
            "edges (source, target and maybe weight), or a square matrix."
        )
    start = int(all(places[n][0] < 0 for n in ends))  # a header
    cells, pairs = cells.iloc[start:], np.column_stack([places[n][start:] for n in ends])
    absent = sorted(set(range(len(names.nodes))) - set(pairs.ravel()))
    if absent and (pairs < 0).any():  # a graph may cover more nodes, but this looks like a typo
        raise ValueError(
            f"The graph names {text_of(cells[ends].to_numpy()[pairs < 0][0])!r}, which is no node, "
            f"and lacks {listing([names.nodes[n] for n in absent])}."
        )
    third = ends[1] + 1
    if weight is None and cells.shape[1] == third + 1 and Numbers(cells, None)(third) is not None:
        weight = third
    kept = (pairs >= 0).all(1)
    weights = np.ones(kept.sum()) if weight is None else Numbers(cells, None).required(weight)[kept]
    if np.isnan(weights).any():
        odd = [names.nodes[n] for n in pairs[kept][np.isnan(weights)][0]]
        raise ValueError(f"The edge between {listing(odd)} has no weight, though others do.")
    if weight is not None and header[weight] in _DISTANCES and weights.any():
        weights = np.exp(-((weights / np.median(weights[weights > 0])) ** 2))
    edges = pd.Series(weights).groupby(list(np.sort(pairs[kept], axis=1).T)).max()
    return graphs.from_edges(list(edges.index), edges.to_numpy(), nodes=len(names.nodes))
