"""Measure a decomposition's error and size."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gtnly import ops
from gtnly.decompose import containers, small
from gtnly.decompose.dense import DenseTensor
from gtnly.decompose.gaps import Completion
from gtnly.decompose.intake import Input
from gtnly.decompose.methods.base import Factors, Method
from gtnly.decompose.methods.cp import CP
from gtnly.decompose.methods.ring import Ring
from gtnly.decompose.methods.tt import TrainSVD
from gtnly.decompose.methods.tucker import Tucker
from gtnly.decompose.run import Run
from gtnly.operators import LowRank, Operator


def opened(result: Any) -> tuple[Method, Factors]:
    """Return the method that understands a container, and its factors as that method has them."""
    if isinstance(result, LowRank):
        return CP(result.shape), [small.wide(x) for x in result.cores]
    if isinstance(result, Operator):  # a Tucker tensor that is all core
        return Tucker(result.shape), [small.wide(result.map_arrays(_double).dense()), None, None]
    kind, arrays = containers.unpack(result)
    if kind == "tucker":
        host = [x if isinstance(x, np.ndarray) else small.wide(x) for x in arrays[1:]]
        bases = [None if containers.is_identity(x) else small.wide(x) for x in host]
        return Tucker(result.shape), [small.wide(arrays[0]), *bases]
    factors = [small.wide(x) for x in arrays]
    if kind == "cp":
        return CP(result.shape), [factors[1] * factors[0], *factors[2:]]
    cores = [x.reshape(len(x), -1, x.shape[-1]) for x in factors]
    return (Ring if kind == "ring" else TrainSVD)([x.shape[1] for x in cores]), cores


def parts(result: Any) -> Iterator[np.ndarray]:
    """Yield the tensor that a container or operator stands for, in consecutive parts."""
    method, factors = opened(result)
    if not isinstance(result, containers.KINDS["tt_matrix"]):
        yield from method.parts(factors, np.asarray)
        return
    pairs = [
        size for pair in zip(result.left_shape, result.right_shape, strict=True) for size in pair
    ]
    tensor = small.chain(factors).reshape(pairs)
    yield tensor.transpose([*range(0, len(pairs), 2), *range(1, len(pairs), 2)])


def parameters(result: Any) -> int:
    """Return how many numbers a decomposition holds, as `keep` counts them.

    A CP's weights belong to its factors, and a Tucker's identities hold nothing.

    >>> gt.decompose.parameters(gt.decompose.cp(np.ones((4, 5, 6)), rank=2))
    30
    """
    if isinstance(result, Operator):
        return result.num_parameters()
    return sum(x.size for x in opened(result)[1] if x is not None)


def error(tensor: Any, result: Any, mask: Any = None) -> float:
    """Return the norm of the residual over the tensor's, on the cells that `mask` marks.

    `result` is a container or an operator. A container is rebuilt a part at a time, in double
    precision, so this suits memory-mapped and sparse tensors.

    >>> x = np.diag([4.0, 3.0])
    >>> round(gt.decompose.error(x, gt.decompose.tt(x, rank=1)), 6)
    0.6
    """
    data = Input(tensor, mask)
    method, factors = opened(result)
    kind = "operator" if isinstance(result, Operator) else containers.unpack(result)[0]
    quantized = kind == "tt" and math.prod(data.shape) == math.prod(method.shape)
    if data.shape != tuple(result.shape) and not quantized:
        raise ValueError(f"The tensor has the shape {data.shape}, but the factors {result.shape}.")
    if kind == "tt_matrix":
        data.interleave()
    wide = np.result_type(data.home.dtype, *(x for x in factors if x is not None))
    data.home = data.home._replace(dtype=wide)
    data.make_dense(only_if_small=method.sparse and mask is None)
    mirrored = data.column_major and data.shape == method.shape
    source, flags, scale = data.prepared(mirrored)
    if mirrored:
        method, factors = method.mirror(), method.mirrored(factors)
    factors = [factors[0] / (scale or 1), *factors[1:]]
    with Run("error", progress=False):
        if scale == 0:
            return math.inf if mask is None and any(x.any() for x in parts(result)) else 0.0
        if isinstance(source, DenseTensor) and flags is not None:
            return Completion(method, source, flags).error(factors)
        return method.error(source, factors)


def _double(x: Any) -> Any:
    return ops.cast(x, "float64") if ops.is_floating(x) else x
