import copy
import pickle

import numpy as np
import pytest

import gtnly as gt
from gtnly import ops
from helpers import air_data, air_model, assert_close, assert_same_state, normal, snapshot


class Tied(gt.Module):
    def __init__(self):
        self.first = gt.Dense(2, 2)
        self.again = [self.first]
        self.other = gt.Dense(2, 2)
        self.other.weight = self.first.weight
        self.gains = {"a": gt.Parameter(2.0)}
        self.offset = ops.tensor([1.0, 1.0])
        self.head = lambda x: self.first(x) * self.gains["a"]

    def forward(self, x):
        return self.head(x) + self.again[0](x) + self.other(x) + self.offset


def test_parameters_and_constants_are_found_once():
    model = Tied()
    assert list(model.parameters()) == ["gains.a", "first.weight"]
    assert list(model.state()) == ["gains.a", "offset", "first.weight"]
    assert model.num_parameters() == 5


def test_shared_parameters_sum_their_gradients():
    model = Tied()
    before = model.parameters()
    _, gradients = gt.value_and_grad(lambda m, x: ops.sum(m(x)))(model, ops.tensor([1.0, 3.0]))
    assert_close(gradients["first.weight"], [[4, 12], [4, 12]])
    assert all(x is before[path] for path, x in model.parameters().items())


def test_frozen_and_unused_parameters():
    model = Tied()
    model.first.freeze()
    assert list(gt.value_and_grad(lambda m: m.gains["a"])(model)[1]) == ["gains.a"]
    _, gradients = gt.value_and_grad(lambda m: m.gains["a"])(model.freeze(False))
    assert_close(gradients["first.weight"], np.zeros((2, 2)))


def test_bind_copies_and_closures_follow():
    model = Tied()
    before = snapshot(model)
    bound = model.bind({"first.weight": ops.tensor(np.eye(2))})
    assert_close(bound(ops.tensor([1.0, 2.0])), [5, 9])
    assert_same_state(model, before)
    with pytest.raises(ValueError, match="no array 'frist'"):
        model.bind({"frist": ops.tensor(1.0)})
    with pytest.raises(ValueError, match=r"has shape \(2, 2\)"):
        model.load_state({"gains.a": 5.0, "first.weight": np.eye(3)})
    assert_same_state(model, before)


def test_convert_changes_the_dtype_of_a_copy():
    model = air_model()
    wide = gt.convert(model, dtype="float64")
    assert {ops.dtype(x) for x in wide.state().values()} == {"float64"}
    assert {ops.dtype(x) for x in model.state().values()} == {"float32"}
    assert_close(gt.predict(wide, air_data(3)[0]), gt.predict(model, air_data(3)[0]))
    with pytest.raises(ValueError, match="numpy, pytorch, tensorflow, cupy; got 'jax'"):
        gt.convert(model, "jax")


def test_models_can_be_copied_and_sent_to_other_processes():
    model, x = air_model(), air_data(3)[0]
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(gt.predict(twin, x), gt.predict(model, x), 0)


def test_print_shows_shapes_and_counts():
    lines = [" ".join(line.split()) for line in str(air_model()).splitlines()]
    assert lines[0] == "Sequential 492 parameters"
    assert lines[1] == "├─ layers.0: GTN (6, 12, 27) → (6, 12, 8), tanh 224"
    assert lines[7] == "│ └─ operator: TT 576 → 8 as (6, 12, 8) → (2, 2, 2), rank (1, 2, 2, 1) 152"
    assert "(shared)" in str(Tied())


def test_mistakes_are_named():
    model = Tied()
    with pytest.raises(TypeError, match=r"holds one number; got shape \(2,\)"):
        gt.value_and_grad(lambda m: m(ops.tensor(normal(2))))(model)
    with pytest.raises(NotImplementedError, match="forward"):
        gt.Module()(1)
    model.again.append(gt.Parameter(1.0))
    with pytest.raises(TypeError, match="Fill the list or dict first"):
        model.parameters()
