"""Score a model's output: a loss and metrics, averaged over the targets that are present."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gtnly import backend, checks, ops
from gtnly.backend import Array
from gtnly.module import Module, is_builtin
from gtnly.train.losses import (
    LOSSES,
    ON_LOGITS,
    Measure,
    accuracy,
    binary_accuracy,
    binary_cross_entropy,
    cross_entropy,
    mse,
)


class Scorer:
    """A loss and its metrics, for one model."""

    def __init__(self, model: Module, loss: str | Measure, metrics: Any) -> None:
        self.loss = loss if callable(loss) else checks.choice(loss, "loss", LOSSES)
        self.from_probabilities = model.gives_probabilities
        self.measures = {"loss": self.loss}
        self.rooted = set[str]()
        for name, metric in _named(metrics):
            if name in self.measures:
                raise ValueError(f"Two scores are named {name!r}. Pass metrics as a dict of names.")
            self.measures[name] = metric if callable(metric) else self._metric(name, metric)
        self.custom = [m for m in self.measures.values() if not is_builtin(m)]

    def _metric(self, name: str, metric: str) -> Measure:
        binary = self.loss is binary_cross_entropy
        known = {**LOSSES, "rmse": mse, "accuracy": binary_accuracy if binary else accuracy}
        measure = checks.choice(metric, "metric", known)
        if metric.lower() == "rmse":
            self.rooted.add(name)
        return measure

    def __call__(self, prediction: Array, target: Array, gaps: bool) -> list[Array]:
        """Return the loss and then each metric. `gaps` says whether any target is NaN."""
        if backend.find(prediction) and ops.dtype(prediction) not in ("float32", "float64"):
            prediction = ops.cast(prediction, "float32")
        if backend.find(prediction) and tuple(prediction.shape) == (*target.shape, 1):
            target = ops.reshape(target, prediction.shape)  # lest a function broadcast the two
        scores = [self._score(self.loss, prediction, target, gaps)]
        for metric in list(self.measures.values())[1:]:
            fixed = ops.stop_gradient(prediction) if backend.find(prediction) else prediction
            scores.append(self._score(metric, fixed, target, gaps))
        return scores

    def _score(self, measure: Measure, prediction: Array, target: Array, gaps: bool) -> Array:
        if measure in ON_LOGITS and self.from_probabilities:
            prediction = _logits(prediction, measure in (binary_cross_entropy, binary_accuracy))
        if not gaps:
            return _mean(measure(prediction, target), target)
        present = ops.equal(target, target)
        values = _as_array(measure(prediction, ops.where(present, target, 0.0)), target)
        size, shape = math.prod(values.shape), tuple(target.shape)
        if size > 1 and size == math.prod(shape):
            present = ops.reshape(present, tuple(values.shape))
        elif tuple(values.shape) == shape[:-1] and measure in ON_LOGITS:
            present = ops.greater(ops.min(ops.cast_like(present, target), -1), 0.0)
        else:
            return _mean(measure(*_present_only(prediction, target, present)), target)
        count = ops.sum(ops.cast_like(present, values))
        return ops.sum(ops.where(present, values, 0.0)) / ops.maximum(count, 1.0)

    def summarise(self, scores: Sequence[Any], weights: Sequence[float]) -> dict[str, float]:
        """Average the scores of batches, each by its number of targets."""
        if not weights:
            raise ValueError(
                "There is nothing to score: the data has no batch with a target that is not NaN."
            )
        means = np.average(np.array(scores, "float64"), axis=0, weights=weights).tolist()
        named = zip(self.measures, means, strict=True)
        return {name: math.sqrt(x) if name in self.rooted else x for name, x in named}

    def higher_is_better(self, name: str) -> bool:
        if name != "loss" and self.measures[name] in self.custom:
            raise ValueError(f"To monitor your own metric {name!r}, pass maximize=True or False.")
        return self.measures[name] in (accuracy, binary_accuracy)

    @property
    def needs_output_shape(self) -> bool:
        return self.loss is cross_entropy

    def check_targets(self, target: np.ndarray, output_shape: tuple[int, ...]) -> None:
        """Refuse targets for which the loss would be a number without meaning."""
        values = target[~np.isnan(target)] if target.dtype.kind == "f" else target
        if not values.size:
            return
        low, high = float(values.min()), float(values.max())
        if not math.isfinite(high - low):
            raise ValueError("The targets hold infinity. Mark a missing target with NaN.")
        if self.loss is cross_entropy and output_shape[-1] < 2:
            raise ValueError(
                "cross_entropy needs an output for each class. For one output, use "
                "binary_cross_entropy."
            )
        if self.loss is cross_entropy and target.shape[1:] != output_shape[1:]:
            if (
                low < 0
                or high >= output_shape[-1]
                or (values != np.round(values.astype("float64"))).any()
            ):
                raise ValueError(
                    f"The model has {output_shape[-1]} classes, so labels must be whole numbers "
                    "from 0 to "
                    f"{output_shape[-1] - 1}, or NaN; they run from {low:g} to {high:g}."
                )
        elif self.loss in ON_LOGITS and not 0 <= low <= high <= 1:
            raise ValueError(
                f"Cross-entropy needs targets in [0, 1]; they run from {low:g} to {high:g}."
            )


def _named(metrics: Any) -> list[tuple[str, Any]]:
    if isinstance(metrics, Mapping):
        return list(metrics.items())
    listed = [metrics] if isinstance(metrics, str) or callable(metrics) else metrics or ()
    return [
        (m if isinstance(m, str) else getattr(m, "__name__", type(m).__name__), m) for m in listed
    ]


def _logits(probabilities: Array, binary: bool) -> Array:
    logs = ops.log(probabilities + 1e-12)
    return logs - ops.log(1.0 - probabilities + 1e-12) if binary else logs


def _as_array(values: Any, target: Array) -> Array:
    if isinstance(values, float | int | np.generic):  # a metric computed on the host
        values = ops.tensor(values, "float64", like=target)
    return values if ops.is_floating(values) else ops.cast(values, "float32")


def _mean(values: Any, target: Array) -> Array:
    return ops.mean(_as_array(values, target))


def _present_only(prediction: Array, target: Array, present: Array) -> tuple[Array, Array]:
    """Drop the samples without targets; or, if others have gaps too, list the present cells."""
    mask = ops.to_numpy(present)
    by_sample = mask.reshape(len(mask), -1)
    axes = 1 if (by_sample == by_sample[:, :1]).all() else mask.ndim
    if tuple(prediction.shape[:axes]) != mask.shape[:axes]:
        raise ValueError(
            f"Some targets of shape {mask.shape} are NaN, and cannot be matched to an output of "
            f"shape {tuple(prediction.shape)}. Let the function return a value for each target."
        )
    kept = ops.tensor(np.flatnonzero(by_sample[:, 0] if axes == 1 else mask), like=target)
    first, second = (
        ops.take(ops.reshape(x, (-1, *x.shape[axes:])), kept) for x in (prediction, target)
    )
    return first, second
