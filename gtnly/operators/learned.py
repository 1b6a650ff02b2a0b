"""A graph that is learned from its nodes' embeddings."""

from __future__ import annotations

from typing import Any

from gtnly import checks, ops, random
from gtnly.backend import Array
from gtnly.module import Parameter
from gtnly.operators.base import Operator


class LearnedGraph(Operator):
    """The shift ``softmax(receivers @ senders.T / sqrt(rank))``, whose rows sum to 1.

    Each node has two embeddings of size `rank`, so the graph is directed. Its matrix is dense;
    for very many nodes, `LowRank` is a learned shift of linear cost.

    >>> gt.LearnedGraph(207, rank=4).num_parameters()
    1656
    """

    receivers: Array
    senders: Array

    def __init__(self, nodes: int, rank: int = 8) -> None:
        self.shape, self.rank = (checks.count(nodes, "nodes"),) * 2, checks.count(rank, "rank")
        self.receivers, self.senders = map(
            Parameter, random.generator().standard_normal((2, nodes, rank))
        )

    def matrix(self) -> Array:
        receivers = ops.multiply(self.receivers, self.rank**-0.5)
        return ops.softmax(ops.matmul(receivers, self.senders, transpose_b=True))

    def describe(self) -> str:
        return f"{super().describe()}, rank {self.rank}"

    def config(self) -> dict[str, Any]:
        return {"nodes": self.shape[0], "rank": self.rank}
