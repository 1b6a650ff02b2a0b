"""What a release saved must open in every later one. Never write these files again."""

import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import gtnly as gt
from helpers import ROOT, assert_close, line_data, line_model
from tensors import rebuilt

SAVED = ROOT / "backends_tests" / "saved" / "version-1"
EXPECTED = load_file(SAVED / "expected.safetensors")


def test_a_model_with_every_kind_of_layer_and_operator():
    *layers, per_sample = gt.load(SAVED / "model")
    assert (len(layers), per_sample.keywords) == (len(EXPECTED) // 2, ("domain0",))
    for i, layer in enumerate(layers):
        assert_close(gt.predict(layer, EXPECTED[f"x{i}"]), EXPECTED[f"y{i}"], 1e-4)


def test_a_checkpoint(tmp_path):
    folder = shutil.copytree(SAVED / "checkpoint", tmp_path / "run")
    options = {"lr": 0.1, "patience": 5, "epochs": 4, "checkpoint": folder, "resume": True}
    assert_close(gt.fit(line_model(), line_data(), **options)["loss"], EXPECTED["losses"])


def test_a_file_of_factors():
    x = np.einsum("i,j,k,l", *(np.arange(1.0, n + 1) for n in (2, 3, 3, 2)))
    results = gt.decompose.load(SAVED / "factors.safetensors")
    assert len(results) == 16
    assert_close(results.pop("whole"), x)
    assert_close(rebuilt(results.pop("complex")), 1j * x)
    for name, result in results.items():
        tensor = result.dense() if name.startswith("operator") else rebuilt(result)
        assert_close(gt.ops.reshape(tensor, x.shape), x)


@pytest.mark.only("pytorch")
def test_a_compressed_hugging_face_model():
    import torch

    logits = gt.load(SAVED / "compressed-gpt2")(torch.arange(6)[None]).logits
    assert_close(logits, load_file(SAVED / "compressed-expected.safetensors")["gpt2"], 1e-4)


@pytest.mark.only("tensorflow")
def test_a_compressed_keras_model():
    y = gt.load(SAVED / "compressed-keras")(np.arange(6)[None])
    assert_close(y, load_file(SAVED / "compressed-expected.safetensors")["keras"], 1e-4)


@pytest.mark.only("tensorflow")
def test_a_keras_file():
    import keras

    import gtnly.keras

    model = keras.saving.load_model(SAVED / "first-layer.keras")
    assert isinstance(model.layers[0], gtnly.keras.Wrapped)
    assert_close(model(EXPECTED["x0"]), EXPECTED["y0"], 1e-4)


def test_a_forecaster():
    table = pd.read_csv(SAVED / "forecaster" / "readings.csv")
    expected = pd.read_csv(SAVED / "forecaster" / "forecast.csv", parse_dates=["time"])
    found = gt.load(SAVED / "forecaster").table(table)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-4)


def test_the_models_of_the_survey():
    arrays = load_file(SAVED / "survey-expected.safetensors")
    models = gt.load(SAVED / "survey")
    assert len(models) == 11
    for n, model in enumerate(models):
        inputs = tuple(x for key, x in sorted(arrays.items()) if key.startswith(f"x{n}."))
        assert_close(gt.predict(model, inputs), arrays[f"y{n}"], 1e-4)
    assert models[0].answers("a", "r", known=True, top=1)[0][0] == "b"
