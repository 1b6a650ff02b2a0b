"""`fit`: the one training loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from os import PathLike
from typing import Any, Literal, TypeAlias

import numpy as np

from gtnly import backend, checks, random
from gtnly.module import Module, require_module
from gtnly.storage import folder
from gtnly.teams import Team, team_for
from gtnly.train.data import Arrays, Stream, dataset
from gtnly.train.feeder import Feeder
from gtnly.train.inference import checker, mode, score
from gtnly.train.learner import DivergenceError, Learner
from gtnly.train.losses import Measure
from gtnly.train.optimizers import Optimizer, optimizer_for
from gtnly.train.preshift import Preshift
from gtnly.train.record import History, Record
from gtnly.train.schedules import Schedule, schedule_for
from gtnly.train.scorer import Scorer
from gtnly.train.stopping import EarlyStopping

Callback: TypeAlias = Callable[[Any, History], Any]


def fit(
    model: Module,
    data: Any,
    *,
    validation: Any = None,
    loss: str | Measure = "mse",
    metrics: Any = (),
    epochs: int = 10,
    batch_size: int = 32,
    shuffle: bool = True,
    optimizer: str | Optimizer = "adam",
    lr: float | None = None,
    schedule: str | Schedule = "constant",
    clip: float | None = None,
    patience: int | None = None,
    monitor: str | None = None,
    maximize: bool | None = None,
    callbacks: Callback | Iterable[Callback] = (),
    checkpoint: str | PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | None = None,
    compile: bool | Literal["jit"] | None = None,
    device: Any = None,
    mixed_precision: bool = False,
    distributed: bool = True,
) -> History:
    """Train a model in place, on its own backend.

    Parameters
    ----------
    model : Module
    data, validation
        A pair (inputs, targets) of arrays with samples along the first axis; an iterable of such
        pairs; or a function that returns an iterable for each epoch. Inputs may be a tuple or a
        dict of arrays. Targets that are NaN are left out.
    loss : str or callable
        ``"mse"``, ``"mae"``, ``"huber"``, ``"binary_cross_entropy"``, ``"cross_entropy"``, or a
        function of (prediction, target) that returns a value for each target, or one number.
    metrics : list or dict
        Further scores: ``"rmse"``, ``"accuracy"``, or anything that `loss` may be.
    epochs, batch_size : int
    shuffle : bool
        Whether arrays are taken in a new random order in each epoch.
    optimizer : str or Optimizer
        ``"adam"``, ``"adamw"``, ``"sgd"``, or an object from `gt.train`.
    lr : float, optional
        The learning rate, in place of the optimiser's own, which is 0.001 by default.
    schedule : str or callable
        ``"constant"``, ``"linear"``, ``"cosine"``, ``"one_cycle"``, or a function from the share
        of training that is done to a factor on the learning rate.
    clip : float, optional
        The largest norm of all gradients together.
    patience : int, optional
        Stop after this many epochs without improvement, and end with the best epoch's weights.
    monitor : str, optional
        The score that must improve; by default ``"val_loss"``, or without validation ``"loss"``.
    maximize : bool, optional
        Whether a higher score is better. Needed only to monitor your own metric.
    callbacks : callable or list
        Each is called with (model, history) after an epoch. Returning True stops training.
    checkpoint : str or path, optional
        A folder to save the model and the state of training in, after each epoch.
    resume : bool
        Carry on from `checkpoint`, if it exists, exactly as the run would have gone.
    progress : bool, optional
        Whether to show a progress bar; by default, on a terminal.
    compile : bool or "jit", optional
        Whether to record the step once and repeat it. By default that is done unless your own
        Python code might act differently from step to step. ``"jit"`` hands the step to XLA, or to
        `torch.compile`, which on a GPU replays it as a CUDA graph.
    device : str, optional
        Such as ``"cuda"``. The model is moved there first, and stays there.
    mixed_precision : bool
        On PyTorch: multiply in bfloat16, while the weights and the loss stay as they are.
    distributed : bool
        Whether, under torchrun or a tf.distribute strategy, the workers share each batch. All
        must then make the same call.

    Returns
    -------
    History
        A dict with a list for each score, such as ``history["val_loss"]``.

    Raises
    ------
    DivergenceError
        If the loss turns NaN. Then, as after Ctrl-C, the model has its last good weights.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(256, 3))
    >>> history = gt.fit(gt.nn.Linear(gt.Dense(3, 1)), (x, x.sum(axis=1)), lr=0.1)
    >>> history["loss"][-1] < 0.01
    True
    """
    require_module(model, "gt.fit")
    epochs, batch_size = checks.count(epochs, "epochs"), checks.count(batch_size, "batch_size")
    callbacks = [callbacks] if callable(callbacks) else list(callbacks)
    if not all(map(callable, callbacks)):
        raise TypeError("Each callback must be a function of (model, history).")
    if compile not in (None, True, False, "jit"):
        raise ValueError(f"compile must be True, False or 'jit'; got {compile!r}.")
    if checkpoint is None and resume:
        raise ValueError("resume=True needs the folder to resume from, as checkpoint=.")
    scorer, schedule = Scorer(model, loss, metrics), schedule_for(schedule)
    optimizer = optimizer_for(optimizer, lr)
    clip = None if clip is None else checks.number(clip, "clip", "(0, inf)")
    stopping = EarlyStopping(patience, monitor, maximize, scorer, validation is not None)
    feeder = Feeder(model if device is None else Module.to(model, device))
    team = team_for(feeder.like, distributed)

    with backend.beside(feeder.like):
        check = checker(feeder, scorer)
        train = dataset(feeder, data, batch_size, epochs, check, team)
        if validation is not None:
            validation = dataset(feeder, validation, batch_size, epochs, check, team)
        if isinstance(validation, Arrays):
            if not scorer.custom:
                validation.enlarge_batches()
            score(feeder, scorer, validation, team, limit=1)  # find a mistake before training
        learner = Learner(feeder, scorer, optimizer, clip, compile, mixed_precision, team)
        record = _opened(checkpoint, resume, learner, train, stopping.names)
        history, preshifted = record.history, Preshift(model, train)

        with (
            mode(model, training=True),
            _bar(history.epochs, epochs, team.leads and progress) as bar,
        ):
            while history.epochs < epochs and not stopping.is_due(history):
                with preshifted():
                    scores = _epoch(learner, train, record, epochs, schedule, shuffle, bar)
                if validation is not None:
                    scores |= _validated(feeder, scorer, validation, team)
                for name, value in scores.items():
                    history.setdefault(name, []).append(value)
                bar.set_postfix(scores, refresh=False)
                stopping.note(record, model)
                answers = [callback(model, history) for callback in callbacks]
                if callbacks:
                    learner.read_model()
                if checkpoint is not None:
                    record.save(checkpoint, learner)
                if any(team.gathered(any(x is True or x is np.True_ for x in answers))):
                    break
    if record.best and patience is not None:
        model.load_state(record.best)
    return history


def _opened(
    checkpoint: str | PathLike[str] | None,
    resume: bool,
    learner: Learner,
    data: Arrays | Stream,
    scores: list[str],
) -> Record:
    """Return a new record, or the checkpoint's."""
    settings = {
        "samples": data.samples,
        "batch_size": data.batch_size,
        "scores": scores,
        "optimizer": learner.optimizer.name,
    }
    record = Record(learner.team.broadcast(int(random.generator().integers(2**63))), settings)
    if checkpoint is not None and learner.team.led(lambda: folder.holds_model(checkpoint)):
        if not resume:
            raise ValueError(
                f"{str(checkpoint)!r} already holds a model. Pass resume=True to carry on from "
                "it, or choose another folder."
            )
        record.resume(checkpoint, learner)
    return record


