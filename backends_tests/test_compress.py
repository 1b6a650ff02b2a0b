"""Compression of gtnly's own models, on every backend, against closed forms and the original."""

import json
import tracemalloc

import numpy as np
import pytest

import gtnly as gt
from gtnly import ops
from gtnly.compression import correction
from gtnly.compression.calibration import Calibration
from gtnly.compression.formats import FORMATS
from gtnly.compression.metrics import Metric
from gtnly.compression.native import NativeHost
from helpers import assert_close, assert_same_state, normal, snapshot
from tensors import distance, with_spectrum

each_format = pytest.mark.parametrize("format", FORMATS)


def linear(matrix, **options):
    return gt.nn.Linear(gt.Dense.from_matrix(matrix), **options)


def mlp():
    return gt.nn.Sequential(
        linear(with_spectrum(48, 32, 2 * 0.9 ** np.arange(32)), activation="tanh"),
        linear(with_spectrum(48, 48, 2 * 0.9 ** np.arange(48)), activation="relu"),
        linear(normal(8, 48) / 7),
    )


def inputs(count=512, size=32, seed=0):
    """Rows whose variance falls steeply along rotated axes."""
    return (
        normal(count, size, seed=seed) @ with_spectrum(size, size, 3 * 0.8 ** np.arange(size))
    ).astype("f")


def batches(x, size=64):
    return [x[n : n + size] for n in range(0, len(x), size)]


def change(small, model, x):
    return distance(gt.predict(small, x), gt.predict(model, x))


def test_low_rank_reaches_the_best_output_error():
    model, x = linear(normal(40, 32), bias=False), inputs(2048)
    small, report = gt.compress(model, rank=6, calibration=batches(x, 256), heal=False)
    values = np.linalg.svd(gt.predict(model, x), compute_uv=False)
    best = np.linalg.norm(values[6:]) / np.linalg.norm(values)
    assert change(small, model, x) < 1.1 * best
    assert change(gt.compress(model, rank=6, weights_only=True)[0], model, x) > 2 * best
    assert report.drift == pytest.approx(best, rel=0.2)
    assert report.layers[0].error == pytest.approx(report.drift, rel=1e-3)


@each_format
def test_every_format_is_fitted_to_the_outputs(format, backend, tmp_path):
    model, x = linear(normal(48, 64)), inputs(size=64)
    before = snapshot(model)
    small, report = gt.compress(model, 0.3, calibration=batches(x), format=format, heal=False)
    plain, _ = gt.compress(model, 0.3, weights_only=True, format=format)
    assert_same_state(model, before)
    assert (report.layers[0].format, small.backend) == (format, backend)
    assert 0.2 < report.keep == pytest.approx(small.num_parameters() / model.num_parameters())
    assert max(small.num_parameters(), plain.num_parameters()) <= 0.3 * model.num_parameters()
    fresh = inputs(size=64, seed=1)
    assert change(small, model, fresh) < 0.8 * change(plain, model, fresh)
    gt.save(small, tmp_path)
    assert change(gt.load(tmp_path), small, x) < 1e-6


@each_format
def test_full_rank_changes_nothing(format):
    model, x = mlp(), inputs(64)
    for options in ({"calibration": batches(x, 8), "heal": 2}, {"weights_only": True}):
        small, _ = gt.compress(model, rank=10**6, format=format, **options)
        assert not any(type(m) is gt.Dense for m in small.modules().values())
        assert change(small, model, normal(20, 32)) < 1e-3


def test_healing_helps_on_new_data_and_the_result_trains():
    model, x, fresh = mlp(), inputs(1024), inputs(seed=1)
    fitted, _ = gt.compress(model, 0.3, calibration=batches(x), heal=False)
    healed, report = gt.compress(model, 0.3, calibration=batches(x), heal=60)
    assert report.drift < report.drift_before_healing
    assert report.healing_steps == 60
    assert change(healed, model, fresh) < 0.95 * change(fitted, model, fresh)
    history = gt.fit(healed, (x, gt.predict(model, x) + 1), epochs=3)
    assert history["loss"][-1] < history["loss"][0]


@pytest.mark.only("numpy")
def test_healing_that_does_harm_is_dropped(monkeypatch):
    model, data = mlp(), batches(inputs())
    fitted, _ = gt.compress(model, 0.4, calibration=data, heal=False)
    monkeypatch.setattr("gtnly.compression.healing.GAIN", -50.0)
    small, report = gt.compress(model, 0.4, calibration=data, heal=8)
    assert report.drift == report.drift_before_healing
    assert_same_state(small, fitted)


class Branches(gt.Module):
    def __init__(self):
        self.loud, self.quiet, self.idle = (linear(normal(32, 32, seed=n)) for n in range(3))

    def forward(self, x):
        return self.loud(x) + 1e-3 * self.quiet(x)


