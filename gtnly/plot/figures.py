"""Figures that need no display, and the rendering of a sketch."""

from __future__ import annotations

import io
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path as Curve

from gtnly.plot.sketch import Edge, Node, Sketch
from gtnly.storage.atomic import replace_file

INK, GREEN, ORANGE, BLUE = "#30343b", "#3f9d6b", "#e08a2e", "#3b76b8"
_FILLS = {
    "data": "#cfe0f3",
    "shift": "#cdebd9",
    "weight": "#fbdfbc",
    "function": "#eceef1",
    "frame": "none",
}
_INCHES_PER_UNIT, _MAX_INCHES = 0.62, 120
#: Names come from users, so a dollar sign in one must not start a formula.
TEXT: dict[str, Any] = {"ha": "center", "va": "center", "color": INK, "parse_math": False}


class Picture(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def to_bytes(self, format: str) -> bytes:
        """Return the contents of an SVG, PNG or PDF file."""
        stream = io.BytesIO()
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gtnly"}):
            metadata = {"Date": None} if format == "svg" else None
            self.savefig(stream, format=format, dpi=150, facecolor="white", metadata=metadata)
        return stream.getvalue()

    def _repr_svg_(self) -> str:
        return self.to_bytes("svg").decode()

    def _repr_png_(self) -> bytes:
        return self.to_bytes("png")


def saved(figure: Picture, path: str | PathLike[str] | None) -> Picture:
    if path is not None:
        file = Path(path).expanduser()
        if file.suffix.lower() not in (".svg", ".png", ".pdf"):
            raise ValueError(
                f"The picture's name must end in .svg, .png or .pdf; got {file.name!r}."
            )
        replace_file(file, figure.to_bytes(file.suffix[1:].lower()))
    return figure


def of_sketch(sketch: Sketch) -> Picture:
    width, height = sketch.width + 0.2, sketch.height + 0.4
    scale = min(1, _MAX_INCHES / _INCHES_PER_UNIT / max(width, height))
    figure = Picture(figsize=(width * _INCHES_PER_UNIT * scale, height * _INCHES_PER_UNIT * scale))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.1, width - 0.1), ylim=(-height / 2, height / 2))
    axes.set_axis_off()
    for edge in sketch.edges:
        _draw_edge(axes, edge, scale)
    for node in sketch.nodes:
        _draw_node(axes, node, scale)
    return figure


def _draw_edge(axes: Any, edge: Edge, scale: float) -> None:
    x, y = (edge.x + edge.to_x) / 2, (edge.y + edge.to_y) / 2
    points = [(edge.x, edge.y), (x + 2 * edge.bend, y), (edge.to_x, edge.to_y)]
    curve = Curve(points, [Curve.MOVETO, Curve.CURVE3, Curve.CURVE3])
    axes.add_patch(PathPatch(curve, fill=False, color=INK, linewidth=1.1 * scale, zorder=1))
    if edge.x == edge.to_x:
        axes.text(x + edge.bend + 0.07, y, edge.text, **{**TEXT, "ha": "left"}, size=7.5 * scale)
    elif edge.y == edge.to_y:
        axes.text(x, y + 0.16, edge.text, **TEXT, size=7.5 * scale)
    elif edge.text:  # off the middle, where slanted edges may cross
        top_y, top_x = max((edge.y, edge.x), (edge.to_y, edge.to_x))
        shift = 0.28 * (abs(edge.y - edge.to_y) > 1.5)
        ground = {"fc": "white", "ec": "none", "pad": 1}
        axes.text(
            x + shift * (top_x - x),
            y + shift * (top_y - y),
            edge.text,
            **TEXT,
            size=7.5 * scale,
            bbox=ground,
        )


def _draw_node(axes: Any, node: Node, scale: float) -> None:
    x, y, text, kind, width, height = node
    if kind == "junction":
        axes.plot(x, y, "o", color=INK, markersize=5 * scale)
        axes.text(x + 0.38 * (y > 0), y - 0.28 * (y <= 0), text, **TEXT, size=7.5 * scale)
        return
    if kind != "caption":
        rounding = 0.1 if kind in ("function", "frame") else 0.3
        style = f"round,pad=0,rounding_size={rounding}"
        corner = x - width / 2, y - height / 2
        dashes = "--" if kind == "frame" else "-"
        axes.add_patch(
            FancyBboxPatch(
                corner,
                width,
                height,
                boxstyle=style,
                fc=_FILLS[kind],
                ec=INK,
                ls=dashes,
                lw=scale,
                zorder=2,
            )
        )
    upright = len(text) > 3 and width <= 0.6 < height
    y += height / 2 - 0.25 if kind == "frame" else 0
    font = {"style": "italic", "size": 7.5 * scale} if kind == "caption" else {"size": 9 * scale}
    axes.text(x, y, text, **TEXT, **font, rotation=90 * upright, zorder=3)
