"""Read times as people write them."""

from __future__ import annotations

import calendar
import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from gtnly.data.files import distinct
from gtnly.forecast.columns import Numbers
from gtnly.forecast.options import Options, flag

PARTS = ("year", "month", "day", "hour", "minute", "second")
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DAY_AND_MONTH = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4}|\d{2})(?!\d)"
_YEAR = r"\d{4}|\d\d?[-/. ]\w+[-/. ]\d\d(?!:)"
_OFFSET = r"(?<=\d)\s?(Z|UTC|[+-]\d\d:?\d\d|(?<=:\d\d)[+-]\d\d)$"
_MONTHS = {name.lower(): n for n, name in enumerate(calendar.month_abbr) if name}


def parsed(table: pd.DataFrame, names: list[str], options: Options) -> pd.Index:
    """Return each row's time, as a date or a number, from one column or several."""
    if len(names) > 1 and all(name.lower() in (*PARTS, "quarter", "week") for name in names):
        return _assembled({name.lower(): table[name] for name in names})
    first, *others = (table[name] for name in names)
    if others and _is_whole(others[0]) and _is_whole(first) and len(str(first.iloc[0])) == 4:
        return _assembled(dict(zip(PARTS, (first, *others), strict=False)))
    if others and _is_whole(others[0]):  # a date, and then the hour and so on
        parts = zip(others, ("h", "m", "s"), strict=False)
        lapses = (pd.to_timedelta(_whole(part), unit) for part, unit in parts)
        return sum(lapses, parsed(table, names[:1], options))
    if others:
        first = first.astype(str).str.cat([x.astype(str) for x in others], sep=" ")
    if isinstance(first.dtype, pd.PeriodDtype):
        first = first.dt.to_timestamp()
    if first.dtype.kind == "M" and not first.isna().any():
        return pd.DatetimeIndex(first)
    codes, texts = distinct(first)
    if (texts == "").any():
        raise ValueError(f"A row has no time in the column {names[0]!r}.")
    return _of_texts(texts, names[0], options)[codes]


def look_like_dates(values: pd.Series) -> bool:
    if values.dtype.kind == "M" or isinstance(values.dtype, pd.PeriodDtype):
        return True
    pattern = r"\d{4}[-/]\d\d?|\d\d?([-/.])\d\d?\1\d\d|\d{4}\.\d\d?\.\d|\d{4}-?[QW]\d"
    months = rf"\b(?:{'|'.join(_MONTHS)})[a-z]*\W+\d"
    return bool(re.search(f"^(?:{pattern})|{months}", str(values.iloc[0]), re.IGNORECASE))


def _is_whole(values: pd.Series) -> bool:
    return bool(distinct(values)[1].str.fullmatch(r"\d+(?:[.,]0*)?").all())


def _whole(values: pd.Series) -> np.ndarray:
    codes, texts = distinct(values)
    found = [_MONTHS.get(x[:3].lower()) or re.sub(r"^[Qq]|[.,]0*$", "", x) for x in texts]
    for text, number in zip(texts, found, strict=True):
        if not re.fullmatch(r"\d{1,8}", str(number)):
            raise ValueError(f"The time column {values.name!r} has {text!r}, not a whole number.")
    return np.array(found).astype(int)[codes]


def _assembled(columns: dict[str, pd.Series]) -> pd.DatetimeIndex:
    parts = pd.DataFrame({name: _whole(values) for name, values in columns.items()})
    if "year" not in parts:
        raise ValueError(f"Times in several columns need a year; see {flag('time')}.")
    month = parts.get("month", 3 * parts.get("quarter", 1) - 2)
    days = {"year": parts.year, "month": month, "day": parts.get("day", 1)}
    if "week" in parts and "day" not in parts:  # ISO weeks, by their Mondays
        times = pd.to_datetime(days | {"month": 1, "day": 4}, errors="coerce")
        times += pd.to_timedelta(7 * (parts.week - 1) - times.dt.day_of_week, "D")
    else:
        times = pd.to_datetime(days, errors="coerce")
    for name, unit, most in [("hour", "h", 24), ("minute", "m", 59), ("second", "s", 60)]:
        if name in parts:
            times += pd.to_timedelta(parts[name].where(parts[name] <= most), unit)
    if times.isna().any():
        raise ValueError(f"There is no such time as {parts[times.isna()].iloc[0].to_dict()}.")
    return pd.DatetimeIndex(times)


