"""Build the compressed model, and draw up its report."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from gtnly import linalg, ops
from gtnly.backend import Array
from gtnly.compression import formats
from gtnly.compression.assessment import assess, latencies
from gtnly.compression.calibration import Calibration
from gtnly.compression.host import Host, Weight, operator_of
from gtnly.compression.metrics import local
from gtnly.compression.report import LayerReport, Report
from gtnly.compression.student import Student


def report_on(
    host: Host,
    selected: Sequence[Weight],
    reasons: Mapping[str, str],
    student: Student,
    data: Calibration | None,
    dry_run: bool,
) -> tuple[Any, Report]:
    layers = student.by_use()
    operators = {
        w: operator_of(layers[w.uses[0]]) if w.uses[0] in layers else None for w in host.weights
    }
    found = data and assess(host, student, data.held_back(), layers=True)
    rows = []
    for weight, operator in operators.items():
        for use in weight.uses:
            own = use is weight.uses[0]
            row = LayerReport(use.name, weight.shape, tied_to=None if own else weight.name)
            row.parameters_before = row.parameters_after = (weight.size + weight.fixed) * own
            if operator is None:
                row.reason = reasons.get(use.name, "stays dense, where its parameters do most good")
            else:
                row.format, row.rank = type(operator).__name__.lower(), operator.rank
                row.parameters_after = (operator.num_parameters() + weight.fixed) * own
                if found:
                    row.error = found.errors.get(use)
                elif not dry_run:
                    row.error = _error(weight, operator)
            rows.append(row)
    rows += [LayerReport(name, reason=reason) for name, reason in host.skipped.items()]

    saved = {w: w.size - op.num_parameters() for w, op in operators.items() if op is not None}
    arrays = host.arrays(host.model)
    count, size = sum(math.prod(x.shape) for x in arrays), sum(map(_bytes, arrays))
    freed = sum(n * _bytes(w.matrix) // w.size for w, n in saved.items())
    keep = 1 - sum(saved.values()) / sum(w.size + w.fixed for w in selected)
    report = Report(rows, keep, (count, count - sum(saved.values())), (size, size - freed))
    if dry_run:
        report.notes.append(
            "A dry run shares the budget evenly. Calibration would do it by effect."
        )
        return None, report

    for layer in layers.values():  # healing leaves the biases alone, but users may train them
        layer._parameter_names = ("bias",) * (getattr(layer, "bias", None) is not None)
    small = host.assemble(layers)
    if data and found:
        report.drift, report.measure = found.drift, found.measure
        pairs = [
            (w, found.positions.get(u, 0)) for w in operators for u in w.uses if not u.is_embedding
        ]
        report.multiply_adds = (
            sum(n * weight.size for weight, n in pairs),
            sum(n * formats.multiply_adds(weight, operators[weight]) for weight, n in pairs),
        )
        before, after = latencies(host, [host.model, small], next(data.held_back()))
        report.latency = before, after
        if data.single:
            report.notes.append("One sample leaves none to hold back, so the drift is too hopeful.")
    return small, report


def _error(weight: Weight, operator: Any) -> float:
    matrix = local(weight.matrix)
    change = linalg.squared_norm(matrix - local(operator.dense()))
    return math.sqrt(change / (linalg.squared_norm(matrix) or 1))


def _bytes(x: Array) -> int:
    bits = "".join(filter(str.isdigit, ops.dtype(x).split("_")[0]))
    return math.prod(x.shape) * int(bits or 8) // 8
