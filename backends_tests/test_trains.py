"""Arithmetic on trains, against the same on their dense tensors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gtnly as gt
from gtnly import ops, trains
from helpers import assert_close, check_gradients, normal
from tensors import decompose, error, on_backend, rebuilt, size

modes = st.lists(st.integers(1, 4), min_size=1, max_size=4)


def random_train(modes, rank, seed=0, kind=float):
    ranks = [1, *[rank] * (len(modes) - 1), 1]
    shapes = [(a, *np.atleast_1d(n), b) for a, n, b in zip(ranks, modes, ranks[1:], strict=False)]
    parts = [(normal(*s, seed=seed), normal(*s, seed=seed + 50)) for s in shapes]
    return [on_backend(x + 1j * y if kind is complex else x) for x, y in parts]


def dense(cores):
    tensor = np.ones(1)
    for core in cores:
        tensor = np.tensordot(tensor, ops.to_numpy(core), 1)
    return tensor[..., 0]


@given(modes, st.integers(1, 3), st.integers(1, 3), st.sampled_from([float, complex]))
def test_arithmetic(modes, first, second, kind):
    a, b = random_train(modes, first, 1, kind), random_train(modes, second, 2)
    assert_close(dense(trains.add(a, b)), dense(a) + dense(b), 1e-12)
    assert_close(dense(trains.multiply(a, b)), dense(a) * dense(b), 1e-12)
    assert_close(dense(trains.scale(b, 2j)), 2j * dense(b), 1e-12)
    assert_close(trains.inner(a, b), np.vdot(dense(a), dense(b)), 1e-12)
    assert trains.norm(a) == pytest.approx(np.linalg.norm(dense(a)))


def test_matrix_products():
    matrix, x = gt.TT((3, 4, 2), (2, 5, 3), rank=2), random_train((3, 4, 2), 3)
    expected = ops.to_numpy(matrix.dense())
    assert_close(rebuilt(trains.matmul(matrix, x)).ravel(), expected @ dense(x).ravel())
    other = gt.TT((2, 2, 3), (3, 4, 2), rank=2)
    product = trains.matmul(matrix, other.to_tensorly())
    assert_close(rebuilt(product).reshape(30, 12), expected @ ops.to_numpy(other.dense()))
    twice = trains.round(trains.add(matrix, matrix), tol=1e-5)
    assert twice.rank == matrix.rank
    assert_close(gt.TT.from_tensorly(twice).dense(), 2 * expected)


def test_gradients():
    def function(a1, a2, m1, m2):
        image = trains.matmul([m1, m2], [a1, a2])
        return trains.inner(trains.add(image, [a1, a2]), trains.multiply([a1, a2], image))

    check_gradients(
        function, normal(1, 3, 2), normal(2, 4, 1), normal(1, 3, 3, 2), normal(2, 4, 4, 1)
    )


@given(
    modes,
    st.integers(1, 6),
    st.sampled_from([0.5, 0.1, 1e-6, 1e-12]),
    st.sampled_from([float, complex]),
)
def test_rounding_meets_tol(modes, rank, tol, kind):
    a = random_train(modes, rank, 1, kind)
    total = trains.add(a, trains.scale(random_train(modes, 2, 2), 1e-3))
    assert np.linalg.norm(dense(trains.round(total, tol=tol)) - dense(total)) <= tol * trains.norm(
        total
    )


def test_rounding_to_a_rank_or_a_size_equals_decomposing():
    a = random_train((5, 6, 5, 6), 8)
    x = dense(a)
    assert error(trains.round(a, 3), x) == pytest.approx(error(decompose("tt", x, 3), x))
    assert 0.15 * x.size < size(trains.round(a, keep=0.2)) <= 0.2 * x.size
    assert trains.round(random_train((5, 6, 5), 2), 9).rank == (1, 2, 2, 1)


def test_trains_far_too_large_to_rebuild():
    ones = [ops.tensor(np.ones((1, 4, 1)))] * 300
    assert trains.norm(ones) == pytest.approx(2.0**300)
    twice = trains.round(trains.add(ones, ones), tol=1e-4)
    assert set(twice.rank) == {1}
    assert trains.norm(twice) == pytest.approx(2.0**301, rel=1e-4)


def test_the_norm_of_a_difference_is_accurate():
    a = random_train((5, 6, 5, 6), 3)
    difference = trains.add(a, trains.scale(a, -1 - 1e-11))
    assert trains.norm(difference) == pytest.approx(1e-11 * trains.norm(a), rel=1e-3)
    assert set(trains.round(trains.scale(a, 0), tol=0.1).rank) == {1}


def test_bad_trains():
    a = random_train((3, 4), 2)
    with pytest.raises(ValueError, match="same modes"):
        trains.add(a, random_train((4, 3), 2))
    with pytest.raises(ValueError, match="rank 1 at each end"):
        trains.norm(a[::-1])
    with pytest.raises(ValueError, match="must be a TT matrix"):
        trains.matmul(a, a)
    with pytest.raises(ValueError, match="takes the modes"):
        trains.matmul(gt.TT((4, 3), (2, 2), rank=1), a)
    with pytest.raises(TypeError, match="Tensor-Train"):
        trains.norm(decompose("cp", normal(3, 4), 1))
