"""Exchange cores with TensorLy's containers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gtnly import backend, checks, ops
from gtnly.backend import Array
from gtnly.operators.modes import Modes


def container(kind: type, cores: Sequence[Array], arrange: Callable[[list[Array]], Any]) -> Any:
    """Return copies of the cores in a container, on the backend that TensorLy is set to.

    Its functions would fail on arrays from any other.
    """
    like = cores[0] if backend.of(cores[0]) is backend.current() else None
    dtype = ops.dtype(cores[0]) if ops.dtype(cores[0]) in backend.current().dtypes else "float32"
    return kind(arrange([ops.tensor(core, dtype, like) for core in cores]))


def split_modes(modes: Sequence[int], outputs: int | None) -> tuple[Modes, Modes]:
    """Split a tensor's modes into a matrix's output and input modes."""
    if outputs is None and len(modes) % 2:
        raise ValueError(f"Pass out_modes, to say how many of the {len(modes)} modes are outputs.")
    count = len(modes) // 2 if outputs is None else checks.count(outputs, "out_modes")
    if not 0 < count < len(modes):
        raise ValueError(f"Each side needs a mode, but {count} of {len(modes)} would be outputs.")
    return tuple(modes[:count]), tuple(modes[count:])


def weighted_factors(cp: Any) -> list[Array]:
    """Return the factors of a `CPTensor`, with its weights spread evenly over them."""
    weights, factors = cp
    if weights is None:
        return list(factors)
    weights = ops.to_numpy(weights)
    shares = [np.abs(weights) ** (1 / len(factors))] * len(factors)
    shares[0] = shares[0] * np.sign(weights)
    return [
        ops.tensor(ops.to_numpy(x) * share, like=x)
        for x, share in zip(factors, shares, strict=True)
    ]
