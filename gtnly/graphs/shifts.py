"""Normalise an adjacency matrix into a graph shift.

A shift computes ``y[u] = sum(S[u, v] * x[v])``: each node hears the nodes that it points to, and
a degree is a row sum. Each function takes a graph in any form that `adjacency` reads, and passes
`nodes` and `directed` on to it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from gtnly import checks
from gtnly.graphs.formats import adjacency
from gtnly.operators import Operator, as_operator


def gcn(graph: Any, *, self_loops: bool = True, **reading: Any) -> Operator:
    """Return Kipf and Welling's shift, ``D^-1/2 (A + I) D^-1/2`` (the paper's section 5.2).

    >>> np.asarray(gt.graphs.gcn([(0, 1)], nodes=3))
    array([[0.5, 0.5, 0. ],
           [0.5, 0.5, 0. ],
           [0. , 0. , 1. ]], dtype=float32)
    """
    return as_operator(_scaled(_weights(graph, self_loops, reading), 0.5, 0.5))


def random_walk(graph: Any, *, self_loops: bool = False, **reading: Any) -> Operator:
    """Return ``D^-1 A``, which averages over neighbours. A node without any gets zero.

    >>> np.asarray(gt.graphs.random_walk([(0, 1), (0, 2)]))[0]
    array([0. , 0.5, 0.5], dtype=float32)
    """
    return as_operator(_scaled(_weights(graph, self_loops, reading), 1, 0))


def laplacian(graph: Any, normalization: str | None = None, **reading: Any) -> Operator:
    """Return ``D - A``, or its ``"symmetric"`` or ``"random_walk"`` normalisation.

    The row of a node without edges is zero in all three.

    >>> np.asarray(gt.graphs.laplacian([(0, 1)]))
    array([[ 1., -1.],
           [-1.,  1.]], dtype=float32)
    """
    options = {"none": (0.0, 0.0), "symmetric": (0.5, 0.5), "random_walk": (1.0, 0.0)}
    left, right = checks.choice(
        "none" if normalization is None else normalization, "normalization", options
    )
    weights = _weights(graph, False, reading)
    degrees = weights.sum(axis=1)
    diagonal = np.sign(degrees) if left else degrees
    return as_operator(diags_array(diagonal) - _scaled(weights, left, right))


def _weights(graph: Any, self_loops: bool, reading: dict[str, Any]) -> csr_array:
    weights = adjacency(graph, **reading)
    if weights.nnz and weights.data.min() < 0:
        raise ValueError(
            "Normalising needs edge weights of at least 0; the smallest is "
            f"{weights.data.min():g}. "
            "gt.graphs.prune drops negative edges, and a layer takes a signed matrix as it is."
        )
    return csr_array(weights + eye_array(weights.shape[0])) if self_loops else weights


def _scaled(weights: csr_array, left: float, right: float) -> csr_array:
    """Return ``D^-left A D^-right``. A node that points nowhere counts as having degree 1."""
    degrees = weights.sum(axis=1)
    degrees[degrees == 0] = 1
    rows, columns = weights.tocoo().coords
    values = weights.data / degrees[rows] ** left / degrees[columns] ** right
    return csr_array((values, weights.indices, weights.indptr), weights.shape)
