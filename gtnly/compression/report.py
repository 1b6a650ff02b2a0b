"""What compression did, for each layer and for the whole model."""

from __future__ import annotations

import math
import re
from dataclasses import asdict, dataclass, field
from typing import Any

#: Past this drift, by each measure, a model is unlikely to do its job.
_FAR = {"KL divergence": 1.0, "relative error": 0.5}


@dataclass
class LayerReport:
    """One layer. One that is tied to an earlier one counts no weights of its own."""

    name: str
    #: The weight's (out, in). None for a kind of layer that is not supported.
    shape: tuple[int, int] | None = None
    format: str = "dense"
    rank: Any = None
    parameters_before: int = 0
    parameters_after: int = 0
    #: The relative error of its output on held-back data; with no data, of its weight.
    error: float | None = None
    #: Why it was left as it was.
    reason: str | None = None
    tied_to: str | None = None


@dataclass
class Report:
    """Each pair is (before, after). What needs calibration data is None without it."""

    layers: list[LayerReport]
    #: The share of the selected layers' parameters that remains.
    keep: float
    parameters: tuple[int, int]
    bytes: tuple[int, int]
    #: In the linear and convolution layers, for one held-back batch.
    multiply_adds: tuple[int, int] | None = None
    #: Seconds for that batch.
    latency: tuple[float, float] | None = None
    #: How far the outputs moved on held-back data, by `measure`.
    drift: float | None = None
    measure: str | None = None
    drift_before_healing: float | None = None
    healing_steps: int = 0
    seconds: float = 0.0
    notes: list[str] = field(default_factory=list)

    @property
    def skipped(self) -> dict[str, str]:
        """The reason for each layer that was left as it was."""
        return {layer.name: layer.reason for layer in self.layers if layer.reason}

    @property
    def remarks(self) -> list[str]:
        """The notes, after a caution if the outputs have moved far."""
        far = self.drift is not None and self.drift > _FAR.get(self.measure or "", math.inf)
        caution = (
            "The outputs have moved far. Keep more, or fine-tune, before relying on the model."
        )
        return [caution] * far + self.notes

    def to_dict(self) -> dict[str, Any]:
        """Return the report as plain values, ready for JSON."""
        return asdict(self)

    def totals(self) -> list[tuple[str, str]]:
        """Return the figures for the whole model, as labels and text."""
        pairs: list[tuple[str, Any, str, float]] = [
            ("Parameters", self.parameters, ",.0f", 1),
            ("Size, MB", self.bytes, ",.4g", 1e-6),
            ("Multiply-adds a batch", self.multiply_adds, ".3g", 1),
            ("Latency a batch, ms", self.latency, ",.4g", 1e3),
        ]
        lines = [("Selected layers keep", f"{self.keep:.1%}")]
        for label, pair, style, unit in pairs:
            if pair and pair[0]:
                text = " -> ".join(format(x * unit, style) for x in pair)
                lines.append((label, f"{text} ({pair[1] / pair[0]:.0%})"))
        if self.drift is not None:
            healed = (
                f", from {self.drift_before_healing:.3g} in {self.healing_steps} steps of healing"
                if self.healing_steps
                else ""
            )
            lines.append((f"Drift ({self.measure})", f"{self.drift:.3g}{healed}"))
        return lines

    def rows(self) -> list[tuple[str, ...]]:
        """Return the table of layers, with its header."""
        rows: list[tuple[str, ...]] = [
            ("Layer", "Shape", "Format", "Rank", "Before", "After", "Error", "")
        ]
        for x in self.layers:
            shape = " x ".join(map(str, x.shape or ()))
            sizes = (f"{n:,}" * bool(x.shape) for n in (x.parameters_before, x.parameters_after))
            rank = re.sub(r"[()]", "", "" if x.rank is None else str(x.rank))
            error = "" if x.error is None else f"{x.error:.3f}"
            note = x.reason or (f"tied to {x.tied_to}" if x.tied_to else "")
            rows.append(
                (
                    x.name or "(the model)",
                    shape,
                    x.format * bool(x.shape),
                    rank,
                    *sizes,
                    error,
                    note,
                )
            )
        return rows

    def __str__(self) -> str:
        rows = [[c if c.isprintable() else ascii(c) for c in row] for row in self.rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = [
            "  ".join(
                f"{c:{side}{w}}" for c, side, w in zip(row, "<<<>>>><", widths, strict=True)
            ).rstrip()
            for row in rows
        ]
        return "\n".join([*table, "", *(f"{a}: {b}" for a, b in self.totals()), *self.remarks])

    __repr__ = __str__
