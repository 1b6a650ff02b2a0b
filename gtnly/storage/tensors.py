"""Files of named tensors, .npy and safetensors. They are mapped into memory, not read."""

from __future__ import annotations

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy

from gtnly.storage.atomic import replacing
from gtnly.storage.errors import FormatError, MissingError

#: The dtype of each of safetensors' codes. All are little-endian.
DTYPES = {
    **{f"{kind}{8 * n}": f"<{kind.lower()}{n}" for kind in "IU" for n in (1, 2, 4, 8)},
    **{f"F{8 * n}": f"<f{n}" for n in (2, 4, 8)},
    "BOOL": "?",
    "C64": "<c8",
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
}


def read(path: str | PathLike[str]) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Return a file's read-only arrays and its metadata. An .npy file's array is named "tensor"."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise MissingError(f"There is no file {str(file)!r}.")
    try:
        if file.suffix.lower() == ".npy":
            return {"tensor": np.lib.format.open_memmap(file, mode="r")}, {}
        with safetensors.safe_open(file, "numpy"):  # checks the header against the file's size
            memory = np.memmap(file, "uint8", "r")
    except (ValueError, EOFError, SyntaxError, safetensors.SafetensorError) as error:
        raise FormatError(
            f"{str(file)!r} is not a whole .npy or safetensors file of numbers: {error}"
        ) from None
    start = 8 + int.from_bytes(memory[:8].tobytes(), "little")
    header = json.loads(memory[8:start].tobytes())
    metadata, arrays = header.pop("__metadata__", None) or {}, {}
    for name, entry in header.items():
        if entry["dtype"] not in DTYPES:
            raise FormatError(f"The tensor {name!r} has the unknown dtype {entry['dtype']}.")
        data = memory[start:][slice(*entry["data_offsets"])]
        arrays[name] = np.asarray(data).view(DTYPES[entry["dtype"]]).reshape(entry["shape"])
    return arrays, metadata


def write(
    path: str | PathLike[str], arrays: Mapping[str, np.ndarray], metadata: dict[str, str]
) -> None:
    """Replace a file in one step. An .npy file takes one array, and no metadata."""
    file = Path(path).expanduser()
    if file.suffix.lower() == ".npy" and len(arrays) != 1:
        raise ValueError(f"An .npy file holds one tensor, not {len(arrays)}. Write safetensors.")
    with replacing(file) as temporary:
        if file.suffix.lower() == ".npy":
            (array,) = arrays.values()
            with temporary.open("wb") as stream:  # the format has no bfloat16 or float8
                np.save(stream, array if array.dtype.isbuiltin < 2 else array.astype("float32"))
        else:
            # safetensors writes an array's memory as it lies, so it must lie in row-major order.
            rows = {name: np.asarray(x, order="C") for name, x in arrays.items()}
            mode = temporary.stat().st_mode
            try:
                safetensors.numpy.save_file(rows, temporary, metadata or None)
            except safetensors.SafetensorError as error:
                raise ValueError(f"{str(file)!r} could not be written: {error}") from None
            temporary.chmod(mode)  # the library makes a file that only its owner can read
