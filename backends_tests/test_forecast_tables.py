"""Tables of readings and of graphs, as people really save them."""

import re

import numpy as np
import pandas as pd
import pytest

import gtnly as gt
from gtnly.forecast import sources
from helpers import normal

pytestmark = pytest.mark.only("numpy")

NODES = ["007", "East", "NA"]
TIMES = pd.date_range("2024-01-10", periods=40)
VALUES = (1500 + 300 * normal(40, 3)).round(2)
VALUES[5, 1] = np.nan
WIDE = pd.DataFrame(VALUES, TIMES.rename("date"), NODES)
LONG = WIDE.melt(var_name="site", value_name="load", ignore_index=False).reset_index()
LONG["wind"] = np.resize(["N", "S", "S", "W", "N", "N", "S"], len(LONG))
COLUMNS = {"time": "date", "node": "site", "target": "load"}


@pytest.fixture
def read(tmp_path):
    def read(*texts, **options):
        files = [tmp_path / f"part{n}.csv" for n in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_text(text, "utf-8", newline="")
        return gt.Forecaster(**options).read(files)

    return read


def assert_clean(readings):
    assert readings.nodes == NODES
    assert list(readings.times(np.arange(len(readings)))) == list(TIMES)
    np.testing.assert_array_equal(readings.values[:, :, 0], VALUES)


def csv(table=LONG, **options):
    return table.to_csv(**{"index": table is WIDE, "lineterminator": "\n"} | options)


def serial(date):
    return str(45_292 + pd.Timestamp(date).day_of_year - 1)


def grouped(x, marks):
    return f"{x:,.2f}".translate(str.maketrans(",.", marks))


SPELLINGS = {
    "clean": lambda t: csv(t),
    "decimal commas": lambda t: csv(t, sep=";", decimal=","),
    "quoted decimal commas": lambda t: csv(t, decimal=","),
    "semicolons with points": lambda t: csv(t, sep=";"),
    "tabs": lambda t: csv(t, sep="\t"),
    "thousands": lambda t: csv(t, float_format=lambda x: grouped(x, ",.")),
    "German thousands": lambda t: csv(t, sep=";", float_format=lambda x: grouped(x, ".,")),
    "Windows": lambda t: "\ufeff" + csv(t, lineterminator="\r\n"),
    "a title": lambda t: "Load, by site\n\n" + csv(t),
    "a padded title": lambda t: "Load;;;\n;;;\n" + csv(t, sep=";"),
    "empty rows": lambda t: csv(t).replace("\n", "\n\n,,,\n"),
    "a trailing separator": lambda t: csv(t).replace("\n", ",\n"),
    "serial dates": lambda t: re.sub(r"2024-\S{5}", lambda x: serial(x[0]), csv(t)),
    "spaces": lambda t: csv(t).replace(",", " , "),
    "a mark for gaps": lambda t: csv(t, na_rep="n/a"),
    **{
        spelling: lambda t, spelling=spelling: csv(t, date_format=spelling)
        for spelling in ["%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%Y%m%d", "%d %b %Y", "%B %d, %Y"]
    },
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_give_the_clean_readings(spelling, read):
    assert_clean(read(SPELLINGS[spelling](WIDE)))
    readings = read(SPELLINGS[spelling](LONG), **COLUMNS)
    assert_clean(readings)
    assert readings.layout.labels == {"wind": ["n", "s", "w"]}


def test_order_case_and_several_files(read):
    shuffled = LONG.dropna().sample(frac=1, random_state=0)
    shouting = shuffled[100:].rename(columns=str.upper).replace({"East": "EAST", "S": "s"})
    readings = read(csv(shuffled[:100]), csv(shouting.iloc[:, ::-1], sep=";"), **COLUMNS)
    assert_clean(readings)
    assert readings.layout.variables == ["load", "wind"]
    assert readings.layout.labels == {"wind": ["n", "s", "w"]}
    assert_clean(
        read(WIDE[20:].iloc[:, :1].to_csv(), WIDE[:20].to_csv(), WIDE[20:].iloc[:, 1:].to_csv())
    )


def test_a_file_for_each_node(tmp_path):
    for name, rows in LONG.groupby("site"):
        rows.drop(columns="site").to_csv(tmp_path / f"{name}.csv.gz", index=False)
    assert_clean(gt.Forecaster(node=":file", target="load").read(list(tmp_path.iterdir())))


def test_frames_and_parquet(tmp_path):
    WIDE.to_parquet(tmp_path / "wide.parquet")
    indexed = LONG.set_index(["date", "site"])
    for table in (
        WIDE,
        WIDE.rename_axis(None),
        WIDE.to_period(),
        LONG,
        indexed,
        tmp_path / "wide.parquet",
    ):
        assert_clean(gt.Forecaster().read(table))


def test_times_in_parts(read):
    parts = LONG.assign(day=LONG.date.dt.day, month=LONG.date.dt.strftime("%b"), year=2024)
    for time in ("day,month,year", None):
        assert_clean(read(csv(parts.drop(columns="date")), **COLUMNS | {"time": time}))


@pytest.mark.parametrize(
    ("step", "zone", "cycles"),
    [
        ("5min", None, (288, 2016)),
        ("h", "Europe/Paris", (24, 168)),
        ("D", "America/New_York", (7, 365)),
        ("B", None, (5, 261)),
        ("W", None, (52,)),
        ("MS", None, (12,)),
        ("ME", None, (12,)),
        ("QS", None, (4,)),
        ("YE", None, ()),
    ],
)
def test_steps_and_their_cycles(step, zone, cycles, read):
    times = pd.date_range("2023-10-28", periods=50, freq=step, tz=zone)
    series = pd.Series(np.arange(50.0), times, name="x").drop(times[[3, 20, 21]])[:-5]
    for readings in (gt.Forecaster().read(series), read(series.to_csv(), timezone=zone)):
        assert list(readings.times(np.arange(50))) == list(times)
        assert np.flatnonzero(np.isnan(readings.values)).tolist() == [3, 20, 21]
        assert tuple(map(round, readings.layout.clock.cycles())) == cycles


def test_summer_time(read):
    times = pd.date_range("2023-10-28", periods=60, freq="h", tz="Europe/Paris")
    series = pd.Series(np.arange(60.0), times, name="x")
    assert (read(series.to_csv()).times(np.arange(60)) == times).all()  # with offsets
    local = series.tz_localize(None).to_csv()
    with pytest.raises(ValueError, match=r"duplicate.*2023-10-29 02:00.*--timezone"):
        read(local)
    readings = read(local, timezone="Europe/Paris")
    np.testing.assert_array_equal(readings.values.ravel(), series)
    phases = readings.layout.clock.phases(readings.start + np.arange(60), (24,))
    np.testing.assert_array_equal(phases[:, 0], times.hour)


def test_a_step_gathers_uneven_times(read):
    text = (
        "time,x\n2024-01-01 00:05,1\n2024-01-01 00:50,3\n2024-01-01 01:00,5\n2024-01-01 03:13,7\n"
    )
    with pytest.raises(ValueError, match=r"off the grid.*--step"):
        read(text)
    np.testing.assert_array_equal(read(text, step="1h").values.ravel(), [2, 5, np.nan, 7])
    np.testing.assert_array_equal(read(text, step="1D", duplicates="sum").values.ravel(), [16])


def test_the_order_of_day_and_month(read):
    year = "date,x\n" + "".join(f"01/{month:02}/2024,{month}\n" for month in range(1, 13))
    with pytest.raises(ValueError, match=r"'01/02/2024' may have the day.*--date-format"):
        read(year)
    assert str(read(year, date_format="dmy").layout.clock) == "1 month"
    assert str(read(year, date_format="mdy").layout.clock) == "1 day"
    hours = pd.Series(1.0, pd.date_range("2024-03-01", periods=100, freq="h"), name="x")
    assert len(read(hours.to_csv(date_format="%d/%m/%Y %H:%M"))) == 100


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            csv() + "2024-01-12,East,1,N\n",
            {},
            r"duplicate readings for 'East' at 2024-01-12.*--dupl",
        ),
        (csv() + "2204-01-12,East,1,N\n", {}, "jump from 2024-02-18.* to 2204-01-12"),
        (csv() + "2023-01-12,East,1,N\n", {}, "jump from 2023-01-12"),
        (csv() + "Total,East,1,N\n", {}, "'Total' is not a date"),
        (csv() + ",East,1,N\n", {}, "no time"),
        (csv() + "2024-02-19,,1,N\n", {}, "no node"),
        (csv() + "2024-02-19,East,12 kW,N\n", {}, "'12 kW' where a number"),
        (csv() + "2024-02-19,East,inf,N\n", {}, "'inf' where a number"),
        (csv() + "2024-02-19,East,1,N,5,6\n", {}, "cannot be read.*line 122"),
        (csv(), {"target": "lod"}, "no column 'lod', which --target.*'load'"),
        (csv(), {"covariates": ["rain"]}, "no column 'rain', which --covariates"),
        (csv(), {"timezone": "Mars"}, "no time zone 'Mars'"),
        (csv(), {"step": "often"}, "--step .* must be like"),
        (csv().replace("wind", "load"), {}, "Two columns"),
        (
            "date;site;load\n2024-01-01;a;1.234\n2024-01-02;a;12\n",
            {},
            "'1.234' may have.*--decimal",
        ),
        ("date,site,load\n13/01/2024,a,1\n01/14/2024,a,1\n", {}, "No one order"),
        ("date,site,load\n", {}, "no rows"),
        ("", {}, "cannot be read|empty"),
    ],
    ids=lambda x: x[-24:] if isinstance(x, str) else "",
)
def test_messages_name_the_cause(text, options, message, read):
    with pytest.raises(ValueError, match=message):
        read(text, **COLUMNS | options)


