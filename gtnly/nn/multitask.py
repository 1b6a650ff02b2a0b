"""Layers with weights for each task, which share knowledge through a factorized task mode."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gtnly import checks, ops
from gtnly.backend import Array
from gtnly.module import Assembled, Parameter
from gtnly.nn import activations
from gtnly.nn.activations import ActivationLike
from gtnly.nn.conv import Conv
from gtnly.nn.kernels import make_kernel
from gtnly.operators import Operator
from gtnly.ranks import Rank


class TaskWeights(Assembled, Operator):
    """A tensor (tasks, out, *ins) in some format, as the tasks' matrices above each other."""

    def __init__(
        self, tasks: int, out: int, ins: Sequence[int], format: str, rank: Any, keep: float | None
    ) -> None:
        tasks, out = checks.count(tasks, "tasks"), checks.count(out, "The outputs")
        self.shape, self.tasks = (tasks * out, math.prod(ins)), tasks
        self.tensor = make_kernel(format, tasks, (*ins, out), rank, keep)
        arrays = {path: ops.to_numpy(x) for path, x in self.tensor.parameters().items()}
        if format.lower() != "dense":
            # Tasks that start apart order their units differently, and then have nothing to share.
            path, axis = (list(arrays)[-1], 1) if format.lower() == "tt" else ("cores.0", 0)
            factor = arrays[path] / np.sqrt(np.mean(arrays[path] ** 2))
            arrays[path] = np.sign(factor.take([0], axis)) + 0.2 * factor
            self.tensor.load_state(arrays)
        size = np.linalg.norm(ops.to_numpy(self.tensor.dense())) / self.shape[0] ** 0.5
        self.tensor.load_state({path: x / size ** (1 / len(arrays)) for path, x in arrays.items()})

    def matrix(self) -> Array:
        stack = ops.reshape(self.tensor.dense(), (self.tasks, self.shape[1], -1))
        return ops.reshape(ops.transpose(stack, (0, 2, 1)), self.shape)


class MultitaskLinear(Assembled):
    """A dense layer for each task, whose weights form one tensor (Yang and Hospedales, 2017).

    It maps (..., tasks, in_size) to (..., tasks, out_size). An input that the tasks share has 1 in
    place of `tasks`. In `gt.fit`, a sample that lacks a task has NaN as that target.

    Parameters
    ----------
    in_size, out_size, tasks : int
    format : {"tucker", "cp", "tt", "dense"}
        ``"dense"`` shares nothing, so gives separate models.
    rank, keep
        The size of the format. Tucker's ranks are for the tasks, the inputs and the outputs.
    activation : str or callable, optional

    Examples
    --------
    >>> layer = gt.nn.MultitaskLinear(16, 8, tasks=5, format="cp", rank=3)
    >>> layer(gt.ops.tensor(np.ones((2, 1, 16)))).shape, layer.weights().shape
    ((2, 5, 8), (5, 8, 16))
    """

    bias: Array

    def __init__(
        self,
        in_size: int,
        out_size: int,
        tasks: int,
        format: str = "tucker",
        *,
        rank: Rank | None = None,
        keep: float | None = None,
        activation: ActivationLike = None,
    ) -> None:
        ins = (checks.count(in_size, "in_size"),)
        self.operator = TaskWeights(tasks, out_size, ins, format, rank, keep)
        self.bias = Parameter(np.zeros((tasks, out_size)))
        self.activation = activations.checked(activation)

    def weights(self) -> Array:
        """Return each task's matrix: (tasks, out_size, in_size)."""
        return ops.reshape(self.operator.dense(), (*self.bias.shape, self.operator.shape[1]))

    def forward(self, x: Array) -> Array:
        size = self.operator.shape[1]
        _check_tasks(self, x, self.operator.tasks, 1, size)
        rows = ops.reshape(ops.cast_like(x, self.bias), (-1, *x.shape[-2:]))
        y = ops.matmul(ops.transpose(rows, (1, 0, 2)), self.weights(), transpose_b=True)
        y = ops.reshape(ops.transpose(y, (1, 0, 2)), (*ops.shape(x)[:-2], *self.bias.shape))
        return activations.activate(self.activation, y + self.bias)

    @property
    def gives_probabilities(self) -> bool:
        return activations.ends_in_probabilities(self.activation)

    def describe(self) -> str:
        return f"{self.operator.shape[1]} → {self.bias.shape[1]}, {self.operator.tasks} tasks"


class MultitaskConv(Assembled):
    """A convolution for each task, whose kernels form one tensor.

    It maps (..., tasks, *space, in_channels) to the same with `out_channels`. `options` are the
    stride, padding and dilation of `Conv`, and the other arguments are as in `MultitaskLinear`.

    >>> layer = gt.nn.MultitaskConv(3, 8, (3, 3), tasks=4, rank=3, padding="same")
    >>> layer(gt.ops.tensor(np.ones((2, 4, 9, 9, 3)))).shape
    (2, 4, 9, 9, 8)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sequence[int],
        tasks: int,
        format: str = "tucker",
        *,
        rank: Rank | None = None,
        keep: float | None = None,
        activation: ActivationLike = None,
        **options: Any,
    ) -> None:
        if isinstance(kernel_size, int) or options.get("channels_first"):
            raise ValueError("MultitaskConv needs a kernel size for each axis, and channels last.")
        ins = checks.count(in_channels, "in_channels"), *checks.counts(kernel_size, "kernel_size")
        kernel = TaskWeights(tasks, out_channels, ins, format, rank, keep)
        sizes = tasks * in_channels, tasks * out_channels, kernel_size
        self.conv = Conv(*sizes, kernel, groups=tasks, **options)
        self.activation = activations.checked(activation)

    def weights(self) -> Array:
        """Return each task's kernel: (tasks, out_channels, in_channels, *kernel_size)."""
        return ops.reshape(self.conv.kernel(), (self.conv.groups, -1, *self.conv.in_modes))

    def forward(self, x: Array) -> Array:
        tasks, (channels, *taps) = self.conv.groups, self.conv.in_modes
        _check_tasks(self, x, tasks, 1 + len(taps), channels)
        x = ops.moveaxis(x, -2 - len(taps), -2)
        leading = ops.shape(x)[:-2]
        x = ops.broadcast_to(x, (*leading, tasks, channels))
        y = self.conv(ops.reshape(x, (*leading, tasks * channels)))
        y = ops.reshape(y, (*ops.shape(y)[:-1], tasks, y.shape[-1] // tasks))
        return activations.activate(self.activation, ops.moveaxis(y, -2, -2 - len(taps)))


def _check_tasks(layer: Any, x: Array, tasks: int, after: int, size: int) -> None:
    if len(x.shape) <= after or x.shape[-1 - after] not in (1, tasks) or x.shape[-1] != size:
        raise ValueError(
            f"{type(layer).__name__} expects {tasks} tasks or 1 on axis {-1 - after}, and {size} "
            f"on the last; got {tuple(x.shape)}."
        )
