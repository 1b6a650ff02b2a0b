"""Read a table from CSV, compressed CSV or Parquet, keeping the text of its cells."""

from __future__ import annotations

import csv
import lzma
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from gtnly.forecast.columns import distinct

#: A comma comes last, since it may be a decimal mark between the others.
_SEPARATORS = "\t;|,"
#: The header is among this many lines.
_LINES = 60


def is_parquet(file: Path) -> bool:
    return file.suffix.lower() in (".parquet", ".pq")


def read(file: Path, names: Sequence[str] = (), encoding: str = "utf-8-sig") -> pd.DataFrame:
    """Return a file's table. The header is the first full line, or the first with these names."""
    if is_parquet(file):
        with _explained(file):
            return pd.read_parquet(file)
    table = cells(file, names, encoding)
    header, table = table.iloc[0].tolist(), table.iloc[1:]
    if table.empty:
        raise ValueError(f"{str(file)!r} has a header, but no rows.")
    return table.set_axis(header, axis=1).reset_index(drop=True)


def cells(file: Path, names: Sequence[str] = (), encoding: str = "utf-8-sig") -> pd.DataFrame:
    """Return a CSV file's cells from the header on, stripped, without empty rows and columns."""
    text: dict[str, Any] = {"header": None, "na_filter": False, "encoding": encoding}
    with _explained(file):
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


@contextmanager
def _explained(file: Path) -> Iterator[None]:
    if not file.is_file():
        raise ValueError(f"There is no file {str(file)!r}.")
    try:
        yield
    except ImportError as error:
        raise ValueError(f"Reading {file.name!r} needs another package: {error}") from None
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{str(file)!r} cannot be decoded: {error}. Save it as CSV in UTF-8, or give its "
            "--encoding."
        ) from None
    except (
        ValueError,
        OSError,
        EOFError,
        csv.Error,
        lzma.LZMAError,
        zlib.error,
        zipfile.BadZipFile,
        tarfile.TarError,
    ) as error:
        raise ValueError(f"{str(file)!r} is not a table: {str(error).strip()}") from None
