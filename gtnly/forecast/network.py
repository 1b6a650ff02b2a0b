"""The forecaster's network: a linear forecast, and residual graph blocks that correct it."""

from __future__ import annotations

from typing import Any

import numpy as np

from gtnly import nn, ops, random
from gtnly.backend import Array
from gtnly.forecast.encoder import Windows
from gtnly.module import Assembled, Parameter
from gtnly.operators import Dense, Identity, LearnedGraph, LowRank, Operator, as_operator

#: The features of a node, the blocks, the filters over time, and the learned graph's rank.
_WIDTH, _BLOCKS, _FILTERS, _RANK = 48, 3, 4, 16
#: Up to the first number of nodes, each block learns a full matrix as its graph. Past the second,
#: the learned graph is of low rank, so that its cost stays linear.
FEW_NODES, _MANY_NODES = 32, 400


class GraphBlock(Assembled):
    """Adds to each node's features (nodes, batch, width) what it hears along several graphs."""

    def __init__(self, mix: nn.MultiGraph, out: nn.Linear) -> None:
        self.mix, self.out = mix, out

    def forward(self, x: Array) -> Array:
        return x + self.out(self.mix(x))


class ForecastNetwork(Assembled):
    """Maps the parts of `Windows` to a forecast (batch, horizon, nodes).

    `unit` is the size of the linear forecast's errors, in which changes are measured, and `paces`
    the size of each covariate's changes.
    """

    def __init__(self, unit: float, paces: np.ndarray, **layers: Any) -> None:
        self.unit = float(unit)
        self.paces: Array = ops.tensor(paces) if len(paces) else None
        self.near: Operator = layers["near"]
        #: From `linear_inputs` to the change from the last value. It is solved for, not trained.
        self.linear: nn.Linear = layers["linear"]
        #: Learned filters over the covariates' time mode.
        self.time: nn.GTN | None = layers["time"]
        self.encode: nn.Linear = layers["encode"]
        self.calendar: nn.Linear | None = layers["calendar"]
        self.nodes: nn.Embedding = layers["nodes"]
        self.blocks: nn.Sequential = layers["blocks"]
        self.decode: nn.Linear = layers["decode"]

    def forward(
        self,
        history: Array,
        gaps: Array,
        covariates: Array,
        labels: Array,
        courses: Array,
        calendar: Array,
    ) -> Array:
        # Nodes come first, so that a graph shift is one large product.
        known = linear_inputs(history, covariates, courses, self.near)
        last, window = ops.narrow(known, 2, 0, 1), history.shape[1]
        linear = self.linear(known)
        # Changes are small beside levels, so they come again, enlarged and with their tails cut.
        own, near = known[..., 1:window], known[..., window + 1 : 2 * window]
        apart = known[..., window : window + 1] - last
        changes = ops.concatenate([own, near, apart, linear], -1) * (0.5 / self.unit)
        parts = [_by_node(gaps[:, -3:]), known, ops.tanh(changes), ops.transpose(labels, (1, 0, 2))]
        if self.time is not None:
            latest = covariates[:, -3:]
            moves = (latest[:, 1:] - latest[:, :-1]) * (0.5 / self.paces)
            parts += [_by_node(self.time(covariates)), _by_node(ops.tanh(moves))]
        x = self.encode(ops.concatenate(parts, -1)) + self.nodes.table.dense()[:, None]
        if self.calendar is not None:
            x = x + self.calendar(calendar)
        y = last + linear + self.decode(self.blocks(ops.relu(x))) * self.unit
        return ops.transpose(y, (1, 2, 0))


def _by_node(x: Array) -> Array:
    """Turn (batch, steps, nodes, ...) into (nodes, batch, features)."""
    x = ops.moveaxis(x, 2, 0)
    return ops.reshape(x, (*ops.shape(x)[:2], int(np.prod(x.shape[2:]))))


