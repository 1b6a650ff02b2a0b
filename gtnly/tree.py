"""Walk nested lists, tuples and dicts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any


def join(prefix: str, key: Any) -> str:
    """Return a dotted path."""
    return f"{prefix}.{key}" if prefix else str(key)


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield everything that is not itself a container, with its path."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, join(path, key))
    else:
        yield path, value


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Return the same containers around the function's result for each leaf."""
    if isinstance(value, dict):
        result = value.copy()
        for key, item in value.items():
            result[key] = map_leaves(function, item)
        return result
    if isinstance(value, list | tuple):
        items = [map_leaves(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return function(value)