def _of_texts(texts: pd.Index, name: str, options: Options) -> pd.Index:
    order = (options.date_format or "").lower()
    if order not in ("", "dmy", "mdy"):
        return _dates(texts, texts, options.date_format, options)
    if texts.str.fullmatch(r"(?:19|20)\d+").all() and texts.str.len().nunique() == 1:
        dates = pd.to_datetime(texts, format=_COMPACT.get(len(texts[0]), "-"), errors="coerce")
        if not dates.hasnans:
            return dates
    if texts.str.fullmatch(r"[-+]?\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?").all():
        counts = pd.Index(Numbers(pd.DataFrame({name: texts}), options.decimal).required(name))
        if "date" in name.lower() and 20_000 < counts.min() <= counts.max() < 80_000:
            return pd.to_datetime(counts, unit="D", origin="1899-12-30").round(
                "s"
            )  # a spreadsheet's
        return counts
    if texts.str.fullmatch(r"\d{4}-?W\d\d").all():
        return _dates(texts, texts.str.replace("-", "") + "1", "%GW%V%u", options)
    numbers = texts.str.extract(_DAY_AND_MONTH).astype(float)
    if numbers[0].isna().all():
        return _dates(texts, texts, None, options)
    orders = {"mdy": (0, r"\1/\2/\3"), "dmy": (1, r"\2/\1/\3")}
    readings = [
        _dates(texts, texts.str.replace(_DAY_AND_MONTH, spelling, regex=True), None, options)
        for key, (month, spelling) in orders.items()
        if order in ("", key) and not (numbers[month] > 12).any()
    ]
    if not readings:
        odd = [texts[numbers[n] > 12][0] for n in (0, 1) if (numbers[n] > 12).any()]
        raise ValueError(
            f"No one order of day and month{f' ({order})' * bool(order)} fits "
            f"{' and '.join(map(repr, odd))}. Give the order with {flag('date_format')}."
        )
    readings.sort(key=_regularity, reverse=True)
    best, *others = readings
    if others and not best.equals(others[0]) and not _is_clear(best, others[0]):
        raise ValueError(
            f"The date {texts[best != others[0]][0]!r} may have the day or the month first. Pass "
            f"{flag('date_format')} with dmy or mdy."
        )
    return best


def _regularity(times: pd.DatetimeIndex) -> float:
    """Return the share of the span that steps of about the usual length cover."""
    steps = np.diff(np.unique(times.as_unit("s").asi8))
    return float(steps[steps < 1.2 * np.median(steps)].sum() / steps.sum()) if len(steps) else 0


def _is_clear(best: pd.DatetimeIndex, other: pd.DatetimeIndex) -> bool:
    """Return whether one order of day and month gives a steady series, and the other bursts."""
    return _regularity(best) > 0.8 and _regularity(other) < 0.5


def _dates(shown: pd.Index, texts: pd.Index, format: Any, options: Options) -> pd.DatetimeIndex:
    def read(texts: pd.Index, utc: bool) -> pd.DatetimeIndex:
        with warnings.catch_warnings(action="ignore"):
            guess = pd.tseries.api.guess_datetime_format(texts[0])
            for attempt in [format] if format else ["ISO8601", *[guess] * bool(guess), "mixed"]:
                dates = pd.to_datetime(texts, format=attempt, errors="coerce", utc=utc)
                if not dates.hasnans:
                    break
        # Without a year, the parser would take the present one.
        wrong = dates.isna() if format else dates.isna() | ~texts.str.contains(_YEAR)
        if wrong.any():
            raise ValueError(
                f"{shown[wrong][0]!r} is not a date. Name the time column with {flag('time')}, or "
                f"give its spelling, such as %d.%m.%Y, with {flag('date_format')}."
            )
        return dates

    offsets = texts.str.extract(_OFFSET, expand=False).where(texts.str.contains(":"))
    if offsets.isna().all():
        return read(texts, False)
    if offsets.hasnans:
        raise ValueError(f"{shown[offsets.isna()][0]!r} has no time zone, though other times do.")
    dates = read(texts, True)
    if offsets.nunique() > 1 and not format and not options.timezone:
        wall = read(texts.str.replace(_OFFSET, "", regex=True), False)
        if (wall - wall.normalize()).nunique() == 1:  # daily, through summer and winter time
            return wall
    return dates.tz_convert(pd.Timestamp(f"2000-01-01 00:00 {offsets[dates.argmax()]}").tz)
