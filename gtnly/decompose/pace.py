"""Momentum for alternating methods, and when to stop them."""

from __future__ import annotations

import math

from gtnly.decompose import run


class Pace:
    """Follows the relative error from sweep to sweep.

    Momentum grows as Nesterov's does, and starts again whenever the error rises. The sweeps end
    at `target`, at `limit`, or once `patience` of them gain less than the share `gain` each.
    """

    def __init__(self, limit: int, target: float, gain: float, patience: int) -> None:
        self.limit, self.target, self.gain, self.patience = limit, target, gain, patience
        self.errors: list[float] = []
        self.best, self.streak = math.inf, 0
        self.stalled = False

    @property
    def done(self) -> bool:
        return self.stalled or self.best <= self.target or len(self.errors) >= self.limit

    @property
    def momentum(self) -> float:
        return max(0, self.streak - 1) / (self.streak + 1)

    def improved(self, error: float) -> bool:
        """Note a sweep's error, and return whether it is the lowest yet."""
        better, plain = error < self.best, self.momentum == 0
        settled = error > self.best * (1 - self.gain / 20) and (plain or better)
        self.best, self.streak = (error, self.streak + 1) if better else (self.best, 0)
        self.errors.append(self.best)
        earlier = self.errors[-1 - self.patience] if len(self.errors) > self.patience else math.inf
        self.stalled = settled or self.best > earlier * (1 - self.gain * self.patience)
        run.tick(error=self.best)
        return better
