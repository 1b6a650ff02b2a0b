"""A backend that notes each primitive, and the reverse pass over those notes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any

from gtnly.autodiff.node import Node
from gtnly.autodiff.rules import RULES, WITHOUT_GRADIENT, refuse
from gtnly.backend.base import FLOATS, Array, Backend, DisconnectedError, Gradients, Objective


def value_of(x: Any) -> Any:
    return x.value if type(x) is Node else x


def ancestors(outputs: Iterable[Any], since: int = 0) -> list[Node]:
    """Return the nodes that the outputs were computed from, in order, from serial `since` on."""
    found: dict[int, Node] = {}
    pending = list(outputs)
    while pending:
        node = pending.pop()
        if type(node) is Node and node.serial >= since and node.serial not in found:
            found[node.serial] = node
            pending += node.args
    return [found[serial] for serial in sorted(found)]


class Tape(Backend):
    """Runs each primitive on an inner backend and returns a `Node` that remembers it."""

    def __init__(self, inner: Backend) -> None:
        super().__init__(inner.dtypes)
        self.inner, self.name = inner, inner.name
        self.floats = {inner.dtypes.get(name) for name in FLOATS}
        for name in (*RULES, *WITHOUT_GRADIENT):
            setattr(self, name, partial(self._note, name))
        if not hasattr(inner, "convolve_gradient"):
            del self.convolve  # it is then composed of primitives
        if type(inner).attention is not Backend.attention:
            vars(self)["attention"] = refuse  # that kernel beats replaying its parts

    def _note(self, primitive: str, *args: Any) -> Array:
        values, traced, varies = list(args), False, False
        for i, arg in enumerate(args):
            if type(arg) is Node:
                values[i], traced, varies = arg.value, True, varies or arg.varies
        value = getattr(self.inner, primitive)(*values)
        if varies or (traced and primitive in RULES):
            return Node(self, value, primitive, args, varies)
        return value

    def from_numpy(self, array: Array, like: Array = None) -> Array:
        return self.inner.from_numpy(array, value_of(like))

    def accelerated(self, x: Array) -> bool:
        return self.inner.accelerated(value_of(x))

    def settled(self, arrays: Sequence[Array]) -> bool:
        inputs = all(type(x) is not Node or x.primitive == "input" for x in arrays)
        return inputs and self.inner.settled([value_of(x) for x in arrays])

    @property
    def plain(self) -> Backend:
        return self.inner

    def to_numpy(self, x: Array) -> Array:
        return self.inner.to_numpy(x.concrete())

    def indices(self, like: Array) -> Array:
        return self.inner.indices(value_of(like))

    def zeros(self, shape: tuple[int, ...], like: Array) -> Array:
        return self.inner.zeros(shape, value_of(like))

    def fuses_recurrence(self, x: Array) -> bool:
        return self.inner.fuses_recurrence(value_of(x)) and refuse()

    def at(self, a: Array, b: Array) -> Array:
        """Return ``a @ b``, where either may be a vector."""
        y = self.matmul(
            a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b, False, False
        )
        y = y[..., 0, :] if a.ndim == 1 else y
        return y[..., 0] if b.ndim == 1 else y

    def value_and_grad(self, objective: Objective, parameters: Sequence[Array]) -> Gradients:
        # Parameters that are nodes already belong to an outer derivative or to a recording,
        # which must see the reverse pass too. Otherwise it runs on plain arrays.
        nested = any(type(p) is Node for p in parameters)
        leaves = self.watched(parameters)
        value, others = objective(list(leaves))
        gradients = self.reverse(value, leaves, nested)
        if nested:
            return value, others, gradients
        return value_of(value), [value_of(x) for x in others], gradients

    def watched(self, arrays: Sequence[Array]) -> list[Node]:
        """Return the nodes to compute from, for `reverse` to find these arrays' gradients."""
        return [
            Node(self, value_of(x), "identity", (x,), type(x) is Node and x.varies) for x in arrays
        ]

    def reverse(
        self, output: Array, leaves: list[Node], nested: bool, seed: Array = None
    ) -> list[Array]:
        """Return the leaves' gradients, given the output's, which is 1 by default."""
        b = self if nested else self.inner
        active = {leaf.serial for leaf in leaves}
        path = []
        for node in ancestors([output], since=leaves[-1].serial + 1):
            differentiable = node.primitive not in WITHOUT_GRADIENT and node.dtype in self.floats
            if differentiable and any(type(a) is Node and a.serial in active for a in node.args):
                active.add(node.serial)
                path.append(node)

        if type(output) is not Node or output.serial not in active:
            raise DisconnectedError
        seed = self.inner.add(self.zeros((), output), 1.0) if seed is None else seed
        totals = {output.serial: seed}
        for node in reversed(path):
            if (g := totals.pop(node.serial, None)) is None:
                continue
            rule = RULES["add" if node.primitive == "identity" else node.primitive]
            operands = (node, *node.args) if nested else [node.value, *map(value_of, node.args)]
            for i, arg in enumerate(node.args):
                if type(arg) is Node and arg.serial in active:
                    part = _fitted(b, rule(b, i, g, *operands), arg.value)
                    total = totals.get(arg.serial)
                    totals[arg.serial] = part if total is None else b.add(total, part)
        return [
            totals[leaf.serial] if leaf.serial in totals else self.zeros(leaf.shape, leaf)
            for leaf in leaves
        ]


def _fitted(b: Backend, gradient: Array, x: Array) -> Array:
    """Undo the broadcasting and the type promotion that `x` underwent."""
    if gradient.shape != x.shape:
        shape = (1,) * (len(gradient.shape) - len(x.shape)) + tuple(x.shape)
        axes = tuple(i for i, n in enumerate(gradient.shape) if n != shape[i])
        gradient = b.reshape(b.sum(gradient, axes, False) if axes else gradient, tuple(x.shape))
    return gradient if gradient.dtype == x.dtype else b.cast(gradient, b.dtype_names[x.dtype])


@cache
def tape_for(backend: Backend) -> Tape:
    """Return the tape over a backend."""
    return Tape(backend)
