"""A team on torch.distributed, whose gradients go through DistributedDataParallel."""

from __future__ import annotations

import atexit
import io
from collections.abc import Sequence
from typing import Any

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from gtnly.backend import Array
from gtnly.backend.base import DisconnectedError, Gradients, Objective
from gtnly.teams.base import Team


def joined(like: Array, launched: bool) -> Team:
    """Join the process group that the script has made, or else the launcher's."""
    if not distributed.is_available():
        return Team()
    if launched and not distributed.is_initialized():
        gpus = torch.cuda.is_available() and distributed.is_nccl_available()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo")
        atexit.register(
            lambda: distributed.is_initialized() and distributed.destroy_process_group()
        )
    several = distributed.is_initialized() and distributed.get_world_size() > 1
    return PyTorchTeam(like.device) if several else Team()


class PyTorchTeam(Team):
    def __init__(self, device: torch.device) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self.device = device
        if device.type == "cuda":  # NCCL works on the current one
            torch.cuda.set_device(device)
        self._layout: list[Any] = []

    def gathered(self, value: Any, at: int | None = None) -> list[Any]:
        messages: Any = [None] * self.size if at in (None, self.rank) else None
        torch.save(value, message := io.BytesIO())
        if at is None:
            distributed.all_gather_object(messages, message.getvalue())
        else:
            distributed.gather_object(message.getvalue(), messages, at)
        return [value if n == self.rank else self._read(x) for n, x in enumerate(messages or ())]

    def broadcast(self, value: Any, source: int = 0) -> Any:
        torch.save(value if self.rank == source else None, message := io.BytesIO())
        distributed.broadcast_object_list(messages := [message.getvalue()], source)
        return value if self.rank == source else self._read(messages[0])

    def _read(self, message: bytes) -> Any:
        """Unpack a fellow worker's message, with its tensors on this worker's device."""
        return torch.load(io.BytesIO(message), map_location=self.device, weights_only=False)

    def total(self, x: Array) -> Array:
        distributed.all_reduce(x := x.clone(memory_format=torch.contiguous_format))
        return x

    def differentiate(self, objectives: Sequence[Objective], weights: Sequence[Array]) -> Gradients:
        if (layout := [(x.shape, x.dtype) for x in weights]) != self._layout:
            self._layout, self._model = layout, DistributedDataParallel(_Weights(weights))
        parameters = list(self._model.parameters())
        for parameter, x in zip(parameters, weights, strict=True):
            parameter.data, parameter.grad = x, None
        with torch.enable_grad():
            value, others = self._model(*objectives)
            (value * self.size).backward()  # DDP takes the mean, where a sum is wanted
        value, *others = self.total(torch.stack([value, *others]).detach())
        return value, others, [parameter.grad for parameter in parameters]


class _Weights(torch.nn.Module):
    """The module that DistributedDataParallel watches: any objective, of these weights."""

    def __init__(self, weights: Sequence[Array]) -> None:
        super().__init__()
        self.weights = torch.nn.ParameterList(x.detach().clone() for x in weights)

    def forward(self, objective: Objective) -> tuple[Array, list[Array]]:
        value, others = objective(list(self.weights))
        if not value.requires_grad:
            raise DisconnectedError
        # DDP waits for every weight's gradient, so one that this batch did not use gets zeros.
        return value + torch.cat([x.flatten()[:0] for x in self.weights]).sum(), others
