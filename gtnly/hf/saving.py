"""Save a compressed Hugging Face model so that the folder alone rebuilds it."""

from __future__ import annotations

import json
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import transformers
from transformers.initialization import no_init_weights

from gtnly.storage import FormatError
from gtnly.storage.atomic import replace_file
from gtnly.torch import saving


def save(model: Any, path: str | PathLike[str]) -> None:
    """Also write config.json, for tokenizers. `from_pretrained` finds no weights, and fails."""
    kind, config = type(model), json.loads(model.config.to_json_string(use_diff=False))
    config.pop("_name_or_path", None)
    generation = getattr(model, "generation_config", None) if model.can_generate() else None
    record = {
        "class": kind.__name__ if kind.__module__.startswith("transformers.") else None,
        "config": config,
        "generation": generation and json.loads(generation.to_json_string()),
        "eager": model.config._attn_implementation == "eager",
        "without": [k for k, x in vars(model).items() if k == "pooler" and x is None],
    }
    saving.save(model, path, host="hf", model=record)
    if not (file := Path(path).expanduser() / "config.json").exists() or not any(
        file.parent.glob("*model*.*")
    ):
        replace_file(file, model.config.to_json_string().encode())


def load(path: str | PathLike[str], like: Any) -> Any:
    return guarded(saving.load(path, like, _built))


def guarded(model: Any) -> Any:
    """Make `save_pretrained` write gtnly's folder. Its own would load with random dense layers."""
    model.save_pretrained = partial(_save_pretrained, model)
    return model


def _save_pretrained(
    model: Any, save_directory: Any, is_main_process: bool = True, **options: Any
) -> None:
    if options.get("push_to_hub"):
        raise ValueError("Save a compressed model first, and then upload its folder.")
    if is_main_process:
        save(model, save_directory)


def _built(contents: dict[str, Any]) -> Any:
    """Build one of the library's own classes, with weights that are still to be filled."""
    record = contents["model"]
    if record["class"] is None:
        raise FormatError(
            "The folder holds a model of a class that is not in transformers. Code is never saved, "
            "so build it as it was before compression, and call gt.load(path, like=model)."
        )
    kind: Any = getattr(transformers, record["class"], None)
    if transformers.PreTrainedModel not in getattr(kind, "__mro__", ()):
        raise FormatError(f"This version of transformers has no model {record['class']!r}.")
    text = json.dumps(_harmless(record["config"]))
    config = kind.config_class.from_dict(kind.config_class._decode_special_floats(json.loads(text)))
    if record["eager"]:
        config._attn_implementation = "eager"
    with no_init_weights():
        model = kind(config)
    for name in record["without"]:
        setattr(model, name, None)
    if record["generation"] is not None:
        model.generation_config = transformers.GenerationConfig.from_dict(
            _harmless(record["generation"])
        )
    return model


def _harmless(value: Any) -> Any:
    """Drop the settings by which a configuration can name code to fetch."""
    if isinstance(value, list):
        return [_harmless(item) for item in value]
    if not isinstance(value, dict):
        return value
    marks = (
        "implementation",
        "auto_map",
        "custom_",
        "quantization",
        "remote",
        "kernels",
        "pretrained_backbone",
    )
    return {k: _harmless(v) for k, v in value.items() if not any(mark in k for mark in marks)}
