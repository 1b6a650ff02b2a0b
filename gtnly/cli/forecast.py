"""`gtnly forecast` and `gtnly predict`: from tables of readings to a forecast."""

from __future__ import annotations

import argparse
import glob
import sys
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path

import gtnly as gt
from gtnly import backend, teams
from gtnly.cli import forecast_report as report
from gtnly.cli.terminal import add_device, path, printable, require_free, require_free_folder
from gtnly.forecast.options import DUPLICATES
from gtnly.storage import folder
from gtnly.storage.atomic import replacing

_OUTPUTS = ("forecast.csv", "backtest.csv", "metrics.json", "report.html")
_FILES = "CSV, compressed CSV or Parquet"


def add_forecast(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", type=path, metavar="FILE", help=_FILES)
    parser.add_argument("--demo", action="store_true", help="use a simulated network")
    parser.add_argument("--out", type=path, required=True, metavar="DIR")
    parser.add_argument(
        "--overwrite", action="store_true", help="write into a folder that is in use"
    )

    add = parser.add_argument_group(
        "columns", "With neither --node nor --target, each column but the time is a node."
    ).add_argument
    add("--time", metavar="COLUMNS", help="one, or several such as year,month,day,hour")
    add("--node", metavar="COLUMN", help="or :file, if each file is one node")
    add("--target", metavar="COLUMN", help="what to forecast")
    add("--covariates", type=_names, metavar="COLUMNS", help="default: all the others")

    add = parser.add_argument_group("model").add_argument
    add("--graph", type=path, metavar="FILE", help="coordinates, edges or an adjacency matrix")
    add("--window", type=int, metavar="STEPS", help="default: 12, or twice the horizon")
    add("--horizon", type=int, metavar="STEPS", help="default: 1, and 6 for the demo")
    add(
        "--period", type=int, action="append", metavar="STEPS", help="of a cycle; default: inferred"
    )
    add("--level", type=float, default=0.9, help="the interval's coverage; default: 0.9")
    add("--seed", type=int, default=0)
    _add_placement(parser)

    add = parser.add_argument_group("what a table may leave open").add_argument
    add("--step", help="round times down to this, such as 15min, 1D or 1month")
    add("--date-format", metavar="FORMAT", help="dmy, mdy, or a pattern such as %%d.%%m.%%Y")
    add("--timezone", metavar="ZONE", help="such as Europe/Paris")
    add("--duplicates", type=str.lower, choices=DUPLICATES, help="combine readings of one time")
    add("--decimal", metavar="MARK", help="a point or a comma")
    add("--encoding", default="utf-8-sig", help="default: UTF-8")


def add_predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("forecaster", type=path, metavar="DIR", help="what `gtnly forecast` wrote")
    parser.add_argument("files", nargs="+", type=path, metavar="FILE", help=_FILES)
    parser.add_argument("--out", type=path, metavar="FILE", help="default: print the CSV")
    parser.add_argument("--overwrite", action="store_true")
    parser.add_argument("--date-format", metavar="FORMAT", help="default: as before")
    parser.add_argument("--decimal", metavar="MARK", help="default: as before")
    parser.add_argument("--encoding", help="default: as before")
    _add_placement(parser)


def _add_placement(parser: argparse.ArgumentParser) -> None:
    about = "default: numpy; or the first that has the device; or under torchrun, pytorch"
    parser.add_argument("--backend", type=str.lower, choices=backend.NAMES, help=about)
    add_device(parser)


def _placed(options: argparse.Namespace) -> AbstractContextManager[None]:
    usual = "pytorch" if teams.launched() else "numpy"
    return backend.using(options.backend or backend.serving(options.device, usual), options.device)


def _names(text: str) -> list[str]:
    return [name for name in text.split(",") if name]


def _expanded(files: list[Path]) -> list[Path]:
    """Expand the patterns that a shell has not, as on Windows."""
    names = [glob.escape(str(x)) if x.exists() else str(x) for x in files]
    return [Path(x) for name in names for x in sorted(glob.glob(name)) or [name]]  # noqa: PTH207


def run_forecast(options: argparse.Namespace) -> None:
    if options.demo == bool(options.files):
        raise ValueError("Give either files of readings or --demo.")
    data, out = _expanded(options.files), options.out
    require_free_folder(out, options.overwrite)
    for source in filter(None, [*data, options.graph]):
        for name in _OUTPUTS * out.exists():
            require_free(out / name, source, overwrite=True)
    if options.demo:
        data, places = gt.forecast.simulate(seed=options.seed)
        options.graph = options.graph or places
        if teams.leads():
            print(report.SIMULATED)
    if options.horizon is None:
        options.horizon = 6 if options.demo else 1
    others = ("run", "files", "demo", "out", "overwrite", "backend")
    forecaster = gt.Forecaster(**{k: x for k, x in vars(options).items() if k not in others})

    with _placed(options):
        readings = forecaster.read(data)
        result = gt.forecast.backtest(forecaster, readings)
        future = forecaster.fit(readings).table(readings)
    if not teams.leads():
        return
    with ExitStack() as stack:  # no file is replaced until all of them have been written
        out.mkdir(parents=True, exist_ok=True)
        files = [stack.enter_context(replacing(out / name)) for name in _OUTPUTS]
        report.csv(future, files[0])
        report.csv(result.table(), files[1])
        files[2].write_bytes(report.metrics(forecaster, result, options.demo))
        files[3].write_bytes(report.html(forecaster, result, future, options.demo))
        gt.save(forecaster, out)
    for label, text in report.facts(forecaster, result):
        print(f"{label:<12}{printable(text)}")
    print(f"\n{result}\n\nWrote {', '.join(_OUTPUTS)} and the forecaster to {out}.")


def run_predict(options: argparse.Namespace) -> None:
    files = _expanded(options.files)
    for file in files * bool(options.out):
        require_free(options.out, file, options.overwrite)
    if folder.description(options.forecaster).get("host") != "forecast":
        raise ValueError(f"{str(options.forecaster)!r} holds a model, but not a forecaster.")
    with _placed(options):
        forecaster = gt.load(options.forecaster)
    fitted = forecaster.fitted
    changes = {name: x for name in ("date_format", "decimal") if (x := getattr(options, name))}
    fitted.options = replace(fitted.options, **changes)
    forecaster.encoding = options.encoding or forecaster.encoding
    future = forecaster.table(files)
    if options.out is None:
        report.csv(future, sys.stdout)
        return
    with replacing(options.out) as file:
        report.csv(future, file)
