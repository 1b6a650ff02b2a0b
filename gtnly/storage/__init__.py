"""Save a model as a folder of JSON and safetensors, and load it on any backend."""

from __future__ import annotations

from os import PathLike
from typing import Any

from gtnly import backend
from gtnly.module import Module, require_module
from gtnly.storage import folder
from gtnly.storage.description import describe, rebuild
from gtnly.storage.folder import FormatError

__all__ = ["FormatError", "load", "save"]


def save(model: Module, path: str | PathLike[str]) -> None:
    """Write a model into a folder, which is made if need be.

    A model that is already there is replaced in one step, so a save that fails leaves it whole.
    Other files in the folder are left alone.

    Examples
    --------
    >>> gt.save(gt.nn.Linear(gt.TT(64, 64, rank=2)), "layer")
    >>> gt.load("layer").num_parameters()
    320
    """
    require_module(model, "gt.save")
    description, arrays = describe(model)
    folder.write(path, {"modules": description}, arrays)


def load(path: str | PathLike[str], like: Module | None = None) -> Any:
    """Read a saved model onto the current backend. No code is run or imported from the files.

    Parameters
    ----------
    path : str or path
    like : Module, optional
        A model built in the same way, which supplies your own classes and functions. Weights
        and settings come from the folder, and `like` is left as it is.

    Raises
    ------
    FormatError
        If the folder is not a gtnly model, is damaged, or comes from a newer release.
    """
    if like is not None:
        require_module(like, "like=")
    contents, arrays = folder.read(path, backend.current())
    return rebuild(contents.get("modules"), arrays, None if like is None else like.bind({})).eval()
