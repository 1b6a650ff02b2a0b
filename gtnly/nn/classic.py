"""Classical networks as Graph Tensor Networks (the paper's section 5).

Each differs only in its graph shift. `operator` makes the weights from (in_size, out_size), so
any factorization can stand in for `gt.Dense`. `bias` and `activation` go to the `GTN` layer.
"""

from __future__ import annotations

from typing import Any, Self

from gtnly import graphs, ops
from gtnly.backend import Array
from gtnly.module import Module
from gtnly.nn.affine import Maker, made
from gtnly.nn.gtn import GTN
from gtnly.operators import Attention, Circulant, Dense, Operator, TimeDecay


def dense(in_size: int, out_size: int, *, operator: Maker = Dense, **options: Any) -> GTN:
    """A dense layer, ``W x`` (equation 3): one feature mode and no domain mode.

    >>> gt.nn.dense(4, 2).num_parameters()
    10
    """
    return GTN(features={"feature": made(operator, in_size, out_size)}, **options)


def gcn(graph: Any, in_size: int, out_size: int, *, operator: Maker = Dense, **options: Any) -> GTN:
    """A graph convolution, ``S X W`` (equation 5), for inputs (..., nodes, in_size).

    A graph is normalised by `gt.graphs.gcn`. An operator is taken to be the shift already.

    >>> gt.nn.gcn([(0, 1), (1, 2)], 4, 2).out_shape
    (3, 2)
    """
    shift = graph if isinstance(graph, Operator) else graphs.gcn(graph)
    return GTN({"node": shift}, {"feature": made(operator, in_size, out_size)}, **options)


def convolution(size: int, taps: Any, **options: Any) -> GTN:
    """A circular convolution of signals (..., size) (equation 8): a circulant shift alone.

    >>> gt.nn.convolution(16, 3, bias=False).num_parameters()
    3
    """
    return GTN({"position": Circulant(size, taps)}, **options)


def attention(
    steps: int,
    in_size: int,
    out_size: int,
    *,
    heads: int = 1,
    causal: bool = False,
    operator: Maker = Dense,
    **options: Any,
) -> GTN:
    """Dot-product attention (equation 9) over inputs (..., steps, in_size).

    Pass a padding mask as ``layer(x, time=mask)``.

    >>> gt.nn.attention(6, 4, 8, heads=2, bias=False).num_parameters()
    96
    """
    query, key, value = (made(operator, in_size, out_size) for _ in range(3))
    shift = Attention(steps, query, key, heads=heads, causal=causal)
    return GTN({"time": shift}, {"feature": value}, **options)


class RecurrentGTN(Module):
    """The recurrence of equations 15 and 16, without a loop, over inputs (..., steps, in_size).

    With ``X~ = X Wx^T`` it gives ``S X~ W^T + X~``, where `S` decays with the time gap. That is
    ``y[t] = decay * W y[t - 1] + Wx x[t]`` whenever `W` is idempotent. With ``mix=False``, `W` is
    the identity (equation 16). With ``trainable=True`` the decay is learned.

    >>> gt.nn.RecurrentGTN(6, 4, 8)(gt.ops.tensor(np.ones((2, 6, 4)))).shape
    (2, 6, 8)
    """

    def __init__(
        self,
        steps: int,
        in_size: int,
        out_size: int,
        decay: float = 0.9,
        *,
        mix: bool = True,
        trainable: bool = False,
        operator: Maker = Dense,
    ) -> None:
        shift = TimeDecay(steps, decay, diagonal=False, trainable=trainable)
        self.input = made(operator, in_size, out_size)
        weight = made(operator, out_size, out_size) if mix else out_size
        self.memory = GTN({"time": shift}, {"feature": weight}, bias=False)

    def forward(self, x: Array) -> Array:
        x = self.input.apply(x)
        return ops.add(self.memory(x), x)

    def config(self) -> dict[str, Any]:
        return {"input": self.input, "memory": self.memory}

    @classmethod
    def from_config(cls, **config: Any) -> Self:
        layer = cls.__new__(cls)
        layer.input, layer.memory = config["input"], config["memory"]
        return layer
