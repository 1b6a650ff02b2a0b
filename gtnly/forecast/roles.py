"""Choose the columns of time, node and target that were not named, where there is one choice."""

from __future__ import annotations

from dataclasses import replace

import pandas as pd

from gtnly.forecast import times
from gtnly.forecast.columns import Numbers, column, find
from gtnly.forecast.options import FILE, Options, flag, listing

#: The names that a column of times may have, likeliest first. An index has none.
_TIME_NAMES = ["time", "date", "datetime", "timestamp", "ds", "period"]
_TIME_NAMES += ["year", "month", "week", "day", "step", "t", "index", ""]


def settled(table: pd.DataFrame, options: Options) -> Options:
    """Return the options with their columns chosen. A wide table has no node and no target."""
    time = [column(name, table, "time") for name in _time(table, options)]
    node, target, numbers = options.node, options.target, Numbers(table, options.decimal)
    others = [x for x in table if x not in time]
    if node is None and time and table.duplicated(time).any():
        texts = (x for x in others if x != target and numbers(x) is None)
        keys = [x for x in texts if not table.duplicated([*time, x]).any()]
        node = keys[0] if len(keys) == 1 else None
    if node is not None and target is None:
        node = node if node == FILE else column(node, table, "node")
        numeric = [x for x in others if x not in (node, "") and numbers(x) is not None]
        if len(numeric) != 1:
            raise ValueError(
                f"Name the column to forecast with {flag('target')}: {listing(numeric)}."
            )
        target = numeric[0]
    if target is None and options.covariates:
        raise ValueError(f"Covariates need a {flag('target')}.")
    return replace(options, time=time, node=node, target=target)


def _time(table: pd.DataFrame, options: Options) -> list[str]:
    names, given = list(table), options.time
    if given is not None:
        return given[0].split(",") if len(given) == 1 and find(given[0], names) is None else given
    if dated := [x for x in names if x != options.node and times.look_like_dates(table[x])]:
        hours = [x for name in ("time", "hour") if (x := find(name, names)) and x not in dated]
        has_hours = ":" in str(table[dated[0]].iloc[0])
        return dated[:1] if has_hours else dated[:1] + hours[:1]
    parts = [x for part in times.PARTS if (x := find(part, names))]
    if len(parts) > 1 and find("year", parts):
        return parts
    return [x for name in _TIME_NAMES if (x := find(name, names)) is not None][:1]
