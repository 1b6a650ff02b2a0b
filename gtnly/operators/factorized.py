"""What every factorized format shares: sizing, initial values, applying and rebuilding."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from gtnly import checks, ops, random
from gtnly.backend import Array, of
from gtnly.contract import Kernel, Network, Plan, Planner, plan_product, plan_rebuild, run
from gtnly.contract.search import TYPICAL_ROWS
from gtnly.module import Parameter
from gtnly.operators.base import Operator
from gtnly.operators.modes import Modes, Size, choose_modes

Rank: TypeAlias = int | Sequence[int]


class Factorized(Operator):
    """A matrix held as small cores. A format declares their labels, in `network_for`.

    Parameters
    ----------
    in_size, out_size : int or sequence of int
        The modes of each side, in row-major order. A single number is split into balanced modes,
        and padded where it has no such factors.
    rank : int or sequence of int
        Capped at what the modes allow; the attribute `rank` has the true value.
    keep : float
        In place of `rank`: the largest rank within this share of the dense matrix's parameters.
    order : int, optional
        How many modes to split single numbers into.
    shape : (int, int), optional
        The (out, in) sizes, where given modes multiply to more. The excess is padding.
    """

    cores: list[Array]

    def __init__(
        self,
        in_size: Size,
        out_size: Size,
        rank: Rank | None = None,
        *,
        keep: float | None = None,
        order: int | None = None,
        shape: tuple[int, int] | None = None,
    ) -> None:
        self.in_modes, self.out_modes = choose_modes(in_size, out_size, order)
        sizes = [math.prod(checks.counts(size, "size")) for size in (out_size, in_size)]
        rows, columns = sizes if shape is None else checks.counts(shape, "shape")
        if rows > sizes[0] or columns > sizes[1]:
            raise ValueError(f"The shape {shape} does not fit in modes that cover {tuple(sizes)}.")
        self.shape = rows, columns
        self.rank = self.capped(self._requested_rank(rank, keep))
        self.planner = Planner(self.network_for(self.rank))
        self.kernel = Kernel("rows", self.planner.typical.cost / TYPICAL_ROWS)
        self.cores = [Parameter(core) for core in self._initial_cores()]

    def capped(self, rank: Modes) -> Modes:
        """Return the format's full list of ranks, none larger than is of any use."""
        raise NotImplementedError

    def network_for(self, rank: Modes) -> Network:
        """Return the labels and sizes of the cores at this rank."""
        raise NotImplementedError

    def _requested_rank(self, rank: Any, keep: float | None) -> Modes:
        if (rank is None) == (keep is None):
            raise ValueError(f"{type(self).__name__} takes exactly one of rank and keep.")
        if isinstance(rank, Real) and not isinstance(rank, Integral):
            raise TypeError(
                f"rank must be a whole number; got {rank!r}. For a share of the dense matrix's "
                "parameters, use keep."
            )
        if keep is None:
            return checks.counts(rank, "rank")
        entries = self.shape[0] * self.shape[1]

        def share(rank: int) -> float:
            return self.network_for(self.capped((rank,))).core_entries / entries

        ranks = range(1, min(entries, 2**31) + 1)
        fitting = bisect.bisect_right(ranks, checks.number(keep, "keep", "(0, 1]"), key=share)
        if not fitting:
            raise ValueError(f"keep={keep} is out of reach: rank 1 needs keep={share(1):.3g}.")
        return (fitting,)

    def _initial_cores(self) -> list[np.ndarray]:
        """Draw cores, and scale them so that the matrix has a dense layer's variance, 1 / in."""
        network = self.planner.network
        cores = [random.generator().standard_normal(shape) for shape in network.core_shapes]
        cores = [core / np.linalg.norm(core) for core in cores]
        if self.shape[0] * self.shape[1] <= 2**16:  # padding could be a large part of it
            variance = float(np.mean(self._rebuilt(cores) ** 2))
        else:
            variance = _squared_norm(network, cores) / math.prod(self.in_modes + self.out_modes)
        # Give the entries of all cores one size, so that one learning rate suits them all.
        log_gain = -math.log(variance * self.shape[1]) - sum(math.log(c.size) for c in cores)
        return [core * math.sqrt(core.size) * math.exp(log_gain / 2 / len(cores)) for core in cores]

    def plan(self, batch: int | None = None, strategy: str | None = None) -> Plan:
        """Return the plan for a batch of this many vectors; by default, for an unknown number.

        `strategy` shows instead the best ``"sweep"``, ``"halves"`` or ``"rebuild"``.
        """
        if strategy is None:
            return self.planner(batch)
        return plan_product(self.planner.network, batch or TYPICAL_ROWS, strategy)

    def multiply(self, x: Array) -> Array:
        (rows, _), (out_size, in_size) = ops.shape(x), self.shape
        x = ops.pad(ops.cast_like(x, self.cores[0]), 1, after=math.prod(self.in_modes) - in_size)
        width = math.prod(self.out_modes)
        y = run(self.planner(of(x).known(rows)), self.cores, x, (-1, width))
        return y if width == out_size else ops.narrow(y, 1, 0, out_size)

    def matrix(self) -> Array:
        return self._rebuilt(self.cores)

    def _rebuilt(self, cores: Sequence[Array]) -> Array:
        matrix = run(plan_rebuild(self.planner.network), cores)
        return matrix if matrix.shape == self.shape else matrix[: self.shape[0], : self.shape[1]]

    def describe(self) -> str:
        return f"{super().describe()} as {self.in_modes} → {self.out_modes}, rank {self.rank}"

    def config(self) -> dict[str, Any]:
        modes = {"in_size": self.in_modes, "out_size": self.out_modes}
        return {**modes, "rank": self.rank, "shape": self.shape}


def _squared_norm(network: Network, cores: Sequence[np.ndarray]) -> float:
    """Contract a chain with a copy of itself, a core at a time, without building its matrix."""
    outer = {*network.inputs, *network.outputs}
    terms = []
    for core, array in zip(network.cores, cores, strict=True):
        terms += [
            (array, core.labels),
            (array, tuple(x if x in outer else f"{x}*" for x in core.labels)),
        ]
    total, labels = terms[0]
    for i, (array, new) in enumerate(terms[1:], 2):
        numbers = {label: n for n, label in enumerate(dict.fromkeys(labels + new))}
        kept = tuple(x for x in numbers if any(x in later for _, later in terms[i:]))
        a, b, result = ([numbers[x] for x in group] for group in (labels, new, kept))
        total, labels = np.einsum(total, a, array, b, result, optimize=True), kept
    return float(total)
