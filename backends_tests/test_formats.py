"""The factorized formats: their definitions, sizes, initial scale and TensorLy's containers."""

import numpy as np
import pytest
import tensorly as tl
from hypothesis import given
from hypothesis import strategies as st

import gtnly as gt
from catalogue import FORMATS
from gtnly import ops
from helpers import assert_close, assert_same_state, double, normal


@pytest.fixture(params=FORMATS, ids=lambda kind: kind.__name__)
def kind(request):
    return request.param


def test_example_1_of_the_paper_has_112_parameters():
    op = gt.TT((2,) * 8, (2,) * 8, rank=2)
    assert (op.shape, op.num_parameters()) == ((256, 256), 112)


def test_kronecker_and_blast_equal_their_definitions():
    op = gt.Kronecker((2, 3), (4, 2), rank=3)
    assert_close(op.dense(), sum(map(np.kron, *map(ops.to_numpy, op.cores))))
    op = gt.Blast(6, 12, rank=2, blocks=3)
    u, s, v = map(ops.to_numpy, op.cores)
    assert_close(
        op.dense(), np.block([[u[p] * s[p, q] @ v[q].T for q in range(3)] for p in range(3)])
    )


@pytest.mark.parametrize(
    ("kind", "to_tensor"),
    [
        (gt.TT, tl.tt_matrix_to_matrix),
        (gt.CP, tl.cp_to_tensor),
        (gt.LowRank, tl.cp_to_tensor),
        (gt.Tucker, tl.tucker_to_tensor),
        (gt.Ring, tl.tr_to_tensor),
    ],
)
def test_tensorlys_containers_both_ways(kind, to_tensor):
    op = kind((2, 3, 4), (3, 2, 2), rank=2)
    assert_close(op.dense(), ops.to_numpy(to_tensor(op.to_tensorly())).reshape(12, 24))
    assert_same_state(kind.from_tensorly(op.to_tensorly()), op)
    padded = kind(13, 7, rank=2)
    assert_close(kind.from_tensorly(padded.to_tensorly(), shape=(7, 13)).dense(), padded.dense())


def test_a_container_keeps_its_weights_dtype_and_oversized_rank(tmp_path):
    factors, weights = [normal(n, 9) for n in (2, 3, 2)], normal(9)
    op = gt.CP.from_tensorly((double(weights), [double(f) for f in factors]), out_modes=1)
    gt.save(op, tmp_path)
    assert_close(
        gt.load(tmp_path).dense(),
        np.einsum("r,ar,br,cr->abc", weights, *factors).reshape(2, 6),
        1e-12,
    )
    with pytest.raises(ValueError, match="Pass out_modes"):
        gt.CP.from_tensorly((None, factors))


def test_a_linear_without_bias_at_full_rank_gives_the_same_outputs():
    weight, x = normal(6, 20), normal(5, 20)
    tensor = weight.reshape(2, 3, 4, 5)
    with tl.backend_context("numpy"):
        cores = tl.decomposition.tensor_train_matrix(tensor, rank=[1, 8, 1])
    cores = list(map(double, cores))
    assert_close(
        gt.predict(gt.nn.Linear(gt.TT.from_tensorly(cores), bias=False), x), x @ weight.T, 1e-10
    )


@pytest.mark.only("numpy")
@given(size=st.integers(100, 10**6) | st.sampled_from([769, 50257]))
def test_sizes_get_balanced_modes_with_little_padding(size):
    op = gt.TT(size, 768, rank=1)
    assert op.shape == (768, size)
    assert size <= np.prod(op.in_modes) <= 1.1 * size
    assert max(op.in_modes) <= 3 * min(op.in_modes)


@pytest.mark.only("numpy")
@pytest.mark.parametrize("rank", [1, 2, 8, 19])
@pytest.mark.parametrize("sizes", [(769, 1024), (13, 7)])
def test_initial_scale_is_a_dense_layers(kind, rank, sizes):
    op = kind(*sizes, rank=rank)
    assert np.sqrt(np.mean(np.asarray(op) ** 2) * op.shape[1]) == pytest.approx(1, abs=0.04)
    assert np.asarray(gt.Dense(400, 300)).std() * 20 == pytest.approx(1, abs=0.02)


def test_a_rank_past_what_the_shape_allows_is_capped_and_reloads(kind, tmp_path):
    op = kind(6, 4, rank=np.int64(1000))
    assert np.max(op.rank) <= 12
    gt.save(op, tmp_path)
    assert gt.load(tmp_path).rank == op.rank
    assert_same_state(gt.load(tmp_path), op)


def test_tt_ranks():
    op = gt.TT((2, 2, 2), (2, 2, 3), rank=1000)
    assert op.rank == (1, 4, 6, 1) == (*(core.shape[0] for core in op.cores), 1)
    assert gt.TT((2, 2, 2), (2, 2, 3), rank=(1, 2, 3, 1)).rank == (1, 2, 3, 1)


@pytest.mark.only("numpy")
@given(keep=st.floats(0.02, 0.9))
def test_keep_gives_the_largest_rank_that_fits(kind, keep):
    op = kind(300, 200, keep=keep)
    wider = kind(300, 200, int(np.max(op.rank)) + 1).num_parameters()
    assert op.num_parameters() <= keep * 60000 + 1e-6
    assert wider > keep * 60000 or wider == op.num_parameters()


def test_a_float_rank_is_refused(kind):
    with pytest.raises(TypeError, match="use keep"):
        kind(64, 64, rank=1.0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_weights_keep_their_dtype(kind, dtype, backend):
    if dtype == "bfloat16" and backend in ("numpy", "cupy"):
        pytest.skip("there is no bfloat16 here")
    op, x = kind(13, 7, rank=2), ops.tensor(normal(3, 13))
    y = gt.convert(op, dtype=dtype)(x)
    assert ops.dtype(y) == dtype
    assert_close(y, op(x), 0.05)
    with pytest.raises(TypeError, match="imaginary"):
        op(ops.tensor(np.ones(13) * 1j))
