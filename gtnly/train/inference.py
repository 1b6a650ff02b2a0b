"""Run a model on data without training it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np

from gtnly import backend, checks, ops, tree
from gtnly.backend.base import Array, Function
from gtnly.module import Module, require_module
from gtnly.teams import Team
from gtnly.train.data import Arrays, Check, Stream, dataset
from gtnly.train.feeder import Feeder, count_samples
from gtnly.train.losses import Measure
from gtnly.train.purity import Fingerprint
from gtnly.train.scorer import Scorer
from gtnly.train.sharing import pieces


@contextmanager
def mode(model: Module, training: bool) -> Iterator[None]:
    """Put a model in training or evaluation mode for a while."""
    before = [(module, module.training) for module in model.modules().values()]
    try:
        model.train(training)
        yield
    finally:
        for module, flag in before:
            module.training = flag


@contextmanager
def _inferring(feeder: Feeder) -> Iterator[None]:
    with mode(feeder.model, False), backend.beside(feeder.like), feeder.backend.no_gradients():
        yield


def predict(model: Module, x: Any, batch_size: int = 256) -> Any:
    """Return a model's output as a NumPy array, computed in batches and without dropout.

    Parameters
    ----------
    model : Module
        On any backend.
    x : array of shape (samples, ...)
        For a model with several arguments, a tuple or a dict of such arrays.

    Examples
    --------
    >>> gt.predict(gt.nn.Linear(gt.Dense(3, 2)), np.ones((1000, 3))).shape
    (1000, 2)
    """
    require_module(model, "gt.predict")
    feeder, batch_size = Feeder(model), checks.count(batch_size, "batch_size")
    keywords, inputs = feeder.inputs(x)
    samples, results = count_samples(inputs), list[np.ndarray]()

    def call(*batch: Array) -> Any:
        return feeder.call(keywords, batch)

    with _inferring(feeder):
        fast = _repeated(feeder, call, samples // batch_size)
        for start in range(0, max(samples, 1), batch_size):
            batch = [feeder.upload(x[start : start + batch_size]) for x in inputs]
            count = batch[0].shape[0]
            output = (fast if start and count == batch_size else call)(*batch)
            parts = [_on_host(y) for _, y in tree.leaves(output)]
            results = results or [np.empty((samples, *y.shape[1:]), y.dtype) for y in parts]
            for result, y in zip(results, parts, strict=True):
                if y.shape != (count, *result.shape[1:]):
                    raise ValueError(
                        f"gt.predict needs an output of one shape for each sample, but a batch of "
                        f"shape {tuple(batch[0].shape)} gave {y.shape}."
                    )
                result[start : start + count] = y
    return tree.map_leaves(lambda _: results.pop(0), output)


def _repeated(feeder: Feeder, call: Function, calls: int) -> Function:
    """Let the backend trace a model that does the same at every call, unless that fails."""
    fast = call if feeder.accelerated else feeder.backend.repeated(call, calls)
    if fast is call or feeder.model.structure or not Fingerprint(feeder.model, []).pure:
        return call

    def attempt(*batch: Array) -> Any:
        nonlocal fast
        try:
            return fast(*batch)
        except Exception:  # it reads the values; a real fault will show again
            fast = call
        return call(*batch)

    return attempt


def _on_host(y: Array) -> np.ndarray:
    """Return an array for NumPy to read, without a copy if that can be."""
    found = backend.find(y)
    view = found.host_view(y) if found and ops.dtype(y) != "bfloat16" else None
    return ops.to_numpy(y) if view is None else view


def evaluate(
    model: Module,
    data: Any,
    *,
    loss: str | Measure = "mse",
    metrics: Any = (),
    batch_size: int = 256,
) -> dict[str, float]:
    """Return the loss and each metric, over the targets that are not NaN. See `fit`.

    >>> model = gt.Dense.from_matrix([[1.0, 1.0]])
    >>> gt.evaluate(model, (np.ones((2, 2)), np.array([[5.0], [np.nan]])), metrics="mae")
    {'loss': 9.0, 'mae': 3.0}
    """
    require_module(model, "gt.evaluate")
    feeder, scorer = Feeder(model), Scorer(model, loss, metrics)
    batch_size = checks.count(batch_size, "batch_size")
    batches = dataset(feeder, data, batch_size, 1, checker(feeder, scorer), Team())
    return score(feeder, scorer, batches, Team())


def score(
    feeder: Feeder, scorer: Scorer, data: Arrays | Stream, team: Team, limit: int | None = None
) -> dict[str, float]:
    """Return the scores over the data, or over its first `limit` batches."""
    scores, weights = [], []
    batches = ((run, i) for run in data.runs(None) for i in range(len(run.weights)))
    with _inferring(feeder), feeder.backend.deferred_checks(), np.errstate(all="ignore"):
        for run, i in islice(batches, limit):
            spans, shares = run.portions
            for *inputs, targets in pieces(spans, run.batch(i, feeder)):
                scores.append(scorer(feeder.call(run.keywords, inputs), targets, run.gaps))
            weights += list(run.weights[i] * (np.ones(1) if shares is None else shares[i]))
    own = [
        (list(map(float, x)), weight) for x, weight in zip(scores, weights, strict=True) if weight
    ]
    rows = [row for part in team.gathered(own) for row in part]
    return scorer.summarise([x for x, _ in rows], [weight for _, weight in rows])


def checker(feeder: Feeder, scorer: Scorer) -> Check:
    """Return a function that refuses data whose targets do not suit the model and the loss."""
    shapes: dict[tuple[tuple[int, ...], ...], tuple[int, ...]] = {}

    def check(data: Arrays) -> None:
        key = tuple(tuple(x.shape[1:]) for x in data.inputs)
        if scorer.needs_output_shape and key not in shapes:
            with _inferring(feeder):
                first = [feeder.upload(x[: data.batch_size]) for x in data.inputs]
                shapes[key] = tuple(feeder.call(data.keywords, first).shape)
        scorer.check_targets(data.targets, shapes.get(key, ()))

    return check
