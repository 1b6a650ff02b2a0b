"""Sparse and memory-mapped tensors: the dense results, in little memory."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.sparse

import gtnly as gt
from gtnly import ops
from gtnly.decompose import dense
from helpers import normal
from tensors import FORMATS, arrays, error, planted, wide

needs_nd_arrays = pytest.mark.skipif(
    not hasattr(scipy.sparse.coo_array, "tensordot"), reason="needs SciPy 1.15"
)


@contextmanager
def memory_below(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


def sparse_on(backend, coordinates, values, shape):
    if backend == "pytorch":
        import torch

        return torch.sparse_coo_tensor(coordinates, values, shape, check_invariants=True)
    if backend == "tensorflow":
        import tensorflow as tf

        return tf.SparseTensor(coordinates.T, values, shape)
    return scipy.sparse.coo_array((values, tuple(coordinates)), shape)


def blocks(shape, terms, kind=float):
    """A sum of outer products of vectors that are mostly zero."""
    rng = np.random.default_rng(0)
    factors = [rng.uniform(1, 2, (n, terms)) * (rng.random((n, terms)) < 3 / n**0.7) for n in shape]
    if kind is complex:
        factors = [x * np.exp(1j * rng.random(x.shape)) for x in factors]
    letters = "abcd"[: len(shape)]
    return np.einsum(",".join(f"{x}r" for x in letters), *factors, optimize=True)


@needs_nd_arrays
@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("cp", {"rank": 3}),
        ("cp", {"tol": 1e-3}),
        ("cp", {"rank": 3, "nonnegative": True}),
        ("tucker", {"rank": 3}),
        ("tucker", {"tol": 1e-3}),
        ("tucker", {"keep": 0.03}),
        ("tucker", {"rank": 3, "modes": (0, -1)}),
        ("tucker", {"rank": 3, "modes": 1}),
        ("tucker", {"rank": 3, "nonnegative": True}),
        ("tt", {"rank": 3}),
    ],
)
@pytest.mark.parametrize("shape", [(12, 300, 70), (30, 20, 25, 22)])
def test_sparse_tensors(format, options, shape, backend):
    x = blocks(shape, 3)
    places = np.stack(x.nonzero())
    halves = np.hstack([places, places]), np.tile(x[tuple(places)] / 2, 2)  # duplicates add up
    tensor = sparse_on(backend, *halves, shape)
    result = getattr(gt.decompose, format)(tensor, **options)
    assert gt.backend.of(*arrays(result)).name == backend
    assert error(result, x) < 1e-3
    assert gt.decompose.error(tensor, result) == pytest.approx(error(result, x), abs=1e-6)


@needs_nd_arrays
@pytest.mark.only("numpy")
@pytest.mark.parametrize("format", ["cp", "tucker"])
def test_sparse_results_match_dense_ones(format):
    function = getattr(gt.decompose, format)
    x = 1e200 * blocks((12, 300, 70), 8, complex)
    sparse, full = function(scipy.sparse.coo_array(x), 4), function(x, 4)
    assert error(sparse, x) < 1.02 * error(full, x)
    empty = function(scipy.sparse.coo_array((400, 500, 6)), 2)
    assert not arrays(empty)[0].any()
    x[0, 0, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        function(scipy.sparse.coo_array(x), 2)


@needs_nd_arrays
@pytest.mark.only("numpy")
def test_memory_follows_the_entries_of_a_sparse_tensor():
    rng, shape = np.random.default_rng(0), (12, 29_010, 29_010)
    places = tuple(rng.integers(n, size=50_000) for n in shape)
    tensor = scipy.sparse.coo_array((np.ones(50_000), places), shape)
    for function in (gt.decompose.cp, gt.decompose.tucker):
        with memory_below(60e6):
            assert gt.decompose.error(tensor, function(tensor, 5, sweeps=3)) < 1
    with pytest.raises(ValueError, match="keep it sparse"):
        gt.decompose.tt(tensor, 5)
    with pytest.raises(ValueError, match="Lower the rank"):
        gt.decompose.tucker(tensor, keep=0.5)


@pytest.mark.only("numpy")
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("shape", "dtype", "order"),
    [
        ((200, 210, 190), "int16", "C"),
        ((200, 210, 190), "float32", "F"),
        ((40_000, 14, 15), "float16", "C"),
        ((3, 3, 900, 1000), "float64", "C"),
    ],
)
def test_a_mapped_array_is_not_loaded_whole(format, shape, dtype, order, tmp_path, monkeypatch):
    monkeypatch.setattr(dense, "SPILL_BYTES", 2**21)
    x = planted("cp", shape, 2)
    x = (x / abs(x).max() * 30_000).astype(dtype, order=order)
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    with memory_below(2.5 * x.size):  # well under what it takes in single precision
        result = getattr(gt.decompose, format)(mapped, 2)
        measured = gt.decompose.error(mapped, result)
    assert measured == pytest.approx(error(result, x), abs=1e-7)
    assert measured < 0.002


@pytest.mark.only("numpy")
@pytest.mark.parametrize("format", ["tt", "tucker", "cp"])
@pytest.mark.parametrize("shape", [(512, 3, 3, 512), (4,) * 10])
def test_extra_memory_is_under_twice_the_input(format, shape):
    x = normal(*shape).astype("float32")
    with memory_below(2 * x.nbytes):
        result = getattr(gt.decompose, format)(
            x, 3 if format == "tucker" and len(shape) == 10 else 16, sweeps=2
        )
    assert np.isfinite(wide(arrays(result)[0])).all()
    assert ops.dtype(arrays(result)[0]) == "float32"
