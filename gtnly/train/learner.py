"""The training step, written once, and the state that it advances."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np

from gtnly import ops
from gtnly.backend import Array
from gtnly.gradients import Weights
from gtnly.module import Module
from gtnly.random import Noise, Span
from gtnly.teams import Team
from gtnly.train.data import Run
from gtnly.train.feeder import Feeder, OnHost
from gtnly.train.optimizers import Optimizer
from gtnly.train.purity import Fingerprint
from gtnly.train.scorer import Scorer
from gtnly.train.sharing import pieces
from gtnly.train.trainer import Work, trainer_for


class DivergenceError(FloatingPointError, ValueError):
    """The loss or the weights became NaN or infinite. The model keeps its last good weights."""


class State(NamedTuple):
    #: All trainable parameters as one flat vector, then the optimiser's arrays.
    vectors: Sequence[Array]
    steps: int


class _Leg(NamedTuple):
    """A run of batches with all that is needed to train on it, or on its first few, again."""

    start: State
    run: Run
    rates: np.ndarray
    keys: np.ndarray


class _Variant(NamedTuple):
    """All that a step depends on, besides its arrays."""

    keywords: tuple[str, ...]
    gaps: bool
    #: How many inputs a batch has.
    inputs: int
    spans: tuple[Span, ...]


class Learner:
    """Trains a model's weights as one vector.

    No array is changed in place, so a state that was reached can always be returned to.
    """

    def __init__(
        self,
        feeder: Feeder,
        scorer: Scorer,
        optimizer: Optimizer,
        clip: float | None,
        compile: bool | str | None,
        mixed: bool,
        team: Team,
    ) -> None:
        self.model, self.feeder, self.scorer = feeder.model, feeder, scorer
        self.optimizer, self.clip, self.compile = optimizer, clip, compile
        self.mixed, self.team = mixed, team
        self._fingerprint: Fingerprint | None = None
        self._layout: list[tuple[str, tuple[int, ...]]] = []
        self._previous: _Leg | None = None
        self.read_model()

    def read_model(self) -> None:
        """Take up the model as it is now, since a callback may have changed it."""
        if self.team.size > 1:  # an unseeded script gives each worker other weights
            self.model.load_state(self.team.broadcast(self.model.state()))
        self.weights = Weights(self.model)
        arrays = self.weights.arrays
        layout = [
            (path, tuple(x.shape)) for path, x in zip(self.weights.paths, arrays, strict=True)
        ]
        flat = ops.stop_gradient(self._flattened(arrays))
        if layout != self._layout:  # other parameters: the optimiser starts afresh
            self._layout, self._fingerprint, self._previous = layout, None, None
            self.state = State([flat, *self.optimizer.start(flat, self._shapes)], 0)
        else:  # half-precision weights that are unchanged keep their more exact value
            exact, *moments = self.state.vectors
            flat = ops.where(ops.equal(flat, self._flattened(self._split(exact))), exact, flat)
            self.state = State([flat, *moments], self.state.steps)
        fingerprint = Fingerprint(self.model, self.scorer.custom)
        if fingerprint != self._fingerprint:
            self.trainer = trainer_for(self.feeder.backend, self.compile == "jit", self.team.alone)
        self._fingerprint = fingerprint
        records = fingerprint.pure and self.optimizer.records(self._shapes)
        self._compiles = records if self.compile is None else bool(self.compile)
        self._compiles &= not self.mixed or self.compile == "jit"  # the tape cannot see autocast
        self._noisy = [m for m in self.model.modules().values() if hasattr(type(m), "noise")]

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        return [shape for _, shape in self._layout]

    def write_model(self) -> None:
        """Give the model the current weights, as arrays of their own."""
        pieces = self._split(self.state.vectors[0])
        self.weights.put([ops.reshape(ops.multiply(x[None], 1.0), tuple(x.shape)) for x in pieces])

    def learn(self, run: Run, rates: np.ndarray, keys: np.ndarray, epoch: int) -> np.ndarray:
        """Take a step for each batch, and return their scores."""
        if self._compiles or self.feeder.accelerated:
            return self._checked(_Leg(self.state, run, rates, keys), epoch)
        # Python code may not do the same twice, so on the host each step is checked as it is taken.
        singles = (slice(i, i + 1) for i in range(len(rates)))
        return np.concatenate(
            [
                self._checked(_Leg(self.state, run.part(i), rates[i], keys[i]), epoch)
                for i in singles
            ]
        )

    def _checked(self, leg: _Leg, epoch: int) -> np.ndarray:
        """Take a leg's steps, and keep their result if all is finite."""
        run = leg.run
        state, scores = self._advanced(leg, len(leg.rates))
        bad = np.flatnonzero(~np.isfinite(scores[:, 0]))
        if not bad.size and _finite(state.vectors[0]):
            self._previous, self.state = leg, state
            return scores

        # Return to the last weights that had a finite loss, by taking the steps up to them again.
        finite = int(bad[0]) if bad.size else len(scores)
        culprit = min(finite, len(scores) - 1)
        if not finite and self._previous:
            leg, finite = self._previous, len(self._previous.rates)
        state = self._advanced(leg, finite - 1)[0] if finite > 1 and self._compiles else leg.start
        self.state = state if _finite(state.vectors[0]) else leg.start
        inputs = [x for i in {max(0, culprit - 1), culprit} for x in run.batch(i, self.feeder)[:-1]]
        advice = "Lower the learning rate, set clip, or scale the data."
        if not all(_finite(x) for x in inputs if ops.is_floating(x)):
            advice = "The inputs hold NaN or infinity: fill those gaps (only targets may be NaN)."
        raise DivergenceError(
            f"The {'loss' if bad.size else 'gradient'} became NaN or infinite in epoch "
            f"{epoch + 1}, "
            f"batch {run.numbers[culprit] + 1}. {advice} The model keeps its last good weights."
        )

    def _advanced(self, leg: _Leg, count: int) -> tuple[State, np.ndarray]:
        """Return the state after a leg's first `count` steps, and their scores."""
        start, run, upload = leg.start, leg.run, self.feeder.upload
        scalars = self.optimizer.scalars(start.steps + 1 + np.arange(count), leg.rates[:count])
        spans, shares = run.portions.part(slice(count))
        columns = [leg.keys[:count], *(() if shares is None else shares.T), *scalars]
        sources, rows = run.sources, None
        if run.rows is not None:
            sources = [x[run.rows] if isinstance(x, OnHost) else x for x in sources]
            rows = upload(run.rows[:count])
        work = Work(sources, rows, list(map(upload, columns)))
        variant = _Variant(run.keywords, run.gaps, len(sources) - 1, spans)
        capacity = run.capacity if self._compiles else 0
        vectors, scores = self.trainer.run(
            partial(self._step, variant), variant, start.vectors, work, capacity
        )
        return State(vectors, start.steps + count), scores

    def _step(self, variant: _Variant, *arguments: Array) -> list[Array]:
        """Take (*state, *inputs, targets, key, *shares, *scalars) to (*state, scores)."""
        rest = iter(arguments)
        state, batch, (key,), shares = (
            list(islice(rest, n))
            for n in (len(self.state.vectors), variant.inputs + 1, 1, len(variant.spans))
        )

        def objective(
            n: int, piece: Sequence[Array], arrays: list[Array]
        ) -> tuple[Array, list[Array]]:
            if not shares:
                loss, *metrics = self._scores(variant, None, key, *piece, *arrays)
                return loss, metrics
            span = variant.spans[n]
            own = self.trainer.on_replica(partial(self._scores, variant, span), (variant, span))
            loss, *metrics = (
                ops.cast_like(x, shares[n]) * shares[n] for x in own(key, *piece, *arrays)
            )
            return loss, metrics

        objectives = [partial(objective, *x) for x in enumerate(pieces(variant.spans, batch))]
        loss, metrics, gradients = self.team.differentiate(objectives, self._split(state[0]))
        gradient = self._flattened(gradients)
        if self.clip is not None:
            norm = ops.sqrt(ops.sum(gradient * gradient))
            gradient = gradient * (self.clip / ops.maximum(norm, self.clip))
        return [
            *self.optimizer.step(state, gradient, self._shapes, *rest),
            self._flattened([loss, *metrics]),
        ]

    def _scores(
        self, variant: _Variant, span: Span | None, key: Array, *arguments: Array
    ) -> list[Array]:
        """Take (*inputs, targets, *weights) to the loss and the metrics."""
        feeder, inputs = self.feeder, arguments[: variant.inputs]
        targets, *weights = arguments[variant.inputs :]
        with self.weights.swapped(weights), _drawing(self._noisy, Noise(key, span)):
            with feeder.backend.mixed_precision(feeder.like) if self.mixed else nullcontext():
                output = feeder.call(variant.keywords, inputs)
            return self.scorer(output, targets, variant.gaps)

    def _flattened(self, arrays: Sequence[Array]) -> Array:
        return ops.concatenate([ops.reshape(ops.cast(x, self.feeder.dtype), (-1,)) for x in arrays])

    def _split(self, flat: Array) -> list[Array]:
        arrays = self.weights.arrays
        ends = list(accumulate((math.prod(x.shape) for x in arrays), initial=0))
        return [
            ops.cast(ops.reshape(flat[ends[i] : ends[i + 1]], tuple(x.shape)), ops.dtype(x))
            for i, x in enumerate(arrays)
        ]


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
    with np.errstate(all="ignore"):
        return math.isfinite(float(ops.sum(x)))
