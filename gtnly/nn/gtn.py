"""The Graph Tensor Network layer (the paper's equation 2), and its one-mode case."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from gtnly import checks, ops
from gtnly.backend import Array, of
from gtnly.contract import BATCH, Network, Plan, Planner, machine_for, run
from gtnly.nn.activations import ActivationLike
from gtnly.nn.affine import Affine, check_keywords
from gtnly.operators import Context, Identity, Operator, as_operator


class GTN(Affine):
    """Shifts a tensor along each domain mode and transforms it along each feature mode.

    The input is (..., *domains, *features), with any leading axes. The layer multiplies it by
    one operator along each mode, in the order and layout that cost least; `plan` shows them.

    Parameters
    ----------
    domains : dict or list, optional
        A graph shift for each domain mode: an operator, or a dense or SciPy sparse matrix, which
        stays constant. A number is the size of a mode to leave as it is. Keys name the modes.
    features : dict or list, optional
        Likewise a weight for each feature mode. A matrix here gives initial values to train from.
    bias : bool or "full"
        True adds one value for each output feature, and ``"full"`` one for each output element.
    activation : str or callable, optional

    Examples
    --------
    >>> layer = gt.nn.GTN(
    ...     domains={"time": gt.graphs.time_decay(6), "pixel": gt.graphs.gcn(gt.graphs.grid(3, 4))},
    ...     features={"variable": gt.Dense(27, 8)},
    ...     activation="tanh",
    ... )
    >>> layer(gt.ops.tensor(np.ones((32, 6, 12, 27)))).shape
    (32, 6, 12, 8)
    """

    def __init__(
        self,
        domains: Any = None,
        features: Any = None,
        *,
        bias: bool | Literal["full"] = True,
        activation: ActivationLike = None,
    ) -> None:
        self.domains = _named(domains, "domain", trainable=False)
        self.features = _named(features, "feature", trainable=True)
        if repeated := self.domains.keys() & self.features.keys():
            raise ValueError(f"The mode {min(repeated)!r} is named as both a domain and a feature.")
        if any(op.dynamic and op.shape[0] != op.shape[1] for op in self.operators.values()):
            raise ValueError("An operator that differs from sample to sample must be square.")
        if not isinstance(bias, bool) and bias != "full":
            raise ValueError(f"bias must be True, False or 'full'; got {bias!r}.")
        biased = self.out_shape if bias == "full" else self.out_shape[len(self.domains) :]
        self._set_tail(biased if bias else None, activation)
        self._planned = self._structure()
        self._planner = _planner_for(self._planned)

    @property
    def operators(self) -> dict[str, Operator]:
        """The operator of each mode, in the order of the axes."""
        return {**self.domains, **self.features}

    @property
    def in_shape(self) -> tuple[int, ...]:
        return tuple(operator.shape[1] for operator in self.operators.values())

    @property
    def out_shape(self) -> tuple[int, ...]:
        return tuple(operator.shape[0] for operator in self.operators.values())

    def _structure(self) -> list[tuple[str, Any, Any]]:
        return [
            (name, op.shape if _is_planned(op) else op.shape[0], op.kernel)
            for name, op in self.operators.items()
        ]

    def plan(self, batch: int | None = None) -> Plan:
        """Return the plan for this many inputs; by default, for an unknown number."""
        return self._current_planner()(batch)

    def _current_planner(self) -> Planner:
        structure = self._structure()
        if structure != self._planned:  # an operator has been replaced
            self._planned, self._planner = structure, _planner_for(structure)
        return self._planner

    def prepare(self) -> None:
        self._current_planner().prepare(["product"])

    @property
    def keywords(self) -> tuple[str, ...]:
        return tuple(name for name, operator in self.operators.items() if operator.dynamic)

    def forward(self, x: Array, **given: Array) -> Array:
        """Apply the layer. `given` has graphs for `PerSample` modes, and masks for `Attention`."""
        backend, operators, y = of(x), self.operators, x
        check_keywords(self, given)
        leading = backend.shape(x)[: self._first_mode(tuple(x.shape))]
        if factors := [op.factor() for op in operators.values() if _is_planned(op)]:
            if matrices := [factor for factor in factors if not callable(factor)]:
                y = ops.cast_like(x, matrices[-1])  # a host may narrow weights, and not shifts
                factors = [f if callable(f) else ops.cast_like(f, y) for f in factors]
            rows = backend.known(math.prod(leading))
            plan = self._current_planner()(rows, "product", machine_for(backend, x))
            y = run(plan, factors, y, (*leading, *self.out_shape))
        for axis, (name, operator) in enumerate(operators.items(), len(leading)):
            if operator.dynamic:
                y = operator.act(y, axis, False, Context(x, given.get(name)))
        return self._tail(y)

    def _first_mode(self, shape: tuple[Any, ...]) -> int:
        """Check the input's shape, and return the axis at which the layer's modes start."""
        expected = self.in_shape
        start = len(shape) - len(expected)
        if start >= 0 and shape[start:] == expected:
            return start
        names = list(self.operators)
        if start < 0:
            raise ValueError(
                f"GTN expects an input of shape (..., {', '.join(map(str, expected))}) for its "
                f"modes {', '.join(names)}; got {shape}."
            )
        given = shape[start:]
        for i, (size, wanted) in enumerate(zip(given, expected, strict=True)):
            if size not in (None, wanted):
                swaps = [
                    n for j, n in enumerate(names) if (given[j], expected[j]) == (wanted, size)
                ]
                unit = "nodes" if names[i] in self.domains else "features"
                raise ValueError(
                    f"GTN mode {names[i]!r} expects {wanted} {unit}, but axis {start + i} of the "
                    f"input {shape} has {size}."
                    + (f" Are {names[i]!r} and {swaps[0]!r} swapped?" if swaps else "")
                )
        return start

    def describe(self) -> str:
        return f"{self.in_shape} → {self.out_shape}{self._describe_tail()}"

    def config(self) -> dict[str, Any]:
        bias = self.bias is not None and (
            "full" if len(self.bias.shape) > len(self.features) else True
        )
        modes = {"domains": self.domains, "features": self.features}
        return {**modes, "bias": bias, "activation": self.activation}


def _is_planned(operator: Operator) -> bool:
    return not operator.dynamic and not isinstance(operator, Identity)


def _planner_for(structure: list[tuple[str, Any, Any]]) -> Planner:
    shapes = {name: shape for name, shape, _ in structure}
    return Planner(Network.of_modes(shapes, {name: kernel for name, _, kernel in structure}))


def _named(modes: Any, kind: str, trainable: bool) -> dict[str, Operator]:
    """Return the operators of a layer's domain or feature modes, by name."""
    if not isinstance(modes, Mapping):
        listed = [] if modes is None else modes if isinstance(modes, list | tuple) else [modes]
        modes = {f"{kind}{i}": mode for i, mode in enumerate(listed)}
    operators = {}
    for name, mode in modes.items():
        if not isinstance(name, str) or name in ("", BATCH):
            raise TypeError(f"A mode's name must be a word; got {name!r}.")
        try:
            is_size = isinstance(mode, int | np.integer)
            operators[name] = (
                Identity(checks.count(mode, "size")) if is_size else as_operator(mode, trainable)
            )
        except (TypeError, ValueError) as error:
            raise type(error)(f"GTN mode {name!r}: {error}") from None
    return operators


class Linear(Affine):
    """Applies any operator along the last axis, then a bias and an activation.

    Parameters
    ----------
    operator : Operator or matrix of shape (out, in)
        A matrix gives initial values to train from.
    bias : bool
    activation : str or callable, optional

    Examples
    --------
    >>> layer = gt.nn.Linear(gt.TT(576, 64, rank=4), activation="relu")
    >>> layer(gt.ops.tensor(np.ones((5, 576)))).shape
    (5, 64)
    """

    def __init__(
        self, operator: Any, *, bias: bool = True, activation: ActivationLike = None
    ) -> None:
        self.operator = as_operator(operator, trainable=True)
        self._set_tail(self.operator.shape[:1] if bias else None, activation)

    def forward(self, x: Array) -> Array:
        return self._tail(self.operator.apply(x))

    def describe(self) -> str:
        return f"{self.operator.shape[1]} → {self.operator.shape[0]}{self._describe_tail()}"

    def config(self) -> dict[str, Any]:
        return {"operator": self.operator, **self._tail_config()}
