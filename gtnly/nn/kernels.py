"""A convolution kernel as an operator, and the small convolutions that stand for a factorized one.

The operator's matrix is the kernel (out, in / groups, *taps) with all but its first axis flattened.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from gtnly import checks, ops
from gtnly.backend import Array
from gtnly.contract import along
from gtnly.operators import CP, TT, Dense, LowRank, Operator, Tucker


def make_kernel(
    format: str, out: int, ins: tuple[int, ...], rank: Any, keep: float | None
) -> Operator:
    """Make a kernel whose input modes are the channels, then the taps."""
    kind = checks.choice(format, "format", {"dense": Dense, "cp": CP, "tucker": Tucker, "tt": TT})
    if kind is Dense:
        if rank is not None or keep is not None:
            raise ValueError("rank and keep need a format: 'cp', 'tucker' or 'tt'.")
        return Dense(math.prod(ins), out)
    if kind is TT:  # the train runs from the channels, through the taps, to the outputs
        return TT((*ins, 1), (*[1] * len(ins), out), rank, keep=keep)
    return kind(ins, (out,), rank, keep=keep)


class Stage(NamedTuple):
    """One convolution in a chain of them."""

    #: The kernel's (out, in) for each group, and the spatial axes that it spans.
    channels: tuple[int, int]
    axes: tuple[int, ...]
    depthwise: bool = False

    def on_axes(self, values: Sequence[Any], otherwise: Any) -> tuple[Any, ...]:
        """Keep the settings of the axes that this stage spans."""
        return tuple(x if axis in self.axes else otherwise for axis, x in enumerate(values))


def stages_of(operator: Operator, ins: tuple[int, ...]) -> list[Stage]:
    """Return a format's chain, if it has one: narrow the channels, mix over space, widen."""
    space, out = tuple(range(len(ins) - 1)), operator.shape[0]
    if type(operator) is LowRank:
        return [Stage((operator.rank, ins[0]), space), Stage((out, operator.rank), ())]
    if type(operator) is TT and (operator.in_modes, operator.out_modes[-1]) == ((*ins, 1), out):
        ranks = operator.rank[1:-1]
        first, last = ranks[0], ranks[-1]
        middle = [Stage((ranks[axis + 1], ranks[axis]), (axis,)) for axis in space]
    elif type(operator) is CP and (operator.in_modes, operator.out_modes) == (ins, (out,)):
        first = last = operator.rank
        # One pass over a small plane costs less than a pass for each axis.
        plane = space[-2:] if math.prod(ins[1:][-2:]) <= 49 else ()
        spans = [(axis,) for axis in space if axis not in plane] + [plane] * bool(plane)
        middle = [Stage((first, 1), axes, depthwise=True) for axes in spans]
    elif type(operator) is Tucker and (operator.in_modes, operator.out_modes) == (ins, (out,)):
        last, first = operator.rank[:2]
        middle = [Stage((last, first), space)]
    else:
        return []
    return [Stage((first, ins[0]), ()), *middle, Stage((out, last), ())]


def stage_weights(operator: Any, stages: list[Stage]) -> list[Array]:
    """Return each stage's kernel, to be reshaped to (out, in, *taps)."""
    cores = operator.cores
    if isinstance(operator, LowRank):
        return [ops.transpose(cores[1]), cores[0]]
    if isinstance(operator, TT):
        first, *middle, last = (
            ops.reshape(core, (core.shape[0], -1, core.shape[3])) for core in cores
        )
        spatial = [ops.transpose(core, (2, 0, 1)) for core in middle]
        return [ops.transpose(first[0]), *spatial, ops.transpose(last[:, :, 0])]
    if isinstance(operator, Tucker):
        last, core, first, *factors = cores
        for axis, factor in enumerate(factors, 2):
            core = along(core, axis, factor, "rows")
        return [ops.transpose(first), core, last]
    last, first, *factors = cores
    spatial = []
    for stage in stages[1:-1]:
        weight, *others = (ops.transpose(factors[axis]) for axis in stage.axes)
        for other in others:
            weight = ops.reshape(weight[:, :, None] * other[:, None, :], (operator.rank, -1))
        spatial.append(weight)
    return [ops.transpose(first), *spatial, last]
