"""What a user asks of a compression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gtnly import checks, ranks
from gtnly.compression import formats
from gtnly.decompose.layouts import format_name


@dataclass
class Settings:
    """The arguments of `gt.compress`, checked."""

    keep: float | None
    max_drift: float | None
    rank: int | None
    format: str | None
    include: Any
    exclude: Any
    heal: bool | int
    weights_only: bool
    dry_run: bool
    seed: int
    progress: bool | None
    distributed: bool

    def __post_init__(self) -> None:
        given = [name for name in ("keep", "max_drift", "rank") if vars(self)[name] is not None]
        if len(given) != 1:
            raise ValueError(
                "Give exactly one of keep (a share of the parameters), max_drift (a change of the "
                f"outputs) and rank; got {' and '.join(given) or 'none'}."
            )
        if self.keep is not None:
            self.keep = checks.number(self.keep, "keep", "(0, 1]")
        elif self.max_drift is not None:
            self.max_drift = checks.number(self.max_drift, "max_drift", "(0, inf)")
            if self.weights_only or self.dry_run:
                raise ValueError("max_drift is measured, so rules out weights_only and a dry run.")
        else:
            self.rank = ranks.spread(ranks.requested(self.rank), 1)[0]
        if self.format is not None:
            self.format = format_name(self.format, formats.FORMATS)
        if not isinstance(self.heal, bool):
            checks.count(self.heal, "heal, a number of steps,", minimum=0)