def test_the_budget_goes_where_it_counts_and_has_a_floor():
    small, report = gt.compress(
        Branches(), 0.61, calibration=normal(512, 32), exclude="idle", heal=False
    )
    assert type(small.loud.operator) is gt.Dense
    assert 0.15 < small.quiet.num_parameters() / 1056 <= 0.22
    assert report.skipped.keys() == {"loud", "idle"}
    assert report.skipped["idle"] == "excluded"


def test_a_layer_that_never_runs_stays_as_it_is():
    _, report = gt.compress(Branches(), 0.6, calibration=normal(64, 32), heal=False)
    assert "never ran" in report.skipped["idle"]
    assert report.keep <= 0.6
    with pytest.raises(ValueError, match=r"need keep=0\.39.*never ran: idle"):
        gt.compress(Branches(), 0.3, calibration=normal(64, 32))


@pytest.mark.only("numpy")
def test_later_layers_make_up_for_earlier_ones():
    model, x = mlp(), inputs(2048)
    small, _ = gt.compress(model, rank=8, calibration=batches(x), heal=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(correction, "stages", lambda weights: [list(weights)])
        at_once, _ = gt.compress(model, rank=8, calibration=batches(x), heal=False)
    assert change(small, model, x) < 0.97 * change(at_once, model, x)


@pytest.mark.parametrize("case", ["few rows", "dead features", "zeros", "one sample"])
@pytest.mark.parametrize("format", [None, "tt", "blast"])
@pytest.mark.only("numpy")
def test_poor_calibration_gives_a_sensible_result(case, format):
    x = {
        "few rows": inputs(6),
        "dead features": inputs() * (np.arange(32) < 5),
        "zeros": np.zeros((16, 32)),
        "one sample": inputs(1),
    }[case]
    small, report = gt.compress(mlp(), 0.5, calibration=[x], format=format, heal=4)
    assert np.isfinite(report.drift)
    plain, _ = gt.compress(mlp(), 0.5, weights_only=True, format=format)
    assert change(small, mlp(), inputs()) < max(1.2, change(plain, mlp(), inputs()))
    assert case == "zeros" or change(small, mlp(), x) < 1.05 * change(plain, mlp(), x)
    assert bool(report.notes) == (case == "one sample")


@pytest.mark.only("numpy")
@pytest.mark.only("numpy")
def test_a_correction_is_kept_only_where_both_halves_of_the_data_show_it():
    shared, metric = normal(400, 6) * [1, 1, 1, 0, 0, 0], Metric(np.diag(np.arange(1.0, 7)))
    halves = [shared / 2 + 0.1 * normal(400, 6, seed=seed) for seed in (1, 2)]
    change = correction._trusted(halves, Metric(np.ones(400)), metric) @ metric.values
    assert distance(change[:, :3], shared[:, :3]) < 0.2
    assert np.linalg.norm(change[:, 3:]) < 0.25 * np.linalg.norm(sum(halves)[:, 3:])


@pytest.mark.parametrize(
    ("channels", "side", "more"), [(3, 32, True), (3, 8, False), (2, 32, False)]
)
def test_only_images_are_varied_when_the_data_runs_out(channels, side, more):
    ramp = np.broadcast_to(np.linspace(0, 1, side, dtype="f")[:, None], (4, side, side, channels))
    data = Calibration(
        [ramp] * 3, NativeHost(gt.nn.Conv2d(channels, 4, 3)), np.random.default_rng(0)
    )
    first, second = ([ops.to_numpy(x.args[0]) for x in data.fitting()] for _ in range(2))
    data.close()
    assert_close(first[:2], [ramp] * 2)
    assert_close(first, second)
    assert (len(first) > 2) == more
    for x in first[2:]:  # crops, mirror images and blends of a ramp are other ramps
        assert 0 <= x.min() < x.max() <= 1
        assert np.abs(np.diff(x, 2, axis=2)).max() < 1e-5 < np.abs(x - ramp).max()


def test_max_drift():
    model, x, sizes = mlp(), inputs(1024), []
    for limit in (0.3, 0.05, 1e-9):
        small, report = gt.compress(model, max_drift=limit, calibration=batches(x), heal=False)
        assert report.drift <= limit
        assert change(small, model, inputs(seed=1)) <= 1.3 * limit
        sizes.append(report.keep)
    assert sizes[0] < sizes[1] < sizes[2] == 1
    smaller = gt.compress(model, 0.8 * sizes[1], calibration=batches(x), heal=False)[1]
    assert smaller.drift > 0.05


def test_convolutions_embeddings_recurrence_and_tied_tables():
    class Model(gt.Module):
        def __init__(self):
            self.table = gt.nn.Embedding(40, 16, padding_index=0)
            self.conv = gt.nn.Conv1d(16, 16, 3, padding="causal", groups=2, activation="tanh")
            self.mix = gt.nn.GTN({"time": gt.graphs.time_decay(6)}, {"x": gt.Dense(16, 16)})
            self.gru, self.drop = gt.nn.GRU(16, 16), gt.nn.Dropout(0.5)
            self.head = self.table.head()

        def forward(self, tokens):
            return self.head(self.drop(self.gru(self.mix(self.conv(self.table(tokens))))))

    model, tokens = Model().train(), np.random.default_rng(0).integers(40, size=(32, 6))
    model.mix.freeze()
    small, report = gt.compress(model, rank=100, calibration=tokens, heal=2)
    assert not report.skipped
    assert small.head.operator is small.table.table
    assert [m.training for m in small.modules().values()] == [True] * len(model.modules())
    assert small.parameters(trainable=True).keys() == {
        k for k in small.parameters() if "mix" not in k
    }
    assert change(small, model, tokens) < 1e-3
    small, report = gt.compress(model, 0.6, calibration=tokens, heal=2)
    assert report.parameters == (model.num_parameters(), small.num_parameters())
    assert small.num_parameters() <= 0.6 * model.num_parameters()


@pytest.mark.parametrize(
    "options",
    [
        {"stride": (2, 1), "padding": (1, 2)},
        {"dilation": 2, "padding": "same", "padding_mode": "reflect", "channels_first": True},
        {"padding": 1, "padding_mode": "circular", "groups": 2},
    ],
)
def test_patches_are_what_a_kernel_multiplies(options):
    conv = gt.nn.Conv2d(4, 6, (3, 2), bias=False, **options)
    x = ops.tensor(normal(2, 4, 7, 4))
    y = ops.to_numpy(conv(x))
    y = (np.moveaxis(y, 1, -1) if conv.channels_first else y).reshape(-1, 6)
    places = np.arange(len(y))[::3]
    patches = ops.to_numpy(conv.patches(x, places)).reshape(len(places), conv.groups, -1)
    kernel = ops.to_numpy(conv.operator.dense()).reshape(conv.groups, -1, patches.shape[2])
    assert_close(np.einsum("pgi,goi->pgo", patches, kernel).reshape(-1, 6), y[places])


@pytest.mark.only("numpy")
def test_memory_does_not_grow_with_the_data_and_a_generator_serves():
    def peak(count):
        tracemalloc.start()
        gt.compress(
            mlp(), 0.5, calibration=(inputs(2048, seed=n) for n in range(count)), heal=count
        )
        result = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return result

    peak(2)
    assert peak(100) < 1.2 * peak(10)


@pytest.mark.only("numpy")
def test_a_seed_repeats_a_run():
    first, second = (
        gt.compress(mlp(), 0.4, calibration=inputs(), heal=5, seed=1)[0] for _ in range(2)
    )
    assert_same_state(first, second)


def test_the_report():
    model = mlp()
    small, report = gt.compress(
        model, 0.4, calibration=batches(inputs()), format="lowrank", heal=False
    )
    assert report.parameters == (model.num_parameters(), small.num_parameters())
    assert report.bytes == tuple(4 * n for n in report.parameters)
    biases = 48 + 48 + 8
    assert report.multiply_adds == tuple(64 * (n - biases) for n in report.parameters)
    assert min(report.latency) > 0
    assert sum(layer.parameters_after for layer in report.layers) == small.num_parameters()
    assert json.loads(json.dumps(report.to_dict()))["measure"] == "relative error"
    assert all(layer.name in str(report) for layer in report.layers)
    nothing, planned = gt.compress(model, 0.4, dry_run=True)
    assert nothing is None
    assert 0.35 < planned.keep <= 0.4


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"keep": 0.5}, ValueError, "calibration=batches.*weights_only=True"),
        ({"calibration": [inputs(8)]}, ValueError, "exactly one of keep"),
        ({"keep": 50, "weights_only": True}, ValueError, "keep must lie in"),
        ({"rank": 0.5, "weights_only": True}, TypeError, "use keep"),
        ({"keep": 0.01, "weights_only": True}, ValueError, r"need keep=0\.077"),
        ({"keep": 0.5, "weights_only": True, "include": "encoder.*"}, ValueError, "matches no"),
        ({"keep": 0.5, "weights_only": True, "exclude": ["nothing"]}, ValueError, "matches no"),
        ({"keep": 0.5, "weights_only": True, "exclude": "*"}, ValueError, "No layer is left"),
        ({"keep": 0.5, "weights_only": True, "format": "svd"}, ValueError, "Choose from lowrank"),
        ({"keep": 0.5, "weights_only": True, "calibration": [inputs(8)]}, ValueError, "one or the"),
        ({"max_drift": 0.1, "weights_only": True}, ValueError, "is measured"),
        ({"keep": 0.5, "calibration": []}, ValueError, "no batch"),
        ({"keep": 0.5, "calibration": ["some text"]}, TypeError, "Tokenize"),
        ({"keep": 0.5, "calibration": "file.txt"}, TypeError, "iterable of what"),
        ({"keep": 0.5, "calibration": [np.full((8, 32), np.nan)]}, ValueError, "NaN"),
    ],
)
@pytest.mark.only("numpy")
def test_bad_arguments(options, kind, message):
    with pytest.raises(kind, match=message):
        gt.compress(mlp(), **options)
