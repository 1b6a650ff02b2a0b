"""Reverse-mode differentiation for NumPy and CuPy, and replay of what the tape recorded."""

from __future__ import annotations

from collections.abc import Sequence

from gtnly.autodiff.node import NotReplayableError
from gtnly.autodiff.replay import record, record_passes
from gtnly.autodiff.tape import tape_for
from gtnly.backend.base import Array, Backend, Gradients, Objective

__all__ = ["NotReplayableError", "differentiate", "record", "record_passes"]


def differentiate(backend: Backend, objective: Objective, parameters: Sequence[Array]) -> Gradients:
    """Differentiate with the backend's own engine where it has one, and else on the tape."""
    if type(backend).value_and_grad is Backend.value_and_grad:
        backend = tape_for(backend)
    return backend.value_and_grad(objective, parameters)
