"""Decompositions of dense tensors, against planted factors, the SVD and TensorLy."""

import itertools

import numpy as np
import pytest
import tensorly as tl
from hypothesis import assume, given
from hypothesis import strategies as st
from tensorly import decomposition

import gtnly as gt
from gtnly import ops
from gtnly.decompose import run
from helpers import normal
from tensors import (
    FORMATS,
    arrays,
    decompose,
    distance,
    error,
    on_backend,
    planted,
    rebuilt,
    size,
    wide,
    with_spectrum,
)

each_format = pytest.mark.parametrize("format", FORMATS)
shapes = st.lists(st.integers(1, 7), min_size=2, max_size=4).map(tuple)


def decaying(shape, seed, rate):
    """A tensor whose spectra fall at some rate along every mode."""
    tensor = normal(*shape, seed=seed)
    for mode, n in enumerate(shape):
        turn = np.linalg.qr(normal(n, n, seed=seed))[0] * rate ** np.arange(n)
        tensor = np.moveaxis(np.tensordot(turn, tensor, (1, mode)), 0, mode)
    return tensor


@each_format
@pytest.mark.parametrize("dtype", [float, complex])
def test_planted_factors_are_found(format, dtype, backend):
    x = planted(format, (9, 10, 8, 11), 2 if format == "ring" else 3, dtype=dtype)
    result = decompose(format, x, 2 if format == "ring" else 3)
    assert error(result, x) < 1e-10
    assert {gt.backend.of(part).name for part in arrays(result)} == {backend}
    if dtype is float:
        assert distance(wide(result.to_tensor()), x) < 1e-10  # TensorLy takes it as it is


@each_format
@given(shapes, st.integers(0, 99), st.sampled_from([1, 0.5, 0.01]), st.integers(0, 12), st.data())
@pytest.mark.only("numpy")
def test_tol_is_met(format, shape, seed, rate, digits, data):
    assume(format != "cp" or np.prod(shape) < 150)
    x = decaying(shape, seed, rate).astype(data.draw(st.sampled_from(["float32", "float64"])))
    tol = 0.5 if digits == 0 else 10.0**-digits
    assert error(decompose(format, x, tol=tol), x) <= tol


@pytest.mark.only("numpy")
def test_cp_goes_on_to_its_full_rank_if_that_is_near():
    x = decaying((3, 3, 2, 3), 10, 0.01).astype("float32")
    assert error(gt.decompose.cp(x, tol=1e-8), x) <= 1e-8


@each_format
@given(shapes, st.integers(0, 99), st.floats(0.01, 1))
@pytest.mark.only("numpy")
def test_keep_is_met_or_refused(format, shape, seed, keep):
    x = decaying(shape, seed, 0.7)
    if sum(shape) + (format == "tucker") > keep * x.size:
        with pytest.raises(ValueError, match="rank 1 needs keep="):
            decompose(format, x, keep=keep)
    else:
        result = decompose(format, x, keep=keep)
        assert size(result) <= keep * x.size + 1e-9
        assert gt.decompose.error(x, result) == pytest.approx(error(result, x), abs=1e-12)


