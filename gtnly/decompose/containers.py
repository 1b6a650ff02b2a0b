"""Put factors into TensorLy's containers, and take them out.

The containers' constructors check their arrays with TensorLy's current backend, so fail on arrays
from another. Their attributes are set directly instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from tensorly.cp_tensor import CPTensor
from tensorly.tr_tensor import TRTensor
from tensorly.tt_matrix import TTMatrix
from tensorly.tt_tensor import TTTensor
from tensorly.tucker_tensor import TuckerTensor

from gtnly.backend import Array
from gtnly.decompose.intake import Home

KINDS: dict[str, Any] = {
    "tt": TTTensor,
    "tt_matrix": TTMatrix,
    "tucker": TuckerTensor,
    "cp": CPTensor,
    "ring": TRTensor,
}


def pack(kind: str, arrays: Sequence[Array]) -> Any:
    """Return a container of arrays in the order of `unpack`."""
    shapes = [tuple(map(int, x.shape)) for x in arrays]
    attributes: dict[str, Any]
    if kind in ("tucker", "cp"):
        attributes = {
            "core" if kind == "tucker" else "weights": arrays[0],
            "factors": list(arrays[1:]),
            "shape": tuple(shape[0] for shape in shapes[1:]),
            "rank": shapes[0] if kind == "tucker" else shapes[0][0],
        }
    else:
        bonds, left, *right, _ = zip(*shapes, strict=True)
        attributes = {"factors": list(arrays), "shape": left, "rank": (*bonds, shapes[-1][-1])}
        if right:
            sides = {"left_shape": left, "right_shape": right[0]}
            attributes |= {"shape": left + right[0], "order": len(left), **sides}
    container = object.__new__(KINDS[kind])
    vars(container).update(attributes)
    return container


def unpack(container: Any) -> tuple[str, list[Array]]:
    """Return a container's kind, and its arrays with any core or weights first."""
    for kind, cls in KINDS.items():
        if isinstance(container, cls):
            head = [container[0]] if kind in ("tucker", "cp") else []
            return kind, [*head, *container.factors]
    raise TypeError(
        f"Expected a TensorLy container, such as a TTTensor; got {type(container).__name__}."
    )


def check(container: Any) -> None:
    """Refuse arrays whose shapes do not fit together."""
    kind, arrays = unpack(container)
    shapes = [tuple(x.shape) for x in arrays]
    if kind in ("tucker", "cp"):
        head, *factors = shapes
        bonds = head if kind == "tucker" else head * len(factors)
        fits = len(factors) > 1 and [shape[1:] for shape in factors] == [(r,) for r in bonds]
    else:
        lefts, rights = [shape[0] for shape in shapes], [shape[-1] for shape in shapes]
        fits = lefts == rights[-1:] + rights[:-1] and (kind == "ring" or lefts[0] == 1)
        fits &= {len(shape) for shape in shapes} == {4 if kind == "tt_matrix" else 3}
    if not fits:
        raise ValueError(f"Arrays of the shapes {shapes} do not make a {KINDS[kind].__name__}.")


def at_home(kind: str, factors: Sequence[Any], home: Home) -> Any:
    """Return a container on a user's backend. A mode that Tucker left whole gets an identity."""
    arrays = [
        identity(factors[0].shape[n - 1], home) if x is None else home.array(x)
        for n, x in enumerate(factors)
    ]
    return pack(kind, arrays)


def identity(size: int, home: Home) -> Array:
    """Return an identity matrix. A large one on NumPy is a read-only view of a single row."""
    row = np.zeros(2 * size - 1, home.dtype)
    row[size - 1] = 1
    view = sliding_window_view(row, size)[::-1]
    return view if size > 1024 and home.backend.name == "numpy" else home.array(view)


def is_identity(matrix: np.ndarray) -> bool:
    if matrix.shape[0] != matrix.shape[1] or (matrix.diagonal() != 1).any():
        return False
    if matrix.strides[0] == -matrix.strides[1]:  # every row is a window on the same numbers
        return not (matrix[0, 1:].any() or matrix[1:, 0].any())
    return bool(np.count_nonzero(matrix) == len(matrix))
