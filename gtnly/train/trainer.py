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
from gtnly.train.feeder import OnHost

#: From (*state, *batch, *scalars) to the new state and then a vector of scores.
Step: TypeAlias = Callable[..., Sequence[Array]]

#: A model that meets more batch shapes than this runs the later ones uncompiled.
_MAX_COMPILED = 8


class Work(NamedTuple):
    """The arguments of several steps."""

    #: The data. An input that stays on the host comes as each step's batch.
    sources: Sequence[Array]
    #: Each step's rows of the sources; or None for one step, on all of them.
    rows: Array | None
    #: Vectors with an entry for each step.
    scalars: Sequence[Array]

    def arguments(self, backend: Backend, i: Array) -> list[Array]:
        """Return the batch and the scalars of one step."""
        batch = self.sources
        if self.rows is not None:
            rows = self.rows[i]
            batch = [x[i] if isinstance(x, OnHost) else backend.take(x, rows, 0) for x in batch]
        return [*batch, *(x[i] for x in self.scalars)]


#: From a state and some work, to the last state and each step's scores.
Steps: TypeAlias = Callable[[Sequence[Array], Work], tuple[Sequence[Array], Array]]


class Trainer:
    """Repeats a step. Given leave to compile, it replays a recording of the step."""

    #: Whether there is a compiler for `jit` to ask for.
    has_compiler = False

    def __init__(self, backend: Backend, jit: bool, alone: bool) -> None:
        if jit and not self.has_compiler:
            raise ValueError(
                f"compile='jit' needs the pytorch or tensorflow backend; the model is on "
                f"{backend.name}, whose steps are recorded and replayed."
            )
        self.backend, self.jit, self.alone = backend, jit, alone
        self._compiled: dict[Hashable, Steps] = {}
        self._parts: dict[Hashable, Step] = {}
        _keep_freed_memory()

    def run(
        self, step: Step, variant: Hashable, state: Sequence[Array], work: Work, capacity: int
    ) -> tuple[Sequence[Array], np.ndarray]:
        """Do the work. With a `capacity`, compile `step` for up to that many steps at a time.

        Steps that share a `variant` and shapes must do the same.
        """
        key = variant, capacity, *((tuple(x.shape), x.dtype) for x in work.sources)
        # The loop reports NaN and overflow, with their cause.
        with np.errstate(all="ignore"), self.backend.deferred_checks():
            if capacity and key not in self._compiled and len(self._compiled) < _MAX_COMPILED:
                try:
                    self._compiled[key] = self.compile(
                        step, state, work.arguments(self.backend, 0), capacity
                    )
                except Exception as error:
                    if self.jit:
                        error.add_note("The step could not be compiled. Try without compile='jit'.")
                        raise
                    # The code needs real arrays. If it is at fault, running it will say so.
                    self._compiled[key] = self.repeated(step)
            state, scores = (self._compiled.get(key) or self.repeated(step))(state, work)
        return state, ops.to_numpy(scores)

    def compile(
        self, step: Step, state: Sequence[Array], example: Sequence[Array], capacity: int
    ) -> Steps:
        return self.repeated(record(self.backend, step, [*state, *example]))

    def on_replica(self, function: Step, variant: Hashable) -> Step:
        """Return the part of a step that one of several workers computes on its own."""
        return function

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


def trainer_for(backend: Backend, jit: bool, alone: bool) -> Trainer:
    kind = Trainer
    if backend.name not in ("numpy", "cupy"):
        kind = importlib.import_module(f"gtnly.train.{backend.name}").TRAINER
    return kind(backend, jit, alone)
