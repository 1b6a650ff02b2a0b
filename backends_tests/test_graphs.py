import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import gtnly as gt
from gtnly import graphs, ops
from helpers import assert_close, normal

pytestmark = pytest.mark.only("numpy")

EDGES = [(2, 1, 3.0), (0, 1, 2.0), (3, 1, 1.0), (0, 3, 0.5)]
A = np.zeros((5, 5))  # node 4 is isolated
for u, v, weight in EDGES:
    A[u, v] = A[v, u] = weight
DEGREES = A.sum(axis=1)


def networkx_graph(kind=nx.Graph):
    graph = kind()
    graph.add_weighted_edges_from(EDGES)  # so its nodes are not in order
    graph.add_node(4)
    return graph


@pytest.mark.only(*gt.backend.NAMES)
@pytest.mark.parametrize(
    "form",
    [
        lambda: A,
        A.tolist,
        lambda: ops.tensor(A),
        lambda: scipy.sparse.coo_matrix(A),
        lambda: scipy.sparse.dok_array(A),
        lambda: gt.Sparse(A),
        lambda: EDGES,
        lambda: iter(EDGES),
        lambda: np.array(EDGES),
        lambda: EDGES + [(v, u, w) for u, v, w in EDGES] + EDGES[:1],
        networkx_graph,
    ],
)
def test_every_form_gives_the_same_shift(form):
    scale = (DEGREES + 1) ** -0.5
    assert_close(graphs.gcn(form(), nodes=5).dense(), scale[:, None] * (A + np.eye(5)) * scale)


def test_edges_by_name_and_in_pytorch_geometrics_layout():
    named = [("abcde"[u], "abcde"[v], w) for u, v, w in EDGES]
    assert_close(graphs.adjacency(named, nodes=list("abcde")).toarray(), A)
    assert_close(graphs.adjacency(np.array(np.nonzero(A)), nodes=5).toarray(), A > 0)


def test_directed_edges_keep_their_direction():
    expected = nx.to_numpy_array(networkx_graph(nx.DiGraph), range(5))
    assert_close(graphs.adjacency(networkx_graph(nx.DiGraph)).toarray(), expected)
    assert_close(graphs.adjacency(EDGES, nodes=5, directed=True).toarray(), expected)


def test_laplacians_equal_networkx():
    graph = networkx_graph()
    assert_close(graphs.laplacian(A).dense(), nx.laplacian_matrix(graph, range(5)).toarray())
    assert_close(
        graphs.laplacian(A, "symmetric").dense(),
        nx.normalized_laplacian_matrix(graph, range(5)).toarray(),
    )
    walk = A / np.maximum(DEGREES, 1e-9)[:, None]
    assert_close(graphs.random_walk(A).dense(), walk)
    assert_close(graphs.laplacian(A, "random_walk").dense(), np.diag(DEGREES > 0) - walk)


@given(st.sets(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=8))
def test_directed_graphs_with_sinks_and_isolated_nodes_give_no_nan(edges):
    a = graphs.from_edges(list(edges), nodes=7, directed=True)
    shifts = [graphs.gcn(a), graphs.gcn(a, self_loops=False), graphs.laplacian(a, "symmetric")]
    assert all(np.isfinite(np.asarray(shift)).all() for shift in shifts)
    assert_close(np.asarray(graphs.random_walk(a)).sum(axis=1), a.sum(axis=1) > 0)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("shape", [(5,), (3, 4), (2, 1, 3)])
def test_grids(shape, periodic):
    cells = np.array(list(np.ndindex(shape)))
    gaps = np.abs(cells[:, None] - cells)
    gaps = np.minimum(gaps, shape - gaps) if periodic else gaps
    assert_close(graphs.grid(*shape, periodic=periodic).toarray(), gaps.sum(-1) == 1)
    assert_close(graphs.grid(shape, periodic=periodic, diagonals=True).toarray(), gaps.max(-1) == 1)


