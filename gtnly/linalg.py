"""Linear algebra on every backend, for real and complex arrays. It carries no gradient."""

from __future__ import annotations

from gtnly import ops
from gtnly.backend import Array, of


def local(x: Array) -> Array:
    """Return an array in host memory as NumPy sees it, and one on a device as it is."""
    x = ops.stop_gradient(x)
    view = of(x).host_view(x)
    return x if view is None else view


def conjugate(x: Array) -> Array:
    """Return the complex conjugate; a real array itself."""
    return of(x).conjugate(x) if ops.dtype(x)[0] == "c" else x


def squared_norm(x: Array) -> float:
    """Return the sum of the squared magnitudes."""
    return of(x).squared_norm(x)


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Return a Hermitian matrix's eigenvalues, rising, and its eigenvectors as columns."""
    values, vectors = of(matrix).eigh(matrix)
    return values, vectors


def triangle(matrix: Array) -> Array:
    """Return the R of a matrix's QR decomposition."""
    return of(matrix).triangle(matrix)
