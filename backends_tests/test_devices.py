"""Choosing a device, and what must not happen on one.

Without a GPU, CuPy's stand-in and PyTorch's meta device show the wiring.
"""

import numpy as np
import pytest

import gtnly as gt
from catalogue import LAYERS, sample
from gtnly import ops
from gtnly.cli import main
from helpers import air_data, air_model, assert_close, line_data, line_model, normal, shaken


@pytest.fixture
def device():
    """The device on which the backend under test makes its arrays."""
    return ops.device(ops.tensor(0.0))


@pytest.fixture
def traffic():
    import cupy

    if not hasattr(cupy, "traffic"):
        pytest.skip("only the stand-in counts")
    return cupy.traffic


def test_a_device_is_chosen_by_name(device, tmp_path):
    model, (x, y) = line_model(), line_data()
    copy = gt.convert(model, device=device)
    assert gt.fit(model, (x, y), device=device, shuffle=False) == gt.fit(
        copy, (x, y), shuffle=False
    )
    gt.save(model, tmp_path)
    for each in (model, copy, gt.load(tmp_path, device=device)):
        assert {ops.device(x) for x in each.state().values()} == {device}


def test_host_data_is_computed_on_a_device_and_comes_back(device, backend):
    with gt.backend.using("numpy"):
        model, x = shaken(line_model(32, 32)), normal(200, 32)
    cube = 1 / (1 + np.indices((40, 40, 40)).sum(axis=0))
    cores = gt.decompose.tt(cube, tol=1e-4, device=device)
    assert gt.decompose.error(cube, cores) <= 1e-4
    small, report = gt.compress(model, keep=0.6, calibration=x, device=device, heal=3)
    assert small.backend == "numpy"
    assert report.drift == pytest.approx(
        gt.compress(model, 0.6, calibration=x, heal=3)[1].drift, 0.02
    )


@pytest.mark.only("cupy", "pytorch")
def test_a_forecaster_takes_a_backend_that_has_the_device(device, backend, tmp_path):
    past = np.sin(np.arange(100)[:, None] * np.pi / 6 + np.arange(3))
    with gt.backend.using("numpy" if device != "cpu" else backend):
        forecaster = gt.Forecaster(12, 2, period=12, device=device).fit(past[:-2])
    assert ops.device(forecaster.network.decode.bias) == device
    assert_close(forecaster.predict(past[:-2]), past[-2:], 0.02)


def test_a_device_that_is_not_there_is_refused(tmp_path, capsys):
    model, data = line_model(), line_data()
    for call in (
        lambda: gt.fit(model, data, device="cuda:99"),
        lambda: gt.compress(line_model(32, 32), 0.5, weights_only=True, device="cuda:99"),
        lambda: gt.decompose.cp(np.ones((3, 3)), 1, device="cuda:99"),
        lambda: gt.Forecaster(device="cuda:99").fit(np.arange(50.0)),
    ):
        with pytest.raises(ValueError, match="'cuda:99'"):
            call()
    with pytest.raises(ValueError, match="such as 'cpu'"):
        gt.convert(model, device=1.5)
    assert main(["forecast", "--demo", "--device", "gpu:99", "--out", str(tmp_path)]) == 2
    assert "'cuda:99'" in capsys.readouterr().err


@pytest.mark.only("cupy")
@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize("name", LAYERS)
def test_more_steps_add_no_wait_and_no_upload(name, compile, traffic):
    model, counts = LAYERS[name][0](), []
    for samples in (4, 4, 12):
        x = sample(name, samples)
        y = gt.predict(model, x).argmax(-1).astype(float)
        y.flat[0] = np.nan
        traffic.clear()
        options = {"loss": "cross_entropy", "metrics": "accuracy", "clip": 1, "compile": compile}
        gt.fit(model, (x, y), epochs=1, batch_size=2, **options)
        counts.append(dict(traffic))
    assert counts[1] == counts[2]


@pytest.mark.only("cupy")
def test_trees_are_never_read_back_from_the_device(traffic):
    model, waits = gt.models.TreeClassifier(gt.nn.Embedding(9, 4), gt.nn.TreeLSTM(4, 8), 2), []
    for count in (2, 6):
        forest = gt.data.parse_trees("(1 (1 good) (0 film)) (0 bad)" * count)
        traffic.clear()
        inputs = forest.tokens(forest.words), forest.parents
        gt.fit(
            model,
            (inputs, np.zeros(forest.parents.shape)),
            loss="cross_entropy",
            epochs=1,
            batch_size=2,
        )
        waits.append(traffic["waits"])
    assert waits[0] == waits[1]


@pytest.mark.on_cpu
@pytest.mark.parametrize("compile", [None, False])
def test_an_index_outside_is_found_in_training(compile):
    model = gt.nn.Embedding(5, 2)
    before = ops.to_numpy(model.table.weight)
    with pytest.raises(Exception, match=r"(?i)ind(ex|ices)|NaN"):
        gt.fit(model, (np.array([7, 1, 2, 3]), np.ones((4, 2))), shuffle=False, compile=compile)
    assert_close(model.table.weight, before, 0)


@pytest.mark.only("pytorch")
@pytest.mark.parametrize("name", LAYERS)
def test_a_gradient_needs_no_value_on_the_host(name):
    """A meta tensor has no values to read, and does not mix with the CPU's."""
    from gtnly.backend.pytorch.modes import tracing

    model = LAYERS[name][0]().map_arrays(lambda x: x.to("meta")).train()
    x = ops.tensor(sample(name, 3)).to("meta")
    with gt.backend.setting(tracing, True):  # sparse and recurrent kernels lack that device
        gradients = gt.value_and_grad(lambda model: ops.sum(model(x)))(model)[1]
    assert {x.device.type for x in gradients.values()} == {"meta"}


@pytest.mark.only("pytorch", "tensorflow")
def test_a_jit_compiled_step_follows_the_plain_one():
    graph = gt.Sparse(gt.graphs.gcn(gt.graphs.grid(12)))
    model, curves = air_model(gt.nn.Dropout(0.2), gt.nn.GTN([graph], [8])), []
    for compile in (False, "jit"):
        gt.seed(1)
        curves.append(gt.fit(gt.convert(model), air_data(70), epochs=3, compile=compile)["loss"])
    assert curves[0] == pytest.approx(curves[1], 1e-4)


@pytest.mark.only("pytorch")
def test_mixed_precision_follows_single_precision():
    model, curves = air_model(), []
    for mixed in (False, True):
        trained = gt.convert(model)
        history = gt.fit(trained, air_data(), lr=0.01, shuffle=False, mixed_precision=mixed)
        curves.append(history["loss"])
    assert curves[0] != curves[1]
    assert curves[0] == pytest.approx(curves[1], 0.03)
    assert {ops.dtype(x) for x in trained.parameters().values()} == {"float32"}


@pytest.mark.only("numpy", "cupy")
@pytest.mark.parametrize("option", [{"mixed_precision": True}, {"compile": "jit"}])
def test_what_a_backend_lacks_is_refused(option):
    with pytest.raises(ValueError, match="needs the pytorch"):
        gt.fit(line_model(), line_data(), **option)
