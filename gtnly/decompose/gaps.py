"""Fit any format to the observed cells alone.

The gaps are filled from the factors, the factors are swept on the filled tensor, and so on:
expectation-maximisation, with momentum. The ranks grow in stages, since a low rank finds the
coarse structure that keeps a higher one out of poor minima.
"""

from __future__ import annotations

import math

from gtnly import linalg, ops
from gtnly.backend import Array
from gtnly.decompose.dense import TILE, DenseTensor, allocate
from gtnly.decompose.methods.base import Factors, Fit, Method
from gtnly.decompose.pace import Pace
from gtnly.ranks import Ranks

#: The most sweeps at the full rank, unless the user gives a number.
_SWEEPS = 1000


def with_zeros(tensor: DenseTensor, mask: Array) -> Array:
    """Return a copy of the values, in which those outside a flat mask are zero."""
    if not tensor.on_host:
        values = tensor.read(tensor.array)
        return ops.where(ops.reshape(mask, tensor.shape), values, ops.zeros((), values))
    copy = allocate(tensor.shape, tensor.dtype, tensor.mapped)
    source, target = tensor.array.reshape(-1), copy.reshape(-1)
    for start in range(0, tensor.size, TILE):
        place = slice(start, start + TILE)
        target[place] = ops.where(mask[place], tensor.read(source[place]), 0)
    return copy


class Completion:
    """Works on a tensor from `with_zeros`, whose gaps it overwrites. Errors are on the mask."""

    def __init__(self, method: Method, tensor: DenseTensor, mask: Array) -> None:
        self.method, self.tensor, self.mask = method, tensor, mask
        self.energy = tensor.energy
        self.reached = 0

    def error(self, factors: Factors) -> float:
        parts = self.tensor.beside(self.method.parts(factors, self.tensor.put))
        return math.sqrt(sum(self._residual(*part) for part in parts) / self.energy)

    def _residual(self, place: slice, known: Array, guess: Array) -> float:
        return linalg.squared_norm((known - guess) * ops.cast_like(self.mask[place], known))

    def at_rank(self, rank: Ranks, target: float = 0.0) -> Fit:
        method = self.method
        while 2 * self.reached < max(rank) > 1:
            self.reached = max(1, 2 * self.reached)
            lower = method.capped(tuple(min(r, self.reached) for r in rank))
            self._iterate(lower, Pace(30, target, gain=3e-3, patience=3))
        self.reached = max(rank)
        limit = _SWEEPS if method.sweeps is None else method.sweeps
        return self._iterate(rank, Pace(limit, max(target, 4 * self.tensor.eps), 2e-4, patience=10))

    def _iterate(self, rank: Ranks, pace: Pace) -> Fit:
        previous = current = best = self.method.at_rank(self.tensor, rank).factors
        while True:
            momentum = pace.momentum  # a sweep behind, since the error comes with the filling
            error = self._fill(previous, current, momentum)
            if pace.improved(error):
                best = current
            else:
                current, momentum = best, 0.0
                error = self._fill(best, best, momentum)
            if pace.done:
                return Fit(best, pace.best)
            start = Fit(self.method.ahead(previous, current, momentum), error)
            previous, current = current, self.method.sweep(self.tensor, start).factors

    def _fill(self, previous: Factors, current: Factors, momentum: float) -> float:
        """Fill the gaps from where the factors are heading, and return the current ones' error."""
        tensor, residual, energy = self.tensor, 0.0, 0.0
        earlier = self.method.parts(previous, tensor.put)
        for place, known, guess in tensor.beside(self.method.parts(current, tensor.put)):
            residual += self._residual(place, known, guess)
            if momentum:
                guess = guess + momentum * (guess - ops.reshape(next(earlier), (-1,)))
            filled = ops.where(self.mask[place], known, guess)
            energy += linalg.squared_norm(filled)
            if tensor.on_host:
                known[...] = filled
            else:  # a device's tensor is one part
                tensor.array = ops.reshape(filled, tensor.shape)
        tensor.energy = energy
        return math.sqrt(residual / self.energy)
