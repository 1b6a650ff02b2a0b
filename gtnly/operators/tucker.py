"""The Tucker format."""

from __future__ import annotations

from typing import Any, Self

import tensorly as tl

from gtnly import ranks
from gtnly.contract import Network
from gtnly.operators.containers import container, split_modes
from gtnly.operators.factorized import Factorized
from gtnly.operators.modes import Modes


class Tucker(Factorized):
    """A core with a factor (mode, rank) for each mode.

    `cores` has the output modes' factors, the core, and the input modes' factors. It takes the
    arguments of `Factorized`; `rank` is one number, or one for each output and then input mode.

    >>> gt.Tucker((4, 4), (4, 4), rank=2).num_parameters()
    48
    """

    def capped(self, rank: Modes) -> Modes:
        return ranks.of_tucker(self.out_modes + self.in_modes, rank)

    def network_for(self, rank: Modes) -> Network:
        bonds = {f"r{n}": size for n, size in enumerate(rank, 1)}
        cores: list[tuple[str, ...]] = list(zip(self.outer_labels, bonds, strict=True))
        cores.insert(len(self.out_modes), tuple(bonds))
        return self._network(cores, bonds)

    def to_tensorly(self) -> Any:
        """Return TensorLy's `TuckerTensor`, of shape (*out_modes, *in_modes)."""
        n = len(self.out_modes)
        return container(
            tl.tucker_tensor.TuckerTensor, self.cores, lambda x: (x[n], x[:n] + x[n + 1 :])
        )

    @classmethod
    def from_tensorly(
        cls, tucker: Any, out_modes: int | None = None, shape: tuple[int, int] | None = None
    ) -> Self:
        """Copy a `TuckerTensor` whose first `out_modes` modes, by default half, are the outputs."""
        core, factors = tucker
        outs, ins = split_modes([factor.shape[0] for factor in factors], out_modes)
        cores = [*factors[: len(outs)], core, *factors[len(outs) :]]
        return cls._from_cores(cores, outs, ins, tuple(core.shape), shape)
