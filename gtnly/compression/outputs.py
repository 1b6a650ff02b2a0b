"""Compare two models' outputs, leaving padded positions out.

Outputs whose names say that they are logits are compared by KL divergence, and then stand for all.
Otherwise each floating-point output is compared by its squared error, relative to its size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gtnly import backend, ops, tree
from gtnly.backend import Array


def arrays_in(outputs: Any) -> dict[str, Array]:
    """Return the outputs that matter, by name, in single precision or more."""
    if isinstance(outputs, Mapping):
        outputs = dict(outputs)
    elif hasattr(outputs, "_asdict"):
        outputs = outputs._asdict()
    elif hasattr(outputs, "__dataclass_fields__"):
        outputs = vars(outputs)
    found = {k: x for k, x in tree.leaves(outputs) if backend.find(x) and ops.is_floating(x)}
    arrays = {name: x for name, x in found.items() if len(x.shape)}  # a scalar is usually a loss
    found = arrays or {name: ops.reshape(x, (1,)) for name, x in found.items()}
    if not found:
        raise ValueError("The model gives no floating-point array by which to judge a change.")
    logits = {name: x for name, x in found.items() if _is_logits(name, x)}
    return {name: at_least_single(x) for name, x in (logits or found).items()}


def _is_logits(name: str, x: Array) -> bool:
    return name.endswith("logits") and len(x.shape) > 1 and x.shape[-1] > 1


def at_least_single(x: Array) -> Array:
    return x if ops.dtype(x) == "float64" else ops.cast(x, "float32")


def real_positions(x: Array, masks: Sequence[Array]) -> Array:
    """Return 1 at the real positions of an array (..., features) and 0 at padding, or None."""
    leading = tuple(x.shape[:-1])
    for mask in masks:
        shape = tuple(mask.shape)
        if shape == leading or (math.prod(shape),) == leading:
            return ops.reshape(ops.cast_like(mask, x), (*leading, 1))
        if len(shape) == 2 and shape[::-1] == leading:  # time comes first
            return ops.cast_like(ops.transpose(mask), x)[..., None]
    return None


def total(x: Array, real: Array) -> Array:
    """Sum over the last axis, and over the real positions."""
    return ops.sum(x if real is None else ops.sum(x, -1, keepdims=True) * real)


def relative_error(y: Array, reference: Array, masks: Sequence[Array]) -> Array:
    """Return the squared error as a share of the reference's squared norm."""
    reference = at_least_single(reference)
    real, change = real_positions(reference, masks), at_least_single(y) - reference
    return total(change * change, real) / (total(reference * reference, real) + 1e-30)


class Logits(NamedTuple):
    """Logits that are too large to hold: parts of the last layer's input, and that layer."""

    parts: list[Array]
    layer: Callable[[Array], Array]
    #: The layer's matrix, if nothing in the layer needs a gradient.
    matrix: Array


class Piece(NamedTuple):
    """An output, or a part of one."""

    values: Array
    logits: bool
    #: 1 at real positions and 0 at padding, or None.
    real: Array
    #: Its share of the whole distance.
    share: float

    def mean(self, x: Array) -> Array:
        """Sum over the last axis, and average over the real positions."""
        return total(x, self.real) / self.positions

    @property
    def positions(self) -> float:
        return (
            math.prod(self.values.shape[:-1])
            if self.real is None
            else float(ops.sum(self.real)) or 1
        )


def pieces(outputs: Any, masks: Sequence[Array]) -> Iterator[Piece]:
    if isinstance(outputs, Logits):
        rows = sum(part.shape[0] for part in outputs.parts)
        for part in outputs.parts:
            part = part if outputs.matrix is None else ops.stop_gradient(part)
            yield Piece(at_least_single(outputs.layer(part)), True, None, part.shape[0] / rows)
        return
    arrays = arrays_in(outputs)
    for name, x in arrays.items():
        yield Piece(x, _is_logits(name, x), real_positions(x, masks), 1 / len(arrays))


def distance(original: Any, outputs: Any, masks: Sequence[Array]) -> tuple[float, bool]:
    """Return the KL divergence or the relative squared error, and whether it is the former."""
    result = 0.0
    for old, new in zip(pieces(original, masks), pieces(outputs, masks), strict=True):
        if old.logits:
            result += old.share * _divergence(old, new)
        else:
            result += old.share * float(relative_error(new.values, old.values, masks))
    return max(result, 0.0), old.logits


