"""The compressed layers, and running the model with or without them."""

from __future__ import annotations

import math
from collections import UserDict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from gtnly import backend, ops
from gtnly.backend import Array
from gtnly.compression.host import Batch, Head, Host, Use, Weight
from gtnly.compression.outputs import Logits, arrays_in, real_positions
from gtnly.module import Module
from gtnly.operators import Dense

#: Logits are computed in parts of about this many numbers.
_LOGITS = 7 * 2**20


class Call(NamedTuple):
    x: Array
    y: Array


class _Enough(BaseException):
    """Ends a run of which the rest is not needed. The model's own handlers let it pass."""


class _AtHead(BaseException):
    """Ends a run at the layer that gives the logits, with its input and its dense function."""


class Student(Module):
    """The factorized layers so far, in single precision or more. With none, it is the original."""

    def __init__(self) -> None:
        self.layers: list[Any] = []
        self.uses: list[Use] = []
        #: How to step each core in healing, by the core's id.
        self.guides: UserDict[int, Any] = UserDict()  # no dict, whose arrays would count as state

    def add(self, use: Use, layer: Any) -> None:
        self.uses.append(use)
        self.layers.append(layer)

    def by_use(self) -> dict[Use, Any]:
        return dict(zip(self.uses, self.layers, strict=True))

    def run(
        self,
        host: Host,
        batch: Batch,
        watch: Callable[[Use, Call], Array] | None = None,
    ) -> Any:
        """Return the model's outputs. `watch` sees each call, and may return another output."""
        layers = self.by_use()

        def through(use: Use, x: Array, dense: Callable[[Array], Array]) -> Array:
            y = layers[use](x) if use in layers else dense(x)
            changed = watch(use, Call(x, y)) if watch else None
            return y if changed is None else changed

        def intercept(use: Use, x: Array, dense: Callable[[Array], Array]) -> Array:
            if host.head and use is host.head.use:
                raise _AtHead(x, dense)
            return through(use, x, dense)

        try:
            return host.run(batch, intercept)
        except _AtHead as reached:
            x, dense = reached.args
        assert host.head is not None
        use, matrix = host.head
        parts = _real_rows(x, host.masks(batch, None), _LOGITS // use.template.operator.shape[0])
        if matrix is None:
            return Logits(parts, lambda part: through(use, part, dense), None)
        return Logits(parts, use.layer(Dense.around(matrix), use.bias), matrix)

    def record(
        self,
        host: Host,
        batch: Batch,
        uses: Collection[Use],
        read: Callable[[Use, int, Call], Any],
        calls: int | None = None,
        replace: bool = False,
    ) -> tuple[Any, dict[Use, list[Any]]]:
        """Return the outputs, and what `read` makes of each numbered call of these layers.

        After so many `calls` the run ends, and there are no outputs. With `replace`, what `read`
        returns takes the place of the layer's output.
        """
        seen: dict[Use, list[Any]] = {}

        def watch(use: Use, call: Call) -> Array:
            if use not in uses:
                return None
            earlier = seen.setdefault(use, [])
            result = read(use, len(earlier), call)
            earlier.append(None if replace else result)
            if sum(map(len, seen.values())) == calls:
                raise _Enough
            return result if replace else None

        try:
            with backend.of(host.like).no_gradients():
                outputs = self.run(host, batch, watch)
                if isinstance(outputs, Logits) and host.head and host.head.use in uses:
                    for part in outputs.parts:  # so that `read` sees these calls now, and only now
                        outputs.layer(part)
                    uses = ()
                return outputs, seen
        except _Enough:
            return None, seen


def find_head(host: Host, batch: Batch, selected: Collection[Weight]) -> Head | None:
    """Return the layer whose output is the model's logits, if those are large.

    `Student.run` then computes them a few real positions at a time, which is several times faster.
    """
    last: list[tuple[Use, Array]] = []

    def read(use: Use, n: int, call: Call) -> None:
        last[:] = [(use, call.y)] * (n == 0)

    uses = {use: weight for weight in host.weights for use in weight.uses}
    (name, logits), *others = arrays_in(Student().record(host, batch, uses, read)[0]).items()
    if others or not last or not name.endswith("logits") or math.prod(logits.shape) <= _LOGITS:
        return None
    use, y = last[0]
    same = tuple(y.shape) == tuple(logits.shape) and not float(ops.max(ops.abs(logits - y)))
    if not same or use.is_conv or use.is_embedding:
        return None
    return Head(use, None if uses[use] in selected else uses[use].matrix)


def _real_rows(x: Array, masks: Sequence[Array], most: int) -> list[Array]:
    """Cut the vectors at the real positions into parts of about one size."""
    real, rows = real_positions(x, masks), ops.reshape(x, (-1, x.shape[-1]))
    places = np.arange(rows.shape[0]) if real is None else np.flatnonzero(ops.to_numpy(real))
    parts = np.array_split(places, max(1, -(-len(places) // max(most, 64))))
    return [ops.take(rows, ops.tensor(part, like=rows)) for part in parts]


def kept(x: Array) -> Array:
    """Copy an array that the model may go on to change in place."""
    return ops.multiply(x, 1)
