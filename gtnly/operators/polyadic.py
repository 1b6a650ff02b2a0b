"""The formats that are a sum of `rank` simple terms."""

from __future__ import annotations

import math
from typing import Any, Self

import tensorly as tl

from gtnly import checks, ops, ranks
from gtnly.contract import Network
from gtnly.operators.containers import container, split_modes, weighted_factors
from gtnly.operators.factorized import Factorized
from gtnly.operators.modes import Modes, Size, choose_modes
from gtnly.ranks import Rank

_BLOCKS = 8


class CP(Factorized):
    """A sum of `rank` outer products: a factor (mode, rank) for each output, then input, mode.

    It takes the arguments of `Factorized`.

    >>> gt.CP((4, 4), (4, 4), rank=3).num_parameters()
    48
    """

    def capped(self, rank: Modes) -> Modes:
        return ranks.of_cp(self.out_modes + self.in_modes, rank)

    def network_for(self, rank: Modes) -> Network:
        return self._network([(label, "r") for label in self.outer_labels], {"r": rank[0]})

    def to_tensorly(self) -> Any:
        """Return TensorLy's `CPTensor`, of shape (*out_modes, *in_modes)."""

        def weighted(factors: list[Any]) -> Any:
            return ops.tensor([1.0] * self.rank, like=factors[0]), factors

        return container(tl.cp_tensor.CPTensor, self.cores, weighted)

    @classmethod
    def from_tensorly(
        cls, cp: Any, out_modes: int | None = None, shape: tuple[int, int] | None = None
    ) -> Self:
        """Copy a `CPTensor` whose first `out_modes` modes, by default half, are the outputs."""
        factors = weighted_factors(cp)
        modes = split_modes([factor.shape[0] for factor in factors], out_modes)
        return cls._from_cores(factors, *modes, (factors[0].shape[1],), shape)


class LowRank(CP):
    """The product ``U @ V.T`` of factors (out, rank) and (in, rank): CP with one mode a side.

    >>> gt.LowRank(100, 50, keep=0.3).rank
    10
    """

    @classmethod
    def modes_for(cls, in_size: Size, out_size: Size, order: int | None) -> tuple[Modes, Modes]:
        columns, rows = checks.counts(in_size, "in_size"), checks.counts(out_size, "out_size")
        return (math.prod(columns),), (math.prod(rows),)

    def describe(self) -> str:
        return f"{self.shape[1]} → {self.shape[0]}, rank {self.rank}"


class Kronecker(Factorized):
    """A sum of `rank` Kronecker products: core `n` has the shape (rank, out mode, in mode).

    It takes the arguments of `Factorized`. Single numbers are split in two by default.

    >>> gt.Kronecker(64, 64, rank=2).num_parameters()
    256
    """

    paired = True

    @classmethod
    def modes_for(cls, in_size: Size, out_size: Size, order: int | None) -> tuple[Modes, Modes]:
        ins, outs = choose_modes(in_size, out_size, order, paired=True, usual_order=2)
        if len(ins) < 2:
            raise ValueError("A Kronecker product needs at least two modes on each side.")
        return ins, outs

    def capped(self, rank: Modes) -> Modes:
        sizes = [i * o for i, o in zip(self.in_modes, self.out_modes, strict=True)]
        return ranks.of_cp(sizes, rank)

    def network_for(self, rank: Modes) -> Network:
        cores = [("r", f"o{n + 1}", f"i{n + 1}") for n in range(len(self.in_modes))]
        return self._network(cores, {"r": rank[0]})


class Blast(Factorized):
    """Blocks with shared bases (BLAST): block (p, q) is ``U[p] @ diag(S[p, q]) @ V[q].T``.

    The cores are `U` (blocks, rows, rank), `S` (blocks, blocks, rank) and `V` (blocks, columns,
    rank). A side is one number, to be cut into `blocks`, or modes whose first is their number.
    `rank` and `keep` are as in `Factorized`.

    >>> gt.Blast(64, 64, rank=4, blocks=4).num_parameters()
    576
    """

    def __init__(
        self,
        in_size: Size,
        out_size: Size,
        rank: Rank | None = None,
        *,
        keep: float | None = None,
        blocks: int = _BLOCKS,
    ) -> None:
        super().__init__(in_size, out_size, rank, keep=keep, order=checks.count(blocks, "blocks"))

    @classmethod
    def modes_for(cls, in_size: Size, out_size: Size, order: int | None) -> tuple[Modes, Modes]:
        def cut(side: Modes) -> Modes:
            if len(side) > 1:
                return side[0], math.prod(side[1:])
            block = -(-side[0] // (order or _BLOCKS))
            return -(-side[0] // block), block

        return cut(checks.counts(in_size, "in_size")), cut(checks.counts(out_size, "out_size"))

    def capped(self, rank: Modes) -> Modes:
        return (min(ranks.spread(rank, 1)[0], *self.shape),)

    def network_for(self, rank: Modes) -> Network:
        cores = [("o1", "o2", "r"), ("o1", "i1", "r"), ("i1", "i2", "r")]
        return self._network(cores, {"r": rank[0]})
