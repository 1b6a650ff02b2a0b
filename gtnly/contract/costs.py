"""What calls, products and copies cost on each kind of machine, in rough nanoseconds.

Only the ratios matter: they decide when it pays to copy an array into a better layout, or to make
fewer and larger products.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gtnly.backend import Array, Backend

#: The elements that a processor's cache holds.
_CACHED = 2**21


class Machine(NamedTuple):
    #: Any call into the backend, with its reshapes.
    call: float
    multiply_add: float
    #: A product with fewer columns than this takes as long as one with this many.
    tile: int
    #: Reading or writing an element in a product.
    touch: float
    #: Each matrix of a batched product.
    stacked: float
    #: In a permuted copy: each element, each unbroken run of them, and each element outside runs.
    copy: float
    copy_run: float
    copy_strided: float
    #: The further cost of each element of a product's result that is past the cache's size.
    spill: float = 0.0
    #: The time of an operator's own kernel, against its time on a CPU.
    kernel: float = 1.0
    #: Whether merged cores are kept from call to call.
    remembers: bool = False

    def matmul(self, stack: int, m: int, k: int, n: int) -> float:
        tiled = max(m, 4) * (k + 2) * max(n, self.tile if stack > 1 or m > 1 else 1)
        arithmetic = tiled * self.multiply_add
        each = self.stacked + arithmetic + (m * k + k * n + m * n) * self.touch
        return self.call + stack * each + max(stack * m * n - _CACHED, 0) * self.spill


CPU = Machine(3000, 1 / 120, 12, 0.12, 30, 0.3, 1.2, 0.3, spill=0.8)
#: The same, when no gradient is wanted for the cores.
CPU_INFERENCE = CPU._replace(remembers=True)
#: From a data-centre card's published rates. A launch costs as much as 100 million multiply-adds.
GPU = Machine(7000, 1 / 15_000, 32, 0.003, 2, 0.006, 0.004, 0.006, kernel=0.01)


def machine_for(backend: Backend, x: Array, cores: Sequence[Array] = ()) -> Machine:
    """Return the costs where `x` is, for a product with these cores."""
    if backend.accelerated(x):
        return GPU
    return CPU_INFERENCE if cores and backend.settled(cores) else CPU
