"""Measure what a group of layers should do, given the layers already compressed before them.

A layer's inputs have drifted by then. Its target is the matrix that best maps the drifted inputs to
the original model's outputs, so it makes up for earlier errors as far as a matrix can.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gtnly import ops
from gtnly.backend import Array
from gtnly.compression.fitting import Problem
from gtnly.compression.host import Batch, Host, Use, Weight
from gtnly.compression.metrics import MAX_FULL, Metric, Moments, local
from gtnly.compression.student import Call, Student, kept
from gtnly.compression.survey import Survey, input_metric

_STAGES = 6


def stages(weights: Sequence[Weight]) -> Iterator[list[Weight]]:
    """Cut the layers into a few groups, each of which takes a pass and holds its moments."""
    count = -(-len(weights) // _STAGES)
    room = max(sum(weight.size for weight in weights) // 2, 2**24)
    group: list[Weight] = []
    for weight in weights:
        if group and (len(group) == count or sum(w.shape[1] ** 2 for w in (*group, weight)) > room):
            yield group
            group = []
        group.append(weight)
    if group:
        yield group


class Regression:
    """The moments of a layer's inputs, and of what its outputs lack against the original's."""

    def __init__(self, weight: Weight) -> None:
        self.weight, self.use = weight, weight.uses[0]
        self.inputs = Moments(weight.shape[1] <= MAX_FULL, centred=self.use.bias is not None)
        self.cross: Array = 0
        self.lack: Array = 0

    def add(self, x: Array, weights: Array, lack: Array) -> None:
        x = self.inputs.add(x, weights)
        if lack is not None:
            self.cross += ops.matmul(lack, x, transpose_a=True)
            self.lack += ops.sum(lack * weights, 0)

    def problem(self, outs: Metric) -> Problem:
        second, target = self.inputs.second(), local(self.weight.matrix)
        self.inputs.products = None
        ins = input_metric(second, self.inputs.rows)
        if ins.full and not isinstance(self.cross, int):
            cross = (self.cross - self.lack[:, None] * self.inputs.offset) / self.inputs.weight
            target = target + ins.divided(cross / ins.scale)
        self.cross = 0
        return Problem(target, outs, ins)

    def bias(self, matrix: Array) -> Array:
        """Return the bias that gives the original's mean output with another matrix."""
        shift = ops.matmul(local(self.weight.matrix) - matrix, self.inputs.mean[:, None])[:, 0]
        return local(self.use.bias) + shift + self.lack / self.inputs.weight


def measured(
    host: Host,
    student: Student,
    weights: Sequence[Weight],
    survey: Survey,
    batches: Iterable[Batch],
) -> dict[Weight, Regression]:
    """Run both models on the survey's batches, as far as these layers."""
    found = {weight.uses[0]: Regression(weight) for weight in weights if weight.plain}
    for samples, batch in zip(survey.samples, batches, strict=False):
        if uses := found.keys() & samples.keys():
            _add(host, student, batch, {use: samples[use] for use in uses}, found)
    return {
        regression.weight: regression for regression in found.values() if regression.inputs.rows
    }


def _add(
    host: Host,
    student: Student,
    batch: Batch,
    samples: dict[Use, list[Any]],
    found: dict[Use, Regression],
) -> None:
    def sample_for(use: Use, n: int, call: Call) -> Any:
        # A model that routes its inputs may call a layer on other positions once it is compressed.
        sample = samples[use][n] if n < len(samples[use]) else None
        return sample if sample and use.positions(call.y) == sample.positions else None

    def original(use: Use, n: int, call: Call) -> Array:
        if student.layers:
            return kept(call.y)
        if sample := sample_for(use, n, call):
            x = sample.inputs(use, call.x)
            found[use].add(x, sample.weights_for(x), None)
        return None

    def drifted(use: Use, n: int, call: Call) -> Array:
        y = wanted[use][n] if n < len(wanted.get(use, ())) else None
        if y is None or tuple(y.shape) != tuple(call.y.shape):
            return None
        if sample := sample_for(use, n, call):
            x, lack = sample.inputs(use, call.x), sample.outputs(use, y - call.y)
            found[use].add(x, sample.weights_for(x), lack)
        return y  # so that later layers of the group do not make up for the same error again

    calls = sum(map(len, samples.values()))
    wanted = Student().record(host, batch, samples, original, calls)[1]
    if student.layers:
        student.record(host, batch, samples, drifted, calls, replace=True)
