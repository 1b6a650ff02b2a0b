"""Initial values for the cores of any factorized format."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gtnly import random
from gtnly.contract import Network, plan_rebuild, run

#: Up to this many numbers, a norm is worth computing exactly.
_SMALL = 2**16


def initial_cores(network: Network, shape: tuple[int, int]) -> list[np.ndarray]:
    """Draw cores, and scale them so that their matrix has a dense layer's variance, 1 / in.

    The entries of all cores get one size, so that one learning rate suits them all.
    """
    cores = [random.generator().standard_normal(shape) for shape in network.core_shapes]
    cores = [core / np.sqrt(np.mean(core**2)) for core in cores]
    outer = {*network.inputs, *network.outputs}
    if shape[0] * shape[1] <= _SMALL:  # padding could be a large part of it
        variance = np.mean(run(plan_rebuild(network), cores)[: shape[0], : shape[1]] ** 2)
    elif network.core_entries <= _SMALL:  # few draws, whose product strays far from its mean
        variance = _squared_norm(network, cores) / math.prod(network.sizes[x] for x in outer)
    else:
        variance = math.prod(size for label, size in network.sizes.items() if label not in outer)
    gain = math.exp(-math.log(variance * shape[1]) / 2 / len(cores))
    return [core * gain for core in cores]


def _squared_norm(network: Network, cores: Sequence[np.ndarray]) -> float:
    """Contract a chain with a copy of itself, a core at a time, without building its matrix."""
    outer = {*network.inputs, *network.outputs}
    terms = []
    for core, array in zip(network.cores, cores, strict=True):
        starred = tuple(x if x in outer else f"{x}*" for x in core.labels)
        terms += [(array, core.labels), (array, starred)]
    total, labels = terms[0]
    for i, (array, new) in enumerate(terms[1:], 2):
        numbers = {label: n for n, label in enumerate(dict.fromkeys(labels + new))}
        kept = tuple(x for x in numbers if any(x in later for _, later in terms[i:]))
        a, b, result = ([numbers[x] for x in group] for group in (labels, new, kept))
        total, labels = np.einsum(total, a, array, b, result, optimize=True), kept
    return float(total)
