"""Files of factors, and the commands that write and expand them."""

import json
import re

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import gtnly as gt
from gtnly import ops
from gtnly.cli import main
from gtnly.storage import tensors
from helpers import assert_close, normal, python
from tensors import FORMATS, decompose, distance, error, on_backend, planted, rebuilt, size

on_numpy = pytest.mark.only("numpy")


@pytest.fixture
def gtnly(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder, and return what it prints."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        try:
            assert main(command.split()) == status, capsys.readouterr().err
        except SystemExit as stop:
            assert stop.code == status  # noqa: PT017
        return "".join(capsys.readouterr())

    return run


def test_everything_is_saved_and_loaded(tmp_path, backend):
    x = normal(4, 5, 6, 3)
    results = {name: decompose(name, x, 2) for name in (*FORMATS, "tt_matrix")}
    results |= {"complex": decompose("cp", 1j * x, 2), "part": decompose("tucker", x, 2, modes=1)}
    others = {"operator": gt.Blast(20, 30, rank=2), "plain": on_backend(np.arange(3))}
    gt.decompose.save(tmp_path / "all.safetensors", results | others)
    loaded = gt.decompose.load(tmp_path / "all.safetensors")
    assert loaded.keys() == (results | others).keys()
    for name, result in results.items():
        assert gt.backend.of(*loaded[name].factors).name == backend
        np.testing.assert_array_equal(rebuilt(loaded[name]), rebuilt(result))
    assert_close(loaded["operator"].dense(), others["operator"].dense(), 0)
    assert ops.to_numpy(loaded["plain"]).tolist() == [0, 1, 2]


@on_numpy
@pytest.mark.parametrize("format", [*FORMATS, "qtt"])
@pytest.mark.parametrize("goal", ["--rank 3", "--keep 0.2", "--tol 0.05"])
def test_an_npy_file(format, goal, gtnly):
    x = planted("cp", (12, 10, 8), 2, noise=0.01).astype("float32")
    np.save("x.npy", x)
    output = gtnly(f"decompose x.npy --format {format} {goal}")
    result = gt.decompose.load(f"x.{format}.safetensors")["tensor"]
    assert float(re.search(r"error (\S+)", output)[1]) == pytest.approx(error(result, x), rel=1e-3)
    assert f"{size(result):,} parameters" in output
    gtnly(f"expand x.{format}.safetensors --out y.npy")
    y = np.load("y.npy")
    assert (y.shape, y.dtype) == (x.shape, x.dtype)
    assert distance(y, x) == pytest.approx(error(result, x), abs=1e-6)


@on_numpy
@pytest.mark.parametrize("format", ["tt", "lowrank"])
def test_a_file_of_weights(format, gtnly):
    smooth = 1 / (9 + np.indices((97, 64)).sum(axis=0))
    arrays = {
        "a.weight": smooth.astype(ml_dtypes.bfloat16),
        "b\x1b[2J": smooth.astype("float16"),
        "noise": normal(30, 30),
        "kernel": planted("cp", (8, 8, 3, 3), 1),
        "bias": normal(97),
        "ids": np.arange(64).reshape(8, 8),
        "step": np.array(3),
    }
    safetensors.numpy.save_file(arrays, "m.safetensors", {"format": "pt"})
    output = gtnly(f"decompose m.safetensors --tol 0.06 --format {format} --out small.safetensors")
    assert "\x1b" not in output
    assert re.search("noise.*left whole", output)
    gtnly("expand small.safetensors --out back.safetensors")
    back, metadata = tensors.read("back.safetensors")
    assert (back.keys(), metadata) == (arrays.keys(), {"format": "pt"})
    for name, x in arrays.items():
        assert (back[name].shape, back[name].dtype) == (x.shape, x.dtype)
        changed = name[:2] in ("a.", "b\x1b", "ke")
        assert distance(back[name].astype(float), x.astype(float)) <= 0.06 * changed
    assert isinstance(gt.decompose.load("small.safetensors")["a.weight"], gt.Operator)
    assert "noise" not in gtnly("decompose m.safetensors --rank 2 --include a.*")
    assert "matches no tensor" in gtnly("decompose m.safetensors --rank 2 --include c*", 2)


@on_numpy
def test_integers_come_back_rounded_and_in_range(gtnly):
    x = np.where(normal(9, 8, 7) > 0, 255, 0).astype("uint8")
    np.save("x.npy", x)
    gtnly("decompose x.npy --rank 4")
    gtnly("expand x.tt.safetensors --out y.npy")
    expected = rebuilt(gt.decompose.load("x.tt.safetensors")["tensor"]).round().clip(0, 255)
    np.testing.assert_array_equal(np.load("y.npy"), expected)


@on_numpy
def test_gaps_and_options(gtnly):
    x = planted("cp", (12, 10, 8), 2, draw="random")
    mask = normal(12, 10, 8) < 0.5
    np.save("x.npy", np.where(mask, x, np.nan))
    np.save("mask.npy", mask)
    assert "--mask nan" in gtnly("decompose x.npy --rank 2", 2)
    for flags in ("--mask NaN", "--mask mask.npy --nonnegative --overwrite"):
        gtnly(f"decompose x.npy --rank 2 --format CP {flags}")
        assert error(gt.decompose.load("x.cp.safetensors")["tensor"], x) < 1e-3
    assert "goes with --format tucker" in gtnly("decompose x.npy --rank 2 --modes 0", 2)


@on_numpy
def test_with_no_size_the_curve_is_listed(gtnly, tmp_path):
    np.save("x.npy", normal(12, 10, 8))
    assert "(1, 2, 2, 1)" in gtnly("decompose x.npy --plot curve.svg")
    assert {file.name for file in tmp_path.iterdir()} == {"x.npy", "curve.svg"}


@on_numpy
def test_nothing_is_lost_or_run(gtnly, tmp_path):
    np.save("x.npy", normal(6, 5, 4))
    np.save("objects.npy", np.array([{}], object))
    gtnly("decompose x.npy --rank 2")
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-8])
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "x.tt.safetensors").read_bytes()[:-8])
    (tmp_path / "empty.npy").touch()
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for command, message in {
        "decompose x.npy --rank 3": "--overwrite",
        "decompose x.npy --rank 3 --out x.npy --overwrite": "is the input",
        "decompose x.npy --rank 3 --out y.npy": "safetensors",
        "decompose x.npy --rank 3 --out no/y": "no folder",
        "decompose x.npy --rank 0.5": "--keep",
        "decompose x.npy --rank 2 --tol 0.1": "exactly one",
        "decompose x.npy --keep 0.001 --overwrite": "rank 1 needs keep=0.125",
        "decompose x.npy --rank 2 --format blast": "Choose from tt",
        "decompose x.tt.safetensors --rank 2": "factors already",
        "decompose none.npy --rank 2": "no file",
        "decompose objects.npy --rank 2": "of numbers",
        "decompose cut.npy --rank 2": "not a whole",
        "decompose empty.npy --rank 2": "not a whole",
        "expand cut.safetensors --out y.npy": "not a whole",
        "expand x.npy --out y.npy": "no decompositions",
    }.items():
        assert message in gtnly(command, 2), command
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@on_numpy
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, arrays: header.update(version=2), "Upgrade gtnly"),
        (lambda header, arrays: header["tensors"]["x"].update(format="os.system"), "damaged"),
        (lambda header, arrays: header["tensors"]["x"].update(shape=[9]), "damaged"),
        (lambda header, arrays: header["tensors"]["x"].update(dtype="object"), "damaged"),
        (lambda header, arrays: arrays.pop("x:1"), "damaged"),
        (lambda header, arrays: arrays.update({"x:1": np.ones((3, 5, 2))}), "damaged"),
    ],
)
def test_damaged_files(change, message, tmp_path):
    gt.decompose.save(tmp_path / "x", {"x": gt.decompose.tt(normal(4, 5, 6), 2)})
    arrays, metadata = tensors.read(tmp_path / "x")
    header = json.loads(metadata["gtnly"])
    change(header, arrays)
    tensors.write(tmp_path / "y", arrays, {"gtnly": json.dumps(header)})
    with pytest.raises(gt.FormatError, match=message):
        gt.decompose.load(tmp_path / "y")


@on_numpy
def test_python_dash_m(tmp_path):
    np.save(tmp_path / "x.npy", normal(6, 5, 4))
    assert "relative error" in python(
        "-m", "gtnly", "decompose", "x.npy", "--rank", 2, cwd=tmp_path
    )
