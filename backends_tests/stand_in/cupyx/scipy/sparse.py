"""The stand-in's CSR matrix, which holds to what cuSPARSE asks of its arrays."""

import cupy
import numpy as np
import scipy.sparse


class csr_matrix:
    """Only the constructor of an empty matrix, since CuPy's others wait for the GPU."""

    def __init__(self, shape, dtype):
        assert np.dtype(dtype).char in "fd"
        self.shape, self.has_canonical_format = shape, None

    def __matmul__(self, other):
        cupy.traffic["waits"] += self.has_canonical_format is None
        return cupy.on_device(self._product)(self.data, self.indices, self.indptr, other)

    def _product(self, data, indices, starts, other):
        assert indices.dtype == starts.dtype == "int32"
        assert all(x.flags.c_contiguous for x in (data, indices, starts))
        matrix = scipy.sparse.csr_array((data, indices, starts), self.shape)
        assert matrix.has_canonical_format
        return np.asfortranarray(matrix @ other)
