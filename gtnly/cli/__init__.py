"""The `gtnly` command. Each module here adds its subcommands, as thin layers over the library."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import gtnly
from gtnly.cli import compress, decompose, forecast


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = argparse.ArgumentParser(prog="gtnly", description=gtnly.__doc__)
    parser.add_argument("--version", action="version", version=f"gtnly {gtnly.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    forecast.add_commands(commands)
    compress.add_commands(commands)
    decompose.add_commands(commands)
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
