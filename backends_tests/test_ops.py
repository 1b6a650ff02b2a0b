import numpy as np
import pytest
import scipy.sparse
import scipy.special
import tensorly as tl

import gtnly as gt
from gtnly import ops
from gtnly.autodiff.rules import RULES
from gtnly.autodiff.tape import ancestors
from helpers import Holder, assert_close, check_gradients, double, normal

X, Y, ROW = normal(3, 4, 5), normal(3, 4, 5, seed=1), normal(4, 1)
POSITIVE, INDICES = np.abs(X) + 0.5, np.array([[3, 0], [3, 1]])
SPARSE = scipy.sparse.csr_array(normal(4, 3) * (normal(4, 3, seed=1) > 0))
SEVEN, ALTERNATING = normal(2, 2, 2, 2, 2, 2, 2), normal(2, 1, 2, 1, 2, 1, 2)


def sparse(values):
    return scipy.sparse.csr_array((values, SPARSE.indices, SPARSE.indptr), SPARSE.shape)


def pattern():
    return gt.Sparse(SPARSE).pattern


def scattered(x):
    result = np.zeros((4, 4, 5))
    np.add.at(result, [2, 0, 2], x)
    return result


def same(function, *arrays):
    return function, function, *arrays


#: name: (gtnly's function, NumPy's, *arguments)
CASES = {
    "add": (ops.add, np.add, X, ROW),
    "subtract": (ops.subtract, np.subtract, ROW, X),
    "multiply": (ops.multiply, np.multiply, X, ROW),
    "divide": (ops.divide, np.divide, ROW, POSITIVE),
    "power": (ops.power, np.power, POSITIVE, ROW),
    "powers of numbers": same(lambda x: x**2 + x**0.5 + 2.0**x + x**-1.0, POSITIVE),
    "operators": same(lambda a, b: (1.0 - a) * -b / 3.0 + 2.0 / (abs(a) + 1.0), X, Y),
    "at": same(lambda a, b, v: (a @ b) @ v, X, normal(5, 2), normal(2)),
    "vector at": same(lambda v, a: v @ a, normal(4), X),
    "slices": same(lambda x: x[1:, None, ..., ::2] * x[0, 0, -1], X),
    "exp": (ops.exp, np.exp, X),
    "log": (ops.log, np.log, POSITIVE),
    "sqrt": (ops.sqrt, np.sqrt, POSITIVE),
    "tanh": (ops.tanh, np.tanh, X),
    "erf": (ops.erf, scipy.special.erf, X),
    "sigmoid": (ops.sigmoid, scipy.special.expit, X),
    "softplus": (ops.softplus, lambda x: np.logaddexp(0, x), X),
    "relu": (ops.relu, lambda x: np.maximum(x, 0), X),
    "gelu": (ops.gelu, lambda x: x * scipy.special.ndtr(x), X),
    "maximum": (ops.maximum, np.maximum, X, ROW),
    "minimum": (lambda x: ops.minimum(x, 0.3), lambda x: np.minimum(x, 0.3), X),
    "where": (lambda a, b: ops.where(a > 0, a, b), lambda a, b: np.where(a > 0, a, b), X, ROW),
    "sum": (lambda x: ops.sum(x, (0, -1)), lambda x: x.sum((0, -1)), X),
    "sum of nothing": (lambda x: ops.sum(x, ()), lambda x: x, X),
    "long sum, leading": (lambda x: ops.sum(x, (0, 1)), lambda x: x.sum((0, 1)), normal(40, 30, 2)),
    "long sum, trailing": (
        lambda x: ops.sum(x, -1, True),
        lambda x: x.sum(-1, keepdims=True),
        normal(40, 30, 2),
    ),
    "mean": (lambda x: ops.mean(x, 1, True), lambda x: x.mean(1, keepdims=True), X),
    "max": (lambda x: ops.max(x, (0, 2), True), lambda x: x.max((0, 2), keepdims=True), X),
    "min": (lambda x: ops.min(x, 1), lambda x: x.min(1), X),
    "softmax": (lambda x: ops.softmax(x, 1), lambda x: scipy.special.softmax(x, 1), X),
    "log_softmax": (ops.log_softmax, lambda x: scipy.special.log_softmax(x, -1), X),
    "standardize": (
        ops.standardize,
        lambda x: (x - x.mean(-1)[..., None]) / np.sqrt(x.var(-1) + 1e-5)[..., None],
        X,
    ),
    "reshape": (lambda x: ops.reshape(x, (-1, 6)), lambda x: x.reshape(-1, 6), X),
    "transpose": (lambda x: ops.transpose(x, (1, 2, 0)), lambda x: x.transpose(1, 2, 0), X),
    "moveaxis": (lambda x: ops.moveaxis(x, -1, 0), lambda x: np.moveaxis(x, -1, 0), X),
    "broadcast_to": (lambda x: ops.broadcast_to(x, (3, 4, 5)), lambda x: x + 0 * X, ROW),
    "concatenate": (
        lambda a, b: ops.concatenate([a, b, a], -2),
        lambda a, b: np.concatenate([a, b, a], -2),
        X,
        normal(3, 2, 5),
    ),
    "stack": (lambda *xs: ops.stack(xs, -1), lambda *xs: np.stack(xs, -1), X, Y),
    "flip": (lambda x: ops.flip(x, 1), lambda x: x[:, ::-1], X),
    "unstack": (lambda x: ops.stack(ops.unstack(x)[::-2]), lambda x: x[::-2], normal(11, 2)),
    "narrow": (lambda x: ops.narrow(x, 1, 1, 3), lambda x: x[:, 1:3], X),
    "pad": (lambda x: ops.pad(x, 1, 2, 1), lambda x: np.pad(x, [(0, 0), (2, 1), (0, 0)]), X),
    "take": (lambda x: ops.take(x, ops.tensor(INDICES), 1), lambda x: x.take(INDICES, 1), X),
    "scatter_add": (lambda x: ops.scatter_add(x, ops.tensor([2, 0, 2]), 4), scattered, X),
    "matmul": (ops.matmul, np.matmul, normal(2, 4), X),
    "matmul, a transposed": (
        lambda a, b: ops.matmul(a, b, True),
        lambda a, b: a.mT @ b,
        X,
        normal(4, 2),
    ),
    "matmul, b transposed": (
        lambda a, b: ops.matmul(a, b, False, True),
        lambda a, b: a @ b.mT,
        X,
        Y,
    ),
    "matmul, both transposed": (
        lambda a, b: ops.matmul(a, b, True, True),
        lambda a, b: a.mT @ b.mT,
        X,
        normal(2, 4),
    ),
    "sparse": (
        lambda v, x: ops.sparse_matmul(v, pattern(), x),
        lambda v, x: sparse(v) @ x,
        SPARSE.data,
        normal(3, 2),
    ),
    "sparse, transposed": (
        lambda v, x: ops.sparse_matmul(v, pattern(), x, True),
        lambda v, x: sparse(v).T @ x,
        SPARSE.data,
        normal(4, 2),
    ),
    "broadcast at rank 7": (ops.multiply, np.multiply, SEVEN, ALTERNATING),
    "pad at rank 7": (lambda x: ops.pad(x, 0, 1), lambda x: np.concatenate([0 * x[:1], x]), SEVEN),
    "narrow at rank 10": (lambda x: ops.narrow(x, 0, 1, 2), lambda x: x[1:], normal(*[2] * 10)),
}


