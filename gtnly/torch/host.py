"""A PyTorch model as a host for compression."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

import torch

from gtnly import backend, nn
from gtnly.backend import devices
from gtnly.compression.host import Batch, Host, Shape, Use, Weight
from gtnly.torch import surgery
from gtnly.torch.layers import Compressed, Tap
from gtnly.torch.wrapper import Wrapped

_CONVOLUTIONS = torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d


class TorchHost(Host):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if isinstance(model, torch.jit.ScriptModule) or hasattr(model, "_orig_mod"):
            raise TypeError("Compress the plain model, and script or compile the result.")
        if any(x.is_meta or torch.nn.parameter.is_lazy(x) for x in model.parameters()):
            raise ValueError("Some of the model's weights have no values. Load them all first.")
        self.like = next((x.detach() for x in model.parameters() if surgery.is_plain(x)), None)
        self.dense = surgery.copied(surgery.unpacked(model), {}, share=True).eval()
        self.argument_names: list[str] = []
        self._find_layers()
        layers = {use: self.dense.get_submodule(use.name) for w in self.weights for use in w.uses}
        taps = {dense: Tap(dense, partial(self._call, use, dense)) for use, dense in layers.items()}
        self.working = surgery.copied(self.dense, taps, share=True)

    @staticmethod
    def scope() -> AbstractContextManager[Any]:
        return torch.inference_mode(False)

    @staticmethod
    def moved(model: Any, device: Any, like: Any = None) -> Any:
        if like is not None:
            return model.to(next(like.parameters()).device)
        with backend.using("pytorch", device):
            return surgery.moved(model, str(devices.named(device)))

    def _call(self, use: Use, dense: Any, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.intercept(use, x, dense)
        return y if torch.is_autocast_enabled(y.device.type) else y.to(dense.weight.dtype)

    def _find_layers(self) -> None:
        owners: dict[Any, list[Any]] = defaultdict(list)
        inside: tuple[str, ...] = ()
        for name, module in self.dense.named_modules():
            if name.startswith(inside):
                continue
            if isinstance(module, Wrapped | torch.nn.MultiheadAttention):
                inside += (f"{name}." * bool(name),)
                self.skipped[name] = _reason(module)
                continue
            for key, x in module.named_parameters(recurse=False):
                if x.ndim > 1:
                    owners[x].append((name, key, module))
        for x, places in owners.items():
            reasons = {name: _reason(module, key) for name, key, module in places}
            layouts = {(_is_transposed(m), isinstance(m, _CONVOLUTIONS)) for _, _, m in places}
            if any(reasons.values()) or len(layouts) > 1:
                other = next((name for name in reasons if reasons[name]), places[0][0])
                self.skipped |= {
                    k: why or f"its weight is shared with {other}" for k, why in reasons.items()
                }
                continue
            matrix = x.detach().T if _is_transposed(places[0][2]) else x.detach().flatten(1)
            uses = [
                Use(name, _template(m, matrix), getattr(m, "bias", None)) for name, _, m in places
            ]
            self.weights.append(Weight(matrix, uses))

    def batch(self, item: Any) -> Batch:
        batch = super().batch(item)
        # Name the arguments where that is possible, so that masks among them can be found.
        with suppress(ValueError):
            signature = inspect.signature(self.model.forward)
            try:
                signature.bind(*batch.args, **batch.kwargs)
            except TypeError as error:
                raise TypeError(
                    f"The model cannot be called on a calibration batch: {error}. A tuple or list "
                    "gives its arguments, so leave labels out."
                ) from None
            self.argument_names = list(signature.parameters)
        return batch

    def masks(self, batch: Batch, outputs: Any) -> list[Any]:
        named = dict(zip(self.argument_names, batch.args, strict=False)) | batch.kwargs
        padding = [
            x.logical_not() if x.dtype == torch.bool else x > -1e4
            for name, x in sorted(named.items(), reverse=True)  # the target's comes first
            if name.endswith("key_padding_mask") and isinstance(x, torch.Tensor)
        ]
        return padding + super().masks(Batch((), named), outputs)

    def masks_within(self, name: str, batch: Batch) -> list[Any]:
        """Return the masks of a batch's real positions, those of a module's output first."""
        return self.masks(batch, None)

    @property
    def fast_dtype(self) -> str | None:
        device = self.like.device.type
        if device == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = device == "cpu" and torch.cpu._is_avx512_bf16_supported()
        return "bfloat16" if native and self.like.dtype == torch.float32 else None

    def narrowed(self, training: bool) -> AbstractContextManager[Any]:
        if training:
            return torch.autocast(self.like.device.type, torch.bfloat16)
        return _rounded_products()

    def for_timing(self, model: Any) -> Any:
        return surgery.copied(model, {}, share=True).eval()

    def assemble(self, layers: Mapping[Use, Any]) -> Any:
        return self.finished(with_layers(self.model, {use.name: x for use, x in layers.items()}))

    def finished(self, small: Any) -> Any:
        """Return a compressed model as users get it."""
        return small

    def arrays(self, model: Any) -> list[Any]:
        return list(model.parameters())


HOST = TorchHost


def with_layers(model: Any, layers: Mapping[str, Any]) -> Any:
    """Return a copy of a model with gtnly's layers at these names. Shared operators stay shared."""
    model = surgery.unpacked(model, layers)
    replacements, cores = {}, dict[int, Any]()
    for name, layer in layers.items():
        old = model.get_submodule(name)
        ((key, operator),) = layer.children().items()
        new = replacements[old] = Compressed(layer, old).to(old.weight.device, old.weight.dtype)
        new.requires_grad_(old.weight.requires_grad)
        if getattr(old, "bias", None) is not None:
            new.bias.requires_grad_(old.bias.requires_grad)
        new.add_module(key, cores.setdefault(id(operator), getattr(new, key)))
    return surgery.copied(model, replacements)


