"""Turn a weight or a graph shift into a factorized operator."""

from __future__ import annotations

import math
from typing import Any

from gtnly.decompose.goal import LOWEST_TOL, Goal, checked_sweeps
from gtnly.decompose.intake import Input
from gtnly.decompose.layouts import Layout, format_name
from gtnly.decompose.run import Run
from gtnly.decompose.solve import solve
from gtnly.operators.modes import Size
from gtnly.ranks import Rank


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
    device: Any = None,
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
    format, goal = format_name(format), Goal.checked(rank, keep, tol)
    data = Input(weight, None, device)
    if len(data.shape) != 2:
        raise ValueError(f"Expected an (out, in) matrix; got the shape {data.shape}.")
    if data.home.dtype.kind == "c":
        raise TypeError("Operators are real. For a complex matrix, use gt.decompose.tt_matrix.")
    entries = math.prod(data.shape)
    size = 0 if order else entries * (goal.keep or 0)
    layout = Layout.chosen(format, data.shape, out_modes, in_modes, order, size)

    half = data.dtype in ("float16", "bfloat16") and data.dtype in data.home.backend.dtypes
    if half and goal.tol is not None and (half := goal.tol >= LOWEST_TOL[data.dtype]):
        # Leave room for rounding the cores, whose errors are unrelated to the truncation's.
        goal = Goal(tol=math.sqrt(goal.tol**2 - (LOWEST_TOL[data.dtype] / 2) ** 2))
    if layout.modes != data.shape or layout.kind.paired:
        data.rearrange(layout.folded)
    with Run(format, seed, progress):
        arrays = solve(layout.method(checked_sweeps(sweeps)), data, goal, entries)
    return layout.operator(arrays, data.dtype if half else data.home.dtype.name, data.home.like)