@pytest.mark.parametrize("name", CASES)
def test_values_equal_numpy(name):
    ours, theirs, *arrays = CASES[name]
    assert_close(ours(*map(double, arrays)), theirs(*arrays), 1e-12)
    single = ours(*map(ops.tensor, arrays))
    assert ops.dtype(single) == "float32"
    assert_close(single, theirs(*arrays))


@pytest.mark.parametrize("name", CASES)
def test_gradients_equal_finite_differences(name):
    ours, _, *arrays = CASES[name]
    check_gradients(ours, *arrays)


@pytest.mark.only("numpy")
def test_every_gradient_rule_is_checked():
    used = {"cast", "tanh_gradient"}  # by the two tests below
    used |= {"convolve", "convolve_gradient"}  # PyTorch's alone, in test_shortcuts
    for ours, _, *arrays in CASES.values():

        def note(holder, ours=ours):
            y = ops.sum(ours(*holder.arrays))
            used.update(node.primitive for node in ancestors([y]))
            return y

        gt.value_and_grad(note)(Holder(arrays))
    assert used >= RULES.keys()


def test_cast_keeps_the_gradient():
    _, gradients = gt.value_and_grad(lambda h: ops.sum(ops.cast(h.arrays[0], "float32") ** 2))(
        Holder([X])
    )
    assert ops.dtype(gradients["arrays.0"]) == "float64"
    assert_close(gradients["arrays.0"], 2 * X)


