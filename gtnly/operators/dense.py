"""The plain operators: a full matrix, and none at all."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from gtnly import checks, ops, random
from gtnly.backend import Array
from gtnly.module import Parameter
from gtnly.operators.base import Context, Operator, real_values


class Dense(Operator):
    """A full matrix of weights, drawn with variance ``1 / in_size`` so that it keeps scale.

    >>> gt.Dense(27, 8).shape
    (8, 27)
    """

    weight: Array

    def __init__(self, in_size: int, out_size: int) -> None:
        self.shape = checks.count(out_size, "out_size"), checks.count(in_size, "in_size")
        weight = random.generator().standard_normal(self.shape, dtype="float32")
        self.weight = Parameter(weight * self.shape[1] ** -0.5)

    @classmethod
    def from_matrix(cls, matrix: Any, trainable: bool = True) -> Self:
        """Copy an (out, in) matrix, as initial weights or as a constant."""
        values = real_values(matrix, "The matrix")
        if values.ndim != 2 or not values.size:
            raise ValueError(f"Expected a matrix; got an array of shape {values.shape}.")
        operator = cls.__new__(cls)
        operator.shape = values.shape
        operator.weight = Parameter(values) if trainable else ops.tensor(values, "float32")
        return operator

    @classmethod
    def around(cls, matrix: Array) -> Self:
        """Hold this very array, as a constant."""
        operator = cls.__new__(cls)
        operator.shape, operator.weight = (int(matrix.shape[0]), int(matrix.shape[1])), matrix
        return operator

    def matrix(self) -> Array:
        return self.weight

    def config(self) -> dict[str, Any]:
        return {"matrix": self.weight, "trainable": bool(self._parameter_names)}

    @classmethod
    def from_config(cls, **config: Any) -> Self:
        return cls.from_matrix(np.zeros(config["matrix"].shape, "float32"), config["trainable"])


class Identity(Operator):
    """Leaves a mode as it is, at no cost.

    >>> gt.Identity(12).num_parameters()
    0
    """

    def __init__(self, size: int) -> None:
        self.shape = (checks.count(size, "size"),) * 2

    def matrix(self) -> Array:
        return ops.tensor(np.eye(self.shape[0], dtype="float32"))

    def act(
        self, x: Array, axis: int, transposed: bool = False, context: Context | None = None
    ) -> Array:
        return x

    @property
    def cost(self) -> float:
        return 0.0

    def config(self) -> dict[str, Any]:
        return {"size": self.shape[0]}
