"""How a matrix lies in a factorized operator: its modes, its tensor, and its cores."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from gtnly import backend, checks, operators, ops
from gtnly.backend import Array
from gtnly.decompose.methods.base import Factors, Method
from gtnly.decompose.methods.blast import Blast
from gtnly.decompose.methods.cp import CP
from gtnly.decompose.methods.ring import Ring
from gtnly.decompose.methods.tt import TrainSVD
from gtnly.decompose.methods.tucker import Tucker
from gtnly.operators.factorized import Factorized
from gtnly.operators.modes import Modes, Size
from gtnly.ranks import Ranks

#: For each format, its operator and the method that fits it.
FORMATS: dict[str, tuple[type[Factorized], type[Method]]] = {
    "tt": (operators.TT, TrainSVD),
    "qtt": (operators.TT, TrainSVD),
    "tucker": (operators.Tucker, Tucker),
    "cp": (operators.CP, CP),
    "ring": (operators.Ring, Ring),
    "lowrank": (operators.LowRank, CP),
    "kronecker": (operators.Kronecker, CP),
    "blast": (operators.Blast, Blast),
}
#: Given a size, these formats take fewer modes rather than pass these ranks, at which they would
#: be slow both to fit and to apply.
_PRACTICAL_RANK = {"cp": 256, "ring": 12}


def format_name(format: Any, names: Any = FORMATS) -> str:
    """Return a format's name, however it is capitalised or hyphenated."""
    plain = format.replace("_", "").replace("-", "") if isinstance(format, str) else format
    return checks.choice(plain, "format", {name: name for name in names})


class Layout:
    """An (out, in) matrix in a format. Modes that cover more than a side pad it with zeros."""

    def __init__(self, format: str, shape: tuple[int, ...], outs: Modes, ins: Modes) -> None:
        if math.prod(outs) < shape[0] or math.prod(ins) < shape[1]:
            raise ValueError(f"The modes {outs} by {ins} do not cover a matrix of shape {shape}.")
        self.format, self.shape, self.outs, self.ins = format, shape, outs, ins
        self.kind, self.fitter = FORMATS[format]
        sides = (0, len(outs))
        #: The order in which the cores take the output and then the input modes.
        self.order = list(range(len(outs + ins)))
        self.modes = outs + ins
        if self.kind.paired:
            self.order = [n + side for n in range(len(outs)) for side in sides]
            self.modes = tuple(o * i for o, i in zip(outs, ins, strict=True))

    @classmethod
    def chosen(
        cls,
        format: str,
        shape: tuple[int, ...],
        outs: Size | None = None,
        ins: Size | None = None,
        order: int | None = None,
        parameters: float = 0,
    ) -> Self:
        """Choose the modes that are not given, for factors of about so many parameters."""
        if format == "qtt":
            bits = [max(1, (size - 1).bit_length()) for size in shape]
            outs, ins = ((1,) * (max(bits) - n) + (2,) * n for n in bits)
        sides = FORMATS[format][0].modes_for(ins or shape[1], outs or shape[0], order)
        layout = cls(format, shape, *sides[::-1])
        if format in _PRACTICAL_RANK and not (ins or outs) and len(layout.ins) > 1:
            method = layout.method()
            if method.size(method.capped((_PRACTICAL_RANK[format],))) < parameters:
                return cls.chosen(format, shape, None, None, len(layout.ins) - 1, parameters)
        return layout

    def method(self, sweeps: int | None = None) -> Method:
        return self.fitter(self.modes, sweeps)

    def folded(self, matrix: Array) -> Array:
        """Return the matrix with its modes in the order of the cores, and not yet merged."""
        for axis, modes in enumerate((self.outs, self.ins)):
            matrix = ops.pad(matrix, axis, after=math.prod(modes) - self.shape[axis])
        return ops.transpose(ops.reshape(matrix, self.outs + self.ins), self.order)

    def unfolded(self, tensor: Array) -> Array:
        tensor = ops.reshape(tensor, [(self.outs + self.ins)[n] for n in self.order])
        tensor = ops.transpose(tensor, np.argsort(self.order).tolist())
        return ops.reshape(tensor, (math.prod(self.outs), -1))[: self.shape[0], : self.shape[1]]

    def blank(self, rank: Ranks, on: str = "numpy") -> Any:
        """Return the operator with cores of zeros."""
        with backend.using(on):
            return self.kind.from_config(
                in_modes=self.ins, out_modes=self.outs, rank=rank, shape=self.shape
            )

    def operator(self, arrays: Factors, dtype: str, like: Array = None) -> Any:
        """Return the operator for a method's standard arrays, on the device of `like`."""
        cores, rank = self._cores(arrays)
        operator = self.blank(rank, (backend.current() if like is None else backend.of(like)).name)
        pairs = zip(_balanced(cores), operator.cores, strict=True)
        operator.cores = [
            ops.tensor(core.reshape(tuple(blank.shape)), dtype, blank if like is None else like)
            for core, blank in pairs
        ]
        return operator

    def _cores(self, arrays: Factors) -> tuple[Factors, Ranks]:
        if self.kind is operators.TT:
            return arrays, (*map(len, arrays), 1)
        if self.kind is operators.Ring:
            return arrays, tuple(map(len, arrays))
        if self.kind is operators.Blast:
            return arrays, arrays[0].shape[-1:]
        head, *matrices = arrays
        if self.kind is operators.Tucker:
            return [*matrices[: len(self.outs)], head, *matrices[len(self.outs) :]], head.shape
        # A term of weight 0 gets one factor of zeros. With more, it could never be trained.
        shares = np.where(head > 0, head, 1) ** (1 / len(matrices))
        matrices = [matrices[0] * (head > 0) * shares, *(x * shares for x in matrices[1:])]
        return [x.T for x in matrices] if self.kind.paired else matrices, head.shape


def _balanced(cores: Factors) -> Factors:
    """Give the entries of all cores one size, so that one learning rate and dtype suit them all."""
    peaks = [float(abs(core).max()) for core in cores]
    if not all(peaks):
        return cores
    pairs = zip(cores, peaks, strict=True)
    sizes = [peak * math.sqrt(np.mean((x / peak) ** 2)) for x, peak in pairs]
    common = math.exp(np.mean(np.log(sizes)))
    return [core / size * common for core, size in zip(cores, sizes, strict=True)]
