"""`compress`, `save` and `load`, for gtnly's, PyTorch's, Hugging Face's and Keras's models."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from os import PathLike
from typing import Any

from gtnly import backend, compression, storage
from gtnly.compression.native import NativeHost
from gtnly.forecast import Forecaster
from gtnly.module import Module
from gtnly.storage import FormatError, folder

#: For each of gtnly's packages that serves another library, the class of that library's models.
_HOSTS = {
    "keras": ("keras", "Model"),
    "hf": ("transformers", "PreTrainedModel"),
    "torch": ("torch.nn", "Module"),
}


def _host_of(model: Any, caller: str) -> str | None:
    """Return the package that serves a model, or None for one of gtnly's own."""
    if isinstance(model, Module):
        return None
    for name, (library, kind) in _HOSTS.items():
        if any(
            k.__name__ == kind and k.__module__.startswith(library) for k in type(model).__mro__
        ):
            return name
    raise TypeError(
        f"{caller} takes a gt.Module, a torch.nn.Module or a Keras model; got "
        f"{type(model).__name__}."
    )


def _part(host: str, name: str) -> Any:
    return importlib.import_module(f"gtnly.{host}.{name}")


def compress(
    model: Any,
    keep: float | None = None,
    *,
    calibration: Iterable[Any] | None = None,
    max_drift: float | None = None,
    rank: int | None = None,
    format: str | None = None,
    include: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    heal: bool | int = True,
    weights_only: bool = False,
    dry_run: bool = False,
    device: Any = None,
    by_blocks: bool = False,
    distributed: bool = True,
    seed: int = 0,
    progress: bool | None = None,
) -> tuple[Any, compression.Report]:
    """Return a smaller copy of a pretrained model that behaves like it, and a report.

    Parameters
    ----------
    model : gt.Module, torch.nn.Module or Keras model
        It is left as it is.
    keep : float
        The share of the selected layers' parameters that remains.
    calibration : iterable
        Batches of what the model takes, with no labels: arrays, tuples of arguments, or dicts of
        keyword arguments. A causal language model can do without, and samples its own.
    max_drift : float
        In place of `keep`: the smallest model is sought whose `Report.drift` is at most this.
    rank : int
        In place of `keep`: every selected layer gets this rank, capped at what its shape allows.
    format : {"lowrank", "blast", "tt", "kronecker", "tucker", "cp"}, optional
        By default each layer gets the most accurate one that is faster than the dense layer.
    include, exclude : str or list of str, optional
        Patterns of layer names, such as ``"encoder.*"``. By default all supported layers.
    heal : bool or int
        Whether to distil from the original afterwards, for up to 1,000 steps, 30 passes over the
        data or five minutes; or for how many steps. The result is kept only if held-back data
        improves.
    weights_only : bool
        Use no data. This ruins most models, unless they are then fine-tuned.
    dry_run : bool
        Only check the arguments and report what would be selected. The model returned is None.
    device : str, optional
        Where to compute, such as ``"cuda"``. The result is on the original's device.
    by_blocks : bool
        For a PyTorch model that is larger than memory: compress each of its repeated blocks on its
        own, to the same share, and leave the layers outside them as they are.
    distributed : bool
        Whether, under torchrun, the workers share the data and the layers. All must then make the
        same call, and all get the result.
    seed : int
    progress : bool, optional
        Whether to show progress. By default it is shown on a terminal.

    Examples
    --------
    >>> model = gt.nn.Sequential(gt.nn.Linear(gt.Dense(64, 64), activation="relu"))
    >>> small, report = gt.compress(model, keep=0.5, calibration=np.ones((32, 64)))
    >>> small.num_parameters() <= model.num_parameters() / 2, report.drift < 0.01
    (True, True)
    """
    sizes = keep, max_drift, rank, format
    settings = compression.Settings(
        *sizes, include, exclude, heal, weights_only, dry_run, seed, progress, distributed
    )
    host = _host_of(model, "gt.compress")
    kind = NativeHost if host is None else _part(host, "host").HOST
    if by_blocks and host not in ("torch", "hf"):
        raise TypeError("by_blocks takes a PyTorch or Hugging Face model.")
    with kind.scope():
        if by_blocks:
            return _part("torch", "blocks").compress(kind(model), calibration, settings, device)
        if device is None:
            return compression.compress(kind(model), calibration, settings)
        small, report = compression.compress(kind(kind.moved(model, device)), calibration, settings)
        return None if small is None else kind.moved(small, None, like=model), report


def save(model: Any, path: str | PathLike[str]) -> None:
    """Write a model into a folder, which is made if need be.

    It may be gtnly's own, a `Forecaster`, or one that `compress` returned. A model that is already
    there is replaced in one step, so a save that fails leaves it whole. Other files are left alone.

    Examples
    --------
    >>> gt.save(gt.nn.Linear(gt.TT(64, 64, rank=2)), "layer")
    >>> gt.load("layer").num_parameters()
    320
    """
    host = "forecast" if isinstance(model, Forecaster) else _host_of(model, "gt.save")
    (storage if host is None else _part(host, "saving")).save(model, path)


def load(path: str | PathLike[str], like: Any = None, *, device: Any = None) -> Any:
    """Read a saved model, ready for inference. No code is run or imported from the files.

    gtnly's own models come onto the current backend, and PyTorch's onto torch's default device.

    Parameters
    ----------
    path : str or path
    like : optional
        A model built in the same way, compressed or not, which supplies your own classes and
        functions. Weights and settings come from the folder, and `like` is left as it is.
    device : str, optional
        Such as ``"cuda"``.

    Raises
    ------
    FormatError
        If the folder is not a gtnly model, is damaged, or comes from a newer release.
    """
    host = folder.description(path).get("host")
    if host is not None and (not isinstance(host, str) or host not in (*_HOSTS, "forecast")):
        raise FormatError(f"This release cannot read models from {host!r}. Upgrade gtnly.")
    name = "pytorch" if host in ("torch", "hf") else backend.current().name
    with backend.using(backend.serving(device) if host == "forecast" else name, device):
        return (storage if host is None else _part(host, "saving")).load(path, like)
