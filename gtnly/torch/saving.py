"""Save a PyTorch model's arrays and compressed layers, and put them into a model like it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from os import PathLike
from typing import Any

import torch

from gtnly import backend, tree
from gtnly.compression.host import operator_of
from gtnly.storage import FormatError, folder
from gtnly.storage.description import describe, rebuild
from gtnly.torch import surgery
from gtnly.torch.layers import Compressed


def _slots(model: Any) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yield the name of each parameter and buffer, the dict that holds it, and its key there."""
    for prefix, module in model.named_modules():
        for holder in (module._parameters, module._buffers):
            yield from (
                (tree.join(prefix, k), holder, k) for k, x in holder.items() if x is not None
            )


def save(model: Any, path: str | PathLike[str], /, **contents: Any) -> None:
    layers = {
        name: describe(module._guest.blueprint.build(module._arrays()))[0]
        for name, module in model.named_modules()
        if isinstance(module, Compressed)
    }
    arrays, first, names = {}, dict[int, str](), {}
    for name, holder, key in _slots(model):
        names[name] = first.setdefault(id(holder[key]), name)
        arrays[names[name]] = holder[key]
    if any(name.endswith("_extra_state") for name in model.state_dict()):
        raise ValueError("The model has extra state that is not a tensor, which would be lost.")
    shared = {name: first[id(x)] for name, x in model.named_parameters(remove_duplicate=False)}
    contents = {"host": "torch", **contents, "layers": layers, "names": names | shared}
    frozen = [name for name, x in model.named_parameters() if not x.requires_grad]
    folder.write(path, {**contents, "frozen": frozen, "derived": sorted(_derived(model))}, arrays)


def _derived(model: Any) -> set[str]:
    """Return the buffers that a model makes for itself. They come and go as its code changes."""
    return {name for name, _ in model.named_buffers()} - model.state_dict().keys()


def load(path: str | PathLike[str], like: Any, build: Callable[[Any], Any] | None = None) -> Any:
    """Read a model. Without `like`, `build` makes one from the folder's description."""
    if like is None and build is None:
        raise FormatError(
            "The folder holds a PyTorch model of your own class. Code is never saved, so build the "
            "model as it was before compression, and call gt.load(path, like=model)."
        )
    if like is not None and not isinstance(like, torch.nn.Module):
        raise TypeError(f"like= must be a torch.nn.Module here; got {type(like).__name__}.")
    contents, arrays = folder.read(path, backend.get("pytorch"))
    try:
        if like is None and build is not None:
            return _filled(build(contents), contents, arrays)
        return _filled(like, contents, arrays)
    except FormatError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise FormatError(f"The saved model is damaged, or `like` is another: {error!r}") from error


def _filled(like: Any, contents: dict[str, Any], arrays: dict[str, Any]) -> Any:
    names, like = contents["names"], surgery.unpacked(like, contents["layers"])
    replacements = {}
    for name, description in contents["layers"].items():
        prefix = f"{name}." * bool(name)
        own = {k.removeprefix(prefix): arrays[v] for k, v in names.items() if k.startswith(prefix)}
        with backend.using("pytorch"):
            layer, old = rebuild(description, own, None), like.get_submodule(name)
        new = replacements[old] = Compressed(layer, old)
        shape = new.weight_shape[:: -1 if hasattr(old, "nf") else 1]
        if operator_of(layer).shape != (shape[0], math.prod(shape[1:])):
            raise FormatError(f"`like` is another model: its {name} has a weight of shape {shape}.")
    model = surgery.copied(like, replacements, share=True)

    slots, made = list(_slots(model)), dict[str, Any]()
    needed, derived = set(names.values()) - set(contents.get("derived", ())), _derived(model)
    if lost := needed - {names.get(name) for name, _, _ in slots}:
        raise FormatError(f"`like` is another model: it has no {min(lost)}.")
    for name, holder, key in slots:
        if name not in names and name in derived:
            continue
        if name not in names:
            raise FormatError(f"`like` is another model: the saved one has no {name}.")
        x = arrays[names[name]]
        if isinstance(holder[key], torch.nn.Parameter):
            x = x.reshape(1) if not x.ndim and holder[key].shape == (1,) else x
            if x.shape != holder[key].shape:
                raise FormatError(
                    f"`like` is another model: its {name} has the shape "
                    f"{tuple(holder[key].shape)}, but the saved one has {tuple(x.shape)}."
                )
            x = torch.nn.Parameter(x, names[name] not in contents["frozen"])
        holder[key] = made.setdefault(names[name], x)
    return model.eval()
