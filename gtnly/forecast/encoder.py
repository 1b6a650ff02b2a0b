"""Turn readings into what the models see: scaled, filled from the past, and cut into windows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gtnly.forecast import cycles, gaps
from gtnly.forecast.readings import Readings, carried

#: A category gets an input for each of at most this many of its labels.
_LABELS = 32
#: Nodes share one scale, unless their own is off by more than this factor.
_SPREAD = 3


class Windows(NamedTuple):
    """Views with one entry for each origin, which is the first step to be forecast."""

    #: The target before the origin (origins, window, nodes), and whether each was filled in.
    history: np.ndarray
    gaps: np.ndarray
    #: (origins, window, nodes, covariates), and the last step's labels (origins, nodes, labels).
    covariates: np.ndarray
    labels: np.ndarray
    #: Each cycle's usual course (origins, cycles, window + horizon, nodes).
    courses: np.ndarray
    #: Waves that place the origin in the cycles (origins, features).
    calendar: np.ndarray

    def part(self, chosen: Any) -> Windows:
        return Windows(*(x[chosen] for x in self))


class Samples(NamedTuple):
    """Windows, and the scaled steps after each (origins, horizon, nodes), NaN where unknown."""

    windows: Windows
    targets: np.ndarray
    periods: tuple[int, ...]

    @property
    def rows(self) -> int:
        return int(self.targets.shape[0] * self.targets.shape[2])


@dataclass
class Encoder:
    """What is learned of the readings before any model is."""

    window: int
    horizon: int
    periods: tuple[int, ...]
    #: For each node, to standardize its target.
    centre: np.ndarray
    scale: np.ndarray
    #: What `gaps.filled` needs to know of each node.
    habits: np.ndarray
    #: The numeric covariates' places among the variables; their means and scales at each node.
    numeric: np.ndarray
    means: np.ndarray
    scales: np.ndarray
    #: For each input that stands for a label: the variable's place, and the label's code.
    codes: np.ndarray
    #: For each cycle (period, nodes), the course about the trend, and the mean.
    courses: list[np.ndarray]
    levels: list[np.ndarray]

    @classmethod
    def of(cls, readings: Readings, window: int, horizon: int, periods: Any) -> Encoder:
        """Learn the scales. `periods` may be None, to take them from the clock or the data."""
        values, layout = readings.values, readings.layout
        centre, scale = _moments(values[:, :, 0])
        names = layout.variables or [""] * values.shape[2]
        covariates = range(1, len(names))
        numeric = [
            n for n in covariates if names[n] not in layout.labels and _varies(values[..., n])
        ]
        means, scales = (
            np.array([_moments(values[..., n]) for n in numeric]).reshape(-1, 2, len(centre)).T
        ).transpose(1, 0, 2)
        codes = [
            (n, code)
            for n in covariates
            if names[n] in layout.labels
            for code in _frequent(values[..., n])
        ]
        arrays = np.array(numeric, int), means, scales, np.array(codes, int).reshape(-1, 2)
        habits = gaps.habits(((values[:, :, 0] - centre) / scale).astype("float32"))
        encoder = cls(window, horizon, (), centre, scale, habits, *arrays, [], [])
        if periods is None:
            filled = encoder.filled(values, 0, len(values))
            periods = [round(x) for x in layout.clock.cycles() if 2 * x <= len(values)]
            if len(periods) == 2:
                phases = layout.clock.phases(readings.start + np.arange(len(values)), periods)
                periods = periods if cycles.both_matter(filled, phases, periods) else periods[:1]
            periods = periods or cycles.detected(filled)
        encoder.periods = tuple(period for period in periods if 1 < period < len(values))
        return encoder

    def scaled(self, target: np.ndarray) -> np.ndarray:
        return ((target - self.centre) / self.scale).astype("float32")

    def unscaled(self, scaled: np.ndarray) -> np.ndarray:
        return scaled * self.scale + self.centre

    def filled(self, values: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Return the scaled target, with each gap filled from what was known at its time."""
        return gaps.filled(self.scaled(values[:stop, :, 0]), self.habits)[start:]

    def last(self, readings: Readings, origins: range) -> np.ndarray:
        """Return the last scaled reading before each origin (origins, 1, nodes), or the mean."""
        latest = carried(readings.values[:, :, 0], origins.start - 1, origins.stop - 1)
        return np.nan_to_num(self.scaled(latest), copy=False)[:, None]

    def phases(self, readings: Readings, start: int, stop: int) -> np.ndarray:
        return readings.layout.clock.phases(readings.start + np.arange(start, stop), self.periods)

    def learn_cycles(self, readings: Readings) -> np.ndarray:
        """Learn the cycles, and return their courses as they were known in time to forecast."""
        steps, nodes = len(readings) + self.horizon - 1, len(self.centre)
        padding = (0, self.horizon - 1), (0, 0)
        target = np.pad(self.scaled(readings.values[:, :, 0]), padding, constant_values=np.nan)
        filled, phases = self.filled(readings.values, 0, steps), self.phases(readings, 0, steps)
        earlier = np.zeros((steps, len(self.periods), nodes), "float32")
        self.courses, self.levels = [], []
        for n, period in enumerate(self.periods):
            swings = np.pad(cycles.about_trend(filled, period), padding) + 0 * target
            earlier[:, n], course = cycles.usual(swings, phases[:, n], period, self.horizon)
            self.courses.append(course)
            self.levels.append(cycles.usual(target, phases[:, n], period, 1)[1])
        return earlier

    def windows(self, readings: Readings, origins: range, courses: Any = None) -> Windows:
        """Return the windows before consecutive origins. `courses` are those for training."""
        values, start, stop = readings.values, origins.start - self.window, origins.stop - 1
        phases = self.phases(readings, start, stop + self.horizon)
        if courses is None:
            courses = np.zeros((len(phases), len(self.periods), len(self.centre)), "float32")
            for n, course in enumerate(self.courses):
                courses[:, n] = course[phases[:, n]]
        else:
            courses = courses[start : stop + self.horizon]
        others = carried(values[:, :, 1:], start, stop)
        covariates = ((others[..., self.numeric - 1] - self.means) / self.scales).astype("float32")
        covariates = np.arcsinh(np.nan_to_num(covariates, copy=False))  # rain has rare, huge values
        labels = others[self.window - 1 :, :, self.codes[:, 0] - 1] == self.codes[:, 1]
        absent = np.isnan(values[start:stop, :, 0]).astype("float32")
        return Windows(
            sliding(self.filled(values, start, stop), self.window),
            sliding(absent, self.window),
            sliding(np.ascontiguousarray(covariates), self.window),
            np.ascontiguousarray(labels, "float32"),
            sliding(courses, self.window + self.horizon).swapaxes(1, 2),
            cycles.waves(phases[self.window : self.window + len(origins)], self.periods),
        )

    def usual(self, readings: Readings, origins: range) -> np.ndarray:
        """View the mean at each step's phase as (origins, window + horizon, nodes)."""
        phases = self.phases(readings, origins.start - self.window, origins.stop + self.horizon - 1)
        zeros = np.broadcast_to(np.float32(0), (len(phases), len(self.centre)))
        return sliding(
            self.levels[0][phases[:, 0]] if self.periods else zeros, self.window + self.horizon
        )

    def samples(self, readings: Readings, start: int | None = None) -> Samples:
        """Return the samples from an origin on, or else all, having learned their cycles."""
        courses = self.learn_cycles(readings) if start is None else None
        origins = range(start or self.window, len(readings))
        targets = ahead(self.scaled(readings.values[origins.start :, :, 0]), self.horizon)
        return Samples(self.windows(readings, origins, courses), targets, self.periods)


