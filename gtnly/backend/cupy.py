"""CuPy: NumPy's backend on the GPU's modules."""

from __future__ import annotations

import cupy
import cupyx.scipy.sparse
import cupyx.scipy.special

from gtnly.backend.base import Array
from gtnly.backend.numpy import NumpyBackend


class CupyBackend(NumpyBackend):
    name = "cupy"
    xp = cupy
    sparse = cupyx.scipy.sparse
    special = cupyx.scipy.special

    def to_numpy(self, x: Array) -> Array:
        return cupy.asnumpy(x)


BACKEND = CupyBackend()
