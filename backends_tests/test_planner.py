import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gtnly as gt
from gtnly import contract, ops
from helpers import assert_close, double, normal

modes = st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4)), min_size=1, max_size=5)


def tt_matrix(cores):
    """The definition in the paper's section 3.1.9, one core at a time."""
    total = np.ones((1, 1, 1))
    for core in map(ops.to_numpy, cores):
        total = np.einsum("OIr,rois->OoIis", total, core)
        total = total.reshape(total.shape[0] * total.shape[1], -1, core.shape[-1])
    return total[..., 0]


@given(modes, st.integers(1, 5), st.sampled_from([1, 2, 7, 300]))
def test_every_strategy_gives_the_same_product(pairs, rank, batch):
    op = gt.convert(gt.TT(*zip(*pairs, strict=True), rank=rank), dtype="float64")
    x, matrix = normal(batch, op.shape[1]), tt_matrix(op.cores)
    assert_close(op.dense(), matrix, 1e-12)
    for strategy in (None, "sweep", "halves", "rebuild"):
        y = contract.run(op.plan(batch, strategy), op.cores, double(x), (batch, op.shape[0]))
        assert_close(y, x @ matrix.T, 1e-12)


@given(st.data())
def test_any_network_equals_einsum(data):
    """Labels may be shared by many cores, as CP's rank is, or join cores that lie far apart."""
    count = data.draw(st.integers(2, 4))
    cores = [[] for _ in range(count)]
    for label in "abcd":
        cores[data.draw(st.integers(0, count - 1))].append(label)
    for label in "rs":
        for i in data.draw(st.sets(st.integers(0, count - 1), min_size=2)):
            cores[i].append(label)
    cores = [data.draw(st.permutations(labels)) for labels in cores]
    sizes = [
        {label: data.draw(st.integers(1, 9)) for label in group} for group in ("ab", "cd", "rs")
    ]
    network = contract.Network.of_factors(cores, *sizes)
    arrays = [normal(*shape, seed=i) for i, shape in enumerate(network.core_shapes)]
    matrix = np.einsum(",".join(map("".join, cores)) + "->cdab", *arrays).reshape(
        math.prod(sizes[1].values()), -1
    )
    x = normal(data.draw(st.sampled_from([1, 3, 500])), matrix.shape[1])
    arrays = [double(array) for array in arrays]
    assert_close(contract.run(contract.plan_rebuild(network), arrays), matrix, 1e-12)
    for strategy in (None, "sweep", "halves", "rebuild"):
        plan = contract.plan_product(network, len(x), strategy=strategy)
        assert_close(contract.run(plan, arrays, double(x), (len(x), -1)), x @ matrix.T, 1e-12)


@pytest.mark.only("numpy")
@pytest.mark.parametrize(
    ("modes", "rank", "batch", "strategy"),
    [((16, 16, 16), 8, 1, "sweep"), ((2,) * 8, 2, 32, "halves"), ((8, 8, 8), 32, 4096, "rebuild")],
)
def test_the_strategy_follows_the_shapes(modes, rank, batch, strategy):
    assert gt.TT(modes, modes, rank).plan(batch).strategy == strategy


@pytest.mark.only("numpy")
def test_shrinking_comes_first_and_growing_last():
    shift = normal(50, 50)
    assert gt.nn.GTN({"node": shift}, {"f": gt.Dense(200, 4)}).plan(64).strategy == "f, node"
    assert gt.nn.GTN({"node": shift}, {"f": gt.Dense(4, 200)}).plan(64).strategy == "node, f"


@pytest.mark.only("numpy")
def test_a_plan_prints_its_products():
    lines = str(gt.nn.GTN(features={"f": gt.Dense(27, 8)}).plan(32)).splitlines()
    assert lines[0].startswith("Plan: f, about")
    assert lines[1:] == ["  1. x[… f'] = x(32×27) @ M1(8×27)ᵀ"]


def test_a_huge_train_is_applied_without_its_matrix():
    op = gt.TT((2,) * 20, (2,) * 20, rank=2)
    first = np.zeros(2**20)
    first[0] = 1
    column = tt_matrix([ops.to_numpy(core)[:, :, :1] for core in op.cores])[:, 0]
    assert_close(op.apply(ops.tensor(first)), column)
    with pytest.raises(ValueError, match="past the limit"):
        op.dense()
