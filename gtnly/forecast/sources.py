"""Take readings and graphs in whatever form a user has them. pandas loads only for a table."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gtnly import graphs
from gtnly.forecast.options import FILE, Options
from gtnly.forecast.readings import Layout, Readings, of_array


class NamedGraph(NamedTuple):
    """A saved forecaster's graph, with the nodes that it was read for."""

    matrix: csr_array
    nodes: list[str] | None


def _is_frame(data: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.DataFrame | pandas.Series)


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def is_files(data: Any) -> bool:
    listed = isinstance(data, list | tuple) and bool(data) and all(map(_is_path, data))
    return _is_path(data) or listed


def is_table(data: Any) -> bool:
    return _is_frame(data) or is_files(data)


def readings(data: Any, options: Options, encoding: str, layout: Layout | None = None) -> Readings:
    """Read an array, a frame, a file or several files, if need be into an earlier layout."""
    if isinstance(data, Readings):
        return data
    if not is_table(data):
        return of_array(data)
    from gtnly.data import files
    from gtnly.forecast import tables

    if _is_frame(data):
        return tables.readings_of({"": data}, options, layout)
    names = [x for x in (options.node, options.target) if x and x != FILE]
    paths = [Path(x).expanduser() for x in ([data] if _is_path(data) else data)]
    frames = {str(x): files.read(x, [*(options.time or ()), *names], encoding) for x in paths}
    return tables.readings_of(frames, options, layout)


def graph(given: Any, readings: Readings, encoding: str) -> tuple[Any, np.ndarray | None]:
    """Return the adjacency matrix in the order of the nodes, and their places if it has any."""
    layout, count = readings.layout, readings.values.shape[1]
    if given is None:
        return None, None
    if isinstance(given, NamedGraph):
        if given.nodes != layout.nodes:
            raise ValueError("The saved graph is for other nodes. Set the forecaster's graph.")
        return graphs.adjacency(given.matrix, nodes=count), None
    networkx = sys.modules.get("networkx")
    named = networkx and isinstance(given, networkx.Graph) and layout.nodes
    if layout.nodes and (named or (isinstance(given, list) and isinstance(given[0], tuple))):
        import pandas as pd

        edges = list(given.edges(data="weight", default=1)) if named else given
        given = pd.DataFrame(edges, columns=["source", "target", "weight"][: len(edges[0])])
    if _is_frame(given) or _is_path(given):
        from gtnly.data import files
        from gtnly.forecast import neighbours

        if _is_path(given) and files.is_parquet(given := Path(given).expanduser()):
            given = files.read(given)
        cells = neighbours.cells_of(given) if _is_frame(given) else files.cells(given, (), encoding)
        matrix, places = neighbours.of_cells(cells, layout, count)
    else:
        matrix, places = graphs.adjacency(given, nodes=count), None
        if not layout.ordered:
            from gtnly.forecast import neighbours

            neighbours.by_position(matrix, layout)
    if matrix.nnz and matrix.data.min() < 0:
        raise ValueError(f"The graph has a negative weight, {matrix.data.min():g}.")
    return csr_array(matrix), places
