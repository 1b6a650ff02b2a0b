"""Read a table from CSV, compressed CSV or Parquet, keeping the text of its cells."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gtnly.data.text import explained

#: A comma comes last, since it may be a decimal mark between the others.
_SEPARATORS = "\t;|,"
#: The header is among this many lines.
_LINES = 60


def is_parquet(file: Path) -> bool:
    return file.suffix.lower() in (".parquet", ".pq")


def read(file: Path, names: Sequence[str] = (), encoding: str = "utf-8-sig") -> pd.DataFrame:
    """Return a file's table. The header is the first full line, or the first with these names."""
    if is_parquet(file):
        with explained(file):
            return pd.read_parquet(file)
    table = cells(file, names, encoding)
    header, table = table.iloc[0].tolist(), table.iloc[1:]
    if table.empty:
        raise ValueError(f"{str(file)!r} has a header, but no rows.")
    return table.set_axis(header, axis=1).reset_index(drop=True)


def cells(file: Path, names: Sequence[str] = (), encoding: str = "utf-8-sig") -> pd.DataFrame:
    """Return a CSV file's cells from the header on, stripped, without empty rows and columns."""
    text: dict[str, Any] = {"header": None, "na_filter": False, "encoding": encoding}
    with explained(file):
        raw = {"sep": "\x1f", "quoting": csv.QUOTE_NONE, "skip_blank_lines": False, "names": [0]}
        lines = pd.read_csv(file, nrows=_LINES, dtype=str, **raw, **text)[0].tolist()
        separator, start = _header(lines, names)
        table = pd.read_csv(
            file, sep=separator, skiprows=start, dtype=object, skipinitialspace=True, **text
        )
    table = table.apply(_stripped)
    filled = table != ""
    table = table.loc[filled.any(axis=1), filled.any(axis=0)]
    if table.empty:
        raise ValueError(f"{str(file)!r} is empty.")
    table.attrs["separator"] = separator
    return table


def _stripped(column: pd.Series) -> pd.Series:
    """Return a column as categories, which take little memory and are quick to convert."""
    codes, texts = distinct(column)
    merged, texts = pd.factorize(texts)
    return pd.Series(pd.Categorical.from_codes(merged[codes], texts), column.index)


def _header(lines: list[str], names: Sequence[str]) -> tuple[str, int]:
    """Return the separator, and the number of lines above the header."""
    for separator in _SEPARATORS:
        rows = [
            next(csv.reader([x], delimiter=separator, skipinitialspace=True), []) for x in lines
        ]
        rows = [[cell.strip().casefold() for cell in row] for row in rows]
        widths = Counter(len(row) for row in rows[::-1] if any(row))
        if (width := max(widths, key=lambda n: widths[n], default=0)) > 1:
            break
    full = {n: row for n, row in enumerate(rows) if any(row) and len(row) >= width - 1}
    used = {i for row in full.values() if len(row) == width for i, cell in enumerate(row) if cell}
    wanted = {name.casefold() for name in names}
    named = (n for n, row in full.items() if wanted and wanted <= set(row))
    # The first column, which holds the times or the names, often has no name itself.
    whole = (
        n
        for n, row in full.items()
        if len(row) == width
        and not row[0].startswith("# ")
        and sum(bool(row[i]) for i in used if i) > (len(used) - 1) / 2 - (len(used) == 1)
    )
    return separator, next(named, next(whole, 0))


def distinct(values: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Return a code for each cell, and the text of each code. An empty cell has the text ""."""
    codes, found = pd.factorize(values, use_na_sentinel=False)
    return codes, pd.Index([text_of(x) for x in found.tolist()], dtype=object)


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if not isinstance(value, tuple) and pd.isna(value):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
