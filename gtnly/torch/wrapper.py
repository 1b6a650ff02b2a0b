"""A gtnly model as a PyTorch module."""

from __future__ import annotations

import textwrap
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from gtnly import backend
from gtnly.backend.pytorch.modes import exporting
from gtnly.hosting import Guest
from gtnly.module import Module, convert, require_module
from gtnly.torch.replays import Replays


class Wrapped(torch.nn.Module):
    """A gtnly model as a `torch.nn.Module`. Its `state_dict` has the model's paths as keys."""

    def __init__(self, model: Module) -> None:
        super().__init__()
        model = convert(model, "pytorch")
        trainable = model.parameters(trainable=True)
        self._guest, self._replays = Guest(model), Replays()
        self._places: list[tuple[str, ...]] = []
        #: The parameters that are single numbers. FSDP can shard them only as vectors.
        self._scalars: list[int] = []
        for path, array in model.state().items():
            owner, place = self, []
            *folders, leaf = path.split(".")
            for folder in folders:
                place.append(_free_name(owner, folder, reuse=True))
                if place[-1] not in owner._modules:
                    owner.add_module(place[-1], torch.nn.Module())
                owner = getattr(owner, place[-1])
            name = _free_name(owner, leaf, reuse=False)
            if path in self._guest.parameters:
                self._scalars += [len(self._places)] * (not array.ndim)
                array = array if array.ndim else array.reshape(1).clone()
                owner.register_parameter(name, torch.nn.Parameter(array, path in trainable))
            else:
                owner.register_buffer(name, array)
            self._places.append((*place, name))

    def _arrays(self) -> list[torch.Tensor]:
        arrays = []
        for place in self._places:  # by name, since PyTorch's tools replace the tensors
            owner = self
            for name in place[:-1]:
                owner = owner._modules[name]
            array = owner._parameters.get(place[-1])
            arrays.append(getattr(owner, place[-1]) if array is None else array)
        for n in self._scalars:
            arrays[n] = arrays[n][0]
        return arrays

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        for key in state.keys() & {prefix + ".".join(self._places[n]) for n in self._scalars}:
            state[key] = state[key] if state[key].ndim else state[key].reshape(1)
        super()._load_from_state_dict(state, prefix, *args)

    def forward(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        # The first input is named so that exporters take `dynamic_shapes` in the usual form.
        return self._handed_over(self._run(args if x is None else (x, *args), kwargs))

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        guest, training, count = self._guest, self.training, len(args)
        keys = []
        if training and guest.draws:  # from torch's generator, as its dropout is
            keys = [torch.randint(2**31 - 1, (), dtype=torch.int32)]

        def call(*inputs: Any) -> Any:
            key = inputs[count] if keys else None
            return guest(inputs[count + len(keys) :], training, key, *inputs[:count], **kwargs)

        inputs = [*args, *keys, *self._arrays()]
        if kwargs or not (args and guest.repeatable) or exporting():
            return call(*inputs)
        return self._replays(call, (training, count), inputs)

    def _handed_over(self, y: Any) -> Any:
        """Return outputs that a caller can `view`, and that FSDP can hook: it loses a view's."""
        sharded = hasattr(type(self), "unshard")

        def own(x: torch.Tensor) -> torch.Tensor:
            return x.clone(memory_format=torch.contiguous_format) if sharded else x.contiguous()

        return own(y) if isinstance(y, torch.Tensor) else tree_map_only(torch.Tensor, own, y)

    def __repr__(self) -> str:
        table = str(self._guest.blueprint.build(self._arrays()))
        return f"Wrapped(\n{textwrap.indent(table, '  ')}\n)"


def _free_name(owner: torch.nn.Module, name: str, reuse: bool) -> str:
    """Avoid names that a module already has, such as ``type``."""
    while not name or (hasattr(owner, name) and not (reuse and name in owner._modules)):
        name += "_"
    return name


def wrap(model: Module) -> Wrapped:
    """Return a `torch.nn.Module` that owns a copy of a model's weights.

    The model may be on any backend, and TensorLy's setting is neither read nor changed.

    >>> import torch, gtnly.torch
    >>> layer = gtnly.torch.wrap(gt.nn.Linear(gt.TT(64, 64, rank=2)))
    >>> list(layer.state_dict())
    ['bias', 'operator.cores.0', 'operator.cores.1']
    """
    require_module(model, "gtnly.torch.wrap")
    return Wrapped(model)


def unwrap(module: Any) -> Any:
    """Return a gtnly model, on PyTorch, with a copy of a wrapped module's current weights."""
    module = getattr(module, "_orig_mod", module)  # from torch.compile
    if not isinstance(module, Wrapped):
        raise TypeError(f"unwrap takes what wrap returned; got {type(module).__name__}.")
    guest, arrays = module._guest, module._arrays()
    trainable = {path: x.requires_grad for path, x in zip(guest.paths, arrays, strict=True)}
    return guest.model([x.detach().clone() for x in arrays], trainable)


# Look these types up now. The first look-up imports a module, which a compiler cannot trace.
for _value in (torch.empty(0), torch.nn.Parameter(torch.empty(0)), 0, 0.0, False, None):
    backend.find(_value)
