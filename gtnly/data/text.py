"""Read a file's text, compressed or not, and name the cause if that fails."""

from __future__ import annotations

import bz2
import csv
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_FAULTS = (csv.Error, lzma.LZMAError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


def read(path: str | PathLike[str], encoding: str) -> str:
    file = Path(path).expanduser()
    opener = _OPENERS.get(file.suffix.lower(), open)
    with explained(file), opener(file, "rt", encoding=encoding) as stream:
        return str(stream.read())


@contextmanager
def explained(file: Path) -> Iterator[None]:
    if not file.is_file():
        raise ValueError(f"There is no file {str(file)!r}.")
    try:
        yield
    except ImportError as error:
        raise ValueError(f"Reading {file.name!r} needs another package: {error}") from None
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{str(file)!r} cannot be decoded: {error}. Save it as text in UTF-8, or give its "
            "--encoding (encoding=)."
        ) from None
    except (ValueError, OSError, EOFError, *_FAULTS) as error:
        raise ValueError(f"{str(file)!r} cannot be read: {str(error).strip()}") from None
