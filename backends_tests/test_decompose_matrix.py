"""Matrices into operators, against the dense matrix."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gtnly as gt
from gtnly import ops
from helpers import assert_close, normal
from tensors import distance, on_backend, wide, with_spectrum

KINDS = {
    "tt": gt.TT,
    "qtt": gt.TT,
    "tucker": gt.Tucker,
    "cp": gt.CP,
    "ring": gt.Ring,
    "lowrank": gt.LowRank,
    "kronecker": gt.Kronecker,
    "blast": gt.Blast,
}
each_format = pytest.mark.parametrize("format", KINDS)


def error(operator, matrix):
    return distance(wide(gt.convert(operator, dtype="float64").dense()), wide(matrix))


@pytest.mark.parametrize("format", [name for name in KINDS if name != "qtt"])
def test_an_operators_matrix_gives_it_back(format, backend, tmp_path):
    original = gt.convert(KINDS[format](64, 48, rank=2), dtype="float64")
    operator = gt.decompose.matrix(original, format, rank=2)
    assert (type(operator), operator.config()) == (type(original), original.config())
    assert operator.backend == backend
    assert error(operator, original.dense()) < 1e-7
    assert operator.parameters().keys() == original.parameters().keys()
    gt.save(operator, tmp_path)
    x = on_backend(normal(5, 64))
    assert_close(gt.load(tmp_path).apply(x), original.apply(x), 1e-6)


@each_format
@given(st.integers(1, 14), st.integers(1, 14), st.sampled_from([0.5, 0.1, 1e-4, 1e-12]))
@pytest.mark.only("numpy")
def test_tol_is_met_at_any_size(format, rows, columns, tol):
    matrix = with_spectrum(rows, columns, 0.5 ** np.arange(min(rows, columns)))
    operator = gt.decompose.matrix(matrix, format, tol=tol)
    assert operator.shape == (rows, columns)
    assert error(operator, matrix) <= tol
    assert gt.decompose.error(matrix, operator) == pytest.approx(error(operator, matrix), abs=1e-14)


@each_format
def test_keep_counts_the_matrix_without_its_padding(format):
    matrix = on_backend(normal(53, 97).astype("float32"))
    operator = gt.decompose.matrix(matrix, format, keep=0.25, sweeps=5)
    assert 0.17 < operator.num_parameters() / (53 * 97) <= 0.25
    assert error(operator, matrix) < 0.92
    sizes = [np.sqrt(np.mean(wide(core) ** 2)) for core in operator.cores]
    assert max(sizes) == pytest.approx(min(sizes), rel=1e-4)


def test_a_large_share_takes_fewer_modes_and_not_a_huge_rank():
    matrix = on_backend(normal(512, 768).astype("float32"))
    assert gt.decompose.matrix(matrix, "cp", keep=0.5).rank <= 256
    assert max(gt.decompose.matrix(matrix, "ring", keep=0.5).rank) <= 13


def test_low_rank_is_the_svd_and_blast_is_better():
    values = 1 / np.arange(1, 49)
    matrix = with_spectrum(48, 64, values)
    best = np.linalg.norm(values[6:]) / np.linalg.norm(values)
    assert error(gt.decompose.matrix(matrix, "low_rank", 6), matrix) == pytest.approx(
        best, rel=1e-3
    )
    assert error(gt.decompose.matrix(matrix, "blast", 6, sweeps=0), matrix) < 1.001 * best
    assert error(gt.decompose.matrix(matrix, "Blast", 6), matrix) < 0.97 * best


@each_format
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_weights_keep_their_dtype_unless_it_cannot_meet_tol(format, dtype, backend):
    if dtype not in gt.backend.get(backend).dtypes:
        dtype = "float16"
    matrix = ops.tensor(3e3 * with_spectrum(16, 16, 0.3 ** np.arange(16)), dtype)
    operator = gt.decompose.matrix(matrix, format, tol=0.06)
    assert {ops.dtype(core) for core in operator.cores} == {dtype}
    assert error(operator, matrix) <= 0.06
    if format == "tt":
        assert error(gt.decompose.matrix(matrix, format, tol=1e-7), matrix) <= 1e-7


def test_graph_shifts():
    decay = gt.graphs.time_decay(300, 0.9)
    assert max(gt.decompose.matrix(decay, "qtt", tol=1e-4).rank) <= 4
    grid = gt.graphs.gcn(gt.graphs.grid(16, 16))
    operator = gt.decompose.matrix(
        grid, "kronecker", tol=1e-4, in_modes=(16, 16), out_modes=(16, 16)
    )
    assert operator.rank <= 8
    assert error(operator, grid.dense()) <= 1e-4


@pytest.mark.only("numpy")
def test_a_large_sparse_shift_stays_sparse_for_low_rank():
    import scipy.sparse

    values = 0.5 ** np.minimum(np.arange(100_000), 40)
    operator = gt.decompose.matrix(gt.Sparse(scipy.sparse.diags_array(values)), "lowrank", 5)
    assert_close(operator.rows(np.arange(6))[:, :6], np.diag([*values[:5], 0]), 1e-3)


@each_format
def test_a_matrix_of_zeros_can_still_be_trained(format):
    operator = gt.decompose.matrix(on_backend(np.zeros((16, 16), "float32")), format, 2)
    assert not wide(operator.dense()).any()
    target = on_backend(normal(16, 16).astype("float32"))
    _, gradients = gt.value_and_grad(lambda op: ops.sum(op.dense() * target))(operator)
    assert any(wide(gradient).any() for gradient in gradients.values())


def test_bad_arguments():
    with pytest.raises(ValueError, match="Choose from tt"):
        gt.decompose.matrix(normal(4, 4), "svd", 2)
    with pytest.raises(ValueError, match=r"\(out, in\) matrix"):
        gt.decompose.matrix(normal(4, 4, 4), "tt", 2)
    with pytest.raises(ValueError, match="do not cover"):
        gt.decompose.matrix(normal(8, 8), "tt", 2, in_modes=(2, 3))
    with pytest.raises(TypeError, match="tt_matrix"):
        gt.decompose.matrix(1j * normal(4, 4), "tt", 2)
    with pytest.raises(TypeError, match="use keep"):
        gt.decompose.matrix(normal(4, 4), "tt", 0.5)
    with pytest.raises(ValueError, match="NaN"):
        gt.decompose.matrix(np.full((4, 4), np.nan), "tt", 2)
