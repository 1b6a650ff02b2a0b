"""Randomness that one seed makes the same on every backend."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from gtnly import checks
from gtnly.backend import Array, of

_generator = np.random.default_rng()


def seed(value: int) -> None:
    """Fix initial weights, shuffling and dropout, for all backends alike.

    The generators of NumPy and of the frameworks are left alone.

    >>> gt.seed(0); first = gt.Dense(3, 2)
    >>> gt.seed(0); second = gt.Dense(3, 2)
    >>> np.array_equal(first, second)
    True
    """
    global _generator
    _generator = np.random.default_rng(checks.count(value, "seed", minimum=0))


def generator() -> np.random.Generator:
    """Return the generator that `seed` sets."""
    return _generator


@contextmanager
def seeded(value: int) -> Iterator[None]:
    """Draw from this seed inside the scope, and leave the generator outside as it is."""
    global _generator
    outer = _generator
    try:
        seed(value)
        yield
    finally:
        _generator = outer


@contextmanager
def undisturbed() -> Iterator[None]:
    """Take back whatever is drawn inside this scope."""
    state = _generator.bit_generator.state
    try:
        yield
    finally:
        _generator.bit_generator.state = state


class Span(NamedTuple):
    """The samples of a batch that one worker takes."""

    start: int
    length: int
    total: int


class Noise:
    """A stream of random masks, computed on the arrays' device from one int32 key.

    A mask is a hash of the key, the draw's number and each element's position. So it is the same
    on every backend, a compiled step needs only a new key, and there is no state to checkpoint.
    Without a key, each draw takes a fresh one. With a `span`, it is that part of the whole batch's.
    """

    def __init__(self, key: Array = None, span: Span | None = None) -> None:
        self.key, self.span = key, span
        self.draws = 0

    def mask(self, like: Array, probability: float) -> Array:
        """Return booleans in the shape of `like`, each true with this probability."""
        key = of(like).compiled_key(like) if self.key is None else self.key
        if key is None:
            key = int(_generator.integers(2**31))
        b = of(like, key)
        self.draws += 1
        salt = self.draws * 0x9E3779B1 % 2**31

        def wrapped(operation: Callable[..., Array], x: Array, y: Array) -> Array:
            return b.cast(operation(b.overflowable(x), y), "int32")

        bits = wrapped(b.multiply, b.bitwise_xor(self._positions(like), salt), -0x61C88647)
        # Two rounds of xor-shift and multiply, with the constants of MurmurHash3's finaliser.
        for factor in (-0x7A143595, -0x3D4D51CB):
            bits = wrapped(b.add, bits, key)
            bits = b.bitwise_xor(bits, b.bitwise_and(b.right_shift(bits, 15), 0x1FFFF))
            bits = wrapped(b.multiply, bits, factor)
        threshold = round((1 - probability) * 2**32) - 2**31
        return b.greater_equal(bits, min(threshold, 2**31 - 1))

    def _positions(self, like: Array) -> Array:
        """Number the elements as they lie in the whole batch, whose axis is known by its size."""
        b, shape = of(like), tuple(like.shape)
        if self.span is None:
            return b.indices(like)
        (start, length, total), own = self.span, b.indices(like)
        if length not in shape:  # as for the packed nodes of trees, where any others will do
            return b.bitwise_xor(own, start * 0x85EBCA6B % 2**31)
        inner = math.prod(shape[shape.index(length) + 1 :])
        skipped = b.multiply(b.floor_divide(own, max(length * inner, 1)), total - length)
        return b.add(own, b.multiply(b.add(skipped, start), inner))
