"""Turn a model into a sketch of its tensor network."""

from __future__ import annotations

from collections.abc import Sequence

from gtnly import nn
from gtnly.module import Module
from gtnly.nn.activations import name_of
from gtnly.operators import Factorized, Identity, Operator, Product
from gtnly.plot.sketch import (
    GAP,
    Edge,
    Node,
    Port,
    Sketch,
    box,
    chained,
    closed,
    framed,
    lanes,
    stacked,
)


def sketch(model: Module) -> Sketch:
    """Return an operator with its open edges, or any other module acting on an input tensor."""
    if isinstance(model, Operator):
        return closed(_operator(model, "", "weight"))
    body = _layer(model, [])
    return (
        closed(chained([box("X", "data", [], body.inputs), body])) if body.inputs else closed(body)
    )


def _layer(layer: Module, incoming: Sequence[Port]) -> Sketch:
    """Sketch a layer, given the modes that reach it if they are known."""
    if isinstance(layer, nn.Sequential) and len(layer):
        return _sequence(layer.layers, incoming)
    if isinstance(layer, nn.GTN) and layer.operators:
        kinds = {name: "shift" if name in layer.domains else "weight" for name in layer.operators}
        body = stacked([_operator(op, name, kinds[name]) for name, op in layer.operators.items()])
        return _activated(_beside(body, incoming, len(kinds)), layer)
    if isinstance(layer, nn.Linear | Operator):
        operator = layer if isinstance(layer, Operator) else layer.operator
        body = _beside(
            _operator(operator, incoming[-1].name if incoming else "", "weight"), incoming, 1
        )
        return body if isinstance(layer, Operator) else _activated(body, layer)
    if isinstance(layer, nn.MultiGraph):
        return _activated(_multigraph(layer), layer)
    ports = list(incoming) or [Port(0, 0, "", None)]
    if not layer.children():
        name = name_of(layer.function) if isinstance(layer, nn.Activation) else type(layer).__name__
        return box(name, "function", ports, ports)
    parts = {path: _layer(child, []) for path, child in layer.children().items()}
    title = f"{type(layer).__name__} {layer.describe()}".strip()
    return framed(title, parts, ports, [Port(0, 0, "", None)])


def _multigraph(layer: nn.MultiGraph) -> Sketch:
    """Draw one term of the sum over the graphs."""
    rows = []
    for text, kind, mode, (out, size) in [
        ("Sₖ", "shift", "node", next(iter(layer.shifts.values())).shape),
        ("Wₖ", "weight", "feature", layer.weights[0].shape),
    ]:
        rows.append(box(text, kind, [Port(0, 0, mode, size)], [Port(0, 0, mode, out)]))
    term = stacked(rows)
    return chained(
        [term, box(f"sum of {len(layer.shifts)}", "function", term.outputs, term.outputs)]
    )


def _sequence(layers: Sequence[Module], incoming: Sequence[Port]) -> Sketch:
    """Chain layers. A `Flatten` shows only as the reshape, if any, that the next weight needs."""
    parts: list[Sketch] = []
    one_axis = False  # whether the lanes are modes of one axis, as after a Flatten
    for layer in layers:
        ports = chained(parts).outputs if parts else incoming
        if isinstance(layer, nn.Flatten):
            one_axis = True
            if layer is layers[-1]:
                parts.append(box("reshape", "function", ports, [Port(0, 0, "", None)]))
        elif isinstance(layer, nn.Linear | nn.GTN | nn.MultiGraph | Operator):
            parts.append(_layer(layer, [] if one_axis else ports))
            one_axis = not isinstance(layer, nn.GTN | nn.MultiGraph) and (
                one_axis or len(ports) <= 1
            )
        else:
            parts.append(_layer(layer, ports))
    return chained(parts)


def _beside(body: Sketch, incoming: Sequence[Port], axes: int) -> Sketch:
    """Add lanes for the modes in front of the last few axes. An axis's lanes share its name."""
    used = list(dict.fromkeys(port.name for port in incoming))[-axes:]
    return stacked([*(_wire(p.name, p.size) for p in incoming if p.name not in used), body])


def _wire(name: str, size: int | None) -> Sketch:
    port = Port(0.3, 0, name, size)
    return Sketch(0.6, 1, inputs=[port], outputs=[port])


def _activated(body: Sketch, layer: nn.GTN | nn.Linear | nn.MultiGraph) -> Sketch:
    if layer.activation is None:
        return body
    return chained([body, box(name_of(layer.activation), "function", body.outputs, body.outputs)])


def _operator(operator: Operator, mode: str, kind: str) -> Sketch:
    if isinstance(operator, Identity):
        return _wire(mode, operator.shape[0])
    if isinstance(operator, Product):
        return chained([_operator(part, mode, kind) for part in operator.parts[::-1]])
    if isinstance(operator, Factorized):
        return _cores(operator, mode, kind)
    name = type(operator).__name__
    text = ("S" if kind == "shift" else "W") if name in ("Dense", "Sparse", "TimeDecay") else name
    return box(
        text, kind, [Port(0, 0, mode, operator.shape[1])], [Port(0, 0, mode, operator.shape[0])]
    )


def _cores(operator: Factorized, mode: str, kind: str) -> Sketch:
    """Lay cores out in columns: those on inputs alone, those between, those on outputs alone."""
    network = operator.planner.network
    columns: dict[int, list[str]] = {}
    for core in network.cores:
        sides = [
            any(label in side for label in core.labels)
            for side in (network.inputs, network.outputs)
        ]
        columns.setdefault(sides[1] - sides[0], []).append(core.name)
    step = 1.4 * GAP
    places = {
        name: (0.3 + step * i, y)
        for i, (_, names) in enumerate(sorted(columns.items()))
        for name, y in zip(names, lanes(len(names)), strict=True)
    }
    result = Sketch(0.6 + step * (len(columns) - 1), max(map(len, columns.values())))
    shared = any(sum(x in c.labels for c in network.cores) > 2 for x in network.sizes)
    result.width += 0.9 * (shared and len(columns) == 1)  # room for the junction
    result.nodes = [Node(*place, name, kind) for name, place in places.items()]

    for label in dict.fromkeys([*network.inputs, *network.outputs, *network.sizes]):
        size, ends = (
            network.sizes[label],
            [places[c.name] for c in network.cores if label in c.labels],
        )
        if label in network.inputs or label in network.outputs:
            ports, left = (
                (result.inputs, True) if label in network.inputs else (result.outputs, False)
            )
            if len(ends) > 1:  # a mode that several cores share meets them at a junction
                ends = [_junction(result, ends, (0.3 if left else result.width - 0.3, 1), "")]
            (x, y), rim = ends[0], 0 if left else result.width
            result.edges.append(Edge(x, y, rim, y))
            ports.append(Port(rim, y, mode or label, size))
        elif len(ends) == 2:
            (x, y), (to_x, to_y) = ends
            result.edges.append(
                Edge(x, y, to_x, to_y, f"{label}: {size}", 0.6 * (x == to_x and abs(y - to_y) > 1))
            )
        elif len(ends) > 2:
            middle = {1: (1.2, 0.5), 2: (result.width / 2, 0.0), 3: (result.width / 2, -1.0)}[
                len(columns)
            ]
            _junction(result, ends, middle, f"{label}: {size}")
    return result


def _junction(
    result: Sketch, ends: Sequence[tuple[float, float]], at: tuple[float, float], text: str
) -> tuple[float, float]:
    result.nodes.append(Node(*at, text, "junction"))
    result.edges += [Edge(*end, *at) for end in ends]
    result.height = max(result.height, 2 * abs(at[1]) + 1)
    return at
