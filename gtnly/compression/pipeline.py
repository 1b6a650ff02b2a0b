"""A compression from start to end: select layers, open the data, do the job, and report."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from gtnly import backend, ops
from gtnly.compression import budget
from gtnly.compression.accounts import report_on
from gtnly.compression.calibration import Calibration, own_share
from gtnly.compression.host import Host, Weight
from gtnly.compression.job import Job
from gtnly.compression.report import Report
from gtnly.compression.selection import selected
from gtnly.compression.settings import Settings
from gtnly.decompose import run
from gtnly.teams import team_for

SAMPLED = "The model was calibrated on text that it sampled itself."
NEVER_RAN = "never ran on the calibration data"


def compress(host: Host, calibration: Any, settings: Settings) -> tuple[Any, Report]:
    """Return the compressed model, or None from a dry run, and the report."""
    start = time.monotonic()
    weights, reasons = selected(host, settings.include, settings.exclude)
    if settings.keep is not None:
        budget.allowed(weights, settings.keep, settings.format)
    with opened(host, calibration, settings) as data:
        small, report = compress_selected(host, weights, reasons, data, settings)
    if data is not None and calibration is None:
        report.notes.append(SAMPLED)
    report.seconds = time.monotonic() - start
    return small, report


@contextmanager
def opened(host: Host, calibration: Any, settings: Settings) -> Iterator[Calibration | None]:
    """Join the other workers, and yield this one's calibration data if any is needed."""
    if settings.weights_only and calibration is not None:
        raise ValueError("weights_only=True would ignore calibration. Give one or the other.")
    shared = settings.distributed and backend.of(host.like).name == "pytorch"
    team = host.team = team_for(host.like, shared)
    if not team.alone and len(set(team.gathered(_signature(host)))) > 1:
        raise ValueError(
            "The workers were given different models. For each to compress its own, pass "
            "distributed=False."
        )
    with (
        backend.beside(host.like),
        run.Run("compress", settings.seed, team.leads and settings.progress),
    ):
        if settings.weights_only or settings.dry_run:
            yield None
            return
        source = host.own_data() if calibration is None else own_share(calibration, team, run.rng())
        if source is None:
            raise ValueError(
                "Compressing needs examples of the model's inputs: pass calibration=batches. "
                "They need no labels. To decompose the weights alone, which ruins most "
                "models, pass weights_only=True."
            )
        with closing(Calibration(source, host, run.rng())) as data:
            yield data


def _signature(host: Host) -> tuple[Any, ...]:
    return tuple((w.shape, ops.to_numpy(w.matrix[0, :8]).tobytes()) for w in host.weights)


def compress_selected(
    host: Host,
    weights: list[Weight],
    reasons: dict[str, str],
    data: Calibration | None,
    settings: Settings,
) -> tuple[Any, Report]:
    job = Job(host, weights, data, settings)
    outcome = job.within_drift(settings.max_drift) if settings.max_drift else job.at(settings.keep)
    for weight in job.stuck:
        reasons |= {use.name: NEVER_RAN for use in weight.uses}
    run.tick(stage="measuring")
    small, report = report_on(host, weights, reasons, outcome.student, data, settings.dry_run)
    if outcome.healed:
        report.healing_steps, report.drift_before_healing = outcome.healed
    return small, report
