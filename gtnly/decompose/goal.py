"""What a user asks of a decomposition: a rank, a share of the parameters, or an error."""

from __future__ import annotations

from typing import Any, NamedTuple, Self

from gtnly import checks, ranks
from gtnly.ranks import Ranks

#: For each precision, the lowest tolerance that factors rounded to it can be trusted to meet.
LOWEST_TOL = {"bfloat16": 0.05, "float16": 0.01, "float32": 1e-5, "float64": 1e-13}


class Goal(NamedTuple):
    rank: Ranks | None = None
    keep: float | None = None
    tol: float | None = None

    @classmethod
    def checked(cls, rank: Any, keep: Any, tol: Any) -> Self:
        given = [
            name for name, x in zip(cls._fields, (rank, keep, tol), strict=True) if x is not None
        ]
        if len(given) != 1:
            raise ValueError(
                "Give exactly one of rank, keep (a share of the parameters) and tol (a relative "
                f"error); got {' and '.join(given) or 'none'}."
            )
        if rank is not None:
            return cls(rank=ranks.requested(rank))
        if keep is not None:
            return cls(keep=checks.number(keep, "keep", "(0, 1]"))
        return cls(tol=checks.number(tol, "tol", f"[{LOWEST_TOL['float64']}, 1)"))

    def margin(self, eps: float) -> float:
        """Return `tol`, less what rounding errors of this size may add."""
        return (self.tol or 0) * (1 - 1e-4) - 16 * eps


def checked_sweeps(sweeps: Any) -> int | None:
    return None if sweeps is None else checks.count(sweeps, "sweeps", minimum=0)
