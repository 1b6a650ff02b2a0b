"""Replace a file in one step."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path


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
