"""What the commands share: checks on where they write, and how they print."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any


def require_free(out: Path, source: Path, overwrite: bool) -> None:
    """Refuse, before any work is done, a file that cannot or should not be written."""
    if out.is_dir():
        raise ValueError(f"{str(out)!r} is a folder. Give --out the name of a file.")
    if not out.parent.is_dir():
        raise ValueError(f"There is no folder {str(out.parent)!r} to write into.")
    if out.exists() and source.exists() and out.samefile(source):
        raise ValueError(f"{str(out)!r} is the input, which would be lost. Choose another --out.")
    if out.exists() and not overwrite:
        raise ValueError(f"{str(out)!r} exists. Pass --overwrite to replace it, or another --out.")


def require_free_folder(out: Path, overwrite: bool) -> None:
    """Refuse, before any work is done, a folder that cannot or should not be written."""
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ValueError(f"{str(nearest)!r} is not a folder that can be written.")
    if out.exists() and any(out.iterdir()) and not overwrite:
        raise ValueError(f"{str(out)!r} is not empty. Pass --overwrite, or another --out.")


def add_device(parser: Any) -> None:
    parser.add_argument("--device", help="where to compute, such as cuda; default: the CPU")


def printable(text: str) -> str:
    """Return a name from a file with nothing in it that a terminal would act on."""
    return text if text.isprintable() else ascii(text)


def path(text: str) -> Path:
    return Path(text).expanduser()
