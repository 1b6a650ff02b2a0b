"""The examples, and every snippet in the docstrings and the manual, run as they stand."""

import doctest
import importlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
import tensorly as tl

import gtnly as gt
from helpers import ROOT, python

AIR = ROOT.parent / "shared" / "data" / "beijing_air"
CORA = AIR.with_name("cora")
OF_FRAMEWORKS = ("cupy", "pytorch", "tensorflow", "torch", "keras", "hf")
PACKAGE = Path(gt.__file__).parent
MODULES = sorted(
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for file in PACKAGE.rglob("*.py")
)


def errors(output):
    """Return the first error that an example prints for the GTN and for the last value."""
    return [
        float(re.search(rf"(?m)^\s*{name} +([\d.]+)", output)[1]) for name in ("GTN", "last value")
    ]


def test_quickstart_beats_the_last_value(backend):
    ours, baseline = errors(python("examples/quickstart.py", "--backend", backend))
    assert ours < 0.6 * baseline


@pytest.mark.skipif(not AIR.exists(), reason="needs the paper's data")
@pytest.mark.only("numpy")
@pytest.mark.parametrize(
    ("task", "folder", "parameters"),
    [
        ("eeg", "eeg_confused", [585, 5055, 3103]),
        ("temperature", "us_temperature", [1894, 36_740, 84_395]),
        ("air", "beijing_air", [486, 8516, 2180]),
    ],
)
def test_the_papers_models_have_the_sizes_of_its_table(task, folder, parameters):
    quick = "--epochs", 2, "--seeds", 1, "--no-forecaster"
    output = python("examples/paper.py", task, "--data", AIR.with_name(folder), *quick)
    results = json.loads(output.splitlines()[-1])
    assert [results[name]["parameters"] for name in ("GTN", "RNN", "GCN")] == parameters
    if task == "air":
        assert results["last value"]["mse"] == pytest.approx(0.0651, abs=1e-4)
        assert results["GTN"]["mse"] < 0.3  # the mean scores about 1


@pytest.mark.skipif(not CORA.exists(), reason="needs the Cora data")
def test_cora():
    output = python("examples/cora.py", "--data", CORA, "--backend", tl.get_backend(), "--seeds", 1)
    assert json.loads(output.splitlines()[-1])["accuracy"] > 0.79


@pytest.mark.only("pytorch", "tensorflow")
def test_digits(backend):
    host = {"pytorch": "torch", "tensorflow": "keras"}[backend]
    result = json.loads(
        python("examples/digits.py", "--hosts", host, "--seeds", 1).splitlines()[-1]
    )[host]
    assert result["tt_parameters"] <= result["dense_parameters"] / 10
    assert result["tt_accuracy"] > 0.95


#: For each example: its folder of data, its quick settings, and what its last line must show.
SURVEY = {
    "temporal_links": ("collegemsg", "--weeks 1", lambda x: x["CP"]["new_pairs"] > 0.6),
    "sensor_faults": ("los_loop", "", lambda x: min(x["CP"].values()) > 0.85),
    "school_classes": ("primary_school", "", lambda x: min(x.values()) > 0.9),
    "knowledge_graph": ("knowledge_graphs", "--epochs 3", lambda x: x["hits@10"] > 0.9),
    "sentiment_trees": ("sst_trees", "--epochs 2 --vectors none", lambda x: x["dev"] > 0.3),
    "graph_classification": (
        "graph_classification",
        "--epochs 20 --also none --networks 1",
        lambda x: x["accuracy"] > 0.7,
    ),
    "list_operations": (None, "--trees 2000 --epochs 10", lambda x: x["full"] > x["sum"] + 0.03),
    "fusion": (None, "--epochs 10", lambda x: x["events, tensor"] > x["events, sum"] + 0.3),
    "multitask": (None, "", lambda x: max(x["cp"], x["tt"], x["tucker"]) < x["separate"] / 2),
    "tucker_layer": (None, "", lambda x: x["accuracy"] > 0.9),
    "boltzmann": (None, "--epochs 50", lambda x: min(x.values()) < 1e-4 < x["4"]),
    "tensor_adam": (
        None,
        "--width 128 --epochs 1",
        lambda x: x["rank 8"]["loss"] < 1.3 * x["Adam"]["loss"],
    ),
}


@pytest.mark.only("numpy")
@pytest.mark.parametrize("name", SURVEY)
def test_the_surveys_examples(name):
    folder, settings, holds = SURVEY[name]
    if folder and not AIR.with_name(folder).exists():
        pytest.skip("needs its data")
    data = ["--data", AIR.with_name(folder)] if folder else []
    result = json.loads(python(f"examples/{name}.py", *data, *settings.split()).splitlines()[-1])
    assert holds(result), result


@pytest.mark.only("numpy")
def test_the_papers_windows_do_not_see_the_future(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    windows = importlib.import_module("paper_data").forecasting
    readings = np.arange(100.0).reshape(100, 1, 1)
    readings[20] = np.nan
    clean = windows(readings, 6, None, 1)
    assert np.isnan(clean.train[1][14, 0])
    assert clean.train[0][15, -1, 0, 0] == clean.train[0][15, -2, 0, 0]  # filled from the past
    readings[80:] += 1000
    other = windows(readings, 6, None, 1)
    for pair in zip(clean.train + clean.validation, other.train + other.validation, strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.only("numpy")
@pytest.mark.parametrize(
    "name",
    [name for name in MODULES if set(name.split(".")).isdisjoint(OF_FRAMEWORKS)],
)
def test_docstrings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(name)
    assert not doctest.testmod(module, extraglobs={"gt": gt, "np": np}).failed


@pytest.mark.parametrize(
    "page", ["README.md", *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))]
)
def test_manual(page, backend, tmp_path, monkeypatch):
    """A page's Python blocks run in order, on this backend. One marked for another is left out."""
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "manual"}
    for marker, code in re.findall(
        r"(?ms)^```python ?(\w*)\n(.*?)^```", (ROOT / page).read_text("utf-8")
    ):
        if marker in ("", backend):
            exec(re.sub(r'set_backend\("\w+"\)', f'set_backend("{backend}")', code), scope)
    assert all(model.backend == backend for name, model in scope.items() if name == "model")
