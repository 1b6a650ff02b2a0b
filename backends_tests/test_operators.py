import numpy as np
import pytest
import scipy.sparse
import tensorly as tl
from hypothesis import given
from hypothesis import strategies as st

import gtnly as gt
from gtnly import ops
from gtnly.operators import as_operator
from helpers import assert_close, assert_same_state, check_gradients, normal

HOLES = normal(5, 7) * (normal(5, 7, seed=1) > 0.3)

OPERATORS = {
    "dense": lambda: gt.Dense(7, 5),
    "constant": lambda: gt.Dense.from_matrix(HOLES, trainable=False),
    "identity": lambda: gt.Identity(4),
    "sparse": lambda: gt.Sparse(scipy.sparse.coo_array(HOLES)),
    "sparse, trainable": lambda: gt.Sparse(HOLES, trainable=True),
    "sparse, empty": lambda: gt.Sparse(scipy.sparse.csr_array((3, 4))),
    "decay": lambda: gt.TimeDecay(6, 0.8),
    "decay, trainable": lambda: gt.TimeDecay(6, 0.8, diagonal=False, trainable=True),
    "decay, long": lambda: gt.TimeDecay(150, 0.95, trainable=True),
    "tt": lambda: gt.TT((2, 3, 2), (3, 1, 2), rank=3),
    "tt, padded": lambda: gt.TT(13, 7, rank=2),
    "tt, one core": lambda: gt.TT((5,), (3,), rank=2),
}


@pytest.fixture(params=OPERATORS)
def op(request):
    return OPERATORS[request.param]()


@pytest.mark.parametrize(
    ("before", "after"),
    [((), ()), ((3,), ()), ((), (2,)), ((2, 3), (2,)), ((2,), (3, 4)), ((0,), ())],
)
def test_equals_its_matrix_along_every_mode(op, before, after):
    x, matrix = normal(*before, op.shape[1], *after), np.asarray(op)
    assert matrix.shape == op.shape
    expected = np.moveaxis(np.tensordot(matrix, x, (1, len(before))), 0, len(before))
    for mode in (len(before), -1 - len(after)):
        assert_close(op.apply(ops.tensor(x), mode), expected)


def test_serves_as_a_shift_and_as_a_weight(op):
    size, matrix = op.shape[1], np.asarray(op)
    x = normal(3, size, 2, size)
    layer = gt.nn.GTN([op, 2], [op], bias=False)
    assert_close(
        layer(ops.tensor(x)), np.einsum("bicj,oi,pj->bocp", x, matrix, matrix, optimize=True)
    )


def test_gradients(op):
    check_gradients(lambda op, x: op.apply(x, 1), normal(2, op.shape[1], 3), model=op)


def test_saves_and_loads(op, tmp_path):
    op.load_state({path: normal(*x.shape) for path, x in op.parameters().items()})
    gt.save(op, tmp_path)
    loaded = gt.load(tmp_path)
    assert (repr(loaded), list(loaded.parameters())) == (repr(op), list(op.parameters()))
    assert_same_state(loaded, op)
    assert_close(loaded.dense(), op.dense(), 0)


def test_a_wrong_size_is_named(op):
    with pytest.raises(ValueError, match=rf"expects size {op.shape[1]}, but axis 1 .* has 99"):
        op.apply(ops.tensor(normal(2, 99)))


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_input_takes_the_operators_dtype(op, dtype):
    y = op.apply(ops.tensor(np.ones(op.shape[1]), dtype))
    assert ops.dtype(y) == (dtype if isinstance(op, gt.Identity) else "float32")
    assert_close(y, np.asarray(op).sum(axis=1))


@pytest.mark.parametrize("steps", [1, 5, 129, 1100])
@pytest.mark.parametrize("diagonal", [True, False])
@pytest.mark.parametrize("decay", [0.0, 0.9, 1.0])
def test_time_decay_is_the_papers_matrix(steps, diagonal, decay):
    lags = np.subtract.outer(np.arange(steps), np.arange(steps))
    expected = np.where(lags >= (not diagonal), decay ** np.abs(lags), 0)
    assert_close(gt.graphs.time_decay(steps, decay, diagonal=diagonal).dense(), expected)


