"""The forecaster on arrays: what it learns, what it may not see, and what it refuses."""

import tracemalloc

import numpy as np
import pytest

import gtnly as gt
from gtnly.forecast import backtest, cycles
from gtnly.forecast.encoder import Encoder
from gtnly.forecast.readings import carried, of_array
from helpers import assert_close, normal

numpy_only = pytest.mark.only("numpy")


def relay(steps=400, nodes=6):
    """Each node but the first repeats, one step later, the node before it."""
    source = normal(steps + nodes)
    x = np.column_stack([source[nodes - n : steps + nodes - n] for n in range(nodes)])
    return 100 + 10 * x, np.eye(nodes, k=-1)


def seasonal(steps=300, nodes=4):
    return (
        20
        + 5 * np.sin(np.arange(steps)[:, None] * np.pi / 6 + np.arange(nodes))
        + normal(steps, nodes)
    )


def test_it_learns_along_the_graph_and_saves(tmp_path, backend):
    x, graph = relay()
    forecaster = gt.Forecaster(window=4, horizon=2, graph=graph).fit(x[:-2])
    forecast = forecaster.predict(x[:-2])
    assert forecast.shape == (2, 6)
    assert np.abs(forecast[0, 1:] - x[-2, 1:]).max() < 3  # the noise is 10
    assert forecaster.network.backend == backend
    gt.save(forecaster, tmp_path)
    loaded = gt.load(tmp_path)
    assert loaded.network.backend == backend
    assert_close(loaded.predict(x), forecaster.predict(x))
    assert_close(loaded.interval(x), forecaster.interval(x))


@pytest.mark.cross
def test_backends_agree(backends):
    x, results = np.dstack([np.abs(seasonal(90) - 20), normal(90, 4)]), []
    for name in backends:
        with gt.backend.using(name):
            results.append(gt.Forecaster(6, 2, period=12).fit(x).predict(x))
    for result in results[1:]:
        assert_close(result, results[0], 0.02)


def _series():
    rng, steps = np.random.default_rng(1), np.arange(400)[:, None]
    return {
        "counts with many zeros": rng.poisson(rng.uniform(0.02, 0.6, 12), (400, 12)),
        "a cycle that is not named": 9 * (steps % 17 < 3) + rng.normal(size=(400, 3)),
        "a trend": steps * [1.0, -2.0, 0.3] + rng.normal(size=(400, 3)),
        "growth": np.exp(steps / 90) * rng.lognormal(0, 0.03, (400, 4)),
        "a random walk": rng.normal(size=(400, 8)).cumsum(0),
        "noise": rng.normal(size=(400, 8)),
        "sixty steps of one node": 5 * np.sin(np.arange(60) * np.pi / 3) + rng.normal(size=60),
        "sizes a million apart": seasonal(400) * [1e-3, 1, 10, 1e3],
        "a large offset": 1e9 + seasonal(400),
        "half missing": np.where(rng.random((400, 4)) < 0.5, np.nan, seasonal(400)),
        "a jump in the validation span": seasonal(400) + 30 * (steps > 290),
    }


@numpy_only
@pytest.mark.parametrize("name", _series())
def test_it_is_never_clearly_worse_than_a_baseline(name):
    result = backtest(gt.Forecaster(horizon=3), _series()[name])
    luck = 1.3 if name.startswith("sixty") else 1.15  # it is scored on twelve readings
    assert result.rmse() < luck * min(map(result.rmse, result.baselines))
    assert (result.forecasts.lower <= result.forecasts.mean).all()
    assert (result.forecasts.mean <= result.forecasts.upper).all()
    if name.startswith("counts"):
        assert result.forecasts.lower.min() == 0


@numpy_only
def test_a_jump_after_fitting_is_followed_within_a_window():
    x = seasonal(400) + 30 * (np.arange(400)[:, None] >= 340)
    forecaster = gt.Forecaster(12, 1).fit(x[:320])
    misses = [forecaster.predict(x[:t])[0] - x[t] for t in range(352, 400)]
    assert np.sqrt(np.mean(np.square(misses))) < 2  # the noise is 1


