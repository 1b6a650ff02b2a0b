"""Remembered cores, recorded calls and other kernels give what the plain way gives."""

import copy
import itertools
from functools import partial

import numpy as np
import pytest

import gtnly as gt
from catalogue import LAYERS, sample
from gtnly import contract, ops
from gtnly.contract.costs import CPU, GPU
from helpers import assert_close, check_gradients, normal, shaken

FORMATS = [gt.TT, gt.CP, gt.Tucker, gt.Ring, gt.Kronecker, gt.Blast]
in_pytorch = pytest.mark.only("pytorch")


def through_matrix(operator, x):
    return x @ np.asarray(operator).T


@pytest.mark.parametrize("kind", FORMATS)
def test_inference_follows_new_weights(kind):
    operator = kind((4, 4, 4), (4, 4, 4), rank=4)
    for batch in (1, 200, 200):
        x = normal(batch, 64)
        assert_close(gt.predict(operator, x), through_matrix(operator, x))
        shaken(operator)
        assert_close(gt.predict(operator, x), through_matrix(operator, x))
        gt.fit(operator, (x, x), epochs=1, lr=0.1)


@pytest.mark.only("numpy")
def test_cores_are_merged_once_until_one_is_changed_in_place(monkeypatch):
    operator, x, products = gt.TT((2,) * 6, (2,) * 6, rank=8), normal(200, 64), []
    numpy = gt.backend.get("numpy")
    matmul = numpy.matmul
    monkeypatch.setattr(numpy, "matmul", lambda *args: products.append(1) or matmul(*args))
    first = gt.predict(operator, x)
    products.clear()
    gt.predict(operator, x)[...] = 0
    assert len(products) == 1
    operator.cores[3] *= 2
    assert_close(gt.predict(operator, x), 2 * first)


@pytest.mark.only("numpy")
def test_a_plan_for_a_gpu_spends_arithmetic_to_spare_calls():
    network = gt.TT((4, 4, 4, 4), (4, 4, 4, 4), rank=2).planner.network
    cpu, gpu = (contract.plan_product(network, 1024, machine) for machine in (CPU, GPU))
    assert gpu.multiply_adds > cpu.multiply_adds
    assert str(gpu).count("copy") < str(cpu).count("copy")


@in_pytorch
def test_a_wrapped_layer_sees_changes_that_torch_does_not_report():
    import torch

    from gtnly.torch import wrap

    module, x = wrap(gt.TT((2,) * 6, (2,) * 6, rank=8)).eval(), torch.randn(200, 64)
    with torch.inference_mode():
        first = module(x).clone()
    for factor in (2, 4):
        next(module.parameters()).data.mul_(2)
        with torch.no_grad():
            assert_close(module(x).mul_(1), factor * first)
            assert_close(copy.deepcopy(module)(x), factor * first)
    module.requires_grad_(False)(x.requires_grad_()).sum().backward()
    assert_close(x.grad[0], np.asarray(gt.torch.unwrap(module)).sum(0))


@in_pytorch
@pytest.mark.parametrize("name", ["air", "shifts", "conv2d"])
def test_a_wrapped_layer_has_every_kind_of_derivative(name):
    import torch
    from torch.utils.checkpoint import checkpoint

    from gtnly.torch import wrap

    module = wrap(shaken(LAYERS[name][0]())).double().eval()
    x = torch.tensor(sample(name, 2)).double().requires_grad_()
    assert torch.autograd.gradcheck(module, x, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda x: module(x).sin(), x, fast_mode=True)
    (expected,) = torch.autograd.grad(module(x).sum(), x)
    assert_close(torch.func.grad(lambda x: module(x).sum())(x), expected)
    assert_close(torch.vmap(module)(x[:, None])[:, 0], module(x))
    for reentrant in (True, False):
        x.grad = None
        checkpoint(module, x, use_reentrant=reentrant).sum().backward()
        assert_close(x.grad, expected)
    y = module(x)
    twice = [torch.autograd.grad(y.sum(), x, retain_graph=True)[0] for _ in range(2)]
    assert_close(torch.stack(twice), expected.expand(2, *x.shape))


