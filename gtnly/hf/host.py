"""A Hugging Face model as a host for compression."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from transformers import Cache
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from gtnly.compression.host import Batch
from gtnly.decompose import run
from gtnly.hf import saving
from gtnly.torch.host import TorchHost

#: A causal model samples this many sequences of this many tokens, so many at a time.
_SEQUENCES, _TOKENS, _AT_ONCE, _BATCH = 256, 128, 64, 8


class HuggingFaceHost(TorchHost):
    def batch(self, item: Any) -> Batch:
        batch = super().batch(item)
        kwargs = dict(zip(self.argument_names, batch.args, strict=False)) | batch.kwargs
        given = {"decoder_input_ids", "decoder_inputs_embeds", "labels"} & kwargs.keys()
        if self.model.config.is_encoder_decoder and self.model.can_generate() and not given:
            kwargs |= self._answers(self.placed(Batch((), kwargs)).kwargs)
        elif self.model.config.is_encoder_decoder and given == {"labels"}:
            kwargs.setdefault("decoder_attention_mask", kwargs["labels"] != -100)
        if "use_cache" in self.argument_names:
            kwargs["use_cache"] = False
        return Batch((), kwargs | {"return_dict": True})

    def _answers(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Let an encoder-decoder model write the decoder's inputs."""
        tokens = self.dense.generate(**inputs, max_new_tokens=32, do_sample=False, num_beams=1)
        ends = torch.tensor(self.dense.generation_config.eos_token_id or -1, device=tokens.device)
        ended = torch.isin(tokens, ends).index_fill(
            1, torch.tensor([0], device=tokens.device), False
        )
        return {
            "decoder_input_ids": tokens,
            "decoder_attention_mask": (ended.cumsum(1) == 0).long(),
        }

    def masks(self, batch: Batch, outputs: Any) -> list[Any]:
        masks = super().masks(batch, outputs)
        if (tokens := batch.kwargs.get("decoder_input_ids")) is not None and len(masks) < 2:
            # The encoder's mask must not be taken for the decoder's, though their shapes may agree.
            return [batch.kwargs.get("decoder_attention_mask", torch.ones_like(tokens)), *masks]
        return masks

    def masks_within(self, name: str, batch: Batch) -> list[Any]:
        if self.model.config.is_encoder_decoder:
            block = self.model.get_submodule(name)
            if any(module is block for module in self.model.get_encoder().modules()):
                return self.masks(batch, None)[1:]
        return self.masks(batch, None)

    def own_data(self) -> Iterator[Any] | None:
        return self._sampled() if is_causal(self.model) else None

    def _sampled(self) -> Iterator[Any]:
        """Sample from the model's own distribution, starting from its first token or any."""
        config, device = self.model.config.get_text_config(), self.like.device
        length = min(_TOKENS, getattr(config, "max_position_embeddings", None) or _TOKENS)
        vocabulary, rng = self.dense.get_input_embeddings().weight.shape[0], run.rng()
        rng = rng if self.team.alone else rng.spawn(self.team.size)[self.team.rank]
        for _ in range(-(-_SEQUENCES // _AT_ONCE // self.team.size)):
            tokens = torch.from_numpy(rng.integers(vocabulary, size=(_AT_ONCE, 1))).to(device)
            if (first := getattr(config, "bos_token_id", None)) is not None and first < vocabulary:
                tokens[::2] = first
            cache: dict[str, Any] = {}  # its name differs among the library's releases
            with torch.no_grad():
                while tokens.shape[1] < length:
                    run.tick(stage="sampling text")
                    fresh = tokens[:, -1:] if cache else tokens
                    output = self.dense(fresh, **cache, use_cache=True, return_dict=True)
                    cache = {k: x for k, x in output.items() if isinstance(x, Cache)}
                    sums = output.logits[:, -1, :vocabulary].float().softmax(-1).cumsum(-1)
                    draws = torch.from_numpy(rng.random((_AT_ONCE, 1))).to(sums) * sums[:, -1:]
                    picks = torch.searchsorted(sums, draws).clamp(max=vocabulary - 1)
                    tokens = torch.cat([tokens, picks], 1)
            yield from ({"input_ids": part} for part in tokens.split(_BATCH))

    def finished(self, small: Any) -> Any:
        return saving.guarded(small)


def is_causal(model: Any) -> bool:
    """Return whether a model continues text, and so can sample its own calibration data."""
    names = [kind.__name__ for kind in type(model).__mro__]
    listed = any(
        x.endswith("ForCausalLM") or x in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values() for x in names
    )
    return listed and model.can_generate() and not model.config.is_encoder_decoder


HOST = HuggingFaceHost