def own_and_near(history: Array, near: Operator) -> Array:
    """Return (nodes, batch, features): the last value and changes; then the neighbours'."""
    last = history[:, -1:]
    own = _by_node(ops.concatenate([last, history[:, :-1] - last], 1))
    return ops.concatenate([own, near.act(own, 0)], -1)


def linear_inputs(history: Array, covariates: Array, courses: Array, near: Operator) -> Array:
    """Return `own_and_near`, and after it the cycles' courses and the latest covariates."""
    parts, now = [own_and_near(history, near)], slice(history.shape[1] - 1, history.shape[1])
    for n in range(courses.shape[1]):
        course = courses[:, n]
        parts += [_by_node(course[:, now]), _by_node(course - course[:, now])]
    if covariates.shape[3]:
        parts.append(_by_node(covariates[:, -2:]))
    return ops.concatenate(parts, -1)


def build(
    windows: Windows, graphs: dict[str, Any], linear: np.ndarray, unit: float
) -> ForecastNetwork:
    """Make a network for windows like these that starts as the linear forecast.

    `linear` is (horizon, features + 1), with the bias last.
    """
    (_, window, nodes, covariates), horizon = windows.covariates.shape, len(linear)
    shifts: dict[str, Operator] = {"self": Identity(nodes)}
    shifts |= {name: as_operator(matrix) for name, matrix in graphs.items()}
    shared = LearnedGraph(nodes, _RANK) if nodes <= _MANY_NODES else LowRank(nodes, nodes, _RANK)

    def block() -> GraphBlock:
        if nodes > 1:
            few = nodes <= FEW_NODES
            shifts["learned"] = Dense.from_matrix(_weights(nodes, nodes, 0.3)) if few else shared
        weights = [_weights(_WIDTH, _WIDTH, len(shifts) ** -0.5) for _ in shifts]
        mix = nn.MultiGraph(shifts, weights, mode=0, activation="relu")
        return GraphBlock(mix, nn.Linear(_weights(_WIDTH, _WIDTH, 0.3)))

    solved = nn.Linear(linear[:, :-1]).freeze()
    solved.bias = Parameter(linear[:, -1])
    filters, waves = min(window, _FILTERS), windows.calendar.shape[1]
    decays = np.linspace(0, 0.9, filters)[:, None] ** np.arange(window)[::-1]
    time = Dense.from_matrix(decays / decays.sum(1, keepdims=True))
    inputs = linear.shape[1] + 2 * (window - 1) + horizon + min(window, 3) + windows.labels.shape[2]
    encode = _weights(inputs + (filters + min(window - 1, 2)) * covariates, _WIDTH, 1)
    encode[:, : min(window, 3)] = 0  # if training has no gaps, a later one's flag must do nothing
    latest = windows.covariates[:: len(windows.covariates) * nodes // 50_000 + 1, -2:]
    return ForecastNetwork(
        unit,
        np.maximum((latest[:, -1] - latest[:, 0]).std((0, 1)), 0.01),
        near=shifts.get("given") or shifts.get("inferred") or shifts["self"],
        linear=solved,
        time=nn.GTN({"time": time, "node": nodes}, {"variable": covariates}, bias=False)
        if covariates
        else None,
        encode=nn.Linear(encode),
        calendar=nn.Linear(_weights(waves, _WIDTH, 0.1), bias=False) if waves else None,
        nodes=nn.Embedding(_weights(_WIDTH, nodes, 0.7)),
        blocks=nn.Sequential(nn.Dropout(0.1), *(block() for _ in range(_BLOCKS))),
        decode=nn.Linear(np.zeros((horizon, _WIDTH))),
    )


def row_cost(nodes: int) -> float:
    """Return the time that one node takes, against its time without a full learned graph."""
    return 1 + nodes / _MANY_NODES * (nodes <= _MANY_NODES)


def _weights(inputs: int, outputs: int, gain: float) -> np.ndarray:
    return random.generator().standard_normal((outputs, inputs)) * gain / inputs**0.5