def test_a_fitted_forecaster_matches_nodes_and_labels_by_name():
    forecaster = gt.Forecaster(4, 2, **COLUMNS).fit(LONG)
    forecast = forecaster.predict(LONG)
    assert list(forecast) == NODES
    assert list(forecast.index) == list(pd.date_range("2024-02-19", periods=2))
    recent = LONG[LONG.date > "2024-02-01"][::-1].rename(columns=str.upper)
    pd.testing.assert_frame_equal(forecaster.predict(recent), forecast)
    assert forecaster.predict(LONG[LONG.site != "NA"].assign(wind="E")).notna().all(axis=None)
    with pytest.raises(ValueError, match="not fitted to 'West'"):
        forecaster.predict(LONG.replace({"East": "West"}))
    with pytest.raises(TypeError, match="fitted to a table"):
        forecaster.predict(VALUES)
    wide = gt.Forecaster(4, 2).fit(WIDE)
    pd.testing.assert_frame_equal(wide.predict(WIDE.iloc[:, ::-1]), wide.predict(WIDE))


def test_a_label_is_used_and_a_row_number_is_not():
    alarm = np.random.default_rng(0).choice(["off", "on", "test"], 301)
    table = pd.DataFrame({"row": range(300), "x": 5.0 * (alarm[:-1] == "on"), "alarm": alarm[1:]})
    assert gt.forecast.backtest(gt.Forecaster(3, target="x"), table).rmse() < 0.3
    assert not gt.Forecaster(3, target="x").fit(table[:40]).fitted.members.encoder.numeric.size


