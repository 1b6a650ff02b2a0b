"""A graph layer whose neighbours meet in a symmetric CP tensor."""

from __future__ import annotations

import math

from gtnly import checks, ops
from gtnly.backend import Array
from gtnly.module import Assembled
from gtnly.nn import activations
from gtnly.nn.activations import ActivationLike
from gtnly.nn.gtn import Linear
from gtnly.operators import Dense


class CPGraph(Assembled):
    """Joins each node's neighbours by a product, so that they interact before they are pooled.

    A node's output is ``activation(own(x) + out(product of f(neighbour)))``, where
    ``f(x) = 2 * sigmoid(factor(x))``. That contracts the neighbours' features `f` with a CP tensor
    that has one factor for all its modes, so their order and their number are free.

    Parameters
    ----------
    in_size, out_size : int
    rank : int, optional
        By default `out_size`.
    degree : int
        The most neighbours whose product is taken as it is. For more, it is their geometric mean
        to this power, which stays below ``2 ** degree`` and does not vanish.
    aggregation : {"cp", "sum"}
        ``"sum"`` adds ``factor(x)`` up in place of the product, to compare with at equal size.
    activation : str or callable, optional

    Examples
    --------
    >>> edges = gt.ops.tensor([[0, 1], [2, 1], [1, 0]])  # (sender, receiver)
    >>> gt.nn.CPGraph(4, 8)(gt.ops.tensor(np.ones((3, 4))), edges).shape
    (3, 8)
    """

    def __init__(
        self,
        in_size: int,
        out_size: int,
        rank: int | None = None,
        *,
        degree: int = 4,
        aggregation: str = "cp",
        activation: ActivationLike = None,
    ) -> None:
        rank = out_size if rank is None else checks.count(rank, "rank")
        self.own, self.factor = Linear(Dense(in_size, out_size)), Linear(Dense(in_size, rank))
        self.out, self.degree = Dense(rank, out_size), checks.count(degree, "degree")
        self.aggregation = checks.choice(aggregation, "aggregation", {"cp": "cp", "sum": "sum"})
        self.activation = activations.checked(activation)

    def forward(self, x: Array, edges: Array) -> Array:
        """Map features (nodes, in_size) along edges (edges, 2), each a sender and its receiver.

        An undirected edge is given both ways. Several graphs are one with several parts.
        """
        if len(x.shape) != 2 or tuple(edges.shape[1:]) != (2,) or "int" not in ops.dtype(edges):
            raise ValueError(
                "CPGraph takes features (nodes, size) and whole numbers (edges, 2); got "
                f"{tuple(x.shape)} and {ops.dtype(edges)} of {tuple(edges.shape)}."
            )
        senders, receivers, nodes = edges[:, 0], edges[:, 1], ops.shape(x)[0]

        def gathered(values: Array) -> Array:
            return ops.scatter_add(ops.take(values, senders), receivers, nodes)

        messages = self.factor(x)
        if self.aggregation == "sum":
            pooled = gathered(messages)
        else:
            counts = gathered(ops.zeros((nodes, 1), messages) + 1)
            power = self.degree / ops.maximum(counts, float(self.degree))
            pooled = ops.exp(gathered(math.log(2) - ops.softplus(-messages)) * power)
        return activations.activate(self.activation, self.own(x) + self.out(pooled))

    def describe(self) -> str:
        return f"{self.own.describe()}, {self.aggregation}"