def sliding(x: np.ndarray, length: int) -> np.ndarray:
    """View an array (time, ...) as (windows, length, ...)."""
    shape, strides = (len(x) - length + 1, length, *x.shape[1:]), (x.strides[0], *x.strides)
    return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)


def ahead(x: np.ndarray, horizon: int) -> np.ndarray:
    """View the steps from each one on as (time, horizon, nodes), with NaN past the end."""
    return sliding(
        np.concatenate([x, np.full((horizon - 1, x.shape[1]), np.nan, x.dtype)]), horizon
    )


def _moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a centre and a scale for each node. One without readings gets typical ones."""
    known = np.isfinite(x)
    counts = known.sum(0)
    centre = np.sum(x, 0, "float64", where=known) / np.maximum(counts, 1)
    own = np.sqrt(np.sum((x - centre) ** 2, 0, where=known) / np.maximum(counts, 1))
    if counts.any():
        centre[counts == 0] = np.median(centre[counts > 0])
    varying = own > 1e-12 * np.abs(centre)
    typical = np.median(own[varying]) if varying.any() else np.abs(centre).max() or 1
    return centre, np.where(varying, np.clip(typical, own / _SPREAD, own * _SPREAD), typical)


def _varies(x: np.ndarray) -> bool:
    """Tell a covariate from a constant or a row number, whose future is unlike its past."""
    changes = np.diff(x.astype("float64"), axis=0)
    if np.isnan(changes).all():  # it is never read twice in a row
        return bool(np.isfinite(x).any())
    return bool((changes > 0).any() and (changes < 0).any())


def _frequent(codes: np.ndarray) -> list[int]:
    found, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
    most = np.argsort(-counts, kind="stable")[:_LABELS]
    most = most[(counts[most] >= 5) & (counts[most] < counts.sum())]
    return sorted(found[most].astype(int).tolist())