PATH = [[0, 2, 0], [2, 0, 3], [0, 3, 0]]
GRAPHS = {
    "edges": "source,target,weight\nNA,east,3\n007,East,2\n",
    "edges without a header": "NA;East;3,0\n007;East;2,0\n",
    "edges both ways, and to others": "a,b,w\nNA,East,3\nEast,NA,3\n007,East,2\n007,X,9\n",
    "a matrix with names": ",NA,007,East\nEast,3,2,0\nNA,0,0,3\n007,0,0,2\n",
    "a matrix with a header": "NA,007,East\n0,0,3\n0,0,2\n3,2,0\n",
    "a bare matrix": "0,2,0\n2,0,3\n0,3,0\n",
}


def graph_of(given, tmp_path, table=WIDE):
    if isinstance(given, str):
        (tmp_path / "graph.csv").write_text(given)
        given = tmp_path / "graph.csv"
    return sources.graph(given, gt.Forecaster().read(table), "utf-8")[0].toarray()


@pytest.mark.parametrize("name", GRAPHS)
def test_graphs_are_matched_by_name(name, tmp_path):
    np.testing.assert_array_equal(graph_of(GRAPHS[name], tmp_path), PATH)


def test_accents_match_however_they_are_encoded(tmp_path):
    table = WIDE.rename(columns={"East": "K\u00f6ln"})
    assert graph_of("007,Ko\u0308ln,2\nKo\u0308ln,NA,3\n", tmp_path, table).tolist() == PATH


def test_graphs_in_python(tmp_path):
    import networkx

    edges = [("NA", "East", 3), ("007", "East", 2)]
    network = networkx.Graph([(u, v, {"weight": w}) for u, v, w in edges])
    named = pd.DataFrame(PATH, NODES, NODES).iloc[::-1, [1, 0, 2]]
    for given in (edges, network, named, pd.DataFrame(edges), np.array(PATH)):
        np.testing.assert_array_equal(graph_of(given, tmp_path), PATH)


def test_coordinates_and_distances(tmp_path):
    text = "index,Name,LON,Lat\n0,NA,4,50\n1,X,9,9\n2,007,1,52\n3,East,2,51\n"
    expected = gt.graphs.from_coordinates([[52, 1], [51, 2], [50, 4]], k=8).toarray()
    np.testing.assert_allclose(graph_of(text, tmp_path), expected)
    weights = graph_of("from,to,cost\n007,East,10\nEast,NA,30\n", tmp_path)
    assert weights[0, 1] > weights[1, 2] > 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("name,lat,lon\n007,1,1\nEast,2,2\n", "lacks 'NA'"),
        ("name,lat,lon\n007,1,1\nEast,2,2\nNA,3,3\nNA,4,4\n", "repeats 'NA'"),
        ("a,b\n007,East\nEast,N/A\n", "names 'N/A', which is no node, and lacks 'NA'"),
        ("a,b,weight\n007,East,\nEast,NA,1\n", "'007', 'East' has no weight"),
        ("a,b\nx,y\n", "does not fit the nodes"),
        (GRAPHS["a bare matrix"], "no names"),
        (np.array(PATH), "no names"),
    ],
)
def test_graphs_that_do_not_match_are_refused(given, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        graph_of(given, tmp_path, LONG)