@in_pytorch
def test_an_output_may_be_changed_in_place_and_an_input_may_not():
    import torch

    from gtnly.torch import unwrap, wrap

    module = wrap(gt.nn.Linear(gt.TT(64, 64, rank=2)))
    x = torch.randn(5, 64, requires_grad=True)
    module(x).mul_(2).sum().backward()
    assert_close(x.grad[0], 2 * np.asarray(unwrap(module).operator).sum(0))
    y = module(changed := x * 1)
    changed += 1
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


@in_pytorch
def test_a_state_dict_with_scalars_loads():
    from gtnly.torch import unwrap, wrap

    model = gt.Scaled(gt.Dense(2, 2), trainable=True)
    module = wrap(model)
    module.load_state_dict(shaken(model).state())
    assert_close(unwrap(module).dense(), model.dense())


@in_pytorch
@pytest.mark.on_cpu
@pytest.mark.parametrize("name", ["of_matrices", "_by_linear", "_by_linear_turned", "_by_numpy"])
def test_each_product_kernel_and_its_gradient(name):
    import torch

    from gtnly.backend.pytorch import BACKEND, products

    if "linear" in name and not torch.backends.mkldnn.is_available():
        pytest.skip("needs oneDNN")
    sizes = [(1, 1, 1), (3, 1, 5), (9000, 7, 5), (5, 9000, 7), (7, 5, 9000)]
    for (m, k, n), flags in itertools.product(sizes, itertools.product([False, True], repeat=2)):
        a = torch.randn(2 * m, k)[::2].requires_grad_()  # not contiguous
        b, g = torch.randn(k, n, requires_grad=True), torch.randn(m, n)
        operands = (x.t() if flag else x for x, flag in zip((a, b), flags, strict=True))
        y = products.Product.apply(*operands, BACKEND, getattr(products, name), *flags)
        gradients = partial(torch.autograd.grad, inputs=(a, b), grad_outputs=g)
        for ours, theirs in zip((y, *gradients(y)), (a @ b, *gradients(a @ b)), strict=True):
            assert_close(ours, theirs)


@pytest.mark.parametrize("seed", range(12))
def test_products_of_random_shapes(seed):
    rng = np.random.default_rng(seed)
    stack, m, k, n = (int(2 ** rng.uniform(0, 8)) for _ in range(4))
    a, b = (normal(*[stack // 4 + 1] * rng.integers(2), *shape) for shape in [(m, k), (n, k)])
    assert_close(ops.matmul(ops.tensor(a), ops.tensor(b), transpose_b=True), a @ b.mT)


class Reading(gt.Module):
    def forward(self, x):
        return x * int(x[0, 0] > 0), {"same": x}


class Named(gt.Module):
    def forward(self, x):
        return {"z": x, "a": 2 * x}


class Counting(gt.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x + self.calls


def test_a_prediction_of_many_batches():
    x, layer = normal(101, 64), gt.TT(64, 64, rank=2)
    assert_close(gt.predict(layer, x, batch_size=2), through_matrix(layer, x))
    positive, rest = gt.predict(Reading(), x, batch_size=1)
    assert_close(positive, x * (x[:, :1] > 0))
    assert_close(rest["same"], x)
    assert_close(gt.predict(Named(), x, batch_size=2)["z"], x)
    assert_close(gt.predict(Counting(), x, batch_size=1), x + np.arange(1, 102)[:, None])


@in_pytorch
@pytest.mark.on_cpu
def test_shortcuts_leave_weights_for_fsdp_to_free():
    import torch

    from gtnly.backend.pytorch import products
    from gtnly.torch import wrap

    module = copy.deepcopy(wrap(gt.TT((2,) * 6, (2,) * 6, rank=8)))  # in torch's own memory
    with torch.no_grad():
        module(x := torch.randn(200, 64))
    products._by_numpy(x, x, True, False)
    assert all(x.untyped_storage().resizable() for x in (x, *module.parameters()))


@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_sparse_product_of_any_width(width, transposed):
    matrix = normal(7, 5) * (normal(7, 5, seed=1) > 0.3)
    operator = gt.Sparse(matrix, trainable=True)
    operator, matrix = (operator.T, matrix.T) if transposed else (operator, matrix)
    x = normal(width, matrix.shape[1])
    assert_close(gt.predict(operator, x), x @ matrix.T)
    check_gradients(lambda operator, x: operator(x), x, model=operator)
