"""What every factorized format shares: sizing, applying, rebuilding and looking up rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from gtnly import backend, checks, ops, ranks
from gtnly.backend import Array, of
from gtnly.contract import CPU, Kernel, Network, Plan, Planner, machine_for, plan_product, run
from gtnly.contract.search import JOBS, TYPICAL_ROWS
from gtnly.module import Parameter
from gtnly.operators.base import MAX_DENSE_ENTRIES, Operator, real_values
from gtnly.operators.initial import initial_cores
from gtnly.operators.modes import Modes, Size, choose_modes
from gtnly.ranks import Rank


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
    """

    cores: list[Array]
    #: Whether each core joins an input mode to an output mode, so that they come in pairs.
    paired: ClassVar[bool] = False

    def __init__(
        self,
        in_size: Size,
        out_size: Size,
        rank: Rank | None = None,
        *,
        keep: float | None = None,
        order: int | None = None,
    ) -> None:
        rows, columns = checks.counts(out_size, "out_size"), checks.counts(in_size, "in_size")
        self.shape = math.prod(rows), math.prod(columns)
        self.in_modes, self.out_modes = self.modes_for(in_size, out_size, order)
        self._plan_for(self._requested_rank(rank, keep))
        self.cores = [Parameter(x) for x in initial_cores(self.planner.network, self.shape)]

    # What a format defines

    @classmethod
    def modes_for(cls, in_size: Size, out_size: Size, order: int | None) -> tuple[Modes, Modes]:
        """Return the input and output modes."""
        return choose_modes(in_size, out_size, order, cls.paired)

    def capped(self, rank: Modes) -> Modes:
        """Return the format's full list of ranks, none larger than is of any use."""
        raise NotImplementedError

    def network_for(self, rank: Modes) -> Network:
        """Return the labels and sizes of the cores at this rank."""
        raise NotImplementedError

    @property
    def outer_labels(self) -> list[str]:
        """The labels of the output modes, then of the input modes."""
        sides = ("o", self.out_modes), ("i", self.in_modes)
        return [f"{side}{n + 1}" for side, modes in sides for n in range(len(modes))]

    def _network(self, cores: Sequence[Sequence[str]], bonds: dict[str, int]) -> Network:
        """Return a network whose inputs are labelled i1, i2, ... and its outputs o1, o2, ..."""
        inputs = {f"i{n}": size for n, size in enumerate(self.in_modes, 1)}
        outputs = {f"o{n}": size for n, size in enumerate(self.out_modes, 1)}
        return Network.of_factors(cores, inputs, outputs, bonds)

    # Construction

    def _plan_for(self, rank: Modes) -> None:
        self.rank: Any = rank[0] if len(rank) == 1 else rank
        self.planner = Planner(self.network_for(rank))
        if (entries := self.planner.network.core_entries) > MAX_DENSE_ENTRIES:
            raise ValueError(
                f"At rank {self.rank} the cores hold {entries:,} numbers, past the limit of "
                f"{MAX_DENSE_ENTRIES:,}. Lower the rank, or use fewer modes."
            )
        self.kernel = Kernel("rows", self.planner(None).cost / TYPICAL_ROWS)

    def _requested_rank(self, rank: Any, keep: float | None) -> Modes:
        if (rank is None) == (keep is None):
            raise ValueError(f"{type(self).__name__} takes exactly one of rank and keep.")
        if keep is None:
            return self.capped(ranks.requested(rank))

        def size(rank: Modes) -> int:
            return self.network_for(rank).core_entries

        keep = checks.number(keep, "keep", "(0, 1]")
        budget = ranks.budget(keep, math.prod(self.shape), size(self.capped((1,))))
        return ranks.largest_within(budget, self.capped, size)

    @classmethod
    def from_config(cls, **config: Any) -> Self:
        operator = cls.__new__(cls)
        operator.in_modes, operator.out_modes, rank = (
            checks.counts(config[name], name) for name in ("in_modes", "out_modes", "rank")
        )
        padded = math.prod(operator.out_modes), math.prod(operator.in_modes)
        rows, columns = checks.counts(config["shape"] or padded, "shape")
        if rows > padded[0] or columns > padded[1]:
            raise ValueError(
                f"The shape {(rows, columns)} does not fit in modes that cover {padded}."
            )
        operator.shape = rows, columns
        operator._plan_for(rank)
        operator.cores = [Parameter(np.zeros(s)) for s in operator.planner.network.core_shapes]
        return operator

    @classmethod
    def _from_cores(
        cls,
        cores: Sequence[Array],
        outs: Modes,
        ins: Modes,
        rank: Modes,
        shape: tuple[int, int] | None,
    ) -> Self:
        """Copy cores, whatever their ranks. They keep their backend and floating-point dtype."""
        values = [real_values(core, "A core") for core in cores]
        source = backend.find(cores[0]) or backend.current()
        with backend.using(source.name):
            operator = cls.from_config(in_modes=ins, out_modes=outs, rank=rank, shape=shape)
        expected = operator.planner.network.core_shapes
        if [x.shape for x in values] != expected:
            raise ValueError(
                f"Expected cores of shapes {expected}; got {[x.shape for x in values]}."
            )
        like = cores[0] if backend.find(cores[0]) else operator.cores[0]
        operator.cores = [ops.tensor(x.astype("float64"), like=like) for x in values]
        return operator

    def config(self) -> dict[str, Any]:
        modes = {"in_modes": self.in_modes, "out_modes": self.out_modes}
        return {**modes, "rank": self.rank, "shape": self.shape}

    # Use

    def plan(self, batch: int | None = None, strategy: str | None = None) -> Plan:
        """Return the plan for a batch of this many vectors; by default, for an unknown number.

        `strategy` shows instead the best ``"sweep"``, ``"halves"`` or ``"rebuild"``.
        """
        if strategy is None:
            return self.planner(batch)
        return plan_product(self.planner.network, batch or TYPICAL_ROWS, CPU, strategy)

    def prepare(self) -> None:
        self.planner.prepare(JOBS)

    def multiply(self, x: Array, transposed: bool = False) -> Array:
        way = -1 if transposed else 1
        out_size, in_size = self.shape[::way]
        out_width, in_width = (math.prod(self.out_modes), math.prod(self.in_modes))[::way]
        b, job = of(x, *self.cores), "transposed" if transposed else "product"
        plan = self.planner(b.known(b.shape(x)[0]), job, machine_for(b, x, self.cores))
        x = ops.pad(ops.cast_like(x, self.cores[0]), 1, after=in_width - in_size)
        y = run(plan, self.cores, x, (-1, out_width), memory=self.planner.memory)
        return y if out_width == out_size else ops.narrow(y, 1, 0, out_size)

    def matrix(self) -> Array:
        machine = machine_for(of(*self.cores), self.cores[0])
        matrix = run(self.planner(None, "rebuild", machine), self.cores)
        return matrix if matrix.shape == self.shape else matrix[: self.shape[0], : self.shape[1]]

    def rows(self, indices: Array) -> Array:
        """Return rows at a vector of indices, from slices of the cores."""
        b, sizes = of(indices), self.planner.network.sizes
        padded = math.prod(self.out_modes)
        if padded == 1:
            return super().rows(indices)
        rest = ops.where(ops.greater(indices, self.shape[0] - 1), padded, indices)  # so it fails
        digits = {}
        wide = [label for label in self.planner.network.outputs if sizes[label] > 1]
        for label in wide[:0:-1]:
            higher = b.floor_divide(rest, sizes[label])
            digits[label], rest = ops.subtract(rest, ops.multiply(higher, sizes[label])), higher
        digits[wide[0]] = rest

        def lookup(table: Array, labels: Sequence[str]) -> Array:
            index = digits[labels[0]]
            for label in labels[1:]:
                index = ops.add(ops.multiply(index, sizes[label]), digits[label])
            return ops.take(table, index)

        plan = self.planner(b.known(ops.shape(indices)[0]), "rows", machine_for(b, indices))
        return ops.narrow(run(plan, self.cores, lookup=lookup), 1, 0, self.shape[1])

    def describe(self) -> str:
        return f"{super().describe()} as {self.in_modes} → {self.out_modes}, rank {self.rank}"
