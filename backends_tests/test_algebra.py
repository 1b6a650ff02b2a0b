import numpy as np
import pytest
import tensorly as tl
from hypothesis import given
from hypothesis import strategies as st

from gtnly import algebra, ops
from helpers import assert_close, check_gradients, double, normal

X = normal(2, 3, 9)


@pytest.mark.parametrize("mode", [0, 1, 2, -1])
def test_matricize_equals_tensorly_and_tensorize_undoes_it(mode):
    matrix = algebra.matricize(double(X), mode)
    assert_close(matrix, tl.unfold(double(X), mode))
    assert_close(algebra.tensorize(matrix, X.shape, mode), X)


def test_vectorize_is_row_major():
    assert_close(algebra.vectorize(double(X)), X.ravel())
    assert_close(algebra.tensorize(double(X.ravel()), X.shape), X)


def test_kronecker():
    a, b, c = normal(2, 3), normal(4, 1), normal(2, 2)
    assert_close(algebra.kronecker(double(a), double(b), double(c)), np.kron(np.kron(a, b), c))
    check_gradients(algebra.kronecker, a, b)


@pytest.mark.parametrize(("mine", "yours"), [(1, 2), ((0, -1), (1, 0)), ((), ())])
def test_contraction_equals_tensordot(mine, yours):
    other = normal(9, 2, 3)
    assert_close(
        algebra.contraction(double(X), double(other), mine, yours),
        np.tensordot(X, other, (mine, yours)),
    )
    check_gradients(lambda a, b: algebra.contraction(a, b, mine, yours), X, other)


@pytest.mark.parametrize("mode", [0, 1, 2, -1, -3])
def test_mode_product_is_a_product_with_the_unfolding(mode):
    matrix = normal(5, X.shape[mode])
    product = algebra.mode_product(double(X), double(matrix), mode)
    assert_close(
        algebra.matricize(product, mode),
        matrix @ np.moveaxis(X, mode, 0).reshape(X.shape[mode], -1),
    )
    check_gradients(lambda x, m: algebra.mode_product(x, m, mode), X, matrix)


@given(
    st.lists(st.tuples(st.none() | st.integers(1, 5), st.integers(1, 5)), max_size=5),
    st.lists(st.integers(1, 4), max_size=2),
)
def test_tucker_product_equals_its_kronecker_form(shapes, leading):
    x = normal(*leading, *(size for _, size in shapes))
    matrices = [np.eye(size) if out is None else normal(out, size) for out, size in shapes]
    given_ = [
        None if out is None else double(m) for (out, _), m in zip(shapes, matrices, strict=True)
    ]
    big = np.eye(1)
    for matrix in matrices:
        big = np.kron(big, matrix)
    expected = (x.reshape(-1, big.shape[1]) @ big.T).reshape((*leading, *map(len, matrices)))
    assert_close(algebra.tucker_product(double(x), given_), expected, 1e-10)


def test_convolution_tensor_gives_the_circular_convolution():
    x, kernel = normal(7), normal(3)
    shift = algebra.contraction(algebra.convolution_tensor(7, 3), double(kernel), 2, 0)
    expected = sum(k * np.roll(x, -p) for p, k in enumerate(kernel))
    assert_close(algebra.mode_product(double(x), shift, 0), expected, 1e-12)


def test_mixed_dtypes_take_the_wider():
    assert ops.dtype(algebra.mode_product(double(X), ops.tensor(normal(2, 9)), -1)) == "float64"
    assert ops.dtype(algebra.kronecker(ops.tensor([[1]]), ops.tensor([[0.5]]))) == "float32"


def test_sizes_that_do_not_fit_are_named():
    x = double(X)
    with pytest.raises(ValueError, match=r"Mode 1 .* 3 columns; got shape \(5, 4\)"):
        algebra.mode_product(x, double(normal(5, 4)), 1)
    with pytest.raises(ValueError, match="different sizes"):
        algebra.contraction(x, x, (0, 1), (1, 0))
    with pytest.raises(ValueError, match="cannot fill"):
        algebra.tensorize(x, (5, 5))
    with pytest.raises(ValueError, match="does not fit"):
        algebra.convolution_tensor(3, 4)
