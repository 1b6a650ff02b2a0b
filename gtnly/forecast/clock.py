"""A regular grid of times, whose ticks are whole numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

#: In microseconds.
SECOND, HOUR, DAY = 10**6, 3600 * 10**6, 86_400 * 10**6
#: For each unit of the calendar, how many make each of its cycles.
_CYCLES = {"time": (DAY, 7 * DAY), "day": (7, 365.25), "weekday": (5, 261), "month": (12,)}
#: Under a step of a second, a day is too long to be learned.
_LONGEST = 10**5


@dataclass(frozen=True)
class Clock:
    """Tick `n` is at ``origin + n * step``, in a unit since 1970."""

    #: "number"; "time", in microseconds of UTC; or "day", "weekday" or "month" on the wall.
    unit: str = "number"
    step: float = 1
    origin: float = 0
    #: On the wall, the microseconds into the day. For months, also the day; 31 is the last.
    time_of_day: int = 0
    day: int = 1
    #: A name, or an offset such as "+01:00".
    zone: str | None = None

    def cycles(self) -> tuple[float, ...]:
        """Return the lengths in steps of the day, the week or the year."""
        lengths = (x / self.step for x in _CYCLES.get(self.unit, ()))
        return tuple(x for x in lengths if 2 <= x <= _LONGEST and (x >= 12 or x == int(x)))

    def phases(self, ticks: np.ndarray, periods: Sequence[int]) -> np.ndarray:
        """Return each tick's place (time, cycles) in each cycle, by the local calendar."""
        place = ticks.astype("float64")
        if self.unit == "time" and self.zone:  # people follow summer time
            wall = self.times(ticks).tz_localize(None).as_unit("us").asi8
            place = np.floor((wall - int(self.origin)) / self.step)
        exact = {round(x): x for x in self.cycles()}
        lengths = np.array([exact.get(period, period) for period in periods], "float64")
        return (place[:, None] % lengths * (np.array(periods) / lengths)).astype(int)

    def times(self, ticks: np.ndarray) -> Any:
        """Return the ticks as a pandas index."""
        import pandas as pd

        if self.unit == "number":
            places = self.origin + ticks * self.step
            whole = self.step == int(self.step) and self.origin == int(self.origin)
            return pd.Index(places.astype("int64") if whole else places.round(9))
        places = int(self.origin) + ticks * int(self.step)
        if self.unit == "time":
            times = pd.DatetimeIndex(places.astype("datetime64[us]"))
            return times.tz_localize("UTC").tz_convert(self.zone) if self.zone else times
        if self.unit == "month":
            first, following = (
                (places + n).astype("datetime64[M]").astype("M8[D]") for n in (0, 1)
            )
            days = np.minimum(first + (self.day - 1), following - 1)
        elif self.unit == "weekday":
            days = np.busday_offset(np.datetime64("1970-01-01"), places)
        else:
            days = places.astype("datetime64[D]")
        times = pd.DatetimeIndex(days + np.timedelta64(self.time_of_day, "us"))
        ambiguous = np.ones(len(times), bool)
        return times.tz_localize(self.zone, ambiguous=ambiguous, nonexistent="shift_forward")

    def __str__(self) -> str:
        count, unit = self.step, self.unit
        if unit == "time":
            sizes = {"hour": HOUR, "minute": 60 * SECOND, "second": SECOND}
            unit = next((name for name, size in sizes.items() if count % size == 0), "second")
            count /= sizes[unit]
        return f"{count:g}" if unit == "number" else f"{count:g} {unit}{'s' * (count != 1)}"
