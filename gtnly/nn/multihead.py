"""Multi-head attention over any operator."""

from __future__ import annotations

from typing import Any, Self

from gtnly import checks, ops
from gtnly.backend import Array
from gtnly.module import Module
from gtnly.nn.affine import Maker, made
from gtnly.nn.gtn import Linear
from gtnly.operators import Dense
from gtnly.operators.dynamic import check_heads, join_heads, padding_mask, split_heads

_PROJECTIONS = ("query", "key", "value", "output")


class MultiHeadAttention(Module):
    """The Transformer's attention, for sequences (..., steps, size) of any length.

    Parameters
    ----------
    size, heads : int
    operator : callable
        Makes each of the four projections from (in_size, out_size).
    causal : bool
        Whether a step sees only itself and earlier ones.
    bias : bool

    Examples
    --------
    >>> layer = gt.nn.MultiHeadAttention(64, heads=4, operator=lambda i, o: gt.TT(i, o, rank=4))
    >>> layer(gt.ops.tensor(np.ones((2, 10, 64)))).shape
    (2, 10, 64)
    """

    def __init__(
        self,
        size: int,
        heads: int = 1,
        *,
        operator: Maker = Dense,
        causal: bool = False,
        bias: bool = True,
    ) -> None:
        self.heads, self.causal = checks.count(heads, "heads"), bool(causal)
        check_heads(checks.count(size, "size"), self.heads)
        self.query, self.key, self.value, self.output = (
            Linear(made(operator, size, size), bias=bias) for _ in _PROJECTIONS
        )

    @property
    def keywords(self) -> tuple[str, ...]:
        return "source", "mask"

    def forward(self, x: Array, source: Array = None, mask: Array = None) -> Array:
        """Attend from `x` to `source`, by default `x`. `mask` is true for its real steps."""
        source = x if source is None else source
        if len(x.shape) < 2 or len(source.shape) != len(x.shape):
            raise ValueError(
                f"MultiHeadAttention expects sequences of shape (..., steps, size); got "
                f"{tuple(x.shape)} and {tuple(source.shape)}."
            )
        q, k, v = (
            split_heads(y, self.heads)
            for y in (self.query(x), self.key(source), self.value(source))
        )
        y = ops.attention(q, k, v, padding_mask(mask, source), self.causal)
        return self.output(join_heads(y, ops.shape(x)[:-2]))

    def describe(self) -> str:
        return f"{self.query.operator.shape[1]}, heads {self.heads}" + ", causal" * self.causal

    def config(self) -> dict[str, Any]:
        projections = {name: getattr(self, name) for name in _PROJECTIONS}
        return {"heads": self.heads, "causal": self.causal, **projections}

    @classmethod
    def from_config(cls, **config: Any) -> Self:
        layer = cls.__new__(cls)
        vars(layer).update({name: config[name] for name in ("heads", "causal", *_PROJECTIONS)})
        return layer
