"""gtnly imports each part when it is first used."""

import pytest

import gtnly as gt
from helpers import ROOT, python

pytestmark = pytest.mark.only("numpy")


def imported_by(code):
    return set(python("-c", f"import sys\n{code}\nprint(*sys.modules)").split())


def test_help_loads_no_library():
    code = "from gtnly.cli import main\ntry: main(['--help'])\nexcept SystemExit: pass"
    assert {"numpy", "tensorly"}.isdisjoint(imported_by(code))


def test_every_public_name_is_there_without_pandas_or_matplotlib():
    assert {"matplotlib", "pandas"}.isdisjoint(imported_by("from gtnly import *"))
    assert set(gt.__all__) <= set(dir(gt))
    assert not hasattr(gt, "Nothing")
    assert not hasattr(gt, "nothing")


def test_a_model_loads_before_its_classes_are_imported():
    folder = ROOT / "backends_tests" / "saved" / "version-1" / "survey"
    assert python("-c", f"import gtnly as gt; print(len(gt.load({str(folder)!r})))") == "11\n"
