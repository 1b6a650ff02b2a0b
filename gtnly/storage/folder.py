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
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from gtnly import backend, ops
from gtnly.backend import Array, Backend

VERSION = 1
DESCRIPTION = "gtnly.json"


class FormatError(ValueError):
    """A folder does not hold a model that this release can read."""


class MissingError(FormatError, FileNotFoundError):
    """There is nothing at the path."""


def write(
    path: str | os.PathLike[str], contents: dict[str, Any], arrays: Mapping[str, Array]
) -> None:
    """Replace what a folder holds with JSON contents and named arrays."""
    folder = Path(path).expanduser()
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{str(folder)!r} is a file. A model is saved as a folder.")
    # safetensors writes an array's memory as it lies, so it must lie in row-major order.
    host = {key: np.asarray(ops.to_numpy(x), order="C") for key, x in arrays.items()}
    weights = safetensors.numpy.save(host)
    checksum = hashlib.sha256(weights).hexdigest()
    bfloat16 = [key for key, x in arrays.items() if ops.dtype(x) == "bfloat16"]
    header = {"format": "gtnly", "version": VERSION, "sha256": checksum, "bfloat16": bfloat16}
    text = json.dumps({**header, **contents}, indent=1)

    existed, target = folder.exists(), _weights_file(folder, checksum)
    folder.mkdir(parents=True, exist_ok=True)
    before = _named_weights(folder)
    try:
        replace_file(target, weights)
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
    contents = _description(folder)
    file = _weights_file(folder, contents["sha256"])
    if not file.is_file():
        raise FormatError(f"{str(folder)!r} is incomplete: {file.name} is missing.")
    weights = file.read_bytes()
    if hashlib.sha256(weights).hexdigest() != contents["sha256"]:
        raise FormatError(
            f"{str(file)!r} is truncated or damaged: its checksum is not the saved one."
        )
    try:
        stored = safetensors.numpy.load(weights)
    except safetensors.SafetensorError as error:
        raise FormatError(f"{str(file)!r} is not a safetensors file: {error}") from None
    narrow = contents.get("bfloat16") or () if "bfloat16" in onto.dtypes else ()
    with backend.using(onto.name):
        arrays = {
            k: ops.tensor(x, "bfloat16" if k in narrow else x.dtype.name) for k, x in stored.items()
        }
    return contents, arrays


def holds_model(path: str | os.PathLike[str]) -> bool:
    return (Path(path).expanduser() / DESCRIPTION).exists()


def _description(folder: Path) -> dict[str, Any]:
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


def _weights_file(folder: Path, checksum: str) -> Path:
    return folder / f"weights-{checksum[:16]}.safetensors"


def _named_weights(folder: Path) -> Path | None:
    with contextlib.suppress(FormatError):
        return _weights_file(folder, _description(folder)["sha256"])
    return None


def replace_file(file: Path, data: bytes) -> None:
    """Write a file in one step: afterwards it is the new one, or still the old one."""
    with replacing(file) as temporary:
        temporary.write_bytes(data)


@contextlib.contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yield an empty file to write, which takes the place of `file` if all goes well."""
    temporary = file.with_name(f".{uuid.uuid4().hex}.tmp")
    temporary.touch(exist_ok=False)
    try:
        yield temporary
        with temporary.open("r+b") as stream:
            os.fsync(stream.fileno())
        temporary.replace(file)
    finally:
        temporary.unlink(missing_ok=True)