@numpy_only
def test_constant_dead_and_late_nodes():
    x = seasonal(120)
    x[:, 0], x[:, 1], x[:110, 2] = 7, np.nan, np.nan
    forecast = gt.Forecaster(horizon=2).fit(x).predict(x)
    assert np.isfinite(forecast).all()
    assert np.abs(forecast[:, 0] - 7).max() < 0.01
    assert_close(gt.Forecaster().fit(np.zeros(40)).predict(np.zeros(40)), [[0]])


@numpy_only
def test_a_falling_series_may_cross_zero():
    x = 100.0 - np.arange(130)
    assert_close(gt.Forecaster().fit(x[:90]).predict(x), [[-30]], 0.01)


@numpy_only
def test_covariates_are_used():
    cause = normal(301, 3)
    x = np.dstack([cause[:-1], cause[1:]])  # the covariate is the next target
    assert backtest(gt.Forecaster(window=3), x).rmse() < 0.15


@numpy_only
@pytest.mark.parametrize("level", [0.5, 0.9])
def test_the_interval_covers_its_share_at_every_scale(level):
    x = seasonal(700, 8) * np.geomspace(1, 1000, 8)
    result = backtest(gt.Forecaster(6, 2, period=12, level=level), x)
    assert result.coverage == pytest.approx(level, abs=0.04)
    inside = (result.forecasts.lower <= result.actual) & (result.actual <= result.forecasts.upper)
    assert np.abs(inside.mean((0, 1)) - level).max() < 0.15


@numpy_only
def test_changing_the_future_changes_no_earlier_forecast():
    x = np.dstack([seasonal(200), normal(200, 4)])
    x[np.random.default_rng(0).random(x.shape) < 0.1] = np.nan
    x[150:175, 0] = np.nan  # a gap across the split
    changed = x.copy()
    changed[170:] = -50 * normal(30, 4, 2)
    first, second = (backtest(gt.Forecaster(6, 3), data) for data in (x, changed))
    assert first.origins == range(160, 200)
    for ours, theirs in zip(
        [*first.forecasts, *first.baselines.values()],
        [*second.forecasts, *second.baselines.values()],
        strict=True,
    ):
        np.testing.assert_array_equal(ours[:11], theirs[:11])
    assert not np.allclose(first.forecasts.mean[11], second.forecasts.mean[11])


