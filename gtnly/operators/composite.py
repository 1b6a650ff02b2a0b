"""Operators made of other operators, whose parameters they share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, Self

import numpy as np

from gtnly import checks, ops
from gtnly.backend import Array
from gtnly.contract import Kernel
from gtnly.module import Parameter
from gtnly.operators.base import Context, Operator, real_values
from gtnly.operators.coerce import as_operator
from gtnly.operators.dense import Identity


class Composite(Operator):
    """An operator that defines `act` through its `parts`."""

    parts: list[Operator]

    def _set(self, parts: Sequence[Operator], shape: tuple[int, int], repeats: int = 1) -> None:
        self.parts, self.shape = list(parts), shape
        self.dynamic = any(part.dynamic for part in parts)
        first = next((part.kernel for part in parts if part.kernel), Kernel("rows", 0))
        self.kernel = Kernel(first.layout, repeats * sum(part.cost for part in parts))

    def multiply(self, x: Array, transposed: bool = False) -> Array:
        return self.act(x, 0 if self.kernel and self.kernel.layout == "columns" else 1, transposed)

    def _add_matrices_first(self) -> None:
        """If the parts' matrices are at hand, combine those, and multiply only once."""
        if not self.dynamic and not any(p.kernel or isinstance(p, Identity) for p in self.parts):
            self.kernel = None

    def config(self) -> dict[str, Any]:
        return {"parts": self.parts}

    @classmethod
    def from_config(cls, **config: Any) -> Self:
        parts = config.pop("parts")
        return cls(*parts, **config)


def _several(parts: Sequence[Any], kind: type[Composite]) -> list[Operator]:
    if not parts:
        raise ValueError(f"{kind.__name__} needs at least one operator.")
    return [as_operator(part) for part in parts]


class Sum(Composite):
    """The sum of operators of one shape: ``a + b``.

    >>> (gt.Identity(8) + gt.LowRank(8, 8, rank=1)).num_parameters()
    16
    """

    def __init__(self, *parts: Any) -> None:
        operators = _several(parts, Sum)
        if len({part.shape for part in operators}) > 1:
            raise ValueError(f"A sum needs one shape; got {[part.shape for part in operators]}.")
        self._set(operators, operators[0].shape)
        self._add_matrices_first()

    def matrix(self) -> Array:
        return super().matrix() if self.kernel else _total([p.matrix() for p in self.parts])

    def act(
        self, x: Array, axis: int, transposed: bool = False, context: Context | None = None
    ) -> Array:
        if self.kernel is None:
            return super().act(x, axis, transposed)
        terms = [(isinstance(p, Identity), p.act(x, axis, transposed, context)) for p in self.parts]
        return _total([y for plain, y in terms if not plain] + [y for plain, y in terms if plain])


def _total(terms: list[Array]) -> Array:
    return reduce(lambda a, b: ops.add(a, ops.cast_like(b, a)), terms)


class Product(Composite):
    """The product of operators, of which the last acts first: ``a @ b``.

    >>> (gt.Dense(4, 2) @ gt.Dense(8, 4)).shape
    (2, 8)
    """

    def __init__(self, *parts: Any) -> None:
        operators = _several(parts, Product)
        if any(a.shape[1] != b.shape[0] for a, b in pairwise(operators)):
            raise ValueError(f"Operators of shapes {[p.shape for p in operators]} do not multiply.")
        self._set(operators, (operators[0].shape[0], operators[-1].shape[1]))

    def act(
        self, x: Array, axis: int, transposed: bool = False, context: Context | None = None
    ) -> Array:
        for part in self.parts if transposed else self.parts[::-1]:
            x = part.act(x, axis, transposed, context)
        return x


