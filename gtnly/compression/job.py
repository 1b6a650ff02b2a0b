"""Take layers to a size: survey them, spend the budget, fit them in stages, and heal."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gtnly import ops
from gtnly.backend import Array
from gtnly.compression import budget, correction, formats, healing, steps
from gtnly.compression.assessment import assess
from gtnly.compression.calibration import Calibration
from gtnly.compression.fitting import Fitted, Problem
from gtnly.compression.formats import Candidate
from gtnly.compression.host import Host, Weight
from gtnly.compression.metrics import Metric, local
from gtnly.compression.settings import Settings
from gtnly.compression.student import Student, find_head
from gtnly.compression.survey import Survey, survey
from gtnly.compression.trials import scaled_energies
from gtnly.decompose import run

#: The search for `max_drift` compresses the model at most this many times.
_ATTEMPTS = 6
#: Trying each layer in turn takes several batches only within this many multiply-adds.
_TRIAL_WORK = 6e12


class Outcome(NamedTuple):
    student: Student
    healed: healing.Healed | None = None


class Job:
    """Compresses the selected weights to any size, from one survey."""

    def __init__(
        self, host: Host, weights: list[Weight], data: Calibration | None, settings: Settings
    ) -> None:
        self.host, self.weights, self.data, self.settings = host, weights, data, settings
        self.survey: Survey | None = None
        self.stuck: list[Weight] = []
        for weight in weights:
            if not math.isfinite(float(ops.max(ops.abs(local(weight.matrix))))):
                raise ValueError(f"The weights of {weight.name} hold NaN or infinity.")
        if data is not None:
            host.head = find_head(host, next(data.fitting()), weights)
            batches = _ticking(data.fitting(), "surveying")
            self.survey = survey(host, weights, batches, min(settings.keep or 0.5, 0.7))
            each = len(weights) * self.survey.work / len(self.survey.samples)
            count = int(np.clip(_TRIAL_WORK * host.pace / (each + 1), 1, 4))
            unseen = itertools.islice(data.endless(len(self.survey.samples)), count)
            self.energies = scaled_energies(host, self.survey, host.team.broadcast(list(unseen)))
            self.stuck = [weight for weight in weights if weight not in self.survey.findings]

    def plan(self, keep: float) -> budget.Plan:
        format = self.settings.format
        allowed = budget.allowed(self.weights, keep, format, self.stuck)
        if self.survey is None:
            return budget.evenly(self.weights, allowed, format)
        return budget.spent(self.energies, allowed, format)

    def at(self, keep: float | None) -> Outcome:
        """Compress to a share of the parameters, or with None to the rank in the settings."""
        sizes = None if keep is None else self.plan(keep).sizes
        order = self.weights if self.survey is None else self.survey.findings
        student = self._fitted([w for w in order if sizes is None or w in sizes], sizes or {})
        heal, data = self.settings.heal, self.data
        if not (heal and student.layers and self.survey and data) or data.single:
            return Outcome(student)
        large = self.survey.large

        def drift(rough: bool) -> float:
            with self.host.fast(rough and large):
                return assess(self.host, student, data.held_back()).drift

        healed = healing.heal(
            self.host,
            student,
            data,
            drift,
            None if heal is True else heal,
            large,
            lambda done: run.tick(stage=f"healing, {done:.0%}"),
        )
        return Outcome(student, healed)

    def within_drift(self, limit: float) -> Outcome:
        """Search for the smallest model whose held-back drift is within a limit."""
        assert self.data is not None
        total = sum(weight.size + weight.fixed for weight in self.weights)
        lowest = budget.least(self.weights, self.settings.format, self.stuck) / total
        best, low, high, keep = Outcome(Student()), lowest, 1.0, max(0.5, lowest)
        for _ in range(_ATTEMPTS):
            outcome = self.at(keep)
            found = assess(self.host, outcome.student, self.data.held_back())
            best, low, high = (outcome, low, keep) if found.drift <= limit else (best, keep, high)
            if 0.9 * limit <= found.drift <= limit or high - low < 0.03 * high:
                break
            # The survey's estimate, scaled to what was measured, says where to try next.
            ratio = min(0.95 * limit / (found.drift or 1e-30), 1e6)
            harm = self.plan(keep).harm * ratio ** (1 if found.measure.startswith("KL") else 2)
            grid = np.linspace(low, high, 22)[2:-2].tolist()
            keep = next((k for k in grid if self.plan(k).harm <= harm), grid[-1])
        return best

    def _fitted(self, weights: list[Weight], sizes: dict[Weight, int]) -> Student:
        student, host = Student(), self.host
        for group in correction.stages(weights):
            found: dict[Weight, correction.Regression] = {}
            if self.survey and self.data:
                with host.fast(self.survey.large and not self.settings.rank):
                    batches = _ticking(self.data.fitting(), f"measuring from {group[0].name}")
                    found = correction.measured(host, student, group, self.survey, batches)
            own = {}
            for n, weight in enumerate(group):
                fitter = self.survey.fitters[weight] if self.survey else n % host.team.size
                if fitter == host.team.rank:
                    run.tick(stage=f"fitting layer {weights.index(weight) + 1} of {len(weights)}")
                    own[weight] = self._fit(weight, sizes.get(weight), found.pop(weight, None))
            results = host.gathered(own)
            for weight in group:
                operator, biases, guides = results[weight]
                student.guides.update(zip(map(id, operator.cores), guides, strict=False))
                for use, bias in zip(weight.uses, biases, strict=True):
                    student.add(use, use.layer(operator, bias))
        return student

    def _fit(
        self, weight: Weight, size: int | None, found: correction.Regression | None
    ) -> tuple[Any, list[Array], list[steps.Guide]]:
        """Return the operator, each use's bias, and for healing a guide for each core."""
        options = self._candidates(weight, size)
        if self.settings.dry_run:
            return options[0].layout.blank(options[0].rank), [None] * len(weight.uses), []
        problem = self._problem(weight, found)
        best: Fitted | None = None
        for layout, rank in options:
            fitted = problem.fitted(layout, rank, math.inf if best is None else best.error)
            # A slower format must earn its place.
            best = fitted if best is None or fitted.error < 0.97 * best.error else best
        assert best is not None
        dtype = ops.dtype(problem.target)
        operator = best.layout.operator(best.arrays, dtype, like=weight.matrix)
        guides, biases = [], []
        if self.survey is not None and self.settings.heal:
            guides = steps.guides(operator, problem.outs, problem.ins, found and found.inputs.mean)
        for use in weight.uses:
            bias = use.bias if found is None or use.bias is None else found.bias(best.matrix)
            biases.append(None if bias is None else ops.tensor(bias, dtype, like=weight.matrix))
        return operator, biases, guides

    def _problem(self, weight: Weight, found: correction.Regression | None) -> Problem:
        findings = self.survey and self.survey.findings[weight]
        if findings and found:
            return found.problem(findings.outs)
        matrix = local(weight.matrix)
        outs, ins = (Metric.identity(size, matrix) for size in weight.shape)
        return Problem(matrix, *((findings.outs, findings.ins or ins) if findings else (outs, ins)))

    def _candidates(self, weight: Weight, size: int | None) -> list[Candidate]:
        format = self.settings.format
        if size is None:
            return [formats.at_rank(weight, format, self.settings.rank or 1)]
        if format or self.settings.dry_run:
            return [formats.within(weight, format or "lowrank", size)]
        return list(formats.candidates(weight, size))


def _ticking(items: Iterator[Any], stage: str) -> Iterator[Any]:
    for item in items:
        run.tick(stage=stage)
        yield item
