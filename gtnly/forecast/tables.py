"""Turn long and wide tables into readings on a grid."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gtnly.data.files import distinct, text_of
from gtnly.forecast import cells, grid, names, roles, times
from gtnly.forecast.columns import MISSING, Numbers, column, find
from gtnly.forecast.options import FILE, Options, flag
from gtnly.forecast.readings import Layout, Readings

_ENDINGS = re.compile(r"(\.(csv|tsv|txt|parquet|pq|gz|bz2|xz|zip|zst))+$", re.IGNORECASE)


class _Part(NamedTuple):
    """One table's time columns, and its others with numbers or lower-case labels."""

    times: pd.DataFrame
    nodes: pd.Series | None
    values: pd.DataFrame


def readings_of(
    tables: Mapping[str, pd.DataFrame], options: Options, layout: Layout | None = None
) -> Readings:
    """Return the readings of some named tables.

    With a `layout` from earlier readings, they get its nodes, variables and clock.
    """
    tables = {name: _flat(table) for name, table in tables.items()}
    options = options if layout else roles.settled(next(iter(tables.values())), options)
    parts = []
    for name, table in tables.items():
        try:
            parts.append(_part(table, name, options, layout))
        except ValueError as error:
            raise ValueError(f"{name}: {error}" if name else str(error)) from None
    when = pd.concat([part.times for part in parts], ignore_index=True)
    when = times.parsed(when, options.time, options) if options.time else _row_numbers(parts)
    values, earlier = _joined([part.values for part in parts]), layout.nodes if layout else None
    if options.target is None:  # wide: a column for each node
        if values.columns.empty:
            raise ValueError("The table has no column of readings.")
        nodes = earlier or list(values)
        codes = np.tile(names.Names(nodes).of_readings(values.columns).astype("int32"), len(values))
        owners = np.repeat(np.arange(len(parts)), [len(part.values) for part in parts])
        when = grid.localized(when, owners, options.timezone).repeat(values.shape[1])
        values = pd.DataFrame({"value": values.to_numpy("float64").ravel()})
    else:
        nodes, codes = names.of_rows(pd.concat([part.nodes for part in parts]), when, earlier)
        when = grid.localized(when, codes, options.timezone)
    if values.iloc[:, 0].isna().all():
        raise ValueError(f"There are no readings of {options.target or 'any node'!r}.")
    if layout is None:
        labels = {
            x: sorted(values[x].dropna().unique()) for x in values if values[x].dtype == object
        }
        clock = grid.inferred(when, options.step)
        layout = Layout(nodes, list(values), labels, clock, ordered=options.target is None)
        options = replace(options, covariates=list(values)[1:])
    for name, labels_of in layout.labels.items():
        found = pd.Index(labels_of, dtype=object).get_indexer(values[name])
        values[name] = np.where(found < 0, np.nan, found)
    return cells.gridded(values, grid.ticks_of(when, layout.clock, options), codes, layout, options)


def _flat(table: Any) -> pd.DataFrame:
    """Return a frame whose columns have distinct text names, and include a meaningful index."""
    table = table.to_frame() if isinstance(table, pd.Series) else table
    if table.empty:
        raise ValueError("The table has no rows.")
    table = table.set_axis([text_of(name) for name in table.columns], axis=1)
    if table.index.dtype.kind not in "iu" or table.index.name is not None:
        levels = [text_of(x) or " " * n for n, x in enumerate(table.index.names)]
        index = table.index.to_frame(index=False).set_axis(levels, axis=1)
        index = index.drop(columns=list(set(levels) & set(table.columns)))
        attrs, table = table.attrs, pd.concat([index, table.reset_index(drop=True)], axis=1)
        table.attrs = attrs
    if len(twice := table.columns[table.columns.duplicated()]):
        raise ValueError(f"Two columns have the name {twice[0]!r}. Does the table lack a header?")
    return table


def _part(table: pd.DataFrame, file: str, options: Options, layout: Layout | None) -> _Part:
    time = [column(name, table, "time") for name in options.time]
    numbers, when = Numbers(table, options.decimal), table[time].set_axis(options.time, axis=1)
    if options.target is None:
        values = {name: numbers(name) for name in table if name not in (*time, "")}
        if text := [name for name, x in values.items() if x is None]:
            raise ValueError(
                f"The column {text[0]!r} holds text, so is no node's readings. Name the columns "
                f"with {flag('time')}, and in a long table {flag('node')} and {flag('target')}."
            )
        return _Part(when, None, pd.DataFrame(values, table.index))
    if options.node in (None, FILE):
        stem = _ENDINGS.sub("", Path(file).name)
        node, nodes = None, pd.Series(stem if options.node else options.target, table.index)
    else:
        nodes = table[node := column(options.node, table, "node")]
    target = column(options.target, table, "target")
    if target in (*time, node):
        raise ValueError(f"The column {target!r} cannot be the target and the time or node too.")
    values = {options.target: numbers.required(target)}
    unnamed = [name for name in table if name not in (*time, node, target, "")]
    for name in unnamed if options.covariates is None else options.covariates:
        own = column(name, table, "covariates")
        is_label = layout and name in layout.labels
        if own != target:
            found = None if is_label else numbers.required(own) if layout else numbers(own)
            values[name] = _labels(table[own]) if found is None else found
    return _Part(when, nodes, pd.DataFrame(values, table.index))


def _labels(values: pd.Series) -> pd.Series:
    codes, texts = distinct(values)
    texts = texts.str.casefold()
    return pd.Series(texts.where(~texts.isin(MISSING), None)[codes], values.index, object)


def _row_numbers(parts: list[_Part]) -> pd.Index:
    """Count rows where there are no times. Each node's rows, and several files, follow in turn."""
    if parts[0].nodes is not None:
        nodes = pd.concat([part.nodes for part in parts], ignore_index=True).astype(str)
        if nodes.nunique() > 1:
            return pd.Index(nodes.groupby(nodes).cumcount())
    count = sum(len(part.values) for part in parts)
    return parts[0].values.index if len(parts) == 1 else pd.RangeIndex(count)


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Put tables below each other, matching their columns by name."""
    seen: dict[str, None] = {}
    renamed = []
    for table in tables:
        known = list(seen.keys() - set(table))
        renamed.append(
            table.rename(columns={x: find(x, known) or x for x in table if x not in seen})
        )
        seen |= dict.fromkeys(renamed[-1])
    joined = pd.concat(renamed, ignore_index=True)
    for name in joined:
        if len({table[name].dtype for table in renamed if name in table}) > 1:
            joined[name] = _labels(joined[name])  # numbers in one file, and text in another
    return joined
