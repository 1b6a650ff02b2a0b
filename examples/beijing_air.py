"""Read the Beijing Multi-Site Air Quality data, and cut it into windows without leaks.

The data is by Zhang et al. (2017), published in the UCI Machine Learning Repository. The folder
holds a PRSA_Data_*.csv file for each site, plain or xz-compressed. An optional stations.csv has
the columns station, latitude and longitude.
"""

import contextlib
import csv
import lzma
import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

import gtnly as gt

TIME = ["year", "month", "day", "hour"]
NUMBERS = ["pm2.5", "pm10", "so2", "no2", "co", "o3", "temp", "pres", "dewp", "rain", "wspm"]
WINDS = "N NNE NE ENE E ESE SE SSE S SSW SW WSW W WNW NW NNW".split()  # noqa: SIM905
MISSING = ("", "NA", "N/A", "NAN")
WINDOW = 6
MAX_HOURS = 24 * 366 * 50


@dataclass
class Air:
    """Windows (samples, 6 hours, sites, 27 variables) and the next hour's PM2.5, standardized."""

    train: tuple[np.ndarray, np.ndarray]
    validation: tuple[np.ndarray, np.ndarray]
    test: tuple[np.ndarray, np.ndarray]
    graph: object
    #: µg/m³ for each standardized unit of PM2.5.
    unit: float


def load(folder):
    """Split by time into 70%, 10% and 20%. Scaling sees the first part, and filling the past."""
    sites, readings = read_readings(Path(folder))
    first, second = int(0.7 * len(readings)), int(0.8 * len(readings))
    numbers = readings[..., : len(NUMBERS)]
    mean, scale = np.nanmean(numbers[:first], axis=(0, 1)), np.nanstd(numbers[:first], axis=(0, 1))
    numbers[...] = (numbers - mean) / np.where(scale > 0, scale, 1)

    hours = np.arange(len(readings))[:, None, None]
    last_seen = np.maximum.accumulate(np.where(np.isnan(readings), 0, hours), axis=0)
    filled = np.nan_to_num(np.take_along_axis(readings, last_seen, axis=0))
    x = np.lib.stride_tricks.sliding_window_view(filled[:-1], WINDOW, axis=0).transpose(0, 3, 1, 2)
    y = readings[WINDOW:, :, 0]  # gaps stay NaN, and are never scored
    spans = (
        slice(first - WINDOW),
        slice(first - WINDOW, second - WINDOW),
        slice(second - WINDOW, None),
    )

    if (stations := Path(folder) / "stations.csv").exists():
        rows = read_table(stations, ["station", "latitude", "longitude"])
        places = {name.lower(): [number(x, stations) for x in place] for name, *place in rows}
        if missing := set(sites) - set(places):
            raise ValueError(f"{stations} lacks the station {min(missing)}.")
        graph = gt.graphs.from_coordinates([places[site] for site in sites], k=3)
    else:
        graph = gt.graphs.from_features(filled[:first, :, 0].T, "correlation", k=3)
    return Air(*((x[span], y[span]) for span in spans), graph, float(scale[0]))


def read_readings(folder):
    """Return the sites' names, and an array (hours, sites, variables) with NaN for gaps."""
    values = {}
    for file in sorted(folder.glob("PRSA_Data_*.csv*")):
        first_site = None
        for site, wind, *fields in read_table(file, ["station", "wd", *TIME, *NUMBERS]):
            site, wind, numbers = site.lower(), wind.upper(), [number(x, file) for x in fields]
            first_site = first_site or site
            if any(map(math.isnan, numbers[:4])):
                raise ValueError(f"{file} has a row without a full date and hour: {fields}.")
            key = datetime(*map(int, numbers[:4])), site
            if site != first_site:
                raise ValueError(f"{file} names two stations, {first_site!r} and {site!r}.")
            if key in values:
                raise ValueError(f"{file} has a second reading for {site} at {key[0]}.")
            if wind not in WINDS and wind not in MISSING:
                raise ValueError(f"{file} has {wind!r} where a wind direction belongs.")
            values[key] = [*numbers[4:], WINDS.index(wind) if wind in WINDS else -1]
    if not values:
        raise ValueError(f"{folder} has no readings in files named PRSA_Data_*.csv.")
    start, sites = min(values)[0], sorted({site for _, site in values})
    hours = np.array([(time - start) // timedelta(hours=1) for time, _ in values])
    if not 10 * WINDOW <= hours.max() < MAX_HOURS:
        raise ValueError(
            f"The readings run from {start} to {max(values)[0]}: under 60 hours or over 50 years."
        )
    table = np.array(list(values.values()), "float32")
    winds = np.where(table[:, -1:] < 0, np.nan, table[:, -1:] == np.arange(len(WINDS)))
    readings = np.full((hours.max() + 1, len(sites), len(NUMBERS) + len(WINDS)), np.nan, "float32")
    readings[hours, [sites.index(site) for _, site in values]] = np.hstack([table[:, :-1], winds])
    return sites, readings


def read_table(file, columns):
    """Yield these columns of each row below the header, whatever the separator."""
    opener = lzma.open if file.suffix == ".xz" else open
    with opener(file, "rt", encoding="utf-8-sig", newline="") as lines:
        lacking = columns
        for line in lines:
            separator = max(",;\t|", key=line.count)
            header = [
                name.strip().lower()
                for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            ]
            lacking = min(lacking, [name for name in columns if name not in header], key=len)
            if not lacking:
                break
        else:
            raise ValueError(f"{file} has no column for {', '.join(lacking)}.")
        positions = [header.index(name) for name in columns]
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            if any(map(str.strip, row)):
                if len(row) <= max(positions):
                    raise ValueError(f"{file} has a row with too few fields: {row}.")
                mark = "." if separator == "," else ","  # else a comma is a decimal comma
                yield [row[i].strip().replace(mark, ".") for i in positions]


def number(text, file):
    with contextlib.suppress(ValueError):
        if not math.isinf(value := math.nan if text.upper() in MISSING else float(text)):
            return value
    raise ValueError(f"{file} has {text!r} where a number belongs.")
