"""How a table is to be read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gtnly import checks

DUPLICATES = ("mean", "sum", "first", "last")
#: As the node column, this takes each file's name for its node.
FILE = ":file"


@dataclass
class Options:
    """The arguments of `Forecaster` that concern tables, checked."""

    time: Any = None
    node: Any = None
    target: Any = None
    covariates: Any = None
    step: Any = None
    date_format: str | None = None
    timezone: str | None = None
    duplicates: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        self.time, self.covariates = _names(self.time), _names(self.covariates)
        self.node, self.target, self.step = (
            None if x is None else str(x) for x in (self.node, self.target, self.step)
        )
        if self.duplicates is not None:
            self.duplicates = checks.choice(
                self.duplicates, "duplicates", {x: x for x in DUPLICATES}
            )
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ','; got {self.decimal!r}.")


def _names(names: Any) -> list[str] | None:
    if names is None:
        return None
    listed = names if isinstance(names, Sequence) and not isinstance(names, str) else [names]
    return [str(name) for name in listed]


def flag(name: str) -> str:
    """Name an option both ways, since an error may be read in a shell or in Python."""
    return f"--{name.replace('_', '-')} ({name}=)"


def listing(names: Sequence[Any], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" * (len(names) > most)
    return ", ".join(repr(str(name)) for name in names[:most]) + more
