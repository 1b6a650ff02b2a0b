"""An embedding table held by any operator."""

from __future__ import annotations

from typing import Any

from gtnly import checks, ops
from gtnly.backend import Array
from gtnly.module import Module
from gtnly.nn.affine import Maker, made
from gtnly.nn.gtn import Linear
from gtnly.operators import Dense, as_operator


class Embedding(Module):
    """Maps indices (...) to rows (..., size) of a table. A factorized table is never built.

    Parameters
    ----------
    tokens : int, or an operator or matrix of shape (tokens, size)
    size : int
    operator : callable
        Makes the table from (size, tokens).
    padding_index : int, optional
        This index gives zeros, and no gradient.

    Examples
    --------
    >>> table = gt.nn.Embedding(50_257, 64, operator=lambda i, o: gt.TT(i, o, rank=8))
    >>> table.head()(table(gt.ops.tensor([[5, 50_000]]))).shape
    (1, 2, 50257)
    """

    def __init__(
        self,
        tokens: Any,
        size: int | None = None,
        *,
        operator: Maker = Dense,
        padding_index: int | None = None,
    ) -> None:
        self.table = (
            as_operator(tokens, trainable=True) if size is None else made(operator, size, tokens)
        )
        count = self.table.shape[0]
        if (
            padding_index is not None
            and checks.count(padding_index, "padding_index", -count) >= count
        ):
            raise ValueError(f"padding_index must be below {count}; got {padding_index}.")
        self.padding_index = None if padding_index is None else int(padding_index) % count

    def forward(self, indices: Array) -> Array:
        if "int" not in ops.dtype(indices):
            raise TypeError(f"Embedding takes whole-number indices; got {ops.dtype(indices)}.")
        flat = ops.cast(ops.reshape(indices, (-1,)), "int64")
        rows = self.table.rows(flat)
        if self.padding_index is not None:
            rows = ops.where(ops.equal(flat, self.padding_index)[:, None], 0.0, rows)
        return ops.reshape(rows, (*ops.shape(indices), self.table.shape[1]))

    def head(self, bias: bool = False) -> Linear:
        """Return an output layer, from `size` to a score for each token, that shares the table."""
        return Linear(self.table, bias=bias)

    def describe(self) -> str:
        padding = f", padding {self.padding_index}" * (self.padding_index is not None)
        return f"{self.table.shape[0]} tokens → {self.table.shape[1]}{padding}"

    def config(self) -> dict[str, Any]:
        return {"tokens": self.table, "padding_index": self.padding_index}
