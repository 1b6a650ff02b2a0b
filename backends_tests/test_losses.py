import numpy as np
import pytest
import scipy.special

import gtnly as gt
from gtnly import ops
from helpers import assert_close, assert_same_state, line_data, line_model, normal

OUTPUT, TARGET = 2 * normal(12, 3), normal(12, 3, seed=1)
BITS, LABELS = (TARGET > 0) * 1.0, TARGET.argmax(axis=1)
ERROR, LOGS = np.abs(OUTPUT - TARGET), scipy.special.log_softmax(OUTPUT, 1)
SOFT = scipy.special.softmax(TARGET, 1)
BCE = -scipy.special.log_expit(OUTPUT * (2 * BITS - 1))


def evaluate(target, last=None, **options):
    model = gt.nn.Linear(np.eye(3), activation=last)
    return gt.evaluate(model, (OUTPUT, target), batch_size=5, **options)


@pytest.mark.parametrize(
    ("loss", "target", "cells"),
    [
        ("mse", TARGET, ERROR**2),
        ("MAE", TARGET, ERROR),
        ("huber", TARGET, scipy.special.huber(1, ERROR)),
        (gt.train.Huber(0.3), TARGET, scipy.special.huber(0.3, ERROR)),
        ("binary_cross_entropy", BITS, BCE),
        ("cross_entropy", LABELS, -LOGS[range(12), LABELS]),
        ("cross_entropy", LABELS[:, None], -LOGS[range(12), LABELS, None]),
        ("cross_entropy", SOFT, -(SOFT * LOGS).sum(1)),
        (lambda p, y: ops.abs(p - y) ** 3, TARGET, ERROR**3),
        (lambda p, y: ops.mean(ops.abs(p - y) ** 3), TARGET, ERROR**3),
    ],
)
def test_losses_equal_their_definitions_and_skip_nan(loss, target, cells):
    assert evaluate(target, loss=loss)["loss"] == pytest.approx(cells.mean(), rel=1e-5)
    missing = normal(*cells.shape, seed=2) > 0.3
    missing[5:10] = True  # a whole batch
    gappy = target.astype(float)
    gappy[missing] = np.nan
    assert evaluate(gappy, loss=loss)["loss"] == pytest.approx(cells[~missing].mean(), rel=1e-5)


def test_cross_entropy_allows_for_a_model_that_ends_in_probabilities():
    assert evaluate(BITS, "sigmoid", loss="bce")["loss"] == pytest.approx(BCE.mean(), rel=1e-4)
    expected = -LOGS[range(12), LABELS].mean()
    assert evaluate(LABELS, gt.nn.Softmax(), loss="cross_entropy")["loss"] == pytest.approx(
        expected, rel=1e-4
    )


def test_metrics():
    def largest(prediction, target):
        return float(np.abs(ops.to_numpy(prediction - target)).mean())

    scores = evaluate(TARGET, metrics=["rmse", largest])
    assert scores == pytest.approx(
        {"loss": (ERROR**2).mean(), "rmse": np.sqrt((ERROR**2).mean()), "largest": ERROR.mean()}
    )
    assert evaluate(LABELS, loss="cross_entropy", metrics="accuracy")["accuracy"] == pytest.approx(
        np.mean(OUTPUT.argmax(1) == LABELS)
    )
    assert evaluate(BITS, loss="bce", metrics="accuracy")["accuracy"] == pytest.approx(
        np.mean((OUTPUT > 0) == BITS)
    )


def test_a_column_of_outputs_is_not_broadcast_against_a_row_of_targets():
    model = gt.nn.Linear(np.ones((1, 3)))
    for loss in ("mse", lambda p, y: (p - y) ** 2):
        assert gt.evaluate(model, (OUTPUT, OUTPUT.sum(axis=1)), loss=loss)["loss"] < 1e-10


@pytest.mark.parametrize("loss", ["mse", lambda p, y: ops.mean((p - y) ** 2)])
def test_missing_targets_train_like_absent_ones(loss):
    x, y = line_data(20)
    y[5:13] = np.nan
    kept = ~np.isnan(y[:, 0])
    masked = line_model()
    absent = gt.convert(masked)
    first = gt.fit(masked, (x, y), loss=loss, lr=0.1, epochs=3)
    second = gt.fit(absent, (x[kept], y[kept]), lr=0.1, epochs=3)
    assert_close(first["loss"], second["loss"])
    assert_close(masked.operator.weight, absent.operator.weight)


def test_a_batch_without_targets_takes_no_step():
    x, y = line_data(8)
    model = line_model()
    twin = gt.convert(model)
    first = gt.fit(model, [(x, y), (x, y * np.nan), (x, y)], epochs=2, optimizer="adamw")
    assert first == gt.fit(twin, [(x, y), (x, y)], epochs=2, optimizer="adamw")
    assert_same_state(model, twin)


@pytest.mark.parametrize(
    ("target", "loss", "message"),
    [
        (TARGET[:, :2], "mse", r"output has shape \(5, 3\), but the targets have \(5, 2\)"),
        (TARGET[:, :1], "mse", "output has shape"),
        (TARGET * np.inf, "mse", "infinity"),
        (TARGET * np.nan, "mse", "nothing to score"),
        (LABELS + 1, "cross_entropy", "whole numbers from 0 to 2"),
        (LABELS / 2, "cross_entropy", "whole numbers"),
        (2 * BITS - 1, "bce", r"targets in \[0, 1\]"),
        (TARGET, "mes", "Unknown loss 'mes'"),
    ],
)
def test_targets_that_do_not_suit_the_loss(target, loss, message):
    with pytest.raises(ValueError, match=message):
        evaluate(target, loss=loss)
