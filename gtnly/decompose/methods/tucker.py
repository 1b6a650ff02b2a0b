"""Tucker: sequentially truncated HOSVD, refined by HOOI while that pays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from gtnly import ops, ranks
from gtnly.backend import Array
from gtnly.decompose import run, small
from gtnly.decompose.dense import TILE, DenseTensor
from gtnly.decompose.methods.base import Factors, Fit, Method, Put, Source, row_blocks
from gtnly.decompose.methods.tt import Rule, by_energy, by_rank
from gtnly.decompose.sparse import SparseTensor
from gtnly.decompose.truncate import Limit, Truncation, truncate
from gtnly.ranks import Ranks

#: HOOI goes on while a sweep lowers the squared error by this share.
_WORTHWHILE = 0.004


def compress(
    tensor: DenseTensor, modes: Sequence[int], rule: Rule
) -> tuple[DenseTensor, Factors, list[Truncation]]:
    """Truncate each of the modes in turn. Return the core, the bases, and each truncation."""
    bases: Factors = [None] * len(tensor.shape)
    steps: list[Truncation] = []
    for n, mode in enumerate(modes):
        found = truncate(tensor, mode, rule(n, lost(steps)))
        bases[mode], tensor = found.basis, found.project(tensor, mode)
        steps.append(found._replace(projection=None))
    return tensor, bases, steps


def lost(steps: Sequence[Truncation]) -> float:
    return sum(step.tail for step in steps)


class Tucker(Method):
    """Its factors are the core, then a matrix or None for each mode. `modes` have ranks."""

    name = "Tucker"
    sparse = True

    def __init__(
        self, shape: Sequence[int], sweeps: int | None = None, modes: Sequence[int] | None = None
    ) -> None:
        super().__init__(shape, sweeps)
        self.modes = tuple(range(len(shape)) if modes is None else modes)

    def _core_shape(self, rank: Ranks) -> Ranks:
        chosen = dict(zip(self.modes, ranks.spread(rank, len(self.modes)), strict=True))
        return tuple(chosen.get(mode, size) for mode, size in enumerate(self.shape))

    def capped(self, rank: Ranks) -> Ranks:
        shape = ranks.of_tucker(self.shape, self._core_shape(rank))
        return tuple(shape[mode] for mode in self.modes)

    def shapes(self, rank: Ranks) -> list[Any]:
        core = self._core_shape(rank)
        pairs = enumerate(zip(self.shape, core, strict=True))
        return [core, *(pair if mode in self.modes else None for mode, pair in pairs)]

    def at_rank(self, tensor: Source, rank: Ranks, target: float = 0.0) -> Fit:
        if isinstance(tensor, SparseTensor):
            chosen = dict(zip(self.modes, rank, strict=True))
            bases = [
                tensor.leading(mode, chosen[mode]) if mode in chosen else None
                for mode in range(len(self.shape))
            ]
            return self._refined(tensor, self._fit(tensor, tensor.projected(bases), bases))
        sizes = self._core_shape(rank)
        order = [mode for mode in sorted(self.modes) if sizes[mode] < self.shape[mode]]
        shares = [sizes[mode] / self.shape[mode] for mode in order]
        if order and shares[-1] < shares[0]:
            order.insert(0, order.pop())  # the end that shrinks the tensor more goes first
        roomy = {n: sizes[n] + max(2, sizes[n] // 2) for n in order}
        roomy = {n: size for n, size in roomy.items() if 3 * size <= self.shape[n]}
        if self.sweeps == 0 or tensor.size <= TILE or len(roomy) < 2:
            fit = self._refined(tensor, *self._hosvd(tensor, order, sizes))
        else:
            # Most of what HOOI gains lies just past each rank, so it runs on a core with that.
            core, bases, steps = compress(tensor, list(roomy), by_rank(list(roomy.values())))
            outer = Fit([None, *bases], math.sqrt(lost(steps) / tensor.energy))
            start, gain = self._hosvd(core, order, sizes)
            inner = self._refined(core, start, gain, outside=lost(steps) / core.energy)
            gain = (start.error**2 - inner.error**2) * core.energy / tensor.energy
            fit = self._refined(tensor, _nested(outer, inner), gain / 8)
        whole = sorted(set(self.modes) - set(order))  # these need only turning, on the core
        turned = self._hosvd(DenseTensor(fit.factors[0]), whole, sizes)[0] if whole else None
        return fit if turned is None else _nested(fit, turned)

    def _hosvd(self, tensor: DenseTensor, modes: list[int], sizes: Ranks) -> tuple[Fit, float]:
        """Return the sequentially truncated HOSVD, and roughly the most that HOOI could gain."""
        core, bases, steps = compress(tensor, modes, by_rank([sizes[mode] for mode in modes]))
        # A basis was fitted partly to what later steps dropped, but a gap keeps it from straying.
        gain = sum(
            lost(steps[n + 1 :]) * min(1, step.next_energy / (step.energies[-1] + 1e-300))
            for n, step in enumerate(steps)
        )
        error = math.sqrt(lost(steps) / tensor.energy)
        return Fit([core.values(), *bases], error), gain / tensor.energy

    def _refined(self, tensor: Source, fit: Fit, gain: float = 1.0, outside: float = 0.0) -> Fit:
        """Sweep while that pays. The first sweep may lower the squared error by up to `gain`.

        `outside` is a squared error beyond the tensor, against which gains count too.
        """
        for _ in range(100 if self.sweeps is None else self.sweeps):
            # Where little is explained, as in most sparse tensors, judge by that little.
            scale = min(fit.error**2 + outside, 1 - fit.error**2)
            if gain <= _WORTHWHILE * scale or fit.error <= 64 * tensor.eps:
                break
            before, fit = fit.error, self.sweep(tensor, fit)
            gain = before**2 - fit.error**2 - 4 * tensor.eps
            run.tick(error=fit.error)
        return fit

    def sweep(self, tensor: Source, fit: Fit) -> Fit:
        bases = fit.factors[1:]
        for mode, projection in tensor.projections(bases):
            found = truncate(projection, mode, Limit(bases[mode].shape[1]))
            bases[mode] = found.basis
        return self._fit(tensor, found.project(projection, mode), bases)

    def _fit(self, tensor: Source, core: DenseTensor, bases: Factors) -> Fit:
        explained = core.energy / tensor.energy
        return Fit([core.values(), *bases], math.sqrt(max(1 - explained, 0) + tensor.eps))

    def at_tolerance(self, tensor: Source, tol: float) -> Fit:
        if isinstance(tensor, SparseTensor):
            return super().at_tolerance(tensor, tol)
        rule = by_energy(tol**2 * tensor.energy, len(self.modes))
        core, bases, steps = compress(tensor, sorted(self.modes), rule)
        rank = tuple(core.shape[mode] for mode in self.modes)
        fit = Fit([core.values(), *bases], math.sqrt(lost(steps) / tensor.energy))
        return fit if self.capped(rank) == rank else self._narrowed(fit, self.capped(rank))

    def at_size(self, tensor: Source, parameters: int) -> Fit:
        if isinstance(tensor, SparseTensor):
            return super().at_size(tensor, parameters)

        def probe(rank: Ranks) -> tuple[Fit, list[np.ndarray]]:
            fit = Tucker(self.shape, 0, self.modes).at_rank(tensor, rank)
            core = DenseTensor(fit.factors[0])
            return fit, [truncate(core, n, Limit(core.shape[n])).energies for n in self.modes]

        fit, choices = self.probed(parameters, probe)
        fits = [self._narrowed(fit, rank) for rank in choices]
        return self._refined(tensor, min(fits, key=lambda fit: fit.error))

    def _narrowed(self, fit: Fit, rank: Ranks) -> Fit:
        """Lower the ranks, by decomposing the core."""
        inner = Tucker(fit.factors[0].shape, 0, self.modes)
        return _nested(fit, inner.at_rank(DenseTensor(fit.factors[0]), inner.capped(rank)))

    def parts(self, factors: Factors, put: Put) -> Iterator[Array]:
        core, bases = put(factors[0]), [x if x is None else put(x) for x in factors[1:]]
        cut = small.middle(self.shape)
        for mode in range(cut):
            core = core if bases[mode] is None else small.times(core, mode, bases[mode])
        for part in row_blocks(
            ops.reshape(core, (-1, *core.shape[cut:])), math.prod(self.shape[cut:])
        ):
            for mode in range(len(self.shape) - 1, cut - 1, -1):
                if bases[mode] is not None:
                    part = small.times(part, mode - cut + 1, bases[mode])
            yield part

    def error(self, tensor: Source, factors: Factors) -> float:
        if isinstance(tensor, DenseTensor):
            return super().error(tensor, factors)
        return self._error_from(tensor, factors, tensor.projected(factors[1:]).values())

    def _error_from(self, tensor: Source, factors: Factors, projection: np.ndarray) -> float:
        core, *bases = factors
        grams = [x if x is None else small.adjoint(x) @ x for x in bases]
        change = np.vdot(core, through(core, grams) - 2 * projection).real
        return math.sqrt(max(1 + change / tensor.energy, 0) + tensor.eps)

    def mirrored(self, factors: Factors) -> Factors:
        return [factors[0].transpose(), *factors[:0:-1]]

    def mirrored_ranks(self, rank: Ranks) -> Ranks:
        return rank

    def mirror(self) -> Self:
        last = len(self.shape) - 1
        return type(self)(self.shape[::-1], self.sweeps, [last - mode for mode in self.modes])

    def standard(self, factors: Factors) -> tuple[Factors, int]:
        return factors, 0


def _nested(outer: Fit, inner: Fit) -> Fit:
    """Join a decomposition and a decomposition of its core."""
    pairs = zip(outer.factors[1:], inner.factors[1:], strict=True)
    bases = [b if a is None else a if b is None else a @ b for a, b in pairs]
    squared = outer.error**2 + inner.error**2 * max(1 - outer.error**2, 0)
    return Fit([inner.factors[0], *bases], math.sqrt(squared))


def through(core: np.ndarray, matrices: Factors) -> np.ndarray:
    """Multiply each mode by its matrix, if it has one."""
    for mode, matrix in enumerate(matrices):
        core = core if matrix is None else small.times(core, mode, matrix)
    return core