def test_time_decay_handles_a_million_steps():
    y = gt.TimeDecay(10**6, 0.5).apply(ops.tensor(np.ones(10**6)))
    assert_close(y, 2 - 0.5 ** np.minimum(np.arange(10**6), 100))


def test_sparse_sums_duplicates_and_leaves_its_argument_alone():
    matrix = scipy.sparse.csr_array(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3, 3]), (2, 2))
    assert_close(gt.Sparse(matrix).dense(), [[2, 5], [0, 0]])
    assert matrix.nnz == 3


def test_a_matrix_becomes_the_faster_operator():
    assert type(as_operator(scipy.sparse.eye_array(10))) is gt.Dense
    assert type(as_operator(scipy.sparse.eye_array(10**5))) is gt.Sparse
    assert type(as_operator(np.eye(1000))) is gt.Sparse


def test_example_1_of_the_paper_has_112_parameters():
    op = gt.TT((2,) * 8, (2,) * 8, rank=2)
    assert (op.shape, op.num_parameters()) == ((256, 256), 112)


def test_tt_cores_are_tensorlys():
    op = gt.TT((2, 3, 4), (3, 2, 2), rank=(2, 3))
    tl.set_backend("numpy")
    assert_close(op.dense(), tl.tt_matrix_to_matrix([ops.to_numpy(core) for core in op.cores]))


@pytest.mark.only("numpy")
@given(st.integers(100, 10**6) | st.sampled_from([769, 50257]))
def test_sizes_get_balanced_modes_with_little_padding(size):
    op = gt.TT(size, 768, rank=1)
    assert op.shape == (768, size)
    assert size <= np.prod(op.in_modes) <= 1.1 * size
    assert max(op.in_modes) <= 3 * min(op.in_modes)


@pytest.mark.parametrize("rank", [1, 2, 8, 19])
@pytest.mark.parametrize("sizes", [(769, 1024), ((2,) * 9, (2,) * 9), (13, 7)])
def test_initial_scale_is_a_dense_layers(rank, sizes):
    op = gt.TT(*sizes, rank=rank)
    assert np.sqrt(np.mean(np.asarray(op) ** 2) * op.shape[1]) == pytest.approx(1, abs=0.03)
    assert np.asarray(gt.Dense(400, 300)).std() * 20 == pytest.approx(1, abs=0.03)


def test_ranks_are_capped_and_stored():
    op = gt.TT((2, 2, 2), (2, 2, 3), rank=np.int64(1000))
    assert op.rank == (1, 4, 6, 1) == (*(core.shape[0] for core in op.cores), 1)
    assert gt.TT((2, 2, 2), (2, 2, 3), rank=(1, 2, 3, 1)).rank == (1, 2, 3, 1)


@pytest.mark.only("numpy")
@given(st.floats(0.01, 0.9))
def test_keep_gives_the_largest_rank_that_fits(keep):
    op = gt.TT(300, 200, keep=keep)
    assert op.num_parameters() <= keep * 60000 < gt.TT(300, 200, max(op.rank) + 1).num_parameters()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gt.TT(64, 64, rank=1.0), "use keep"),
        (lambda: gt.TT(64, 64), "one of rank and keep"),
        (lambda: gt.TT(64, 64, rank=0), "at least 1"),
        (lambda: gt.TT(64, 64, keep=0.001), "rank 1 needs keep=0.03"),
        (lambda: gt.TT((4, 4), (2, 2, 4), rank=2), "same number of modes"),
        (lambda: gt.TT((4, 4), (4, 4), rank=(2, 2)), "takes one rank"),
        (lambda: gt.Dense(3.5, 2), "in_size must be a whole number"),
        (lambda: gt.Dense.from_matrix([[np.nan]]), "NaN"),
        (lambda: gt.Dense.from_matrix([[1j]]), "real numbers"),
        (lambda: gt.Sparse(np.ones(3)), "Expected a matrix"),
        (lambda: gt.TimeDecay(5, 1.5), r"decay must lie in \[0, 1\]"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
