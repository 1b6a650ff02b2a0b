"""Keep merged cores from call to call, for as long as the cores have the same values."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from gtnly.backend import Array, Backend

#: The most results that are kept. Batches of different sizes may need different ones.
_KEPT = 6


class Memory:
    """No framework reports every change of a weight, so the cores are compared at each call.

    They are small, which is why that is cheap. A copy or pickle of the memory is empty.
    """

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[list[Any], Array]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, ()

    def recall(
        self, backend: Backend, key: Hashable, merge: Callable[..., Array], *cores: Array
    ) -> Array:
        """Return ``merge(*cores)``, which is only to be read."""
        values = [cores[0].dtype, *map(backend.contents, cores)]
        known, result = self._kept.get(key, (None, None))
        if known != values:
            with backend.lasting():
                result = merge(*cores)
            others = [item for item in list(self._kept.items()) if item[0] != key]
            self._kept = dict([*others[1 - _KEPT :], (key, (values, result))])
        return result
