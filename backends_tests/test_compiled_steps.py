"""A step that is recorded and repeated must do just what the Python code would."""

import random

import numpy as np
import pytest
import scipy.sparse

import gtnly as gt
from gtnly import ops
from gtnly.autodiff import record
from gtnly.train.purity import Fingerprint
from helpers import air_data, air_model, assert_close, line_data, line_model, normal

CALLS = []


class Base(gt.Module):
    def __init__(self):
        self.line, self.gain, self.count = line_model(), 1.0, 0


class Plain(Base):
    def forward(self, x):
        return sum(self.helper(x[:, :]) * n for n in range(2))

    def helper(self, x):
        return ops.tanh(self.line(x)) * self.gain


class Branching(Base):
    def forward(self, x):
        return self.line(x) if ops.sum(x) > 0 else -self.line(x)


class Counting(Base):
    def forward(self, x):
        self.count += 1
        return self.line(x) / self.count


class Logging(Base):
    def forward(self, x):
        CALLS.append(1)
        return self.line(x)


class Skipping(Base):
    def forward(self, x):
        return self.line(x) * (2.0 if random.random() < 0.5 else 1.0)


class Jittering(Base):
    def __init__(self):
        super().__init__()
        self.source = np.random.default_rng(0)

    def forward(self, x):
        return self.line(x + ops.tensor(self.source.integers(3, size=3), "float32", like=x))


def curves(build, data, **options):
    """Train with the default, and with every step run as Python."""
    result = []
    for compile_ in (None, False):
        gt.seed(0)
        random.seed(0)
        result.append(
            gt.fit(build(), data, epochs=3, batch_size=8, lr=0.02, compile=compile_, **options)[
                "loss"
            ]
        )
    return result


@pytest.mark.parametrize("kind", [Plain, Branching, Counting, Logging, Skipping, Jittering])
def test_a_users_module_trains_as_written(kind):
    assert Fingerprint(kind(), ()).pure == (kind in (Plain, Branching))
    assert_close(*curves(kind, line_data()))


@pytest.mark.parametrize(
    "extra",
    [
        lambda: [
            gt.nn.Dropout(0.3),
            gt.nn.LayerNorm(8),
            gt.nn.GELU(),
            gt.nn.ELU(),
            gt.nn.Softmax(),
        ],
        lambda: [
            gt.nn.GTN(
                [gt.TimeDecay(6, trainable=True), gt.Sparse(scipy.sparse.eye_array(12, k=1), True)],
                [gt.TT(8, 8, 2)],
            )
        ],
    ],
)
def test_layers_are_compiled_and_agree(extra, monkeypatch):
    assert_close(*curves(lambda: air_model(*extra()), air_data(36), clip=0.1, metrics="mae"))
    calls, forward = [], gt.nn.Flatten.forward
    monkeypatch.setattr(gt.nn.Flatten, "forward", lambda *args: calls.append(1) or forward(*args))
    gt.fit(air_model(*extra()), air_data(32), batch_size=8, epochs=3)
    assert len(calls) == 1


def test_a_callback_may_change_settings_weights_and_what_is_frozen():
    def meddle(model, history):
        model.gain *= 2
        model.line.load_state({"bias": [1.0, history.epochs]})
        model.line.operator.freeze(history.epochs == 1)

    compiled, plain = curves(Plain, line_data(), callbacks=meddle)
    assert_close(compiled, plain)
    assert compiled[1] > curves(Plain, line_data())[0][1]


def test_a_callback_may_change_a_graph():
    def rewire(model, history):
        layer = next(m for m in model.modules().values() if isinstance(m, gt.nn.GTN))
        layer.domains["site"].load_state({"weight": normal(12, 12, seed=history.epochs) / 4})

    shifted_ahead = curves(air_model, air_data(32), callbacks=rewire)[0]
    as_written = curves(
        lambda: gt.nn.Sequential(gt.nn.Activation("identity"), air_model()),
        air_data(32),
        callbacks=rewire,
    )[1]
    assert_close(shifted_ahead, as_written)


@pytest.mark.only("numpy", "pytorch", "cupy")
def test_replay_overwrites_nothing_that_is_still_needed():
    def function(x):
        doubled = x * 2.0
        view, total = doubled[:], doubled + 1.0
        square = ops.exp(total * total)
        return [view, total, square - x, x]

    program = record(gt.backend.current(), function, [ops.tensor(normal(4))])
    x = ops.tensor(normal(4, seed=1) / 4)
    first, _ = program(x), program(ops.tensor(normal(4)))
    assert_close(ops.stack(first), ops.stack(function(ops.tensor(normal(4, seed=1) / 4))))


def test_shifts_that_differ_only_in_their_settings_are_told_apart():
    def rescale(model, history):
        model.domains["node"].scale = 3.0

    layer, x = gt.nn.GTN({"node": 2 * gt.Identity(4)}), normal(8, 4)
    history = gt.fit(layer, (x, 0 * x), lr=0.0, epochs=2, callbacks=rescale)
    assert_close(history["loss"], [4 * np.mean(x**2), 9 * np.mean(x**2)])
