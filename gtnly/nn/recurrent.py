"""Recurrent layers over any operator, with PyTorch's equations and order of gates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from gtnly import checks, ops
from gtnly.backend import Array, of
from gtnly.contract import CPU
from gtnly.module import Module, Parameter, is_builtin
from gtnly.nn.affine import Maker, made
from gtnly.operators import Dense, Factorized, Operator, as_operator


class Recurrent(Module):
    """Takes sequences (..., steps, in_size) to the hidden states (..., steps, hidden).

    Parameters
    ----------
    inputs : int, or an operator or matrix of shape (gates * hidden, in_size)
    hidden : int, or an operator or matrix of shape (gates * hidden, hidden)
    operator : callable
        Makes the weights that are given as sizes, from (in_size, out_size).
    bias : bool
    last : bool
        Whether to return only the last hidden state, (..., hidden).
    """

    gates: ClassVar[int] = 1
    states: ClassVar[int] = 1
    cell: str
    #: The first row is added to the inputs' product, and the second to the hidden state's.
    bias: Array

    def __init__(
        self,
        inputs: Any,
        hidden: Any,
        *,
        operator: Maker = Dense,
        bias: bool = True,
        last: bool = False,
    ) -> None:

        def weight(given: Any, out_size: Any) -> Operator:
            if isinstance(given, int | np.integer):
                return made(operator, int(given), out_size or self.gates * int(given))
            return as_operator(given, trainable=True)

        recurrent = weight(hidden, None)
        width = self.gates * recurrent.shape[1]
        self.inputs, self.hidden, self.last = weight(inputs, width), recurrent, bool(last)
        if {self.inputs.shape[0], recurrent.shape[0]} != {width}:
            raise ValueError(
                f"{type(self).__name__} with {recurrent.shape[1]} hidden units needs weights with "
                f"{width} outputs; got shapes {self.inputs.shape} and {recurrent.shape}."
            )
        self.bias = Parameter(np.zeros((2, width))) if bias else None

    def step(self, from_input: Array, from_hidden: Array, state: list[Array]) -> list[Array]:
        """Return the next state, whose first part is the output."""
        raise NotImplementedError

    def forward(self, x: Array) -> Array:
        outputs, state = self.run(x)
        return (state[0] if self.states > 1 else state) if self.last else outputs

    def run(self, x: Array, state: Any = None) -> tuple[Array, Any]:
        """Return all hidden states and the last state, starting from `state` or from zeros.

        A state has the shape (..., hidden). An LSTM's is a pair: the hidden state and the cell.
        """
        size, shape = self.hidden.shape[1], ops.shape(x)
        if len(shape) < 2 or not x.shape[-2] or x.shape[-1] != self.inputs.shape[1]:
            raise ValueError(
                f"{type(self).__name__} expects an input of shape (..., steps, "
                f"{self.inputs.shape[1]}), with a known number of steps; got {tuple(x.shape)}."
            )
        leading, rows = shape[:-2], math.prod(shape[:-2])
        x = ops.reshape(x, (rows, *shape[-2:]))
        parts = [] if state is None else list(state) if self.states > 1 else [state]
        if parts and (len(parts) != self.states or any(p.shape[-1] != size for p in parts)):
            raise ValueError(f"The state needs {self.states} arrays of shape (..., {size}).")
        outputs, last = self._scan(x, [ops.reshape(part, (rows, size)) for part in parts])
        last = [ops.reshape(part, (*leading, size)) for part in last]
        outputs = ops.reshape(outputs, (*shape[:-1], size))
        return outputs, tuple(last) if self.states > 1 else last[0]

    def _scan(self, x: Array, state: Sequence[Array]) -> tuple[Array, list[Array]]:
        """Run over x (samples, steps, in_size)."""
        (samples, steps, _), size = ops.shape(x), self.hidden.shape[1]
        rows = of(x).known(samples)
        matrix = self.hidden.matrix() if _cheaper_as_matrix(self.hidden, rows) else None
        biases = [] if self.bias is None else ops.unstack(self.bias)

        def start(like: Array) -> list[Array]:
            zeros = ops.zeros((samples, size), like)
            return [ops.cast_like(part, like) for part in state] or [zeros] * self.states

        dense = matrix is not None and _cheaper_as_matrix(self.inputs, rows and rows * steps)
        # The backend's kernel has its own step, so it cannot serve a subclass with another.
        if dense and of(x, matrix).fuses_recurrence(x) and is_builtin(type(self).step):
            weights = [self.inputs.matrix(), matrix, *biases]
            return of(x).recurrence(self.cell, ops.cast_like(x, matrix), start(matrix), weights)

        projected = ops.transpose(self.inputs.apply(x), (1, 0, 2))
        biases = [ops.cast_like(bias, projected) for bias in biases]
        current, outputs = start(projected), []
        for from_input in ops.unstack(ops.add(projected, biases[0]) if biases else projected):
            if matrix is None:
                from_hidden = self.hidden.act(current[0], 1)
            else:
                from_hidden = ops.matmul(current[0], matrix, transpose_b=True)
            from_hidden = ops.add(from_hidden, biases[1]) if biases else from_hidden
            current = self.step(from_input, from_hidden, current)
            outputs.append(current[0])
        return ops.reshape(ops.concatenate(outputs, 1), (samples, steps, size)), current

    def _split(self, x: Array) -> list[Array]:
        size = self.hidden.shape[1]
        return [x[:, i * size : (i + 1) * size] for i in range(self.gates)]

    def describe(self) -> str:
        return f"{self.inputs.shape[1]} → {self.hidden.shape[1]}" + ", last step" * self.last

    def config(self) -> dict[str, Any]:
        return {
            "inputs": self.inputs,
            "hidden": self.hidden,
            "bias": self.bias is not None,
            "last": self.last,
        }


def _cheaper_as_matrix(operator: Operator, rows: int | None) -> bool:
    """Return whether to build an operator's matrix once, for many products with `rows` vectors."""
    if not isinstance(operator, Factorized):
        return operator.kernel is None and bool(operator.cost)
    # With few rows, a product is bound by reading the matrix.
    dense = operator.shape[0] * operator.shape[1] * max(rows or 128, 16) * CPU.multiply_add
    return dense <= 2 * operator.plan(rows).cost


