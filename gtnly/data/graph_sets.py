"""Sets of graphs of any sizes, from arrays or from files in the TU format."""

from __future__ import annotations

import io
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from gtnly import graphs
from gtnly.data import text
from gtnly.data.padding import padded, places


@dataclass(frozen=True, repr=False)
class GraphSet:
    """Graphs as padded arrays, with a row for each. Indexing it picks graphs.

    Attributes
    ----------
    features : array of shape (graphs, nodes, size)
    edges : array of shape (graphs, edges, 2)
        Each sender and receiver, numbered within its graph. Padding is -1.
    sizes : array of shape (graphs,)
        The nodes of each.
    labels : array of shape (graphs,), or None
    """

    features: np.ndarray
    edges: np.ndarray
    sizes: np.ndarray
    labels: np.ndarray | None = None

    @classmethod
    def of(cls, edges: Iterable[Any], features: Iterable[Any], labels: Any = None) -> Self:
        """Join graphs, in any form that `gt.graphs.adjacency` reads, and their nodes' features.

        The edges' weights are not kept.

        >>> features = [np.ones((2, 3)), np.ones((4, 3))]
        >>> gt.data.GraphSet.of([[(0, 1)], gt.graphs.grid(2, 2)], features)
        GraphSet of 2 graphs and 6 nodes with 3 features
        """
        rows, edges = [np.asarray(x, "float32") for x in features], list(edges)
        if len({x.shape[1:] for x in rows}) != 1 or rows[0].ndim != 2 or len(rows) != len(edges):
            raise ValueError("Each graph needs features (nodes, size), all of one size.")
        matrices = (graphs.adjacency(g, nodes=len(x)) for g, x in zip(edges, rows, strict=True))
        pairs = [np.column_stack(matrix.nonzero()[::-1]) for matrix in matrices]
        owners, holders = (
            np.repeat(np.arange(len(rows)), list(map(len, x))) for x in (rows, pairs)
        )
        return cls._of_rows(np.concatenate(rows), owners, np.concatenate(pairs), holders, labels)

    @classmethod
    def _of_rows(
        cls,
        rows: np.ndarray,
        owners: np.ndarray,
        pairs: np.ndarray,
        holders: np.ndarray,
        labels: Any,
    ) -> Self:
        sizes = np.bincount(owners)
        if not sizes.all() or not np.isfinite(rows).all():
            raise ValueError("Each graph needs a node, and features without NaN or infinity.")
        if labels is not None and len(labels := np.asarray(labels)) != len(sizes):
            raise ValueError(f"There are {len(sizes):,} graphs, but {len(labels):,} labels.")
        edges = padded(pairs.astype("int32"), holders, len(sizes), -1)
        return cls(padded(rows.astype("float32"), owners, len(sizes), 0), edges, sizes, labels)

    @property
    def inputs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What `gt.models.GraphClassifier` takes."""
        return self.features, self.edges, self.sizes

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, chosen: Any) -> GraphSet:
        rows = np.atleast_1d(np.arange(len(self))[chosen])
        labels = None if self.labels is None else self.labels[rows]
        return GraphSet(self.features[rows], self.edges[rows], self.sizes[rows], labels)

    def __repr__(self) -> str:
        nodes, size = self.sizes.sum(), self.features.shape[2]
        return f"GraphSet of {len(self):,} graphs and {nodes:,} nodes with {size} features"


def read_graphs(folder: str | PathLike[str], *, attributes: bool = False) -> GraphSet:
    """Read a folder in the TU format, whose files NAME_A.txt and so on may be compressed.

    The features are the nodes' labels, one-hot, or else ones. With `attributes`, the nodes'
    attributes follow them. The graphs' labels are as in the file. Edges' labels are not read.
    """
    path = Path(folder).expanduser()

    def table(name: str, dtype: type, needed: bool = True) -> Any:
        files = sorted(x for x in path.glob("*") if f"_{name.lower()}.txt" in x.name.lower())
        if not files and not needed:
            return None
        if len(files) != 1:
            raise ValueError(f"{str(path)!r} needs one file *_{name}.txt, but has {len(files)}.")
        source = text.read(files[0], "utf-8-sig").replace(",", " ")
        with text.explained(files[0]):
            if not source.strip():
                raise ValueError("it is empty")
            return np.loadtxt(io.StringIO(source), dtype, ndmin=2)

    owners = np.unique(table("graph_indicator", int)[:, 0], return_inverse=True)[1]
    pairs, kinds = table("A", int) - 1, table("node_labels", int, needed=False)
    if pairs.shape[1] != 2 or pairs.min() < 0 or pairs.max() >= len(owners):
        raise ValueError(f"Each edge must be two of the nodes' numbers, from 1 to {len(owners):,}.")
    if (across := owners[pairs[:, 0]] != owners[pairs[:, 1]]).any():
        raise ValueError(f"The edge {(pairs[across][0] + 1).tolist()} joins two graphs.")
    kinds = np.zeros((len(owners), 1)) if kinds is None else kinds
    parts = [column[:, None] == np.unique(column) for column in kinds.T]
    parts += [table("node_attributes", float)] if attributes else []
    if wrong := [len(x) for x in parts if len(x) != len(owners)]:
        raise ValueError(
            f"There are {len(owners):,} nodes, but {wrong[0]:,} rows of their features."
        )
    labels = table("graph_labels", int, needed=False)
    labels = None if labels is None else labels[:, 0]
    local, holders = places(owners, np.bincount(owners))[pairs], owners[pairs[:, 0]]
    return GraphSet._of_rows(np.hstack(parts), owners, local, holders, labels)
