"""Checks on arguments that several parts of the package share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

T = TypeVar("T")


def count(value: Any, name: str, minimum: int = 1) -> int:
    """Return a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number; got {value!r}.")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}; got {value}.")
    return int(value)


def counts(value: Any, name: str) -> tuple[int, ...]:
    """Return one or more positive whole numbers as a tuple."""
    values = (
        tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    )
    if not values:
        raise ValueError(f"{name} is empty.")
    return tuple(count(v, name) for v in values)


def number(value: Any, name: str, interval: str = "[0, inf)") -> float:
    """Return a real number that lies in an interval written like ``"[0, 1)"``."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    low, high = map(float, interval[1:-1].split(","))
    x = float(value)
    excluded = (interval[0] == "(" and x == low) or (interval[-1] == ")" and x == high)
    if math.isnan(x) or not low <= x <= high or excluded:
        raise ValueError(f"{name} must lie in {interval}; got {value}.")
    return x


def choice(value: Any, name: str, options: Mapping[str, T]) -> T:
    """Return the option that a string names, in any letter case."""
    if not isinstance(value, str) or value.lower() not in options:
        raise ValueError(f"Unknown {name} {value!r}. Choose from {', '.join(options)}.")
    return options[value.lower()]


def axis(value: int, ndim: int) -> int:
    """Return an axis of an array with `ndim` axes, counted from the front."""
    if not -ndim <= value < ndim:
        raise ValueError(f"There is no axis {value} in an array with {ndim} axes.")
    return value % ndim
