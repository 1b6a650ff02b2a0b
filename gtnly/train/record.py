"""What a training run has done so far, and its checkpoint."""

from __future__ import annotations

from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from gtnly import backend, ops
from gtnly.backend import Array
from gtnly.storage import FormatError, folder
from gtnly.storage.description import describe, rebuild
from gtnly.train.learner import Learner, State


class History(dict[str, list[float]]):
    """For ``"loss"``, each metric, and their ``"val_"`` twins: one value for each epoch.

    Attributes
    ----------
    best_epoch : int or None
        With `patience`, the index of the epoch whose weights the model ends with.
    """

    best_epoch: int | None = None

    @property
    def epochs(self) -> int:
        return len(self.get("loss", ()))


@dataclass
class Record:
    """All that a run needs, besides its learner, to carry on from the end of an epoch."""

    seed: int
    #: What must be the same for a resumed run to continue this one.
    settings: dict[str, Any]
    history: History = field(default_factory=History)
    best: dict[str, Array] = field(default_factory=dict)

    def save(self, path: str | PathLike[str], learner: Learner) -> None:
        """Write a saved model that also holds the state of training."""
        modules, arrays = describe(learner.model)
        self.best = {key: x for key, x in self.best.items() if key in arrays}
        arrays |= {f"best/{key}": x for key, x in self.best.items()}
        arrays |= {f"optimizer/{i}": x for i, x in enumerate(learner.state.vectors)}
        training = {"seed": self.seed, "settings": self.settings, "steps": learner.state.steps}
        training |= {"history": self.history, "best_epoch": self.history.best_epoch}
        contents = {"modules": modules, "training": training}
        learner.team.led(lambda: folder.write(path, contents, arrays))

    def resume(self, path: str | PathLike[str], learner: Learner) -> None:
        """Put this record, the learner and its model into a checkpoint's state."""
        contents, arrays = learner.team.led(lambda: folder.read(path, learner.feeder.backend))
        if "training" not in contents:
            raise FormatError(f"{str(path)!r} holds a model, but not the state of its training.")
        arrays = {k: ops.tensor(x, ops.dtype(x), learner.feeder.like) for k, x in arrays.items()}
        try:
            training = contents["training"]
            seed, steps, settings = (
                int(training["seed"]),
                int(training["steps"]),
                dict(training["settings"]),
            )
            history = History(training["history"])
            history.best_epoch = training["best_epoch"]
        except (KeyError, TypeError, ValueError) as error:
            raise FormatError(f"The checkpoint {str(path)!r} is damaged: {error!r}") from None
        for name, value in self.settings.items():
            if settings.get(name) != value:
                raise ValueError(
                    f"The checkpoint was trained with {name} {settings.get(name)}, but this run "
                    "has "
                    f"{value}. To train on with other settings, start from gt.load({str(path)!r})."
                )
        with backend.using(learner.feeder.backend.name):
            # Rebuild a copy first, so that the wrong checkpoint leaves the model as it is.
            trial = rebuild(contents.get("modules"), arrays, learner.model.bind({}))
            if _shapes(trial.state()) != _shapes(learner.model.state()):
                raise FormatError(f"The checkpoint {str(path)!r} holds a model with other arrays.")
            rebuild(contents["modules"], arrays, learner.model)
        self.seed, self.history = seed, history
        self.best = {k.removeprefix("best/"): x for k, x in arrays.items() if k.startswith("best/")}
        learner.read_model()
        learner.state = State(
            [arrays[f"optimizer/{i}"] for i in range(len(learner.state.vectors))], steps
        )


def _shapes(arrays: dict[str, Array]) -> dict[str, tuple[int, ...]]:
    return {path: tuple(x.shape) for path, x in arrays.items()}
