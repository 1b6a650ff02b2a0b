"""Decompositions under a mask, judged on the cells that they never saw."""

import numpy as np
import pytest

import gtnly as gt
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
)

each_format = pytest.mark.parametrize("format", FORMATS)


def observed(shape, share):
    return np.random.default_rng(1).random(shape) < share


@each_format
@pytest.mark.parametrize("share", [0.7, 0.15])
def test_gaps_are_filled(format, share):
    x = planted(format, (20, 22, 24), 2 if format == "ring" else 3)
    mask = observed(x.shape, share)
    result = decompose(
        format, np.where(mask, x, np.nan), 2 if format == "ring" else 3, mask=on_backend(mask)
    )
    assert error(result, x) < 1e-5


@each_format
def test_what_the_gaps_hold_makes_no_difference(format):
    x, mask = normal(6, 7, 8), observed((6, 7, 8), 0.7)
    first, *others = (
        rebuilt(decompose(format, np.where(mask, x, filler), 2, mask=mask.astype(kind), sweeps=20))
        for filler, kind in [(0, bool), (np.nan, int), (-np.inf, float), (1e300, bool)]
    )
    for other in others:
        np.testing.assert_array_equal(other, first)


@each_format
@pytest.mark.only("numpy")
def test_tol_and_keep_hold_on_the_observed_cells(format):
    x = planted("cp", (12, 11, 10), 3, noise=0.02)
    mask = observed(x.shape, 0.6)
    gappy = np.where(mask, x, np.nan)
    result = decompose(format, gappy, tol=0.03, mask=mask)
    seen = distance(rebuilt(result)[mask], x[mask])
    assert seen <= 0.03
    assert gt.decompose.error(gappy, result, mask) == pytest.approx(seen)
    assert error(result, x) < 0.05
    assert size(decompose(format, gappy, keep=0.1, mask=mask)) <= 0.1 * x.size


@pytest.mark.parametrize("format", ["cp", "tucker"])
def test_nonnegative_with_gaps(format):
    x = planted(format, (14, 12, 10), 2, draw="standard_exponential")
    mask = observed(x.shape, 0.5)
    result = decompose(format, np.where(mask, x, np.nan), 2, mask=mask, nonnegative=True)
    assert min(wide(part).min() for part in arrays(result)) >= 0
    assert error(result, x) < 0.01


@each_format
@pytest.mark.only("numpy")
def test_masked_arrays_extreme_values_and_a_missing_slice(format):
    x = (1e25 * planted("cp", (9, 8, 7), 1)).astype("float32")
    mask = observed(x.shape, 0.8)
    mask[0] = False
    result = getattr(gt.decompose, format)(np.ma.array(np.where(mask, x, 1), mask=~mask), 1)
    assert np.isfinite(rebuilt(result)).all()
    assert distance(rebuilt(result)[1:], x[1:]) < 1e-4


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.ones((4, 5)), "mask has the shape"),
        (np.full((4, 5, 6), 0.5), "True or 1"),
        (np.zeros((4, 5, 6), bool), "no cell as observed"),
        (np.ones((4, 5, 6), bool), "cells that mask marks as observed"),
    ],
)
def test_bad_masks(mask, message):
    x = normal(4, 5, 6)
    x[0, 0, 0] = np.nan
    with pytest.raises(ValueError, match=message):
        decompose("cp", x, 2, mask=mask)
