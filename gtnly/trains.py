"""Arithmetic on Tensor-Trains, which never rebuilds their tensors.

A train is a `TTTensor`, a `TTMatrix`, a `gt.TT` or a list of cores, on any backend. Results are
TensorLy's containers on that backend. `add`, `multiply`, `inner` and `matmul` are differentiable.

>>> x = gt.decompose.tt(np.arange(2.0**20), tol=1e-12, quantized=True)
>>> twice = gt.trains.add(x, x)
>>> max(twice.rank), max(gt.trains.round(twice, tol=1e-10).rank)
(4, 2)
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gtnly import linalg, ops
from gtnly.algebra import promoted
from gtnly.backend import Array
from gtnly.decompose import containers, small
from gtnly.decompose.goal import Goal
from gtnly.decompose.intake import Input
from gtnly.decompose.methods import tt
from gtnly.decompose.methods.base import Factors, Fit
from gtnly.decompose.run import Run
from gtnly.decompose.solve import scaled
from gtnly.operators import TT
from gtnly.ranks import Rank

__all__ = ["add", "inner", "matmul", "multiply", "norm", "round", "scale"]


def add(a: Any, b: Any) -> Any:
    """Return the sum, whose ranks are the sums of the two trains'."""
    pairs, cores = _alike(a, b), []
    for n, (x, y) in enumerate(pairs):
        if n < len(pairs) - 1:
            x, y = ops.pad(x, -1, after=y.shape[-1]), ops.pad(y, -1, before=x.shape[-1])
        cores.append(ops.concatenate([x, y]) if n else ops.add(x, y))
    return _packed(cores)


def scale(train: Any, factor: complex) -> Any:
    """Return the train times a number. ``add(a, scale(b, -1))`` is the difference."""
    *cores, last = _cores(train)
    factor = factor.item() if isinstance(factor, np.generic) else factor
    if isinstance(factor, complex):
        *cores, last, _ = promoted([*cores, last, ops.tensor(1j, "complex64", like=last)])
    return _packed([*cores, last * factor])


def multiply(a: Any, b: Any) -> Any:
    """Return the Hadamard product, entry by entry. Its ranks are the products of the two's."""
    cores = []
    for x, y in _alike(a, b):
        (p, *modes, q), (r, *_, s) = x.shape, y.shape
        product = ops.reshape(x, (p, 1, -1, q, 1)) * ops.reshape(y, (1, r, -1, 1, s))
        cores.append(ops.reshape(product, (p * r, *modes, q * s)))
    return _packed(cores)


def inner(a: Any, b: Any) -> Array:
    """Return the sum of ``conj(a) * b`` over all entries, as a scalar array."""
    total = None
    for x, y in _alike(a, b):
        y = y if total is None else ops.matmul(total, ops.reshape(y, (y.shape[0], -1)))
        x = ops.reshape(linalg.conjugate(x), (-1, x.shape[-1]))
        total = ops.matmul(x, ops.reshape(y, (x.shape[0], -1)), transpose_a=True)
    return ops.reshape(total, ())


def matmul(matrix: Any, train: Any) -> Any:
    """Multiply a train, or another TT matrix, by a TT matrix. The ranks multiply.

    The train's modes are the matrix's input modes, with any padding of a `gt.TT`.
    """
    left, right = _cores(matrix), _cores(train)
    if len(left[0].shape) != 4:
        raise ValueError(
            "The first argument must be a TT matrix, with cores (rank, out, in, rank)."
        )
    expected, modes = [x.shape[2] for x in left], [y.shape[1] for y in right]
    if expected != modes:
        raise ValueError(f"The matrix takes the modes {expected}, but the train has {modes}.")
    cores = []
    for x, y in _paired(left, right):
        (p, out, _, q), (r, _, *others, s) = x.shape, y.shape
        product = ops.matmul(small.unfold(x, 2), small.unfold(y, 1), transpose_a=True)
        product = ops.reshape(product, (p, out, q, r, math.prod(others), s))
        product = ops.transpose(product, (0, 3, 1, 4, 2, 5))
        cores.append(ops.reshape(product, (p * r, out, *others, q * s)))
    return _packed(cores)


