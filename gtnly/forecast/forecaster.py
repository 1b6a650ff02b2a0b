"""`Forecaster`: from past readings of many nodes to their next ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from gtnly import backend, checks, random
from gtnly.forecast import blend, members, sources
from gtnly.forecast.blend import Blend
from gtnly.forecast.encoder import Encoder
from gtnly.forecast.members import Members
from gtnly.forecast.options import Options, flag
from gtnly.forecast.readings import Layout, Readings

#: The latest share of the steps is validation data.
_VALIDATION = 0.15


class Forecasts(NamedTuple):
    """Arrays (origins, horizon, nodes) in the data's units."""

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass
class Fitted:
    """All that `fit` learns."""

    layout: Layout
    #: With every column settled.
    options: Options
    #: The steps, nodes and variables that it was fitted to.
    shape: tuple[int, ...]
    members: Members
    blend: Blend
    #: Whether no reading was negative.
    positive: bool
    #: The given graph, if any, and each node's place on a map if it had those.
    graph: Any
    places: np.ndarray | None

    def forecasts(self, readings: Readings, origins: range) -> Forecasts:
        """Forecast from each origin, seeing only the steps before it."""
        encoder = self.members.encoder
        windows = encoder.windows(readings, origins)
        parts = self.members.forecasts(readings, origins, windows, tuple(self.blend.weights))
        mean, reach = self.blend.mean(parts), self.blend.reach(blend.unrest(windows.history))
        stays = encoder.unscaled(windows.history.min(1, keepdims=True)) >= -1e-4 * encoder.scale
        floor = np.where(stays & self.positive, 0, -np.inf)
        return Forecasts(
            *(np.maximum(encoder.unscaled(mean + x), floor) for x in (0, -reach, reach))
        )


