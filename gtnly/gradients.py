"""Differentiate a function of a model, in the same way on every backend."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

from gtnly import backend, ops, tree
from gtnly.autodiff import differentiate
from gtnly.backend import Array
from gtnly.module import Module, parameters_in, require_module


class Weights:
    """A model's trainable parameters in a fixed order, and the means to swap others in."""

    def __init__(self, model: Module) -> None:
        slots = list(model.slots())
        self.trainable = parameters_in(slots, trainable=True)
        if not self.trainable:
            raise ValueError(
                "The model has no parameters to train: it has none, or all are frozen."
            )
        self.paths = sorted(self.trainable)  # an order that checkpoints can rely on
        self.arrays = [self.trainable[path] for path in self.paths]
        ids = set(map(id, self.arrays))
        self._slots = [(vars(m), name, vars(m)[name]) for _, m, name, x in slots if id(x) in ids]

    def put(self, arrays: Sequence[Array]) -> None:
        """Put other arrays in the parameters' places."""
        new = dict(zip(map(id, self.arrays), arrays, strict=True))
        for attributes, name, value in self._slots:
            attributes[name] = tree.map_leaves(lambda x: new.get(id(x), x), value)

    @contextmanager
    def swapped(self, arrays: Sequence[Array]) -> Iterator[None]:
        """Hold other arrays in the parameters' places for a while."""
        held = [attributes[name] for attributes, name, _ in self._slots]
        try:
            self.put(arrays)
            yield
        finally:
            for (attributes, name, _), value in zip(self._slots, held, strict=True):
                attributes[name] = value


def value_and_grad(function: Callable[..., Array]) -> Callable[..., tuple[Array, dict[str, Array]]]:
    """Turn ``function(model, ...)`` into one that also returns its gradient.

    Parameters
    ----------
    function : callable
        Takes a `Module` and any other arguments, and returns a scalar array.

    Returns
    -------
    callable
        Takes the same arguments. It returns the value, and the gradient for each parameter that
        is not frozen under its path in ``model.parameters()``.

    Examples
    --------
    >>> model = gt.Dense.from_matrix([[1.0, 2.0]])
    >>> loss = lambda model, x: gt.ops.sum(model(x) ** 2)
    >>> value, grads = gt.value_and_grad(loss)(model, gt.ops.tensor([1.0, 1.0]))
    >>> float(value), gt.ops.to_numpy(grads["weight"])
    (9.0, array([[6., 6.]], dtype=float32))
    """

    @wraps(function)
    def differentiated(model: Module, *args: Any, **kwargs: Any) -> tuple[Array, dict[str, Array]]:
        require_module(model, "A function from gt.value_and_grad")
        weights = Weights(model)

        def objective(arrays: list[Array]) -> tuple[Array, list[Array]]:
            with weights.swapped(arrays):
                value = function(model, *args, **kwargs)
            if backend.find(value) is None or math.prod(value.shape) != 1:
                got = f"shape {tuple(value.shape)}" if backend.find(value) else repr(value)
                raise TypeError(
                    f"The function must return an array that holds one number; got {got}. "
                    "Reduce it with gt.ops.mean or gt.ops.sum."
                )
            return ops.reshape(value, ()), []

        value, _, gradients = differentiate(backend.of(*weights.arrays), objective, weights.arrays)
        return value, weights.trainable | dict(zip(weights.paths, gradients, strict=True))

    return differentiated


def expected_counts(
    model: Module, log_likelihood: Callable[[Any, Any], Array], batches: Iterable[Any]
) -> tuple[float, dict[str, Array]]:
    """Return the log-likelihood of all batches, and how often each probability is expected in use.

    For a model whose parameters are probabilities, that is each one times its gradient. So
    expectation-maximization needs no downward pass of its own.
    """
    total, sums = 0.0, dict[str, Array]()
    for batch in batches:
        value, gradients = value_and_grad(log_likelihood)(model, batch)
        total += float(value)
        sums = {path: x + sums.get(path, 0) for path, x in gradients.items()}
    return total, {path: x * sums[path] for path, x in model.parameters(trainable=True).items()}