@pytest.mark.parametrize("format", ["tt", "tucker"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("tol", [0.1, 1e-3, 1e-5, 1e-8, 1e-12])
def test_tol_on_a_large_tensor_gives_small_factors(format, dtype, tol):
    assume_precision = dtype == "float64" or tol > 1e-7
    x = (1 / (1 + np.indices((70, 30, 20, 12)).sum(axis=0))).astype(dtype)
    result = decompose(format, x, tol=tol)
    assert error(result, x) <= tol
    assert size(result) < x.size / 5 or not assume_precision


@pytest.mark.parametrize("shape", [(12, 9), (40, 9000), (9000, 40), (700, 600)])
@pytest.mark.parametrize("spectrum", ["flat", "slow", "fast", "cliff"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.only("numpy")
def test_every_route_is_as_good_as_the_svd(shape, spectrum, dtype):
    n, rank = np.arange(min(shape)), 8
    values = {
        "flat": 1 - n / 1000,
        "slow": (n + 1.0) ** -0.5,
        "fast": 0.03**n,
        "cliff": np.where(n < 4, 1, 1e-9 * 0.7**n),
    }[spectrum]
    x = with_spectrum(*shape, values).astype(dtype)
    best = np.linalg.norm(values[rank:]) / np.linalg.norm(values)
    assert error(gt.decompose.tt(x, rank), x) <= 1.01 * best + 30 * np.finfo(dtype).eps
    if 1e-12 < best * 1.02 < 1 and (dtype == "float64" or best > 1e-4):
        result = gt.decompose.tt(x, tol=best * 1.02)
        assert error(result, x) <= best * 1.02
        assert result.rank[1] <= rank + 1


@pytest.mark.parametrize("format", ["tt", "tucker", "cp"])
def test_tol_just_above_the_noise_finds_the_planted_rank(format):
    x = planted(format, (30, 28, 26, 24), 4, noise=0.009)
    assert np.max(decompose(format, x, tol=0.01).rank) == 4


@pytest.mark.parametrize("format", ["tt", "tucker"])
def test_keep_spends_parameters_where_they_gain(format):
    x = np.einsum("abr,rc->abc", planted("cp", (40, 40, 2), 20), normal(2, 60))
    assert error(decompose(format, x, keep=0.03), x) < 1e-12


@pytest.mark.only("numpy")
@pytest.mark.parametrize(
    ("format", "peer"), [("tt", "tensor_train"), ("tucker", "tucker"), ("cp", "parafac")]
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_real_data_is_fitted_as_well_as_by_tensorly(format, peer, order):
    x = np.asarray(tl.datasets.load_indian_pines().tensor[::2, ::3, ::5], float, order=order)
    theirs = getattr(decomposition, peer)(x, [8] * 3 if format == "tucker" else 8)
    assert error(decompose(format, x, 8), x) <= 1.01 * error(theirs, x)
    assert error(getattr(gt.decompose, format)(x, 8), x) <= 1.01 * error(theirs, x)


def test_hooi_improves_on_the_hosvd_and_keeps_factors_orthonormal():
    x = normal(12, 13, 14)
    plain, refined = (decompose("tucker", x, (3, 4, 5), sweeps=n) for n in (0, None))
    assert error(refined, x) < error(plain, x) - 0.005
    for factor in map(wide, refined.factors):
        np.testing.assert_allclose(factor.T @ factor, np.eye(factor.shape[1]), atol=1e-12)


@pytest.mark.parametrize("goal", [{"rank": (2, 3)}, {"tol": 1e-9}, {"keep": 0.12}])
@pytest.mark.parametrize("order", ["C", "F"])
def test_tucker_on_chosen_modes(goal, order):
    x = np.einsum("abc,ia,kc->ibk", normal(3, 40, 2), normal(50, 3), normal(45, 2)).copy(order)
    result = gt.decompose.tucker(x, modes=(-1, 0), **goal)
    assert error(result, x) < 1e-9
    np.testing.assert_array_equal(result.factors[1], np.eye(40))
    assert "keep" in goal or result.rank == (3, 40, 2)
    assert gt.decompose.parameters(result) == size(result) - 40 * 40


@pytest.mark.only("numpy")
def test_a_long_mode_that_is_left_whole_costs_no_square_matrix():
    x = normal(100_000, 4, 3)
    result = gt.decompose.tucker(x, 2, modes=(1, 2))
    assert result.factors[0].shape == (100_000, 100_000)
    assert gt.decompose.parameters(result) == 400_014


@pytest.mark.only("pytorch", "tensorflow")
def test_an_identity_that_would_fill_the_memory_is_refused():
    with pytest.raises(ValueError, match="Pass a NumPy array"):
        decompose("tucker", normal(100_000, 2, 2), 1, modes=(1, 2))


def test_with_no_sweeps_tol_is_met_or_refused():
    x = abs(normal(5, 6, 4))
    assert error(decompose("cp", x, tol=0.01, sweeps=0, nonnegative=True), x) <= 0.01
    assert error(decompose("cp", x, tol=0.01, sweeps=0), x) <= 0.01
    with pytest.raises(ValueError, match="out of reach"):
        decompose("cp", abs(normal(15, 16, 14)), tol=0.01, sweeps=0)


def test_ranks_are_capped():
    x = normal(3, 4, 5)
    expected = {"tt": (1, 3, 5, 1), "tucker": (3, 4, 5), "cp": 12, "ring": (7, 7, 7, 7)}
    for format, rank in expected.items():
        result = decompose(format, x, np.int64(10**9))
        assert result.rank == rank
        assert error(result, x) < 1e-8


def test_cp_with_more_terms_than_a_mode_is_long():
    x = normal(32, 3, 3, 3)
    assert error(decompose("cp", x, 20), x) < 0.25


def test_ranks_that_would_take_days_are_refused():
    for format in ("cp", "ring"):
        with pytest.raises(ValueError, match="past the limit"):
            getattr(gt.decompose, format)(np.ones((8,) * 7, "float32"), keep=0.9)


def test_cp_is_in_standard_form():
    weights, factors = decompose("cp", planted("cp", (8, 9, 10), 4), 4)
    assert (np.diff(wide(weights)) < 0).all()
    for factor in factors:
        np.testing.assert_allclose(np.linalg.norm(wide(factor), axis=0), 1)


@pytest.mark.only("numpy")
def test_cp_terms_stay_bounded_where_no_best_fit_exists():
    a, b = np.linalg.qr(normal(6, 2))[0].T
    x = sum(np.einsum("i,j,k", *parts) for parts in [(a, a, b), (a, b, a), (b, a, a)])
    result = gt.decompose.cp(x, 2, sweeps=20_000)
    assert error(result, x) < 0.02
    assert result.weights.max() < 50 * np.linalg.norm(x)


@pytest.mark.only("numpy")
def test_cp_finds_nearly_parallel_factors():
    factors = [normal(n, 5) + 3 * normal(n, 1) for n in (30, 31, 32)]
    x = np.einsum("ir,jr,kr->ijk", *factors)
    assert error(gt.decompose.cp(x, 5), x) < 1e-9


@pytest.mark.parametrize("format", ["cp", "tucker"])
@pytest.mark.parametrize("goal", [{"rank": 3}, {"tol": 0.02}, {"keep": 0.1}])
def test_nonnegative(format, goal):
    x = planted(format, (14, 12, 10), 3, draw="standard_exponential")
    result = decompose(format, x, nonnegative=True, **goal)
    assert min(wide(part).min() for part in arrays(result)) >= 0
    assert error(result, x) < 0.02
    assert "keep" not in goal or size(result) <= 0.1 * x.size


@pytest.mark.parametrize("format", ["cp", "tucker"])
def test_nonnegative_factors_cannot_make_everything(format):
    with pytest.raises(ValueError, match="out of reach"):
        decompose(format, normal(4, 5, 3), tol=0.1, nonnegative=True)
    with pytest.raises(TypeError, match="complex"):
        decompose(format, 1j * normal(4, 5, 3), 2, nonnegative=True)
    assert error(
        decompose(format, -np.ones((4, 5, 3)), 2, nonnegative=True), -np.ones((4, 5, 3))
    ) == pytest.approx(1)


def test_ring_by_svd_matches_tensorly_and_sweeps_improve_it():
    x = normal(6, 5, 4, 5)
    plain = decompose("ring", x, (2, 3, 3, 2), sweeps=0)
    assert plain.rank == (2, 3, 3, 2, 2)
    with tl.backend_context("numpy"):
        theirs = distance(decomposition.tensor_ring(x, [2, 3, 3, 2, 2]).to_tensor(), x)
    assert error(plain, x) == pytest.approx(
        theirs, rel=0.05
    )  # the vectors' signs make a difference
    assert error(decompose("ring", x, (2, 3, 3, 2)), x) < theirs - 0.02


def test_a_tolerance_finds_a_ring_that_is_smaller_than_the_train():
    x = planted("ring", (7, 8, 7, 8), 2)
    assert decompose("ring", x, tol=1e-8).rank == (2,) * 5


def test_quantized_and_matrix_forms():
    wave = np.sin(np.linspace(0, 50, 3 * 2**11))
    result = decompose("tt", wave, tol=1e-11, quantized=True)
    assert (result.shape, max(result.rank)) == ((2,) * 11 + (3,), 2)
    assert error(result, wave) < 1e-11

    product = np.kron(np.kron(normal(2, 3), 1j * normal(4, 2)), normal(3, 5))
    result = decompose("tt_matrix", product.reshape(2, 4, 3, 3, 2, 5), tol=1e-12)
    assert result.rank == (1, 1, 1, 1)
    assert error(result, product) < 1e-12
    assert gt.decompose.error(product.reshape(result.shape), result) < 1e-12


@each_format
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "complex64"])
def test_dtypes(format, dtype):
    parts = [normal(n, seed=n) > 0 for n in (9, 8, 7)]
    x = (200 * np.einsum("i,j,k", *parts)).astype(dtype)
    result = decompose(format, x, 1)
    expected = np.promote_types(dtype, "float32").name
    assert {ops.dtype(part) for part in arrays(result)} == {expected}
    assert error(result, x) < 1e-5


@pytest.mark.only("pytorch", "tensorflow")
def test_bfloat16():
    x = ops.tensor(normal(6, 7, 8), "bfloat16")
    assert error(gt.decompose.tt(x, tol=1e-4), ops.to_numpy(x)) <= 1e-4


@each_format
@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(1e25, "f4"), (1e-25, "f4"), (1e37, "f4"), (1e-38, "f4"), (1e300, "f8"), (1e-300, "f8")],
)
@pytest.mark.parametrize("shape", [(6, 7, 8), (70, 64, 60)])
@pytest.mark.only("numpy")
def test_extreme_values(format, scale, dtype, shape):
    x = (planted("cp", shape, 1, noise=0.01) * scale).astype(dtype)
    for goal in ({"rank": 1}, {"tol": 0.02}):
        result = decompose(format, x, **goal)
        assert 0.005 < error(result, x) < 0.0101
        assert gt.decompose.error(x, result) == pytest.approx(error(result, x))


@each_format
@pytest.mark.parametrize("goal", [{"rank": 2}, {"tol": 0.1}, {"keep": 0.5}])
def test_zeros(format, goal):
    result = decompose(format, np.zeros((4, 5, 6)), **goal)
    np.testing.assert_array_equal(rebuilt(result), np.zeros((4, 5, 6)))
    assert gt.decompose.error(np.zeros((4, 5, 6)), result) == 0


@each_format
@pytest.mark.only("numpy")
def test_a_rank_above_the_tensors_own(format):
    one = np.zeros((9, 8, 7))
    one[2, 3, 4] = 5
    for x in (one, np.ones((9, 8, 7)), np.ones((70, 64, 60), "float32")):
        assert error(decompose(format, x, 3), x) < 1000 * np.finfo(x.dtype).eps


@each_format
@pytest.mark.only("numpy")
def test_modes_of_size_one(format):
    for shape in itertools.product((1, 5), repeat=3):
        x = normal(*shape)
        assert error(decompose(format, x, 25), x) < 1e-9
        assert error(decompose(format, x, tol=1e-9), x) < 1e-9


@each_format
@pytest.mark.only("numpy")
def test_any_layout_in_memory(format):
    x = planted(format, (90, 20, 22, 6), 2)[::2]
    ranks = (
        2 if format == "cp" else {"tt": (2, 3, 2), "tucker": (2, 3, 2, 2)}.get(format, (2, 2, 3, 2))
    )
    expected = getattr(gt.decompose, format)(x.copy(), ranks).rank
    for view in (x, x.copy("F"), x.astype(">f8"), x.tolist()):
        result = getattr(gt.decompose, format)(view, ranks)
        assert result.rank == expected
        assert error(result, x) < 1e-6


@each_format
def test_the_input_is_left_alone_and_results_repeat(format):
    x = normal(5, 6, 7)
    tensor = on_backend(x)
    first, again = (getattr(gt.decompose, format)(tensor, 8, seed=3) for _ in range(2))
    for a, b in zip(arrays(first), arrays(again), strict=True):
        np.testing.assert_array_equal(ops.to_numpy(a), ops.to_numpy(b))
        assert not (isinstance(a, np.ndarray) and np.shares_memory(a, tensor))
    np.testing.assert_array_equal(ops.to_numpy(tensor), x)


@each_format
def test_results_follow_the_input_and_not_tensorlys_setting(format, backend):
    x = on_backend(normal(4, 5, 6))
    tl.set_backend("numpy")
    assert gt.backend.of(*arrays(getattr(gt.decompose, format)(x, 2))).name == backend
    tl.set_backend(backend)
    result = getattr(gt.decompose, format)(normal(4, 5, 6), 2)
    assert gt.backend.of(*arrays(result)).name == "numpy"


@each_format
@pytest.mark.only("pytorch", "tensorflow")
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_route_for_devices(format, dtype, backend, monkeypatch):
    """With no view of its memory, a tensor is multiplied by its own framework, as on a GPU."""
    monkeypatch.setattr(type(gt.backend.get(backend)), "host_view", lambda self, x: None)
    kind, floor = (float, 1e-4) if dtype == "float32" else (complex, 1e-9)
    x = planted(format, (300, 9, 10, 12), 2, dtype=kind).astype(dtype)
    assert error(decompose(format, x * 1e20, 2), x * 1e20) < floor
    assert error(decompose(format, x, tol=floor), x) < floor
    mask = normal(20, 9, 10, 12) < 1
    assert error(decompose(format, np.where(mask, x[:20], np.nan), 2, mask=mask), x[:20]) < 1e-3


@pytest.mark.only("pytorch")
def test_a_parameter_that_requires_gradients():
    x = on_backend(normal(4, 5, 6)).requires_grad_()
    assert not any(core.requires_grad for core in gt.decompose.tt(x, 2))


@each_format
@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({}, ValueError, "exactly one of rank, keep"),
        ({"rank": 2, "tol": 0.1}, ValueError, "got rank and tol"),
        ({"rank": 1.0}, TypeError, "use keep"),
        ({"rank": [2, 0.5]}, TypeError, "use keep"),
        ({"rank": True}, TypeError, "whole number"),
        ({"rank": 0}, ValueError, "at least 1"),
        ({"rank": (2,) * 7}, ValueError, "takes one rank"),
        ({"keep": 50}, ValueError, "keep must lie in"),
        ({"tol": 0}, ValueError, "tol must lie in"),
        ({"rank": 2, "sweeps": -1}, ValueError, "sweeps"),
    ],
)
@pytest.mark.only("numpy")
def test_bad_sizes(format, options, kind, message):
    with pytest.raises(kind, match=message):
        decompose(format, normal(4, 5, 6), **options)


