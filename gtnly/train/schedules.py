"""Learning-rate schedules: from the share of training that is done to a factor on the rate."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from gtnly import checks

Schedule: TypeAlias = Callable[[float], float]


def warmup(share: float, then: str | Schedule = "constant") -> Schedule:
    """Rise linearly from a twenty-fifth of the rate over a share of training, then follow `then`.

    >>> schedule = gt.train.warmup(0.2, "linear")
    >>> [round(schedule(done), 2) for done in (0.0, 0.2, 0.6)]
    [0.04, 1.0, 0.5]
    """
    share, rest = checks.number(share, "share", "(0, 1)"), schedule_for(then)
    return lambda done: (
        0.04 + 0.96 * done / share if done < share else rest((done - share) / (1 - share))
    )


def schedule_for(schedule: str | Schedule) -> Schedule:
    return schedule if callable(schedule) else checks.choice(schedule, "schedule", SCHEDULES)


SCHEDULES: dict[str, Schedule] = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}
SCHEDULES["one_cycle"] = warmup(0.3, "cosine")
