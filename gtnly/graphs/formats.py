"""Read a graph in any of the usual forms as one sparse adjacency matrix."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterable, Sequence, Sized
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from gtnly import backend, checks, ops
from gtnly.operators import Operator, Sparse
from gtnly.operators.base import real_values

#: How many nodes there are, or their names in the order of the data's axis.
Nodes: TypeAlias = int | Sequence[Hashable] | None

#: An edge list's largest index sets the number of nodes only up to this; past it, it is an ID.
MAX_INFERRED_NODES = 10**8


def adjacency(graph: Any, *, nodes: Nodes = None, directed: bool = False) -> csr_array:
    """Return a graph's adjacency matrix `A`, in which an edge from `u` to `v` is ``A[u, v]``.

    Parameters
    ----------
    graph
        A square matrix (dense, SciPy sparse or an operator), a NetworkX graph, or an edge list:
        a list of tuples, or an array that is not square, as `from_edges` takes it.
    nodes : int or sequence, optional
        For an edge list or a NetworkX graph: the number of nodes, or their names in order.
        NetworkX nodes numbered 0 to n - 1 take those positions; others keep the graph's order.
    directed : bool
        Whether an edge list is directed. The other forms say so themselves.

    Examples
    --------
    >>> gt.graphs.adjacency([(0, 1), (1, 2)]).toarray()
    array([[0., 1., 0.],
           [1., 0., 1.],
           [0., 1., 0.]])
    """
    networkx = sys.modules.get("networkx")
    if networkx and isinstance(graph, networkx.Graph):
        if nodes is None:
            nodes = len(graph) if set(graph) == set(range(len(graph))) else list(graph)
        order = range(nodes) if isinstance(nodes, int) else list(nodes)
        if missing := [node for node in order if node not in graph]:
            raise ValueError(f"The graph has no node {missing[0]!r}.")
        graph, nodes = (
            networkx.to_scipy_sparse_array(graph, order, "float64") if order else [[]],
            None,
        )
    elif isinstance(graph, Operator):
        graph = graph.to_scipy() if isinstance(graph, Sparse) else graph.dense()
    elif not scipy.sparse.issparse(graph):
        if (
            not hasattr(graph, "shape")
            and isinstance(graph, Iterable)
            and not isinstance(graph, str | dict)
        ):
            graph = list(graph)
        if _is_edge_list(graph):
            return from_edges(graph, nodes=nodes, directed=directed)

    if not scipy.sparse.issparse(graph):
        graph = real_values(graph, "The adjacency matrix").astype("float64")
    if graph.ndim != 2 or graph.shape[0] != graph.shape[1] or not graph.shape[0]:
        raise ValueError(f"A graph is a square matrix or an edge list; got shape {graph.shape}.")
    if (len(nodes) if isinstance(nodes, Sized) else nodes) not in (None, graph.shape[0]):
        raise ValueError(f"The matrix has {graph.shape[0]} nodes, which does not match `nodes`.")
    matrix = csr_array(graph, copy=True)
    matrix.data = real_values(matrix.data, "The adjacency matrix").astype("float64")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _is_edge_list(graph: Any) -> bool:
    if isinstance(graph, list) and all(isinstance(edge, tuple) for edge in graph):
        if len(graph) == 3 and graph == list(zip(*graph, strict=False)):
            raise ValueError(
                "These tuples may be a symmetric matrix or three weighted edges. Pass an array "
                "for a matrix, or call gt.graphs.from_edges."
            )
        return True
    shape = tuple(graph.shape if backend.find(graph) else np.shape(graph))
    return len(shape) == 2 and shape[0] != shape[1] and (shape[1] in (2, 3) or shape[0] == 2)


def from_edges(
    edges: Any, weights: Any = None, *, nodes: Nodes = None, directed: bool = False
) -> csr_array:
    """Return the adjacency matrix of an edge list.

    An edge that is listed twice, or in both directions of an undirected graph, counts once.

    Parameters
    ----------
    edges : sequence or array
        Rows of (source, target) or (source, target, weight), or an array of shape (2, edges) as
        PyTorch Geometric has it. Nodes are indices from 0, or names from `nodes`.
    weights : array of shape (edges,), optional
    nodes : int or sequence, optional
        The number of nodes, which also counts those without edges, or their names in order.
    directed : bool

    Examples
    --------
    >>> gt.graphs.from_edges([("b", "a", 2.0)], nodes=["a", "b"], directed=True).toarray()
    array([[0., 0.],
           [2., 0.]])
    """
    table = _edge_table(edges)
    if table.shape[1] == 3:
        if weights is not None:
            raise ValueError(
                "The weights are given twice: in the edges' third column and as `weights`."
            )
        weights = table[:, 2].tolist() if table.dtype == object else table[:, 2]
    weights = np.ones(len(table)) if weights is None else real_values(weights, "The edge weights")
    if weights.shape != (len(table),):
        raise ValueError(f"There are {len(table)} edges, but weights of shape {weights.shape}.")
    ends, count = _positions(table[:, :2], nodes)
    if not directed:
        ends, weights = np.concatenate([ends, ends[:, ::-1]]), np.tile(weights, 2)
    _, first, inverse = np.unique(ends[:, 0] * count + ends[:, 1], True, True)
    if (clashes := np.flatnonzero(weights != weights[first][inverse])).size:
        edge = tuple(table[clashes[0] % len(table), :2].tolist())
        hint = "" if directed else " If its directions differ, pass directed=True."
        raise ValueError(f"The edge {edge} is listed with different weights.{hint}")
    entries = weights[first].astype("float64"), (ends[first, 0], ends[first, 1])
    return adjacency(csr_array(entries, shape=(count, count)))


def _edge_table(edges: Any) -> np.ndarray:
    """Return the edges with a row for each."""
    is_array = hasattr(edges, "shape")
    table = ops.to_numpy(edges) if is_array else np.array(list(edges), dtype=object)
    if not table.size:
        return np.empty((0, 2), "int64")
    if is_array and table.shape == (2, 3) and table.dtype.kind in "iu":
        raise ValueError(
            "An integer array of shape (2, 3) may hold three edges or two weighted ones. "
            "Give the edges as a list of tuples."
        )
    if table.ndim == 2 and len(table) == 2 and table.shape[1] > 3:
        table = table.T
    if table.ndim != 2 or table.shape[1] not in (2, 3):
        raise ValueError("Each edge must be (source, target), or each (source, target, weight).")
    return table


def _positions(ends: np.ndarray, nodes: Nodes) -> tuple[np.ndarray, int]:
    """Return the position of each edge's ends, and the number of nodes."""
    if isinstance(nodes, Iterable):
        names = list(nodes)
        position = {name: i for i, name in enumerate(names)}
        if len(position) != len(names):
            raise ValueError("`nodes` names a node twice.")
        try:
            return np.array([position[name] for name in ends.flat], "int64").reshape(-1, 2), len(
                names
            )
        except KeyError as error:
            raise ValueError(
                f"An edge has the node {error.args[0]!r}, which is not in `nodes`."
            ) from None
    ends = np.array(ends.tolist()) if ends.dtype == object else ends
    if ends.dtype.kind not in "iuf":
        raise ValueError(
            "The edges name their nodes. Pass the names, in the data's order, as `nodes`."
        )
    if not np.all((ends >= 0) & (ends == np.round(ends))):
        raise ValueError(
            "An edge list's nodes must be whole numbers from 0, or names from `nodes`."
        )
    limit = MAX_INFERRED_NODES if nodes is None else checks.count(nodes, "nodes")
    if ends.size and ends.max() >= limit:
        raise ValueError(
            f"An edge has the node {ends.max()}, but there are at most {limit:,} nodes. If the "
            "numbers are IDs, pass them in the data's order as `nodes`."
        )
    if nodes is None and not ends.size:
        raise ValueError("The edge list is empty. Pass the number of nodes as `nodes`.")
    return ends.astype("int64"), int(ends.max()) + 1 if nodes is None else limit
