"""A matrix that stores only its non-zero entries."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import scipy.sparse

from gtnly import ops
from gtnly.backend import Array, Pattern
from gtnly.contract import Kernel
from gtnly.module import Parameter
from gtnly.operators.base import Operator, real_values

#: Indices are int32.
MAX_INDEX = 2**31 - 1


class Sparse(Operator):
    """A sparse matrix, applied by the backend's sparse kernel in memory linear in its entries.

    Parameters
    ----------
    matrix : SciPy sparse matrix, dense matrix or operator of shape (out, in)
    trainable : bool
        Whether the entries' values are learned. Their places are fixed.

    Examples
    --------
    >>> import scipy.sparse
    >>> gt.Sparse(scipy.sparse.eye_array(100_000))
    Sparse 100000 → 100000, 100,000 entries, 0 parameters
    """

    derived = ("pattern",)
    values: Array

    def __init__(self, matrix: Any, trainable: bool = False) -> None:
        if isinstance(matrix, Sparse):
            matrix = matrix.to_scipy()
        elif not scipy.sparse.issparse(matrix):
            matrix = real_values(matrix, "The matrix").astype("float64")
        if matrix.ndim != 2 or not 0 < min(matrix.shape) <= max(matrix.shape) <= MAX_INDEX:
            raise ValueError(
                f"Expected a matrix with 1 to {MAX_INDEX:,} rows and columns; got shape "
                f"{matrix.shape}."
            )
        csr = scipy.sparse.csr_array(matrix, copy=True)
        csr.sum_duplicates()
        if csr.nnz > MAX_INDEX:
            raise ValueError(f"A sparse matrix may have {MAX_INDEX:,} entries; got {csr.nnz:,}.")
        values = real_values(csr.data, "The matrix")
        numbered = scipy.sparse.csr_array((np.arange(csr.nnz), csr.indices, csr.indptr), csr.shape)
        by_column = numbered.tocsc()
        arrays = csr.tocoo().row, csr.indices, csr.indptr, by_column.data, by_column.indptr

        self.shape = int(csr.shape[0]), int(csr.shape[1])
        self.values = Parameter(values) if trainable else ops.tensor(values, "float32")
        self.pattern = Pattern(*(ops.tensor(array, "int32") for array in arrays))
        self.kernel = Kernel("columns", 0.25 * (csr.nnz + sum(self.shape)))

    def multiply(self, x: Array, transposed: bool = False) -> Array:
        return ops.sparse_matmul(
            self.values, self.pattern, ops.cast_like(x, self.values), transposed
        )

    def matrix(self) -> Array:
        rows, columns = (ops.cast(indices, "int64") for indices in self.pattern[:2])
        flat = ops.scatter_add(
            self.values, rows * self.shape[1] + columns, self.shape[0] * self.shape[1]
        )
        return ops.reshape(flat, self.shape)

    def to_scipy(self) -> scipy.sparse.csr_array:
        """Return a copy of the matrix in SciPy's CSR format."""
        values, columns, starts = map(ops.to_numpy, (self.values, *self.pattern[1:3]))
        wide = values.astype(np.promote_types(values.dtype, "float32"))
        return scipy.sparse.csr_array((wide, columns, starts), self.shape)

    def describe(self) -> str:
        return f"{super().describe()}, {self.values.shape[0]:,} entries"

    def config(self) -> dict[str, Any]:
        rows, columns = self.pattern[:2]
        trainable = bool(self._parameter_names)
        return {"rows": rows, "columns": columns, "shape": self.shape, "trainable": trainable}

    @classmethod
    def from_config(cls, **config: Any) -> Self:
        rows, columns = ops.to_numpy(config["rows"]), ops.to_numpy(config["columns"])
        entries = np.ones(len(rows)), (rows, columns)
        return cls(scipy.sparse.coo_array(entries, config["shape"]), config["trainable"])
