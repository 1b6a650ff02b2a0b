"""Infer a graph from what is known of its nodes (the paper's section 3.2.2), and prune it.

These share three arguments. `k` keeps each node's `k` strongest edges. `threshold` drops edges
whose weight is below it. `symmetric` then adds the reverse of each edge that is left. A node has
no edge to itself, and a weight that is not positive is no edge.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, pdist

from gtnly import checks
from gtnly.graphs.formats import adjacency
from gtnly.operators.base import real_values

EARTH_RADIUS_KM = 6371.0088
#: Without `k` or `threshold`, every pair is an edge, which is refused past this many nodes.
MAX_UNPRUNED_NODES = 20_000


def great_circle(coordinates: Any) -> np.ndarray:
    """Return the distance in km between each pair of (latitude, longitude) rows, in degrees.

    >>> gt.graphs.great_circle([[0, 0], [0, 90]])[0, 1].round()
    np.float64(10008.0)
    """
    points = _on_sphere(coordinates)
    return _kilometres(cdist(points, points))


def from_coordinates(
    coordinates: Any,
    *,
    k: int | None = None,
    threshold: float | None = None,
    scale: float | None = None,
    symmetric: bool = True,
) -> csr_array:
    """Join places on Earth with the weight ``exp(-(great-circle distance / scale) ** 2)``.

    Parameters
    ----------
    coordinates : array of shape (nodes, 2)
        Latitude and longitude, in degrees.
    scale : float, optional
        In km. By default the median distance between places; with `k`, between neighbours.

    Examples
    --------
    >>> gt.graphs.from_coordinates([[51.5, 0.0], [48.9, 2.4], [40.7, -74.0]], k=1).nnz
    4
    """
    return _from_distances(_on_sphere(coordinates), _kilometres, scale, k, threshold, symmetric)


def from_features(
    features: Any,
    similarity: str | Callable[[Any, Any], float] = "gaussian",
    *,
    k: int | None = None,
    threshold: float | None = None,
    scale: float | None = None,
    symmetric: bool = True,
) -> csr_array:
    """Join nodes whose features are alike.

    Parameters
    ----------
    features : array of shape (nodes, ...)
    similarity : {"gaussian", "cosine", "correlation"} or callable
        ``"gaussian"`` is as in `from_coordinates`, with Euclidean distance and `scale`. Under the
        other two, a node whose features are zero, or constant, has no edges.

    Examples
    --------
    >>> gt.graphs.from_features([[1, 2, 3], [2, 4, 6], [3, 2, 1]], "correlation").toarray().round(2)
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 0., 0.]])
    """
    x = real_values(features, "The features").astype("float64")
    if not x.ndim or not x.size:
        raise ValueError(f"The features need a row for each node; got shape {x.shape}.")
    x = x.reshape(len(x), -1)
    if callable(similarity):
        return from_similarity(x, similarity, k=k, threshold=threshold, symmetric=symmetric)
    centred = checks.choice(
        similarity, "similarity", {"gaussian": None, "cosine": False, "correlation": True}
    )
    if centred is None:
        return _from_distances(x, lambda distances: distances, scale, k, threshold, symmetric)
    if centred:
        x = np.where(np.ptp(x, axis=1, keepdims=True) > 0, x - x.mean(axis=1, keepdims=True), 0)
    norms = np.linalg.norm(x, axis=1, keepdims=True)
    x /= np.where(norms > 0, norms, 1)
    return _from_rows(lambda rows: x[rows] @ x.T, len(x), k, threshold, symmetric)


def from_similarity(
    items: Sequence[Any] | np.ndarray,
    similarity: Callable[[Any, Any], float],
    *,
    k: int | None = None,
    threshold: float | None = None,
    symmetric: bool = False,
) -> csr_array:
    """Join any objects, with the weight ``similarity(items[u], items[v])`` from `u` to `v`.

    >>> gt.graphs.from_similarity(["ab", "bc", "xy"], lambda a, b: len({*a} & {*b})).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 0., 0.]])
    """
    nodes = list(items)

    def weights(rows: np.ndarray) -> np.ndarray:
        values = [
            [similarity(nodes[u], b) if u != v else 0 for v, b in enumerate(nodes)] for u in rows
        ]
        return real_values(values, "The similarity function's result").astype("float64")

    return _from_rows(weights, len(nodes), k, threshold, symmetric)


def prune(
    graph: Any, *, k: int | None = None, threshold: float | None = None, symmetric: bool = False
) -> csr_array:
    """Drop the weak edges of a graph in any form that `adjacency` reads.

    >>> gt.graphs.prune([[0, 3, 1], [3, 0, 2], [1, 2, 0]], k=1).toarray()
    array([[0., 3., 0.],
           [3., 0., 0.],
           [0., 2., 0.]])
    """
    k, floor = _checked(k, threshold)
    edges = adjacency(graph).tocoo()
    kept = (edges.data > 0) & (edges.data >= floor) & (edges.row != edges.col)
    rows, columns, weights = edges.row[kept], edges.col[kept], edges.data[kept]
    if k is not None:
        order = np.lexsort((-weights, rows))
        kept = order[np.arange(len(rows)) - np.searchsorted(rows, rows) < k]
        rows, columns, weights = rows[kept], columns[kept], weights[kept]
    matrix = csr_array((weights, (rows, columns)), edges.shape)
    return csr_array(matrix.maximum(matrix.T)) if symmetric else matrix


def _checked(k: int | None, threshold: float | None) -> tuple[int | None, float]:
    floor = 0.0 if threshold is None else checks.number(threshold, "threshold")
    return None if k is None else checks.count(k, "k"), floor


def _from_rows(
    weights: Callable[[np.ndarray], np.ndarray],
    nodes: int,
    k: int | None,
    threshold: float | None,
    symmetric: bool,
) -> csr_array:
    """Compare all pairs, a block of rows at a time, so that only kept edges take up memory."""
    k, floor = _checked(k, threshold)
    if k is None and not floor and nodes > MAX_UNPRUNED_NODES:
        raise ValueError(
            f"Joining every pair of {nodes:,} nodes is past the limit of {MAX_UNPRUNED_NODES:,}. "
            "Pass k or threshold."
        )
    blocks = []
    for rows in np.array_split(
        np.arange(checks.count(nodes, "The number of nodes")), nodes**2 // 2**22 + 1
    ):
        block = weights(rows)
        block[np.arange(len(rows)), rows] = 0
        if k is not None and k < nodes:
            np.put_along_axis(block, np.argpartition(block, -k, axis=1)[:, :-k], 0, axis=1)
        block[block < floor] = 0
        blocks.append(csr_array(block))
    return prune(scipy.sparse.vstack(blocks), symmetric=symmetric)


def _from_distances(
    points: np.ndarray,
    to_distance: Callable[[np.ndarray], np.ndarray],
    scale: float | None,
    k: int | None,
    threshold: float | None,
    symmetric: bool,
) -> csr_array:
    """Join points by a Gaussian of their distance, which rises with the Euclidean one."""
    nodes, (k, _) = len(points), _checked(k, threshold)
    if scale is not None:
        scale = checks.number(scale, "scale", "(0, inf)")

    def gaussian(euclidean: np.ndarray, width: float) -> np.ndarray:
        return np.exp(-((to_distance(euclidean) / width) ** 2))

    def median(euclidean: np.ndarray) -> float:
        return float(np.median(to_distance(euclidean[euclidean > 0]))) if euclidean.any() else 1.0

    if k is None or nodes == 1:
        width = scale or median(pdist(points[:: nodes // 2000 + 1]))
        return _from_rows(
            lambda rows: gaussian(cdist(points[rows], points), width),
            nodes,
            k,
            threshold,
            symmetric,
        )
    k = min(k, nodes - 1)
    distances, columns = KDTree(points).query(points, k + 1)
    # Drop each point itself. Where others coincide with it and it was not found, drop the last.
    others = np.argsort(columns == np.arange(nodes)[:, None], axis=1, kind="stable")[:, :k]
    distances, columns = (
        np.take_along_axis(np.asarray(x), others, 1).ravel() for x in (distances, columns)
    )
    weights = np.maximum(
        gaussian(distances, scale or median(distances)), 1e-12
    )  # keep outliers joined
    nearest = csr_array((weights, columns, np.arange(nodes + 1) * k), (nodes, nodes))
    return prune(nearest, threshold=threshold, symmetric=symmetric)


def _on_sphere(coordinates: Any) -> np.ndarray:
    degrees = real_values(coordinates, "The coordinates").astype("float64")
    if degrees.ndim != 2 or degrees.shape[1] != 2 or not len(degrees):
        raise ValueError(f"Expected rows of (latitude, longitude); got shape {degrees.shape}.")
    if np.abs(degrees[:, 0]).max() > 90 or np.abs(degrees[:, 1]).max() > 360:
        raise ValueError(
            "Latitude must lie in [-90, 90] and longitude in [-360, 360], in degrees. Are the "
            "columns swapped? For coordinates on a plane, use from_features."
        )
    latitude, longitude = np.radians(degrees).T
    ring = np.cos(latitude)
    return np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)])


def _kilometres(chords: np.ndarray) -> np.ndarray:
    return np.asarray(2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chords / 2, 1)))
