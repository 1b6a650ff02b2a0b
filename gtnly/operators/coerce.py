"""Turn a matrix into the operator that applies it fastest."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from gtnly.module import Module
from gtnly.operators.base import Operator, real_values
from gtnly.operators.dense import Dense
from gtnly.operators.sparse import Sparse

#: A dense product beats a sparse one up to about this many cells for each non-zero entry,
#: and on any matrix with fewer than `_SMALL` cells.
_CELLS_PER_ENTRY, _SMALL = 16, 128 * 128


def as_operator(matrix: Any, trainable: bool = False) -> Operator:
    """Return an operator as it is, or make one of a dense or SciPy sparse (out, in) matrix.

    A constant matrix becomes `Sparse` if it is large and mostly zero, and else `Dense`. A
    trainable one stays as dense or sparse as it is given, since that decides what is learned.
    """
    if isinstance(matrix, Operator):
        return matrix
    if isinstance(matrix, Module | int | float | str | None):
        raise TypeError(
            f"Expected an operator, such as gt.Dense(in_size, out_size), or a matrix; "
            f"got {type(matrix).__name__}."
        )
    if hasattr(matrix, "edges"):
        raise TypeError("Make a shift of the graph first, with gt.graphs.gcn or its like.")
    is_sparse = scipy.sparse.issparse(matrix)
    if not is_sparse:
        matrix = real_values(matrix, "The matrix")
    if trainable or matrix.ndim != 2:
        return Sparse(matrix, trainable) if is_sparse else Dense.from_matrix(matrix)
    entries = matrix.nnz if is_sparse else np.count_nonzero(matrix)
    if matrix.shape[0] * matrix.shape[1] > max(_SMALL, _CELLS_PER_ENTRY * entries):
        return Sparse(matrix)
    return Dense.from_matrix(matrix.toarray() if is_sparse else matrix, trainable=False)
