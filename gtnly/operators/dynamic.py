"""Graph shifts that differ from sample to sample."""

from __future__ import annotations

import math
from typing import Any

from gtnly import checks, ops
from gtnly.backend import Array
from gtnly.operators.base import Context, Operator
from gtnly.operators.coerce import as_operator


class PerSample(Operator):
    """A shift whose matrices arrive with each call, as an array (samples, nodes, nodes).

    That array's leading axes are the input's first axes, so (samples, steps, nodes, nodes)
    gives each time step its own graph. A layer takes it under the mode's name.

    >>> layer = gt.nn.GTN({"atom": gt.PerSample(5)}, [gt.Dense(3, 8)])
    >>> layer(gt.ops.tensor(np.ones((2, 5, 3))), atom=gt.ops.tensor(np.ones((2, 5, 5)))).shape
    (2, 5, 8)
    """

    dynamic = True

    def __init__(self, nodes: int) -> None:
        self.shape = (checks.count(nodes, "nodes"),) * 2

    def act(
        self, x: Array, axis: int, transposed: bool = False, context: Context | None = None
    ) -> Array:
        graphs = context.given if context else None
        if graphs is None:
            raise TypeError(
                "PerSample needs its graphs: pass them to the layer under the mode's name, or to "
                "apply() as `given`."
            )
        shape, leading = ops.shape(x), len(graphs.shape) - 2
        if (
            not 0 <= leading <= axis
            or tuple(graphs.shape[leading:]) != self.shape
            or _differ(graphs, x, leading)
        ):
            raise ValueError(
                f"For an input of shape {tuple(x.shape)}, the graphs need its first sizes and then "
                f"{self.shape}; got shape {tuple(graphs.shape)}."
            )
        x = ops.moveaxis(x if ops.is_floating(x) else ops.cast(x, "float32"), axis, leading)
        columns = math.prod([n for i, n in enumerate(shape) if i >= leading and i != axis])
        stack = ops.reshape(ops.cast_like(graphs, x), (-1, *self.shape))
        y = ops.matmul(
            stack, ops.reshape(x, (math.prod(shape[:leading]), self.shape[1], columns)), transposed
        )
        return ops.moveaxis(ops.reshape(y, ops.shape(x)), leading, axis)

    def config(self) -> dict[str, Any]:
        return {"nodes": self.shape[0]}


def _differ(a: Array, b: Array, axes: int) -> bool:
    """Return whether two arrays are known to differ in their first sizes."""
    pairs = zip(tuple(a.shape)[:axes], tuple(b.shape)[:axes], strict=True)
    return any(m is not None and n is not None and m != n for m, n in pairs)


