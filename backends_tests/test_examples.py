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


@pytest.mark.skipif(not AIR.exists(), reason="needs the Beijing air-quality data")
def test_the_papers_model_on_real_data(backend):
    ours, baseline = errors(
        python("examples/paper.py", "air", "--data", AIR, "--backend", backend, "--epochs", 6)
    )
    assert baseline == pytest.approx(0.0651, abs=1e-4)
    assert ours < 0.2  # the mean scores about 1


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


def write_site(folder, text=lambda text: text, late=0):
    rows = ["year,month,day,hour,PM2.5,PM10,SO2,NO2,CO,O3,TEMP,PRES,DEWP,RAIN,wd,WSPM,station"]
    for t in range(100):
        value = "NA" if t == 20 else t + 0.5 + late * (t >= 80)
        rows.append(f"2013,3,{1 + t // 24},{t % 24},{value}," + "1," * 9 + "NW,2,Site")
    (folder / "PRSA_Data_Site.csv").write_text(text("\n".join(rows)), encoding="utf-8")


@pytest.mark.only("numpy")
def test_the_air_data_is_read_without_leaks_however_it_is_saved(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    load = importlib.import_module("beijing_air").load
    write_site(tmp_path)
    clean = load(tmp_path)
    assert np.isnan(clean.train[1][14, 0])
    assert clean.train[0][15, -1, 0, 0] == clean.train[0][15, -2, 0, 0]  # filled from the past
    for options in [
        {"late": 1000},
        {
            "text": lambda s: (
                "\ufeffAir\n\n" + s.upper().replace(",", ";").replace(".5;1", ",5;1") + "\n;;\n"
            )
        },
    ]:
        write_site(tmp_path, **options)
        other = load(tmp_path)
        for ours, theirs in zip(
            clean.train + clean.validation, other.train + other.validation, strict=True
        ):
            np.testing.assert_array_equal(ours, theirs)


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
