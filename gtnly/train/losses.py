"""Losses and metrics. Each gives a value for every target."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from gtnly import checks, ops
from gtnly.backend import Array

#: From (prediction, target) to a value for each target, or to one number.
Measure: TypeAlias = Callable[[Array, Array], Array]


def _aligned(prediction: Array, target: Array) -> Array:
    """Return the target in the prediction's shape. Broadcasting would score the wrong pairs."""
    shapes = tuple(prediction.shape), tuple(target.shape)
    if [n for n in shapes[0] if n != 1] != [n for n in shapes[1] if n != 1]:
        raise ValueError(
            f"The model's output has shape {shapes[0]}, but the targets have {shapes[1]}."
        )
    return ops.reshape(ops.cast_like(target, prediction), shapes[0])


def mse(prediction: Array, target: Array) -> Array:
    error = prediction - _aligned(prediction, target)
    return error * error


def mae(prediction: Array, target: Array) -> Array:
    return ops.abs(prediction - _aligned(prediction, target))


@dataclass(frozen=True)
class Huber:
    """Half the squared error up to `delta`, and linear beyond. ``loss="huber"`` has delta 1.

    >>> gt.ops.to_numpy(gt.train.Huber(2.0)(gt.ops.tensor([1.0, 5.0]), gt.ops.tensor([0.0, 0.0])))
    array([0.5, 8. ], dtype=float32)
    """

    delta: float = 1.0

    def __post_init__(self) -> None:
        checks.number(self.delta, "delta", "(0, inf)")

    def __call__(self, prediction: Array, target: Array) -> Array:
        error, delta = mae(prediction, target), float(self.delta)
        inner = ops.where(ops.greater(error, delta), delta, error)
        return inner * (error - inner * 0.5)


def binary_cross_entropy(logits: Array, target: Array) -> Array:
    target = _aligned(logits, target)
    return ops.softplus(logits) - logits * target


def cross_entropy(logits: Array, target: Array) -> Array:
    shares, logs = _class_shares(logits, target), ops.log_softmax(logits)
    return -ops.sum(shares * ops.where(ops.greater(shares, 0.0), logs, 0.0), -1)


def own_loss(output: Array, target: Array) -> Array:
    """For a model whose output is its loss."""
    return output


def binary_accuracy(logits: Array, target: Array) -> Array:
    return ops.equal(ops.greater(logits, 0.0), ops.greater(_aligned(logits, target), 0.5))


def accuracy(logits: Array, target: Array) -> Array:
    return ops.equal(ops.argmax(logits), ops.argmax(_class_shares(logits, target)))


def _class_shares(logits: Array, target: Array) -> Array:
    """Return each class's probability, for targets that are labels or probabilities already."""
    if tuple(target.shape) == tuple(logits.shape):
        return ops.cast_like(target, logits)
    labels = _aligned(ops.narrow(logits, -1, 0, 1), target)
    classes = ops.cast_like(ops.arange(logits.shape[-1], logits), logits)
    return ops.cast_like(ops.equal(labels, classes), logits)


LOSSES: dict[str, Measure] = {
    "mse": mse,
    "mae": mae,
    "huber": Huber(),
    "binary_cross_entropy": binary_cross_entropy,
    "bce": binary_cross_entropy,
    "cross_entropy": cross_entropy,
}
ON_LOGITS = (binary_cross_entropy, cross_entropy, binary_accuracy, accuracy)
