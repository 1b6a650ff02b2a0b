"""Run a wrapped model from a recording, as one node of torch's graph.

A small layer spends most of its time in Python, and in a node of autograd for each reshape. A
recording has only the kernels, forward and backward. It calls the same ones as the model does.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch

from gtnly.autodiff import record_passes
from gtnly.autodiff.replay import Program
from gtnly.backend import Array
from gtnly.backend.pytorch import BACKEND
from gtnly.backend.pytorch.modes import unwatched

#: The most kinds of call that are recorded, and the most numbers in a recorded call's first input.
_MOST, _LARGEST = 32, 2**22


class _Recording(NamedTuple):
    forward: Program
    backward: Program
    #: The places of the inputs that get a gradient.
    wanted: list[int]


class Replays:
    """A recording for each kind of call, or None if it cannot be made. A copy starts afresh."""

    def __init__(self) -> None:
        self._recordings: dict[Hashable, _Recording | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Replays, ()

    def __call__(self, function: Callable[..., Any], kind: Hashable, inputs: list[Array]) -> Any:
        """Return ``function(*inputs)``. For one `kind`, it must always do the same to them."""
        if not unwatched(*inputs):
            return function(*inputs)
        learning = torch.is_grad_enabled()
        key = (
            kind,
            inputs[0].device,
            *[(x.shape, x.dtype, learning and x.requires_grad) for x in inputs],
        )
        if key not in self._recordings and len(self._recordings) < _MOST:
            self._recordings[key] = _recorded(function, inputs, learning)
        recording = self._recordings.get(key)
        if recording is None:
            return function(*inputs)
        if recording.wanted:
            return _Replay.apply(recording, function, *inputs)
        return recording.forward(*inputs)[0]


def _recorded(
    function: Callable[..., Any], inputs: list[Array], learning: bool
) -> _Recording | None:
    if not 0 < inputs[0].numel() <= _LARGEST:
        return None
    wanted = [n for n, x in enumerate(inputs) if learning and x.requires_grad]
    try:
        with BACKEND.lasting():
            passes = record_passes(BACKEND, function, [x.detach() for x in inputs], wanted)
    except Exception:
        return None  # it needs real tensors, or has better kernels; a fault will show when it runs
    return _Recording(*passes, wanted)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, recording: _Recording, function: Callable[..., Array], *inputs: Array
    ) -> Array:
        output, *kept = recording.forward(*inputs)
        ctx.recording, ctx.function, ctx.count = recording, function, len(inputs)
        ctx.save_for_backward(*inputs, *kept)
        return output.detach()  # a view could not be changed in place

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> tuple[Array, ...]:
        saved, wanted, again = ctx.saved_tensors, ctx.recording.wanted, torch.is_grad_enabled()
        if again or not unwatched(*gradients):  # a higher derivative, or a batch of gradients
            with torch.enable_grad():
                inputs = [x.view_as(x) for x in saved[: ctx.count]]
                output, leaves = ctx.function(*inputs), [inputs[n] for n in wanted]
            found = torch.autograd.grad(output, leaves, gradients, create_graph=again)
        else:
            found = ctx.recording.backward(*saved[ctx.count :], *gradients)
        result: list[Array] = [None] * (2 + ctx.count)
        for n, gradient in zip(wanted, found, strict=True):
            result[2 + n] = gradient
        return tuple(result)
