"""The decompositions of tensors, as users call them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from gtnly import checks
from gtnly.decompose import containers
from gtnly.decompose.goal import Goal, checked_sweeps
from gtnly.decompose.intake import Input
from gtnly.decompose.methods.base import Method
from gtnly.decompose.methods.cp import CP
from gtnly.decompose.methods.nonnegative import NonnegativeCP, NonnegativeTucker
from gtnly.decompose.methods.ring import Ring
from gtnly.decompose.methods.tt import TrainSVD
from gtnly.decompose.methods.tucker import Tucker
from gtnly.decompose.run import Run
from gtnly.decompose.solve import solve
from gtnly.operators.base import MAX_DENSE_ENTRIES
from gtnly.ranks import Rank


def tt(
    tensor: Any,
    rank: Rank | None = None,
    *,
    keep: float | None = None,
    tol: float | None = None,
    mask: Any = None,
    quantized: bool = False,
    sweeps: int | None = None,
    device: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Any:
    """Decompose a tensor into a Tensor-Train, by TT-SVD.

    Parameters
    ----------
    tensor : array
        On any backend, of any numeric dtype, and perhaps memory-mapped. It is left as it is.
    rank : int or sequence of int
        One rank, or one for each bond. It is capped at what the shape allows.
    keep : float
        In place of `rank`: the factors hold at most this share of the tensor's entries.
    tol : float
        In place of `rank`: the error's norm is at most this share of the tensor's.
    mask : array of bool, optional
        True where a cell is observed. The others may hold anything, and the factors fill them in.
    quantized : bool
        Split each mode into its prime factors first. Reshape the train's tensor to undo that.
    sweeps : int, optional
        The most sweeps of refinement, which a train needs only under a mask. By default they go
        on while they pay.
    device : str, optional
        Where to compute, such as ``"cuda"``. By default, where the tensor is.
    seed : int
        Decides the random sketches and starts.
    progress : bool, optional
        Whether a long run shows its progress. By default it does on a terminal.

    Returns
    -------
    TTTensor
        On the tensor's backend and device.

    Examples
    --------
    >>> wave = np.sin(np.linspace(0, 100, 2**10))
    >>> max(gt.decompose.tt(wave, tol=1e-10, quantized=True).rank)
    2
    """
    goal, data = Goal.checked(rank, keep, tol), Input(tensor, mask, device)
    shape = [p for size in data.shape for p in _primes(size)] or [1] if quantized else data.shape
    return _decomposed("tt", TrainSVD(shape, checked_sweeps(sweeps)), data, goal, seed, progress)


def tt_matrix(
    tensor: Any,
    rank: Rank | None = None,
    *,
    keep: float | None = None,
    tol: float | None = None,
    mask: Any = None,
    sweeps: int | None = None,
    device: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Any:
    """Decompose a tensor (*output modes, *input modes) into a `TTMatrix`. Arguments are as in `tt`.

    To get an operator from a plain matrix, use `matrix`.

    >>> gt.decompose.tt_matrix(np.eye(12).reshape(3, 4, 3, 4), tol=1e-10).rank
    (1, 1, 1)
    """
    goal, data = Goal.checked(rank, keep, tol), Input(tensor, mask, device)
    order, odd = divmod(len(data.shape), 2)
    if odd:
        raise ValueError(f"A TT matrix needs as many output modes as inputs; got {data.shape}.")
    pairs = list(zip(data.shape[:order], data.shape[order:], strict=True))
    data.interleave()
    with Run("tt_matrix", seed, progress):
        cores = solve(
            TrainSVD([math.prod(pair) for pair in pairs], checked_sweeps(sweeps)), data, goal
        )
    cores = [x.reshape(len(x), *pair, -1) for x, pair in zip(cores, pairs, strict=True)]
    return containers.at_home("tt_matrix", cores, data.home)


def tucker(
    tensor: Any,
    rank: Rank | None = None,
    *,
    keep: float | None = None,
    tol: float | None = None,
    mask: Any = None,
    modes: int | Sequence[int] | None = None,
    nonnegative: bool = False,
    sweeps: int | None = None,
    device: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Any:
    """Decompose a dense or sparse tensor into a core and an orthonormal factor for each mode.

    The other arguments are as in `tt`.

    Parameters
    ----------
    modes : int or sequence of int, optional
        Compress these modes alone, and give ranks for them alone. The others get an identity,
        which `keep` does not count.
    nonnegative : bool
        Allow no negative entry in the core or the factors, which are then not orthogonal.
    sweeps : int, optional
        The most sweeps of HOOI. With 0, the result is the sequentially truncated HOSVD.

    Returns
    -------
    TuckerTensor

    Examples
    --------
    >>> core, factors = gt.decompose.tucker(np.ones((8, 9, 3)), rank=2, modes=(0, 1))
    >>> core.shape
    (2, 2, 3)
    """
    goal, data = Goal.checked(rank, keep, tol), Input(tensor, mask, device)
    data.require_order(2, "Tucker")
    kind = NonnegativeTucker if _nonnegative(nonnegative, data) else Tucker
    method = kind(data.shape, checked_sweeps(sweeps), _modes(modes, len(data.shape)))
    whole = [size for mode, size in enumerate(data.shape) if mode not in method.modes]
    if data.home.backend.name != "numpy" and max(whole, default=0) ** 2 > MAX_DENSE_ENTRIES:
        raise ValueError(
            f"A mode of {max(whole):,} that is left whole needs an identity past the limit of "
            f"{MAX_DENSE_ENTRIES:,} entries. Pass a NumPy array, for which it takes no memory."
        )
    return _decomposed("tucker", method, data, goal, seed, progress)


def cp(
    tensor: Any,
    rank: int | None = None,
    *,
    keep: float | None = None,
    tol: float | None = None,
    mask: Any = None,
    nonnegative: bool = False,
    sweeps: int | None = None,
    device: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Any:
    """Decompose a dense or sparse tensor into a sum of outer products. Arguments are as in `tt`.

    With `nonnegative`, no factor has a negative entry.

    Returns
    -------
    CPTensor
        Its weights fall, and its factors' columns have norm 1.

    Examples
    --------
    >>> gt.decompose.cp(np.indices((5, 6, 7)).prod(axis=0) + 1, tol=1e-6).rank
    2
    """
    goal, data = Goal.checked(rank, keep, tol), Input(tensor, mask, device)
    data.require_order(2, "CP")
    method = (NonnegativeCP if _nonnegative(nonnegative, data) else CP)(
        data.shape, checked_sweeps(sweeps)
    )
    return _decomposed("cp", method, data, goal, seed, progress)


def ring(
    tensor: Any,
    rank: Rank | None = None,
    *,
    keep: float | None = None,
    tol: float | None = None,
    mask: Any = None,
    sweeps: int | None = None,
    device: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Any:
    """Decompose a tensor into a Tensor Ring. Arguments are as in `tt`.

    SVDs give the start for alternating least squares. With ``sweeps=0`` they give the result,
    whose first two ranks then multiply to no more than the first mode's size.

    Returns
    -------
    TRTensor

    Examples
    --------
    >>> gt.decompose.ring(np.ones((4, 5, 6)), rank=2).rank
    (2, 2, 2, 2)
    """
    goal, data = Goal.checked(rank, keep, tol), Input(tensor, mask, device)
    data.require_order(2, "A ring")
    return _decomposed("ring", Ring(data.shape, checked_sweeps(sweeps)), data, goal, seed, progress)


def _decomposed(
    kind: str, method: Method, data: Input, goal: Goal, seed: int, progress: bool | None
) -> Any:
    with Run(kind, seed, progress):
        factors = solve(method, data, goal)
    return containers.at_home(kind, factors, data.home)


def _nonnegative(asked: bool, data: Input) -> bool:
    if asked and data.home.dtype.kind == "c":
        raise TypeError("Non-negative factors cannot make a complex tensor.")
    return asked


def _modes(modes: Any, order: int) -> list[int] | None:
    if modes is None:
        return None
    listed = modes if hasattr(modes, "__len__") else [modes]
    axes = [checks.axis(checks.count(mode, "modes", -(2**31)), order) for mode in listed]
    if not axes or len(set(axes)) < len(axes):
        raise ValueError(f"modes must name one or more different modes; got {modes}.")
    return axes


def _primes(size: int) -> list[int]:
    primes, candidate = [], 2
    while candidate**2 <= size:
        if size % candidate:
            candidate += 1
        else:
            primes.append(candidate)
            size //= candidate
    return [*primes, size] if size > 1 else primes