def _bar(done: int, epochs: int, shown: bool | None) -> Any:
    from tqdm import tqdm  # slow to import, and only needed here

    layout = "{l_bar}{bar}| epoch {n:.0f}/{total} [{elapsed}<{remaining}{postfix}]"
    hidden = None if shown is None else not shown
    return tqdm(total=epochs, initial=done, disable=hidden, bar_format=layout)


def _validated(
    feeder: Feeder, scorer: Scorer, data: Arrays | Stream, team: Team
) -> dict[str, float]:
    scores = score(feeder, scorer, data, team)
    if not math.isfinite(scores["loss"]):
        raise DivergenceError(
            "The validation loss is NaN or infinite, although the training loss is not. Do the "
            "validation inputs have gaps? The model keeps its weights."
        )
    return {f"val_{name}": x for name, x in scores.items()}


def _epoch(
    learner: Learner,
    data: Arrays | Stream,
    record: Record,
    epochs: int,
    schedule: Schedule,
    shuffle: bool,
    bar: Any,
) -> dict[str, float]:
    """Train for an epoch. However that ends, the model is left with the learner's weights."""
    epoch = record.history.epochs
    order, noise = np.random.default_rng([record.seed, epoch]).spawn(2)
    scores: list[np.ndarray] = []
    weights: list[float] = []
    try:
        for run in data.runs(order if shuffle else None, learner.state.vectors[0].shape[0]):
            done = epoch + run.numbers / (data.batches or math.inf)
            factors = [
                checks.number(schedule(x / epochs), "The schedule's factor") for x in done.tolist()
            ]
            keys = noise.integers(2**31, size=len(done), dtype="int32")
            scores += list(
                learner.learn(run, learner.optimizer.lr * np.array(factors), keys, epoch)
            )
            weights += run.weights.tolist()
            bar.update(max(0, done[-1] - bar.n))
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(
            f"gt.fit stopped in epoch {epoch + 1}. The model keeps its last good weights."
        )
        raise
    finally:
        learner.write_model()
    bar.update(epoch + 1 - bar.n)
    return learner.scorer.summarise(scores, weights)
