"""Second moments, and the metrics on a layer's inputs and outputs that are made of them."""

from __future__ import annotations

from functools import cached_property

from gtnly import linalg, ops
from gtnly.backend import Array
from gtnly.compression.outputs import at_least_single

#: A side longer than this gets a diagonal metric.
MAX_FULL = 16_384


def local(x: Array) -> Array:
    """Return an array to compute statistics with: NumPy's view on the host, in single or more."""
    return linalg.local(at_least_single(x))


def spectrum(matrix: Array) -> tuple[Array, Array]:
    """Return a symmetric matrix's eigenvalues, falling, and its eigenvectors."""
    values, vectors = linalg.eigh(ops.cast(matrix, "float64"))
    values, vectors = ops.flip(ops.relu(values), 0), ops.flip(vectors, 1)
    return ops.cast_like(values, matrix), ops.cast_like(vectors, matrix) * 1


def diagonal_of(matrix: Array) -> Array:
    return ops.reshape(matrix, (-1,))[:: matrix.shape[0] + 1]


class Moments:
    """Weighted sums of vectors and of their products, gathered a batch at a time."""

    def __init__(self, full: bool, centred: bool = False) -> None:
        self.full, self.centred = full, centred
        self.rows, self.weight = 0, 0.0
        self.products: Array = 0
        self._sum: Array = 0
        self._origin: Array = None

    def add(self, x: Array, weights: Array = None) -> Array:
        """Add rows. Return them weighted and moved near their mean, to make cross moments of."""
        weights = ops.zeros((x.shape[0], 1), x) + 1 if weights is None else weights
        if self.centred:  # sums about the first batch's mean lose nothing to cancellation
            if self._origin is None:
                self._origin = ops.sum(x * weights, 0) / ops.sum(weights)
            x = x - self._origin
        roots = ops.sqrt(weights)
        x = x * roots
        self.products += ops.matmul(x, x, transpose_a=True) if self.full else ops.sum(x * x, 0)
        x = x * roots
        self._sum += ops.sum(x, 0)
        self.rows, self.weight = self.rows + x.shape[0], self.weight + float(ops.sum(weights))
        return x

    def absorb(self, other: Moments) -> Array:
        """Add another worker's sums. Return what its rows gain in moving to this origin, if any."""
        shift = None
        if self.centred and other.rows:
            self._origin = other._origin if self._origin is None else self._origin
            shift = other._origin - self._origin
            moved = other._sum + shift * other.weight
            self.products += self._outer(other._sum, shift) + self._outer(shift, moved)
            self._sum += shift * other.weight
        self.products += other.products
        self._sum += other._sum
        self.rows, self.weight = self.rows + other.rows, self.weight + other.weight
        return shift

    def _outer(self, a: Array, b: Array) -> Array:
        return a[:, None] * b if self.full else a * b

    @property
    def offset(self) -> Array:
        """The mean of what `add` has returned, if moments are centred."""
        return self._sum / self.weight * self.centred

    @property
    def mean(self) -> Array:
        return self.offset + self._origin if self.centred else self.offset

    def second(self) -> Array:
        """Return the mean product, about the mean if moments are centred."""
        second, offset = self.products / self.weight, self.offset
        if self.centred:
            second -= self._outer(offset, offset)
        return second


class Metric:
    """A positive definite matrix. A vector stands for a diagonal one."""

    def __init__(self, values: Array, scale: float = 1.0) -> None:
        #: The matrix, and what it has been divided by.
        self.values, self.scale = values, scale
        self.full = len(values.shape) == 2

    @classmethod
    def identity(cls, size: int, like: Array) -> Metric:
        return cls(ops.zeros((size,), like) + 1)

    @classmethod
    def damped(cls, values: Array, own: float, mean: float) -> Metric:
        """Add these shares of each diagonal entry, and of the mean one, and scale to mean 1."""
        metric = cls(values)
        scale = float(ops.mean(metric.diagonal))
        if not scale > 1e-35:
            return cls.identity(values.shape[0], values)
        extra = own * ops.relu(metric.diagonal) / scale + mean
        if not metric.full:
            return cls(ops.relu(values) / scale + extra, scale)
        places = ops.arange(values.shape[0], values)
        return cls(
            values / scale + ops.where(ops.equal(places[:, None], places), extra, 0.0), scale
        )

    @property
    def diagonal(self) -> Array:
        return diagonal_of(self.values) if self.full else self.values

    @cached_property
    def eigen(self) -> tuple[Array, Array]:
        """The eigenvalues, and the eigenvectors unless those are the axes."""
        if not self.full:
            return self.values, None
        values, vectors = spectrum(self.values)
        return values + 1e-7 * ops.mean(values), vectors

    def times(self, x: Array, power: float = 1) -> Array:
        """Return ``x @ matrix ** power``."""
        if not self.full:
            return x * self.values**power
        if power == 1:
            return ops.matmul(x, self.values)
        values, vectors = self.eigen
        return ops.matmul(ops.matmul(x, vectors) * values**power, vectors, transpose_b=True)

    def rescaled(self) -> tuple[Metric, Array]:
        """Return the metric with a diagonal of ones, and the scale of each axis that gives that."""
        scales = ops.sqrt(self.diagonal)
        return Metric(self.values / scales / (scales[:, None] if self.full else scales)), scales
