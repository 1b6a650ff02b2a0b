"""A map that is linear in each of several vectors, with its tensor in any format."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gtnly import checks, ops, random
from gtnly.backend import Array
from gtnly.module import Assembled
from gtnly.nn.gtn import Linear
from gtnly.operators.base import MAX_DENSE_ENTRIES

FORMATS = ("sum", "full", "cp", "tt", "tucker")


class Multilinear(Assembled):
    """Contracts a tensor with several vectors: ``y[o] = sum T[o, i, j, ...] a[i] b[j] ...``.

    Parameters
    ----------
    in_sizes : sequence of int
    out_size : int
    format : {"full", "cp", "tt", "tucker", "sum"}
        How the tensor is held. ``"sum"`` has no products of the inputs: it is a dense layer on
        them all, to compare the others with.
    rank : int
        For CP, TT and Tucker. Tucker also takes one for each input, and then one for the output.
    affine : bool
        Whether each vector ends in a further 1. The map then has a bias and every product of fewer
        inputs too, and an input of zeros drops out rather than wiping out the others.

    Attributes
    ----------
    factors : list of Linear
        What each input passes through first, in CP and Tucker; in TT, the first input alone.
    cores : list of Linear
        Each acts on a flattened outer product. In TT, that is of the bond and the next input.
    out : Linear or None
        From the last rank to the output.

    Examples
    --------
    >>> layer = gt.nn.Multilinear((4, 5, 6), 3, "tt", rank=2)
    >>> layer(*(gt.ops.tensor(np.ones((7, n))) for n in (4, 5, 6))).shape
    (7, 3)
    """

    def __init__(
        self,
        in_sizes: Sequence[int],
        out_size: int,
        format: str = "cp",
        rank: int | Sequence[int] | None = None,
        *,
        affine: bool = True,
    ) -> None:
        self.in_sizes = checks.counts(in_sizes, "in_sizes")
        self.out_size, self.affine = checks.count(out_size, "out_size"), bool(affine)
        self.format = checks.choice(format, "format", {x: x for x in FORMATS})
        self.rank = _checked_rank(rank, self.format, len(self.in_sizes))
        self.factors, self.cores, self.out = self._drawn()

    def _drawn(self) -> tuple[list[Linear], list[Linear], Linear | None]:
        """Draw weights that keep scale. An affine map starts near a sum, with mild products."""
        sizes, rank, count = self.in_sizes, self.rank, len(self.in_sizes)
        gain = count**-0.5 if self.affine else 1.0

        def core(modes: Sequence[int], out: int) -> np.ndarray:
            if (entries := out * math.prod(n + self.affine for n in modes)) > MAX_DENSE_ENTRIES:
                raise ValueError(
                    f"This {self.format} tensor would hold {entries:,} numbers, past the limit of "
                    f"{MAX_DENSE_ENTRIES:,}. CP and TT stay small with many inputs."
                )
            scales = (np.append(np.full(n, gain / n**0.5), [1.0] * self.affine) for n in modes)
            scale = functools.reduce(np.kron, scales)
            scale[-1] *= not self.affine  # the bias
            return random.generator().standard_normal((out, len(scale))) * scale

        if self.format == "sum":
            return [], [_linear(sum(sizes), self.out_size, bias=self.affine)], None
        if self.format == "full":
            return [], [Linear(core(sizes, self.out_size), bias=False)], None
        if self.format == "tucker":
            factors = [_linear(n, r) for n, r in zip(sizes, rank, strict=False)]
            middle = Linear(core(rank[:-1], rank[-1]), bias=False)
            return factors, [middle], _linear(rank[-1], self.out_size, bias=self.affine)

        (bond,), cores = rank, []
        factors = [_linear(n, bond, gain, self.affine) for n in sizes[: self._factored]]
        for n in sizes[self._factored :]:
            slices = core([n], bond * bond).reshape(bond, bond, -1) / bond**0.5
            slices[..., -1] += np.eye(bond) * self.affine  # an input of zeros passes the bond on
            cores.append(Linear(slices.reshape(bond, -1), bias=False))
        out = _linear(bond, self.out_size, bias=self.affine)
        if self.affine:  # so that zeros give zeros
            for factor in factors:
                factor.load_state({"bias": np.ones(bond)})
            out.load_state({"bias": -np.asarray(out.operator).sum(1)})
        return factors, cores, out

    @property
    def _factored(self) -> int:
        """How many of the inputs have a factor."""
        return {"cp": len(self.in_sizes), "tucker": len(self.in_sizes), "tt": 1}.get(self.format, 0)

    def forward(self, *vectors: Array) -> Array:
        """Map arrays (..., size), whose leading axes broadcast, to (..., out_size)."""
        if tuple(x.shape[-1] if len(x.shape) else 0 for x in vectors) != self.in_sizes:
            raise ValueError(
                f"Multilinear expects {len(self.in_sizes)} arrays with last axes of "
                f"{self.in_sizes}; got the shapes {[tuple(x.shape) for x in vectors]}."
            )
        parts = [factor(x) for factor, x in zip(self.factors, vectors, strict=False)]
        parts += vectors[len(parts) :]
        if self.format == "sum":
            y = self.cores[0](ops.concatenate(_broadcast(parts), -1))
        elif self.format == "cp":
            y = functools.reduce(ops.multiply, parts)
        elif self.format == "tt":
            y = parts[0]
            for core, x in zip(self.cores, parts[1:], strict=True):
                y = core(outer(y, self._extended(x)))
        else:
            y = self.cores[0](functools.reduce(outer, map(self._extended, parts)))
        return y if self.out is None else self.out(y)

    def _extended(self, x: Array) -> Array:
        if not self.affine:
            return x
        return ops.concatenate([x, ops.zeros((*ops.shape(x)[:-1], 1), x) + 1], -1)

    def describe(self) -> str:
        rank = f", rank {', '.join(map(str, self.rank))}" * bool(self.rank)
        return f"{' × '.join(map(str, self.in_sizes))} → {self.out_size}, {self.format}{rank}"


def outer(a: Array, b: Array) -> Array:
    """Return the outer product of the last axes, flattened."""
    product = ops.multiply(a[..., :, None], b[..., None, :])
    return ops.reshape(product, (*ops.shape(product)[:-2], a.shape[-1] * b.shape[-1]))


def _broadcast(arrays: list[Array]) -> list[Array]:
    if len({tuple(x.shape[:-1]) for x in arrays}) == 1:
        return arrays
    zeros = functools.reduce(ops.add, (ops.zeros((*ops.shape(x)[:-1], 1), x) for x in arrays))
    return [x + zeros for x in arrays]


def _linear(inputs: int, outputs: int, gain: float = 1.0, bias: bool = False) -> Linear:
    weights = random.generator().standard_normal((outputs, inputs))
    return Linear(weights * gain / inputs**0.5, bias=bias)


def _checked_rank(rank: Any, format: str, inputs: int) -> tuple[int, ...]:
    if (rank is None) != (format in ("sum", "full")):
        raise ValueError(f"The format {format!r} {'needs a' if rank is None else 'takes no'} rank.")
    ranks = () if rank is None else checks.counts(rank, "rank")
    wanted = inputs + 1 if format == "tucker" else 1
    if len(ranks) not in (0, 1, wanted):
        raise ValueError(f"rank must be one number{f' or {wanted}' * (wanted > 1)}; got {rank}.")
    return ranks * wanted if len(ranks) == 1 else ranks
