import io
import sys
import tracemalloc

import numpy as np
import pytest

import gtnly as gt
from gtnly import ops
from helpers import (
    air_data,
    air_model,
    assert_close,
    assert_same_state,
    line_data,
    line_model,
    normal,
    snapshot,
)


def test_the_papers_model_learns():
    model, (x, y) = air_model(), air_data(300)
    history = gt.fit(
        model, (x[:250], y[:250]), validation=(x[250:], y[250:]), epochs=8, lr=0.01, metrics="mae"
    )
    assert list(history) == ["loss", "mae", "val_loss", "val_mae"]
    assert all(len(values) == 8 and type(values[0]) is float for values in history.values())
    assert history["loss"][-1] < 0.6 * history["loss"][0]
    assert history["val_loss"][-1] == pytest.approx(
        np.mean((gt.predict(model, x[250:]) - y[250:]) ** 2)
    )


def test_a_classifier_learns():
    x = normal(300, 2)
    model = gt.nn.Sequential(
        gt.nn.Linear(gt.Dense(2, 16), activation="relu"), gt.nn.Linear(gt.Dense(16, 2))
    )
    history = gt.fit(
        model, (x, x.prod(axis=1) > 0), loss="cross_entropy", metrics="accuracy", lr=0.03, epochs=20
    )
    assert history["accuracy"][-1] > 0.95


def published_update(optimizer, w, g, m, v, t, rate):
    """The algorithms as PyTorch's documentation writes them."""
    if isinstance(optimizer, gt.train.AdamW):
        w = w * (1 - rate * optimizer.weight_decay)
    else:
        g = g + optimizer.weight_decay * w
    if isinstance(optimizer, gt.train.SGD):
        m = optimizer.momentum * m + g
        return w - rate * (g + optimizer.momentum * m if optimizer.nesterov else m), m, v
    (a, b), eps = optimizer.betas, optimizer.eps
    m, v = a * m + (1 - a) * g, b * v + (1 - b) * g**2
    return w - rate * m / (1 - a**t) / (np.sqrt(v / (1 - b**t)) + eps), m, v


@pytest.mark.parametrize(
    ("optimizer", "clip", "schedule"),
    [
        (gt.train.SGD(0.1), 0.5, "linear"),
        (gt.train.SGD(0.1, momentum=0.9, weight_decay=0.1), None, "constant"),
        (gt.train.SGD(0.1, momentum=0.5, nesterov=True), 100.0, "constant"),
        (gt.train.Adam(0.1, weight_decay=0.1, eps=0.01), None, "cosine"),
        (gt.train.AdamW(0.1, weight_decay=0.3, betas=(0.8, 0.9)), 0.5, lambda done: 0.5**done),
    ],
)
def test_optimizers_follow_their_equations(optimizer, clip, schedule):
    (x, y), model = line_data(10), gt.convert(gt.Dense(3, 2), dtype="float64")
    w, m, v = np.asarray(model), 0, 0
    gt.fit(
        model,
        (x, y),
        optimizer=optimizer,
        clip=clip,
        schedule=schedule,
        epochs=2,
        batch_size=4,
        shuffle=False,
    )
    for t in range(6):
        rows = slice(t % 3 * 4, t % 3 * 4 + 4)
        g = 2 * (x[rows] @ w.T - y[rows]).T @ x[rows] / y[rows].size
        g *= min(1, (clip or np.inf) / np.linalg.norm(g))
        named = {"constant": 1, "linear": 1 - t / 6, "cosine": (1 + np.cos(np.pi * t / 6)) / 2}
        rate = 0.1 * (schedule(t / 6) if callable(schedule) else named[schedule])
        w, m, v = published_update(optimizer, w, g, m, v, t + 1, rate)
    assert_close(model.weight, w, 1e-10)


def test_every_form_of_data_trains_alike():
    x, y = air_data(40)
    batches = [(x[i : i + 16], y[i : i + 16]) for i in range(0, 40, 16)]
    strided = np.repeat(x, 2, axis=-1)[..., ::2]
    forms = [
        (x, y),
        [x.astype("float64"), y.tolist()],
        (strided, y),
        (ops.tensor(x), ops.tensor(y)),
        batches,
        lambda: iter(batches),
    ]
    for first in ([], [gt.nn.Activation("identity")]):  # with and without shifting the data ahead
        curves = []
        for data in forms:
            gt.seed(0)
            model = gt.nn.Sequential(*first, air_model())
            curves.append(
                gt.fit(model, data, epochs=2, batch_size=16, shuffle=False, lr=0.01, compile=False)[
                    "loss"
                ]
            )
        assert_close(curves, [curves[-1]] * len(forms))