def even_distance(original: Any, outputs: Any, masks: Sequence[Array]) -> float:
    """Return a squared distance in which a confident position counts like any other.

    A classifier's KL divergence comes from a few doubtful samples, so one batch says little of it.
    """
    result = 0.0
    for old, new in zip(pieces(original, masks), pieces(outputs, masks), strict=True):
        if not old.logits:
            result += old.share * float(relative_error(new.values, old.values, masks))
            continue
        p = ops.softmax(old.values)
        p += 1e-4 / p.shape[-1]
        change = new.values - old.values
        change = change if np.isfinite(float(ops.sum(change))) else ops.where(p > 1e-4, change, 0.0)
        change -= ops.sum(change * p, -1, keepdims=True) / (1 + 1e-4)
        doubt = (1 + 1e-4) ** 2 - ops.sum(p * p, -1, keepdims=True)
        result += old.share * float(
            old.mean(ops.sum(change * change * p, -1, keepdims=True) / doubt)
        )
    return result


def along(outputs: Any, masks: Sequence[Array], direction: Callable[[Piece], Array]) -> Array:
    """Return a scalar whose gradient at each piece of the outputs is that piece's `direction`."""
    terms = []
    for n, piece in enumerate(pieces(outputs, masks)):
        gradient = direction(piece._replace(values=ops.stop_gradient(piece.values)))
        gradient = gradient if piece.real is None else gradient * piece.real
        if isinstance(outputs, Logits) and outputs.matrix is not None:  # so no logits are kept
            back = ops.matmul(ops.cast_like(gradient, outputs.matrix), outputs.matrix)
            terms.append(ops.sum(at_least_single(outputs.parts[n]) * at_least_single(back)))
        else:
            terms.append(ops.sum(piece.values * gradient))
    return sum(terms[1:], terms[0])


def away_from(
    original: Any, masks: Sequence[Array], losses: list[float]
) -> Callable[[Piece], Array]:
    """Return the direction in which `distance` grows. It adds its rough terms to `losses`."""
    olds = pieces(original, masks)

    def direction(new: Piece) -> Array:
        old = ops.stop_gradient(next(olds).values)
        if not new.logits:
            change, size = new.values - old, float(total(old * old, new.real)) or 1
            losses.append(new.share * float(total(change * change, new.real)) / size)
            return change * (2 * new.share / size)
        change = ops.softmax(new.values)
        change -= ops.softmax(old)
        change *= new.share / new.positions
        # Half the divergence both ways, which needs no logarithm. A logit may be minus infinity.
        loss = float(total(change * (new.values - old), new.real)) / 2
        losses.append(
            loss if math.isfinite(loss) else new.share * _divergence(new._replace(values=old), new)
        )
        return change

    return direction


def _divergence(old: Piece, new: Piece) -> float:
    log_p = ops.log_softmax(old.values)
    gaps = ops.where(ops.greater(log_p, -1e4), log_p - ops.log_softmax(new.values), 0.0)
    return float(old.mean(ops.exp(log_p) * gaps))


def at_random(rng: np.random.Generator) -> Callable[[Piece], Array]:
    """Return random directions, spread as `distance` weighs changes of the outputs."""

    def direction(piece: Piece) -> Array:
        x = piece.values
        signs = ops.tensor(rng.integers(2, size=(16, x.shape[-1]), dtype="int8"), like=x)
        signs = ops.cast_like(signs, x) * 2 - 1
        picks = ops.tensor(rng.integers(32, size=x.shape[:-1]), like=x)
        probe = ops.take(ops.concatenate([signs, -signs]), picks)
        if not piece.logits:
            return probe / math.sqrt(float(total(x * x, piece.real)) or 1)
        # The Fisher metric, except that a confident position counts like any other.
        p = ops.softmax(x)
        probe *= ops.sqrt(p + 1e-6 / x.shape[-1])
        probe -= p * ops.sum(probe, -1, keepdims=True)
        probe /= ops.sqrt(ops.sum(probe * probe, -1, keepdims=True) + 1e-30)
        return probe

    return direction