class Forecaster:
    """Forecasts a quantity at every node of a network, from its past and from covariates.

    A graph network is blended with linear and naive forecasts, as validation on the latest readings
    shows best. It is trained on TensorLy's current backend.

    Parameters
    ----------
    window : int, optional
        How many past steps a forecast reads. By default 12 or twice the horizon, if there is room.
    horizon : int
        How many steps ahead it reaches.
    graph : optional
        A matrix, an edge list or a NetworkX graph; or a frame or file of coordinates, edges or
        weights. One graph is also inferred from the readings, and one is learned.
    period : int or list of int, optional
        The steps in a cycle, or 0 for none. By default cycles come from the times or the readings.
    level : float
        The share of readings that the interval should cover.
    time, node, target, covariates : optional
        The columns of a table. With neither `node` nor `target`, each column is a node.
    step, date_format, timezone, duplicates, decimal, encoding : str, optional
        They settle what a table leaves open. An error names the one that is needed.
    device : str, optional
        Where the networks train and run, such as ``"cuda"``. If the current backend lacks it, one
        that has it is taken.
    seed : int
    progress : bool, optional
        Whether to show progress. By default it is shown on a terminal.

    Examples
    --------
    >>> past = np.sin(np.arange(200)[:, None] * np.pi / 6 + np.arange(4))
    >>> forecaster = gt.Forecaster(window=12, horizon=3, period=12).fit(past[:-3])
    >>> np.allclose(forecaster.predict(past[:-3]), past[-3:], atol=0.01)
    True
    """

    def __init__(
        self,
        window: int | None = None,
        horizon: int = 1,
        graph: Any = None,
        period: int | Sequence[int] | None = None,
        *,
        level: float = 0.9,
        time: Any = None,
        node: Any = None,
        target: Any = None,
        covariates: Any = None,
        step: Any = None,
        date_format: str | None = None,
        timezone: str | None = None,
        duplicates: str | None = None,
        decimal: str | None = None,
        encoding: str = "utf-8-sig",
        device: Any = None,
        seed: int = 0,
        progress: bool | None = None,
    ) -> None:
        self.window = None if window is None else checks.count(window, "window")
        self.horizon, self.graph = checks.count(horizon, "horizon"), graph
        periods = period if isinstance(period, Sequence) else [period]
        self.period = None if period is None else [checks.count(x, "period", 0) for x in periods]
        self.level = checks.number(level, "level", "(0, 1)")
        columns = time, node, target, covariates
        self.options = Options(*columns, step, date_format, timezone, duplicates, decimal)
        self.encoding, self.device, self.progress = encoding, device, progress
        self.seed = checks.count(seed, "seed", minimum=0)
        self._fitted: Fitted | None = None

    def fit(self, past: Any) -> Self:
        """Learn from all the readings.

        Parameters
        ----------
        past : array, frame, path or list of paths
            An array is (time, nodes) or (time, nodes, variables), with NaN for gaps and the target
            first. A table is long, with a row for each time and node, or wide.
        """
        self._fitted = self.fitted_to(self.read(past))
        return self

    def predict(self, past: Any) -> Any:
        """Return the forecast (horizon, nodes) for the steps after these readings.

        An array must start at the same moment as the one given to `fit`. For a table, the result
        is a frame with the times as its index and the nodes as its columns.
        """
        return self._next(past)[0]

    def interval(self, past: Any) -> tuple[Any, Any]:
        """Return the lower and upper ends of the interval about what `predict` returns."""
        _, lower, upper = self._next(past)
        return lower, upper

    def table(self, past: Any) -> Any:
        """Return the forecast as a frame with the columns time, node, forecast, lower and upper."""
        readings = self._like_fitted(past)
        origins = range(len(readings), len(readings) + 1)
        mean, lower, upper = self.fitted.forecasts(readings, origins)
        return readings.frame(origins, {"forecast": mean, "lower": lower, "upper": upper})

    @property
    def weights(self) -> dict[str, float]:
        """The share of each member of the blend, as validation chose it."""
        return dict(self.fitted.blend.weights)

    @property
    def network(self) -> Any:
        """The first of the networks that are averaged: a `gt.Module`, to print or draw."""
        return self.fitted.members.networks[0]

    @property
    def fitted(self) -> Fitted:
        if self._fitted is None:
            raise ValueError("The forecaster has not been fitted. Call fit(past) first.")
        return self._fitted

    def __repr__(self) -> str:
        if self._fitted is None:
            return f"Forecaster(window={self.window}, horizon={self.horizon}), not fitted"
        shares = ", ".join(f"{share:.0%} {name}" for name, share in self.weights.items())
        window, nodes = self._fitted.members.encoder.window, self._fitted.shape[1]
        return f"Forecaster(window={window}, horizon={self.horizon}) of {nodes:,} nodes: {shares}"

    def read(self, past: Any) -> Readings:
        """Return readings on their grid. They serve as `past`, and save reading it again."""
        return sources.readings(past, self.options, self.encoding)

    def fitted_to(self, readings: Readings) -> Fitted:
        """Return what `fit` would learn from these readings, and keep none of it."""
        graph, places = sources.graph(self.graph, readings, self.encoding)
        shape, observed = readings.values.shape, ~np.isnan(readings.values[:, :, 0])
        steps = np.flatnonzero(observed.any(1))
        window = self.window or min(max(12, 2 * self.horizon), max(len(steps) // 5, 1))
        held = max(round(_VALIDATION * len(steps)), self.horizon + 2)
        if len(steps) < (needed := window + self.horizon + 3 + held):
            raise ValueError(
                f"A window of {window} and a horizon of {self.horizon} need about {needed} steps "
                f"with readings to fit to; there are {len(steps)}. Lower {flag('window')} or "
                f"{flag('horizon')}."
            )
        readings, cut = readings.until(steps[-1] + 1), int(steps[-held])
        with random.seeded(self.seed), backend.using(backend.serving(self.device), self.device):
            encoder = Encoder.of(readings.until(cut), window, self.horizon, self.period)
            fitted, chosen = members.fitted(
                readings, cut, encoder, graph, self.level, self.progress
            )
        positive = not (readings.values[:, :, 0] < 0).any()
        return Fitted(
            readings.layout, readings.options, shape, fitted, chosen, positive, graph, places
        )

    def _like_fitted(self, past: Any) -> Readings:
        fitted = self.fitted
        if fitted.layout.nodes is None and sources.is_table(past):
            raise TypeError("The forecaster was fitted to an array, which has no names. Pass one.")
        if fitted.layout.nodes and not (isinstance(past, Readings) or sources.is_table(past)):
            raise TypeError("The forecaster was fitted to a table, so it needs one with its names.")
        readings = sources.readings(past, fitted.options, self.encoding, fitted.layout)
        window, shape = fitted.members.encoder.window, readings.values.shape
        if shape[1:] != fitted.shape[1:]:
            raise ValueError(
                f"The forecaster was fitted to {fitted.shape[1]} nodes with {fitted.shape[2]} "
                f"variables, but got {shape[1]} with {shape[2]}."
            )
        if readings.layout != fitted.layout:
            raise ValueError(
                "These readings were read with other nodes or times. Pass their table."
            )
        rows = fitted.options.time == [] and sources.is_files(past)
        if rows and fitted.members.encoder.periods and len(readings) < fitted.shape[0]:
            raise ValueError(
                "The table has no times, so its place in the cycle is known only if it starts at "
                f"the same row as the {fitted.shape[0]:,} that were fitted to; it has "
                f"{len(readings):,}."
            )
        if len(readings) < window:
            raise ValueError(f"A forecast needs the last {window} steps; got {len(readings)}.")
        return readings

    def _next(self, past: Any) -> list[Any]:
        readings = self._like_fitted(past)
        steps = len(readings)
        arrays = [x[0] for x in self.fitted.forecasts(readings, range(steps, steps + 1))]
        if readings.layout.nodes is None:
            return arrays
        import pandas as pd

        times = readings.times(steps + np.arange(self.horizon)).rename("time")
        labels = {str(x): x for x in getattr(past, "columns", ())}  # they may be numbers
        return [pd.DataFrame(x, times, [labels.get(n, n) for n in readings.nodes]) for x in arrays]
