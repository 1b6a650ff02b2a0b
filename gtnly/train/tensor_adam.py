"""Adam with its state in a low-rank or Tucker form."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from gtnly import checks, ops
from gtnly.backend import Array
from gtnly.contract import along
from gtnly.train.optimizers import AdamW, Shapes


@dataclass(frozen=True)
class TensorAdam(AdamW):
    """AdamW that keeps a small part of its state.

    A weight's mean gradient is a Tucker tensor, whose bases follow the gradients step by step. For
    a matrix that is low rank. What a gradient has outside them is applied at once, without
    momentum. The mean square is of rank 1, as in Adafactor. Small weights keep Adam's own state.

    >>> optimizer = gt.train.TensorAdam(0.01, rank=8)
    >>> optimizer.state_size([(1000, 1000)]), gt.train.Adam().state_size([(1000, 1000)])
    (18064, 2000000)
    """

    weight_decay: float = 0.0
    rank: int = field(default=16, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.count(self.rank, "rank")

    @property
    def name(self) -> str:
        return f"TensorAdam of rank {self.rank}"

    def records(self, shapes: Shapes) -> bool:
        return sum(map(math.prod, shapes)) <= 2**18

    def _axes(self, shape: tuple[int, ...]) -> list[int]:
        """Return the axes that get a basis: none, unless that halves the state."""
        axes = [n for n, size in enumerate(shape) if size > 2 * self.rank]
        core = math.prod(self.rank if n in axes else size for n, size in enumerate(shape))
        state = core + sum(shape) + self.rank * sum(shape[n] for n in axes)
        return axes if state < math.prod(shape) else []

    def state_shapes(self, shapes: Shapes) -> Shapes:
        """Return for each weight its two moments; or its core, bases and marginal squares."""
        result: list[tuple[int, ...]] = []
        for shape in shapes:
            axes = self._axes(shape)
            result.append(tuple(self.rank if n in axes else size for n, size in enumerate(shape)))
            result += [(shape[n], self.rank) for n in axes]
            result += [_only(shape, n) for n in range(len(shape))] if axes else [shape]
        return result

    def start(self, weights: Array, shapes: Shapes) -> list[Array]:
        rng, state = np.random.default_rng(0), []
        for shape in shapes:
            for n, part in enumerate(self.state_shapes([shape])):
                basis = 0 < n <= len(self._axes(shape))
                values = np.linalg.qr(rng.standard_normal(part))[0] if basis else np.zeros(part)
                state.append(ops.tensor(values, like=weights))
        return state

    def scalars(self, steps: np.ndarray, rates: np.ndarray) -> list[np.ndarray]:
        first, second = (1 - beta**steps for beta in self.betas)
        return [rates, 1 - rates * self.weight_decay, 1 / first, 1 / second]

    def step(
        self, state: Sequence[Array], gradient: Array, shapes: Shapes, *scalars: Array
    ) -> list[Array]:
        (rate, shrink, *unbias), moments = scalars, iter(state[1:])
        start, directions, new = 0, [], []
        for shape in shapes:
            own = list(islice(moments, len(self.state_shapes([shape]))))
            part = ops.reshape(gradient[start : (start := start + math.prod(shape))], shape)
            advance = self._factored if self._axes(shape) else self._plain
            direction, kept = advance(part, own, unbias)
            directions.append(ops.reshape(direction, (-1,)))
            new += kept
        return [state[0] * shrink - ops.concatenate(directions) * rate, *new]

    def _mixed(self, which: int, old: Array, new: Array) -> Array:
        return old * float(self.betas[which]) + new * (1 - float(self.betas[which]))

    def _plain(
        self, gradient: Array, own: list[Array], unbias: list[Array]
    ) -> tuple[Array, list[Array]]:
        mean, square = self._mixed(0, own[0], gradient), self._mixed(1, own[1], gradient * gradient)
        return mean * unbias[0] / (ops.sqrt(square * unbias[1]) + float(self.eps)), [mean, square]

    def _factored(
        self, gradient: Array, own: list[Array], unbias: list[Array]
    ) -> tuple[Array, list[Array]]:
        """Return the direction of the step, and the new state."""
        axes, order = self._axes(tuple(gradient.shape)), range(len(gradient.shape))
        core, bases = own[0], dict(zip(axes, own[1:], strict=False))
        squares = gradient * gradient
        marginals = [
            self._mixed(1, old, ops.mean(squares, [m for m in order if m != n], keepdims=True))
            for n, old in enumerate(own[1 + len(axes) :])
        ]
        level = ops.mean(marginals[0]) + 1e-30
        roots = (ops.sqrt(x / level if n else x * unbias[1]) for n, x in enumerate(marginals))
        # Scale before averaging. The bases leak a little of the mean into rows without any
        # gradient, such as a dead unit's, and dividing that by their size would blow it up.
        scaled = gradient / (functools.reduce(ops.multiply, roots) + float(self.eps))

        inside = _projected(scaled, bases)
        core = self._mixed(0, core, inside)
        direction = _expanded(core * unbias[0] - inside, bases) + scaled
        turned = {n: _turned(basis, direction, n) for n, basis in bases.items()}
        changes = {n: ops.matmul(bases[n], x, transpose_a=True) for n, x in turned.items()}
        return direction, [_projected(core, changes), *turned.values(), *marginals]


def _only(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return tuple(size if n == axis else 1 for n, size in enumerate(shape))


def _projected(x: Array, bases: dict[int, Array]) -> Array:
    return _expanded(x, {axis: ops.transpose(basis) for axis, basis in bases.items()})


def _expanded(x: Array, bases: dict[int, Array]) -> Array:
    for axis, basis in bases.items():
        x = along(x, axis, basis, "rows")
    return x


def _turned(basis: Array, x: Array, axis: int) -> Array:
    """Turn an orthonormal basis a little towards a tensor's leading directions along an axis.

    It takes only matrix products, so a step can still be recorded or compiled.
    """
    rows = ops.reshape(ops.moveaxis(x, axis, 0), (basis.shape[0], -1))
    pull = ops.matmul(rows, ops.matmul(rows, basis, transpose_a=True))
    pull = pull / (ops.sqrt(ops.sum(pull * pull, 0)) + 1e-20)
    pull = pull - ops.matmul(basis, ops.matmul(basis, pull, transpose_a=True))
    basis = basis + pull * (0.5 / ops.sqrt(ops.maximum(ops.sum(pull * pull), 1.0)))
    for _ in range(2):  # Newton-Schulz, from singular values within 12% of 1
        basis = basis * 1.5 - ops.matmul(basis, ops.matmul(basis, basis, transpose_a=True)) * 0.5
    return basis
