"""The workers that share a job. The frameworks' own engines connect them."""

from __future__ import annotations

import importlib
import os

from gtnly import backend
from gtnly.backend import Array
from gtnly.teams.base import Team

__all__ = ["Team", "launched", "leads", "team_for"]


def launched() -> bool:
    """Return whether torchrun, or a launcher like it, started this process as one of several."""
    told = {"RANK", "MASTER_ADDR"} <= os.environ.keys()
    return told and os.environ.get("WORLD_SIZE", "1") != "1"


def leads() -> bool:
    """Return whether this process is the first of those that were launched, or is alone."""
    return not launched() or os.environ["RANK"] == "0"


def team_for(like: Array, wanted: bool = True) -> Team:
    """Return the team of a model with this array: torch's process group, or a TF strategy."""
    name = backend.of(0 if like is None else like).name
    if not wanted or name not in ("pytorch", "tensorflow"):
        return Team()
    team: Team = importlib.import_module(f"gtnly.teams.{name}").joined(like, launched())
    return team
