"""Turn a weight or a graph shift into a factorized operator."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gtnly import backend, checks, operators, ops
from gtnly.decompose.goal import LOWEST_TOL, Goal
from gtnly.decompose.intake import Input
from gtnly.decompose.methods.base import Factors, Method
from gtnly.decompose.methods.blast import Blast
from gtnly.decompose.methods.cp import CP
from gtnly.decompose.methods.ring import Ring
from gtnly.decompose.methods.tt import TrainSVD
from gtnly.decompose.methods.tucker import Tucker
from gtnly.decompose.run import Run
from gtnly.decompose.solve import solve
from gtnly.operators.factorized import Factorized
from gtnly.operators.modes import Modes, Size
from gtnly.ranks import Rank

#: For each format, its operator and the method that fits it.
FORMATS: dict[str, tuple[type[Factorized], type[Method]]] = {
    "tt": (operators.TT, TrainSVD),
    "qtt": (operators.TT, TrainSVD),
    "tucker": (operators.Tucker, Tucker),
    "cp": (operators.CP, CP),
    "ring": (operators.Ring, Ring),
    "lowrank": (operators.LowRank, CP),
    "kronecker": (operators.Kronecker, CP),
    "blast": (operators.Blast, Blast),
}
#: Under `keep`, these formats take fewer modes rather than pass these ranks, at which they would
#: be slow both to fit and to apply.
_PRACTICAL_RANK: dict[type[Method], int] = {CP: 256, Ring: 12}


def matrix(
    weight: Any,
    format: str = "tt",
    rank: Rank | None = None,
    *,
    keep: float | None = None,
    tol: float | None = None,
    in_modes: Size | None = None,
    out_modes: Size | None = None,
    order: int | None = None,
    sweeps: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Any:
    """Approximate a real (out, in) matrix by a factorized operator.

    The other arguments are as in `tt`. This minimises the error of the matrix itself, which is
    not what keeps a pretrained network working.

    Parameters
    ----------
    weight : dense or sparse matrix, or operator
    format : {"tt", "qtt", "tucker", "cp", "ring", "lowrank", "kronecker", "blast"}
        ``"qtt"`` is a TT whose modes are all 2.
    in_modes, out_modes : sequence of int, optional
        By default each side is split as the operator's constructor splits it. Modes that cover
        more than the side pad it.
    order : int, optional
        How many modes to split a side into; for ``"blast"``, how many blocks.

    Returns
    -------
    Operator
        Trainable, with the weight's backend, device and floating-point dtype.

    Examples
    --------
    >>> gt.decompose.matrix(gt.graphs.time_decay(1024, 0.9), "qtt", tol=1e-4).num_parameters()
    144
    """
    name = format.replace("_", "").replace("-", "") if isinstance(format, str) else format
    kind, fitter = checks.choice(name, "format", FORMATS)
    goal, data = Goal.checked(rank, keep, tol), Input(weight)
    if len(data.shape) != 2:
        raise ValueError(f"Expected an (out, in) matrix; got the shape {data.shape}.")
    if data.home.dtype.kind == "c":
        raise TypeError("Operators are real. For a complex matrix, use gt.decompose.tt_matrix.")
    shape = data.shape
    if name.lower() == "qtt":
        bits = [max(1, (size - 1).bit_length()) for size in shape]
        out_modes, in_modes = ((1,) * (max(bits) - n) + (2,) * n for n in bits)
    ins, outs = kind.modes_for(in_modes or shape[1], out_modes or shape[0], order)
    if goal.keep and not (in_modes or out_modes or order or kind.paired):
        while len(ins) > 1 and _impractical(fitter(outs + ins), goal.keep * math.prod(shape)):
            ins, outs = kind.modes_for(shape[1], shape[0], len(ins) - 1)
    if math.prod(outs) < shape[0] or math.prod(ins) < shape[1]:
        raise ValueError(f"The modes {outs} by {ins} do not cover a matrix of shape {shape}.")

    dtype = (
        data.dtype if data.dtype in data.home.backend.dtypes.keys() & LOWEST_TOL.keys() else None
    )
    if goal.tol is not None and dtype in ("float16", "bfloat16"):
        if goal.tol < LOWEST_TOL[dtype]:
            dtype = None
        else:  # leave room for rounding the cores, whose errors are unrelated to the truncation's
            goal = Goal(tol=math.sqrt(goal.tol**2 - (LOWEST_TOL[dtype] / 2) ** 2))
    data.allow_for(goal.tol)
    dtype = dtype if dtype and data.home.dtype == "float32" else data.home.dtype.name

    modes = _arranged(data, outs, ins, kind.paired)
    sweeps = None if sweeps is None else checks.count(sweeps, "sweeps", minimum=0)
    with Run(name, seed, progress):
        factors = solve(fitter(modes, sweeps), data, goal, entries=math.prod(shape))
    cores, ranks = _cores(kind, factors, len(outs))
    with backend.using(data.home.backend.name):
        operator = kind.from_config(in_modes=ins, out_modes=outs, rank=ranks, shape=shape)
    shapes = operator.planner.network.core_shapes
    operator.cores = [
        ops.tensor(
            core.reshape(core_shape),
            dtype,
            like=operator.cores[0] if data.home.like is None else data.home.like,
        )
        for core, core_shape in zip(balanced(cores), shapes, strict=True)
    ]
    return operator


def _impractical(method: Method, parameters: float) -> bool:
    most = _PRACTICAL_RANK.get(type(method))
    return most is not None and method.size(method.capped((most,))) < parameters


def _arranged(data: Input, outs: Modes, ins: Modes, paired: bool) -> Modes:
    """Pad the matrix and put its modes in the order of the cores. Return the tensor's shape."""
    if outs + ins != data.shape or paired:
        data.pad((math.prod(outs), math.prod(ins)))
        data.reshape(outs + ins)
    if not paired:
        return outs + ins
    data.interleave()
    return tuple(o * i for o, i in zip(outs, ins, strict=True))


def _cores(kind: type[Factorized], factors: Factors, outputs: int) -> tuple[Factors, Modes]:
    """Return a method's factors in the operator's order, and its ranks."""
    if kind is operators.TT:
        return factors, (*map(len, factors), 1)
    if kind is operators.Ring:
        return factors, tuple(map(len, factors))
    if kind is operators.Blast:
        return factors, factors[0].shape[-1:]
    head, *matrices = factors
    if kind is operators.Tucker:
        return [*matrices[:outputs], head, *matrices[outputs:]], head.shape
    shares = np.where(head > 0, head, 1) ** (
        1 / len(matrices)
    )  # only one may be zero, or none learns
    matrices = [matrices[0] * (head > 0) * shares, *(x * shares for x in matrices[1:])]
    return [x.T for x in matrices] if kind.paired else matrices, head.shape


def balanced(cores: Factors) -> Factors:
    """Give the entries of all cores one size, so that one learning rate and dtype suit them all."""
    peaks = [float(abs(core).max()) for core in cores]
    if not all(peaks):
        return cores
    sizes = [peak * np.sqrt(np.mean((x / peak) ** 2)) for x, peak in zip(cores, peaks, strict=True)]
    common = np.exp(np.mean(np.log(sizes)))
    return [core / size * common for core, size in zip(cores, sizes, strict=True)]
