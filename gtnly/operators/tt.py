"""The Tensor-Train matrix (the paper's sections 3.1.9 and 6.1), and the Tensor Ring."""

from __future__ import annotations

from typing import Any, Self

import tensorly as tl

from gtnly import ranks
from gtnly.contract import Network
from gtnly.operators.containers import container, split_modes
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

    paired = True

    def capped(self, rank: Modes) -> Modes:
        sizes = [i * o for i, o in zip(self.in_modes, self.out_modes, strict=True)]
        return ranks.of_train(sizes, rank)

    def network_for(self, rank: Modes) -> Network:
        cores = [
            (f"r{n}", f"o{n + 1}", f"i{n + 1}", f"r{n + 1}") for n in range(len(self.in_modes))
        ]
        return self._network(cores, {f"r{n}": size for n, size in enumerate(rank)})

    def to_tensorly(self) -> Any:
        """Return the cores as TensorLy's `TTMatrix`, with any padding."""
        return container(tl.tt_matrix.TTMatrix, self.cores, lambda cores: cores)

    @classmethod
    def from_tensorly(cls, cores: Any, shape: tuple[int, int] | None = None) -> Self:
        """Copy a `TTMatrix`, or a list of its cores. `shape` cuts padding off the matrix."""
        cores = list(cores)
        if (
            not cores
            or any(len(x.shape) != 4 for x in cores)
            or (cores[0].shape[0], cores[-1].shape[3]) != (1, 1)
        ):
            raise ValueError(
                "A TT matrix has cores of shape (rank, out, in, rank), with rank 1 at each end."
            )
        bonds, outs, ins, _ = zip(*(tuple(x.shape) for x in cores), strict=True)
        return cls._from_cores(cores, outs, ins, (*bonds, 1), shape)


class Ring(Factorized):
    """A Tensor Ring: a core (rank, mode, next rank) for each output mode, then each input mode.

    It takes the arguments of `Factorized`. `rank` is one number, or one for each core's left bond.

    >>> gt.Ring((4, 4), (4, 4), rank=2).num_parameters()
    64
    """

    def capped(self, rank: Modes) -> Modes:
        return ranks.of_ring(self.out_modes + self.in_modes, rank)

    def network_for(self, rank: Modes) -> Network:
        outer, count = self.outer_labels, len(rank)
        cores = [(f"r{n}", label, f"r{(n + 1) % count}") for n, label in enumerate(outer)]
        return self._network(cores, {f"r{n}": size for n, size in enumerate(rank)})

    def to_tensorly(self) -> Any:
        """Return TensorLy's `TRTensor`, of shape (*out_modes, *in_modes)."""
        return container(tl.tr_tensor.TRTensor, self.cores, lambda cores: cores)

    @classmethod
    def from_tensorly(
        cls, cores: Any, out_modes: int | None = None, shape: tuple[int, int] | None = None
    ) -> Self:
        """Copy a `TRTensor` whose first `out_modes` modes, by default half, are the outputs."""
        cores = list(cores)
        modes = split_modes([core.shape[1] for core in cores], out_modes)
        return cls._from_cores(cores, *modes, tuple(core.shape[0] for core in cores), shape)