@numpy_only
@pytest.mark.parametrize("horizon", [1, 5, 12, 13, 30])
def test_training_windows_see_only_their_own_past(horizon):
    x = seasonal(200)
    encoder, changed = Encoder.of(of_array(x), 6, horizon, [12]), x.copy()
    changed[100:] += normal(100, 4)
    first, second = (
        encoder.windows(data, range(6, 101), encoder.learn_cycles(data))
        for data in map(of_array, (x, changed))
    )
    for ours, theirs in zip(first, second, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@numpy_only
def test_a_backtest_is_what_predict_would_have_said():
    x = seasonal(150)
    x[90:135, 0] = x[125, 1] = np.nan
    result = backtest(gt.Forecaster(6, 3, period=12), x)
    forecaster = gt.Forecaster(6, 3, period=12).fit(x[:120])
    assert_close(result.forecasts.mean, [forecaster.predict(x[:t]) for t in range(120, 150)])
    assert_close(result.baselines["last value"][10, 2], [x[89, 0], *x[129, 1:]])
    assert_close(result.baselines["seasonal"][10, :, 3], x[118:121, 3])
    misses = np.concatenate([result.forecasts.mean[: 30 - n, n] - x[120 + n :] for n in range(3)])
    expected = {"rmse": np.sqrt(np.nanmean(misses**2)), "mae": np.nanmean(np.abs(misses))}
    assert result.scores["gtnly"] == pytest.approx(expected)


@numpy_only
def test_a_seed_repeats_a_run_and_disturbs_nothing():
    x, graph = relay(120)
    before = x.copy()
    first, second, other = (gt.Forecaster(4, 1, graph, seed=n).fit(x).network for n in (1, 1, 2))
    np.testing.assert_array_equal(first.encode.operator, second.encode.operator)
    assert not np.array_equal(first.encode.operator, other.encode.operator)
    np.testing.assert_array_equal(x, before)
    after = gt.Dense(2, 2)
    gt.seed(0)
    np.testing.assert_array_equal(after, gt.Dense(2, 2))


@numpy_only
def test_windows_are_views():
    readings = of_array(normal(5000, 10, 3))
    encoder = Encoder.of(readings, 500, 100, [24])
    tracemalloc.start()
    (windows, targets, _), peak = encoder.samples(readings), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (windows.history.shape, targets.shape) == ((4500, 500, 10), (4500, 100, 10))
    assert peak < 5 * readings.values.nbytes


@numpy_only
def test_the_last_reading_is_carried_from_however_far_back():
    x = np.where(
        np.random.default_rng(0).random((900, 6)) < np.linspace(0, 0.01, 6), normal(900, 6), np.nan
    )
    expected = x.copy()
    for t in range(1, 900):
        expected[t] = np.where(np.isnan(x[t]), expected[t - 1], x[t])
    for start in (0, 7, 400, 890):
        np.testing.assert_array_equal(carried(x, start, 900), expected[start:])


@numpy_only
def test_a_silent_node_is_followed_through_the_others():
    x = normal(400).cumsum()[:, None] + 0.3 * normal(400, 5) + 10 * np.arange(5)
    gappy = x.copy()
    gappy[330:, 0] = np.nan
    result = backtest(gt.Forecaster(window=4), gappy)
    assert np.abs(result.forecasts.mean[10:, 0, 0] - x[330:, 0]).mean() < 1.2  # a step is 1
    assert_close(result.baselines["last value"][-1, 0, 0], x[329, 0])


@numpy_only
@pytest.mark.parametrize("period", [2, 7, 24, 52, 288])
def test_cycles_are_found(period):
    steps = np.arange(max(10 * period, 200))[:, None]
    shape = np.cos(2 * np.pi * steps / period) + 0.5 * np.cos(4 * np.pi * steps / period)
    assert cycles.detected(shape + steps / 50 + 0.5 * normal(len(steps), 5)) == (period,)
    assert cycles.detected(normal(len(steps), 5)) == ()
    assert cycles.detected(normal(len(steps), 5).cumsum(0)) == ()


@numpy_only
@pytest.mark.parametrize(("weekend", "periods"), [(0, (24,)), (1, (24, 168))])
def test_a_week_counts_only_if_its_days_differ(weekend, periods):
    frame = gt.forecast.simulate(4, 24 * 7 * 12)[0]
    frame[frame.index.day_of_week > 4] -= 5 * weekend
    assert Encoder.of(gt.Forecaster().read(frame), 12, 1, None).periods == periods


@numpy_only
@pytest.mark.parametrize(
    ("settings", "past", "message"),
    [
        ({"window": 12, "horizon": 6}, np.ones((20, 2)), "need about 29 steps"),
        ({}, np.full((50, 2), np.nan), "there are 0"),
        ({}, np.append(np.ones(50), np.inf), "infinity"),
        ({}, np.ones((50, 2, 2, 2)), "shape"),
        ({}, [["a"]] * 50, "array of numbers"),
        ({"graph": np.eye(5)}, np.ones((50, 4)), "5 nodes"),
        ({"graph": -np.ones((4, 4))}, np.ones((50, 4)), "negative"),
        ({"horizon": 0}, None, "horizon must be at least 1"),
        ({"period": 2.5}, None, "whole number"),
        ({"level": 90}, None, "level"),
    ],
)
def test_bad_input_is_refused(settings, past, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gt.Forecaster(**settings).fit(past)


@numpy_only
def test_predict_refuses_what_does_not_match(tmp_path):
    forecaster, x = gt.Forecaster(window=6), seasonal(50)
    for action in (lambda: forecaster.predict(x), lambda: gt.save(forecaster, tmp_path)):
        with pytest.raises(ValueError, match="not been fitted"):
            action()
    forecaster.fit(x)
    with pytest.raises(ValueError, match="4 nodes with 1 variables, but got 3"):
        forecaster.predict(x[:, :3])
    with pytest.raises(ValueError, match="last 6 steps; got 5"):
        forecaster.predict(x[:5])
