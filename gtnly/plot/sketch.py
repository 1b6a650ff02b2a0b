"""Drawings as plain geometry, and the ways to put them together. A lane is one unit high."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

#: The length of an edge between two stages, which leaves room for its label.
GAP = 1.5


class Node(NamedTuple):
    x: float
    y: float
    text: str
    #: "data", "shift", "weight", "function", "junction", "frame" or "caption".
    kind: str
    width: float = 0.6
    height: float = 0.6


class Edge(NamedTuple):
    x: float
    y: float
    to_x: float
    to_y: float
    text: str = ""
    #: How far the middle lies to the side of the straight line.
    bend: float = 0.0


class Port(NamedTuple):
    """An open edge."""

    x: float
    y: float
    name: str
    size: int | None

    @property
    def text(self) -> str:
        return ": ".join(str(part) for part in (self.name, self.size) if part)


Item = TypeVar("Item", Node, Edge, Port)


@dataclass
class Sketch:
    """Lies between x = 0 and `width`, and is centred on y = 0."""

    width: float
    height: float
    nodes: list[Node] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)

    def place(self, part: Sketch, x: float, y: float) -> Sketch:
        """Draw another sketch into this one, and return it as it was moved."""

        def moved(items: list[Item]) -> list[Item]:
            return [item._replace(x=item.x + x, y=item.y + y) for item in items]

        self.nodes += moved(part.nodes)
        self.edges += [e._replace(to_x=e.to_x + x, to_y=e.to_y + y) for e in moved(part.edges)]
        return Sketch(
            part.width, part.height, inputs=moved(part.inputs), outputs=moved(part.outputs)
        )


def lanes(count: int) -> list[float]:
    """Return the heights of lanes, from the top down."""
    return [(count - 1) / 2 - i for i in range(count)]


def box(text: str, kind: str, inputs: Sequence[Port], outputs: Sequence[Port]) -> Sketch:
    """Return one node that spans its ports."""
    ports = [*inputs, *outputs]
    low, high = min((p.y for p in ports), default=0), max((p.y for p in ports), default=0)
    width = 0.6 if high > low or len(text) < 3 else 0.3 + 0.13 * len(text)
    node = Node(width / 2, (low + high) / 2, text, kind, width, high - low + 0.6)
    ends = [p._replace(x=0) for p in inputs], [p._replace(x=width) for p in outputs]
    return Sketch(width, 2 * max(high, -low) + 1, [node], [], *ends)


def stacked(parts: Sequence[Sketch]) -> Sketch:
    """Put sketches one above another."""
    whole = Sketch(max(p.width for p in parts), sum(p.height for p in parts))
    top = whole.height / 2
    for part in parts:
        placed = whole.place(part, (whole.width - part.width) / 2, top - part.height / 2)
        whole.inputs += placed.inputs
        whole.outputs += placed.outputs
        top -= part.height
    return whole


def chained(parts: Sequence[Sketch]) -> Sketch:
    """Put sketches side by side and join their ports, through a reshape where they differ."""
    whole = Sketch(0, max(p.height for p in parts))
    for part in parts:
        ours, theirs = ([p.size for p in ports] for ports in (whole.outputs, part.inputs))
        fits = len(ours) == len(theirs) and all(
            None in pair or pair[0] == pair[1] for pair in zip(ours, theirs, strict=True)
        )
        if ours and theirs and not fits:
            padded = math.prod(n or 1 for n in ours) != math.prod(n or 1 for n in theirs)
            _append(
                whole,
                box("resize" if padded else "reshape", "function", whole.outputs, part.inputs),
            )
        _append(whole, part)
    return whole


def _append(whole: Sketch, part: Sketch) -> None:
    first = not whole.width
    left = 0 if first else whole.width + GAP
    placed = whole.place(part, left, 0)
    for a, b in zip(whole.outputs, placed.inputs, strict=False):
        text = Port(0, 0, a.name or b.name, a.size or b.size).text
        whole.edges.append(Edge(a.x, a.y, b.x, b.y, text))
    whole.inputs = placed.inputs if first else whole.inputs
    whole.width, whole.outputs = left + part.width, placed.outputs


def closed(part: Sketch) -> Sketch:
    """Draw the open edges."""
    left, right = (GAP if ports else 0.2 for ports in (part.inputs, part.outputs))
    whole = Sketch(left + part.width + right, part.height)
    placed = whole.place(part, left, 0)
    whole.edges += [Edge(0.2, p.y, p.x, p.y, p.text) for p in placed.inputs]
    whole.edges += [Edge(p.x, p.y, whole.width - 0.2, p.y, p.text) for p in placed.outputs]
    return whole


def framed(
    title: str, parts: dict[str, Sketch], inputs: Sequence[Port], outputs: Sequence[Port]
) -> Sketch:
    """Put named sketches in a frame, for a module that combines them by its own code."""
    captioned = []
    for name, part in parts.items():
        row = Sketch(closed(part).width, part.height + 0.3)
        row.place(closed(part), 0, -0.15)
        row.nodes.append(Node(row.width / 2, row.height / 2 - 0.1, name, "caption"))
        captioned.append(row)
    inner = stacked(captioned)
    width = max(inner.width, 0.14 * len(title) + 0.4)
    height = max(inner.height + 0.7, *(2 * abs(p.y) + 0.6 for p in (*inputs, *outputs)), 0)
    whole = Sketch(width, height + 0.3, [Node(width / 2, 0, title, "frame", width, height)])
    whole.place(inner, (width - inner.width) / 2, -0.25)
    whole.inputs = [p._replace(x=0) for p in inputs]
    whole.outputs = [p._replace(x=width) for p in outputs]
    return whole
