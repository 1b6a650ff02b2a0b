"""Reading a convolution's padding, and padding an array with its own values."""

from __future__ import annotations

from typing import Any

from gtnly import checks, ops
from gtnly.backend import Array

PADDING_MODES = ("zeros", "reflect", "circular", "replicate")


def per_axis(value: Any, axes: int, name: str) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, list | tuple) else (value,) * axes
    if len(values) != axes:
        raise ValueError(f"{name} needs one value, or one for each of {axes} axes; got {value}.")
    return values


def checked_padding(padding: Any, axes: int) -> Any:
    if isinstance(padding, str):
        options = {"valid": ((0, 0),) * axes, "same": "same", "causal": "causal"}
        return checks.choice(padding, "padding", options)
    pairs = (per_axis(pair, 2, "padding") for pair in per_axis(padding, axes, "padding"))
    return tuple(tuple(checks.count(n, "padding", minimum=0) for n in pair) for pair in pairs)


def extended(x: Array, axis: int, before: int, after: int, mode: str) -> Array:
    """Pad one axis with its own values."""
    size = ops.shape(x)[axis]
    room = {"reflect": size - 1, "circular": size}.get(mode)
    if room is not None and x.shape[axis] is not None and max(before, after) > room:
        raise ValueError(
            f"An axis of size {size} is too short for {max(before, after)} of {mode} padding."
        )

    def part(start: Any, count: int) -> Array:
        return ops.narrow(x, axis, start, start + count)

    if mode == "circular":
        left, right = [part(size - before, before)], [part(0, after)]
    elif mode == "reflect":
        left, right = (
            [ops.flip(part(1, before), axis)],
            [ops.flip(part(size - 1 - after, after), axis)],
        )
    else:
        left, right = [part(0, 1)] * before, [part(size - 1, 1)] * after
    return ops.concatenate([*left, x, *right], axis) if before or after else x
