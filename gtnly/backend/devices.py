"""The names of devices, which are the same on every backend."""

from __future__ import annotations

import os
import re
from typing import Any, NamedTuple


class Device(NamedTuple):
    """A kind, such as ``"cpu"`` or ``"cuda"``, and which one of that kind."""

    kind: str
    number: int | None = None

    def __str__(self) -> str:
        return self.kind if self.number is None else f"{self.kind}:{self.number}"


CPU = Device("cpu")


def named(name: Any) -> Device:
    """Read a name such as ``"cuda:1"``. Under torchrun, ``"cuda"`` is the worker's own GPU."""
    match = re.fullmatch(r"([a-z]+)(?::(\d+))?", str(name).lower())
    if match is None:
        raise ValueError(f"device must be a name such as 'cpu', 'cuda' or 'cuda:1'; got {name!r}.")
    kind = "cuda" if match[1] == "gpu" else match[1]
    number = match[2] or (os.environ.get("LOCAL_RANK") if kind == "cuda" else None)
    return Device(kind, None if number is None else int(number))
