"""Several graphs on one mode."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gtnly import checks, ops
from gtnly.backend import Array
from gtnly.nn.activations import ActivationLike
from gtnly.nn.affine import Affine, check_keywords
from gtnly.operators import Context, as_operator


class MultiGraph(Affine):
    """Sums ``S_k X W_k`` over several shifts of one mode, each with its own weights.

    Parameters
    ----------
    shifts : dict or list of operators or matrices
        Include `gt.Identity` to keep each node's own features apart.
    weights : list of operators
        One for each shift, acting on the last axis.
    mode : int
        The axis of the nodes.
    bias, activation
        As in `Linear`.

    Examples
    --------
    >>> shifts = {"self": gt.Identity(9), "near": gt.graphs.gcn(gt.graphs.grid(3, 3))}
    >>> layer = gt.nn.MultiGraph(shifts, [gt.Dense(4, 8) for _ in shifts])
    >>> layer(gt.ops.tensor(np.ones((2, 9, 4)))).shape
    (2, 9, 8)
    """

    def __init__(
        self,
        shifts: Mapping[str, Any] | Sequence[Any],
        weights: Sequence[Any],
        *,
        mode: int = -2,
        bias: bool = True,
        activation: ActivationLike = None,
    ) -> None:
        if not isinstance(weights, list | tuple) or not len(shifts) == len(weights) > 0:
            raise ValueError(
                "MultiGraph needs at least one shift, and a list with a weight for each."
            )
        named = (
            shifts
            if isinstance(shifts, Mapping)
            else {f"graph{i}": s for i, s in enumerate(shifts)}
        )
        self.shifts = {name: as_operator(shift) for name, shift in named.items()}
        self.weights = [as_operator(weight, trainable=True) for weight in weights]
        for kind, operators in (("shifts", self.shifts.values()), ("weights", self.weights)):
            if len(shapes := {operator.shape for operator in operators}) > 1:
                raise ValueError(f"The {kind} need one shape; got {sorted(shapes)}.")
        self.mode = checks.count(mode, "mode", minimum=-64)
        self._set_tail(self.weights[0].shape[:1] if bias else None, activation)

    @property
    def keywords(self) -> tuple[str, ...]:
        return tuple(name for name, shift in self.shifts.items() if shift.dynamic)

    def forward(self, x: Array, **given: Array) -> Array:
        check_keywords(self, given)
        axis, nodes = (
            checks.axis(self.mode, len(x.shape)),
            next(iter(self.shifts.values())).shape[1],
        )
        if axis == len(x.shape) - 1 or x.shape[axis] not in (None, nodes):
            raise ValueError(
                f"MultiGraph expects {nodes} nodes on axis {self.mode}, before the features; the "
                f"input has shape {tuple(x.shape)}."
            )
        total = None
        for (name, shift), weight in zip(self.shifts.items(), self.weights, strict=True):
            if shift.dynamic or weight.shape[0] <= weight.shape[1]:  # shift the narrower side
                y = shift.act(weight.apply(x), axis, False, Context(x, given.get(name)))
            else:
                y = weight.apply(shift.act(x, axis))
            total = y if total is None else ops.add(total, y)
        return self._tail(total)

    def describe(self) -> str:
        return f"{self.weights[0].shape[1]} → {self.weights[0].shape[0]}{self._describe_tail()}"

    def config(self) -> dict[str, Any]:
        return {
            "shifts": self.shifts,
            "weights": self.weights,
            "mode": self.mode,
            **self._tail_config(),
        }