@pytest.mark.only("numpy", "cupy")
def test_the_tape_differentiates_its_own_gradients():
    def slope(model, x):
        return gt.value_and_grad(lambda m: ops.sum(ops.tanh(m(x)) ** 2))(model)[1]["weight"]

    check_gradients(slope, normal(5, 3), model=gt.Dense(3, 2))


def test_gradients_at_kinks_agree_on_all_backends():
    def kinks(holder):
        a, b, c, d = holder.arrays
        return ops.sum(ops.relu(a) + ops.abs(b) + ops.maximum(c, 0.0)) + ops.max(d)

    _, gradients = gt.value_and_grad(kinks)(Holder([np.zeros(2)] * 4))
    assert_close(ops.stack(list(gradients.values())), [[0, 0], [0, 0], [0, 0], [0.5, 0.5]])


def test_stop_gradient():
    _, gradients = gt.value_and_grad(
        lambda h: ops.sum(h.arrays[0] * ops.stop_gradient(h.arrays[0]))
    )(Holder([X]))
    assert_close(gradients["arrays.0"], X)


def test_extremes_do_not_overflow():
    x = ops.tensor([-1000.0, 0.0, 1000.0])
    assert_close(ops.sigmoid(x), [0, 0.5, 1])
    assert_close(ops.softplus(x), [0, np.log(2), 1000])
    assert_close(ops.softmax(x), [0, 0, 1])
    assert_close(ops.log_softmax(x), [-2000, -1000, 0])
    assert_close(ops.mean(ops.tensor(np.full(1000, 1000.0), "float16")), 1000)


def test_numbers_never_widen_an_array():
    x = ops.tensor([1.0])
    results = [
        ops.multiply(x, np.float64(2)),
        ops.subtract(np.float64(2), x),
        ops.where(x > 0, 1.0, 0.0),
        ops.zeros((2,), x),
    ]
    assert [ops.dtype(y) for y in results] == ["float32"] * 4


def test_tensor_defaults_to_float32_and_copies():
    source = np.ones(2, "float32")
    x = ops.tensor(source)
    source[0] = 5
    ops.to_numpy(x)[1] = 7
    assert_close(x, [1, 1])
    assert [ops.dtype(ops.tensor(v)) for v in ([0.5], [1], [True])] == ["float32", "int64", "bool"]


@pytest.mark.only("pytorch", "tensorflow")
def test_bfloat16_stays_bfloat16():
    x = ops.tensor([0.25], "bfloat16")
    assert {ops.dtype(f(x)) for f in (ops.tanh, ops.exp, ops.sqrt, ops.gelu)} == {"bfloat16"}
    assert_close(x, [0.25])


@pytest.mark.parametrize("index", [-1, 3])
def test_indices_never_wrap(index):
    with pytest.raises(Exception, match=r"(?i)ind(ex|ices)"):
        ops.take(ops.tensor(X), ops.tensor([index]))


def test_tensorly_functions_are_differentiated_too():
    def through_tensorly(x, w):
        y = tl.tanh(tl.matmul(w, tl.unfold(x, 1)))
        return tl.mean(tl.abs(tl.concatenate([y, tl.exp(y)], axis=0)), axis=1)

    if tl.get_backend() == "cupy":
        pytest.skip("CuPy's functions do not dispatch to other array types")
    check_gradients(through_tensorly, X, normal(2, 4))


@pytest.mark.only("numpy")
def test_the_tape_takes_numpy_indexing_and_operators():
    def function(x):
        return (
            X[0, :2] * x[[0, 0], :, 1].sum()
            + x[x > 0].mean()
            - np.stack([x.T.max(), x.sum()])[:, None]
        )

    check_gradients(function, X)


@pytest.mark.only("numpy")
@pytest.mark.parametrize("leak", [np.asarray, np.sin, np.linalg.norm, np.cumsum])
def test_no_gradient_is_lost_silently(leak):
    with pytest.raises(TypeError, match="lose the gradient"):
        gt.value_and_grad(lambda h: leak(h.arrays[0]))(Holder([X]))


def test_a_long_chain_needs_no_recursion():
    def chain(holder):
        x = holder.arrays[0]
        for _ in range(3000):
            x = x * 1.0
        return x

    assert_close(gt.value_and_grad(chain)(Holder([2.0]))[1]["arrays.0"], 1.0)


def test_what_is_not_an_array_is_refused():
    with pytest.raises(TypeError, match=r"got list\. gt\.ops\.tensor"):
        ops.tanh([1.0])
    with pytest.raises(ValueError, match="no axis 3"):
        ops.sum(ops.tensor(X), 3)
