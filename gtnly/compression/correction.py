"""Measure what a group of layers should do, given the layers already compressed before them.

A layer's inputs have drifted by then. Its target is the matrix that best maps the drifted inputs to
the original model's outputs, so it makes up for earlier errors as far as a matrix can.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gtnly import ops
from gtnly.backend import Array
from gtnly.compression.fitting import Problem
from gtnly.compression.host import Batch, Host, Use, Weight
from gtnly.compression.metrics import MAX_FULL, Metric, Moments, local
from gtnly.compression.student import Call, Student, kept
from gtnly.compression.survey import MOST_BATCHES, Sample, Survey, input_metric
from gtnly.teams import Team

_STAGES = 6
#: A pass reads batches beyond the survey's, while rows are short, up to this many multiply-adds.
_WORK = 6e12
#: Stands for the sample of a call that the survey did not see.
_ANYWHERE: Any = object()


def stages(weights: Sequence[Weight]) -> Iterator[list[Weight]]:
    """Cut the layers into a few groups, each of which takes a pass and holds its moments."""
    count = -(-len(weights) // _STAGES)
    room = max(sum(weight.size for weight in weights) // 2, 2**26)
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
        #: The cross moments of two halves of the batches, and the sums of what is lacking in each.
        self.cross: list[Array] = [0, 0]
        self.lacks: list[Array] = [0, 0]

    def add(self, x: Array, weights: Array, lack: Array, half: int) -> None:
        x = self.inputs.add(x, weights)
        if lack is not None:
            self.cross[half] += ops.matmul(lack, x, transpose_a=True)
            self.lacks[half] += ops.sum(lack * weights, 0)

    def pool(self, team: Team, owner: int) -> None:
        """Hand every worker's moments to the one that is to fit this weight."""
        parts = team.gathered((self.inputs, self.cross, self.lacks), owner)
        for inputs, cross, lacks in parts[:owner] + parts[owner + 1 :]:
            shift = self.inputs.absorb(inputs)
            for half in (0, 1):
                self.cross[half] += cross[half]
                self.lacks[half] += lacks[half]
                if shift is not None and not isinstance(lacks[half], int):
                    self.cross[half] += lacks[half][:, None] * shift

    def problem(self, outs: Metric) -> Problem:
        second, target = self.inputs.second(), local(self.weight.matrix)
        self.inputs.products = None
        ins = input_metric(second, self.inputs.rows)
        del second
        halves = [
            (cross - lack[:, None] * self.inputs.offset) / (self.inputs.weight * ins.scale)
            for cross, lack in zip(self.cross, self.lacks, strict=True)
            if ins.full and not isinstance(cross, int)
        ]
        self.cross = []
        return Problem(target + _trusted(halves, outs, ins) if halves else target, outs, ins)

    def bias(self, matrix: Array) -> Array:
        """Return the bias that gives the original's mean output with another matrix."""
        shift = ops.matmul(local(self.weight.matrix) - matrix, self.inputs.mean[:, None])[:, 0]
        return local(self.use.bias) + shift + sum(self.lacks) / self.inputs.weight


def _trusted(halves: Sequence[Array], outs: Metric, ins: Metric) -> Array:
    """Return the correction, less what two halves of the data disagree about.

    Rare inputs would otherwise be fitted to the few samples that have them.
    """
    values, vectors = ins.eigen
    whole = ops.matmul(sum(halves[1:], halves[0]), vectors)
    if len(halves) == 2:
        size, noise = (
            ops.sum(outs.times(x) * x, 1)
            for x in map(ops.transpose, (whole, ops.matmul(halves[0] - halves[1], vectors)))
        )
        whole = whole * (ops.relu(size - noise) / (size + 1e-35))
    return ops.matmul(whole / values, vectors, transpose_b=True)


def measured(
    host: Host,
    student: Student,
    weights: Sequence[Weight],
    survey: Survey,
    batches: Iterable[Batch],
) -> dict[Weight, Regression]:
    """Run both models as far as these layers, on the survey's batches and maybe on more.

    The result has the weights that this worker is to fit.
    """
    found = {weight.uses[0]: Regression(weight) for weight in weights if weight.plain}
    most = max(len(survey.samples), _WORK * host.pace / (survey.work + 1) * len(survey.samples))
    for number, batch in enumerate(itertools.islice(batches, int(min(most, MOST_BATCHES)))):
        surveyed = survey.samples[number] if number < len(survey.samples) else {}
        blind = not any(
            float(ops.min(ops.cast(x, "float32"))) == 0 for x in host.masks(batch, None)
        )
        samples = {use: surveyed[use] for use in found if use in surveyed}
        for use, regression in found.items():
            findings, usual = survey.findings[regression.weight], survey.samples[0].get(use)
            if usual and blind and findings.unpadded and regression.inputs.rows < findings.needed:
                samples.setdefault(use, [_ANYWHERE] * len(usual))
        if samples:
            _add(host, student, batch, samples, found, number % 2)
        elif not surveyed:
            break
    for regression in found.values():
        regression.pool(host.team, survey.fitters[regression.weight])
    own = (x for x in found.values() if survey.fitters[x.weight] == host.team.rank)
    return {regression.weight: regression for regression in own if regression.inputs.rows}


def _add(
    host: Host,
    student: Student,
    batch: Batch,
    samples: dict[Use, list[Any]],
    found: dict[Use, Regression],
    half: int,
) -> None:
    def sample_for(use: Use, n: int, call: Call) -> Any:
        sample = samples[use][n] if n < len(samples[use]) else None
        if sample is _ANYWHERE:
            return Sample.even(use.positions(call.y))
        # A model that routes its inputs may call a layer on other positions once it is compressed.
        return sample if sample and use.positions(call.y) == sample.positions else None

    def original(use: Use, n: int, call: Call) -> Array:
        if student.layers:
            return kept(call.y)
        if sample := sample_for(use, n, call):
            x = sample.inputs(use, call.x)
            found[use].add(x, sample.weights_for(x), None, half)
        return None

    def drifted(use: Use, n: int, call: Call) -> Array:
        y = wanted[use][n] if n < len(wanted.get(use, ())) else None
        if y is None or tuple(y.shape) != tuple(call.y.shape):
            return None
        if sample := sample_for(use, n, call):
            x, lack = sample.inputs(use, call.x), sample.outputs(use, y - call.y)
            found[use].add(x, sample.weights_for(x), lack, half)
        return y  # so that later layers of the group do not make up for the same error again

    calls = sum(map(len, samples.values()))
    wanted = Student().record(host, batch, samples, original, calls)[1]
    if student.layers:
        student.record(host, batch, samples, drifted, calls, replace=True)
