import numpy as np
import pytest
import tensorly as tl
from test_storage import Net

import gtnly as gt
from gtnly import ops
from helpers import air_data, air_model, assert_close, assert_same_state, normal, python

pytestmark = pytest.mark.cross


@pytest.mark.parametrize("dropout", [0.0, 0.2])
def test_one_seed_gives_one_falling_loss_curve(backends, dropout):
    (x, y), curves = air_data(500), []
    y[::7, 3] = np.nan
    for name in backends:
        tl.set_backend(name)
        gt.seed(3)
        curves.append(gt.fit(air_model(gt.nn.Dropout(dropout)), (x, y), epochs=4, lr=0.003)["loss"])
    np.testing.assert_allclose(curves, [curves[0]] * len(curves), rtol=1e-4)
    assert np.all(np.diff(curves) < 0)


def test_a_model_saved_on_one_backend_loads_on_the_others(backends, tmp_path):
    for source in backends:
        tl.set_backend(source)
        for model, x, like in [(air_model(), air_data(3)[0], None), (Net(), normal(4, 3), Net())]:
            gt.save(model, tmp_path)
            for target in backends:
                tl.set_backend(target)
                for moved in (gt.load(tmp_path, like=like), gt.convert(model, target)):
                    assert moved.backend == target
                    assert_same_state(moved, model)
                    assert_close(gt.predict(moved, x), gt.predict(model, x))


def test_bfloat16_is_kept_where_it_exists(backends, tmp_path):
    capable = [name for name in backends if name in ("pytorch", "tensorflow")]
    model = gt.convert(gt.TT(9, 9, 2), capable[0], dtype="bfloat16")
    gt.save(model, tmp_path)
    for name in backends:
        tl.set_backend(name)
        for moved in (gt.load(tmp_path), gt.convert(model, name)):
            assert ops.dtype(moved.cores[0]) == ("bfloat16" if name in capable else "float32")
            assert_same_state(moved, model)


def test_a_model_keeps_its_backend_whatever_tensorly_is_set_to(backends):
    for own, current in zip(backends, backends[1:] + backends[:1], strict=True):
        model = gt.convert(air_model(gt.nn.Dropout(0.1)), own)
        tl.set_backend(current)
        x, y = air_data(8)
        gt.fit(model, (ops.tensor(x), y.argmax(axis=1)), loss="cross_entropy", epochs=1)
        assert (model.backend, tl.get_backend()) == (own, current)
        with pytest.raises(TypeError, match=r"cannot be combined.*gt\.convert"):
            model(ops.tensor(x))


def test_frameworks_are_imported_only_when_used(backends):
    code = """
import sys, tensorly
from gtnly import *
print(tensorly.get_backend(), {"torch", "tensorflow", "cupy"} & set(sys.modules))
"""
    assert python("-c", code).strip() == "numpy set()"


def test_keras_on_its_pytorch_backend(backends):
    if not {"pytorch", "tensorflow"} <= set(backends):
        pytest.skip("needs PyTorch, and the Keras that comes with TensorFlow")
    code = """
import os; os.environ["KERAS_BACKEND"] = "torch"
import keras, numpy as np, gtnly as gt, gtnly.keras
gt.seed(0); keras.utils.set_random_seed(0)
layer = gtnly.keras.wrap(gt.nn.Sequential(gt.nn.Dropout(0.01), gt.nn.Linear(gt.TT(9, 4, 2))))
model = keras.Sequential([keras.Input((9,)), layer])
model.compile(keras.optimizers.Adam(0.05), "mse")
print(model.fit(np.ones((64, 9)), np.ones((64, 4)), epochs=30, verbose=0).history["loss"][-1])
"""
    assert float(python("-c", code)) < 0.05
