"""What one call shares among its parts: its random numbers, and its progress line."""

from __future__ import annotations

import time
from contextvars import ContextVar
from typing import Any

import numpy as np

from gtnly import checks

#: A call that ends within this many seconds shows nothing.
QUIET_SECONDS = 2.0

_current: ContextVar[Run] = ContextVar("run")


class Run:
    """The scope of one call. `progress` is True, False, or None for only on a terminal."""

    def __init__(self, name: str, seed: int = 0, progress: bool | None = None) -> None:
        self.name, self.seed, self.progress = name, checks.count(seed, "seed", 0), progress
        self.rng: np.random.Generator | None = None
        self.bar: Any = None
        self.steps = 0
        self.state: dict[str, Any] = {}

    def __enter__(self) -> None:
        self.start, self.token = time.monotonic(), _current.set(self)

    def __exit__(self, *exception: object) -> None:
        _current.reset(self.token)
        if self.bar is not None:
            self.bar.close()


def rng() -> np.random.Generator:
    """Return the call's generator. It owes nothing to `gt.seed`, and takes nothing from it."""
    run = _current.get()
    run.rng = run.rng or np.random.default_rng(run.seed)
    return run.rng


def tick(**state: Any) -> None:
    """Count a step of work, and note such things as the rank and the error."""
    run = _current.get()
    run.steps += 1
    run.state |= state
    if run.progress is False or time.monotonic() - run.start < QUIET_SECONDS:
        return
    if run.bar is None:
        from tqdm import tqdm  # slow to import, and short calls do without it

        layout = "{desc}: step {n} [{elapsed}{postfix}]"
        hidden = False if run.progress else None
        run.bar = tqdm(desc=run.name, bar_format=layout, disable=hidden, leave=False, miniters=1)
    run.bar.set_postfix(run.state, refresh=False)
    run.bar.update(run.steps - run.bar.n)
