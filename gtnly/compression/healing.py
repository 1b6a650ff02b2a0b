"""Distil the original model into the factors. No labels are needed."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gtnly import ops
from gtnly.backend import Array
from gtnly.backend.base import DisconnectedError
from gtnly.compression.calibration import Calibration
from gtnly.compression.host import Batch, Host, Use
from gtnly.compression.outputs import along, away_from, pieces, relative_error
from gtnly.compression.steps import Stepper
from gtnly.compression.student import Student, kept
from gtnly.gradients import Weights, value_and_grad

#: By default healing takes at most this many steps, passes over the data, and seconds.
STEPS, PASSES, SECONDS = 1000, 30, 300.0
#: How often the held-back data is consulted.
_CHECKS = 4
#: A step would take this share off the loss on its own batch, at the start.
GAIN = 0.4
#: The weight of the features' error beside the distance between the outputs.
FEATURES = 5.0


class Healed(NamedTuple):
    steps: int
    #: The drift before the first step.
    before: float


def heal(
    host: Host,
    student: Student,
    data: Calibration,
    drift: Callable[[bool], float],
    steps: int | None,
    large: bool,
    show: Callable[[float], None],
) -> Healed:
    """Train the student in place, and leave it at its lowest `drift`, which may be the first.

    `drift` is told whether a rough, quick measurement will do.
    """
    weights, seconds = Weights(student), SECONDS if steps is None else math.inf
    steps = min(STEPS, PASSES * data.count(STEPS // PASSES + 1)) if steps is None else steps
    team = host.team
    steps, arrays = max(team.gathered(steps)), weights.arrays
    best = arrays
    lowest = before = drift(False)
    steppers = [Stepper(student.guides[id(x)]) for x in arrays]
    sizes = [math.prod(x.shape) * bool(s.guide.size) for x, s in zip(arrays, steppers, strict=True)]
    batches, bottleneck = data.endless(), _bottleneck(host, student, next(data.fitting()))
    start, checks, taken, done = time.monotonic(), 0, 0, float(not before > 1e-9)
    level, gain = 0.0, GAIN / (sum(sizes) or 1)
    while done < 1:
        taken += 1
        try:
            with host.fast(large, training=True):
                loss, gradients = _gradients(host, student, next(batches), bottleneck)
        except DisconnectedError:  # the model detaches its outputs
            return Healed(0, before)
        loss, spent = np.mean(team.gathered((loss, time.monotonic() - start)), 0).tolist()
        if not team.alone:
            gradients = {path: team.total(gradients[path]) / team.size for path in weights.paths}
        level += (loss - level) * max(1 / taken, 0.05)
        each = gain * level * min(1, taken / 5, 1.5 * (1 - done))
        parts = zip(arrays, steppers, weights.paths, sizes, strict=True)
        arrays = [x - s.step(gradients.pop(path), each * n) if n else x for x, s, path, n in parts]
        weights.put(arrays)
        done = min(max(taken / steps, spent / seconds), 1)
        show(done)
        if done * _CHECKS >= checks + 1 or not math.isfinite(loss):
            checks, now = math.floor(done * _CHECKS), drift(True)
            lowest, best = (now, arrays) if now < lowest else (lowest, best)
            if not now <= 2 * before:  # the steps are too long, so go back and shorten them
                weights.put(arrays := best)
                steppers, gain, level = [Stepper(s.guide) for s in steppers], gain / 4, 0.0
    weights.put(best)
    return Healed(taken, before)


def _bottleneck(host: Host, student: Student, batch: Batch) -> Use | None:
    """Return the layer whose input sums up what the compressed ones did, if the outputs are few.

    A classifier's few logits teach little, so the features behind them are matched too.
    Matching every layer's output does harm: it spends the rank on positions that do not count.
    """
    order: list[Use] = []
    uses = {use for weight in host.weights for use in weight.uses if not use.is_embedding}
    outputs = Student().record(host, batch, uses, lambda use, n, call: order.append(use))[0]
    last = max((n for n, use in enumerate(order) if use in student.uses), default=-1)
    if host.head or not order or not next(pieces(outputs, ())).logits:
        return None
    return order[min(last + 1, len(order) - 1)]


def _gradients(
    host: Host, student: Student, batch: Batch, bottleneck: Use | None
) -> tuple[float, dict[str, Array]]:
    """Differentiate the distance between the outputs, plus that between the bottleneck's inputs."""
    original, seen = Student().record(
        host, batch, [bottleneck] if bottleneck else [], lambda use, n, call: kept(call.x)
    )
    masks, wanted = host.masks(batch, original), next(iter(seen.values()), [None])[-1]
    losses: list[float] = []

    def objective(student: Student) -> Array:
        features: list[Array] = []
        outputs = student.run(
            host, batch, lambda use, call: features.append(call.x) if use is bottleneck else None
        )
        term = along(outputs, masks, away_from(original, masks, losses))
        if features and wanted is not None and tuple(features[-1].shape) == tuple(wanted.shape):
            error = FEATURES * relative_error(features[-1], wanted, masks)
            losses.append(float(ops.stop_gradient(error)))
            term = term + error
        return term

    gradients = value_and_grad(objective)(student)[1]
    return sum(losses), gradients
