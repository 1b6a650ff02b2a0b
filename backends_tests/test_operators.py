import numpy as np
import pytest
import scipy.sparse

import gtnly as gt
from catalogue import OPERATORS
from gtnly import ops
from gtnly.operators import as_operator
from helpers import assert_close, assert_same_state, check_gradients, normal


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


def test_transpose_and_rows(op):
    matrix, x = np.asarray(op), normal(2, op.shape[0], 3)
    assert_close(op.T.apply(ops.tensor(x), 1), matrix.T @ x)
    assert_close(op.T.dense(), matrix.T)
    for indices in ([0], np.arange(300) % op.shape[0]):
        assert_close(op.rows(ops.tensor(indices)), matrix[indices])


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


@pytest.mark.parametrize("size", [8, 256])
@pytest.mark.parametrize("taps", [1, 2, 3, 8])
def test_circulant_and_its_quantized_form_are_the_convolution_tensors(size, taps):
    op = gt.Circulant(size, normal(taps))
    expected = ops.to_numpy(gt.algebra.convolution_tensor(size, taps)) @ normal(taps)
    assert_close(op.dense(), expected)
    assert_close(op.quantized().dense(), expected)
    assert set(op.quantized().in_modes) == {2}


def test_a_long_kernels_quantized_ranks_are_no_larger_than_any_train_needs():
    op = gt.Circulant(64, 64)
    assert np.all(np.array(op.quantized().rank) <= gt.TT((2,) * 6, (2,) * 6, rank=1000).rank)
    assert_close(op.quantized().dense(), op.dense())


def test_combinations_equal_those_of_their_matrices():
    a, b, c = gt.TT(6, 6, 2), gt.Dense(6, 6), gt.Sparse(np.tril(normal(6, 6)))
    x, y, z = map(np.asarray, (a, b, c))
    combined = (2 * a - b / 4) @ c.T + gt.Identity(6) - np.eye(6) @ (-b).T
    assert_close(combined.dense(), (2 * x - y / 4) @ z.T + np.eye(6) + y.T)
    assert combined.num_parameters() == a.num_parameters() + 36


def test_polynomials():
    shift, c = normal(5, 5) / 3, normal(4)
    powers = [np.linalg.matrix_power(shift, k) for k in range(4)]
    assert_close(gt.Polynomial(shift, c).dense(), np.tensordot(c, powers, 1))
    as_powers = np.polynomial.chebyshev.cheb2poly(c)
    assert_close(
        gt.Polynomial(shift, c, basis="chebyshev").dense(), np.tensordot(as_powers, powers, 1)
    )


def test_a_learned_graph_and_learned_edge_weights_recover_a_shift():
    truth, x = np.asarray(gt.graphs.random_walk(gt.graphs.grid(5))), normal(200, 5)
    for shift in (gt.LearnedGraph(5), gt.Sparse(gt.graphs.gcn(gt.graphs.grid(5)), trainable=True)):
        gt.fit(
            gt.nn.GTN([shift], bias=False), (x, x @ truth.T), lr=0.1, epochs=40, schedule="cosine"
        )
        assert_close(shift.dense(), truth, 0.02)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gt.TT(64, 64, rank=1.0), "use keep"),
        (lambda: gt.TT(64, 64), "one of rank and keep"),
        (lambda: gt.TT(64, 64, rank=0), "at least 1"),
        (lambda: gt.TT(64, 64, keep=0.001), "rank 1 needs keep=0.03"),
        (lambda: gt.TT((4, 4), (2, 2, 4), rank=2), "same number of modes"),
        (lambda: gt.TT((4, 4), (4, 4), rank=(2, 2)), "takes one rank"),
        (lambda: gt.Dense(2, 3) + gt.Dense(3, 2), "one shape"),
        (lambda: gt.Dense(2, 3) @ gt.Dense(2, 3), "do not multiply"),
        (lambda: gt.Dense(2, 2) * gt.Dense(2, 2), "use @"),
        (lambda: gt.Circulant(4, 5), "1 to 4 taps"),
        (lambda: gt.Circulant(6, 2).quantized(), "power of 2"),
        (lambda: gt.Polynomial(gt.Dense(2, 3), 2), "square"),
        (lambda: gt.Tucker((4,) * 10, (4,) * 10, rank=4), "past the limit"),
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
