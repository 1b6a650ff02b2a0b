"""The Tensor-Train matrix (the paper's sections 3.1.9 and 6.1)."""

from __future__ import annotations

from gtnly.contract import Network
from gtnly.operators.factorized import Factorized
from gtnly.operators.modes import Modes


class TT(Factorized):
    """A Tensor-Train matrix: core `n` has the shape (rank, out mode, in mode, next rank).

    It takes the arguments of `Factorized`. `rank` is one number, one for each bond between
    cores, or TensorLy's full list with a 1 at each end.

    >>> gt.TT((2,) * 8, (2,) * 8, rank=2).num_parameters()  # the paper's Example 1
    112
    >>> op = gt.TT(769, 3072, rank=8)
    >>> op.shape, op.in_modes, op.out_modes
    ((3072, 769), (7, 10, 11), (12, 16, 16))
    """

    def capped(self, rank: Modes) -> Modes:
        sizes = [i * o for i, o in zip(self.in_modes, self.out_modes, strict=True)]
        bonds = len(sizes) - 1
        if len(rank) == bonds + 2 and rank[0] == rank[-1] == 1:
            rank = rank[1:-1]
        elif len(rank) == 1:
            rank *= bonds
        elif len(rank) != bonds:
            raise ValueError(
                f"A TT with {bonds + 1} cores takes one rank, or {bonds}, or {bonds + 2} with a 1 "
                f"at each end; got {rank}."
            )
        ranks = [1, *rank, 1]
        for n in range(1, bonds + 1):
            ranks[n] = min(ranks[n], ranks[n - 1] * sizes[n - 1])
        for n in range(bonds, 0, -1):
            ranks[n] = min(ranks[n], ranks[n + 1] * sizes[n])
        return tuple(ranks)

    def network_for(self, rank: Modes) -> Network:
        return Network.of_factors(
            [(f"r{n}", f"o{n + 1}", f"i{n + 1}", f"r{n + 1}") for n in range(len(self.in_modes))],
            inputs={f"i{n}": size for n, size in enumerate(self.in_modes, 1)},
            outputs={f"o{n}": size for n, size in enumerate(self.out_modes, 1)},
            bonds={f"r{n}": size for n, size in enumerate(rank)},
        )
