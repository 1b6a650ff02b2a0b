"""Save a model as a folder of JSON and safetensors, and load it on any backend."""

from __future__ import annotations

from os import PathLike
from typing import Any

from gtnly import backend
from gtnly.module import Module, require_module
from gtnly.storage import folder
from gtnly.storage.description import describe, rebuild
from gtnly.storage.errors import FormatError

__all__ = ["FormatError", "load", "save"]


def save(model: Module, path: str | PathLike[str]) -> None:
    """Write one of gtnly's own models, as `gt.save` describes."""
    require_module(model, "gt.save")
    description, arrays = describe(model)
    folder.write(path, {"modules": description}, arrays)


def load(path: str | PathLike[str], like: Module | None = None) -> Any:
    """Read one of gtnly's own models, as `gt.load` describes."""
    if like is not None:
        require_module(like, "like=")
    contents, arrays = folder.read(path, backend.current())
    return rebuild(contents.get("modules"), arrays, None if like is None else like.bind({})).eval()
