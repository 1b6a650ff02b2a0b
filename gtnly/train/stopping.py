"""Early stopping, which remembers the best epoch's weights."""

from __future__ import annotations

import math

from gtnly import checks, ops
from gtnly.module import Module
from gtnly.train.record import History, Record
from gtnly.train.scorer import Scorer


class EarlyStopping:
    """Watches one score. Without `patience` it never stops and keeps nothing."""

    def __init__(
        self,
        patience: int | None,
        monitor: str | None,
        maximize: bool | None,
        scorer: Scorer,
        validated: bool,
    ) -> None:
        self.patience = None if patience is None else checks.count(patience, "patience")
        self.names = [
            prefix + name for prefix in ("", "val_")[: 1 + validated] for name in scorer.measures
        ]
        self.monitor = monitor or ("val_loss" if validated else "loss")
        if self.monitor not in self.names:
            raise ValueError(
                f"Cannot monitor {self.monitor!r}; the scores are {', '.join(self.names)}."
            )
        if patience is None and monitor is not None:
            raise ValueError("monitor has no effect without patience.")
        if maximize is None:
            maximize = scorer.higher_is_better(self.monitor.removeprefix("val_"))
        self.sign = -1 if maximize else 1

    def note(self, record: Record, model: Module) -> None:
        """Keep the model's arrays if the last epoch is the best."""
        history, values = record.history, record.history[self.monitor]
        best = math.nan if history.best_epoch is None else values[history.best_epoch]
        if self.patience and (math.isnan(best) or self.sign * values[-1] < self.sign * best):
            history.best_epoch = history.epochs - 1
            record.best = {
                path: ops.tensor(x, ops.dtype(x), x) for path, x in model.state().items()
            }

    def is_due(self, history: History) -> bool:
        if self.patience is None or history.best_epoch is None:
            return False
        return history.epochs - 1 - history.best_epoch >= self.patience
