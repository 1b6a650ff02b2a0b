"""gtnly's layers under each framework's own tools."""

import numpy as np
import pytest

import gtnly as gt
from gtnly import algebra, ops
from helpers import air_data, air_model, assert_close, normal, python


@pytest.mark.only("tensorflow")
@pytest.mark.parametrize("xla", [False, True])
def test_an_unknown_batch_size(xla):
    import tensorflow as tf

    model = air_model(gt.nn.LayerNorm(8))
    traced = tf.function(model, input_signature=[tf.TensorSpec([None, 6, 12, 27])], jit_compile=xla)
    for samples in (1, 5):
        x = air_data(samples)[0]
        assert_close(traced(x), gt.predict(model, x))


@pytest.mark.only("tensorflow")
def test_several_unknown_axes():
    import tensorflow as tf

    sparse, tt, matrix = gt.Sparse(np.tril(normal(5, 5))), gt.TT(7, 7, 2), ops.tensor(normal(5, 5))
    layer = gt.nn.GTN([sparse], [tt])

    def function(x):
        y = algebra.tucker_product(layer(x), [matrix, None])
        y = ops.moveaxis(y, 2, 0)
        return ops.mean(algebra.mode_product(sparse.apply(tt.apply(y), 0), matrix, 0), axis=1)

    traced = tf.function(function, input_signature=[tf.TensorSpec([None, None, 5, 7])])
    x = ops.tensor(normal(2, 3, 5, 7))
    assert_close(traced(x), function(x))


@pytest.mark.only("tensorflow")
def test_dropout_is_fresh_in_each_call_of_a_traced_function():
    import tensorflow as tf

    traced, x = tf.function(gt.nn.Dropout(0.5).train()), tf.ones(100)
    assert not np.array_equal(traced(x), traced(x))


@pytest.mark.only("tensorflow")
def test_converting_does_not_change_tensorflows_type_promotion():
    code = """
import numpy as np, tensorflow as tf, gtnly as gt
model = gt.convert(gt.nn.Sequential(gt.nn.Dropout(0.1), gt.nn.Linear(gt.TT(5, 3, 2))), "tensorflow")
gt.fit(model, (np.ones((9, 5)), [0, 1, np.nan] * 3), loss="cross_entropy", clip=1, batch_size=4)
print(hasattr(tf.ones(1), "astype"))
"""
    assert python("-c", code).strip() == "False"


@pytest.mark.only("pytorch")
def test_training_equals_the_same_model_in_plain_pytorch():
    import torch

    model, (x, y) = air_model(), air_data(64)
    time, site = (model[0].domains[name].dense() for name in ("time", "site"))
    weights = [w.clone().requires_grad_() for w in model.parameters().values()]
    b1, w1, b2, g1, g2, g3, b3, w3 = weights
    optimizer = torch.optim.Adam(weights, lr=0.01)
    for xs, ys in [*zip(torch.tensor(x).split(16), torch.tensor(y).split(16), strict=True)] * 2:
        hidden = torch.tanh(torch.einsum("btsv,ut,rs,kv->burk", xs, time, site, w1) + b1)
        hidden = torch.einsum("bijk,xlip,pmjq,qnky->blmn", hidden, g1, g2, g3).flatten(1)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(torch.tanh(hidden + b2) @ w3.T + b3, ys).backward()
        optimizer.step()
    gt.fit(model, (x, y), lr=0.01, epochs=2, batch_size=16, shuffle=False)
    for ours, theirs in zip(model.parameters().values(), weights, strict=True):
        assert_close(ours, theirs, 1e-4)
        assert not ours.is_inference()


@pytest.mark.only("pytorch")
def test_a_data_loader_and_torchs_own_functions():
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    x = torch.tensor(normal(64, 3))
    loader = DataLoader(TensorDataset(x, x.sum(1, keepdim=True)), batch_size=10)
    history = gt.fit(
        gt.nn.Linear(gt.Dense(3, 1)), loader, loss=torch.nn.MSELoss(), lr=0.1, epochs=20
    )
    assert history["loss"][-1] < 1e-3
