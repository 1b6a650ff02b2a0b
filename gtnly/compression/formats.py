"""The formats in which a layer can be held, and which are fast enough to be chosen."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from gtnly import ranks
from gtnly.compression.host import Weight
from gtnly.decompose.layouts import Layout
from gtnly.nn.kernels import stages_of
from gtnly.operators import Operator
from gtnly.ranks import Ranks

FORMATS = ("lowrank", "blast", "tt", "kronecker", "tucker", "cp")
#: A format is worth choosing only if it takes at most this much of low rank's time.
_SLOWER = 1.6
#: The numbers of blocks to try, best first; and the most terms of a CP that is fitted unasked.
_BLOCKS, _MOST_TERMS = {"blast": (8, 4, 2)}, 1024
#: In a kernel of several positions, a parameter of CP does about as much as this many of low rank.
_KERNEL_WORTH = 1.7


class Candidate(NamedTuple):
    layout: Layout
    rank: Ranks

    @property
    def size(self) -> int:
        return self.layout.method().size(self.rank)

    @property
    def is_low_rank(self) -> bool:
        """Whether a side is too short for the format to be anything else."""
        return all(sum(n > 1 for n in side) <= 1 for side in (self.layout.outs, self.layout.ins))


def layout_for(weight: Weight, format: str, parameters: float = 0, blocks: int = 8) -> Layout:
    use, (rows, _) = weight.uses[0], weight.shape
    if use.is_conv and format in ("tt", "tucker", "cp"):  # so that it runs as small convolutions
        ins = use.template.in_modes
        if format == "tt":
            return Layout(format, weight.shape, (*[1] * len(ins), rows), (*ins, 1))
        return Layout(format, weight.shape, (rows,), ins)
    order = min(blocks, max(1, min(weight.shape) // 8)) if format == "blast" else 2
    return Layout.chosen(format, weight.shape, order=order, parameters=parameters)


def smallest(weight: Weight, format: str | None) -> int:
    """Return the parameters at rank 1."""
    return at_rank(weight, format, 1).size


def at_rank(weight: Weight, format: str | None, rank: int) -> Candidate:
    layout = layout_for(weight, format or "lowrank")
    return Candidate(layout, layout.method().capped((rank,)))


def within(weight: Weight, format: str, parameters: int, blocks: int = 8) -> Candidate:
    layout = layout_for(weight, format, parameters, blocks)
    method = layout.method()
    return Candidate(layout, ranks.largest_within(parameters, method.capped, method.size))


def worth(weight: Weight, format: str | None) -> float:
    """Return how many parameters of low rank one parameter is likely to be as good as."""
    use = weight.uses[0]
    spatial = use.is_conv and math.prod(use.template.kernel_size) >= 9
    return _KERNEL_WORTH if spatial and format in (None, "cp") else 1.0


def candidates(weight: Weight, parameters: int) -> Iterator[Candidate]:
    """Yield low rank, and then each format that fits and is faster than the dense layer."""
    yield (plain := within(weight, "lowrank", parameters))
    if any(use.is_embedding for use in weight.uses):  # its rows are looked up, not multiplied
        return
    use = weight.uses[0]
    if use.is_conv and math.prod(use.template.kernel_size) == 1:  # its chains are all low rank
        return
    limit = min(1, _SLOWER * relative_time(weight, plain))
    for format in ("tucker", "tt", "cp") if use.is_conv else FORMATS[1:]:
        options = (within(weight, format, parameters, n) for n in _BLOCKS.get(format, (0,)))
        usable = (x for x in options if x.size <= parameters and not x.is_low_rank)
        usable = (x for x in usable if format != "cp" or x.rank[0] <= _MOST_TERMS)
        yield from itertools.islice((x for x in usable if relative_time(weight, x) <= limit), 1)


def relative_time(weight: Weight, candidate: Candidate) -> float:
    """Estimate a layer's time as a share of the dense layer's, on a large batch."""
    use, operator = weight.uses[0], candidate.layout.blank(candidate.rank)
    if not use.is_conv:
        return operator.cost / use.template.operator.cost
    stages, positions = stages_of(operator, use.template.in_modes), 2**20
    return use.template.cost(positions, stages) / use.template.cost(positions, [])


def multiply_adds(weight: Weight, operator: Operator | None) -> int:
    """Return the multiply-adds for each output position, on a large batch."""
    use = weight.uses[0]
    if operator is None:
        return weight.size
    if not use.is_conv:
        return operator.plan().multiply_adds  # type: ignore[attr-defined]
    conv, stages = use.template, stages_of(operator, use.template.in_modes)
    count, positions = 0, math.prod(conv.stride)
    for stage in stages:
        positions //= math.prod(stage.on_axes(conv.stride, 1))
        each = math.prod(stage.channels) * math.prod(stage.on_axes(conv.kernel_size, 1))
        count += positions * each * (1 if stage is stages[-1] else conv.groups)
    return count or weight.size
