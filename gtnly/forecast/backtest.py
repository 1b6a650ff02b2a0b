"""Score a forecaster on the latest readings, having fitted it to the earlier ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gtnly import checks
from gtnly.forecast.encoder import ahead
from gtnly.forecast.forecaster import Forecaster, Forecasts
from gtnly.forecast.members import BASELINES
from gtnly.forecast.readings import Readings


@dataclass
class Backtest:
    """Forecasts from each step of the test span, and their scores. `print` gives a table."""

    readings: Readings
    #: For each forecast, the number of its first step.
    origins: range
    #: Arrays (origins, horizon, nodes). `actual` has NaN for gaps and past the end.
    actual: np.ndarray
    forecasts: Forecasts
    baselines: dict[str, np.ndarray]
    level: float

    @property
    def methods(self) -> dict[str, np.ndarray]:
        return {"gtnly": self.forecasts.mean, **self.baselines}

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """For gtnly and each baseline, the RMSE and MAE over all readings that are known."""
        return {
            name: {"rmse": float(self.rmse(name)), "mae": float(np.nanmean(abs(x - self.actual)))}
            for name, x in self.methods.items()
        }

    @property
    def coverage(self) -> float:
        """The share of readings that lie in their interval."""
        inside = (self.forecasts.lower <= self.actual) & (self.actual <= self.forecasts.upper)
        return float(inside.sum() / np.isfinite(self.actual).sum())

    def rmse(self, method: str = "gtnly", by: str | None = None) -> Any:
        """Return the root mean squared error: in all, or `by` ``"step"`` or ``"node"``."""
        axes = None if by is None else checks.choice(by, "by", {"step": (0, 2), "node": (0, 1)})
        squares = (checks.choice(method, "method", self.methods) - self.actual) ** 2
        counts = np.isfinite(squares).sum(axes)
        return np.sqrt(np.nansum(squares, axes) / np.where(counts, counts, np.nan))

    def table(self) -> Any:
        """Return a frame with a row for each forecast of a step that lies in the data."""
        mean, lower, upper = self.forecasts
        columns = {"actual": self.actual, "forecast": mean, "lower": lower, "upper": upper}
        frame = self.readings.frame(self.origins, columns | self.baselines)
        origin, step, _ = np.indices(self.actual.shape).reshape(3, -1)
        frame.insert(2, "step", step + 1)
        return frame[origin + step < len(self.origins)].reset_index(drop=True)

    def __str__(self) -> str:
        rows = [f"{name:<16}{x['rmse']:>12.4g}{x['mae']:>12.4g}" for name, x in self.scores.items()]
        title = f"Last {len(self.origins):,} steps"
        interval = f"The {self.level:.0%} interval covered {self.coverage:.1%} of the readings."
        return "\n".join([f"{title:<18}{'RMSE':>10}{'MAE':>12}", *rows, interval])

    __repr__ = __str__


def backtest(forecaster: Forecaster, readings: Any, share: float = 0.2) -> Backtest:
    """Fit to the earlier readings, and forecast from each step of the last `share`.

    Nothing that a forecast depends on has seen its steps. The forecaster is left as it is.

    Examples
    --------
    >>> result = gt.forecast.backtest(gt.Forecaster(horizon=2), np.arange(100.0))
    >>> result.scores["gtnly"]["rmse"] < 0.1 < result.scores["last value"]["rmse"]
    True
    """
    share = checks.number(share, "share", "(0, 1)")
    readings = forecaster.read(readings)
    target = readings.values[:, :, 0].astype("float64")
    known = np.flatnonzero(~np.isnan(target).all(1))
    end = int(known[-1]) + 1 if len(known) else len(target)
    origins = range(min(int((1 - share) * end + 1e-9), end - 1), end)
    fitted = forecaster.fitted_to(readings.until(origins.start))
    encoder = fitted.members.encoder
    simple = fitted.members.forecasts(
        readings, origins, encoder.windows(readings, origins), BASELINES, plain=True
    )
    return Backtest(
        readings,
        origins,
        ahead(target[origins.start : end], forecaster.horizon),
        fitted.forecasts(readings, origins),
        {name: encoder.unscaled(x) for name, x in simple.items()},
        forecaster.level,
    )
