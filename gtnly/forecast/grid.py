"""Find the regular grid that times lie on, and their ticks on it."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gtnly.forecast.clock import DAY, Clock
from gtnly.forecast.options import Options, flag

#: The grid may have at most this many steps for each one with a reading.
_EMPTY = 10


def localized(times: pd.Index, nodes: np.ndarray, zone: str | None) -> pd.Index:
    """Put times in a zone. Of an hour that comes twice, a node's first row is in summer time."""
    if zone is None:
        return times
    if not isinstance(times, pd.DatetimeIndex):
        raise ValueError(f"The times are plain numbers, so {flag('timezone')} does not apply.")
    try:
        if times.tz is not None:
            return times.tz_convert(zone)
        first = ~pd.MultiIndex.from_arrays([times, nodes]).duplicated()
        result = times.tz_localize(zone, ambiguous=first, nonexistent="NaT")
    except (LookupError, ValueError, OSError):
        raise ValueError(f"There is no time zone {zone!r}. An example is Europe/Paris.") from None
    if result.hasnans:
        raise ValueError(f"The clocks of {zone} skip {times[result.isna()][0]}.")
    return result


def inferred(times: pd.Index, step: str | None) -> Clock:
    """Return the clock whose step is the commonest one between these times, or is `step`."""
    times = times.unique().sort_values()
    if len(times) < 2:
        raise ValueError(f"All readings have one time, {times[0]}. Is {flag('time')} right?")
    dated = isinstance(times, pd.DatetimeIndex)
    clock = _with_unit(times) if dated else Clock()
    if step is not None:
        return _with_step(clock, step)
    places = np.unique(_places(times, clock))
    steps = np.diff(places)
    if dated:
        size = _commonest(steps)
        return replace(clock, step=int(size), origin=int(_commonest(places % size)))
    # Numbers may have been rounded, as the hours of a spreadsheet's days are.
    usual = _commonest(np.array([float(f"{x:.2g}") for x in steps]))
    size = float(f"{steps[abs(steps / usual - 1) < 0.1].mean():.12g}")
    return Clock("number", size, float(places[0]))


def _commonest(values: np.ndarray) -> Any:
    found, counts = np.unique(values, return_counts=True)
    return found[counts.argmax()]


def _with_unit(times: pd.DatetimeIndex) -> Clock:
    wall, zone = times.tz_localize(None), None if times.tz is None else str(times.tz)
    into_day = np.unique((wall - wall.normalize()).as_unit("us").asi8)
    if len(into_day) > 1:
        return Clock("time", zone=zone)
    day = 31 if wall.is_month_end.all() else int(wall.day.max())
    if (wall.day == np.minimum(day, wall.days_in_month)).all():
        return Clock("month", time_of_day=int(into_day[0]), day=day, zone=zone)
    working = len(wall) >= 15 and set(wall.day_of_week) == set(range(5))
    return Clock("weekday" if working else "day", time_of_day=int(into_day[0]), zone=zone)


def _with_step(clock: Clock, step: str) -> Clock:
    try:
        if clock.unit == "number":
            result = Clock("number", float(step))
        elif months := re.fullmatch(r"(\d*) ?(?:M|MS|[Mm]onths?)", step.strip()):
            result = Clock("month", int(months[1] or 1))
        else:
            length = pd.Timedelta(
                re.sub(r"^(?=\D)", "1", step).replace("d", "D", step.endswith("d"))
            )
            size = length // pd.Timedelta(1, "us")
            monday = 4 * (size % (7 * DAY) == 0)
            result = Clock("time", size) if size % DAY else Clock("day", size // DAY, monday)
    except ValueError:
        result = Clock(step=0)
    if not 0 < result.step < np.inf:
        example = "a number" if clock.unit == "number" else "like 15min, 1h, 7D or 1month"
        raise ValueError(f"{flag('step')} must be {example}; got {step!r}.")
    return replace(result, zone=clock.zone)


def _places(times: pd.Index, clock: Clock) -> np.ndarray:
    """Return the times in the clock's unit."""
    dated = isinstance(times, pd.DatetimeIndex)
    zoned = dated and times.tz is not None
    if dated == (clock.unit == "number") or (clock.unit == "time" and zoned != bool(clock.zone)):
        raise ValueError(
            f"The time {times[0]} is not of the kind that was fitted to, such as "
            f"{clock.times(np.zeros(1, int))[0]}."
        )
    if not dated:
        return times.to_numpy("float64")
    if clock.unit == "time":
        return times.as_unit("us").asi8
    days = times.tz_localize(None).to_numpy().astype("datetime64[D]")
    if clock.unit == "weekday":
        return np.busday_count("1970-01-01", days)
    return days.astype("datetime64[M]" if clock.unit == "month" else days.dtype).astype("int64")


def ticks_of(times: pd.Index, clock: Clock, options: Options) -> np.ndarray:
    """Return each time's tick. With a step in the options, times are rounded down to it."""
    codes, times = pd.factorize(times, sort=True)
    places = _places(times, clock)
    if clock.unit == "number":
        exact = (places - clock.origin) / clock.step
        ticks = np.floor(np.clip(exact + (1e-9 if options.step else 0.5), -1e18, 1e18)).astype(int)
        off = abs(exact - ticks) > 0.05
    else:
        ticks = (places - int(clock.origin)) // int(clock.step)
        again = clock.times(ticks)
        wall = clock.unit != "time"
        off = again.tz_localize(None) != times.tz_localize(None) if wall else again != times
    if off.any() and not options.step:
        raise ValueError(
            f"The time {times[off][0]} is off the grid of the others, whose step is {clock}. "
            f"{flag('step')} rounds times down to a step, and averages the readings in each."
        )
    _refuse_strays(times, ticks, clock)
    return ticks[codes]


def _refuse_strays(times: pd.Index, ticks: np.ndarray, clock: Clock) -> None:
    gaps, count, span = np.diff(ticks), len(np.unique(ticks)), ticks[-1] - ticks[0] + 1
    if not len(gaps):
        return
    widest = int(gaps.argmax())
    few = min(widest + 1, len(gaps) - widest) <= max(2, count // 100)
    if span > _EMPTY * count + 100 or (few and gaps[widest] > max(span // 2, 30)):
        raise ValueError(
            f"The times jump from {times[widest]} to {times[widest + 1]}, so {count:,} times would "
            f"need a grid of {span:,} steps of {clock}. Correct or remove the stray time, or pass "
            f"a longer {flag('step')}."
        )
