"""Read the facts of a knowledge graph."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

#: What a header may call each part.
_PARTS = (
    ("head", "subject", "source", "h", "s"),
    ("relation", "predicate", "r", "p"),
    ("tail", "object", "target", "t", "o"),
)


def read_triples(source: Any, *, encoding: str = "utf-8-sig") -> np.ndarray:
    """Return rows (head, relation, tail) of names, from a TSV or CSV file, a frame or a list.

    A header is optional. With one such as ``subject, object, predicate``, the columns may have
    any order, and there may be others.

    >>> gt.data.read_triples([("Paris", "is in", "France")]).shape
    (1, 3)
    """
    import pandas as pd  # slow to import

    from gtnly.data import files

    where = "The triples"
    if isinstance(source, str | PathLike):
        file, where = Path(source).expanduser(), f"The triples in {str(source)!r}"
        source = files.read(file) if files.is_parquet(file) else files.cells(file, (), encoding)
    table = pd.DataFrame(source if hasattr(source, "shape") else list(source))
    header = _order(table.iloc[0]) if len(table) else []
    order, table = header or _order(table.columns), table.iloc[1 if header else 0 :]
    if table.empty or not (order or table.shape[1] == 3):
        raise ValueError(
            f"{where} need rows of head, relation and tail, separated by tabs or commas; got "
            f"{len(table):,} rows of {table.shape[1]} columns."
        )
    columns = (files.distinct(table.iloc[:, n]) for n in order or range(3))
    rows = np.column_stack([texts.to_numpy()[codes] for codes, texts in columns])
    broken = [x for x in pd.unique(rows.ravel()) if not x or "\n" in x]
    if broken:
        row = rows[np.isin(rows, broken).any(1)][0].tolist()
        raise ValueError(f"{where} have an empty name, or an unclosed quote: {str(row)[:200]}.")
    return rows


def _order(header: Any) -> list[int]:
    """Return the columns of head, relation and tail, if this is a header."""
    names = [str(x).casefold() for x in header]
    found = [next((names.index(x) for x in part if x in names), None) for part in _PARTS]
    return [n for n in found if n is not None] if None not in found else []
