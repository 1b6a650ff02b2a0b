"""The forecasts that are blended: simple baselines, a linear model and the network."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array

from gtnly import backend, graphs, train
from gtnly.forecast import network, regression, training
from gtnly.forecast.blend import Blend, unrest
from gtnly.forecast.encoder import Encoder, Samples, Windows
from gtnly.forecast.network import ForecastNetwork
from gtnly.forecast.readings import Readings
from gtnly.operators import Operator, as_operator

BASELINES = ("last value", "seasonal", "seasonal mean", "ridge")
NAMES = (*BASELINES, "linear", "network")

#: The most neighbours of a node in the inferred graph.
_ALIKE = 8


@dataclass
class Members:
    encoder: Encoder
    #: Averages each node's neighbours.
    neighbours: csr_array
    #: The weights of the ridge baseline, and of the linear model.
    ridge: Any = None
    linear: Any = None
    networks: list[ForecastNetwork] = field(default_factory=list)
    #: Each node's lowest and highest mean over a window.
    bounds: Any = None
    #: How far such a mean may be from the usual one by chance.
    slack: Any = None
    #: Whether validation showed that the linear members hold beyond the bounds, as under growth.
    extrapolates: bool = False

    def forecasts(
        self,
        readings: Readings,
        origins: range,
        windows: Windows,
        names: tuple[str, ...] = NAMES,
        plain: bool = False,
    ) -> dict[str, np.ndarray]:
        """Return some members' scaled forecasts (origins, horizon, nodes).

        A window beyond the levels that were fitted to is moved to their edge, and its forecast
        back by as much, so that a trend or a lasting jump is followed. `plain` leaves that out,
        and gives the baselines as they are usually defined.
        """
        level = windows.history.mean(1, keepdims=True)
        last = self.encoder.last(readings, origins) if plain else windows.history[:, -1:]
        excess = (level - np.clip(level, *self.bounds)) * (not plain)
        count = max(1, 2**13 // level.shape[2])

        def in_parts(forecast: Callable[[Windows], np.ndarray], linear: bool) -> np.ndarray:
            beyond = excess * (not (linear and self.extrapolates))
            spans = (slice(n, n + count) for n in range(0, len(origins), count))
            parts = (
                windows.part(x)._replace(history=windows.history[x] - beyond[x]) for x in spans
            )
            return np.concatenate([forecast(part) for part in parts], dtype="float32") + beyond

        ridge = partial(regression.applied, self.ridge, self._own_and_near)
        linear = partial(regression.applied, self.linear, self._linear_inputs)
        makers: dict[str, Callable[[], np.ndarray]] = {
            "last value": lambda: last.repeat(self.encoder.horizon, 1),
            "seasonal": lambda: self._seasonal(readings, origins, last),
            "seasonal mean": lambda: self._mean(readings, origins, level, plain),
            "ridge": lambda: in_parts(ridge, linear=True),
            "linear": lambda: in_parts(linear, linear=True),
            "network": lambda: in_parts(self._by_networks, linear=False),
        }
        return {name: makers[name]() for name in names}

    def _by_networks(self, part: Windows) -> np.ndarray:
        return np.mean([train.predict(x, tuple(part), 2**13) for x in self.networks], 0)

    def _seasonal(self, readings: Readings, origins: range, last: np.ndarray) -> np.ndarray:
        """Return the reading of a cycle before, or else the last value."""
        encoder, steps = self.encoder, np.arange(self.encoder.horizon)
        if not encoder.periods:
            return last.repeat(len(steps), 1)
        places = np.array(origins)[:, None] + steps % encoder.periods[0] - encoder.periods[0]
        earlier = encoder.scaled(readings.values[np.maximum(places, 0), :, 0])
        return np.where(np.isfinite(earlier) & (places >= 0)[..., None], earlier, last)

    def _mean(
        self, readings: Readings, origins: range, level: np.ndarray, plain: bool
    ) -> np.ndarray:
        """Return the mean at each phase, moved with the window if that is unusually far from it."""
        means, window = self.encoder.usual(readings, origins), self.encoder.window
        excess = level - means[:, :window].mean(1, keepdims=True)
        share = 1 - self.slack**2 / np.maximum(excess**2, self.slack**2 + 1e-12)
        return means[:, window:] + excess * share * (not plain)

    @cached_property
    def _near(self) -> Operator:
        with backend.using("numpy"):
            return as_operator(self.neighbours)

    def solve(
        self, readings: Readings, shifts: dict[str, csr_array]
    ) -> tuple[Samples, Callable[[], ForecastNetwork]]:
        """Fit all but the networks. Return the samples for those, and a maker of new ones."""
        samples = windows, targets, _ = self.encoder.samples(readings)
        levels = windows.history.mean(1)
        self.bounds = np.stack([levels.min(0), levels.max(0)])
        window = self.encoder.window
        levels -= self.encoder.usual(readings, range(window, len(readings)))[:, :window].mean(1)
        lag = min(window, len(levels) - 1)
        self.slack = 2 * np.quantile(np.abs(levels[lag:] - levels[:-lag]), 0.8, axis=0)
        self.ridge = regression.ridge(self._own_and_near, windows, targets)[0]
        self.linear, unit = regression.ridge(self._linear_inputs, windows, targets)
        return samples, partial(network.build, windows, shifts, self.linear, max(unit, 1e-3))

    def _own_and_near(self, part: Windows) -> np.ndarray:
        return network.own_and_near(part.history, self._near)

    def _linear_inputs(self, part: Windows) -> np.ndarray:
        return network.linear_inputs(part.history, part.covariates, part.courses, self._near)


def fitted(
    readings: Readings,
    cut: int,
    encoder: Encoder,
    given: csr_array | None,
    level: float,
    progress: bool | None,
) -> tuple[Members, Blend]:
    """Fit to the steps before `cut`, let the others choose the blend, and fit again to all."""
    early = readings.until(cut)
    shifts = _shifts(early, encoder, given)
    alone = csr_array(eye_array(len(encoder.centre), dtype="float32"))
    members = Members(encoder, next(iter(shifts.values()), alone))
    samples, new = members.solve(early, shifts)
    members.networks, later = [new()], encoder.samples(readings, cut)
    epochs = training.validated(members.networks[0], samples, later, progress)
    checked = partial(members.forecasts, readings, range(cut, len(readings)), later.windows)
    moved, plain = (
        np.nanmedian(np.abs(checked(("ridge",), x)["ridge"] - later.targets)) for x in (False, True)
    )
    members.extrapolates = bool(plain < 0.9 * moved)
    forecasts = checked()
    blend = Blend.of(forecasts, later.targets, unrest(later.windows.history), encoder.scale, level)
    del samples, later, checked, forecasts

    samples, new = members.solve(readings, shifts)
    if "network" in blend.weights:
        # With few nodes to share it, a network owes more to chance, and a step costs less.
        count = 4 if len(encoder.centre) <= network.FEW_NODES else 2
        members.networks = [new() for _ in range(count)]
        for model in members.networks:
            training.fit(model, samples, epochs, progress)
    return members, blend


def _shifts(readings: Readings, encoder: Encoder, given: csr_array | None) -> dict[str, csr_array]:
    """Return the given graph and one of nodes that move together, each as a weighted mean."""
    shifts = {} if given is None else {"given": graphs.prune(given)}
    if len(encoder.centre) > 1:
        x = encoder.filled(readings.values, 0, len(readings))
        lag = min(encoder.window, len(x) // 4)
        changes = x[lag:] - x[:-lag]
        changes = changes[:: 1 + len(changes) // 2000]
        shifts["inferred"] = graphs.from_features(
            changes.T,
            "correlation",
            k=min(_ALIKE, max(1, len(encoder.centre) // 4)),
            symmetric=False,
        )
    for name, graph in shifts.items():
        degrees = graph.sum(axis=1)
        shifts[name] = csr_array(
            graph / np.where(degrees > 0, degrees, 1)[:, None], dtype="float32"
        )
    return {name: graph for name, graph in shifts.items() if graph.nnz}
