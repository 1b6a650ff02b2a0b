"""Find a table's columns by name, and read their text as numbers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gtnly.data.files import distinct
from gtnly.forecast.options import flag, listing

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "?", "<na>", ".")


def find(name: str, names: Sequence[str]) -> str | None:
    """Return the one of these names that is meant, in whatever letter case."""
    if name in names:
        return name
    alike = [x for x in names if x.casefold() == name.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def column(name: str, table: pd.DataFrame, option: str) -> str:
    if (found := find(name, list(table.columns))) is None:
        raise ValueError(
            f"There is no column {name!r}, which {flag(option)} names. The columns are "
            f"{listing(table.columns, 30)}."
        )
    return found


def _spelling(mark: str) -> str:
    """Return the pattern of a number with this decimal mark."""
    group = "[," if mark == "." else "[."
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group} '\u00a0\u202f]\d{{3}})+)"
    return rf"[-+\u2212]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"


def _words(texts: pd.Index, number: np.ndarray) -> np.ndarray:
    return ~(number | texts.str.lower().isin(MISSING))


class Numbers:
    """Reads the columns of one table, which share a decimal mark."""

    def __init__(self, table: pd.DataFrame, decimal: str | None) -> None:
        self.table, self.decimal = table, decimal
        self._texts: dict[Any, tuple[np.ndarray, pd.Index, dict[str, np.ndarray]]] = {}

    def __call__(self, name: Any) -> np.ndarray | None:
        """Return a column as numbers, or None if it is text."""
        if self.table[name].dtype.kind not in "biuf":
            codes, texts, fits = self._spellings(name)
            number = fits["."] | fits[","]
            # A few stray words among numbers are mistakes, and must not make them a category.
            if _words(texts, number)[codes].sum() > 0.1 * number[codes].sum():
                return None
        return self.required(name)

    def required(self, name: Any) -> np.ndarray:
        """Return a column that must be numbers."""
        values = self.table[name]
        if values.dtype.kind in "biuf":
            return values.to_numpy("float64", na_value=np.nan)
        codes, texts, fits = self._spellings(name)
        mark = self.decimal or self._mark(name)
        if (wrong := _words(texts, fits[mark])).any():
            shown = texts[codes[wrong[codes]][0]]
            raise ValueError(
                f"The column {name + 1 if isinstance(name, int) else name!r} has {shown!r} where a "
                f"number with the decimal mark {mark!r} belongs. Correct or empty the cell"
                + (
                    f", or choose columns with {flag('covariates')}."
                    if isinstance(name, str)
                    else "."
                )
            )
        plain = texts.where(fits[mark], "nan").str.replace("\u2212", "-")
        if mark == "," or plain.str.contains("[, '\u00a0\u202f]").any():
            plain = plain.str.replace(rf"[^-+\deEna{mark}]", "", regex=True).str.replace(",", ".")
        return plain.to_numpy().astype("float64")[codes]

    def _spellings(self, name: Any) -> tuple[np.ndarray, pd.Index, dict[str, np.ndarray]]:
        if name not in self._texts:
            codes, texts = distinct(self.table[name])
            point = np.asarray(texts.str.fullmatch(_spelling(".")), bool)
            comma = np.asarray(texts.str.fullmatch(_spelling(",")), bool)
            self._texts[name] = codes, texts, {".": point, ",": comma}
        return self._texts[name]

    def _shown(self, name: Any) -> str | None:
        """Return the decimal mark that more of a column's spellings fit."""
        fits = self._spellings(name)[2]
        lead = int(fits["."].sum()) - int(fits[","].sum())
        return None if not lead else "." if lead > 0 else ","

    @cached_property
    def _shown_by_any(self) -> str | None:
        texts = (name for name, kind in self.table.dtypes.items() if kind.kind not in "biufM")
        return next(filter(None, map(self._shown, texts)), None)

    def _mark(self, name: Any) -> str:
        """Return the decimal mark that this column shows, or else that the others do."""
        _, texts, fits = self._spellings(name)
        doubtful = texts[fits["."] & fits[","] & texts.str.contains("[.,]")]
        if mark := self._shown(name) or (self._shown_by_any if len(doubtful) else None):
            return mark
        separator = self.table.attrs.get("separator", ",")
        usual = "," if separator == ";" else "."
        if not len(doubtful) or doubtful.str.contains(usual, regex=False).all():
            return usual if len(doubtful) else "."
        raise ValueError(
            f"In the column {name!r}, {doubtful[0]!r} may have a decimal mark or a thousands "
            f"separator. Give the decimal mark with {flag('decimal')}."
        )
