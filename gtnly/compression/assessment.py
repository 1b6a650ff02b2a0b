"""Measure a compressed model against the original, on held-back calibration data."""

from __future__ import annotations

import math
import statistics
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from gtnly import backend, ops
from gtnly.compression.host import Batch, Host, Use
from gtnly.compression.outputs import arrays_in, distance, relative_error
from gtnly.compression.student import Call, Student


class Assessment(NamedTuple):
    drift: float
    measure: str
    #: For each compressed layer, the relative error of its output, given the original's input.
    errors: dict[Use, float]
    #: For each layer, how many vectors it gives in the first batch.
    positions: dict[Use, int]


def assess(
    host: Host, student: Student, batches: Iterable[Batch], layers: bool = False
) -> Assessment:
    """Measure the drift, and with `layers` also what concerns each layer."""
    compressed, distances = student.by_use(), list[float]()
    uses = {use for weight in host.weights for use in weight.uses} if layers else set()
    errors: dict[Use, list[float]] = {use: [] for use in compressed}
    positions: Counter[Use] = Counter()
    for batch in batches:
        masks = host.masks(batch, None)

        def read(use: Use, n: int, call: Call, masks: Any = masks) -> None:
            positions[use] += use.positions(call.y) * (not distances)
            if use in compressed:
                y = compressed[use](call.x)
                errors[use].append(float(relative_error(y, call.y, () if use.is_conv else masks)))

        original = Student().record(host, batch, uses, read)[0]
        outputs = student.record(host, batch, (), read)[0]
        with backend.of(host.like).no_gradients():
            value, logits = distance(original, outputs, host.masks(batch, original))
        if host.head and host.head.matrix is not None and not distances:
            positions[host.head.use] = sum(part.shape[0] for part in original.parts)
        distances.append(value)
    parts = host.team.gathered([distances, *errors.values()])
    distances, *pooled = (list(chain(*lists)) for lists in zip(*parts, strict=True))
    mean, errors = statistics.fmean(distances), dict(zip(errors, pooled, strict=True))
    return Assessment(
        mean if logits else math.sqrt(mean),
        "KL divergence" if logits else "relative error",
        {use: math.sqrt(statistics.fmean(values)) for use, values in errors.items() if values},
        dict(positions),
    )


def latencies(host: Host, models: Sequence[Any], batch: Batch) -> list[float]:
    """Return each model's median seconds for a batch. They take turns, for a few seconds."""
    models, start = [host.for_timing(model) for model in models], time.perf_counter()
    times: list[list[float]] = [[] for _ in models]
    with backend.of(host.like).no_gradients():
        while len(times[0]) < 3 or (len(times[0]) < 8 and time.perf_counter() - start < 5):
            for model, seconds in zip(models, times, strict=True):
                before = time.perf_counter()
                output = next(iter(arrays_in(host.call(model, batch)).values()))
                float(ops.reshape(output, (-1,))[0])  # waits for a device
                seconds.append(time.perf_counter() - before)
    return [statistics.median(seconds[1:]) for seconds in times]
