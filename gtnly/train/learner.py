"""The training step, written once, and the state that it advances."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gtnly import backend, ops
from gtnly.autodiff import differentiate
from gtnly.backend import Array
from gtnly.gradients import Weights
from gtnly.module import Module
from gtnly.random import Noise
from gtnly.train.data import Feeder, Run, call
from gtnly.train.losses import Scorer
from gtnly.train.optimizers import Optimizer
from gtnly.train.purity import Fingerprint
from gtnly.train.trainer import trainer_for


class DivergenceError(FloatingPointError, ValueError):
    """The loss or the weights became NaN or infinite. The model keeps its last good weights."""


class State(NamedTuple):
    #: All trainable parameters as one flat vector, then the optimiser's vectors.
    vectors: Sequence[Array]
    steps: int


class Learner:
    """Trains a model's weights as one vector. No array is changed in place, so any state that
    was reached can be returned to."""

    def __init__(
        self,
        feeder: Feeder,
        scorer: Scorer,
        optimizer: Optimizer,
        clip: float | None,
        compile: bool | None,
    ) -> None:
        self.model, self.feeder, self.scorer = feeder.model, feeder, scorer
        self.optimizer, self.clip, self.compile = optimizer, clip, compile
        self.state = State((), 0)
        self._fingerprint: Fingerprint | None = None
        self._layout: list[tuple[str, tuple[int, ...]]] = []
        self._last: tuple[State, Run, np.ndarray, np.ndarray] | None = None
        self.read_model()

    def read_model(self) -> None:
        """Take up the model as it is now, since a callback may have changed it."""
        self.weights = Weights(self.model)
        arrays = self.weights.arrays
        if not arrays:
            raise ValueError(
                "The model has no parameters to train: it has none, or all are frozen."
            )
        layout = [
            (path, tuple(x.shape)) for path, x in zip(self.weights.paths, arrays, strict=True)
        ]
        flat = self._flattened(arrays)
        if layout != self._layout:  # other parameters: the optimiser starts afresh
            self._layout, self._fingerprint, self._last = layout, None, None
            self.state = State([flat, *[ops.zeros(flat.shape, flat)] * self.optimizer.slots], 0)
        else:  # half-precision weights that are unchanged keep their more exact value
            rounded = self._flattened(self._split(self.state.vectors[0]))
            flat = ops.where(ops.equal(flat, rounded), self.state.vectors[0], flat)
            self.state = self.state._replace(vectors=[flat, *self.state.vectors[1:]])
        fingerprint = Fingerprint(self.model, self.scorer.custom)
        # Arrays on TensorFlow never change in place. Elsewhere they may, and recording is cheap.
        if fingerprint != self._fingerprint or self.feeder.backend.name != "tensorflow":
            self.trainer = trainer_for(self.feeder.backend)
        self._fingerprint = fingerprint
        self._compiles = fingerprint.pure if self.compile is None else self.compile
        self._noisy = [m for m in self.model.modules().values() if hasattr(type(m), "noise")]

    def write_model(self) -> None:
        """Give the model the current weights, as arrays of their own."""
        pieces = self._split(self.state.vectors[0])
        self.weights.put([ops.reshape(ops.multiply(x[None], 1.0), tuple(x.shape)) for x in pieces])

    def _flattened(self, arrays: Sequence[Array]) -> Array:
        return ops.concatenate([ops.reshape(ops.cast(x, self.feeder.dtype), (-1,)) for x in arrays])

    def _split(self, flat: Array) -> list[Array]:
        arrays = self.weights.arrays
        ends = list(accumulate((math.prod(x.shape) for x in arrays), initial=0))
        return [
            ops.cast(ops.reshape(flat[ends[i] : ends[i + 1]], tuple(x.shape)), ops.dtype(x))
            for i, x in enumerate(arrays)
        ]

    def _step(
        self, keywords: tuple[str, ...], gaps: bool, inputs: int, *arguments: Array
    ) -> list[Array]:
        """Take (*state, *inputs, targets, key, *scalars) to (*state, scores)."""
        size = 1 + self.optimizer.slots
        state, batch = arguments[:size], arguments[size : size + inputs]
        targets, key, *scalars = arguments[size + inputs :]

        def objective(arrays: list[Array]) -> tuple[Array, list[Array]]:
            with self.weights.swapped(arrays), _drawing(self._noisy, Noise(key)):
                loss, *metrics = self.scorer(call(self.model, keywords, batch), targets, gaps)
            return loss, metrics

        loss, metrics, gradients = differentiate(
            backend.of(state[0]), objective, self._split(state[0])
        )
        gradient = self._flattened(gradients)
        if self.clip is not None:
            norm = ops.sqrt(ops.sum(gradient * gradient))
            gradient = gradient * (self.clip / ops.maximum(norm, self.clip))
        return [
            *self.optimizer.update(state, gradient, *scalars),
            self._flattened([loss, *metrics]),
        ]

    def _advanced(
        self, state: State, run: Run, rates: np.ndarray, keys: np.ndarray
    ) -> tuple[State, np.ndarray]:
        count = len(run.weights)
        if not count:
            return state, np.empty((0, 1))
        scalars = self.optimizer.scalars(state.steps + 1 + np.arange(count), rates[:count])
        stacked = [*run.arrays, *map(self.feeder.upload, (keys[:count], *scalars))]
        variant = run.keywords, run.gaps, len(run.arrays) - 1
        capacity = run.capacity if self._compiles else 0
        vectors, scores = self.trainer.run(
            partial(self._step, *variant), variant, state.vectors, stacked, capacity
        )
        return State(vectors, state.steps + count), scores

    def learn(self, run: Run, rates: np.ndarray, keys: np.ndarray, epoch: int) -> np.ndarray:
        """Take a step for each batch, and return their scores. A run is checked as a whole."""
        state, scores = self._advanced(self.state, run, rates, keys)
        bad = np.flatnonzero(~np.isfinite(scores[:, 0]))
        if not bad.size and _finite(state.vectors[0]):
            self._last, self.state = (self.state, run, rates, keys), state
            return scores

        # Go back to the last weights whose loss was finite, by taking the steps up to them again.
        failed = int(bad[0]) if bad.size else len(scores)
        start, again, *arguments = (
            (self.state, run, rates, keys) if failed or not self._last else self._last
        )
        state, _ = self._advanced(
            start,
            again.head(max(0, (failed if again is run else len(again.weights)) - 1)),
            *arguments,
        )
        self.state = state if _finite(state.vectors[0]) else start
        culprit = min(failed, len(scores) - 1)
        dirty = any(
            ops.is_floating(x) and not _finite(x[max(0, culprit - 1) : culprit + 1])
            for x in run.arrays[:-1]
        )
        raise DivergenceError(
            f"The {'loss' if bad.size else 'gradient'} became NaN or infinite in epoch {epoch + 1}, "
            f"batch {run.numbers[culprit] + 1}. "
            + (
                "The inputs hold NaN or infinity: fill those gaps (only targets may be NaN)."
                if dirty
                else "Lower the learning rate, set clip, or scale the data."
            )
            + " The model keeps its last good weights."
        )


@contextmanager
def _drawing(modules: list[Module], noise: Noise) -> Iterator[None]:
    try:
        for module in modules:
            vars(module)["noise"] = noise
        yield
    finally:
        for module in modules:
            vars(module).pop("noise", None)


def _finite(x: Array) -> bool:
    with np.errstate(invalid="ignore"):
        return float(ops.sum(ops.multiply(x, 0.0))) == 0
