"""Link prediction, anomalies and Poisson decompositions, on data whose truth is known."""

import numpy as np
import pytest
import tensorly as tl
from scipy.sparse import coo_array
from sklearn.metrics import roc_auc_score

import gtnly as gt
from gtnly import analysis, ops
from helpers import assert_close, normal

GROUPS = np.eye(3).repeat(6, 0)


def test_links_follow_a_cycle_and_a_change_of_level():
    steps = np.arange(27)
    strengths = np.column_stack([4.0 * (steps % 4 == 1), 3.0 * (steps < 12), 2.0 * (steps >= 12)])
    links = np.einsum("tr,ir,jr->tij", strengths, GROUPS, GROUPS[::-1])
    for past in (ops.tensor(links[:24]), coo_array(links[:24])):
        forecast = analysis.predict_links(past, 3, horizon=3, period=4)
        for step in range(3):
            assert_close(forecast.matrix(step), links[24 + step], 0.02)
        assert_close(forecast.scores([0, 7, 13], [17, 7, 0]), [4, 0, 6], 0.02)
        assert {(a // 6, b // 6) for a, b, _ in forecast.top(36, step=1)} == {(0, 2)}


@pytest.mark.only("numpy")
def test_auc_is_scikit_learns():
    scores, truth = normal(300).round(1), normal(300) + normal(300, seed=1) > 1
    assert analysis.auc(scores, truth) == pytest.approx(roc_auc_score(truth, scores))


def test_faults_are_found_in_cells_nodes_and_times():
    hours = np.arange(250)[:, None] * np.pi / 12
    clean = 5 * np.sin(hours + np.arange(12)) + normal(12)
    x = clean + 0.2 * normal(250, 12)
    x[40, 3] += 500  # so large that a plain fit would spend a term on it
    x[100] += 2
    x[::15, 7] -= 3
    x[60:90, 1] = x[:, 11] = np.nan
    units = np.geomspace(1e-3, 1e3, 12)
    found = analysis.anomalies(ops.tensor(x * units, "float64"), rank=3, period=24)
    assert found.top(1) == [(40, 3)]
    assert np.argsort(-found.times)[:2].tolist() == [40, 100]
    assert np.argsort(-found.nodes)[:2].tolist() == [3, 7]
    np.testing.assert_array_equal(np.isnan(found.cells), np.isnan(x))
    assert np.abs(found.expected / units - clean)[:, :11].max() < 0.5
    assert np.nanmedian(found.cells) == pytest.approx(0.67, abs=0.1)
    assert len(gt.plot.anomalies(found).axes) == 5


@pytest.mark.only("numpy")
def test_a_peak_that_all_nodes_share_in_their_usual_way_is_no_fault():
    x = np.outer(normal(300) ** 3, np.arange(1, 9)) + 0.05 * normal(300, 8)
    x[50, 3] += 2
    found = analysis.anomalies(x, rank=1)
    assert found.top(1) == [(50, 3)]
    assert np.sort(found.cells, None)[-2] < 6


@pytest.mark.parametrize("fit", [analysis.poisson_cp, analysis.poisson_tucker])
def test_poisson_factors_are_a_stationary_point_and_find_the_groups(fit):
    rates = np.einsum("ir,jr,tr->ijt", GROUPS, GROUPS, np.abs(normal(5, 3))) + 0.02
    counts = np.random.default_rng(0).poisson(rates)
    result = fit(ops.tensor(counts), 3)
    rebuild = tl.cp_to_tensor if fit is analysis.poisson_cp else tl.tucker_to_tensor
    means, first = ops.to_numpy(rebuild(result)), ops.to_numpy(result.factors[0])
    assert min(first.min(), means.min()) >= 0
    for axes in [(0, 1), (0, 2), (1, 2)]:  # as at any optimum of the Poisson likelihood
        assert_close(means.sum(axes), counts.sum(axes), 0.01)
    found = first.argmax(1)
    np.testing.assert_array_equal(found[:, None] == found, GROUPS @ GROUPS.T)
    likelihoods = [np.sum(counts * np.log(x + 1e-30) - x) for x in (means, rates)]
    assert likelihoods[0] > likelihoods[1] - 5
    assert_close(rebuild(fit(coo_array(counts), 3)), means)


@pytest.mark.only("numpy")
def test_rank_one_is_the_independence_model_even_of_a_huge_sparse_tensor():
    places = np.random.default_rng(0).integers(100_000, size=(3, 500))
    weights, factors = analysis.poisson_cp(
        coo_array((np.ones(500), places), [100_000] * 3), 1, starts=1
    )
    assert_close(weights * factors[1][:, 0], np.bincount(places[1], minlength=100_000))


@pytest.mark.only("numpy")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: analysis.poisson_cp(-np.ones((3, 3)), 1), "not negative"),
        (lambda: analysis.poisson_tucker(np.full((3, 3), np.nan), 1), "finite"),
        (lambda: analysis.predict_links(np.ones((5, 3, 3)), 1, period=3), "6\\+ steps"),
        (lambda: analysis.anomalies(np.ones(9), 1), r"\(time, nodes"),
        (lambda: analysis.anomalies(np.ones((9, 2)), 1, period=5), "twice"),
        (lambda: analysis.auc([1, 2], [1, 1]), "true and false"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
