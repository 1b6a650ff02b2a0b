"""The command line that the examples share."""

import argparse
import sys
from pathlib import Path

import tensorly as tl

import gtnly as gt


def parsed(about, data=True, **options):
    """Parse --data, --backend, --seed and options with these defaults; set the backend and seed."""
    parser = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawTextHelpFormatter
    )
    if data:
        parser.add_argument("--data", required=True, type=Path, metavar="DIR")
    parser.add_argument("--backend", default="numpy", choices=gt.backend.NAMES)
    for name, default in {"seed": 0, **options}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help="%(default)s")
    args = parser.parse_args()
    tl.set_backend(args.backend)
    gt.seed(args.seed)
    return args


def folder_with(folder, pattern, name):
    """Return the folder that has such a file: this one, or one of this name inside it."""
    for candidate in [folder, *folder.glob(name), *folder.glob(f"*/{name}")]:
        if any(candidate.glob(pattern)):
            return candidate
    sys.exit(f"There is no file {pattern} in {folder}.")
