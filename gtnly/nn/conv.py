"""Convolution in one to three dimensions, with a dense or factorized kernel."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from gtnly import checks, ops
from gtnly.backend import Array, of
from gtnly.backend.layers import Window
from gtnly.nn.activations import ActivationLike
from gtnly.nn.affine import Affine
from gtnly.nn.kernels import Stage, make_kernel, stage_weights, stages_of
from gtnly.nn.padding import PADDING_MODES, checked_padding, extended, per_axis
from gtnly.nn.stages import convolve_planes, mix_channels
from gtnly.operators import as_operator
from gtnly.operators.modes import Size
from gtnly.ranks import Rank

#: Costs in dense multiply-adds: a depthwise one, writing a number between stages, rebuilding one
#: of a kernel's numbers, and calling a convolution at all.
_DEPTHWISE, _WRITE, _REBUILD, _CALL = 24, 40, 400, 2e6
#: Kernels work on this many channels at once, so fewer take as long.
_LANES = 16


class Conv(Affine):
    """Convolves inputs (..., *space, channels), as PyTorch's and Keras's layers do.

    A factorized kernel runs as a chain of small convolutions, or is rebuilt, whichever costs less.

    Parameters
    ----------
    in_channels, out_channels : int
    kernel_size : sequence of int
        Its length is the number of spatial axes. `Conv1d`, `Conv2d` and `Conv3d` take one number.
    format : {"dense", "cp", "tucker", "tt"}, or an operator or array
        An array is a kernel (out, in / groups, *kernel_size) to start from. An operator's matrix
        is that kernel with all but its first axis flattened.
    rank, keep
        The size of a factorized format, as in `gt.TT`.
    stride, dilation : int or sequence of int
    padding : int, sequence of int or of (before, after), "valid", "same" or "causal"
    padding_mode : {"zeros", "reflect", "circular", "replicate"}
    groups : int
    channels_first : bool
        Whether inputs are (..., channels, *space), as in PyTorch.
    bias, activation
        As in `Linear`.

    Examples
    --------
    >>> layer = gt.nn.Conv2d(16, 32, 3, "tucker", rank=4, padding="same")
    >>> layer(gt.ops.tensor(np.ones((2, 8, 8, 16)))).shape
    (2, 8, 8, 32)
    """

    dimensions: ClassVar[int | None] = None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        format: Any = "dense",
        *,
        rank: Rank | None = None,
        keep: float | None = None,
        stride: Size = 1,
        padding: Any = 0,
        dilation: Size = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        channels_first: bool = False,
        bias: bool = True,
        activation: ActivationLike = None,
    ) -> None:
        axes = self.dimensions or len(checks.counts(kernel_size, "kernel_size"))
        if axes > 3 or (self.dimensions is None and isinstance(kernel_size, int)):
            raise ValueError(
                "kernel_size needs 1 to 3 sizes; Conv1d, Conv2d and Conv3d take one number."
            )
        self.kernel_size, self.stride, self.dilation = (
            checks.counts(per_axis(value, axes, name), name)
            for name, value in [
                ("kernel_size", kernel_size),
                ("stride", stride),
                ("dilation", dilation),
            ]
        )
        self.padding = checked_padding(padding, axes)
        self.padding_mode = checks.choice(
            padding_mode, "padding_mode", {m: m for m in PADDING_MODES}
        )
        self.in_channels, out = (
            checks.count(in_channels, "in_channels"),
            checks.count(out_channels, "out_channels"),
        )
        self.groups, self.channels_first = checks.count(groups, "groups"), bool(channels_first)
        if self.in_channels % self.groups or out % self.groups:
            raise ValueError(f"{groups} groups must divide both {in_channels} and {out} channels.")

        ins = self.in_modes
        if isinstance(format, str):
            self.operator = make_kernel(format, out, ins, rank, keep)
        else:
            if tuple(getattr(format, "shape", ())) == (out, *ins):
                format = ops.to_numpy(format).reshape(out, -1)
            elif tuple(getattr(format, "shape", ())) != (out, math.prod(ins)) or rank or keep:
                raise ValueError(
                    f"Without rank or keep, give a kernel of shape {(out, *ins)} or an operator "
                    f"of shape {(out, math.prod(ins))}."
                )
            self.operator = as_operator(format, trainable=True)
        self._set_tail((out,) if bias else None, activation)

    @property
    def in_modes(self) -> tuple[int, ...]:
        """The modes of the kernel's columns: a group's channels, then the taps."""
        return self.in_channels // self.groups, *self.kernel_size

    def kernel(self) -> Array:
        """Return the full kernel, of shape (out, in / groups, *kernel_size)."""
        return ops.reshape(self.operator.dense(), (-1, *self.in_modes))

    def forward(self, x: Array) -> Array:
        axes = len(self.kernel_size)
        channel_axis = -1 - axes * self.channels_first
        if len(x.shape) <= axes or x.shape[channel_axis] != self.in_channels:
            raise ValueError(
                f"{type(self).__name__} expects {axes} spatial axes and {self.in_channels} "
                "channels on "
                f"axis {channel_axis}, since channels_first={self.channels_first}; got "
                f"{tuple(x.shape)}."
            )
        x = ops.moveaxis(x, channel_axis, -1)
        leading, sample = ops.shape(x)[: -1 - axes], ops.shape(x)[-1 - axes :]
        x = x if len(leading) == 1 else ops.reshape(x, (math.prod(leading), *sample))
        y = self._convolved(x, self._padding_for(tuple(x.shape[1:-1])))
        y = y if len(leading) == 1 else ops.reshape(y, (*leading, *ops.shape(y)[1:]))
        return ops.moveaxis(self._tail(y), -1, channel_axis)

    def _padding_for(self, space: tuple[Any, ...]) -> list[tuple[int, int]]:
        padding = []
        for axis, size in enumerate(space):
            reach, step = self.dilation[axis] * (self.kernel_size[axis] - 1), self.stride[axis]
            if self.padding == "same":  # the output has size / stride entries, rounded up
                if step > 1 and size is None:
                    raise ValueError("padding='same' with a stride needs a known input size.")
                total = reach if step == 1 else max(reach - (size - 1) % step, 0)
                padding.append((total // 2, total - total // 2))
            else:
                padding.append((reach, 0) if self.padding == "causal" else self.padding[axis])
            if size is not None and size + sum(padding[-1]) <= reach:
                raise ValueError(
                    f"A kernel that spans {reach + 1} does not fit an input of size {space}."
                )
        return padding

    def _convolved(self, x: Array, padding: list[tuple[int, int]]) -> Array:
        if self.padding_mode != "zeros":
            for axis, (before, after) in enumerate(padding, 1):
                x = extended(x, axis, before, after, self.padding_mode)
            padding = [(0, 0)] * len(padding)
        stages = stages_of(self.operator, self.in_modes)
        if not stages or not self._chain_pays(stages, x):
            kernel = self.kernel()
            return ops.convolve(
                ops.cast_like(x, kernel), kernel, self.stride, padding, self.dilation, self.groups
            )

        weights, first = stage_weights(self.operator, stages), self.channels_first
        x = ops.cast_like(x, weights[0])
        for stage, weight in zip(stages, weights, strict=True):
            taps, last = stage.on_axes(self.kernel_size, 1), stage is stages[-1]
            weight = ops.reshape(weight, (*stage.channels, *taps))
            if self.groups > 1 and not last:  # the groups share all but the last factor
                weight = ops.concatenate([weight] * self.groups)
            window = Window(
                stage.on_axes(self.stride, 1),
                stage.on_axes(padding, (0, 0)),
                stage.on_axes(self.dilation, 1),
                weight.shape[0] if stage.depthwise else self.groups,
            )
            if max(*taps, *window.stride, window.groups) == 1 and not any(map(any, window.padding)):
                was_first, first = first, last and self.channels_first
                x = mix_channels(x, ops.reshape(weight, stage.channels), was_first, first)
            elif first:
                x = ops.convolve(x, weight, *window)
            else:
                x = convolve_planes(x, weight, window, stage.axes)
        return x

    def _chain_pays(self, stages: list[Stage], x: Array) -> bool:
        """Return whether the chain is likely to be faster than rebuilding the kernel."""
        positions = of(x).known(math.prod(ops.shape(x)[:-1])) or 2**14
        rebuilding = 2 * _CALL + _REBUILD * math.prod(self.operator.shape)
        return self.cost(positions, stages) < self.cost(positions, []) + rebuilding

    def cost(self, positions: int, stages: list[Stage]) -> float:
        """Estimate the time of a chain over so many input positions; with no stages, a kernel's."""
        if not stages:
            return _CALL + math.prod(self.operator.shape) * positions / math.prod(self.stride)
        chain = 0.0
        for stage in stages:
            positions //= math.prod(stage.on_axes(self.stride, 1))
            outs, ins = (max(n, _LANES) for n in stage.channels)
            taps = math.prod(stage.on_axes(self.kernel_size, 1))
            each = taps * (_DEPTHWISE if stage.depthwise else ins) + _WRITE
            chain += _CALL + positions * outs * each * (1 if stage is stages[-1] else self.groups)
        return chain

    def patches(self, x: Array, places: np.ndarray) -> Array:
        """Return what the kernel's matrix multiplies at these flat output positions.

        There is a row for each position and group.
        """
        axes = len(self.kernel_size)
        x = ops.moveaxis(x, -1 - axes * self.channels_first, -1)
        x = ops.reshape(x, (-1, *x.shape[-1 - axes :]))
        for axis, (before, after) in enumerate(self._padding_for(tuple(x.shape[1:-1])), 1):
            zeros = self.padding_mode == "zeros"
            x = (
                ops.pad(x, axis, before, after)
                if zeros
                else extended(x, axis, before, after, self.padding_mode)
            )
        settings = zip(x.shape[1:-1], self.kernel_size, self.dilation, self.stride, strict=True)
        outputs = [(size - d * (k - 1) - 1) // s + 1 for size, k, d, s in settings]
        index, *corners = np.unravel_index(places[:, None], (x.shape[0], *outputs))
        for axis, taps in enumerate(np.indices(self.kernel_size).reshape(axes, -1)):
            place = corners[axis] * self.stride[axis] + taps * self.dilation[axis]
            index = index * x.shape[axis + 1] + place
        picked = ops.take(ops.reshape(x, (-1, self.in_channels)), ops.tensor(index, like=x))
        return ops.reshape(ops.transpose(picked, (0, 2, 1)), (-1, self.operator.shape[1]))

    def describe(self) -> str:
        taps = "×".join(map(str, self.kernel_size))
        return f"{self.in_channels} → {self.operator.shape[0]}, {taps}{self._describe_tail()}"

    def config(self) -> dict[str, Any]:
        names = "in_channels", "kernel_size", "stride", "padding", "dilation", "groups"
        settings = {
            name: getattr(self, name) for name in (*names, "padding_mode", "channels_first")
        }
        kernel = {"out_channels": self.operator.shape[0], "format": self.operator}
        return {**settings, **kernel, **self._tail_config()}


class Conv1d(Conv):
    """`Conv` over one spatial axis."""

    dimensions = 1


class Conv2d(Conv):
    """`Conv` over two spatial axes."""

    dimensions = 2


class Conv3d(Conv):
    """`Conv` over three spatial axes."""

    dimensions = 3
