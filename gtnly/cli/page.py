"""A compression report as one HTML page that needs no other file."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from html import escape

from gtnly import plot
from gtnly.compression import Report

_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; color: #30343b }
body { max-width: 70em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin: 1em 0 }
th, td { padding: 0.25em 0.8em; border-bottom: 1px solid #e3e5e8; text-align: left }
.layers :is(td, th):nth-child(n + 4):nth-child(-n + 7) { text-align: right }
.layers td:not(:last-child) { white-space: nowrap }
img { max-width: 100% }
"""


def of_report(report: Report, name: str) -> str:
    header, *rows = report.rows()
    chart = base64.b64encode(plot.compression(report).to_bytes("svg")).decode()  # type: ignore[attr-defined]
    title = escape(f"{name}, compressed")
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width">',
            f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
            "<table>",
            *(
                f"<tr><th>{escape(label)}</th><td>{escape(text)}</td></tr>"
                for label, text in report.totals()
            ),
            "</table>",
            *(f"<p>{escape(note)}</p>" for note in report.notes),
            f'<img alt="Size and error by layer" src="data:image/svg+xml;base64,{chart}">',
            '<h2>Layers</h2><table class="layers">',
            _row(header, "th"),
            *(_row(row, "td") for row in rows),
            "</table></html>",
        ]
    )


def _row(cells: Iterable[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
