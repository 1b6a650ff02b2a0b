"""The public series on which the forecaster is measured."""

import json
import lzma

import numpy as np

import gtnly as gt


def los(data):
    folder = data / "los_loop"
    return gt.Forecaster(12, 3, folder / "los_adj.csv", period=288), folder / "los_speed.csv.xz"


def beijing(data, window, horizon):
    folder = data / "beijing_air"
    columns = {"time": "year,month,day,hour", "node": "station", "target": "PM2.5"}
    forecaster = gt.Forecaster(window, horizon, folder / "stations.csv", **columns)
    return forecaster, sorted(folder.glob("PRSA_Data_*"))


def chickenpox(data):
    """Weekly cases in Hungary's counties, as PyTorch Geometric Temporal standardized them."""
    contents = json.loads(
        lzma.decompress((data / "chickenpox" / "chickenpox.json.xz").read_bytes())
    )
    graph = gt.graphs.from_edges(contents["edges"])
    return gt.Forecaster(12, 1, graph, period=52), np.array(contents["FX"])


def temperature(data):
    folder = data / "us_temperature"
    forecaster = gt.Forecaster(24, 1, folder / "cities.csv", node="ID", target="tmax")
    return forecaster, folder / "monthly.csv.xz"


#: For each name, a function from the data's folder to a forecaster and its readings.
TASKS = {
    "los": los,
    "beijing-1": lambda data: beijing(data, 6, 1),
    "beijing-6": lambda data: beijing(data, 12, 6),
    "chickenpox": chickenpox,
    "temperature": temperature,
}
