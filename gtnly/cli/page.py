"""The parts of an HTML page that needs no other file. All text is escaped here."""

from __future__ import annotations

import base64
import warnings
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; color: #30343b }
body { max-width: 70em; margin: 2em auto; padding: 0 1em; overflow-wrap: break-word }
table { border-collapse: collapse; margin: 1em 0; display: block; overflow-x: auto }
th, td { padding: 0.25em 0.8em; border-bottom: 1px solid #e3e5e8; text-align: left }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
td:not(:last-child) { white-space: nowrap }
img { max-width: 100% }
"""


def page(title: str, parts: Iterable[str]) -> bytes:
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width">',
            f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>",
            *parts,
            "</html>",
        ]
    ).encode(errors="replace")


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def facts(pairs: Iterable[tuple[str, str]]) -> str:
    rows = (f"<tr><th>{escape(label)}</th><td>{escape(text)}</td></tr>" for label, text in pairs)
    return f"<table>{''.join(rows)}</table>"


def table(rows: Sequence[Sequence[str]], numbers: range) -> str:
    """Lay out rows below a header. The columns in `numbers` are aligned to the right."""

    def line(cells: Sequence[str], tag: str) -> str:
        opening = (f"<{tag}{' class=number' * (n in numbers)}>" for n in range(len(cells)))
        return "".join(f"{x}{escape(cell)}</{tag}>" for x, cell in zip(opening, cells, strict=True))

    lines = (f"<tr>{line(row, 'td' if n else 'th')}</tr>\n" for n, row in enumerate(rows))
    return f"<table>{''.join(lines)}</table>"


def picture(figure: Any, about: str) -> str:
    with warnings.catch_warnings():  # the browser draws the text, with its own fonts
        warnings.filterwarnings("ignore", "Glyph .* missing")
        data = base64.b64encode(figure.to_bytes("svg")).decode()
    return f'<img alt="{escape(about)}" src="data:image/svg+xml;base64,{data}">'
