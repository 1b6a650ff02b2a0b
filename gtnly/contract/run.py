"""Run plans on arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gtnly import ops
from gtnly.backend import Array, Backend, of
from gtnly.contract.memory import Memory
from gtnly.contract.plan import Plan, View


def run(
    plan: Plan,
    cores: Sequence[Any],
    x: Array = None,
    shape: Sequence[Any] = (),
    lookup: Callable[[Array, Sequence[str]], Array] | None = None,
    memory: Memory | None = None,
) -> Array:
    """Run a plan on `x`, and give the result this shape. Without `x`, rebuild the matrix.

    Where the network has a kernel, `cores` has the function that applies it. For a plan that
    looks up rows, `lookup` picks them from a matrix whose rows follow the given labels. A plan
    that merges cores beforehand keeps the results in `memory`.
    """
    values = dict(zip(plan.cores, cores, strict=True))
    for merge in plan.merges:
        group = [values.pop(name) for name in merge.cores]
        values[merge.result.name] = _merged(merge, group, memory or Memory())
    if x is not None:
        values["x"] = x
    b = of(*[value for value in values.values() if not callable(value)])
    for result, left, right, kernel, outer, labels in plan.steps:
        first = _viewed(b, values.pop(left.name), left, left.shape)
        if right is None:
            values[result] = values.pop(kernel)(first) if lookup is None else lookup(first, labels)
            b = of(*[value for value in values.values() if not callable(value)])
        elif outer:
            second = _viewed(b, values.pop(right.name), right, _upright(right))
            values[result] = b.multiply(b.reshape(first, _upright(left)), second)
        else:
            second = _viewed(b, values.pop(right.name), right, right.shape)
            values[result] = b.matmul(first, second, left.transposed, right.transposed)
    return _viewed(b, values[plan.result.name], plan.result, tuple(shape) or plan.result.shape)


def _merged(plan: Plan, cores: list[Array], memory: Memory) -> Array:
    b = of(*cores)
    key = b.name, plan.lines, plan.result
    return b.call(partial(memory.recall, b.plain, key, lambda *x: run(plan, x)), *cores)


def _viewed(b: Backend, x: Array, view: View, shape: tuple[Any, ...]) -> Array:
    if view.order:
        x = b.transpose(b.reshape(x, view.split), view.order)
    return b.reshape(x, shape)


def _upright(view: View) -> tuple[int, ...]:
    """Return the shape of a row or column vector after its transpose, which moves no data."""
    *stack, m, n = view.shape
    return (*stack, n, m) if view.transposed else view.shape


def along(x: Array, axis: int, factor: Array | Callable[[Array], Array], layout: str) -> Array:
    """Apply a matrix, or a function on rows or columns, along one axis of `x`."""
    b, shape = of(x), ops.shape(x)
    before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
    left, right = math.prod(before), math.prod(after)
    if not callable(factor):
        matrix, columns = factor, b.known(right) if after else 1
        if columns is None or columns >= 8 or not before:
            y = ops.matmul(matrix, ops.reshape(x, (left, size, right) if before else (size, right)))
            return ops.reshape(y, (*before, matrix.shape[0], *after))
        return along(x, axis, lambda rows: ops.matmul(rows, matrix, transpose_b=True), "rows")
    if layout == "rows":
        y = factor(ops.reshape(ops.moveaxis(x, axis, -1), (left * right, size)))
        return ops.moveaxis(ops.reshape(y, (*before, *after, y.shape[1])), -1, axis)
    y = factor(ops.reshape(ops.moveaxis(x, axis, 0), (size, left * right)))
    return ops.moveaxis(ops.reshape(y, (y.shape[0], *before, *after)), 0, axis)