def test_windows_are_read_piecemeal():
    series = normal(20_000, 8).astype("float32")
    x = np.lib.stride_tricks.sliding_window_view(series, 1000, axis=0)  # 600 MB as a copy
    model = gt.nn.Sequential(gt.nn.Flatten(), line_model(8000, 1))
    gt.fit(model, (x[:64], series[:64, 0]), epochs=1)
    tracemalloc.start()
    history = gt.fit(model, (x, series[: len(x), 0]), epochs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 5
    assert np.isfinite(history["loss"]).all()


def test_several_inputs():
    class Difference(gt.Module):
        def __init__(self):
            self.line = line_model()

        def forward(self, a, b):
            return self.line(a - b)

    (x, y), noise = line_data(), normal(50, 3, seed=5)
    for inputs in ((x + noise, noise), {"b": noise, "a": x + noise}):
        model = Difference()
        gt.fit(model, (inputs, y), lr=0.1, epochs=80)
        assert_close(gt.predict(model, inputs, batch_size=7), y, 0.01)


def test_frozen_layers_and_the_data_are_left_alone():
    model, (x, y) = air_model(), air_data(40)
    frozen, free = snapshot(model[0].freeze()), snapshot(model[3])
    gt.fit(model, (x, y), epochs=1)
    assert_same_state(model[0], frozen)
    assert not np.array_equal(free["bias"], ops.to_numpy(model[3].bias))
    assert np.array_equal(x, air_data(40)[0])
    assert not any(module.training for module in model.modules().values())


def test_half_precision_weights_accumulate_small_steps():
    model = gt.convert(gt.Dense.from_matrix([[1.0]]), dtype="float16")
    gt.fit(model, (np.ones((200, 1)), np.full((200, 1), 5.0)), lr=1e-4, batch_size=1, epochs=1)
    assert ops.dtype(model.weight) == "float16"
    assert_close(model.weight, [[1.02]], 1e-3)


@pytest.mark.parametrize("epochs", [3, 100])
def test_early_stopping_restores_the_best_weights(epochs):
    (x, y), model, states = line_data(), line_model(), []
    halfway = (gt.predict(model, x) * 9 + y) / 10
    history = gt.fit(
        model,
        (x, y),
        validation=(x, halfway),
        lr=0.05,
        epochs=epochs,
        patience=4,
        callbacks=lambda m, _: states.append(snapshot(m)),
    )
    best = int(np.argmin(history["val_loss"]))
    assert history.best_epoch == best < history.epochs - 1
    assert history.epochs == min(epochs, best + 5)
    assert_same_state(model, states[best])


def test_early_stopping_knows_that_accuracy_should_rise():
    x, y = line_data()
    history = gt.fit(
        line_model(),
        (x, y.argmax(1)),
        loss="cross_entropy",
        metrics="accuracy",
        lr=0.1,
        patience=2,
        monitor="accuracy",
    )
    assert history.best_epoch == np.argmax(history["accuracy"]) > 0


def test_a_callback_can_stop_training():
    assert gt.fit(line_model(), line_data(), callbacks=[lambda _, h: h.epochs == 2]).epochs == 2


def test_progress_shows_on_a_terminal_only(monkeypatch):
    for terminal in (True, False):
        stream = io.StringIO()
        stream.isatty = lambda terminal=terminal: terminal
        monkeypatch.setattr(sys, "stderr", stream)
        gt.fit(line_model(), line_data(), epochs=2, compile=False)
        assert ("epoch 2/2" in stream.getvalue() and "loss=" in stream.getvalue()) == terminal


def test_predict():
    model, x = air_model(gt.nn.Dropout(0.5)).train(), air_data(10)[0]
    output = gt.predict(model, x, batch_size=3)
    assert type(output) is np.ndarray
    assert model.training
    assert_close(output, model.eval()(ops.tensor(x)))
    assert gt.predict(model, x[:0]).shape == (0, 12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": line_data()[0]}, r"a pair \(inputs, targets\)"),
        ({"data": (normal(5, 3), normal(4, 2))}, r"same number of samples.*\(5, 3\), \(4, 2\)"),
        ({"data": (normal(0, 3), normal(0, 2))}, "no samples"),
        ({"data": ([["a"] * 3], [[1, 2]])}, "real numbers"),
        ({"data": iter([line_data()])}, "empty after the first epoch"),
        ({"data": [1, 2, 3]}, "Each batch must be a pair"),
        ({"data": (normal(5, 4), normal(5, 2))}, "expects size 3"),
        ({"validation": (normal(5, 4), normal(5, 2))}, "expects size 3"),
        ({"validation": (normal(5, 3), normal(5, 2) * np.nan)}, "nothing to score"),
        ({"loss": lambda p, y: float(ops.to_numpy(ops.sum(p)))}, "The loss has no gradient"),
        ({"loss": lambda p, y: ops.greater(p, y)}, "The loss has no gradient"),
        ({"epochs": 0}, "epochs must be at least 1"),
        ({"lr": -1}, "lr must lie"),
        ({"optimizer": "lion"}, "Choose from sgd, adam, adamw"),
        ({"patience": 2, "monitor": "val_loss"}, "Cannot monitor"),
        ({"resume": True}, "checkpoint="),
    ],
)
def test_bad_arguments_leave_the_model_as_it_was(options, message):
    model = line_model()
    before = snapshot(model)
    with pytest.raises((TypeError, ValueError), match=message):
        gt.fit(model, **{"data": line_data(), **options})
    assert_same_state(model, before)
