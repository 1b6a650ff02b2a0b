"""A factorized kernel gives one result, whichever way it is run."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gtnly as gt
from gtnly import ops
from helpers import assert_close, double, normal, shaken

#: For each spatial axis: taps, stride, dilation and padding.
axes = st.lists(
    st.tuples(*[st.integers(1, 3)] * 2, st.integers(1, 2), st.tuples(*[st.integers(0, 2)] * 2)),
    min_size=1,
    max_size=3,
)
convolutions = given(
    st.sampled_from(["cp", "tucker", "tt"]), axes, st.sampled_from([1, 1, 2]), st.booleans()
)


def convolution(format, axes, groups, first):
    """Return a layer in double precision, and an input."""
    taps, stride, dilation, padding = zip(*axes, strict=True)
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    layer = gt.nn.Conv(4, 6, taps, format, rank=3, channels_first=first, **options)
    x = np.moveaxis(normal(2, *range(5, 5 + len(axes)), 4), -1, 1 if first else -1)
    return gt.convert(shaken(layer), dtype="float64"), double(np.ascontiguousarray(x))


def chained(chain):
    return mock.patch.object(gt.nn.Conv, "_chain_pays", return_value=chain)


@convolutions
def test_a_chain_of_convolutions_equals_the_whole_kernel(format, axes, groups, first):
    layer, x = convolution(format, axes, groups, first)
    with chained(False):
        expected = layer(x)
    with chained(True):
        assert_close(layer(x), expected, 1e-12)


@pytest.mark.only("pytorch")
@convolutions
def test_a_recorded_convolution_has_autograds_gradients(format, axes, groups, first):
    import torch

    from gtnly.torch import wrap

    layer, x = convolution(format, axes, groups, first)
    for chain in (False, True):
        module = wrap(layer)
        with chained(chain):
            y = module(x.requires_grad_())
            _, expected = gt.value_and_grad(lambda model: ops.sum(model(x) ** 2))(layer)
            (for_x,) = torch.autograd.grad(layer(x).square().sum(), x)
        assert y.is_contiguous()  # callers use `view`
        assert all(module._replays._recordings.values())
        found = torch.autograd.grad(y.square().sum(), [x, *module.parameters()])
        for pair in zip(found, [for_x, *expected.values()], strict=True):
            assert_close(*pair, 1e-12)
