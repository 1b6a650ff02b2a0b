"""Run many training steps. This trainer serves NumPy and CuPy; the others adapt it."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gtnly import ops
from gtnly.autodiff import record
from gtnly.backend import Array, Backend

#: From (*state, *batch, *scalars) to the new state and then a vector of scores.
Step: TypeAlias = Callable[..., Sequence[Array]]

#: A model that meets more batch shapes than this runs the later ones uncompiled.
_MAX_COMPILED = 8


class Work(NamedTuple):
    """The arguments of several steps."""

    sources: Sequence[Array]
    #: Each step's rows of the sources; or None for one step, on all of them.
    rows: Array | None
    #: Vectors with an entry for each step.
    scalars: Sequence[Array]

    def arguments(self, backend: Backend, i: Array) -> list[Array]:
        """Return the batch and the scalars of one step."""
        batch = [x if self.rows is None else backend.take(x, self.rows[i], 0) for x in self.sources]
        return [*batch, *(x[i] for x in self.scalars)]


#: From a state and some work, to the last state and each step's scores.
Steps: TypeAlias = Callable[[Sequence[Array], Work], tuple[Sequence[Array], Array]]


class Trainer:
    """Repeats a step. Given leave to compile, it replays a recording of the step."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._compiled: dict[Hashable, Steps] = {}
        _keep_freed_memory()

    def run(
        self, step: Step, variant: Hashable, state: Sequence[Array], work: Work, capacity: int
    ) -> tuple[Sequence[Array], np.ndarray]:
        """Do the work. With a `capacity`, compile `step` for up to that many steps at a time.

        Steps that share a `variant` and shapes must do the same.
        """
        key = variant, capacity, *((tuple(x.shape), x.dtype) for x in work.sources)
        with np.errstate(all="ignore"):  # the loop reports NaN and overflow, with their cause
            if capacity and key not in self._compiled and len(self._compiled) < _MAX_COMPILED:
                try:
                    self._compiled[key] = self.compile(
                        step, state, work.arguments(self.backend, 0), capacity
                    )
                except Exception:
                    # The code needs real arrays. If it is at fault, running it will say so.
                    self._compiled[key] = self.repeated(step)
            state, scores = (self._compiled.get(key) or self.repeated(step))(state, work)
        return state, ops.to_numpy(scores)

    def compile(
        self, step: Step, state: Sequence[Array], example: Sequence[Array], capacity: int
    ) -> Steps:
        return self.repeated(record(self.backend, step, [*state, *example]))

    def repeated(self, step: Step) -> Steps:
        def steps(state: Sequence[Array], work: Work) -> tuple[Sequence[Array], Array]:
            scores = []
            for i in range(work.scalars[0].shape[0]):
                *state, score = step(*state, *work.arguments(self.backend, i))
                scores.append(score)
            return state, ops.reshape(self.backend.concatenate(0, *scores), (len(scores), -1))

        return steps


@functools.cache
def _keep_freed_memory() -> None:
    """Once glibc has freed a block this large, it keeps smaller ones for reuse.

    Otherwise it hands a step's arrays back to the system, and a fifth of the next is page faults.
    """
    np.empty(31 * 2**20, "uint8")


def trainer_for(backend: Backend) -> Trainer:
    if backend.name in ("numpy", "cupy"):
        return Trainer(backend)
    trainer: Trainer = importlib.import_module(f"gtnly.train.{backend.name}").TRAINER(backend)
    return trainer