def _is_transposed(module: Any) -> bool:
    """Return whether this is Hugging Face's `Conv1D`: linear, with a weight (in, out)."""
    return type(module).__name__ == "Conv1D" and type(module).__module__.startswith("transformers.")


def _reason(module: Any, key: str = "weight") -> str:
    """Return why a module's parameter cannot be compressed, or nothing."""
    kind = type(module).__name__
    if isinstance(module, Wrapped):
        return "one of gtnly's layers already"
    if isinstance(module, torch.nn.MultiheadAttention):
        return "attention with its own forward, hooks, bias_k or add_zero_attn"
    known = [
        k for k in (torch.nn.Linear, torch.nn.Embedding, *_CONVOLUTIONS) if isinstance(module, k)
    ]
    if not known and not _is_transposed(module):
        return f"{kind} is not a supported layer"
    reasons = {
        f"{kind} has its own forward": any(
            getattr(type(module), name, None) is not getattr(k, name, None)
            for k in known
            for name in ("forward", "_conv_forward")
        ),
        "it has hooks, which would be lost": surgery.has_hooks(module),
        "it has further parameters": key != "weight"
        or bool(set(module.state_dict()) - {"weight", "bias"}),
        "its weight is quantized or complex": not surgery.is_plain(getattr(module, key)),
        "max_norm changes its weight as it runs": getattr(module, "max_norm", None) is not None,
        "a depthwise convolution is small already": isinstance(module, _CONVOLUTIONS)
        and module.groups == module.in_channels > 1,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


def _template(module: Any, matrix: torch.Tensor) -> Any:
    shape = Shape(matrix.shape)
    if isinstance(module, torch.nn.Embedding):
        # A pretrained padding row need not be zero. One that is stays so.
        zero = module.padding_idx is not None and not matrix[module.padding_idx].any()
        return nn.Embedding(shape, padding_index=module.padding_idx if zero else None)
    if not isinstance(module, _CONVOLUTIONS):
        return nn.Linear(shape, bias=False)
    names = "stride", "padding", "dilation", "groups", "padding_mode"
    settings = {name: getattr(module, name) for name in names}
    sizes = module.in_channels, module.out_channels, module.kernel_size
    return nn.Conv(*sizes, shape, channels_first=True, bias=False, **settings)


@contextmanager
def _rounded_products() -> Iterator[None]:
    """Let the CPU round the operands of single-precision products to bfloat16."""
    kernels = torch.backends.mkldnn
    scopes = [x for x in (getattr(kernels, "matmul", None), getattr(kernels, "conv", None)) if x]
    before = [scope.fp32_precision for scope in scopes]
    try:
        for scope in scopes:
            scope.fp32_precision = "bf16"
        yield
    finally:
        for scope, precision in zip(scopes, before, strict=True):
            scope.fp32_precision = precision
