"""A compression from start to end: select layers, open the data, do the job, and report."""

from __future__ import annotations

import time
from contextlib import ExitStack, closing
from typing import Any

from gtnly.compression import budget
from gtnly.compression.accounts import report_on
from gtnly.compression.calibration import Calibration
from gtnly.compression.host import Host
from gtnly.compression.job import Job
from gtnly.compression.report import Report
from gtnly.compression.selection import selected
from gtnly.compression.settings import Settings
from gtnly.decompose import run


def compress(host: Host, calibration: Any, settings: Settings) -> tuple[Any, Report]:
    """Return the compressed model, or None from a dry run, and the report."""
    start = time.monotonic()
    weights, reasons = selected(host, settings.include, settings.exclude)
    if settings.keep is not None:
        budget.allowed(weights, settings.keep, settings.format)
    if settings.weights_only and calibration is not None:
        raise ValueError("weights_only=True would ignore calibration. Give one or the other.")
    with ExitStack() as stack:
        stack.enter_context(run.Run("compress", settings.seed, settings.progress))
        data = None
        if not (settings.weights_only or settings.dry_run):
            source = host.own_data() if calibration is None else calibration
            if source is None:
                raise ValueError(
                    "Compressing needs examples of the model's inputs: pass calibration=batches. "
                    "They need no labels. To decompose the weights alone, which ruins most "
                    "models, pass weights_only=True."
                )
            data = stack.enter_context(closing(Calibration(source, host, run.rng())))
        job = Job(host, weights, data, settings)
        outcome = (
            job.within_drift(settings.max_drift) if settings.max_drift else job.at(settings.keep)
        )
        for weight in job.stuck:
            reasons |= {use.name: "never ran on the calibration data" for use in weight.uses}
        run.tick(stage="measuring")
        small, report = report_on(host, weights, reasons, outcome.student, data, settings.dry_run)
    if outcome.healed:
        report.healing_steps, report.drift_before_healing = outcome.healed
    if data is not None and calibration is None:
        report.notes.append("The model was calibrated on text that it sampled itself.")
    report.seconds = time.monotonic() - start
    return small, report
