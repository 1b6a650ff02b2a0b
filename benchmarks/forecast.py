"""Backtest the forecaster with default settings, beside baselines and, on request, its peers.

python benchmarks/forecast.py --data DIR [TASK ...] [--peers]
python benchmarks/forecast.py --scaling

The peers need `pip install --no-deps torch-geometric-temporal`.
"""

import argparse
import time
import tracemalloc
from pathlib import Path

import gtnly as gt
from forecast_tasks import TASKS
from gtnly.forecast.members import BASELINES
from timing import elapsed, print_row


def accuracy(names, data, peers):
    rivals = ("MTGNN", "A3TGCN2") * peers
    print_row("Task", "gtnly", *BASELINES, *rivals, "90% interval", "Seconds", header=True)
    for name in names:
        forecaster, source = TASKS[name](data)
        readings = forecaster.read(source)
        start = time.perf_counter()
        result = gt.forecast.backtest(forecaster, readings)
        seconds = time.perf_counter() - start
        errors = [x["rmse"] for x in result.scores.values()]
        if peers:
            from forecast_peers import rmse

            errors += [rmse(rival, forecaster, result, 10 * seconds) for rival in rivals]
        print_row(name, *(f"{x:.4g}" for x in errors), f"{result.coverage:.1%}", f"{seconds:.0f}")


def scaling():
    print_row("Nodes", "Steps", "Seconds", "Peak MB", header=True)
    for nodes, steps in [(30, 700), (300, 700), (3000, 700), (30, 7000), (30, 70_000)]:
        readings, places = gt.forecast.simulate(nodes, steps)
        tracemalloc.start()
        seconds = elapsed(lambda x=readings, at=places: gt.Forecaster(12, 3, at).fit(x))
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print_row(f"{nodes:,}", f"{steps:,}", f"{seconds:.1f}", f"{peak:,.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--data", type=Path, metavar="DIR")
    parser.add_argument("--peers", action="store_true", help="each trains ten times as long")
    parser.add_argument("--scaling", action="store_true")
    arguments = parser.parse_args()
    if arguments.scaling:
        scaling()
    elif arguments.data is None or set(arguments.tasks) - set(TASKS):
        parser.error(f"Give --data, and tasks from {', '.join(TASKS)}.")
    else:
        accuracy(arguments.tasks or TASKS, arguments.data, arguments.peers)


if __name__ == "__main__":
    main()
