"""Run many training steps. This trainer serves NumPy and CuPy; the others adapt it."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np

from gtnly import ops
from gtnly.autodiff import record
from gtnly.backend import Array, Backend

#: From the state and one batch's arguments, to the new state and then a vector of scores.
Step: TypeAlias = Callable[..., Sequence[Array]]
#: From the state and arguments stacked over batches, to the last state and each batch's scores.
Steps: TypeAlias = Callable[[Sequence[Array], Sequence[Array]], tuple[Sequence[Array], Array]]

#: A model that meets more batch shapes than this runs the later ones uncompiled.
_MAX_COMPILED = 8


class Trainer:
    """Repeats a step. Given leave to compile, it replays a recording of the step."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._compiled: dict[Hashable, Steps] = {}

    def run(
        self,
        step: Step,
        variant: Hashable,
        state: Sequence[Array],
        stacked: Sequence[Array],
        capacity: int,
    ) -> tuple[Sequence[Array], np.ndarray]:
        """Take a step for each batch. With a `capacity`, compile `step` for up to that many.

        Steps that share a `variant` and shapes must do the same.
        """
        key = variant, capacity, *((tuple(x.shape[1:]), x.dtype) for x in stacked)
        with np.errstate(all="ignore"):  # the loop reports NaN and overflow, with their cause
            if capacity and key not in self._compiled and len(self._compiled) < _MAX_COMPILED:
                try:
                    self._compiled[key] = self.compile(step, state, stacked, capacity)
                except Exception:
                    # The code needs real arrays. If it is at fault, running it will say so.
                    self._compiled[key] = repeated(step)
            state, scores = (self._compiled.get(key) or repeated(step))(state, stacked)
        return state, ops.to_numpy(scores)

    def compile(
        self, step: Step, state: Sequence[Array], stacked: Sequence[Array], capacity: int
    ) -> Steps:
        return repeated(record(self.backend, step, [*state, *(x[0, ...] for x in stacked)]))


def repeated(step: Step) -> Steps:
    def steps(state: Sequence[Array], stacked: Sequence[Array]) -> tuple[Sequence[Array], Array]:
        scores = []
        for arguments in zip(*stacked, strict=True):
            *state, score = step(*state, *arguments)
            scores.append(score)
        return state, ops.reshape(ops.concatenate(scores), (len(scores), -1))

    return steps


def trainer_for(backend: Backend) -> Trainer:
    if backend.name in ("numpy", "cupy"):
        return Trainer(backend)
    trainer: Trainer = importlib.import_module(f"gtnly.train.{backend.name}").TRAINER(backend)
    return trainer
