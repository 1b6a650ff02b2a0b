"""Read the data of the paper's three tasks, and cut it into windows without leaks.

- Air: Zhang et al. (2017), "Beijing Multi-Site Air Quality", in the UCI Machine Learning
  Repository. The folder has PRSA_Data_*.csv, and maybe stations.csv with coordinates.
- Temperature: monthly means of Lai and Dzombak's daily records of US cities, from NOAA's
  GHCN-Daily, as a substitute for the paper's set. The folder has monthly.csv and cities.csv.
- EEG: Wang et al. (2013), "Confused student EEG brainwave data", on Kaggle. The folder has
  EEG_data.csv and demographic_info.csv.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

import gtnly as gt

AIR = ["PM10", "SO2", "NO2", "CO", "O3", "TEMP", "PRES", "DEWP", "RAIN", "WSPM", "wd"]


@dataclass
class Task:
    """Pairs of standardized windows (samples, time, node, variable) and targets (samples, node)."""

    train: tuple
    validation: tuple
    test: tuple
    graph: object
    #: For forecasting: the readings, the target's scale, and the steps in a cycle.
    readings: np.ndarray = None
    unit: float = 1.0
    period: int = None


def one(folder, pattern):
    if not (found := sorted(folder.glob(pattern))):
        raise ValueError(f"{folder} has no file named {pattern}.")
    return found


def air(folder):
    columns = {"time": "year,month,day,hour", "node": "station", "target": "PM2.5"}
    readings = gt.Forecaster(**columns, covariates=AIR).read(one(folder, "PRSA_Data_*.csv*"))
    numbers, wind = readings.values[..., :-1], readings.values[..., -1:]
    values = np.dstack([numbers, np.where(np.isnan(wind), np.nan, wind == np.arange(16))])
    if (folder / "stations.csv").exists():
        places = pd.read_csv(folder / "stations.csv", index_col="station").loc[readings.nodes]
        graph = gt.graphs.from_coordinates(places[["latitude", "longitude"]].to_numpy(), k=3)
    else:
        early = pd.DataFrame(numbers[: len(numbers) // 2, :, 0]).ffill().fillna(0)
        graph = gt.graphs.from_features(early.T.to_numpy(), "correlation", k=3)
    return forecasting(values, 6, graph, 24, scaled=numbers.shape[2])


def temperature(folder):
    """The 92 cities with the fewest gaps from 1920 on. The target is the mean daily maximum."""
    columns = {"time": "month", "node": "ID", "target": "tmax"}
    readings = gt.Forecaster(**columns).read(one(folder, "monthly.csv*"))
    values = readings.values[readings.times(np.arange(len(readings))).year >= 1920]
    cities = np.sort(np.argsort(np.isnan(values).sum((0, 2)), kind="stable")[:92])
    places = pd.read_csv(folder / "cities.csv", index_col="ID").loc[readings.nodes].iloc[cities]
    graph = gt.graphs.from_coordinates(places[["Lat", "Lon"]].to_numpy(), k=3)
    return forecasting(values[:, cities], 24, graph, 12)


def forecasting(readings, window, graph, period, scaled=None):
    """Split by time into 70%, 10% and 20%. Scaling sees the first part, and filling the past."""
    first, second = int(0.7 * len(readings)), int(0.8 * len(readings))
    values, early = readings.astype("float32"), readings[:first, :, :scaled]
    scale = np.nanstd(early, axis=(0, 1))
    values[..., :scaled] -= np.nanmean(early, axis=(0, 1))
    values[..., :scaled] /= np.where(scale > 0, scale, 1)
    filled = pd.DataFrame(values.reshape(len(values), -1)).ffill().fillna(0).to_numpy()
    filled = np.ascontiguousarray(filled).reshape(values.shape)
    x = sliding_window_view(filled[:-1], window, axis=0).transpose(0, 3, 1, 2)
    y = values[window:, :, 0]  # gaps stay NaN, and are never scored
    cuts = [0, first - window, second - window, None]
    parts = ((x[a:b], y[a:b]) for a, b in pairwise(cuts))
    return Task(*parts, graph, readings, float(scale[0]), period)


def eeg(folder, fold):
    """Split the ten videos into six, two and two. Five folds test each video once."""
    table = pd.read_csv(one(folder, "EEG_data.csv*")[0]).query("SubjectID != 6")  # a dead channel
    people = pd.read_csv(folder / "demographic_info.csv", skipinitialspace=True, index_col=0)
    people = people.drop(6)
    traits = [np.abs(np.subtract.outer(*[people["age"].to_numpy()] * 2)) <= 2]
    traits += [np.equal.outer(*[people[name].to_numpy()] * 2) for name in ("ethnicity", "gender")]
    graph = gt.graphs.prune(np.mean(traits, axis=0))

    videos = []
    for _, video in table.groupby("VideoID"):
        students = [rows.to_numpy() for _, rows in video.groupby("SubjectID")]
        rows = np.stack([x[: min(map(len, students))] for x in students], axis=1)
        videos.append((np.arcsinh(rows[..., 2:13]), rows[0, :, -1]))  # powers span four decades
    order = np.roll(np.arange(10), -2 * fold)
    early = np.concatenate([videos[n][0] for n in order[4:]])

    def part(chosen):
        signals = [(videos[n][0] - early.mean((0, 1))) / early.std((0, 1)) for n in chosen]
        x = [sliding_window_view(x, 10, axis=0).transpose(0, 3, 1, 2) for x in signals]
        y = [np.tile(videos[n][1], (len(own), 1)) for n, own in zip(chosen, x, strict=True)]
        return np.concatenate(x), np.concatenate(y)

    return Task(part(order[4:]), part(order[2:4]), part(order[:2]), graph)
