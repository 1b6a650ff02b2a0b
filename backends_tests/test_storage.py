import json
import os

import numpy as np
import pytest
import safetensors.numpy

import gtnly as gt
from gtnly import ops
from helpers import air_data, air_model, assert_close, assert_same_state, normal, snapshot


class Net(gt.Module):
    def __init__(self, hidden=4, gain=1.0):
        self.blocks = [
            gt.nn.Linear(gt.Dense(3, hidden), activation=lambda x: x * x),
            gt.nn.LayerNorm(hidden),
        ]
        self.shared = self.blocks[0]
        self.scale = gt.Parameter(normal(hidden))
        self.mask = ops.tensor([True] * hidden)
        self.gain = gain
        self.last = lambda x: self.blocks[1](x) * self.scale * self.gain

    def forward(self, x):
        return self.last(self.shared(x))


def edit(folder, change):
    contents = json.loads((folder / "gtnly.json").read_text())
    change(contents)
    (folder / "gtnly.json").write_text(json.dumps(contents))


def weights(folder):
    (file,) = folder.glob("*.safetensors")
    return file


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_round_trip(tmp_path, dtype):
    model = gt.convert(air_model(gt.nn.Dropout(0.1), gt.nn.LayerNorm(8), ops.relu), dtype=dtype)
    model[0].freeze()
    gt.save(model, tmp_path / "a" / "b")
    loaded = gt.load(str(tmp_path / "a" / "b"))
    assert str(loaded) == str(model)
    assert_same_state(loaded, model)
    assert loaded.parameters(trainable=True).keys() == model.parameters(trainable=True).keys()
    assert_close(gt.predict(loaded, air_data(4)[0]), gt.predict(model, air_data(4)[0]), 0)


def test_the_weights_are_plain_safetensors_even_when_transposed(tmp_path):
    model = gt.Dense(3, 2)
    model.weight = ops.transpose(ops.tensor(normal(3, 2)))
    gt.save(model, tmp_path)
    assert_close(safetensors.numpy.load_file(weights(tmp_path))["weight"], normal(3, 2).T)


def test_loading_leaves_the_random_stream_alone(tmp_path):
    gt.save(air_model(), tmp_path)
    gt.seed(1)
    expected = gt.Dense(2, 2)
    gt.seed(1)
    gt.load(tmp_path)
    assert_same_state(gt.Dense(2, 2), expected)


def test_a_users_class_loads_through_like(tmp_path):
    model, like = Net(gain=3.0), Net()
    before = snapshot(like)
    gt.save(model, tmp_path)
    loaded = gt.load(tmp_path, like=like)
    assert_close(gt.predict(loaded, normal(5, 3)), gt.predict(model, normal(5, 3)), 0)
    assert loaded.shared is loaded.blocks[0]
    assert_same_state(like, before)
    with pytest.raises(gt.FormatError, match=r"your own class Net.*like=model"):
        gt.load(tmp_path)


def test_like_may_have_another_operator_of_the_same_shape(tmp_path):
    model = Net()
    model.shared.operator = gt.TT(3, 4, rank=1)
    gt.save(model, tmp_path)
    assert_same_state(gt.load(tmp_path, like=Net()), model)


def test_like_must_be_the_same_model(tmp_path):
    gt.save(Net(), tmp_path)
    longer, wider = Net(), Net()
    longer.blocks.append(gt.nn.LayerNorm(4))
    wider.extra = gt.Parameter(1.0)
    for like in (Net(hidden=5), longer, wider):
        with pytest.raises(gt.FormatError, match="`like` is another model"):
            gt.load(tmp_path, like=like)


def test_a_function_is_never_saved(tmp_path):
    gt.save(Net().shared, tmp_path)
    with pytest.raises(gt.FormatError, match=r"your own <lambda>.*like="):
        gt.load(tmp_path)


def test_what_would_be_lost_is_refused(tmp_path):
    layer = gt.nn.Linear(gt.Dense(2, 2))
    layer.extra = gt.Dense(2, 2)
    with pytest.raises(ValueError, match="'extra' was attached"):
        gt.save(layer, tmp_path)


def halve(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def set_in_layer(key, value):
    return lambda f: edit(f, lambda c: c["modules"]["layers.2.operator"].update({key: value}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: halve(weights(f)), "truncated or damaged"),
        (lambda f: weights(f).write_bytes(weights(f).read_bytes()[:-1] + b"\x01"), "checksum"),
        (lambda f: weights(f).unlink(), "incomplete"),
        (lambda f: halve(f / "gtnly.json"), "truncated or damaged"),
        (lambda f: (f / "gtnly.json").unlink(), "not a saved gtnly model"),
        (lambda f: (f / "gtnly.json").write_text("[1]"), "does not describe a gtnly model"),
        (lambda f: edit(f, lambda c: c.update(version=2)), "newer .* Upgrade gtnly"),
        (
            lambda f: edit(f, lambda c: c.update(sha256="../../other")),
            "no valid version or checksum",
        ),
        (lambda f: edit(f, lambda c: c.pop("modules")), "description is damaged"),
        (set_in_layer("type", "os.system"), "no layer 'os.system'"),
        (set_in_layer("attributes", {}), "description is damaged"),
        (
            set_in_layer("attributes", {"cores": [{"array": "layers.0.bias"}]}),
            "description is damaged",
        ),
    ],
)
def test_bad_folders_get_a_clear_error(tmp_path, damage, message):
    gt.save(air_model(), tmp_path)
    damage(tmp_path)
    with pytest.raises(gt.FormatError, match=message):
        gt.load(tmp_path)


def test_paths_that_are_not_folders(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        gt.load(tmp_path / "absent")
    (tmp_path / "file").write_text("notes")
    with pytest.raises(ValueError, match="is a file"):
        gt.save(air_model(), tmp_path / "file")
    assert (tmp_path / "file").read_text() == "notes"


@pytest.mark.parametrize("failing_write", [0, 1])
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_old_one_whole(tmp_path, monkeypatch, failing_write, error):
    old = air_model()
    gt.save(old, tmp_path / "old")
    files = sorted(tmp_path.rglob("*"))
    for name in ("old", "new"):
        writes = iter(range(2))

        def fsync(_, writes=writes):
            if next(writes) == failing_write:
                raise error

        monkeypatch.setattr(os, "fsync", fsync)
        with pytest.raises(error):
            gt.save(air_model(), tmp_path / name)
    assert sorted(tmp_path.rglob("*")) == files
    assert_same_state(gt.load(tmp_path / "old"), old)


def test_saving_again_replaces_the_model_and_nothing_else(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    new = gt.Dense.from_matrix(np.eye(2))
    for model in (air_model(), new, new):
        gt.save(model, tmp_path)
    assert_same_state(gt.load(tmp_path), new)
    assert sorted(file.suffix for file in tmp_path.iterdir()) == [".json", ".safetensors", ".txt"]
