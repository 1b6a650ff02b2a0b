"""gtnly.torch.wrap gives an ordinary torch.nn.Module."""

import copy
import doctest
import io

import numpy as np
import pytest
import tensorly as tl

import gtnly as gt
from catalogue import LAYERS, sample
from helpers import assert_close, assert_same_state, normal, snapshot

pytestmark = [pytest.mark.only("pytorch"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def _imports(backend):
    global torch, wrap, unwrap
    import torch

    from gtnly.torch import unwrap, wrap

    torch.compiler.reset()
    tl.set_backend("numpy")  # a wrapped module must not depend on it
    yield
    assert tl.get_backend() == "numpy"


@pytest.fixture(params=LAYERS)
def case(request):
    """A model on NumPy, its wrapped copy, and a function that makes a batch."""
    model = LAYERS[request.param][0]()
    return model, wrap(model).eval(), lambda batch: torch.tensor(sample(request.param, batch))


def test_outputs_and_gradients_equal_the_models(case):
    model, module, batch = case
    x = batch(3)
    module(x).square().sum().backward()
    _, gradients = gt.value_and_grad(lambda m: gt.ops.sum(m(x.numpy()) ** 2))(model)
    assert [name for name, _ in module.named_parameters()] == list(gradients)
    for name, parameter in module.named_parameters():
        assert_close(parameter.grad, np.atleast_1d(gradients[name]), 1e-4)


def test_autocast_and_other_dtypes(case):
    _, module, batch = case
    x = batch(3)
    expected = module(x)
    with torch.autocast("cpu", torch.bfloat16):
        y = module(x)
    y.float().sum().backward()
    assert_close(y, expected, 0.08)
    for dtype in (torch.float64, torch.bfloat16):
        y = module.to(dtype)(x.to(dtype) if x.is_floating_point() else x)
        assert y.dtype == dtype
        assert_close(y, expected, 0.08)
    assert {t.device.type for t in module.to("meta").state_dict().values()} == {"meta"}


def test_compiles_to_one_graph(case):
    _, module, batch = case
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    for size in (2, 5):
        assert_close(compiled(batch(size)), module(batch(size)))
    compiled.train()(batch(5)).sum().backward()
    assert all(p.grad is not None for p in module.parameters())


def test_the_default_compiler():
    module = wrap(LAYERS["air"][0]()).eval()
    x = torch.tensor(sample("air", 4))
    assert_close(torch.compile(module, fullgraph=True)(x), module(x))


def test_exports_and_runs_in_onnxruntime_with_a_dynamic_batch(case, tmp_path, request):
    import onnxruntime

    if "shifts" in request.node.name and torch.__version__ < "2.13":
        pytest.skip("PyTorch 2.10 cannot prove that min(16 * batch, 512 * batch) is the first")
    _, module, batch = case
    shapes = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(module, (batch(3),), dynamic_shapes=shapes)
    torch.onnx.export(program, f=tmp_path / "model.onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for size in (1, 7):
        x = batch(size)
        assert_close(program.module()(x), module(x))
        assert_close(
            session.run(None, {session.get_inputs()[0].name: x.numpy()})[0], module(x), 1e-4
        )


def test_training_copying_and_unwrapping():
    model = gt.nn.Sequential(
        gt.nn.GTN({"type": np.eye(2)}, {"PM2.5": gt.TT(4, 4, 2)}),
        gt.nn.Linear(gt.Dense(4, 1)).freeze(),
    )
    before, module = snapshot(model), wrap(model)
    twin, x = copy.deepcopy(module), torch.randn(16, 2, 4)
    optimizer = torch.optim.Adam(module.parameters(), lr=0.05)
    for _ in range(100):
        optimizer.zero_grad()
        (loss := (module(x) - 1).square().mean()).backward()
        optimizer.step()
    assert loss < 0.01
    assert_same_state(model, before)
    assert_same_state(unwrap(twin), before)

    twin.load_state_dict(module.state_dict(), assign=True)
    torch.save(module, stream := io.BytesIO())
    stream.seek(0)
    for other in (twin, torch.load(stream, weights_only=False), unwrap(module)):
        with torch.no_grad():
            assert_close(other(x), module(x), 0)
    assert (
        unwrap(module).parameters(trainable=True).keys() == model.parameters(trainable=True).keys()
    )
    assert_same_state(unwrap(module)[1], model[1])


def test_dropout_follows_the_modules_mode_and_torchs_seed():
    module, x = wrap(gt.nn.Dropout(0.5)), torch.ones(200)
    torch.manual_seed(0)
    first, second = module(x), module(x)
    torch.manual_seed(0)
    assert torch.equal(module(x), first)
    assert not torch.equal(first, second)
    assert torch.equal(module.eval()(x), x)


def test_a_users_module_with_keywords():
    class Net(gt.Module):
        def __init__(self):
            self.layer = gt.nn.GTN({"node": gt.PerSample(3)}, [gt.Dense(2, 2)])

        def forward(self, x, graphs):
            return x + self.layer(x, node=graphs)

    model, inputs = Net(), {"x": normal(4, 3, 2), "graphs": normal(4, 3, 3)}
    compiled = torch.compile(wrap(model), fullgraph=True, backend="aot_eager")
    assert_close(
        compiled(**{k: torch.tensor(x).float() for k, x in inputs.items()}),
        gt.predict(model, inputs),
    )


def test_docstrings():
    assert not doctest.testmod(gt.torch.wrapper, extraglobs={"gt": gt}).failed


def test_a_models_arguments_may_have_any_names():
    class Difference(gt.Module):
        def forward(self, key, arrays):
            return key - arrays

    assert_close(wrap(Difference())(key=torch.ones(1), arrays=torch.zeros(1)), [1])
