"""Optimisers. Each updates all of a model's parameters as one flat vector."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from gtnly import checks, ops
from gtnly.backend import Array

#: The shape of each parameter in the flat vector.
Shapes: TypeAlias = Sequence[tuple[int, ...]]


@dataclass(frozen=True)
class Optimizer:
    """Settings only. `gt.fit` holds the state: the weights, then `slots` vectors of their size."""

    lr: float = 1e-3
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        checks.number(self.lr, "lr")
        checks.number(self.weight_decay, "weight_decay")

    @property
    def slots(self) -> int:
        return 0

    @property
    def name(self) -> str:
        """What a checkpoint must have been trained with."""
        return f"{type(self).__name__} with {self.slots} moments"

    def records(self, shapes: Shapes) -> bool:
        """Whether a step should be recorded, which holds all its arrays in memory for once."""
        return True

    def state_shapes(self, shapes: Shapes) -> Shapes:
        return [(sum(map(math.prod, shapes)),)] * self.slots

    def state_size(self, shapes: Shapes) -> int:
        """Return how many numbers the optimiser keeps for parameters of these shapes."""
        return sum(map(math.prod, self.state_shapes([tuple(shape) for shape in shapes])))

    def start(self, weights: Array, shapes: Shapes) -> list[Array]:
        """Return the state that follows the flat weights, before the first step."""
        return [ops.zeros(weights.shape, weights)] * self.slots

    def step(
        self, state: Sequence[Array], gradient: Array, shapes: Shapes, *scalars: Array
    ) -> list[Array]:
        """As `update`, for an optimiser that needs to know the parameters' shapes."""
        return self.update(state, gradient, *scalars)

    def scalars(self, steps: np.ndarray, rates: np.ndarray) -> list[np.ndarray]:
        """Return, for these step numbers (from 1) and learning rates, what `update` needs."""
        return [rates]

    def update(self, state: Sequence[Array], gradient: Array, *scalars: Array) -> list[Array]:
        """Return the state after one step, leaving the given arrays as they are."""
        raise NotImplementedError

    def _penalised(self, gradient: Array, weights: Array) -> Array:
        return gradient + weights * float(self.weight_decay) if self.weight_decay else gradient


@dataclass(frozen=True, kw_only=True)
class SGD(Optimizer):
    """Stochastic gradient descent, with momentum and weight decay as in `torch.optim.SGD`.

    >>> gt.train.SGD(0.1, momentum=0.9).slots
    1
    """

    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number(self.momentum, "momentum", "[0, 1)")

    @property
    def slots(self) -> int:
        return int(self.momentum > 0)

    def update(self, state: Sequence[Array], gradient: Array, *scalars: Array) -> list[Array]:
        weights, (rate,), momentum = state[0], scalars, float(self.momentum)
        gradient = self._penalised(gradient, weights)
        if not momentum:
            return [weights - gradient * rate]
        velocity = state[1] * momentum + gradient
        direction = velocity * momentum + gradient if self.nesterov else velocity
        return [weights - direction * rate, velocity]


@dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    """Adam, as in `torch.optim.Adam`: weight decay is added to the gradient.

    >>> gt.train.Adam(0.01, weight_decay=5e-4).betas
    (0.9, 0.999)
    """

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number(self.eps, "eps", "(0, inf)")
        for beta in self.betas:
            checks.number(beta, "betas", "[0, 1)")

    @property
    def slots(self) -> int:
        return 2

    def scalars(self, steps: np.ndarray, rates: np.ndarray) -> list[np.ndarray]:
        # The bias corrections are folded into the rate and eps, which spares two passes.
        first, second = (1 - beta**steps for beta in self.betas)
        return [rates * np.sqrt(second) / first, self.eps * np.sqrt(second)]

    def update(self, state: Sequence[Array], gradient: Array, *scalars: Array) -> list[Array]:
        return self._adapt(state, self._penalised(gradient, state[0]), *scalars)

    def _adapt(
        self, state: Sequence[Array], gradient: Array, rate: Array, eps: Array
    ) -> list[Array]:
        weights, mean, square = state
        mean = _toward(mean, gradient - mean, 1 - float(self.betas[0]))
        change = gradient * gradient
        change -= square
        square = _toward(square, change, 1 - float(self.betas[1]))
        spread = ops.sqrt(square)
        spread += eps
        return [_toward(weights, mean / spread, -rate), mean, square]


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with decoupled weight decay, as in `torch.optim.AdamW`.

    >>> gt.train.AdamW().weight_decay
    0.01
    """

    weight_decay: float = 0.01

    def scalars(self, steps: np.ndarray, rates: np.ndarray) -> list[np.ndarray]:
        return [*super().scalars(steps, rates), 1 - rates * self.weight_decay]

    def update(self, state: Sequence[Array], gradient: Array, *scalars: Array) -> list[Array]:
        rate, eps, shrink = scalars
        return self._adapt([state[0] * shrink, *state[1:]], gradient, rate, eps)


def _toward(start: Array, way: Array, share: Array) -> Array:
    """Return ``start + share * way``, in the memory of `way` where the backend allows it."""
    way *= share
    way += start
    return way


def optimizer_for(optimizer: Any, lr: float | None) -> Optimizer:
    if isinstance(optimizer, str):
        optimizer = checks.choice(
            optimizer, "optimizer", {"sgd": SGD, "adam": Adam, "adamw": AdamW}
        )()
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"optimizer must be a name or an object such as gt.train.Adam(); got {optimizer!r}."
        )
    return optimizer if lr is None else replace(optimizer, lr=lr)
