"""What the methods that solve for one factor at a time share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

from gtnly.decompose.dense import DenseTensor
from gtnly.decompose.methods.base import Factors, Fit, Method, Source
from gtnly.decompose.methods.tt import by_rank
from gtnly.decompose.methods.tucker import compress, lost
from gtnly.decompose.pace import Pace
from gtnly.ranks import Ranks

#: The most sweeps, unless the user gives a number.
SWEEPS = 500
#: The sweeps by which a start is judged.
_TRIAL = 12


class Alternating(Method):
    """Alternating least squares with momentum, from the best of several starts."""

    def ahead(self, previous: Factors, current: Factors, momentum: float) -> Factors:
        pairs = zip(previous, current, strict=True)
        return [new if new is None else new + momentum * (new - old) for old, new in pairs]

    def refined(self, tensor: Source, fit: Fit, pace: Pace, outside: float = 0.0) -> Fit:
        """Sweep until the pace ends. `outside` is an error beyond the tensor, which adds to it."""
        if self.sweeps == 0:  # a start's error is only a guess, which a sweep would have replaced
            return Fit(fit.factors, self.error(tensor, fit.factors))
        previous, least = fit.factors, 4 * tensor.eps + outside / 200
        while not pace.done:
            start = fit.factors
            start = self.ahead(previous, start, pace.momentum) if pace.momentum else start
            trial = self.sweep(tensor, Fit(start, math.hypot(fit.error, outside)))
            if pace.improved(math.hypot(trial.error, outside)):
                previous, fit = fit.factors, trial
            if trial.error <= least:
                break
        return fit

    def pace(self, target: float, gain: float = 1e-4, patience: int = 10) -> Pace:
        return Pace(SWEEPS if self.sweeps is None else self.sweeps, target, gain, patience)

    def best_of(
        self,
        tensor: Source,
        starts: Iterable[Factors],
        target: float,
        outside: float = 0.0,
        gain: float = 1e-4,
    ) -> Fit:
        """Give each start a few sweeps, and go on with the best."""
        trials = []
        for factors in starts:
            pace = self.pace(target, gain)
            pace.limit, limit = min(pace.limit, _TRIAL), pace.limit
            fit = self.refined(tensor, Fit(factors, 1e-3), pace, outside)
            pace.limit = limit
            trials.append((fit, pace))
            if fit.error <= max(target, outside / 10, 1e-7):
                break
        fit, pace = min(trials, key=lambda trial: trial[0].error)
        pace.streak = 0
        return self.refined(tensor, fit, pace, outside)

    def compressed_first(
        self, tensor: DenseTensor, rank: Ranks, sizes: Iterable[int], target: float
    ) -> Fit:
        """Fit a core whose modes have about these sizes, and then polish on the tensor.

        `starts` gives the starts. Factors have their mode on the last axis but one.
        """
        long = {n: size for n, size in enumerate(sizes) if 3 * size <= 2 * tensor.shape[n]}
        if not long or tensor.size <= 2**15:
            return self.best_of(tensor, self.starts(tensor, rank), target)
        core, bases, steps = compress(tensor, list(long), by_rank(list(long.values())))
        inner, outside = type(self)(core.shape, self.sweeps), math.sqrt(lost(steps) / core.energy)
        factors, error = inner.best_of(core, inner.starts(core, rank), target, outside)
        factors = [x if b is None else b @ x for x, b in zip(factors, bases, strict=True)]
        return self.refined(
            tensor, Fit(factors, math.hypot(error, outside)), self.pace(target, 3e-4, 2)
        )

    def starts(self, tensor: Any, rank: Ranks) -> Iterator[Factors]:
        raise NotImplementedError

    def measured(self, tensor: Source, factors: Factors, squared: float) -> Fit:
        """Accept a squared error from inner products, unless cancellation has ruined it."""
        if squared > 2000 * tensor.eps or not isinstance(tensor, DenseTensor):
            return Fit(factors, math.sqrt(max(squared, 0) + 8 * tensor.eps))
        return Fit(factors, self.error(tensor, factors))
