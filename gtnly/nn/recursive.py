"""Networks over trees, whose neurons join a node's children by a multilinear map."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from gtnly import checks, ops
from gtnly.backend import Array
from gtnly.module import Assembled
from gtnly.nn.gtn import Linear
from gtnly.nn.levels import Levels
from gtnly.nn.multilinear import Multilinear
from gtnly.operators import Dense


class Recursive(Assembled):
    """Gives each node of a tree the state ``tanh(aggregate(x, child 1, ..., child n))``.

    A leaf has ``tanh(leaf(x))``, and an absent child counts as zeros. All nodes of one depth, in
    all trees of a batch, are computed at once.

    Parameters
    ----------
    in_size, hidden : int
    arity : int
        The most children of a node.
    format, rank
        The aggregation, as in `Multilinear`: ``"sum"``, ``"full"``, ``"cp"``, ``"tt"`` or
        ``"tucker"``.
    leaves_only : bool
        Whether inner nodes have no input of their own, as in a parse tree. With the full tensor and
        two children, that is the Recursive Neural Tensor Network (Socher et al., 2013).

    Examples
    --------
    >>> layer = gt.nn.Recursive(4, 8, arity=2, format="cp", rank=6)
    >>> parents = gt.ops.tensor([[0, 0, 0, -1, -1], [0, 0, 1, 1, 0]])
    >>> layer(gt.ops.tensor(np.ones((2, 5, 4))), parents).shape
    (2, 5, 8)
    """

    #: The gates of a leaf, and the further ones of an inner node for each child.
    _gates: ClassVar[tuple[int, int]] = 1, 0

    def __init__(
        self,
        in_size: int,
        hidden: int,
        arity: int = 2,
        format: str = "sum",
        rank: int | Sequence[int] | None = None,
        *,
        leaves_only: bool = False,
    ) -> None:
        self.hidden, self.arity = checks.count(hidden, "hidden"), checks.count(arity, "arity")
        self.leaves_only, (own, each) = bool(leaves_only), self._gates
        self.leaf = Linear(Dense(in_size, own * hidden))
        sizes = [in_size] * (not leaves_only) + [hidden] * arity
        self.aggregate = Multilinear(sizes, (own + each * arity) * hidden, format, rank)

    structure = ("parents",)

    def forward(self, x: Array, parents: Array) -> Array:
        """Map inputs (trees, nodes, in_size) to states (trees, nodes, hidden). Roots come first.

        `parents` is (trees, nodes), as `gt.data.Forest` has it.
        """
        levels = Levels(parents, self.arity, x)
        return levels.unpacked(self.states(levels.packed(x), levels))

    def states(self, rows: Array, levels: Levels) -> Array:
        """Return the nodes' states, in the order of the levels, from the rows of their inputs."""

        def cell(x: Array, children: list[Array]) -> Array:
            vectors = [] if x is None else [x]
            return self._state(self.aggregate(*vectors, *map(self._output, children)), children)

        leaves = self._state(self.leaf(rows[: levels.leaves]), [])
        inner = None if self.leaves_only else ops.cast_like(rows[levels.leaves :], leaves)
        return self._output(levels.upward(leaves, inner, cell))

    def _state(self, gates: Array, children: list[Array]) -> Array:
        return ops.tanh(gates)

    def _output(self, state: Array) -> Array:
        return state

    def describe(self) -> str:
        return f"{self.leaf.operator.shape[1]} → {self.hidden}, arity {self.arity}"


class TreeLSTM(Recursive):
    """The n-ary Tree-LSTM (Tai et al., 2015), with all its gates from one aggregation.

    The gates are, in order: the update u, the input i, the output o, and a forget gate for each
    child. Then ``c = i * u + sum(f[k] * c[k])`` and ``h = o * tanh(c)``. It takes the arguments of
    `Recursive`.

    >>> gt.nn.TreeLSTM(4, 8, arity=3, format="tt", rank=4).aggregate.out_size
    48
    """

    _gates = 3, 1

    def _state(self, gates: Array, children: list[Array]) -> Array:
        size, count = self.hidden, 3 + len(children)
        # A sigmoid is a scaled tanh, so one call serves all gates.
        scale = (
            ops.cast_like(ops.equal(ops.arange(count, gates), 0), gates)[:, None, None] / 2 + 0.5
        )
        gates = ops.transpose(ops.reshape(gates, (-1, count, size)), (1, 0, 2))
        update, entry, exit_, *forgets = ops.unstack(ops.tanh(gates * scale) * scale + (1 - scale))
        memory = entry * update
        for forget, child in zip(forgets, children, strict=True):
            memory = memory + forget * child[:, size:]
        return ops.concatenate([exit_ * ops.tanh(memory), memory], 1)

    def _output(self, state: Array) -> Array:
        return state[:, : self.hidden]
