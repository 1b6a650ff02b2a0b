"""Compression of Keras models, against the original model."""

import json

import numpy as np
import pytest

import gtnly as gt
from helpers import assert_close, normal

pytestmark = pytest.mark.only("tensorflow")
keras = layers = None


@pytest.fixture(autouse=True)
def _keras():
    global keras, layers
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)


def text_model():
    tokens, shared = keras.Input((None,), dtype="int32"), layers.Dense(16, "tanh", name="shared")
    x = layers.Embedding(50, 16, mask_zero=True, name="table")(tokens)
    x = shared(shared(x)) + x
    x = layers.EinsumDense("abc,cde->abde", (None, 4, 6), "relu", "de", name="split")(x)
    x = layers.EinsumDense("abde,def->abf", (None, 16), name="merge")(x)
    x = layers.MultiHeadAttention(2, 4, name="attention")(x, x)
    inner = keras.Sequential(
        [layers.Dense(16, name="square", use_bias=False), layers.Dropout(0.5)], name="inner"
    )
    return keras.Model(tokens, layers.GlobalAveragePooling1D()(inner(x)))


def image_model():
    return keras.Sequential(
        [
            keras.Input((9, 8, 4)),
            layers.Conv2D(8, (3, 2), strides=(2, 1), padding="same", activation="relu"),
            layers.BatchNormalization(),
            layers.Conv2D(8, 3, dilation_rate=2, padding="same", groups=2),
            layers.Conv2DTranspose(8, 1, name="up"),
            layers.Reshape((-1, 8)),
            layers.Conv1D(8, 3, padding="causal"),
            layers.Flatten(),
            layers.Dense(10, "softmax"),
        ]
    )


CASES = {
    "text": (text_model, np.random.default_rng(0).integers(50, size=(24, 7)), "attention"),
    "image": (image_model, normal(24, 9, 8, 4).astype("float32"), "up"),
}


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("format", ["lowrank", "tt"])
def test_equal_outputs_at_full_rank(case, format):
    build, x, skipped = CASES[case]
    model = build()
    small, report = gt.compress(
        model, rank=10**6, format=format, calibration=[x[:8], x[8:]], heal=2
    )
    assert list(report.skipped) == [skipped]
    assert_close(small(x), model(x), 1e-3)


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.parametrize("case", CASES)
def test_it_saves_reloads_and_fine_tunes(case, tmp_path):
    build, x, _ = CASES[case]
    model = build()
    model.layers[1 if case == "text" else 0].trainable = False
    before = model.get_weights()
    small, report = gt.compress(model, 0.5, calibration=x, heal=2)
    assert report.parameters == (model.count_params(), small.count_params())
    assert report.keep <= 0.5
    assert [x.trainable for x in small.layers] == [x.trainable for x in model.layers]
    gt.save(small, tmp_path / "small")
    small.save(tmp_path / "small.keras")
    for loaded in (gt.load(tmp_path / "small"), keras.saving.load_model(tmp_path / "small.keras")):
        assert_close(loaded(x), small(x), 1e-6)
        assert len(loaded.trainable_weights) == len(small.trainable_weights)
    small.compile("adam", "mse")
    losses = small.fit(x, np.zeros_like(model(x)) + 0.1, epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    for old, new in zip(before, model.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
def test_masked_steps_are_left_out_and_the_mask_is_passed_on():
    model = keras.Sequential(
        [
            keras.Input((None,)),
            layers.Embedding(50, 16, mask_zero=True),
            layers.Dense(16),
            layers.GRU(4),
        ]
    )
    x = np.random.default_rng(0).integers(1, 50, size=(32, 5))
    padded = np.pad(x, ((0, 0), (0, 4)))
    first, second = (
        gt.compress(model, rank=4, calibration=data, heal=False)[0] for data in (x, padded)
    )
    assert_close(first(padded), first(x))
    assert_close(second(x), first(x), 1e-3)


def test_own_classes_need_like_and_code_is_never_loaded(tmp_path):
    class Twice(layers.Layer):
        def call(self, x):
            return 2 * x

    model, x = keras.Sequential([keras.Input((16,)), layers.Dense(16), Twice()]), normal(4, 16)
    small, _ = gt.compress(model, 0.5, weights_only=True)
    gt.save(small, tmp_path)
    with pytest.raises(gt.FormatError, match="like=original_model"):
        gt.load(tmp_path)
    assert_close(gt.load(tmp_path, like=model)(x), small(x))
    contents = json.loads((tmp_path / "gtnly.json").read_text())
    contents["model"]["config"]["layers"][-1].update(
        module="keras.utils", class_name="get_file", registered_name=None
    )
    (tmp_path / "gtnly.json").write_text(json.dumps(contents))
    with pytest.raises(gt.FormatError, match="get_file"):
        gt.load(tmp_path, like=model)


def test_subclassed_models_and_labels_are_refused():
    class Own(keras.Model):
        def call(self, x):
            return x

    with pytest.raises(TypeError, match="Sequential or Functional"):
        gt.compress(Own(), 0.5, weights_only=True)
    with pytest.raises(TypeError, match="Leave labels out"):
        gt.compress(image_model(), 0.5, calibration=[(CASES["image"][1], np.zeros(24))])
