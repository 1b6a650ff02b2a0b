"""A tensor network, described by labels and sizes alone."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

Labels: TypeAlias = tuple[str, ...]

#: The label of all the input's leading axes together.
BATCH = "…"


class Kernel(NamedTuple):
    """A matrix that is applied by its own code, to vectors laid out as rows or as columns."""

    layout: Literal["rows", "columns"]
    #: Estimated nanoseconds for each vector.
    cost: float


class Core(NamedTuple):
    """A tensor of the network. A kernel's labels are (out, in)."""

    name: str
    labels: Labels
    kernel: Kernel | None = None


@dataclass(frozen=True)
class Network:
    """Cores that together map the axes `inputs` to the axes `outputs`.

    A label that is not an output is summed over. In a `chain`, neighbouring cores may be merged
    before they meet the input. Otherwise each acts on its own axis, and their order is free.
    """

    cores: tuple[Core, ...]
    inputs: Labels
    outputs: Labels
    label_sizes: tuple[tuple[str, int], ...]
    chain: bool

    @classmethod
    def of_factors(
        cls,
        cores: Iterable[Sequence[str]],
        inputs: Mapping[str, int],
        outputs: Mapping[str, int],
        bonds: Mapping[str, int],
    ) -> Network:
        """Describe a factorized matrix by the labels of its cores, in chain order."""
        named = tuple(Core(f"G{i}", tuple(labels)) for i, labels in enumerate(cores, 1))
        sizes = {**inputs, **outputs, **bonds}
        return cls(named, tuple(inputs), tuple(outputs), tuple(sizes.items()), chain=True)

    @classmethod
    def of_modes(
        cls, modes: Mapping[str, tuple[int, int] | int], kernels: Mapping[str, Kernel | None]
    ) -> Network:
        """Describe a Tucker product: each mode has a matrix's (out, in), or just its size."""
        cores, outputs, sizes = list[Core](), [], {}
        for name, shape in modes.items():
            if isinstance(shape, int):
                sizes[name] = shape
                outputs.append(name)
                continue
            out = name + "'"
            while out in modes or out in sizes:
                out += "'"
            sizes[out], sizes[name] = shape
            outputs.append(out)
            cores.append(Core(f"M{len(cores) + 1}", (out, name), kernels.get(name)))
        return cls(tuple(cores), tuple(modes), tuple(outputs), tuple(sizes.items()), chain=False)

    def transposed(self) -> Network:
        return replace(self, inputs=self.outputs, outputs=self.inputs)

    @cached_property
    def sizes(self) -> dict[str, int]:
        return dict(self.label_sizes)

    @property
    def core_shapes(self) -> list[tuple[int, ...]]:
        return [tuple(self.sizes[label] for label in core.labels) for core in self.cores]

    @property
    def core_entries(self) -> int:
        return sum(math.prod(shape) for shape in self.core_shapes)
