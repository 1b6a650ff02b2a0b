"""Find simulated faults in a week of real traffic speeds, by CP.

python examples/sensor_faults.py --data DIR [--plot faults.png]

DIR holds los_speed.csv (Los-loop; Zhao et al., T-GCN), from github.com/lehaifeng/T-GCN. The faults
are single wrong readings, sensors whose hours are filed in the wrong order, and moments when the
whole network reads low. The baseline scores a reading against its sensor's median at that time of
day. The last line is JSON.
"""

import json

import numpy as np
import pandas as pd

import gtnly as gt
from arguments import folder_with, parsed

DAY = 288


def main():
    args = parsed(__doc__, rank=10, plot="")
    file = next(folder_with(args.data, "los_speed.csv*", "los_loop").glob("los_speed.csv*"))
    speeds, rng = pd.read_csv(file).to_numpy(copy=True), np.random.default_rng(args.seed)
    steps, sensors = speeds.shape
    cells = rng.random(speeds.shape) < 0.001
    nodes = np.isin(np.arange(sensors), rng.choice(sensors, 5, replace=False))
    times = np.isin(np.arange(steps), rng.choice(steps, 10, replace=False))
    speeds[cells] += rng.choice([-20, 20], cells.sum())
    speeds[:, nodes] = rng.permutation(speeds[:, nodes].reshape(-1, 12, 5)).reshape(-1, 5)
    speeds[times] *= 0.8

    found = gt.analysis.anomalies(speeds, args.rank, period=DAY)
    usual = np.tile(np.median(speeds.reshape(-1, DAY, sensors), 0), (steps // DAY, 1))
    errors = np.abs(speeds - usual)
    baseline = gt.analysis.Anomalies(speeds, usual, errors / np.quantile(errors, 0.9, 0))
    results = {}
    print(f"{'AUC':<12}{'cells':>8}{'nodes':>8}{'times':>8}")
    for name, x in {"CP": found, "median": baseline}.items():
        faults = {"cells": cells, "nodes": nodes, "times": times}
        results[name] = {key: gt.analysis.auc(getattr(x, key), y) for key, y in faults.items()}
        print(f"{name:<12}" + "".join(f"{auc:>8.3f}" for auc in results[name].values()))
    if args.plot:
        gt.plot.anomalies(found, args.plot)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
