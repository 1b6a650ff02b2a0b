"""Training that goes wrong or is cut short."""

import numpy as np
import pytest

import gtnly as gt
from helpers import (
    air_data,
    air_model,
    assert_close,
    assert_same_state,
    line_data,
    line_model,
    snapshot,
)


@pytest.mark.parametrize("bad_batch", [0, 1, 5, 64, 65])
def test_nan_keeps_the_last_weights_whose_loss_was_finite(bad_batch):
    (x, y), model = line_data(140), line_model()
    expected, options = (
        gt.convert(model),
        {"batch_size": 2, "shuffle": False, "epochs": 1, "lr": 0.1},
    )
    x[2 * bad_batch, 1] = np.nan
    with pytest.raises(
        gt.DivergenceError, match=f"epoch 1, batch {bad_batch + 1}. The inputs hold NaN"
    ):
        gt.fit(model, (x, y), **options)
    if bad_batch > 1:
        gt.fit(expected, (x[: 2 * bad_batch - 2], y[: 2 * bad_batch - 2]), **options)
    assert_close(model.operator.weight, expected.operator.weight)


def test_a_rate_that_is_too_high():
    model, data = line_model(), line_data()
    with pytest.raises(gt.DivergenceError, match="Lower the learning rate"):
        gt.fit(model, data, optimizer="sgd", lr=1e3, epochs=50)
    assert np.isfinite(gt.predict(model, data[0])).all()


def test_a_nan_gradient_in_the_last_step():
    model = gt.Dense.from_matrix([[0.0]])
    with pytest.raises(gt.DivergenceError, match="gradient became NaN"):
        gt.fit(model, ([[1.0]], [[0.0]]), loss=lambda p, y: gt.ops.sqrt(p * p), epochs=1)
    assert_close(model.weight, [[0]])


@pytest.mark.on_cpu  # a GPU is checked only after each run of steps
@pytest.mark.only("numpy", "pytorch", "tensorflow")
def test_ctrl_c_in_the_middle_of_a_step_keeps_the_steps_before():
    model, (x, y), calls = line_model(), line_data(10), []
    expected = gt.convert(model)

    def loss(prediction, target):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return (prediction - target) ** 2

    with pytest.raises(KeyboardInterrupt):
        gt.fit(model, (x, y), loss=loss, batch_size=2, shuffle=False)
    gt.fit(expected, (x[:6], y[:6]), batch_size=2, shuffle=False, epochs=1, compile=False)
    assert_same_state(model, expected)
    assert not model.training


def test_a_checkpoint_resumes_exactly(tmp_path):
    x, y = air_data(90)
    options = {
        "validation": (x[70:], -y[70:]),
        "epochs": 4,
        "schedule": "one_cycle",
        "lr": 0.01,
        "patience": 9,
    }

    def train(seed, **more):
        gt.seed(seed)
        model = air_model(gt.nn.Dropout(0.2))
        return model, gt.fit(model, (x[:70], y[:70]), **options, **more)

    def crash(_, history):
        if history.epochs == 3:
            raise KeyboardInterrupt

    whole, expected = train(0)
    with pytest.raises(KeyboardInterrupt):
        train(0, checkpoint=tmp_path, resume=True, callbacks=crash)
    assert gt.load(tmp_path).num_parameters() == 492
    for _ in range(2):  # the second time, nothing is left to do
        resumed, history = train(99, checkpoint=tmp_path, resume=True)
        assert (history, history.best_epoch) == (expected, expected.best_epoch)
        assert_same_state(resumed, whole)


def test_the_wrong_checkpoint_is_refused_and_nothing_changes(tmp_path):
    gt.fit(line_model(), line_data(), epochs=1, checkpoint=tmp_path / "run")
    gt.save(line_model(), tmp_path / "plain")
    saved = snapshot(gt.load(tmp_path / "run"))
    for model, options, message in [
        (line_model(), {"resume": False}, "Pass resume=True"),
        (line_model(), {"batch_size": 8}, "batch_size 32, but this run has 8"),
        (line_model(), {"optimizer": "sgd"}, "optimizer Adam"),
        (line_model(), {"checkpoint": tmp_path / "plain"}, "not the state of its training"),
        (gt.nn.Linear(gt.TT(3, 2, rank=1)), {}, "other arrays"),
    ]:
        before = snapshot(model)
        with pytest.raises(ValueError, match=message):
            gt.fit(
                model, line_data(), **{"checkpoint": tmp_path / "run", "resume": True, **options}
            )
        assert_same_state(model, before)
    assert_same_state(gt.load(tmp_path / "run"), saved)
