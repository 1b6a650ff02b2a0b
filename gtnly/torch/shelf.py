"""Keep tensors in a temporary file, from which the system pages them in as they are read."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

_ALIGNMENT = 64


class Shelf:
    """A file with no name. What is taken from it stays valid after `close`."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (`close` does it)

    def close(self) -> None:
        self.file.close()

    def put(self, value: Any) -> Callable[[], Any]:
        """Write the tensors in nested containers. Return a function that maps a copy of them."""
        leaves, structure = tree_flatten(value)
        start, places = self.file.seek(0, 2), {}
        for n, x in enumerate(leaves):
            if isinstance(x, torch.Tensor) and x.numel():
                data = x.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
                offset = self.file.tell() - start
                places[n], leaves[n] = (slice(offset, offset + len(data)), x.dtype, x.shape), None
                self.file.write(data.data)
                self.file.write(bytes(-len(data) % _ALIGNMENT))
        self.file.flush()
        size = self.file.tell() - start

        def mapped() -> Any:
            filled = list(leaves)
            if size:
                memory = torch.from_numpy(np.memmap(self.file, "uint8", "c", start, size))
                for n, (span, dtype, shape) in places.items():
                    filled[n] = memory[span].view(dtype).view(shape)
            return tree_unflatten(filled, structure)

        return mapped

    def hold(self, module: Any) -> Any:
        """Move a module's parameters from memory to the file."""
        parameters = list(module.parameters())
        for parameter, x in zip(parameters, self.put(parameters)(), strict=True):
            parameter.data = x
        return module
