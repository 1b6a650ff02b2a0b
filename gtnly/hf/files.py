"""Open a model by its hub name or folder, and turn text or images into its calibration batches."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from PIL import Image, ImageOps

from gtnly.hf.host import is_causal
from gtnly.storage import folder
from gtnly.storage.atomic import replace_file

#: No more of a text file is read than this many characters, more than healing gets through.
MAX_CHARACTERS = 2**24
#: The tokens in a sequence, and roughly those in a batch; the images in a batch.
_LENGTH, _TOKENS, _IMAGES = 256, 1024, 8


def open_model(name: str) -> Any:
    """Load a model of one of the library's own classes, from safetensors."""
    if folder.holds_model(name):
        raise ValueError(f"{name!r} was saved by gtnly. Compress the original model instead.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    kind = getattr(transformers, (config.architectures or [""])[0], transformers.AutoModel)
    model, loading = kind.from_pretrained(name, use_safetensors=True, output_loading_info=True)
    if missing := sorted(loading["missing_keys"]):
        raise ValueError(
            f"{name!r} has no weights for {', '.join(missing[:4])}, which would be random."
        )
    return model


def open_processors(name: str) -> dict[str, Any]:
    """Return what the model has of a tokenizer, an image processor and a whole processor."""
    kinds = {
        "text": "AutoTokenizer",
        "images": "AutoImageProcessor",
        "whole": "AutoProcessor",
    }
    found = {}
    for key, kind in kinds.items():
        with suppress(OSError, ValueError, TypeError, KeyError, ImportError):
            found[key] = getattr(transformers, kind).from_pretrained(name, trust_remote_code=False)
    # With no files, the library makes up a tokenizer of special tokens alone.
    return {
        key: x
        for key, x in found.items()
        if not hasattr(x, "all_special_ids") or len(x) > len(set(x.all_special_ids)) + 1
    }


def save_processors(processors: dict[str, Any], out: Path) -> None:
    with tempfile.TemporaryDirectory() as staging:
        for processor in processors.values():
            processor.save_pretrained(staging)
        for file in Path(staging).rglob("*.*"):
            target = out / file.relative_to(staging)
            target.parent.mkdir(exist_ok=True)
            replace_file(target, file.read_bytes())


class Batches(Sequence[Any]):
    """Makes each batch only when it is asked for."""

    def __init__(self, groups: Sequence[Any], make: Callable[[Any], Any]) -> None:
        self.groups, self.make = groups, make

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, index: Any) -> Any:
        return dict(self.make(self.groups[index]))


def calibration(path: Path, model: Any, processors: dict[str, Any]) -> Batches:
    """Read a folder of images, or a UTF-8 text file."""
    if not path.exists():
        raise ValueError(f"There is no file or folder {str(path)!r} to calibrate on.")
    kind = "images" if path.is_dir() else "text"
    if kind not in processors:
        needs = (
            "a folder of images"
            if "images" in processors
            else "a text file"
            if "text" in processors
            else "gt.compress in Python"
        )
        raise ValueError(f"The model has no processor for {kind}. Calibrate it with {needs}.")
    if path.is_dir():
        return _of_images(path, processors[kind])
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS)
    except UnicodeDecodeError:
        raise ValueError(
            f"{str(path)!r} is not UTF-8 text. Unpack it, or save it as UTF-8."
        ) from None
    if "\0" in text or not text.strip():
        raise ValueError(
            f"{str(path)!r} is empty, or holds NUL bytes as UTF-16 does. Give UTF-8 text."
        )
    length = min(
        _LENGTH, getattr(model.config.get_text_config(), "max_position_embeddings", 0) or _LENGTH
    )
    return (_of_running_text if is_causal(model) else _of_lines)(text, processors[kind], length)


def _of_running_text(text: str, tokenizer: Any, length: int) -> Batches:
    parts = (text[start : start + 2**18] for start in range(0, len(text), 2**18))
    tokens = np.concatenate(
        [tokenizer(x, add_special_tokens=False, verbose=False).input_ids for x in parts]
    )
    # Some models were trained to see a first token of their own.
    first = [x for x in tokenizer("a").input_ids[:1] if x == tokenizer.bos_token_id]
    length = min(length - len(first), max(1, len(tokens) // 2))
    rows = tokens[: len(tokens) // length * length].reshape(-1, length)
    rows = np.insert(rows, [0] * len(first), first, axis=1)
    size = max(1, min(_TOKENS // length, len(rows) // 8))
    return Batches(_groups(rows, size), lambda x: {"input_ids": x})


def _of_lines(text: str, tokenizer: Any, length: int) -> Batches:
    """Make a sample of each line, and put lines of about one length in a batch."""
    lines = sorted(filter(None, map(str.strip, text.split("\n"))), key=len)
    groups: list[list[str]] = [[]]
    for line in lines:
        count = len(groups[-1])
        if count * min(len(line) // 4 + 2, length) >= _TOKENS or count >= min(64, len(lines) / 8):
            groups.append([])
        groups[-1].append(line)
    options = {
        "padding": True,
        "truncation": True,
        "max_length": min(length, tokenizer.model_max_length),
    }
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return Batches(groups, lambda group: tokenizer(group, return_tensors="pt", **options))


def _of_images(path: Path, processor: Any) -> Batches:
    suffixes = ".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in suffixes and file.is_file() and not file.name.startswith(".")
    ]
    if not files:
        raise ValueError(f"{str(path)!r} holds no image ending in {', '.join(suffixes)}.")

    def opened(file: Path) -> Any:
        try:
            with Image.open(file) as image:
                return ImageOps.exif_transpose(image).convert("RGB")
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError(f"{str(file)!r} cannot be read as an image: {error}") from None

    mixed = [
        files[n] for n in np.random.default_rng(0).permutation(len(files))
    ]  # folders are classes
    groups = _groups(mixed, max(1, min(_IMAGES, len(files) // 8)))
    return Batches(groups, lambda group: processor(list(map(opened, group)), return_tensors="pt"))


def _groups(items: Any, size: int) -> list[Any]:
    return [items[start : start + size] for start in range(0, len(items), size)]
