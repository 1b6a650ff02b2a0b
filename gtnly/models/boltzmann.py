"""A restricted Boltzmann machine, and its distribution as a Tensor-Train."""

from __future__ import annotations

import functools
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp, softmax

from gtnly import checks, decompose, ops, random, train
from gtnly.backend import Array
from gtnly.models.train_distribution import TrainDistribution, checked_bits
from gtnly.module import Assembled, Parameter
from gtnly.train.losses import own_loss

#: The most entries of an exact train; and the most visible units whose states can all be listed.
MAX_ENTRIES, _FEW = 2**28, 22


class RBM(Assembled):
    """Binary units v and h, with probability in proportion to ``exp(a·v + b·h + h·W v)``.

    >>> machine = gt.models.RBM(visible=12, hidden=3)
    >>> max(machine.to_train().rank) <= 2**3
    True
    """

    weight: Array
    visible_bias: Array
    hidden_bias: Array

    def __init__(self, visible: int, hidden: int) -> None:
        shape = checks.count(hidden, "hidden"), checks.count(visible, "visible")
        self.weight = Parameter(0.1 * random.generator().standard_normal(shape))
        self.hidden_bias, self.visible_bias = (Parameter(np.zeros(n)) for n in shape)

    def forward(self, v: Array) -> Array:
        """Return the log-probability of rows (samples, visible), but for a constant."""
        v = ops.cast_like(v, self.weight)
        return ops.sum(v * self.visible_bias, -1) + ops.sum(ops.softplus(self._field(v)), -1)

    def _field(self, v: Array) -> Array:
        return ops.matmul(v, self.weight, transpose_b=True) + self.hidden_bias

    def fit(self, data: Any, *, steps: int = 5, batch_size: int = 64, **options: Any) -> Self:
        """Train on rows of 0 and 1 by contrastive divergence, with this many Gibbs steps.

        `options` go to `gt.fit`.
        """
        rows, rng = checked_bits(data, self.weight.shape[1]), random.generator()
        shape = checks.count(steps, "steps"), sum(self.weight.shape)
        parts = -(-len(rows) // checks.count(batch_size, "batch_size"))

        def batches() -> Any:
            for part in np.array_split(rng.permutation(rows), parts):
                yield (part, rng.logistic(size=(len(part), *shape))), np.zeros(len(part))

        usual: dict[str, Any] = {"epochs": 50, "lr": 0.02, "schedule": "linear"}
        train.fit(_Contrast(self), batches, loss=own_loss, **usual | options)
        return self

    def to_train(self) -> TrainDistribution:
        """Return the distribution of the visible units as a train, exactly.

        The rank between two visible units is 2 to the number of hidden units that have weights on
        both sides (Chen et al., 2018). With up to 22 visible units, any machine will do.
        """
        weight, a, b = (
            ops.to_numpy(x).astype("float64")
            for x in (self.weight, self.visible_bias, self.hidden_bias)
        )
        linked = weight != 0
        begun, left = np.cumsum(linked, 1) > 0, np.cumsum(linked[:, ::-1], 1)[:, ::-1] > 0
        widths = (begun & left).sum(0)
        if len(a) <= _FEW and 2 * widths.max() > len(a):
            return TrainDistribution(_by_listing(weight, a, b))
        if np.sum(2 * 4.0 ** widths.clip(max=40)) > MAX_ENTRIES:
            raise ValueError(
                f"{widths.max()} hidden units reach across one visible unit, so the train would be "
                f"past the limit of {MAX_ENTRIES:,} entries. It needs fewer or more local hidden "
                f"units, or at most {_FEW} visible ones."
            )
        return TrainDistribution(_as_chain(weight, a, b, begun & left))


def _by_listing(weight: np.ndarray, a: np.ndarray, b: np.ndarray) -> Any:
    """Decompose the list of all probabilities."""

    def sums(terms: np.ndarray) -> np.ndarray:
        return np.asarray(functools.reduce(np.add.outer, terms[:, None] * [0, 1]))

    logs = sums(a)
    for row, bias in zip(weight, b, strict=True):
        logs += np.logaddexp(0, sums(row) + bias)
    return decompose.tt(softmax(logs), tol=1e-12)


def _as_chain(weight: np.ndarray, a: np.ndarray, b: np.ndarray, spans: np.ndarray) -> list[Any]:
    """Return cores whose bonds are the states of the hidden units that span them.

    Each core holds probabilities, given its left bond, so nothing overflows or cancels.
    """
    cores, rest, spans = [], np.zeros(1), np.pad(spans, [(0, 0), (1, 1)])
    for n in reversed(range(len(a))):
        units = np.flatnonzero(spans[:, n + 1])
        h = np.arange(2 ** len(units))[:, None] >> np.arange(len(units)) & 1
        before, after = spans[units, n], spans[units, n + 2]
        left, right = (h[:, x] @ 2 ** np.arange(x.sum()) for x in (before, after))
        off = h[:, ~before] @ b[units[~before]] + rest[right]
        logs = np.full((2 ** before.sum(), 2, len(rest)), -np.inf)
        for bit, values in enumerate([off, off + a[n] + h @ weight[units, n]]):
            np.logaddexp.at(logs, (left, bit, right), values)
        rest = logsumexp(logs, (1, 2))
        cores.append(np.exp(logs - rest[:, None, None]))
    return cores[::-1]


class _Contrast(Assembled):
    """How much likelier the end of a Gibbs chain is than the data that it starts from."""

    def __init__(self, machine: RBM) -> None:
        self.machine = machine

    def forward(self, v: Array, noise: Array) -> Array:
        machine, drawn, hidden = self.machine, v, self.machine.weight.shape[0]
        for step in ops.unstack(ops.transpose(noise, (1, 0, 2))):
            h = ops.cast_like(ops.greater(machine._field(drawn), step[:, :hidden]), noise)
            field = ops.matmul(h, machine.weight) + machine.visible_bias
            drawn = ops.cast_like(ops.greater(field, step[:, hidden:]), noise)
        return machine(drawn) - machine(v)