class RNN(Recurrent):
    """``h = activation(W x + U h + b)``, with ``"tanh"`` or ``"relu"``. See `Recurrent`.

    >>> gt.nn.RNN(4, 8)(gt.ops.tensor(np.ones((2, 5, 4)))).shape
    (2, 5, 8)
    """

    def __init__(
        self, inputs: Any, hidden: Any, *, activation: str = "tanh", **options: Any
    ) -> None:
        super().__init__(inputs, hidden, **options)
        self.cell = checks.choice(activation, "activation", {"tanh": "tanh", "relu": "relu"})

    def step(self, from_input: Array, from_hidden: Array, state: list[Array]) -> list[Array]:
        return [(ops.tanh if self.cell == "tanh" else ops.relu)(from_input + from_hidden)]

    def config(self) -> dict[str, Any]:
        return {**super().config(), "activation": self.cell}


class GRU(Recurrent):
    """The gated recurrent unit, with reset, update and candidate gates. See `Recurrent`.

    >>> gt.nn.GRU(4, 8, last=True)(gt.ops.tensor(np.ones((2, 5, 4)))).shape
    (2, 8)
    """

    gates, cell = 3, "gru"

    def step(self, from_input: Array, from_hidden: Array, state: list[Array]) -> list[Array]:
        x, h = self._split(from_input), self._split(from_hidden)
        reset, update = ops.sigmoid(x[0] + h[0]), ops.sigmoid(x[1] + h[1])
        candidate = ops.tanh(x[2] + reset * h[2])
        return [candidate + update * (state[0] - candidate)]


class LSTM(Recurrent):
    """Long short-term memory, with input, forget, candidate and output gates. See `Recurrent`.

    >>> gt.nn.LSTM(1024, 64, operator=lambda i, o: gt.TT(i, o, rank=4)).num_parameters()
    5632
    """

    gates, states, cell = 4, 2, "lstm"

    def step(self, from_input: Array, from_hidden: Array, state: list[Array]) -> list[Array]:
        write, keep, candidate, show = self._split(from_input + from_hidden)
        memory = ops.sigmoid(keep) * state[1] + ops.sigmoid(write) * ops.tanh(candidate)
        return [ops.sigmoid(show) * ops.tanh(memory), memory]