class Attention(Operator):
    """The shift ``softmax(Q K^T / sqrt(d))`` of the paper's section 5.4.

    Queries and keys come from the last axis of the layer's input. Each head shifts its own share
    of the features. A layer takes a padding mask under the mode's name: booleans of shape
    (samples, steps), which are true for the real steps.

    Parameters
    ----------
    steps : int
    query, key : operators of one shape, (heads * d, features)
    heads : int
    causal : bool
        Whether a step sees only itself and earlier ones.

    Examples
    --------
    >>> shift = gt.Attention(6, gt.Dense(4, 8), gt.Dense(4, 8), heads=2, causal=True)
    >>> shift.weights(gt.ops.tensor(np.ones((3, 6, 4)))).shape
    (3, 2, 6, 6)
    """

    dynamic = True

    def __init__(
        self, steps: int, query: Any, key: Any, *, heads: int = 1, causal: bool = False
    ) -> None:
        self.shape = (checks.count(steps, "steps"),) * 2
        self.query, self.key = as_operator(query, trainable=True), as_operator(key, trainable=True)
        self.heads, self.causal = checks.count(heads, "heads"), bool(causal)
        if self.query.shape != self.key.shape:
            raise ValueError(
                f"query and key need one shape; got {self.query.shape} and {self.key.shape}."
            )
        check_heads(self.query.shape[0], self.heads)

    def weights(self, x: Array, mode: int = -2, given: Array = None) -> Array:
        """Return the matrices, with the shape (*other axes of x, heads, steps, steps)."""
        axis = checks.axis(mode, len(x.shape))
        q, k, mask = self._projected(Context(x, given), axis)
        weights = ops.attention_weights(q, k, mask, self.causal)
        others = [n for i, n in enumerate(ops.shape(x)[:-1]) if i != axis]
        return ops.reshape(weights, (*others, self.heads, *self.shape))

    def _projected(self, context: Context, axis: int) -> tuple[Array, Array, Array]:
        source = context.source
        if axis == len(source.shape) - 1:
            raise ValueError("Attention reads features from the last axis, so cannot act along it.")
        x = ops.moveaxis(source, axis, -2)
        q, k = (split_heads(op.apply(x), self.heads) for op in (self.query, self.key))
        return q, k, padding_mask(context.given, x)

    def act(
        self, x: Array, axis: int, transposed: bool = False, context: Context | None = None
    ) -> Array:
        context = context or Context(x, None)
        if len(x.shape) != len(context.source.shape) or _differ(
            x, context.source, len(x.shape) - 1
        ):
            raise ValueError("Beside Attention, only the last mode may change its size.")
        q, k, mask = self._projected(context, axis)
        x = ops.moveaxis(x, axis, -2)
        v = split_heads(ops.cast_like(x, q), self.heads)
        if transposed:
            y = ops.matmul(ops.attention_weights(q, k, mask, self.causal), v, transpose_a=True)
        else:
            y = ops.attention(q, k, v, mask, self.causal)
        return ops.moveaxis(join_heads(y, ops.shape(x)[:-2]), -2, axis)

    def describe(self) -> str:
        return f"{super().describe()}, heads {self.heads}" + ", causal" * self.causal

    def config(self) -> dict[str, Any]:
        operators = {"query": self.query, "key": self.key}
        return {"steps": self.shape[0], **operators, "heads": self.heads, "causal": self.causal}


def check_heads(features: int, heads: int) -> None:
    if features % heads:
        raise ValueError(f"{features} features cannot be shared equally among {heads} heads.")


def split_heads(x: Array, heads: int) -> Array:
    """Take (..., steps, features) to (samples, heads, steps, features / heads)."""
    *leading, steps, features = ops.shape(x)
    check_heads(features, heads)
    split = ops.reshape(x, (math.prod(leading), steps, heads, features // heads))
    return ops.transpose(split, (0, 2, 1, 3))


def join_heads(x: Array, leading: tuple[Any, ...]) -> Array:
    """Undo `split_heads`."""
    _, heads, steps, features = ops.shape(x)
    return ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (*leading, steps, heads * features))


def padding_mask(mask: Array, x: Array) -> Array:
    """Spread a mask (*first axes of x, steps) over all the samples of x (..., steps, size)."""
    if mask is None:
        return None
    *leading, steps, _ = ops.shape(x)
    given = len(mask.shape) - 1
    if (
        not 0 <= given <= len(leading)
        or _differ(mask, x, given)
        or (None not in (mask.shape[-1], x.shape[-2]) and mask.shape[-1] != x.shape[-2])
    ):
        raise ValueError(
            f"The mask needs the shape (samples, steps), true for real steps; got "
            f"{tuple(mask.shape)} for {tuple(x.shape[:-2])} samples of {x.shape[-2]} steps."
        )
    mask = mask if ops.dtype(mask) == "bool" else ops.greater(mask, 0)
    mask = ops.reshape(mask, (*leading[:given], *[1] * (len(leading) - given), steps))
    return ops.reshape(ops.broadcast_to(mask, (*leading, steps)), (math.prod(leading), 1, 1, steps))
