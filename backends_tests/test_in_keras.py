"""gtnly.keras.wrap gives an ordinary Keras layer."""

import doctest

import numpy as np
import pytest
import tensorly as tl
from test_storage import Net

import gtnly as gt
from catalogue import LAYERS, sample
from helpers import assert_close, assert_same_state, normal, python

pytestmark = [pytest.mark.only("tensorflow"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def _imports(backend):
    global keras, wrap, unwrap
    import keras

    from gtnly.keras import unwrap, wrap

    tl.set_backend("numpy")  # a wrapped layer must not depend on it
    yield
    assert tl.get_backend() == "numpy"


def hosted(model, x, **options):
    return keras.Sequential([keras.Input(x.shape[1:], dtype=x.dtype.name), wrap(model, **options)])


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("xla", "policy"), [(False, "float32"), (True, "mixed_bfloat16")])
def test_predicts_fits_and_saves(name, xla, policy, tmp_path):
    model, x = LAYERS[name][0](), sample(name, 8)
    host, expected = hosted(model, x, dtype=policy), gt.predict(model, x)
    assert host.output_shape == (None, *expected.shape[1:])
    assert host.count_params() == model.num_parameters()
    assert_close(host(x), expected, 0.08 if xla else 1e-5)
    host.compile(keras.optimizers.Adam(0.01), "mse", jit_compile=xla)
    losses = host.fit(x, 0 * expected, batch_size=8 if xla else 5, epochs=4, verbose=0).history[
        "loss"
    ]
    assert losses[-1] < losses[0]
    assert {w.dtype for w in host.trainable_weights} == {"float32"}
    assert_close(gt.predict(unwrap(host.layers[0]), x), host(x), 0.08 if xla else 1e-5)
    host.save(tmp_path / "model.keras")
    assert_same_state(
        unwrap(keras.saving.load_model(tmp_path / "model.keras").layers[0]), unwrap(host.layers[0])
    )


def test_a_saved_file_reloads_in_a_new_process_that_never_tells_tensorly(tmp_path):
    x = sample("shifts", 3)
    host = hosted(LAYERS["shifts"][0](), x)
    host.save(tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", x)
    code = """
import keras, numpy as np, tensorflow as tf, tensorly as tl, gtnly.keras
np.save("y.npy", keras.saving.load_model("model.keras").predict(np.load("x.npy"), verbose=0))
print(tl.get_backend(), hasattr(tf.ones(1), "astype"))
"""
    assert python("-c", code, cwd=tmp_path).split() == ["numpy", "False"]
    assert_close(np.load(tmp_path / "y.npy"), host(x))


def test_a_users_class_comes_as_a_custom_object(tmp_path):
    x = normal(4, 3).astype("float32")
    host = hosted(Net(gain=2.0), x)
    host.save(tmp_path / "model.keras")
    assert_close(
        keras.saving.load_model(tmp_path / "model.keras", custom_objects={"Net": Net()})(x),
        host(x),
        0,
    )


def test_a_clone_starts_from_new_weights_of_the_same_scale():
    host = hosted(gt.nn.Linear(gt.Dense(100, 100)), np.ones((1, 100), "float32"))
    first, second = (
        np.asarray(unwrap(m.layers[0]).operator) for m in (host, keras.models.clone_model(host))
    )
    assert second.std() == pytest.approx(first.std(), rel=0.05)
    assert not np.allclose(first, second)


def test_dropout_frozen_layers_and_several_inputs():
    import tensorflow as tf

    layer, x = wrap(gt.nn.Dropout(0.5)), tf.ones((1, 200))
    compiled = tf.function(lambda: layer(x, training=True), jit_compile=True)
    assert not np.array_equal(compiled(), compiled())
    assert_close(layer(x), x, 0)
    assert not wrap(gt.Dense(2, 2).freeze()).trainable_weights

    model, inputs = (
        gt.nn.GTN({"node": gt.PerSample(3)}, [gt.Dense(2, 2)]),
        {"x": normal(4, 3, 2), "node": normal(4, 3, 3)},
    )
    symbols = {name: keras.Input(x.shape[1:], name=name) for name, x in inputs.items()}
    assert_close(
        keras.Model(symbols, wrap(model)(symbols)).predict(inputs, verbose=0),
        gt.predict(model, inputs),
    )


def test_docstrings():
    assert not doctest.testmod(gt.keras.wrapper, extraglobs={"gt": gt}).failed