def test_coordinates_use_the_great_circle():
    places = np.array([[0, 179.5], [0, -179.5], [0, 175], [89, 0], [89, 180]])
    lat, lon = np.radians(places).T
    haversine = (
        np.sin((lat - lat[:, None]) / 2) ** 2
        + np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon - lon[:, None]) / 2) ** 2
    )
    distances = 2 * 6371.0088 * np.arcsin(np.sqrt(haversine))
    assert_close(graphs.great_circle(places), distances)
    weights = np.exp(-((distances / 300) ** 2)) - np.eye(5)
    assert_close(graphs.from_coordinates(places, scale=300).toarray(), weights)
    assert_close(
        graphs.from_coordinates(places, scale=300, threshold=0.5).toarray(),
        weights * (weights > 0.5),
    )
    assert list(graphs.from_coordinates(places, k=1, symmetric=False).indices) == [1, 0, 0, 4, 3]


@given(
    st.integers(1, 12), st.integers(1, 14), st.sampled_from(["gaussian", "cosine", "correlation"])
)
def test_k_keeps_each_nodes_strongest_edges(nodes, k, similarity):
    x = normal(nodes, 4)
    full = graphs.from_features(x, similarity, scale=3.0).toarray()
    expected = full * ((-full).argsort(axis=1).argsort(axis=1) < k)
    assert_close(
        graphs.from_features(x, similarity, k=k, scale=3.0, symmetric=False).toarray(), expected
    )
    assert_close(graphs.prune(full, k=k).toarray(), expected)
    assert_close(
        graphs.prune(full, k=k, symmetric=True).toarray(), np.maximum(expected, expected.T)
    )


def test_correlation_and_any_function():
    x = normal(6, 20)
    expected = np.maximum(np.corrcoef(x), 0) - np.eye(6)
    assert_close(graphs.from_features(x, "correlation").toarray(), expected)
    assert_close(
        graphs.from_similarity(x, lambda a, b: np.corrcoef(a, b)[0, 1]).toarray(), expected
    )


def test_constant_features_and_coinciding_places_give_no_nan():
    assert graphs.from_features([[0.1] * 3, [0.1] * 3, [1, 2, 3]], "correlation").nnz == 0
    same = graphs.from_coordinates(np.zeros((5, 2)), k=2, symmetric=False)
    assert (list(same.sum(axis=1)), same.diagonal().any()) == ([2] * 5, False)


def test_nearest_neighbours_scale_to_large_graphs():
    places = np.random.default_rng(0).uniform(-60, 60, (100_000, 2))
    shift = graphs.gcn(graphs.from_coordinates(places, k=4))
    assert isinstance(shift, gt.Sparse)
    assert 5 * 100_000 <= shift.values.shape[0] <= 9 * 100_000


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: graphs.gcn(np.ones((4, 5))), "square matrix or an edge list"),
        (lambda: graphs.gcn(-A), "at least 0"),
        (lambda: graphs.gcn(A * np.nan), "NaN"),
        (lambda: graphs.gcn([(0, 1, 1), (1, 0, 1), (1, 1, 0)]), "matrix or three weighted"),
        (lambda: graphs.gcn("ring"), "real numbers"),
        (lambda: graphs.gcn([("a", "b")]), "Pass the names"),
        (lambda: graphs.gcn([("a", "b")], nodes=["a"]), "'b', which is not in"),
        (lambda: graphs.gcn([(0, -1)]), "whole numbers from 0"),
        (lambda: graphs.gcn([(0, 10**12)]), "numbers are IDs"),
        (lambda: graphs.gcn([(0, 1), (0, 1, 2.0)]), "Each edge"),
        (lambda: graphs.gcn([(0, 1, 1.0), (1, 0, 2.0)]), "directed=True"),
        (lambda: graphs.gcn(np.array([[0, 1, 2], [1, 2, 3]])), "three edges or two"),
        (lambda: graphs.from_coordinates([[116.4, 39.9]]), "swapped"),
        (lambda: graphs.from_features(np.zeros((30_000, 1)), "cosine"), "Pass k or threshold"),
        (lambda: graphs.from_similarity([1, 2], lambda a, b: np.nan), "NaN"),
    ],
)
def test_bad_graphs(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