class Scaled(Composite):
    """An operator times a number, which may be learned: ``2 * a``.

    >>> gt.Scaled(gt.Identity(3), 0.5, trainable=True).num_parameters()
    1
    """

    scale: Array

    def __init__(self, operator: Any, scale: float = 1.0, trainable: bool = False) -> None:
        part, scale = as_operator(operator), checks.number(scale, "scale", "(-inf, inf)")
        self._set([part], part.shape)
        self._add_matrices_first()
        self.scale = Parameter(scale) if trainable else scale

    def _scaled(self, x: Array) -> Array:
        if isinstance(self.scale, float):
            return ops.multiply(x if ops.is_floating(x) else ops.cast(x, "float32"), self.scale)
        return ops.multiply(ops.cast_like(x, self.scale), self.scale)

    def matrix(self) -> Array:
        return super().matrix() if self.kernel else self._scaled(self.parts[0].matrix())

    def act(
        self, x: Array, axis: int, transposed: bool = False, context: Context | None = None
    ) -> Array:
        if self.kernel is None:
            return super().act(x, axis, transposed)
        return self._scaled(self.parts[0].act(x, axis, transposed, context))

    def config(self) -> dict[str, Any]:
        fixed = isinstance(self.scale, float)
        return {**super().config(), "scale": self.scale if fixed else 1.0, "trainable": not fixed}


class Transposed(Composite):
    """The transpose of an operator: ``a.T``.

    >>> gt.TT(16, 64, rank=2).T.shape
    (16, 64)
    """

    def __init__(self, operator: Any) -> None:
        part = as_operator(operator)
        self._set([part], (part.shape[1], part.shape[0]))
        self._add_matrices_first()

    def matrix(self) -> Array:
        return ops.transpose(self.parts[0].matrix())

    def act(
        self, x: Array, axis: int, transposed: bool = False, context: Context | None = None
    ) -> Array:
        return self.parts[0].act(x, axis, not transposed, context)


class Polynomial(Composite):
    """A graph filter ``c[0] I + c[1] S + ... + c[degree] S^degree``, applied hop by hop.

    Parameters
    ----------
    shift : square operator or matrix
    coefficients : int or sequence of float
        Their initial values; or the degree, to start from the average of all hops.
    basis : {"power", "chebyshev"}
        Chebyshev polynomials suit a shift whose eigenvalues lie in [-1, 1].
    trainable : bool

    Examples
    --------
    >>> np.asarray(gt.Polynomial([[0, 1], [0, 0]], [2.0, 3.0]))
    array([[2., 3.],
           [0., 2.]], dtype=float32)
    """

    coefficients: Array

    def __init__(
        self,
        shift: Any,
        coefficients: int | Sequence[float],
        *,
        basis: str = "power",
        trainable: bool = True,
    ) -> None:
        part = as_operator(shift)
        if part.shape[0] != part.shape[1]:
            raise ValueError(f"A polynomial needs a square shift; got shape {part.shape}.")
        if np.ndim(coefficients) == 0:
            terms = checks.count(coefficients, "The degree", minimum=0) + 1
            coefficients = [1 / terms] * terms
        values = real_values(coefficients, "The coefficients")
        if values.ndim != 1 or not values.size:
            raise ValueError(f"Expected a list of coefficients; got shape {values.shape}.")
        self._set([part], part.shape, repeats=len(values))
        self.basis = checks.choice(basis, "basis", {name: name for name in ("power", "chebyshev")})
        self.coefficients = Parameter(values) if trainable else ops.tensor(values, "float32")

    def act(
        self, x: Array, axis: int, transposed: bool = False, context: Context | None = None
    ) -> Array:
        hop = before = ops.cast_like(x, self.coefficients)
        total = ops.multiply(hop, self.coefficients[0])
        for k in range(1, self.coefficients.shape[0]):
            shifted = ops.cast_like(self.parts[0].act(hop, axis, transposed, context), hop)
            if self.basis == "chebyshev" and k > 1:
                shifted = ops.subtract(ops.multiply(shifted, 2.0), before)
            before, hop = hop, shifted
            total = ops.add(total, ops.multiply(hop, self.coefficients[k]))
        return total

    def describe(self) -> str:
        return f"{super().describe()}, degree {self.coefficients.shape[0] - 1}"

    def config(self) -> dict[str, Any]:
        degree, trainable = self.coefficients.shape[0] - 1, bool(self._parameter_names)
        return {
            **super().config(),
            "coefficients": degree,
            "basis": self.basis,
            "trainable": trainable,
        }


Operator.combinations.update(sum=Sum, product=Product, scale=Scaled, transpose=Transposed)
