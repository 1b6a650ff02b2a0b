"""The files of a saved folder: `gtnly.json`, and the safetensors file that it names.

The weights file is named after its checksum. It is written first, beside the old one, and the
description is replaced last. So at every moment the folder holds one whole model.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from gtnly import backend, ops
from gtnly.backend import Array, Backend
from gtnly.storage import tensors
from gtnly.storage.atomic import replace_file
from gtnly.storage.errors import FormatError, MissingError

VERSION = 1
DESCRIPTION = "gtnly.json"


def write(
    path: str | os.PathLike[str], contents: dict[str, Any], arrays: Mapping[str, Array]
) -> None:
    """Replace what a folder holds with JSON contents and named arrays."""
    folder = Path(path).expanduser()
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{str(folder)!r} is a file. A model is saved as a folder.")
    host = {key: on_host(x) for key, x in arrays.items()}
    existed, target = folder.exists(), folder / f".{uuid.uuid4().hex}.tmp"
    folder.mkdir(parents=True, exist_ok=True)
    before = _named_weights(folder)
    try:
        tensors.write(target, host, {})
        checksum = _checksum(target)
        header = {"format": "gtnly", "version": VERSION, "sha256": checksum}
        text = json.dumps({**header, **contents}, indent=1)
        target = target.replace(_weights_file(folder, checksum))
        replace_file(folder / DESCRIPTION, text.encode())
    finally:
        for file in (before, target):
            if file and file != _named_weights(folder):
                file.unlink(missing_ok=True)
        if not existed and not any(folder.iterdir()):
            folder.rmdir()


def read(path: str | os.PathLike[str], onto: Backend) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return a folder's JSON contents, and its arrays on a backend."""
    folder = Path(path).expanduser()
    contents = description(folder)
    file = _weights_file(folder, contents["sha256"])
    if not file.is_file():
        raise FormatError(f"{str(folder)!r} is incomplete: {file.name} is missing.")
    if _checksum(file) != contents["sha256"]:
        raise FormatError(
            f"{str(file)!r} is truncated or damaged: its checksum is not the saved one."
        )
    stored = tensors.read(file)[0]
    for key in stored.keys() & (contents.get("bfloat16") or ()):  # those were stored as float32
        stored[key] = stored[key].astype(ml_dtypes.bfloat16)
    with backend.using(onto.name):
        return contents, {key: placed(stored.pop(key)) for key in list(stored)}


def on_host(x: Array) -> np.ndarray:
    """Return an array for writing, in its own dtype and if possible without a copy."""
    view = backend.of(x).host_view(x)
    if view is not None:
        return np.asarray(view)
    return (
        ops.to_numpy(x).astype(ml_dtypes.bfloat16)
        if ops.dtype(x) == "bfloat16"
        else ops.to_numpy(x)
    )


def placed(x: np.ndarray) -> Array:
    """Copy a stored array to the current backend, in its own dtype where the backend has it."""
    known = x.dtype.name in backend.current().dtypes
    values = x.astype("float32") if x.dtype.isbuiltin == 2 else x  # bfloat16 and float8
    return ops.tensor(values, x.dtype.name if known else None)


def holds_model(path: str | os.PathLike[str]) -> bool:
    return (Path(path).expanduser() / DESCRIPTION).exists()


def description(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return a folder's JSON contents."""
    folder = Path(path).expanduser()
    file = folder / DESCRIPTION
    if not folder.exists():
        raise MissingError(f"There is no folder {str(folder)!r}.")
    if not folder.is_dir():
        raise FormatError(f"{str(folder)!r} is a file. Pass the folder that gt.save wrote.")
    if not file.is_file():
        raise FormatError(f"{str(folder)!r} is not a saved gtnly model: it has no {DESCRIPTION}.")
    try:
        contents = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{str(file)!r} is truncated or damaged: {error}") from None
    if not isinstance(contents, dict) or contents.get("format") != "gtnly":
        raise FormatError(f"{str(file)!r} does not describe a gtnly model.")
    version = contents.get("version")
    if isinstance(version, int) and version > VERSION:
        raise FormatError(
            f"{str(folder)!r} has format version {version}, which is newer than the version "
            f"{VERSION} that this release reads. Upgrade gtnly."
        )
    if version != VERSION or not re.fullmatch("[0-9a-f]{64}", str(contents.get("sha256"))):
        raise FormatError(f"{str(file)!r} is damaged: it has no valid version or checksum.")
    return contents


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _weights_file(folder: Path, checksum: str) -> Path:
    return folder / f"weights-{checksum[:16]}.safetensors"


def _named_weights(folder: Path) -> Path | None:
    with contextlib.suppress(FormatError):
        return _weights_file(folder, description(folder)["sha256"])
    return None
