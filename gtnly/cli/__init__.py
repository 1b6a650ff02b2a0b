"""The `gtnly` command. Each subcommand is a thin layer over the library."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence

import gtnly

#: Each command's module, which has `add_COMMAND` and `run_COMMAND`, and what the command does.
COMMANDS = {
    "forecast": ("forecast", "forecast a table of readings, and score that against baselines"),
    "predict": ("forecast", "forecast from new readings, without training again"),
    "compress": ("compress", "compress a pretrained model so that it still works"),
    "decompose": ("decompose", "decompose the tensors in an .npy or safetensors file"),
    "expand": ("decompose", "rebuild the tensors from a file of factors"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="gtnly", description=gtnly.__doc__)
    parser.add_argument("--version", action="version", version=f"gtnly {gtnly.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (home, about) in COMMANDS.items():
        command = commands.add_parser(name, help=about, description=f"{about.capitalize()}.")
        if name in arguments:  # only then is the library imported
            module = importlib.import_module(f"gtnly.cli.{home}")
            getattr(module, f"add_{name}")(command)
            command.set_defaults(run=getattr(module, f"run_{name}"))
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except (ValueError, TypeError, OSError, MemoryError) as error:
        print(f"gtnly: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("gtnly: interrupted", file=sys.stderr)
        return 130
    return 0