def norm(train: Any) -> float:
    """Return the Frobenius norm. It stays accurate for the difference of two close trains."""
    _, exponent, size = _orthogonal(_cores(train))
    return math.ldexp(size, exponent)


def round(
    train: Any, rank: Rank | None = None, *, keep: float | None = None, tol: float | None = None
) -> Any:
    """Lower the ranks to a `rank`, `keep` or `tol`, which are as in `gt.decompose.tt`.

    `keep` is a share of the full tensor's entries. No rank grows.
    """
    goal, given = Goal.checked(rank, keep, tol), _cores(train)
    data = Input(given[0])
    data.allow_for(goal.tol)
    cores, exponent, size = _orthogonal(given)
    method = tt.TrainSVD([core.shape[1] for core in cores])
    with Run("round"):
        if goal.rank is not None:
            cores = tt.rounded(cores, tt.by_rank(method.capped(goal.rank)[1:]))[0]
        elif goal.keep is not None:
            whole = Fit(cores, 0.0)
            cores = method.rounded_to(
                lambda rank: whole, method.budget(goal.keep), size**2 or 1
            ).factors
        else:
            allowed = goal.margin(float(np.finfo(data.home.dtype).eps)) * size
            cores = tt.rounded(cores, tt.by_energy(allowed**2, len(cores) - 1))[0]
    cores = scaled(cores, len(cores) - 1, exponent, data.home.dtype)
    shapes = [(len(x), *old.shape[1:-1], -1) for x, old in zip(cores, given, strict=True)]
    return _packed([data.home.array(x.reshape(s)) for x, s in zip(cores, shapes, strict=True)])


def _orthogonal(cores: Sequence[Array]) -> tuple[Factors, int, float]:
    """Return host cores from the right, the power of 2 taken out of them, and their norm."""
    host = [small.wide(x).reshape(x.shape[0], -1, x.shape[-1]) for x in cores]
    if not all(np.isfinite(x).all() for x in host):
        raise ValueError("The train holds NaN or infinity.")
    exponent = 0
    for n in range(len(host) - 1, -1, -1):  # long trains leave the range of floats
        shift = math.frexp(abs(host[n]).max())[1]
        host[n], exponent = host[n] / 2.0 ** (shift - 1), exponent + shift - 1
        if n:
            host[n - 1 : n + 1] = tt.from_the_right(host[n - 1 : n + 1])
    return host, exponent, float(np.linalg.norm(host[0]))


def _cores(train: Any) -> list[Array]:
    if not isinstance(train, TT | list | tuple) and containers.unpack(train)[0][:2] != "tt":
        raise TypeError(f"Expected a Tensor-Train; got {type(train).__name__}.")
    cores = list(train.cores if isinstance(train, TT) else train)
    shapes = [tuple(ops.shape(x)) for x in cores]
    if {len(shape) for shape in shapes} not in ({3}, {4}) or (
        [*(shape[0] for shape in shapes), 1] != [1, *(shape[-1] for shape in shapes)]
    ):
        raise ValueError(
            "A train has cores (rank, mode, next rank) or (rank, out, in, next rank), with rank 1 "
            f"at each end; got the shapes {shapes}."
        )
    return promoted(
        [
            x if ops.dtype(x)[0] in "fc" or ops.is_floating(x) else ops.cast(x, "float64")
            for x in cores
        ]
    )


def _paired(a: list[Array], b: list[Array]) -> list[tuple[Array, Array]]:
    cores = promoted(a + b)
    return list(zip(cores[: len(a)], cores[len(a) :], strict=True))


def _alike(a: Any, b: Any) -> list[tuple[Array, Array]]:
    trains = _cores(a), _cores(b)
    first, second = ([tuple(x.shape[1:-1]) for x in cores] for cores in trains)
    if first != second:
        raise ValueError(f"The trains must have the same modes; got {first} and {second}.")
    return _paired(*trains)


def _packed(cores: Sequence[Array]) -> Any:
    return containers.pack("tt" if len(cores[0].shape) == 3 else "tt_matrix", cores)
