"""`gtnly forecast` and `gtnly predict`."""

import base64
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gtnly as gt
from gtnly.cli import main

pytestmark = pytest.mark.only("numpy")

NAMES = ["007", "NA", "=1+1", "<b>$x^$ 北京"]
FORECAST = ["forecast", "load.csv", "--horizon", "2", "--out", "out"]


@pytest.fixture(autouse=True)
def readings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = gt.forecast.simulate(4, 100)[0].set_axis(NAMES, axis=1)
    table.to_csv("load.csv")
    return table


def table(name):
    return pd.read_csv(name, dtype={"node": str}, keep_default_na=False, na_values=[""])


def test_the_outputs(readings, capsys):
    assert main(FORECAST) == 0
    forecast, backtest = table("out/forecast.csv"), table("out/backtest.csv")
    assert list(forecast) == ["time", "node", "forecast", "lower", "upper"]
    assert forecast.node.tolist() == ["007", "NA", "'=1+1", NAMES[3]] * 2
    assert forecast.time.unique().tolist() == ["2024-01-05 04:00:00", "2024-01-05 05:00:00"]
    expected = gt.Forecaster(horizon=2).fit(readings).predict(readings)
    np.testing.assert_allclose(forecast.forecast, expected.to_numpy().ravel(), atol=1e-4)

    metrics, known = json.loads(Path("out/metrics.json").read_text()), backtest.dropna()
    own = backtest.query("node == 'NA' and step == 2")
    np.testing.assert_array_equal(own.actual, readings.loc[own.time, "NA"])
    assert len(own) == 19
    for column, scores in {"forecast": metrics, **metrics["baselines"]}.items():
        misses = known[column] - known.actual
        assert scores["rmse"] == pytest.approx(np.sqrt(np.mean(misses**2)), abs=1e-4)
        assert scores["mae"] == pytest.approx(misses.abs().mean(), abs=1e-4)
    assert metrics["coverage"] == pytest.approx(
        known.actual.between(known.lower, known.upper).mean()
    )

    page = Path("out/report.html").read_text("utf-8")
    pictures = [base64.b64decode(x).decode() for x in re.findall(r'base64,([^"]+)', page)]
    assert len(pictures) == 4
    assert all("&lt;b&gt;$x^$ 北京" in picture for picture in pictures[:3])
    assert not re.search("<b>|<script|http", re.sub('base64,[^"]+', "", page))

    capsys.readouterr()
    readings[-30:].iloc[:, ::-1].to_csv("new.csv", sep=";", decimal=",")
    assert main(["predict", "out", "new.csv"]) == 0
    assert capsys.readouterr().out == Path("out/forecast.csv").read_text("utf-8")


def test_the_demo_says_that_it_is_simulated(capsys):
    assert main(["forecast", "--demo", "--out", "demo"]) == 0
    assert "simulated" in capsys.readouterr().out
    assert "simulated" in Path("demo/report.html").read_text("utf-8")
    metrics = json.loads(Path("demo/metrics.json").read_text())
    assert metrics["simulated"]
    assert metrics["rmse"] < 0.95 * min(x["rmse"] for x in metrics["baselines"].values())


def test_nothing_is_lost(capsys, monkeypatch):
    Path("out").mkdir()
    before = Path("load.csv").read_bytes()
    Path("out/forecast.csv").write_bytes(before)
    assert main(FORECAST) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert main(["forecast", "out/forecast.csv", "--out", "out", "--overwrite"]) == 2
    assert "is the input" in capsys.readouterr().err

    def full(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr("gtnly.cli.forecast_report.html", full)
    assert main([*FORECAST, "--overwrite"]) == 2
    assert [file.read_bytes() for file in Path("out").iterdir()] == [before]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["forecast", "--out", "out"], "either files of readings or --demo"),
        (["forecast", "lost.csv", "--out", "out"], "no file 'lost.csv'"),
        ([*FORECAST, "--window", "500"], "Lower --window"),
        ([*FORECAST, "--time", "when"], "no column 'when'"),
        (["predict", ".", "load.csv"], "not a saved gtnly model"),
    ],
)
def test_errors_are_one_line_and_write_nothing(arguments, message, capsys):
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("out").exists()


def test_a_table_without_times_must_start_where_it_did(readings, capsys):
    readings.to_csv("load.csv", index=False)
    assert main([*FORECAST, "--period", "24"]) == 0
    assert table("out/forecast.csv").time.unique().tolist() == [100, 101]
    readings[-30:].to_csv("new.csv", index=False)
    assert main(["predict", "out", "new.csv"]) == 2
    assert "place in the cycle" in capsys.readouterr().err
