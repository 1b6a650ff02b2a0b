"""Multilinear maps that join a few vectors of different kinds into one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gtnly import checks, ops
from gtnly.backend import Array
from gtnly.module import Assembled
from gtnly.nn.activations import ActivationLike
from gtnly.nn.gtn import Linear
from gtnly.nn.multilinear import Multilinear
from gtnly.operators import Dense


class TuckerFusion(Assembled):
    """MUTAN (Ben-Younes et al., 2017): fuses two modalities through a Tucker core.

    The result is ``out(core(f(first(a)), f(second(b))))``, for the activation `f`.

    Parameters
    ----------
    in_sizes : pair of int
    out_size : int
    rank : int, or three
        The core's sizes for the two inputs and the output.
    slice_rank : int, optional
        The rank of each of the core's slices, one for each of its outputs. By default it is full.
    activation : str or callable, optional

    Examples
    --------
    >>> fuse = gt.nn.TuckerFusion((300, 2048), 10, rank=32, slice_rank=4)
    >>> fuse(gt.ops.tensor(np.ones((5, 300))), gt.ops.tensor(np.ones((5, 2048)))).shape
    (5, 10)
    """

    def __init__(
        self,
        in_sizes: Sequence[int],
        out_size: int,
        rank: int | Sequence[int],
        slice_rank: int | None = None,
        *,
        activation: ActivationLike = "tanh",
    ) -> None:
        sizes, ranks = checks.counts(in_sizes, "in_sizes"), checks.counts(rank, "rank")
        if len(sizes) != 2 or len(ranks) not in (1, 3):
            raise ValueError(f"Give two in_sizes, and one rank or three; got {sizes} and {ranks}.")
        *inner, last = ranks * (3 // len(ranks))
        self.first, self.second = (
            Linear(Dense(n, r), activation=activation) for n, r in zip(sizes, inner, strict=True)
        )
        if slice_rank is None:
            self.core = Multilinear(inner, last, "full", affine=False)
        else:  # a CP whose terms are summed in groups, one group for each slice
            terms = checks.count(slice_rank, "slice_rank")
            self.core = Multilinear(inner, last, "cp", last * terms, affine=False)
            groups = np.kron(np.eye(last), np.full(terms, terms**-0.5))
            self.core.out = Linear(Dense.from_matrix(groups, trainable=False), bias=False)
        self.out = Linear(Dense(last, out_size))

    def forward(self, a: Array, b: Array) -> Array:
        """Fuse arrays (..., size), whose leading axes broadcast: a question and image regions."""
        return self.out(self.core(self.first(a), self.second(b)))


class EventComposition(Assembled):
    """Composes an event's subject, predicate and object, by roles (Weber et al., 2018).

    One tensor T joins each argument with the predicate, and the event is
    ``subject(T(s, p)) + object(T(o, p))``. For one tensor of all three, use `Multilinear`.

    Parameters
    ----------
    size : int
        Of each word's vector.
    out_size : int
    format, rank
        Of T, as in `Multilinear`.

    Examples
    --------
    >>> words = gt.ops.tensor(np.ones((5, 16)))
    >>> gt.nn.EventComposition(16, 8, "cp", rank=12)(words, words, words).shape
    (5, 8)
    """

    def __init__(
        self,
        size: int,
        out_size: int,
        format: str = "full",
        rank: int | Sequence[int] | None = None,
    ) -> None:
        self.pair = Multilinear((size, size), out_size, format, rank, affine=False)
        self.subject, self.object = (Dense(out_size, out_size) for _ in range(2))

    def forward(self, subject: Array, predicate: Array, object: Array) -> Array:
        return ops.add(
            self.subject(self.pair(subject, predicate)), self.object(self.pair(object, predicate))
        )
