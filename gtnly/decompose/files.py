"""Decompositions in a safetensors file.

The metadata's key "gtnly" holds JSON with the version, and a record for each decomposed tensor.
The record of `name` describes the arrays ``name:0``, ``name:1`` and so on. Any other array is a
tensor that was left whole.
"""

from __future__ import annotations

import json
import math
import shutil
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gtnly import backend, checks, ops
from gtnly.decompose import containers, layouts, measure
from gtnly.decompose.dense import allocate
from gtnly.decompose.intake import Home
from gtnly.operators.factorized import Factorized
from gtnly.storage import FormatError, tensors
from gtnly.storage.folder import on_host, placed

VERSION = 1
_OPERATORS = {kind.__name__: kind for kind, _ in layouts.FORMATS.values()}


class Entry(NamedTuple):
    """A container or an operator, with the shape and dtype of the tensor that it stands for."""

    result: Any
    shape: tuple[int, ...]
    dtype: str

    def expanded(self) -> np.ndarray:
        """Rebuild the tensor a part at a time. Integers are rounded, and kept in range."""
        dtype = np.dtype(self.dtype)
        array = allocate(self.shape, dtype, mapped=True)
        flat, start = array.reshape(-1), 0
        for part in measure.parts(self.result):
            if dtype.kind in "biu":
                limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
                part = np.clip(np.rint(part), limits[0], np.nextafter(float(limits[1] + 1), 0))
                part = np.floor(part)
            flat[start : (start := start + part.size)] = part.reshape(-1)
        return array


def save(path: str | PathLike[str], results: Mapping[str, Any]) -> None:
    """Write containers, factorized operators and plain arrays, by name, to a safetensors file.

    >>> gt.decompose.save("parts.safetensors", {"x": gt.decompose.cp(np.ones((4, 5, 6)), 1)})
    >>> gt.decompose.load("parts.safetensors")["x"].shape
    (4, 5, 6)
    """
    if not isinstance(results, Mapping):
        raise TypeError('Pass the decompositions by name, as in {"tensor": result}.')
    write(path, {name: _entry_for(result) for name, result in results.items()}, {})


def _entry_for(result: Any) -> Any:
    if backend.find(result):
        return result
    dtype = ops.dtype(_arrays(result)[1][0])
    return Entry(result, tuple(result.shape), dtype)


def load(path: str | PathLike[str]) -> dict[str, Any]:
    """Read what `save` or ``gtnly decompose`` wrote, onto the current backend. No code is run."""
    entries, _ = read(path, backend.current().name)
    return {name: x.result if isinstance(x, Entry) else placed(x) for name, x in entries.items()}


def stored_bytes(result: Any) -> int:
    """Return how much room a decomposition's factors take in a file."""
    return measure.parameters(result) * on_host(_arrays(result)[1][0]).itemsize


def require_space(entries: Mapping[str, Any], folder: Path) -> None:
    """Refuse at once to rebuild tensors that the disk could not hold."""
    needed = sum(math.prod(x.shape) * np.dtype(x.dtype).itemsize for x in entries.values())
    if needed > (free := shutil.disk_usage(folder).free):
        raise ValueError(
            f"The tensors take {needed:,} bytes, but {str(folder)!r} has {free:,} free."
        )


def write(path: str | PathLike[str], entries: Mapping[str, Any], metadata: dict[str, str]) -> None:
    """Write an `Entry` or a plain array for each name."""
    if Path(path).suffix.lower() == ".npy":
        raise ValueError(f"Factors are written as safetensors, so {str(path)!r} cannot be an .npy.")
    arrays = {name: on_host(x) for name, x in entries.items() if not isinstance(x, Entry)}
    records = {}
    for name, entry in entries.items():
        if not isinstance(entry, Entry):
            continue
        record, parts = _arrays(entry.result)
        is_complex = ops.dtype(parts[0]).startswith("complex")
        for n, part in enumerate(map(on_host, parts)):
            if (key := f"{name}:{n}") in arrays:
                raise ValueError(f"The name {key!r} is needed for a factor of {name!r}.")
            if not (record["format"] == "tucker" and n and containers.is_identity(part)):
                arrays[key] = np.stack([part.real, part.imag], -1) if is_complex else part
        about = {"shape": entry.shape, "dtype": entry.dtype, "complex": is_complex}
        records[name] = {**record, **about, "arrays": len(parts)}
    header = json.dumps({"version": VERSION, "tensors": records})
    tensors.write(path, arrays, {**metadata, "gtnly": header})


def read(path: str | PathLike[str], onto: str = "numpy") -> tuple[dict[str, Any], dict[str, str]]:
    """Return an `Entry` on a backend or a mapped array for each name, and the other metadata."""
    arrays, metadata = tensors.read(path)
    if "gtnly" not in metadata:
        raise FormatError(f"{str(path)!r} holds no decompositions that gtnly wrote.")
    try:
        header = json.loads(metadata.pop("gtnly"))
        if header["version"] > VERSION:
            raise FormatError(
                f"{str(path)!r} has format version {header['version']}, which is newer than the "
                f"version {VERSION} that this release reads. Upgrade gtnly."
            )
        with backend.using(onto):
            entries = {name: _entry(name, x, arrays) for name, x in header["tensors"].items()}
    except FormatError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise FormatError(f"{str(path)!r} is damaged: {error!r}") from error
    return dict(sorted({**arrays, **entries}.items())), metadata


def _arrays(result: Any) -> tuple[dict[str, Any], list[Any]]:
    if isinstance(result, Factorized):
        kind = next(k for k in type(result).__mro__ if k in _OPERATORS.values())
        return {"format": kind.__name__, "config": result.config()}, result.cores
    name, arrays = containers.unpack(result)
    return {"format": name}, arrays


def _entry(name: str, record: dict[str, Any], arrays: dict[str, np.ndarray]) -> Entry:
    count = min(checks.count(record["arrays"], "arrays"), 10**4)
    parts: list[Any] = [arrays.pop(f"{name}:{n}", None) for n in range(count)]
    if record["complex"]:
        parts = [x if x is None else x[..., 0] + 1j * x[..., 1] for x in parts]
    shape, dtype = checks.counts(record["shape"], "shape"), np.dtype(record["dtype"])
    if record["format"] in _OPERATORS:
        result = _OPERATORS[record["format"]].from_config(**record["config"])
        if [x.shape for x in parts] != result.planner.network.core_shapes:
            raise ValueError(f"the cores of {name!r} do not have the shapes of its ranks")
        result.cores = [placed(x) for x in parts]
    else:
        home = Home(backend.current(), None, np.promote_types(parts[0].dtype, "float32"))
        result = containers.at_home(record["format"], parts, home)
        containers.check(result)
    if math.prod(shape) != math.prod(result.shape) or dtype.kind not in "biufcV" or dtype.hasobject:
        raise ValueError(f"the factors of {name!r} do not make {dtype} of shape {shape}")
    return Entry(result, shape, dtype.name)
