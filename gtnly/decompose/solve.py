"""Take a user's tensor through a method to a goal."""

from __future__ import annotations

import math

import numpy as np

from gtnly import backend, ranks
from gtnly.backend import Array
from gtnly.decompose.dense import DenseTensor
from gtnly.decompose.gaps import Completion
from gtnly.decompose.goal import Goal
from gtnly.decompose.intake import Input
from gtnly.decompose.methods.base import Factors, Fit, Method, Source
from gtnly.ranks import Ranks

#: A sparse tensor's error comes from inner products, which cannot show a lower one.
_LOWEST_SPARSE_TOL = 1e-6


def solve(method: Method, data: Input, goal: Goal, entries: int | None = None) -> Factors:
    """Return the arrays that users get, still on the host. `keep` is a share of `entries`."""
    with backend.beside(data.array):
        return _solved(method, data, goal, entries)


def _solved(method: Method, data: Input, goal: Goal, entries: int | None) -> Factors:
    rank = None if goal.rank is None else method.capped(goal.rank)
    size = 0 if goal.keep is None else method.budget(goal.keep, entries)
    data.allow_for(goal.tol)
    tight = goal.tol is not None and goal.tol < _LOWEST_SPARSE_TOL
    data.make_dense(only_if_small=method.sparse and data.mask is None and not tight)

    # A column-major array is a row-major one with its modes reversed, which needs no copy.
    mirrored = data.column_major and data.shape == method.shape and data.array.size > 2**16
    tensor, mask, scale = data.prepared(mirrored)
    if scale == 0:
        factors = [
            shape and _identity(shape) for shape in method.shapes(rank or method.capped((1,)))
        ]
        arrays, carrier = method.standard(factors)
        return [x * 0 if n == carrier else x for n, x in enumerate(arrays)]
    tol = goal.tol and goal.margin(tensor.eps)
    if mirrored:
        rank = rank and method.mirrored_ranks(rank)
        factors = method.mirrored(_fitted(method.mirror(), tensor, mask, rank, size, tol).factors)
    else:
        factors = _fitted(method, tensor, mask, rank, size, tol).factors
    return scaled(*method.standard(factors), math.frexp(scale)[1] - 1, data.home.dtype)


def _fitted(
    method: Method, tensor: Source, mask: Array, rank: Ranks | None, size: int, tol: float | None
) -> Fit:
    if isinstance(tensor, DenseTensor) and tensor.shape != method.shape:
        tensor = tensor.reshaped(method.shape)
    if isinstance(tensor, DenseTensor) and mask is not None:
        completion = Completion(method, tensor, mask)
        if tol is not None:
            return method.search(lambda rank: completion.at_rank(rank, tol), tol)
        return completion.at_rank(rank or ranks.largest_within(size, method.capped, method.size))
    if tol is not None:
        return method.at_tolerance(tensor, tol)
    return method.at_size(tensor, size) if rank is None else method.at_rank(tensor, rank)


def _identity(shape: Ranks) -> np.ndarray:
    return np.eye(math.prod(shape[:-1]), shape[-1]).reshape(shape)


def scaled(arrays: Factors, carrier: int, exponent: int, dtype: np.dtype) -> Factors:
    """Multiply one array by ``2 ** exponent``; or share that out, if the dtype cannot hold it."""
    if exponent == 0:
        return arrays
    limits, reached = np.finfo(dtype), exponent + math.frexp(abs(arrays[carrier]).max())[1]
    if (
        max(limits.minexp - limits.machep, -1000) < min(reached, exponent)
        and max(reached, exponent) < limits.maxexp - 1
    ):
        return [x * 2.0**exponent if n == carrier else x for n, x in enumerate(arrays)]
    share = 2.0 ** (exponent / sum(x is not None for x in arrays))
    return [x if x is None else x * share for x in arrays]