@each_format
def test_bad_tensors(format):
    function = getattr(gt.decompose, format)
    for bad in (np.nan, np.inf, -np.inf):
        x = np.ones((80, 70, 60), "float32")
        x[-1, -1, -1] = bad
        with pytest.raises(ValueError, match="pass mask="):
            function(on_backend(x), 2)
    for value in (np.zeros((3, 0, 2)), np.float64(3)):
        with pytest.raises(ValueError, match="with entries"):
            function(value, 2)
    for value in ([["a", "b"]], [[None, 1]], np.zeros((2, 2), "datetime64[s]")):
        with pytest.raises(TypeError, match="numbers"):
            function(value, 2)


def test_long_runs_show_progress(monkeypatch, capsys):
    decompose("cp", normal(6, 7, 8), 3, progress=True)
    assert not capsys.readouterr().err
    monkeypatch.setattr(run, "QUIET_SECONDS", 0)
    decompose("cp", normal(6, 7, 8), 3, progress=False)
    assert not capsys.readouterr().err
    decompose("cp", normal(6, 7, 8), 3, progress=True)
    assert "cp: step" in capsys.readouterr().err


@each_format
def test_curve(format):
    x = decaying((12, 11, 10), 0, 0.6)
    curve = gt.decompose.curve(on_backend(x), format)
    assert curve[-2].keep < 0.5 <= curve[-1].keep
    assert all(a.error > b.error and a.keep < b.keep for a, b in itertools.pairwise(curve))
    again = decompose(format, x, curve[2].rank)
    assert (size(again), error(again, x)) == pytest.approx((curve[2].parameters, curve[2].error))
    assert len(str(curve).splitlines()) == len(curve) + 1
    (line,) = gt.plot.curves({"$a_b^$": curve}).axes[0].lines
    np.testing.assert_allclose(line.get_ydata(), [point.error for point in curve])
