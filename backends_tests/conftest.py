"""Run each test on every backend.

By default those are the installed ones. `--backends=numpy,pytorch` names them instead, and then
one that is missing is a failure. Tests marked `cross` compare backends with each other.
`--device=cuda` makes PyTorch's arrays on a GPU, as CuPy and TensorFlow do unasked.
"""

import contextlib
import importlib.util

import hypothesis
import pytest
import tensorly as tl

import gtnly as gt

PACKAGES = {"numpy": "numpy", "pytorch": "torch", "tensorflow": "tensorflow", "cupy": "cupy"}

hypothesis.settings.register_profile(
    "quick",
    max_examples=30,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--backends", help="comma-separated backends, each of which must work")
    parser.addoption("--device", help="a device that each of the backends must have, such as cuda")


def pytest_configure(config):
    config.addinivalue_line("markers", "only(*backends): run on these backends alone")
    config.addinivalue_line("markers", "cross: needs at least two backends at once")
    config.addinivalue_line("markers", "on_cpu: keep PyTorch on the CPU, whatever --device says")


def chosen(config):
    if names := config.getoption("--backends"):
        return names.split(",")
    return [name for name, package in PACKAGES.items() if importlib.util.find_spec(package)]


def pytest_generate_tests(metafunc):
    names = chosen(metafunc.config)
    if only := metafunc.definition.get_closest_marker("only"):
        names = [name for name in only.args if name in names] or [None]
    if metafunc.definition.get_closest_marker("cross"):
        names = ["numpy" if len(names) > 1 else None]
    metafunc.parametrize("backend", names, indirect=True)


def pytest_collection_modifyitems(config, items):
    idle = [item for item in items if item.callspec.params["backend"] is None]
    config.hook.pytest_deselected(items=idle)
    items[:] = [item for item in items if item.callspec.params["backend"] is not None]


@pytest.fixture(autouse=True)
def backend(request):
    with contextlib.ExitStack() as stack:
        device = request.config.getoption("--device")
        if device and request.param != "numpy":
            with gt.backend.using(request.param, device):  # fails if it is not there
                pass
        if device and request.param == "pytorch" and "on_cpu" not in request.keywords:
            stack.enter_context(importlib.import_module("torch").device(device))
        tl.set_backend(request.param)
        gt.seed(0)
        yield request.param
        tl.set_backend("numpy")


@pytest.fixture
def backends(request):
    return chosen(request.config)
