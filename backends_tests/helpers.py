"""Independent truths to test against, and small models."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorly as tl
from scipy.linalg import block_diag

import gtnly as gt
from gtnly import ops

ROOT = Path(__file__).parents[1]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def double(values):
    return ops.tensor(values, "float64")


def assert_close(actual, expected, tolerance=1e-5):
    actual, expected = ops.to_numpy(actual), ops.to_numpy(expected)
    assert actual.shape == expected.shape
    scale = max(1.0, float(np.abs(expected).max(initial=0)))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)


def snapshot(model):
    return {path: ops.to_numpy(x) for path, x in model.state().items()}


def assert_same_state(first, second):
    first, second = (x if isinstance(x, dict) else snapshot(x) for x in (first, second))
    assert first.keys() == second.keys()
    for path, x in first.items():
        assert x.dtype == second[path].dtype, path
        np.testing.assert_array_equal(x, second[path], err_msg=path)


class Holder(gt.Module):
    """Makes parameters of arrays, so that a function of them can be differentiated."""

    def __init__(self, arrays, inner=None):
        self.arrays = [gt.Parameter(x, "float64") for x in arrays]
        self.inner = inner


def check_gradients(function, *arrays, model=None):
    """Compare gradients with central differences, along random directions, in float64.

    `function` takes the model, if there is one, and the arrays.
    """
    holder = Holder(arrays, model and gt.convert(model, dtype="float64"))

    def scalar(holder):
        y = function(*([holder.inner] if model else []), *holder.arrays)
        return ops.sum(y * double(normal(*y.shape, seed=1)))

    value, gradients = gt.value_and_grad(scalar)(holder)
    assert_close(value, scalar(holder), 1e-12)
    assert gradients.keys() == holder.parameters().keys()
    for path, x in holder.parameters().items():
        assert (tuple(gradients[path].shape), gradients[path].dtype) == (tuple(x.shape), x.dtype)
        for seed in (2, 3):
            direction = normal(*x.shape, seed=seed)
            up, down = (
                float(scalar(holder.bind({path: double(ops.to_numpy(x) + h * direction)})))
                for h in (1e-6, -1e-6)
            )
            slope = np.sum(ops.to_numpy(gradients[path]) * direction)
            np.testing.assert_allclose(
                slope, (up - down) / 2e-6, rtol=1e-5, atol=1e-6, err_msg=path
            )


def air_model(*extra):
    """The paper's air-quality model, on a small grid of sites."""
    return gt.nn.Sequential(
        gt.nn.GTN(
            domains={
                "time": gt.graphs.time_decay(6, 0.9),
                "site": gt.graphs.gcn(gt.graphs.grid(3, 4)),
            },
            features={"variable": gt.Dense(27, 8)},
            activation="tanh",
        ),
        *extra,
        gt.nn.Flatten(),
        gt.nn.Linear(gt.TT((6, 12, 8), (2, 2, 2), rank=2), activation="tanh"),
        gt.nn.Linear(gt.Dense(8, 12)),
    )


def air_data(samples=200):
    x = normal(samples, 6, 12, 27).astype("float32")
    return x, x[:, -2:, :, :3].mean(axis=(1, 3))


def line_model(*sizes):
    return gt.nn.Linear(gt.Dense(*(sizes or (3, 2))))


def line_data(samples=50):
    x = normal(samples, 3)
    return x, x @ normal(3, 2) + 0.5


def python(*arguments, cwd=ROOT):
    """Run Python in a new process, and return what it prints."""
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(
        command, cwd=cwd, capture_output=True, text=True, timeout=300, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def shaken(model):
    """Give a model random values throughout, so that a bias of zero hides nothing."""
    arrays = enumerate(model.parameters().items())
    return model.load_state({path: 0.6 * normal(*x.shape, seed=n) for n, (path, x) in arrays})


def dense_tensor(layer):
    """Rebuild the tensor (*inputs, out) of a `Multilinear` with TensorLy. Each 1 comes last."""

    def matrix(linear):
        weights = np.asarray(linear.operator, float).T
        return weights if linear.bias is None else np.vstack([weights, ops.to_numpy(linear.bias)])

    sizes = [n + layer.affine for n in layer.in_sizes]
    factors, cores = (list(map(matrix, x)) for x in (layer.factors, layer.cores))
    if layer.format == "full":
        return cores[0].reshape(*sizes, -1)
    out = np.asarray(layer.out.operator, float)
    with tl.backend_context("numpy"):
        if layer.format == "cp":
            tensor = tl.cp_to_tensor((None, [*factors, out]))
        elif layer.format == "tt":
            middle = [x.reshape(out.shape[1], -1, out.shape[1]) for x in cores]
            tensor = tl.tt_to_tensor([factors[0][None], *middle, out.T[..., None]])
        else:
            factors = [block_diag(x, np.eye(int(layer.affine))) for x in factors]
            core = cores[0].reshape(*(x.shape[1] for x in factors), -1)
            tensor = tl.tucker_to_tensor((core, [*factors, out]))
    if layer.affine:
        tensor[(-1,) * len(sizes)] += ops.to_numpy(layer.out.bias)
    return tensor
