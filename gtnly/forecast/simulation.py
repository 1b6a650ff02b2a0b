"""A simulated network of sensors, to try the forecaster on."""

from __future__ import annotations

from typing import Any

import numpy as np

from gtnly import checks, graphs


def simulate(nodes: int = 12, steps: int = 840, seed: int = 0) -> tuple[Any, Any]:
    """Return hourly readings as a wide frame, and the sensors' coordinates as another.

    Each sensor has a daily cycle and gaps. Disturbances spread from sensor to sensor.

    >>> readings, places = gt.forecast.simulate(nodes=5, steps=48)
    >>> readings.shape, list(places)
    ((48, 5), ['sensor', 'x', 'y'])
    """
    import pandas as pd

    nodes, steps = checks.count(nodes, "nodes", 2), checks.count(steps, "steps")
    rng = np.random.default_rng(seed)
    places = rng.random((nodes, 2))
    near = graphs.from_features(places, k=3).sign()
    near = (near / near.sum(axis=1)[:, None]).tocsr()
    shocks = rng.normal(size=(steps, nodes)) * (1 + 5 * (rng.random((steps, nodes)) < 0.03))
    for step in range(1, steps):
        shocks[step] += 0.35 * shocks[step - 1] + 0.6 * (near @ shocks[step - 1])
    hours = np.arange(steps)[:, None] + 6 * places[:, 0]
    day = np.sin(hours * np.pi / 12) + 0.5 * np.sin(hours * np.pi / 6)
    values = 40 + 20 * places[:, 1] + rng.uniform(4, 10, nodes) * day + shocks
    values[rng.random(values.shape) < 0.01] = np.nan
    names = [f"sensor {n + 1}" for n in range(nodes)]
    times = pd.date_range("2024-01-01", periods=steps, freq="h", name="time")
    coordinates = {"sensor": names, "x": places[:, 0], "y": places[:, 1]}
    return pd.DataFrame(values.round(2), times, names), pd.DataFrame(coordinates)
